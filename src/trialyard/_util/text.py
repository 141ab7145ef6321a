"""Reads and writes counts, sizes, durations and strict JSON."""

import json
import re
from datetime import timedelta

from trialyard.errors import InputError, brief

Duration = str | timedelta
Size = str | int

_QUANTITY = re.compile(r"([0-9]{1,15}(?:\.[0-9]+)?) ?([A-Za-z]+)")  # a number and its unit
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
# K and KIB are 1024 bytes, and KB is 1000. The larger units follow the same rule.
_BYTES = {
    unit: base**power
    for power, letter in enumerate("KMGT", 1)
    for unit, base in ((letter, 1024), (f"{letter}IB", 1024), (f"{letter}B", 1000))
}
_STRING_OR_NOT_FINITE = re.compile(r'"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)')  # strings match so that they are skipped
_encode_finite = json.JSONEncoder(allow_nan=False).encode  # `dumps` would make an encoder for each call
_encode_readably = json.JSONEncoder(ensure_ascii=False).encode
_PICTURE = re.compile(r"data:image/png;base64,[\w+/=]{100,}")


def read_duration(given: Duration, name: str) -> float:
    """Returns a duration in seconds. `name` is what an error calls it.

    Text needs its unit, here and in `read_size`, since a wrong guess would delete trials.
    """
    if isinstance(given, timedelta) and given >= timedelta(0):
        return given.total_seconds()
    if isinstance(given, str):
        number, unit = _split_quantity(given)
        if unit in _SECONDS:
            return number * _SECONDS[unit]
    raise InputError(f"{name} cannot be {brief(given)}: write a number with s, m (minutes), h, d or w, such as 30d")


def read_size(given: Size, name: str) -> int:
    """Returns a size in bytes. `name` is what an error calls it."""
    if type(given) is int and given >= 0:
        return given
    if isinstance(given, str):
        number, unit = _split_quantity(given)
        if unit.upper() in _BYTES:
            return int(number * _BYTES[unit.upper()])
    raise InputError(f"{name} cannot be {brief(given)}: write a number with K, M, G or T, such as 50G")


def _split_quantity(text: str) -> tuple[float, str]:
    """Returns the number and the unit of text such as "30d". The unit is "" if the text has another form."""
    if match := _QUANTITY.fullmatch(text.strip()):
        return float(match[1]), match[2]
    return 0.0, ""


def counted(count: float, noun: str) -> str:
    """Returns a count with its noun, such as "1 trial" or "1,200 trials"."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def in_bytes(count: int) -> str:
    """Returns a number of bytes in the unit that suits it, such as "1.5 MiB"."""
    size = float(count)
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.0f} {unit}" if unit == "bytes" else f"{size:,.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def without_surrogates(text: str) -> str:
    """Returns a text with "?" for each lone surrogate, which UTF-8 and so the record cannot hold."""
    return text.encode(errors="replace").decode()


def compact(value: object) -> str:
    """Returns a value as JSON on one line, without its pictures."""
    return _PICTURE.sub("(a picture)", _encode_readably(value))


def strict_json(value: object) -> str:
    """Returns a value as valid JSON. That has no infinity or NaN, so they become strings, as in protobuf's JSON."""
    try:
        return _encode_finite(value)
    except ValueError:
        return _STRING_OR_NOT_FINITE.sub(lambda match: f'"{match[1]}"' if match[1] else match[0], json.dumps(value))
