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
from trialyard.training.setup import load_game

MOST_ACTIONS = 2**16


@dataclass
class _Leaf:
    """One scalar field, or one list of scalars, somewhere in a message."""

    path: tuple[str, ...]
    space: Any
    choices: list[Any] | None
    """What each index means, for a field with few values. None among them stands for unset."""
    repeated: bool

    def read(self, message: Any) -> Any:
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

    It takes a game and the name of a seat, by default the first player's. An actor gives it its own `ty.Seat`.
    """

    observation_space: Any
    action_space: Any

    def __init__(self, target: Any, seat: str | None = None) -> None:
        if not isinstance(target, Seat | ActorClass):
            classes = classes_of(params := load_game(target))
            if (seat := seat or next(iter(players(params)), "")) not in classes:
                raise InputError(f"the game has no seat '{seat}'; {choose_from(seat, classes)}")
            target = classes[seat]
        if target.action_space is None:
            raise InputError("an observer has no actions to map")
        self._observations = mapped(target.observation_space, is_action=False)
        self._actions = mapped(target.action_space, is_action=True)
        self.observation_space, self.action_space = self._observations.space, self._actions.space

    def observation_to_array(self, observation: Any) -> Any:
        """What a bridge would return for `turn.observation`: an array, or a dictionary or tuple of them."""
        return self._observations.to_array(observation)

    def observation_from_array(self, array: Any) -> Any:
        return self._observations.from_array(array)

    def action_to_array(self, action: Any) -> Any:
        return self._actions.to_array(action)

    def action_from_array(self, array: Any) -> Any:
        """What an actor returns for a policy's choice. Raises InputError if it is not in the action space."""
        return self._actions.from_array(array)

    def action_mask(self, turn: Turn | None) -> Any:
        """The flags that a bridge's `action_masks()` gives. All are set if the game lists no legal actions."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            legal = turn and turn.legal_actions
            mask = np.full(int(space.n), legal is None)
            mask[[self._actions.to_array(action) - space.start for action in legal or ()]] = True
            return mask
        if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
            size = space.nvec.sum() if isinstance(space, spaces.MultiDiscrete) else 2 * np.prod(space.shape)
            return np.ones(size, bool) if turn is None or (mask := turn.action_mask) is None else mask
        raise InputError(f"only Discrete, MultiDiscrete and MultiBinary actions have a mask, and these are {space}")


def mapped(space: Space, *, is_action: bool) -> "_Values | _Messages":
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
    """A game that came from Gymnasium or PettingZoo has arrays already."""

    def __init__(self, space: ValueSpace) -> None:
        self.space = gymnasium_space(space)

    def to_array(self, value: Any) -> Any:
        return value

    def from_array(self, array: Any) -> Any:
        return _checked_choice(self.space, array) if isinstance(self.space, spaces.Discrete) else array


class _Messages:
    def __init__(self, space: MessageSpace, *, is_action: bool) -> None:
        self._message_class = space.message_class
        self._leaves = leaves = _leaves_of(space, is_action=is_action)
        self._keys = [".".join(leaf.path) for leaf in leaves]
        self._sizes = sizes = [int(leaf.space.n) for leaf in leaves if isinstance(leaf.space, spaces.Discrete)]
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
    if is_map(field):
        return "it is a map"
    if field.type in (field.TYPE_STRING, field.TYPE_BYTES):
        return "it is text or bytes of any length"
    if field.containing_oneof and len(field.containing_oneof.fields) > 1:
        return f"it is one of several choices in '{field.containing_oneof.name}'"
    if field.message_type and (is_repeated(field) or field.message_type.full_name in within):
        return "it is a list of messages" if is_repeated(field) else "it contains itself"
    return "its length varies; if it does not, give it under `bounds`" if is_repeated(field) and not length else None


def _leaf(field: Any, path: tuple[str, ...], bounds: pb.Bounds, length: int, *, is_action: bool) -> _Leaf:
    is_float, closed = field.cpp_type in FLOATS, bounds.HasField("min") and bounds.HasField("max")
    choices: list[Any] | None = None
    if field.enum_type:
        choices = sorted({value.number for value in field.enum_type.values})
    elif field.type == field.TYPE_BOOL:
        choices = [False, True]
    elif is_action and closed and not is_float and bounds.max - bounds.min < MOST_ACTIONS:
        choices = list(range(int(bounds.min), int(bounds.max) + 1))
    if choices is not None:
        if is_repeated(field):
            return _Leaf(path, spaces.MultiDiscrete([len(choices)] * length), choices, True)
        choices += [None] * field.has_presence
        return _Leaf(path, spaces.Discrete(len(choices)), choices, False)
    dtypes = {field.CPPTYPE_FLOAT: np.float32, field.CPPTYPE_DOUBLE: np.float64, field.CPPTYPE_INT32: np.int32,
              field.CPPTYPE_UINT32: np.uint32, field.CPPTYPE_UINT64: np.uint64}  # fmt: skip
    dtype: Any = dtypes.get(field.cpp_type, np.int64)
    low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = bounds.min if bounds.HasField("min") else low, bounds.max if bounds.HasField("max") else high
    shape = (length if is_repeated(field) else 1,)
    return _Leaf(
        path, spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype), None, is_repeated(field)
    )


def gymnasium_space(space: ValueSpace) -> Any:
    members, low, high = [gymnasium_space(member) for member in space.members], space.low, space.high
    if space.kind == Kind.KIND_DICT:
        return spaces.Dict(list(zip(space.keys, members, strict=True)))
    if space.kind == Kind.KIND_TUPLE:
        return spaces.Tuple(members)
    if space.kind == Kind.KIND_DISCRETE:
        own_dtype = {} if low.dtype == np.int64 else {"dtype": low.dtype}
        return spaces.Discrete(int(high) - int(low) + 1, start=int(low), **own_dtype)
    if space.kind == Kind.KIND_TEXT:
        return spaces.Text(int(high), min_length=int(low), charset=space.wire.characters)
    if space.kind == Kind.KIND_MULTI_DISCRETE:
        return spaces.MultiDiscrete(high - low + 1, dtype=low.dtype, start=low)
    if space.kind == Kind.KIND_MULTI_BINARY:
        return spaces.MultiBinary(low.shape[0] if low.ndim == 1 else low.shape)
    return spaces.Box(low, high, dtype=low.dtype)
