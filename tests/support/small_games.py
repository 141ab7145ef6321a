"""Gymnasium and PettingZoo games that use the corners of those APIs."""

from typing import ClassVar

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces


class Curriculum(gymnasium.Env):
    """Harder with each reset. Its last step is both a success and past its time."""

    observation_space, action_space = spaces.Box(0, 99, (2,), np.float32), spaces.Discrete(2)

    def __init__(self):
        self.level, self.closed = 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = (options or {}).get("level", self.level + 1), 0
        return self.look(), {"seed": seed, "options": options}

    def step(self, action):
        self.time += 1
        is_last = self.time == 3
        info = {"speed": np.float32(self.time), "path": np.arange(self.time, dtype=np.int16)}
        return self.look(), float(action), is_last, is_last, info | ({"is_success": np.True_} if is_last else {})

    def look(self):
        return np.array([self.level, self.np_random.random()], np.float32)

    def close(self):
        self.closed = True


class Dials(gymnasium.Env):
    """Each dial allows only the value that the observation shows."""

    observation_space = action_space = spaces.MultiDiscrete([2, 3])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.deal(), {}

    def step(self, action):
        self.time += 1
        reward = float(np.array_equal(action, self.wanted))
        return self.deal(), reward, self.time == 5, False, {}

    def deal(self):
        self.wanted = self.np_random.integers([2, 3])
        return self.wanted

    def action_masks(self):
        return np.concatenate([np.arange(2) == self.wanted[0], np.arange(3) == self.wanted[1]])


class Shifts(pettingzoo.ParallelEnv):
    """Each agent has a shift: when it joins, when it leaves, and whether that is terminated and truncated."""

    SHIFTS: ClassVar = {
        "early": (0, 2, True, False),
        "tired": (0, 3, False, True),
        "late": (2, 5, True, True),
        "last": (1, 5, False, True),
        "never": (9, 9, True, False),
    }
    metadata: ClassVar = {"name": "shifts"}
    possible_agents: ClassVar = list(SHIFTS)
    state_space = spaces.Box(0, 99, (1,), np.float64)
    render_mode = None

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return MOVES

    def state(self):
        return np.array([float(self.time)])

    def reset(self, seed=None, options=None):
        self.time = (options or {}).get("time", 0)
        self.agents = [agent for agent, shift in self.SHIFTS.items() if shift[0] <= self.time]
        return self.show(self.agents), {agent: {"fresh": True} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        self.time += 1
        present = self.agents + [agent for agent, shift in self.SHIFTS.items() if shift[0] == self.time]
        leaves = {agent: self.SHIFTS[agent][1] == self.time for agent in present}
        self.agents = [agent for agent in present if not leaves[agent]]
        return (
            self.show(present),
            {agent: float(actions.get(agent, 0)) + self.time / 10 for agent in present},
            {agent: leaves[agent] and self.SHIFTS[agent][2] for agent in present},
            {agent: leaves[agent] and self.SHIFTS[agent][3] for agent in present},
            {agent: {"secret": (agent, np.int8(self.time))} for agent in present},
        )

    def show(self, agents):
        return {agent: np.array([self.time, len(agent)], np.float32) for agent in agents}


SEEN, MOVES = spaces.Box(0, 9, (2,), np.float32), spaces.Discrete(3)


class Unobserved(Shifts):
    """A time limit ends it, and those who leave are shown nothing."""

    SHIFTS: ClassVar = {"one": (0, 2, False, True), "two": (0, 2, False, True)}
    possible_agents: ClassVar = list(SHIFTS)

    def step(self, actions):
        observations, *rest = super().step(actions)
        return {agent: observations[agent] for agent in self.agents}, *rest[:3], {}


class Rounds(pettingzoo.AECEnv):
    """`c` joins at move 2, `a` is truncated at move 4, and the rest end at move 7. It has no metadata."""

    possible_agents: ClassVar = ["a", "b", "c"]

    def __init__(self, pays="both"):
        self.pays = pays

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return MOVES

    def observe(self, agent):
        return np.array([self.time, self.possible_agents.index(agent)], np.float32)

    def reset(self, seed=None, options=None):
        self.time, self.agents, self.agent_selection = 0, [], "a"
        self.rewards, self._cumulative_rewards, self.terminations, self.truncations, self.infos = {}, {}, {}, {}, {}
        self.add("a")
        self.add("b")

    def add(self, agent):
        self.agents.append(agent)
        self.rewards[agent] = self._cumulative_rewards[agent] = 0
        self.terminations[agent], self.truncations[agent], self.infos[agent] = False, False, {}

    def step(self, action):
        me = self.agent_selection
        if self.terminations[me] or self.truncations[me]:
            return self._was_dead_step(action)
        self.time += 1
        if self.time == 2:
            self.add("c")
        self._cumulative_rewards[me] = 0
        self.rewards = {agent: int(action) + 1 if agent == me else -0.25 for agent in self.agents}
        self.infos = {agent: {"moves": self.time} for agent in self.agents}
        if self.pays != "rewards":
            self._accumulate_rewards()
        if self.pays == "last":
            self._clear_rewards()
        self.truncations = {agent: agent == "a" and self.time == 4 for agent in self.agents}
        self.terminations = dict.fromkeys(self.agents, self.time == 7)
        self.agent_selection = self.agents[(self.agents.index(me) + 1) % len(self.agents)]
        return self._deads_step_first() if self.time == 4 else None


class Race(pettingzoo.ParallelEnv):
    """The hare leaves after one step, and the tortoise wins after three."""

    metadata = {}  # noqa: RUF012

    def __init__(self):
        self.possible_agents = ["hare", "tortoise"]

    def observation_space(self, agent):
        return spaces.Discrete(4)

    def action_space(self, agent):
        return spaces.Discrete(2 if agent == "hare" else 3)

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, 0), {agent: {"action_mask": np.array([0, 1])} for agent in self.agents}

    def step(self, actions):
        assert list(actions) == self.agents
        assert self.time or set(actions.values()) == {1}
        self.time += 1
        ended = {agent: agent == "hare" or self.time == 3 for agent in actions}
        self.agents = [agent for agent in actions if not ended[agent]]
        rewards = {agent: ended[agent] * (-1 if agent == "hare" else 1) for agent in actions}
        return dict.fromkeys(actions, self.time), rewards, ended, dict.fromkeys(actions, False), {}
