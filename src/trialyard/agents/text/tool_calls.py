"""Writes and reads calls of tools as text, for an agent or a server that has no other way to make them."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import trialyard as ty
from trialyard._util.plain_json import flaw_in, read_object
from trialyard.agents.text.positions import is_in_position

TAG = "<tool_call>"
_ELEMENT = re.compile(r"(?s)<tool_call>(.*?)(?:</tool_call>|\Z)")
_CALL_BEGINS = re.compile(r"<tool_call>\s*\{")
_FORM = '<tool_call>{"name": "NAME", "arguments": {...}}</tool_call>'


def describe_tools(tools: Sequence[Mapping[str, Any]]) -> str:
    """Returns the text that lists some tools and says how to call them, or "" if there are none."""
    if not tools:
        return ""
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return (
        f"You have these tools:\n{listed}\n\n"
        f"To call tools, end your reply with one line for each call:\n{_FORM}\n"
        "You are then sent their results. A reply with no call is your message or your final answer."
    )


def write_reply(reply: Mapping[str, Any]) -> str:
    """Returns a reply's text and calls as one text, which `read_reply_with_calls` reads back."""
    calls = [f"{TAG}{json.dumps(call, ensure_ascii=False)}</tool_call>" for call in reply["calls"]]
    return "\n".join(filter(None, [reply["text"], *calls]))


def read_reply_with_calls(text: str) -> dict[str, Any]:
    """Returns the action in a text that may end with calls. Raises InputError for a call that cannot be read."""
    words, contents = split_final_tags(text)
    if _CALL_BEGINS.search(words):  # as a final answer, it would end the task with the call not made
        raise ty.InputError(
            "calls must end the reply, each on a line of its own, with no code fence or words after them"
        )
    calls = []
    for content in contents:
        try:
            call = json.loads(content)
            json.dumps(call)  # which may overflow the stack where parsing did not
        except (ValueError, RecursionError) as error:
            raise ty.InputError(f"a call is not valid JSON ({error}): write {_FORM}") from None
        if not (isinstance(call, dict) and isinstance(call.get("name"), str)):
            raise ty.InputError(f"a call has no name: write {_FORM}")
        arguments = call.get("arguments", call.get("parameters", {}))
        written = arguments if isinstance(arguments, str) else json.dumps(arguments)
        if flaw := flaw_in([call["name"], written]):
            raise ty.InputError(f"a call has {flaw}")
        calls.append({"name": call["name"], "arguments": read_arguments(written)})
    return {"text": words.rstrip() if calls else text, "calls": calls}


def read_arguments(written: str) -> Any:
    """Returns the object in a call's arguments, or else the text itself, of which the game says what is wrong."""
    try:
        return read_object(written.strip() or "{}")
    except ValueError:
        return written


def split_final_tags(text: str) -> tuple[str, list[str]]:
    """Returns the text before the unbroken run of <tool_call> tags that ends it, and the contents of those tags.

    Other tags are only mentioned.
    """
    contents: list[str] = []
    end = len(text)
    for tag in reversed(list(_ELEMENT.finditer(text))):
        if text[tag.end() : end].strip() or not is_in_position(text, tag.start()):
            break
        contents.insert(0, tag[1])
        end = tag.start()
    return text[:end], contents
