"""Recording a whole vector to disk, against a SyncVectorEnv of 64 CartPoles that records nothing.

    python benchmarks/vectors.py [CASE...] [--seconds 3] [--pairs 5]

Each figure is the median of interleaved pairs. The bridge's time includes closing it, and so its last commit.
"""

import argparse
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np

import trialyard as ty

CARTPOLE = "CartPole-v1"


def envpool_cartpoles():
    import envpool

    return envpool.make(CARTPOLE, env_type="gymnasium", num_envs=1024)


CASES = {"numpy": lambda: gymnasium.make_vec(CARTPOLE, 1024), "envpool": envpool_cartpoles}


def cost(envs, seconds):
    """The wall and CPU seconds of one copy's step, with random actions, and the number of those steps."""
    with closing(envs):
        envs.reset()
        rng, steps, began, cpu_began = np.random.default_rng(0), 0, time.perf_counter(), time.process_time()
        while time.perf_counter() - began < seconds:
            envs.step(rng.integers(2, size=envs.num_envs))
            steps += envs.num_envs
    return (time.perf_counter() - began) / steps, (time.process_time() - cpu_began) / steps, steps


def pair(make, seconds):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "trials.db"
        wall, cpu, steps = cost(ty.GymnasiumVectorEnv(make(), store=store), seconds)
        with closing(sqlite3.connect(store)) as database:
            (episodes,) = database.execute("SELECT count(*) FROM trials").fetchone()
        size = store.stat().st_size
    sync_wall, sync_cpu, _ = cost(gymnasium.make_vec(CARTPOLE, 64, vectorization_mode="sync"), seconds / 2)
    _, bare_cpu, _ = cost(make(), seconds / 4)
    micros = 1e6 * steps / episodes
    return sync_wall / wall, sync_cpu / cpu, cpu * micros, bare_cpu * micros, size / episodes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", default=["numpy"], help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--pairs", type=int, default=5)
    arguments = parser.parse_args()
    for name in arguments.cases:
        pairs = [pair(CASES[name], arguments.seconds) for _ in range(arguments.pairs)]
        wall, cpu, micros, bare, size = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{name:8} {wall:.1f} times the rate ({cpu:.1f} by CPU time). An episode takes {micros:.0f} µs of CPU, "
            f"of which the vector itself takes {bare:.0f}, and {size:,.0f} bytes",
            flush=True,
        )


if __name__ == "__main__":
    main()
