"""Reads and writes counts, sizes, durations and strict JSON."""

import json
import re
from datetime import timedelta

from trialyard.errors import InputError, brief


def counted(count: float, noun: str) -> str:
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: int) -> str:
    size = float(count)
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.0f} {unit}" if unit == "bytes" else f"{size:,.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


Duration = str | timedelta
Size = str | int

_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([A-Za-z]+)")
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_BYTES = {
    unit: base**power
    for power, letter in enumerate("KMGT", 1)
    for unit, base in ((letter, 1024), (f"{letter}IB", 1024), (f"{letter}B", 1000))
}


def read_duration(given: Duration, name: str) -> float:
    """Returns a duration in seconds. `name` is what an error calls it.

    Text needs its unit, here and in `read_size`, since a wrong guess would delete trials.
    """
    if isinstance(given, timedelta) and given >= timedelta(0):
        return given.total_seconds()
    if (found := isinstance(given, str) and _QUANTITY.fullmatch(given.strip())) and found[2] in _SECONDS:
        return float(found[1]) * _SECONDS[found[2]]
    raise InputError(f"{name} cannot be {brief(given)}: write a number with s, m (minutes), h, d or w, such as 30d")


def read_size(given: Size, name: str) -> int:
    """Returns a size in bytes. `name` is what an error calls it."""
    if type(given) is int and given >= 0:
        return given
    if (found := isinstance(given, str) and _QUANTITY.fullmatch(given.strip())) and found[2].upper() in _BYTES:
        return int(float(found[1]) * _BYTES[found[2].upper()])
    raise InputError(f"{name} cannot be {brief(given)}: write a number with K, M, G or T, such as 50G")


_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')
_encode_finite = json.JSONEncoder(allow_nan=False).encode  # `dumps` would make an encoder for each call


def strict_json(value: object) -> str:
    """JSON has no infinity or NaN, so they are written as strings, as protobuf's JSON does."""
    try:
        return _encode_finite(value)
    except ValueError:
        return _STRING_OR_NOT_FINITE.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], json.dumps(value))
