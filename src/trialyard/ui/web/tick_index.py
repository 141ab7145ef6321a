"""Random access to the ticks of one record, of which only an index is kept in memory."""

import asyncio
import bisect
import heapq
import time
from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import Seating, Tick, add_feedback, seating_in
from trialyard.client.results import TrialInfo
from trialyard.core.events import members
from trialyard.errors import NotFoundError
from trialyard.record.ticks import NO_STEP, RecordedTick, TickReader, rewards_in

_SECONDS_AT_A_TIME = 0.1  # the rest is indexed on the next request, so that a long record opens at once
_MOST_POINTS = 400
_MOST_MARKS = 40
_CACHED_BYTES = 2**23
_TICK_BYTES = 1000  # what Python needs for a tick, beyond its data
_FEWEST_CACHED_PARTS = 4


class TickIndex:
    def __init__(self, client: Client, trial: TrialInfo) -> None:
        self.trial = trial
        self.heading = pb.RecordPart()
        self.is_whole = False
        self.length = 0
        self._client = client
        self._places = [0]  # what each part comes after; the last is where reading goes on
        self._first_ticks: list[int] = []  # the first that each part completes, or would
        self._reader = TickReader(len(trial.actors))
        self._seating: Seating | None = None
        self._entries = 0  # how many the complete ticks have
        self._indexed_others = 0  # of the present tick's other entries
        self._observed = [array("Q") for _ in trial.actors]  # the ticks at which each seat was
        self._answered = [array("Q") for _ in trial.actors]
        self._spoken = array("Q")
        self._rewarded = [array("Q", [0]) for _ in trial.actors]
        self._returns = [array("d", [0]) for _ in trial.actors]
        self._feedback: dict[int, list[pb.Entry]] = defaultdict(list)
        self._cache: dict[int, tuple[list[RecordedTick], int]] = {}  # the ticks that a part completes, and their bytes
        self._cached_bytes = 0
        self._reading = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._reading:
            give_up, self.is_whole = time.monotonic() + _SECONDS_AT_A_TIME, False
            async with aclosing(session_of(self._client).record(self.trial.id, after=self._places[-1])) as parts:
                async for part in parts:
                    if part.HasField("params"):
                        self.heading = part
                        continue
                    if not self.heading.HasField("spec"):  # it was still pending when its heading was read
                        async with aclosing(session_of(self._client).record(self.trial.id)) as again:
                            self.heading = await anext(again)
                    self._index(part)
                    if time.monotonic() > give_up:
                        return
            self.is_whole = True

    def describe(self) -> dict[str, Any]:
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
        return self._returns[seat][bisect.bisect(self._rewarded[seat], number) - 1]

    def last_observed(self, seat: int, number: int) -> int | None:
        return next(iter(_latest(self._observed[seat], number, 1)), None)

    def answered_until(self, seat: int, number: int, most: int) -> Sequence[int]:
        return _latest(self._answered[seat], number, most)

    def spoken_until(self, number: int, most: int) -> Sequence[int]:
        return _latest(self._spoken, number, most)

    async def tick(self, number: int) -> Tick:
        """Returns a tick with the feedback on it, whenever that came."""
        self._seating = self._seating or seating_in(self.heading)
        tick = Tick(await self._recorded(number), self._seating)
        add_feedback(tick, self._feedback.get(number, ()), {})
        return tick

    async def _recorded(self, number: int) -> RecordedTick:
        present = self._reader.present
        if number >= present.step.tick:  # a copy, since the reader goes on adding to it
            return RecordedTick(present.step, present.answers[:], present.others[:], NO_STEP)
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
        if part not in self._cache:
            self._cache[part] = ticks, size + _TICK_BYTES * len(ticks)
            self._cached_bytes += self._cache[part][1]
        while self._cached_bytes > _CACHED_BYTES and len(self._cache) > _FEWEST_CACHED_PARTS:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache)))[1]

    def _index(self, part: pb.RecordPart) -> None:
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
        """Indexes what is new in a tick. One that spans parts is met once for each."""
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
    if number not in ticks[-1:]:
        ticks.append(number)


def _latest(ticks: Sequence[int], until: int, most: int) -> Sequence[int]:
    end = bisect.bisect(ticks, until)
    return ticks[max(0, end - most) : end]
