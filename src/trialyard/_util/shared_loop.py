"""An event loop that another thread can borrow, to run callbacks itself.

Handing a step to another thread and back costs more than a small game's step. So a training loop borrows the
orchestrator's loop and does the step's work on its own thread. Timers and tasks stay on the loop's thread, which
takes its turn between steps. A lock keeps the two apart.
"""

import asyncio
import selectors
import threading
import time
from asyncio import _get_running_loop, _set_running_loop  # which asyncio exports for those who write a loop
from collections import deque
from collections.abc import Callable
from typing import Any

from trialyard.errors import ContractError

NESTED = "a bridge's own game or actors cannot use a bridge with the same store: give that one another"

_MOST_CALLS = 1000  # in one borrowing. The rest are left to the loop's thread, since other seats may play on for ever
_LONGEST_TURN = 0.05  # seconds for which a busy loop's thread keeps the lock
_SHORTEST_PAUSE = 0.001  # seconds for which it then gives the lock up, so that a borrower can take it


def is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    """Returns whether the caller is running on this loop.

    Comparing threads would not do, since a shared loop runs on more than one.
    """
    return _get_running_loop() is loop


class _Selector(selectors.DefaultSelector):
    """A selector that gives up the loop's lock while it waits. At all other times the loop's thread holds it."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.Lock()
        self.turnstile = threading.Lock()  # keeps a borrower from taking the lock again before the loop has had it
        self._turn_ends = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 and time.monotonic() < self._turn_ends:
            return super().select(0)
        self.lock.release()
        try:
            return super().select(_SHORTEST_PAUSE if timeout == 0 else timeout)
        finally:
            with self.turnstile:
                self.lock.acquire()
            self._turn_ends = time.monotonic() + _LONGEST_TURN


class SharedLoop(asyncio.SelectorEventLoop):
    """An event loop whose callbacks another thread can run, by calling `run_here`."""

    def __init__(self) -> None:
        selector = _Selector()
        super().__init__(selector)
        self.set_debug(False)  # debug mode would refuse calls from the borrower's thread
        self._lock = selector.lock
        self._turnstile = selector.turnstile
        self._next: deque[Callable[[], object]] = deque()  # the callbacks that the borrower will run itself
        self._is_borrowed = False
        self._has_news = False  # whether the borrower has scheduled work for the loop's thread, which may be asleep

    def run_forever(self) -> None:
        with self._lock:
            super().run_forever()

    def run_here(self, call: Callable[..., object], *arguments: Any) -> None:
        """Borrows the loop, and runs `call` on the caller's thread as if it were on the loop.

        It then runs the callbacks that were passed to `call_next` meanwhile, and those that they pass in turn. Any
        beyond `_MOST_CALLS` are left to the loop's thread. Raises ContractError if the caller is on this loop already.
        """
        outer = _get_running_loop()
        if outer is self:
            raise ContractError(NESTED)
        with self._turnstile:  # lets the loop's thread go first, if that is waiting for the lock
            pass
        with self._lock:
            upcoming = self._next
            try:
                self._is_borrowed = True
                _set_running_loop(self)
                call(*arguments)
                for _ in range(_MOST_CALLS):
                    if not upcoming:
                        break
                    upcoming.popleft()()
            finally:
                while upcoming:
                    self.call_soon(upcoming.popleft())
                _set_running_loop(outer)
                has_news = self._has_news
                self._is_borrowed = False
                self._has_news = False
                if has_news:
                    self.call_soon_threadsafe(int)  # a call that does nothing, to wake the loop's thread

    def call_next(self, callback: Callable[[], object]) -> None:
        """Schedules a callback as `call_soon` does, except that a borrower runs it on its own thread."""
        if self._is_borrowed:
            self._next.append(callback)
        else:
            self.call_soon(callback)

    def call_soon(self, *arguments: Any, **keywords: Any) -> asyncio.Handle:  # type: ignore[override]
        self._has_news = self._is_borrowed
        return super().call_soon(*arguments, **keywords)

    def call_at(self, *arguments: Any, **keywords: Any) -> asyncio.TimerHandle:  # type: ignore[override]
        self._has_news = self._is_borrowed
        return super().call_at(*arguments, **keywords)
