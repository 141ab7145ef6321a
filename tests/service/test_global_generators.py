"""A game that draws from Python's or NumPy's global generator gives the same trial at any concurrency."""

import functools
import pickle
import random

import cloudpickle
import dice_games
import numpy as np
import pytest
from dice_games import DRAWS, AsyncDice, Dice, Seeding, ThreadedDice

import trialyard as ty


class Draws(ty.Actor):
    uses = ()

    def act(self, turn):
        random.random(), np.random.rand()
        return "roll"


class Reads(Draws):
    uses = ("text",)


async def returns(client, params, concurrency):
    trials = client.run(params.replace(seed=1).series(8), concurrency=concurrency)
    return {result.seed: result.actors[0].total_reward async for result in trials}


@pytest.mark.parametrize(
    ("game", "draw"), [*((Dice, draw) for draw in DRAWS), (AsyncDice, "numpy"), (ThreadedDice, "random")]
)
async def test_its_trials_follow_from_their_seeds_alone(embedded, game, draw):
    params = ty.game(game, draw=draw)
    alone = await returns(embedded, params.with_actors(Draws), 1)
    assert len(set(alone.values())) == 8
    assert await returns(embedded, params.with_actors(Reads), 8) == alone


async def test_one_that_seeds_them_plays_as_it_does_directly(client):
    def direct(seed):
        (env := Seeding()).reset(seed=seed)
        return sum(env.step(0)[1] for _ in range(4))

    found = await returns(client, ty.game("gymnasium:dice_games:Seeding"), 8)
    assert found == {seed: direct(seed) for seed in found}


async def test_one_that_draws_as_it_is_made_is_made_for_each_trial(embedded):
    params = ty.game(functools.partial(Seeding, draws_when_made=True))
    assert await returns(embedded, params, 8) == await returns(embedded, params, 1)


async def test_a_fork_repeats_it_or_takes_a_new_seed(embedded):
    parent = await (await embedded.start(ty.game(Dice).with_actors(Draws))).result()
    same, other = [await (await embedded.fork(parent.id, tick=2, seed=seed)).result() for seed in (None, 5)]
    assert same.actors[0].total_reward == parent.actors[0].total_reward != other.actors[0].total_reward


async def test_the_programs_own_generators_are_left_as_they_were(embedded):
    choice, rand = random.choice, np.random.rand
    states = pickle.dumps((random.getstate(), np.random.get_state()))
    await returns(embedded, ty.game("gymnasium:dice_games:Seeding"), 8)
    assert pickle.dumps((random.getstate(), np.random.get_state())) == states
    assert random.choice is choice and np.random.rand is rand
    random.seed(3)
    assert dice_games.randrange(10**6) == random.Random(3).randrange(10**6)
    assert pickle.loads(cloudpickle.dumps([random, np.random, dice_games.randint]))[:2] == [random, np.random]
