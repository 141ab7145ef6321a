"""A game's spec: its actor classes, and the messages that they exchange."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import StringValue

from trialyard import pb
from trialyard.core.events import Lengths
from trialyard.errors import ContractError, InputError, choose_from
from trialyard.extras import require
from trialyard.spec.compatibility import difference
from trialyard.spec.schema import Notes
from trialyard.spec.space import BytesSpace, MessageSpace, Space
from trialyard.spec.types import types_of

_TEXT_MESSAGE = StringValue.DESCRIPTOR.full_name


@dataclass(frozen=True)
class ActorClass:
    name: str
    observation_space: Space
    action_space: Space | None  # None for observers
    config_space: Space | None
    gives_feedback: bool


class Spec:
    def __init__(self, wire: pb.Spec, *, _generated: bool = False) -> None:
        self._generated = _generated
        self._wire = wire
        self._types = types_of(wire.descriptors)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Spec":
        """Reads a trial file, and compiles the .proto files that it imports."""
        from trialyard.spec.trial_file import load_spec

        return load_spec(Path(path))

    @classmethod
    def _opaque(cls, actor_classes: Iterable[str]) -> "Spec":
        """For a game of which only the actor classes' names are known."""
        types: Any = {"observation_type": BytesSpace.name, "action_type": BytesSpace.name}
        return cls(pb.Spec(actor_classes=[pb.ActorClass(name=name, **types) for name in dict.fromkeys(actor_classes)]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self._wire,)

    def message(self, name: str) -> Any:
        """The class of a message, by its full name."""
        return self._types.message_class(name, settle=not self._generated, generated=self._generated)

    @cached_property
    def actor_classes(self) -> Mapping[str, ActorClass]:
        return {
            entry.name: ActorClass(
                entry.name,
                self._space(entry.observation_type, entry.observation_values),
                self._space(entry.action_type, entry.action_values, is_action=True) if entry.action_type else None,
                self._optional_space(entry.config_type),
                entry.gives_feedback,
            )
            for entry in self._wire.actor_classes
        }

    @cached_property
    def _with_generated_classes(self) -> "Spec":
        return Spec(self._wire, _generated=True)

    @cached_property
    def _id(self) -> str:
        return hashlib.sha256(self._wire.SerializeToString(deterministic=True)).hexdigest()[:32]

    @cached_property
    def _environment_config(self) -> Space | None:
        return self._optional_space(self._wire.environment_config_type)

    @cached_property
    def _trial_config(self) -> Space | None:
        return self._optional_space(self._wire.trial_config_type)

    def _lengths(self, config: bytes) -> Lengths:
        """Of the lists whose bounds name a field of the environment's config."""
        if not (self._lengths_from and self._environment_config):
            return ()
        try:
            values = self._environment_config.decode(config)
            return tuple((name, min(max(int(getattr(values, key)), 0), 2**32 - 1)) for name, key in self._lengths_from)
        except (DecodeError, AttributeError, TypeError, ValueError):
            return ()  # the environment reads the same config, and reports it

    @cached_property
    def _lengths_from(self) -> list[tuple[str, str]]:
        return sorted((name, bounds.length_from) for name, bounds in self._wire.bounds.items() if bounds.length_from)

    def _classes_with(self, lengths: Lengths) -> Mapping[str, ActorClass]:
        """The actor classes of one trial."""
        return _with_lengths(self, lengths).actor_classes if lengths else self.actor_classes

    def _actor_class(self, name: str) -> ActorClass:
        if name not in self.actor_classes:
            raise InputError(f"unknown actor class '{name}'; {choose_from(name, self.actor_classes)}")
        return self.actor_classes[name]

    def _space(self, name: str, values: pb.ValueSpace | None = None, *, is_action: bool = False) -> Space:
        if values is not None and values.kind:
            require("numpy", "gymnasium")
            from trialyard.spec.arrays import ValueSpace

            return ValueSpace(values, is_action=is_action)
        if name == BytesSpace.name:
            return BytesSpace()
        notes = Notes(self._types.comments, dict(self._wire.bounds))
        return MessageSpace(self._types.message_class(name, generated=self._generated), notes)

    def _optional_space(self, name: str) -> Space | None:
        return self._space(name) if name else None

    def _pack(self, content: object, to: str) -> pb.Message:
        if isinstance(content, str):
            return pb.Message(to=to, type=_TEXT_MESSAGE, payload=StringValue(value=content).SerializeToString())
        if isinstance(content, Message) and content.DESCRIPTOR.full_name in self._types.names:
            return pb.Message(to=to, type=content.DESCRIPTOR.full_name, payload=content.SerializeToString())
        raise ContractError(f"a message is a string or one of the spec's messages, not a {type(content).__name__}")

    def _unpack(self, message: pb.Message) -> object:
        try:
            if message.type == _TEXT_MESSAGE:
                return StringValue.FromString(message.payload).value
            return self._types.message_class(message.type, generated=self._generated).FromString(message.payload)
        except (InputError, DecodeError) as error:
            raise ContractError(f"the message cannot be read: {error}") from None

    def _check(self) -> None:
        """Refuses a spec that names types that it does not define."""
        for name in (
            *(entry.observation_type for entry in self._wire.actor_classes),
            *_type_names(self._wire).values(),
        ):
            if name != BytesSpace.name:
                self._types.descriptor(name)

    def _mismatch(self, other: "Spec", actor_class: str | None = None) -> str | None:
        """How another spec differs from this one, for one actor class or as a whole."""
        ours, theirs = _type_names(self._wire, actor_class), _type_names(other._wire, actor_class)
        for role in {**ours, **theirs}:
            our_type, their_type = ours.get(role), theirs.get(role)
            if our_type != their_type:
                return f"{role} is {our_type or 'missing'} against {their_type or 'missing'}"
            comparable = our_type not in (None, BytesSpace.name) and other._wire.descriptors
            if comparable and (found := difference(*(s._types.descriptor(our_type or "") for s in (self, other)))):
                return f"in {role}, {found}"
        for mine in self._wire.actor_classes:
            for yours in other._wire.actor_classes:
                same_values = (mine.observation_values, mine.action_values) == (
                    yours.observation_values,
                    yours.action_values,
                )
                if (
                    mine.name == yours.name
                    and actor_class in (None, mine.name)
                    and other._wire.descriptors
                    and not same_values
                ):
                    return f"the spaces of '{mine.name}' have other shapes or bounds"
        return None


@lru_cache(maxsize=256)
def _with_lengths(spec: Spec, lengths: Lengths) -> Spec:
    (wire := pb.Spec()).CopyFrom(spec._wire)
    for name, length in lengths:
        wire.bounds[name].length = length
    return Spec(wire, _generated=spec._generated)


def _type_names(spec: pb.Spec, actor_class: str | None = None) -> dict[str, str]:
    names = {}
    for entry in spec.actor_classes:
        if actor_class in (None, entry.name):
            names[f"the observation of '{entry.name}'"] = entry.observation_type
            names[f"the action of '{entry.name}'"] = entry.action_type
            names[f"the config of '{entry.name}'"] = entry.config_type
    if actor_class is None:
        names["the environment's config"] = spec.environment_config_type
        names["the trial's config"] = spec.trial_config_type
    return {role: name for role, name in names.items() if name}
