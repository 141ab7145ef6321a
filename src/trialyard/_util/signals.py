"""Turns Ctrl-C and SIGTERM into requests that a server can act on."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from trialyard._util import processes

_LAST_SECONDS = 5.0  # to commit the last trials, unless another process has locked the store


@contextmanager
def stop_requests(last_seconds: float = _LAST_SECONDS) -> Iterator[tuple[asyncio.Event, asyncio.Event]]:
    """Events that the first and the second request set. `last_seconds` after the second, a command ends."""
    first, second, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()

    last_resort = threading.Timer(last_seconds, processes.exit_now, [128 + signal.SIGINT])
    last_resort.daemon = True

    def note() -> None:
        if first.is_set() and not second.is_set() and processes.is_command_line:
            last_resort.start()
        (second if first.is_set() else first).set()

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        try:
            loop.add_signal_handler(number, note)
        except NotImplementedError:  # Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(note))
    try:
        yield first, second
    finally:
        last_resort.cancel()
        for number, handler in before.items():
            signal.signal(number, handler)


async def until_done_or(work: Coroutine[Any, Any, object], event: asyncio.Event, seconds: float) -> None:
    waits = [asyncio.create_task(work), asyncio.create_task(event.wait())]
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
