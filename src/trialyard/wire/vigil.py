"""Keeps the event loop awake for an answer that is about to come.

A gRPC message passes through several threads, and waking an idle core for each costs more than the tick does.
So after a small parcel to a service that answered the last one quickly, the loop polls for a moment.
"""

import asyncio
import os
import time

_SECONDS = 0.003
_MOST_BYTES = 1024
_give_way = getattr(os, "sched_yield", lambda: None)


class Vigil:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._until = 0.0
        self._is_waiting = self._is_polling = self._was_quick = False

    def sent(self, size: int) -> None:
        self._until, self._is_waiting = time.monotonic() + _SECONDS, True
        if self._was_quick and size <= _MOST_BYTES and not self._is_polling:
            self._is_polling = True
            self._loop.call_soon(self._poll)

    def answered(self) -> None:
        self._was_quick, self._is_waiting = time.monotonic() < self._until, False

    def _poll(self) -> None:
        self._is_polling = self._is_waiting and time.monotonic() < self._until
        if self._is_polling:
            _give_way()
            self._loop.call_soon(self._poll)
