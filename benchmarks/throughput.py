"""Ticks per second through the application's three processes, recorded, against a baseline in the same run."""

import argparse
import asyncio
import contextlib
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard as ty

ROOT = Path(__file__).resolve().parent.parent
SERVICES = {"ORCHESTRATOR": "orchestrator", "ENVIRONMENT": "environment_service", "AGENT": "agent_service"}


@contextlib.contextmanager
def application():
    """The three services, as run.sh starts them, with a store of their own."""
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.ExitStack() as held:
            ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in SERVICES]
        os.environ.update({f"{name}_PORT": str(port) for name, port in zip(SERVICES, ports, strict=True)})
        os.environ["TRIALYARD_STORE"] = f"{folder}/trials.db"
        services = [f"{module}={module}.main:{port}" for module, port in zip(SERVICES.values(), ports, strict=True)]
        command = [sys.executable, "-m", "trialyard", "supervise", *services]
        with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as supervisor:
            try:
                if "Services ready\n" not in iter(supervisor.stdout.readline, ""):
                    sys.exit("the services did not start")
                yield f"127.0.0.1:{ports[0]}"
            finally:
                supervisor.terminate()
                supervisor.communicate()


async def measure(address, trials, seconds):
    """From the first start to the last stored result, so only committed ticks count."""
    params = ty.TrialParams.load(ROOT / "trial.yaml").with_config(target_score=0).replace(seed=1)
    async with ty.connect(address) as client:
        await (await client.start(params.replace(max_steps=10))).result()  # connects, as the baseline's warm-up does
        began = time.perf_counter()
        handles = await client.start_many(params.series(trials))
        await asyncio.sleep(seconds)
        await client.terminate(*(handle.id for handle in handles))
        results = [await handle.result() for handle in handles]
        elapsed = time.perf_counter() - began
        assert {result.end.reason for result in results} == {"terminated"}
        assert len(await handles[0].history()) == results[0].ticks + 1
    return sum(result.ticks for result in results) / elapsed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=256, help="how many run at once")
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--baseline", help="another command that prints the baseline's ticks per second")
    given = parser.parse_args()
    own = [sys.executable, str(ROOT / "benchmarks/stream_per_participant.py"), str(given.trials), str(given.seconds)]
    rows = []
    for run in range(1, given.runs + 1):
        baseline = float(subprocess.check_output(shlex.split(given.baseline) if given.baseline else own))
        with application() as address:
            ours = asyncio.run(measure(address, given.trials, given.seconds))
        rows.append((ours, baseline, ours / baseline))
        print(f"run {run}: {ours:,.0f} ticks/s, baseline {baseline:,.0f}, ratio {ours / baseline:.2f}", flush=True)
    ours, baseline, ratio = map(statistics.median, zip(*rows, strict=True))
    print(f"median with {given.trials} trials: {ours:,.0f} ticks/s, baseline {baseline:,.0f}, ratio {ratio:.2f}")


if __name__ == "__main__":
    main()
