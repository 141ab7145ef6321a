"""Spaces that a JSON Schema describes. Their values are plain Python: strings, or whatever JSON can hold."""

import json
import random
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from trialyard.errors import ContractError, InputError
from trialyard.spec.json_schema import draw, read_as
from trialyard.spec.schema import Schema
from trialyard.spec.space import Space


def space_for(schema: str, *, is_raw: bool = False) -> Space:
    try:
        described = json.loads(schema)
    except (ValueError, RecursionError):
        described = None
    if not isinstance(described, dict):
        raise InputError("a schema in the spec is not a JSON object")
    return TextSpace(described, is_raw=is_raw) if described.get("type") == "string" else JsonSpace(described)


class _SchemaSpace(Space):
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.decode = self.decode_strictly

    def decode_strictly(self, payload: bytes) -> Any:
        try:
            return StringValue.FromString(payload).value
        except DecodeError:
            raise ContractError(f"the bytes are not a {self.name}") from None

    def to_json(self, value: Any) -> Any:
        return value

    def schema(self) -> Schema:
        return self._schema

    def sample(self, rng: random.Random) -> Any:
        return draw(self._schema, rng)


class TextSpace(_SchemaSpace):
    name = "string"

    def __init__(self, schema: Schema, *, is_raw: bool) -> None:
        super().__init__(schema)
        self.is_raw = is_raw

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, str):
            raise ContractError(f"expected a string, not {'None' if value is None else type(value).__name__}")
        try:
            return StringValue(value=value).SerializeToString()
        except ValueError:
            raise ContractError("the string has a lone surrogate, which UTF-8 cannot hold") from None

    def _from_json(self, data: Any) -> Any:
        if data is None or isinstance(data, Mapping | list | tuple):
            raise InputError("it is one piece of text")
        return (str(data) if isinstance(data, str) else json.dumps(data)).encode(errors="replace").decode()

    def _to_text(self, value: Any) -> str:
        """In quotes if it could not be told from its neighbours in a list."""
        return str(value) if re.fullmatch(r'[^\s,"]([^\n,]*[^\s,])?', value) else json.dumps(value, ensure_ascii=False)

    def _from_text(self, text: str) -> Any:
        if not (text := text.strip()):
            raise InputError("nothing was given")
        is_quoted = re.fullmatch(r'"([^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"', text)
        return self._from_json(json.loads(text, strict=False) if is_quoted else text)


class JsonSpace(_SchemaSpace):
    """Whether a value keeps to the schema is left to the environment, which can say best what is wrong with it."""

    name = "JSON value"

    def encode(self, value: Any) -> bytes:
        if "properties" in self._schema and not isinstance(value, dict):
            raise ContractError(f"expected a dictionary, not {'None' if value is None else type(value).__name__}")
        try:
            text = json.dumps(value, separators=(",", ":"), allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise ContractError(f"it cannot be written as JSON: {error}") from None
        return StringValue(value=text).SerializeToString()

    def decode_strictly(self, payload: bytes) -> Any:
        try:
            return json.loads(super().decode_strictly(payload))
        except (ValueError, RecursionError):
            raise ContractError(f"the bytes are not a {self.name}") from None

    def _from_json(self, data: Any) -> Any:
        value = read_as(self._schema, data, "the value")
        try:
            self.encode(value)
        except ContractError as error:
            raise InputError(str(error)) from None
        return value

    def _to_text(self, value: Any) -> str:
        # A null is a value here, and not the mark of an unset field.
        return super()._to_text(value) if len(self._schema.get("properties", ())) == 1 == len(value) else _dumps(value)


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
