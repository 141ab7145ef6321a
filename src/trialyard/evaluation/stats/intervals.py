"""Intervals, the sequential test and ratings.

A block is the games that share a seed. They are not independent of each other, so blocks are the unit.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from trialyard._util.imports import require

require("scipy", "eval")

import numpy as np
from scipy import special

Blocks = Sequence[Sequence[float]]
Interval = tuple[float, float]

ALPHA = 0.05
ELO = 400 / math.log(10)
# Until the blocks show how alike their games are, they are taken to be somewhat alike. The weight is in
# units of the Bernoulli variance seen, so the guess matters just when nearly every game went one way.
_PRIOR_DESIGN_EFFECT, _PRIOR_WEIGHT = 1.4, 2.0
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
_RATING_DRAWS = 2000


def effective_games(blocks: Blocks, alpha: float = ALPHA) -> tuple[float, float]:
    """The mean of values from 0 to 1, and how many independent wins and losses would say as much about it."""
    sums, sizes = np.array([sum(block) for block in blocks]), np.array([len(block) for block in blocks])
    count, games = len(blocks), float(sizes.sum())
    mean = float(sums.sum() / games)
    if count < 2:
        return mean, 0.0
    seen = float(((sums - mean * sizes) ** 2).sum())
    if_independent = games * mean * (1 - mean) * (1 - 1 / count)
    design_effect = (seen + _PRIOR_WEIGHT * min(_PRIOR_DESIGN_EFFECT, sizes.max())) / (if_independent + _PRIOR_WEIGHT)
    few_blocks = (special.ndtri(alpha / 2) / special.stdtrit(count - 1, alpha / 2)) ** 2
    return mean, float(games / design_effect * few_blocks)


def score_interval(blocks: Blocks, alpha: float = ALPHA) -> Interval:
    """Clopper and Pearson's exact interval at the effective number of games, as Korn and Graubard use it."""
    return _clopper_pearson(*effective_games(blocks, alpha), alpha)


def independent_interval(blocks: Blocks, alpha: float = ALPHA) -> Interval:
    """For blocks of one value each, such as tasks. None can vary more than a win or a loss, so each counts in full."""
    mean, games = effective_games(blocks, alpha)
    return _clopper_pearson(mean, max(games, len(blocks)), alpha)


def _clopper_pearson(mean: float, games: float, alpha: float) -> Interval:
    wins, losses = mean * games, (1 - mean) * games
    low = special.betaincinv(wins, losses + 1, alpha / 2) if wins > 0 else 0.0
    high = special.betaincinv(wins + 1, losses, 1 - alpha / 2) if losses > 0 else 1.0
    return float(low), float(high)


def mean_interval(
    blocks: Blocks, span: Interval, of_score: Callable[[Blocks], Interval] = score_interval
) -> Interval | None:
    """Student's interval, widened to the score's within `span`, which guards against rare values."""
    if len(blocks) < 2:
        return None
    sums, sizes = np.array([sum(block) for block in blocks]), np.array([len(block) for block in blocks])
    mean, count = sums.sum() / sizes.sum(), len(blocks)
    error = math.sqrt(((sums - mean * sizes) ** 2).sum() * count / (count - 1)) / sizes.sum()
    reach = error * special.stdtrit(count - 1, 1 - ALPHA / 2)
    least, width = span[0], span[1] - span[0]
    low, high = of_score([[(value - least) / width for value in block] for block in blocks]) if width else (0, 0)
    return float(min(mean - reach, least + low * width)), float(max(mean + reach, least + high * width))


def _evidence(means: Any, guess: float) -> Any:
    """After each block, the log of a gambler's wealth from betting that the true score is above `guess`.

    If it is not, the wealth ever reaches 1/alpha with a chance of at most alpha (Ville's inequality).
    """
    growth = np.log1p(np.outer(means - guess, _STAKES) / guess).cumsum(axis=0)
    return special.logsumexp(growth, axis=1) - math.log(len(_STAKES))


def _block_means(blocks: Blocks) -> Any:
    return np.array([sum(block) / len(block) for block in blocks])


def first_decision(blocks: Blocks, guess: float, alpha: float = ALPHA, *, at_most: Blocks | None = None) -> int | None:
    """Returns how many blocks, taken in order, first show that the true score is not `guess`.

    Where some scores are unknown, `blocks` has the least that each may be and `at_most` the greatest.
    """
    if not blocks:
        return None
    above = _evidence(_block_means(blocks), guess)
    below = _evidence(1 - _block_means(at_most or blocks), 1 - guess)
    decided = np.maximum(above, below) >= math.log(2 / alpha)
    return int(decided.argmax()) + 1 if decided.any() else None


def sequential_interval(blocks: Blocks, alpha: float = ALPHA) -> Interval:
    """The scores that the test does not rule out. It stays valid wherever the run stopped."""

    def lower_end(means: Any) -> float:
        ruled_out, possible = 0.0, 1.0
        for _ in range(30):
            guess = (ruled_out + possible) / 2
            if _evidence(means, guess)[-1] >= math.log(2 / alpha):
                ruled_out = guess
            else:
                possible = guess
        return ruled_out

    return lower_end(_block_means(blocks)), 1 - lower_end(1 - _block_means(blocks))


def ratings(
    count: int, pairings: Sequence[tuple[int, int, Blocks]], anchor: int | None
) -> list[tuple[float, Interval] | None]:
    """Bradley-Terry strengths on the Elo scale, relative to the anchor or to their mean.

    Each pairing gets one imagined draw, which keeps an unbeaten agent finite. The intervals come from fitting
    scores drawn from each pairing's Jeffreys posterior. All are None unless the games link every agent.
    """
    design = np.zeros((len(pairings), count))
    for row, (a, b, _) in zip(design, pairings, strict=True):
        row[a], row[b] = 1, -1
    if not pairings or np.linalg.matrix_rank(design) < count - 1:
        return [None] * count
    means, effective = np.array([effective_games(blocks) for _, _, blocks in pairings]).T
    games = np.array([sum(map(len, blocks)) for _, _, blocks in pairings])
    drawn = np.random.default_rng(0).beta(
        means * effective + 0.5, (1 - means) * effective + 0.5, (_RATING_DRAWS, len(games))
    )
    scores = np.clip(np.vstack([(means * games + 0.5) / (games + 1), drawn]), 1e-6, 1 - 1e-6)
    strengths = np.zeros((len(scores), count))
    for _ in range(60):  # Newton's method, on all the draws at once
        expected = special.expit(strengths @ design.T)
        slope = ((scores - expected) * games) @ design
        curvature = np.einsum("dp,pi,pj->dij", expected * (1 - expected) * games, design, design, optimize=True)
        step = np.linalg.solve(curvature + 1 + 1e-9 * np.eye(count), slope[..., None])[..., 0]
        strengths += step / np.maximum(abs(step).max(axis=1, keepdims=True), 1)
    strengths -= strengths.mean(axis=1, keepdims=True) if anchor is None else strengths[:, [anchor]]
    lows, highs = np.quantile(strengths[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0) * ELO
    return [
        (float(p), (float(min(low, p)), float(max(high, p))))
        for p, low, high in zip(strengths[0] * ELO, lows, highs, strict=True)
    ]
