"""Converts any valid protobuf message to plain data, in protobuf's JSON form wherever that has one."""

import base64
import functools
import math
import struct
from collections.abc import Callable
from typing import Any

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from trialyard.spec.protos.fields import is_repeated

_LONG_INTEGERS = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_PLAIN_TYPES = {
    FieldDescriptor.CPPTYPE_INT32: int,
    FieldDescriptor.CPPTYPE_UINT32: int,
    FieldDescriptor.CPPTYPE_BOOL: bool,
}
_VARINT = 0


def is_map(field: FieldDescriptor) -> bool:
    """Returns whether a field is a map, which protobuf declares as a list of entries with a key and a value."""
    return field.message_type is not None and field.message_type.GetOptions().map_entry


def is_well_known(descriptor: Descriptor) -> bool:
    """Returns whether a message is one of protobuf's own, such as a Timestamp, with a JSON form of its own."""
    return descriptor.full_name.startswith("google.protobuf.") and descriptor.name != "Empty"


def to_json(message: Any, *, plain_integers: bool = False) -> Any:
    """Returns a message as plain data, with its fields in their order and its maps sorted.

    64-bit integers are strings, as in protobuf's JSON, unless `plain_integers` is set.
    """
    descriptor = message.DESCRIPTOR
    if descriptor.full_name == "google.protobuf.Any":
        return _any(message, plain_integers)
    if is_well_known(descriptor):
        try:
            return json_format.MessageToDict(message, preserving_proto_field_name=True)
        except (json_format.Error, ValueError, OverflowError):
            pass  # such as a Timestamp after the year 9999, or a Value of NaN: these are shown by their fields
    unknown = unknown_enum_numbers(message)
    data: dict[str, Any] = {}
    for field, name, as_plain in _fields_of(descriptor):
        value = getattr(message, name)
        if as_plain:
            data[name] = as_plain(value)
        elif is_map(field):
            pairs = {str(key).lower() if type(key) is bool else str(key): value[key] for key in value}
            data[name] = {
                key: _value(field.message_type.fields[1], pairs[key], plain_integers) for key in sorted(pairs)
            }
        elif is_repeated(field):
            data[name] = [_value(field, item, plain_integers) for item in value] + unknown.get(name, [])
        elif not field.has_presence or message.HasField(name):
            data[name] = _value(field, value, plain_integers)
        elif name in unknown:
            data[name] = unknown[name][-1]
    if descriptor.extension_ranges:
        for field, value in message.ListFields():
            if not field.is_extension:
                continue
            if is_repeated(field):
                data[f"[{field.full_name}]"] = [_value(field, item, plain_integers) for item in value]
            else:
                data[f"[{field.full_name}]"] = _value(field, value, plain_integers)
    return data


@functools.lru_cache(maxsize=1024)
def _fields_of(descriptor: Descriptor) -> list[tuple[Any, str, Callable[[Any], Any] | None]]:
    """Returns each field with its name, and a Python type if converting to that is all that its value needs."""
    fields: list[tuple[Any, str, Callable[[Any], Any] | None]] = []
    field: Any
    for field in descriptor.fields:
        as_plain = None if field.has_presence else _PLAIN_TYPES.get(field.cpp_type)
        fields.append((field, field.name, list if as_plain and is_repeated(field) else as_plain))
    return fields


def unknown_enum_numbers(message: Any) -> dict[str, list[int]]:
    """Returns the numbers that a message's closed enums do not know, by the name of their field.

    A closed enum, as in proto2, keeps such a number among the message's unknown fields.
    """
    numbers: dict[str, list[int]] = {}
    for unknown in UnknownFieldSet(message):  # type: ignore[attr-defined]
        field = message.DESCRIPTOR.fields_by_number.get(unknown.field_number)
        if field and field.enum_type and unknown.wire_type == _VARINT:
            signed = (unknown.data + 2**31) % 2**32 - 2**31  # an enum is a signed 32-bit integer
            numbers.setdefault(field.name, []).append(signed)
    return numbers


def scalar_to_json(field: Any, value: Any) -> Any:
    """Returns one value of a field as `to_json` writes it."""
    return _value(field, value, False)


def _value(field: Any, value: Any, plain_integers: bool) -> Any:
    if field.message_type:
        return to_json(value, plain_integers=plain_integers)
    if enum := field.enum_type:
        if enum.full_name == "google.protobuf.NullValue":
            return None
        return enum.values_by_number[value].name if value in enum.values_by_number else value
    if type(value) is bytes:  # a proto2 string need not be UTF-8
        text = base64.b64encode(value).decode()
        return text if field.type == field.TYPE_BYTES else {"invalid": "the text is not UTF-8", "base64": text}
    if type(value) is float:
        if not math.isfinite(value):
            if math.isnan(value):
                return "NaN"
            return "Infinity" if value > 0 else "-Infinity"
        return _shortest(value) if field.cpp_type == field.CPPTYPE_FLOAT else value
    return str(value) if field.cpp_type in _LONG_INTEGERS and not plain_integers else value


def _shortest(value: float) -> float:
    """Rounds a value to no more digits than it takes to give the same 32-bit float."""
    for digits in range(6, 10):
        rounded = float(f"{value:.{digits}g}")
        if struct.unpack("f", struct.pack("f", rounded))[0] == value:
            return rounded
    return value


def _any(message: Any, plain_integers: bool) -> dict[str, Any]:
    """Returns the message in an `Any` as plain data, or in base64 if its type is unknown or it cannot be read."""
    if not (message.type_url or message.value):
        return {}
    try:
        kind = message.DESCRIPTOR.file.pool.FindMessageTypeByName(message.type_url.rpartition("/")[2])
        held = message_factory.GetMessageClass(kind).FromString(message.value)
        data = to_json(held, plain_integers=plain_integers)
    except (KeyError, DecodeError, RecursionError):
        return {"@type": message.type_url, "@base64": base64.b64encode(message.value).decode()}
    if is_well_known(kind):
        return {"@type": message.type_url, "value": data}
    return {"@type": message.type_url, **data}
