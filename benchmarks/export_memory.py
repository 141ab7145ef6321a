"""The peak memory of exporting many decisions, against that of exporting a few. Needs the test extra, and Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TRIALYARD = [sys.executable, "-m", "trialyard"]
GAME = ["trial.yaml", "--environment", "environment_service.main:RockPaperScissors", "--config", "target_score=0"]
PLAYERS = ["--actor", "agent_service.main:Random", "--actor", "agent_service.main:Heuristic"]
TICKS = 100


def export(path, store):
    began = time.perf_counter()
    process = subprocess.Popen([*TRIALYARD, "export", path, "--store", store], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    sizes = [2 * TICKS, parser.parse_args().decisions // (2 * TICKS) * 2 * TICKS]
    with tempfile.TemporaryDirectory() as folder:
        for size in sizes:
            limits = ["--trials", str(size // (2 * TICKS)), "--max-steps", str(TICKS), "--concurrency", "256"]
            run = [*TRIALYARD, "run", *GAME, *PLAYERS, *limits, "--seed", "1", "--store", f"{folder}/{size}.db"]
            subprocess.run(run, cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
        for kind in ("parquet", "jsonl"):
            (few, _), (many, seconds) = (export(f"{folder}/out.{kind}", f"{folder}/{size}.db") for size in sizes)
            print(f"{kind}: {sizes[1]:,} rows in {seconds:.0f} s and {many:.0f} MB, {many / few:.2f} times the least")

        # Only now: a child's peak includes what its parent held when it was started.
        import duckdb
        import pandas as pd

        counts = [
            duckdb.sql(f"SELECT count(action.move) FROM '{folder}/out.{kind}'").fetchall()[0][0]
            for kind in ("parquet", "jsonl")
        ]
        counts.append(len(pd.read_parquet(f"{folder}/out.parquet")))
        counts.append(sum(map(len, pd.read_json(f"{folder}/out.jsonl", lines=True, chunksize=100_000))))
        assert set(counts) == {sizes[1]}, counts
        print("Both load whole in pandas and DuckDB")


if __name__ == "__main__":
    main()
