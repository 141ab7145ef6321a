"""Checks and copies a vector's batches of rewards, which are numbers or, with a reward space, may be vectors."""

import math
from typing import Any

import numpy as np

from trialyard.errors import ContractError, brief
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.games.adapters.vector_rewards import Objectives
from trialyard.service.encoding import to_reward
from trialyard.spec.spaces.arrays import can_send
from trialyard.training.vectors.values import as_array, objects


def pack_rewards(rewards: Any, count: int, objectives: Objectives | None) -> tuple[Any, Any]:
    """Returns new arrays of the rewards of `count` copies: their numbers, and their vectors or None.

    The number for a vector is its sum. Raises ContractError, naming a copy whose reward is wrong.
    """
    try:
        array = as_array(rewards)
    except ValueError:  # the copies' rewards differ in shape
        array = objects(rewards)
    if array.shape[:1] != (count,):
        raise ContractError(f"the rewards for '{SEAT}': {brief(rewards)} is not a batch of {count} rewards")
    if objectives:
        return _by_objective(array, objectives)
    if array.size != count:
        raise ContractError(
            f"the rewards for '{SEAT}' have the shape {array.shape}, and not a number for each copy. The vector has no "
            "reward_space of arrays, with which it may give vector rewards, as MO-Gymnasium's MOSyncVectorEnv does"
        )
    return _numbers(array), None


def _by_objective(array: Any, objectives: Objectives) -> tuple[Any, Any]:
    """Returns the numbers and the vectors of a vector that has a reward space.

    Of a batch that is plainly right, `objectives` reads only one reward, by which it knows which kind the game gives.
    """
    if array.ndim == 1 and array.dtype != object:  # a wrapper has weighed the objectives
        numbers = _numbers(array)
        copy = int(np.argmax(numbers != 0))
        objectives.read(float(numbers[copy]), copy)
        return numbers, None
    if array.shape[1:] == objectives.space.shape and can_send(array.dtype):
        with np.errstate(invalid="ignore", over="ignore"):
            # Only in this order of memory does NumPy add each row up as it does a lone vector, to the last bit.
            sums = np.ascontiguousarray(array, np.float64).reshape(len(array), -1).sum(axis=1)
        if np.isfinite(sums).all():
            objectives.read(array[0], 0)
            return sums, array.copy()
    return _copy_by_copy(array, objectives)


def _copy_by_copy(array: Any, objectives: Objectives) -> tuple[Any, Any]:
    """Returns the numbers and the vectors of any other batch, such as one with 0 for a copy that was reset."""
    numbers = np.zeros(len(array))
    vectors = {}
    for copy, reward in enumerate(array.tolist()):
        is_vector = isinstance(reward, list | tuple) or np.ndim(reward) > 0
        number, vector = objectives.read(reward if is_vector else _number(reward, copy), copy)
        numbers[copy] = _number(number, copy)  # a sum may overflow
        if vector is not None:
            vectors[copy] = vector
    if not vectors:
        return numbers, None
    zeros = np.zeros_like(next(iter(vectors.values())))
    return numbers, np.array([vectors.get(copy, zeros) for copy in range(len(array))])


def _numbers(array: Any) -> Any:
    """Returns a new array of a batch with one item for each copy. Raises ContractError unless each is finite."""
    count = len(array)
    if array.dtype.kind in "biuf":
        packed = array.astype(np.float64).reshape(count)
        if np.count_nonzero(np.isfinite(packed)) == count:
            return packed
    return np.array([_number(reward, copy) for copy, reward in enumerate(array.reshape(count).tolist())])


def _number(value: Any, copy: int) -> float:
    try:
        reward = to_reward(SEAT, value)
    except (ContractError, TypeError):  # a complex number has `__float__`, which raises
        reward = math.nan
    if not math.isfinite(reward):
        raise ContractError(f"the reward for '{SEAT}' in copy {copy} must be a finite number, not {brief(value)}")
    return reward
