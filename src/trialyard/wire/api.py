"""The orchestrator's API as Python calls, and its translation to and from gRPC.

An embedded client calls the orchestrator's own `Api`; a remote one calls `RemoteApi`.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any, Protocol

import grpc
from google.protobuf.message_factory import GetMessageClass

from trialyard import pb
from trialyard.errors import ContractError, Error, InputError, NotFoundError, StoreError, UnreachableError
from trialyard.v1 import orchestrator_pb2
from trialyard.wire.stream import GrpcStream, Stream, explain
from trialyard.wire.transport import open_channel

ORCHESTRATOR = orchestrator_pb2.DESCRIPTOR.services_by_name["Orchestrator"]
SERVICE = "trialyard.v1.Service"
CALL_TIMEOUT = 120.0

_CODES: dict[type[Error], grpc.StatusCode] = {
    NotFoundError: grpc.StatusCode.NOT_FOUND,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    ContractError: grpc.StatusCode.FAILED_PRECONDITION,
    StoreError: grpc.StatusCode.INTERNAL,
    UnreachableError: grpc.StatusCode.UNAVAILABLE,
}

Converse = Callable[[Stream], Awaitable[str]]
"""Works a stream until it ends, and returns why it did."""


class Api(Protocol):
    """Methods go by their names in orchestrator.proto."""

    async def call(self, method: str, request: Any) -> Any: ...

    def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]: ...

    async def attach(self, converse: Converse) -> str:
        """Opens a stream for a service that dials in."""


def stream_handler(converse: Converse) -> Any:
    async def handle(_: object, context: Any) -> None:
        await converse(GrpcStream(context))

    return grpc.stream_stream_rpc_method_handler(handle)


def api_handlers(api: Api, welcome: Converse) -> dict[str, Any]:
    handlers = {"Attach": stream_handler(welcome)}
    for method in ORCHESTRATOR.methods:
        if not method.client_streaming:
            handlers[method.name] = _handler(api, method)
    return handlers


def _handler(api: Api, method: Any) -> Any:
    async def handle(request: Any, context: Any) -> Any:
        try:
            if not method.server_streaming:
                return await api.call(method.name, request)
            async with aclosing(api.stream(method.name, request)) as replies:
                async for reply in replies:
                    await context.write(reply)
        except Error as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), grpc.StatusCode.UNKNOWN)
            await context.abort(code, str(error)[:2000])  # it travels in a header, whose size is limited
        return None

    make = grpc.unary_stream_rpc_method_handler if method.server_streaming else grpc.unary_unary_rpc_method_handler
    return make(handle, GetMessageClass(method.input_type).FromString, _serialise)


def _serialise(message: Any) -> bytes:
    return bytes(message.SerializeToString())


class RemoteApi:
    def __init__(self, address: str) -> None:
        self._address = address
        self._channel = open_channel(address)

    async def reach(self) -> None:
        """Fails soon and plainly if there is no orchestrator."""
        await self.call("ListServices", pb.ListServicesRequest(), seconds=10)

    async def call(self, method: str, request: Any, seconds: float = CALL_TIMEOUT) -> Any:
        try:
            return await self._channel.unary_unary(*self._signature(method))(request, timeout=seconds)
        except grpc.aio.AioRpcError as error:
            raise self._translate(error) from None

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        call = self._channel.unary_stream(*self._signature(method))(request)
        try:
            async for reply in call:
                yield reply
        except grpc.aio.AioRpcError as error:
            raise self._translate(error) from None
        finally:
            call.cancel()

    async def attach(self, converse: Converse) -> str:
        return await _converse(self._channel, f"/{ORCHESTRATOR.full_name}/Attach", converse)

    async def close(self) -> None:
        await self._channel.close()

    def _signature(self, method: str) -> tuple[str, Any, Any]:
        reply = GetMessageClass(ORCHESTRATOR.methods_by_name[method].output_type)
        return f"/{ORCHESTRATOR.full_name}/{method}", _serialise, reply.FromString

    def _translate(self, error: grpc.aio.AioRpcError) -> Error:
        for kind, code in _CODES.items():
            if error.code() == code and kind is not UnreachableError:
                return kind(error.details() or "")
        if error.code() in (grpc.StatusCode.UNKNOWN, grpc.StatusCode.RESOURCE_EXHAUSTED):
            return Error(f"the orchestrator at {self._address} failed: {error.details()}")
        return UnreachableError(f"cannot reach the orchestrator at {self._address}: {explain(error)}. Is it running?")


async def dial_service(address: str, converse: Converse) -> str:
    channel = open_channel(address)
    try:
        return await _converse(channel, f"/{SERVICE}/Run", converse)
    finally:
        await asyncio.shield(channel.close())


async def _converse(channel: grpc.aio.Channel, method: str, converse: Converse) -> str:
    call: Any = channel.stream_stream(method)()
    try:
        return await converse(GrpcStream(call))
    finally:
        call.cancel()
