"""Turns a game's spaces into Gymnasium's, and its values into theirs and back."""

import math
from dataclasses import dataclass
from typing import Any

from trialyard._util.imports import require
from trialyard.spec.protos.fields import is_repeated

require("gymnasium", "gymnasium")

import numpy as np
from gymnasium import spaces

from trialyard import pb
from trialyard.errors import InputError, choose_from
from trialyard.runtime.names.targets import players
from trialyard.service.actor import Seat, Turn
from trialyard.spec.params import classes_of
from trialyard.spec.protos.messages import FLOATS
from trialyard.spec.protos.to_json import is_map
from trialyard.spec.spaces.arrays import Kind, ValueSpace
from trialyard.spec.spaces.space import MessageSpace, Space
from trialyard.spec.spec import ActorClass
from trialyard.training.any_text import AnyText
from trialyard.training.setup import load_game

MOST_ACTIONS = 2**16  # in a Discrete space that stands for a range of integers, or for several fields


@dataclass
class _Leaf:
    """A scalar field, or a list of scalars, somewhere in a message."""

    path: tuple[str, ...]
    """The names of the fields that lead to it."""
    space: Any
    choices: list[Any] | None
    """The value that each index means, for a field with few values. None among them stands for unset."""
    repeated: bool

    def read(self, message: Any) -> Any:
        """Returns the field's value in a message, as a value of its Gymnasium space."""
        for name in self.path[:-1]:
            message = getattr(message, name)
        value = getattr(message, self.path[-1])
        if self.repeated and len(value) != self.space.shape[0]:
            raise InputError(f"{'.'.join(self.path)} has {len(value)} items, and its bounds say {self.space.shape[0]}")
        if self.choices is None:
            return np.array(list(value) if self.repeated else [value], self.space.dtype)
        if self.repeated:
            return np.array([self.choices.index(item) for item in value], self.space.dtype)
        unset = None in self.choices and not message.HasField(self.path[-1])
        return np.int64(self.choices.index(None if unset else value))

    def write(self, message: Any, value: Any) -> None:
        """Sets the field in a message, from a value of its Gymnasium space."""
        for name in self.path[:-1]:
            message = getattr(message, name)
        items = np.asarray(value).reshape(-1).tolist()
        if self.choices is not None:
            if not all(type(index) in (int, bool) and 0 <= index < len(self.choices) for index in items):
                raise InputError(f"{items} is not in {self.space}, the space of {'.'.join(self.path)}")
            items = [self.choices[index] for index in items]
        if self.repeated:
            getattr(message, self.path[-1]).extend(items)
        elif items[0] is not None:
            setattr(message, self.path[-1], items[0])


class ArrayMapping:
    """Turns one seat's observations and actions into a bridge's arrays, and back.

    With it, a policy that learnt on a bridge can play as an actor. It needs the extra `gymnasium`.

    Args:
        target: The game, as a bridge takes it. An actor gives its own `ty.Seat` instead.
        seat: The name of a seat in that game. The default is the first player's.

    Attributes:
        observation_space: The seat's observation space, in Gymnasium's terms.
        action_space: The seat's action space, likewise.

    Raises:
        InputError: If the seat is unknown or an observer's, or one of its spaces has no form in Gymnasium.
    """

    observation_space: Any
    action_space: Any

    def __init__(self, target: Any, seat: str | None = None) -> None:
        if not isinstance(target, Seat | ActorClass):
            params = load_game(target)
            classes = classes_of(params)
            seat = seat or next(iter(players(params)), "")
            if seat not in classes:
                raise InputError(f"the game has no seat '{seat}'; {choose_from(seat, classes)}")
            target = classes[seat]
        if target.action_space is None:
            raise InputError("an observer has no actions to map")
        self._observations = mapped(target.observation_space, is_action=False)
        self._actions = mapped(target.action_space, is_action=True)
        self.observation_space = self._observations.space
        self.action_space = self._actions.space

    def observation_to_array(self, observation: Any) -> Any:
        """Returns an observation as a bridge would: as an array, or a dictionary or tuple of arrays.

        Args:
            observation: An observation as an actor gets it, in `turn.observation`.
        """
        return self._observations.to_array(observation)

    def observation_from_array(self, array: Any) -> Any:
        """Returns an observation as an actor would get it.

        Args:
            array: A value in `observation_space`.
        """
        return self._observations.from_array(array)

    def action_to_array(self, action: Any) -> Any:
        """Returns an action as a value in `action_space`.

        Args:
            action: An action as an actor returns it.
        """
        return self._actions.to_array(action)

    def action_from_array(self, array: Any) -> Any:
        """Returns the action that an actor gives for a policy's choice.

        Args:
            array: A value in `action_space`.

        Raises:
            InputError: If a choice is not in the action space.
        """
        return self._actions.from_array(array)

    def action_mask(self, turn: Turn | None) -> Any:
        """Returns a boolean array of a turn's legal actions, as a bridge's `action_masks()` gives it.

        All its flags are set if the game lists no legal actions. A MultiDiscrete or MultiBinary action has a flag for
        each value of each choice.

        Args:
            turn: The turn that an actor is asked in. With None, all the flags are set.

        Raises:
            InputError: If the action space is not Discrete, MultiDiscrete or MultiBinary.
        """
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            legal = turn.legal_actions if turn else None
            mask = np.full(int(space.n), legal is None)
            mask[[self._actions.to_array(action) - space.start for action in legal or ()]] = True
            return mask
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            size = space.nvec.sum() if isinstance(space, spaces.MultiDiscrete) else 2 * np.prod(space.shape)
            games_mask = None if turn is None else turn.action_mask
            return np.ones(size, bool) if games_mask is None else games_mask
        raise InputError(f"only Discrete, MultiDiscrete and MultiBinary actions have a mask, and these are {space}")


def mapped(space: Space, *, is_action: bool) -> "_Values | _Messages":
    """Returns the mapping of a space: its Gymnasium `space`, with `to_array` and `from_array` for its values."""
    if isinstance(space, ValueSpace):
        return _Values(space)
    if not isinstance(space, MessageSpace):
        raise InputError(f"{space.name} has no Gymnasium space")
    return _Messages(space, is_action=is_action)


def _checked_choice(space: Any, value: Any) -> Any:
    if not space.contains(value):
        raise InputError(f"{value!r} is not in the action space {space}")
    return value


class _Values:
    """The mapping of a space that came from Gymnasium or PettingZoo, whose values are arrays already."""

    def __init__(self, space: ValueSpace) -> None:
        self.space = gymnasium_space(space)

    def to_array(self, value: Any) -> Any:
        return value

    def from_array(self, array: Any) -> Any:
        return _checked_choice(self.space, array) if isinstance(self.space, spaces.Discrete) else array


class _Messages:
    """The mapping of a protobuf message, field by field. Several fields make a Dict, or one flat Discrete."""

    def __init__(self, space: MessageSpace, *, is_action: bool) -> None:
        self._message_class = space.message_class
        leaves = _leaves_of(space, is_action=is_action)
        sizes = [int(leaf.space.n) for leaf in leaves if isinstance(leaf.space, spaces.Discrete)]
        self._leaves = leaves
        self._keys = [".".join(leaf.path) for leaf in leaves]
        self._sizes = sizes
        # One Discrete for all of an action's combinations is the form that a mask can describe.
        self._is_flat = is_action and len(sizes) == len(leaves) and math.prod(sizes) <= MOST_ACTIONS
        self.space: Any = leaves[0].space
        if self._is_flat:
            self.space = spaces.Discrete(math.prod(sizes))
        elif len(leaves) > 1:
            self.space = spaces.Dict([(key, leaf.space) for key, leaf in zip(self._keys, leaves, strict=True)])

    def to_array(self, message: Any) -> Any:
        parts = [leaf.read(message) for leaf in self._leaves]
        if len(parts) == 1:
            return parts[0]
        return np.ravel_multi_index(parts, self._sizes) if self._is_flat else dict(zip(self._keys, parts, strict=True))

    def from_array(self, array: Any) -> Any:
        message = self._message_class()
        if self._is_flat:
            parts: Any = np.unravel_index(_checked_choice(self.space, array), self._sizes)
        else:
            parts = [array] if len(self._leaves) == 1 else [array[key] for key in self._keys]
        for leaf, part in zip(self._leaves, parts, strict=True):
            leaf.write(message, part)
        return message


def _leaves_of(space: MessageSpace, *, is_action: bool) -> list[_Leaf]:
    """Returns all of a message's scalar fields. Raises InputError for a field that has no Gymnasium space."""
    leaves: list[_Leaf] = []

    def walk(descriptor: Any, path: tuple[str, ...], within: tuple[str, ...]) -> None:
        for field in descriptor.fields:
            bounds = space.notes.bounds.get(field.full_name, pb.Bounds())
            length = bounds.length
            if obstacle := _obstacle(field, length, within):
                raise InputError(f"the field {field.full_name} has no Gymnasium space: {obstacle}")
            if field.message_type:
                walk(field.message_type, (*path, field.name), (*within, field.message_type.full_name))
            else:
                leaves.append(_leaf(field, (*path, field.name), bounds, length, is_action=is_action))

    walk(space.message_class.DESCRIPTOR, (), (space.name,))
    if not leaves:
        raise InputError(f"{space.name} has no fields, so it has no Gymnasium space")
    return leaves


def _obstacle(field: Any, length: int, within: tuple[str, ...]) -> str | None:
    """Says why a field has no Gymnasium space, if it has none. `within` names the messages around it."""
    if is_map(field):
        return "it is a map"
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return "it is text or bytes of any length"
    if field.containing_oneof and len(field.containing_oneof.fields) > 1:
        return f"it is one of several choices in '{field.containing_oneof.name}'"
    if field.message_type and is_repeated(field):
        return "it is a list of messages"
    if field.message_type and field.message_type.full_name in within:
        return "it contains itself"
    if is_repeated(field) and not length:
        return "its length varies; if it does not, give it under `bounds`"
    return None


def _leaf(field: Any, path: tuple[str, ...], bounds: pb.Bounds, length: int, *, is_action: bool) -> _Leaf:
    """Returns the leaf for a scalar field: a choice if the field has few values, and else a Box."""
    choices = _choices_of(field, bounds, is_action=is_action)
    if choices is None:
        shape = (length if is_repeated(field) else 1,)
        return _Leaf(path, _box_of(field, bounds, shape), None, repeated=is_repeated(field))
    if is_repeated(field):
        return _Leaf(path, spaces.MultiDiscrete([len(choices)] * length), choices, repeated=True)
    if field.has_presence:
        choices.append(None)
    return _Leaf(path, spaces.Discrete(len(choices)), choices, repeated=False)


def _choices_of(field: Any, bounds: pb.Bounds, *, is_action: bool) -> list[Any] | None:
    """Returns all the values of an enum, a bool or an action's bounded integer, and None for any other field."""
    if field.enum_type:
        return sorted({value.number for value in field.enum_type.values})
    if field.type == field.TYPE_BOOL:
        return [False, True]
    is_bounded = bounds.HasField("min") and bounds.HasField("max")
    if is_action and is_bounded and field.cpp_type not in FLOATS and bounds.max - bounds.min < MOST_ACTIONS:
        return list(range(int(bounds.min), int(bounds.max) + 1))
    return None


def _box_of(field: Any, bounds: pb.Bounds, shape: tuple[int, ...]) -> Any:
    """Returns the Box for a field of numbers. Where the field has no bound, its type's limit holds."""
    dtypes = {
        field.CPPTYPE_FLOAT: np.float32,
        field.CPPTYPE_DOUBLE: np.float64,
        field.CPPTYPE_INT32: np.int32,
        field.CPPTYPE_UINT32: np.uint32,
        field.CPPTYPE_UINT64: np.uint64,
    }
    dtype: Any = dtypes.get(field.cpp_type, np.int64)
    is_float = field.cpp_type in FLOATS
    low = -np.inf if is_float else np.iinfo(dtype).min
    high = np.inf if is_float else np.iinfo(dtype).max
    if bounds.HasField("min"):
        low = bounds.min
    if bounds.HasField("max"):
        high = bounds.max
    return spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype)


def gymnasium_space(space: ValueSpace) -> Any:
    """Returns the Gymnasium space that a space of arrays stands for."""
    members = [gymnasium_space(member) for member in space.members]
    low = space.low
    high = space.high
    if space.kind == Kind.KIND_DICT:
        return spaces.Dict(list(zip(space.keys, members, strict=True)))
    if space.kind == Kind.KIND_TUPLE:
        return spaces.Tuple(members)
    if space.kind == Kind.KIND_DISCRETE:
        own_dtype = {} if low.dtype == np.int64 else {"dtype": low.dtype}
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), **own_dtype)
    if space.has_any_text:
        return AnyText()
    if space.kind == Kind.KIND_TEXT:
        return spaces.Text(int(high), min_length=int(low), charset=space.wire.characters)
    if space.kind == Kind.KIND_MULTI_DISCRETE:
        return spaces.MultiDiscrete(high - low + 1, dtype=low.dtype, start=low)
    if space.kind == Kind.KIND_MULTI_BINARY:
        return spaces.MultiBinary(low.shape[0] if low.ndim == 1 else low.shape)
    return spaces.Box(low, high, dtype=low.dtype)
