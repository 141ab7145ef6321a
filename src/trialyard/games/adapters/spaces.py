"""Describes Gymnasium spaces in a spec."""

import copy
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from gymnasium import spaces

from trialyard import pb
from trialyard.errors import InputError
from trialyard.spec.spaces.action_names import add_names
from trialyard.spec.spaces.arrays import Kind, pack_array
from trialyard.spec.spec import Spec

# The actor classes of the two kinds of observer.
SPECTATOR = "spectator"
STATE = "state"
_MOST_ALIKE_BY_CHANCE = 8  # up to so many characters may have been written in the order that their set has


def spec_for(
    seats: Mapping[str, tuple[Any, Any]],
    state_space: Any,
    action_names: Mapping[str, Mapping[str, int]],
    reward_spaces: Mapping[str, Any],
) -> Spec:
    """Returns the spec of a game, from each seat's observation and action space in `seats`.

    If all seats have the same spaces they share the class `player`, and otherwise each has a class of its own name.
    There is always a class for spectators, and with a `state_space` a seat that observes the state.
    """
    files = FileDescriptorSet()
    files.file.add().ParseFromString(pb.Value.DESCRIPTOR.file.serialized_pb)
    spec = pb.Spec(descriptors=files.SerializeToString())
    value = pb.Value.DESCRIPTOR.full_name
    described = {
        name: (describe(observation, f"the observation of '{name}'"), describe(action, f"the action of '{name}'"))
        for name, (observation, action) in seats.items()
    }
    rewards = {name: describe(space, f"the reward of '{name}'") for name, space in reward_spaces.items()}
    forms = [(*pair, rewards.get(name)) for name, pair in described.items()]
    alike = all(form == forms[0] for form in forms)
    for name, (observation, action) in described.items():
        seat = spec.seats.add(name=name, actor_class="player" if alike else name)
        if not (alike and spec.actor_classes):  # a shared class is added only once
            spec.actor_classes.add(
                name=seat.actor_class,
                observation_type=value,
                action_type=value,
                observation_values=observation,
                action_values=action,
                reward_values=rewards.get(name),
            )
    # Names that all seats share are stored once, for their class.
    first_names = next(iter(action_names.values()), None)
    is_shared = alike and all(action_names.get(name) == first_names for name in seats)
    named_seats = spec.seats[:1] if is_shared else spec.seats
    for seat in named_seats:
        if names := action_names.get(seat.name):
            payloads = ((name, pb.Value(integer=action).SerializeToString()) for name, action in names.items())
            add_names(spec, seat.actor_class, "" if is_shared else seat.name, payloads)
    nothing = pb.ValueSpace(kind=Kind.KIND_TUPLE)
    spec.actor_classes.add(name=SPECTATOR, observation_type=value, observation_values=nothing, gives_feedback=True)
    if state_space is not None:
        spec.actor_classes.add(
            name=STATE, observation_type=value, observation_values=describe(state_space, "the state")
        )
        spec.seats.add(name=STATE, actor_class=STATE)
    return Spec(spec)


def describe(space: Any, where: str) -> pb.ValueSpace:
    """Returns the spec's form of a Gymnasium space. `where` names the space, if it is of a kind that cannot be sent."""

    def bounded(kind: Any, low: Any, high: Any, dtype: Any) -> pb.ValueSpace:
        return pb.ValueSpace(
            kind=kind, low=pack_array(np.asarray(low, dtype)), high=pack_array(np.asarray(high, dtype))
        )

    if isinstance(space, spaces.Discrete):
        return bounded(Kind.KIND_DISCRETE, space.start, space.start + space.n - 1, space.dtype)
    if isinstance(space, spaces.Box):
        return bounded(Kind.KIND_BOX, space.low, space.high, space.dtype)
    if isinstance(space, spaces.MultiDiscrete):
        return bounded(Kind.KIND_MULTI_DISCRETE, space.start, space.start + space.nvec - 1, space.dtype)
    if isinstance(space, spaces.MultiBinary):
        return bounded(Kind.KIND_MULTI_BINARY, np.zeros(space.shape), np.ones(space.shape), space.dtype)
    if isinstance(space, spaces.Text):
        text = bounded(Kind.KIND_TEXT, space.min_length, space.max_length, np.int64)
        text.characters = _characters_of(space)
        return text
    if isinstance(space, spaces.Tuple):
        members = [describe(member, f"{where}[{place}]") for place, member in enumerate(space.spaces)]
        return pb.ValueSpace(kind=Kind.KIND_TUPLE, members=members)
    if isinstance(space, spaces.Dict) and all(isinstance(key, str) for key in space.spaces):
        members = [describe(member, f"{where}['{key}']") for key, member in space.spaces.items()]
        return pb.ValueSpace(kind=Kind.KIND_DICT, keys=list(space.spaces), members=members)
    if _holds_strings(space):
        text = bounded(Kind.KIND_TEXT, 0, 0, np.int64)
        text.any_text = True
        return text
    raise InputError(
        f"{where} is a {type(space).__name__} space. Those that can be sent are Discrete, Box, MultiDiscrete, "
        "MultiBinary, Text or any other space of strings, Tuple, and Dict with text keys"
    )


def _holds_strings(space: Any) -> bool:
    """Returns whether a space's values are strings, as those of Minigrid's MissionSpace are."""
    if not isinstance(space, spaces.Space) or space.shape:
        return False
    if space.dtype is not None and space.dtype.kind == "U":
        return True
    if any(get_args(base) == (str,) for base in getattr(space, "__orig_bases__", ())):
        return True
    try:
        return isinstance(copy.deepcopy(space).sample(), str)  # the game's own generator stays as it is
    except NotImplementedError:
        return False


def _characters_of(space: spaces.Text) -> str:
    """Returns the characters in the order that numbers them, which flattening and masks go by."""
    characters = space.character_list
    # Before 1.4, Gymnasium left a set, such as its default, in an order that is different in each process.
    has_no_order = len(characters) > _MOST_ALIKE_BY_CHANCE and characters == tuple(space.character_set)
    return "".join(sorted(characters) if has_no_order else characters)
