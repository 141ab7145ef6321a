"""Defines what a space is, and the spaces of protobuf messages and of plain bytes."""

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
    """The values that an observation, an action or a config can take, and their forms as bytes, JSON and text.

    Trialyard makes the spaces of a game from its spec: see `ActorClass`. Depending on the game, a value is a protobuf
    message, a NumPy value, a string or JSON data.

    Attributes:
        name: What errors call the space, such as its message's full name.
        decode: A function that returns the value in some bytes. It is the quick form of `decode_strictly`, and need not
            refuse a value that is outside the space.
        is_raw: Whether an action is a model's whole reply, from which the game reads the move by itself.
        tools: For a seat in a `ToolGame`, the tools that it may call, each with its `name`, `description` and the JSON
            Schema of its `parameters`. None for any other space.
    """

    name: str
    decode: Callable[[bytes], Any]
    is_raw = False
    tools: list[dict[str, Any]] | None = None
    _names: ActionNames | None = None

    @property
    def names(self) -> list[str]:
        """The names that the game has given to actions, one for each. `from_text` and `from_json` read them."""
        return self._names.shown() if self._names else []

    @abstractmethod
    def encode(self, value: Any) -> bytes:
        """Returns the bytes in which a value is sent and recorded.

        Args:
            value: A value of this space.

        Raises:
            ContractError: The value is of another type.
        """

    @abstractmethod
    def decode_strictly(self, payload: bytes) -> Any:
        """Returns the value in some bytes, after checking that it is in the space.

        Args:
            payload: Bytes as `encode` gives them.

        Raises:
            ContractError: The bytes are not in the space, as when a message has an unknown field or enum number.
        """

    @abstractmethod
    def to_json(self, value: Any) -> Any:
        """Returns a value as plain data, which `json.dumps` can write and `from_json` reads back.

        Args:
            value: A value of this space.
        """

    def from_json(self, data: Any) -> Any:
        """Returns the value that some plain data describes.

        Args:
            data: Data as `to_json` gives it, or the name of an action. A message's fields that are left out keep their
                defaults.

        Raises:
            InputError: The data describes no value of this space.
        """
        return self._read_given(self._from_json, data)

    def _from_json(self, data: Any) -> Any:
        """Reads plain data that is no name. It is not abstract, since a user's subclass implements `from_json`."""
        raise NotImplementedError

    @abstractmethod
    def schema(self) -> Schema:
        """Returns the JSON Schema of the data that `from_json` reads."""

    @abstractmethod
    def sample(self, rng: random.Random) -> Any:
        """Returns a random value, within the spec's bounds. The game's rules may still reject it as a move.

        Args:
            rng: The source of randomness. Pass `turn.rng` for a draw that follows from the trial's seed.

        Raises:
            InputError: The space's JSON Schema has a keyword that a draw cannot keep to, such as `pattern`.
            ContractError: The game's spec is not known.
        """

    def to_text(self, value: Any, *, by_name: bool = True) -> str:
        """Returns a value's name, or else a text that `from_text` reads back.

        Args:
            value: A value of this space.
            by_name: Whether an action that the game has named is written as its name. Default: True.
        """
        name = action_name(self, value) if by_name else None
        return name or self._to_text(value)

    def from_text(self, text: str) -> Any:
        """Returns the value that a person or a model has written. It guesses nothing.

        Args:
            text: The name of an action, JSON, `field=value` pairs, or the fields' values in order.

        Raises:
            InputError: The text describes no value of this space, or leaves out a field that must be given.
        """
        return self._read_given(self._from_text, text)

    def _read_given(self, read: Callable[[Any], Any], given: Any) -> Any:
        """Reads a name, or else a value with `read`, and refuses one that is nested too deeply."""
        try:
            return self._by_name_or(read, given)
        except RecursionError:  # checking the depth first would cost each move a walk through its value
            raise InputError("the value is nested too deeply") from None

    def _by_name_or(self, read: Callable[[Any], Any], given: Any) -> Any:
        """Returns the action that `given` names, or else the result of `read`."""
        if not (self._names and isinstance(given, str)):
            return read(given)
        word = given.strip().strip("\"'[]() ")
        if not word[:1].isalpha():  # every name begins with a letter
            return read(given)
        payload = self._names.payload_of(word)
        if payload is not None:
            return self.decode(payload)
        try:
            return read(given)
        except InputError as error:
            if re.search("[=:]", word):  # it was meant as fields, and not as a name
                raise
            raise InputError(self._names.unknown(word), line=error.line) from error

    def _to_text(self, value: Any) -> str:
        """Returns a value as JSON text, or just its one field's value if that is a single word or number."""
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
        """Parses any of the forms that `from_text` takes, other than a name, into data for `from_json`."""
        schema = self.schema()
        fields = schema.get("properties", {})
        if not text:
            raise InputError("nothing was given")
        # A value with one field may be written as that field alone.
        only = next(iter(fields.values())) if len(fields) == 1 else schema
        if text[0] == "{" or (text[0] == "[" and only.get("type") == "array"):
            return _parse_json(text)
        named = re.match(r"(\w+)\s*[=:]", text)
        if only.get("type") == "string" and "enum" not in only and not (named and named[1] in fields):
            return text
        text = text.strip("[]() ")
        if named or re.match(r"\w+\s*[=:]", text):
            # Pairs such as "row=1 column=2" are rewritten as the YAML "{row: 1, column: 2}".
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
    """Returns a copy of a space that knows these names of actions."""
    named = copy.copy(space)
    named._names = ActionNames(wire, lambda payload: space.to_json(space.decode_strictly(payload)))
    return named


def action_name(space: Space, value: Any) -> str | None:
    """Returns the name that the game has given to an action, or None if it has none."""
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
        missing = [name for name in schema.get("required", ()) if _loosely(name) not in given]
        if missing:
            raise InputError(f"{' and '.join(missing)} must be given")
        for key, value in given.items():
            check_complete(value, known[key])


def _takes_null(field: Schema | None) -> bool:
    """Returns whether a null counts as giving a field, which is so if its schema is empty or names null."""
    return field is not None and (field == {} or names_null(field))


def with_nulls(data: Any, schema: Schema) -> Any:
    """Returns a value's JSON as `check_complete` accepts it: with a null for each required field that is unset."""
    if isinstance(data, list) and "properties" in as_schema(schema.get("items")):
        return [with_nulls(item, schema["items"]) for item in data]
    if not (isinstance(data, dict) and "properties" in schema):
        return data
    unset = {name: None for name, member in schema["properties"].items() if member.get("nullable")}
    return unset | {name: with_nulls(value, schema["properties"].get(name, {})) for name, value in data.items()}


def _loosely(key: object) -> str:
    """Returns the form in which fields' names are compared, so that `cell_index` is `cellIndex`."""
    return str(key).lower().replace("_", "")


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return parse(text, variables=False)  # YAML also takes single quotes and bare keys


class MessageSpace(Space):
    """The space of one protobuf message type."""

    def __init__(self, message_class: type[Message], notes: Notes) -> None:
        self.message_class = message_class
        self.name = message_class.DESCRIPTOR.full_name
        self.decode = message_class.FromString
        self.notes = notes
        self._schema: Schema | None = None
        self._valid: set[bytes] = set()  # short payloads that have passed the strict check, which is slow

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
    """The space of payloads whose type is not known. Its values are bytes, and in JSON they are base64."""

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
    """Raises ContractError for an unknown field at any depth, which protobuf itself lets through.

    With `named_enums`, it also refuses an enum's number that has no name.
    """
    unknown = UnknownFieldSet(message)
    # A closed enum's number with no name is kept among the unknown fields.
    if len(unknown) and (named_enums or len(unknown) > sum(map(len, unknown_enum_numbers(message).values()))):
        raise ContractError(f"{message.DESCRIPTOR.full_name} has no such field {unknown[0].field_number}")
    field: Any
    for field, value in message.ListFields():
        if is_map(field):
            member_field = field.message_type.fields[1]
            members = value.values()
        else:
            member_field = field
            members = value if is_repeated(field) else [value]
        if member_field.message_type:
            for member in members:
                _check_known(member, named_enums)
        elif named_enums and member_field.enum_type:
            for member in members:
                if member not in member_field.enum_type.values_by_number:
                    raise ContractError(f"{member} is not a {member_field.enum_type.full_name}")


def _decode_checked(space: MessageSpace, payload: bytes, *, named_enums: bool) -> Any:
    """Decodes a message, and raises ContractError if it is malformed or fails `_check_known`."""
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
    """Decodes a payload as `decode_strictly` does, but lets an enum hold a number that has no name."""
    if isinstance(space, MessageSpace):
        return _decode_checked(space, payload, named_enums=False)
    return space.decode_strictly(payload)
