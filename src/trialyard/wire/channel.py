"""The ends of a two-way stream of batches, with their flow control: over gRPC, or inside one event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from trialyard.core.events import Event
from trialyard.errors import Error
from trialyard.wire.codec import Codec, EventBatch
from trialyard.wire.outbox import Outbox

MOST_QUEUED_BYTES = 2**31
WINDOW = 2
ANOTHER_KIND = "what listens there is another kind of gRPC server"
CLOSED = "the connection was closed"

Upload = Callable[[AsyncIterator[Any]], Awaitable[object]]
Receiver = Callable[[EventBatch], Awaitable[object] | None]
"""Handles a batch. For back-pressure it returns something to wait for before it is given the next."""


class StreamLostError(Error):
    """Raised when the other end of a stream is gone, or cannot be understood."""


def explain(error: grpc.aio.AioRpcError) -> str:
    """Returns the cause of a gRPC failure in plain words, without gRPC's wrapping."""
    details = error.details() or error.code().name.lower()
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ANOTHER_KIND
    return "nothing is listening there" if "Connection refused" in details else details


class Channel(ABC):
    """A stream's end, which sends what is in `outbox` whenever the stream is free.

    It belongs to the event loop that made it.
    """

    def __init__(self) -> None:
        self.outbox = Outbox(self._on_new_batch)
        self.paced = False
        """Whether the other end acknowledges batches, so that at most WINDOW of them are in flight."""
        self.put_weights: Upload | None = None
        """The function that calls the other end's PutWeights, if that is a service which was dialled."""
        self._in_flight = 0  # batches that have been sent, and not acknowledged
        self._owed = 0  # acknowledgements that go with the next batch
        self._is_urgent = False  # flow control is off until the outbox is empty
        self._loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[str] = self._loop.create_future()

    @abstractmethod
    async def run(self, receive: Receiver) -> str:
        """Gives each batch that arrives to `receive`, until the stream ends. Returns why it ended."""

    @abstractmethod
    async def flush(self) -> None:
        """Sends all that is queued, without waiting for acknowledgements."""

    @abstractmethod
    def _wake(self) -> None:
        """Schedules a look for something to send."""

    def stop(self, why: str) -> None:
        """Makes `run` return with this reason, unless the stream has ended already."""
        if not self._stopped.done():
            self._stopped.set_result(why)

    def send_now(self, event: Event, size: int = 0) -> None:
        """Sends an event, and all that is queued before it, without waiting for acknowledgements."""
        self._is_urgent = True
        self.outbox.send(event, size)
        self._wake()

    def acknowledge(self) -> None:
        """Tells the other end, with the next batch, that one more of its batches has been handled."""
        self._owed += 1
        self._wake()

    def _on_new_batch(self) -> None:
        self._wake()
        if self.outbox.queued_bytes > MOST_QUEUED_BYTES:
            self.stop(f"it stopped reading, and the limit of {MOST_QUEUED_BYTES // 2**30} GiB was queued for it")

    def _next_batch(self) -> EventBatch | None:
        """Takes the batch that may be sent now, if there is one. It may be empty, and only acknowledge."""
        self._is_urgent = self._is_urgent and self.outbox.holds_any
        # Flow control keeps batches large: one that is not full waits until the last is acknowledged.
        if self.paced and not self._is_urgent:
            most_in_flight = WINDOW if self.outbox.holds_full else 1
            if self._in_flight >= most_in_flight:
                return None
        batch = self.outbox.take()
        if batch is None and self._owed:
            batch = EventBatch()
        if batch is not None:
            batch.handled = self._owed
            self._owed = 0
            self._in_flight += 1
        return batch

    def _count_handled(self, batch: EventBatch) -> None:
        """Counts the acknowledgements in a batch that has arrived, which may let more be sent."""
        if batch.handled:
            self._in_flight = max(self._in_flight - batch.handled, 0)
            if self.outbox.holds_any:
                self._wake()


class GrpcChannel(Channel):
    """A channel over either end of a gRPC call, since a client's call and a server's context read and write alike."""

    def __init__(self, call: Any, *, peer_is_service: bool) -> None:
        super().__init__()
        self._call = call
        self._codec = Codec(peer_is_service=peer_is_service)
        self._ready = asyncio.Event()  # there may be something to write
        self._idle = asyncio.Event()  # all that may be sent has been written

    async def run(self, receive: Receiver) -> str:
        tasks: list[asyncio.Future[Any]] = [
            asyncio.create_task(self._read(receive)),
            asyncio.create_task(self._write()),
        ]
        try:
            done, _ = await asyncio.wait([*tasks, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            return str(done.pop().result())
        finally:
            self.stop(CLOSED)
            self._idle.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def flush(self) -> None:
        self.paced = False
        self._wake()
        if not self._stopped.done():
            await self._idle.wait()

    def _wake(self) -> None:
        if not self._stopped.done():
            self._idle.clear()
            self._ready.set()

    async def _read(self, receive: Receiver) -> str:
        while True:
            try:
                data = await self._call.read()
            except grpc.aio.AioRpcError as error:
                return explain(error)
            if not isinstance(data, bytes):
                return CLOSED
            try:
                batch = self._codec.decode(data)
            except (DecodeError, ValueError):
                return "it sent something that is not a batch of frames"
            self._count_handled(batch)
            if waiting := receive(batch):
                await waiting
            else:
                await asyncio.sleep(0)  # so that the answers are written before the next read

    async def _write(self) -> str:
        while True:
            while batch := self._next_batch():
                try:
                    await self._call.write(self._codec.encode(batch))
                except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
                    await asyncio.sleep(1)  # a read is about to fail too, and it knows why
                    return CLOSED
            self._idle.set()
            self._ready.clear()
            await self._ready.wait()


class Pipe(Channel):
    """A channel between two parts of one event loop. Its events are never serialised."""

    def __init__(self) -> None:
        super().__init__()
        self._peer = self
        self._receive: Receiver | None = None
        self._pause: asyncio.Future[object] | None = None  # what this end's receiver has asked to wait for
        self._is_due = False  # a delivery is scheduled

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        """Returns the two ends of a new pipe."""
        one = cls()
        other = cls()
        one._peer = other
        other._peer = one
        return one, other

    async def run(self, receive: Receiver) -> str:
        self._receive = receive
        self._peer._wake()
        try:
            return await self._stopped
        finally:
            self.close()

    def close(self) -> None:
        """Stops receiving, and ends the stream for the other end."""
        self._receive = None
        self._peer.stop(CLOSED)
        if self._pause:
            self._pause.cancel()

    async def flush(self) -> None:
        self.paced = False
        self.deliver(despite_pause=True)

    def deliver(self, *, despite_pause: bool = False) -> None:
        """Hands the other end the batches that are ready. An error of its receiver ends that end's `run`."""
        self._is_due = False
        peer = self._peer
        try:
            while peer._receive and (despite_pause or not peer._pause):
                batch = self._next_batch()
                if batch is None:
                    break
                peer._count_handled(batch)
                waiting = peer._receive(batch)
                if waiting is not None:
                    peer._pause = asyncio.ensure_future(waiting)
                    peer._pause.add_done_callback(self._resume)
        except Exception as error:
            if peer._stopped.done():
                raise
            peer._stopped.set_exception(error)

    def _resume(self, _: object) -> None:
        self._peer._pause = None
        self._wake()

    def _wake(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self.deliver)
