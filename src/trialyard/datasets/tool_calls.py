"""Turns tool calls from the form in which servers send them into the one that chat templates take."""

import json
from typing import Any

from trialyard._util.plain_json import is_too_deep
from trialyard.agents.text.conversation import ORIGINAL, Chat


def for_templates(messages: Chat) -> Chat:
    """Returns messages with each call's arguments as an object, since a template quotes a string or fails on it.

    A reply's original is left out, since its signatures mean nothing to another model.
    """
    messages = [{key: value for key, value in message.items() if key != ORIGINAL} for message in messages]
    return [_converted(message) if message.get("tool_calls") else message for message in messages]


def _converted(message: dict[str, Any]) -> dict[str, Any]:
    """Returns a message with each call's arguments as an object.

    A call whose arguments are no object moves into the message's text, since an empty object would be another call.
    """
    calls = []
    broken = []
    for call in message["tool_calls"]:
        function = call["function"]
        arguments = read_arguments(function["arguments"])
        if arguments is None:
            broken.append(f"{function['name']}({function['arguments']})")
        else:
            calls.append({**call, "function": {**function, "arguments": arguments}})
    converted = {**message, "tool_calls": calls}
    if broken:
        converted["content"] = joined([message["content"], *broken], "\n")
    if not calls:
        del converted["tool_calls"]
    return converted


def joined(contents: list[Any], gap: str) -> Any:
    """Joins the contents of messages: as text with `gap` between, or as a list of parts if one has a picture."""
    filled = list(filter(None, contents))
    if all(isinstance(content, str) for content in filled):
        return gap.join(filled)
    lists = [content if isinstance(content, list) else [{"type": "text", "text": content}] for content in filled]
    return [part for parts in lists for part in parts]


def read_arguments(text: str) -> dict[str, Any] | None:
    """Returns the object in a call's arguments, or None if they are no object that can be written."""
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and not is_too_deep(value) else None
