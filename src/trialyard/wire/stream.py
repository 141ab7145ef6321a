"""A two-way stream of batches, and the loop that works one."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

import grpc
from google.protobuf.message import DecodeError

from trialyard.core.rows import Row
from trialyard.errors import Error
from trialyard.wire.outbox import Outbox
from trialyard.wire.parcel import Parcel, decode, encode
from trialyard.wire.vigil import Vigil

MOST_QUEUED_BYTES = 2**31
WINDOW = 2
ANOTHER_KIND = "what listens there is another kind of gRPC server"


class StreamLostError(Error):
    """The other end is gone, or cannot be understood."""


class Stream(Protocol):
    async def read(self) -> Parcel: ...
    async def write(self, parcel: Parcel) -> None: ...


class GrpcStream:
    """Either end of a gRPC call: a client's call and a server's context read and write alike."""

    def __init__(self, call: Any) -> None:
        self._call = call

    async def read(self) -> Parcel:
        try:
            data = await self._call.read()
        except grpc.aio.AioRpcError as error:
            raise StreamLostError(explain(error)) from None
        if not isinstance(data, bytes):
            raise StreamLostError("the connection was closed")
        try:
            return decode(data)
        except (DecodeError, ValueError):
            raise StreamLostError("it sent something that is not a batch of frames") from None

    async def write(self, parcel: Parcel) -> None:
        try:
            await self._call.write(encode(parcel))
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
        self._inbox: asyncio.Queue[Parcel | None] = asyncio.Queue(2)
        self.pump: Pump | None = None
        self._closed = False
        self.peer = self

    @classmethod
    def pair(cls) -> tuple["Pipe", "Pipe"]:
        one, other = cls(), cls()
        one.peer, other.peer = other, one
        return one, other

    async def read(self) -> Parcel:
        parcel = None if self._closed and self._inbox.empty() else await self._inbox.get()
        if parcel is None:
            raise StreamLostError("the connection was closed")
        return parcel

    async def write(self, parcel: Parcel) -> None:
        if not self._closed:
            await self.peer._inbox.put(parcel)

    def close(self) -> None:
        """Each end can still read what was written to it."""
        for end in (self, self.peer):
            end._closed = True
            if end._inbox.empty():
                end._inbox.put_nowait(None)


class Pump:
    """Writes what is in `outbox` whenever the stream is free, and hands over what it reads."""

    def __init__(self, stream: Stream) -> None:
        self.outbox = Outbox(self._wake)
        self.paced = False
        """The other end acknowledges, so at most WINDOW batches are in flight."""
        self.take_rows: Callable[[Parcel], Sequence[Row]] | None = None
        """For the other end of a pipe: takes what it can without the loop's help, and returns the rest."""
        self.vigil: Vigil | None = None
        self.written = self.taken = 0  # parcels that hold something
        self._in_flight = 0
        self._owed = 0
        self._stream = stream
        self._ready = asyncio.Event()
        self._idle = asyncio.Event()
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._stopped: asyncio.Future[str] = self._loop.create_future()
        self._is_awake = True
        if isinstance(stream, Pipe):
            stream.pump = self

    async def run(self, receive: Callable[[Parcel], Awaitable[None]]) -> str:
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
            self.take_rows = None
            self._idle.set()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def stop(self, why: str) -> None:
        if not self._stopped.done():
            self._stopped.set_result(why)

    def acknowledge(self) -> None:
        self._owed += 1
        self._wake()

    async def flushed(self) -> None:
        self.paced = False
        self._ready.set()
        await self._idle.wait()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._idle.clear()
            if threading.get_ident() == self._thread:
                self._ready.set()
            else:
                self._loop.call_soon_threadsafe(self._ready.set)
        if self.outbox.queued_bytes > MOST_QUEUED_BYTES:
            why = f"it stopped reading, and the limit of {MOST_QUEUED_BYTES // 2**30} GiB was queued for it"
            self._loop.call_soon_threadsafe(self.stop, why)

    async def _read(self, receive: Callable[[Parcel], Awaitable[None]]) -> None:
        while True:
            parcel = await self._stream.read()
            if self.vigil:
                self.vigil.answered()
            if parcel.handled:
                if self.outbox.holds_any:
                    self._ready.set()
                self._in_flight = max(self._in_flight - parcel.handled, 0)
            await receive(parcel)
            self.taken += bool(parcel.size)
            await asyncio.sleep(0)  # so that the answers are on their way before the next read is set up

    async def _write(self) -> None:
        while True:
            # A parcel that is not full waits for the one before, and fills meanwhile.
            while not self.paced or self._in_flight < (WINDOW if self.outbox.holds_full else 1):
                parcel = self.outbox.take()
                if parcel is not None:
                    self.written += 1
                elif not self._owed:
                    self._idle.set()
                    break
                else:
                    parcel = Parcel(None)
                parcel.handled, self._owed = self._owed, 0
                self._in_flight += 1
                if self.vigil:
                    self.vigil.sent(parcel.size)
                await self._stream.write(parcel)
            self._is_awake = False
            self._ready.clear()
            await self._ready.wait()
