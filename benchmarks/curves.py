"""The time and peak memory of `trialyard curve`, and of other commands, on a store of many short episodes.

The baseline reads the same trials' seats with the async `client.results()`, and does nothing with them. Needs
Gymnasium, and Linux.
"""

import argparse
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing

import trialyard as ty
from trialyard import pb
from trialyard.store.base import WholeTrials
from trialyard.store.lineups import lineup_of
from trialyard.store.opening import open_store

TRIALYARD = [sys.executable, "-m", "trialyard"]
RESULTS = """
import asyncio, trialyard as ty
async def main():
    async with ty.embedded() as client:
        async for result in client.results():
            result.actors
asyncio.run(main())
"""
AT_ONCE = 5000
COMMANDS = [
    "curve",
    "curve --actor second",
    "curve --property seed=1",
    "trials list",
    "trials list --actor first",
    "trials list --property seed=0",
    "store info",
    "trials delete --actor first",
]


def fill(store, count):
    """Stores two training runs, of copies of one real episode each. A hundredth of the copies have its record."""
    rng = random.Random(0)
    for seed, label in enumerate(("first", "second")):
        env = ty.GymnasiumEnv("gymnasium:CartPole-v1", label=label, properties={"seed": str(seed)}, store=store)
        env.reset(seed=seed)
        while not env.step(0)[2]:
            pass
        trial_id = env.trial_id
        env.close()
        with closing(open_store(store)) as opened:
            number, info, heading = opened.reader.heading(trial_id)
            record = opened.reader.record(trial_id, number, 0)[0].SerializeToString()
            spec = f"spec-{label}", heading.spec.SerializeToString()
            for first in range(1, count // 2, AT_ONCE):
                whole = WholeTrials(spec, list(info.properties.items()))
                for index in range(first, min(first + AT_ONCE, count // 2)):
                    info.id = f"{trial_id.partition('-')[0]}-{index:08}"
                    info.started_at += 5e-5
                    info.ended_at = info.started_at + rng.random() / 20
                    info.actors[0].answers = rng.randint(10, 30)
                    info.actors[0].total_reward = info.actors[0].answers
                    info.result_only = index % 100 > 0
                    heading.params.id = info.id
                    whole.ids.append(info.id)
                    whole.params.append(heading.params.SerializeToString())
                    whole.infos.append(info.SerializeToString())
                    whole.records.append(b"" if info.result_only else record)
                    whole.reasons.append(pb.END_REASON_COMPLETED)
                    whole.lineups.append(lineup_of(info))
                opened.writer.add_whole([whole])


def measure(command, store):
    """Returns a command's seconds of CPU, and its peak megabytes."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "TRIALYARD_STORE": store}) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1_000_000)
    count = parser.parse_args().episodes
    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/trials.db"
        # It is filled in a child, since a child's peak includes what its parent held when it was started.
        filling = multiprocessing.get_context("spawn").Process(target=fill, args=(store, count))
        filling.start()
        filling.join()
        assert filling.exitcode == 0
        baseline, megabytes = measure([sys.executable, "-c", RESULTS], store)
        print(f"client.results() of {count:,} episodes: {baseline:.2f} s of CPU, {megabytes:.0f} MB")
        for command in COMMANDS:
            began = time.perf_counter()
            seconds, megabytes = measure([*TRIALYARD, *command.split()], store)
            took = f"{time.perf_counter() - began:.2f} s, {seconds:.2f} s of CPU"
            print(f"{command}: {took}, {seconds / baseline:.2f} times the baseline, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
