"""Two workers against one process, and how many trials one store takes in. Needs the extra pettingzoo."""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import trialyard as ty
from trialyard import pb
from trialyard.store.base import Changes, NewTrial
from trialyard.store.lineups import lineup_of
from trialyard.store.opening import open_store

GAME = "pettingzoo:connect_four"
GROUP = 8  # trials to a commit: half of a worker's default concurrency


def timed_run(trials, workers):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "trialyard", "run", GAME, "--seed", "1", "--store", f"{folder}/trials.db"]
        began = time.perf_counter()
        subprocess.run([*command, "--trials", str(trials), "--workers", str(workers)], check=True, capture_output=True)
        return time.perf_counter() - began


def write_for(seconds, store, sample):
    """Stores one real game again and again, as a worker would: first its start, then its record and its end."""
    with contextlib.closing(open_store(sample)) as source, contextlib.closing(open_store(store)) as target:
        reader = source.reader
        writer = target.writer
        number, info, heading = reader.heading("sample")
        record, count, began = reader.record("sample", number, 0)[0].SerializeToString(), 0, time.perf_counter()
        params, pending = heading.params.SerializeToString(), pb.TrialInfo(actors=info.actors).SerializeToString()
        while time.perf_counter() < began + seconds:
            changes = Changes()
            for number in writer.add(
                [NewTrial(str(uuid.uuid4()), params, pending, [], lineup_of(info)) for _ in range(GROUP)]
            ):
                changes.parts[number] = record
                changes.update(number, None, info)
            writer.write(changes)
            count += GROUP
    return count / (time.perf_counter() - began)


def intake(writers):
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(writers, get_context("spawn")) as pool:
        with ty.embedded(store=(sample := Path(folder) / "sample.db")) as client:
            client.start(ty.game(GAME).replace(id="sample", seed=1)).result()
        open_store(store := Path(folder) / "trials.db").close()
        return sum(pool.map(write_for, [8] * writers, [store] * writers, [sample] * writers))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2500)
    parser.add_argument("--pairs", type=int, default=5)
    given = parser.parse_args()
    pairs = [(timed_run(given.trials, 1), timed_run(given.trials, 2)) for _ in range(given.pairs)]
    ratios, (one, two) = sorted(a / b for a, b in pairs), map(statistics.median, zip(*pairs, strict=True))
    print(f"{given.trials:,} trials: {one:.1f} s in one process, {two:.1f} s with two workers")
    print(f"Two are {statistics.median(ratios):.2f} times as fast ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    for writers in (1, 4):
        rate = intake(writers)
        print(
            f"{writers} writing: {rate:,.0f} trials a second, as many as {rate * one / given.trials:.0f} workers play"
        )


if __name__ == "__main__":
    main()
