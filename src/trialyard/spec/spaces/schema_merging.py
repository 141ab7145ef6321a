"""Makes one JSON Schema of two that both apply, as `allOf` asks and as a reference with keywords beside it does."""

from typing import Any

from trialyard.spec.protos.schema import Schema

NOTHING: Schema = {"not": {}}
_ANNOTATIONS = ("description", "default", "examples", "deprecated", "readOnly", "writeOnly", "$comment", "$schema")
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_FIELDS = ("properties", "additionalProperties")


def as_schema(schema: Any) -> Schema:
    """Returns a schema as a mapping. It may have been true, false or left out."""
    if isinstance(schema, dict):
        return schema
    return dict(NOTHING) if schema is False else {}


def types_of(schema: Schema) -> list[str]:
    """Returns the types that a schema names, if any."""
    kind = schema.get("type", [])
    return kind if isinstance(kind, list) else [kind]


def names_null(schema: Schema) -> bool:
    """Returns whether a schema names null among its values."""
    members = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    is_listed = None in schema.get("enum", ()) or "null" in types_of(schema)
    return bool(schema.get("nullable")) or is_listed or any(map(names_null, members))


def merged(first: Schema, second: Schema) -> Schema:
    """Returns a schema of the values that fit both. A condition that no single keyword can state stays in `allOf`."""
    if _needs_own_schema(first, second) or _needs_own_schema(second, first):
        return first | {"allOf": [*first.get("allOf", ()), second]}
    both = first | second
    apart = []
    for key in second:
        if key in first and first[key] != second[key] and key not in (*_FIELDS, "nullable"):
            combined = _combined(key, first[key], second[key])
            if combined is NotImplemented:
                both[key] = first[key]
                apart.append({key: second[key]})
            else:
                both[key] = combined
    if apart:
        both["allOf"] = [*both.get("allOf", ()), *apart]
    if _has_fields(first) and _has_fields(second):
        both |= _merged_fields(first, second)
    if not (_lets_null_through(first) and _lets_null_through(second)):
        both.pop("nullable", None)
    return both


def _needs_own_schema(one: Schema, other: Schema) -> bool:
    """Returns whether a keyword of `one` would mean something else beside those of `other`."""
    if "patternProperties" in one and "additionalProperties" in other:
        return True
    return "prefixItems" in one and "items" in other


def _has_fields(schema: Schema) -> bool:
    return any(key in schema for key in _FIELDS)


def _lets_null_through(schema: Schema) -> bool:
    """Returns whether a schema allows null, by naming it or by saying nothing of a value's type."""
    return names_null(schema) or schema.keys().isdisjoint(("type", "enum", "anyOf", "oneOf"))


def _combined(key: str, first: Any, second: Any) -> Any:
    """Returns one value of a keyword that says as much as two do together, or NotImplemented if there is none."""
    if key in _ANNOTATIONS or key.startswith("x-"):
        return second
    if key in _LOWER_BOUNDS:
        return max(first, second)
    if key in _UPPER_BOUNDS:
        return min(first, second)
    if key in ("required", "allOf"):
        return [*first, *(item for item in second if item not in first)]
    if key == "uniqueItems":
        return first or second
    if key == "enum":
        return [value for value in first if value in second] or NotImplemented
    if key == "items":
        return merged(as_schema(first), as_schema(second))
    if key == "type":
        return _common_type(types_of({key: first}), types_of({key: second}))
    return NotImplemented


def _common_type(first: list[str], second: list[str]) -> Any:
    """Returns the type or the list of types that both lists allow, or NotImplemented if there is none."""
    common = [kind for kind in first if kind in second]
    numeric = {"integer", "number"}
    if numeric.isdisjoint(common) and not numeric.isdisjoint(first) and not numeric.isdisjoint(second):
        common.append("integer")  # one list has "integer" and the other "number", which includes it
    if not common:
        return NotImplemented
    return common[0] if len(common) == 1 else common


def _merged_fields(first: Schema, second: Schema) -> Schema:
    """Merges two objects' fields. A field that only one has must fit what the other says of unnamed ones."""
    sides = (first, second)
    properties = {}
    for name in first.get("properties", {}) | second.get("properties", {}):
        wanted = [side.get("properties", {}).get(name, side.get("additionalProperties")) for side in sides]
        if False not in wanted:
            properties[name] = merged(*map(as_schema, wanted))
    fields: Schema = {"properties": properties} if any("properties" in side for side in sides) else {}
    if all("additionalProperties" in side for side in sides):
        others = [side["additionalProperties"] for side in sides]
        fields["additionalProperties"] = False if False in others else merged(*map(as_schema, others))
    return fields
