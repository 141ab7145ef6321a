"""Gathers the frames for one stream into batches."""

from collections import deque
from collections.abc import Callable

from trialyard import pb

BATCH_BYTES = 2**20
_FRAME_BYTES = 64  # what a frame is taken to cost beside its payload


class Outbox:
    def __init__(self, on_first_frame: Callable[[], object]) -> None:
        self.most_frames = 4096
        self.queued_bytes = 0
        self._on_first_frame = on_first_frame
        self._batches: deque[tuple[pb.Batch, int]] = deque()
        self._open: pb.Batch | None = None
        self._add = pb.Batch().frames.add
        self._frames_left = 0
        self._bytes = 0

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        if not self._frames_left or self._bytes + size > BATCH_BYTES:
            self._begin_batch()
        self._frames_left -= 1
        self._bytes += size + _FRAME_BYTES
        frame = self._add()
        frame.slot = slot
        return frame

    def put(self, batch: pb.Batch, size: int) -> None:
        """Queues a batch that another outbox gathered."""
        self._seal()
        self._batches.append((batch, size))
        self.queued_bytes += size
        self._on_first_frame()

    def take(self) -> tuple[pb.Batch, int] | None:
        """The oldest batch, and about how large it is."""
        if not self._batches:
            self._seal()
        if not self._batches:
            return None
        batch, size = self._batches.popleft()
        self.queued_bytes -= size
        return batch, size

    def _begin_batch(self) -> None:
        self._seal()
        self._open = pb.Batch()
        self._add = self._open.frames.add
        self._frames_left = self.most_frames
        self._on_first_frame()

    def _seal(self) -> None:
        if self._open is not None:
            self._batches.append((self._open, self._bytes))
            self.queued_bytes += self._bytes
        self._open, self._frames_left, self._bytes = None, 0, 0
