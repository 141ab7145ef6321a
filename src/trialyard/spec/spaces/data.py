"""Infos, options and states: plain data and NumPy values, which keep their types on the wire and in the record."""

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
    """Any other object is written as the name of its type, with a warning."""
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
    if depth >= _DEEPEST:
        raise ContractError(f"it is nested more than {_DEEPEST} deep, or contains itself")
    if isinstance(value, list | tuple):
        holder, items = wire.list if isinstance(value, list) else wire.tuple, value
    else:
        holder, items = wire.dictionary, [part for pair in value.items() for part in pair]
    holder.SetInParent()
    add = holder.items.add
    for item in items:
        write_data(add(), item, depth + 1)


def _write_numpy(wire: pb.Data, value: Any) -> bool:
    np = sys.modules.get("numpy")
    if np is None or not isinstance(value, np.ndarray | np.generic) or not _arrays().can_send(value.dtype):
        return False
    _arrays().write_array(wire.array if isinstance(value, np.ndarray) else wire.scalar, np.asarray(value))
    return True


def _write_rare(wire: pb.Data, value: Any) -> None:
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
    require("numpy", "gymnasium")
    from trialyard.spec.spaces import arrays

    return arrays


def read_data(wire: pb.Data) -> Any:
    """Raises ContractError for what `write_data` cannot have written."""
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
    """Empty for unset data."""
    value = read_data(wire)
    if value is not None and type(value) is not dict:
        raise ContractError(f"the data is a {type(value).__name__}, and not a dictionary")
    return value or {}


def first_opaque(wire: pb.Data) -> str:
    """The type of the first object in it that was not plain data, if any."""
    items = (*wire.list.items, *wire.tuple.items, *wire.dictionary.items)
    return wire.opaque or next(filter(None, map(first_opaque, items)), "")


def data_to_json(value: Any) -> Any:
    """Arrays and tuples become lists, keys and numbers that are not finite become text, and bytes become base64."""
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
