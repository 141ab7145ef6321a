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
    """Yields two events: the first Ctrl-C or SIGTERM sets one, and the second sets the other.

    A `trialyard` command that is still in the block `last_seconds` after the second signal is ended at once. Only the
    main thread can handle signals, so on any other thread no signal sets the events.
    """
    first = asyncio.Event()
    second = asyncio.Event()
    loop = asyncio.get_running_loop()

    last_resort = threading.Timer(last_seconds, processes.exit_now, [128 + signal.SIGINT])
    last_resort.daemon = True

    def note_request() -> None:
        if not first.is_set():
            first.set()
        elif not second.is_set():
            if processes.is_command_line:
                last_resort.start()
            second.set()

    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    earlier_handlers = {number: signal.getsignal(number) for number in numbers}
    for number in numbers:
        try:
            loop.add_signal_handler(number, note_request)
        except NotImplementedError:  # on Windows
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(note_request))
    try:
        yield first, second
    finally:
        last_resort.cancel()
        for number, handler in earlier_handlers.items():
            signal.signal(number, handler)


async def until_done_or(work: Coroutine[Any, Any, object], event: asyncio.Event, seconds: float) -> None:
    """Runs `work` until it is done, the event is set or the seconds have passed, and then cancels it."""
    waits = [asyncio.create_task(work), asyncio.create_task(event.wait())]
    await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()
