"""The entries that a trial has accepted, until they are taken for the record, and those who follow them."""

from typing import Protocol

from trialyard.core.events import Entry


class TrialListener(Protocol):
    """Follows one trial as it happens, where others read the store."""

    def on_entry(self, entry: Entry) -> None:
        """Called before the entry takes effect."""

    def on_end(self, *, is_abort: bool) -> None: ...
    def on_stored(self) -> None: ...


class Journal:
    __slots__ = ("_taken", "entries", "listeners", "longest_note")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """Those that have not been taken yet."""
        self.listeners: tuple[TrialListener, ...] = ()
        self.longest_note = 0
        self._taken = 0

    @property
    def count(self) -> int:
        return self._taken + len(self.entries)

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        for listener in self.listeners:
            listener.on_entry(entry)

    def measure_note(self, note: str) -> None:
        self.longest_note = max(self.longest_note, len(note))

    def take(self) -> list[Entry]:
        entries = self.entries
        self.entries = []
        self._taken += len(entries)
        return entries

    def skip_to(self, count: int) -> None:
        """Goes on after a record that has this many entries."""
        self.entries = []
        self._taken = count

    def listen(self, listener: TrialListener) -> None:
        self.listeners += (listener,)

    def forget(self, listener: TrialListener) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)
