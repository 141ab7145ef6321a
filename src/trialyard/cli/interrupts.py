"""Handles Ctrl-C and SIGTERM for commands. The first Ctrl-C stops a command gracefully, and the second ends it."""

import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from trialyard._util import processes

Result = TypeVar("Result")

_INTERRUPTED_STATUS = 128 + signal.SIGINT


def raise_interrupt() -> None:
    """Raises KeyboardInterrupt, which is how a command stops unless `on_interrupt` gives it another way."""
    raise KeyboardInterrupt


class _Handler:
    """The handler of SIGINT, which tells the first Ctrl-C from the second."""

    def __init__(self) -> None:
        self.stop_gracefully: Callable[[], object] = raise_interrupt
        self._was_interrupted = False

    def __call__(self, *_: object) -> None:
        # A second KeyboardInterrupt would land in the clean-up, and could leave it waiting for ever.
        if self._was_interrupted:
            processes.exit_now(_INTERRUPTED_STATUS)
        self._was_interrupted = True
        self.stop_gracefully()


def handle_interrupts() -> None:
    """Installs the handler of Ctrl-C, and marks this process as a command, which may be ended at once."""
    processes.is_command_line = True
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's background job ignores SIGINT
        signal.signal(signal.SIGINT, _Handler())


@contextmanager
def on_interrupt(stop_gracefully: Callable[[], object]) -> Iterator[None]:
    """Makes the first Ctrl-C within the block call `stop_gracefully`, in place of raising KeyboardInterrupt."""
    handler = signal.getsignal(signal.SIGINT)
    if not isinstance(handler, _Handler):
        yield
        return
    previous = handler.stop_gracefully
    handler.stop_gracefully = stop_gracefully
    try:
        yield
    finally:
        handler.stop_gracefully = previous


def clean_up_on_sigterm() -> None:
    """Makes SIGTERM unwind the stack as Ctrl-C does. It is for a command that blocks, and runs no event loop itself."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """Runs a command's coroutine as asyncio.run does, and returns its result.

    Ctrl-C and SIGTERM both cancel the coroutine. Once that has cleaned up, the process exits with the signal's status.
    """
    import asyncio

    from trialyard._util.loops import run_server

    received_signals: list[int] = []

    async def cancellable() -> Result:
        task = asyncio.current_task()
        loop = asyncio.get_running_loop()
        assert task

        def cancel(signal_number: int) -> None:
            received_signals.append(signal_number)
            loop.call_soon_threadsafe(task.cancel)

        previous_handler = signal.signal(signal.SIGTERM, lambda *_: cancel(signal.SIGTERM))
        try:
            with on_interrupt(lambda: cancel(signal.SIGINT)):
                return await work
        finally:
            signal.signal(signal.SIGTERM, previous_handler)

    try:
        return run_server(cancellable())
    except asyncio.CancelledError:
        sys.exit(128 + received_signals[0] if received_signals else 1)
