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
    """Uvicorn's server, without its handling of signals."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves signals alone. Uvicorn's handler would raise a signal again before the trials are committed."""
        yield


class HttpServer:
    """An HTTP server that takes its port at once, so that a mistake shows before anything else is started."""

    def __init__(self, host: str, port: int, names: Sequence[str]) -> None:
        security = Security.from_environment()
        if not security.tls_cert:  # a CA alone is for trusting the orchestrator
            security = dataclasses.replace(security, tls_ca=None)
        check_exposure(security, host)
        server_credentials(security)  # only to refuse wrong TLS settings now
        check_port_free(host, port)
        self._security = security
        self._host = host
        self._names = names
        self._listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        scheme = "https" if security.tls_cert else "http"
        self.url = f"{scheme}://{join_address(host, self._listener.getsockname()[1])}/"

    def close(self) -> None:
        self._listener.close()

    async def serve(self, app: ASGIApp, is_allowed: Callable[[Security, str, str], bool], stop: asyncio.Event) -> None:
        """Serves an application until `stop` is set, and sets `stop` itself if the server ends first.

        `is_allowed` is given the security settings, a request's path, and the token that the request shows.
        """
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
