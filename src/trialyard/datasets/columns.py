"""The Arrow type of each space, and how its values become a column. A value is written exactly, or refused."""

import math
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from trialyard._util.text import strict_json
from trialyard.errors import InputError
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.to_json import is_map, is_well_known, to_json, unknown_enum_numbers
from trialyard.spec.spaces.json_space import JsonSpace, TextSpace
from trialyard.spec.spaces.space import BytesSpace, MessageSpace

Column = tuple[Any, Callable[[list[Any]], Any]]
"""An Arrow type, and the function that makes an Arrow array of some values."""
Field = tuple[Any, Any]
"""An Arrow type, and the function that makes one value fit it."""


def column_of(space: Any, *, arrays_as_bytes: bool, path: str = "") -> Column:
    if isinstance(space, MessageSpace):
        kind, fit = _message(space.message_class.DESCRIPTOR, ())
        return kind, lambda values: pa.array(list(map(fit, values)), kind)
    if isinstance(space, JsonSpace):
        return pa.string(), lambda values: pa.array(list(map(strict_json, values)), pa.string())
    if isinstance(space, BytesSpace | TextSpace) or space.name == "Text":
        kind = pa.binary() if isinstance(space, BytesSpace) else pa.string()
        return kind, lambda values: pa.array(values, kind)
    if not space.is_container:
        return _array(space, arrays_as_bytes, path)
    members = {
        key: column_of(member, arrays_as_bytes=arrays_as_bytes, path=f"{path}[{key!r}]")
        for key, member in zip(space.keys or range(len(space.members)), space.members, strict=True)
    }
    if not members:
        return pa.bool_(), lambda values: pa.array([True] * len(values))  # Parquet has no empty struct

    def build(values: list[Any]) -> Any:
        parts = [make([value[key] for value in values]) for key, (_, make) in members.items()]
        return pa.StructArray.from_arrays(parts, list(map(str, members)))

    return pa.struct([(str(key), kind) for key, (kind, _) in members.items()]), build


def _array(space: Any, as_bytes: bool, path: str) -> Column:
    import numpy as np

    shape, dtype = space.low.shape, space.low.dtype
    if dtype.name == "float16" and not (as_bytes and shape):
        dtype = np.dtype("<f4")  # which holds each such value exactly

    def exact(value: Any) -> Any:
        if value.dtype == dtype:
            return value
        with np.errstate(all="ignore"):
            cast = value.astype(dtype)
            if not all(np.array_equal(one, value, equal_nan=True) for one in (cast, cast.astype(value.dtype))):
                raise InputError(f"the {value.dtype} values{path and f' of {path}'} do not fit its space's {dtype}")
        return cast

    if as_bytes and shape:
        whole = pa.struct([("dtype", pa.string()), ("shape", pa.list_(pa.int64())), ("data", pa.binary())])
        return whole, lambda values: pa.array([(one.dtype.name, shape, one.tobytes()) for one in values], whole)

    def build(values: list[Any]) -> Any:
        column = pa.array(np.stack(list(map(exact, values))).reshape(-1))
        for depth in reversed(range(len(shape))):
            offsets = np.arange(len(values) * math.prod(shape[:depth]) + 1, dtype=np.int32) * shape[depth]
            column = pa.ListArray.from_arrays(offsets, column)
        return column

    kind = pa.type_for_alias(dtype.name)
    for _ in shape:
        kind = pa.list_(kind)
    return kind, build


def _struct(members: dict[str, tuple[Field, Any]]) -> Field:
    if not members:
        return pa.bool_(), lambda _: True  # Parquet has no empty struct

    def convert(value: Any) -> dict[str, Any]:
        return {name: None if (part := get(value)) is None else fit(part) for name, ((_, fit), get) in members.items()}

    return pa.struct([(name, kind) for name, ((kind, _), _) in members.items()]), convert


def _message(descriptor: Any, within: tuple[str, ...]) -> Field:
    if is_well_known(descriptor) or descriptor.full_name in within:
        return pa.string(), lambda message: strict_json(to_json(message))
    within = (*within, descriptor.full_name)
    return _struct({field.name: (_field(field, within), _getter(field)) for field in descriptor.fields})


def _getter(field: Any) -> Any:
    name = field.name
    if field.enum_type and field.enum_type.is_closed and is_repeated(field):
        return lambda message: [*getattr(message, name), *unknown_enum_numbers(message).get(name, ())]
    if field.enum_type and field.enum_type.is_closed and field.has_presence:
        return lambda message: (
            getattr(message, name) if message.HasField(name) else unknown_enum_numbers(message).get(name, [None])[-1]
        )
    if field.has_presence:
        return lambda message: getattr(message, name) if message.HasField(name) else None
    return lambda message: getattr(message, name)


def _field(field: Any, within: tuple[str, ...]) -> Field:
    if is_map(field):
        (key, _), (value, fit_value) = (_single(part, within) for part in field.message_type.fields)
        return pa.map_(key, value), lambda mapping: [(name, fit_value(mapping[name])) for name in sorted(mapping)]
    kind, fit = _single(field, within)
    return (pa.list_(kind), lambda items: list(map(fit, items))) if is_repeated(field) else (kind, fit)


def _single(field: Any, within: tuple[str, ...]) -> Field:
    if field.message_type:
        return _message(field.message_type, within)
    if field.enum_type:
        known = {value.number: value.name for value in field.enum_type.values}
        return pa.string(), lambda number: known.get(number) or str(number)
    names = ("INT32", "INT64", "UINT32", "UINT64", "DOUBLE", "FLOAT", "BOOL", "STRING")
    alias = next(name.lower() for name in names if field.cpp_type == getattr(field, f"CPPTYPE_{name}"))
    return pa.binary() if field.type == field.TYPE_BYTES else pa.type_for_alias(alias), lambda value: value
