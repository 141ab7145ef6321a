"""One seat of a trial as a Gymnasium environment."""

from collections.abc import Sequence
from typing import Any

from trialyard.extras import require

require("gymnasium", "gymnasium")

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.launch.orchestrator import Store
from trialyard.launch.targets import Target
from trialyard.spec.participants import Implementation
from trialyard.training.episode import Episode, EpisodeSeat
from trialyard.training.episodes import EpisodeFactory
from trialyard.training.mapping import SeatMapping, rendering


class GymnasiumEnv(gymnasium.Env[Any, Any]):
    """Each episode is a recorded trial. `seat` defaults to the first player's, and `others` fill the rest in order."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        target: Target,
        *,
        seat: str | None = None,
        others: Sequence[Implementation] = (),
        orchestrator: str | None = None,
        store: Store = None,
        inline: bool = True,
        render_mode: str | None = None,
    ) -> None:
        self._factory = EpisodeFactory.for_one(target, seat, others, orchestrator, store, render_mode, inline)
        (self._name,) = self._factory.names
        self._mapping = SeatMapping(self._factory.classes[self._name], self._factory.params)
        self.observation_space, self.action_space = self._mapping.observation_space, self._mapping.action_space
        self.render_mode = render_mode
        self._episode: Episode | None = None

    @property
    def trial_id(self) -> str | None:
        return self._episode.id if self._episode else None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        _refuse(options)
        super().reset(seed=seed)
        (self._episode,) = self._factory.start(
            [int(self.np_random.integers(SEED_LIMIT)) if seed is None else seed], [self._episode]
        )
        self._episode.advance()
        self._reported_over = False
        return self._mapping.observe(self._player), self._mapping.info(self._player)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        player = self._player
        if self._reported_over or self._episode is None:
            raise ContractError("the episode is over: call reset")
        self._episode.answer(self._name, self._mapping.act(action))
        self._episode.advance()
        self._reported_over = player.over
        return (
            self._mapping.observe(player),
            player.take_reward(),
            player.terminated,
            player.truncated,
            self._mapping.info(player),
        )

    def action_masks(self) -> Any:
        return _flags(self._mapping, self._player)

    def render(self) -> Any:
        return rendering(self._player, self.render_mode)

    def close(self) -> None:
        self._factory.close()

    @property
    def _player(self) -> EpisodeSeat:
        if self._episode is None:
            raise ContractError("call reset first")
        return self._episode.seats[self._name]


class GymnasiumVectorEnv(VectorEnv):
    """`num_envs` trials side by side, on the same streams. One that ends is reset by the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        target: Target,
        num_envs: int,
        *,
        seat: str | None = None,
        others: Sequence[Implementation] = (),
        orchestrator: str | None = None,
        store: Store = None,
        inline: bool = True,
    ) -> None:
        if num_envs < 1:
            raise InputError(f"num_envs is 1 or more, not {num_envs}")
        self._factory = EpisodeFactory.for_one(target, seat, others, orchestrator, store, None, inline)
        (self._name,) = self._factory.names
        self._mapping = SeatMapping(self._factory.classes[self._name], self._factory.params)
        self.num_envs = num_envs
        self.single_observation_space, self.single_action_space = (
            self._mapping.observation_space,
            self._mapping.action_space,
        )
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._episodes: list[Episode] = []
        self._over: list[bool] = []

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        chosen = np.flatnonzero(options.pop("reset_mask", True) | np.full(self.num_envs, not self._episodes))
        _refuse(options)
        seeds = (
            list(seed)
            if isinstance(seed, Sequence)
            else [None if seed is None else int(seed) + i for i in range(self.num_envs)]
        )
        if len(seeds) != self.num_envs:
            raise InputError(f"{len(seeds)} seeds were given for {self.num_envs} environments")
        if seeds[0] is not None:
            super().reset(seed=int(seeds[0]))
        drawn = [self._draw(1)[0] if (given := seeds[index]) is None else int(given) for index in chosen]
        fresh = self._factory.start(drawn, [self._episodes[index] for index in chosen if self._episodes])
        if not self._episodes:
            self._episodes, self._over = fresh, [False] * self.num_envs
        for index, episode in zip(chosen, fresh, strict=True):
            self._episodes[index], self._over[index] = episode, False
        return self._gather()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if not self._episodes:
            raise ContractError("call reset first")
        chosen = [
            None if over else self._mapping.act(a)
            for over, a in zip(self._over, iterate(self.action_space, actions), strict=True)
        ]
        for episode, action in zip(self._episodes, chosen, strict=True):
            episode.answer(self._name, action)
        if restarted := [index for index, over in enumerate(self._over) if over]:
            fresh = self._factory.start(self._draw(len(restarted)), [self._episodes[index] for index in restarted])
            for index, episode in zip(restarted, fresh, strict=True):
                self._episodes[index] = episode
        observations, infos = self._gather()
        rows = [
            (0.0, False, False) if was_over else (player.take_reward(), player.terminated, player.truncated)
            for was_over, player in zip(self._over, self._seats_now(), strict=True)
        ]
        rewards, terminated, truncated = map(np.array, zip(*rows, strict=True))
        self._over = (terminated | truncated).tolist()
        return observations, rewards, terminated, truncated, infos

    def action_masks(self) -> Any:
        return np.array([_flags(self._mapping, player) for player in self._seats_now()])

    def close_extras(self, **_: Any) -> None:
        self._factory.close()

    def _draw(self, count: int) -> list[int]:
        return [int(seed) for seed in self.np_random.integers(SEED_LIMIT, size=count)]

    def _seats_now(self) -> list[EpisodeSeat]:
        return [episode.seats[self._name] for episode in self._episodes]

    def _gather(self) -> tuple[Any, dict[str, Any]]:
        infos: dict[str, Any] = {}
        for index, episode in enumerate(self._episodes):
            episode.advance()
            infos = self._add_info(infos, self._mapping.info(episode.seats[self._name]), index)
        space = self.single_observation_space
        observations = [self._mapping.observe(player) for player in self._seats_now()]
        batch: Any = create_empty_array(space, self.num_envs)
        return concatenate(space, observations, batch), infos


def _refuse(options: dict[str, Any] | None) -> None:
    if options:
        raise InputError(f"reset's options ({', '.join(options)}) cannot reach the game: set its config instead")


def _flags(mapping: SeatMapping, player: EpisodeSeat) -> Any:
    mask = mapping.mask(player)
    if mask is None:
        raise InputError(f"only a Discrete action space has a mask, and this is {mapping.action_space}")
    return mask.astype(bool)
