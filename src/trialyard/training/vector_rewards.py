"""Gives a training loop the vector rewards of a game that has a reward space."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from trialyard import pb
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.spec.spaces.data import read_vector
from trialyard.spec.spec import ActorClass
from trialyard.training.copies import AnySeat
from trialyard.training.mapping import gymnasium_space


class VectorRewards:
    """Takes the rewards of one seat, in any number of copies of a game.

    A seat's vector comes in the aids of its turn. A game whose wrapper has turned the vectors into numbers sends none.
    """

    def __init__(self, space: ValueSpace) -> None:
        self.space = gymnasium_space(space)
        self._last: Any = None  # a vector that the game has given
        self._taken: dict[Hashable, tuple[AnySeat, int]] = {}  # by copy: the seat and the tick of the last turn taken

    @classmethod
    def of(cls, actor_class: ActorClass) -> "VectorRewards | None":
        """Returns the taker for the seats of an actor class, or None if their game has no reward space."""
        space = actor_class.reward_space
        return cls(space) if isinstance(space, ValueSpace) else None

    def take(self, seat: AnySeat, copy: Hashable = 0) -> Any:
        """Returns what a seat has earned since this was last called, in the form that the game gives."""
        number = seat.take_reward()
        turn = seat, seat.tick
        if self._taken.get(copy) != turn:
            vector = self._vector_of(seat)
            if vector is not None:
                self._taken[copy] = turn
                return vector
        return number if self._last is None else np.zeros_like(self._last)

    def nothing(self, seat: AnySeat) -> Any:
        """Returns a reward of zero, in the form that the game gives as far as this seat's turns have shown."""
        self._vector_of(seat)
        return 0.0 if self._last is None else np.zeros_like(self._last)

    def take_all(self, seats: Sequence[AnySeat], restarted: Sequence[bool]) -> Any:
        """Returns an array with a row for each copy's reward. A copy that has just been reset has earned nothing."""
        rewards = [0.0 if restarted[copy] else self.take(seat, copy) for copy, seat in enumerate(seats)]
        if self._last is None:
            return np.array(rewards)
        return np.array([np.zeros_like(self._last) if type(reward) is float else reward for reward in rewards])

    def _vector_of(self, seat: AnySeat) -> Any:
        vector = read_vector(pb.Aids.FromString(seat.aids))
        if vector is not None:
            self._last = vector
        return vector
