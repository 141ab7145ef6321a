"""Notices that an actor keeps something from turn to turn, which a new instance in its seat would not have."""

import logging
import random
from collections import deque
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

from trialyard.service.actor import Seat

# A snapshot is taken for each answer, so it looks at only so many objects, the outermost first.
_MOST_OBJECTS = 48
_MOST_ITEMS = 12  # of each container
_MOST_ARRAY_BYTES = 4096
_ATOMS = {str, bytes, int, float, bool, type(None)}
# What these hold is no memory of a game. A generator's draws are only chance.
_OPAQUE = (type, ModuleType, FunctionType, MethodType, Seat, random.Random, logging.Logger)


def snapshot(actor: object, seat: Seat) -> list[object]:
    """Returns an outline of what an actor holds on itself and in `seat.state`, which changes as it learns."""
    outline: list[object] = []
    objects: list[Any] = [seat.state] if actor is None else [seat.state, actor]
    for value in objects:  # breadth first: `_add` appends to this list
        kind = type(value)
        if kind in _ATOMS:
            outline.append(value)
        elif isinstance(value, dict | list | tuple | set | deque):
            outline.append(len(value))
            members = islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
            _add(list(members), outline, objects)
        elif kind.__name__ == "ndarray":
            outline.append(value.tobytes() if value.nbytes <= _MOST_ARRAY_BYTES else id(value))
        elif isinstance(value, _OPAQUE):
            outline.append(id(value))
        elif attributes := _attributes_of(value):
            outline += id(value), len(attributes)
            _add(attributes, outline, objects)
        else:
            outline.append(id(value))
    return outline


def _add(members: list[Any], outline: list[object], objects: list[Any]) -> None:
    """Puts the plain members in the outline, and queues the others in `objects` while there is room."""
    for member in members:
        if type(member) in _ATOMS:
            outline.append(member)
        elif len(objects) < _MOST_OBJECTS:
            objects.append(member)


def _attributes_of(value: object) -> list[Any]:
    slots = getattr(type(value), "__slots__", ())
    named = [getattr(value, name, None) for name in slots] if type(slots) is tuple else []
    return [*getattr(value, "__dict__", {}).values(), *named]
