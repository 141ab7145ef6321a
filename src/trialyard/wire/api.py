"""The orchestrator's API as Python calls, and its translation to and from gRPC.

An embedded client calls the orchestrator's own `Api`; a remote one calls `RemoteApi`.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Protocol

import grpc
from google.protobuf.message_factory import GetMessageClass

from trialyard import pb
from trialyard.errors import (
    AccessError,
    ContractError,
    DamagedTrialError,
    Error,
    InputError,
    LimitError,
    NotFoundError,
    StoreError,
    UnreachableError,
)
from trialyard.v1 import orchestrator_pb2
from trialyard.wire import versions
from trialyard.wire.channel import Channel, GrpcChannel, explain
from trialyard.wire.security import Security, call_metadata
from trialyard.wire.status_text import status_text
from trialyard.wire.transport import open_channel, serialise

ORCHESTRATOR = orchestrator_pb2.DESCRIPTOR.services_by_name["Orchestrator"]
SERVICE = "trialyard.v1.Service"
_ATTACH = f"/{ORCHESTRATOR.full_name}/Attach"
CALL_TIMEOUT = 120.0
RECONNECT_SECONDS = 10.0
# These are not tried again after a lost connection. ListServices is harmless, but is how the connection is probed.
_UNSAFE_TO_REPEAT = ("GiveFeedback", "JoinTrial", "ListServices", "DeleteWeights")
_FLUSH_SECONDS = 0.05

log = logging.getLogger("trialyard.client")

_STRANGER_SECONDS = 2  # for how long the upload of a caller without the token is read before it is refused
# The first match counts, so a subclass stands before its base.
_CODES: dict[type[Error], grpc.StatusCode] = {
    AccessError: grpc.StatusCode.UNAUTHENTICATED,
    LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    ContractError: grpc.StatusCode.FAILED_PRECONDITION,
    DamagedTrialError: grpc.StatusCode.DATA_LOSS,
    StoreError: grpc.StatusCode.INTERNAL,
    UnreachableError: grpc.StatusCode.UNAVAILABLE,
}

StreamHandler = Callable[[Channel], Awaitable[str]]
"""Serves a stream until it ends, and returns the reason."""


class Calls(Protocol):
    """The orchestrator's methods, which go by their names in orchestrator.proto. A refusal raises an `Error`."""

    async def call(self, method: str, request: Any) -> Any:
        """Calls a method that has one request and one reply."""

    def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        """Calls a method that has one request, and yields its replies."""

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        """Calls a method that has many requests and one reply."""


class Api(Calls, Protocol):
    """The orchestrator's methods, and the way for a service to dial in."""

    async def attach(self, handle_stream: StreamHandler) -> str:
        """Opens a stream for a service that dials in, and has `handle_stream` serve it. Returns why it ended."""


def stream_handler(admit: Callable[[Any], StreamHandler], *, peer_is_service: bool) -> Any:
    """Returns the gRPC handler for a two-way stream of batches.

    `admit` looks at the call's context, and returns the function that serves it, or raises AccessError for a stranger.
    """

    async def handle(_: object, context: Any) -> None:
        try:
            handle_stream = admit(context)
        except AccessError as error:
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, str(error))
        # Left to a first write that is cancelled, gRPC sends the headers twice, and the peer never gets a status.
        await context.send_initial_metadata(())
        await handle_stream(GrpcChannel(context, peer_is_service=peer_is_service))

    return grpc.stream_stream_rpc_method_handler(handle)


def put_weights_handler(take: Callable[[AsyncIterator[Any], Any], Awaitable[None]]) -> Any:
    """Returns the gRPC handler for a service's PutWeights. `take` is given the chunks and the call's context."""

    async def handle(chunks: AsyncIterator[Any], context: Any) -> pb.Done:
        await take(chunks, context)
        return pb.Done()

    service = pb.Frame.DESCRIPTOR.file.services_by_name["Service"]
    return method_handler(service.methods_by_name["PutWeights"], handle)


def api_handlers(admit: Callable[[Any], tuple[Calls, StreamHandler]]) -> dict[str, Any]:
    """Returns a gRPC handler for each of the orchestrator's methods, by name.

    `admit` looks at a call's context. It returns the API that this caller may use and the function that serves its
    stream, or raises AccessError.
    """

    def admit_stream(context: Any) -> StreamHandler:
        _, handle_stream = admit(context)
        return handle_stream

    handlers = {"Attach": stream_handler(admit_stream, peer_is_service=True)}
    for method in ORCHESTRATOR.methods:
        if method.name not in handlers:
            handlers[method.name] = _handler(admit, method)
    return handlers


def _handler(admit: Callable[[Any], tuple[Calls, StreamHandler]], method: Any) -> Any:
    """Returns the gRPC handler that passes one method's calls on to the caller's API."""

    async def handle(request: Any, context: Any) -> Any:
        api, _ = admit(context)
        if method.name == "ListServices":
            versions.check_client(context)
        if method.client_streaming:
            return await api.upload(method.name, request)
        if not method.server_streaming:
            return await api.call(method.name, request)
        async with aclosing(api.stream(method.name, request)) as replies:
            async for reply in replies:
                await context.write(reply)
        return None

    return method_handler(method, handle)


def shape_of(method: Any) -> str:
    """Returns gRPC's name for the kind of a method, such as "unary_stream"."""
    requests = "stream" if method.client_streaming else "unary"
    replies = "stream" if method.server_streaming else "unary"
    return f"{requests}_{replies}"


def method_handler(method: Any, handle: Callable[[Any, Any], Awaitable[Any]]) -> Any:
    """Returns a gRPC handler that serves a method's descriptor with `handle`. An `Error` becomes the call's status."""

    async def refusing(request: Any, context: Any) -> Any:
        try:
            return await handle(request, context)
        except Error as error:
            if method.client_streaming and not method.server_streaming:
                await _read_to_end(request, error)
            await refuse(context, error)

    make = getattr(grpc, f"{shape_of(method)}_rpc_method_handler")
    return make(refusing, GetMessageClass(method.input_type).FromString, serialise)


async def _read_to_end(requests: AsyncIterator[Any], refusal: Error) -> None:
    """Reads the rest of an upload that is about to be refused.

    If a write is cut off, gRPC's client may replace the refusal's cause by "Internal error".
    """
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_STRANGER_SECONDS if isinstance(refusal, AccessError) else None):
            async for _ in requests:
                pass


async def refuse(context: Any, error: Error) -> None:
    """Ends a call with an error's message, and the status code that stands for its class."""
    code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), grpc.StatusCode.UNKNOWN)
    await context.abort(code, status_text(str(error)))


class RemoteApi:
    """The API of an orchestrator in another process, over gRPC.

    It survives a restart of the orchestrator: calls are retried, and streams resume where they were.
    """

    def __init__(
        self, address: str, security: Security, patience: float = RECONNECT_SECONDS, *, is_service: bool = False
    ) -> None:
        """Opens a channel to HOST:PORT. `patience` is how many seconds to wait for an orchestrator that is lost.

        `is_service` skips the check of versions: a service follows service.proto, and so works with any orchestrator.
        """
        self._is_service = is_service
        self.patience = patience
        self._address = address
        self._metadata = (*call_metadata(security), versions.HEADER)
        self._channel = open_channel(address, security)
        self._lost_at: float | None = None

    async def reach(self) -> None:
        """Checks the connection, and fails soon and plainly if there is no orchestrator, or it has another version."""
        reply = await self.call("ListServices", pb.ListServicesRequest(), seconds=10)
        if not self._is_service:
            versions.check_orchestrator(self._address, reply)

    async def call(self, method: str, request: Any, seconds: float = CALL_TIMEOUT) -> Any:
        """Calls a method, with `seconds` for each try. A call that is safe to repeat outlasts a lost connection."""
        if method == "StartTrials":  # the client waits for a restart as long as any of its trials would
            self.patience = max([self.patience, *(params.reconnect_timeout for params in request.trials)])
        while True:
            try:
                send = self._channel.unary_unary(*self._signature(method))
                reply = await send(request, timeout=seconds, metadata=self._metadata)
            except grpc.aio.AioRpcError as error:
                if method in _UNSAFE_TO_REPEAT:
                    raise self._translate(error) from None
                await self._await_return(error)
            else:
                self._lost_at = None
                return reply

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        """Yields a method's replies. It keeps changing `request`, so that it can go on after a lost connection."""
        began = False
        while True:
            call = self._channel.unary_stream(*self._signature(method))(request, metadata=self._metadata)
            try:
                async for reply in call:
                    is_repeated_heading = began and method == "ReadRecord" and reply.HasField("params")
                    if not is_repeated_heading:
                        yield reply
                    began = True
                    _advance(request, reply)
                return
            except grpc.aio.AioRpcError as error:
                await self._await_return(error)
            finally:
                call.cancel()

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        """Sends a method's requests, and returns its reply. It is not tried again, since the requests are used up."""
        try:
            call = self._channel.stream_unary(*self._signature(method))(metadata=self._metadata)
            return await _upload(call, requests)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error) from None

    async def attach(self, handle_stream: StreamHandler) -> str:
        return await _serve_stream(self._channel, _ATTACH, handle_stream, self._metadata)

    async def _await_return(self, error: grpc.aio.AioRpcError) -> None:
        """Waits for an orchestrator that is only away. Raises for any other error, or if it is not back in time."""
        problem = self._translate(error)
        if not isinstance(problem, UnreachableError):
            raise problem from None
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return await self.reach()  # if it answers, it is only waiting for its store
        if self._lost_at is None:
            self._lost_at = time.monotonic()
            if self.patience:
                log.warning("Lost the orchestrator at %s. Waiting up to %g s for it", self._address, self.patience)
        give_up = self._lost_at + self.patience
        while time.monotonic() < give_up:
            await asyncio.sleep(0.1)
            with contextlib.suppress(UnreachableError):
                return await self.reach()
        raise problem from None

    async def close(self) -> None:
        # gRPC reports a cancelled call's end a little later, and prints "Event loop is closed" if that is too late.
        # One more call, which may well fail, comes through the same completion queue, after those.
        async with self._channel:
            with contextlib.suppress(grpc.aio.AioRpcError):
                send = self._channel.unary_unary(*self._signature("ListServices"))
                await send(pb.ListServicesRequest(), timeout=_FLUSH_SECONDS, metadata=self._metadata)

    def _signature(self, method: str) -> tuple[str, Any, Any]:
        """Returns a method's path, and the functions that write its requests and read its replies."""
        reply = GetMessageClass(ORCHESTRATOR.methods_by_name[method].output_type)
        return f"/{ORCHESTRATOR.full_name}/{method}", serialise, reply.FromString

    def _translate(self, error: grpc.aio.AioRpcError) -> Error:
        """Returns the Trialyard error that a call's status stands for."""
        for kind, code in _CODES.items():
            if error.code() == code and kind is not UnreachableError:
                return kind(error.details() or "")
        if error.code() == grpc.StatusCode.UNKNOWN:
            return Error(f"the orchestrator at {self._address} failed: {error.details()}")
        return UnreachableError(f"cannot reach the orchestrator at {self._address}: {explain(error)}. Is it running?")


def _advance(request: Any, reply: Any) -> None:
    """Changes a stream's request so that asking again goes on after this reply."""
    if isinstance(request, pb.TrialIds):
        told = {trial.id for trial in reply.trials}
        request.ids[:] = [trial_id for trial_id in request.ids if trial_id not in told]
    elif isinstance(request, pb.TrialFilter):
        request.cursor = reply.cursor
        request.repeats_cursor = False
    elif isinstance(request, pb.ReadWeightsRequest):
        request.offset += len(reply.data)
    elif isinstance(request, pb.WeightsReference):
        request.version = reply.version
    elif isinstance(request, pb.ReadRecordRequest):
        request.after = reply.place


async def _upload(call: Any, requests: AsyncIterator[Any]) -> Any:
    """Writes the requests to a call one by one, and returns its reply.

    Given the iterator itself, gRPC would turn an exception in it into a cancellation.
    """
    try:
        with contextlib.suppress(grpc.aio.AioRpcError, asyncio.InvalidStateError):  # the call's status says why
            async for request in requests:
                await call.write(request)
            await call.done_writing()
        return await call
    finally:
        call.cancel()


async def dial_service(address: str, handle_stream: StreamHandler, security: Security) -> str:
    """Opens the stream to a service that listens at HOST:PORT, and has `handle_stream` serve it.

    Returns why the stream ended.
    """
    channel = open_channel(address, security)
    metadata = call_metadata(security)

    async def put_weights(chunks: AsyncIterator[Any]) -> None:
        try:
            await _upload(channel.stream_unary(f"/{SERVICE}/PutWeights", serialise)(metadata=metadata), chunks)
        except grpc.aio.AioRpcError as error:
            if error.code() == _CODES[StoreError]:  # the service has found the bytes damaged
                raise StoreError(explain(error)) from None
            raise UnreachableError(explain(error)) from None

    async def handle(stream: Channel) -> str:
        stream.put_weights = put_weights
        return await handle_stream(stream)

    try:
        return await _serve_stream(channel, f"/{SERVICE}/Run", handle, metadata)
    finally:
        await asyncio.shield(channel.close())


async def _serve_stream(channel: grpc.aio.Channel, method: str, handle_stream: StreamHandler, metadata: Any) -> str:
    """Calls a two-way streaming method, and has `handle_stream` serve the call until either end stops."""
    call: Any = channel.stream_stream(method)(metadata=metadata)
    try:
        return await handle_stream(GrpcChannel(call, peer_is_service=method != _ATTACH))
    finally:
        call.cancel()
