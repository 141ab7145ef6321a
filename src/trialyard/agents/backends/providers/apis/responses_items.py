"""Translates between the messages of a chat and the items of OpenAI's Responses API."""

import itertools
import json
from typing import Any

from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.backends.providers.apis.base import Body
from trialyard.agents.backends.providers.apis.parts import (
    OTHER_PARTS,
    ModelParts,
    bare,
    message_of,
    parts_of,
    picked,
    text_part,
)
from trialyard.agents.backends.providers.apis.reasoning import original_parts
from trialyard.agents.backends.providers.apis.values import expect, optional
from trialyard.agents.text.conversation import Chat

NAME = "responses"
_TEXTS = ("text", "input_text", "output_text")
_MODELS_OWN = ("reasoning", "mcp_list_tools", "mcp_approval_request", "program")  # and every kind of call
_NOT_CONTENT = ("type", "id", "call_id", "status")


def objects_in(value: Any) -> list[Body]:
    """Returns a list of objects, or raises MalformedBodyError."""
    return [expect(member, dict) for member in expect(value, list)]


def read_items(items: list[Body]) -> Chat:
    """Returns the chat for a request's items. Those of one reply become one message."""
    chat = []
    for is_models, run in itertools.groupby(items, _is_models):
        together = list(run)
        chat += [read_model_items(together).as_message()] if is_models else [_read_item(item) for item in together]
    return chat


def read_model_items(items: list[Body]) -> ModelParts:
    """Returns the parts of a reply, or of the items with which a request repeats one."""
    parts = ModelParts()
    texts = []
    for item in items:
        if _kind_of(item) == "message":
            content = [_read_part(part) for part in objects_in(parts_of(item.get("content")))]
            texts.append("".join(part["text"] for part in content if part.get("type") == "text"))
            parts.others += [part for part in content if part.get("type") != "text"]
        elif _kind_of(item) == "reasoning":
            thoughts = objects_in(item.get("content") or item.get("summary") or [])
            parts.thoughts += [optional(thought, "text", str) for thought in thoughts] or [""]
        elif _is_call(item):
            parts.calls.append(_read_call(item))
        else:
            parts.others.append(bare(item))
    parts.text = "\n\n".join(filter(None, texts))
    return parts


def read_tool(tool: Body) -> Body:
    """Returns a tool as a chat has it. One of a kind that a chat lacks is kept as it is."""
    if tool.get("type") == "function":
        return {"type": "function", "function": picked(tool, "name", "description", "parameters", "strict")}
    if tool.get("type") == "custom":
        return {"type": "custom", "custom": picked(tool, "name", "description", "format")}
    return bare(tool)


def _kind_of(item: Body) -> str:
    """Returns an item's type, which a message may leave out."""
    return str(item.get("type") or ("message" if "role" in item else ""))


def _is_models(item: Body) -> bool:
    kind = _kind_of(item)
    return item.get("role") == "assistant" or kind in _MODELS_OWN or kind.endswith("_call")


def _is_call(item: Body) -> bool:
    """Returns whether an item is a call that the agent answers. One that the provider runs itself has no `call_id`."""
    kind = _kind_of(item)
    return kind == "function_call" or (kind.endswith("_call") and bool(item.get("call_id")))


def _read_call(item: Body) -> ToolCall:
    kind = _kind_of(item)
    if kind in ("function_call", "custom_tool_call"):
        name = expect(item.get("name"), str)
        arguments = item.get("arguments") or item.get("input") or ""
    else:  # a tool that OpenAI defines, such as the shell
        name = kind.removesuffix("_call")
        arguments = _contents_of(item)
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name, written, optional(item, "call_id", str), picked(item, "namespace"))


def _read_item(item: Body) -> Body:
    kind = _kind_of(item)
    if kind == "message":
        parts = [_read_part(part) for part in objects_in(parts_of(item.get("content")))]
        return message_of(expect(item.get("role"), str), parts)
    if not (kind.endswith("_output") and item.get("call_id")):
        return {"role": "user", "content": "", OTHER_PARTS: [bare(item)]}
    output = item.get("output")
    if isinstance(output, str) or kind in ("function_call_output", "custom_tool_call_output"):
        parts = [_read_part(part) for part in objects_in(parts_of(output))]
    elif isinstance(output, dict) and output.get("image_url"):  # a screenshot
        parts = [_read_part(output | {"type": "input_image"})]
    else:
        parts = [text_part(json.dumps(_contents_of(item), ensure_ascii=False))]
    return message_of("tool", parts, tool_call_id=expect(item["call_id"], str))


def _contents_of(item: Body) -> Body:
    return {name: value for name, value in bare(item).items() if name not in _NOT_CONTENT}


def _read_part(part: Body) -> Body:
    kind = part.get("type")
    if kind in _TEXTS:
        return text_part(expect(part.get("text"), str))
    if kind == "refusal":
        return text_part(expect(part.get("refusal"), str))
    if kind == "input_image" and part.get("image_url"):
        return {"type": "image_url", "image_url": {"url": part["image_url"], **picked(part, "detail")}}
    if kind in ("input_image", "input_file"):
        return {"type": "file", "file": _contents_of(part)}
    return bare(part)


def write_items(chat: Chat) -> list[Body]:
    """Returns the items for a chat's messages."""
    items = []
    for message in chat:
        content = message["content"]
        if message["role"] == "assistant":
            items += _write_reply(message)
        elif message["role"] == "tool":
            items.append({"type": "function_call_output", "call_id": message["tool_call_id"], "output": content})
        else:
            parts = content if isinstance(content, str) else [_write_part(part) for part in content]
            items.append({"type": "message", "role": message["role"], "content": parts})
    return items


def write_tool(tool: Body) -> Body:
    """Returns a chat's tool in this API's form. Any other tool is taken to be in that form already."""
    if "function" not in tool:
        return tool
    # Unless it is told otherwise, this API makes a schema strict, in which every optional argument is required.
    return {"type": "function", "strict": False, "parameters": None, **tool["function"]}


def _write_reply(message: Body) -> list[Body]:
    """Returns a reply's items as they came, except for a text or calls that the history has changed."""
    items = original_parts(message, NAME)
    came = read_model_items(items)
    if came.text != message["content"]:
        items = _with_text(items, message["content"])
    calls = message.get("tool_calls", [])
    if [call.as_in_message() for call in came.calls] != calls:
        # The reasoning before a call refers to it by the id of its item.
        ids = [picked(item, "id") for item in items if _is_call(item)] + [{}] * len(calls)
        items = [item for item in items if not _is_call(item)]
        items += [
            {"type": "function_call", **item_id, "call_id": call["id"], **call["function"]}
            for call, item_id in zip(calls, ids, strict=False)
        ]
    while items and _kind_of(items[-1]) == "reasoning":  # the API refuses reasoning that leads to nothing
        items.pop()
    return items


def _with_text(items: list[Body], text: str) -> list[Body]:
    """Returns a reply's items with another text, which takes the place of its first message or else comes first."""
    first = next((item for item in items if _kind_of(item) == "message"), None)
    kept = [item for item in items if _kind_of(item) != "message"]
    if text and first:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        kept.insert(items.index(first), first | {"content": content})
    elif text:
        kept.insert(0, {"type": "message", "role": "assistant", "content": text})
    return kept


def _write_part(part: Body) -> Body:
    if part["type"] == "image_url":
        picture = part["image_url"]
        return {"type": "input_image", "image_url": picture["url"], "detail": picture.get("detail", "auto")}
    return part | {"type": "input_text"} if part["type"] == "text" else part
