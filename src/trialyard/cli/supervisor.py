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
from trialyard.cli.child import MISTAKE, STOP_SECONDS, Child, module_command
from trialyard.cli.terminal import say, warn
from trialyard.errors import InputError
from trialyard.orchestrator.endpoints import OWN_ENDPOINTS
from trialyard.wire.transport import LOOPBACK, check_port_free, endpoint_at, why_unhealthy

_START_SECONDS = 300
_TLS_FAILURE = re.compile(r"(?i)certificate|ssl_|peer name|hostname")


@contextlib.asynccontextmanager
async def supervising() -> AsyncIterator[tuple[list[Child], asyncio.Task[Any]]]:
    """Yields a list for the children that the block starts, and a task that finishes on a request to stop.

    When the block ends, the children are stopped one by one, in the order of the list.
    """
    started: list[Child] = []
    with stop_requests(last_seconds=3 * STOP_SECONDS) as (stop, _):
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        try:
            yield started, asyncio.create_task(stop.wait())
        finally:
            for child in started:
                await child.stop()


async def supervise_all(services: dict[Child, int], client_module: str | None) -> int:
    """Runs the services until one dies, the client ends or a stop is requested, and returns the exit status.

    `services` gives each child's port. They are stopped in their order there, so put the orchestrator first.
    """
    ports: dict[int, str] = {}
    for service, port in services.items():
        if ports.setdefault(port, service.label) != service.label:
            raise InputError(f"{ports[port]} and {service.label} cannot share port {port}")
        try:
            check_port_free(LOOPBACK, port)
        except InputError as error:
            raise InputError(f"{service.label}: {error}") from None
    # The command line has named these ports as the application's own, so the children may send them its token.
    own_endpoints = [endpoint_at(LOOPBACK, port) for port in ports]
    if inherited := os.environ.get(OWN_ENDPOINTS):
        own_endpoints.insert(0, inherited)
    os.environ[OWN_ENDPOINTS] = ",".join(own_endpoints)
    try:
        async with supervising() as (started, stopped):
            width = max(len(service.label) for service in services)
            for service in services:
                await service.start(f"{service.label:<{width}} | ")
                started.append(service)
            main = asyncio.create_task(_when_ready(services, client_module, started))
            exits = [service.exited for service in services]
            await asyncio.wait([main, stopped, *exits], return_when=asyncio.FIRST_COMPLETED)
            for service in services:
                if service.exited.done():
                    status = service.exited.result()
                    warn(f"error: the {service.label} service {how_it_ended(status)}. Stopping the others")
                    return MISTAKE if status == MISTAKE else 1
            if main.done():
                return main.result()
            # A request to stop interrupts a client. Without a client, it is the usual way to end.
            return 130 if client_module else 0
    finally:
        say("Services stopped")


async def _when_ready(services: dict[Child, int], client_module: str | None, started: list[Child]) -> int:
    """Waits until every service answers, then runs the client, and returns the exit status.

    If all the services answer and there is no client, it never returns.
    """
    for service, port in services.items():
        try:
            async with asyncio.timeout(_START_SECONDS):
                while why := await why_unhealthy(f"{LOOPBACK}:{port}"):
                    if _TLS_FAILURE.search(why):
                        warn(f"error: TLS to {service.label} failed. Is its certificate for {LOOPBACK}? {why}")
                        return MISTAKE
                    await asyncio.sleep(0.05)
        except TimeoutError:
            warn(f"error: the {service.label} service did not answer on port {port} within {_START_SECONDS} s")
            return 1
    say("Services ready")
    if client_module is None:
        return await asyncio.Future[int]()
    client = Child("client", module_command(client_module))
    await client.start("")
    started.insert(0, client)  # it is stopped before the services that it uses
    return await asyncio.shield(client.exited)
