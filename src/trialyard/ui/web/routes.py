"""Turns a method into a route. It is given the values of the path, query and body together, and returns JSON."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from trialyard._util.text import strict_json
from trialyard.errors import ContractError, Error, InputError, LimitError, NotFoundError
from trialyard.spec.protos.messages import read_integer

log = logging.getLogger("trialyard.web")

_MOST_BODY_BYTES = 2**20
_STATUSES = ((NotFoundError, 404), (InputError, 400), (ContractError, 400), (LimitError, 429), (Error, 503))

Given = dict[str, Any]
Method = Callable[[Given], Awaitable[Any]]


def route(path: str, method: Method, verb: str, stopped: asyncio.Future[Any]) -> Route:
    async def handle(request: Request) -> Response:
        try:
            body = await _read_body(request) if verb == "POST" else {}
            work = asyncio.ensure_future(method({**request.query_params, **body, **request.path_params}))
            # Waiting cancels nothing, so a trial is not left half started by a browser that hangs up.
            await asyncio.wait([work, stopped] if verb == "GET" else [work], return_when=asyncio.FIRST_COMPLETED)
            if work.cancel():
                return _json({"error": "The server has been stopped.", "stopped": True}, 503)
            return _json(work.result(), 200)
        except Error as error:
            return _json({"error": str(error)}, next(code for kind, code in _STATUSES if isinstance(error, kind)))
        except Exception:
            log.exception("%s %s failed", verb, path)
            raise

    return Route(path, handle, methods=[verb])


async def _read_body(request: Request) -> Given:
    if request.headers.get("content-type") != "application/json":
        raise InputError("the body must be application/json")
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > _MOST_BODY_BYTES:
            raise InputError(f"the body is over {_MOST_BODY_BYTES // 2**20} MiB")
    try:
        given = json.loads(body)
        json.dumps(given, ensure_ascii=False).encode()  # protobuf refuses lone surrogates
    except (ValueError, RecursionError):
        given = None
    if not isinstance(given, dict):
        raise InputError("the body must be a JSON object")
    return given


def count_in(given: Given, name: str, what: str = "") -> int | None:
    if given.get(name) in (None, ""):
        return None
    if not 0 <= (count := read_integer(what or name, given[name])) < 2**63:
        raise InputError(f"{what or name} is {'0 or more' if count < 0 else 'below 2^63'}, not {count}")
    return count


def without_flags(error: Error) -> str:
    """Its text, without advice on flags that only other commands have."""
    return re.sub(r"[:.] (name .*with )?--environment.*|, with --actor.*", "", str(error))


def _json(value: Any, status: int) -> Response:
    return Response(strict_json(value), status, media_type="application/json")
