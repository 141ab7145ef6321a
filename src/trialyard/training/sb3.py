"""One seat in many trials, as a Stable-Baselines3 vector environment."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard._util.imports import require

require("stable_baselines3", "sb3")

import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from trialyard.core.seeds import SEED_LIMIT
from trialyard.store.location import Location
from trialyard.training.batch import Batch
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import rendering
from trialyard.training.setup import Others, Setup


class SB3VecEnv(PickledByArguments, VecEnv):  # type: ignore[misc]
    """`num_envs` trials side by side. One that ends is reset at once, and its info has `terminal_observation`."""

    def __init__(
        self,
        target: Any,
        num_envs: int = 1,
        *,
        seat: str | None = None,
        others: Others = (),
        orchestrator: str | None = None,
        store: Location = None,
        inline: bool = True,
        render_mode: str | None = None,
        label: str = "bridge",
        properties: Mapping[str, str] | None = None,
        record: float = 1.0,
        forfeit_reward: float | None = None,
    ) -> None:
        setup = Setup.for_one(
            target, seat, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward, render_mode=render_mode,
        )  # fmt: skip
        self._batch = Batch(setup, num_envs)
        self._trial_seeds = random.Random()
        self.render_mode = render_mode
        super().__init__(num_envs, self._batch.view.observation_space, self._batch.view.action_space)

    @property
    def games(self) -> list[Any]:
        """Each copy's Gymnasium or PettingZoo environment, if that is in this process. Else None for each."""
        return [copy.game for copy in self._batch.copies.all]

    def reset(self) -> Any:
        if self._seeds[0] is not None:
            self._trial_seeds.seed(int(self._seeds[0]))
        self._restart(range(self.num_envs), self._seeds, [options or None for options in self._options])
        self._reset_seeds()
        self._reset_options()
        return self._batch.observations()

    def step_async(self, actions: Any) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        batch = self._batch
        batch.play(self._actions)
        batch.advance()
        seats, infos = batch.seats, [batch.info(index) for index in range(self.num_envs)]
        rewards, dones = [seat.take_reward() for seat in seats], [seat.over for seat in seats]
        for seat, info in zip(seats, infos, strict=True):
            info["TimeLimit.truncated"] = seat.truncated and not seat.terminated
            if seat.over:
                info["terminal_observation"] = batch.view.observe(seat)
        if ended := [index for index, done in enumerate(dones) if done]:
            self._restart(ended, [None] * len(ended), ())
        return batch.observations(), np.array(rewards, np.float32), np.array(dones), infos

    def action_masks(self) -> Any:
        return self._batch.action_masks()

    def get_images(self) -> Sequence[Any]:
        return [rendering(seat, self.render_mode) for seat in self._batch.seats]

    def close(self) -> None:
        self._batch.copies.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """The game's own, except for what the bridge stands in for."""
        return [self._attribute(attr_name, index) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for index in self._get_indices(indices):
            setattr(self._game(attr_name, index), attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        return [method(*arguments, **keywords) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        games = self.games
        return [is_wrapped(games[index], wrapper_class) for index in self._get_indices(indices)]

    def _restart(self, indices: Sequence[int], seeds: Sequence[int | None], options: Sequence[Any]) -> None:
        batch = self._batch
        batch.start(indices, seeds, lambda: self._trial_seeds.randrange(SEED_LIMIT), options)
        for index in indices:
            batch.copies.all[index].episode.advance()
            self.reset_infos[index] = batch.info(index)

    def _attribute(self, name: str, index: int) -> Any:
        if name == "action_masks":
            return lambda: self._batch.view.flags(self._batch.seats[index])
        if name in ("render_mode", "observation_space", "action_space"):
            return getattr(self, name)
        game = self._game(name, index)
        return game.get_wrapper_attr(name) if hasattr(game, "get_wrapper_attr") else getattr(game, name)

    def _game(self, attribute: str, index: int) -> Any:
        if (game := self._batch.copies.all[index].game) is None:
            raise AttributeError(f"'{attribute}' can be reached only in a Gymnasium or PettingZoo game in this process")
        return game
