"""A two-way stream of batches, and the loop that works one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import Error
from trialyard.wire.outbox import Outbox

MOST_QUEUED_BYTES = 2**31
WINDOW = 2
ANOTHER_KIND = "what listens there is another kind of gRPC server"


class StreamLostError(Error):
    """The other end is gone, or cannot be understood."""


class Stream(Protocol):
    last_size: int
    """Of the batch that was last read, where it came as bytes."""

    async def read(self) -> pb.Batch: ...
    async def write(self, batch: pb.Batch) -> None: ...


class GrpcStream:
    """Either end of a gRPC call: a client's call and a server's context read and write alike."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self.last_size = 0

    async def read(self) -> pb.Batch:
        try:
            data = await self._call.read()
        except grpc.aio.AioRpcError as error:
            raise StreamLostError(explain(error)) from None
        if not isinstance(data, bytes):
            raise StreamLostError("the connection was closed")
        self.last_size = len(data)
        try:
            return pb.Batch.FromString(data)
        except DecodeError:
            raise StreamLostError("it sent something that is not a batch of frames") from None

    async def write(self, batch: pb.Batch) -> None:
        try:
            await self._call.write(batch.SerializeToString())
        except (grpc.RpcError, grpc.aio.BaseError, asyncio.InvalidStateError):
            await asyncio.sleep(1)  # a read is about to fail too, and it knows why
            raise StreamLostError("the connection was closed") from None


def explain(error: grpc.aio.AioRpcError) -> str:
    """gRPC's account of a failure, without its wrapping."""
    details = error.details() or error.code().name.lower()
    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
        return ANOTHER_KIND
    return "nothing is listening there" if "Connection refused" in details else details


class Pipe:
    """One end of a stream between two parts of one event loop."""

    def __init__(self) -> None:
        self._inbox: asyncio.Queue[pb.Batch | None] = asyncio.Queue(2)
        self.last_size = 0
        self._closed = False
        self._peer = self

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        one, other = cls(), cls()
        one._peer, other._peer = other, one
        return one, other

    async def read(self) -> pb.Batch:
        batch = None if self._closed and self._inbox.empty() else await self._inbox.get()
        if batch is None:
            raise StreamLostError("the connection was closed")
        return batch

    async def write(self, batch: pb.Batch) -> None:
        if not self._closed:
            await self._peer._inbox.put(batch)

    def close(self) -> None:
        """Each end can still read what was written to it."""
        for end in (self, self._peer):
            end._closed = True
            if end._inbox.empty():
                end._inbox.put_nowait(None)


class Pump:
    """Writes what is in `outbox` whenever the stream is free, and hands over what it reads."""

    def __init__(self, stream: Stream) -> None:
        self.outbox = Outbox(self._wake)
        self.paced = False
        """The other end acknowledges, so at most WINDOW batches are in flight."""
        self._in_flight = 0
        self._owed = 0
        self._stream = stream
        self._ready = asyncio.Event()
        self._idle = asyncio.Event()
        self._stopped: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    async def run(self, receive: Callable[[pb.Batch], Awaitable[None]]) -> str:
        """Returns why the stream ended."""
        tasks: list[asyncio.Future[Any]] = [
            asyncio.create_task(self._read(receive)),
            asyncio.create_task(self._write()),
        ]
        try:
            done, _ = await asyncio.wait([*tasks, self._stopped], return_when=asyncio.FIRST_COMPLETED)
            return str(done.pop().result())
        except StreamLostError as error:
            return str(error)
        finally:
            self._idle.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def stop(self, why: str) -> None:
        if not self._stopped.done():
            self._stopped.set_result(why)

    def acknowledge(self) -> None:
        self._owed += 1
        if self._owed >= WINDOW:
            self._wake()

    async def flushed(self) -> None:
        self.paced = False
        self._ready.set()
        await self._idle.wait()

    def _wake(self) -> None:
        self._ready.set()
        self._idle.clear()
        if self.outbox.queued_bytes > MOST_QUEUED_BYTES:
            self.stop(f"it stopped reading, and the limit of {MOST_QUEUED_BYTES // 2**30} GiB was queued for it")

    async def _read(self, receive: Callable[[pb.Batch], Awaitable[None]]) -> None:
        while True:
            batch = await self._stream.read()
            await receive(batch)
            if batch.handled:
                self._in_flight = max(self._in_flight - batch.handled, 0)
                self._ready.set()

    async def _write(self) -> None:
        while True:
            while not (self.paced and self._in_flight >= WINDOW):
                taken = self.outbox.take()
                if taken is None and self._owed < WINDOW:
                    self._idle.set()
                    break
                batch = taken[0] if taken else pb.Batch()
                batch.handled, self._owed = self._owed, 0
                self._in_flight += 1
                await self._stream.write(batch)
            self._ready.clear()
            await self._ready.wait()
