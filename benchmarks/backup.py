"""What a backup of a large store costs itself, and the trials that run meanwhile. Needs Linux."""

import argparse
import asyncio
import subprocess
import tempfile
import time
from pathlib import Path

from weights import DEADLINE, GAME, TRIALYARD, play_during, started

import trialyard as ty

TICKS = 100


class Noise(ty.TextGame):
    """Each of its trials takes 10 MB of the store."""

    def reset(self, trial):
        self.rng = trial.rng
        return self.step({})

    def step(self, actions):
        return ty.Step({"player": self.rng.randbytes(100_000).hex()})


class Silent(ty.Actor):
    uses = ()

    def act(self, turn):
        return "go on"


def back_up(store):
    """Returns the most memory that the command took, in MB."""
    peak = 0
    with subprocess.Popen([*TRIALYARD, "store", "backup", f"{store}.copy", "--store", store]) as process:
        while process.poll() is None:  # a child's ru_maxrss would count this process's memory too
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) if "VmHWM" in status else peak
            time.sleep(0.01)
    assert not process.returncode
    return peak / 1000


async def main(megabytes):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "trials.db"
        async with ty.embedded(store=store) as client:
            noise = ty.game(Noise).with_actors(Silent).replace(max_steps=TICKS)
            async for _ in client.run(noise.series(megabytes // 10), concurrency=2):
                pass
        with (
            started("orchestrator", "--store", store) as (_, address),
            started("serve", "--actor", "weights:Policy") as (_, actors),
        ):
            async with ty.connect(address) as client:
                params = GAME.with_actors(*[f"grpc://{actors}/Policy"] * 2)
                alone, _ = await play_during(client, params, asyncio.sleep(5))
                began = time.perf_counter()
                backing_up = asyncio.ensure_future(asyncio.to_thread(back_up, store))
                speed, missed = await play_during(client, params, backing_up)
        print(
            f"{Path(f'{store}.copy').stat().st_size / 1e6:,.0f} MB in {time.perf_counter() - began:.1f} s, with "
            f"{backing_up.result():.0f} MB of memory. Trials ran at {speed / alone:.2f} times their speed, and "
            f"{missed} missed their deadline of {DEADLINE} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    asyncio.run(main(parser.parse_args().megabytes))
