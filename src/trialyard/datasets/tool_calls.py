"""Turns tool calls from the form in which servers send them into the one that chat templates take."""

import json
from typing import Any

from trialyard._util.plain_json import is_too_deep
from trialyard.agents.text.conversation import Chat


def for_templates(messages: Chat) -> Chat:
    """Returns messages with each call's arguments as an object, since a template quotes a string or fails on it."""
    return [_converted(message) if message.get("tool_calls") else message for message in messages]


def _converted(message: dict[str, Any]) -> dict[str, Any]:
    """Returns a message with each call's arguments as an object.

    A call whose arguments are no object moves into the message's text, since an empty object would be another call.
    """
    calls = []
    broken = []
    for call in message["tool_calls"]:
        function = call["function"]
        arguments = _read_object(function["arguments"])
        if arguments is None:
            broken.append(f"{function['name']}({function['arguments']})")
        else:
            calls.append({**call, "function": {**function, "arguments": arguments}})
    converted = {**message, "tool_calls": calls}
    if broken:
        converted["content"] = "\n".join(filter(None, [message["content"], *broken]))
    if not calls:
        del converted["tool_calls"]
    return converted


def _read_object(text: str) -> dict[str, Any] | None:
    try:
        value = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) and not is_too_deep(value) else None
