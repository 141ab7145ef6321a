"""What another library's game, schema or error holds reaches the other side as it was, or is refused by name."""

import string
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import trialyard as ty
from trialyard.outside_games.spaces import describe
from trialyard.spec.spec import compiled


class Shows(gymnasium.Env):
    """Shows seeded samples of a space for two steps, with the infos that it is given."""

    action_space = spaces.Discrete(2)

    def __init__(self, space, infos=({}, {}, {})):
        self.observation_space = space
        self.infos = infos

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        self.time = 0
        return self.observation_space.sample(), self.infos[0]

    def step(self, action):
        self.time += 1
        return self.observation_space.sample(), 0.0, self.time == 2, False, self.infos[self.time]


def record(space, *infos):
    with closing(ty.GymnasiumEnv(lambda: Shows(space, *infos))) as env:
        env.reset(seed=1)
        env.step(0)
        env.step(0)


SPACES = [
    spaces.Text(6, min_length=2, charset="TGCA"),
    spaces.Text(6, charset=string.printable),
    spaces.Dict([("z", spaces.Text(3, charset="ba")), ("a", spaces.Discrete(3, start=-7))]),
    spaces.Tuple([spaces.Discrete(3, start=5, dtype=np.uint8), spaces.MultiBinary([2, 3])]),
    spaces.MultiDiscrete([[2, 3], [4, 5]], dtype=np.int16, start=[[1, -1], [0, 9]]),
    spaces.MultiBinary(3),
    spaces.Box(0, 1, (2,), np.float16),
    spaces.Box(-np.inf, np.inf, (2,), np.int32),
    spaces.Box(0, np.inf, (2,), np.int64),
]


@pytest.mark.parametrize("space", SPACES, ids=range(len(SPACES)))
def test_a_bridges_space_is_the_games_own_and_flattens_alike(space):
    with closing(ty.GymnasiumEnv(lambda: Shows(space))) as env:
        assert env.observation_space == space
        through_bridge = spaces.flatten(env.observation_space, env.reset(seed=1)[0])
    direct = spaces.flatten(space, Shows(space).reset()[0])
    assert through_bridge.dtype == direct.dtype
    assert through_bridge.tolist() == direct.tolist()


def test_characters_that_came_as_a_set_are_sorted_whichever_gymnasium_it_is():
    space = spaces.Text(4)
    space._char_list = tuple(space.character_set)  # as before Gymnasium 1.4
    assert describe(space, "").characters == "".join(sorted(space.character_set))


def test_a_record_with_sorted_characters_is_still_of_the_same_game():
    def spec(charset):
        return compiled(ty.game(lambda: Shows(spaces.Tuple([spaces.Text(4, charset=charset)]))).spec)

    assert spec("ACGT").mismatch(spec("TGCA")) is None
    assert spec("ACGT").mismatch(spec("ACGU"))
