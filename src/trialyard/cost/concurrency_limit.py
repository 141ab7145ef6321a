"""How many requests one provider is sent at a time."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

DEFAULT_CONCURRENCY = 8


class ConcurrencyLimit:
    def __init__(self) -> None:
        self._holders = defaultdict[int, deque[Callable[[], bool]]](deque)  # by limit: whether each is over
        self._lock = threading.Lock()
        self._closed_until = 0.0
        self._inside = 0
        self._vacancy = asyncio.Event()

    @property
    def limit(self) -> int | None:
        """Returns the lowest that still holds."""
        with self._lock:
            for holders in self._holders.values():
                while holders and holders[0]():
                    holders.popleft()
            return min((limit for limit, holders in self._holders.items() if holders), default=None)

    @property
    def is_open(self) -> bool:
        return self._inside < (self.limit or DEFAULT_CONCURRENCY) and time.monotonic() >= self._closed_until

    def hold(self, limit: int, *, until: Callable[[], bool]) -> None:
        """Sets a limit for as long as `until` returns False. It is safe on any thread."""
        with self._lock:
            holders = self._holders[limit]
            while holders and holders[-1]():  # or one long game would keep all the later ones in memory
                holders.pop()
            holders.append(until)

    def close_for(self, seconds: float) -> None:
        self._closed_until = max(self._closed_until, time.monotonic() + seconds)

    async def enter(self) -> None:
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
