"""Turns typed methods into tools: their schemas, the check of their arguments, and the text of their results."""

import copy
import inspect
import json
import re
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from types import SimpleNamespace
from typing import Any, TypeVar, overload

from trialyard._util.imports import require
from trialyard.errors import Error, InputError, brief

Method = TypeVar("Method", bound=Callable[..., Any])

_MARK = "__trialyard_tool__"  # the attribute of a method that holds its `_Mark`
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what providers take
_MOST_MISTAKES_TOLD = 10
# The keywords by which a schema says which arguments there are besides its `properties`.
_OPEN_SCHEMA = ("additionalProperties", "unevaluatedProperties", "patternProperties", "$ref", "allOf", "anyOf", "oneOf")


class ToolError(Error):
    """A tool's refusal. Its message goes back to the agent as the result of the call, and the game goes on."""


@dataclass(frozen=True)
class _Mark:
    """The arguments that `@ty.tool` was given for a method."""

    name: str
    description: str | None
    parameters: Mapping[str, Any] | None


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(
    *, name: str = "", description: str | None = None, parameters: Mapping[str, Any] | None = None
) -> Callable[[Method], Method]: ...
def tool(
    method: Any = None,
    /,
    *,
    name: str = "",
    description: str | None = None,
    parameters: Mapping[str, Any] | None = None,
) -> Any:
    """Offers a method of a `ToolGame` to the agent, as in `@ty.tool` or `@ty.tool(name="close")`.

    The method's type annotations give the schema of its arguments. Its docstring describes the tool, and each argument
    in an `Args:` section. It may be `async def`, or marked `@ty.threaded` if it blocks. It returns a string, or any
    value that can be written as JSON.

    Args:
        method: The method, when the decorator has no arguments.
        name: What the agent calls the tool. Default: the method's name.
        description: What the agent is told of the tool. Default: the method's docstring.
        parameters: The JSON Schema of the arguments, for a tool that already has one. The agent is sent it unchanged,
            and a call is checked against it. The method then needs no annotations, and may take `**arguments`.
            Default: the schema that the method's signature gives.

    Returns:
        The method itself, which the game's own code can still call.
    """

    def mark(marked: Any) -> Any:
        function = getattr(marked, "__func__", marked)  # a static or class method holds its function
        if not inspect.isfunction(function):
            raise InputError(f'@ty.tool marks a method, not {brief(marked)}. Give a name as @ty.tool(name="...")')
        setattr(function, _MARK, _Mark(name or function.__name__, description, parameters))
        return marked

    return mark if method is None else mark(method)


@dataclass(frozen=True)
class Tool:
    """A tool as the agent is told of it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """The JSON Schema of its arguments."""


@dataclass(frozen=True)
class MethodTool(Tool):
    """A tool that is a method of the game."""

    attribute: str

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Returns the method's keyword arguments. Raises ToolError with what is wrong with those that were given."""
        raise NotImplementedError


@dataclass(frozen=True)
class _TypedTool(MethodTool):
    """A method whose signature gives its schema."""

    model: Any
    """Pydantic's model of the arguments. Their names are aliases, since some names are Pydantic's own."""

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        from pydantic import ValidationError

        try:
            checked = self.model.model_validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise _wrong((mistake["loc"], mistake["msg"]) for mistake in error.errors()) from None
        return {field.alias: getattr(checked, name) for name, field in self.model.model_fields.items()}


@dataclass(frozen=True)
class _SchemaTool(MethodTool):
    """A method that was given its schema."""

    validator: Any
    signature: inspect.Signature

    def read(self, arguments: dict[str, Any]) -> dict[str, Any]:
        if not self.validator.is_valid(arguments):
            raise _wrong((error.absolute_path, error.message) for error in self.validator.iter_errors(arguments))
        # Most schemas forget to forbid other arguments, which the function behind the method would fail on.
        known = self.parameters.get("properties", {})
        if self.parameters.keys().isdisjoint(_OPEN_SCHEMA) and (
            unknown := [key for key in arguments if key not in known]
        ):
            raise _wrong(([key], "there is no such argument") for key in unknown)
        try:
            self.signature.bind(**arguments)
        except TypeError as error:
            raise _wrong([((), str(error))]) from None
        return copy.deepcopy(arguments)  # the tool may change them, and they are a part of the conversation


def _wrong(mistakes: Iterable[tuple[Iterable[Any], str]]) -> ToolError:
    """Returns the refusal of a call, from the place and the description of each mistake in its arguments."""
    told = islice(mistakes, _MOST_MISTAKES_TOLD)
    listed = "; ".join(f"{'.'.join(map(str, place)) or 'arguments'}: {words}" for place, words in told)
    return ToolError(f"wrong arguments. {listed}")


def tools_of(game: type) -> list[MethodTool]:
    """Returns the tools among a class's methods, with those of its bases first. An override of a tool is that tool."""
    marks: dict[str, _Mark] = {}  # by attribute
    for base in reversed(game.__mro__):
        for attribute, member in vars(base).items():
            if mark := getattr(getattr(member, "__func__", member), _MARK, None):
                marks[attribute] = mark
    return [_describe(game, attribute, mark) for attribute, mark in marks.items() if getattr(game, attribute)]


def _describe(game: type, attribute: str, mark: _Mark) -> MethodTool:
    require("pydantic", "tools")
    require("docstring_parser", "tools")
    import docstring_parser
    import pydantic

    name = mark.name
    check_tool_name(name)
    method = getattr(game, attribute)
    parameters = list(inspect.signature(method).parameters.values())
    if inspect.isfunction(inspect.getattr_static(game, attribute)):
        parameters = parameters[1:]  # it is `self`
    written = inspect.getdoc(method) or ""
    docstring = docstring_parser.parse(written)
    parts = [docstring.description, docstring.returns and f"Returns: {docstring.returns.description}"]
    description = "\n\n".join(part.strip() for part in parts if part) if mark.description is None else mark.description
    if not isinstance(description, str):
        raise InputError(f"the description of the tool '{name}' is a string, not {brief(description)}")
    if mark.parameters is not None:
        validator = _validator(name, mark.parameters)
        signature = inspect.Signature(parameters)
        return _SchemaTool(name, description, validator.schema, attribute, validator=validator, signature=signature)
    meanings = {parameter.arg_name: parameter.description for parameter in docstring.params}
    try:
        fields: dict[str, Any] = {
            f"argument_{number}": _field(method, parameter, meanings.get(parameter.name))
            for number, parameter in enumerate(parameters)
        }
        # Pydantic would read the text "nan" as a number, which passes every check such as `amount > balance`.
        config = pydantic.ConfigDict(extra="forbid", allow_inf_nan=False)
        model = pydantic.create_model(name, __config__=config, **fields)
        schema = model.model_json_schema(schema_generator=_schema_generator())
    except (InputError, NameError, pydantic.PydanticUserError) as error:
        cause = str(error).partition("\n")[0].partition(". Set `arbitrary")[0]
        raise InputError(f"the tool '{name}' has no schema: {cause}") from None
    del schema["title"]
    return _TypedTool(name, description, schema, attribute=attribute, model=model)


def _validator(name: str, parameters: Any) -> Any:
    """Returns what checks a tool's arguments against the schema that it was given."""
    require("jsonschema", "tools")
    import jsonschema
    from referencing import Registry  # which fetches nothing

    if not (isinstance(parameters, Mapping) and parameters.get("type") == "object"):
        raise InputError(f'the parameters of the tool \'{name}\' are a JSON Schema with "type": "object"')
    try:
        schema = json.loads(json.dumps(dict(parameters), allow_nan=False))
        kind = jsonschema.validators.validator_for(schema)
        kind.check_schema(schema)
    except (TypeError, ValueError, jsonschema.SchemaError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"the parameters of the tool '{name}' are no JSON Schema: {cause}") from None
    return kind(schema, registry=Registry())


def _field(method: Callable[..., Any], parameter: inspect.Parameter, meaning: str | None) -> tuple[Any, Any]:
    """Returns the type and the default of the field for one argument."""
    import pydantic

    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise InputError(f"its argument '{parameter.name}' cannot be given by name")
    if parameter.annotation is parameter.empty:
        raise InputError(f"its argument '{parameter.name}' has no type annotation")
    # One annotation is resolved at a time, since that of the result need not be known.
    holder = SimpleNamespace(__annotations__={"value": parameter.annotation})
    kind = typing.get_type_hints(holder, inspect.unwrap(method).__globals__, include_extras=True)["value"]
    described: dict[str, Any] = {"description": meaning} if meaning else {}
    default = ... if parameter.default is parameter.empty else parameter.default
    return typing.Annotated[kind, pydantic.Field(alias=parameter.name, **described)], default


def _schema_generator() -> Any:
    """Returns a generator of schemas that gives fields no titles, which would only repeat their names to the model."""
    from pydantic.json_schema import GenerateJsonSchema

    return type("Untitled", (GenerateJsonSchema,), {"field_title_should_be_set": lambda *_: False})


def check_tool_name(name: str) -> None:
    """Refuses a name that providers would."""
    if not _NAME.fullmatch(name):
        raise InputError(f"{brief(name)} cannot be a tool's name: use at most 64 letters, digits, _ and -")


def as_output(name: str, result: Any) -> str:
    """Returns a tool's result as the text that the agent is sent."""
    if isinstance(result, str):
        return result
    import pydantic_core

    try:
        return pydantic_core.to_json(result, fallback=_from_numpy).decode()
    except ValueError as error:
        raise Error(f"the result of the tool '{name}' cannot be written as JSON: {error}") from None


def _from_numpy(value: Any) -> Any:
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def cut(output: str, most: int) -> str:
    """Returns an output with at most so many of its characters: the first and the last, around a mark."""
    if len(output) <= most:
        return output
    head = most // 2
    mark = f"[... {len(output) - most:,} of {len(output):,} characters were cut here ...]"
    return f"{output[:head]}\n{mark}\n{output[len(output) - (most - head) :]}"
