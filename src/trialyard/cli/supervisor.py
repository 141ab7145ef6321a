"""Starts an application's services, labels their logs, and leaves none of them behind."""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import AsyncIterator
from typing import Any

from trialyard._util.processes import how_it_ended
from trialyard._util.signals import stop_requests
from trialyard.cli.child import STOP_SECONDS, Child, module_command
from trialyard.cli.terminal import say, warn
from trialyard.errors import InputError
from trialyard.orchestrator.endpoints import OWN_ENDPOINTS
from trialyard.wire.transport import LOOPBACK, check_port_free, endpoint_at, why_unhealthy

_START_SECONDS = 300
_TLS_FAILURE = re.compile(r"(?i)certificate|ssl_|peer name|hostname")


@contextlib.asynccontextmanager
async def supervising() -> AsyncIterator[tuple[list[Child], asyncio.Task[Any]]]:
    """Gives a list, whose children are stopped in order at the end, and a task that a request to stop finishes."""
    started: list[Child] = []
    with stop_requests(last_seconds=3 * STOP_SECONDS) as (stop, _):
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        try:
            yield started, asyncio.create_task(stop.wait())
        finally:
            for child in started:
                await child.stop()


async def supervise_all(services: dict[Child, int], client_module: str | None) -> int:
    """Takes each one's port, and returns the exit status. They stop in order, so put the orchestrator first."""
    ports: dict[int, str] = {}
    for service, port in services.items():
        if ports.setdefault(port, service.label) != service.label:
            raise InputError(f"{ports[port]} and {service.label} cannot share port {port}")
        try:
            check_port_free(LOOPBACK, port)
        except InputError as error:
            raise InputError(f"{service.label}: {error}") from None
    # Its command line has named these ports as the application's own.
    own = [os.environ.get(OWN_ENDPOINTS, ""), *(endpoint_at(LOOPBACK, port) for port in ports)]
    os.environ[OWN_ENDPOINTS] = ",".join(filter(None, own))
    try:
        async with supervising() as (started, stopped):
            width = max(len(service.label) for service in services)
            for service in services:
                await service.start(f"{service.label:<{width}} | ")
                started.append(service)
            main = asyncio.create_task(_when_ready(services, client_module, started))
            await asyncio.wait([main, stopped, *(s.exited for s in services)], return_when=asyncio.FIRST_COMPLETED)
            for service in services:
                if service.exited.done():
                    status = service.exited.result()
                    warn(f"error: the {service.label} service {how_it_ended(status)}. Stopping the others")
                    return 2 if status == 2 else 1
            return main.result() if main.done() else 130 if client_module else 0
    finally:
        say("Services stopped")


async def _when_ready(services: dict[Child, int], client_module: str | None, started: list[Child]) -> int:
    for service, port in services.items():
        try:
            async with asyncio.timeout(_START_SECONDS):
                while why := await why_unhealthy(f"{LOOPBACK}:{port}"):
                    if _TLS_FAILURE.search(why):
                        warn(f"error: TLS to {service.label} failed. Is its certificate for {LOOPBACK}? {why}")
                        return 2
                    await asyncio.sleep(0.05)
        except TimeoutError:
            warn(f"error: the {service.label} service did not answer on port {port} within {_START_SECONDS} s")
            return 1
    say("Services ready")
    if client_module is None:
        return await asyncio.Future[int]()
    client = Child("client", module_command(client_module))
    await client.start("")
    started.insert(0, client)
    return await asyncio.shield(client.exited)
