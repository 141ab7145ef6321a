"""gRPC as Cogment's peers expect it: a call for each trial and participant."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from typing import Any

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

import trialyard.cogment.api_pb2 as cog
from trialyard.core.params import DIALLED
from trialyard.errors import Error, InputError, UnreachableError
from trialyard.wire.api import shape_of
from trialyard.wire.channel import StreamLostError, explain
from trialyard.wire.security import Security, call_metadata
from trialyard.wire.transport import open_channel, serialise

log = logging.getLogger("trialyard.cogment")

PACKAGE = "cogmentAPI"
_MOST_QUEUED_BYTES = 2**28
_MISTAKES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAUTHENTICATED)
_PARTING_SECONDS = 600  # hanging up cancels the user's code at the other end, which may still be saving its work
_PING_SECONDS = 310  # the SDK's servers drop a connection that pings more often than every five minutes


def dial(address: str, security: Security) -> grpc.aio.Channel:
    return open_channel(address, security, ping_seconds=_PING_SECONDS)


def stub(channel: grpc.aio.Channel, service: str, name: str) -> Any:
    method = cog.DESCRIPTOR.services_by_name[service].methods_by_name[name]
    make = getattr(channel, shape_of(method))
    return make(f"/{PACKAGE}.{service}/{name}", serialise, GetMessageClass(method.output_type).FromString)


@contextlib.asynccontextmanager
async def connected(
    service: str, what: str, endpoint: str, security: Security, seconds: float
) -> AsyncIterator[Callable[..., Any]]:
    """Gives `call(method, request, headers, timeout)`. A service that is still starting gets `seconds`."""
    async with dial(endpoint.removeprefix(DIALLED), security) as channel:

        def call(name: str, request: object, headers: Mapping[str, str] = {}, timeout: float | None = seconds) -> Any:
            return stub(channel, service, name)(
                request, timeout=timeout, metadata=(*headers.items(), *call_metadata(security))
            )

        try:
            await asyncio.wait_for(channel.channel_ready(), seconds)
            yield call
        except TimeoutError:
            raise UnreachableError(f"the {what} at {endpoint} did not answer within {seconds:g} s") from None
        except grpc.aio.AioRpcError as error:
            kind = InputError if error.code() in _MISTAKES else Error
            raise kind(f"the {what} at {endpoint} failed: {explain(error)}") from None


def is_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def wait(self, seconds: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._running:
                    await asyncio.wait(self._running)

    async def cancel(self) -> None:
        for task in self._running:
            task.cancel()
        await self.wait()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():
            log.error("An internal error in a Cogment link", exc_info=task.exception())


class ParticipantStream:
    """One two-way call, from either end. Sending never waits."""

    def __init__(self) -> None:
        self.closed = False
        self._unsent: deque[tuple[Message, int]] = deque()
        self._bytes = 0
        self._news = asyncio.Event()
        self._overflow: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def send(self, message: Message) -> None:
        if self.closed:
            return
        self._unsent.append((message, size := message.ByteSize() + 256))
        self._bytes += size
        self._news.set()
        if self._bytes > _MOST_QUEUED_BYTES:
            self.closed = True
            self._overflow.set_result(None)

    def close(self) -> None:
        """What has been sent still goes out."""
        self.closed = True
        self._news.set()

    async def dial(self, method: Any, metadata: Sequence[tuple[str, str]], on_output: Callable[[Any], None]) -> None:
        """Returns when the other end finishes the call. Raises AioRpcError or StreamLostError if it breaks."""
        call = method(metadata=tuple(metadata))

        async def write() -> None:
            # When a write fails, the read knows why.
            with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError):
                await self._write(call)
                await call.done_writing()
            await asyncio.sleep(_PARTING_SECONDS)

        try:
            await self._until_first(_read(call, on_output), write())
        finally:
            call.cancel()

    async def answer(self, context: Any, on_output: Callable[[Any], None], on_silence: Callable[[], None]) -> None:
        """Returns once this end is closed. `on_silence` is called when the other has finished sending."""

        async def read() -> None:
            await _read(context, on_output)
            on_silence()
            await asyncio.Future()

        await self._until_first(read(), self._write(context))

    async def _until_first(self, *work: Coroutine[Any, Any, None]) -> None:
        tasks = [asyncio.create_task(one) for one in work]
        try:
            done, _ = await asyncio.wait([*tasks, self._overflow], return_when=asyncio.FIRST_COMPLETED)
            if self._overflow in done:
                raise StreamLostError(f"it stopped reading, and {_MOST_QUEUED_BYTES // 2**20} MiB were queued for it")
            for task in done:
                task.result()
        finally:
            self.close()
            self._unsent.clear()
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _write(self, call: Any) -> None:
        while self._unsent or not self.closed:
            if self._unsent:
                message, size = self._unsent.popleft()
                self._bytes -= size
                await call.write(message)
            else:
                self._news.clear()
                await self._news.wait()


async def _read(call: Any, on_output: Callable[[Any], None]) -> None:
    while isinstance(message := await call.read(), Message):
        on_output(message)
