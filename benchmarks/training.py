"""Training through a bridge, which records everything to disk, against the same loop without Trialyard.

    python benchmarks/training.py [CASE...] [--seconds 3] [--pairs 5]

Each figure is the median of interleaved pairs. A bridge's time includes closing it, and so its last commit.
"""

import argparse
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np

import trialyard as ty

CARTPOLE = "CartPole-v1"


def single(env, seconds):
    """Steps a second, with random actions."""
    with closing(env):
        env.reset(seed=0)
        env.action_space.seed(0)
        steps, began = 0, time.perf_counter()
        while time.perf_counter() - began < seconds:
            for _ in range(100):
                _, _, terminated, truncated, _ = env.step(env.action_space.sample())
                if terminated or truncated:
                    env.reset()
            steps += 100
    return steps / (time.perf_counter() - began)


def vector(envs, seconds):
    with closing(envs):
        envs.reset(seed=0)
        rng, steps, began = np.random.default_rng(0), 0, time.perf_counter()
        while time.perf_counter() - began < seconds:
            envs.step(rng.integers(2, size=envs.num_envs))
            steps += envs.num_envs
    return steps / (time.perf_counter() - began)


def ppo(envs, seconds):
    import torch
    from stable_baselines3 import PPO

    torch.set_num_threads(1)
    with closing(envs):
        model = PPO("MlpPolicy", envs, n_steps=256, seed=0)
        began = time.perf_counter()
        model.learn(4096 * seconds)
    return model.num_timesteps / (time.perf_counter() - began)


def dummy_vec_env(count):
    from stable_baselines3.common.vec_env import DummyVecEnv

    return DummyVecEnv([lambda: gymnasium.make(CARTPOLE)] * count)


def reading(store, seconds):
    """Decisions a second, as arrays by `ty.episodes` and then by `ty.decisions`."""
    single(ty.GymnasiumEnv(f"gymnasium:{CARTPOLE}", store=store), seconds)
    began = time.perf_counter()
    count = sum(len(episode.actions) for episode in ty.episodes(store=store))
    middle = time.perf_counter()
    rows = [(one.observation, one.action, one.reward) for one in ty.decisions(store=store)]
    assert len(np.array([row[0] for row in rows])) == count
    return count / (middle - began), count / (time.perf_counter() - middle)


def against(loop, bridge, baseline):
    return lambda store, seconds: (loop(bridge(store), seconds), loop(baseline(), seconds))


def vector_case(count, mode):
    return against(
        vector,
        lambda store: ty.GymnasiumVectorEnv(f"gymnasium:{CARTPOLE}", 64, store=store),
        lambda: gymnasium.make_vec(CARTPOLE, count, vectorization_mode=mode),
    )


def single_case(name):
    return against(
        single, lambda store: ty.GymnasiumEnv(f"gymnasium:{name}", store=store), lambda: gymnasium.make(name)
    )


def ppo_case(count):
    return against(
        ppo, lambda store: ty.SB3VecEnv(f"gymnasium:{CARTPOLE}", count, store=store), lambda: dummy_vec_env(count)
    )


CASES = {
    "vector-async": vector_case(16, "async"),
    "vector-sync": vector_case(64, "sync"),
    "cartpole": single_case(CARTPOLE),
    "atari": single_case("ale_py:ALE/Pong-v5"),
    "reading": reading,
    "ppo-1": ppo_case(1),
    "ppo-8": ppo_case(8),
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
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        ratios = sorted(one / other for one, other in pairs)
        ratio = statistics.median(ratios)
        print(
            f"{name:13} {ours:9,.0f}/s against {theirs:9,.0f}/s: {ratio:.2f} times the speed "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}), {1 / ratio:.2f} times the cost",
            flush=True,
        )


if __name__ == "__main__":
    main()
