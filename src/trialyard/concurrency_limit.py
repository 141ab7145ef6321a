"""How many requests one provider is sent at a time."""

import asyncio
import time

DEFAULT_CONCURRENCY = 8


class ConcurrencyLimit:
    def __init__(self) -> None:
        self.limit: int | None = None
        self._closed_until = 0.0
        self._inside = 0
        self._vacancy = asyncio.Event()

    @property
    def is_open(self) -> bool:
        return self._inside < (self.limit or DEFAULT_CONCURRENCY) and time.monotonic() >= self._closed_until

    def lower_to(self, limit: int | None) -> None:
        if limit:
            self.limit = min(limit, self.limit or limit)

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
