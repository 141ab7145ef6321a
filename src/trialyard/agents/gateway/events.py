"""Cuts a stream of server-sent events apart, and keeps each event's text, so that it can be passed on as it came."""

import re

_END_OF_EVENT = re.compile(r"\r?\n\r?\n")
_DATA = re.compile(r"(?m)^data: ?(.*?)\r?$")
_LONGEST_END = 4


class EventSplitter:
    """Turns the chunks of a stream into its events."""

    def __init__(self) -> None:
        self._rest = ""

    def add(self, chunk: str) -> list[str]:
        """Returns the events that a chunk completes, each with the blank line that ends it."""
        searched = max(len(self._rest) - _LONGEST_END, 0)
        text = self._rest + chunk
        events = []
        start = 0
        for end in _END_OF_EVENT.finditer(text, searched):
            events.append(text[start : end.end()])
            start = end.end()
        self._rest = text[start:]
        return events

    def finish(self) -> list[str]:
        """Returns the last event of a stream that has ended without a blank line, if there is one."""
        return [self._rest] if self._rest else []


def data_in(event: str) -> str | None:
    """Returns an event's data, or None for an event that has none, such as a comment."""
    lines = _DATA.findall(event)
    return "\n".join(lines) if lines else None


def with_data(event: str, data: str) -> str:
    """Returns an event with other data, which is one line."""
    others = [line for line in event.splitlines() if line and not line.startswith("data:")]
    return "\n".join([*others, f"data: {data}", "", ""])
