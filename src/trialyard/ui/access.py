"""Keeps other sites, and whoever lacks the token, away from a server."""

import ipaddress
import socket
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trialyard._util.http import is_loopback

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def token_in(headers: Mapping[str, str]) -> str:
    """Returns the bearer token in a request's headers, or "" if it has none."""
    return headers.get("authorization", "").removeprefix("Bearer ")


class AccessCheck:
    """Wraps an ASGI application. It refuses requests that may not reach it, and adds security headers to answers.

    `is_allowed` is given a request's path and token. `names` are the host names to answer to, besides `host` and
    localhost.
    """

    def __init__(self, app: ASGIApp, is_allowed: Callable[[str, str], bool], host: str, names: Iterable[str]) -> None:
        self._app = app
        self._is_allowed = is_allowed
        self._names = {name.lower() for name in ("localhost", host, *names)}
        if not is_loopback(host):
            self._names.add(socket.gethostname().lower())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._app
        if refusal := self._refusal(scope["path"], Headers(scope=scope)):
            status, reason = refusal
            answer = JSONResponse({"error": reason}, status)
        await answer(scope, receive, send_with_headers)

    def _refusal(self, path: str, headers: Headers) -> tuple[int, str] | None:
        """Returns the status and the reason with which a request is refused, or None if it may pass."""
        host = headers.get("host", "")
        if not self._is_ours(host):
            return 403, f"this server does not answer to the name '{host}': start it with --allow-host NAME"
        is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site") and path.startswith("/api/")
        if is_foreign or headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}"):
            return 403, "requests from other sites are refused"
        token = token_in(headers)
        if not self._is_allowed(path, token):
            return 401, "the token is wrong" if token else "a token is needed"
        return None

    def _is_ours(self, host: str) -> bool:
        """Returns whether a Host header is one of this server's names, or any IP address.

        This stops DNS rebinding: another site can point its own name at this machine, but not an IP address.
        """
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or ipaddress.ip_address(name) is not None
        except ValueError:
            return False
