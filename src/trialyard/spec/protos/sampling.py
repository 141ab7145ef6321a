"""Fills any protobuf message at random."""

import random
import re
import string
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import Message

from trialyard import pb
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.messages import FLOATS
from trialyard.spec.protos.to_json import is_map, is_well_known

_DEEPEST = 4
_PLACEHOLDER = re.compile(r"(?i)(^|_)(UNKNOWN|UNSPECIFIED|UNDEFINED|UNSET|INVALID)(_|$)")
_NONE = pb.Bounds()


def fill_at_random(message: Message, rng: random.Random, bounds: Mapping[str, pb.Bounds], depth: int = 0) -> None:
    """Sets a message's fields at random, and one field of each oneof.

    Where the spec gives no bounds, integers are from 0 to 9, other numbers from -1 to 1, and lists have up to 3 items.
    """
    descriptor: Any = message.DESCRIPTOR
    message.SetInParent()
    if is_well_known(descriptor):
        return
    chosen = [rng.choice(list(oneof.fields)).name for oneof in descriptor.oneofs]
    for field in descriptor.fields:
        if (field.containing_oneof and field.name not in chosen) or (field.message_type and depth >= _DEEPEST):
            continue
        target = getattr(message, field.name)
        bound = bounds.get(field.full_name, _NONE)
        if not is_repeated(field):
            count = 1
        elif bound.HasField("length"):
            count = bound.length
        else:
            count = rng.randint(0, 3)
        for _ in range(count):
            if is_map(field):
                key, value = field.message_type.fields
                if value.message_type:
                    fill_at_random(target[_scalar(key, rng)], rng, bounds, depth + 1)
                else:
                    target[_scalar(key, rng)] = _scalar(value, rng)
            elif field.message_type:
                fill_at_random(target.add() if is_repeated(field) else target, rng, bounds, depth + 1)
            elif is_repeated(field):
                target.append(_scalar(field, rng, bound))
            else:
                setattr(message, field.name, _scalar(field, rng, bound))


def _is_placeholder(member: Any) -> bool:
    """Returns whether an enum's value only stands for "not set", going by its name."""
    return bool(member.name.endswith("UNSPECIFIED") or (member.number == 0 and _PLACEHOLDER.search(member.name)))


def _scalar(field: Any, rng: random.Random, bound: pb.Bounds = _NONE) -> Any:
    """Draws one value of a field that is not a message."""
    if field.enum_type:
        meant = [member for member in field.enum_type.values if not _is_placeholder(member)]
        return rng.choice(meant or list(field.enum_type.values)).number
    if field.type == field.TYPE_BOOL:
        return rng.random() < 0.5
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(4)
    if field.type == field.TYPE_STRING:
        return "".join(rng.choices(string.ascii_lowercase, k=4))
    low, high = (-1.0, 1.0) if field.cpp_type in FLOATS else (0.0, 9.0)
    if bound.HasField("min"):
        high = bound.min + high - low  # the range keeps its usual width
        low = bound.min
    if bound.HasField("max"):
        low = min(low, bound.max)
        high = bound.max
    return rng.uniform(low, high) if field.cpp_type in FLOATS else rng.randint(int(low), int(high))
