"""A service in a user's program, or as a process's whole job."""

import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from typing import Self

from trialyard._util.logs import show_logs
from trialyard._util.loops import run_server
from trialyard._util.signals import stop_requests, until_done_or
from trialyard.errors import InputError
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.service.implementation import Factory
from trialyard.spec.spec import Spec, compiled
from trialyard.wire.security import Security
from trialyard.wire.transport import LOOPBACK, endpoint_at

log = logging.getLogger("trialyard.service")

DRAIN_SECONDS = 3600.0


class Service:
    """Runs while its `async with` block does. Port 0 takes any free one.

    Actors need no spec: without one they play any game, with the spec of its environment.
    With `max_seats`, it runs at most that many actors at a time, and as many environments. Further trials wait.
    """

    def __init__(
        self,
        spec: Spec | None = None,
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
        self.port = port
        self._runner = ServiceRunner(
            compiled(spec) if spec else None,
            environments=environments,
            actors=actors,
            host=host,
            orchestrator=orchestrator,
            name=name,
            security=security,
            max_seats=max_seats,
        )
        self._host = host

    @property
    def endpoint(self) -> str:
        """What trial parameters call this service, if it listens."""
        return endpoint_at(self._host, self.port)

    async def __aenter__(self) -> Self:
        self._runner.port = self.port
        self.port = (await self._runner.__aenter__()).port
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.__aexit__()

    async def drain(self) -> None:
        """Takes no new trials, and returns when those that it has are over."""
        await self._runner.drain()


def serve(
    spec: Spec | None = None,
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
    """Serves until Ctrl-C or SIGTERM. One that has dialled in then finishes its trials, unless it is asked twice."""
    run_service(
        ServiceRunner(
            compiled(spec) if spec else None,
            environments=environments,
            actors=actors,
            port=port,
            host=host,
            orchestrator=orchestrator,
            name=name,
            security=security,
            max_seats=max_seats,
        )
    )


def run_service(service: ServiceRunner) -> None:
    if service.port is None and service.orchestrator is None:
        raise InputError("give a port to listen on, an orchestrator to dial in to, or both")

    async def main() -> None:
        async with AsyncExitStack() as handlers_last, service:
            stop, insist = handlers_last.enter_context(stop_requests())
            where = f" on {endpoint_at(service.host, service.port)}" if service.port is not None else ""
            log.info("Serving %s%s", ", ".join([*service.environments, *service.actors]), where)
            await stop.wait()
            if service.orchestrator is not None:
                log.info("Finishing the running trials. Ask again to stop now")
                await until_done_or(service.drain(), insist, DRAIN_SECONDS)
        log.info("Service stopped")

    show_logs()
    run_server(main())
