"""Keeps credentials out of what is recorded and logged."""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus

HIDDEN = "[key]"
LONG_SECRET = 12  # characters. A shorter secret may well be a part of another word
_SHORTEST_SECRET = 4
_DEEPEST = 50  # levels of nesting in a reply
_NOTHING = "(?!)"  # a pattern that never matches
_SURROGATE = re.compile("[\ud800-\udfff]")


class Secrets:
    """The keys, and the values of headers and queries, that are sent to one server."""

    def __init__(self, values: Iterable[str]) -> None:
        spellings: set[str] = set()
        for value in values:
            for part in _parts_of(value.strip()):
                if len(part) >= _SHORTEST_SECRET:
                    # A server may quote a secret as it is, as it stands in a URL, or as JSON may escape it.
                    spellings.update([part, quote_plus(part), quote(part, safe=""), part.replace("/", "\\/")])
        longest_first = sorted(spellings, key=len, reverse=True)
        self._anywhere = re.compile("|".join(map(re.escape, longest_first)) or _NOTHING)
        self._as_words = re.compile("|".join(map(_word_pattern, longest_first)) or _NOTHING)

    def hide_in_error(self, text: str) -> str:
        """Returns an error's text with each secret replaced, even within another word."""
        return self._anywhere.sub(HIDDEN, text)

    def recordable(self, reply: Any, asked: Any) -> Any:
        """Returns a reply with no secret, and nothing that strict JSON or protobuf cannot hold.

        A secret that is also in `asked`, the request, is kept: it is a word of the game, and may be the move. Raises
        ValueError for a reply that is nested too deeply.
        """

        @functools.cache
        def shown_as(secret: str) -> str:
            return secret if json.dumps(secret)[1:-1] in json.dumps(asked) else HIDDEN

        def redact(text: str) -> str:
            return self._as_words.sub(lambda match: shown_as(match[0]), text)

        return _recordable(reply, redact, 0)


def recordable(value: Any) -> Any:
    """Returns JSON that has no secret, without what the record cannot hold. Raises ValueError if it is too deep."""
    return _recordable(value, str, 0)


def _word_pattern(secret: str) -> str:
    """Returns the pattern that finds a secret in a reply. A short secret counts only as a whole word."""
    if len(secret) >= LONG_SECRET:
        return re.escape(secret)
    return rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])"


def _parts_of(value: str) -> Iterator[str]:
    """Yields the parts of a value that a server may quote: all of it, a scheme's token, a cookie, or a long word."""
    yield value
    yield from re.findall(r"(?i)^(?:bearer|basic|token|key|api-?key) +(\S+)$", value)
    yield from re.findall(r"\w=([^\s;,]+)", value)
    yield from (word for word in value.split() if len(word) >= LONG_SECRET)


def _recordable(value: Any, redact: Callable[[str], str], depth: int) -> Any:
    """Returns a copy of a JSON value with its texts redacted, lone surrogates replaced, and inf and nan as texts."""
    if depth > _DEEPEST:
        raise ValueError("it is nested too deeply")
    if isinstance(value, str):
        return redact(value if value.isascii() else _SURROGATE.sub("\ufffd", value))
    if isinstance(value, list):
        return [_recordable(item, redact, depth + 1) for item in value]
    if isinstance(value, dict):
        return {_recordable(key, redact, 0): _recordable(item, redact, depth + 1) for key, item in value.items()}
    if type(value) is int and abs(value) >= 10**4 and redact(str(value)) == HIDDEN:  # a smaller number is a count
        return HIDDEN
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
