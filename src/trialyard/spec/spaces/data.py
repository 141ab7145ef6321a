"""Encodes infos, options and states: plain data and NumPy values, which keep their types on the wire and in records."""

import base64
import functools
import logging
import math
import re
import sys
from collections.abc import Mapping
from typing import Any

from trialyard import pb
from trialyard._util.imports import require
from trialyard.errors import ContractError
from trialyard.values import Opaque

log = logging.getLogger("trialyard.spec")

_DEEPEST = 30  # protobuf reads 100 levels of messages, and each level of data takes two
_SURROGATE = re.compile("[\ud800-\udfff]")


def write_data(wire: pb.Data, value: Any, depth: int = 0) -> None:
    """Writes plain data or a NumPy value into `wire`.

    Any other object is written as the name of its type, with a warning.
    """
    kind = type(value)
    if kind is str and value.isascii():
        wire.text = value
    elif kind is float:
        wire.real = value
    elif kind is int and -(2**63) <= value < 2**63:
        wire.integer = value
    elif kind is bool:
        wire.boolean = value
    elif value is None:
        wire.none = True
    elif kind is dict or isinstance(value, Mapping | list | tuple):
        _write_items(wire, value, depth)
    elif not _write_numpy(wire, value):
        _write_rare(wire, value)


def _write_items(wire: pb.Data, value: Any, depth: int) -> None:
    """Writes a list, a tuple or a mapping. A mapping's items are its keys and values, in turns."""
    if depth >= _DEEPEST:
        raise ContractError(f"it is nested more than {_DEEPEST} deep, or contains itself")
    if isinstance(value, list | tuple):
        holder = wire.list if isinstance(value, list) else wire.tuple
        items = value
    else:
        holder = wire.dictionary
        items = [part for pair in value.items() for part in pair]
    holder.SetInParent()  # so that an empty one is still there
    add = holder.items.add
    for item in items:
        write_data(add(), item, depth + 1)


def _write_numpy(wire: pb.Data, value: Any) -> bool:
    """Writes a NumPy array or scalar, and returns True, unless the value is none that can be sent."""
    np = sys.modules.get("numpy")  # a program that has not imported NumPy has no such values
    if np is None or not isinstance(value, np.ndarray | np.generic) or not _arrays().can_send(value.dtype):
        return False
    _arrays().write_array(wire.array if isinstance(value, np.ndarray) else wire.scalar, np.asarray(value))
    return True


def _write_rare(wire: pb.Data, value: Any) -> None:
    """Writes a value that `write_data` has no quick way for, such as bytes, a huge integer or a subclass's."""
    if isinstance(value, str) and not _SURROGATE.search(value):
        wire.text = value
    elif isinstance(value, bytes):
        wire.binary = bytes(value)
    elif isinstance(value, int):
        wire.large_integer = hex(value)
    elif isinstance(value, float):
        wire.real = value
    else:
        wire.opaque = value.type if isinstance(value, Opaque) else type(value).__name__
        _warn_once(wire.opaque)


@functools.lru_cache(maxsize=256)
def _warn_once(type_name: str) -> None:
    log.warning("A value of type %s is not plain data, so it is sent and recorded as ty.Opaque", type_name)


@functools.cache
def _arrays() -> Any:
    """Returns the module `arrays`, which is imported on first use because it needs NumPy."""
    require("numpy", "gymnasium")
    from trialyard.spec.spaces import arrays

    return arrays


def write_vector(wire: pb.Array, vector: Any) -> None:
    """Writes a vector reward into `wire`."""
    _arrays().write_array(wire, vector)


def read_vector(aids: pb.Aids) -> Any:
    """Returns the vector reward among a seat's aids as a new array, or None. Raises ContractError if malformed."""
    return _arrays().unpack_array(aids.reward_vector) if aids.HasField("reward_vector") else None


def read_data(wire: pb.Data) -> Any:
    """Returns the value in `wire`. Raises ContractError for data that `write_data` cannot have written."""
    kind = wire.WhichOneof("kind")
    if kind is None or kind == "none":
        return None
    value = getattr(wire, kind)
    if kind in ("text", "real", "integer", "boolean", "binary"):
        return value
    if kind in ("array", "scalar"):
        array = _arrays().unpack_array(value)
        return array if kind == "array" else array[()]
    if kind == "opaque":
        return Opaque(value)
    try:
        if kind == "large_integer":
            return int(value, 16)
        items = list(map(read_data, value.items))
        if kind == "dictionary":
            return dict(zip(items[::2], items[1::2], strict=True))
    except (TypeError, ValueError) as error:
        raise ContractError(f"the data is malformed: {error}") from None
    return items if kind == "list" else tuple(items)


def read_dictionary(wire: pb.Data) -> dict[Any, Any]:
    """Returns the dictionary in `wire`, or an empty one for unset data. Raises ContractError for other data."""
    value = read_data(wire)
    if value is not None and type(value) is not dict:
        raise ContractError(f"the data is a {type(value).__name__}, and not a dictionary")
    return value or {}


def first_opaque(wire: pb.Data) -> str:
    """Returns the type's name of the first object in `wire` that was not plain data, or "" if there is none."""
    items = (*wire.list.items, *wire.tuple.items, *wire.dictionary.items)
    return wire.opaque or next(filter(None, map(first_opaque, items)), "")


def data_to_json(value: Any) -> Any:
    """Returns data in a form that JSON can hold.

    Arrays and tuples become lists, and bytes become base64. Keys become text, and so do numbers that are not finite.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): data_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(data_to_json, value))
    if isinstance(value, Opaque):
        return {"opaque": value.type}
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
