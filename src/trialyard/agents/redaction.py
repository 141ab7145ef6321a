"""Keeps credentials out of what is recorded and logged."""

import json
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

SHORTEST_SECRET = 12  # a shorter key is a placeholder, which may well be a word of the reply
SECRET_NAME = re.compile(r"(?i)key|secret|pass|pwd|token|auth|sig|code|cookie|organization|project")
_DEEPEST = 50
_SURROGATE = re.compile("[\ud800-\udfff]")


def pattern_of(secrets: Iterable[str], shortest: int = SHORTEST_SECRET) -> re.Pattern[str]:
    words = {word for secret in secrets for word in secret.split() if len(word) >= shortest}
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")


def recordable(value: Any, redact: Callable[[str], str], depth: int = 0) -> Any:
    """With no secret, and nothing that strict JSON or protobuf cannot hold."""
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(value, str):
        return redact(_SURROGATE.sub("\ufffd", value))
    if isinstance(value, list):
        return [recordable(item, redact, depth + 1) for item in value]
    if isinstance(value, dict):
        return {recordable(key, redact): recordable(item, redact, depth + 1) for key, item in value.items()}
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
