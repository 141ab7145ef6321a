"""Serves the page and its API until Ctrl-C."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from trialyard._util.signals import stop_requests
from trialyard.runtime.connection import Connection
from trialyard.ui.catalogue import Catalogue
from trialyard.ui.http_server import HttpServer
from trialyard.ui.web.api import SEATS, Api
from trialyard.wire.security import Security, is_token

PAGE = Path(__file__).parent / "page"


async def serve_page(
    connection: Connection,
    catalogue: Catalogue,
    host: str,
    port: int,
    names: Sequence[str],
    on_ready: Callable[[str], object],
) -> int:
    """Serves the page until Ctrl-C, and returns how many people's seats were then still in play.

    `names` are further host names to answer to. `on_ready` is called with the page's URL.
    """
    with contextlib.closing(HttpServer(host, port, names)) as server, stop_requests() as (stop, _):
        async with connection as client:
            with contextlib.closing(Api(client, catalogue, stop)) as api:
                page = Mount("/", StaticFiles(directory=PAGE, html=True))
                app = Starlette(routes=[*api.routes(), *_board_routes(catalogue.boards), page])
                on_ready(server.url)
                await server.serve(app, _is_allowed, stop)
                return api.seats.playing


def _is_allowed(security: Security, path: str, token: str) -> bool:
    """Returns whether a request may pass. The page's files and the seats' routes need no token."""
    return not path.startswith("/api/") or path.startswith(SEATS) or is_token(security, token)


def _board_routes(own: Sequence[Path]) -> list[Route]:
    """Returns the routes of the application's boards, and of /boards.json, which lists all boards.

    The application's boards come first in that list, so that they can replace the bundled ones.
    """
    files = {f"/boards/own-{number}.js": path for number, path in enumerate(own)}
    bundled = [f"/boards/{path.name}" for path in sorted((PAGE / "boards").glob("*.js"))]

    async def board(request: Request) -> Response:
        return FileResponse(files[request.url.path], media_type="text/javascript")

    async def index(_: Request) -> Response:
        return JSONResponse([*files, *bundled])

    return [Route("/boards.json", index), *(Route(path, board) for path in files)]
