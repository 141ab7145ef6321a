"""Gives random access to the ticks of one record, of which only an index and a few parts are kept in memory."""

import asyncio
import bisect
import heapq
import math
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import Any

from cachetools import FIFOCache

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import Seating, Tick, add_feedback, seating_in
from trialyard.client.results import TrialInfo
from trialyard.core.events import members
from trialyard.errors import NotFoundError
from trialyard.record.ticks import NO_STEP, RecordedTick, TickReader, rewards_in

_SECONDS_AT_A_TIME = 0.1  # the rest is indexed on the next request, so that a long record opens at once
_MOST_POINTS = 400  # in the plot of returns
_MOST_MARKS = 40  # ticks that are marked as having feedback
_CACHED_BYTES = 2**23
_TICK_BYTES = 1000  # what Python needs for a tick, beyond its data
_FEWEST_CACHED_PARTS = 4


class TickIndex:
    """An index of one trial's record, which grows as `catch_up` reads more of it.

    It knows the part in which each tick is stored, and the ticks at which each seat observed, answered or was rewarded.
    A tick itself is read from the store again when it is asked for, unless its part is cached.
    """

    def __init__(self, client: Client, trial: TrialInfo) -> None:
        self.trial = trial
        self.heading = pb.RecordPart()
        """The record's first part, which has the trial's parameters and spec."""
        self.is_whole = False
        """Whether the last `catch_up` reached the end of what was stored."""
        self.length = 0
        """The number of ticks that have been indexed."""
        self._client = client
        self._places = [0]  # the place in the store that each part comes after; the last is where reading goes on
        self._first_ticks: list[int] = []  # the first tick that each part completes, or would if it completed any
        self._reader = TickReader(len(trial.actors))
        self._seating: Seating | None = None
        self._entries = 0  # the number of entries in the complete ticks
        self._indexed_others = 0  # how many of the present tick's other entries have been indexed
        self._observed = [array("Q") for _ in trial.actors]  # by seat: the ticks at which it got an observation
        self._answered = [array("Q") for _ in trial.actors]  # by seat: the ticks at which it answered or was absent
        self._spoken = array("Q")  # the ticks that have messages
        # By seat: the ticks at which it was rewarded, and its return after each of them.
        self._rewarded = [array("Q", [0]) for _ in trial.actors]
        self._returns = [array("d", [0]) for _ in trial.actors]
        self._feedback: dict[int, list[pb.Entry]] = defaultdict(list)  # by the tick that it is about
        # By part: the ticks that it completes, and their bytes. `_keep` bounds it, as a few parts stay however large.
        self._cache: FIFOCache[int, tuple[list[RecordedTick], int]] = FIFOCache(math.inf, lambda kept: kept[1])
        self._reading = asyncio.Lock()

    async def catch_up(self) -> None:
        """Indexes the parts that are new, for about 0.1 s at most. `is_whole` then says whether any are left."""
        async with self._reading:
            give_up = time.monotonic() + _SECONDS_AT_A_TIME
            self.is_whole = False
            async with aclosing(session_of(self._client).record(self.trial.id, after=self._places[-1])) as parts:
                async for part in parts:
                    if part.HasField("params"):
                        self.heading = part
                        continue
                    if not self.heading.HasField("spec"):  # the trial was still pending when its heading was read
                        async with aclosing(session_of(self._client).record(self.trial.id)) as again:
                            self.heading = await anext(again)
                    self._index(part)
                    if time.monotonic() > give_up:
                        return
            self.is_whole = True

    def describe(self) -> dict[str, Any]:
        """Returns the page's overview of the record: its length, a plot of returns, and the ticks with feedback."""
        last = self.length - 1
        ticks = sorted({round(last * point / _MOST_POINTS) for point in range(_MOST_POINTS + 1)}) if last >= 0 else []
        returns = {
            actor.name: [self.return_at(seat, tick) for tick in ticks]
            for seat, actor in enumerate(self.trial.actors)
            if not actor.observer
        }
        graded = heapq.nsmallest(_MOST_MARKS, self._feedback)
        return {
            "last_tick": last,
            "entries": self._entries + _entries_in(self._reader.present),
            "is_whole": self.is_whole,
            "result_only": self.heading.params.result_only,
            "plot": {"ticks": ticks, "returns": returns},
            "feedback": {"ticks": graded, "more": len(self._feedback) - len(graded)},
        }

    def return_at(self, seat: int, number: int) -> float:
        """Returns the sum of a seat's rewards up to the tick `number`."""
        return self._returns[seat][bisect.bisect(self._rewarded[seat], number) - 1]

    def last_observed(self, seat: int, number: int) -> int | None:
        """Returns the last tick up to `number` at which a seat got an observation, or None."""
        return next(iter(_latest(self._observed[seat], number, 1)), None)

    def answered_until(self, seat: int, number: int, most: int) -> Sequence[int]:
        """Returns the last `most` ticks up to `number` at which a seat answered or was absent."""
        return _latest(self._answered[seat], number, most)

    def spoken_until(self, number: int, most: int) -> Sequence[int]:
        """Returns the last `most` ticks up to `number` that have messages."""
        return _latest(self._spoken, number, most)

    async def tick(self, number: int) -> Tick:
        """Returns a tick with the feedback on it, whenever that came."""
        self._seating = self._seating or seating_in(self.heading)
        tick = Tick(await self._recorded(number), self._seating)
        add_feedback(tick, self._feedback.get(number, ()), {})
        return tick

    async def _recorded(self, number: int) -> RecordedTick:
        """Returns an undecoded tick: the one that is still being read, a cached one, or one from the store."""
        present = self._reader.present
        if number >= present.step.tick:  # a copy, since the reader goes on adding to it
            copied = RecordedTick(present.step, present.answers[:], present.others[:], NO_STEP)
            copied.answers_before = list(present.answers_before or ())
            return copied
        part = bisect.bisect(self._first_ticks, number) - 1
        ticks = self._cache[part][0] if part in self._cache else await self._read_again(part)
        return ticks[number - self._first_ticks[part]]

    async def _read_again(self, part: int) -> list[RecordedTick]:
        """Returns the ticks that a part completes. The first of them began in an earlier part."""
        first = self._first_ticks[part]
        end = self._first_ticks[part + 1] if part + 1 < len(self._first_ticks) else self._reader.present.step.tick
        start = max(bisect.bisect_left(self._first_ticks, first) - 1, 0)
        reader = TickReader(len(self.trial.actors))
        ticks: list[RecordedTick] = []
        size = 0
        async with aclosing(session_of(self._client).record(self.trial.id, after=self._places[start])) as parts:
            async for stored in parts:  # which may have grown, or been merged, since they were indexed
                ticks += [tick for tick in reader.read(stored.record) if first <= tick.step.tick < end]
                size += stored.record.ByteSize()
                if len(ticks) == end - first:
                    self._keep(part, ticks, size)
                    return ticks
        raise NotFoundError(f"trial '{self.trial.id}' has been deleted")

    def _keep(self, part: int, ticks: list[RecordedTick], size: int) -> None:
        """Caches the ticks that a part completes. The oldest parts go when the cache is too large, but a few stay."""
        if part not in self._cache:
            self._cache[part] = ticks, size + _TICK_BYTES * len(ticks)
        while self._cache.currsize > _CACHED_BYTES and len(self._cache) > _FEWEST_CACHED_PARTS:
            self._cache.popitem()

    def _index(self, part: pb.RecordPart) -> None:
        """Adds the record's next part to the index."""
        self._first_ticks.append(self._reader.present.step.tick)
        complete = list(self._reader.read(part.record))
        for tick in complete:
            self._index_tick(tick)
            self._entries += _entries_in(tick)
            self._indexed_others = 0
        self._index_tick(self._reader.present)
        if complete:
            self._keep(len(self._first_ticks) - 1, complete, part.record.ByteSize())
        self._places.append(part.place)

    def _index_tick(self, tick: RecordedTick) -> None:
        """Indexes what is new in a tick. A tick that spans several parts comes here once for each."""
        number = tick.step.tick
        if number == self.length and tick.step is not NO_STEP:
            self.length += 1
            for seat in members(tick.step.observed):
                self._observed[seat].append(number)
            self._add_rewards(number, rewards_in(tick.step))
        for answer in tick.answers:
            _note(self._answered[answer.seat], number)
        if len(tick.others) > self._indexed_others:
            news = RecordedTick(tick.step, [], tick.others[self._indexed_others :], NO_STEP)
            self._indexed_others = len(tick.others)
            self._add_rewards(number, news.forfeits())
            for entry in news.entries("absence"):
                _note(self._answered[entry.seat], number)
            if news.entries("message"):
                _note(self._spoken, number)
            for entry in news.entries("feedback"):  # a copy, which does not keep its whole part alive
                self._feedback[entry.feedback.tick].append(pb.Entry.FromString(entry.SerializeToString()))

    def _add_rewards(self, number: int, rewards: Iterable[tuple[int, float]]) -> None:
        for seat, reward in rewards:
            if reward:
                self._rewarded[seat].append(number)
                self._returns[seat].append(self._returns[seat][-1] + reward)


def _entries_in(tick: RecordedTick) -> int:
    return (tick.step is not NO_STEP) + len(tick.answers) + len(tick.others)


def _note(ticks: "array[int]", number: int) -> None:
    """Appends a tick's number, unless it is already the last."""
    if number not in ticks[-1:]:
        ticks.append(number)


def _latest(ticks: Sequence[int], until: int, most: int) -> Sequence[int]:
    """Returns the last `most` of some sorted ticks that are not after `until`."""
    end = bisect.bisect(ticks, until)
    return ticks[max(0, end - most) : end]
