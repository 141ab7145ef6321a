"""What a large publish costs running trials, and what many versions cost a service. Needs Linux."""

import argparse
import asyncio
import contextlib
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import trialyard as ty

DEADLINE = 0.25
GAME = ty.game("tictactoe")
TRIALYARD = [sys.executable, "-m", "trialyard"]


class Policy(ty.Actor):
    uses = ("legal_actions",)
    response_timeout = DEADLINE

    def load_weights(self, weights):
        return memoryview(weights.data)

    def act(self, turn):
        return turn.rng.choice(turn.legal_actions)


@contextlib.contextmanager
def started(*arguments):
    """Yields the process and its address."""
    with (
        tempfile.NamedTemporaryFile("r") as log,
        Path(log.name).open("w") as output,
        subprocess.Popen([*TRIALYARD, *arguments, "--port", "0"], cwd=Path(__file__).parent, stderr=output) as process,
    ):
        try:
            while not (address := re.search(r"127\.0\.0\.1:\d+", Path(log.name).read_text())):
                assert process.poll() is None, log.read()
                time.sleep(0.05)
            yield process, address[0]
        finally:
            process.terminate()


def status(process, field):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])


async def play_during(client, params, work):
    """Returns the ticks a second, and the missed deadlines."""
    task, began, ticks, missed = asyncio.ensure_future(work), time.perf_counter(), 0, 0
    async for result in client.run(iter(lambda: None if task.done() else params, None), concurrency=32):
        ticks, missed = ticks + result.ticks, missed + (result.end.reason != "completed")
    await task
    return ticks / (time.perf_counter() - began), missed


async def large(client, orchestrator, address, policy, path, megabytes):
    with path.open("wb") as file:
        for number in range(megabytes):
            file.write(random.Random(number).randbytes(10**6))
    params = GAME.with_actors(policy, policy)
    alone, _ = await play_during(client, params, asyncio.sleep(5))
    before = status(orchestrator, "VmRSS")
    command = [*TRIALYARD, "weights", "publish", "large", path, "--orchestrator", address]
    steps = {
        "Publishing": lambda: asyncio.to_thread(subprocess.run, command, check=True, capture_output=True),
        "Loading": lambda: play(client, f"{policy}?weights=large@1"),
    }
    for name, step in steps.items():
        began = time.perf_counter()
        speed, missed = await play_during(client, params, step())
        print(
            f"{name} {megabytes} MB: {time.perf_counter() - began:.1f} s, and the orchestrator's peak is "
            f"{(status(orchestrator, 'VmHWM') - before) / 1000:.0f} MB higher. Other trials ran at {speed / alone:.2f} "
            f"times their speed, and {missed} missed their deadline of {DEADLINE} s"
        )


async def play(client, actor):
    result = await (await client.start(GAME.with_actors(actor))).result()
    assert result.end.reason == "completed", result.end


async def many(client, service, policy):
    for version in range(1, 201):
        await client.weights.publish("many", random.Random(version).randbytes(2 * 10**6))
        await play(client, f"{policy}?weights=many@latest")
        if version % 50 == 0:
            memory, threads = status(service, "VmRSS") / 1000, status(service, "Threads")
            print(f"After {version} versions of 2 MB, the service has {memory:.0f} MB and {threads} threads")


async def main(megabytes):
    with (
        tempfile.TemporaryDirectory() as folder,
        started("orchestrator", "--store", f"{folder}/trials.db") as (orchestrator, address),
        started("serve", "--actor", "weights:Policy") as (service, actors),
    ):
        async with ty.connect(address) as client:
            await many(client, service, policy := f"grpc://{actors}/Policy")
            await large(client, orchestrator, address, policy, Path(folder) / "large", megabytes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=500)
    asyncio.run(main(parser.parse_args().megabytes))
