"""The results so far, and what they are worth to each pairing."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from math import isfinite
from statistics import fmean

from trialyard.client.results import ActorResult, TrialResult, wire_of
from trialyard.errors import Error
from trialyard.evaluation.plan import Pairing, Schedule, Slot
from trialyard.values import OWN_FAULTS, EndReason, Outcome

POINTS = {Outcome.WIN: 1.0, Outcome.DRAW: 0.5, Outcome.LOSS: 0.0}
_STOPPED = (EndReason.TERMINATED, EndReason.INTERRUPTED)


@dataclass(frozen=True, slots=True)
class Game:
    """One comparison of two agents, from the first one's side."""

    score: float | None
    """None if the game has no winner, as after a step limit."""
    returns: tuple[float, float]
    seats: tuple[str, ...]
    """The first agent's."""
    fingerprint: tuple[int, ...]


class Scores:
    def __init__(self, plan: Schedule) -> None:
        self.plan = plan
        self.results: dict[int, TrialResult] = {}
        """By slot: the try that counts."""
        self.attempts: Counter[int] = Counter()
        self.outages: list[TrialResult] = []
        self._blocks: dict[Pairing, dict[int, list[Slot]]] = {pairing: defaultdict(list) for pairing in plan.pairings}
        for slot in plan.slots:
            for pairing in self.pairings_of(slot):
                self._blocks[pairing][slot.block].append(slot)

    def add(self, result: TrialResult) -> None:
        number, attempt = self.plan.place_of(result.id)
        self.attempts[number] = max(self.attempts[number], attempt + 1)
        if result.end.reason in _STOPPED:
            return
        if is_outage(result, self.plan.seats):
            self.outages.append(result)
        elif infinite := [actor.name for actor in result.actors if not isfinite(actor.total_reward)]:
            raise Error(f"the return of '{infinite[0]}' in trial '{result.id}' overflowed, so it cannot be compared")
        else:
            self.results.setdefault(number, result)

    @property
    def is_paired(self) -> bool:
        return not any(wire_of(result).unseeded for result in self.results.values())

    def pairings_of(self, slot: Slot) -> list[Pairing]:
        return (
            [slot.pairing] if slot.pairing else [pairing for pairing in self.plan.pairings if slot.lineup[0] in pairing]
        )

    def blocks(self, pairing: Pairing) -> list[list[Slot]]:
        """Those that count: all of them, or those up to the sequential test's decision."""
        blocks = list(self._blocks[pairing].values())
        return blocks[: self.decided_after(pairing)]

    def decided_after(self, pairing: Pairing) -> int | None:
        """The test takes blocks in the order that they were scheduled, since quick games are not a fair sample."""
        from trialyard.evaluation.statistics import ALPHA, first_decision

        if not self.plan.stop_early:
            return None
        scored, places = [], []
        for place, block in enumerate(self._blocks[pairing].values(), 1):
            if any(slot.number not in self.results for slot in block):
                break
            if scores := [game.score for game in self.games(pairing, block) if game.score is not None]:
                scored.append(scores)
                places.append(place)
        count = first_decision(scored, 0.5 - (self.plan.gate or 0), ALPHA / len(self.plan.pairings))
        return places[count - 1] if count else None

    def needed(self) -> list[Slot]:
        wanted = {slot for pairing in self.plan.pairings for block in self.blocks(pairing) for slot in block}
        return sorted(wanted, key=lambda slot: slot.number)

    def counted(self) -> list[TrialResult]:
        """The tries that the report rests on."""
        return [self.results[slot.number] for slot in self.needed() if slot.number in self.results]

    def games(self, pairing: Pairing, block: list[Slot]) -> list[Game]:
        played = [slot for slot in block if slot.number in self.results]
        if self.plan.versus:
            return [self._compare(pairing, slot, slot) for slot in played]
        by_agent = {slot.lineup[0]: slot for slot in played}
        return [self._compare(pairing, *(by_agent[agent] for agent in pairing))] if len(played) == 2 else []

    def seats_of(self, slot: Slot, agent: int) -> list[ActorResult]:
        result = self.results[slot.number]
        return [
            result.actor(name) for name, sitter in zip(self.plan.seats, slot.lineup, strict=True) if sitter == agent
        ]

    def fault_of(self, slot: Slot, agent: int) -> EndReason | None:
        end = self.results[slot.number].end
        for seat in self.seats_of(slot, agent):
            for cause in (end, seat.dropped):
                if cause and cause.actor == seat.name and cause.reason in OWN_FAULTS:
                    return cause.reason
        return None

    def _compare(self, pairing: Pairing, *slots: Slot) -> Game:
        sides = [self.seats_of(slot, agent) for slot, agent in zip(slots, pairing, strict=True)]
        sound = [not self.fault_of(slot, agent) for slot, agent in zip(slots, pairing, strict=True)]
        first, second = (fmean(seat.total_reward for seat in side) for side in sides)
        points = [[POINTS[seat.outcome] for seat in side if seat.outcome] for side in sides]
        ranks: list[tuple[float, ...]] | None
        if not self.plan.versus:
            ranks = [
                (ok, fmean(some or [0.5]), total) if ok else (0,)
                for ok, some, total in zip(sound, points, (first, second), strict=True)
            ]
        elif not all(sound):
            ranks = [(ok,) for ok in sound]
        elif self.plan.by_return or (
            not any(points) and self.results[slots[0].number].end.reason == EndReason.COMPLETED
        ):
            ranks = [(first,), (second,)]
        else:
            ranks = [(fmean(some or [0.5]),) for some in points] if any(points) else None
        score = 0.5 + ((ranks[0] > ranks[1]) - (ranks[0] < ranks[1])) / 2 if ranks else None
        fingerprint = (*slots[0].lineup, *(wire_of(self.results[slot.number]).fingerprint for slot in slots))
        return Game(score, (first, second), tuple(seat.name for seat in sides[0]), fingerprint)


def is_outage(result: TrialResult, seats: list[str]) -> bool:
    """Anything that is no doing of the agents in these seats, such as a judge's crash."""
    if any(seat.dropped and seat.dropped.reason == EndReason.UNREACHABLE for seat in map(result.actor, seats)):
        return True
    if result.end.reason in OWN_FAULTS:
        return result.end.actor not in seats
    return not result.end.ok
