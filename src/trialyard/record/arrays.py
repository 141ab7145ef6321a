"""Reads a record's `Arrays` entries as ordinary steps and actions.

It does without NumPy, which a program that only serves or shows records may lack. It writes payloads a column at a time
by joining bytes, since a protobuf message for each would cost ten times as much.
"""

import functools
import math
import struct
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

from trialyard import pb
from trialyard.record.fields import opening

MID_EPISODE = "mid_episode"
"""The key, in the info of a vector's trial, that says that it holds only the rest of an episode."""

# The code of the module `struct` for each of NumPy's types.
_CODES = {
    "bool": "?",
    "int8": "b",
    "int16": "h",
    "int32": "i",
    "int64": "q",
    "uint8": "B",
    "uint16": "H",
    "uint32": "I",
    "uint64": "Q",
    "float16": "e",
    "float32": "f",
    "float64": "d",
}
_ITEM = pb.DataItems.ITEMS_FIELD_NUMBER

Columns = Iterator[Sequence[Any]]


class _Node(NamedTuple):
    """A `pb.Column`, with what is the same in all of its payloads."""

    code: str
    """The format of its own bytes and its members', for `struct`."""
    header: bytes | None
    """What an array's bytes follow in its payload. None for an integer, and for a column with members."""
    members: list["_Node"] | None
    key: bytes
    """Its key, as a serialised `pb.DataItems`."""
    is_sparse: bool


def unfolded(record: pb.Record) -> Iterator[pb.Entry]:
    """Yields a record's entries, with steps, actions and a routine in the place of each `Arrays`."""
    for entry in record.entries:
        if entry.HasField("arrays"):
            yield from _unfold(entry.arrays)
        else:
            yield entry


def _unfold(wire: pb.Arrays) -> Iterator[pb.Entry]:
    """Yields the entries that arrays stand for. Raises ValueError if they are malformed."""
    try:
        observations = _values(wire.observations)
        actions = _values(wire.actions)
        rewards = [reward for (reward,) in struct.iter_unpack("<" + _CODES[wire.reward_dtype], wire.rewards)]
        aids = _aids(wire.infos) or [b""] * wire.steps
        vectors = _reward_vectors(wire.reward_vectors) if wire.reward_vectors.layout else None
    except (KeyError, struct.error) as error:
        raise ValueError(f"the rows of an entry of arrays do not fit their layout: {error}") from None
    first = 0 if wire.tick else 1  # the place of the first step that follows an action
    is_even = len(observations) == len(aids) == wire.steps == len(actions) + first == len(rewards) + first
    if not is_even or (vectors is not None and len(vectors) != len(rewards)):
        raise ValueError("the tables of an entry of arrays differ in length")
    if vectors:
        aids[first:] = _joined([aids[first:], vectors])  # joined messages read as one
    if first:
        yield _step(0, observations[0], aids[0], act=True)
    has_ended = wire.terminated or wire.truncated
    if ordinary := len(actions) - has_ended:
        entry = pb.Entry()
        routine = entry.routine
        routine.tick = wire.tick + first - 1
        routine.first_answers = 1
        routine.steps.extend([1] * (3 * ordinary))
        routine.answered.extend([0] * ordinary)
        routine.seconds.extend([0.0] * ordinary)
        routine.payloads.extend(actions[:ordinary])
        routine.rewards.extend(rewards[:ordinary])
        routine.observations.extend(observations[first : first + ordinary])
        if any(aids):
            routine.aids.extend(aids[first : first + ordinary])
        yield entry
    if has_ended:
        tick = wire.tick + wire.steps - 1
        yield pb.Entry(action=pb.Action(tick=tick - 1, payload=actions[-1]))
        last = _step(tick, observations[-1], aids[-1], act=False)
        last.step.done = wire.terminated
        last.step.truncated = wire.truncated
        view = last.step.views[0]
        view.reward = rewards[-1]
        if wire.terminated and wire.truncated:  # the trial's end can say only one of the two
            view.terminated = True
            view.truncated = True
        yield last


def last_step_as_first(wire: pb.Arrays) -> pb.Entry:
    """Returns the step of tick 0 for a trial that begins with the last observation and info of these arrays."""
    return _step(0, _values(wire.observations)[-1], (_aids(wire.infos) or [b""])[-1], act=True)


def _step(tick: int, observation: bytes, aids: bytes, *, act: bool) -> pb.Entry:
    entry = pb.Entry()
    entry.step.tick = tick
    view = entry.step.views.add(observation=observation, act=act)
    if aids:
        view.aids.MergeFromString(aids)
    return entry


def _values(table: pb.Table) -> list[bytes]:
    """Returns a table's rows as serialised `pb.Value`s."""
    if not table.layout:
        return table.payloads[:]
    root = _root(table.layout, is_info=False)
    return _values_of(root, _columns(root, table)) if table.rows else []


def _values_of(node: _Node, columns: Columns) -> list[bytes]:
    if node.members is not None:
        members = [_framed(pb.Values.VALUES_FIELD_NUMBER, _values_of(member, columns)) for member in node.members]
        return _framed(pb.Value.MEMBERS_FIELD_NUMBER, _joined(members))
    return list(map(_integer if node.header is None else node.header.__add__, next(columns)))


def _aids(table: pb.Table) -> list[bytes]:
    """Returns a table of infos as serialised `pb.Aids`, or an empty list if it has neither rows nor payloads."""
    items = [table.payloads[:]] if table.payloads else []
    if table.rows:
        root = _root(table.layout, is_info=True)
        columns = _columns(root, table)
        items = [*(_items_of(member, columns) for member in root.members or ()), *items]
    if not items:
        return []
    joined = _joined(items)
    return _only(joined, _framed(pb.Aids.INFO_FIELD_NUMBER, _framed(pb.Data.DICTIONARY_FIELD_NUMBER, joined)))


def _reward_vectors(table: pb.Table) -> list[bytes]:
    """Returns a table of vector rewards as serialised `pb.Aids`."""
    code, header = _vector_form(table.layout)
    return [header + data for (data,) in struct.iter_unpack(code, table.rows)]


@functools.lru_cache(maxsize=256)
def _vector_form(layout: bytes) -> tuple[str, bytes]:
    """Returns the format of a vector reward's bytes, for `struct`, and what they follow in a serialised `pb.Aids`."""
    array = _zeros(pb.Column.FromString(layout))
    size = len(array.data)
    return f"{size}s", pb.Aids(reward_vector=array).SerializeToString()[:-size]


def _items_of(node: _Node, columns: Columns) -> list[bytes]:
    """Returns a member's key and value in each row as a serialised `pb.DataItems`, or nothing where a row lacks it."""
    presence = next(columns) if node.is_sparse else None
    if node.header is not None:
        items = list(map(node.header.__add__, next(columns)))
    else:
        members = [_items_of(member, columns) for member in node.members or ()]
        joined = _joined(members) if members else [b""] * len(presence or ())
        items = list(map(node.key.__add__, _framed(_ITEM, _framed(pb.Data.DICTIONARY_FIELD_NUMBER, joined))))
    return items if presence is None else _only(presence, items)


def _only(flags: Sequence[object], items: list[bytes]) -> list[bytes]:
    """Returns the items, with nothing in the place of each whose flag is false."""
    if all(flags):
        return items
    kept = [b""] * len(items)
    for place in compress(range(len(items)), flags):
        kept[place] = items[place]
    return kept


def _columns(root: _Node, table: pb.Table) -> Columns:
    return zip(*struct.iter_unpack("<" + root.code, table.rows), strict=True)


def _joined(columns: list[list[bytes]]) -> list[bytes]:
    return columns[0] if len(columns) == 1 else list(map(b"".join, zip(*columns, strict=True)))


@functools.lru_cache(maxsize=256)
def _root(layout: bytes, *, is_info: bool) -> _Node:
    return _node(pb.Column.FromString(layout), is_info=is_info)


def _node(column: pb.Column, *, is_info: bool) -> _Node:
    flag = "?" if column.is_sparse else ""
    key = pb.DataItems(items=[pb.Data(text=column.key)])
    if not column.dtype:
        members = [_node(member, is_info=is_info) for member in column.members]
        code = flag + "".join(member.code for member in members)
        return _Node(code, None, members, key=key.SerializeToString(), is_sparse=column.is_sparse)
    if column.is_integer:
        return _Node(_CODES[column.dtype], None, None, key=b"", is_sparse=False)
    array = _zeros(column)
    size = len(array.data)
    key.items.append(pb.Data(array=array) if column.shape else pb.Data(scalar=array))
    example = (key if is_info else pb.Value(array=array)).SerializeToString()
    return _Node(f"{flag}{size}s", example[: len(example) - size], None, key=b"", is_sparse=column.is_sparse)


def _zeros(column: pb.Column) -> pb.Array:
    """Returns an example of a column's arrays. Its bytes are the last of a payload, and the rest is as in any other."""
    size = struct.calcsize("<" + _CODES[column.dtype]) * math.prod(column.shape)
    return pb.Array(dtype=column.dtype, shape=column.shape, data=bytes(size))


def _framed(field: int, messages: list[bytes]) -> list[bytes]:
    """Returns each serialised message as the field of this number in another message."""
    lengths = set(map(len, messages))
    if len(lengths) == 1:
        return list(map(opening(field, lengths.pop()).__add__, messages))
    return [opening(field, len(message)) + message for message in messages]


@functools.lru_cache(maxsize=8192)
def _integer(integer: int) -> bytes:
    return pb.Value(integer=integer).SerializeToString()
