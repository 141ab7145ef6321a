"""Keeps what a model that calls tools has said and been told, and writes that as the messages of its next request."""

import re
from dataclasses import dataclass, field
from typing import Any

from trialyard._util.plain_json import read_object
from trialyard.agents.backends.completion import ToolCall
from trialyard.agents.text.conversation import Chat, History


@dataclass
class Call(ToolCall):
    """A call of a tool, with the result that the model is told once that is known."""

    result: str = ""


@dataclass
class Exchange:
    """A reply of the model's, with its calls and what the seat had heard before it."""

    heard: str
    """The messages and feedback that others had sent since the reply before."""
    text: str
    calls: list[Call]
    sent_back: dict[str, Any] = field(default_factory=dict)


class ToolHistory(History[Exchange]):
    """The history of a seat that plays by calling tools."""

    def __init__(self) -> None:
        super().__init__()
        self._calls_made = 0

    def add(self, heard: str, text: str, calls: list[ToolCall], sent_back: dict[str, Any]) -> Exchange:
        """Appends a reply to the history, and returns its exchange, in which each call has an id of its own.

        A signature may refer to a call's id, so the server's id is kept unless it is repeated or left out.
        """
        taken = {"", *(call.id for past in self.exchanges for call in past.calls)}
        exchange = Exchange(heard, text, [Call(**vars(call)) for call in calls], sent_back)
        self.exchanges.append(exchange)
        for call in exchange.calls:
            self._calls_made += 1
            if call.id in taken:
                call.id = f"call{self._calls_made:05}"  # some servers want nine letters and digits
            taken.add(call.id)
        return exchange

    def messages(self, system: str, *, tools: bool) -> Chat:
        """Returns the history as a chat. Without `tools`, calls are written as text, for a server that takes none."""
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
                lines = [past.text]
                lines += [f"Called {call.name}({call.arguments}). Result: {call.result}" for call in past.calls]
                content = "\n".join(lines).strip() or "(no answer)"
                chat.append({"role": "assistant", "content": content, **(past.sent_back if tools else {})})
        return chat

    def _first_prompt(self) -> str:
        """Returns the prompt before the oldest exchange that is kept, which always holds the opening view."""
        if self.left_out:
            return self.reminded("Your move.")
        return "\n\n".join([*(self.opening or ()), "Your move."])


def as_message_call(call: ToolCall) -> dict[str, Any]:
    """Returns a call as it stands in an assistant's message, mended so that servers accept it."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name)[:64] or "_"  # servers refuse any other name
    return ToolCall(name, _sendable(call.arguments), call.id, call.sent_back).as_in_message()


def _sendable(arguments: str) -> str:
    """Returns arguments that are a JSON object, or else "{}": servers parse those in a history, and fail on others."""
    try:
        read_object(arguments)
    except ValueError:
        return "{}"
    return arguments
