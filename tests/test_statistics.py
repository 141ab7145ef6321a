"""Seeded simulations of what the intervals and the sequential test promise."""

import math

import numpy as np
import pytest

from trialyard.evaluation.statistics import first_decision, mean_interval, ratings, score_interval, sequential_interval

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


def wilson_width(blocks):
    games, mean, z = 2 * len(blocks), np.mean(blocks), 1.959964
    return 2 * z * math.sqrt(mean * (1 - mean) / games + z**2 / (4 * games**2)) / (1 + z**2 / games)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("score", [0.5, 0.9, 0.99])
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
