"""Turns a game's action mask into a seat's legal actions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from trialyard.errors import ContractError
from trialyard.service.environment import ActionMask

_MOST_LISTED = 10_000


def legal_action_reader(name: str, space: Any) -> Callable[[Any], Any]:
    """Returns the function that turns a seat's mask, or None if the game gave none, into its legal actions.

    That function gives a list for a Discrete space, an `ActionMask` for a MultiDiscrete or MultiBinary one, and None
    where it cannot tell.
    """
    if isinstance(space, spaces.Discrete):
        start = int(space.start)
        count = int(space.n)
        everything = range(start, start + count) if count <= _MOST_LISTED else None
        return lambda mask: everything if mask is None else _allowed(name, mask, start, count)
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        return lambda mask: None if mask is None else ActionMask(_flags(name, space, mask))
    return lambda mask: None


def _allowed(name: str, mask: Any, start: int, count: int) -> list[int]:
    """Returns the Discrete actions that a mask allows."""
    allowed: list[int] = (np.flatnonzero(mask) + start).tolist()
    if allowed and allowed[-1] >= start + count:
        raise ContractError(f"the action mask for '{name}' has {np.size(mask)} flags, and the seat has {count} actions")
    return allowed


def _flags(name: str, space: Any, mask: Any) -> Any:
    """Returns a mask as one flag for each value of each choice, as in MaskablePPO. It reads Gymnasium's forms too."""
    flat = _flatten(mask)
    is_binary = isinstance(space, spaces.MultiBinary)
    size = 2 * int(np.prod(space.shape)) if is_binary else int(space.nvec.sum())
    if is_binary and 2 * flat.size == size:  # Gymnasium's form: 0 and 1 force that value, and 2 leaves it free
        flat = np.stack([flat != 1, flat != 0], axis=1).ravel()
    if flat.size != size:
        raise ContractError(f"the action mask for '{name}' has {flat.size} flags, and {space} needs {size}")
    return flat.astype(bool)


def _flatten(mask: Any) -> Any:
    return np.concatenate([_flatten(part) for part in mask]) if isinstance(mask, tuple | list) else np.ravel(mask)
