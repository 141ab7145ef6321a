"""The spaces of games that come from Gymnasium or PettingZoo, whose values are NumPy's."""

import functools
import math
import operator
import random
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import ContractError, InputError, brief
from trialyard.spec.document import Text, plain
from trialyard.spec.protos.messages import read_integer
from trialyard.spec.protos.schema import Schema
from trialyard.spec.spaces.space import Space

Kind = pb.ValueSpace
# Looking these up in `Kind` for each value would be slow.
_DISCRETE = Kind.KIND_DISCRETE
_TEXT = Kind.KIND_TEXT
_DICT = Kind.KIND_DICT
_ARRAYS = (Kind.KIND_BOX, Kind.KIND_MULTI_DISCRETE, Kind.KIND_MULTI_BINARY)
_SMALL_BYTES = 4096  # up to which an array is quicker to copy than to view
_MOST_SHARED = 8192
# The dtypes that can be sent, by name, in the little-endian form in which they travel.
_DTYPES = {np.dtype(code).name: np.dtype(code).newbyteorder("<") for code in "?bhiqBHIQefd"}


@functools.lru_cache(maxsize=64)
def _name_of(dtype: Any) -> str | None:
    """Returns a dtype's name, or None if it cannot be sent.

    This is cached because NumPy works the name out anew each time, which takes microseconds.
    """
    return str(dtype.name) if dtype.name in _DTYPES else None


def can_send(dtype: Any) -> bool:
    """Returns whether arrays of a dtype can be sent: truth values, and integers and floats of up to 64 bits."""
    return _name_of(dtype) is not None


def pack_array(value: Any) -> pb.Array:
    """Returns an array, or anything that NumPy makes one of, as protobuf."""
    wire = pb.Array()
    write_array(wire, np.asarray(value))
    return wire


def write_array(wire: pb.Array, array: Any) -> None:
    """Writes an array into an empty `wire`. Raises ContractError if its dtype cannot be sent."""
    name = _name_of(array.dtype)
    if not name:
        raise ContractError(f"an array of {array.dtype} cannot be sent")
    wire.dtype = name
    wire.data = array.astype(_DTYPES[name], copy=False).tobytes()
    wire.shape.extend(array.shape)


def unpack_array(array: pb.Array) -> Any:
    """Returns a protobuf array as a new, writable NumPy array. Raises ContractError if it is malformed."""
    try:
        return np.frombuffer(array.data, _DTYPES[array.dtype]).reshape(array.shape[:]).copy()
    except (KeyError, ValueError):
        raise ContractError("an array's dtype, shape and bytes do not agree") from None


class Encoded(NamedTuple):
    """A value that `encode_as_given` has written already."""

    payload: bytes


class ValueSpace(Space):
    """A space of Gymnasium's: Discrete, Box, MultiDiscrete, MultiBinary, Text, or a Tuple or Dict of them.

    Observations travel as the environment gave them. Actions get the space's dtype, and are held to its bounds. A Box
    is the exception to the bounds, since many environments clip such an action themselves.
    """

    # The bounds, as arrays. A text's are on its length, and a container has None.
    low: Any
    high: Any

    def __init__(self, wire: pb.ValueSpace, *, is_action: bool) -> None:
        self.wire = wire
        self.kind = wire.kind
        self.name = Kind.Kind.Name(wire.kind).removeprefix("KIND_").title().replace("_", "")
        self.members = [ValueSpace(member, is_action=is_action) for member in wire.members]
        self.keys = list(wire.keys)
        self.is_container = wire.kind in (Kind.KIND_TUPLE, Kind.KIND_DICT)
        self.low = None if self.is_container else unpack_array(wire.low)
        self.high = None if self.is_container else unpack_array(wire.high)
        self.has_any_text: bool = wire.any_text or any(member.has_any_text for member in self.members)
        """Whether it is, or holds, a space of strings that is not Gymnasium's Text."""
        self._is_action = is_action
        self._is_choice = is_action and wire.kind == _DISCRETE
        self._integers: dict[bytes, Any] = {}  # by payload. NumPy's scalars are immutable, so they can be shared
        # An array of the space's own dtype and shape is always written as the same header, and then its bytes. Such
        # an array is encoded and decoded without protobuf. For any other kind of space, these four match nothing.
        self._header = b""
        self._length = -1  # of the whole payload
        self._dtype: Any = None
        self._shape: Any = None
        if wire.kind in _ARRAYS and self.low.size:
            example = pb.Value(array=wire.low).SerializeToString()
            self._header = example[: -self.low.nbytes]
            self._length = len(example)
            self._dtype = self.low.dtype
            self._shape = self.low.shape
        # A container of such arrays is written without protobuf too: each member's frame, and then its payload.
        self._places: Sequence[Any] = self.keys or range(len(self.members))
        self._framed_length = -1
        self._frames: list[tuple[Any, ValueSpace, bytes, int]] = []  # each member's place, space, frame and offset
        if self.members and all(member._header for member in self.members):
            self._lay_out()
        self.decode = self._decode
        self._decode_checked: Callable[[bytes], Any] = self._decode_strictly
        if self._is_choice:
            self._decode_checked = functools.lru_cache(8192)(self._decode_strictly)

    def _lay_out(self) -> None:
        """Finds the bytes that stand before each member's data, in a container of arrays."""
        examples = [pb.Value(array=member.wire.low) for member in self.members]
        whole = pb.Value(members=pb.Values(values=examples)).SerializeToString()
        sizes = [pb.Values(values=[example]).ByteSize() for example in examples]
        start = 0
        end = len(whole) - sum(sizes)
        for place, member, size in zip(self._places, self.members, sizes, strict=False):
            end += size
            self._frames.append((place, member, whole[start : end - member.low.nbytes], start))
            start = end
        self._framed_length = len(whole)

    def _encode_framed(self, value: Any) -> bytes | None:
        """Encodes a container whose arrays all have their space's dtype and shape. Returns None for any other value."""
        if type(value) is not (dict if self.keys else tuple) or len(value) != len(self._frames):
            return None
        pieces: list[bytes] = []
        for place, member, frame, _ in self._frames:
            part = value.get(place) if isinstance(value, dict) else value[place]
            if not (type(part) is np.ndarray and part.shape == member._shape and part.dtype == member._dtype):
                return None
            pieces += (frame, part.tobytes())
        return b"".join(pieces)

    def _decode_framed(self, payload: bytes) -> Any:
        """Decodes what `_encode_framed` writes. Returns None for any other payload."""
        parts = {}
        for place, member, frame, start in self._frames:
            if not payload.startswith(frame, start):
                return None
            parts[place] = np.ndarray(member._shape, member._dtype, payload, start + len(frame)).copy()
        return parts if self.keys else tuple(parts.values())

    def __str__(self) -> str:
        if self.is_container:
            members = [f"{key}: {member}" for key, member in zip(self.keys, self.members, strict=False)]
            return f"{self.name}({', '.join(members or map(str, self.members))})"
        if self.has_any_text:
            return "Text(any)"
        form = f", shape {self.low.shape}, {self.low.dtype}" if self.kind in _ARRAYS else ""
        bounds = f"{self.low.min()} to {self.high.max()}" if self.low.size else "empty"
        return f"{self.name}({bounds}{form})"

    def encode_as_given(self, value: Any) -> Encoded:
        """Encodes an action whose floats keep their precision, as if the environment were called directly."""
        return Encoded(self.encode(value, as_given=True))

    def encode(self, value: Any, *, as_given: bool = False) -> bytes:
        if type(value) is np.ndarray and value.shape == self._shape and value.dtype == self._dtype:
            is_view_quicker = self._length > _SMALL_BYTES and value.flags.c_contiguous
            return self._header + (value.data if is_view_quicker else value.tobytes())
        if type(value) is Encoded:
            return value.payload
        if self._frames and (payload := self._encode_framed(value)):
            return payload
        try:
            if self._is_choice or (type(value) is int and self.kind == _DISCRETE):
                return _encode_integer(self._integer(value))
            wire = pb.Value()
            self._pack(wire, value, self._is_action and not as_given)
        except ContractError as error:
            raise ContractError(f"{brief(value)} cannot be in {self}: {error}") from None
        return wire.SerializeToString()

    def decode_strictly(self, payload: bytes) -> Any:
        return self._decode_checked(payload)

    def _decode_strictly(self, payload: bytes) -> Any:
        try:
            value = self._decode(payload)
        except DecodeError:
            raise ContractError("the bytes are not a trialyard.v1.Value") from None
        if self._is_action:
            self._check_bounds(value, of_boxes=False)
        return value

    def decode_stacked(self, payloads: Sequence[bytes]) -> Any:
        """Decodes many values into one array, or into a dictionary or tuple of arrays. Texts give a list."""
        joined = b"".join(payloads)
        count = len(payloads)
        start = len(self._header)
        if start and set(map(len, payloads)) == {self._length}:
            rows = np.frombuffer(joined, np.uint8).reshape(count, self._length)
            if rows[:, :start].tobytes() == self._header * count:
                return rows[:, start:].copy().view(self._dtype).reshape(count, *self.low.shape)
        return self._stack(list(map(self._decode_checked, payloads)))

    def _stack(self, values: Sequence[Any]) -> Any:
        if self.is_container:
            pairs = zip(self._places, self.members, strict=True)
            return self._join([member._stack([value[place] for value in values]) for place, member in pairs])
        return list(values) if self.kind == _TEXT else np.array(values)

    def to_json(self, value: Any) -> Any:
        if self.is_container:
            members = [member.to_json(part) for member, part in self._parts(value)]
            return dict(zip(self.keys, members, strict=True)) if self.kind == _DICT else members
        if self.kind == _TEXT:
            return value
        array = np.asarray(value)
        if array.dtype.kind == "f" and not np.isfinite(array).all():  # JSON has no such numbers
            return np.where(np.isfinite(array), array.astype(object), array.astype(str)).tolist()
        return array.tolist()

    def _from_json(self, data: Any) -> Any:
        try:
            value = self.decode_strictly(self.encode(self._read_json(data)))
            if self._is_action:
                self._check_bounds(value, of_boxes=True)
            return value
        except ContractError as error:
            raise InputError(str(error)) from None

    def schema(self) -> Schema:
        members = [member.schema() for member in self.members]
        if self.kind == _DICT:
            properties = dict(zip(self.keys, members, strict=True))
            return {"type": "object", "properties": properties, "required": self.keys, "additionalProperties": False}
        if self.kind == Kind.KIND_TUPLE:
            return {
                "type": "array",
                "prefixItems": members,
                "items": {},
                "minItems": len(members),
                "maxItems": len(members),
            }
        if self.has_any_text:
            return {"type": "string"}
        if self.kind == _TEXT:
            return {"type": "string", "minLength": int(self.low), "maxLength": int(self.high)}
        schema: Schema = {"type": {"f": "number", "b": "boolean"}.get(self.low.dtype.kind, "integer")}
        for key, bound in (("minimum", self.low.min().item()), ("maximum", self.high.max().item())):
            if math.isfinite(bound) and self.low.dtype.kind != "b":
                schema[key] = bound
        for length in reversed(self.low.shape):
            schema = {"type": "array", "items": schema, "minItems": length, "maxItems": length}
        return schema

    def sample(self, rng: random.Random) -> Any:
        if self.is_container:
            return self._join([member.sample(rng) for member in self.members])
        if self.kind == _DISCRETE:
            return self.low.dtype.type(rng.randint(int(self.low), int(self.high)))
        if self.has_any_text:
            return "".join(rng.choices(string.ascii_lowercase, k=8))
        if self.kind == _TEXT:
            characters = sorted(self.wire.characters)  # so that a seed draws one text, whatever their order
            return "".join(rng.choices(characters, k=rng.randint(int(self.low), int(self.high))))
        draw = np.random.default_rng(rng.getrandbits(64))
        low = self.low
        high = self.high
        if low.dtype.kind != "f":
            return np.asarray(draw.integers(low, high, endpoint=True, dtype=low.dtype))
        # A number is uniform between two finite bounds. Otherwise it is normal, and folded away from a single bound.
        share = draw.random(low.shape)
        spread = draw.normal(size=low.shape)
        with np.errstate(invalid="ignore"):
            choices = [low * (1 - share) + high * share, low + abs(spread), high - abs(spread)]
        drawn = np.select([np.isfinite(low) & np.isfinite(high), np.isfinite(low), np.isfinite(high)], choices, spread)
        return np.asarray(np.clip(drawn.astype(low.dtype), low, high))

    def sample_within(self, mask: Any, rng: random.Random) -> Any:
        """Draws a MultiDiscrete or MultiBinary action that a flat action mask allows.

        A choice with no allowed value takes its lowest, as in Gymnasium.
        """
        parts = np.split(mask, np.cumsum(self.high.astype(np.int64) - self.low + 1)[:-1])
        offsets = [rng.choice(np.flatnonzero(part).tolist() or [0]) for part in parts]
        return (self.low + np.reshape(offsets, self.low.shape)).astype(self.low.dtype)

    def _decode(self, payload: bytes) -> Any:
        if len(payload) == self._length and payload.startswith(self._header):
            # NumPy's own copy would drop the GIL and take it back at once, which starves a thread that waits for it.
            return np.ndarray(self._shape, self._dtype, bytearray(memoryview(payload)[len(self._header) :]))
        if len(payload) == self._framed_length and (parts := self._decode_framed(payload)):
            return parts
        if self.kind != _DISCRETE:
            return self._unpack(pb.Value.FromString(payload))
        value = self._integers.get(payload)
        if value is None:
            value = self._unpack(pb.Value.FromString(payload))
            if type(value) is not np.ndarray and len(self._integers) < _MOST_SHARED:
                self._integers[payload] = value
        return value

    def _integer(self, value: Any) -> int:
        """Returns a Discrete value as an int. An action must be an integer, but an observation may be 2.0."""
        try:
            integer = operator.index(value)
        except TypeError:
            if self._is_action:
                raise ContractError(f"expected an integer, not {type(value).__name__}") from None
            integer = int(self._array(value, rounds=True))
        if not -(2**63) <= integer < 2**63:
            raise ContractError(f"{integer} is not from {self.low} to {self.high}")
        return integer

    def _parts(self, value: Any) -> list[tuple["ValueSpace", Any]]:
        """Returns each member of a container with its part of the value. Raises ContractError for another form."""
        if self.kind == _DICT:
            if not (type(value) is dict or isinstance(value, Mapping)) or set(value) != set(self.keys):
                raise ContractError(f"expected a dictionary with the keys {', '.join(self.keys)}")
            value = [value[key] for key in self.keys]
        elif not isinstance(value, tuple | list | np.ndarray) or len(value) != len(self.members):
            raise ContractError(f"expected a tuple of {len(self.members)}")
        return list(zip(self.members, value, strict=True))

    def _join(self, parts: list[Any]) -> Any:
        """Returns a container's value, given that of each member."""
        return dict(zip(self.keys, parts, strict=True)) if self.kind == _DICT else tuple(parts)

    def _pack(self, wire: pb.Value, value: Any, rounds: bool) -> None:
        """Writes a value into `wire`. `rounds` gives its arrays the space's dtype."""
        if self.is_container:
            wire.members.SetInParent()
            add = wire.members.values.add
            for member, part in self._parts(value):
                member._pack(add(), part, rounds)
        elif self.kind == _DISCRETE:
            if not self._is_action and isinstance(value, np.ndarray) and not value.ndim and value.dtype.kind in "iu":
                write_array(wire.array, value)
            else:
                wire.integer = self._integer(value)
        elif self.kind != _TEXT:
            # An observation that is not an array, such as a list, has no dtype of its own to keep.
            keeps_dtype = not rounds and (self._is_action or isinstance(value, np.ndarray))
            write_array(wire.array, self._array(value, rounds=not keeps_dtype))
        elif isinstance(value, str):
            wire.text = value
        else:
            raise ContractError(f"expected a string, not {type(value).__name__}")

    def _array(self, value: Any, *, rounds: bool) -> Any:
        """Returns a value as an array of the space's shape. Raises ContractError if it does not fit.

        `rounds` gives it the space's dtype, which may cost a float some precision, and must change nothing else.
        """
        shape = self.low.shape
        dtype = self.low.dtype
        try:
            array = np.asarray(value)
        except ValueError:
            raise ContractError(f"expected an array of shape {shape}") from None
        if array.size == 1 == self.low.size:
            array = array.reshape(shape)
        if not _name_of(array.dtype) or array.shape != shape:
            raise ContractError(f"expected numbers of shape {shape}, not {array.dtype} of shape {array.shape}")
        if array.dtype == dtype or (
            not rounds and dtype.kind == "f" and (array.dtype.kind == "f" or not self._is_action)
        ):
            return array
        with np.errstate(invalid="ignore", over="ignore"):
            cast = array.astype(dtype)
        fits = np.isfinite(cast) == np.isfinite(array) if dtype.kind == "f" else cast == array
        if rounds or self._is_action or self.kind != Kind.KIND_BOX:
            if not fits.all():
                raise ContractError(f"the values do not fit in {dtype}")
            return cast if rounds or self._is_action else array
        return array

    def _unpack(self, value: pb.Value) -> Any:
        """Returns the value in a protobuf `Value`, after checking its form but not its bounds."""
        kind = value.WhichOneof("kind")
        if self.is_container:
            if kind == "members":
                parts = value.members.values[:]
                if len(parts) == len(self.members):
                    return self._join([member._unpack(part) for member, part in zip(self.members, parts, strict=True)])
        elif self.kind == _DISCRETE and (kind == "integer" or self._is_action):
            if kind == "integer":
                fits = self.low <= value.integer <= self.high
                integer_type = self.low.dtype.type if fits else np.int64  # the space's own might overflow
                return integer_type(value.integer)
        elif self.kind == _TEXT:
            if kind == "text":
                return value.text
        elif kind == "array":
            array = unpack_array(value.array)
            if array.shape == self.low.shape:
                return array
        raise ContractError(f"the value does not have the form of its {self.name} space")

    def _check_bounds(self, value: Any, *, of_boxes: bool) -> None:
        """Raises ContractError for a value outside its bounds. Without `of_boxes`, a Box refuses only NaN."""
        if self.is_container:
            for member, part in self._parts(value):
                member._check_bounds(part, of_boxes=of_boxes)
        elif self.kind == _TEXT:
            fits = self.low <= len(value) <= self.high and set(value) <= set(self.wire.characters)
            if not (fits or self.has_any_text):
                raise ContractError(
                    f"the text must be {self.low} to {self.high} characters of {self.wire.characters!r}"
                )
        elif self.kind == Kind.KIND_BOX and not of_boxes:
            if np.isnan(value).any():
                raise ContractError(f"{value} holds something that is not a number")
        elif not ((self.low <= value) & (value <= self.high)).all():
            raise ContractError(f"{value} is not from {self.low} to {self.high}")

    def _read_json(self, data: Any) -> Any:
        if self.is_container:
            return self._join([member._read_json(part) for member, part in self._parts(data)])
        if self.kind == _DISCRETE:
            return read_integer("the value", data)
        return str(data) if self.kind == _TEXT else _numbers(data)


def _numbers(data: Any) -> Any:
    """Returns nested lists with each text that looks like a number turned into that number."""
    if isinstance(data, list):
        return [_numbers(item) for item in data]
    return plain(Text(data)) if isinstance(data, str) else data


@functools.lru_cache(maxsize=8192)
def _encode_integer(integer: int) -> bytes:
    return pb.Value(integer=integer).SerializeToString()
