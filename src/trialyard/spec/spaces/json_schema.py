"""Works with the JSON Schemas that other programs write, such as Pydantic's: simplifies, reads and draws from them."""

import functools
import itertools
import math
import random
import re
import string
from collections.abc import Mapping, Sequence
from typing import Any

from trialyard.errors import InputError, brief, choose_from, describe
from trialyard.spec.document import plain
from trialyard.spec.protos.messages import read_bool, read_integer, read_number
from trialyard.spec.protos.schema import Schema
from trialyard.spec.spaces.schema_merging import as_schema, merged, types_of

_READERS = {"integer": read_integer, "number": read_number, "boolean": read_bool}
_KEPT = "#/$defs/"  # how a reference to a definition that was kept begins
# The keywords that simplifying drops. A discriminator is among them since it names the definitions, which are gone.
_DROPPED = ("$defs", "definitions", "$ref", "$id", "$anchor", "title", "discriminator")
# The keywords whose values hold schemas, by the form in which they hold them.
_ONE_SCHEMA = ("not", "if", "then", "else", "contains", "propertyNames")
_SCHEMA_OR_FLAG = ("items", "additionalItems", "additionalProperties", "unevaluatedItems", "unevaluatedProperties")
_LISTS_OF_SCHEMAS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS_BY_NAME = ("properties", "patternProperties", "dependentSchemas")
_MOST_INLINED = 20_000  # subschemas. If each definition used the next one twice, each would double the size

_DEEPEST = 4
_MOST_RECURSION = 2
_MOST_DRAWN = 100_000
_UNIQUE_TRIES = 100
# The keywords that restrict a value and that `draw` cannot keep to: of any type, and then of each.
_NOT_DRAWN = ("not", "if", "allOf", "$ref", "$dynamicRef", "$recursiveRef")
_NOT_DRAWN_BY_TYPE = {
    "string": ("pattern", "format"),
    "integer": ("multipleOf",),
    "number": ("multipleOf",),
    "array": ("contains", "unevaluatedItems"),
    "object": ("dependencies", "dependentRequired", "dependentSchemas"),
}


def simplified(schema: Any, *, unroll: bool = True) -> Schema:
    """Returns a schema in the form of a message's, which prompts, tools and forms know.

    References are replaced by what they name, `allOf` is merged, and a choice of null becomes `nullable`. A definition
    that contains itself is kept under `$defs`, and with `unroll` its first level is also written out where it is used,
    so that a form can show it. A reference to what the schema does not hold stays as it is.
    """
    try:
        return _Simplifier(as_schema(schema), unroll).whole()
    except RecursionError:
        raise InputError("the JSON Schema is nested too deeply") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"the JSON Schema is malformed: {describe(error)}") from None


class _Simplifier:
    """Simplifies one schema, and each definition in it once. A definition is known by the `id` of its mapping."""

    def __init__(self, root: Schema, unrolls: bool) -> None:
        self._root = root
        self._unrolls = unrolls
        self._open: set[int] = set()  # the definitions that are being simplified, one inside the other
        self._done: dict[int, Schema] = {}  # each definition's simplified form
        self._sizes: dict[int, int] = {}  # the number of subschemas in that form
        self._kept: dict[int, str] = {}  # the name of each definition that stays under `$defs`
        self._referring: set[int] = set()  # the definitions in which a reference to a kept one stays
        self._size = 0  # the number of subschemas written so far

    def whole(self) -> Schema:
        """Returns the simplified root, with the definitions that had to be kept."""
        simple = self._define(self._root, None)
        definitions = {name: self._done[key] for key, name in self._kept.items()}
        if not definitions:
            return simple
        return _followed(simple, definitions) | {"$defs": definitions}

    @functools.cached_property
    def _dialect(self) -> Any:
        from referencing import jsonschema  # most games have no references, and need not wait for it

        # Many schemas name no dialect, and only the old ones have `definitions`.
        usual = jsonschema.DRAFT7 if "definitions" in self._root else jsonschema.DRAFT202012
        return jsonschema.specification_with(self._root.get("$schema", ""), default=usual)

    @functools.cached_property
    def _root_resolver(self) -> Any:
        from referencing import Registry  # which fetches nothing

        return Registry().resolver_with_root(self._dialect.create_resource(self._root))

    def _define(self, schema: Any, resolver: Any) -> Schema:
        """Simplifies a definition, and remembers the result and its size."""
        before = self._size
        self._open.add(id(schema))
        self._done[id(schema)] = self._simple(as_schema(schema), resolver)
        self._open.remove(id(schema))
        self._sizes[id(schema)] = self._size - before
        return self._done[id(schema)]

    def _follow(self, reference: str, resolver: Any) -> Schema:
        """Returns what stands in a reference's place: its definition, or a reference to that under `$defs`.

        The definition is kept there if it contains itself, or if writing it out again would make the schema too large.
        """
        from referencing.exceptions import Unresolvable

        try:
            target = (resolver or self._root_resolver).lookup(reference)
        except Unresolvable:
            return {"$ref": reference}  # a person or a model can still play, and `draw` refuses it by name
        key = id(target.contents)
        is_new = key not in self._open and key not in self._done
        if is_new:
            self._define(target.contents, target.resolver)
        unrolls_here = self._unrolls and len(self._open) == 1  # only the root itself is open
        if key in self._done and (key not in self._referring or unrolls_here):
            added = 0 if is_new else self._sizes[key]
            if not added or self._size + added <= _MOST_INLINED:
                self._size += added
                return self._done[key]
        self._referring |= self._open
        if key not in self._kept:
            name = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII) or "Root"
            self._kept[key] = f"{name}-{len(self._kept)}" if name in self._kept.values() else name
        return {"$ref": _KEPT + self._kept[key]}

    def _member(self, schema: Any, resolver: Any) -> Schema:
        """Simplifies a subschema, which may be true or false, or have an `$id` of its own."""
        schema = as_schema(schema)
        if "$id" in schema:  # the references within it are relative to that
            resolver = (resolver or self._root_resolver).in_subresource(self._dialect.create_resource(schema))
        return self._simple(schema, resolver)

    def _simple(self, schema: Schema, resolver: Any) -> Schema:
        """Simplifies a schema's subschemas, and then merges its `$ref` and `allOf` into it."""
        self._size += 1
        own = _modernised({key: value for key, value in schema.items() if key not in _DROPPED})
        for key, value in own.items():
            if key in _ONE_SCHEMA or (key in _SCHEMA_OR_FLAG and not isinstance(value, bool)):
                own[key] = self._member(value, resolver)
            elif key in _LISTS_OF_SCHEMAS:
                own[key] = [self._member(member, resolver) for member in value]
            elif key in _SCHEMAS_BY_NAME:
                own[key] = {name: self._member(member, resolver) for name, member in value.items()}
        if "const" in own:
            own["enum"] = [own.pop("const")]
        parts = [self._follow(schema["$ref"], resolver)] if "$ref" in schema else []
        parts += own.pop("allOf", ())
        return _all_of(parts, _with_nullable(own))


def _all_of(parts: list[Schema], own: Schema) -> Schema:
    """Merges a schema's own keywords into its parts. A `nullable` of its own allows null, whatever they say."""
    whole = functools.reduce(merged, [*parts, own])
    is_widened = own.get("nullable") and own.keys().isdisjoint(("type", "enum"))
    return whole | {"nullable": True} if is_widened else whole


def _modernised(schema: Schema) -> Schema:
    """Rewrites, in place, the tuples and exclusive bounds of the drafts before 2020."""
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    return schema


def _with_nullable(schema: Schema) -> Schema:
    """Rewrites null in a list of types, or as one of a union's two members, as `nullable`."""
    kinds = schema.get("type")
    if isinstance(kinds, list):
        other_kinds = [kind for kind in kinds if kind != "null"]
        if other_kinds:
            schema = schema | {"type": other_kinds[0] if len(other_kinds) == 1 else other_kinds}
            if "null" in kinds and None in schema.get("enum", [None]):
                schema["nullable"] = True
    for union in ("anyOf", "oneOf"):
        members = schema.get(union, ())
        if len(members) != 2:
            continue
        others = [member for member in members if member.get("type") != "null"]
        if len(others) == 1:
            return merged(others[0], _without(schema, union)) | {"nullable": True}
    return schema


def _without(schema: Schema, key: str) -> Schema:
    return {other: value for other, value in schema.items() if other != key}


def _followed(schema: Schema, definitions: Mapping[str, Schema]) -> Schema:
    """Replaces a reference to a kept definition by that definition."""
    reference = schema.get("$ref", "")
    if not reference.startswith(_KEPT):
        return schema
    target = definitions.get(reference.removeprefix(_KEPT))
    if target is None:
        return schema
    return _all_of([target], _without(schema, "$ref"))


def read_as(schema: Schema, data: Any, name: str) -> Any:
    """Turns text into the number or flag that a simplified schema wants, since people and forms write only text."""
    return _read(schema, data, name, schema.get("$defs", {}))


def _read(schema: Any, data: Any, name: str, definitions: Mapping[str, Schema]) -> Any:
    """Does the work of `read_as` for one part of a value. `name` is what an error calls that part."""
    if not isinstance(schema, dict) or data is None:
        return plain(data)
    schema = _followed(schema, definitions)
    kind = schema.get("type")
    fields = schema.get("properties")
    if schema.get("nullable") and kind != "string" and data == "null":
        return None
    if has_only_fields(schema) and not isinstance(data, Mapping):
        if len(schema["properties"]) != 1:
            raise InputError(f"{name} is a mapping of its fields ({', '.join(schema['properties']) or 'none'})")
        data = dict.fromkeys(schema["properties"], data)
    if isinstance(data, Mapping):
        known = fields or {}
        others = schema.get("additionalProperties")
        is_closed = others is False and "patternProperties" not in schema
        if is_closed:
            for key in data:
                if key not in known:
                    raise InputError(f"there is no field '{key}'; {choose_from(key, known)}")
        return {str(key): _read(known.get(key, others), value, key, definitions) for key, value in data.items()}
    if isinstance(data, list | tuple):
        item_schemas = itertools.chain(schema.get("prefixItems", []), itertools.repeat(schema.get("items")))
        return [_read(member, item, name, definitions) for member, item in zip(item_schemas, data, strict=False)]
    if not isinstance(data, str):
        return data
    if isinstance(kind, str) and kind in _READERS:
        return _READERS[kind](name, data)
    choices = schema.get("enum", ())
    alike = [choice for choice in choices if str(choice).casefold() == data.casefold()]
    if len(alike) == 1:
        return alike[0]
    return str(data) if kind == "string" else plain(data)


def has_only_fields(schema: Schema) -> bool:
    """Returns whether each value of a simplified schema, null aside, is a mapping with named fields."""
    return "properties" in schema and schema.get("type", "object") == "object"


def draw(schema: Schema, rng: random.Random) -> Any:
    """Draws a value of a simplified schema, within the bounds that a message's fields have by default.

    A part with a keyword that it cannot keep to, such as `pattern`, is left out wherever the schema allows that.
    Raises InputError, with the keyword's name, where it does not.
    """
    return _Drawer(schema.get("$defs", {}), rng).value(schema, "the value", 0)


class _CannotDrawError(InputError):
    """Says that one part of a value cannot be drawn. Another choice further out may do without that part."""

    def __init__(self, path: str, why: str) -> None:
        super().__init__(f"cannot draw {path} at random: its JSON Schema {why}")


class _Drawer:
    """Draws one value. `path` names a part for errors, and `depth` counts the lists and objects around it."""

    def __init__(self, definitions: Mapping[str, Schema], rng: random.Random) -> None:
        self._definitions = definitions
        self._rng = rng
        self._references: list[str] = []  # the references that were followed to reach the current part
        self._left = _MOST_DRAWN

    def value(self, schema: Any, path: str, depth: int) -> Any:
        """Draws a value of a schema. If that fails and the schema is nullable, the value is None."""
        self._spend(1)
        schema = as_schema(schema)
        try:
            target = _followed(schema, self._definitions)
            if target is not schema:
                return self._referred(schema["$ref"], target, path, depth)
            return self._not_null(schema, path, depth)
        except _CannotDrawError:
            if not schema.get("nullable"):
                raise
        return None

    def _spend(self, amount: int) -> None:
        """Counts parts or characters against the limit for one draw, so that a huge schema cannot hang it."""
        self._left -= amount
        if self._left < 0:
            raise InputError(f"cannot draw a value at random: its JSON Schema needs over {_MOST_DRAWN:,} parts")

    def _referred(self, reference: str, schema: Schema, path: str, depth: int) -> Any:
        """Draws a value of the definition behind a reference, unless that has recursed too far."""
        if reference in self._references and len(self._references) >= _MOST_RECURSION:
            raise _CannotDrawError(path, "contains itself without end")
        self._references.append(reference)
        try:
            return self.value(schema, path, depth)
        finally:
            self._references.pop()

    def _not_null(self, schema: Schema, path: str, depth: int) -> Any:
        """Draws a value by a schema's `enum`, union or type, without regard to `nullable`."""
        _refuse_any(_NOT_DRAWN, schema, path)
        if "enum" in schema:
            if not schema["enum"]:
                raise _CannotDrawError(path, "allows no value")
            return self._rng.choice(schema["enum"])
        for union in ("anyOf", "oneOf"):
            if members := schema.get(union):
                return self._any_of([merged(_without(schema, union), member) for member in members], path, depth)
        kinds = types_of(schema)
        if len(kinds) > 1:
            return self._any_of([schema | {"type": kind} for kind in kinds], path, depth)
        if kinds:
            kind = kinds[0]
        elif "properties" in schema:
            kind = "object"
        elif "items" in schema or "prefixItems" in schema:
            kind = "array"
        else:
            kind = "null"
        _refuse_any(_NOT_DRAWN_BY_TYPE.get(kind, ()), schema, path)
        match kind:
            case "object":
                return self._object(schema, path, depth)
            case "array":
                return self._array(schema, path, depth)
            case "string":
                length = _size(4, schema, "Length", path)
                self._spend(length)
                return "".join(self._rng.choices(string.ascii_lowercase, k=length))
            case "boolean":
                return self._rng.random() < 0.5
            case "integer":
                return self._rng.randint(*_whole_range(schema, path))
            case "number":
                return self._rng.uniform(*_real_range(schema, path))
            case "null":
                return None
        raise _CannotDrawError(path, f"has the unknown type {brief(kind)}")

    def _any_of(self, members: list[Schema], path: str, depth: int) -> Any:
        """Draws from a union's members in random order, until one of them gives a value."""
        while True:
            member = members.pop(self._rng.randrange(len(members)))
            try:
                return self.value(member, path, depth)
            except _CannotDrawError:
                if not members:
                    raise

    def _object(self, schema: Schema, path: str, depth: int) -> dict[str, Any]:
        """Draws the required fields and about half of the others, within `minProperties` and `maxProperties`."""
        required = schema.get("required", ())
        named = schema.get("properties", {})
        fields = named | {name: schema.get("additionalProperties") for name in required if name not in named}
        chosen = [name for name in fields if name in required or (depth < _DEEPEST and self._rng.random() < 0.5)]
        spare = [name for name in fields if name not in chosen]
        least = schema.get("minProperties", 0)
        drawn: dict[str, Any] = {}
        for name in [*chosen, *spare]:
            if name in spare and len(drawn) >= least:
                break
            try:
                drawn[name] = self.value(fields[name], f"'{name}'", depth + 1)
            except _CannotDrawError:
                if name in required:
                    raise
        for name in [name for name in drawn if name not in required]:
            if len(drawn) > schema.get("maxProperties", math.inf):
                del drawn[name]
        if len(drawn) < least:
            raise _CannotDrawError(path, "has 'minProperties', and names too few fields")
        if drawn:
            _refuse_any(("patternProperties", "propertyNames"), schema, path)
        return drawn

    def _array(self, schema: Schema, path: str, depth: int) -> list[Any]:
        """Draws a list. It stops short at an item that cannot be drawn, if `minItems` allows that."""
        count = _size(self._rng.randint(0, 3), schema, "Items", path)
        least = schema.get("minItems", 0)
        if len(self._references) > _MOST_RECURSION:
            count = least
        if first := schema.get("prefixItems", []):
            count = _size(len(first), schema, "Items", path)
        items: list[Any] = []
        for place in range(count):
            member = first[place] if place < len(first) else schema.get("items")
            try:
                items.append(self._item(member, items if schema.get("uniqueItems") else [], path, depth))
            except _CannotDrawError:
                if place < least:
                    raise
                break
        return items

    def _item(self, schema: Any, taken: list[Any], path: str, depth: int) -> Any:
        """Draws an item of a list that is not among those `taken`."""
        for _ in range(_UNIQUE_TRIES):
            item = self.value(schema, f"an item of {path}", depth + 1)
            if item not in taken:
                return item
        raise _CannotDrawError(path, "has 'uniqueItems', and too few values to choose from")


def _refuse_any(keywords: tuple[str, ...], schema: Schema, path: str) -> None:
    """Raises `_CannotDrawError` if the schema has any of these keywords."""
    for keyword in keywords:
        if keyword in schema:
            raise _CannotDrawError(path, f"has '{keyword}': {brief(schema[keyword])}, which cannot be kept to")


def _size(usual: int, schema: Schema, of: str, path: str) -> int:
    """Returns the size nearest to `usual` that a schema allows. `of` is "Length" or "Items", as in `minItems`."""
    least = schema.get(f"min{of}", 0)
    most = schema.get(f"max{of}", math.inf)
    if least > most:
        raise _CannotDrawError(path, "allows no value")
    return int(min(max(usual, least), most))


def _whole_range(schema: Schema, path: str) -> tuple[int, int]:
    """Returns the lowest and the highest integer to draw."""
    lows = [math.ceil(bound) for bound in _bounds(schema, "minimum")]
    lows += [math.floor(bound) + 1 for bound in _bounds(schema, "exclusiveMinimum")]
    highs = [math.floor(bound) for bound in _bounds(schema, "maximum")]
    highs += [math.ceil(bound) - 1 for bound in _bounds(schema, "exclusiveMaximum")]
    low, high = _range(lows, highs, (0, 9), path)
    return int(low), int(high)


def _real_range(schema: Schema, path: str) -> tuple[float, float]:
    """Returns the lowest and the highest number to draw."""
    # A uniform draw never meets a bound, so an exclusive one is as good as any.
    lows = _bounds(schema, "minimum", "exclusiveMinimum")
    highs = _bounds(schema, "maximum", "exclusiveMaximum")
    return _range(lows, highs, (-1, 1), path)


def _bounds(schema: Schema, *keywords: str) -> list[float]:
    """Returns the finite values that a schema gives to these keywords."""
    return [schema[keyword] for keyword in keywords if abs(schema.get(keyword, math.inf)) < math.inf]


def _range(lows: Sequence[float], highs: Sequence[float], usual: tuple[int, int], path: str) -> tuple[float, float]:
    """Returns the tightest of the bounds. A side that has none is taken from the usual range."""
    least = max(lows, default=None)
    most = min(highs, default=None)
    width = usual[1] - usual[0]
    if most is None:
        return usual if least is None else (least, least + width)
    if least is None:
        return (usual[0] if usual[0] < most else most - width), most
    if least > most:
        raise _CannotDrawError(path, "allows no value")
    return least, most
