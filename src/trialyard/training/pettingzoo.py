"""A trial's seats as a PettingZoo environment."""

import random
import warnings
from collections.abc import Sequence
from typing import Any

from trialyard.extras import require

require("pettingzoo", "pettingzoo")

import pettingzoo

from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.launch.orchestrator import Store
from trialyard.launch.targets import Target
from trialyard.spec.participants import Implementation
from trialyard.training.episode import Episode
from trialyard.training.episodes import EpisodeFactory
from trialyard.training.mapping import SeatMapping, rendering


class _Seats:
    """Each episode is a recorded trial. `seats` defaults to every player's, and `others` fill the rest in order."""

    metadata: dict[str, Any] = {"name": "trialyard", "render_modes": ["ansi", "rgb_array"]}  # noqa: RUF012

    def __init__(
        self,
        target: Target,
        *,
        seats: Sequence[str] | None = None,
        others: Sequence[Implementation] = (),
        orchestrator: str | None = None,
        store: Store = None,
        inline: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self._factory = EpisodeFactory(target, seats, others, orchestrator, store, render_mode, inline)
        self._mappings = {
            name: SeatMapping(self._factory.classes[name], self._factory.params) for name in self._factory.names
        }
        self._seeds = random.Random()
        self._current: Episode | None = None
        self.possible_agents = list(self._factory.names)
        self.agents: list[str] = []
        self.render_mode: Any = render_mode

    @property
    def trial_id(self) -> str | None:
        return self._current.id if self._current else None

    def observation_space(self, agent: str) -> Any:
        return self._mappings[agent].observation_space

    def action_space(self, agent: str) -> Any:
        return self._mappings[agent].action_space

    def observe(self, agent: str) -> Any:
        return self._mappings[agent].observe(self._episode.seats[agent])

    def render(self) -> Any:
        """As the seat that is asked to act sees it."""
        return rendering(self._episode.seats[(self._episode.asked or self.possible_agents)[0]], self.render_mode)

    def close(self) -> None:
        self._factory.close()

    @property
    def _episode(self) -> Episode:
        if self._current is None:
            raise ContractError("call reset first")
        return self._current

    def _begin(self, seed: int | None, options: dict[str, Any] | None) -> None:
        if options:  # PettingZoo's own checks pass some, so this cannot be an error
            warnings.warn("reset's options do not reach the game: set its config instead", stacklevel=3)
        if seed is not None:
            self._seeds.seed(int(seed))
        (self._current,) = self._factory.start(
            [self._seeds.randrange(SEED_LIMIT) if seed is None else int(seed)], [self._current]
        )
        self._current.advance()
        self.agents = list(self.possible_agents)

    def _info(self, agent: str) -> dict[str, Any]:
        info = self._mappings[agent].info(self._episode.seats[agent])
        if "action_mask" in info and agent not in self._episode.asked:
            info["action_mask"][:] = 0
        return info


class AECEnv(_Seats, pettingzoo.AECEnv):  # type: ignore[misc]
    """Seats that are asked at the same tick are selected one after the other."""

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._begin(seed, options)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._refresh(with_rewards=False)

    def step(self, action: Any) -> None:
        if not self.agents:
            raise ContractError("the episode is over: call reset")
        agent = self.agent_selection
        if self._episode.seats[agent].over:
            if action is not None:
                raise InputError(f"'{agent}' has left the game, so its only action is None")
            self.agents.remove(agent)
            del self._cumulative_rewards[agent]
        else:
            self._episode.answer(agent, self._mappings[agent].act(action))
            self._cumulative_rewards[agent] = 0.0
            self._episode.advance()
        self._refresh(with_rewards=True)

    def _refresh(self, *, with_rewards: bool) -> None:
        players = {agent: self._episode.seats[agent] for agent in self.agents}
        left = [agent for agent, player in players.items() if player.over]
        # PettingZoo has no rewards at a reset, so they wait for the first step unless there will be none.
        self.rewards = {
            agent: player.take_reward() if with_rewards or left else 0.0 for agent, player in players.items()
        }
        self._accumulate_rewards()
        self.terminations = {agent: player.terminated for agent, player in players.items()}
        self.truncations = {agent: player.truncated for agent, player in players.items()}
        self.infos = {agent: self._info(agent) for agent in players}
        if players:
            self.agent_selection: str = (left or self._episode.asked)[0]


class ParallelEnv(_Seats, pettingzoo.ParallelEnv):  # type: ignore[misc]
    """In a game of turns, only the actions of agents whose info has `asked` are played."""

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        self._begin(seed, options)
        return {agent: self.observe(agent) for agent in self.agents}, self._infos()

    def step(self, actions: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        episode = self._episode
        if missing := [agent for agent in episode.asked if agent not in actions]:
            raise InputError(f"there is no action for {', '.join(missing)}")
        for agent, action in [(agent, self._mappings[agent].act(actions[agent])) for agent in episode.asked]:
            episode.answer(agent, action)
        episode.advance()
        players = {agent: episode.seats[agent] for agent in self.agents}
        results = (
            {agent: self.observe(agent) for agent in players},
            {agent: player.take_reward() for agent, player in players.items()},
            {agent: player.terminated for agent, player in players.items()},
            {agent: player.truncated for agent, player in players.items()},
            self._infos(),
        )
        self.agents = [agent for agent, player in players.items() if not player.over]
        return results

    def _infos(self) -> dict[str, Any]:
        return {agent: {**self._info(agent), "asked": agent in self._episode.asked} for agent in self.agents}
