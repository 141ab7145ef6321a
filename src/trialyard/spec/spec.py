"""A game's spec: its actor classes, and the messages that they exchange."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import StringValue

from trialyard import pb
from trialyard._util.imports import require
from trialyard.core.events import Lengths
from trialyard.errors import ContractError, InputError, choose_from
from trialyard.spec.protos.compatibility import difference
from trialyard.spec.protos.schema import Notes
from trialyard.spec.protos.types import types_of
from trialyard.spec.spaces.comparison import have_same_values
from trialyard.spec.spaces.json_space import space_for
from trialyard.spec.spaces.space import BytesSpace, MessageSpace, Space, with_names
from trialyard.spec.spec_file import open_trial_file, read_spec

_TEXT_MESSAGE = StringValue.DESCRIPTOR.full_name


@dataclass(frozen=True)
class ActorClass:
    name: str
    observation_space: Space
    action_space: Space | None  # None for observers
    config_space: Space | None
    gives_feedback: bool


class CompiledSpec:
    """A spec with all that the engine needs of it. Users are given its `public` face."""

    def __init__(self, wire: pb.Spec, *, generated: bool = False) -> None:
        self.generated = generated
        self.wire = wire
        self.types = types_of(wire.descriptors)

    @cached_property
    def public(self) -> "Spec":
        spec = object.__new__(Spec)
        spec._compiled = self
        return spec

    @classmethod
    def opaque(cls, actor_classes: Iterable[str]) -> "CompiledSpec":
        """For a game of which only the actor classes' names are known."""
        types: Any = {"observation_type": BytesSpace.name, "action_type": BytesSpace.name}
        return cls(pb.Spec(actor_classes=[pb.ActorClass(name=name, **types) for name in dict.fromkeys(actor_classes)]))

    def message(self, name: str) -> Any:
        """The class of a message, by its full name."""
        return self.types.message_class(name, settle=not self.generated, generated=self.generated)

    @cached_property
    def actor_classes(self) -> Mapping[str, ActorClass]:
        unnamed = [
            ActorClass(
                entry.name,
                space_for(entry.observation_schema)
                if entry.observation_schema
                else self._space(entry.observation_type, entry.observation_values),
                self._action_space(entry) if entry.action_type else None,
                self._optional_space(entry.config_type),
                entry.gives_feedback,
            )
            for entry in self.wire.actor_classes
        ]
        return {one.name: self.in_seat(one, "") for one in unnamed}

    def in_seat(self, actor_class: ActorClass, seat: str) -> ActorClass:
        """With this game's names for that seat's actions. The class may be from an actor's own copy of the spec."""
        if places := self._places_of_names:
            place = places.get((actor_class.name, seat), places.get((actor_class.name, "")))
            return actor_class if place is None else _with_names(actor_class, self, place)
        return actor_class

    @cached_property
    def _places_of_names(self) -> dict[tuple[str, str], int]:
        return {(entry.actor_class, entry.seat): place for place, entry in enumerate(self.wire.action_names)}

    @cached_property
    def with_generated_classes(self) -> "CompiledSpec":
        return CompiledSpec(self.wire, generated=True)

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.wire.SerializeToString(deterministic=True)).hexdigest()[:32]

    @cached_property
    def game_id(self) -> str:
        """The id without the names of actions, which a game may gain and still be the same."""
        (wire := pb.Spec()).CopyFrom(self.wire)
        wire.ClearField("action_names")
        return CompiledSpec(wire).id

    @cached_property
    def environment_config(self) -> Space | None:
        return self._optional_space(self.wire.environment_config_type)

    @cached_property
    def trial_config(self) -> Space | None:
        return self._optional_space(self.wire.trial_config_type)

    def lengths(self, config: bytes) -> Lengths:
        """Of the lists whose bounds name a field of the environment's config."""
        if not (self._lengths_from and self.environment_config):
            return ()
        try:
            values = self.environment_config.decode(config)
            return tuple((name, min(max(int(getattr(values, key)), 0), 2**32 - 1)) for name, key in self._lengths_from)
        except (DecodeError, AttributeError, TypeError, ValueError):
            return ()  # the environment reads the same config, and reports it

    @cached_property
    def _lengths_from(self) -> list[tuple[str, str]]:
        return sorted((name, bounds.length_from) for name, bounds in self.wire.bounds.items() if bounds.length_from)

    def classes_with(self, lengths: Lengths) -> Mapping[str, ActorClass]:
        """The actor classes of one trial."""
        return _with_lengths(self, lengths).actor_classes if lengths else self.actor_classes

    def actor_class(self, name: str) -> ActorClass:
        if name not in self.actor_classes:
            raise InputError(f"unknown actor class '{name}'; {choose_from(name, self.actor_classes)}")
        return self.actor_classes[name]

    def _space(self, name: str, values: pb.ValueSpace | None = None, *, is_action: bool = False) -> Space:
        if values is not None and values.kind:
            require("numpy", "gymnasium")
            from trialyard.spec.spaces.arrays import ValueSpace

            return ValueSpace(values, is_action=is_action)
        if name == BytesSpace.name:
            return BytesSpace()
        notes = Notes(self.types.comments, dict(self.wire.bounds))
        return MessageSpace(self.types.message_class(name, generated=self.generated), notes)

    def _action_space(self, entry: pb.ActorClass) -> Space:
        if entry.action_schema:
            return space_for(entry.action_schema, is_raw=entry.raw_replies)
        return self._space(entry.action_type, entry.action_values, is_action=True)

    def _optional_space(self, name: str) -> Space | None:
        return self._space(name) if name else None

    def pack(self, content: object, to: str) -> pb.Message:
        if isinstance(content, str):
            return pb.Message(to=to, type=_TEXT_MESSAGE, payload=StringValue(value=content).SerializeToString())
        if isinstance(content, Message) and content.DESCRIPTOR.full_name in self.types.names:
            return pb.Message(to=to, type=content.DESCRIPTOR.full_name, payload=content.SerializeToString())
        raise ContractError(f"a message is a string or one of the spec's messages, not a {type(content).__name__}")

    def unpack(self, message: pb.Message) -> object:
        try:
            if message.type == _TEXT_MESSAGE:
                return StringValue.FromString(message.payload).value
            return self.types.message_class(message.type, generated=self.generated).FromString(message.payload)
        except (InputError, DecodeError) as error:
            raise ContractError(f"the message cannot be read: {error}") from None

    def check(self) -> None:
        """Refuses a spec that names types that it does not define."""
        for name in (
            *(entry.observation_type for entry in self.wire.actor_classes),
            *_type_names(self.wire).values(),
        ):
            if name != BytesSpace.name:
                self.types.descriptor(name)

    def mismatch(self, other: "CompiledSpec", actor_class: str | None = None) -> str | None:
        """How another spec differs from this one, for one actor class or as a whole."""
        ours, theirs = _type_names(self.wire, actor_class), _type_names(other.wire, actor_class)
        for purpose in {**ours, **theirs}:
            our_type, their_type = ours.get(purpose), theirs.get(purpose)
            if our_type != their_type:
                return f"{purpose} is {our_type or 'missing'} against {their_type or 'missing'}"
            comparable = our_type not in (None, BytesSpace.name) and other.wire.descriptors
            if comparable and (found := difference(*(s.types.descriptor(our_type or "") for s in (self, other)))):
                return f"in {purpose}, {found}"
        for mine in self.wire.actor_classes:
            for yours in other.wire.actor_classes:
                if (
                    mine.name == yours.name
                    and actor_class in (None, mine.name)
                    and other.wire.descriptors
                    and not have_same_values(mine, yours)
                ):
                    return f"the spaces of '{mine.name}' have other shapes or bounds"
        return None


class Spec:
    """A game's actor classes and messages."""

    def __init__(self, wire: pb.Spec) -> None:
        self._compiled = CompiledSpec(wire)
        self._compiled.public = self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Spec":
        """Reads a trial file, and compiles the .proto files that it imports."""
        with open_trial_file(Path(path)) as file:
            return cls(read_spec(file, Path(path).parent))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self._compiled.wire,)

    def message(self, name: str) -> Any:
        """The class of a message, by its full name."""
        return self._compiled.message(name)

    @property
    def actor_classes(self) -> Mapping[str, ActorClass]:
        return self._compiled.actor_classes


def compiled(spec: Spec) -> CompiledSpec:
    return spec._compiled


@lru_cache(maxsize=256)
def _with_lengths(spec: CompiledSpec, lengths: Lengths) -> CompiledSpec:
    (wire := pb.Spec()).CopyFrom(spec.wire)
    for name, length in lengths:
        wire.bounds[name].length = length
    return CompiledSpec(wire, generated=spec.generated)


@lru_cache(maxsize=256)
def _with_names(actor_class: ActorClass, spec: CompiledSpec, place: int) -> ActorClass:
    space = actor_class.action_space
    return replace(actor_class, action_space=space and with_names(space, spec.wire.action_names[place]))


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
    return {purpose: name for purpose, name in names.items() if name}
