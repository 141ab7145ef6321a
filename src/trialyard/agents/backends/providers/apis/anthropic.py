"""Speaks Anthropic's Messages API."""

from collections.abc import Mapping
from typing import Any

from trialyard.agents.backends.base import Fields, Kind, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.anthropic_blocks import (
    NAME,
    blocks_in,
    plainest,
    read_message,
    read_model_blocks,
    read_tool,
    write_messages,
    write_tool,
)
from trialyard.agents.backends.providers.apis.anthropic_stream import AnthropicJoiner
from trialyard.agents.backends.providers.apis.base import CAPS, Api, Body, Joiner
from trialyard.agents.backends.providers.apis.parts import set_within
from trialyard.agents.backends.providers.apis.values import count, expect, optional
from trialyard.agents.backends.providers.credentials import ANTHROPIC
from trialyard.agents.backends.providers.failures import ended_early, failure_in
from trialyard.agents.text.conversation import estimate_tokens

# Anthropic's client expects a reply of over 21,333 tokens to take more than 10 minutes, and then insists on a stream.
_USUAL_CAP = 20_000
_CACHING = "cache_control"
_MARKABLE = ("text", "tool_use", "tool_result")
_CUT_SHORT = ("max_tokens", "model_context_window_exceeded")
_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    409: "conflict_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_STATUSES = {kind: status for status, kind in _ERROR_TYPES.items()}


class AnthropicApi(Api):
    """Anthropic's Messages."""

    name = NAME
    provider = ANTHROPIC
    path = "/v1/messages"
    prompt_fields = ("system", "messages", "tools")
    reply_name = "a message of Anthropic's API"
    takes_seed = False
    unusable_ends = ("pause_turn", "server_timeout", "schema_enforcement_failed")
    instructions_field = "system"
    previous_field = "previous_message_id"
    keeps_setup = True

    def needed_cap(self, fields: Fields) -> int:
        if any(name in fields for name in CAPS):
            return 0
        return _USUAL_CAP + count(optional(fields, "thinking", dict), "budget_tokens")

    def write_request(self, fields: Fields) -> Body:
        settings = dict(fields)
        system, messages = write_messages(settings.pop("messages"))
        caching = settings.pop(_CACHING, True)
        if caching is not False:
            _mark_for_caching(system, messages, _as_mark(caching))
        for message in messages:
            message["content"] = plainest(message["content"])
        body = {"max_tokens": self.needed_cap(fields), "messages": messages, **({"system": system} if system else {})}
        return self.with_settings(body, settings)

    def read_request(self, body: Body) -> Fields:
        system = [{"role": "system", "content": body["system"]}] if body.get("system") else []
        messages = [*system, *expect(body.get("messages"), list)]
        return {
            "messages": [read for message in messages for read in read_message(expect(message, dict))],
            "tools": [read_tool(expect(tool, dict)) for tool in expect(body.get("tools") or [], list)],
        }

    def with_settings(self, body: Body, settings: Mapping[str, Any]) -> Body:
        changed = {**body, **settings}
        # A field of the agent's own is never translated, so that its provider may still refuse it.
        if "max_completion_tokens" in settings:
            changed["max_tokens"] = changed.pop("max_completion_tokens")
        if "stop" in settings:
            stop = changed.pop("stop")
            changed["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if "reasoning_effort" in settings:
            set_within(changed, "output_config", "effort", changed.pop("reasoning_effort"))
        if schema := optional(optional(dict(settings), "response_format", dict), "json_schema", dict):
            del changed["response_format"]
            set_within(changed, "output_config", "format", {"type": "json_schema", "schema": schema.get("schema")})
        if _CACHING in settings:
            del changed[_CACHING]
            if settings[_CACHING] is not False:
                changed[_CACHING] = _as_mark(settings[_CACHING])
        _set_tools(changed, settings)
        return changed

    def previous_id(self, body: Body) -> Any:
        return optional(body, "thread", dict).get(self.previous_field)

    def keeps_reply(self, body: Body) -> bool:
        return bool(body.get("thread"))

    def read_reply(self, form: str, fields: Fields, body: Any) -> Completion:
        blocks = blocks_in(expect(expect(body, dict).get("content"), list))
        parts = read_model_blocks(blocks)
        completion = parts.as_completion(form, fields, body)
        completion.finish_reason = optional(body, "stop_reason", str)
        completion.cut_short = completion.finish_reason in _CUT_SHORT
        if parts.thoughts or parts.others:
            completion.sent_back = parts.sent_back(form, fields, NAME, blocks)
        _count_tokens(completion)
        completion.input_tokens = completion.input_tokens or estimate_tokens(fields["messages"])
        # A stream that has broken off has only the count with which it began.
        if not (completion.output_tokens and completion.finish_reason):
            completion.output_tokens = max(completion.output_tokens, parts.estimated_tokens())
        return completion

    def without_message(self, body: Body) -> Body:
        return body | {"content": []}

    def failure_in(self, status: int, headers: Mapping[str, str], body: Any, who: str) -> RequestError | None:
        table = body if isinstance(body, dict) else {}
        error = optional(table, "error", dict)
        if status < 300 and error:
            status = _STATUSES.get(optional(error, "type", str), status)
            body = {"error": error}  # the model's own words must not be read as the server's
        elif status < 300 and table.get("stop_reason") == "refusal":
            return ended_early(who, "refusal", Kind.FILTERED, table.get("stop_details"))
        failure = failure_in(status, headers, body, who)
        # These come as 404 and 409, and the client mends them by sending its whole conversation.
        if failure and optional(optional(error, "details", dict), "error_code", str).startswith("thread_"):
            failure.kind = Kind.REFUSED
        return failure

    def joiner(self) -> Joiner:
        return AnthropicJoiner()

    def write_error(self, status: int, code: str, message: str) -> Body:
        kind = _ERROR_TYPES.get(status, _ERROR_TYPES[400 if status < 500 else 500])
        return {"type": "error", "error": {"type": kind, "message": message}}


def _set_tools(body: Body, settings: Mapping[str, Any]) -> None:
    """Translates the settings that are about tools."""
    if isinstance(settings.get("tools"), list):
        body["tools"] = [write_tool(tool) for tool in settings["tools"]]
    choice = settings.get("tool_choice")
    if isinstance(choice, str):
        body["tool_choice"] = {"type": _CHOICES.get(choice, choice)}
    elif isinstance(choice, dict) and "function" in choice:
        body["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    if "parallel_tool_calls" in settings:
        is_parallel = body.pop("parallel_tool_calls")
        choice = optional(body, "tool_choice", dict) or {"type": "auto"}
        if body.get("tools") and choice.get("type") != "none":
            body["tool_choice"] = {**choice, "disable_parallel_tool_use": not is_parallel}


def _as_mark(caching: Any) -> Any:
    """Returns the cache mark for the value of `cache_control`, which may be true, or have only a `ttl`."""
    if isinstance(caching, Mapping):
        return {"type": "ephemeral", **caching}
    return {"type": "ephemeral"} if caching is True else caching


def _mark_for_caching(system: list[Body], messages: list[Body], mark: Any) -> None:
    """Marks the ends of what later requests repeat: the system prompt, the last results, and any reply after those.

    The rest of the last message is often the present position, which would be written at a surcharge and never read.
    """
    ends = [(system, len(system) - 1)]
    result = None
    reply = None
    for message in messages:
        blocks = message["content"]
        if message["role"] == "assistant":
            reply = (blocks, len(blocks) - 1)
        elif places := [place for place, block in enumerate(blocks) if block["type"] == "tool_result"]:
            result = (blocks, places[-1])
            reply = None
    for blocks, place in [*ends, *filter(None, [result, reply])]:
        if blocks and blocks[place].get("type") in _MARKABLE:
            blocks[place] = {**blocks[place], _CACHING: mark}


def _count_tokens(completion: Completion) -> None:
    """Sets a completion's counts from its usage, whose `input_tokens` lacks what was read from the cache or written."""
    usage = completion.usage
    steps = [step for step in optional(usage, "iterations", list) if isinstance(step, dict)]

    def total(name: str, within: str = "") -> int:
        # A step that the server has added, such as a compaction, is billed but is not in the usage's own counts.
        own, *of_steps = (count(optional(table, within, dict) if within else table, name) for table in (usage, *steps))
        return max(own, sum(of_steps))

    completion.cached_tokens = total("cache_read_input_tokens")
    completion.cache_write_tokens = total("cache_creation_input_tokens")
    completion.long_cache_write_tokens = total("ephemeral_1h_input_tokens", "cache_creation")
    completion.input_tokens = total("input_tokens") + completion.cached_tokens + completion.cache_write_tokens
    completion.output_tokens = total("output_tokens")
    completion.reasoning_tokens = total("thinking_tokens", "output_tokens_details")
