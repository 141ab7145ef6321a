"""Gives each space an Arrow type, and turns its values into a column. A value is written exactly, or refused."""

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
    """Returns the column for a space's values. `path` names the space within its container, for errors."""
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
    keys = space.keys or range(len(space.members))  # a tuple's members go by their places
    members = {
        key: column_of(member, arrays_as_bytes=arrays_as_bytes, path=f"{path}[{key!r}]")
        for key, member in zip(keys, space.members, strict=True)
    }
    if not members:
        return pa.bool_(), lambda values: pa.array([True] * len(values))  # Parquet has no empty struct

    def build(values: list[Any]) -> Any:
        parts = [make([value[key] for value in values]) for key, (_, make) in members.items()]
        return pa.StructArray.from_arrays(parts, list(map(str, members)))

    return pa.struct([(str(key), kind) for key, (kind, _) in members.items()]), build


def _array(space: Any, as_bytes: bool, path: str) -> Column:
    """Returns the column for a space of NumPy values: nested lists, or with `as_bytes` a struct of raw bytes."""
    import numpy as np

    shape = space.low.shape
    dtype = space.low.dtype
    if dtype.name == "float16" and not (as_bytes and shape):
        dtype = np.dtype("<f4")  # float32 holds each float16 exactly

    def exact(value: Any) -> Any:
        """Casts a value to the space's dtype. Raises InputError if that would change it."""
        if value.dtype == dtype:
            return value
        with np.errstate(all="ignore"):
            cast = value.astype(dtype)
            cast_back = cast.astype(value.dtype)
            if not (np.array_equal(cast, value, equal_nan=True) and np.array_equal(cast_back, value, equal_nan=True)):
                where = f" of {path}" if path else ""
                raise InputError(f"the {value.dtype} values{where} do not fit its space's {dtype}")
        return cast

    if as_bytes and shape:
        whole = pa.struct([("dtype", pa.string()), ("shape", pa.list_(pa.int64())), ("data", pa.binary())])
        return whole, lambda values: pa.array([(value.dtype.name, shape, value.tobytes()) for value in values], whole)

    def build(values: list[Any]) -> Any:
        """Makes one flat array of all the numbers, and groups them into lists from the innermost axis outwards."""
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
    """Returns the field for a message. `members` has each member's field, and the function that reads its value."""
    if not members:
        return pa.bool_(), lambda _: True  # Parquet has no empty struct

    def convert(message: Any) -> dict[str, Any]:
        converted = {}
        for name, ((_, fit), get) in members.items():
            value = get(message)
            converted[name] = None if value is None else fit(value)
        return converted

    return pa.struct([(name, kind) for name, ((kind, _), _) in members.items()]), convert


def _message(descriptor: Any, within: tuple[str, ...]) -> Field:
    """Returns the field for a message type, which lies `within` the types of these names.

    A well-known type, and a message that contains itself, are written as JSON text.
    """
    if is_well_known(descriptor) or descriptor.full_name in within:
        return pa.string(), lambda message: strict_json(to_json(message))
    within = (*within, descriptor.full_name)
    return _struct({field.name: (_field(field, within), _getter(field)) for field in descriptor.fields})


def _getter(field: Any) -> Any:
    """Returns a function that reads a field of a message, and gives None if the field is unset.

    Protobuf keeps a closed enum's unknown numbers apart from the field, so they are fetched from there.
    """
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
    """Returns the Arrow field for a protobuf field, which may be a map or a list."""
    if is_map(field):
        key_field, value_field = field.message_type.fields
        key, _ = _single(key_field, within)
        value, fit_value = _single(value_field, within)
        return pa.map_(key, value), lambda mapping: [(name, fit_value(mapping[name])) for name in sorted(mapping)]
    kind, fit = _single(field, within)
    if is_repeated(field):
        return pa.list_(kind), lambda items: list(map(fit, items))
    return kind, fit


def _single(field: Any, within: tuple[str, ...]) -> Field:
    """Returns the Arrow field for a single value of a protobuf field. An enum is written by name."""
    if field.message_type:
        return _message(field.message_type, within)
    if field.enum_type:
        known = {value.number: value.name for value in field.enum_type.values}
        return pa.string(), lambda number: known.get(number) or str(number)
    names = ("INT32", "INT64", "UINT32", "UINT64", "DOUBLE", "FLOAT", "BOOL", "STRING")
    alias = next(name.lower() for name in names if field.cpp_type == getattr(field, f"CPPTYPE_{name}"))
    kind = pa.binary() if field.type == field.TYPE_BYTES else pa.type_for_alias(alias)
    return kind, lambda value: value
