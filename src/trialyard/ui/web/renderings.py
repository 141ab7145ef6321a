"""Text views and renderings. Where a record has none, they come from playing it into its environment again.

To play a tick costs far less than to draw it, so only those near the one that is asked for are drawn.
"""

import asyncio
import contextlib
import time
from contextlib import aclosing
from typing import Any

from trialyard import pb
from trialyard.client.client import Client
from trialyard.client.results import TrialInfo
from trialyard.errors import Error, NotFoundError
from trialyard.replay.replayer import Replayer
from trialyard.ui.seats import aids_to_json
from trialyard.ui.web.routes import without_flags

_NEARBY_TICKS = 25
_MOST_BYTES = 2**24  # for each replay
_MOST_REPLAYS = 4
_IDLE_SECONDS = 30
_WAIT_SECONDS = 1


class Renderings:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._replays: list[_Replay] = []  # the last is the one most lately used

    async def at(self, trial: TrialInfo, environment: str | None, tick: int, seat: int) -> dict[str, Any]:
        """The aids, or a `problem`, or after a short wait `is_pending`."""
        if tick > trial.ticks:
            raise NotFoundError(f"the trial has no tick {tick}")
        found = next((one for one in self._replays if one.covers(trial, tick)), None)
        replay = found or _Replay(self._client, trial, environment, tick)
        self._replays = [*(one for one in self._replays if one is not replay), replay]
        if len(self._replays) > _MOST_REPLAYS:
            self._replays.pop(0).close()
        return await replay.at(tick, seat)

    def close(self) -> None:
        for replay in self._replays:
            replay.close()


class _Replay:
    """It keeps a little ahead of the tick that was last asked for, and ends when nobody asks."""

    def __init__(self, client: Client, trial: TrialInfo, environment: str | None, tick: int) -> None:
        self._trial, self._wanted, self._asked_at = trial, tick, time.monotonic()
        self._first, self._reached = max(0, tick - _NEARBY_TICKS), -1
        self._views: dict[int, dict[int, bytes]] = {}  # by tick from the first, then by seat
        self._size, self._problem, self._ended_at = 0, "", 0.0
        self._asked, self._drawn = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._play(client, environment))
        self._task.add_done_callback(lambda _: self._drawn.set())

    def covers(self, trial: TrialInfo, tick: int) -> bool:
        if (trial.id, trial.started_at) != (self._trial.id, self._trial.started_at):  # an id can be used again
            return False
        if not self._task.done():
            return self._first <= tick <= max(self._reached, self._first) + 2 * _NEARBY_TICKS
        has_just_failed = bool(self._problem) and time.monotonic() < self._ended_at + _IDLE_SECONDS
        return tick in self._views or (has_just_failed and tick > self._reached)

    async def at(self, tick: int, seat: int) -> dict[str, Any]:
        self._wanted, self._asked_at = tick, time.monotonic()
        self._asked.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while tick > self._reached and not self._task.done():
                    self._drawn.clear()
                    await self._drawn.wait()
        if tick in self._views:
            return aids_to_json(pb.Aids.FromString(self._views[tick].get(seat, b"")))
        if self._task.done() and not self._task.cancelled():
            self._task.result()
        return {"problem": self._problem} if self._problem else {"is_pending": True}

    def close(self) -> None:
        self._task.cancel()

    async def _play(self, client: Client, environment: str | None) -> None:
        try:
            async with Replayer(client, environment) as replayer:
                uses = pb.Uses(text=True, image=True)
                async with aclosing(replayer.replay(self._trial, uses, self._keep, aids_from=self._first)) as parts:
                    async for _ in parts:
                        pass
            self._problem = "the record ends before this tick"
        except Error as error:
            self._problem = without_flags(error)
        self._ended_at = time.monotonic()

    async def _keep(self, step: pb.Step) -> None:
        if step.tick >= self._first:
            self._views[step.tick] = views = {view.seat: view.aids.SerializeToString() for view in step.views}
            self._size += _size_of(views)
            while self._size > _MOST_BYTES and self._first < min(self._wanted, step.tick):
                self._size -= _size_of(self._views.pop(self._first))
                self._first += 1
            self._drawn.set()
        self._reached = step.tick
        while step.tick >= self._wanted + _NEARBY_TICKS and not self._is_idle:
            self._asked.clear()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._asked.wait(), _IDLE_SECONDS)
        if self._is_idle:
            raise asyncio.CancelledError

    @property
    def _is_idle(self) -> bool:
        return time.monotonic() >= self._asked_at + _IDLE_SECONDS


def _size_of(views: dict[int, bytes]) -> int:
    return sum(len(aids) + 200 for aids in views.values())
