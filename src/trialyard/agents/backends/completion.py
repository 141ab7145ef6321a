"""Holds the answer to one request, and writes it to a turn's note and reads it back."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.cost.budgets import COST
from trialyard.cost.caching import CACHE_HITS

GATEWAY = "gateway"
"""The form of a request that an agent has written itself, and sent through the gateway."""
_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")


@dataclass
class ToolCall:
    """A model's call of a tool. `arguments` is JSON as the model wrote it, and so may be invalid."""

    name: str
    arguments: str
    id: str = ""
    sent_back: dict[str, Any] = field(default_factory=dict)
    """The fields that the provider wants back with this call in later requests, such as a signature."""

    def as_in_message(self) -> dict[str, Any]:
        """Returns the call as it stands among the `tool_calls` of an assistant's message."""
        function = {"name": self.name, "arguments": self.arguments}
        return {"id": self.id, "type": "function", "function": function, **self.sent_back}


@dataclass
class Completion:
    """The answer to one request, with what was sent and what it cost."""

    form: str = ""
    """The name of the request's form that was answered."""
    prompt: Chat = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The other fields of an agent's own request, such as its `temperature`, in the words of its API."""
    reply: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    sent_back: dict[str, Any] = field(default_factory=dict)
    """The fields that a provider wants back in later requests, or the data that an agent behind a URL has sent."""
    other_choices: list[Any] = field(default_factory=list)
    """The further replies of a request that asked for several, as the server wrote them."""
    model: str = ""
    """The model's name, as the server gave it."""
    finish_reason: str = ""
    cut_short: bool = False
    """Whether the reply was stopped by the token cap."""
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    long_cache_write_tokens: int = 0
    """The part of `cache_write_tokens` that the provider keeps for longer than usual, at a higher price."""
    output_tokens: int = 0
    reasoning_tokens: int = 0
    usage: dict[str, Any] = field(default_factory=dict)
    """The server's own account of the usage, unchanged."""
    cost: float | None = None
    logprobs: list[Any] = field(default_factory=list)
    prompt_token_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    seconds: float = 0.0
    cache_hit: bool = False
    """Whether the reply came from our cache. Its cost is then 0, and its tokens are those of the original request."""
    message_tool: str = ""
    """The name under which the model was offered the tool for messages."""
    only_talks: bool = False
    """Whether the model called only the tool for messages, so that the move was asked for in the next request."""
    left_out: int = 0
    """The number of earlier exchanges that the prompt lacks, since the history was too long."""
    redacted: bool = False
    """Whether a credential was taken out of the reply."""
    error: str = ""
    """The reason that the reply was not used, though it may have been paid for."""
    body: Any = None
    """The server's JSON that the reply was read from. It is kept for the cache, and is in no note."""
    has_asked_cache: bool = False
    """Whether the reply was looked for in our cache. It shows in the usage, and is in no note."""

    @property
    def is_empty(self) -> bool:
        """Whether the reply ended by itself with nothing in it, as happens when a server has a fault."""
        return not (self.reply.strip() or self.tool_calls or self.cut_short)

    def to_note(self) -> dict[str, Any]:
        """Returns the completion as JSON for a note. It has `reply`, `seconds` and the other fields that are set."""
        note = {}
        for member in fields(self):
            value = getattr(self, member.name)
            if member.name not in ("body", "has_asked_cache") and value != getattr(_UNSET, member.name):
                note[member.name] = value
        if self.tool_calls:
            note["tool_calls"] = [_call_to_note(call) for call in self.tool_calls]
        return {**note, "reply": self.reply, "seconds": self.seconds}

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Completion":
        """Returns the completion that `to_note` wrote. Keys that this release does not know are ignored."""
        known = {member.name: note[member.name] for member in fields(cls) if member.name in note}
        known["tool_calls"] = [ToolCall(**call) for call in note.get("tool_calls", ())]
        return cls(**known)


_UNSET = Completion()


def _call_to_note(call: ToolCall) -> dict[str, Any]:
    return {key: value for key, value in vars(call).items() if value or key in ("name", "arguments")}


def note_of(model: str, received: list[Completion], **details: Any) -> dict[str, Any]:
    """Returns the note that records these requests to a model, with those of the details that are not empty."""
    details["failed_requests"] = [completion.to_note() for completion in received if completion.error]
    filled_details = {name: value for name, value in details.items() if value}
    requests = [completion.to_note() for completion in received if not completion.error]
    return {"model": model, **filled_details, "requests": requests}


def is_models_note(note: Any) -> bool:
    """Returns whether a note was written by an actor that replies in words, and so lists its requests."""
    return isinstance(note, dict) and "model" in note and isinstance(note.get("requests"), list)


def usage_of(completions: Iterable[Completion]) -> dict[str, float]:
    """Sums the tokens, cost and cache hits of requests. Only a model's server counts tokens."""
    usage = defaultdict[str, float](float)
    for completion in completions:
        if completion.cache_hit or completion.has_asked_cache:
            usage[CACHE_HITS] += completion.cache_hit
        for name in _TOKENS:
            count = getattr(completion, name)
            # Where the input was counted, the output is reported too, even if it is 0.
            if count or (completion.input_tokens and name == "output_tokens"):
                usage[name] += 0 if completion.cache_hit else count
        if completion.cost is not None:
            usage[COST] += completion.cost
    return usage
