"""Computes Plackett-Luce ratings, from the rankings at tables of three or more.

The model takes a ranking as a series of choices: the winner from all, the second from the rest, and so on. Each
agent's chance of being chosen is in proportion to its strength.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import special

from trialyard.evaluation.stats.intervals import ALPHA, ELO, Interval

Ranking = Sequence[Sequence[int]]
"""The agents in each place, from the first."""


def ranking_ratings(
    count: int, blocks: Sequence[Sequence[Ranking]], anchor: int | None
) -> list[tuple[float, Interval] | None]:
    """Returns the ratings of `count` agents on the Elo scale, relative to the anchor or to their mean.

    All the ratings are None unless the games link every agent. An interval's variance is the greater of the model's own
    and the cluster-robust one, for which a block is the unit.
    """
    rows = []
    for number, block in enumerate(blocks):
        for ranking in block:
            rows += [(*choice, number) for choice in _choices(count, ranking)]
    if len(blocks) < 2 or not rows:
        return [None] * count
    chosen, offered, block_of = map(np.array, zip(*rows, strict=True))
    _, curvature = _derivatives(np.zeros(count), chosen, offered)
    if np.linalg.matrix_rank(curvature) < count - 1:  # some agents are not linked with the others
        return [None] * count
    # Each agent gets about one imagined draw with the others, which keeps an unbeaten one finite.
    everyone = np.ones((1, count))
    all_chosen = np.vstack([chosen, everyone / 2])
    all_offered = np.vstack([offered, everyone])
    strengths = np.zeros(count)
    centre = np.ones((count, count))  # adding this pins the strengths' mean, which the rankings leave free
    for _ in range(100):  # Newton's method
        slopes, curvature = _derivatives(strengths, all_chosen, all_offered)
        step = np.linalg.solve(curvature + centre, slopes.sum(axis=0))
        strengths += step / max(abs(step).max(), 1)
        if abs(step).max() < 1e-9:
            break
    by_block = np.zeros((len(blocks), count))
    np.add.at(by_block, block_of, slopes[:-1])  # the last row is the imagined draw
    by_block -= by_block.mean(axis=0)
    origin = 1 / count if anchor is None else np.eye(count)[anchor]
    contrast = np.eye(count) - origin  # it makes the strengths relative to their mean or to the anchor
    inverse = contrast @ np.linalg.inv(curvature + centre)
    model_variance = np.diag(inverse @ contrast.T)
    robust_variance = ((by_block @ inverse.T) ** 2).sum(axis=0) * len(blocks) / (len(blocks) - 1)
    reach = np.sqrt(np.maximum(model_variance, robust_variance)) * special.stdtrit(len(blocks) - 1, 1 - ALPHA / 2)
    return [
        (float(rating), (float(rating - margin), float(rating + margin)))
        for rating, margin in zip(contrast @ strengths * ELO, reach * ELO, strict=True)
    ]


def _choices(count: int, ranking: Ranking) -> Iterator[tuple[Any, Any]]:
    """Yields each choice in a ranking as two weights for every agent: who was chosen, and from whom.

    Ties are shared out as Efron does. Agents who tie for last tell nothing, and make no choice unless everyone tied.
    """
    groups = [np.bincount(group, minlength=count).astype(float) for group in ranking]
    left = sum(groups)
    for group in groups[:-1] or groups:
        size = round(group.sum())
        for taken in range(size):
            yield group / size, left - group * taken / size
        left = left - group


def _derivatives(strengths: Any, chosen: Any, offered: Any) -> tuple[Any, Any]:
    """Returns the log-likelihood's gradient for each choice, and its negative Hessian over all of them."""
    weights = chosen.sum(axis=1, keepdims=True)
    chances = offered * np.exp(strengths - strengths.max())
    chances /= chances.sum(axis=1, keepdims=True)
    expected = chances * weights
    return chosen - expected, np.diag(expected.sum(axis=0)) - expected.T @ chances
