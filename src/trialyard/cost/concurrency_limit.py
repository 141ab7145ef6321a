"""Limits how many requests one provider is sent at a time."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

DEFAULT_CONCURRENCY = 8


class ConcurrencyLimit:
    """A semaphore for one provider's requests, whose size is the lowest limit that anyone holds.

    It can also be closed for a while, as when the provider has asked for a pause.
    """

    def __init__(self) -> None:
        # By limit: a function for each holder, which says whether that holder is done.
        self._holders = defaultdict[int, deque[Callable[[], bool]]](deque)
        self._lock = threading.Lock()
        self._closed_until = 0.0
        self._inside = 0  # how many requests are under way
        self._vacancy = asyncio.Event()

    @property
    def limit(self) -> int | None:
        """The lowest limit that is still held, or None if none is."""
        with self._lock:
            for holders in self._holders.values():
                while holders and holders[0]():
                    holders.popleft()
            return min((limit for limit, holders in self._holders.items() if holders), default=None)

    @property
    def is_open(self) -> bool:
        """Whether a request may be sent now."""
        return self._inside < (self.limit or DEFAULT_CONCURRENCY) and time.monotonic() >= self._closed_until

    def hold(self, limit: int, *, until: Callable[[], bool]) -> None:
        """Sets a limit for as long as `until` returns False. It is safe on any thread."""
        with self._lock:
            holders = self._holders[limit]
            while holders and holders[-1]():  # or one long game would keep all the later holders in memory
                holders.pop()
            holders.append(until)

    def close_for(self, seconds: float) -> None:
        """Lets no new request in for so many seconds."""
        self._closed_until = max(self._closed_until, time.monotonic() + seconds)

    async def enter(self) -> None:
        """Waits until a request may be sent, and takes a place. The caller must `leave` afterwards."""
        while not self.is_open:
            if (pause := self._closed_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            else:
                self._vacancy.clear()
                await self._vacancy.wait()
        self._inside += 1

    def leave(self) -> None:
        self._inside -= 1
        self._vacancy.set()
