"""Gathers the frames and rows for one stream into parcels."""

from collections import deque
from collections.abc import Callable

from trialyard import pb
from trialyard.core.rows import Row, write_frame
from trialyard.wire.parcel import Parcel

BATCH_BYTES = 2**20
_FRAME_BYTES = 64  # what a frame is taken to cost beside its payload


class Outbox:
    def __init__(self, on_first_frame: Callable[[], object]) -> None:
        self.most_frames = 4096
        self.queued_bytes = 0
        self._on_first_frame = on_first_frame
        self._sealed: deque[Parcel] = deque()
        self._batch: pb.Batch | None = None
        self._rows: dict[int, Row] = {}
        self._frames_left = 0
        self._bytes = 0

    @property
    def holds_any(self) -> bool:
        return bool(self._bytes or self._sealed)

    @property
    def holds_full(self) -> bool:
        return bool(self._sealed or (self._bytes and not self._frames_left))

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        if not self._frames_left or self._bytes + size > BATCH_BYTES:
            self._begin()
        elif slot in self._rows:
            self._make_way(slot)
        self._frames_left -= 1
        self._bytes += size + _FRAME_BYTES
        frame = self._add()
        frame.slot = slot
        return frame

    def row(self, row: Row, size: int) -> None:
        if not self._frames_left or self._bytes + size > BATCH_BYTES:
            self._begin()
        elif row[0] in self._rows:
            self._make_way(row[0])
        self._frames_left -= 1
        self._bytes += size + _FRAME_BYTES
        self._rows[row[0]] = row

    def put(self, parcel: Parcel) -> None:
        """Queues what another outbox gathered."""
        self._seal()
        self._sealed.append(parcel)
        self.queued_bytes += parcel.size
        self._on_first_frame()

    def take(self) -> Parcel | None:
        """The oldest."""
        if not self._sealed:
            return self._close() if self._bytes else None
        parcel = self._sealed.popleft()
        self.queued_bytes -= parcel.size
        return parcel

    def _add(self) -> pb.Frame:
        if self._batch is None:
            self._batch = pb.Batch()
        return self._batch.frames.add()

    def _make_way(self, slot: int) -> None:
        """Rows come after frames, so one that something follows must become a frame."""
        write_frame(self._add(), self._rows.pop(slot))

    def _begin(self) -> None:
        self._seal()
        self._frames_left = self.most_frames
        self._on_first_frame()

    def _seal(self) -> None:
        if self._bytes:
            self.queued_bytes += self._bytes
            self._sealed.append(self._close())

    def _close(self) -> Parcel:
        parcel = Parcel(self._batch, [*self._rows.values()], self._bytes)
        self._batch, self._rows, self._frames_left, self._bytes = None, {}, 0, 0
        return parcel
