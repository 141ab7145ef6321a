"""Scores the paired games of two runs, and gives the mean score an interval that no failed game can narrow."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from trialyard.evaluation.comparing.sides import Game
from trialyard.evaluation.comparison import compare_alone
from trialyard.evaluation.reporting.report import Interval

Judge = Callable[[Game, Game], float | None]
"""Scores one game against another, from 0 to 1. It gives None if that comparison has no result."""


class PairScore(NamedTuple):
    """The first run's score against the second on one task or seed."""

    seen: float | None
    """The mean over the comparisons that have a result, or None if none has."""
    least: float
    """The mean if each comparison with no result was lost."""
    most: float


UNKNOWN = PairScore(None, 0.0, 1.0)


def by_value(own: Game, other: Game) -> float | None:
    """Scores two games by the difference of their values, with a half for equal ones."""
    if own.value is None or other.value is None:
        return None
    return (1 + own.value - other.value) / 2


def by_standing(*, by_return: bool) -> Judge:
    """Returns the judge by which an evaluation compares agents that play alone."""

    def judge(own: Game, other: Game) -> float | None:
        return compare_alone(own.part, other.part, by_return=by_return).score if own.part and other.part else None

    return judge


def score_pair(own: Sequence[Game], other: Sequence[Game], judge: Judge) -> PairScore:
    """Scores a block's games seed by seed if the runs share their seeds, and otherwise each against each."""
    if [game.seed for game in own] == [game.seed for game in other]:
        weighed = [(judge(one, two), 1) for one, two in zip(own, other, strict=True)]
    else:
        others = list(_distinct(other))
        weighed = [(judge(one, two), count * times) for one, count in _distinct(own) for two, times in others]
    total = sum(weight for _, weight in weighed)
    known = sum(weight for score, weight in weighed if score is not None)
    points = sum(score * weight for score, weight in weighed if score is not None)
    return PairScore(points / known if known else None, points / total, (points + (total - known)) / total)


def _distinct(games: Sequence[Game]) -> Iterator[tuple[Game, int]]:
    """Yields one game of each kind with their number, so that many repeats do not take quadratic time."""
    kinds = [
        (game.value, game.part and (game.part.standing, game.part.points, game.part.result.end.reason))
        for game in games
    ]
    samples = dict(zip(kinds, games, strict=True))
    for kind, count in Counter(kinds).items():
        yield samples[kind], count


def mean_score(scores: Sequence[PairScore]) -> float | None:
    """Returns the mean over the pairs that have a result, each of which counts once."""
    seen = [score.seen for score in scores if score.seen is not None]
    return fmean(seen) if seen else None


def paired_interval(scores: Sequence[PairScore], *, is_sequential: bool) -> Interval:
    """Returns the interval of the mean score, widened to allow for any result of the games that have none.

    `is_sequential` says that the results may have decided how many pairs there are.
    """
    from trialyard.evaluation.stats.intervals import independent_interval, sequential_interval  # these need SciPy

    interval = sequential_interval if is_sequential else independent_interval
    seen = [[score.seen] for score in scores if score.seen is not None]
    if not seen:
        return 0.0, 1.0
    low, high = interval(seen)
    at_worst, _ = interval([[score.least] for score in scores])
    _, at_best = interval([[score.most] for score in scores])
    return min(low, at_worst), max(high, at_best)
