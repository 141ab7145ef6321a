"""Shows one seat in many trials as a Stable-Baselines3 vector environment."""

import random
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard._util.imports import require

require("stable_baselines3", "sb3")

import numpy as np
from stable_baselines3.common.env_util import is_wrapped
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import InputError
from trialyard.store.location import Location
from trialyard.training.batch import Batch
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import rendering
from trialyard.training.setup import Others, Setup


class SB3VecEnv(PickledByArguments, VecEnv):  # type: ignore[misc]
    """A Stable-Baselines3 vector environment in which the learner plays one seat in each of several trials at once.

    A copy whose episode ends is reset at once, and its info has `terminal_observation`. It needs the extra `sb3`, and
    can be pickled as `ty.GymnasiumEnv` can.

    Args:
        target: The game: its name, a trial file, `ty.TrialParams`, a Gymnasium or PettingZoo environment, or a function
            that makes one.
        num_envs: The number of copies of the game. The default is 1. With more, an outside environment must be given by
            its name or as a function that makes one.
        seat: The name of the seat to play. The default is the first player's.
        others: The actors that fill the remaining seats, in order. One may be a `ty.Pool`. By default those seats keep
            the game's own actors.
        orchestrator: The HOST:PORT of an orchestrator to run the trials, in place of a store. By default one is
            embedded.
        store: The store's path, or ":memory:" to throw the trials away at the end. The default is TRIALYARD_STORE, or
            else `.trialyard/trials.db`.
        inline: Whether an embedded orchestrator runs the game and its other actors on the thread that steps. The
            default is True, which is faster. With False, a deadline can end a trial in which one of them hangs.
        render_mode: "ansi" to render text, or "rgb_array" to render images. By default nothing is rendered.
        label: What the bridge's seats are called in results. The default is "bridge".
        properties: Properties to give each trial, by which it can be found. By default it has only the target's.
        record: The share of episodes that are recorded whole, from 0 to 1. The others keep only their results. The
            default is 1.
        forfeit_reward: What a forfeit earns. The default is what the game declares. If neither says, the learner's
            first forfeit raises `ty.InputError`.
    """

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
            target,
            seat,
            others=others,
            orchestrator=orchestrator,
            store=store,
            inline=inline,
            label=label,
            properties=properties,
            record=record,
            forfeit_reward=forfeit_reward,
            render_mode=render_mode,
        )
        self._batch = Batch(setup, num_envs)
        self._trial_seeds = random.Random()
        self.render_mode = render_mode
        super().__init__(num_envs, self._batch.view.observation_space, self._batch.view.action_space)

    @property
    def games(self) -> list[Any]:
        """Each copy's Gymnasium or PettingZoo environment, or None for each unless there is one in this process."""
        return [copy.game for copy in self._batch.copies.all]

    def reset(self) -> Any:
        """Starts a new trial in each copy, with what `seed` and `set_options` have set since the last reset.

        Returns:
            The batched observations. The infos are in `reset_infos`.

        Raises:
            Error: If a trial fails, or meets an outage.
        """
        if self._seeds[0] is not None:
            self._trial_seeds.seed(int(self._seeds[0]))
        self._restart(range(self.num_envs), self._seeds, [options or None for options in self._options])
        self._reset_seeds()
        self._reset_options()
        return self._batch.observations()

    def step_async(self, actions: Any) -> None:
        """Keeps the actions for `step_wait` to play.

        Args:
            actions: An action for each copy.
        """
        self._actions = actions

    def step_wait(self) -> Any:
        """Plays the actions that `step_async` was given, and resets each copy whose episode ends.

        Returns:
            The batched observations, rewards and done flags, and a list of infos. Each info has `TimeLimit.truncated`,
            beside what `ty.GymnasiumEnv` gives.

        Raises:
            InputError: If any action cannot be played. None of them is played then.
            Error: If a trial fails, or meets an outage.
        """
        batch = self._batch
        batch.play(self._actions)
        batch.advance()
        seats = batch.seats
        infos = [batch.info(index) for index in range(self.num_envs)]
        rewards = self._numbers() if batch.vector_rewards else [seat.take_reward() for seat in seats]
        dones = [seat.over for seat in seats]
        for seat, info in zip(seats, infos, strict=True):
            info["TimeLimit.truncated"] = seat.truncated and not seat.terminated
            if seat.over:
                info["terminal_observation"] = batch.view.observe(seat)
        if ended := [index for index, done in enumerate(dones) if done]:
            self._restart(ended, [None] * len(ended), ())
        return batch.observations(), np.array(rewards, np.float32), np.array(dones), infos

    def action_masks(self) -> Any:
        """Returns a boolean array with a row of legal actions for each copy, as `ty.GymnasiumEnv` gives it."""
        return self._batch.action_masks()

    def get_images(self) -> Sequence[Any]:
        """Returns each copy's game as its seat sees it, in the form that `render_mode` names."""
        return [rendering(seat, self.render_mode) for seat in self._batch.seats]

    def close(self) -> None:
        """Terminates the unfinished episodes, and closes the games."""
        self._batch.copies.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """Returns an attribute of each chosen copy's game.

        The bridge stands in for `action_masks`, `render_mode`, `observation_space` and `action_space`.

        Args:
            attr_name: The attribute's name.
            indices: The index of a copy, or of several. The default is all of them.

        Raises:
            AttributeError: If the game lacks it, or is no Gymnasium or PettingZoo game in this process.
        """
        return [self._attribute(attr_name, index) for index in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Sets an attribute of each chosen copy's game.

        Args:
            attr_name: The attribute's name.
            value: Its new value.
            indices: The index of a copy, or of several. The default is all of them.

        Raises:
            AttributeError: If the game is no Gymnasium or PettingZoo game in this process.
        """
        for index in self._get_indices(indices):
            setattr(self._game(attr_name, index), attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        """Calls a method of each chosen copy's game, which is found as by `get_attr`.

        Args:
            method_name: The method's name.
            *arguments: Its positional arguments.
            indices: The index of a copy, or of several. The default is all of them.
            **keywords: Its keyword arguments.

        Returns:
            The result of each call.
        """
        return [method(*arguments, **keywords) for method in self.get_attr(method_name, indices)]

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        """Returns whether each chosen copy's game has a Gymnasium wrapper.

        Args:
            wrapper_class: The wrapper's class.
            indices: The index of a copy, or of several. The default is all of them.
        """
        games = self.games
        return [is_wrapped(games[index], wrapper_class) for index in self._get_indices(indices)]

    def _numbers(self) -> Any:
        """Returns the rewards of a game with a reward space, which a wrapper must have turned into numbers."""
        assert self._batch.vector_rewards
        rewards = self._batch.vector_rewards.take_all(self._batch.seats, [False] * self.num_envs)
        if rewards.ndim > 1:
            raise InputError(
                "the game's rewards are vectors, and Stable-Baselines3 takes only numbers: "
                "wrap the game in MO-Gymnasium's LinearReward"
            )
        return rewards

    def _restart(self, indices: Sequence[int], seeds: Sequence[int | None], options: Sequence[Any]) -> None:
        """Starts a new trial in the copies at these indices, and keeps their first infos in `reset_infos`."""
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
        """Returns a copy's game. Raises AttributeError, which names `attribute`, if it is not in this process."""
        if (game := self._batch.copies.all[index].game) is None:
            raise AttributeError(f"'{attribute}' can be reached only in a Gymnasium or PettingZoo game in this process")
        return game
