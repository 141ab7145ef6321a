"""Keeps the conversation of one seat in a `ToolGame`, whose every view has only what is new."""

from collections import deque
from typing import Any

from trialyard.spec.spaces.chat_space import Reply, View, write_call

_MOST_LINES = 1000


class Transcript:
    """All that a seat has been told and has replied, as lines to show to its player."""

    def __init__(self) -> None:
        self.brief = ""
        """The private instructions of a simulated user."""
        self.lines: deque[dict[str, Any]] = deque(maxlen=_MOST_LINES)
        """The latest lines. The `kind` of each is "heard", "said", "call", "result" or "error"."""
        self._heard_at = -1

    def hear(self, tick: int, view: View) -> None:
        """Adds a view, unless the seat is only being asked again."""
        if tick == self._heard_at:
            return
        self._heard_at = tick
        self.brief = view.get("brief", self.brief)
        for result in view.get("results", ()):
            self._add("error" if result["is_error"] else "result", result["output"], tool=result["name"])
        if view.get("text"):
            self._add("heard", view["text"])

    def add_reply(self, reply: Reply) -> None:
        """Adds the seat's own reply to its last view."""
        if reply["text"]:
            self._add("said", reply["text"])
        for call in reply["calls"]:
            self._add("call", write_call(call))

    def _add(self, kind: str, text: str, **others: str) -> None:
        self.lines.append({"kind": kind, **others, "text": text})
