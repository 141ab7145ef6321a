"""Sorts more data than fits in memory, by merging sorted runs from a temporary file."""

import heapq
import struct
import tempfile
from collections.abc import Iterator
from operator import itemgetter

_RUN_BYTES = 2**23
_ITEM_BYTES = 128  # what Python needs for an item, beyond its data
_HEADER = struct.Struct("<QQ")  # an item's key and length


class DiskSort:
    """Collects byte strings under integer keys, and gives them back sorted by key. Equal keys keep their order."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._runs: list[tuple[int, int]] = []  # where each sorted run starts and ends in the file
        self._items: list[tuple[int, bytes]] = []
        self._size = 0

    def add(self, key: int, data: bytes) -> None:
        self._items.append((key, data))
        self._size += len(data) + _ITEM_BYTES
        if self._size > _RUN_BYTES:
            self._write_run()

    def items(self) -> Iterator[tuple[int, bytes]]:
        """Returns all the keys with their data, in order."""
        stored = [self._read_run(start, end) for start, end in self._runs]
        return iter(heapq.merge(*stored, sorted(self._items, key=itemgetter(0)), key=itemgetter(0)))

    def close(self) -> None:
        self._file.close()

    def _write_run(self) -> None:
        """Moves the items that are in memory to the file, as one sorted run."""
        start = self._file.tell()
        for key, data in sorted(self._items, key=itemgetter(0)):
            self._file.write(_HEADER.pack(key, len(data)) + data)
        self._runs.append((start, self._file.tell()))
        self._items = []
        self._size = 0

    def _read_run(self, place: int, end: int) -> Iterator[tuple[int, bytes]]:
        while place < end:
            self._file.seek(place)
            key, length = _HEADER.unpack(self._file.read(_HEADER.size))
            place += _HEADER.size + length
            yield key, self._file.read(length)
