"""Turns Ctrl-C and SIGTERM into requests that a server can act on."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def stop_requests() -> Iterator[tuple[asyncio.Event, asyncio.Event]]:
    """Events that the first and the second request set."""
    first, second, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()

    def note() -> None:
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
        for number, handler in before.items():
            signal.signal(number, handler)


async def until_done_or(work: Coroutine[Any, Any, object], event: asyncio.Event, seconds: float) -> None:
    waits = [asyncio.create_task(work), asyncio.create_task(event.wait())]
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
