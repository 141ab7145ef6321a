"""Translates between the messages of a chat and Anthropic's messages, which are made of blocks."""

import json
import re
from typing import Any

from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.backends.providers.apis.base import Body
from trialyard.agents.backends.providers.apis.parts import ModelParts, bare, message_of, parts_of, picked, text_part
from trialyard.agents.backends.providers.apis.reasoning import original_parts
from trialyard.agents.backends.providers.apis.values import expect, optional
from trialyard.agents.text.conversation import Chat

NAME = "anthropic"
_THINKING = ("thinking", "redacted_thinking")
_DATA_URL = re.compile(r"data:([^;,]+);base64,")
_NO_TEXT = "(no text)"  # the API refuses a message that has only white space


def blocks_in(content: Any) -> list[Body]:
    """Returns the blocks of a message's content, or raises MalformedBodyError."""
    return [expect(block, dict) for block in expect(parts_of(content), list)]


def read_model_blocks(blocks: list[Body]) -> ModelParts:
    """Returns the parts of a reply, or of an assistant's message in a request."""
    parts = ModelParts()
    texts = []
    for block in blocks:
        kind = block.get("type")
        if kind == "text":
            texts.append(expect(block.get("text"), str))
        elif kind == "tool_use":
            parts.calls.append(_read_call(block))
        elif kind in _THINKING:
            parts.thoughts.append(optional(block, "thinking", str))
        else:
            parts.others.append(bare(block))
    parts.text = "".join(texts)  # a citation cuts a sentence into several blocks
    return parts


def read_message(message: Body) -> Chat:
    """Returns the messages of a chat for one of Anthropic's, in which each result of a tool is a message of its own."""
    role = expect(message.get("role"), str)
    blocks = blocks_in(message.get("content"))
    if role == "assistant":
        return [read_model_blocks(blocks).as_message()]
    results = [_read_result(block) for block in blocks if block.get("type") == "tool_result"]
    rest = [_read_part(block) for block in blocks if block.get("type") != "tool_result"]
    return [*results, message_of(role, rest)] if rest or not results else results


def read_tool(tool: Body) -> Body:
    """Returns a tool as a chat has it. One that Anthropic defines has no schema, and is kept as it is."""
    if "input_schema" not in tool:
        return bare(tool)
    function = {**picked(tool, "name", "description"), "parameters": tool["input_schema"], **picked(tool, "strict")}
    return {"type": "function", "function": function}


def _read_call(block: Body) -> ToolCall:
    given = block.get("input", {})  # it is text if a stream was cut within it
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    return ToolCall(
        expect(block.get("name"), str), arguments, optional(block, "id", str), picked(block, "toolset_name")
    )


def _read_result(block: Body) -> Body:
    parts = [_read_part(part) for part in blocks_in(block.get("content"))]
    failure = {"is_error": True} if block.get("is_error") or block.get("status") == "failed" else {}
    return message_of("tool", parts, tool_call_id=expect(block.get("tool_use_id"), str), **failure)


def _read_part(block: Body) -> Body:
    if block.get("type") == "text":
        return text_part(expect(block.get("text"), str))
    source = optional(block, "source", dict) if block.get("type") == "image" else {}
    if source.get("type") == "base64":
        url = f"data:{source.get('media_type')};base64,{source.get('data')}"
        return {"type": "image_url", "image_url": {"url": url}}
    if source.get("type") == "url":
        return {"type": "image_url", "image_url": picked(source, "url")}
    return bare(block)


def write_messages(chat: Chat) -> tuple[list[Body], list[Body]]:
    """Returns the blocks of a chat's system prompt, and its other messages, whose roles alternate."""
    system = []
    messages: list[Body] = []
    for message in chat:
        if message["role"] == "system":
            system += _write_content(message["content"])
            continue
        role = "assistant" if message["role"] == "assistant" else "user"
        if not messages or messages[-1]["role"] != role:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += _write_blocks(message)
    for message in messages:
        message["content"] = message["content"] or [text_part(_NO_TEXT)]
    return system, messages


def plainest(blocks: list[Body]) -> Any:
    """Returns a lone block of plain text as its text. Some local servers would show their model the list as it is."""
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks


def write_tool(tool: Body) -> Body:
    """Returns a chat's tool in Anthropic's form. Any other tool is taken to be in that form already."""
    if "function" not in tool:
        return tool
    function = tool["function"]
    schema = {"type": "object", **function.get("parameters", {})}
    return {**picked(function, "name", "description", "strict"), "input_schema": schema}


def _write_blocks(message: Body) -> list[Body]:
    if message["role"] == "assistant":
        return _write_reply(message)
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
    return _write_content(message["content"])


def _write_reply(message: Body) -> list[Body]:
    """Returns a reply's blocks as they came, except for a text or calls that the history has changed."""
    blocks = original_parts(message, NAME)
    came = read_model_blocks(blocks)
    if came.text != message["content"]:
        blocks = [block for block in blocks if block.get("type") != "text"]
        place = next((place for place, block in enumerate(blocks) if block.get("type") not in _THINKING), len(blocks))
        blocks.insert(place, text_part(message["content"]))
    calls = message.get("tool_calls", [])
    if [call.as_in_message() for call in came.calls] != calls:
        blocks = [block for block in blocks if block.get("type") != "tool_use"]
        blocks += [_write_call(call) for call in calls]
    return [block for block in blocks if not _is_blank(block)]


def _write_call(call: Body) -> Body:
    function = call["function"]
    return {"type": "tool_use", "id": call["id"], "name": function["name"], "input": json.loads(function["arguments"])}


def _write_content(content: Any) -> list[Body]:
    return [_write_part(part) for part in parts_of(content) if not _is_blank(part)]


def _write_part(part: Body) -> Body:
    if part["type"] != "image_url":
        return part
    url = part["image_url"]["url"]
    if head := _DATA_URL.match(url):
        return {"type": "image", "source": {"type": "base64", "media_type": head[1], "data": url[head.end() :]}}
    return {"type": "image", "source": {"type": "url", "url": url}}


def _is_blank(block: Body) -> bool:
    return block.get("type") == "text" and not block["text"].strip()
