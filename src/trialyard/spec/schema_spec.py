"""Makes the spec of a game that has no .proto file: its observations and actions are strings, or JSON."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet
from google.protobuf.wrappers_pb2 import StringValue

from trialyard import pb
from trialyard.errors import InputError
from trialyard.spec.protos.schema import Schema
from trialyard.spec.spec import Spec

PLAYER = "player"
JUDGE = "judge"
TEXT: Schema = {"type": "string"}
_PACKAGE = "trialyard.text"
_FIELD_TYPES: dict[type, Any] = {
    bool: FieldDescriptorProto.TYPE_BOOL,
    int: FieldDescriptorProto.TYPE_INT64,
    float: FieldDescriptorProto.TYPE_DOUBLE,
    str: FieldDescriptorProto.TYPE_STRING,
}


def numbered_seats(count: int) -> list[str]:
    """Returns the names of so many seats: "player" for one, or else "player_0", "player_1" and so on."""
    return [PLAYER] if count == 1 else [f"{PLAYER}_{number}" for number in range(count)]


def schema_spec(
    players: Sequence[str],
    observation: Schema = TEXT,
    action: Schema = TEXT,
    *,
    judges: Sequence[str] = (),
    raw_replies: bool = False,
    config: Mapping[str, Any] | None = None,
    player_counts: Sequence[int] = (),
) -> Spec:
    """Returns a spec with the actor classes "player" and "judge", whose spaces are given as JSON Schemas.

    Args:
        players: The names of the players' seats.
        observation: The schema of every seat's observations.
        action: The schema of the players' actions.
        judges: The names of the judges' seats.
        raw_replies: Whether an action is a model's whole reply, from which the game reads the move by itself.
        config: The default of each field of the environment's config.
        player_counts: The numbers of players that the game takes, if there are several.
    """
    carrier = StringValue.DESCRIPTOR.full_name  # text and JSON both travel in this message
    files = FileDescriptorSet()
    files.file.add().ParseFromString(StringValue.DESCRIPTOR.file.serialized_pb)
    if config:
        files.file.append(_config_file(config))
    seen: Any = {"observation_type": carrier, "observation_schema": json.dumps(observation)}
    spec = pb.Spec(
        descriptors=files.SerializeToString(), environment_config_type=f"{_PACKAGE}.Config" if config else ""
    )
    spec.actor_classes.add(
        name=PLAYER, action_type=carrier, action_schema=json.dumps(action), raw_replies=raw_replies, **seen
    )
    spec.player_counts.extend(player_counts)
    spec.actor_classes.add(name=JUDGE, gives_feedback=True, **seen)
    for actor_class, names in ((PLAYER, players), (JUDGE, judges)):
        spec.seats.extend(pb.SeatName(name=name, actor_class=actor_class) for name in names)
    return Spec(spec)


def _config_file(defaults: Mapping[str, Any]) -> FileDescriptorProto:
    """Returns the descriptor of a file with the message `Config`, which has a field for each default.

    It is in proto2, whose fields carry their defaults, so that a client which sets none plays the same game.
    """
    file = FileDescriptorProto(name="trialyard/text/config.proto", package=_PACKAGE, syntax="proto2")
    message = file.message_type.add(name="Config")
    for number, (name, value) in enumerate(defaults.items(), 1):
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise InputError(f"{name!r} cannot be the name of a setting: use letters, digits and _")
        if type(value) not in _FIELD_TYPES:
            raise InputError(f"the setting '{name}' is a str, int, float or bool, not a {type(value).__name__}")
        message.field.add(
            name=name,
            number=number,
            label=FieldDescriptorProto.LABEL_OPTIONAL,
            type=_FIELD_TYPES[type(value)],
            default_value=value if isinstance(value, str) else str(value).lower(),
        )
    return file
