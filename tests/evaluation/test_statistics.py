"""Seeded simulations of what the intervals and the sequential test promise."""

import itertools
import math

import numpy as np
import pytest
from scipy import stats

from trialyard.evaluation.schedule import mixed_tables
from trialyard.evaluation.stats.intervals import (
    ELO,
    first_decision,
    independent_interval,
    mean_interval,
    ratings,
    score_interval,
    sequential_interval,
)
from trialyard.evaluation.stats.rankings import ranking_ratings

KINDS = ["independent", "draws", "seat advantage", "seed decides"]


def pairs(rng, trials, score, kind):
    """Scores of games in pairs that share a seed, with the given true mean."""
    shape, spare = (trials // 2, 2), min(score, 1 - score)
    if kind == "draws":
        return rng.choice([0, 0.5, 1], shape, p=[1 - score - spare / 2, spare, score - spare / 2]).tolist()
    chance = np.full(shape, score)
    if kind == "seat advantage":
        chance += [0.8 * spare, -0.8 * spare]
    draws = rng.random(shape)
    if kind == "seed decides":  # half of the time
        alike = rng.random(shape[0]) < 0.5
        draws[alike, 1] = draws[alike, 0]
    return (draws < chance).astype(float).tolist()


def team_games(rng, trials, score):
    """Two games a seed, in which the agents swap a strong team and a weak one. The deal tilts both games alike."""
    spare = min(score, 1 - score)
    tilt = rng.uniform(0.3, 1, (trials // 2, 1)) * [spare, -spare]
    return (rng.random((trials // 2, 2)) < score + tilt).astype(float).tolist()


def task_successes(rng, tasks, repeats, rate, spread):
    """Each task's chance of success is drawn from a beta distribution. A small `spread` makes it nearly 0 or 1."""
    return rng.binomial(repeats, rng.beta(rate * spread, (1 - rate) * spread, tasks))


def true_pass_at(rate, spread, k):
    a, b = rate * spread, (1 - rate) * spread
    return 1 - math.prod((b + index) / (a + b + index) for index in range(k))


def mixed_rankings(rng, strengths, seats, seeds, kind):
    """Blocks of rankings under the Plackett-Luce model, at the tables that an evaluation would seat."""
    blocks = []
    for lineups in itertools.islice(mixed_tables(seats, len(strengths), None, int(rng.integers(99))), seeds):
        luck, block = rng.gumbel(size=(seats, seats)), []
        if kind == "seed decides" and rng.random() < 0.5:  # each agent has the same luck in all the rotations
            luck = np.array([np.roll(luck[0], -turn) for turn in range(seats)])
        for lineup, own in zip(lineups, luck, strict=True):
            order = [lineup[at] for at in np.argsort(-(strengths[list(lineup)] + own))]
            block.append([order[:1], order[1:]] if kind == "winner only" else [[agent] for agent in order])
        blocks.append(block)
    return blocks


def rating_coverage(rng, strengths, seats, seeds, kind, samples):
    """The lowest of any agent."""
    strengths, covered = np.array(strengths) / ELO, []
    for _ in range(samples):
        found = ranking_ratings(len(strengths), mixed_rankings(rng, strengths, seats, seeds, kind), None)
        truth = (strengths - strengths.mean()) * ELO
        covered.append([one is None or one[1][0] <= true <= one[1][1] for one, true in zip(found, truth, strict=True)])
    return np.mean(covered, axis=0).min()


def wilson_width(blocks):
    games, mean, z = 2 * len(blocks), np.mean(blocks), 1.959964
    return 2 * z * math.sqrt(mean * (1 - mean) / games + z**2 / (4 * games**2)) / (1 + z**2 / games)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("score", [0.5, 0.9, 0.99])
@pytest.mark.slow
def test_intervals_cover_the_truth_and_are_not_much_wider_than_wilsons(score, kind):
    rng = np.random.default_rng(0)
    for trials in (10, 50, 200):
        samples = [pairs(rng, trials, score, kind) for _ in range(2000)]
        lows, highs = np.array([score_interval(blocks) for blocks in samples]).T
        assert np.mean((lows <= score) & (score <= highs)) >= 0.93
    if kind != "seed decides":  # where Wilson's is too narrow to cover
        assert np.mean(highs - lows) <= 1.3 * np.mean([wilson_width(blocks) for blocks in samples])


def test_intervals_respect_the_pairing():
    split, alike = [[1, 0]] * 50, [[1, 1], [0, 0]] * 25
    (low, high), (wide_low, wide_high) = score_interval(split), score_interval(alike)
    assert high - low < wilson_width(split) < 0.75 * (wide_high - wide_low)
    assert score_interval([[1, 1]]) == (0, 1)


def test_the_interval_of_a_mean_return_covers_a_skewed_one():
    rng = np.random.default_rng(0)
    samples = [rng.exponential(size=(25, 2)) for _ in range(1000)]
    intervals = [mean_interval(sample.tolist(), (sample.min(), sample.max())) for sample in samples]
    assert np.mean([low <= 1 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize("kind", ["independent", "seed decides"])
@pytest.mark.slow
def test_early_stopping_rarely_parts_equals_and_usually_finds_a_real_edge(kind):
    rng = np.random.default_rng(0)
    assert np.mean([first_decision(pairs(rng, 2000, 0.5, kind), 0.5) is not None for _ in range(1000)]) <= 0.05
    found = []
    for _ in range(300):
        blocks = pairs(rng, 400, 0.65, kind)
        stop = first_decision(blocks, 0.5)
        found.append(stop is not None and sequential_interval(blocks[:stop])[0] > 0.5)
    assert np.mean(found) >= 0.8


def test_ratings_recover_known_strengths_and_stay_finite_for_the_unbeaten():
    rng, true = np.random.default_rng(0), [0, 100, 300]
    games = [
        (a, b, pairs(rng, 4000, 1 / (1 + 10 ** ((true[b] - true[a]) / 400)), "independent"))
        for a, b in ((0, 1), (0, 2), (1, 2))
    ]
    for (rating, (low, high)), strength in zip(ratings(3, games, 0), true, strict=True):
        assert low <= strength <= high and high - low < 30 and abs(rating - strength) < 15
    (_, (rating, (low, high))) = ratings(2, [(1, 0, [[1, 1]] * 10)], 0)
    assert 0 < low < rating < high < 3000
    assert ratings(3, games[:1], None) == [None] * 3


@pytest.mark.parametrize("kind", ["full ranks", "winner only", "seed decides"])
@pytest.mark.slow
def test_plackett_luce_ratings_cover_the_truth_and_recover_it(kind):
    rng, true = np.random.default_rng(0), [-150, 0, 0, 50, 100]
    assert rating_coverage(rng, true, 4, 12, kind, 200) >= 0.92
    found = ranking_ratings(5, mixed_rankings(rng, np.array(true) / ELO, 4, 1500, kind), 1)
    assert [rating for rating, _ in found] == pytest.approx(true, abs=20)


def test_plackett_luce_stays_finite_for_the_unbeaten_and_needs_linked_agents():
    (rating, (low, high)), *_ = ranking_ratings(3, [[[[0], [1], [2]]] * 3] * 10, None)
    assert 0 < low < rating < high < 3000
    assert ranking_ratings(4, [[[[0], [1], [2]]]] * 10, None) == [None] * 4


def test_an_interval_over_tasks_covers_though_each_tasks_tries_are_alike():
    rng = np.random.default_rng(0)
    intervals = [
        independent_interval((task_successes(rng, 8, 10, 0.8, 0.1)[:, None] / 10).tolist()) for _ in range(1000)
    ]
    assert np.mean([low <= 0.8 <= high for low, high in intervals]) >= 0.93


@pytest.mark.parametrize(("solved", "tasks"), [(1, 1), (4, 4), (0, 3), (7, 20), (41, 100)])
def test_tasks_that_are_solved_or_not_get_the_exact_binomial_interval(solved, tasks):
    exact = stats.binomtest(solved, tasks).proportion_ci()
    assert independent_interval([[1]] * solved + [[0]] * (tasks - solved)) == pytest.approx((exact.low, exact.high))
