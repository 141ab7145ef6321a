"""Reads the body of a chat completion, as each provider writes it."""

import json
import re
from typing import Any

from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.text.conversation import estimate_tokens

# Providers want these back with a message: DeepSeek's reasoning, and OpenRouter's, Gemini's and LiteLLM's signatures.
_SENT_BACK = ("reasoning_content", "reasoning_details", "extra_content", "thinking_blocks")
_CACHE_WRITES = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")
_CUT_SHORT = re.compile(r"length|max_tokens", re.IGNORECASE)
_LARGEST_NUMBER = 1e15


class MalformedReplyError(ValueError):
    """The body of a response is not a chat completion."""


def read_completion(form: str, request: dict[str, Any], body: Any) -> Completion:
    """Returns the completion in a response's body. Tokens that the server has not counted are estimated.

    Raises MalformedReplyError if the body has no message, or has one that cannot be read.
    """
    choices = _expect(_expect(body, dict).get("choices") or None, list)
    choice = _expect(choices[0], dict)
    message = _expect(choice.get("message"), dict)
    text, thinking = _read_content(message.get("content") or message.get("refusal") or "")
    calls = [_read_call(_expect(call, dict)) for call in _expect(message.get("tool_calls") or [], list)]
    reasoning = _optional(message, "reasoning_content", str) or _optional(message, "reasoning", str) or thinking
    finish_reason = _optional(choice, "finish_reason", str)

    usage = _optional(body, "usage", dict)
    input_tokens = _count(usage, "prompt_tokens") or estimate_tokens(request["messages"])
    # xAI counts reasoning in the total alone.
    beyond_prompt = _count(usage, "total_tokens") - input_tokens if _count(usage, "prompt_tokens") else 0
    output_tokens = max(_count(usage, "completion_tokens"), beyond_prompt) or estimate_tokens(message)
    details = _optional(usage, "prompt_tokens_details", dict)
    cached_tokens = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    cache_write_tokens = max(_count(table, name) for table in (details, usage) for name in _CACHE_WRITES)

    logprobs = _optional(_optional(choice, "logprobs", dict), "content", list)
    # llama-server gives the ids among the log-probabilities.
    token_ids = choice.get("token_ids") or [token.get("id") for token in logprobs if isinstance(token, dict)]
    return Completion(
        form=form,
        prompt=request["messages"],
        tools=request.get("tools", []),
        seed=request.get("seed"),
        reply=text,
        reasoning=reasoning,
        tool_calls=calls,
        sent_back=_sent_back(message),
        model=_optional(body, "model", str),
        finish_reason=finish_reason,
        cut_short=bool(_CUT_SHORT.search(finish_reason)),
        input_tokens=input_tokens,
        cached_tokens=min(cached_tokens, input_tokens),
        cache_write_tokens=cache_write_tokens,
        output_tokens=output_tokens,
        reasoning_tokens=_count(_optional(usage, "completion_tokens_details", dict), "reasoning_tokens"),
        usage=usage,
        cost=_cost_in(usage),
        logprobs=logprobs,
        prompt_token_ids=_ids(body.get("prompt_token_ids") or choice.get("prompt_token_ids")),
        token_ids=_ids(token_ids),
        body=body,
    )


def _cost_in(usage: dict[str, Any]) -> float | None:
    """Returns what the server says that a request cost, if it says."""
    # With the user's own provider key, OpenRouter's `cost` is only its fee, so the provider's charge is added.
    # Without such a key, `upstream_inference_cost` may only repeat `cost`.
    parts = [usage.get("cost")]
    if usage.get("is_byok") is True:
        parts = [usage.get("cost") or 0, _optional(usage, "cost_details", dict).get("upstream_inference_cost")]
    return sum(part or 0 for part in parts) if all(map(_is_amount, parts)) else None


def _read_content(content: Any) -> tuple[str, str]:
    """Returns the text of a message's content, and the reasoning that Mistral puts among its parts."""
    if isinstance(content, str):
        return content, ""
    parts = [_expect(part, dict) for part in _expect(content, list)]
    thinking = (_read_content(part.get("thinking") or "")[0] for part in parts)
    return "".join(_expect(part.get("text") or "", str) for part in parts), "".join(thinking)


def _read_call(call: dict[str, Any]) -> ToolCall:
    function = _expect(call.get("function"), dict)
    arguments = function.get("arguments") or ""
    written = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return ToolCall(_expect(function.get("name"), str), written, _optional(call, "id", str), _sent_back(call))


def _sent_back(table: dict[str, Any]) -> dict[str, Any]:
    """Returns the fields of a message or a call that its provider wants back in later requests."""
    return {name: table[name] for name in _SENT_BACK if table.get(name) is not None}


def _expect(value: Any, kind: type) -> Any:
    """Returns a value that has the expected type, and otherwise raises MalformedReplyError."""
    if not isinstance(value, kind):
        raise MalformedReplyError
    return value


def _optional(table: dict[str, Any], name: str, kind: type) -> Any:
    """Returns a field if it has the expected type, and otherwise the empty value of that type."""
    value = table.get(name)
    return value if isinstance(value, kind) else kind()


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < _LARGEST_NUMBER


def _count(table: dict[str, Any], name: str) -> int:
    """Returns a count of tokens, or 0 if it is missing or makes no sense."""
    return int(table[name]) if _is_amount(table.get(name)) else 0


def _ids(value: Any) -> list[int]:
    """Returns a list of token ids, or an empty list if the value is anything else."""
    return value if isinstance(value, list) and all(type(token) is int for token in value) else []
