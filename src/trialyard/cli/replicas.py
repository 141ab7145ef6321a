"""`trialyard serve --workers`: several processes that offer the same implementations."""

import asyncio
import os
from collections.abc import Sequence

from trialyard._util.loops import first_of
from trialyard._util.signals import stop_requests
from trialyard.cli.child import MISTAKE, STOP_SECONDS, Child, module_command


async def run_replicas(arguments: Sequence[str], name: str | None, count: int) -> int:
    """Returns the exit status. The others wait for the first, so that a mistake is reported once."""
    is_json = os.environ.get("TRIALYARD_LOG_FORMAT") == "json"
    started: list[Child] = []
    with stop_requests(last_seconds=3 * STOP_SECONDS) as (stop, insist):
        stopped, insisted = asyncio.create_task(stop.wait()), asyncio.create_task(insist.wait())
        try:
            for number in range(1, count + 1):
                named = [f"--name={name}/{number}"] if name else []
                command = module_command("trialyard", "serve", *named, *arguments)
                child = Child(f"replica {number}", command, restarts=True, ready_pattern="Serving ")
                await child.start("" if is_json else f"{number} | ")
                started.append(child)
                if number == 1:
                    await first_of(ready := asyncio.create_task(child.ready.wait()), child.exited, stopped)
                    if not ready.done():
                        break
            await first_of(stopped, *(child.exited for child in started))
            status = 0 if stop.is_set() else MISTAKE
            for child in started:
                child.ask_to_stop()  # each finishes its trials
            await first_of(asyncio.gather(*(child.exited for child in started)), insisted)
            return status
        finally:
            await asyncio.gather(*(child.stop() for child in started))
