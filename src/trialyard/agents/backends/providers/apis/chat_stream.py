"""Puts the chunks of a streamed chat completion together."""

from typing import Any

from trialyard.agents.backends.providers.apis.base import Body, Joiner
from trialyard.agents.backends.providers.apis.values import expect, optional

_END = "[DONE]"
# These come whole, and some servers repeat them in each chunk. Any other text comes in pieces.
_WHOLE = ("role", "id", "type", "name", "format", "finish_reason", "native_finish_reason", "prompt_token_ids")


class ChatJoiner(Joiner):
    """Joins the chunks of a chat completion."""

    def __init__(self) -> None:
        self._common: Body = {}
        self._choices: dict[int, Body] = {}

    @property
    def is_whole(self) -> bool:
        """Whether each choice has ended. Some servers never send the last event."""
        reasons = [choice.get("finish_reason") for choice in self._choices.values()]
        return self.is_ended or (bool(reasons) and all(reasons))

    def add(self, event: Body | str) -> None:
        if isinstance(event, str):
            self.is_ended |= event.strip() == _END
            return
        self.is_ended |= bool(event.get("error"))
        self._common |= {name: value for name, value in event.items() if value is not None}
        for piece in optional(event, "choices", list):
            choice = self._choices.setdefault(optional(expect(piece, dict), "index", int), {})
            _merge(choice, piece)

    def body(self) -> Body:
        choices = []
        for _, joined in sorted(self._choices.items()):
            choice = _joined(joined)
            choice["message"] = choice.pop("delta", {})
            choices.append(choice)
        return self._common | {"choices": choices}


class _Pieces(list[str]):
    """The pieces of one text. Adding each to a string would take time that grows with the square of its length."""


def _merge(whole: Body, piece: Body) -> None:
    """Adds a piece of an object to the object so far."""
    for name, value in piece.items():
        if value is None or (name in whole and name in _WHOLE and not value):
            continue
        if name in _WHOLE or not isinstance(value, str | dict | list):
            whole[name] = value
        elif isinstance(value, str):
            expect(whole.setdefault(name, _Pieces()), _Pieces).append(value)
        elif isinstance(value, dict):
            _merge(expect(whole.setdefault(name, {}), dict), value)
        elif name == "tool_calls":
            for call in value:
                _merge(_call_for(expect(call, dict), expect(whole.setdefault(name, []), list)), call)
        else:
            expect(whole.setdefault(name, []), list).extend(value)


def _call_for(piece: Body, calls: list[Body]) -> Body:
    """Returns the call that a piece belongs to. Gemini gives each call the index 0, so a new id starts a new call."""
    for call in reversed(calls):
        if call.get("index") == piece.get("index") and piece.get("id") in (None, "", call.get("id")):
            return call
    calls.append({})
    return calls[-1]


def _joined(value: Any) -> Any:
    """Returns a copy of a value in which the pieces of each text are joined."""
    if isinstance(value, _Pieces):
        return "".join(value)
    if isinstance(value, dict):
        return {name: _joined(member) for name, member in value.items()}
    return [_joined(member) for member in value] if isinstance(value, list) else value
