"""Random access to the ticks of one record, of which only an index is kept in memory."""

import asyncio
import bisect
import heapq
import time
from array import array
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialInfo
from trialyard.errors import NotFoundError
from trialyard.record.codec import expand_routines

_SECONDS_AT_A_TIME = 0.1  # the rest is indexed on the next request, so that a long record opens at once
_MOST_POINTS = 400
_MOST_MARKS = 40
_CACHED_BYTES, _FEWEST_CACHED_PARTS = 2**22, 4  # a trial that is followed live comes in many small parts


class TickIndex:
    def __init__(self, client: Client, trial: TrialInfo) -> None:
        self.trial = trial
        self.heading = pb.RecordPart()
        self.is_whole = False
        self._client = client
        self._places = [0]  # what each part comes after; the last is where reading goes on
        self._sizes: list[int] = []  # of the parts, in entries
        self._first_ticks: list[int] = []  # of the parts
        self._steps = array("Q")  # each tick's place in its part
        self._observed = [array("Q") for _ in trial.actors]  # the ticks at which each seat was
        self._answered = [array("Q") for _ in trial.actors]
        self._spoken = array("Q")
        self._rewarded = [array("Q", [0]) for _ in trial.actors]
        self._returns = [array("d", [0]) for _ in trial.actors]
        self._feedback: dict[int, list[pb.Entry]] = defaultdict(list)
        self._cache: dict[int, tuple[pb.Record, int]] = {}  # with its bytes
        self._cached_bytes = 0
        self._reading = asyncio.Lock()

    @property
    def length(self) -> int:
        return len(self._steps)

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
            "entries": sum(self._sizes),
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

    async def step(self, number: int) -> pb.Step:
        return (await self._part(self._part_of(number))).entries[self._steps[number]].step

    async def entries(self, number: int) -> list[pb.Entry]:
        """From a tick's step up to and including the next, and then the feedback on it, whenever that came."""
        entries: list[pb.Entry] = []
        first, start = (self._part_of(number), self._steps[number]) if number else (0, 0)  # a reset may send messages
        for index in range(first, len(self._sizes)):
            part = (await self._part(index)).entries
            for place in range(start, self._sizes[index]):
                if not part[place].HasField("feedback"):
                    entries.append(part[place])
                if part[place].step.tick > number:
                    return [*entries, *self._feedback.get(number, ())]
            start = 0
        return [*entries, *self._feedback.get(number, ())]

    def _part_of(self, number: int) -> int:
        return bisect.bisect(self._first_ticks, number) - 1

    async def _part(self, index: int) -> pb.Record:
        if index in self._cache:
            return self._cache[index][0]
        async with aclosing(session_of(self._client).record(self.trial.id, after=self._places[index])) as parts:
            async for part in parts:
                if part.HasField("record"):  # which may have grown since it was indexed
                    entries = expand_routines(part.record).entries[: self._sizes[index]]
                    return self._keep(index, pb.Record(entries=entries))
        raise NotFoundError(f"trial '{self.trial.id}' has been deleted")

    def _keep(self, index: int, record: pb.Record) -> pb.Record:
        if index not in self._cache:
            self._cache[index] = record, record.ByteSize()
            self._cached_bytes += self._cache[index][1]
        while self._cached_bytes > _CACHED_BYTES and len(self._cache) > _FEWEST_CACHED_PARTS:
            self._cached_bytes -= self._cache.pop(next(iter(self._cache)))[1]
        return record

    def _add_reward(self, seat: int, reward: float) -> None:
        self._rewarded[seat].append(len(self._steps) - 1)
        self._returns[seat].append(self._returns[seat][-1] + reward)

    def _note_tick(self, ticks: "array[int]") -> None:
        if (tick := max(0, len(self._steps) - 1)) not in ticks[-1:]:
            ticks.append(tick)

    def _index(self, part: pb.RecordPart) -> None:
        self._first_ticks.append(len(self._steps))
        record = expand_routines(part.record)
        for place, entry in enumerate(record.entries):
            kind = entry.WhichOneof("kind")
            if kind == "step":
                tick = len(self._steps)
                self._steps.append(place)
                for view in entry.step.views:
                    if view.HasField("observation"):
                        self._observed[view.seat].append(tick)
                    if view.reward:
                        self._add_reward(view.seat, view.reward)
            elif kind in ("action", "absence"):
                self._note_tick(self._answered[entry.seat])
            elif kind == "message":
                self._note_tick(self._spoken)
            elif kind == "forfeit_reward":
                self._add_reward(entry.seat, entry.forfeit_reward)
            elif kind == "feedback":
                self._feedback[entry.feedback.tick].append(pb.Entry.FromString(entry.SerializeToString()))
        self._keep(len(self._sizes), record)
        self._sizes.append(len(record.entries))
        self._places.append(part.place)


def _latest(ticks: Sequence[int], until: int, most: int) -> Sequence[int]:
    end = bisect.bisect(ticks, until)
    return ticks[max(0, end - most) : end]
