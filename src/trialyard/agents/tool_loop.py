"""Keeps a model's conversation in a `ToolGame`, and writes it as the messages of a plain tool loop."""

import json
from typing import Any

import trialyard as ty
from trialyard.agents.backends.base import Fields
from trialyard.agents.backends.completion import Completion, ToolCall
from trialyard.agents.text.conversation import Chat, as_history
from trialyard.agents.text.prompts import situation
from trialyard.agents.text.thoughts import without_thoughts
from trialyard.agents.text.tool_calls import describe_tools, read_arguments, read_reply_with_calls, write_reply
from trialyard.agents.tool_history import Exchange, ToolHistory, as_message_call

NATIVE = "tool loop"
IN_TEXT = "tool loop in text"
"""The names of the two forms of request, as notes record them."""
_GO_ON = "Go on."
_NO_OUTPUT = "(no output)"  # some servers refuse a message with no content


class ToolLoop(ToolHistory):
    """The history of a seat that holds a conversation. Give it each turn with `hear`, and each reply with `take`."""

    least_kept = 1  # it has the latest results, without which the model would make the same calls again

    def __init__(self, tools: list[dict[str, Any]]) -> None:
        super().__init__()
        self.is_conversation = True
        self._tools = tools
        self._brief = ""
        self._first = ""  # the opening message, which is never dropped
        self._said = ""  # what the seat has been told since its last reply, other than results
        self._has_results = False

    def hear(self, turn: ty.Turn, heard: str = "") -> None:
        """Adds what a turn tells the seat. `heard` has the messages and feedback that it was sent meanwhile."""
        view: Any = {"text": situation(turn)} if turn.rejection else turn.observation
        self._brief = view.get("brief", self._brief)
        self._has_results = bool(view.get("results"))
        if self.exchanges:
            for call, result in zip(self.exchanges[-1].calls, view.get("results", ()), strict=False):
                call.result = result["output"] if result["output"].strip() else _NO_OUTPUT
        self._said = f"{heard}{view.get('text', '')}"
        self._first = self._first or self._said

    def take(self, reply: Completion) -> dict[str, Any]:
        """Adds a reply to the history, and returns its action. Raises InputError if it has none."""
        try:
            text, calls = self._read(reply)
        except ty.InputError:
            self.add(self._said, as_history(reply.reply), [], {})
            raise
        self.add(self._said, text, calls, reply.sent_back)
        return {"text": text, "calls": [_as_action(call) for call in calls]}

    def add_reply(self, reply: Completion) -> None:
        """Adds a reply that has been played already, just as it is."""
        self.add(self._said, reply.reply, reply.tool_calls, {})

    def _read(self, reply: Completion) -> tuple[str, list[ToolCall]]:
        if reply.cut_short:  # its last call, or its answer, may be only the start of one
            raise ty.InputError("the reply does not reach its end")
        text = without_thoughts(reply.reply)
        if reply.tool_calls:
            return text, reply.tool_calls
        # Models often say nothing more once their calls have done the task. A simulated user, which has a brief, may be
        # silent too: otherwise an agent that asked it to be would leave the game without a result.
        if not (text.strip() or self._has_results or self._brief):
            raise ty.InputError("the reply is empty")
        if not self._tools:
            return text, []
        written = read_reply_with_calls(text)  # a server with no parser for this model leaves the calls in the text
        return written["text"], [ToolCall(call["name"], _as_text(call["arguments"])) for call in written["calls"]]

    def request(self, system: str) -> Fields:
        """Returns the fields of the next request, with native tools."""
        fields: Fields = {"messages": self._messages(system, is_native=True)}
        if self._tools:
            fields["tools"] = [{"type": "function", "function": tool} for tool in self._tools]
        return fields

    def request_in_text(self, system: str) -> Fields:
        """Returns the fields of the next request, for a server that takes no tools."""
        return {"messages": self._messages(system, is_native=False)}

    def _messages(self, system: str, *, is_native: bool) -> Chat:
        parts = [system, self._brief, "" if is_native else describe_tools(self._tools)]
        system = "\n\n".join(filter(None, parts))
        chat: Chat = [{"role": "system", "content": system}] if system else []
        if self.left_out:
            _tell(chat, self._first)
        for past in self.exchanges:
            _tell(chat, past.heard)
            chat += _native(past) if is_native else _in_text(past)
        _tell(chat, self._said)
        return chat


def _tell(chat: Chat, text: str) -> None:
    """Adds a user's message where there is something to say, or where the roles need one to alternate."""
    last_role = chat[-1]["role"] if chat else "system"
    if last_role == "user" and text:
        chat[-1] = {"role": "user", "content": f"{chat[-1]['content']}\n\n{text}"}
    elif text or last_role in ("system", "assistant"):
        chat.append({"role": "user", "content": text or _GO_ON})


def _native(past: Exchange) -> Chat:
    if not past.calls:
        return [{"role": "assistant", "content": as_history(past.text), **past.sent_back}]
    calls = [as_message_call(call) for call in past.calls]
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in past.calls]
    return [{"role": "assistant", "content": past.text, "tool_calls": calls, **past.sent_back}, *results]


def _in_text(past: Exchange) -> Chat:
    written = write_reply({"text": past.text, "calls": [_as_action(call) for call in past.calls]})
    chat: Chat = [{"role": "assistant", "content": as_history(written)}]
    if past.calls:
        _tell(chat, "\n\n".join(f"Result of {call.name}:\n{call.result}" for call in past.calls))
    return chat


def _as_action(call: ToolCall) -> dict[str, Any]:
    return {"name": call.name, "arguments": read_arguments(call.arguments)}


def _as_text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def as_completion(action: dict[str, Any]) -> Completion:
    """Returns the reply with which a model would have taken an action."""
    calls = [ToolCall(call["name"], _as_text(call["arguments"])) for call in action["calls"]]
    return Completion(NATIVE, reply=action["text"], tool_calls=calls)
