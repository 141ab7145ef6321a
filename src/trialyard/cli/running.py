"""Runs a command's coroutine."""

import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from trialyard.cli.interrupts import on_interrupt

Result = TypeVar("Result")


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """Like asyncio.run, but Ctrl-C and SIGTERM both stop it gracefully."""
    import asyncio
    import signal

    from trialyard._util.loops import run_server

    received: list[int] = []

    async def cancellable() -> Result:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task

        def cancel(number: int) -> None:
            received.append(number)
            loop.call_soon_threadsafe(task.cancel)

        before = signal.signal(signal.SIGTERM, lambda *_: cancel(signal.SIGTERM))
        try:
            with on_interrupt(lambda: cancel(signal.SIGINT)):
                return await work
        finally:
            signal.signal(signal.SIGTERM, before)

    try:
        return run_server(cancellable())
    except asyncio.CancelledError:
        sys.exit(128 + received[0] if received else 1)
