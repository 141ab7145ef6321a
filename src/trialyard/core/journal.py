"""Keeps the entries that a trial has accepted until they are taken for the record, and tells listeners of them."""

from typing import Protocol

from trialyard.core.events import Entry


class TrialListener(Protocol):
    """Follows one trial as it happens, without waiting for the store as other readers do."""

    def on_entry(self, entry: Entry) -> None:
        """Takes an entry that the trial has accepted, before the entry takes effect."""

    def on_end(self, *, is_abort: bool) -> None:
        """Learns that the game is over. Judges may still give feedback, unless the trial was aborted."""

    def on_stored(self) -> None:
        """Learns that the trial's end has been committed to the store."""


class Journal:
    """Holds a trial's new entries until the recorder takes them, and tells listeners of each one as it comes."""

    __slots__ = ("_taken", "entries", "listeners", "longest_note")

    def __init__(self) -> None:
        self.entries: list[Entry] = []
        """The entries that have not been taken yet."""
        self.listeners: tuple[TrialListener, ...] = ()
        self.longest_note = 0
        """The length of the longest note so far, from which the recorder guesses how to compress the record."""
        self._taken = 0

    @property
    def count(self) -> int:
        """The number of entries in the whole record, taken or not."""
        return self._taken + len(self.entries)

    def append(self, entry: Entry) -> None:
        self.entries.append(entry)
        for listener in self.listeners:
            listener.on_entry(entry)

    def measure_note(self, note: str) -> None:
        self.longest_note = max(self.longest_note, len(note))

    def take(self) -> list[Entry]:
        """Removes and returns the entries that have been appended since the last call."""
        entries = self.entries
        self.entries = []
        self._taken += len(entries)
        return entries

    def skip_to(self, count: int) -> None:
        """Drops the entries, and goes on counting after a record that has `count` of them."""
        self.entries = []
        self._taken = count

    def listen(self, listener: TrialListener) -> None:
        self.listeners += (listener,)

    def forget(self, listener: TrialListener) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)
