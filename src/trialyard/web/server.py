"""Serves the page and its API until Ctrl-C."""

import asyncio
import contextlib
import dataclasses
import socket
import ssl
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from trialyard.launch.connection import Connection
from trialyard.signals import stop_requests
from trialyard.web.api import Api
from trialyard.web.catalogue import Catalogue
from trialyard.web.guard import Guard
from trialyard.wire.security import Security, check_exposure, server_credentials
from trialyard.wire.transport import check_port_free, join_address

PAGE = Path(__file__).parent / "page"


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's signal handler would raise the signal again before the trials are committed."""
        yield


async def serve_page(
    connection: Connection,
    catalogue: Catalogue,
    host: str,
    port: int,
    names: Sequence[str],
    on_ready: Callable[[str], object],
) -> None:
    security = Security.from_environment()
    if not security.tls_cert:  # a CA alone is for trusting the orchestrator
        security = dataclasses.replace(security, tls_ca=None)
    check_exposure(security, host)
    server_credentials(security)
    check_port_free(host, port)
    tls: dict[str, Any] = {"ssl_certfile": security.tls_cert, "ssl_keyfile": security.tls_key}
    if security.tls_ca:
        tls |= {"ssl_ca_certs": str(security.tls_ca), "ssl_cert_reqs": ssl.CERT_REQUIRED}
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with socket.create_server((host, port), family=family) as listener, stop_requests() as (stop, _):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with connection as client:
            api = Api(client, catalogue)
            routes = [
                *api.routes(),
                *_board_routes(catalogue.boards),
                Mount("/", StaticFiles(directory=PAGE, html=True)),
            ]
            app = Guard(Starlette(routes=routes), security, host, names)
            quiet: dict[str, Any] = {"log_level": "critical", "access_log": False, "lifespan": "off", "ws": "none"}
            server = _Server(uvicorn.Config(app, timeout_graceful_shutdown=1, **quiet, **tls))
            serving = asyncio.create_task(server.serve([listener]))
            on_ready(f"http{'s' * bool(security.tls_cert)}://{join_address(host, listener.getsockname()[1])}/")
            serving.add_done_callback(lambda _: stop.set())
            await stop.wait()
            server.should_exit = True
            api.close()
            await serving


def _board_routes(own: Sequence[Path]) -> list[Route]:
    """An application's boards come first, so that they can replace ours."""
    files = {f"/boards/own-{number}.js": path for number, path in enumerate(own)}
    bundled = [f"/boards/{path.name}" for path in sorted((PAGE / "boards").glob("*.js"))]

    async def board(request: Request) -> Response:
        return FileResponse(files[request.url.path], media_type="text/javascript")

    async def index(_: Request) -> Response:
        return JSONResponse([*files, *bundled])

    return [Route("/boards.json", index), *(Route(path, board) for path in files)]
