"""The results so far, and which of them count."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from math import isfinite

from trialyard.budgets import COST
from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.client.spending import lost_cost, was_stopped
from trialyard.errors import Error
from trialyard.evaluation.comparison import Game, Part, compare_alone, compare_at_table, compare_head_to_head, part_in
from trialyard.evaluation.schedule import MIXED, Pairing, Schedule, Slot
from trialyard.values import OWN_FAULTS, EndReason

_STOPPED = (EndReason.TERMINATED, EndReason.INTERRUPTED)


class Scores:
    def __init__(self, schedule: Schedule, groups: Sequence[Mapping[str, str]]) -> None:
        """`groups` has each task's values in the columns that results are broken down by."""
        self.schedule, self.groups = schedule, groups
        self.results: dict[int, TrialResult] = {}
        """By slot: the try that counts."""
        self.attempts: Counter[int] = Counter()
        self.outages: list[TrialResult] = []
        self.costs = defaultdict[str | None, float](float)
        """Of every try, by the agent's label. None is the other seats, such as a judge's, and lost workers."""
        self.set_aside: dict[int, str] = {}
        """By slot: why its game cannot be scored, such as a content filter. It is not played again."""
        self._blocks: dict[Pairing, dict[int, list[Slot]]] = {one: defaultdict(list) for one in schedule.pairings}
        for slot in schedule.slots:
            for pairing in schedule.pairings_of(slot):
                self._blocks[pairing][slot.block].append(slot)

    def add(self, result: TrialResult) -> None:
        number, attempt = self.schedule.place_of(result.id)
        self.attempts[number] = max(self.attempts[number], attempt + 1)
        for actor in result.actors:
            if COST in actor.usage:
                self.costs[actor.label if actor.name in self.schedule.seats else None] += actor.usage[COST]
        if lost := lost_cost(result):
            self.costs[None] += lost
        if result.end.reason in _STOPPED or was_stopped(result):
            return
        if cause := cause_of(result, self.schedule.seats):
            self.set_aside[number] = cause
        elif is_outage(result, self.schedule.seats):
            self.outages.append(result)
        elif infinite := [actor.name for actor in result.actors if not isfinite(actor.total_reward)]:
            raise Error(f"the return of '{infinite[0]}' in trial '{result.id}' overflowed, so it cannot be compared")
        else:
            self.results.setdefault(number, result)

    def is_settled(self, slot: Slot) -> bool:
        return slot.number in self.results or slot.number in self.set_aside

    @property
    def is_paired(self) -> bool:
        return not any(wire_of(result).unseeded for result in self.results.values())

    def blocks(self, pairing: Pairing) -> list[list[Slot]]:
        """Those that count: all of them, or those up to the sequential test's decision."""
        blocks = list(self._blocks[pairing].values())
        return blocks[: self.decided_after(pairing)]

    def decided_after(self, pairing: Pairing) -> int | None:
        """The test takes blocks in the order that they were scheduled, since quick games are not a fair sample."""
        if not self.schedule.stop_early:
            return None
        from trialyard.evaluation.statistics import ALPHA, first_decision

        scored, places = [], []
        for place, block in enumerate(self._blocks[pairing].values(), 1):
            if not all(map(self.is_settled, block)):
                break
            if scores := [game.score for game in self.games(pairing, block) if game.score is not None]:
                scored.append(scores)
                places.append(place)
        count = first_decision(scored, 0.5 - (self.schedule.reporting.gate or 0), ALPHA / len(self.schedule.pairings))
        return places[count - 1] if count else None

    def needed(self) -> list[Slot]:
        if not self.schedule.stop_early:
            return self.schedule.slots
        wanted = {slot for pairing in self.schedule.pairings for block in self.blocks(pairing) for slot in block}
        return sorted(wanted, key=lambda slot: slot.number)

    def counted(self) -> list[TrialResult]:
        """The tries that the report rests on."""
        return [self.results[slot.number] for slot in self.needed() if slot.number in self.results]

    def games(self, pairing: Pairing, block: list[Slot]) -> list[Game]:
        schedule, played = self.schedule, [slot for slot in block if slot.number in self.results]
        if schedule.versus:
            compare = compare_at_table if schedule.tables == MIXED else compare_head_to_head
            return [
                compare(self.part(slot, pairing[0]), self.part(slot, pairing[1]), by_return=schedule.by_return)
                for slot in played
            ]
        by_draw = defaultdict[int, dict[int, Part]](dict)
        for slot in played:
            by_draw[slot.draw][slot.lineup[0]] = self.part(slot, slot.lineup[0])
        return [compare_alone(parts[pairing[0]], parts[pairing[1]]) for parts in by_draw.values() if len(parts) == 2]

    def part(self, slot: Slot, agent: int) -> Part:
        """By label, since the seats that an agent fills may have been dealt by the game."""
        result, label = self.results[slot.number], self.schedule.labels[agent]
        return part_in(result, self.players_in(slot), label)

    def players_in(self, slot: Slot) -> list[ActorResult]:
        return [actor for actor in self.results[slot.number].actors if actor.name in self.schedule.seats]


def cause_of(result: TrialResult, seats: list[str]) -> str:
    ends = [result.end, *(result.actor(name).dropped for name in seats)]
    return next((end.cause for end in ends if end and end.cause), "")


def is_outage(result: TrialResult, seats: list[str]) -> bool:
    """Anything that is no doing of the agents in these seats, such as a judge's crash."""
    if any(seat.dropped and seat.dropped.reason == EndReason.UNREACHABLE for seat in map(result.actor, seats)):
        return True
    if result.end.reason in OWN_FAULTS:
        return result.end.actor not in seats
    return not result.end.ok
