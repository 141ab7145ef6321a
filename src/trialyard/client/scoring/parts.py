"""Measures how some of a trial's players did: by their faults, outcomes and returns."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from trialyard.client.results import ActorResult, TrialInfo, TrialResult, fault_of, simulated_seats
from trialyard.record.run_properties import FIXED, SETTINGS
from trialyard.values import EndReason, Outcome

POINTS = {Outcome.WIN: 1.0, Outcome.DRAW: 0.5, Outcome.LOSS: 0.0}
Standing = tuple[float, ...]
"""A key by which parts are ranked. The greater did better."""


@dataclass(frozen=True, slots=True)
class Part:
    """Some of the players of one trial: the seats of one agent, or of one side."""

    result: TrialResult
    players: Sequence[ActorResult]
    """All of the trial's contested seats."""
    seats: Sequence[ActorResult]
    """The seats among them that make up this part."""
    failure: str = ""
    """What ended the try, if that was no fault by the game's rules and still the agent's own, such as "cut_off"."""

    @property
    def fault(self) -> str | None:
        """The name of the agent's own fault or failure, or None if it had none."""
        if self.failure:
            return self.failure
        for seat in self.seats:
            if fault := fault_of(self.result, seat):
                return fault
        # The game goes on without an optional seat that is late, which may suit that seat.
        return EndReason.ACTOR_TIMEOUT if any(seat.timeouts for seat in self.seats) else None

    @property
    def points(self) -> float | None:
        """The mean of its seats' outcomes, with 1 for a win and a half for a draw. None if they have no outcomes."""
        points = [POINTS[seat.outcome] for seat in self.seats if seat.outcome]
        return fmean(points) if points else None

    @property
    def mean_return(self) -> float:
        return fmean(seat.total_reward for seat in self.seats)

    @property
    def standing(self) -> Standing:
        """The key that ranks this part. A fault comes last. Otherwise the outcome decides, and then the return."""
        return (0,) if self.fault else (1, or_half(self.points), self.mean_return)

    def only(self, seats: Sequence[ActorResult]) -> Self:
        """Returns the part of the same trial that has just these seats."""
        return replace(self, seats=seats)


def contested(trial: TrialInfo) -> list[ActorResult]:
    """Returns a trial's players, without the simulated ones and those that its evaluation has fixed."""
    has_fixed_seats = FIXED in trial.properties and SETTINGS in trial.properties
    fixed = json.loads(trial.properties[FIXED]) if has_fixed_seats else []
    fixed += simulated_seats(trial)
    return [actor for actor in trial.actors if not (actor.observer or actor.name in fixed)]


def or_half(points: float | None) -> float:
    """Returns the points, counting a game with no outcome as a draw."""
    return 0.5 if points is None else points
