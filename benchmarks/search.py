"""The peak memory of searching many transcripts, against that of searching a few. Needs the extra tools, and Linux."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard as ty

HERE = Path(__file__).resolve().parent
TRIALYARD = [sys.executable, "-m", "trialyard"]
FEW = 100
CALLS = 5


class Archive(ty.ToolGame):
    """Read the pages, and say what they are about."""

    def start(self, task):
        return "What are the pages about?"

    @ty.tool
    def read(self, page: int) -> str:
        """Read a page."""
        return " ".join(self.trial.rng.randbytes(4).hex() for _ in range(200))


class Reader(ty.Actor):
    def act(self, turn):
        return {"calls": [{"name": "read", "arguments": {"page": turn.tick}}]} if turn.tick < CALLS else "Nonsense."


def search(text, store):
    """Returns the peak megabytes, the seconds and the number of trials found."""
    began = time.perf_counter()
    command = [*TRIALYARD, "trials", "list", "--grep", text, "--json", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        found = sum(1 for _ in process.stdout)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_maxrss * 1024 / 1e6, time.perf_counter() - began, found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--transcripts", type=int, default=10_000)
    sizes = [FEW, parser.parse_args().transcripts]
    with tempfile.TemporaryDirectory() as folder:
        # They are played in a child, since a child's peak includes what its parent held when it was started.
        for size in sizes:
            run = [*TRIALYARD, "run", "search:Archive", "--actor", "search:Reader", "--trials", str(size)]
            where = ["--concurrency", "64", "--store", f"{folder}/{size}.db"]
            subprocess.run([*run, *where], cwd=HERE, check=True, stdout=subprocess.DEVNULL)
        for text, share in (("needle", 0), ("nonsense", 1)):
            (few, _, _), (many, seconds, found) = (search(text, f"{folder}/{size}.db") for size in sizes)
            assert few > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6, "that peak is this script's"
            assert found == share * sizes[1], found
            print(
                f"{found:,} of {sizes[1]:,} transcripts found in {seconds:.1f} s and {many:.0f} MB, "
                f"{many / few:.2f} times the {few:.0f} MB for {FEW}"
            )


if __name__ == "__main__":
    main()
