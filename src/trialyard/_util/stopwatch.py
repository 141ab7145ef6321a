"""Times an actor's own code, where that code can keep the orchestrator's clock from running.

The orchestrator's clock stands still while its thread cannot run. In one process, an actor can cause that: inline by
any code that blocks, and on its own thread by a native call that holds the GIL.
"""

import math
import time
import types
from collections.abc import Awaitable, Callable, Generator, Sequence
from contextvars import ContextVar
from threading import get_ident
from typing import Any

running = ContextVar[Sequence["Stopwatch"]]("stopwatches", default=())
"""The stopwatches that time the present task. A `@threaded` call adds its thread's time to them."""


class ThreadTime:
    """Reads one thread's CPU time to within a millisecond, since the exact time costs a system call."""

    def __init__(self) -> None:
        self._seconds = 0.0
        self._stale_at = 0.0

    def read(self) -> float:
        if (now := time.perf_counter()) >= self._stale_at:
            self._seconds = time.thread_time()
            self._stale_at = now + 0.001
        return self._seconds


class Stopwatch:
    """Adds up the time that one seat's code has run since its last answer, and the time that its clock was paused."""

    __slots__ = ("_paused_at", "_read", "_since", "_thread", "asked_at", "paused_seconds", "seconds")

    def __init__(self, read: Callable[[], float]) -> None:
        self.seconds = 0.0
        self.paused_seconds = 0.0
        self.asked_at = -math.inf
        """When the seat was given its present turn, by `time.perf_counter`."""
        self._read = read
        self._since = 0.0
        self._thread: int | None = None  # the thread that is being timed, whose clock no other thread can read
        self._paused_at: float | None = None

    def start(self) -> None:
        """Begins to time the calling thread."""
        self._thread = get_ident()
        self._since = self._read()

    def stop(self) -> None:
        """Adds the time since `start`, unless the clock is paused. Call it on the same thread."""
        if self._paused_at is None:
            self.seconds += self._read() - self._since
        self._thread = None

    def add_thread(self, seconds: float) -> None:
        """Adds the time of a thread that has ended. One from an earlier turn counts for no more than this turn."""
        self.seconds += max(min(seconds, time.perf_counter() - self.asked_at) - self.paused_seconds, 0.0)

    def reset(self) -> None:
        self.seconds = 0.0
        self.paused_seconds = 0.0

    def pause(self, refund: float) -> None:
        """Counts the time until `resume` as paused, and the last `refund` seconds too."""
        self._add_time()
        refund = max(min(refund, self.seconds), 0.0)
        self.seconds -= refund
        self.paused_seconds += refund
        if self._paused_at is None:
            self._paused_at = time.monotonic()

    def resume(self) -> None:
        if self._paused_at is not None:
            self._add_time()
            self.paused_seconds += time.monotonic() - self._paused_at
            self._paused_at = None

    def _add_time(self) -> None:
        """Brings `seconds` up to date in the middle of a call, if the caller is the thread that is being timed."""
        if self._thread == get_ident():
            now = self._read()
            if self._paused_at is None:
                self.seconds += now - self._since
            self._since = now


@types.coroutine
def timed(awaitable: Awaitable[Any], watches: Sequence[Stopwatch]) -> Generator[Any, Any, Any]:
    """Awaits something, and counts the time that its code runs. What it waits for is on the orchestrator's clock."""
    steps = _awaited(awaitable).__await__()
    advance: Callable[[Any], Any] = steps.send
    value: Any = None
    running.set(watches)
    while True:
        for watch in watches:
            watch.start()
        try:
            waited_for = advance(value)
        except StopIteration as end:
            return end.value
        finally:
            for watch in watches:
                watch.stop()
        try:
            value = yield waited_for
            advance = steps.send
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            value = error
            advance = steps.throw


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
