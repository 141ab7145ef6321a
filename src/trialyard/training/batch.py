"""One seat in many copies of a game, stepped together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from trialyard.errors import InputError
from trialyard.training.copies import Copies, Options
from trialyard.training.episode import EpisodeSeat
from trialyard.training.seat_view import SeatView
from trialyard.training.setup import Setup


class Batch:
    def __init__(self, setup: Setup, count: int) -> None:
        (self._name,) = setup.players
        self.view = SeatView(setup.classes[self._name])
        self.copies = Copies(setup, count)
        self._seats: list[EpisodeSeat] = []

    @property
    def has_begun(self) -> bool:
        return bool(self._seats)

    @property
    def seats(self) -> list[EpisodeSeat]:
        return self._seats or [copy.episode.seats[self._name] for copy in self.copies.all]  # which raises

    def start(
        self,
        indices: Sequence[int],
        seeds: Sequence[int | None],
        draw_seed: Callable[[], int],
        options: Sequence[Options] = (),
    ) -> None:
        try:
            self.copies.start([self.copies.all[index] for index in indices], seeds, draw_seed, options)
        finally:
            self._seats = [copy.latest.seats[self._name] for copy in self.copies.all if copy.latest]

    def play(self, actions: Any, skipped: Sequence[bool] = ()) -> None:
        """Checks every action before it plays any."""
        seats, answer_for = self.seats, self.view.answer_for
        actions = actions.tolist() if self.view.is_discrete and type(actions) is np.ndarray else list(actions)
        if len(actions) != len(seats):
            raise InputError(f"{len(actions)} actions were given for {len(seats)} environments")
        chosen = zip(seats, actions, skipped or [False] * len(seats), strict=True)
        self.copies.run(answer_all, [(seat, answer_for(action)) for seat, action, skip in chosen if not skip])

    def advance(self) -> None:
        for copy in self.copies.all:
            copy.episode.advance()

    def observations(self) -> Any:
        space, observations = self.view.observation_space, list(map(self.view.observe, self.seats))
        if isinstance(space, spaces.Box) and (stacked := np.array(observations)).dtype == space.dtype:
            return stacked  # several times quicker
        batch: Any = create_empty_array(space, len(observations))
        return concatenate(space, observations, batch)

    def info(self, index: int) -> dict[str, Any]:
        return self.view.add_mask(self.copies.all[index].info(seat := self.seats[index]), seat)

    def action_masks(self) -> Any:
        return np.array([self.view.flags(seat) for seat in self.seats])


def answer_all(answers: list[tuple[EpisodeSeat, Any]]) -> None:
    for seat, answer in answers:
        seat.answer(answer)
