"""Puts an agent's own request, and the replies to it, into the form that chat templates know."""

import json
from dataclasses import replace
from typing import Any

from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.known import CHAT
from trialyard.agents.backends.providers.apis.values import MalformedBodyError
from trialyard.datasets.tool_calls import read_arguments

_CACHE_MARK = "cache_control"  # no model sees it, and an agent moves it with each request
_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_NO_PARAMETERS = {"type": "object", "properties": {}}


def tidy_choices(completion: Completion) -> list[Completion]:
    """Returns a call's reply and then its other choices, which all share one prompt and one list of tools."""
    tools = [_as_function(tool) for tool in completion.tools if isinstance(tool, dict)]
    custom = [tool["function"]["name"] for tool in tools if tool["function"].get("parameters") is _FREE_TEXT]
    prompt = [_message(message, custom) for message in completion.prompt]
    choices = [replace(completion, other_choices=[]), *_other_choices(completion)]
    for choice in choices:
        choice.prompt = prompt
        choice.tools = tools
        for call in choice.tool_calls:
            call.arguments = _arguments(call.arguments, is_custom=call.name in custom)
    return choices


def _other_choices(completion: Completion) -> list[Completion]:
    choices = []
    for written in completion.other_choices:
        try:
            choice = CHAT.read_reply(completion.form, {"messages": []}, {"choices": [written]})
        except MalformedBodyError:  # it has no message, so no move can have come from it
            continue
        choice.prompt_token_ids = completion.prompt_token_ids
        choices.append(choice)
    return choices


def _as_function(tool: dict[str, Any]) -> dict[str, Any]:
    """Returns any tool as a function, which is the only kind that templates can describe."""
    if isinstance(tool.get("function"), dict):
        return _unmarked(tool)
    is_custom = tool.get("type") == "custom"
    details = tool["custom"] if isinstance(tool.get("custom"), dict) else tool
    function = {
        "name": details.get("name") or tool.get("type"),
        "description": details.get("description") or "",
        "parameters": details.get("parameters") or (_FREE_TEXT if is_custom else _NO_PARAMETERS),
    }
    return {"type": "function", "function": function}


def _message(message: dict[str, Any], custom: list[str]) -> dict[str, Any]:
    tidied = _unmarked(message)
    if tidied["role"] == "developer":  # most templates refuse that role, or silently leave its message out
        tidied["role"] = "system"
    if isinstance(tidied["content"], list):
        tidied["content"] = [_unmarked(part) if isinstance(part, dict) else part for part in tidied["content"]]
    if tidied.get("tool_calls"):
        tidied["tool_calls"] = [_call(call, custom) for call in tidied["tool_calls"]]
    return tidied


def _call(call: dict[str, Any], custom: list[str]) -> dict[str, Any]:
    function = call["function"]
    arguments = _arguments(function["arguments"], is_custom=function["name"] in custom)
    return {**_unmarked(call), "function": {**function, "arguments": arguments}}


def _arguments(text: str, *, is_custom: bool) -> str:
    """Returns a call's arguments with one way of spacing, which a row does not keep. A custom tool's are free text."""
    arguments = {"input": text} if is_custom else read_arguments(text)
    return text if arguments is None else json.dumps(arguments, ensure_ascii=False)


def _unmarked(table: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key != _CACHE_MARK}
