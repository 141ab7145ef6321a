"""Fills any protobuf message at random."""

import random
import string
from typing import Any

from google.protobuf.message import Message

from trialyard.spec.messages import FLOATS, is_map, is_well_known

_DEEPEST = 4


def fill_at_random(message: Message, rng: random.Random, depth: int = 0) -> None:
    """Protobuf types have no bounds, so integers are from 0 to 9 and other numbers from -1 to 1."""
    descriptor: Any = message.DESCRIPTOR
    message.SetInParent()
    if is_well_known(descriptor):
        return
    chosen = [rng.choice(list(oneof.fields)).name for oneof in descriptor.oneofs]
    for field in descriptor.fields:
        if (field.containing_oneof and field.name not in chosen) or (field.message_type and depth >= _DEEPEST):
            continue
        target = getattr(message, field.name)
        for _ in range(rng.randint(0, 3) if field.is_repeated else 1):
            if is_map(field):
                key, value = field.message_type.fields
                if value.message_type:
                    fill_at_random(target[_scalar(key, rng)], rng, depth + 1)
                else:
                    target[_scalar(key, rng)] = _scalar(value, rng)
            elif field.message_type:
                fill_at_random(target.add() if field.is_repeated else target, rng, depth + 1)
            elif field.is_repeated:
                target.append(_scalar(field, rng))
            else:
                setattr(message, field.name, _scalar(field, rng))


def _scalar(field: Any, rng: random.Random) -> Any:
    if field.enum_type:
        meant = [member for member in field.enum_type.values if not member.name.endswith("UNSPECIFIED")]
        return rng.choice(meant or list(field.enum_type.values)).number
    if field.type == field.TYPE_BOOL:
        return rng.random() < 0.5
    if field.type == field.TYPE_BYTES:
        return rng.randbytes(4)
    if field.type == field.TYPE_STRING:
        return "".join(rng.choices(string.ascii_lowercase, k=4))
    return rng.uniform(-1, 1) if field.cpp_type in FLOATS else rng.randrange(10)
