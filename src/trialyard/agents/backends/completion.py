"""What was answered to one request, and how that is kept in a note."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from trialyard.agents.text.conversation import Chat
from trialyard.cost.budgets import COST

_TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "cache_write_tokens", "reasoning_tokens")


@dataclass
class ToolCall:
    name: str
    arguments: str
    id: str = ""
    sent_back: dict[str, Any] = field(default_factory=dict)


@dataclass
class Completion:
    form: str = ""
    """Which of the request's forms was answered."""
    prompt: Chat = field(default_factory=list)
    tools: list[dict[str, Any]] = field(default_factory=list)
    seed: int | None = None
    reply: str = ""
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    sent_back: dict[str, Any] = field(default_factory=dict)
    model: str = ""
    """As the server names it."""
    finish_reason: str = ""
    cut_short: bool = False
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    usage: dict[str, Any] = field(default_factory=dict)
    """As the server gave it."""
    cost: float | None = None
    logprobs: list[Any] = field(default_factory=list)
    prompt_token_ids: list[int] = field(default_factory=list)
    token_ids: list[int] = field(default_factory=list)
    seconds: float = 0.0
    cache_hit: bool = False
    """It came from our cache. Its cost is then 0, and its tokens are those of the first time."""
    message_tool: str = ""
    """The name under which it was offered the tool for messages."""
    only_talks: bool = False
    """It called the tool for messages and no other, so the move was asked for in the next request."""
    left_out: int = 0
    """How many earlier exchanges the prompt lacks, since its history was too long."""
    redacted: bool = False
    """A credential was taken out of the reply."""
    error: str = ""
    """Why it was not used, though it may have been paid for."""
    body: Any = None
    """What it was read from, for the cache. It is in no note."""

    @property
    def is_empty(self) -> bool:
        """It ended by itself with nothing in it, as when a server has a fault."""
        return not (self.reply.strip() or self.tool_calls or self.cut_short)

    def to_note(self) -> dict[str, Any]:
        """Without the fields that are unset."""
        note = {
            one.name: value for one in fields(self) if (value := getattr(self, one.name)) != getattr(_UNSET, one.name)
        }
        note.pop("body", None)
        if self.tool_calls:
            calls = map(asdict, self.tool_calls)
            note["tool_calls"] = [{k: v for k, v in call.items() if v or k in ("name", "arguments")} for call in calls]
        return {**note, "reply": self.reply, "seconds": self.seconds}

    @classmethod
    def from_note(cls, note: dict[str, Any]) -> "Completion":
        known = {one.name: note[one.name] for one in fields(cls) if one.name in note}
        known["tool_calls"] = [ToolCall(**call) for call in note.get("tool_calls", ())]
        return cls(**known)


_UNSET = Completion()


def is_models_note(note: Any) -> bool:
    return isinstance(note, dict) and "model" in note and isinstance(note.get("requests"), list)


def usage_of(completions: Iterable[Completion]) -> dict[str, float]:
    """Sums what requests have used. Only a model's server counts tokens."""
    usage = defaultdict[str, float](float)
    for one in completions:
        if one.cache_hit:
            usage["cache_hits"] += 1
        for name in _TOKENS:
            if (count := getattr(one, name)) or (one.input_tokens and name == "output_tokens"):
                usage[name] += 0 if one.cache_hit else count
        if one.cost is not None:
            usage[COST] += one.cost
    return usage
