"""Runs the replicas of `trialyard serve --workers`: several processes that offer the same implementations."""

import asyncio
import os
from collections.abc import Sequence

from trialyard._util.loops import first_of
from trialyard._util.signals import stop_requests
from trialyard.cli.child import MISTAKE, STOP_SECONDS, Child, module_command


async def run_replicas(arguments: Sequence[str], name: str | None, count: int) -> int:
    """Runs `count` copies of `trialyard serve` with these arguments, and returns the exit status.

    It ends on a request to stop, or when a replica exits for good. The other replicas start only once the first is
    ready, so that a mistake is reported once.
    """
    is_json = os.environ.get("TRIALYARD_LOG_FORMAT") == "json"
    started: list[Child] = []
    with stop_requests(last_seconds=3 * STOP_SECONDS) as (first_request, second_request):
        stopped = asyncio.create_task(first_request.wait())
        insisted = asyncio.create_task(second_request.wait())
        try:
            for number in range(1, count + 1):
                name_option = [f"--name={name}/{number}"] if name else []
                command = module_command("trialyard", "serve", *name_option, *arguments)
                child = Child(f"replica {number}", command, restarts=True, ready_pattern="Serving ")
                await child.start("" if is_json else f"{number} | ")  # a prefix would spoil a line of JSON
                started.append(child)
                if number == 1:
                    ready = asyncio.create_task(child.ready.wait())
                    await first_of(ready, child.exited, stopped)
                    if not ready.done():
                        break
            await first_of(stopped, *(child.exited for child in started))
            status = 0 if first_request.is_set() else MISTAKE
            for child in started:
                child.ask_to_stop()  # it finishes its trials first
            await first_of(asyncio.gather(*(child.exited for child in started)), insisted)
            return status
        finally:
            await asyncio.gather(*(child.stop() for child in started))
