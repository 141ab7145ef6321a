"""Makes an async function of each tool, with the signature and docstring from which agents' libraries read a schema."""

import inspect
import keyword
import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, SupportsIndex, Union, overload

from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict  # pydantic takes no other before Python 3.12

from trialyard.agents.gateway.mcp_tools import Tools
from trialyard.errors import choose_from

ToolFunction = Callable[..., Awaitable[str]]

_PLAIN_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "null": type(None)}
_DEEPEST = 8  # levels of a schema, which may refer to itself


class ToolFunctions(list[ToolFunction]):
    """A list of tools as functions, in which a tool can also be looked up by its name."""

    @overload
    def __getitem__(self, key: SupportsIndex | str, /) -> ToolFunction: ...
    @overload
    def __getitem__(self, key: slice, /) -> list[ToolFunction]: ...
    def __getitem__(self, key: SupportsIndex | str | slice, /) -> ToolFunction | list[ToolFunction]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        by_name = {function.__name__: function for function in self}
        if key not in by_name:
            raise KeyError(f"there is no tool '{key}'; {choose_from(key, by_name)}")
        return by_name[key]


def functions_of(tools: Tools) -> ToolFunctions:
    """Returns a function for each of the tools."""
    return ToolFunctions(_function(tools, definition) for definition in tools.definitions)


def _function(tools: Tools, definition: dict[str, Any]) -> ToolFunction:
    name = definition["name"]
    schema = definition["parameters"]
    properties: dict[str, Any] = schema.get("properties", {})
    required = schema.get("required", ())
    # An MCP server's tool may have a parameter such as "from", which Python cannot name.
    fields = {_python_name(field): field for field in sorted(properties, key=lambda field: field not in required)}

    async def call(*positional: Any, **named: Any) -> str:
        if len(positional) > len(fields):
            raise TypeError(f"{name}() takes {len(fields)} positional arguments, and was given {len(positional)}")
        given = dict(zip(fields, positional, strict=False)) | named
        arguments = {fields.get(key, key): value for key, value in given.items()}
        # Any other wrong argument is the game's to refuse, so that the record shows it.
        result = await tools.call(name, _without_unset(to_jsonable_python(arguments), schema, schema))
        return result.output

    parameters = []
    for python_name, field in fields.items():
        annotation = _type_of(properties[field], schema, field, 0)
        default: Any = inspect.Parameter.empty
        if field not in required:
            default = properties[field].get("default") if isinstance(properties[field], dict) else None
            annotation = _any_of([annotation, type(None)]) if default is None else annotation
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(inspect.Parameter(python_name, kind, default=default, annotation=annotation))
    call.__name__ = name
    call.__qualname__ = name
    call.__doc__ = _docstring(definition["description"], {key: properties[field] for key, field in fields.items()})
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters} | {"return": str}
    vars(call).update(definition, __signature__=inspect.Signature(parameters, return_annotation=str))
    return call


def _python_name(field: str) -> str:
    name = re.sub(r"\W|^(?=\d)", "_", field, flags=re.ASCII) or "_"
    return f"{name}_" if keyword.iskeyword(name) else name


def _docstring(description: str, parameters: dict[str, Any]) -> str:
    """Returns a docstring in Google's style."""
    lines = [
        f"    {name}: {' '.join(str(schema['description']).split())}"
        for name, schema in parameters.items()
        if isinstance(schema, dict) and schema.get("description")
    ]
    return "\n".join([description, "", "Args:", *lines]) if lines else description


def _type_of(schema: Any, root: dict[str, Any], name: str, depth: int) -> Any:
    """Returns the annotation for a JSON Schema. It leaves bounds and patterns out, which the game checks."""
    schema = _resolved(schema, root)
    if depth > _DEEPEST:
        return Any
    options = [schema["const"]] if "const" in schema else schema.get("enum")
    if options and all(isinstance(option, str | int | None) for option in options):
        return Literal[tuple(options)]
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return _any_of(_type_of(member, root, name, depth + 1) for member in members)
    kind = schema.get("type")
    if isinstance(kind, list):
        return _any_of(_type_of({**schema, "type": one}, root, name, depth + 1) for one in kind)
    if kind == "array":
        return list[_type_of(schema.get("items"), root, name, depth + 1)]  # type: ignore[misc]
    if kind == "object" and schema.get("properties"):
        types = {}
        for field, member in schema["properties"].items():
            annotation = _type_of(member, root, field, depth + 1)
            types[field] = annotation if field in schema.get("required", ()) else _any_of([annotation, type(None)])
        return TypedDict(_python_name(name).title(), types, total=False)  # type: ignore[operator]
    if kind == "object":
        return dict[str, _type_of(schema.get("additionalProperties"), root, name, depth + 1)]  # type: ignore[misc]
    return _PLAIN_TYPES.get(str(kind), Any)


def _any_of(types: Iterable[Any]) -> Any:
    return Union[tuple(types)]  # noqa: UP007


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    """Returns the schema that a reference to one of the root's definitions stands for, and any other as it is."""
    if not isinstance(schema, dict):
        return {}
    if not isinstance(schema.get("$ref"), str):
        return schema
    found = root.get("$defs", {}).get(schema["$ref"].removeprefix("#/$defs/"))
    return found if isinstance(found, dict) else {}


def _without_unset(value: Any, schema: Any, root: dict[str, Any]) -> Any:
    """Returns arguments without the None that a library passes for an optional field which cannot be null."""
    schema = _resolved(schema, root)
    if isinstance(value, list):
        return [_without_unset(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict):
        return value
    properties = schema.get("properties", {})
    kept = {}
    for field, member in value.items():
        is_optional = field in properties and field not in schema.get("required", ())
        if not (member is None and is_optional and not _may_be_null(_resolved(properties[field], root))):
            kept[field] = _without_unset(member, properties.get(field), root)
    return kept


def _may_be_null(schema: dict[str, Any]) -> bool:
    members = schema.get("anyOf") or schema.get("oneOf") or [schema]
    return any(isinstance(member, dict) and "null" in member.get("type", "null") for member in members)
