"""Handles SIGTERM in a training program: it finishes the commits and makes each store's file whole, and then ends.

By default, SIGTERM would end the process at once. The handler is installed only if the program has none of its own.
"""

import _signal  # type: ignore[import-not-found]
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NoReturn

from trialyard.store.opening import is_any_open, settle_all

_LAST_SECONDS = 10.0  # the longest wait for the commit, in case another process has locked the store

_is_forked = False
_commit: Callable[[], None] | None = None
_wakeup: int | None = None  # the descriptor to which a child's signals are written
_forking = threading.local()


def on_sigterm(commit: Callable[[], None]) -> None:
    """Installs the handler as `settle_stores_on_sigterm` does, and has it call `commit` first."""
    global _commit
    _commit = commit
    settle_stores_on_sigterm()


def settle_stores_on_sigterm() -> None:
    """Installs a handler of SIGTERM that makes the file of each open store whole, and then ends the process.

    It does nothing off the main thread, or if the program handles SIGTERM itself.
    """
    if _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        signal.signal(signal.SIGTERM, _handle)
        if _is_child() and _wakeup is None:
            _watch_for_sigterm()


def is_orderly() -> bool:
    """Returns whether this process commits before it ends, unless it is killed outright.

    A child may end without its atexit handlers, and so may a program that has its own handler of SIGTERM.
    """
    return _is_installed() and not _is_child()


def restore() -> None:
    """Gives SIGTERM its default action again, unless a store is still open."""
    if _is_main_thread() and _is_installed() and not is_any_open():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _handle(_number: int, _frame: FrameType | None) -> None:
    """Handles SIGTERM. A second SIGTERM, or `_LAST_SECONDS` passing, ends the process without more waiting."""
    if not _is_installed():  # the program's own handler has called this one, and decides what happens
        return
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    last_resort = threading.Timer(_LAST_SECONDS, _end)
    last_resort.daemon = True
    last_resort.start()
    if _commit:
        _commit()
    settle_all()
    _end()


def _end() -> NoReturn:
    """Ends the process by SIGTERM, so that its parent sees the true cause."""
    os.kill(os.getpid(), signal.SIGTERM)
    os._exit(128 + signal.SIGTERM)  # a container's first process is not ended by the signal


def _watch_for_sigterm() -> None:
    """Starts a thread that steps in when a child process has not ended `_LAST_SECONDS` after a SIGTERM.

    A main thread that is stuck outside Python runs no handler, and the child's parent would then wait for ever.
    """
    global _wakeup
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    earlier = signal.set_wakeup_fd(writing)
    if earlier != -1:  # a process has only one such descriptor, and the program needs its own
        signal.set_wakeup_fd(earlier)
        os.close(reading)
        os.close(writing)
        return
    _wakeup = writing

    def watch() -> None:
        while numbers := os.read(reading, 64):
            if signal.SIGTERM in numbers and _is_installed():
                time.sleep(_LAST_SECONDS)
                _end()

    threading.Thread(target=watch, name="trialyard-sigterm", daemon=True).start()


def _is_installed() -> bool:
    # This runs at each episode's end, and `signal.getsignal` raises and catches an error for each handler in Python.
    return _signal.getsignal(signal.SIGTERM) is _handle


def _is_child() -> bool:
    return _is_forked or multiprocessing.parent_process() is not None


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


# A forked child must not take SIGTERM while it still has its parent's handler and descriptor. So the signal is blocked
# from just before a fork until the child has dropped them.


def _hold_back() -> None:
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])


def _let_through() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _note_fork() -> None:
    """Drops the parent's handler and wakeup descriptor in a forked child."""
    global _is_forked, _wakeup
    _is_forked = True
    if _is_installed():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if _wakeup is not None:
        current = signal.set_wakeup_fd(-1)
        if current != _wakeup:  # the program has set its own since, which stays
            signal.set_wakeup_fd(current)
    _wakeup = None
    _let_through()


os.register_at_fork(before=_hold_back, after_in_parent=_let_through, after_in_child=_note_fork)
