"""Speaks OpenAI's Responses API."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from trialyard.agents.backends.base import Fields, Kind, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.base import CAPS, Api, Body, Joiner
from trialyard.agents.backends.providers.apis.parts import set_within
from trialyard.agents.backends.providers.apis.responses_items import (
    NAME,
    objects_in,
    read_items,
    read_model_items,
    read_tool,
    write_items,
    write_tool,
)
from trialyard.agents.backends.providers.apis.responses_stream import ResponsesJoiner
from trialyard.agents.backends.providers.apis.values import MalformedBodyError, count, expect, optional, token_ids
from trialyard.agents.backends.providers.credentials import OPENAI
from trialyard.agents.backends.providers.failures import ended_early, failure_in
from trialyard.agents.text.conversation import estimate_tokens

_CAPS = (*CAPS, "max_output_tokens")
_LOGPROBS = "message.output_text.logprobs"
_UNRECORDABLE = {
    "background": "its reply and its cost would come later, and not through the gateway",
    "conversation": "only the provider would have its history. Send the history, or previous_response_id",
}
_NEVER_ENDED = ("failed", "cancelled", "queued", "in_progress")
# The statuses that the codes and types of errors stand for, when those come with the status 200.
_STATUSES = (
    (re.compile(r"rate_limit|insufficient_quota"), 429),
    (re.compile(r"server_error"), 502),
    (re.compile(r"invalid_|image|_policy|data_residency"), 400),
)


class ResponsesApi(Api):
    """OpenAI's Responses."""

    name = NAME
    provider = OPENAI
    path = "/responses"
    prompt_fields = ("instructions", "input", "tools")
    reply_name = "a response of the Responses API"
    takes_seed = False
    usual_fields = MappingProxyType({"include": ["reasoning.encrypted_content"]})
    instructions_field = "instructions"
    previous_field = "previous_response_id"

    def write_request(self, fields: Fields) -> Body:
        settings = dict(fields)
        chat = list(settings.pop("messages"))
        body: Body = {"store": False}
        if chat and chat[0]["role"] == "system" and (instructions := chat.pop(0)["content"]):
            body["instructions"] = instructions
        return self.with_settings(body | {"input": write_items(chat)}, settings)

    def read_request(self, body: Body) -> Fields:
        for name, reason in _UNRECORDABLE.items():
            if body.get(name):
                raise MalformedBodyError(f"with '{name}', {reason}")
        given = body.get("input") or []
        messages = read_items([{"role": "user", "content": given}] if isinstance(given, str) else objects_in(given))
        if body.get("instructions"):
            messages.insert(0, {"role": "system", "content": expect(body["instructions"], str)})
        return {"messages": messages, "tools": [read_tool(tool) for tool in objects_in(body.get("tools") or [])]}

    def with_settings(self, body: Body, settings: Mapping[str, Any]) -> Body:
        changed = {**body, **settings}
        # A field of the agent's own is never translated, so that its provider may still refuse it.
        if caps := [changed.pop(name) for name in _CAPS if name in settings]:
            changed["max_output_tokens"] = min(caps) if all(type(cap) is int for cap in caps) else caps[-1]
        if "reasoning_effort" in settings:
            set_within(changed, "reasoning", "effort", changed.pop("reasoning_effort"))
        if "verbosity" in settings:
            set_within(changed, "text", "verbosity", changed.pop("verbosity"))
        if isinstance(settings.get("response_format"), dict):
            shape = dict(changed.pop("response_format"))
            schema = shape.pop("json_schema", None)
            set_within(changed, "text", "format", {**shape, "strict": False, **schema} if schema else shape)
        if "logprobs" in settings and changed.pop("logprobs"):
            others = [name for name in optional(changed, "include", list) if name != _LOGPROBS]
            changed["include"] = [*others, _LOGPROBS]
        if isinstance(settings.get("tools"), list):
            changed["tools"] = [write_tool(tool) for tool in settings["tools"]]
        if function := optional(dict(settings), "tool_choice", dict).get("function"):
            changed["tool_choice"] = {"type": "function", "name": function["name"]}
        return changed

    def previous_id(self, body: Body) -> Any:
        return body.get(self.previous_field)

    def keeps_reply(self, body: Body) -> bool:
        return body.get("store") is not False

    def read_reply(self, form: str, fields: Fields, body: Any) -> Completion:
        items = objects_in(expect(body, dict).get("output"))
        parts = read_model_items(items)
        completion = parts.as_completion(form, fields, body)
        status = optional(body, "status", str)
        completion.finish_reason = _why_incomplete(body) or status
        completion.cut_short = status == "incomplete" or _fills_cap(completion.usage, fields)
        if parts.thoughts or parts.others or any(item.get("phase") for item in items):
            completion.sent_back = parts.sent_back(form, fields, NAME, _sendable(items, fields))

        usage = completion.usage
        details = optional(usage, "input_tokens_details", dict)
        completion.input_tokens = count(usage, "input_tokens") or estimate_tokens(fields["messages"])
        completion.cached_tokens = min(count(details, "cached_tokens"), completion.input_tokens)
        completion.cache_write_tokens = count(details, "cache_write_tokens")
        writes = optional(details, "cache_write_tokens_details", dict)
        completion.long_cache_write_tokens = count(writes, "ttl_12h_tokens")
        completion.output_tokens = count(usage, "output_tokens") or parts.estimated_tokens()
        completion.reasoning_tokens = count(optional(usage, "output_tokens_details", dict), "reasoning_tokens")

        contents = [part for item in items for part in optional(item, "content", list) if isinstance(part, dict)]
        completion.logprobs = [token for part in contents for token in optional(part, "logprobs", list)]
        completion.prompt_token_ids = completion.prompt_token_ids or _raw_tokens(body, "input_messages")
        completion.token_ids = completion.token_ids or _raw_tokens(body, "output_messages")
        return completion

    def without_message(self, body: Body) -> Body:
        return body | {"output": []}

    def failure_in(self, status: int, headers: Mapping[str, str], body: Any, who: str) -> RequestError | None:
        if status >= 300 or not isinstance(body, dict):
            return failure_in(status, headers, body, who)
        if body.get("error"):
            error = optional(body, "error", dict)
            named = f"{error.get('code')} {error.get('type')}"
            status = next((known for pattern, known in _STATUSES if pattern.search(named)), status)
            # The rest of a response has the model's words and the request's, which must not be read as the server's.
            return failure_in(status, headers, {"error": body["error"]}, who)
        if _why_incomplete(body) == "content_filter":
            return ended_early(who, "content_filter", Kind.FILTERED)
        return ended_early(who, body["status"], Kind.OUTAGE) if body.get("status") in _NEVER_ENDED else None

    def joiner(self) -> Joiner:
        return ResponsesJoiner()


def _why_incomplete(body: Body) -> str:
    return str(optional(optional(body, "incomplete_details", dict), "reason", str))


def _fills_cap(usage: Body, fields: Fields) -> bool:
    """Returns whether a reply has used all its tokens. llama-server calls even such a reply completed."""
    return any(0 < count(fields, name) <= count(usage, "output_tokens") for name in _CAPS)


def _sendable(items: list[Body], fields: Fields) -> list[Body]:
    """Returns a reply's items as a later request can hold them.

    Reasoning that has neither its text nor its encrypted form is only an id, which finds nothing unless the provider
    stores replies. The other items then lose their ids, by which the provider would look for that reasoning.
    """
    lost = [item for item in items if item.get("type") == "reasoning" and not _has_reasoning(item)]
    if not lost or fields.get("store") is True:
        return items
    return [{name: value for name, value in item.items() if name != "id"} for item in items if item not in lost]


def _has_reasoning(item: Body) -> bool:
    return bool(item.get("encrypted_content") or item.get("content"))


def _raw_tokens(body: Body, name: str) -> list[int]:
    """Returns the token ids that vLLM gives with `enable_response_messages`, unless it has sampled several times."""
    messages = optional(body, name, list)
    return token_ids(messages[0].get("tokens")) if len(messages) == 1 and isinstance(messages[0], dict) else []
