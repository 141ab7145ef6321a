"""Reads durations such as 30d, and sizes such as 50G. Each needs its unit, since a wrong guess would delete trials."""

import re
from datetime import timedelta

from trialyard.errors import InputError, brief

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
    """Returns a duration in seconds. `name` is what an error calls it."""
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
