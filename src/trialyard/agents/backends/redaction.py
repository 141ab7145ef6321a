"""Keeps credentials out of what is recorded and logged."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "[key]"
LONG_SECRET = 12  # characters. A shorter one may well be a part of another word
_SHORTEST_SECRET = 4
_DEEPEST = 50
_SURROGATE = re.compile("[\ud800-\udfff]")


class Secrets:
    """The keys, and the values of headers and queries, that are sent to one server."""

    def __init__(self, values: Iterable[str]) -> None:
        parts = {one for value in values for one in _parts_of(value.strip()) if len(one) >= _SHORTEST_SECRET}
        found = {form for one in parts for form in (one, quote_plus(one), quote(one, safe=""), one.replace("/", "\\/"))}
        longest_first = sorted(found, key=len, reverse=True)
        words = (
            re.escape(one) if len(one) >= LONG_SECRET else rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
            for one in longest_first
        )
        self._anywhere = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._as_words = re.compile("|".join(words) or "(?!)")

    def hide_in_error(self, text: str) -> str:
        return self._anywhere.sub(HIDDEN, text)

    def recordable(self, reply: Any, asked: Any) -> Any:
        """Returns a reply with no secret, and nothing that strict JSON or protobuf cannot hold.

        A value that `asked` has too is a word of the game, and may be the move.
        """

        @functools.cache
        def shown_as(secret: str) -> str:
            return secret if json.dumps(secret)[1:-1] in json.dumps(asked) else HIDDEN

        return _recordable(reply, lambda text: self._as_words.sub(lambda found: shown_as(found[0]), text), 0)


def _parts_of(value: str) -> Iterator[str]:
    """Yields what a server may quote of a value: all of it, a scheme's token, or a cookie's."""
    yield value
    yield from re.findall(r"(?i)^(?:bearer|basic|token|key|api-?key) +(\S+)$", value)
    yield from re.findall(r"\w=([^\s;,]+)", value)
    yield from (word for word in value.split() if len(word) >= LONG_SECRET)


def _recordable(value: Any, redact: Callable[[str], str], depth: int) -> Any:
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(value, str):
        return redact(_SURROGATE.sub("\ufffd", value))
    if isinstance(value, list):
        return [_recordable(item, redact, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_recordable(key, redact, 0): _recordable(item, redact, depth + 1) for key, item in value.items()}
    if type(value) is int and abs(value) >= 10**4 and redact(str(value)) == HIDDEN:  # a smaller one is a count
        return HIDDEN
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
