"""The orchestrator as a whole: in this process, and optionally on a port."""

import asyncio
import dataclasses
import gc
import logging
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

from trialyard._util.logs import show_logs
from trialyard._util.loops import run_server, tune_own_process
from trialyard._util.signals import stop_requests, until_done_or
from trialyard._util.text import Duration, Size
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.extension import Extension, MakeExtension
from trialyard.orchestrator.link import ServiceLink
from trialyard.orchestrator.metrics import serve_metrics
from trialyard.orchestrator.pruning import Pruner, Retention
from trialyard.orchestrator.requests import Requests
from trialyard.orchestrator.tickets import SeatRequests
from trialyard.store.location import TEMPORARY, Location, store_path
from trialyard.store.opening import open_store
from trialyard.wire.api import ORCHESTRATOR, Api, Calls, StreamHandler, api_handlers
from trialyard.wire.security import File, Security, admit, check_exposure
from trialyard.wire.transport import LOOPBACK, check_port_free, join_address, start_server

log = logging.getLogger("trialyard.orchestrator")

DRAIN_SECONDS = 5.0


class Orchestrator:
    """Runs while its `async with` block does. Port 0 takes any free one, and None takes none."""

    def __init__(
        self,
        *,
        port: int | None = 9000,
        host: str = LOOPBACK,
        store: Location = None,
        security: Security | None = None,
        endpoints: File = None,
        metrics_port: int | None = None,
        keep: Duration | None = None,
        max_store: Size | None = None,
    ) -> None:
        self._retention = Retention.read(keep, max_store)
        self.port = port
        self.metrics_port = metrics_port
        self._host = host
        self._store = store_path(store)
        self._security = security or Security.from_environment()
        self._endpoints = Endpoints.load(endpoints, self._security)
        self._make_extension: MakeExtension = _plain_gateway
        self._extension: Extension | None = None
        self._time_source: Callable[[], float] = time.monotonic  # what deadlines are measured by

    async def drain(self) -> None:
        """Takes no new trials, and returns when only those that a restart can resume are left."""
        await self._engine.drain()

    def _for_caller(self, context: object) -> tuple[Calls, StreamHandler]:
        accept = self._engine.registry.accept
        if ticket := admit(self._security, context):
            return SeatRequests(self._api, ticket), partial(accept, private=True)
        return self._api, accept

    @property
    def address(self) -> str:
        return join_address(self._host, self.port or 0)

    async def __aenter__(self) -> Self:
        if self.port is not None:
            check_exposure(self._security, self._host)
            check_port_free(self._host, self.port)
        async with AsyncExitStack() as stack:
            if str(self._store) == TEMPORARY:
                self._store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trialyard-"))) / "trials.db"
            store = stack.enter_context(closing(open_store(self._store)))
            self._engine = engine = Engine(store, self._endpoints, self._time_source, embedded=self.port is None)
            pruner = Pruner(store.upkeep, self._retention)
            self._api = Requests(engine, self._security, pruner)
            engine.registry.add_protocol(self._dial_other)
            stack.push_async_callback(engine.recorder.close)
            stack.push_async_callback(engine.weights.close)
            stack.push_async_callback(pruner.close)
            stack.callback(setattr, self._api, "closed", True)
            stack.push_async_callback(self._api.forwarding.close)
            try:
                await self._api.notice_orphans()
                if self.metrics_port is not None:
                    # The page has no token, so it leaves the machine only when that is said to be all right.
                    host = self._host if self._security.insecure else LOOPBACK
                    self.metrics_port, stop = serve_metrics(engine, host, self.metrics_port)
                    stack.push_async_callback(asyncio.to_thread, stop)
                if self.port is not None:
                    handlers = api_handlers(self._for_caller)
                    others = self._extended().handlers()
                    server, self.port = await start_server(
                        ORCHESTRATOR.full_name, handlers, self._host, self.port, self._security, others
                    )
                    stack.push_async_callback(server.stop, 0.5)
            finally:
                stack.push_async_callback(self._close_extension)
                stack.push_async_callback(engine.registry.close)
                stack.push_async_callback(engine.stop_trials)
            if self.port is not None:
                await stack.enter_async_context(self._extended().serving(self._host, self.port))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _extended(self) -> Extension:
        """Returns the extension, which is made when a port opens or a dial meets another protocol."""
        self._extension = self._extension or self._make_extension(self._engine, self._security)
        return self._extension

    async def _dial_other(self, endpoint: str, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        return await self._extended().dial(endpoint, run_link)

    async def _close_extension(self) -> None:
        extension = self._extension
        self._extension = None
        if extension:
            await extension.close()


def _plain_gateway(engine: Engine, security: Security) -> Extension:
    """Makes the gateway by which every orchestrator works with Cogment's services and clients."""
    from trialyard.cogment.gateway.extension import Gateway

    return Gateway(engine, security)


def api_in_process(orchestrator: Orchestrator) -> Api:
    """For the client of an embedded orchestrator."""
    return orchestrator._api


def store_of(orchestrator: Orchestrator) -> str:
    """Once it runs, also a temporary one has a path."""
    return str(orchestrator._store.absolute())


def engine_of(orchestrator: Orchestrator) -> Engine:
    return orchestrator._engine


def extend(orchestrator: Orchestrator, make: MakeExtension, dialling: Security) -> None:
    """Replaces an orchestrator's extension. `dialling` is for the endpoints that have no credentials of their own."""
    orchestrator._make_extension = make
    orchestrator._endpoints = dataclasses.replace(orchestrator._endpoints, default=dialling)


def orchestrate(*, drain_timeout: float = DRAIN_SECONDS, **options: Any) -> None:
    """Runs an `Orchestrator` until Ctrl-C or SIGTERM, and then drains it until a second one or `drain_timeout`."""
    show_logs()
    run_orchestrator(Orchestrator(**options), drain_timeout)


def run_orchestrator(
    orchestrator: Orchestrator, drain_timeout: float = DRAIN_SECONDS, on_ready: Callable[[], object] = lambda: None
) -> None:
    async def main() -> None:
        with stop_requests() as (stop, insist):
            async with orchestrator:
                log.info("Orchestrator listening on %s, recording to %s", orchestrator.address, orchestrator._store)
                gc.freeze()  # what was loaded at start-up is never searched for cycles again
                on_ready()
                await stop.wait()
                if orchestrator._engine.trials:
                    log.info("Giving the running trials %g s to end. Ask again to stop now", drain_timeout)
                await until_done_or(orchestrator.drain(), insist, drain_timeout)
        log.info("Orchestrator stopped")

    tune_own_process()
    run_server(main())
