"""Small games with vector rewards, in the forms of MO-Gymnasium and of MOMAland."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces

SPACE = spaces.Box(-9, 9, (2,), np.float32)


class Paid(gymnasium.Env):
    """Gives these rewards, one at each step."""

    observation_space = action_space = spaces.Discrete(9)

    def __init__(self, rewards, reward_space=SPACE):
        self.rewards = rewards
        if reward_space:
            self.reward_space = reward_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        return self.steps, self.rewards[self.steps - 1], self.steps == len(self.rewards), False, {}


def forwards():
    return Paid([np.array([1, 2], np.float32)] * 2)


def backwards():
    return Paid([np.array([2, 1], np.float32)] * 2)


class _Agents:
    metadata = {"name": "shares"}  # noqa: RUF012
    possible_agents = ("a", "b", "c")
    render_mode = None

    def observation_space(self, agent):
        return Paid.observation_space

    def action_space(self, agent):
        return Paid.action_space

    def reward_space(self, agent):
        return SPACE


class Shares(_Agents, pettingzoo.ParallelEnv):
    """Each agent earns its own action, and loses the sum of all. `a` leaves after two of the three steps."""

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.steps = 0
        return dict.fromkeys(self.agents, 0), {agent: {} for agent in self.agents}

    def step(self, actions):
        self.steps += 1
        rewards = {agent: np.array([own, -sum(actions.values())], np.float32) for agent, own in actions.items()}
        over = {agent: self.steps == (2 if agent == "a" else 3) for agent in actions}
        self.agents = [agent for agent in actions if not over[agent]]
        infos = {agent: {} for agent in actions}
        return dict.fromkeys(actions, self.steps), rewards, over, dict.fromkeys(actions, False), infos


class Turns(_Agents, pettingzoo.AECEnv):
    """For six moves, the mover earns its action on the first objective, and the others lose 1 on the second."""

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        self.agent_selection = "a"
        self.steps = 0
        self.rewards = {agent: np.zeros(2, np.float32) for agent in self.agents}
        self._cumulative_rewards = {agent: np.zeros(2, np.float32) for agent in self.agents}
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos = {agent: {} for agent in self.agents}

    def observe(self, agent):
        return self.steps

    def step(self, action):
        mover = self.agent_selection
        if self.terminations[mover]:
            return self._was_dead_step(action)
        self.steps += 1
        self._cumulative_rewards[mover] = np.zeros(2, np.float32)
        self.rewards = {one: np.array([action, 0] if one == mover else [0, -1], np.float32) for one in self.agents}
        self._accumulate_rewards()
        self.terminations = dict.fromkeys(self.agents, self.steps == 6)
        self.agent_selection = self.agents[self.steps % 3]
        return None
