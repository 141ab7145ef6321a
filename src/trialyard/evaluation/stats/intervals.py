"""Computes confidence intervals, the sequential test and Bradley-Terry ratings.

A block is the games that share a seed, or a task. They are not independent of each other, so blocks are the unit.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from trialyard._util.imports import require

require("scipy", "eval")

import numpy as np
from scipy import special

Blocks = Sequence[Sequence[float]]
"""The value of each game in each block."""
Interval = tuple[float, float]

ALPHA = 0.05  # the chance that an interval may miss the true value
ELO = 400 / math.log(10)  # Elo points for each unit of log-odds
# Until the blocks show how alike their games are, they are taken to be somewhat alike. The weight is in
# units of the Bernoulli variance seen, so the guess matters just when nearly every game went one way.
_PRIOR_DESIGN_EFFECT = 1.4
_PRIOR_WEIGHT = 2.0
# The sequential test's gambler splits its wealth into equal purses, each of which always risks one of these shares.
_STAKES = np.array([0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.9])
_RATING_DRAWS = 2000


def effective_games(blocks: Blocks, alpha: float = ALPHA) -> tuple[float, float]:
    """Returns the mean of values from 0 to 1, and how many independent wins and losses would say as much about it."""
    sums = np.array([sum(block) for block in blocks])
    sizes = np.array([len(block) for block in blocks])
    count = len(blocks)
    games = float(sizes.sum())
    mean = float(sums.sum() / games)
    if count < 2:
        return mean, 0.0
    # The design effect is the spread between the blocks, over the spread that independent games would have.
    seen = float(((sums - mean * sizes) ** 2).sum())
    if_independent = games * mean * (1 - mean) * (1 - 1 / count)
    design_effect = (seen + _PRIOR_WEIGHT * min(_PRIOR_DESIGN_EFFECT, sizes.max())) / (if_independent + _PRIOR_WEIGHT)
    # A spread that few blocks show is itself unsure, as Student's distribution allows for.
    few_blocks = (special.ndtri(alpha / 2) / special.stdtrit(count - 1, alpha / 2)) ** 2
    return mean, float(games / design_effect * few_blocks)


def score_interval(blocks: Blocks, alpha: float = ALPHA) -> Interval:
    """Returns Clopper and Pearson's exact interval at the effective number of games, as Korn and Graubard use it."""
    mean, games = effective_games(blocks, alpha)
    return _clopper_pearson(mean, games, alpha)


def independent_interval(blocks: Blocks, alpha: float = ALPHA) -> Interval:
    """Returns the score's interval for blocks of one value each, such as tasks.

    No such value can vary more than a win or a loss does, so each counts as one game at least.
    """
    mean, games = effective_games(blocks, alpha)
    return _clopper_pearson(mean, max(games, len(blocks)), alpha)


def _clopper_pearson(mean: float, games: float, alpha: float) -> Interval:
    wins = mean * games
    losses = (1 - mean) * games
    low = special.betaincinv(wins, losses + 1, alpha / 2) if wins > 0 else 0.0
    high = special.betaincinv(wins + 1, losses, 1 - alpha / 2) if losses > 0 else 1.0
    return float(low), float(high)


def mean_interval(
    blocks: Blocks, span: Interval, of_score: Callable[[Blocks], Interval] = score_interval
) -> Interval | None:
    """Returns the interval of the mean of values within `span`, or None with fewer than two blocks.

    It is Student's interval, widened to what `of_score` gives for the values scaled from 0 to 1. That allows for rare
    values, which Student's alone would miss.
    """
    count = len(blocks)
    if count < 2:
        return None
    sums = np.array([sum(block) for block in blocks])
    sizes = np.array([len(block) for block in blocks])
    mean = sums.sum() / sizes.sum()
    error = math.sqrt(((sums - mean * sizes) ** 2).sum() * count / (count - 1)) / sizes.sum()
    reach = error * special.stdtrit(count - 1, 1 - ALPHA / 2)
    least, most = span
    width = most - least
    low = 0.0
    high = 0.0
    if width:
        low, high = of_score([[(value - least) / width for value in block] for block in blocks])
    return float(min(mean - reach, least + low * width)), float(max(mean + reach, least + high * width))


def _evidence(means: Any, guess: float) -> Any:
    """Returns the log of a gambler's wealth after each block, from betting that the true score is above `guess`.

    If the score is not above it, the wealth ever reaches 1/alpha with a chance of at most alpha (Ville's inequality).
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
    """Returns the range of scores that the sequential test does not rule out. It is valid wherever a run stopped."""

    def lower_end(means: Any) -> float:
        """Finds by bisection the greatest score that the test shows to be too low."""
        ruled_out = 0.0
        possible = 1.0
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
    """Returns the Bradley-Terry strengths of `count` agents on the Elo scale, relative to the anchor or their mean.

    `pairings` has each pairing's two agents, and the first agent's scores. Each pairing gets one imagined draw, which
    keeps an unbeaten agent finite. The intervals come from fitting scores that are drawn from each pairing's Jeffreys
    posterior. All the ratings are None unless the games link every agent.
    """
    design = np.zeros((len(pairings), count))
    for row, (a, b, _) in zip(design, pairings, strict=True):
        row[a] = 1
        row[b] = -1
    if not pairings or np.linalg.matrix_rank(design) < count - 1:
        return [None] * count
    means, effective = np.array([effective_games(blocks) for _, _, blocks in pairings]).T
    games = np.array([sum(map(len, blocks)) for _, _, blocks in pairings])
    drawn = np.random.default_rng(0).beta(
        means * effective + 0.5, (1 - means) * effective + 0.5, (_RATING_DRAWS, len(games))
    )
    # The first row has the scores that were seen, which give the ratings. The drawn rows give their intervals.
    scores = np.clip(np.vstack([(means * games + 0.5) / (games + 1), drawn]), 1e-6, 1 - 1e-6)
    strengths = np.zeros((len(scores), count))
    for _ in range(60):  # Newton's method, on all the draws at once
        expected = special.expit(strengths @ design.T)
        slope = ((scores - expected) * games) @ design
        curvature = np.einsum("dp,pi,pj->dij", expected * (1 - expected) * games, design, design, optimize=True)
        # Adding 1 throughout pins the strengths' mean, which the scores leave free.
        step = np.linalg.solve(curvature + 1 + 1e-9 * np.eye(count), slope[..., None])[..., 0]
        strengths += step / np.maximum(abs(step).max(axis=1, keepdims=True), 1)
    strengths -= strengths.mean(axis=1, keepdims=True) if anchor is None else strengths[:, [anchor]]
    lows, highs = np.quantile(strengths[1:], [ALPHA / 2, 1 - ALPHA / 2], axis=0) * ELO
    return [
        (float(rating), (float(min(low, rating)), float(max(high, rating))))
        for rating, low, high in zip(strengths[0] * ELO, lows, highs, strict=True)
    ]
