"""Starts an orchestrator with no port and the host of its services: on the client's thread, or on one of their own."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from trialyard import pb
from trialyard._util.loops import LoopThread
from trialyard.client.session import Factories, Hosting, Lease
from trialyard.runtime.hosting import LocalServices
from trialyard.runtime.orchestrator import Orchestrator, api_in_process
from trialyard.spec.participants import Participant, ParticipantParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import Calls

Result = TypeVar("Result")
Parts = tuple[Calls, Hosting]


@asynccontextmanager
async def embedded_parts(orchestrator: Orchestrator, *, inline: bool) -> AsyncIterator[Parts]:
    async with AsyncExitStack() as services_last, orchestrator:
        api = api_in_process(orchestrator)
        services = LocalServices(api, inline=inline)
        services_last.push_async_callback(services.close)
        try:
            yield api, services
        finally:
            services.stop_redialling()


@asynccontextmanager
async def on_own_thread(parts: AbstractAsyncContextManager[Parts]) -> AsyncIterator[Parts]:
    thread = LoopThread("trialyard-inline")
    loop = thread.loop
    try:
        proxy = _Proxy(loop, *await _run_on(loop, parts.__aenter__()))
        try:
            yield proxy, proxy
        finally:
            await _run_on(loop, parts.__aexit__(None, None, None))
            proxy.is_closed = True
    finally:
        thread.stop()


async def _run_on(loop: asyncio.AbstractEventLoop, work: Awaitable[Result]) -> Result:
    async def run() -> Result:
        return await work

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))


class _Proxy:
    def __init__(self, loop: asyncio.AbstractEventLoop, calls: Calls, hosting: Hosting) -> None:
        self._loop = loop
        self._calls = calls
        self._hosting = hosting
        self.is_closed = False

    async def call(self, method: str, request: Any) -> Any:
        return await self._run(self._calls.call(method, request))

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        replies, turn = self._calls.stream(method, request), asyncio.Lock()

        async def step(*, is_last: bool) -> Any:
            async with turn:  # a step that was cancelled from here may still be running there
                return await replies.aclose() if is_last else await anext(replies, None)

        try:
            while (reply := await self._run(step(is_last=False))) is not None:
                yield reply
        finally:
            if not self.is_closed:
                await self._run(step(is_last=True))

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        return await self._run(self._calls.upload(method, requests))

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> Lease:
        lease = await self._run(self._hosting.host(participant, spec))

        def release() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has closed, and all services with it
                self._loop.call_soon_threadsafe(lease.release)

        return lease._replace(release=release)

    async def find(self, participant: Participant, recorded: pb.ParticipantParams, *, trusted: bool) -> Participant:
        return await self._run(self._hosting.find(participant, recorded, trusted=trusted))

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        await self._run(self._hosting.serve(spec, environments, actors))

    async def _run(self, work: Awaitable[Result]) -> Result:
        # Once it has stopped, the orchestrator's own refusal is raised on this thread.
        return await (work if self.is_closed else _run_on(self._loop, work))
