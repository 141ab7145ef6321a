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


@dataclass(frozen=True)
class Notes:
    """What is known about messages and fields beyond their types, by full name."""

    comments: Mapping[str, str]
    bounds: Mapping[str, pb.Bounds]


def read_comments(files: FileDescriptorSet) -> dict[str, str]:
    """The comments on messages, fields and enum values, by full name."""
    comments = {}
    for file in files.file:
        names = dict(_paths(file.package, (), messages=(4, file.message_type), enums=(5, file.enum_type)))
        for place in file.source_code_info.location:
            if name := names.get(tuple(place.path)):
                comments[name] = " ".join(f"{place.leading_comments} {place.trailing_comments}".split())
    return comments


def _paths(scope: str, at: tuple[int, ...], messages: Any, enums: Any) -> Iterator[tuple[tuple[int, ...], str]]:
    # A path is made of descriptor.proto's own field numbers, each followed by an index.
    prefix = f"{scope}." if scope else ""
    for index, message in enumerate(messages[1]):
        path, name = (*at, messages[0], index), prefix + message.name
        yield path, name
        yield from (((*path, 2, place), f"{name}.{field.name}") for place, field in enumerate(message.field))
        yield from _paths(name, path, messages=(3, message.nested_type), enums=(4, message.enum_type))
    for index, enum in enumerate(enums[1]):
        for place, value in enumerate(enum.value):
            yield (*at, enums[0], index, 2, place), f"{prefix}{enum.name}.{value.name}"


def message_schema(descriptor: Any, notes: Notes, within: tuple[str, ...] = ()) -> Schema:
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
    if descriptor.fields and all(f.containing_oneof and len(f.containing_oneof.fields) > 1 for f in descriptor.fields):
        schema["minProperties"] = 1
    return _described(schema, remarks)


def must_be_given(field: Any) -> bool:
    """Unless it is marked as one that may be missing. In proto2 and editions, presence alone is no such mark."""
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
        if (bound := notes.bounds.get(field.full_name)) and bound.HasField("length"):
            schema["minItems"] = schema["maxItems"] = bound.length
    else:
        schema = type_schema(field, notes, within)
        if field.has_presence and must_be_given(field) and not is_required(field):
            schema["nullable"] = True  # an explicit null leaves it unset
    return _described(schema, [notes.comments.get(field.full_name, ""), schema.get("description", "")])


def type_schema(field: Any, notes: Notes, within: tuple[str, ...]) -> Schema:
    if field.message_type:
        return message_schema(field.message_type, notes, within)
    if enum := field.enum_type:
        names = [value.name for value in enum.values]
        remarks = [f"{name}: {note}" for name in names if (note := notes.comments.get(f"{enum.full_name}.{name}"))]
        return _described({"type": "string", "enum": names}, remarks)
    if field.type == field.TYPE_BYTES:
        return {"type": "string", "contentEncoding": "base64"}
    if field.type in (field.TYPE_STRING, field.TYPE_BOOL):
        return {"type": "string" if field.type == field.TYPE_STRING else "boolean"}
    schema: Schema = {"type": "number" if field.cpp_type in FLOATS else "integer"}
    if field.cpp_type in (field.CPPTYPE_UINT32, field.CPPTYPE_UINT64):
        schema["minimum"] = 0
    for key, name in (("minimum", "min"), ("maximum", "max")):
        if (bound := notes.bounds.get(field.full_name)) and bound.HasField(name):
            schema[key] = getattr(bound, name) if field.cpp_type in FLOATS else int(getattr(bound, name))
    return schema


def _described(schema: Schema, notes: list[str]) -> Schema:
    description = " ".join(note for note in notes if note)
    return {**schema, "description": description} if description else schema
