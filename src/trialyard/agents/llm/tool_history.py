"""What `react:` has said and been told, as the messages of its next request."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.text.conversation import Chat, History


@dataclass
class Call(ToolCall):
    result: str = ""


@dataclass
class Exchange:
    """One reply."""

    heard: str
    """What others had sent since the one before."""
    text: str
    calls: list[Call]
    sent_back: dict[str, Any] = field(default_factory=dict)


class ToolHistory(History[Exchange]):
    def __init__(self) -> None:
        super().__init__()
        self._calls_made = 0

    def add(self, heard: str, text: str, calls: list[ToolCall], sent_back: dict[str, Any]) -> Exchange:
        """A signature may refer to a call's id, so that is kept unless the server repeats ids or leaves them out."""
        taken = {"", *(call.id for past in self.exchanges for call in past.calls)}
        self.exchanges.append(exchange := Exchange(heard, text, [Call(**vars(call)) for call in calls], sent_back))
        for call in exchange.calls:
            self._calls_made += 1
            if call.id in taken:
                call.id = f"call{self._calls_made:05}"  # some servers want nine letters and digits
            taken.add(call.id)
        return exchange

    def messages(self, system: str, *, tools: bool) -> Chat:
        """As tool messages or, for a server that takes none, as plain ones."""
        chat: Chat = [{"role": "system", "content": system}]
        for past in self.exchanges:
            if past is self.exchanges[0]:
                chat.append({"role": "user", "content": past.heard + self._first_prompt()})
            elif past.heard or chat[-1]["role"] != "tool":
                chat.append({"role": "user", "content": f"{past.heard}Your move."})
            if tools and past.calls:
                calls = [as_message_call(call) for call in past.calls]
                # Its content is never null, which some servers fail on.
                chat.append({"role": "assistant", "content": past.text, "tool_calls": calls, **past.sent_back})
                chat += [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in past.calls]
            else:
                lines = [
                    past.text,
                    *(f"Called {one.name}({one.arguments}). Result: {one.result}" for one in past.calls),
                ]
                content = "\n".join(lines).strip() or "(no answer)"
                chat.append({"role": "assistant", "content": content, **(past.sent_back if tools else {})})
        return chat

    def _first_prompt(self) -> str:
        return self.reminded("Your move.") if self.left_out else "\n\n".join([*(self.opening or ()), "Your move."])


def as_message_call(call: ToolCall) -> dict[str, Any]:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"  # servers refuse a history with any other
    function = {"name": name, "arguments": _sendable(call.arguments)}
    return {"id": call.id, "type": "function", "function": function, **call.sent_back}


def _sendable(arguments: str) -> str:
    """Servers parse the arguments in the history, and fail on those that were cut short."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"
