"""Converts users' text, JSON values, rewards and legal actions to the forms that the wire takes."""

import functools
import json
import math
from typing import Any

from trialyard import pb
from trialyard.errors import ContractError, brief

_MOST_CACHED_BYTES = 1024


def _plain(value: Any) -> Any:
    """Returns an array as plain lists and numbers, for the JSON encoder."""
    if hasattr(value, "tolist"):  # NumPy's and PyTorch's values
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")


_encode_json = json.JSONEncoder(allow_nan=False, default=_plain).encode


def to_json(value: Any, what: str) -> str:
    """Returns a value as JSON text, or raises a ContractError that calls the value `what`."""
    try:
        return _encode_json(value)
    except (TypeError, ValueError) as error:
        raise ContractError(f"{what} cannot be written as JSON: {error}") from None


def to_reward(name: str, value: Any) -> float:
    """Returns a seat's reward as a float, or raises ContractError. An array of one number counts as that number."""
    if type(value) is int or type(value) is float:
        return float(value)
    holds_one_number = hasattr(value, "item") and math.prod(getattr(value, "shape", ())) == 1
    number = value.item() if holds_one_number else value
    if hasattr(number, "__float__") and not hasattr(number, "__len__"):
        return float(number)
    problem = f"the reward for '{name}' must be a number, not {type(value).__name__}: {brief(value)}"
    if hasattr(value, "shape") or isinstance(value, list | tuple):
        problem += ". It has no reward_space, with which a Gymnasium or PettingZoo game may give vectors"
    raise ContractError(problem)


def pack_legal_actions(payloads: tuple[bytes, ...]) -> bytes:
    """Returns encoded actions as a serialised `pb.Aids`.

    Most games list the same few sets again and again, so small ones are cached.
    """
    is_small = sum(map(len, payloads)) + len(payloads) <= _MOST_CACHED_BYTES
    return _pack(payloads) if is_small else _pack.__wrapped__(payloads)


@functools.lru_cache(maxsize=2048)
def _pack(payloads: tuple[bytes, ...]) -> bytes:
    aids = pb.Aids()
    aids.legal_actions.SetInParent()
    aids.legal_actions.payloads.extend(payloads)
    return aids.SerializeToString()


def unpack_legal_actions(aids: bytes) -> list[bytes] | None:
    """Returns the encoded legal actions in a serialised `pb.Aids`, or None if it lists none.

    The list may be cached and shared, so do not change it.
    """
    return _unpack(aids) if len(aids) <= _MOST_CACHED_BYTES else _unpack.__wrapped__(aids)


@functools.lru_cache(maxsize=2048)
def _unpack(serialised: bytes) -> list[bytes] | None:
    aids = pb.Aids.FromString(serialised)
    return aids.legal_actions.payloads[:] if aids.HasField("legal_actions") else None


def wire_text(text: object) -> str:
    """Returns a value as text that protobuf accepts, which refuses the lone surrogates that a string may hold."""
    if type(text) is str and text.isascii():
        return text
    return str(text).encode(errors="backslashreplace").decode()
