"""Games that draw from the global generators, in each of the ways that people write that."""

import asyncio
import random
from random import randrange, seed

import gymnasium
import numpy as np
import scipy.stats
from numpy.random import randint

import trialyard as ty


def late_import():
    import random as late

    return late.random()


def default_argument(draw=random.random):
    return draw()


class Cup:
    roll = random.random


DRAWS = {
    "default argument": default_argument,
    "class attribute": lambda: Cup().roll(),
    "random": lambda: random.random(),
    "from random": lambda: randrange(10**6),
    "late import": late_import,
    "numpy": lambda: np.random.rand(),
    "from numpy": lambda: int(randint(10**6)),
    "scipy": lambda: scipy.stats.norm.rvs(),
    "frozen scipy": lambda: scipy.stats.norm(0, 1).rvs(),
}


class Dice(ty.TextGame):
    """Never seeds anything."""

    settings = {"draw": "random"}  # noqa: RUF012

    def reset(self, trial):
        self.draw, self.left = DRAWS[trial.config.draw], 4
        return ty.Step({"player": str(self.draw())})

    def step(self, actions):
        self.left -= 1
        return ty.Step({"player": "again"}, rewards={"player": self.draw()}, done=not self.left)

    def text(self, name):
        return str(self.draw())


class AsyncDice(Dice):
    async def step(self, actions):
        await asyncio.sleep(0)
        return super().step(actions)


class ThreadedDice(Dice):
    @ty.threaded
    def step(self, actions):
        return super().step(actions)


class Seeding(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, draws_when_made=False):
        self.bonus = random.random() if draws_when_made else 0

    def reset(self, *, seed=None, options=None):
        seed_both(seed)
        self.left = 4
        return 0, {}

    def step(self, action):
        self.left -= 1
        return 0, random.random() + np.random.rand() + self.bonus, not self.left, False, {}


def seed_both(number):
    seed(number)
    np.random.seed(number % 2**32)


class SeededDice(ty.TextGame):
    settings = {"source": "rng"}  # noqa: RUF012

    def reset(self, trial):
        makers = {"rng": lambda: trial.rng, "own": lambda: random.Random(trial.seed), "none": random.Random}
        self.rng, self.rolls = makers[trial.config.source](), 0
        return ty.Step({"player": "Roll."})

    def step(self, actions):
        self.rolls += 1
        return ty.Step({"player": str(self.rng.random())}, done=self.rolls == 4)
