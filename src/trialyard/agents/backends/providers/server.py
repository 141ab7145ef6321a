"""Sends requests to a provider's server, over connections that all the actors of a process share."""

import asyncio
import functools
import importlib
import json
import os
import threading
from collections.abc import Sequence
from typing import Any
from urllib.parse import parse_qsl

from trialyard._util.http import client_options
from trialyard._util.loops import LoopThread
from trialyard.agents.backends.base import Kind, RequestError
from trialyard.agents.backends.bounded import limit_size
from trialyard.agents.backends.providers.credentials import OPENAI, Credentials
from trialyard.cost.concurrency_limit import ConcurrencyLimit

_VERSION = "/v1"


class Server:
    """The HTTP client for one set of credentials, with the limit on concurrency of its base URL.

    Its coroutines must run on `loop`. Actors run on several loops, and a limit must hold across all of them.
    """

    def __init__(self, credentials: Credentials, loop: asyncio.AbstractEventLoop, gate: ConcurrencyLimit) -> None:
        import httpx2

        self.credentials = credentials
        self.loop = loop
        self.gate = gate
        url = httpx2.URL(credentials.url)
        path = url.path.rstrip("/")
        if credentials.provider is not OPENAI:  # its paths have the version, and one base URL may serve both providers
            path = path.removesuffix(_VERSION)
        self._base_url = url.copy_with(path=path, query=None)
        self._query = dict(parse_qsl(url.query.decode(), keep_blank_values=True))
        self._http = httpx2.AsyncClient(
            timeout=None,
            follow_redirects=True,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=100),  # the gate limits them
            event_hooks={"request": [self._check_request], "response": [limit_size]},
            **client_options(credentials.url),
        )
        self._client: Any = None

    def load_client(self) -> None:
        """Makes the provider's own client, which `post` needs. Importing it takes long, so no request should wait."""
        if self._client is None:
            package = importlib.import_module(self.credentials.provider.package)
            client_class = package.AsyncOpenAI if self.credentials.provider is OPENAI else package.AsyncAnthropic
            self._client = client_class(
                base_url=self._base_url,
                default_query=self._query,
                api_key=self.credentials.key,
                max_retries=0,
                http_client=self._http,
            )

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """Sends a request through the provider's client, and returns the HTTP response whatever its status.

        No answer raises RequestError.
        """
        import httpx2

        package = importlib.import_module(self.credentials.provider.package)
        # A method such as `create` would match each message against its types, which costs more than all the rest.
        content = json.dumps(body, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
        options: dict[str, Any] = {"timeout": None}
        if self.credentials.provider is OPENAI:
            options["security"] = {"bearer_auth": True}  # as in `create`: never an admin's key
        try:
            return await self._client.post(path, cast_to=httpx2.Response, content=content, options=options)
        except package.APIConnectionError as error:
            if isinstance(error.__cause__, RequestError):  # from one of our own hooks, which the package has wrapped
                raise error.__cause__ from None
            raise self._unreachable(error.__cause__ or error) from None
        except package.APIStatusError as error:
            return error.response

    async def forward(self, path: str, query: str, headers: Sequence[tuple[bytes, bytes]], content: bytes) -> Any:
        """Sends a request that an agent has written, and returns the response with its body unread.

        The caller must close the response. No answer raises RequestError.
        """
        import httpx2

        parameters = dict(parse_qsl(query, keep_blank_values=True)) | self._query
        url = f"{self._base_url}{path}"
        request = httpx2.Request("POST", url, params=parameters or None, headers=list(headers), content=content)
        if self.credentials.is_usual:
            request.headers.update(self.credentials.ambient_headers)
        try:
            return await self._http.send(request, stream=True)
        except httpx2.HTTPError as error:
            raise self._unreachable(error) from None

    def _unreachable(self, error: BaseException) -> RequestError:
        return RequestError(f"cannot reach {self.credentials.host}: {error}")

    async def _check_request(self, request: Any) -> None:
        """Keeps credentials from going to the wrong server. It sees each request, a redirected one too."""
        own = self._base_url
        if (request.url.scheme, request.url.netloc) != (own.scheme, own.netloc):
            where = f"{request.url.scheme}://{request.url.netloc.decode()}"
            detail = f"{self.credentials.host} redirects to {where}, which its key is not sent to: correct the base URL"
            raise RequestError(detail, Kind.PERMANENT)
        if not self.credentials.is_usual:
            for name, value in self.credentials.ambient_headers:
                if request.headers.get(name) == value:
                    del request.headers[name]
        if "authorization" not in request.headers and "x-api-key" not in request.headers:
            request.headers["authorization"] = f"Bearer {self.credentials.key}"


class _Servers:
    """The servers that this process talks to, and the one event loop on which all their requests run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # each implementation makes its actors on a thread of its own
        self._gates: dict[str, ConcurrencyLimit] = {}
        self._servers: dict[Credentials, Server] = {}

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return LoopThread("trialyard-llm").loop

    def started_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            return self._loop

    def get(self, credentials: Credentials) -> Server:
        with self._lock:
            gate = self._gates.setdefault(credentials.url.rstrip("/"), ConcurrencyLimit())
            if credentials not in self._servers:
                self._servers[credentials] = Server(credentials, self._loop, gate)
            return self._servers[credentials]


_servers = _Servers()


def server_for(credentials: Credentials) -> Server:
    """Returns this process's one `Server` for these credentials, which is made on first use."""
    return _servers.get(credentials)


def servers_loop() -> asyncio.AbstractEventLoop:
    """Returns the event loop on which all of this process's requests to models run."""
    return _servers.started_loop()


def _forget_servers() -> None:
    global _servers
    _servers = _Servers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_servers)  # a fork leaves the loop's thread behind
