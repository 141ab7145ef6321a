"""Speaks OpenAI's chat API, as each of the many providers that have it writes its replies."""

import json
import re
from collections.abc import Mapping
from typing import Any

from trialyard.agents.backends.base import Fields
from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.backends.providers.apis.base import CAPS, Api, Body, Joiner
from trialyard.agents.backends.providers.apis.chat_stream import ChatJoiner
from trialyard.agents.backends.providers.apis.reasoning import without_reasoning
from trialyard.agents.backends.providers.apis.values import (
    cost_in,
    count,
    expect,
    optional,
    token_ids,
)
from trialyard.agents.backends.providers.credentials import OPENAI
from trialyard.agents.text.conversation import estimate_tokens

# Providers want these back with a message: DeepSeek's reasoning, and OpenRouter's, Gemini's and LiteLLM's signatures.
_SENT_BACK = ("reasoning_content", "reasoning_details", "extra_content", "thinking_blocks")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_CUT_SHORT = re.compile(r"length|max_tokens", re.IGNORECASE)


class ChatApi(Api):
    """OpenAI's chat completions."""

    name = "chat"
    provider = OPENAI
    path = "/chat/completions"
    prompt_fields = ("messages", "tools")
    reply_name = "a chat completion"

    def write_request(self, fields: Fields) -> Body:
        return fields | {"messages": without_reasoning(fields["messages"])}  # a fork may inherit another API's replies

    def read_request(self, body: Body) -> Fields:
        messages = [_read_message(expect(message, dict)) for message in expect(body.get("messages"), list)]
        return {"messages": messages, "tools": expect(body.get("tools") or [], list)}

    def with_settings(self, body: Body, settings: Mapping[str, Any]) -> Body:
        changed = {**body, **settings}
        own_cap = next((name for name in CAPS if name in body), None)
        for name in CAPS:
            if own_cap and name in settings and name != own_cap:  # a server refuses a request that has both
                changed[own_cap] = changed.pop(name)
        return changed

    def read_reply(self, form: str, fields: Fields, body: Any) -> Completion:
        return _read_completion(form, fields, body)

    def without_message(self, body: Body) -> Body:
        return body | {"choices": [{"message": {}}]}

    def joiner(self) -> Joiner:
        return ChatJoiner()


def _read_message(message: Body) -> Body:
    """Returns a message of an agent's request, without its empty fields, and with text in place of parts of text."""
    expect(message.get("role"), str)
    content = message.get("content") or ""
    if isinstance(content, list) and all(expect(part, dict).get("type") == "text" for part in content):
        content = "".join(expect(part.get("text"), str) for part in content)
    read = {name: value for name, value in message.items() if value not in (None, [])}
    read["content"] = content
    if "tool_calls" in read:
        calls = [_read_call(expect(call, dict)) for call in expect(read["tool_calls"], list)]
        read["tool_calls"] = [call.as_in_message() for call in calls]
    return read


def _read_completion(form: str, request: dict[str, Any], body: Any) -> Completion:
    """Returns the completion in a response's body. Tokens that the server has not counted are estimated.

    Raises MalformedBodyError if the body has no message, or has one that cannot be read.
    """
    choices = expect(expect(body, dict).get("choices") or None, list)
    choice = expect(choices[0], dict)
    message = expect(choice.get("message"), dict)
    text, thinking = _read_content(message.get("content") or message.get("refusal") or "")
    calls = [_read_call(expect(call, dict)) for call in expect(message.get("tool_calls") or [], list)]
    reasoning = optional(message, "reasoning_content", str) or optional(message, "reasoning", str) or thinking
    finish_reason = optional(choice, "finish_reason", str)

    usage = optional(body, "usage", dict)
    input_tokens = count(usage, "prompt_tokens") or estimate_tokens(request["messages"])
    # xAI counts reasoning in the total alone.
    beyond_prompt = count(usage, "total_tokens") - input_tokens if count(usage, "prompt_tokens") else 0
    output_tokens = max(count(usage, "completion_tokens"), beyond_prompt) or estimate_tokens(message)
    details = optional(usage, "prompt_tokens_details", dict)
    cached_tokens = count(details, "cached_tokens") or count(usage, "prompt_cache_hit_tokens")
    cache_write_tokens = max(count(table, name) for table in (details, usage) for name in _CACHE_WRITES)

    logprobs = optional(optional(choice, "logprobs", dict), "content", list)
    # llama-server gives the ids among the log-probabilities.
    sampled = choice.get("token_ids") or [token.get("id") for token in logprobs if isinstance(token, dict)]
    return Completion(
        form=form,
        prompt=request["messages"],
        tools=request.get("tools", []),
        seed=request.get("seed"),
        reply=text,
        reasoning=reasoning,
        tool_calls=calls,
        sent_back=_sent_back(message),
        other_choices=choices[1:],
        model=optional(body, "model", str),
        finish_reason=finish_reason,
        cut_short=bool(_CUT_SHORT.search(finish_reason)),
        input_tokens=input_tokens,
        cached_tokens=min(cached_tokens, input_tokens),
        cache_write_tokens=cache_write_tokens,
        output_tokens=output_tokens,
        reasoning_tokens=count(optional(usage, "completion_tokens_details", dict), "reasoning_tokens"),
        usage=usage,
        cost=cost_in(usage),
        logprobs=logprobs,
        prompt_token_ids=token_ids(body.get("prompt_token_ids") or choice.get("prompt_token_ids")),
        token_ids=token_ids(sampled),
        body=body,
    )


def _read_content(content: Any) -> tuple[str, str]:
    """Returns the text of a message's content, and the reasoning that Mistral puts among its parts."""
    if isinstance(content, str):
        return content, ""
    parts = [expect(part, dict) for part in expect(content, list)]
    thinking = (_read_content(part.get("thinking") or "")[0] for part in parts)
    return "".join(expect(part.get("text") or "", str) for part in parts), "".join(thinking)


def _read_call(call: dict[str, Any]) -> ToolCall:
    function = expect(call.get("function") or call.get("custom"), dict)  # a custom tool takes free text
    arguments = function.get("arguments") or function.get("input") or ""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(expect(function.get("name"), str), written, optional(call, "id", str), _sent_back(call))


def _sent_back(table: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a message or a call that its provider wants back in later requests."""
    return {name: table[name] for name in _SENT_BACK if table.get(name) is not None}
