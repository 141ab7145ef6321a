"""Makes and answers gRPC calls as Cogment's peers expect them: one call for each trial and participant."""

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

PACKAGE = "cogmentAPI"  # the protobuf package that Cogment's methods have on the wire
_MOST_QUEUED_BYTES = 2**28
_BYTES_PER_MESSAGE = 256  # counted on top of a queued message's size, so that empty messages count too
_MISTAKES = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.NOT_FOUND, grpc.StatusCode.UNAUTHENTICATED)
_PARTING_SECONDS = 600  # hanging up cancels the user's code at the other end, which may still be saving its work
_PING_SECONDS = 310  # the SDK's servers drop a connection that pings more often than every five minutes


def dial(address: str, security: Security) -> grpc.aio.Channel:
    """Opens a channel to a Cogment service, which pings no more often than the SDK allows."""
    return open_channel(address, security, ping_seconds=_PING_SECONDS)


def stub(channel: grpc.aio.Channel, service: str, name: str) -> Any:
    """Returns the callable for one method of one of Cogment's gRPC services, on this channel."""
    method = cog.DESCRIPTOR.services_by_name[service].methods_by_name[name]
    make = getattr(channel, shape_of(method))
    return make(f"/{PACKAGE}.{service}/{name}", serialise, GetMessageClass(method.output_type).FromString)


@contextlib.asynccontextmanager
async def connected(
    service: str, what: str, endpoint: str, security: Security, seconds: float
) -> AsyncIterator[Callable[..., Any]]:
    """Connects to a service, and yields the function `call(method, request, headers, timeout)`.

    A failure of gRPC within the block is raised as one of Trialyard's errors.

    Args:
        service: The name of the gRPC service, such as "DirectorySP".
        what: The service's name in error messages.
        endpoint: Where it listens, as grpc://HOST:PORT.
        security: The credentials to dial it with.
        seconds: How long to wait for a service that is still starting. It is also each call's default timeout.
    """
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
    """Returns whether a text can be the value of a gRPC header."""
    return text.isascii() and text.isprintable()


class Tasks:
    """A set of background tasks, which can be awaited or cancelled together. A task's failure is logged."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Starts a task, and holds it until it is done."""
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._forget)
        return task

    async def wait(self, seconds: float | None = None) -> None:
        """Waits until no task is left, including any that start meanwhile, but for at most `seconds`."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self._running:
                    await asyncio.wait(self._running)

    async def cancel(self) -> None:
        """Cancels all the tasks, and waits until they have ended."""
        for task in self._running:
            task.cancel()
        await self.wait()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        if not task.cancelled() and task.exception():
            log.error("An internal error in a Cogment link", exc_info=task.exception())


class ParticipantStream:
    """A two-way call, from either end. Sending never waits: messages are queued, and written by a task."""

    def __init__(self) -> None:
        self.closed = False
        self._unsent: deque[tuple[Message, int]] = deque()
        self._unsent_bytes = 0
        self._news = asyncio.Event()  # wakes the writing task
        self._overflow: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def send(self, message: Message) -> None:
        """Queues a message, unless the stream is closed. If the queue grows too large, the call is broken off."""
        if self.closed:
            return
        size = message.ByteSize() + _BYTES_PER_MESSAGE
        self._unsent.append((message, size))
        self._unsent_bytes += size
        self._news.set()
        if self._unsent_bytes > _MOST_QUEUED_BYTES:
            self.closed = True
            self._overflow.set_result(None)

    def close(self) -> None:
        """Closes this end for further messages. The messages that are queued still go out."""
        self.closed = True
        self._news.set()

    async def dial(self, method: Any, metadata: Sequence[tuple[str, str]], on_output: Callable[[Any], None]) -> None:
        """Makes the call as a client, and passes each message that arrives to `on_output`.

        It returns when the other end finishes the call, and raises AioRpcError or StreamLostError if the call breaks.
        """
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
        """Serves the call as a server, and passes each message that arrives to `on_output`.

        It returns once this end is closed. `on_silence` is called when the other end has finished sending.
        """

        async def read() -> None:
            await _read(context, on_output)
            on_silence()
            await asyncio.Future()  # for ever, since this end may still have something to send

        await self._until_first(read(), self._write(context))

    async def _until_first(self, *work: Coroutine[Any, Any, None]) -> None:
        """Runs the coroutines until one ends or the queue overflows. Then it closes the stream, and cancels them."""
        tasks = [asyncio.create_task(coroutine) for coroutine in work]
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
        """Writes the queued messages to the call, until the stream is closed and the queue is empty."""
        while self._unsent or not self.closed:
            if self._unsent:
                message, size = self._unsent.popleft()
                self._unsent_bytes -= size
                await call.write(message)
            else:
                self._news.clear()
                await self._news.wait()


async def _read(call: Any, on_output: Callable[[Any], None]) -> None:
    """Passes each message of a call to `on_output`, until the other end has finished sending."""
    while True:
        message = await call.read()
        if not isinstance(message, Message):  # it is gRPC's EOF
            return
        on_output(message)
