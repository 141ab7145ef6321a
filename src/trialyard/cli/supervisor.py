"""Starts an application's services, labels their logs, and leaves none of them behind."""

import asyncio
import contextlib
import os
import re
import signal
import sys
from dataclasses import dataclass, field

from trialyard.cli.terminal import say, warn
from trialyard.errors import InputError
from trialyard.orchestrator.endpoints import OWN_ENDPOINTS
from trialyard.processes import die_with_parent, how_it_ended
from trialyard.signals import stop_requests
from trialyard.wire.transport import LOOPBACK, check_port_free, endpoint_at, why_unhealthy

_START_SECONDS = 300
_STOP_SECONDS = 8
_TLS_FAILURE = re.compile(r"(?i)certificate|ssl_|peer name|hostname")


@dataclass
class Child:
    label: str
    module: str
    port: int | None
    process: asyncio.subprocess.Process = field(init=False)
    exited: asyncio.Task[int] = field(init=False)

    async def start(self, prefix: str) -> None:
        # In a session of its own, Ctrl-C reaches it only through us, and so in order.
        self.process = await asyncio.create_subprocess_exec(
            sys.executable, "-u", "-m", self.module, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT, start_new_session=True, preexec_fn=die_with_parent,
        )  # fmt: skip
        self.exited = asyncio.create_task(self._relay(prefix))

    async def stop(self) -> None:
        # The second request cuts a drain short.
        for number, seconds in ((signal.SIGTERM, 1), (signal.SIGTERM, _STOP_SECONDS), (signal.SIGKILL, _STOP_SECONDS)):
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, number)
            await asyncio.wait([self.exited], timeout=seconds)

    async def _relay(self, prefix: str) -> int:
        assert self.process.stdout
        rest = b""
        while data := await self.process.stdout.read(2**16):
            *lines, rest = (rest + data).split(b"\n")
            if len(rest) > 2**16:
                lines, rest = [*lines, rest], b""
            for line in lines:
                say(prefix + line.decode(errors="replace"))
        if rest:
            say(prefix + rest.decode(errors="replace"))
        return await self.process.wait()


async def supervise_all(services: list[Child], client_module: str | None) -> int:
    """Returns the exit status. The services stop in the order given, so put the orchestrator first."""
    ports: dict[int | None, str] = {}
    for service in services:
        if ports.setdefault(service.port, service.label) != service.label:
            raise InputError(f"{ports[service.port]} and {service.label} cannot share port {service.port}")
        try:
            check_port_free(LOOPBACK, service.port or 0)
        except InputError as error:
            raise InputError(f"{service.label}: {error}") from None
    # Its command line has named these ports as the application's own.
    own = [os.environ.get(OWN_ENDPOINTS, ""), *(endpoint_at(LOOPBACK, service.port) for service in services)]
    os.environ[OWN_ENDPOINTS] = ",".join(filter(None, own))
    started: list[Child] = []
    with stop_requests(last_seconds=3 * _STOP_SECONDS) as (stop, _):
        stopped = asyncio.create_task(stop.wait())
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, stop.set)
        try:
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
            for child in started:
                await child.stop()
            say("Services stopped")


async def _when_ready(services: list[Child], client_module: str | None, started: list[Child]) -> int:
    for service in services:
        try:
            async with asyncio.timeout(_START_SECONDS):
                while why := await why_unhealthy(f"{LOOPBACK}:{service.port}"):
                    if _TLS_FAILURE.search(why):
                        warn(f"error: TLS to {service.label} failed. Is its certificate for {LOOPBACK}? {why}")
                        return 2
                    await asyncio.sleep(0.05)
        except TimeoutError:
            warn(f"error: the {service.label} service did not answer on port {service.port} within {_START_SECONDS} s")
            return 1
    say("Services ready")
    if client_module is None:
        return await asyncio.Future[int]()
    client = Child("client", client_module, None)
    await client.start("")
    started.insert(0, client)
    return await asyncio.shield(client.exited)
