"""Gathers the events for one stream into batches."""

from collections import deque
from collections.abc import Callable

from trialyard.core.events import Event
from trialyard.wire.codec import EventBatch

BATCH_BYTES = 2**20
_EVENT_BYTES = 64  # what an event is taken to cost beside its payload


class Outbox:
    """A queue of batches, of which the last is open to more events.

    A batch is sealed at `most_events` events or about BATCH_BYTES, or when it is taken. `on_new_batch` is called once
    for each batch, as it is begun.
    """

    def __init__(self, on_new_batch: Callable[[], object]) -> None:
        self.most_events = 4096
        self.queued_bytes = 0
        """The size of the sealed batches."""
        self._on_new_batch = on_new_batch
        self._sealed: deque[EventBatch] = deque()
        # The open batch, how many more events it takes, and its size.
        self._events: list[Event] = []
        self._room = 0
        self._bytes = 0

    @property
    def holds_any(self) -> bool:
        return bool(self._events or self._sealed)

    @property
    def holds_full(self) -> bool:
        """Whether the next batch to be taken has no room for more events."""
        return bool(self._sealed or (self._events and not self._room))

    def send(self, event: Event, size: int = 0) -> None:
        """Adds an event to the open batch. `size` is that of its payload, in bytes."""
        if not self._room or self._bytes + size > BATCH_BYTES:
            self._seal()
            self._room = self.most_events
            self._on_new_batch()
        self._room -= 1
        self._bytes += size + _EVENT_BYTES
        self._events.append(event)

    def put(self, batch: EventBatch) -> None:
        """Queues a whole batch that another outbox has gathered."""
        self._seal()
        self._sealed.append(batch)
        self.queued_bytes += batch.size
        self._on_new_batch()

    def take(self) -> EventBatch | None:
        """Removes and returns the oldest batch, even if it is not full. Returns None if there is none."""
        if not self._sealed:
            self._seal()
        if not self._sealed:
            return None
        batch = self._sealed.popleft()
        self.queued_bytes -= batch.size
        return batch

    def _seal(self) -> None:
        if self._events:
            self._sealed.append(EventBatch(self._events, self._bytes))
            self.queued_bytes += self._bytes
            self._events = []
            self._room = 0
            self._bytes = 0
