"""Turns a game's spaces into Gymnasium's, and its values into theirs and back."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from trialyard import pb
from trialyard.errors import InputError
from trialyard.spec.arrays import Kind, ValueSpace
from trialyard.spec.messages import FLOATS
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import encode_setting
from trialyard.spec.space import MessageSpace, Space
from trialyard.spec.spec import ActorClass, compiled
from trialyard.spec.to_json import is_map
from trialyard.training.episode import EpisodeSeat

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
        items = items if self.choices is None else [self.choices[index] for index in items]
        if self.repeated:
            getattr(message, self.path[-1]).extend(items)
        elif items[0] is not None:
            setattr(message, self.path[-1], items[0])


class SeatMapping:
    def __init__(self, actor_class: ActorClass, params: TrialParams) -> None:
        config_space = compiled(params.spec).environment_config
        self._config = config_space and config_space.decode(
            encode_setting(config_space, params.environment.config, "the config")
        )
        observations, actions = actor_class.observation_space, actor_class.action_space
        assert actions
        self._index: Callable[[Any], int] | None = None
        self._map_observations(observations)
        self._map_actions(actions)

    observation_space: Any
    action_space: Any
    _observe: Callable[[Any], Any]
    _act: Callable[[Any], Any]

    def observe(self, player: EpisodeSeat) -> Any:
        """A seat that has been shown nothing yet gets a blank observation."""
        return self._observe(player.turn.observation) if player.turn else _blank(self.observation_space)

    def act(self, action: Any) -> Any:
        if isinstance(self.action_space, spaces.Discrete) and not self.action_space.contains(action):
            raise InputError(f"{action!r} is not in the action space {self.action_space}")
        return self._act(action)

    def mask(self, player: EpisodeSeat) -> Any:
        """None unless the actions are Discrete. All ones unless the seat is asked and its legal actions are listed."""
        if self._index is None:
            return None
        legal = player.turn.legal_actions if player.turn and player.is_asked else None
        mask = np.full(int(self.action_space.n), legal is None, np.int8)
        mask[[self._index(action) for action in legal or ()]] = 1
        return mask

    def info(self, player: EpisodeSeat) -> dict[str, Any]:
        mask = self.mask(player)
        return player.info() if mask is None else {**player.info(), "action_mask": mask}

    def _map_observations(self, space: Space) -> None:
        if isinstance(space, ValueSpace):
            self.observation_space, self._observe = _rebuilt(space), lambda value: value
            return
        leaves = self._leaves(space, is_action=False)
        self.observation_space = _combined(leaves)
        if len(leaves) == 1:
            self._observe = leaves[0].read
        else:
            self._observe = lambda message: {".".join(leaf.path): leaf.read(message) for leaf in leaves}

    def _map_actions(self, space: Any) -> None:
        if isinstance(space, ValueSpace):
            self.action_space, self._act = _rebuilt(space), lambda value: value
            if space.kind == Kind.KIND_DISCRETE:
                self._index = lambda action: int(action - space.low)
            return
        leaves = self._leaves(space, is_action=True)
        sizes = [int(leaf.space.n) for leaf in leaves if isinstance(leaf.space, spaces.Discrete)]
        flat = len(sizes) == len(leaves) and math.prod(sizes) <= MOST_ACTIONS

        def act(action: Any) -> Any:
            message = space.message_class()
            parts = (
                np.unravel_index(action, sizes)
                if flat
                else [action]
                if len(leaves) == 1
                else [action[".".join(leaf.path)] for leaf in leaves]
            )
            for leaf, part in zip(leaves, parts, strict=True):
                leaf.write(message, part)
            return message

        # One Discrete for all the combinations is the form that a mask can describe.
        self.action_space, self._act = spaces.Discrete(math.prod(sizes)) if flat else _combined(leaves), act
        if flat:
            self._index = lambda action: int(np.ravel_multi_index([leaf.read(action) for leaf in leaves], sizes))

    def _leaves(self, space: Space, *, is_action: bool) -> list[_Leaf]:
        assert isinstance(space, MessageSpace)
        leaves: list[_Leaf] = []

        def walk(descriptor: Any, path: tuple[str, ...], within: tuple[str, ...]) -> None:
            for field in descriptor.fields:
                bounds = space.notes.bounds.get(field.full_name, pb.Bounds())
                length = getattr(self._config, bounds.length_from) if bounds.length_from else bounds.length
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
    if field.message_type and (field.is_repeated or field.message_type.full_name in within):
        return "it is a list of messages" if field.is_repeated else "it contains itself"
    return "its length varies; if it does not, give it under `bounds`" if field.is_repeated and not length else None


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
        if field.is_repeated:
            return _Leaf(path, spaces.MultiDiscrete([len(choices)] * length), choices, True)
        choices += [None] * field.has_presence
        return _Leaf(path, spaces.Discrete(len(choices)), choices, False)
    dtypes = {field.CPPTYPE_FLOAT: np.float32, field.CPPTYPE_DOUBLE: np.float64, field.CPPTYPE_INT32: np.int32,
              field.CPPTYPE_UINT32: np.uint32, field.CPPTYPE_UINT64: np.uint64}  # fmt: skip
    dtype: Any = dtypes.get(field.cpp_type, np.int64)
    low, high = (-np.inf, np.inf) if is_float else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    low, high = bounds.min if bounds.HasField("min") else low, bounds.max if bounds.HasField("max") else high
    shape = (length if field.is_repeated else 1,)
    return _Leaf(
        path, spaces.Box(np.full(shape, low, dtype), np.full(shape, high, dtype), dtype=dtype), None, field.is_repeated
    )


def _combined(leaves: list[_Leaf]) -> Any:
    return leaves[0].space if len(leaves) == 1 else spaces.Dict([(".".join(leaf.path), leaf.space) for leaf in leaves])


def _rebuilt(space: ValueSpace) -> Any:
    members, low, high = [_rebuilt(member) for member in space.members], space.low, space.high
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


def _blank(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _blank(member) for key, member in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_blank, space.spaces))
    if isinstance(space, spaces.Text):
        return space.characters[0] * space.min_length
    if isinstance(space, spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    return np.zeros(space.shape, space.dtype) if isinstance(space, spaces.MultiBinary) else space.start.copy()


def rendering(player: EpisodeSeat, mode: str | None) -> Any:
    if player.turn is None or mode is None:
        return None
    if mode == "ansi":
        from trialyard.agents.views import describe_observation

        return describe_observation(player.turn)
    if player.turn.image is None:
        raise InputError("this game draws no image for this seat: use render_mode='ansi'")
    import io

    from PIL import Image

    return np.array(Image.open(io.BytesIO(player.turn.image)).convert("RGB"))
