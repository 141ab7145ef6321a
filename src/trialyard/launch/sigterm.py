"""Has SIGTERM store what is being committed in the background, before it ends the process as it would have."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

_LAST_SECONDS = 10.0  # for the commit, in case another process has locked the store

_is_forked = False
_handler: Callable[[int, FrameType | None], None] | None = None


class Terminated(KeyboardInterrupt):
    """Unwinds a step that SIGTERM has struck, as Ctrl-C would."""


def on_sigterm(finish: Callable[[FrameType | None], None]) -> None:
    """Has SIGTERM call this with the frame that it struck, and then end the process.

    It does nothing in a child process, off the main thread, or if the program handles SIGTERM itself.
    """
    global _handler

    def handle(_number: int, frame: FrameType | None) -> None:
        if signal.getsignal(signal.SIGTERM) is not handle:  # the program's own handler has called it, and decides
            return
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        last_resort = threading.Timer(_LAST_SECONDS, die)
        last_resort.daemon = True
        last_resort.start()
        finish(frame)
        die()

    is_child = _is_forked or multiprocessing.parent_process() is not None
    if _is_main_thread() and not is_child and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        _handler = handle
        signal.signal(signal.SIGTERM, handle)


def is_orderly() -> bool:
    """Returns whether this process commits before it ends, unless it is killed outright.

    A child of multiprocessing runs no atexit handlers, and a program's own handler of SIGTERM may not either.
    """
    return _handler is not None and signal.getsignal(signal.SIGTERM) is _handler


def restore() -> None:
    if _is_main_thread() and is_orderly():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def die() -> NoReturn:
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # a container's first process is not ended by the signal


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _note_fork() -> None:
    global _is_forked
    _is_forked = True
    restore()


os.register_at_fork(after_in_child=_note_fork)
