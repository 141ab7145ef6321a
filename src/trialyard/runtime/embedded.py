"""Runs the parts of an embedded client: an orchestrator with no port, and the host of the client's own services.

`embedded_parts` runs them on the caller's event loop. An inline client wraps that in `on_own_thread`, so that the
orchestrator and the user's code share a thread that is not the client's.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any, TypeVar

from trialyard import pb
from trialyard._util.loops import LoopThread, is_running_here
from trialyard.client.session import Factories, Hosting, Lease
from trialyard.runtime.hosting import LocalServices
from trialyard.runtime.orchestrator import Orchestrator, api_in_process
from trialyard.spec.participants import Participant, ParticipantParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import Calls

Result = TypeVar("Result")
Parts = tuple[Calls, Hosting]
"""The two things that a `ClientSession` works with: an orchestrator's API, and the host of local services."""


@asynccontextmanager
async def embedded_parts(orchestrator: Orchestrator, *, inline: bool) -> AsyncIterator[Parts]:
    """Runs an orchestrator and a host of services on this event loop. With `inline`, the user's code runs there too."""
    # The services close after the orchestrator, so that their trials end as interrupted and not as unreachable.
    async with AsyncExitStack() as closed_last, orchestrator:
        api = api_in_process(orchestrator)
        services = LocalServices(api, inline=inline)
        closed_last.push_async_callback(services.close)
        try:
            yield api, services
        finally:
            services.stop_redialling()


# Running the parts on another thread


@asynccontextmanager
async def on_own_thread(parts: AbstractAsyncContextManager[Parts]) -> AsyncIterator[Parts]:
    """Runs the parts on a new thread, and yields proxies through which this thread can call them."""
    thread = LoopThread("trialyard-inline")
    loop = thread.loop
    try:
        calls, hosting = await _run_on(loop, parts.__aenter__())
        proxy = _Proxy(loop, calls, hosting)
        try:
            yield proxy, proxy
        finally:
            await _run_on(loop, parts.__aexit__(None, None, None))
            proxy.is_closed = True
    finally:
        thread.stop()


def is_inline_code_of(api: Calls) -> bool:
    """Returns whether the caller runs on the thread of this inline client, and so could never get its answer."""
    return isinstance(api, _Proxy) and is_running_here(api._loop)


class _Proxy:
    """Stands in for both `Calls` and `Hosting`, and runs each of their methods on the event loop that owns them."""

    def __init__(self, loop: asyncio.AbstractEventLoop, calls: Calls, hosting: Hosting) -> None:
        self._loop = loop
        self._calls = calls
        self._hosting = hosting
        self.is_closed = False

    # Calls

    async def call(self, method: str, request: Any) -> Any:
        return await self._run(self._calls.call(method, request))

    async def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        replies = self._calls.stream(method, request)
        # A read that was cancelled on this thread may still be running on the other, and closing must wait for it.
        in_use = asyncio.Lock()

        async def read() -> Any:
            async with in_use:
                return await anext(replies, None)

        async def close() -> None:
            async with in_use:
                await replies.aclose()

        try:
            while (reply := await self._run(read())) is not None:
                yield reply
        finally:
            if not self.is_closed:
                await self._run(close())

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        return await self._run(self._calls.upload(method, requests))

    # Hosting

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
        if self.is_closed:  # the other thread has stopped, so the orchestrator raises its refusal on this one
            return await work
        return await _run_on(self._loop, work)


async def _run_on(loop: asyncio.AbstractEventLoop, work: Awaitable[Result]) -> Result:
    """Awaits `work` on another thread's event loop, and returns its result."""

    async def run() -> Result:
        return await work

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), loop))
