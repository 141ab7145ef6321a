"""Describes a protobuf message as JSON Schema, with the comments of its .proto file."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from trialyard import pb
from trialyard.spec.protos.fields import is_repeated, is_required
from trialyard.spec.protos.messages import FLOATS
from trialyard.spec.protos.to_json import is_map, is_well_known

Schema = dict[str, Any]

# Field numbers in descriptor.proto.
_MESSAGES_IN_FILE = 4
_ENUMS_IN_FILE = 5
_FIELDS_IN_MESSAGE = 2
_MESSAGES_IN_MESSAGE = 3
_ENUMS_IN_MESSAGE = 4
_VALUES_IN_ENUM = 2


@dataclass(frozen=True)
class Notes:
    """The comments and bounds of a spec's messages and fields, by full name: all that their types do not say."""

    comments: Mapping[str, str]
    bounds: Mapping[str, pb.Bounds]


def read_comments(files: FileDescriptorSet) -> dict[str, str]:
    """Returns the comments on messages, fields and enum values, by full name."""
    comments = {}
    for file in files.file:
        messages = (_MESSAGES_IN_FILE, file.message_type)
        enums = (_ENUMS_IN_FILE, file.enum_type)
        names = dict(_paths(file.package, (), messages, enums))
        for place in file.source_code_info.location:
            if name := names.get(tuple(place.path)):
                comments[name] = " ".join(f"{place.leading_comments} {place.trailing_comments}".split())
    return comments


def _paths(scope: str, at: tuple[int, ...], messages: Any, enums: Any) -> Iterator[tuple[tuple[int, ...], str]]:
    """Yields the path and the full name of each message, field and enum value in the file or message `at` a path.

    A path is how protoc locates a comment. It is made of descriptor.proto's own field numbers, each followed by an
    index. `messages` and `enums` are each such a field number, and the declarations in that field.
    """
    prefix = f"{scope}." if scope else ""
    messages_number, declared_messages = messages
    enums_number, declared_enums = enums
    for index, message in enumerate(declared_messages):
        path = (*at, messages_number, index)
        name = prefix + message.name
        yield path, name
        for place, field in enumerate(message.field):
            yield (*path, _FIELDS_IN_MESSAGE, place), f"{name}.{field.name}"
        yield from _paths(
            name,
            path,
            messages=(_MESSAGES_IN_MESSAGE, message.nested_type),
            enums=(_ENUMS_IN_MESSAGE, message.enum_type),
        )
    for index, enum in enumerate(declared_enums):
        for place, value in enumerate(enum.value):
            yield (*at, enums_number, index, _VALUES_IN_ENUM, place), f"{prefix}{enum.name}.{value.name}"


def message_schema(descriptor: Any, notes: Notes, within: tuple[str, ...] = ()) -> Schema:
    """Returns the JSON Schema of a message.

    `within` names the messages around it. A message that contains itself is only named there, as is a well-known type.
    """
    if is_well_known(descriptor) or descriptor.full_name in within:
        return {"description": f"A {descriptor.full_name} in protobuf's JSON form."}
    within = (*within, descriptor.full_name)
    remarks = [notes.comments.get(descriptor.full_name, "")]
    for oneof in descriptor.oneofs:
        if len(oneof.fields) > 1:
            remarks.append(f"Give only one of: {', '.join(field.name for field in oneof.fields)}.")
    schema = {
        "type": "object",
        "properties": {field.name: _field_schema(field, notes, within) for field in descriptor.fields},
        "required": [field.name for field in descriptor.fields if must_be_given(field)],
        "additionalProperties": False,
    }
    oneofs = [field.containing_oneof for field in descriptor.fields]
    if oneofs and all(oneof and len(oneof.fields) > 1 for oneof in oneofs):  # it has nothing but choices
        schema["minProperties"] = 1
    return _described(schema, remarks)


def must_be_given(field: Any) -> bool:
    """Returns whether a person or a model who writes a message must give this field.

    That is so unless the field is marked as one that may be missing. In proto2 and editions, presence alone is no such
    mark.
    """
    may_be_missing = field.containing_oneof or field.message_type or is_repeated(field) or field.has_default_value
    return bool(is_required(field) or not may_be_missing)


def _field_schema(field: Any, notes: Notes, within: tuple[str, ...]) -> Schema:
    schema: Schema
    if is_map(field):
        schema = {
            "type": "object",
            "additionalProperties": type_schema(field.message_type.fields[1], notes, within),
        }
    elif is_repeated(field):
        schema = {"type": "array", "items": type_schema(field, notes, within)}
        bound = notes.bounds.get(field.full_name)
        if bound and bound.HasField("length"):
            schema["minItems"] = bound.length
            schema["maxItems"] = bound.length
    else:
        schema = type_schema(field, notes, within)
        if field.has_presence and must_be_given(field) and not is_required(field):
            schema["nullable"] = True  # an explicit null leaves it unset
    return _described(schema, [notes.comments.get(field.full_name, ""), schema.get("description", "")])


def type_schema(field: Any, notes: Notes, within: tuple[str, ...]) -> Schema:
    """Returns the JSON Schema of one value of a field. For a list, that is the schema of an item."""
    if field.message_type:
        return message_schema(field.message_type, notes, within)
    if enum := field.enum_type:
        names = [value.name for value in enum.values]
        remarks = []
        for name in names:
            if comment := notes.comments.get(f"{enum.full_name}.{name}"):
                remarks.append(f"{name}: {comment}")
        return _described({"type": "string", "enum": names}, remarks)
    if field.type == field.TYPE_BYTES:
        return {"type": "string", "contentEncoding": "base64"}
    if field.type in (field.TYPE_STRING, field.TYPE_BOOL):
        return {"type": "string" if field.type == field.TYPE_STRING else "boolean"}
    schema: Schema = {"type": "number" if field.cpp_type in FLOATS else "integer"}
    if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64):
        schema["minimum"] = 0
    bound = notes.bounds.get(field.full_name)
    for key, name in (("minimum", "min"), ("maximum", "max")):
        if bound and bound.HasField(name):
            schema[key] = getattr(bound, name) if field.cpp_type in FLOATS else int(getattr(bound, name))
    return schema


def _described(schema: Schema, notes: list[str]) -> Schema:
    """Returns a schema with these notes as its description, unless they are all empty."""
    description = " ".join(note for note in notes if note)
    return {**schema, "description": description} if description else schema
