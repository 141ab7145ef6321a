"""Spaces that a JSON Schema describes. Their values are plain Python: strings, or whatever JSON can hold."""

import contextlib
import json
import random
import re
from collections.abc import Mapping
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from trialyard.errors import ContractError, InputError
from trialyard.spec.protos.schema import Schema
from trialyard.spec.spaces.json_schema import draw, has_only_fields, read_as, simplified
from trialyard.spec.spaces.space import Space


def space_for(schema: str, *, is_raw: bool = False) -> Space:
    """Returns the space that a JSON Schema's text describes: a `TextSpace` for a string, or else a `JsonSpace`."""
    try:
        described = json.loads(schema)
    except (ValueError, RecursionError):
        described = None
    if not isinstance(described, dict):
        raise InputError("a schema in the spec is not a JSON object")
    # A service in another language gives its schema as its tools wrote it. Ours are unrolled already.
    simple = simplified(described, unroll=False)
    # Whether the bytes hold plain text or JSON goes by the type as it was written, before simplifying.
    return TextSpace(simple, is_raw=is_raw) if described.get("type") == "string" else JsonSpace(simple)


class _SchemaSpace(Space):
    """The base of the spaces that a JSON Schema describes. Their values travel in a protobuf `StringValue`."""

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
    """The space of strings."""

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
        text = str(data) if isinstance(data, str) else json.dumps(data)
        return text.encode(errors="replace").decode()  # UTF-8 cannot hold a lone surrogate

    def _to_text(self, value: Any) -> str:
        """Returns the string itself, or in quotes if it could not be told from its neighbours in a list."""
        return str(value) if re.fullmatch(r'[^\s,"]([^\n,]*[^\s,])?', value) else json.dumps(value, ensure_ascii=False)

    def _from_text(self, text: str) -> Any:
        text = text.strip()
        if not text:
            raise InputError("nothing was given")
        is_quoted = re.fullmatch(r'"([^"\\]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"', text)
        return self._from_json(json.loads(text, strict=False) if is_quoted else text)


class JsonSpace(_SchemaSpace):
    """A space of JSON values.

    Whether a value keeps to the schema is left to the environment, which can say best what is wrong with it.
    """

    name = "JSON value"

    def encode(self, value: Any) -> bytes:
        is_allowed_null = value is None and self._schema.get("nullable")
        if has_only_fields(self._schema) and not (isinstance(value, dict) or is_allowed_null):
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

    def _read(self, text: str) -> Any:
        if "properties" not in self._schema or (text == "null" and self._schema.get("nullable")):
            with contextlib.suppress(ValueError):  # then it is in one of the shorter forms
                value = json.loads(text)
                if self._schema.get("type") not in ("string", "array") or isinstance(value, str | list | None):
                    return value
        return super()._read(text)

    def _to_text(self, value: Any) -> str:
        # A null is a value here, and not the mark of an unset field, so none may be added to a nested object.
        is_one_field = isinstance(value, dict) and len(self._schema.get("properties", ())) == 1 == len(value)
        if is_one_field and not any(isinstance(member, dict | list) for member in value.values()):
            return super()._to_text(value)
        return _dumps(value)


def _dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
