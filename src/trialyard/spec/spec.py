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
from trialyard.spec.spaces.chat_space import ChatSpace
from trialyard.spec.spaces.comparison import have_same_values
from trialyard.spec.spaces.json_space import space_for
from trialyard.spec.spaces.space import BytesSpace, MessageSpace, Space, with_names
from trialyard.spec.spec_file import open_trial_file, read_spec

_TEXT_MESSAGE = StringValue.DESCRIPTOR.full_name


@dataclass(frozen=True)
class ActorClass:
    """A kind of seat, which fixes what its actor observes and how it can act.

    Trialyard makes these from a spec: see `Spec.actor_classes`.

    Attributes:
        name: The class's name in the spec.
        observation_space: The space of the observations that the actor is sent.
        action_space: The space of its actions, or None for an observer.
        config_space: The space of its config, or None if the class has no config type.
        gives_feedback: Whether the actor may give feedback on what others did.
        simulated: Whether its seats are part of the task, as the simulated user of a `ToolGame` is.
        reward_space: The space of its vector rewards, or None unless the game declares one.
    """

    name: str
    observation_space: Space
    action_space: Space | None
    config_space: Space | None
    gives_feedback: bool
    simulated: bool = False
    reward_space: Space | None = None


class CompiledSpec:
    """A spec with all that the engine derives from it. Users are given the `Spec` that wraps it, `public`.

    `generated` says that it serves code which imports the generated `_pb2` classes, and so must be handed those.
    """

    def __init__(self, wire: pb.Spec, *, generated: bool = False) -> None:
        self.generated = generated
        self.wire = wire
        self.types = types_of(wire.descriptors)

    @cached_property
    def public(self) -> "Spec":
        """The `Spec` that wraps this one."""
        spec = object.__new__(Spec)
        spec._compiled = self
        return spec

    @classmethod
    def opaque(cls, actor_classes: Iterable[str]) -> "CompiledSpec":
        """Returns the spec of a game of which only the actor classes' names are known. Its spaces are bytes."""
        types: Any = {"observation_type": BytesSpace.name, "action_type": BytesSpace.name}
        return cls(pb.Spec(actor_classes=[pb.ActorClass(name=name, **types) for name in dict.fromkeys(actor_classes)]))

    def message(self, name: str) -> Any:
        """Returns the class of a message, by its full name."""
        return self.types.message_class(name, settle=not self.generated, generated=self.generated)

    @cached_property
    def actor_classes(self) -> Mapping[str, ActorClass]:
        """The actor classes by name, each with the names of actions that hold for all of its seats."""
        unnamed = [
            ActorClass(
                name=entry.name,
                observation_space=self._observation_space(entry),
                action_space=self._action_space(entry) if entry.action_type else None,
                config_space=self._optional_space(entry.config_type),
                gives_feedback=entry.gives_feedback,
                simulated=entry.simulated,
                reward_space=self._space("", entry.reward_values) if entry.reward_values.kind else None,
            )
            for entry in self.wire.actor_classes
        ]
        return {actor_class.name: self.in_seat(actor_class, "") for actor_class in unnamed}

    def in_seat(self, actor_class: ActorClass, seat: str) -> ActorClass:
        """Returns an actor class whose action space has this game's names for that seat's actions.

        The class may be from an actor's own copy of the spec.
        """
        if places := self._places_of_names:
            place = places.get((actor_class.name, seat), places.get((actor_class.name, "")))
            return actor_class if place is None else _with_names(actor_class, self, place)
        return actor_class

    @cached_property
    def _places_of_names(self) -> dict[tuple[str, str], int]:
        """The index of each entry of `wire.action_names`, by actor class and seat. The seat "" is any seat."""
        return {(entry.actor_class, entry.seat): place for place, entry in enumerate(self.wire.action_names)}

    @cached_property
    def with_generated_classes(self) -> "CompiledSpec":
        """The same spec, for an implementation whose module imports the generated `_pb2` classes."""
        return CompiledSpec(self.wire, generated=True)

    @cached_property
    def id(self) -> str:
        """The hash of the whole spec, under which it is stored."""
        return hashlib.sha256(self.wire.SerializeToString(deterministic=True)).hexdigest()[:32]

    @cached_property
    def game_id(self) -> str:
        """The id without the names of actions and the reward spaces, which a game may gain and still be the same."""
        wire = pb.Spec()
        wire.CopyFrom(self.wire)
        wire.ClearField("action_names")
        for actor_class in wire.actor_classes:
            actor_class.ClearField("reward_values")
        return CompiledSpec(wire).id

    @cached_property
    def environment_config(self) -> Space | None:
        """The space of the environment's config, if the spec has a type for that."""
        return self._optional_space(self.wire.environment_config_type)

    @cached_property
    def trial_config(self) -> Space | None:
        """The space of the trial's config, if the spec has a type for that."""
        return self._optional_space(self.wire.trial_config_type)

    def lengths(self, config: bytes) -> Lengths:
        """Returns the name and length of each list whose bounds take its length from the environment's config."""
        if not (self._lengths_from and self.environment_config):
            return ()
        try:
            values = self.environment_config.decode(config)
            # Each length is clamped to what `Bounds.length` can hold.
            return tuple((name, min(max(int(getattr(values, key)), 0), 2**32 - 1)) for name, key in self._lengths_from)
        except (DecodeError, AttributeError, OverflowError, TypeError, ValueError):
            return ()  # the environment reads the same config, and reports it

    @cached_property
    def _lengths_from(self) -> list[tuple[str, str]]:
        """The full name of each list whose length is a field of the config, with that field's name."""
        return sorted((name, bounds.length_from) for name, bounds in self.wire.bounds.items() if bounds.length_from)

    def classes_with(self, lengths: Lengths) -> Mapping[str, ActorClass]:
        """Returns the actor classes of one trial, whose lists have these lengths."""
        return _with_lengths(self, lengths).actor_classes if lengths else self.actor_classes

    def actor_class(self, name: str) -> ActorClass:
        """Returns the actor class of this name. Raises InputError if there is none."""
        if name not in self.actor_classes:
            raise InputError(f"unknown actor class '{name}'; {choose_from(name, self.actor_classes)}")
        return self.actor_classes[name]

    def _space(self, name: str, values: pb.ValueSpace | None = None, *, is_action: bool = False) -> Space:
        """Returns the NumPy space that `values` describes, or else the space of the type `name`."""
        if values is not None and values.kind:
            require("numpy", "gymnasium")
            from trialyard.spec.spaces.arrays import ValueSpace

            return ValueSpace(values, is_action=is_action)
        if name == BytesSpace.name:
            return BytesSpace()
        notes = Notes(self.types.comments, dict(self.wire.bounds))
        return MessageSpace(self.types.message_class(name, generated=self.generated), notes)

    def _observation_space(self, entry: pb.ActorClass) -> Space:
        if entry.observation_schema:
            return space_for(entry.observation_schema)
        return self._space(entry.observation_type, entry.observation_values)

    def _action_space(self, entry: pb.ActorClass) -> Space:
        if entry.HasField("chat"):
            return ChatSpace(entry.chat, is_simulated=entry.simulated)
        if entry.action_schema:
            return space_for(entry.action_schema, is_raw=entry.raw_replies)
        return self._space(entry.action_type, entry.action_values, is_action=True)

    def _optional_space(self, name: str) -> Space | None:
        return self._space(name) if name else None

    def pack(self, content: object, to: str) -> pb.Message:
        """Encodes a string, or one of the spec's messages, as a message from one participant to others."""
        if isinstance(content, str):
            return pb.Message(to=to, type=_TEXT_MESSAGE, payload=StringValue(value=content).SerializeToString())
        if isinstance(content, Message) and content.DESCRIPTOR.full_name in self.types.names:
            return pb.Message(to=to, type=content.DESCRIPTOR.full_name, payload=content.SerializeToString())
        raise ContractError(f"a message is a string or one of the spec's messages, not a {type(content).__name__}")

    def unpack(self, message: pb.Message) -> object:
        """Decodes the content of a participant's message. Raises ContractError if it cannot be read."""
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
        """Describes how another spec differs from this one, for one actor class or as a whole, or returns None.

        If the other spec has no descriptors, only the names of the types are compared.
        """
        ours = _type_names(self.wire, actor_class)
        theirs = _type_names(other.wire, actor_class)
        for purpose in {**ours, **theirs}:
            our_type = ours.get(purpose)
            their_type = theirs.get(purpose)
            if our_type != their_type:
                return f"{purpose} is {our_type or 'missing'} against {their_type or 'missing'}"
            if our_type is None or our_type == BytesSpace.name or not other.wire.descriptors:
                continue
            if detail := difference(self.types.descriptor(our_type), other.types.descriptor(our_type)):
                return f"in {purpose}, {detail}"
        for our_class in self.wire.actor_classes:
            for their_class in other.wire.actor_classes:
                if (
                    our_class.name == their_class.name
                    and actor_class in (None, our_class.name)
                    and other.wire.descriptors
                    and not have_same_values(our_class, their_class)
                ):
                    return f"the spaces of '{our_class.name}' have other shapes or bounds"
        return None


class Spec:
    """A game's actor classes, and the messages that its participants exchange.

    Get one from `Spec.load`, or as the `spec` of a game's parameters. It can be pickled.

    Args:
        wire: The spec as a `trialyard.v1.Spec` message, which is how services send it and records keep it.
    """

    def __init__(self, wire: pb.Spec) -> None:
        self._compiled = CompiledSpec(wire)
        self._compiled.public = self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Spec":
        """Reads the spec in a trial file, and compiles the .proto files that it imports.

        Args:
            path: The trial file.

        Returns:
            The file's spec.

        Raises:
            InputError: The file or one of its .proto files cannot be read, or has a mistake.
        """
        with open_trial_file(Path(path)) as file:
            return cls(read_spec(file, Path(path).parent))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spec, (self._compiled.wire,)

    def message(self, name: str) -> Any:
        """Returns the protobuf class of one of the spec's messages.

        That is the generated class if the program has already imported the spec's `_pb2` modules.

        Args:
            name: The message's full name, such as "rps.PlayerAction".

        Raises:
            InputError: The spec has no such message.
        """
        return self._compiled.message(name)

    @property
    def actor_classes(self) -> Mapping[str, ActorClass]:
        """The game's actor classes, by name."""
        return self._compiled.actor_classes


def compiled(spec: Spec) -> CompiledSpec:
    """Returns the `CompiledSpec` that a public spec wraps."""
    return spec._compiled


@lru_cache(maxsize=256)
def _with_lengths(spec: CompiledSpec, lengths: Lengths) -> CompiledSpec:
    """Returns a copy of a spec whose bounds give these lists their lengths."""
    wire = pb.Spec()
    wire.CopyFrom(spec.wire)
    for name, length in lengths:
        wire.bounds[name].length = length
    return CompiledSpec(wire, generated=spec.generated)


@lru_cache(maxsize=256)
def _with_names(actor_class: ActorClass, spec: CompiledSpec, place: int) -> ActorClass:
    """Returns a copy of an actor class whose actions have the names at this index of the spec's `action_names`."""
    space = actor_class.action_space
    if space:
        space = with_names(space, spec.wire.action_names[place])
    return replace(actor_class, action_space=space)


def _type_names(spec: pb.Spec, actor_class: str | None = None) -> dict[str, str]:
    """Returns the types that a spec or one of its actor classes uses, each under its purpose in words."""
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
