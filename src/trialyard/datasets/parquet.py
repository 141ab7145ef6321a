"""Writes decisions to Parquet, with a column type for every field of the game's messages."""

import json
from typing import IO, Any

from trialyard.extras import require

require("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

from trialyard.datasets.decisions import Decision
from trialyard.datasets.rows import as_row
from trialyard.errors import InputError
from trialyard.spec.space import MessageSpace, Space
from trialyard.spec.to_json import is_map, is_well_known, to_json

_GROUP_BYTES = 16 * 2**20
_SLICE_BYTES = 2**18  # rows are far larger as Python objects, so few are kept in that form
Column = tuple[Any, Any]
"""An Arrow type, and the function that makes a value fit it."""


class ParquetWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._writer: Any = None
        self._columns: dict[Space, Column] = {}
        self._rows: list[dict[str, Any]] = []
        self._slices: list[Any] = []
        self._slice_rows = 1
        self._bytes = 0

    def add(self, decision: Decision) -> None:
        spaces: Any = decision._actor_class.observation_space, decision._actor_class.action_space
        if not all(space in self._columns for space in spaces):
            self._admit(decision, spaces)
        row = as_row(decision, lambda space, value: self._columns[space][1](value))
        row["note"] = None if decision.note is None else json.dumps(decision.note)
        self._rows.append(row)
        if len(self._rows) >= self._slice_rows:
            self._flush(whole=False)

    def close(self) -> None:
        if self._writer:
            self._flush(whole=True)
            self._writer.close()

    def _admit(self, decision: Decision, spaces: tuple[Space, Space]) -> None:
        self._columns = {**self._columns, **{space: _column(space) for space in spaces}}
        observation, action = (self._columns[space][0] for space in spaces)
        typed = {
            "seed": pa.int64(),
            "tick": pa.int64(),
            "observation": observation,
            "action": action,
            "reward": pa.float64(),
            "next_observation": observation,
            "terminated": pa.bool_(),
            "truncated": pa.bool_(),
        }
        schema = pa.schema([(name, typed.get(name, pa.string())) for name in as_row(decision, lambda *_: None)])
        if self._writer is None:
            self._schema, self._first = schema, decision
            self._writer = pq.ParquetWriter(self._file, schema, compression="zstd")
        elif schema != self._schema:
            one, other = (f"'{d.actor.name}' in {d.trial.environment}" for d in (self._first, decision))
            raise InputError(
                f"{one} and {other} have different spaces, and a Parquet file has one schema: filter by game or actor"
            )

    def _flush(self, *, whole: bool) -> None:
        if self._rows:
            piece = pa.RecordBatch.from_pylist(self._rows, self._schema)
            self._slice_rows = max(1, min(2 * self._slice_rows, len(self._rows) * _SLICE_BYTES // piece.nbytes))
            self._slices.append(piece)
            self._rows, self._bytes = [], self._bytes + piece.nbytes
        if self._slices and (whole or self._bytes >= _GROUP_BYTES):
            self._writer.write_table(pa.Table.from_batches(self._slices))
            self._slices, self._bytes = [], 0


def _column(space: Any) -> Column:
    if isinstance(space, MessageSpace):
        return _message(space.message_class.DESCRIPTOR, ())
    if space.is_container:
        keys = space.keys or list(range(len(space.members)))
        return _struct(
            {
                str(key): (_column(member), lambda value, key=key: value[key])
                for key, member in zip(keys, space.members, strict=True)
            }
        )
    if space.name == "Text":
        return pa.string(), str
    dtype = "float32" if space.low.dtype.name == "float16" else space.low.dtype.name
    kind = pa.type_for_alias(dtype)
    for _ in space.low.shape:
        kind = pa.list_(kind)
    return kind, lambda value: value.astype(dtype).tolist()


def _struct(members: dict[str, tuple[Column, Any]]) -> Column:
    if not members:
        return pa.bool_(), lambda _: True  # Parquet has no empty struct

    def convert(value: Any) -> dict[str, Any]:
        return {name: None if (part := get(value)) is None else fit(part) for name, ((_, fit), get) in members.items()}

    return pa.struct([(name, kind) for name, ((kind, _), _) in members.items()]), convert


def _message(descriptor: Any, within: tuple[str, ...]) -> Column:
    if is_well_known(descriptor) or descriptor.full_name in within:
        return pa.string(), lambda message: json.dumps(to_json(message))
    within = (*within, descriptor.full_name)
    return _struct({field.name: (_field(field, within), _getter(field)) for field in descriptor.fields})


def _getter(field: Any) -> Any:
    name = field.name
    if field.has_presence:
        return lambda message: getattr(message, name) if message.HasField(name) else None
    return lambda message: getattr(message, name)


def _field(field: Any, within: tuple[str, ...]) -> Column:
    if is_map(field):
        (key, _), (value, fit_value) = (_single(part, within) for part in field.message_type.fields)
        return pa.map_(key, value), lambda mapping: [(name, fit_value(mapping[name])) for name in sorted(mapping)]
    kind, fit = _single(field, within)
    return (pa.list_(kind), lambda items: list(map(fit, items))) if field.is_repeated else (kind, fit)


def _single(field: Any, within: tuple[str, ...]) -> Column:
    if field.message_type:
        return _message(field.message_type, within)
    if field.enum_type:
        return pa.string(), {value.number: value.name for value in field.enum_type.values}.__getitem__
    names = ("INT32", "INT64", "UINT32", "UINT64", "DOUBLE", "FLOAT", "BOOL", "STRING")
    alias = next(name.lower() for name in names if field.cpp_type == getattr(field, f"CPPTYPE_{name}"))
    return pa.binary() if field.type == field.TYPE_BYTES else pa.type_for_alias(alias), lambda value: value
