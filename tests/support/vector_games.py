"""Games for vectors, and a plain account of what a vector's episodes were, against which to check their records."""

import copy
from dataclasses import dataclass, field

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorWrapper
from gymnasium.vector.utils import batch_space, iterate
from gymnasium.wrappers.vector import DictInfoToList

import trialyard as ty

SPACES = {
    "box": spaces.Box(-1, 1, (2, 3)),
    "discrete": spaces.Discrete(400, start=-100),
    "dict": spaces.Dict(
        image=spaces.Box(0, 255, (9, 16), np.uint8),
        inner=spaces.Dict(flags=spaces.MultiBinary(3), choice=spaces.Discrete(3)),
    ),
    "tuple": spaces.Tuple([spaces.MultiDiscrete([3, 500]), spaces.Box(0, 1, (), np.float64)]),
    "text": spaces.Dict(words=spaces.Text(8, min_length=0), count=spaces.Discrete(5)),
}


class Noise(gymnasium.Env):
    """Random values in a space, with infos of every kind that come and go."""

    def __init__(self, space, end_chance=0.15):
        self.observation_space = copy.deepcopy(space)
        self.action_space = copy.deepcopy(space)
        self.end_chance = end_chance

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        if seed is not None:
            self.observation_space.seed(seed)
        return self.observation_space.sample(), {"level": 1, **self._info()}

    def step(self, action):
        terminated, truncated = self.np_random.random(2) < self.end_chance
        reward = self.np_random.choice([0, 1, 0.5, 0.1])
        return self.observation_space.sample(), reward, terminated, truncated, {"level": 0.5, **self._info()}

    def _info(self):
        draw = self.np_random
        possible = {
            "count": int(draw.integers(1000)),
            "mask": draw.random(3) < 0.5,
            "nested": {"x": np.float32(draw.random()), **({"deep": {"y": 2}} if draw.random() < 0.5 else {})},
            "empty": {},
            "word": "é" * int(draw.integers(3)),
            "mixed": {"n": 3, "list": [1, None]},
            7: 1.5,
        }
        return {"always": 1.0} | {key: value for key, value in possible.items() if draw.random() < 0.3}


@dataclass
class Played:
    observations: list
    infos: list
    actions: list = field(default_factory=list)
    rewards: list = field(default_factory=list)
    reward_vectors: list = field(default_factory=list)
    flags: tuple = (False, True)  # those of an episode that is cut short


class Witness(VectorWrapper):
    """Notes each copy's episodes, one copy and one step at a time."""

    def __init__(self, env, mode=AutoresetMode.NEXT_STEP):
        super().__init__(env)
        self.mode = mode
        self.played = [[] for _ in range(env.num_envs)]
        self.is_over = np.zeros(env.num_envs, bool)

    def reset(self, *, seed=None, options=None):
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observations, infos = self.env.reset(seed=seed, options=options)
        for index, (observation, info) in enumerate(self._by_copy(observations, infos)):
            if mask[index]:
                self.played[index].append(Played([observation], [info]))
        self.is_over &= ~mask
        return observations, infos

    def step(self, actions):
        given = list(iterate(batch_space(self.single_action_space, self.num_envs), copy.deepcopy(actions)))
        observations, rewards, terminated, truncated, infos = returned = self.env.step(actions)
        for index, (observation, info) in enumerate(self._by_copy(observations, infos)):
            episodes = self.played[index]
            if self.is_over[index]:
                episodes.append(Played([observation], [info]))
                continue
            episode = episodes[-1]
            final = info.pop("final_obs", None), info.pop("final_info", {})
            if terminated[index] or truncated[index]:
                episode.flags = terminated[index], truncated[index]
                if self.mode is AutoresetMode.SAME_STEP:
                    episodes.append(Played([observation], [info]))
                    observation, info = final
            episode.observations.append(observation)
            episode.infos.append(info)
            episode.actions.append(given[index])
            episode.rewards.append(float(np.sum(rewards[index], dtype=float)))
            if np.ndim(rewards[index]):
                episode.reward_vectors.append(np.array(rewards[index]))
        self.is_over = (terminated | truncated) & (self.mode is not AutoresetMode.SAME_STEP)
        return returned

    def _by_copy(self, observations, infos):
        observations, infos = copy.deepcopy((observations, infos))
        space = batch_space(self.single_observation_space, self.num_envs)
        return zip(iterate(space, observations), self._split(infos), strict=True)

    def _split(self, infos):
        split = [{} for _ in range(self.num_envs)]
        for key, value in infos.items():
            if not str(key).startswith("_"):
                values = self._split(value) if isinstance(value, dict) else value
                for index in np.flatnonzero(infos.get(f"_{key}", [True] * self.num_envs)):
                    split[index][key] = values[index]
        return split


class Changed(VectorWrapper):
    """Changes one of the five values of each step, once it is told how."""

    change = None

    def step(self, actions):
        returned = list(self.env.step(actions))
        if self.change:
            place, change = self.change
            returned[place] = change(returned[place])
        return tuple(returned)


class Listed(DictInfoToList):
    """Gives a list of infos, whose keys need not be text."""

    def _convert_info_to_list(self, infos):
        return Witness(self.env)._split(infos)


def assert_equal(ours, theirs):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, tuple | list) or getattr(theirs, "dtype", None) == np.dtype(object):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_equal(*pair)
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())


def stacked(values):
    if isinstance(values[0], dict):
        return {key: stacked([value[key] for value in values]) for key in values[0]}
    if isinstance(values[0], tuple):
        return tuple(stacked(list(column)) for column in zip(*values, strict=True))
    return values if isinstance(values[0], str) else np.array(values)


def recorded(count, **filters):
    """Returns each copy's stored episodes, in order."""
    episodes = sorted(ty.episodes(**filters), key=lambda episode: episode.trial.id)
    return [[episode for episode in episodes if episode.trial.info["copy"] == index] for index in range(count)]


def assert_recorded(witness, **filters):
    """Checks that the store has all that a witness has seen, and nothing else. Returns the number of episodes."""
    count = 0
    for episodes, all_played in zip(recorded(witness.num_envs, **filters), witness.played, strict=True):
        for episode, played in zip(episodes, [one for one in all_played if one.actions], strict=True):
            assert_equal(episode.observations, stacked(played.observations))
            assert_equal(episode.actions, stacked(played.actions))
            assert_equal(episode.infos, played.infos)
            assert episode.rewards.tolist() == played.rewards
            assert_equal(episode.reward_vectors, np.array(played.reward_vectors) if played.reward_vectors else None)
            assert (episode.terminations[-1], episode.truncations[-1]) == played.flags
            assert episode.actor.total_reward == np.cumsum(played.rewards)[-1]
            assert episode.trial.ticks == episode.actor.answers == len(played.actions)
            assert episode.seed is None
            count += 1
    return count
