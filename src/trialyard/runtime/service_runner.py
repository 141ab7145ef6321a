"""Assembles a service from its parts. It listens on a port, dials in to an orchestrator, or both."""

import asyncio
import contextlib
import inspect
import logging
import os
import socket
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack
from typing import Self

from trialyard import pb
from trialyard._util.loops import Supervised, first_of
from trialyard.errors import AccessError, InputError, UnreachableError, describe
from trialyard.runtime.resuming.fingerprints import version_of
from trialyard.service.declared_game import is_declared_game, spec_of_game
from trialyard.service.executor import Executor, ThreadExecutor
from trialyard.service.implementation import Factory, Implementation
from trialyard.service.stream import ServiceContext, ServiceStream
from trialyard.spec.spec import CompiledSpec, compiled
from trialyard.wire.api import SERVICE, Api, RemoteApi, StreamHandler, put_weights_handler, stream_handler
from trialyard.wire.channel import Channel
from trialyard.wire.security import Security, admit, check_exposure
from trialyard.wire.transport import LOOPBACK, check_port_free, start_server

log = logging.getLogger("trialyard.service")

_CLOSE_SECONDS = 10.0
_HANG_SECONDS = 0.5  # a shorter stall may be only a busy machine
_REDIAL_SECONDS = 0.5


class ServiceRunner:
    """Runs a service while its `async with` block runs. `ty.Service` wraps it, and explains the arguments.

    Attributes:
        hello: the frame with which it introduces itself on each stream.
        attached: an event that is set while it is dialled in.
        attached_as: the endpoint that the orchestrator gave it when it last dialled in.
        draining: whether it refuses new streams, and has stopped dialling in.
        inline_executor: an executor to use in place of a thread of its own. Set it before the block begins.
    """

    def __init__(
        self,
        spec: CompiledSpec | None = None,
        *,
        environments: Mapping[str, Factory] | None = None,
        actors: Mapping[str, Factory] | None = None,
        port: int | None = None,
        host: str = LOOPBACK,
        orchestrator: str | None = None,
        name: str | None = None,
        security: Security | None = None,
        max_seats: int | None = None,
    ) -> None:
        if max_seats is not None and not (type(max_seats) is int and 1 <= max_seats < 2**32):
            raise InputError(f"max_seats is a whole number of 1 or more, not {max_seats!r}")
        self._security = security or Security.from_environment()
        self.port = port
        self.host = host
        self.orchestrator = orchestrator
        self.hello = pb.Hello(
            name=name or f"{socket.gethostname()}/{os.getpid()}",
            identity=os.urandom(16),
            columns=True,
            compact=True,
            reports_stalls=True,
            max_seats=max_seats,
        )
        self.environments = {
            key: Implementation(key, factory, spec or _own_spec(factory), is_environment=True)
            for key, factory in (environments or {}).items()
        }
        self.actors = {
            key: Implementation(key, factory, spec, is_environment=False) for key, factory in (actors or {}).items()
        }
        self._streams: dict[ServiceStream, asyncio.Event] = {}  # each with an event that is set when it has ended
        self._attachments: list[asyncio.Task[object]] = []  # the tasks that run the streams which it has dialled
        self._api: Api | None = None
        self._redialling: Supervised | None = None
        self.attached = asyncio.Event()
        self.attached_as = ""
        self.draining = False
        self.inline_executor: Executor | None = None

    async def __aenter__(self) -> Self:
        if not (self.environments or self.actors):
            raise InputError("there is nothing to serve: give environments or actors")
        if self.port is not None:
            check_exposure(self._security, self.host)
            check_port_free(self.host, self.port)
        async with AsyncExitStack() as stack:
            self.executor = self.inline_executor or ThreadExecutor()
            # An inline executor handles each batch as it comes, and so needs no flow control.
            self.hello.acknowledges = not self.executor.is_inline
            stack.push_async_callback(self.executor.stop)
            self.hello.environments.extend(
                [await self.executor.call(entry.announce) for entry in self.environments.values()]
            )
            self.hello.actors.extend([await self.executor.call(entry.announce) for entry in self.actors.values()])
            self._announce_versions()
            self._context = ServiceContext(self.executor, self.environments, self.actors)
            stack.push_async_callback(self._close_instances)
            if self.port is not None:
                handlers = {
                    "Run": stream_handler(self._admit, peer_is_service=False),
                    "PutWeights": put_weights_handler(self._take_weights),
                }
                server, self.port = await start_server(
                    SERVICE, handlers, host=self.host, port=self.port, security=self._security
                )
                stack.push_async_callback(server.stop, 0.2)
            if self.orchestrator is not None:
                api = RemoteApi(self.orchestrator, self._security, is_service=True)
                stack.push_async_callback(api.close)
                # A wrong token is raised now. An orchestrator that is not there yet is worth waiting for.
                with contextlib.suppress(UnreachableError):
                    await api.reach()
            stack.push_async_callback(self._disconnect)
            if self.orchestrator is not None:
                await self.keep_attached(api)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def drain(self) -> None:
        """Stops taking new trials, and waits until the running ones are over."""
        self.draining = True
        for stream in self._streams:
            stream.on_io_drain()
        for stream, ended in list(self._streams.items()):
            while not ended.is_set():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), _REDIAL_SECONDS)
                if self.executor.stalled_for and await self._is_idle(stream):
                    stream.channel.stop("it has no trials left")

    def _announce_versions(self) -> None:
        """Adds each implementation's version to the Hello, so that a resumed run can tell whether it has changed."""
        if self.hello.private:  # the client that hosts it has the code at hand, and compares that
            return
        for announced in self.hello.environments:
            announced.version = version_of(self.environments[announced.name].factory)
        for announced in self.hello.actors:
            announced.version = version_of(self.actors[announced.name].factory)

    def _admit(self, context: object) -> StreamHandler:
        """Returns the handler for a caller's stream, or raises AccessError if the caller has no right to one."""
        if admit(self._security, context):
            raise AccessError("a ticket is no service's token")
        return self.serve_stream

    async def _take_weights(self, chunks: AsyncIterator[pb.WeightsChunk], context: object) -> None:
        """Passes the chunks of a PutWeights call to the stream that has asked for those weights."""
        self._admit(context)
        request_id = (await anext(chunks, pb.WeightsChunk())).request
        for stream in self._streams:
            if stream.weights_source.expects(request_id):
                return await stream.weights_source.take(request_id, chunks)
        raise InputError("this service has not asked for these weights")

    async def _is_idle(self, stream: ServiceStream) -> bool:
        """Returns whether the orchestrator has no trials left on a stream, by asking it for the service's load.

        This is for a stalled service, which cannot read the Drain frame that would say so.
        """
        if self._api is None or not stream.endpoint.done():
            return False
        try:
            listed = await self._api.call("ListServices", pb.ListServicesRequest())
        except UnreachableError:
            return True
        return any(entry.endpoint == stream.endpoint.result() and not entry.load for entry in listed.services)

    async def keep_attached(self, api: Api) -> None:
        """Dials in now, and again whenever the connection is lost. Returns after the first try, even if that fails."""
        self._api = api
        tried = asyncio.Event()

        async def stay_attached() -> None:
            await self._stay_attached(api, tried)

        self._redialling = Supervised(stay_attached)
        await tried.wait()

    async def _attach(self, api: Api) -> tuple[str, asyncio.Task[str]]:
        """Dials in once, or raises UnreachableError.

        Returns the endpoint that the service is given, and the task that runs the stream and returns why it ended.
        """
        opened: asyncio.Future[ServiceStream] = asyncio.get_running_loop().create_future()
        task = asyncio.create_task(api.attach(lambda channel: self.serve_stream(channel, opened, api)))
        self._attachments = [earlier for earlier in self._attachments if not earlier.done()]
        self._attachments.append(task)
        await first_of(opened, task)
        if opened.done():
            endpoint = opened.result().endpoint  # it comes with the orchestrator's Welcome
            await first_of(endpoint, task)
            if endpoint.done():
                return endpoint.result(), task
        raise UnreachableError(task.result())

    async def _stay_attached(self, api: Api, tried: asyncio.Event) -> None:
        """Dials in again and again until the service drains, and warns once for each outage. Each try sets `tried`."""
        has_warned = False
        where = f" at {self.orchestrator}" if self.orchestrator else ""
        while not self.draining:
            try:
                self.attached_as, task = await self._attach(api)
                self.attached.set()
                tried.set()
                level = logging.DEBUG if self.hello.private else logging.INFO
                log.log(level, "Dialled in to the orchestrator%s", where)
                why = await asyncio.shield(task)
                has_warned = False
            except UnreachableError as error:
                why = str(error)
            self.attached.clear()
            if not (has_warned or self.draining or self.hello.private):
                log.warning("No connection to the orchestrator%s (%s). Trying until there is one", where, why)
            has_warned = True
            tried.set()
            await asyncio.sleep(_REDIAL_SECONDS)

    async def serve_stream(
        self, channel: Channel, opened: asyncio.Future[ServiceStream] | None = None, api: Api | None = None
    ) -> str:
        """Serves one stream until it ends, and returns why it ended.

        If the service has dialled in, `opened` is given the stream as soon as it exists, and `api` is the API of the
        orchestrator at the other end.
        """
        if self.draining:
            return "the service is stopping"
        stream = ServiceStream(channel, self._context, api)
        self._streams[stream] = asyncio.Event()
        if opened:
            opened.set_result(stream)
        try:
            return await stream.run(self.hello)
        finally:
            self._streams.pop(stream).set()

    async def _disconnect(self) -> None:
        """Ends every stream, and stops dialling in."""
        self.draining = True
        for stream, ended in list(self._streams.items()):
            stream.channel.stop("the service stopped")
            await ended.wait()
        if self._redialling:
            await self._redialling.cancel()
        for task in self._attachments:
            task.cancel()
        await asyncio.gather(*self._attachments, return_exceptions=True)

    async def _close_instances(self) -> None:
        """Waits for the instances to close, and then closes the kept environments and the actors that seats share.

        It gives up on the user's code after `_CLOSE_SECONDS`, or at once if that code was already hanging.
        """

        async def close() -> None:
            while self._context.unclosed:
                await asyncio.sleep(0.002)
            for entry in self.environments.values():
                entry.kept.close()
            for entry in self.actors.values():
                if entry.shared is None:
                    continue
                try:
                    closing = entry.shared.close()
                    if inspect.isawaitable(closing):
                        await closing
                except Exception as error:
                    log.exception("'%s' failed to close: %s", entry.name, describe(error))

        closed = asyncio.wrap_future(asyncio.run_coroutine_threadsafe(close(), self.executor.loop))
        began = time.monotonic()
        while not closed.done():
            waited = time.monotonic() - began
            was_already_hanging = self.executor.stalled_for > max(waited + 0.1, _HANG_SECONDS)
            if waited > _CLOSE_SECONDS or was_already_hanging:
                log.warning("Stopping without waiting for code that has not returned")
                closed.cancel()
                return
            await asyncio.wait([closed], timeout=0.05)


def _own_spec(environment: Factory) -> CompiledSpec:
    """Returns the spec of an environment that was given none. Only a text game has a spec of its own."""
    if not is_declared_game(environment):
        raise InputError("an environment needs a spec, unless it is a ty.TextGame or ty.ToolGame")
    return compiled(spec_of_game(environment))
