"""How long a sandbox takes to start, run a command or a program, and end, against `sh -c true`. Needs bubblewrap."""

import argparse
import asyncio
import statistics
import subprocess
import time
from collections import defaultdict
from contextlib import AsyncExitStack

import trialyard as ty


async def main(rounds):
    seconds = defaultdict(list)

    async def timed(name, work):
        began = time.perf_counter()
        result = await work
        seconds[name].append(time.perf_counter() - began)
        return result

    async def bare():
        subprocess.run(["sh", "-c", "true"], check=True)

    async def program(sandbox):
        async with ty.SandboxedProgram("python -S -c pass", inside=sandbox) as opened:
            (await opened.listen(8000)).close()
            assert not (await opened.run([0, 1, 2])).status

    async with ty.Sandbox():  # a process's first sandbox also checks the machine
        pass
    for _ in range(rounds):
        await timed("sh -c true", bare())
        stack = AsyncExitStack()
        sandbox = await timed("start", stack.enter_async_context(ty.Sandbox({"task.py": "pass\n"})))
        assert not (await timed("command", sandbox.run("true"))).status
        await timed("program", program(sandbox))
        await timed("end", stack.aclose())
    baseline = statistics.median(seconds["sh -c true"])
    for name, samples in seconds.items():
        median = statistics.median(samples)
        print(
            f"{name:12}{median * 1000:6.1f} ms  {median / baseline:5.1f} times sh, worst {max(samples) * 1000:.1f} ms"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    asyncio.run(main(parser.parse_args().rounds))
