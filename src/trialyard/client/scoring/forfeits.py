"""Finds and prices the forfeits of trials in which nobody had said what a forfeit earns."""

import dataclasses
import math
from collections import defaultdict

from trialyard import pb
from trialyard.client.results import ActorResult, TrialResult, fault_of, wire_of
from trialyard.values import EndReason

_PLAYED_OUT = (EndReason.COMPLETED, EndReason.TRUNCATED)


def is_unpriced(trial: TrialResult, actor: ActorResult) -> bool:
    """Returns whether a seat ended by its own fault, and was paid nothing for want of a forfeit_reward."""
    return not (wire_of(trial).HasField("own_forfeit_reward") or actor.observer) and fault_of(trial, actor) is not None


def with_reward(trial: TrialResult, reward: float) -> TrialResult:
    """Adds a reward to the return of each seat that `is_unpriced`."""
    actors = (
        dataclasses.replace(actor, total_reward=actor.total_reward + reward) if is_unpriced(trial, actor) else actor
        for actor in trial.actors
    )
    return dataclasses.replace(trial, actors=tuple(actors))


def payments(trial: TrialResult, reward: float) -> pb.Record:
    """Returns the entries that would end a trial's record if it had been played with this forfeit_reward."""
    seats = [seat for seat, actor in enumerate(trial.actors) if is_unpriced(trial, actor)]
    return pb.Record(entries=[pb.Entry(seat=seat, forfeit_reward=reward) for seat in seats])


class ForfeitCheck:
    """Compares the best unpriced forfeit with the worst game that was played out, for each game and actor class."""

    def __init__(self) -> None:
        self.problem = ""
        """Names a forfeit that has beaten a game that was played out, once one has."""
        self.worst_return = math.inf
        """Of the games that a forfeit has beaten."""
        self._best_forfeits = defaultdict[tuple[str, str], tuple[float, str]](lambda: (-math.inf, ""))
        self._worst_games = defaultdict[tuple[str, str], tuple[float, str]](lambda: (math.inf, ""))

    def add(self, trial: TrialResult, actors: list[ActorResult]) -> None:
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
