"""Writes rows of conversations as JSON Lines that Hugging Face's `load_dataset` reads back as they are."""

import json
import logging
from array import array
from collections import defaultdict
from typing import IO, Any

from trialyard.datasets.loadable_json import loadable
from trialyard.datasets.rows import as_line
from trialyard.datasets.shapes import Shape
from trialyard.datasets.tool_calls import for_templates

log = logging.getLogger("trialyard.datasets")

FIRST_CHUNK = 10 * 2**20  # the loader takes every type from the rows that begin within so many bytes
_CONVERSATIONS = ("prompt", "completion", "messages", "chosen", "rejected", "repeats")
# One message with a key of its own makes the loader keep all of its column's as JSON. Templates ignore the key.
_MARK = {"verbatim": True}


class TuningFile:
    """Collects the rows of a file for tuning, and then writes them.

    The rows wait in `spool` until the last is known, since any row may bring a new column or type.
    """

    def __init__(self, spool: IO[bytes]) -> None:
        self._spool = spool
        self._starts = array("Q", [0])  # where each row begins in the spool, and then where the last ends
        self._layouts: list[tuple[str, ...]] = []  # the columns of each row
        self._known_layouts: dict[tuple[str, ...], tuple[str, ...]] = {}  # so that equal layouts share one tuple
        self._shapes = defaultdict[str, Shape](Shape)  # by column

    def __len__(self) -> int:
        return len(self._layouts)

    def add(self, row: dict[str, Any]) -> None:
        """Adds a row whose messages are in the form in which they were recorded."""
        row = {name: for_templates(value) if value and name in _CONVERSATIONS else value for name, value in row.items()}
        row, line = loadable(row)
        for name, value in row.items():
            self._shapes[name].add(value, len(self))
        self._layouts.append(self._known_layouts.setdefault(tuple(row), tuple(row)))
        self._starts.append(self._starts[-1] + len(line))
        self._spool.write(line)

    def write_to(self, file: IO[bytes]) -> None:
        """Writes every row with every column, in order except for the rows that the loader must see first."""
        telling = {row for shape in self._shapes.values() for row in shape.telling_rows()}
        first = sorted(telling, key=self._size) if self._may_be_late(max(telling, default=0)) else []
        moved = set(first)
        order = [*first, *(row for row in range(len(self)) if row not in moved)]
        misread = [name for name in _CONVERSATIONS if name in self._shapes and self._shapes[name].is_misread()]
        last_telling_start = 0
        for row in order:
            if row in telling:
                last_telling_start = file.tell()
            file.write(self._line(row, misread))
        if last_telling_start >= FIRST_CHUNK:
            log.warning("These rows are so long that load_dataset needs chunksize=%d", last_telling_start + 1)

    def _size(self, row: int) -> int:
        return self._starts[row + 1] - self._starts[row]

    def _may_be_late(self, row: int) -> bool:
        """Returns whether a row may begin beyond the loader's first chunk.

        That allows for the columns that the rows before it will gain, and for the first row's marks.
        """
        most_growth = len(as_line(dict.fromkeys(self._shapes))) + len(_CONVERSATIONS) * len(as_line(_MARK))
        return self._starts[row] + row * most_growth >= FIRST_CHUNK

    def _line(self, row: int, unmarked: list[str]) -> bytes:
        """Returns a row's line with all of the file's columns.

        It marks its first message in each of the `unmarked` columns, and takes those in which it has one off that list.
        """
        self._spool.seek(self._starts[row])
        line = self._spool.read(self._size(row))
        if self._layouts[row] == tuple(self._shapes) and not unmarked:
            return line
        values = dict.fromkeys(self._shapes) | json.loads(line)
        for name in [name for name in unmarked if values[name]]:
            values[name][0] |= _MARK
            unmarked.remove(name)
        return as_line(values)
