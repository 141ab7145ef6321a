"""Copies a vector's batched infos into columns, from which each copy's own info can be read back."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from trialyard import pb
from trialyard.errors import ContractError, brief
from trialyard.games.adapters.gymnasium import SEAT
from trialyard.spec.spaces.arrays import can_send
from trialyard.spec.spaces.data import write_data
from trialyard.training.vectors.values import as_array, bytes_of, objects

_DEEPEST = 16  # a deeper dictionary is left to `write_data`, which refuses one that contains itself

Path = tuple[str, ...]
Name = tuple[Path, Any, tuple[int, ...]]
"""A column's keys from the top, its dtype and the shape of its values. A dictionary's dtype is ""."""
Column = tuple[Any, Any]
"""An array with a value for each row or, for a dictionary, None. Then the rows that have it, or None if all do."""


class Infos(NamedTuple):
    """The infos of some rows."""

    columns: dict[Name, Column]
    """The keys whose values are numbers, arrays of them, or dictionaries of those."""
    rest: Any
    """The other keys and values of each row, as a serialised `pb.DataItems`. None if there are none."""

    @property
    def size(self) -> int:
        """About how many bytes they take."""
        size = sum([values.nbytes for values, _ in self.columns.values() if values is not None])
        return size if self.rest is None else size + self.rest.nbytes + sum(map(len, self.rest))

    def take(self, rows: Any) -> "Infos":
        """Returns the infos of the rows with these numbers, without the columns that none of them has."""
        columns = {}
        for name, (values, mask) in self.columns.items():
            own_mask = None if mask is None else mask[rows]
            if own_mask is None or own_mask.any():
                columns[name] = None if values is None else values[rows], own_mask
        return Infos(columns, None if self.rest is None else self.rest[rows])


NO_INFOS = Infos({}, None)


def pack_infos(infos: Any, count: int) -> Infos:
    """Returns a copy of the infos of `count` copies. They are batched as Gymnasium does it, or a list with each one's.

    Raises ContractError if they are neither.
    """
    if type(infos) is dict and not infos:
        return NO_INFOS
    if isinstance(infos, list | tuple) and len(infos) == count and all(isinstance(one, Mapping) for one in infos):
        return Infos({}, _serialised(infos))
    if not isinstance(infos, Mapping):
        raise ContractError(f"the infos for '{SEAT}': {brief(infos)} is not a dictionary, or a list of {count}")
    columns: dict[Name, Column] = {}
    others = []
    for key, value, mask in _members(infos, count):
        own: dict[Name, Column] = {}
        if _add_columns(own, (key,), (value, mask), count):
            columns |= own
        else:
            others.append((key, value, mask))
    return Infos(columns, _serialised(_split(others, count, 0)) if others else None)


def _members(infos: Mapping[Any, Any], count: int) -> list[tuple[Any, Any, Any]]:
    """Returns each key, its value, and a copy of the mask `_KEY` of the copies that have it, or None if all do."""
    masks = {}
    for key in infos:
        if (mask := infos.get(f"_{key}")) is not None and hasattr(mask, "__array__"):
            mask = as_array(mask)
            if mask.shape == (count,) and mask.dtype == bool:
                masks[f"_{key}"] = None if np.count_nonzero(mask) == count else mask.copy()
    if not masks:
        return [(key, value, None) for key, value in infos.items()]
    return [(key, value, masks.get(f"_{key}")) for key, value in infos.items() if key not in masks]


def _add_columns(columns: dict[Name, Column], path: Path, column: Column, count: int) -> bool:
    """Adds the columns of one key's value and mask, and returns whether columns can hold all of it."""
    value, mask = column
    if type(path[-1]) is not str or not path[-1].isprintable():
        return False
    if hasattr(value, "__array__"):
        array = as_array(value)
        shape = array.shape
        if shape[:1] != (count,) or not array.size or not can_send(array.dtype):
            return False
        columns[path, array.dtype, shape[1:]] = array.copy(), mask
        return True
    if not isinstance(value, dict) or len(path) > _DEEPEST:
        return False
    columns[path, "", ()] = None, mask
    members = _members(value, count)
    return all(_add_columns(columns, (*path, key), (inner, own), count) for key, inner, own in members)


def _split(members: Sequence[tuple[Any, Any, Any]], count: int, depth: int) -> list[dict[Any, Any]]:
    """Returns each copy's own dictionary. A value that is not a batch belongs to every copy."""
    infos: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, value, mask in members:
        values = as_array(value) if hasattr(value, "__array__") else value
        shared = values if hasattr(value, "detach") else value
        if isinstance(value, Mapping) and depth < _DEEPEST:
            values = _split(_members(value, count), count, depth + 1)
        if isinstance(values, np.ndarray):
            is_batch = values.shape[:1] == (count,)
        else:
            is_batch = isinstance(values, list | tuple) and len(values) == count
        copies = range(count) if mask is None else np.flatnonzero(mask).tolist()
        for copy in copies:
            infos[copy][key] = values[copy] if is_batch else shared
    return infos


def _serialised(infos: Sequence[Mapping[Any, Any]]) -> Any:
    payloads = [b""] * len(infos)
    for copy, info in enumerate(infos):
        if info:
            wire = pb.Data()
            try:
                write_data(wire, info)
            except ContractError as error:
                raise ContractError(f"the info for '{SEAT}' in copy {copy}: {error}") from None
            payloads[copy] = wire.dictionary.SerializeToString()
    return objects(payloads)


def join_infos(parts: Sequence[Infos], counts: Sequence[int]) -> Infos:
    """Returns the rows of all the parts, one after the other. `counts` says how many rows each has."""
    total = sum(counts)
    found = defaultdict[Name, list[tuple[slice, Column]]](list)
    rest = np.full(total, b"", object) if any(part.rest is not None for part in parts) else None
    start = 0
    for part, count in zip(parts, counts, strict=True):
        rows = slice(start, start + count)
        for name, column in part.columns.items():
            found[name].append((rows, column))
        if rest is not None and part.rest is not None:
            rest[rows] = part.rest
        start += count
    columns = {}
    for (path, dtype, shape), pieces in found.items():
        values = None if isinstance(dtype, str) else np.zeros((total, *shape), dtype)
        mask = np.zeros(total, bool)
        for rows, (own_values, own_mask) in pieces:
            mask[rows] = True if own_mask is None else own_mask
            if values is not None:
                values[rows] = own_values
        columns[path, dtype, shape] = values, None if mask.all() else mask
    return Infos(columns, rest)


def table_of(infos: Infos, count: int) -> tuple[bytes, Any]:
    """Returns the columns of `count` rows as a `pb.Table` has them: a layout, and a matrix of bytes."""
    by_parent = defaultdict[Path, list[Name]](list)
    for name in infos.columns:
        by_parent[name[0][:-1]].append(name)
    pieces = [np.empty((count, 0), np.uint8)]

    def add_members(parent: pb.Column, path: Path) -> None:
        for name in by_parent[path]:
            own_path, dtype, shape = name
            values, mask = infos.columns[name]
            if mask is None and values is None and not by_parent[own_path]:
                mask = np.ones(count, bool)  # an empty dictionary has no other bytes by which to count its rows
            column = parent.members.add(key=own_path[-1], shape=shape, is_sparse=mask is not None)
            if mask is not None:
                pieces.append(bytes_of(mask))
            if values is None:
                add_members(column, own_path)
            else:
                column.dtype = dtype.name
                pieces.append(bytes_of(values))

    root = pb.Column()
    add_members(root, ())
    return root.SerializeToString(), np.concatenate(pieces, axis=1)
