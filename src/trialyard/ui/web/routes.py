"""Turns a method into a route. The method is given a request's arguments, and returns JSON."""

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

Arguments = dict[str, Any]
"""The values of a request's query, body and path together."""
Method = Callable[[Arguments], Awaitable[Any]]


def route(path: str, method: Method, verb: str, stopped: asyncio.Future[Any]) -> Route:
    """Returns the route that calls a method, and answers one of Trialyard's errors with the status that fits it.

    Once `stopped` is done, a GET that is still waiting is answered with 503. A POST is always finished.
    """

    async def handle(request: Request) -> Response:
        try:
            body = await _read_body(request) if verb == "POST" else {}
            work = asyncio.ensure_future(method({**request.query_params, **body, **request.path_params}))
            # Waiting cancels nothing, so a trial is not left half started by a browser that hangs up.
            await asyncio.wait([work, stopped] if verb == "GET" else [work], return_when=asyncio.FIRST_COMPLETED)
            if work.cancel():  # it had not finished, so it was the server's stop that ended the wait
                return _json({"error": "The server has been stopped.", "stopped": True}, 503)
            return _json(work.result(), 200)
        except Error as error:
            status = next(code for kind, code in _STATUSES if isinstance(error, kind))
            return _json({"error": str(error)}, status)
        except Exception:
            log.exception("%s %s failed", verb, path)
            raise

    return Route(path, handle, methods=[verb])


async def _read_body(request: Request) -> Arguments:
    """Returns the JSON object in a request's body. Raises InputError for any other body, or one that is too large."""
    if request.headers.get("content-type") != "application/json":
        raise InputError("the body must be application/json")
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MOST_BODY_BYTES:
            raise InputError(f"the body is over {_MOST_BODY_BYTES // 2**20} MiB")
    try:
        arguments = json.loads(body)
        json.dumps(arguments, ensure_ascii=False).encode()  # protobuf refuses lone surrogates
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, dict):
        raise InputError("the body must be a JSON object")
    return arguments


def count_in(arguments: Arguments, name: str, what: str = "") -> int | None:
    """Returns an argument as a whole number of 0 or more, or None if it is missing or blank.

    `what` is its name in an error, if that is not `name`.
    """
    if arguments.get(name) in (None, ""):
        return None
    count = read_integer(what or name, arguments[name])
    if not 0 <= count < 2**63:
        raise InputError(f"{what or name} is {'0 or more' if count < 0 else 'below 2^63'}, not {count}")
    return count


def without_flags(error: Error) -> str:
    """Returns an error's text without its advice on flags that only other commands have."""
    return re.sub(r"[:.] (name .*with )?--environment.*|, with --actor.*", "", str(error))


def _json(value: Any, status: int) -> Response:
    return Response(strict_json(value), status, media_type="application/json")
