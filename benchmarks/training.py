"""Training through a bridge, which records everything to disk, against the same loop without Trialyard.

    python benchmarks/training.py [CASE...] [--seconds 3] [--pairs 5]

Each figure is the median of interleaved pairs. A bridge's time includes closing it, and so its last commit.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from itertools import cycle
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo

import trialyard as ty

CARTPOLE = "CartPole-v1"


class Stopwatch:
    """Times a loop on the wall clock, and by the CPU of all threads."""

    def __init__(self, seconds):
        self._began = time.perf_counter()
        self._cpu = time.process_time()
        self._seconds = seconds

    @property
    def is_running(self):
        return time.perf_counter() - self._began < self._seconds

    def rates(self, steps):
        """Returns the steps for each second that has passed, and for each second of CPU."""
        return steps / (time.perf_counter() - self._began), steps / (time.process_time() - self._cpu)


def random_actions(space, count):
    space.seed(0)
    actions = [space.sample() for _ in range(count)]
    return list(map(int, actions)) if isinstance(space, gymnasium.spaces.Discrete) else actions


def single(env, seconds):
    """Plays random actions, which are drawn beforehand."""
    actions = random_actions(env.action_space, 4000)
    batches = cycle([actions[start : start + 100] for start in range(0, len(actions), 100)])
    with closing(env):
        env.reset(seed=0)
        steps = 0
        watch = Stopwatch(seconds)
        while watch.is_running:
            for action in next(batches):
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
            steps += 100
    return watch.rates(steps)


def masked(env, seconds):
    """Plays random legal actions."""
    rng = random.Random(0)
    with closing(env):
        _, info = env.reset(seed=0)
        steps = 0
        watch = Stopwatch(seconds)
        while watch.is_running:
            _, _, terminated, truncated, info = env.step(rng.choice(info["action_mask"].nonzero()[0].tolist()))
            if terminated or truncated:
                _, info = env.reset()
            steps += 1
    return watch.rates(steps)


def turns(env, seconds):
    """Plays random legal moves in PettingZoo's usual loop."""
    rng = random.Random(0)
    with closing(env):
        env.reset(seed=0)
        steps = 0
        watch = Stopwatch(seconds)
        while watch.is_running:
            for _ in env.agent_iter():
                observation, _, terminated, truncated, _ = env.last()
                if terminated or truncated:
                    env.step(None)
                else:
                    env.step(rng.choice(observation["action_mask"].nonzero()[0].tolist()))
                    steps += 1
            env.reset()
    return watch.rates(steps)


def vector(envs, seconds):
    batches = cycle(random_actions(envs.action_space, 500))
    with closing(envs):
        envs.reset(seed=0)
        steps = 0
        watch = Stopwatch(seconds)
        while watch.is_running:
            envs.step(next(batches))
            steps += envs.num_envs
    return watch.rates(steps)


def ppo(envs, seconds):
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    with closing(envs):
        model = PPO("MlpPolicy", envs, n_steps=256, seed=0)
        watch = Stopwatch(seconds)
        model.learn(4096 * seconds)
    return watch.rates(model.num_timesteps)


def dummy_vec_env(count):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([lambda: gymnasium.make(CARTPOLE)] * count)


def reading(store, seconds):
    """Reads decisions as arrays by `ty.episodes`, and then by `ty.decisions`."""
    single(ty.GymnasiumEnv(f"gymnasium:{CARTPOLE}", store=store), seconds / 4)
    watch = Stopwatch(seconds)
    count = sum(len(episode.actions) for episode in ty.episodes(store=store))
    as_arrays = watch.rates(count)
    watch = Stopwatch(seconds)
    rows = [(one.observation, one.action, one.reward) for one in ty.decisions(store=store)]
    assert len(np.array([row[0] for row in rows])) == count
    return as_arrays, watch.rates(count)


def against(loop, bridge, baseline):
    return lambda store, seconds: (loop(bridge(store), seconds), loop(baseline(), seconds))


def sync_vector():
    return gymnasium.make_vec(CARTPOLE, 64, vectorization_mode="sync")


def numpy_vector(store):
    return ty.GymnasiumVectorEnv(gymnasium.make_vec(CARTPOLE, 1024, "vector_entry_point"), store=store)


def aec_case(name):
    return against(
        turns,
        lambda store: ty.AECEnv(f"pettingzoo:{name}", store=store),
        lambda: pettingzoo.make("aec", f"classic/{name}"),
    )


def tictactoe(store, **options):
    return ty.GymnasiumEnv("tictactoe", others=["random"], store=store, **options)


def single_case(name):
    return against(
        single, lambda store: ty.GymnasiumEnv(f"gymnasium:{name}", store=store), lambda: gymnasium.make(name)
    )


def ppo_case(count):
    return against(
        ppo, lambda store: ty.SB3VecEnv(f"gymnasium:{CARTPOLE}", count, store=store), lambda: dummy_vec_env(count)
    )


CASES = {
    "cartpole": single_case(CARTPOLE),
    "pendulum": single_case("Pendulum-v1"),
    "taxi": single_case("Taxi-v4"),
    "pong": single_case("ale_py:ALE/Pong-v5"),
    "connect-four": aec_case("connect_four"),
    "chess": aec_case("chess"),
    "copies": against(
        vector, lambda store: ty.GymnasiumVectorEnv(f"gymnasium:{CARTPOLE}", 64, store=store), sync_vector
    ),
    "numpy-vector": against(vector, numpy_vector, sync_vector),
    "ppo": ppo_case(8),
    "tictactoe": against(masked, tictactoe, lambda: tictactoe(":memory:", inline=False)),
    "reading": reading,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        pairs = []
        for _ in range(arguments.pairs):
            with tempfile.TemporaryDirectory() as folder:
                pairs.append(CASES[name](Path(folder) / "trials.db", arguments.seconds))
        ours, theirs = (statistics.median(rate for rate, _ in side) for side in zip(*pairs, strict=True))
        ratios = sorted(one[0] / other[0] for one, other in pairs)
        ratio = statistics.median(ratios)
        cpu = statistics.median(other[1] / one[1] for one, other in pairs)
        print(
            f"{name:13} {ours:9,.0f}/s against {theirs:9,.0f}/s: {ratio:.2f} times the speed "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}), {1 / ratio:.2f} times the time, {cpu:.2f} times the CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
