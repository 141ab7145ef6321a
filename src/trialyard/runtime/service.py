"""The public ways to run a service: `Service` within a program, and `serve` as a process's whole job."""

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
    """A service within your program, which offers environments and actors while its `async with` block runs.

    It listens on a port, dials in to an orchestrator, or both. Use `ty.serve` for a process that does nothing else.

    Args:
        spec: the spec of the game. An environment needs one, unless it is a `ty.TextGame` or `ty.ToolGame`.
            Actors with a spec refuse games whose spaces differ. Without one they play any game, with the spec of its
            environment.
        environments: the environments to offer, by name. Each is a class, or a function that makes an instance.
        actors: the actors to offer, by name, in the same way.
        port: the port to listen on. 0 takes any free port. By default, it does not listen.
        host: the address to listen on; 127.0.0.1 by default. Beyond loopback, `security` must have a token, mutual TLS
            or `insecure`.
        orchestrator: the HOST:PORT of an orchestrator to dial in to, now and whenever the connection is lost.
        name: what lists and errors call this service. The default is HOSTNAME/PID.
        security: the token and TLS files, both for listening and for dialling in. By default, they are read from
            TRIALYARD_TOKEN and the other environment variables.
        max_seats: the most actors that it runs at a time, and the most environments. Further trials wait. By default,
            there is no limit.

    Attributes:
        port: the port that it listens on. After a 0, this is the port that was taken once the block has begun.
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
        """The grpc://HOST:PORT by which a trial's parameters name this service, if it listens on a port."""
        return endpoint_at(self._host, self.port)

    async def __aenter__(self) -> Self:
        self._runner.port = self.port
        await self._runner.__aenter__()
        self.port = self._runner.port
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.__aexit__()

    async def drain(self) -> None:
        """Stops taking new trials, and waits until the running ones are over."""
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
    """Runs a service as this process's whole job, and blocks until Ctrl-C or SIGTERM.

    A service that has dialled in then finishes its trials, for up to an hour. A second signal stops it at once.

    Args:
        spec: the spec of the game. An environment needs one, unless it is a `ty.TextGame` or `ty.ToolGame`.
            Actors with a spec refuse games whose spaces differ. Without one they play any game, with the spec of its
            environment.
        environments: the environments to offer, by name. Each is a class, or a function that makes an instance.
        actors: the actors to offer, by name, in the same way.
        port: the port to listen on. 0 takes any free port. By default, it does not listen.
        host: the address to listen on; 127.0.0.1 by default. Beyond loopback, `security` must have a token, mutual TLS
            or `insecure`.
        orchestrator: the HOST:PORT of an orchestrator to dial in to, now and whenever the connection is lost.
        name: what lists and errors call this service. The default is HOSTNAME/PID.
        security: the token and TLS files, both for listening and for dialling in. By default, they are read from
            TRIALYARD_TOKEN and the other environment variables.
        max_seats: the most actors that it runs at a time, and the most environments. Further trials wait. By default,
            there is no limit.

    Raises:
        InputError: if there is nothing to serve, or neither a port nor an orchestrator is given.
    """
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
    """Runs a service as `serve` does."""
    if service.port is None and service.orchestrator is None:
        raise InputError("give a port to listen on, an orchestrator to dial in to, or both")

    async def main() -> None:
        # The signal handlers are set only once the service has started, and stay until it has closed.
        async with AsyncExitStack() as closed_last, service:
            stop, insist = closed_last.enter_context(stop_requests())
            where = f" on {endpoint_at(service.host, service.port)}" if service.port is not None else ""
            log.info("Serving %s%s", ", ".join([*service.environments, *service.actors]), where)
            await stop.wait()
            if service.orchestrator is not None:
                log.info("Finishing the running trials. Ask again to stop now")
                await until_done_or(service.drain(), insist, DRAIN_SECONDS)
        log.info("Service stopped")

    show_logs()
    run_server(main())
