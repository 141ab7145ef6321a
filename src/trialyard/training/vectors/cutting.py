"""Sorts a frame's rows by copy, cuts them into each episode's pieces, and writes those as entries of arrays."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from trialyard import pb
from trialyard.training.vectors.frames import ENDED, START, TERMINATED, TRUNCATED, Frame
from trialyard.training.vectors.infos import table_of
from trialyard.training.vectors.values import Values, bytes_of

_LARGEST_WAITING = 2**16  # bytes of one episode. To store more at once costs less than to sort it again


class Piece(NamedTuple):
    """Consecutive rows of one episode, by their numbers in the sorted frame."""

    copy: int
    first: int
    stop: int
    is_start: bool
    flags: int
    """TERMINATED and TRUNCATED, if its last row ends the episode."""
    reward: float
    first_time: float
    last_time: float
    first_busy: float
    last_busy: float


def cut(frame: Frame, running_since: float) -> tuple[Frame, Iterator[Piece], Frame | None]:
    """Returns a frame sorted by copy, its pieces in the order of their first rows, and the rows that can wait.

    Those are the rows of each running episode that has few in this frame, and none before the time `running_since`.
    """
    order = np.argsort(frame.copies, kind="stable")
    rows = frame.take(order)
    marks = rows.marks
    is_first = marks == START
    is_first[0] = True
    is_first[1:] |= (rows.copies[1:] != rows.copies[:-1]) | (marks[:-1] & ENDED != 0)
    firsts = np.flatnonzero(is_first)
    stops = np.append(firsts[1:], len(order))
    copies = rows.copies[firsts]
    is_running = np.append(copies[1:] != copies[:-1], True) & (marks[stops - 1] & ENDED == 0)
    is_small = (stops - firsts) * (frame.size / len(order)) <= _LARGEST_WAITING
    waits = is_running & is_small & (rows.times[firsts] >= running_since)
    waiting = frame.take(np.sort(order[np.repeat(waits, stops - firsts)])) if waits.any() else None
    rows.rewards[marks == START] = 0
    rewards = np.bincount(np.cumsum(is_first) - 1, rows.rewards)  # which adds in order, as a reader of the record does
    chosen = np.flatnonzero(~waits)
    chosen = chosen[np.argsort(order[firsts[chosen]])]
    firsts = firsts[chosen]
    lasts = stops[chosen] - 1
    columns = [copies[chosen], firsts, lasts + 1, marks[firsts] == START, marks[lasts] & ENDED, rewards[chosen]]
    columns += [rows.times[firsts], rows.times[lasts], rows.busy[firsts], rows.busy[lasts]]
    return rows, map(Piece._make, zip(*(column.tolist() for column in columns), strict=True)), waiting


class _Table:
    """Fills one `pb.Table` with any range of rows. It has rows of bytes, payloads, or both."""

    def __init__(self, wire: pb.Table, layout: bytes, matrix: Any, payloads: Any) -> None:
        wire.layout = layout
        self._wire = wire
        self._width = matrix.shape[1] if layout else 0
        self._bytes = memoryview(matrix.reshape(-1) if layout else b"")
        self._payloads = None if payloads is None else payloads.tolist()

    @classmethod
    def of(cls, wire: pb.Table, values: Values) -> "_Table":
        return cls(wire, values.layout, values.rows, None if values.layout else values.rows)

    def fill(self, first: int, stop: int) -> bytes:
        """Puts these rows in the table, and returns their bytes."""
        data = self._bytes[first * self._width : stop * self._width].tobytes()
        self._wire.rows = data
        if self._payloads is None:
            return data
        payloads = self._payloads[first:stop]
        self._wire.payloads[:] = payloads
        return data + b"".join(payloads)


class PieceWriter:
    """Writes the pieces of one sorted frame. It fills the same message again and again, which is far quicker."""

    def __init__(self, rows: Frame) -> None:
        self._record = pb.Record()
        wire = self._record.entries.add().arrays
        self._wire = wire
        self._observations = _Table.of(wire.observations, rows.observations)
        self._actions = _Table.of(wire.actions, rows.actions or Values(b"", np.empty(0, object)))
        self._infos = None
        if rows.infos.columns or rows.infos.rest is not None:
            self._infos = _Table(wire.infos, *table_of(rows.infos, len(rows.copies)), rows.infos.rest)
        rewards = _narrowed(rows.rewards)
        wire.reward_dtype = rewards.dtype.name
        self._reward_bytes = rewards.itemsize
        self._rewards = rewards.tobytes()
        self._vectors = None
        if (vectors := rows.reward_vectors) is not None:
            layout = pb.Column(dtype=vectors.dtype.name, shape=vectors.shape[1:]).SerializeToString()
            self._vectors = _Table.of(wire.reward_vectors, Values(layout, bytes_of(vectors)))

    def write(self, piece: Piece, tick: int, checksums: list[int]) -> bytes:
        """Returns a piece whose first row is of this tick as a serialised `Record`.

        It carries the trial's two `checksums` on, over the piece's observations and actions.
        """
        _, first, stop, is_start, flags = piece[:5]
        played = first + is_start
        wire = self._wire
        wire.tick = tick
        wire.steps = stop - first
        wire.terminated = flags & TERMINATED != 0
        wire.truncated = flags & TRUNCATED != 0
        wire.rewards = self._rewards[played * self._reward_bytes : stop * self._reward_bytes]
        checksums[0] = crc32(self._observations.fill(first, stop), checksums[0])
        checksums[1] = crc32(self._actions.fill(played, stop), checksums[1])
        if self._infos:
            self._infos.fill(first, stop)
        if self._vectors:
            self._vectors.fill(played, stop)
        return self._record.SerializeToString()


def _narrowed(rewards: Any) -> Any:
    """Returns rewards in the smallest of the record's types that holds every bit of them."""
    for dtype in ("<i1", "<f4"):
        with np.errstate(invalid="ignore", over="ignore"):
            narrow = rewards.astype(dtype)
        if np.array_equal(narrow.astype(np.float64).view(np.int64), rewards.view(np.int64)):
            return narrow
    return rewards.astype("<f8", copy=False)
