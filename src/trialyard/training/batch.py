"""Steps one seat in many copies of a game together, for the vector bridges."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from trialyard.errors import InputError, StoreError
from trialyard.training.copies import AnySeat, Copies, Options
from trialyard.training.in_place.episodes import InPlaceEpisode
from trialyard.training.seat_view import SeatView
from trialyard.training.setup import Setup
from trialyard.training.vector_rewards import VectorRewards


class Batch:
    """The same seat in `count` copies of a game, whose actions and observations come in batches."""

    def __init__(self, setup: Setup, count: int) -> None:
        (self._name,) = setup.players
        self.view = SeatView(setup.classes[self._name])
        self.copies = Copies(setup, count)
        self.view.use_spaces_of(self.copies.all[0].adapter, self._name)
        self.vector_rewards = VectorRewards.of(setup.classes[self._name])
        self._seats: list[AnySeat] = []

    @property
    def has_begun(self) -> bool:
        """Whether any episode has been started."""
        return bool(self._seats)

    @property
    def seats(self) -> list[AnySeat]:
        """The seat in each copy's episode. Before the first reset, `copy.episode` raises ContractError here."""
        return self._seats or [copy.episode.seats[self._name] for copy in self.copies.all]

    def start(
        self,
        indices: Sequence[int],
        seeds: Sequence[int | None],
        draw_seed: Callable[[], int],
        options: Sequence[Options] = (),
    ) -> None:
        """Starts a new episode in the copies at these indices, as `Copies.start` does."""
        copies = self.copies.all
        try:
            self.copies.start([copies[index] for index in indices], seeds, draw_seed, options)
        finally:
            if len(self._seats) < len(copies):
                self._seats = [copy.latest.seats[self._name] for copy in copies if copy.latest]
            else:
                for index in indices:
                    self._seats[index] = copies[index].episode.seats[self._name]

    def play(self, actions: Any, skipped: Sequence[bool] = ()) -> None:
        """Sends each copy's action, except where `skipped` is true. It checks every action before it plays any."""
        seats = self.seats
        answer_for = self.view.answer_for
        actions = actions.tolist() if self.view.is_discrete and type(actions) is np.ndarray else list(actions)
        if len(actions) != len(seats):
            raise InputError(f"{len(actions)} actions were given for {len(seats)} environments")
        if True in skipped:
            is_played = [not skip for skip in skipped]
            seats = list(compress(seats, is_played))
            actions = compress(actions, is_played)
        self.copies.run(answer_all, zip(seats, list(map(answer_for, actions)), strict=True))

    def advance(self) -> None:
        """Waits until each copy's seat is asked to act, or is over."""
        try:
            for copy in self.copies.all:
                (copy.latest or copy.episode).advance()
        except (KeyboardInterrupt, StoreError) as error:
            for copy in self.copies.all:  # some have been stepped, and others have not
                if isinstance(copy.latest, InPlaceEpisode):
                    copy.latest.interrupt(error)
            raise

    def observations(self) -> Any:
        """Returns the copies' observations, batched as Gymnasium's vector environments have them."""
        space = self.view.observation_space
        if self.copies.is_in_place and isinstance(space, spaces.Box):
            seats: list[Any] = self.seats
            stacked = seats[0].seat.observation_space.decode_stacked([seat.payload for seat in seats])
            if stacked.dtype == space.dtype:
                return stacked
        observations = list(map(self.view.observe, self.seats))
        if isinstance(space, spaces.Box):
            stacked = np.array(observations)  # several times quicker than `concatenate`
            if stacked.dtype == space.dtype:
                return stacked
        batch: Any = create_empty_array(space, len(observations))
        return concatenate(space, observations, batch)

    def info(self, index: int) -> dict[str, Any]:
        """Returns one copy's info, with its action mask."""
        seat = self.seats[index]
        return self.view.add_mask(self.copies.all[index].info(seat), seat)

    def action_masks(self) -> Any:
        return np.array([self.view.flags(seat) for seat in self.seats])


def answer_all(answers: Iterable[tuple[AnySeat, Any]]) -> None:
    """Sends each seat's answer. As one function, it lets a `BatchActor` get all the next turns at once."""
    for seat, answer in answers:
        seat.answer(answer)
