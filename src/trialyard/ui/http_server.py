"""Serves an application over HTTP until it is told to stop, by the orchestrator's rules on tokens and TLS."""

import asyncio
import contextlib
import dataclasses
import functools
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from trialyard.ui.access import AccessCheck
from trialyard.wire.security import Security, check_exposure, server_credentials
from trialyard.wire.transport import check_port_free, join_address


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's signal handler would raise the signal again before the trials are committed."""
        yield


class HttpServer:
    """Takes its port at once, so that a mistake shows before anything else is started."""

    def __init__(self, host: str, port: int, names: Sequence[str]) -> None:
        security = Security.from_environment()
        if not security.tls_cert:  # a CA alone is for trusting the orchestrator
            security = dataclasses.replace(security, tls_ca=None)
        check_exposure(security, host)
        server_credentials(security)
        check_port_free(host, port)
        self._security, self._host, self._names = security, host, names
        self._listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http{'s' * bool(security.tls_cert)}://{join_address(host, self._listener.getsockname()[1])}/"

    def close(self) -> None:
        self._listener.close()

    async def serve(self, app: ASGIApp, is_allowed: Callable[[Security, str, str], bool], stop: asyncio.Event) -> None:
        """`is_allowed` takes a request's path and the token that it shows."""
        security = self._security
        tls: dict[str, Any] = {"ssl_certfile": security.tls_cert, "ssl_keyfile": security.tls_key}
        if security.tls_ca:
            tls |= {"ssl_ca_certs": str(security.tls_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
        checked = AccessCheck(app, functools.partial(is_allowed, security), self._host, self._names)
        quiet: dict[str, Any] = {"log_level": "critical", "access_log": False, "lifespan": "off", "ws": "none"}
        server = _Server(uvicorn.Config(checked, timeout_graceful_shutdown=1, **quiet, **tls))
        serving = asyncio.create_task(server.serve([self._listener]))
        serving.add_done_callback(lambda _: stop.set())
        await stop.wait()
        server.should_exit = True
        await serving
