"""A service as a process's whole job."""

import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack

from trialyard.errors import InputError
from trialyard.logs import show_logs
from trialyard.loops import run_server
from trialyard.service.implementation import Factory
from trialyard.service.server import Service
from trialyard.signals import stop_requests, until_done_or
from trialyard.spec.spec import Spec
from trialyard.wire.security import Security
from trialyard.wire.transport import LOOPBACK

log = logging.getLogger("trialyard.service")

DRAIN_SECONDS = 3600.0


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
) -> None:
    """Serves until Ctrl-C or SIGTERM. One that has dialled in then finishes its trials, unless it is asked twice."""
    run_service(
        Service(
            spec,
            environments=environments,
            actors=actors,
            port=port,
            host=host,
            orchestrator=orchestrator,
            name=name,
            security=security,
        )
    )


def run_service(service: Service) -> None:
    if service.port is None and service._orchestrator is None:
        raise InputError("give a port to listen on, an orchestrator to dial in to, or both")

    async def main() -> None:
        async with AsyncExitStack() as handlers_last, service:
            stop, insist = handlers_last.enter_context(stop_requests())
            where = f" on {service.endpoint}" if service.port is not None else ""
            log.info("Serving %s%s", ", ".join([*service._environments, *service._actors]), where)
            await stop.wait()
            if service._orchestrator is not None:
                log.info("Finishing the running trials. Ask again to stop now")
                await until_done_or(service.drain(), insist, DRAIN_SECONDS)
        log.info("Service stopped")

    show_logs()
    run_server(main())
