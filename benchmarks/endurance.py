"""The long fault test, how soon a kill is noticed, and whether memory and open files stay flat. Needs Linux."""

import argparse
import asyncio
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import trialyard as ty

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests/support"))
from faults import Application, play_under_fire, play_undisturbed


async def faults(application):
    survived = await play_under_fire(application, 1000, 40, 18, seed=2)
    assert survived == await play_undisturbed(1000, 40, seed=2)
    print("1,000 trials of 40 ticks came through 18 kills with the records of an undisturbed run")


async def noticing(application):
    async with ty.connect(application.address) as client:
        for victim in application.ports:
            handles = await client.start_many([application.params.with_config(ticks=0)] * 1000)
            results = asyncio.gather(*(handle.result() for handle in handles))
            await anext(handles[-1].follow())
            began = time.time()
            await asyncio.to_thread(application.kill, victim)
            restart = asyncio.create_task(asyncio.to_thread(application.start, victim))
            reasons = sorted({str(result.end.reason) for result in await results})
            print(f"{victim} killed: 1,000 trials {reasons}, known after {time.time() - began:.2f} s")
            await restart


async def flatness(application):
    process = Path(f"/proc/{application.processes['orchestrator'].popen.pid}")
    async with ty.connect(application.address) as client:
        count = 0
        async for result in client.run(application.params.with_config(ticks=1).series(100_000), concurrency=256):
            assert result.end.ok
            count += 1
            if count % 10_000 == 0:
                megabytes = int((process / "status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6
                print(
                    f"{count:,} trials: {megabytes:.1f} MB, {len(list((process / 'fd').iterdir()))} open files",
                    flush=True,
                )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (faults, noticing, flatness)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    with tempfile.TemporaryDirectory() as folder, closing(Application(f"{folder}/trials.db")) as running:
        asyncio.run(parts[parser.parse_args().part](running))
