"""Tells the JSON that every reader takes from the JSON that Python alone does, such as a NaN."""

import json
import math
import re
from typing import Any

DEEPEST = 32  # levels of nesting. A value that only just parses here would overflow the stack of a later reader
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_object(text: str) -> dict[str, Any]:
    """Returns the JSON object in a call's arguments. Raises ValueError with words that follow "the arguments"."""
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(f"have more than {DEEPEST} levels of nesting") from None
    except ValueError as error:
        raise ValueError(f"are not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError("must be a JSON object")
    if flaw := flaw_in(value):
        raise ValueError(f"have {flaw}")
    return value


def flaw_in(value: Any, depth: int = 0) -> str:
    """Returns the words for what a value has that servers and other readers refuse, or "" if it has nothing such."""
    if isinstance(value, str):
        return "a lone surrogate, which UTF-8 cannot hold" if not value.isascii() and _SURROGATE.search(value) else ""
    if isinstance(value, float):
        return "" if math.isfinite(value) else "a number that is not finite"
    if not isinstance(value, dict | list | tuple):
        return ""
    if depth == DEEPEST:
        return f"more than {DEEPEST} levels of nesting"
    members = (*value, *value.values()) if isinstance(value, dict) else value
    for member in members:
        if flaw := flaw_in(member, depth + 1):
            return flaw
    return ""


def is_too_deep(value: Any, depth: int = 0) -> bool:
    """Returns whether a value has more levels of nesting than `flaw_in` allows."""
    if not isinstance(value, dict | list):
        return False
    members = value.values() if isinstance(value, dict) else value
    return depth == DEEPEST or any(is_too_deep(member, depth + 1) for member in members)
