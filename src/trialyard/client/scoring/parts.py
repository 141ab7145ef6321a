"""How some of a trial's players did."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from trialyard.client.results import ActorResult, TrialInfo, TrialResult, fault_of
from trialyard.record.run_properties import FIXED, SETTINGS
from trialyard.values import EndReason, Outcome

POINTS = {Outcome.WIN: 1.0, Outcome.DRAW: 0.5, Outcome.LOSS: 0.0}
Standing = tuple[float, ...]
"""The greater did better."""


@dataclass(frozen=True, slots=True)
class Part:
    """Some of the players of one trial: an agent's, or a side's."""

    result: TrialResult
    players: Sequence[ActorResult]
    """All of the trial's that are contested."""
    seats: Sequence[ActorResult]
    failure: str = ""
    """What ended the try, if that was no fault by the game's rules and still the agent's own, such as "cut_off"."""

    @property
    def fault(self) -> str | None:
        """Names the agent's own fault or failure, if it had one."""
        fault = self.failure or next(filter(None, (fault_of(self.result, seat) for seat in self.seats)), None)
        # The game goes on without an optional seat that is late, which may suit that seat.
        return fault or (EndReason.ACTOR_TIMEOUT if any(seat.timeouts for seat in self.seats) else None)

    @property
    def points(self) -> float | None:
        """Returns the mean of its seats' outcomes, if they have any."""
        return fmean(some) if (some := [POINTS[seat.outcome] for seat in self.seats if seat.outcome]) else None

    @property
    def mean_return(self) -> float:
        return fmean(seat.total_reward for seat in self.seats)

    @property
    def standing(self) -> Standing:
        """Ranks it: a fault is last. Then the outcome decides, and then the return."""
        return (0,) if self.fault else (1, or_half(self.points), self.mean_return)

    def only(self, seats: Sequence[ActorResult]) -> Self:
        return replace(self, seats=seats)


def contested(trial: TrialInfo) -> list[ActorResult]:
    """Returns a trial's players, without those that its evaluation has fixed."""
    fixed = json.loads(trial.properties[FIXED]) if FIXED in trial.properties and SETTINGS in trial.properties else ()
    return [actor for actor in trial.actors if not (actor.observer or actor.name in fixed)]


def or_half(points: float | None) -> float:
    return 0.5 if points is None else points
