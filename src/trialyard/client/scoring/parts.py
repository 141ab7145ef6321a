"""Measures how some of a trial's players did: by their faults, named scores, outcomes and returns."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Self

from trialyard.client.results import ActorResult, TrialInfo, TrialResult, fault_of, has_scored_failure, simulated_seats
from trialyard.record.run_properties import FIXED, SETTINGS
from trialyard.values import EndReason, Outcome

POINTS = {Outcome.WIN: 1.0, Outcome.DRAW: 0.5, Outcome.LOSS: 0.0}
Standing = tuple[float, ...]
"""A key by which parts are ranked. The greater did better."""
NamedScores = Mapping[str, bool | float]
"""Each of a game's scores by its name. The main one is first."""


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
    chosen: str | None = None
    """The name of the score that decides, if the user has chosen one. Otherwise the main score does."""
    new_scores: Mapping[str, NamedScores] | None = None
    """The scores that replace the trial's own, by agent's label, if it has been scored again."""

    @property
    def scores(self) -> NamedScores:
        """Its named scores. After a fault it has none, whatever the game gave."""
        if self.fault:
            return {}
        return self.result.scores if self.new_scores is None else self.new_scores.get(self.seats[0].label, {})

    @property
    def goes_by_score(self) -> bool:
        """Whether a named score decides how it did, in place of its outcome and its return."""
        return self.chosen is not None or self.new_scores is not None or bool(self.result.scores)

    @property
    def score_name(self) -> str | None:
        """The name of the score that decides: the chosen one, or else its main one, if it has any."""
        return self.chosen or next(iter(self.scores), None)

    @property
    def score(self) -> bool | float | None:
        """The value of the score that decides, or None if it lacks that."""
        return self.scores.get(self.score_name or "")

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
    def mishap(self) -> str | None:
        """The name of its `fault`, or of a failure that was scored. It is for reports to list, and decides nothing."""
        has_failed = any(has_scored_failure(self.result, seat) for seat in self.seats)
        return self.fault or (EndReason.ACTOR_FAILED if has_failed else None)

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
        """The key that ranks this part. A fault comes last, and so does the lack of the score that decides.

        Where no score decides, the outcome does, and then the return.
        """
        if self.goes_by_score:
            return (0,) if self.score is None else (1, self.score)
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
