"""One end of a two-way stream of batches, with its outbox and flow control: over gRPC, or inside one event loop."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError

from trialyard._util.shared_loop import SharedLoop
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
    """The other end is gone, or cannot be understood."""


def explain(error: grpc.aio.AioRpcError) -> str:
    """gRPC's account of a failure, without its wrapping."""
    details = error.details() or error.code().name.lower()
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ANOTHER_KIND
    return "nothing is listening there" if "Connection refused" in details else details


class Channel(ABC):
    """Sends what is in `outbox` whenever the stream is free. It belongs to the event loop that made it."""

    def __init__(self) -> None:
        self.outbox = Outbox(self._on_new_batch)
        self.paced = False
        """The other end acknowledges, so at most WINDOW batches are in flight."""
        self.put_weights: Upload | None = None
        """For a service that was dialled: calls its PutWeights."""
        self._in_flight = self._owed = 0
        self._is_urgent = False
        self._loop = asyncio.get_running_loop()
        self._stopped: asyncio.Future[str] = self._loop.create_future()

    @abstractmethod
    async def run(self, receive: Receiver) -> str:
        """Returns why the stream ended."""

    @abstractmethod
    async def flush(self) -> None:
        """Sends all that is queued, without waiting for acknowledgements."""

    @abstractmethod
    def _wake(self) -> None:
        """There may be something to send."""

    def stop(self, why: str) -> None:
        if not self._stopped.done():
            self._stopped.set_result(why)

    def send_now(self, event: Event, size: int = 0) -> None:
        """Sends it, and all before it, without waiting for acknowledgements."""
        self._is_urgent = True
        self.outbox.send(event, size)
        self._wake()

    def acknowledge(self) -> None:
        self._owed += 1
        self._wake()

    def _on_new_batch(self) -> None:
        self._wake()
        if self.outbox.queued_bytes > MOST_QUEUED_BYTES:
            self.stop(f"it stopped reading, and the limit of {MOST_QUEUED_BYTES // 2**30} GiB was queued for it")

    def _next_batch(self) -> EventBatch | None:
        self._is_urgent = self._is_urgent and self.outbox.holds_any
        # Flow control keeps batches large: one that is not full waits until the last is acknowledged.
        if self.paced and not self._is_urgent and self._in_flight >= (WINDOW if self.outbox.holds_full else 1):
            return None
        batch = self.outbox.take() or (EventBatch() if self._owed else None)
        if batch is not None:
            batch.handled, self._owed = self._owed, 0
            self._in_flight += 1
        return batch

    def _count_handled(self, batch: EventBatch) -> None:
        if batch.handled:
            self._in_flight = max(self._in_flight - batch.handled, 0)
            if self.outbox.holds_any:
                self._wake()


class GrpcChannel(Channel):
    """Either end of a gRPC call: a client's call and a server's context read and write alike."""

    def __init__(self, call: Any, *, peer_is_service: bool) -> None:
        super().__init__()
        self._call = call
        self._codec = Codec(peer_is_service=peer_is_service)
        self._ready, self._idle = asyncio.Event(), asyncio.Event()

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
            await (receive(batch) or asyncio.sleep(0))  # yields, so that answers are written before the next read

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
    """One end of a stream between two parts of one event loop. Its events are never serialised."""

    def __init__(self) -> None:
        super().__init__()
        self._peer = self
        self._receive: Receiver | None = None
        self._pause: asyncio.Future[object] | None = None
        self._is_due = False
        self._schedule: Any = self._loop.call_next if isinstance(self._loop, SharedLoop) else self._loop.call_soon

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        one, other = cls(), cls()
        one._peer, other._peer = other, one
        return one, other

    async def run(self, receive: Receiver) -> str:
        self._receive = receive
        self._peer._wake()
        try:
            return await self._stopped
        finally:
            self.close()

    def close(self) -> None:
        self._receive = None
        self._peer.stop(CLOSED)
        if self._pause:
            self._pause.cancel()

    async def flush(self) -> None:
        self.paced = False
        self.deliver(despite_pause=True)

    def deliver(self, *, despite_pause: bool = False) -> None:
        """Hands the other end what is ready for it."""
        self._is_due, peer = False, self._peer
        try:
            while peer._receive and (despite_pause or not peer._pause) and (batch := self._next_batch()):
                peer._count_handled(batch)
                if (waiting := peer._receive(batch)) is not None:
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
            self._schedule(self.deliver)
