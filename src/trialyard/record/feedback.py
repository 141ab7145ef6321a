"""A record's feedback, in the order of the ticks that it grades."""

from collections.abc import Iterator

from trialyard import pb
from trialyard._util.disk_sort import DiskSort


class SortedFeedback:
    """Sorts a record's feedback by the tick that it grades.

    Feedback may come long after its tick, so a first pass over the record collects it. The sort is on disk.
    """

    def __init__(self) -> None:
        self._sort = DiskSort()
        self._items: Iterator[tuple[int, bytes]] | None = None
        self._upcoming: tuple[int, bytes] | None = None

    def add(self, record: pb.Record) -> None:
        """Collects the feedback in one part of the record."""
        for entry in record.entries:
            if entry.HasField("feedback"):
                self._sort.add(entry.feedback.tick, entry.SerializeToString())

    def take_before(self, tick: int) -> list[pb.Entry]:
        """Removes and returns the entries that grade earlier ticks. Nothing can be added afterwards."""
        if self._items is None:
            self._items = self._sort.items()
            self._upcoming = next(self._items, None)
        taken = []
        while self._upcoming and self._upcoming[0] < tick:
            taken.append(pb.Entry.FromString(self._upcoming[1]))
            self._upcoming = next(self._items, None)
        return taken

    def close(self) -> None:
        self._sort.close()
