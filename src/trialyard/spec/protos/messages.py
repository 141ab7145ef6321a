"""Builds any protobuf message from plain data, as people and language models write it."""

import base64
import math
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from trialyard.errors import choose_from
from trialyard.spec.document import mistake, plain
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.to_json import is_map, is_well_known

FLOATS = (FieldDescriptor.CPPTYPE_FLOAT, FieldDescriptor.CPPTYPE_DOUBLE)
_FLOAT_OVERFLOW = 2.0**128 - 2.0**103  # from here a 32-bit float rounds to infinity
NULL_VALUE = "google.protobuf.NullValue"
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def fill(message: Message, data: Any, path: str = "") -> None:
    """Sets the fields that `data` names. A message of one field also takes that field's value alone.

    `path` is where the message lies in another, for errors. Raises InputError for data that does not fit.
    """
    descriptor: Any = message.DESCRIPTOR
    message.SetInParent()
    if is_well_known(descriptor):
        try:
            json_format.ParseDict(plain(data), message, descriptor_pool=descriptor.file.pool)
        except (json_format.ParseError, TypeError, ValueError) as error:
            raise mistake(data, f"{path or 'this'} is not a {descriptor.full_name}: {error}") from None
        return
    if not isinstance(data, Mapping):
        if len(descriptor.fields) != 1:
            names = ", ".join(field.name for field in descriptor.fields) or "none"
            what = path or descriptor.full_name
            raise mistake(data, f"{what} is a mapping of its fields ({names}), not {_quote(data)}")
        data = {descriptor.fields[0].name: data}
    chosen: dict[str, str] = {}  # the key that has been given for each oneof
    for key, value in data.items():
        field = _field_named(descriptor, key)
        if value is None and not holds_null(field):
            continue
        if field.containing_oneof and chosen.setdefault(field.containing_oneof.name, key) != key:
            raise mistake(key, f"give only one of '{chosen[field.containing_oneof.name]}' and '{key}'")
        _set(message, field, value, f"{path}.{field.name}" if path else field.name)


def holds_null(field: Any) -> bool:
    """Returns whether null is one of a field's values, and so does not mean that the field is unset."""
    kind = field.message_type or field.enum_type
    return bool(kind and kind.full_name in ("google.protobuf.Value", NULL_VALUE) and not is_repeated(field))


def read_bool(name: str, value: Any) -> bool:
    """Reads true, yes or on, and false, no or off, in any letter case. `name` is what an InputError calls the value."""
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise mistake(value, f"{name} is true or false, not {_quote(value)}")
    return truth


def read_number(name: str, value: Any) -> float:
    """Reads a number or its text as a float. `name` is what an InputError calls the value."""
    if not isinstance(value, bool):
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            pass
    raise mistake(value, f"{name} is a number, not {_quote(value)}")


def read_integer(name: str, value: Any) -> int:
    """Reads a whole number, which may be written as 1_000, 1000.0 or 1e3. `name` is what an InputError calls it."""
    text = str(value)
    if re.fullmatch(r"\s*[-+]?\d[\d_]{0,40}(?<!_)\s*", text) and "__" not in text:
        return int(value)
    if re.fullmatch(r"\s*[-+]?[\d.]+([eE]\+?\d+)?\s*", text):
        number = read_number(name, value)
        if number.is_integer():
            return int(number)
    raise mistake(value, f"{name} is a whole number, not {_quote(value)}")


def _field_named(descriptor: Descriptor, key: Any) -> FieldDescriptor:
    """Returns the field that a key names, by its own name or its JSON name, in any letter case."""
    if key in descriptor.fields_by_name:
        return descriptor.fields_by_name[key]
    for field in descriptor.fields:
        if str(key).lower() in (field.name.lower(), field.json_name.lower()):
            return field
    raise mistake(key, f"{descriptor.full_name} has no field '{key}'; {choose_from(key, descriptor.fields_by_name)}")


def _set(message: Message, field: Any, value: Any, name: str) -> None:
    """Sets one field of any kind. A list is replaced, while a map or a message is merged into."""
    target = getattr(message, field.name)
    if is_map(field):
        if not isinstance(value, Mapping):
            raise mistake(value, f"{name} is a mapping, not {_quote(value)}")
        key_field, value_field = field.message_type.fields
        for key, member in value.items():
            read_key = _scalar(key_field, key, f"a key of {name}")
            if value_field.message_type:
                fill(target[read_key], member, f"{name}[{key}]")
            else:
                target[read_key] = _scalar(value_field, member, f"{name}[{key}]")
    elif is_repeated(field):
        if not isinstance(value, list | tuple):
            raise mistake(value, f"{name} is a list, not {_quote(value)}")
        del target[:]
        for place, member in enumerate(value):
            if field.message_type:
                fill(target.add(), member, f"{name}[{place}]")
            else:
                target.append(_scalar(field, member, f"{name}[{place}]"))
    elif field.message_type:
        fill(target, value, name)
    else:
        setattr(message, field.name, _scalar(field, value, name))


def _scalar(field: FieldDescriptor, value: Any, name: str) -> Any:
    """Reads one value of a field that is not a message, and checks that the field's type can hold it."""
    if value is None and field.enum_type and field.enum_type.full_name == NULL_VALUE:
        return 0
    if isinstance(value, Mapping | list | tuple) or value is None:
        raise mistake(value, f"{name} is a single value, not {_quote(value)}")
    if field.enum_type:
        return _enum(field, value, name)
    if field.type == field.TYPE_STRING:
        return str(value).encode(errors="replace").decode()  # protobuf would refuse a lone surrogate
    if field.type == field.TYPE_BYTES:
        try:
            return value if isinstance(value, bytes) else base64.b64decode(str(value), validate=True)
        except ValueError:
            raise mistake(value, f"{name} is bytes, written in base64") from None
    if field.type == field.TYPE_BOOL:
        return read_bool(name, value)
    if field.cpp_type in FLOATS:
        number = read_number(name, value)
        if math.isnan(number):
            raise mistake(value, f"{name} is a number, not {_quote(value)}")
        if field.cpp_type == field.CPPTYPE_FLOAT and _FLOAT_OVERFLOW <= abs(number) < math.inf:
            raise mistake(value, f"{name} is a 32-bit float, for which {_quote(value)} is too large")
        return number
    bits = 32 if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_UINT32) else 64
    low = 0 if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64) else -(2 ** (bits - 1))
    integer = read_integer(name, value)
    if not low <= integer < low + 2**bits:
        raise mistake(value, f"{name} is from {low} to {low + 2**bits - 1}, not {integer}")
    return integer


def _enum(field: Any, value: Any, name: str) -> int:
    """Reads an enum's value by its number, or by its name in any letter case.

    The name may leave out the enum's own prefix, so `red` is `COLOUR_RED` of the enum `Colour`.
    """
    word = str(value).strip().lower()
    prefix = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", field.enum_type.name).lower()
    for member in field.enum_type.values:
        if member.name.lower() in (word, f"{prefix}_{word}") or word == str(member.number):
            return int(member.number)
    raise mistake(value, f"{name} cannot be '{value}'; {choose_from(value, field.enum_type.values_by_name)}")


def _quote(value: Any) -> str:
    """Returns a value as an error message shows it."""
    if isinstance(value, Mapping | list | tuple):
        return "a mapping" if isinstance(value, Mapping) else "a list"
    return "nothing" if value is None else f"'{value}'"
