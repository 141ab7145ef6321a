"""Training through a bridge, which records everything to disk, against the same loop without Trialyard.

    python benchmarks/training.py [CASE...] [--seconds 4] [--pairs 5]

A shared machine's speed changes from second to second, so the two loops of a pair take turns of 0.5 s. The baseline is
charged only the CPU time of its own turns. The bridge is charged all the rest of the pair's time: its turns, whatever
its recording takes from the baseline's, and its closing, with the last commit. Each figure is the median of the pairs.
"""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import cycle
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo

import trialyard as ty

CARTPOLE = "CartPole-v1"
TURN_SECONDS = 0.5  # longer than from one commit to the next, or recording would catch up in the baseline's turns


def random_actions(space, count):
    space.seed(0)
    actions = [space.sample() for _ in range(count)]
    return list(map(int, actions)) if isinstance(space, gymnasium.spaces.Discrete) else actions


# Each loop yields the steps that it has played since it last did. What comes before its first yield is not timed.


def single(env):
    """Plays random actions, which are drawn beforehand."""
    actions = random_actions(env.action_space, 4000)
    env.reset(seed=0)
    yield 0
    for batch in cycle([actions[start : start + 50] for start in range(0, len(actions), 50)]):
        for action in batch:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        yield len(batch)


def masked(env):
    """Plays random legal actions."""
    rng = random.Random(0)
    _, info = env.reset(seed=0)
    yield 0
    while True:
        _, _, terminated, truncated, info = env.step(rng.choice(info["action_mask"].nonzero()[0].tolist()))
        if terminated or truncated:
            _, info = env.reset()
        yield 1


def turns(env, *, is_sampled=False):
    """Plays random legal moves in PettingZoo's usual loop. Its manual samples the space, which is the slower way."""
    rng = random.Random(0)
    env.reset(seed=0)
    for agent in env.agents:
        env.action_space(agent).seed(0)
    yield 0
    while True:
        for agent in env.agent_iter():
            observation, _, terminated, truncated, _ = env.last()
            if terminated or truncated:
                env.step(None)
                continue
            mask = observation["action_mask"]
            env.step(env.action_space(agent).sample(mask) if is_sampled else rng.choice(mask.nonzero()[0].tolist()))
            yield 1
        env.reset()


def vector(envs):
    space = gymnasium.vector.utils.batch_space(envs.single_action_space, envs.num_envs)  # which EnvPool lacks
    batches = random_actions(space, 500)
    envs.reset(seed=0)
    yield 0
    for batch in cycle(batches):
        envs.step(batch)
        yield envs.num_envs


def ppo(envs):
    """Learns from one rollout at a time, so its turns are longer than the others'."""
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    model = PPO("MlpPolicy", envs, n_steps=64, seed=0)
    rollout = 64 * envs.num_envs
    model.learn(rollout)
    yield 0
    while True:
        model.learn(rollout, reset_num_timesteps=False)
        yield rollout


def take_turn(loop):
    """Runs a loop for one turn, and returns its steps."""
    steps = 0
    ends_at = time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < ends_at:
        steps += next(loop)
    return steps


def against(loop, make_bridge, make_baseline, baselines_loop=None):
    """Returns a case. It gives the bridge's steps a second on the clock and by CPU time, and then the baseline's."""

    def pair(store, seconds):
        steps = 0
        baseline_steps = 0
        baseline_seconds = 0.0
        with closing(make_baseline()) as baseline:
            with closing(make_bridge(store)) as bridge:
                ours = loop(bridge)
                theirs = (baselines_loop or loop)(baseline)
                next(ours)
                next(theirs)
                began = time.perf_counter()
                cpu_began = time.process_time()
                while time.perf_counter() - began < seconds:
                    turn_began = time.thread_time()
                    baseline_steps += take_turn(theirs)
                    baseline_seconds += time.thread_time() - turn_began
                    steps += take_turn(ours)
            wall = time.perf_counter() - began - baseline_seconds
            cpu = time.process_time() - cpu_began - baseline_seconds
        return steps / wall, steps / cpu, baseline_steps / baseline_seconds

    return pair


def dummy_vec_env(count):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([lambda: gymnasium.make(CARTPOLE)] * count)


def reading(store, seconds):
    """Reads decisions as arrays by `ty.episodes`, and then by `ty.decisions`, which is the baseline."""
    with closing(ty.GymnasiumEnv(f"gymnasium:{CARTPOLE}", store=store)) as env:
        loop = single(env)
        count = sum(take_turn(loop) for _ in range(2))
    began = time.perf_counter()
    cpu_began = time.process_time()
    assert sum(len(episode.actions) for episode in ty.episodes(store=store)) == count
    as_arrays = count / (time.perf_counter() - began), count / (time.process_time() - cpu_began)
    began = time.perf_counter()
    rows = [(one.observation, one.action, one.reward) for one in ty.decisions(store=store)]
    assert len(np.array([row[0] for row in rows])) == count
    return *as_arrays, count / (time.perf_counter() - began)


def sync_vector():
    return gymnasium.make_vec(CARTPOLE, 64, vectorization_mode="sync")


def numpy_vector(store):
    return ty.GymnasiumVectorEnv(gymnasium.make_vec(CARTPOLE, 1024, "vector_entry_point"), store=store)


def envpool_vector(store):
    import envpool

    return ty.GymnasiumVectorEnv(envpool.make(CARTPOLE, "gymnasium", num_envs=1024), store=store)


def aec_case(name, **way):
    return against(
        partial(turns, **way),
        lambda store: ty.AECEnv(f"pettingzoo:{name}", store=store),
        lambda: pettingzoo.make("aec", f"classic/{name}"),
    )


def tictactoe(store):
    return ty.GymnasiumEnv("tictactoe", others=["random"], store=store)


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
    "sampled-four": aec_case("connect_four", is_sampled=True),
    "chess": aec_case("chess"),
    "copies": against(
        vector, lambda store: ty.GymnasiumVectorEnv(f"gymnasium:{CARTPOLE}", 64, store=store), sync_vector
    ),
    "numpy-vector": against(vector, numpy_vector, sync_vector),
    "envpool": against(vector, envpool_vector, sync_vector),
    "ppo": ppo_case(8),
    "tictactoe": against(masked, tictactoe, lambda: pettingzoo.make("aec", "classic/tictactoe"), turns),
    "reading": reading,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.cases or CASES:
        pairs = []
        for _ in range(arguments.pairs):
            with tempfile.TemporaryDirectory() as folder:
                pairs.append(CASES[name](Path(folder) / "trials.db", arguments.seconds))
        ours, _, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(rate / baseline for rate, _, baseline in pairs)
        ratio = statistics.median(ratios)
        cpu = statistics.median(baseline / by_cpu for _, by_cpu, baseline in pairs)
        print(
            f"{name:13} {ours:9,.0f}/s against {theirs:9,.0f}/s: {ratio:.2f} times the speed "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}), {1 / ratio:.2f} times the time, {cpu:.2f} times the CPU",
            flush=True,
        )


if __name__ == "__main__":
    main()
