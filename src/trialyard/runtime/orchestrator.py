"""Assembles an orchestrator from its parts, and runs it within a program or as a process's whole job."""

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
    """An orchestrator within your program, which runs trials and records them while its `async with` block runs.

    Use `ty.orchestrate` for a process that does nothing else, and `ty.embedded` if only this program needs it.

    Args:
        port: the port to listen on; 9000 by default. 0 takes any free port, and None takes no port.
        host: the address to listen on; 127.0.0.1 by default. Beyond loopback, `security` must have a token, mutual TLS
            or `insecure`.
        store: the path of the store, or ":memory:" for a store that is thrown away at the end. The default is the
            variable TRIALYARD_STORE, or else .trialyard/trials.db.
        security: the token and TLS files that callers are held to. By default, they are read from TRIALYARD_TOKEN and
            the other environment variables.
        endpoints: the path of a YAML file that limits which services it may dial, and gives their credentials. The
            default is the variable TRIALYARD_ENDPOINTS, or else no limit.
        metrics_port: a port on which to serve Prometheus metrics, which needs the extra `metrics`. 0 takes any free
            port. By default, none are served.
        keep: the age beyond which ended trials are deleted, as a `timedelta` or text such as "30d". By default, there
            is no limit.
        max_store: the size of the store beyond which its oldest trials are deleted, in bytes or as text such as "50G".
            By default, there is no limit.

    Attributes:
        port: the port that it listens on. After a 0, this is the port that was taken once the block has begun.
        metrics_port: the port of the metrics, in the same way.
    """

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
        self._time_source: Callable[[], float] = time.monotonic  # measures deadlines, and tests replace it

    @property
    def address(self) -> str:
        """The HOST:PORT that it listens on, as `ty.connect` takes it."""
        return join_address(self._host, self.port or 0)

    async def drain(self) -> None:
        """Stops taking new trials, and waits until the only running trials are those that a restart can resume."""
        await self._engine.drain()

    async def __aenter__(self) -> Self:
        if self.port is not None:
            check_exposure(self._security, self._host)
            check_port_free(self._host, self.port)
        # The stack unwinds in reverse: the trials are stopped before the server is, and the store is closed after both.
        async with AsyncExitStack() as stack:
            if str(self._store) == TEMPORARY:
                self._store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trialyard-"))) / "trials.db"
            store = stack.enter_context(closing(open_store(self._store)))
            engine = Engine(store, self._endpoints, self._time_source, embedded=self.port is None)
            self._engine = engine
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
                    # The page of metrics asks for no token, so it stays on loopback unless `insecure` is set.
                    host = self._host if self._security.insecure else LOOPBACK
                    self.metrics_port, stop = serve_metrics(engine, host, self.metrics_port)
                    stack.push_async_callback(asyncio.to_thread, stop)
                if self.port is not None:
                    handlers = api_handlers(self._for_caller)
                    others = self._extended().handlers()
                    server, self.port = await start_server(
                        ORCHESTRATOR.full_name,
                        handlers,
                        host=self._host,
                        port=self.port,
                        security=self._security,
                        others=others,
                    )
                    stack.push_async_callback(server.stop, 0.5)
            finally:
                # These must run even if the start has failed, and before the callbacks above.
                stack.push_async_callback(self._close_extension)
                stack.push_async_callback(engine.registry.close)
                stack.push_async_callback(engine.stop_trials)
            if self.port is not None:
                await stack.enter_async_context(self._extended().serving(self._host, self.port))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _for_caller(self, context: object) -> tuple[Calls, StreamHandler]:
        """Returns the API that a gRPC call may use, and the handler for a service that dials in.

        A ticket's holder gets only the calls for its own seat, and its service is given no other trials.
        """
        accept = self._engine.registry.accept
        if ticket := admit(self._security, context):
            return SeatRequests(self._api, ticket), partial(accept, private=True)
        return self._api, accept

    def _extended(self) -> Extension:
        """Returns the extension, which is made when a port opens or a dial meets another protocol."""
        self._extension = self._extension or self._make_extension(self._engine, self._security)
        return self._extension

    async def _dial_other(self, endpoint: str, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        """Dials a service that does not speak Trialyard's protocol, through the extension."""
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
    """Returns the API of a running orchestrator, for an embedded client to call without gRPC."""
    return orchestrator._api


def store_of(orchestrator: Orchestrator) -> str:
    """Returns the absolute path of an orchestrator's store. A temporary store has one once the orchestrator runs."""
    return str(orchestrator._store.absolute())


def extend(orchestrator: Orchestrator, make: MakeExtension, dialling: Security) -> None:
    """Replaces an orchestrator's extension. `dialling` is for the endpoints that have no credentials of their own."""
    orchestrator._make_extension = make
    orchestrator._endpoints = dataclasses.replace(orchestrator._endpoints, default=dialling)


def orchestrate(*, drain_timeout: float = DRAIN_SECONDS, **options: Any) -> None:
    """Runs an orchestrator as this process's whole job, and blocks until Ctrl-C or SIGTERM.

    It then takes no new trials, and gives the running ones time to end. A second signal stops it at once.

    Args:
        drain_timeout: how many seconds the running trials get to end; 5 by default.
        **options: the arguments of `ty.Orchestrator`: `port`, `host`, `store`, `security`, `endpoints`,
            `metrics_port`, `keep` and `max_store`.
    """
    show_logs()
    run_orchestrator(Orchestrator(**options), drain_timeout)


def run_orchestrator(
    orchestrator: Orchestrator, drain_timeout: float = DRAIN_SECONDS, on_ready: Callable[[], object] = lambda: None
) -> None:
    """Runs an orchestrator as `orchestrate` does, and calls `on_ready` once it listens."""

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
