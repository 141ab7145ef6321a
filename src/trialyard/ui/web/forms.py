"""Describes a space to the page's forms.

A message's JSON Schema is written for language models, and leaves out what a form must keep: which fields share a
oneof, which can be unset, and what a message within itself looks like. So a message is described from its descriptor.
"""

from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.messages import NULL_VALUE, holds_null
from trialyard.spec.protos.schema import Notes, Schema, must_be_given, type_schema
from trialyard.spec.protos.to_json import is_map, is_well_known, scalar_to_json
from trialyard.spec.spaces.json_schema import read_as, simplified
from trialyard.spec.spaces.space import MessageSpace, Space

Form = dict[str, Any]
_EXAMPLES = {"Timestamp": "2030-01-31T12:00:00Z", "Duration": "1.5s", "FieldMask": "name,size"}
_MOST_INPUTS = 64  # an array that would need more inputs than this is typed as JSON


def form_for(space: Space) -> dict[str, Any]:
    """Returns a space's form as `root`. A form of the kind "message" only names its entry in `messages`."""
    if not isinstance(space, MessageSpace):
        return {"root": _from_schema(space.schema()), "messages": {}}
    described = _Messages(space.notes)
    return {"root": described.message(space.message_class.DESCRIPTOR), "messages": described.forms}


def tool_forms(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Returns each tool's name and description, with the form for its arguments."""
    return [
        {
            "name": tool["name"],
            "description": tool["description"],
            "form": {"root": _from_schema(simplified(tool["parameters"])), "messages": {}},
        }
        for tool in tools
    ]


def read_call(tools: list[dict[str, Any]], name: str, entries: Any) -> dict[str, Any]:
    """Returns the call that a tool's form stands for, whose numbers come as text."""
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    if name not in schemas:
        raise InputError(f"there is no tool '{name}'; {choose_from(name, schemas)}")
    return {"name": name, "arguments": read_as(simplified(schemas[name]), entries, "the arguments")}


class _Messages:
    """Collects the form of each message type once, so that a message may contain itself."""

    def __init__(self, notes: Notes) -> None:
        self.forms: dict[str, Form] = {}
        self._notes = notes

    def message(self, descriptor: Any) -> Form:
        """Returns a message's form: a reference to its entry in `forms`, or a plain input for a well-known type."""
        name = descriptor.full_name
        if is_well_known(descriptor):
            if descriptor.file.name == "google/protobuf/wrappers.proto":
                return self._single(descriptor.fields[0])
            example = _EXAMPLES.get(descriptor.name)
            return {"kind": "string", "example": example} if example else {"kind": "json"}
        if name not in self.forms:
            self.forms[name] = {"kind": "object", "about": self._notes.comments.get(name)}  # first, as it may recur
            self.forms[name]["fields"] = [self._field(field) for field in descriptor.fields]
        return {"kind": "message", "name": name}

    def _field(self, field: Any) -> Form:
        """Describes a field: its name, its form, and whether and how it can be left unset."""
        form: Form
        if is_map(field):
            key, value = map(self._single, field.message_type.fields)
            form = {"kind": "map", "key": key, "value": value}
        elif is_repeated(field):
            bounds = self._notes.bounds.get(field.full_name)
            form = {"kind": "list", "item": self._single(field), "rows": bounds.length if bounds else 0}
        else:
            form = self._single(field)
            if field.has_default_value:
                form["default"] = scalar_to_json(field, field.default_value)
        oneof = field.containing_oneof
        return {
            "name": field.name,
            "form": {**form, "about": self._notes.comments.get(field.full_name)},
            "oneof": oneof.name if oneof and len(oneof.fields) > 1 else None,
            "optional": field.has_presence,
            "usual": must_be_given(field),
            # An action must say that it leaves such a field unset.
            "unset_as_null": field.has_presence and must_be_given(field) and not holds_null(field),
        }

    def _single(self, field: Any) -> Form:
        """Returns the form of one value of a field, whether or not the field is repeated."""
        if field.message_type:
            return self.message(field.message_type)
        if field.enum_type and field.enum_type.full_name == NULL_VALUE:
            return {"kind": "enum", "values": [None]}
        return _from_schema(type_schema(field, self._notes, ()))


def _from_schema(schema: Any, inputs: int = 1) -> Form:
    """Returns the form for a JSON Schema. `inputs` is how many times the arrays around it repeat it."""
    if not isinstance(schema, dict):
        return {"kind": "json"}
    form = {"about": schema.get("description")}
    if "default" in schema:
        form["default"] = schema["default"]
    return form | _shape_of(schema, inputs)


def _shape_of(schema: Schema, inputs: int) -> Form:
    """Returns a form's kind, with the parts or bounds of that kind. Where nothing else fits, it is typed as JSON."""
    kind = schema.get("type")
    length = schema.get("minItems", 0)
    if "enum" in schema:
        return {"kind": "enum", "values": schema["enum"]}
    if "properties" in schema:
        required = schema.get("required", ())
        return {
            "kind": "object",
            "fields": [_property(name, member, name in required) for name, member in schema["properties"].items()],
        }
    if kind == "object":
        return {"kind": "map", "key": {"kind": "string"}, "value": _from_schema(schema.get("additionalProperties"))}
    if "prefixItems" in schema:
        return {"kind": "tuple", "items": [_from_schema(member, inputs) for member in schema["prefixItems"]]}
    if kind == "array" and inputs * length <= _MOST_INPUTS:
        item = _from_schema(schema.get("items"), inputs * max(length, 1))
        if length == schema.get("maxItems"):
            return {"kind": "tuple", "items": [item] * length}
        return {"kind": "list", "item": item, "rows": length}
    if kind in ("integer", "number"):
        return {"kind": kind, "min": schema.get("minimum"), "max": schema.get("maximum")}
    if kind in ("string", "boolean"):
        return {"kind": kind, "example": "base64" if schema.get("contentEncoding") else None}
    return {"kind": "json"}


def _property(name: str, schema: Any, is_required: bool) -> Form:
    """Describes a property of a JSON object, as `_Messages._field` describes a message's field."""
    is_nullable = isinstance(schema, dict) and bool(schema.get("nullable"))
    presence = {"optional": is_nullable or not is_required, "usual": is_required}
    return {"name": name, "form": _from_schema(schema), **presence, "unset_as_null": is_required and is_nullable}
