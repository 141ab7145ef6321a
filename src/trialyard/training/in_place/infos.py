"""Encodes the infos of a game with one seat, and remembers those that may come again."""

from typing import Any

import numpy as np

from trialyard.service.step_encoder import StepEncoder

_MOST_REMEMBERED = 256  # a game with more infos than this seldom repeats one, so none is looked up from then on
_LONGEST_REMEMBERED = 1024  # bytes


class LoneInfos:
    """Encodes one seat's infos, and a repeated one only once.

    A game such as Taxi gives the same few again and again, and to encode one takes as long as its step.
    """

    def __init__(self, encoder: StepEncoder, name: str) -> None:
        self._encoder = encoder
        self._name = name
        self._known: dict[object, bytes] = {}

    def encode(self, info: Any) -> bytes:
        """Returns an info as a serialised `pb.Aids`. Raises ContractError if it cannot be sent."""
        key = _key_of(info) if len(self._known) < _MOST_REMEMBERED else None
        encoded = self._known.get(key)
        if encoded is None:
            encoded = self._encoder.encode_infos({self._name: info}, 1)[0]
            if key is not None and len(encoded) <= _LONGEST_REMEMBERED:
                self._known[key] = encoded
        return encoded


def _key_of(info: Any) -> object:
    """Returns a key that two flat infos share only if they are encoded alike, or None for any other info."""
    if type(info) is not dict:
        return None
    key: list[object] = []
    for name, value in info.items():
        kind = type(value)
        if type(name) is not str:
            return None
        if kind is float:
            key += (name, kind, value.hex())  # since 0.0 equals -0.0
        elif kind is int or kind is bool or kind is str:
            key += (name, kind, value)
        elif (kind is np.ndarray or isinstance(value, np.generic)) and value.nbytes <= _LONGEST_REMEMBERED:
            key += (name, kind, value.dtype, value.shape, value.tobytes())
        else:
            return None
    return tuple(key)
