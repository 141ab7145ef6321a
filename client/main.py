"""Starts a trial, lets it run, and terminates it."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import trialyard as ty

SECONDS = 3


async def main() -> None:
    """Plays one trial for a few seconds, and prints how many rounds each player won."""
    print("Client starting...", flush=True)
    params = ty.TrialParams.load(Path(__file__).parent.parent / "trial.yaml")
    host = os.environ.get("ORCHESTRATOR_HOST") or "127.0.0.1"
    port = os.environ.get("ORCHESTRATOR_PORT") or 9000
    async with ty.connect(f"{host}:{port}") as client:
        trial = await client.start(params.with_config(target_score=0))  # 0: play until terminated
        print(f"Trial '{trial.id}' started", flush=True)
        try:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(trial.result(), SECONDS)  # returns early if something fails
        finally:
            await trial.terminate()
        result = await trial.result()
        history = await trial.history()

    if not result.end.ok:
        sys.exit(f"Trial '{trial.id}' failed: {result.end}")
    print(f"Trial '{trial.id}' {result.end.reason}")
    print(f"Score after {result.ticks} rounds:")
    for actor in result.actors:
        won = sum(tick.observations[actor.name].me.won_last for tick in history)
        print(f"  {actor.name} ({actor.implementation}): {won}")


if __name__ == "__main__":
    asyncio.run(main())
