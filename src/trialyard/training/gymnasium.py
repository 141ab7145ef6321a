"""One seat of a trial as a Gymnasium environment."""

from collections.abc import Mapping, Sequence
from typing import Any

from trialyard._util.imports import require

require("gymnasium", "gymnasium")

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space, iterate

from trialyard.core.seeds import SEED_LIMIT
from trialyard.errors import ContractError, InputError
from trialyard.store.location import Location
from trialyard.training.batch import Batch
from trialyard.training.copies import Copies
from trialyard.training.episode import EpisodeSeat
from trialyard.training.pickling import PickledByArguments
from trialyard.training.seat_view import SeatView, rendering
from trialyard.training.setup import Others, Setup


class GymnasiumEnv(PickledByArguments, gymnasium.Env[Any, Any]):
    """Each episode is a recorded trial. `seat` defaults to the first player's, and `others` fill the rest in order."""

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
            target, seat, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward, render_mode=render_mode,
        )  # fmt: skip
        (self._name,) = setup.players
        self._view = SeatView(setup.classes[self._name])
        self._copies = Copies(setup, 1)
        (self._copy,) = self._copies.all
        self.observation_space, self.action_space = self._view.observation_space, self._view.action_space
        self.render_mode = render_mode
        self._reported_over = False

    @property
    def trial_id(self) -> str | None:
        return self._copies.trial_id(self._copy)

    @property
    def game(self) -> Any:
        """The Gymnasium or PettingZoo environment behind it, if that is in this process. Else None."""
        return self._copy.game

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._copies.start([self._copy], [seed], lambda: int(self.np_random.integers(SEED_LIMIT)), [options])
        self._reported_over = False
        self._copy.episode.advance()
        return self._view.observe(seat := self._seat), self._view.add_mask(self._copy.info(seat), seat)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        copy, view = self._copy, self._view
        seat = (episode := copy.episode).seats[self._name]
        if self._reported_over:
            raise ContractError("the episode is over: call reset")
        self._copies.run(seat.answer, view.answer_for(action))
        episode.advance()
        self._reported_over = seat.over
        info = view.add_mask(copy.info(seat), seat)
        return view.observe(seat), seat.take_reward(), seat.terminated, seat.truncated, info

    def action_masks(self) -> Any:
        return self._view.flags(self._seat)

    def render(self) -> Any:
        return rendering(self._seat, self.render_mode)

    def close(self) -> None:
        self._copies.close()

    @property
    def _seat(self) -> EpisodeSeat:
        return self._copy.episode.seats[self._name]


class GymnasiumVectorEnv(PickledByArguments, VectorEnv):
    """`num_envs` trials side by side, on the same streams. One that ends is reset by the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012

    def __init__(
        self,
        target: Any,
        num_envs: int,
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
        setup = Setup.for_one(
            target, seat, others=others, orchestrator=orchestrator, store=store, inline=inline, label=label,
            properties=properties, record=record, forfeit_reward=forfeit_reward,
        )  # fmt: skip
        self._batch = Batch(setup, num_envs)
        self.num_envs = num_envs
        self.single_observation_space = self._batch.view.observation_space
        self.single_action_space = self._batch.view.action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._over = [False] * num_envs

    @property
    def games(self) -> list[Any]:
        """Each copy's Gymnasium or PettingZoo environment, if that is in this process. Else None for each."""
        return [copy.game for copy in self._batch.copies.all]

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        is_chosen = options.pop("reset_mask", True) | np.full(self.num_envs, not self._batch.has_begun)
        chosen = np.flatnonzero(is_chosen).tolist()
        seeds = (
            list(seed)
            if isinstance(seed, Sequence)
            else [None if seed is None else int(seed) + i for i in range(self.num_envs)]
        )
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
        batch = self._batch
        batch.play(actions if type(actions) is np.ndarray else iterate(self.action_space, actions), self._over)
        if restarted := [index for index, over in enumerate(self._over) if over]:
            batch.start(restarted, [None] * len(restarted), self._draw_seed)
        batch.advance()
        rows = [
            (0.0, False, False) if was_over else (seat.take_reward(), seat.terminated, seat.truncated)
            for was_over, seat in zip(self._over, batch.seats, strict=True)
        ]
        rewards, terminated, truncated = map(np.array, zip(*rows, strict=True))
        self._over = (terminated | truncated).tolist()
        return batch.observations(), rewards, terminated, truncated, self._infos()

    def action_masks(self) -> Any:
        return self._batch.action_masks()

    def close_extras(self, **_: Any) -> None:
        self._batch.copies.close()

    def _draw_seed(self) -> int:
        return int(self.np_random.integers(SEED_LIMIT))

    def _infos(self) -> dict[str, Any]:
        view, seats, infos = self._batch.view, self._batch.seats, dict[str, Any]()
        owns = [copy.info(seat) for copy, seat in zip(self._batch.copies.all, seats, strict=True)]
        # `_add_info` takes as long as a step, so the masks that every copy has are stacked at once.
        if view.is_discrete and not any("action_mask" in own for own in owns):
            infos.update(action_mask=np.array(list(map(view.mask, seats))), _action_mask=np.ones(len(seats), bool))
        else:
            owns = list(map(view.add_mask, owns, seats))
        for index, own in enumerate(owns):
            if own:
                infos = self._add_info(infos, own, index)
        return infos
