"""Ctrl-C on the command line: the first stops it gracefully, and the second ends the process."""

import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trialyard._util import processes

_STATUS = 128 + signal.SIGINT


def raise_interrupt() -> None:
    raise KeyboardInterrupt


class _Handler:
    def __init__(self) -> None:
        self.stop_gracefully: Callable[[], object] = raise_interrupt
        self._was_interrupted = False

    def __call__(self, *_: object) -> None:
        # A second KeyboardInterrupt would land in the clean-up, and could leave it waiting for ever.
        if self._was_interrupted:
            processes.exit_now(_STATUS)
        self._was_interrupted = True
        self.stop_gracefully()


def handle_interrupts() -> None:
    processes.is_command_line = True
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # a shell's background job ignores it
        signal.signal(signal.SIGINT, _Handler())


@contextmanager
def on_interrupt(stop_gracefully: Callable[[], object]) -> Iterator[None]:
    """Calls this for the first Ctrl-C, in place of raising KeyboardInterrupt."""
    handler = signal.getsignal(signal.SIGINT)
    if not isinstance(handler, _Handler):
        yield
        return
    before, handler.stop_gracefully = handler.stop_gracefully, stop_gracefully
    try:
        yield
    finally:
        handler.stop_gracefully = before


def clean_up_on_sigterm() -> None:
    """For a command that blocks: SIGTERM then unwinds it, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
