"""Keeps a reply as its API wrote it, beside its form in a chat, so that its reasoning can go back as it came.

The original is one text of JSON, which no record or cache can change the order or the numbers of.
"""

import hashlib
import json
from collections.abc import Iterator

from trialyard.agents.backends.base import Fields
from trialyard.agents.backends.providers.apis.base import Body
from trialyard.agents.text.conversation import ORIGINAL, Chat

_READABLE = "reasoning_content"


def to_send_back(api: str, fields: Fields, parts: list[Body], readable: str) -> Body:
    """Returns the fields of a message that keep these parts, with a digest of the request that they answer."""
    *_, prefix = _prefixes(fields)
    original = json.dumps({"api": api, "prefix": prefix, "parts": parts}, ensure_ascii=False)
    return {_READABLE: readable, ORIGINAL: original} if readable else {ORIGINAL: original}


def original_parts(message: Body, api: str) -> list[Body]:
    """Returns the parts in which this API wrote a message, or none if they were not kept or are another API's."""
    original = json.loads(message.get(ORIGINAL, "{}"))
    return list(original["parts"]) if original.get("api") == api else []


def without_reasoning(messages: Chat) -> Chat:
    """Returns messages without their originals, and so without the reasoning in those."""
    return [_plain(message) for message in messages]


def without_stale_reasoning(fields: Fields) -> Chat:
    """Returns a request's messages, with the reasoning only of those whose tools and earlier messages are unchanged."""
    kept = []
    for message, prefix in zip(fields["messages"], _prefixes(fields), strict=False):
        is_stale = ORIGINAL in message and json.loads(message[ORIGINAL])["prefix"] != prefix
        kept.append(_plain(message) if is_stale else message)
    return kept


def _plain(message: Body) -> Body:
    if ORIGINAL not in message:
        return message
    return {name: value for name, value in message.items() if name not in (ORIGINAL, _READABLE)}


def _prefixes(fields: Fields) -> Iterator[str]:
    """Yields a digest of all that a request has before each of its messages, and then one of the whole."""
    digest = hashlib.sha256(json.dumps(fields.get("tools", []), sort_keys=True).encode())
    yield digest.hexdigest()
    for message in fields["messages"]:
        digest.update(json.dumps(_plain(message), sort_keys=True).encode())
        yield digest.hexdigest()
