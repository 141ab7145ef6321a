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
_REMEMBERED_GAMES = 100  # for each version. Older games say little, since the learner changes
_POINTS = {pb.OUTCOME_WIN: 1.0, pb.OUTCOME_DRAW: 0.5, pb.OUTCOME_LOSS: 0.0}
_PLAYED_OUT = (pb.END_REASON_COMPLETED, pb.END_REASON_TRUNCATED)


class Pool:
    """A pool of opponents for self-play: an actor that gets one of the versions of some weights in each trial.

    Give it wherever an actor can be given, as in `params.with_actors("random", pool)`. Which version plays follows from
    the trial's seed and the versions that there are. A prioritized draw also depends on the results so far.

    Args:
        actor: The actor that is given the weights: a class, or text as `--actor` takes it. It must name no weights
            itself.
        name: The name under which the weights are published.
        draw: How a version is chosen. "uniform", the default, gives each an equal chance. "latest" takes the latest.
            "prioritized" draws each in proportion to its score in `scores`, or to 0.5 if it has none yet.
        last: How many of the latest versions to draw from. Default: all of them.

    Raises:
        InputError: `name`, `draw` or `last` is not valid.
    """

    def __init__(
        self, actor: str | Callable[..., Any], name: str, *, draw: str = "uniform", last: int | None = None
    ) -> None:
        check_weights_name(name)
        if draw not in _DRAWS:
            raise InputError(f"draw cannot be '{draw}'; {choose_from(draw, _DRAWS)}")
        if last is not None and not (type(last) is int and last >= 1):
            raise InputError(f"last is a whole number of 1 or more, not {last!r}")
        self._actor = actor
        self._name = name
        self._draw = draw
        self._last = 1 if draw == LATEST else last
        self._games: dict[int, deque[float]] = {}  # the points of each version's latest games
        self._scores: dict[int, float] = {}

    def __repr__(self) -> str:
        return f"Pool({self._name!r}, draw={self._draw!r})"

    @property
    def scores(self) -> dict[int, float]:
        """The score of each version that has played, from 0 to 1, by its number.

        A score is the share of its last 100 games that the version won, with a draw as a half, and one draw added.
        Scores are kept in this object, so processes do not share them.
        """
        return dict(sorted(self._scores.items()))


def actor_of(pool: Pool) -> str | Callable[..., Any]:
    """Returns the actor to which a pool gives its weights."""
    return pool._actor


def name_in(pool: Pool) -> str:
    """Returns the name of the weights that a pool draws from."""
    return pool._name


def draw_version(pool: Pool, versions: Sequence[int], seed: int, seat: int) -> int:
    """Draws the version that plays in one seat of the trial with this seed. `versions` are in ascending order."""
    if pool._last:
        versions = versions[-pool._last :]
    rng = random.Random(f"{seed}/pool/{seat}")
    if pool._draw != "prioritized":
        return rng.choice(versions)
    return rng.choices(versions, [pool._scores.get(version, 0.5) for version in versions])[0]


def note_result(pool: Pool, trial: pb.TrialInfo, seat: int) -> None:
    """Updates the score of the version that played in this seat of an ended trial."""
    actor = trial.actors[seat]
    points = _points(trial, actor)
    if points is None:
        return
    version = int(actor.weights.rpartition("@")[2])
    games = pool._games.setdefault(version, deque(maxlen=_REMEMBERED_GAMES))
    games.append(points)
    pool._scores[version] = (sum(games) + 0.5) / (len(games) + 1)


def _points(trial: pb.TrialInfo, actor: pb.ActorInfo) -> float | None:
    """Returns 1 for a win, 0.5 for a draw and 0 for a loss, or None if the trial says nothing, as after an outage.

    In a game that names no winner, the actor's return is compared with the mean of the other players' returns.
    """
    if actor.outcome:
        return _POINTS[actor.outcome]
    others = [other.total_reward for other in trial.actors if other.name != actor.name and not other.observer]
    if not others or not (trial.end.reason in _PLAYED_OUT or trial.end.scored):
        return None
    mean = fmean(others)
    return 0.5 if actor.total_reward == mean else float(actor.total_reward > mean)
