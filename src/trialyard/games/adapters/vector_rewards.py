"""Checks the rewards of a game that declares a `reward_space`, as those of MO-Gymnasium and MOMAland do."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from trialyard.errors import ContractError, brief
from trialyard.service.encoding import to_reward
from trialyard.spec.spaces.arrays import can_send


class Objectives:
    """The reward space of one seat.

    A wrapper such as LinearReward turns the vectors into numbers, and leaves the space declared. So only the rewards
    themselves tell which of the two the game gives.
    """

    def __init__(self, name: str, space: Any) -> None:
        self.space = space
        self._name = name
        self._has_given_vector = False
        self._has_given_number = False

    def read(self, reward: Any, copy: int | None = None) -> tuple[float, Any]:
        """Returns a reward as a number, and as a new array or None. The number for a vector is its sum.

        Raises ContractError for a vector that cannot be in the space, and if the game gives both vectors and numbers.
        The error names the `copy`, for a game that is one of a Gymnasium vector's.
        """
        if isinstance(reward, list | tuple) or len(getattr(reward, "shape", ())) > 0:
            vector = self._checked(reward, copy)
            self._has_given_vector = True
            number = float(vector.sum(dtype=np.float64))
        else:
            vector = None
            number = to_reward(self._name, reward)
            self._has_given_number |= bool(number)  # many a game writes 0 for a vector of zeros
        if self._has_given_number and self._has_given_vector:
            raise self._refusal(reward, copy, "the game gives both vectors and numbers")
        return number, vector

    def _checked(self, reward: Any, copy: int | None) -> Any:
        try:
            vector = np.array(reward)
        except (TypeError, ValueError):
            vector = None
        if vector is None or vector.shape != self.space.shape or not can_send(vector.dtype):
            raise self._refusal(reward, copy, f"expected numbers of shape {self.space.shape}")
        if not all(map(math.isfinite, vector.ravel().tolist())):
            raise self._refusal(reward, copy, "it holds a number that is not finite")
        return vector

    def _refusal(self, reward: Any, copy: int | None, why: str) -> ContractError:
        whose = f"'{self._name}'" if copy is None else f"'{self._name}' in copy {copy}"
        return ContractError(f"the reward for {whose}: {brief(reward)} cannot be in {self.space}: {why}")


def objectives_in(declared: dict[str, Any]) -> dict[str, Objectives]:
    """Returns the objectives of each seat whose reward space is one of arrays. Other libraries use the name too."""
    arrays = spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary
    return {
        name: Objectives(name, space) for name, space in declared.items() if isinstance(space, arrays) and space.shape
    }
