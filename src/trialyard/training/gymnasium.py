"""Shows one seat of a trial as a Gymnasium environment, or of many trials as a vector environment."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

from trialyard._util.imports import require

require("gymnasium", "gymnasium")

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from gymnasium.vector.utils import batch_space, iterate

from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.store.location import Location
from trialyard.training.batch import Batch
from trialyard.training.copies import AnySeat, Copies
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import SeatView, rendering
from trialyard.training.setup import Others, Setup
from trialyard.training.vector_rewards import VectorRewards
from trialyard.training.vectors.front import VectorFront
from trialyard.training.vectors.given import refuse_settings, vector_in
from trialyard.training.vectors.recorded import RecordedVector

_TERMINATED = attrgetter("terminated")
_TRUNCATED = attrgetter("truncated")


def _draw_seed(generator: np.random.Generator) -> int:
    return int(generator.random() * SEED_LIMIT)  # the number that `integers` would give, in a fraction of its time


class GymnasiumEnv(PickledByArguments, gymnasium.Env[Any, Any]):
    """A Gymnasium environment in which your loop plays one seat of a game. Each episode is a recorded trial.

    It needs the extra `gymnasium`. It can be pickled: the copy has the same arguments, and no episode until it is
    reset.

    Args:
        target: The game: its name, a trial file, `ty.TrialParams`, a Gymnasium or PettingZoo environment, or a function
            that makes one.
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

    Attributes:
        observation_space: The seat's observation space, in Gymnasium's terms.
        action_space: The seat's action space, likewise.
        reward_space: The space of the vector rewards. The bridge has it only if the game has.
        reward_dim: The number of objectives, likewise.
    """

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        target: Any,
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
        (self._name,) = setup.players
        self._view = SeatView(setup.classes[self._name])
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self._view.use_spaces_of(self._copy.adapter, self._name)
        self._vector_rewards = VectorRewards.of(setup.classes[self._name])
        if self._vector_rewards:
            self.reward_space = self._vector_rewards.space
            self.reward_dim = self.reward_space.shape[0]
        self.observation_space = self._view.observation_space
        self.action_space = self._view.action_space
        self.render_mode = render_mode
        self._reported_over = False

    @property
    def trial_id(self) -> str | None:
        """The id of the latest episode's trial, or None before the first. Reading it commits its start or end."""
        return self._copies.trial_id(self._copy)

    @property
    def game(self) -> Any:
        """The Gymnasium or PettingZoo environment behind the bridge, or None unless there is one in this process."""
        return self._copy.game

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Starts a new trial, and waits for the seat's first turn. An unfinished episode is terminated.

        Args:
            seed: The seed of the game and the other actors. By default a Gymnasium or PettingZoo game goes on from its
                last episode, and any other gets a seed that is drawn.
            options: The options for the game's `reset`. By default there are none.

        Returns:
            The first observation, and an info as `step` gives it.

        Raises:
            Error: If the trial fails, or meets an outage.
        """
        super().reset(seed=seed)
        self._copies.start([self._copy], [seed], lambda: _draw_seed(self.np_random), [options])
        self._reported_over = False
        self._copy.episode.advance()
        seat = self._seat
        return self._view.observe(seat), self._view.add_mask(self._copy.info(seat), seat)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Plays an action, and waits for the seat's next turn or the end of its episode.

        Args:
            action: A value in `action_space`.

        Returns:
            The observation, the reward, `terminated`, `truncated` and the info. The reward is all that the seat earned
            until this turn, and is a vector if the game gives one. To the game's own info the bridge adds
            `action_mask`, `rejection` after a rejected move, and `end_reason` and `outcome` at the trial's end.

        Raises:
            InputError: If the action cannot be played, which leaves the episode as it was. Also if the seat forfeits,
                and nothing says what a forfeit earns.
            ContractError: If no episode is running.
            Error: If the trial fails, or meets an outage.
        """
        copy = self._copy
        view = self._view
        episode = copy.episode
        seat = episode.seats[self._name]
        if self._reported_over:
            raise ContractError("the episode is over: call reset")
        self._copies.run(seat.answer, view.answer_for(action))
        episode.advance()
        if episode.is_ordinary:
            return view.ordinary_step(seat)
        self._reported_over = seat.over
        info = view.add_mask(copy.info(seat), seat)
        reward = seat.take_reward() if self._vector_rewards is None else self._vector_rewards.take(seat)
        return view.observe(seat), reward, seat.terminated, seat.truncated, info

    def action_masks(self) -> Any:
        """Returns a boolean array of the actions that are legal now, as `MaskablePPO` takes it.

        All its flags are set if the seat is not asked to act, or the game lists no legal actions.

        Raises:
            InputError: If the action space is not Discrete, MultiDiscrete or MultiBinary.
        """
        return self._view.flags(self._seat)

    def render(self) -> Any:
        """Returns the game as the seat sees it: text for "ansi", an RGB array for "rgb_array", or None with no mode.

        Raises:
            InputError: If the mode is "rgb_array", and the game draws no image for the seat.
        """
        return rendering(self._seat, self.render_mode)

    def close(self) -> None:
        """Terminates an unfinished episode, and closes the game."""
        self._copies.close()

    @property
    def _seat(self) -> AnySeat:
        return self._copy.episode.seats[self._name]


class GymnasiumVectorEnv(PickledByArguments, VectorFront):
    """A Gymnasium vector environment in which your loop plays one seat in each of several trials at once.

    The trials share their streams. A copy whose episode has ended is reset by the next step, which ignores its action.
    It needs the extra `gymnasium`, and can be pickled as `ty.GymnasiumEnv` can.

    Given a Gymnasium vector, it records that vector as it is: the values, the autoreset mode and the other attributes
    are the vector's own. Such episodes cannot be replayed or forked. Of the keywords, only `store`, `label`,
    `properties` and `record` then apply.

    Args:
        target: The game: its name, a trial file, `ty.TrialParams`, a Gymnasium or PettingZoo environment, a Gymnasium
            vector, or a function that makes an environment or a vector.
        num_envs: The number of copies of the game. With more than one, an outside environment must be given by its name
            or as a function that makes one. Leave it out for a vector, or a function that makes a vector.
        seat: The name of the seat to play. The default is the first player's.
        others: The actors that fill the remaining seats, in order. One may be a `ty.Pool`. By default those seats keep
            the game's own actors.
        orchestrator: The HOST:PORT of an orchestrator to run the trials, in place of a store. By default one is
            embedded.
        store: The store's path, or ":memory:" to throw the trials away at the end. The default is TRIALYARD_STORE, or
            else `.trialyard/trials.db`.
        inline: Whether an embedded orchestrator runs the game and its other actors on the thread that steps. The
            default is True, which is faster. With False, a deadline can end a trial in which one of them hangs.
        label: What the bridge's seats are called in results. The default is "bridge".
        properties: Properties to give each trial, by which it can be found. By default it has only the target's.
        record: The share of episodes that are recorded whole, from 0 to 1. The others keep only their results. The
            default is 1.
        forfeit_reward: What a forfeit earns. The default is what the game declares. If neither says, the learner's
            first forfeit raises `ty.InputError`.

    Attributes:
        single_observation_space: The seat's observation space in one copy. `observation_space` is its batched form.
        single_action_space: The seat's action space in one copy. `action_space` is its batched form.
        reward_space: The space of one copy's vector rewards. The bridge has it only if the game has.
        reward_dim: The number of objectives, likewise.
    """

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        target: Any,
        num_envs: int | None = None,
        *,
        seat: str | None = None,
        others: Others = (),
        orchestrator: str | None = None,
        store: Location = None,
        inline: bool = True,
        label: str = "bridge",
        properties: Mapping[str, str] | None = None,
        record: float = 1.0,
        forfeit_reward: float | None = None,
    ) -> None:
        if (vector := vector_in(target, num_envs)) is not None:
            refuse_settings(seat, others=others, orchestrator=orchestrator, inline=inline, forfeit=forfeit_reward)
            self._stand_for(RecordedVector(vector, store=store, label=label, properties=properties, record=record))
            return
        if num_envs is None:
            raise InputError("give num_envs, since the target is not a Gymnasium vector or a function that makes one")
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
        )
        self._batch = Batch(setup, num_envs)
        self.num_envs = num_envs
        self.single_observation_space = self._batch.view.observation_space
        self.single_action_space = self._batch.view.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._over = [False] * num_envs
        if self._batch.vector_rewards:
            self.reward_space = self._batch.vector_rewards.space
            self.reward_dim = self.reward_space.shape[0]

    @property
    def games(self) -> list[Any]:
        """The Gymnasium or PettingZoo environment behind each copy, or None where it has none in this process."""
        if self._given:
            return self._given.games
        return [copy.game for copy in self._batch.copies.all]

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts a new trial in each copy, and waits for the seats' first turns.

        Args:
            seed: A seed for each copy, or one number, to which each copy adds its index. By default there is none.
            options: The options for each game's `reset`. Its key "reset_mask" is for the bridge: a boolean array of the
                copies to reset. The first reset always resets them all.

        Returns:
            The batched observations, and the batched infos.

        Raises:
            InputError: If the number of seeds is not `num_envs`.
            Error: If a trial fails, or meets an outage.
        """
        if self._given:
            return self._given.reset(seed, options)
        options = dict(options or {})
        is_chosen = options.pop("reset_mask", True) | np.full(self.num_envs, not self._batch.has_begun)
        chosen = np.flatnonzero(is_chosen).tolist()
        seeds: list[int | None]
        if isinstance(seed, Sequence):
            seeds = list(seed)
        elif seed is None:
            seeds = [None] * self.num_envs
        else:
            seeds = [int(seed) + index for index in range(self.num_envs)]
        if len(seeds) != self.num_envs:
            raise InputError(f"{len(seeds)} seeds were given for {self.num_envs} environments")
        if seeds[0] is not None:
            super().reset(seed=int(seeds[0]))
        self._batch.start(chosen, [seeds[index] for index in chosen], self._draw_seed, [options or None] * len(chosen))
        for index in chosen:
            self._over[index] = False
        self._batch.advance()
        return self._batch.observations(), self._infos()

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        """Plays an action in each copy, and resets the copies whose episodes ended at the last step.

        Args:
            actions: A batch in `action_space`.

        Returns:
            The batched observations, rewards, terminations, truncations and infos, each as `ty.GymnasiumEnv` gives it
            for one copy. A copy that was reset has its first observation, and a reward of 0.

        Raises:
            InputError: If any action cannot be played. None of them is played then.
            Error: If a trial fails, or meets an outage.
        """
        if self._given:
            return self._given.step(actions)
        batch = self._batch
        batch.play(actions if type(actions) is np.ndarray else iterate(self.action_space, actions), self._over)
        if restarted := [index for index, over in enumerate(self._over) if over]:
            batch.start(restarted, [None] * len(restarted), self._draw_seed)
        batch.advance()
        vectors = batch.vector_rewards.take_all(batch.seats, self._over) if batch.vector_rewards else None
        seats = batch.seats
        rewards = np.array(
            [0.0 if was_over else seat.take_reward() for was_over, seat in zip(self._over, seats, strict=True)]
        )
        terminated = np.fromiter(map(_TERMINATED, seats), bool)
        truncated = np.fromiter(map(_TRUNCATED, seats), bool)
        if restarted:  # a game that ends before the seat's first turn says so at the next step
            terminated[restarted] = False
            truncated[restarted] = False
        self._over = (terminated | truncated).tolist()
        return batch.observations(), rewards if vectors is None else vectors, terminated, truncated, self._infos()

    def action_masks(self) -> Any:
        """Returns a boolean array with a row of legal actions for each copy, as `ty.GymnasiumEnv` gives it."""
        return (self._given or self._batch).action_masks()

    def close_extras(self, **keywords: Any) -> None:
        """Terminates the unfinished episodes, and closes the games. Gymnasium's `close` calls it.

        Args:
            **keywords: The keywords of `close`. Only a vector that was given whole takes them.
        """
        if self._given:
            self._given.close(**keywords)
        else:
            self._batch.copies.close()

    def _draw_seed(self) -> int:
        return _draw_seed(self.np_random)

    def _infos(self) -> dict[str, Any]:
        """Returns the copies' infos in Gymnasium's batched form, where `_KEY` says which copies have each KEY."""
        view = self._batch.view
        seats = self._batch.seats
        by_copy = [copy.info(seat) for copy, seat in zip(self._batch.copies.all, seats, strict=True)]
        infos: dict[str, Any] = {}
        # `_add_info` takes as long as a step, so the masks that every copy has are stacked at once.
        if view.is_discrete and not any("action_mask" in info for info in filter(None, by_copy)):
            infos["action_mask"] = np.concatenate(list(map(view.mask, seats))).reshape(len(seats), -1)
            infos["_action_mask"] = np.ones(len(seats), bool)
        else:
            by_copy = list(map(view.add_mask, by_copy, seats))
        for index, info in enumerate(by_copy):
            if info:
                infos = self._add_info(infos, info, index)
        return infos
