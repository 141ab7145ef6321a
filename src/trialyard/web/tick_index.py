"""Random access to the ticks of one record, of which only an index is kept in memory."""

import asyncio
import bisect
import time
from array import array
from collections import defaultdict
from contextlib import aclosing
from typing import Any

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.client.history import TickAssembler, observation_to_json, spec_of
from trialyard.client.results import TrialInfo
from trialyard.errors import NotFoundError
from trialyard.lobby.seats import aids_to_json
from trialyard.record.codec import expand_routines
from trialyard.web.rules import drawn_rules

_SECONDS_AT_A_TIME = 0.1  # the rest is indexed on the next request, so that a long record opens at once
_MOST_POINTS = 400
_CACHED_PARTS = 4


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
        self._rewarded = [array("Q", [0]) for _ in trial.actors]
        self._returns = [array("d", [0]) for _ in trial.actors]
        self._feedback: dict[int, list[pb.Entry]] = defaultdict(list)
        self._cache: dict[int, pb.Record] = {}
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
            actor.name: [totals[bisect.bisect(when, tick) - 1] for tick in ticks]
            for actor, when, totals in zip(self.trial.actors, self._rewarded, self._returns, strict=True)
            if not actor.observer
        }
        plot, result_only = {"ticks": ticks, "returns": returns}, self.heading.params.result_only
        return {"last_tick": last, "is_whole": self.is_whole, "result_only": result_only, "plot": plot}

    async def tick(self, number: int) -> dict[str, Any]:
        if not 0 <= number < len(self._steps):
            raise NotFoundError(f"the trial has no tick {number}")
        entries = await self._entries(number)
        assembler = TickAssembler(self.heading)
        if number:  # the step's rewards belong to the tick before
            assembler.feed(pb.Entry(step=pb.Step()))
        for entry in [*(one for one in entries if not one.HasField("feedback")), *self._feedback.get(number, ())]:
            assembler.feed(entry)
        found = [one for one in assembler.take(last=True) if one.tick == number]
        shown: dict[str, Any] = {**found[0].to_json(), "seconds": found[0].seconds} if found else {"tick": number}
        names = [actor.name for actor in self.trial.actors]
        shown["asked"] = [names[view.seat] for view in entries[0].step.views if view.act]
        shown["rules"] = drawn_rules((await self._entries(0, only_step=True))[0].step.rules)
        shown["views"] = {name: view for seat, name in enumerate(names) if (view := await self._view(seat, number))}
        return shown

    async def _view(self, seat: int, number: int) -> dict[str, Any] | None:
        """What the seat last saw."""
        if not (count := bisect.bisect(self._observed[seat], number)):
            return None
        seen_at = self._observed[seat][count - 1]
        view = next(one for one in (await self._entries(seen_at, only_step=True))[0].step.views if one.seat == seat)
        classes = spec_of(self.heading.spec.SerializeToString()).actor_classes
        space = classes[self.trial.actors[seat].actor_class].observation_space
        observation = observation_to_json(space, view.observation)
        return {"tick": seen_at, "observation": observation, "observation_type": space.name, **aids_to_json(view.aids)}

    async def _entries(self, number: int, *, only_step: bool = False) -> list[pb.Entry]:
        """From a tick's step up to and including the next."""
        entries: list[pb.Entry] = []
        start = self._steps[number]
        for index in range(bisect.bisect(self._first_ticks, number) - 1, len(self._sizes)):
            part = (await self._part(index)).entries
            for place in range(start, self._sizes[index]):
                entries.append(part[place])
                if only_step or (len(entries) > 1 and entries[-1].HasField("step")):
                    return entries
            start = 0
        return entries

    async def _part(self, index: int) -> pb.Record:
        if index in self._cache:
            return self._cache[index]
        async with aclosing(session_of(self._client).record(self.trial.id, after=self._places[index])) as parts:
            async for part in parts:
                if part.HasField("record"):
                    return self._keep(index, expand_routines(part.record))
        raise NotFoundError(f"trial '{self.trial.id}' has been deleted")

    def _keep(self, index: int, record: pb.Record) -> pb.Record:
        self._cache[index] = record
        if len(self._cache) > _CACHED_PARTS:
            del self._cache[next(iter(self._cache))]
        return record

    def _add_reward(self, seat: int, reward: float) -> None:
        self._rewarded[seat].append(len(self._steps) - 1)
        self._returns[seat].append(self._returns[seat][-1] + reward)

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
            elif kind == "forfeit_reward":
                self._add_reward(entry.seat, entry.forfeit_reward)
            elif kind == "feedback":
                self._feedback[entry.feedback.tick].append(pb.Entry.FromString(entry.SerializeToString()))
        self._keep(len(self._sizes), record)
        self._sizes.append(len(record.entries))
        self._places.append(part.place)
