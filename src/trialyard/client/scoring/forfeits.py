"""Finds and prices the forfeits of trials in which nobody had said what a forfeit earns."""

import dataclasses
import math
from collections import defaultdict

from trialyard import pb
from trialyard.client.results import ActorResult, TrialResult, fault_of, wire_of
from trialyard.client.scoring.tries import failed_seats
from trialyard.record.run_properties import SETTINGS
from trialyard.spec.tasks import SCORE_ERROR
from trialyard.values import EndReason

_PLAYED_OUT = (EndReason.COMPLETED, EndReason.TRUNCATED)


def is_unpriced(trial: TrialResult, actor: ActorResult) -> bool:
    """Returns whether a seat ended by its own fault or failure, and was paid nothing for want of a forfeit_reward."""
    if wire_of(trial).HasField("own_forfeit_reward") or actor.observer:
        return False
    return fault_of(trial, actor) is not None or has_failed(trial, actor)


def with_reward(trial: TrialResult, reward: float | None) -> TrialResult:
    """Returns a trial with each seat's return raised by what it is owed: `reward`, for a seat that `is_unpriced`."""
    owed = _owed(trial, reward)
    if not owed:
        return trial
    actors = (
        dataclasses.replace(actor, total_reward=actor.total_reward + owed.get(seat, 0))
        for seat, actor in enumerate(trial.actors)
    )
    return dataclasses.replace(trial, actors=tuple(actors))


def payments(trial: TrialResult, reward: float | None) -> list[pb.Record]:
    """Returns the parts that would end a trial's record if its seats had been paid all that `with_reward` adds."""
    entries = [pb.Entry(seat=seat, forfeit_reward=amount) for seat, amount in _owed(trial, reward).items()]
    return [pb.Record(entries=entries)] if entries else []


def _owed(trial: TrialResult, reward: float | None) -> dict[int, float]:
    """Returns what each seat should have been paid for its fault or failure and was not, by the seat's number."""
    owed = {}
    for seat, actor in enumerate(trial.actors):
        if reward and is_unpriced(trial, actor):
            owed[seat] = reward
        elif has_failed(trial, actor) and wire_of(trial).own_forfeit_reward:
            owed[seat] = wire_of(trial).own_forfeit_reward
    return owed


def has_failed(trial: TrialResult, actor: ActorResult) -> bool:
    """Returns whether a game ended with a failure of this seat's, which earns what a forfeit does.

    Outside an evaluation, which tries games again, only a scorer's failure is known to be no outage.
    """
    is_settled = SETTINGS in trial.properties or trial.end.cause == SCORE_ERROR
    return not trial.end.ok and is_settled and actor.name in failed_seats(trial)


class ForfeitCheck:
    """Compares the best unpriced forfeit with the worst game that was played out, for each game and actor class."""

    def __init__(self) -> None:
        self.problem = ""
        """A description of a forfeit that has beaten a game that was played out. Empty until one has."""
        self.worst_return = math.inf
        """The lowest return among the games that a forfeit has beaten."""
        # Each of these is a return with its trial's id, by game and actor class.
        self._best_forfeits = defaultdict[tuple[str, str], tuple[float, str]](lambda: (-math.inf, ""))
        self._worst_games = defaultdict[tuple[str, str], tuple[float, str]](lambda: (math.inf, ""))

    def add(self, trial: TrialResult, actors: list[ActorResult]) -> None:
        """Takes these seats of a trial into the comparison."""
        for actor in actors:
            kind = trial.environment, actor.actor_class
            if is_unpriced(trial, actor):
                self._best_forfeits[kind] = max(self._best_forfeits[kind], (actor.total_reward, trial.id))
            elif trial.end.reason in _PLAYED_OUT and not actor.dropped:
                self._worst_games[kind] = min(self._worst_games[kind], (actor.total_reward, trial.id))
            forfeit, forfeited_in = self._best_forfeits[kind]
            game, played_in = self._worst_games[kind]
            if forfeit > game:
                self.worst_return = min(self.worst_return, game)
                self.problem = (
                    f"giving up earned {forfeit:g} in trial '{forfeited_in}', "
                    f"and playing to the end {game:g} in '{played_in}'"
                )
