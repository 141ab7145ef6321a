import copy
import math
import random
from collections import Counter, defaultdict

from helpers import TABLE, Action

import trialyard as ty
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


class Samples(ty.Actor):
    def act(self, turn):
        return ty.Reply(Action(number=1), note=[turn.seat.rollout, turn.rng.random(), turn.sampling_seed])


async def test_the_rollouts_of_a_seed_differ_only_in_their_sampling_seeds(client):
    async def groups():
        found = defaultdict(dict)
        async for result in client.run(TABLE.with_actors(Samples).replace(seed=1).series(2, rollouts=3)):
            note = (await client.trial(result.id).history())[1].notes["alice"]
            found[result.seed, result.properties["group"]][result.rollout] = note
        return [[group[rollout] for rollout in range(3)] for _, group in sorted(found.items())]

    first = await groups()
    assert first == await groups() and len(first) == 2
    for rollouts, draws, seeds in (zip(*group, strict=True) for group in first):
        assert (rollouts, len(set(draws)), len(set(seeds))) == ((0, 1, 2), 1, 3)
