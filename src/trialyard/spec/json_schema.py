"""Works with the JSON Schemas that other programs write, such as Pydantic's."""

import math
import random
import string
from collections.abc import Mapping
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.spec.document import plain
from trialyard.spec.messages import read_bool, read_integer, read_number
from trialyard.spec.schema import Schema

_DEEPEST = 4
_READERS = {"integer": read_integer, "number": read_number, "boolean": read_bool}


def simplified(schema: Any, root: Schema | None = None, within: tuple[str, ...] = ()) -> Schema:
    """In the form of a message's schema, which prompts, tools and forms know: with no references, and `nullable`."""
    if not isinstance(schema, dict):
        return {}
    root, own = root or schema, {key: value for key, value in schema.items() if key not in ("$defs", "$ref", "title")}
    if (reference := schema.get("$ref")) is not None:
        target = None if reference in within else root.get("$defs", {}).get(reference.removeprefix("#/$defs/"))
        return simplified(target, root, (*within, reference)) | simplified(own, root, within)
    own.pop("discriminator", None)  # it names the definitions, which are gone
    for key in own.keys() & {"items", "additionalProperties"}:
        own[key] = own[key] if isinstance(own[key], bool) else simplified(own[key], root, within)
    for key in own.keys() & {"anyOf", "oneOf", "allOf", "prefixItems"}:
        own[key] = [simplified(member, root, within) for member in own[key]]
    if "properties" in own:
        own["properties"] = {name: simplified(member, root, within) for name, member in own["properties"].items()}
    if "const" in own:
        own["enum"] = [own.pop("const")]
    if len(members := own.get("anyOf", [])) == 2 and (null := {"type": "null"}) in members:
        del own["anyOf"]
        return {**members[members[0] == null], **own, "nullable": True}
    return own


def read_as(schema: Any, data: Any, name: str) -> Any:
    """Text becomes the number or flag that the schema wants, since people and forms write everything as text."""
    if not isinstance(schema, dict) or data is None:
        return plain(data)
    kind, fields = schema.get("type"), schema.get("properties")
    if fields is not None and not isinstance(data, Mapping):
        if len(fields) != 1:
            raise InputError(f"{name} is a mapping of its fields ({', '.join(fields) or 'none'})")
        data = dict.fromkeys(fields, data)
    if isinstance(data, Mapping):
        known, others = fields or {}, schema.get("additionalProperties")
        if others is False and (unknown := [key for key in data if key not in known]):
            raise InputError(f"there is no field '{unknown[0]}'; {choose_from(unknown[0], known)}")
        return {str(key): read_as(known.get(key, others), value, key) for key, value in data.items()}
    if isinstance(data, list | tuple):
        first = schema.get("prefixItems", [])
        return [read_as(first[i] if i < len(first) else schema.get("items"), one, name) for i, one in enumerate(data)]
    if not isinstance(data, str):
        return data
    if isinstance(kind, str) and kind in _READERS:
        return _READERS[kind](name, data)
    choices = schema.get("enum", ())
    alike = [one for one in choices if str(one).casefold() == data.casefold()]
    return alike[0] if len(alike) == 1 else str(data) if kind == "string" else plain(data)


def draw(schema: Any, rng: random.Random, depth: int = 0) -> Any:
    """Within the bounds that a message's fields have by default. A pattern or format is not kept to."""
    if not isinstance(schema, dict):
        return None
    if choices := schema.get("enum"):
        return rng.choice(choices)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return draw(rng.choice(members), rng, depth)
    match schema.get("type"):
        case "object":
            fields, required = schema.get("properties", {}), schema.get("required", ())
            chosen = [name for name in fields if name in required or (depth < _DEEPEST and rng.random() < 0.5)]
            return {name: draw(fields[name], rng, depth + 1) for name in chosen}
        case "array":
            count = _size(rng.randint(0, 3), schema, "Items")
            return [draw(one, rng, depth + 1) for one in schema.get("prefixItems") or [schema.get("items")] * count]
        case "string":
            return "".join(rng.choices(string.ascii_lowercase, k=_size(4, schema, "Length")))
        case "boolean":
            return rng.random() < 0.5
        case "integer":
            low, high = _range(schema, 0, 9, 1)
            return rng.randint(math.ceil(low), math.floor(high))
        case "number":
            return rng.uniform(*_range(schema, -1, 1, 0))
    return None


def _size(usual: int, schema: Schema, of: str) -> int:
    return int(min(max(usual, schema.get(f"min{of}", 0)), schema.get(f"max{of}", math.inf)))


def _range(schema: Schema, low: float, high: float, step: int) -> tuple[float, float]:
    least = schema.get("minimum", schema.get("exclusiveMinimum", -math.inf) + step)
    most = schema.get("maximum", schema.get("exclusiveMaximum", math.inf) - step)
    if least > -math.inf:
        low, high = least, least + high - low
    return (min(low, most), most) if most < math.inf else (low, high)
