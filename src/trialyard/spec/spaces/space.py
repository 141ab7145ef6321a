"""A space: the values that an observation or action can take, as bytes, JSON and text."""

import base64
import copy
import json
import random
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from trialyard import pb
from trialyard.errors import ContractError, InputError
from trialyard.spec.document import parse
from trialyard.spec.protos import messages
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.sampling import fill_at_random
from trialyard.spec.protos.schema import Notes, Schema, message_schema
from trialyard.spec.protos.to_json import is_map, to_json, unknown_enum_numbers
from trialyard.spec.spaces.action_names import ActionNames
from trialyard.spec.spaces.schema_merging import as_schema, names_null


class Space(ABC):
    name: str
    decode: Callable[[bytes], Any]
    is_raw = False
    """An action is a model's whole reply, from which the game reads the move by itself."""
    _names: ActionNames | None = None

    @property
    def names(self) -> list[str]:
        """Of the actions that the game has named. `from_text` and `from_json` read them."""
        return self._names.shown() if self._names else []

    @abstractmethod
    def encode(self, value: Any) -> bytes:
        """Raises ContractError for a value of another type."""

    @abstractmethod
    def decode_strictly(self, payload: bytes) -> Any:
        """Raises ContractError for bytes that are not in the space."""

    @abstractmethod
    def to_json(self, value: Any) -> Any: ...

    def from_json(self, data: Any) -> Any:
        """Raises InputError. Fields that are left out keep their defaults."""
        return self._read_given(self._from_json, data)

    def _from_json(self, data: Any) -> Any:
        """Not abstract, since a user's subclass implements `from_json` itself."""
        raise NotImplementedError

    @abstractmethod
    def schema(self) -> Schema:
        """The JSON Schema of what `from_json` reads."""

    @abstractmethod
    def sample(self, rng: random.Random) -> Any: ...

    def to_text(self, value: Any, *, by_name: bool = True) -> str:
        """Its name, or else the shortest form that `from_text` reads back."""
        return (by_name and action_name(self, value)) or self._to_text(value)

    def from_text(self, text: str) -> Any:
        """Reads a name, JSON, `field=value` pairs, or the fields' values in order. It guesses nothing."""
        return self._read_given(self._from_text, text)

    def _read_given(self, read: Callable[[Any], Any], given: Any) -> Any:
        try:
            return self._by_name_or(read, given)
        except RecursionError:  # looking first would cost each move a walk through its value
            raise InputError("the value is nested too deeply") from None

    def _by_name_or(self, read: Callable[[Any], Any], given: Any) -> Any:
        if not (self._names and isinstance(given, str) and (word := given.strip().strip("\"'[]() "))[:1].isalpha()):
            return read(given)
        if (payload := self._names.payload_of(word)) is not None:
            return self.decode(payload)
        try:
            return read(given)
        except InputError as error:
            if re.search("[=:]", word):
                raise
            raise InputError(self._names.unknown(word), line=error.line) from error

    def _to_text(self, value: Any) -> str:
        data = with_nulls(self.to_json(value), self.schema())
        if (
            isinstance(data, dict)
            and None not in data.values()
            and len(data) == 1 == len(self.schema().get("properties", ()))
        ):
            (only,) = data.values()
            if re.fullmatch(r"[\w.+-]+", str(only)):
                return only if isinstance(only, str) else json.dumps(only)
        return json.dumps(data, ensure_ascii=False)

    def _from_text(self, text: str) -> Any:
        data = self._read(text.strip())
        check_complete(data, self.schema())
        return self.from_json(data)

    def _read(self, text: str) -> Any:
        schema = self.schema()
        fields = schema.get("properties", {})
        if not text:
            raise InputError("nothing was given")
        only = next(iter(fields.values())) if len(fields) == 1 else schema
        if text[0] == "{" or (text[0] == "[" and only.get("type") == "array"):
            return _parse_json(text)
        named = re.match(r"(\w+)\s*[=:]", text)
        if only.get("type") == "string" and "enum" not in only and not (named and named[1] in fields):
            return text
        text = text.strip("[]() ")
        if named or re.match(r"\w+\s*[=:]", text):
            pairs = re.sub(r",?\s+(?=\w+\s*[=:])|,(?=\w+\s*[=:])", ", ", text)
            return parse("{" + re.sub(r"(\w+)\s*[=:]\s*", r"\1: ", pairs) + "}", variables=False)
        words = [word.strip("\"'") for word in re.split(r"[\s,]+", text)]
        if only.get("type") == "array":
            return words
        if len(words) != max(len(fields), 1):
            wanted = f"a value for each of {', '.join(fields)}" if len(fields) > 1 else "one value"
            raise InputError(f"expected {wanted}, not '{text}'")
        return dict(zip(fields, words, strict=True)) if len(fields) > 1 else words[0]


def with_names(space: Space, wire: pb.ActionNames) -> Space:
    named = copy.copy(space)
    named._names = ActionNames(wire, lambda payload: space.to_json(space.decode_strictly(payload)))
    return named


def action_name(space: Space, value: Any) -> str | None:
    return space._names.name_of(space.to_json(value)) if space._names else None


def check_complete(data: Any, schema: Schema) -> None:
    """Refuses data that leaves a required field out, which protobuf would quietly read as its zero."""
    if isinstance(data, list) and "items" in schema:
        for item in data[len(schema.get("prefixItems", ())) :]:
            check_complete(item, as_schema(schema["items"]))
    elif isinstance(data, Mapping) and "properties" in schema:
        known = {_loosely(name): member for name, member in schema["properties"].items()}
        given = {_loosely(key): value for key, value in data.items()}
        given = {key: value for key, value in given.items() if value is not None or _takes_null(known.get(key))}
        if not given.keys() <= known.keys():
            return  # from_json names the unknown field, which is the better message
        if len(given) < schema.get("minProperties", 0):
            raise InputError(f"one of {', '.join(schema['properties'])} must be given")
        if missing := [name for name in schema.get("required", ()) if _loosely(name) not in given]:
            raise InputError(f"{' and '.join(missing)} must be given")
        for key, value in given.items():
            check_complete(value, known[key])


def _takes_null(field: Schema | None) -> bool:
    return field is not None and (field == {} or names_null(field))


def with_nulls(data: Any, schema: Schema) -> Any:
    """A value's JSON as `check_complete` accepts it: with a null for each required field that is unset."""
    if isinstance(data, list) and "properties" in as_schema(schema.get("items")):
        return [with_nulls(item, schema["items"]) for item in data]
    if not (isinstance(data, dict) and "properties" in schema):
        return data
    unset = {name: None for name, member in schema["properties"].items() if member.get("nullable")}
    return unset | {name: with_nulls(value, schema["properties"].get(name, {})) for name, value in data.items()}


def _loosely(key: object) -> str:
    return str(key).lower().replace("_", "")


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return parse(text, variables=False)  # YAML also takes single quotes and bare keys


class MessageSpace(Space):
    def __init__(self, message_class: type[Message], notes: Notes) -> None:
        self.message_class = message_class
        self.name = message_class.DESCRIPTOR.full_name
        self.decode = message_class.FromString
        self.notes = notes
        self._schema: Schema | None = None
        self._valid: set[bytes] = set()

    def encode(self, value: Any) -> bytes:
        # A class generated from the same .proto is another class, with the same name.
        if type(value) is self.message_class or (
            isinstance(value, Message) and value.DESCRIPTOR.full_name == self.name
        ):
            return value.SerializeToString()
        kind = value.DESCRIPTOR.full_name if isinstance(value, Message) else type(value).__name__
        raise ContractError(f"expected a {self.name}, not {'None' if value is None else kind}")

    def decode_strictly(self, payload: bytes) -> Any:
        if payload in self._valid:
            return self.decode(payload)
        message = _decode_checked(self, payload, named_enums=True)
        if len(payload) <= 64 and len(self._valid) < 10_000:
            self._valid.add(payload)
        return message

    def to_json(self, value: Any) -> Any:
        return to_json(value)

    def _from_json(self, data: Any) -> Any:
        message = self.message_class()
        messages.fill(message, data)
        return message

    def schema(self) -> Schema:
        if self._schema is None:
            self._schema = message_schema(self.message_class.DESCRIPTOR, self.notes)
        return self._schema

    def sample(self, rng: random.Random) -> Any:
        message = self.message_class()
        fill_at_random(message, rng, self.notes.bounds)
        return message


class BytesSpace(Space):
    """Payloads whose type nobody has told us. In JSON they are base64."""

    name = "(bytes)"

    def __init__(self) -> None:
        self.decode = bytes

    def encode(self, value: Any) -> bytes:
        if not isinstance(value, bytes | Message):
            raise ContractError(f"expected bytes or a protobuf message, not {type(value).__name__}")
        return value if isinstance(value, bytes) else value.SerializeToString()

    def decode_strictly(self, payload: bytes) -> Any:
        return payload

    def to_json(self, value: Any) -> Any:
        return base64.b64encode(value).decode()

    def _from_json(self, data: Any) -> Any:
        try:
            return base64.b64decode(data, validate=True)
        except (ValueError, TypeError):
            raise InputError("the game's spec is not known, so a value is written in base64") from None

    def schema(self) -> Schema:
        return {"type": "string", "contentEncoding": "base64"}

    def sample(self, rng: random.Random) -> Any:
        raise ContractError("the game's spec is not known, so nothing can be drawn from its spaces")


def _check_known(message: Message, named_enums: bool) -> None:
    """Protobuf lets unknown fields and enum numbers through; a space does not."""
    if len(unknown := UnknownFieldSet(message)) and (
        named_enums or len(unknown) > sum(map(len, unknown_enum_numbers(message).values()))
    ):
        raise ContractError(f"{message.DESCRIPTOR.full_name} has no such field {unknown[0].field_number}")
    field: Any
    for field, value in message.ListFields():
        typed, members = field, value if is_repeated(field) else [value]
        if is_map(field):
            typed, members = field.message_type.fields[1], value.values()
        for member in members if typed.message_type or (named_enums and typed.enum_type) else ():
            if typed.message_type:
                _check_known(member, named_enums)
            elif member not in typed.enum_type.values_by_number:
                raise ContractError(f"{member} is not a {typed.enum_type.full_name}")


def _decode_checked(space: MessageSpace, payload: bytes, *, named_enums: bool) -> Any:
    try:
        message = space.decode(payload)
    except DecodeError:
        raise ContractError(f"the bytes are not a {space.name}") from None
    if not named_enums:
        # Protobuf itself finds that there is no unknown field, many times as fast as a walk over the message does.
        size = len(message.SerializePartialToString())
        message.DiscardUnknownFields()
        if len(message.SerializePartialToString()) == size:
            return message
        message = space.decode(payload)
    _check_known(message, named_enums)
    return message


def decode_recorded_observation(space: Space, payload: bytes) -> Any:
    """Like decode_strictly, but an enum may hold a number that it has no name for."""
    if isinstance(space, MessageSpace):
        return _decode_checked(space, payload, named_enums=False)
    return space.decode_strictly(payload)
