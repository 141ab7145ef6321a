"""Makes the text views and pictures that a record lacks, by playing the trial into its environment again.

To play a tick costs far less than to draw it, so only the ticks near the one that is asked for are drawn.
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
    """The few replays that are drawing ticks for the page."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._replays: list[_Replay] = []  # the most recently used is last

    async def at(self, trial: TrialInfo, environment: str | None, tick: int, seat: int) -> dict[str, Any]:
        """Returns a seat's `text` and `image` at a tick, or a `problem`, or after a short wait `is_pending`."""
        if tick > trial.ticks:
            raise NotFoundError(f"the trial has no tick {tick}")
        replay = next((replay for replay in self._replays if replay.covers(trial, tick)), None)
        if replay is None:
            replay = _Replay(self._client, trial, environment, tick)
        else:
            self._replays.remove(replay)
        self._replays.append(replay)
        if len(self._replays) > _MOST_REPLAYS:
            self._replays.pop(0).close()
        return await replay.at(tick, seat)

    def close(self) -> None:
        for replay in self._replays:
            replay.close()


class _Replay:
    """A running replay of one trial. It keeps a little ahead of the last tick asked for, and ends when nobody asks."""

    def __init__(self, client: Client, trial: TrialInfo, environment: str | None, tick: int) -> None:
        self._trial = trial
        self._wanted = tick  # the tick that was last asked for
        self._asked_at = time.monotonic()
        self._first = max(0, tick - _NEARBY_TICKS)  # the earliest tick whose views are kept
        self._reached = -1  # the last tick that has been played
        self._views: dict[int, dict[int, bytes]] = {}  # serialised aids, by tick and then by seat
        self._size = 0  # of the views, in bytes
        self._problem = ""  # why the replay has ended
        self._ended_at = 0.0
        self._asked = asyncio.Event()
        self._drawn = asyncio.Event()
        self._task = asyncio.create_task(self._play(client, environment))
        self._task.add_done_callback(lambda _: self._drawn.set())

    def covers(self, trial: TrialInfo, tick: int) -> bool:
        """Returns whether this replay can answer for a tick: it has it, will soon reach it, or has just failed."""
        if (trial.id, trial.started_at) != (self._trial.id, self._trial.started_at):  # an id can be used again
            return False
        if not self._task.done():
            return self._first <= tick <= max(self._reached, self._first) + 2 * _NEARBY_TICKS
        has_just_failed = bool(self._problem) and time.monotonic() < self._ended_at + _IDLE_SECONDS
        return tick in self._views or (has_just_failed and tick > self._reached)

    async def at(self, tick: int, seat: int) -> dict[str, Any]:
        """Asks the replay to go on to a tick, and returns what `Renderings.at` does."""
        self._wanted = tick
        self._asked_at = time.monotonic()
        self._asked.set()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS):
                while tick > self._reached and not self._task.done():
                    self._drawn.clear()
                    await self._drawn.wait()
        if tick in self._views:
            return aids_to_json(pb.Aids.FromString(self._views[tick].get(seat, b"")))
        if self._task.done() and not self._task.cancelled():
            self._task.result()  # raises any error that the replay did not expect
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
        """Keeps a replayed step's views, and then holds the replay back while it is far enough ahead.

        The oldest views are dropped if they take too much memory. A replay that nobody asks any more is cancelled.
        """
        if step.tick >= self._first:
            views = {view.seat: view.aids.SerializeToString() for view in step.views}
            self._views[step.tick] = views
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
    """Estimates the bytes that a tick's views take, with Python's overhead for each."""
    return sum(len(aids) + 200 for aids in views.values())
