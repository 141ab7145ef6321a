"""Reads the vector rewards of a seat's transitions."""

from typing import Any

from trialyard import pb
from trialyard.errors import ContractError
from trialyard.record.transitions import Transitions
from trialyard.spec.spaces.data import read_vector


def reward_vector(own: Transitions, place: int, space: Any) -> Any:
    """Returns what a transition earned on each objective, or None if the game gave no vector for it.

    Raises ContractError if the vector does not have the shape of its `space`.
    """
    vector = read_vector(pb.Aids.FromString(own.aids_after(place)))
    if vector is not None and vector.shape != space.low.shape:
        raise ContractError(f"a reward of shape {vector.shape} cannot be in {space}")
    return vector
