"""Makes the messages of a chat out of the parts in which other APIs write a prompt or a reply."""

from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.backends.base import Fields
from trialyard.agents.backends.completion import GATEWAY, Completion, ToolCall
from trialyard.agents.backends.providers.apis.base import Body
from trialyard.agents.backends.providers.apis.reasoning import to_send_back
from trialyard.agents.backends.providers.apis.values import cost_in, optional, token_ids
from trialyard.agents.text.conversation import estimate_tokens

OTHER_PARTS = "other_parts"
"""The key under which a message keeps the parts that a chat has no form for, such as a provider's own web search."""
_CONTENT = ("text", "image_url", "file", "document", "input_audio")
_CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")


@dataclass
class ModelParts:
    """The parts of one reply of a model's, by their kind. A reply reads the same when a later request repeats it."""

    text: str = ""
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)
    others: list[Body] = field(default_factory=list)

    @property
    def reasoning(self) -> str:
        """The reasoning that can be read, which may be only a summary."""
        return "\n\n".join(filter(None, self.thoughts))

    def as_message(self) -> Body:
        """Returns the reply as an assistant's message."""
        calls = [call.as_in_message() for call in self.calls]
        rest = {"reasoning_content": self.reasoning, "tool_calls": calls, OTHER_PARTS: self.others}
        return {"role": "assistant", "content": self.text, **{name: value for name, value in rest.items() if value}}

    def as_completion(self, form: str, fields: Fields, body: Body) -> Completion:
        """Returns the completion with all that the APIs write alike. Its counts of tokens are still to be set."""
        usage = optional(body, "usage", dict)
        return Completion(
            form=form,
            prompt=fields["messages"],
            tools=fields.get("tools", []),
            seed=fields.get("seed"),
            reply=self.text,
            reasoning=self.reasoning,
            tool_calls=self.calls,
            model=optional(body, "model", str),
            usage=usage,
            cost=cost_in(usage),
            prompt_token_ids=token_ids(body.get("prompt_token_ids")),
            token_ids=token_ids(body.get("token_ids")),
            body=body,
        )

    def sent_back(self, form: str, fields: Fields, api: str, original: list[Body]) -> Body:
        """Returns the further fields that the reply has in later prompts. `original` is empty if it needs none."""
        if form == GATEWAY:  # the agent keeps the original itself
            return {OTHER_PARTS: self.others} if self.others else {}
        return to_send_back(api, fields, original, self.reasoning) if original else {}

    def estimated_tokens(self) -> int:
        """Estimates the tokens of the reply."""
        written = [part for part in (self.text, self.reasoning, self.calls, self.others) if part]
        return estimate_tokens(written) if written else 0


def message_of(role: str, parts: list[Body], **further: Any) -> Body:
    """Returns a message that is not a model's. Its content is text, unless it has a picture or a file."""
    content = [part for part in parts if part.get("type") in _CONTENT]
    others = [part for part in parts if part.get("type") not in _CONTENT]
    is_text = all(part["type"] == "text" for part in content)
    message = {"role": role, **further, "content": "\n".join(part["text"] for part in content) if is_text else content}
    return message | ({OTHER_PARTS: others} if others else {})


def bare(part: Body) -> Body:
    """Returns a part without its nulls and cache marks, which an agent adds and moves from one request to the next."""
    return {name: value for name, value in part.items() if value is not None and name not in _CACHE_MARKS}


def picked(table: Body, *names: str) -> Body:
    """Returns those of these fields that are set."""
    return {name: table[name] for name in names if table.get(name) is not None}


def text_part(text: str) -> Body:
    """Returns a text as a part of a message's content."""
    return {"type": "text", "text": text}


def parts_of(content: Any) -> Any:
    """Returns a message's content as a list of parts, if it is text or null, and otherwise as it is."""
    return [text_part(content or "")] if content is None or isinstance(content, str) else content


def set_within(body: Body, table: str, name: str, value: Any) -> None:
    """Sets a field of one of a body's objects, and keeps that object's other fields."""
    body[table] = {**optional(body, table, dict), name: value}
