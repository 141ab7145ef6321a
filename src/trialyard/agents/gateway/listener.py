"""Runs a process's one HTTP server for agents, and hands each request to the seat whose key it shows."""

import asyncio
import json
import os
import re
import socket
import threading
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from trialyard._util.processes import allow_many_files
from trialyard.agents.backends.providers.apis.base import Api
from trialyard.agents.backends.providers.apis.known import APIS, CHAT
from trialyard.agents.backends.providers.credentials import ANTHROPIC
from trialyard.agents.backends.providers.server import servers_loop
from trialyard.agents.gateway.call import Call, Response, Send
from trialyard.agents.gateway.mcp_tools import McpTools, Tools
from trialyard.limits import PAYLOAD_MIB

Receive = Callable[[], Awaitable[Any]]

# OpenAI's client wants the version in its base URL, and Anthropic's adds it. One base URL is to serve both.
_VERSIONS = re.compile(r"^(/v1)*|/$")
_MCP = "/mcp/"
_IDLE_SECONDS = 3600  # a server that closes an idle connection before its client does may lose a request
_BACKLOG = 2048
_MOST_CONNECTIONS = 128  # of a program in a sandbox


class Holder(Protocol):
    """The holder of a key: one seat."""

    tools: Tools | None

    @property
    def is_over(self) -> bool: ...
    def take(self, call: Call) -> None: ...


class _OneSeatsProtocol(H11Protocol):
    """Drops the connections beyond a limit. A program that used up this process's files would earn an outage."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > _MOST_CONNECTIONS:
            transport.abort()


class Listener:
    """The gateway's HTTP server, on a free port of loopback. It takes connections as soon as it is made."""

    def __init__(self) -> None:
        self.loop = servers_loop()
        self._holders: dict[str, Holder] = {}
        self._mcp = McpTools()
        self._apis = {_VERSIONS.sub("", api.path): api for api in APIS.values()}
        self._common_config = self._config_with("auto")
        self._one_seats_config = self._config_with(_OneSeatsProtocol)
        allow_many_files()  # each call under way takes two
        listening = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
        self.port: int = listening.getsockname()[1]
        self._started = asyncio.run_coroutine_threadsafe(self._serve_on(listening, self._common_config), self.loop)

    async def serve_on(self, listening: socket.socket) -> Callable[[], None]:
        """Serves a socket of one seat's own, and returns the function that closes it and its connections."""
        return await self._serve_on(listening, self._one_seats_config)

    def _config_with(self, protocol: Any) -> uvicorn.Config:
        config = uvicorn.Config(
            self._respond,
            http=protocol,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_keep_alive=_IDLE_SECONDS,
        )
        config.load()
        return config

    @staticmethod
    async def _serve_on(listening: socket.socket, config: uvicorn.Config) -> Callable[[], None]:
        listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Its `serve` would also take the process's signals, and wake ten times a second.
        server = uvicorn.Server(config)
        server.lifespan = config.lifespan_class(config)
        await server.startup([listening])

        def stop() -> None:
            for serving in server.servers:
                serving.close()
            for connection in list(server.server_state.connections):
                connection.transport.abort()

        return stop

    def admit(self, key: str, holder: Holder) -> None:
        self._holders[key] = holder

    def dismiss(self, key: str) -> None:
        self._holders.pop(key, None)

    async def _respond(self, scope: Any, receive: Receive, send: Send) -> None:
        path: str = scope["path"]
        headers = dict(scope["headers"])
        is_for_tools = path.startswith(_MCP)
        holder = self._holder_of([path.removeprefix(_MCP).rstrip("/")] if is_for_tools else _keys_in(headers))
        if is_for_tools and holder and holder.tools:
            await self._mcp.respond(holder.tools, scope, receive, send)
            return
        route = _VERSIONS.sub("", path)
        api = self._apis.get(route)
        response = Response(api or _likely_api(route, headers))
        if not is_for_tools and (api is None or scope["method"] != "POST"):
            offered = ", ".join(f"/v1{route}" for route in self._apis)
            response.refuse(404, "unknown_url", f"{scope['method']} {path} is not offered, only POST to {offered}")
        elif holder is None or api is None:
            response.refuse(401, "invalid_api_key", "the key is wrong, or its seat's game is over")
        elif call := await _read_call(api, scope, receive, response):
            await self._serve(call, headers, receive, send)
            return
        await response.send_all(send)

    async def _serve(self, call: Call, headers: dict[bytes, bytes], receive: Receive, send: Send) -> None:
        # The key may have ended while the request was being read.
        if holder := self._holder_of(_keys_in(headers)):
            holder.take(call)
        else:
            call.response.refuse(401, "invalid_api_key", "its seat's game is over")

        async def watch() -> None:
            await receive()
            if call.on_hang_up:
                call.on_hang_up()

        watching = asyncio.create_task(watch())
        try:
            await call.response.send_all(send)
        finally:
            watching.cancel()

    def _holder_of(self, keys: list[str]) -> Holder | None:
        holders = (self._holders.get(key) for key in keys)
        return next((holder for holder in holders if holder and not holder.is_over), None)


def _keys_in(headers: dict[bytes, bytes]) -> list[str]:
    """Returns the keys that a request shows. Anthropic's client may show two."""
    bearer = headers.get(b"authorization", b"").rpartition(b" ")[2]
    return [key.decode("latin-1") for key in (bearer, headers.get(b"x-api-key", b""))]


def _likely_api(route: str, headers: dict[bytes, bytes]) -> Api:
    """Returns the API in whose form to refuse a path that none offers."""
    is_anthropics = route.startswith("/messages") or b"anthropic-version" in headers
    return next((api for api in APIS.values() if is_anthropics and api.provider is ANTHROPIC), CHAT)


async def _read_call(api: Api, scope: Any, receive: Receive, response: Response) -> Call | None:
    """Reads a request's body. Returns None, and refuses the request, if that is too large or no JSON object."""
    most = PAYLOAD_MIB.value * 2**20
    content = bytearray()
    has_more = True
    while has_more and len(content) <= most:
        message = await receive()
        content += message.get("body", b"")
        has_more = message.get("more_body", False)
    if len(content) > most:
        response.refuse(413, "request_too_large", f"the request is over {PAYLOAD_MIB.name()}")
        return None
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        response.refuse(400, "invalid_json", "the request's body is no JSON object")
        return None
    query = scope["query_string"].decode("latin-1")
    return Call(api=api, query=query, headers=scope["headers"], content=bytes(content), body=body, response=response)


_lock = threading.Lock()  # each implementation makes its actors on a thread of its own
_listeners: dict[int, Listener] = {}  # by process, since a fork leaves the loop's thread behind


def listener() -> Listener:
    """Returns this process's listener, which is started on first use."""
    with _lock:
        if os.getpid() not in _listeners:
            _listeners[os.getpid()] = Listener()
        return _listeners[os.getpid()]
