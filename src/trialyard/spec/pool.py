"""Opponents for self-play, drawn from the past versions of some weights."""

import random
from collections import deque
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, choose_from
from trialyard.weights import LATEST, check_weights_name

_DRAWS = (LATEST, "uniform", "prioritized")
_REMEMBERED_GAMES = 100  # of each version, since the learner changes
_POINTS = {pb.OUTCOME_WIN: 1.0, pb.OUTCOME_DRAW: 0.5, pb.OUTCOME_LOSS: 0.0}
_PLAYED_OUT = (pb.END_REASON_COMPLETED, pb.END_REASON_TRUNCATED)


class Pool:
    """Stands where an actor does. In each trial `actor` gets one of the versions of `name`, or of its `last` ones."""

    def __init__(
        self, actor: str | Callable[..., Any], name: str, *, draw: str = "uniform", last: int | None = None
    ) -> None:
        check_weights_name(name)
        if draw not in _DRAWS:
            raise InputError(f"draw cannot be '{draw}'; {choose_from(draw, _DRAWS)}")
        if last is not None and not (type(last) is int and last >= 1):
            raise InputError(f"last is a whole number of 1 or more, not {last!r}")
        self._actor, self._name, self._draw, self._last = actor, name, draw, 1 if draw == LATEST else last
        self._games: dict[int, deque[float]] = {}
        self._scores: dict[int, float] = {}

    def __repr__(self) -> str:
        return f"Pool({self._name!r}, draw={self._draw!r})"

    @property
    def scores(self) -> dict[int, float]:
        """By version: the share of its latest games that it won, with a draw as a half, and one draw added."""
        return dict(sorted(self._scores.items()))


def actor_of(pool: Pool) -> str | Callable[..., Any]:
    return pool._actor


def name_in(pool: Pool) -> str:
    return pool._name


def draw_version(pool: Pool, versions: Sequence[int], seed: int, seat: int) -> int:
    versions, rng = versions[-(pool._last or 0) :], random.Random(f"{seed}/pool/{seat}")
    if pool._draw != "prioritized":
        return rng.choice(versions)
    return rng.choices(versions, [pool._scores.get(version, 0.5) for version in versions])[0]


def note_result(pool: Pool, trial: pb.TrialInfo, seat: int) -> None:
    actor = trial.actors[seat]
    if (points := _points(trial, actor)) is not None:
        version = int(actor.weights.rpartition("@")[2])
        (games := pool._games.setdefault(version, deque(maxlen=_REMEMBERED_GAMES))).append(points)
        pool._scores[version] = (sum(games) + 0.5) / (len(games) + 1)


def _points(trial: pb.TrialInfo, actor: pb.ActorInfo) -> float | None:
    """A game that names no winner goes by the returns. An outage says nothing."""
    if actor.outcome:
        return _POINTS[actor.outcome]
    others = [one.total_reward for one in trial.actors if one.name != actor.name and not one.observer]
    if not others or trial.end.reason not in _PLAYED_OUT:
        return None
    return 0.5 if actor.total_reward == fmean(others) else float(actor.total_reward > fmean(others))
