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

_MOST_CALLS = 1000  # the rest is left to the loop's thread, since other seats may play on for ever
_LONGEST_TURN = 0.05
_SHORTEST_PAUSE = 0.001


def is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    """Asking for the thread would not do, since a shared loop runs on more than one."""
    return _get_running_loop() is loop


class _Selector(selectors.DefaultSelector):
    """The loop's thread holds the lock, except while it waits here."""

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
    def __init__(self) -> None:
        super().__init__(selector := _Selector())
        self.set_debug(False)  # which would refuse the borrower's thread
        self._lock, self._turnstile = selector.lock, selector.turnstile
        self._next: deque[Callable[[], object]] = deque()
        self._is_borrowed = self._has_news = False

    def run_forever(self) -> None:
        with self._lock:
            super().run_forever()

    def run_here(self, call: Callable[..., object], *arguments: Any) -> None:
        """Calls it as if on the loop, and then all that it and its callbacks pass to `call_next`."""
        if (outer := _get_running_loop()) is self:
            raise ContractError(NESTED)
        with self._turnstile:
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
                has_news, self._is_borrowed, self._has_news = self._has_news, False, False
                if has_news:
                    self.call_soon_threadsafe(int)  # wakes the loop's thread

    def call_next(self, callback: Callable[[], object]) -> None:
        """Like `call_soon`, but a borrower runs it itself."""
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
