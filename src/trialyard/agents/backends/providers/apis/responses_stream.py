"""Puts the events of a streamed response of OpenAI's together."""

from collections import defaultdict

from trialyard.agents.backends.providers.apis.base import Body, Joiner
from trialyard.agents.backends.providers.apis.parts import picked
from trialyard.agents.backends.providers.apis.values import expect, optional

_ENDS = ("response.completed", "response.incomplete", "response.failed")
# By an event's type: the item's field that its text goes into, and the type of the part that holds the text there.
_DELTAS = {
    "response.output_text.delta": ("content", "output_text"),
    "response.refusal.delta": ("content", "output_text"),
    "response.reasoning_text.delta": ("content", "reasoning_text"),
    "response.reasoning_summary_text.delta": ("summary", "summary_text"),
    "response.function_call_arguments.delta": ("arguments", ""),
    "response.custom_tool_call_input.delta": ("input", ""),
}


class ResponsesJoiner(Joiner):
    """Joins the events of a response. Its last event has all of it, so the others count only if that never comes."""

    def __init__(self) -> None:
        self._response: Body = {}
        self._error: Body = {}
        self._items: dict[int | str, Body] = {}
        self._pieces = defaultdict[int | str, dict[str, list[str]]](dict)  # by item, and then by the type of event

    def add(self, event: Body | str) -> None:
        if isinstance(event, str):
            return
        kind = optional(event, "type", str)
        if kind == "error" or event.get("error"):
            self._error = {"error": event.get("error") or picked(event, "code", "message", "param") or event}
            self.is_ended = True
        elif kind in _DELTAS:
            self._pieces[_item_key(event)].setdefault(kind, []).append(expect(event.get("delta"), str))
        elif kind in ("response.output_item.added", "response.output_item.done"):
            self._items[_item_key(event)] = expect(event.get("item"), dict)
            self._pieces.pop(_item_key(event), None)
        elif isinstance(event.get("response"), dict):
            self._response = event["response"]
        self.is_ended |= kind in _ENDS

    def body(self) -> Body:
        body = self._response | self._error
        if self._items and not body.get("output"):
            body["output"] = [item | self._texts_of(key) for key, item in self._items.items()]
        return body

    def _texts_of(self, key: int | str) -> Body:
        """Returns the fields that have come in pieces, of an item that is not done."""
        fields: Body = {}
        for kind, pieces in self._pieces.get(key, {}).items():
            name, part = _DELTAS[kind]
            text = "".join(pieces)
            fields[name] = [*fields.get(name, []), {"type": part, "text": text}] if part else text
        return fields


def _item_key(event: Body) -> int | str:
    """Returns what tells an event's item from the others. llama-server gives only its id."""
    if isinstance(index := event.get("output_index"), int):
        return index
    item = optional(event, "item", dict)
    return str(event.get("item_id") or item.get("id") or item.get("call_id"))
