import copy
import math
import random
from collections import Counter

from trialyard.core.seeds import TurnRandom, seat_seed, trial_seed


def test_a_turns_generator_is_uniform_across_turns_and_within_one():
    across = Counter(TurnRandom(7, tick, 0).choice("abc") for tick in range(30_000))
    rng = TurnRandom(7, 0, 0)
    within = Counter(rng.choice("abc") for _ in range(30_000))
    assert all(abs(count - 10_000) < 4 * math.sqrt(30_000 * 2 / 9) for count in [*across.values(), *within.values()])
    assert abs(sum(TurnRandom(seed, 0, 0).random() for seed in range(10_000)) - 5000) < 120


def test_it_is_a_whole_random_generator():
    rng = TurnRandom(1, 2, 3)
    rng.random()
    twin, state = copy.deepcopy(rng), rng.getstate()
    drawn = [rng.gauss(), rng.getrandbits(500), rng.sample(range(99), 9)]
    rng.setstate(state)
    for other in (rng, twin):
        assert [other.gauss(), other.getrandbits(500), other.sample(range(99), 9)] == drawn
    rng.seed(5)
    assert rng.random() == random.Random(5).random()


def test_seeds_never_change_since_stored_trials_replay_through_them():
    assert (trial_seed(1, 0), trial_seed(1, 1), seat_seed(1, 0), TurnRandom(1, 2, 0).getrandbits(32)) == (
        1,
        2463758003905841,
        1251635220503114,
        1101748192,
    )
