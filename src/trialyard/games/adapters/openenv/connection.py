"""Holds one episode's WebSocket to an OpenEnv server, and queues for a place when that server is full."""

import asyncio
import contextlib
import json
import time
import weakref
from collections.abc import Mapping
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, ConnectionClosedOK, WebSocketException

from trialyard._util.http import may_use_proxy
from trialyard.errors import ContractError, brief, describe
from trialyard.limits import PAYLOAD_MIB
from trialyard.service.actor import Unavailable

LONGEST_QUEUE = 3600.0  # seconds
_FIRST_POLL = 0.02
_LONGEST_POLL = 1.0
_CLOSE_SECONDS = 5


class _Queue:
    """The connections that wait for a place on one server.

    Only the connection that holds `head` asks the server. `vacancy` is set when one of our own connections leaves, but
    other programs may hold places too, so the head must also poll.
    """

    def __init__(self) -> None:
        self.head = asyncio.Lock()
        self.vacancy = asyncio.Event()


_queues = weakref.WeakValueDictionary[tuple[object, str], _Queue]()  # by event loop and URL


class Connection:
    """A WebSocket that holds one of an OpenEnv server's places, and so one environment there."""

    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url = url
        self._headers = headers
        self._timeout = timeout
        self._queue = _queues.setdefault((asyncio.get_running_loop(), url), _Queue())
        self._socket: ClientConnection | None = None

    async def open(self) -> None:
        """Connects, and waits its turn if the server is full. Raises Unavailable if there is no room for an hour."""
        queue = self._queue
        if not queue.head.locked() and await self._try_to_enter():
            return
        async with queue.head:
            pause = _FIRST_POLL
            last_try = time.monotonic() + LONGEST_QUEUE
            while True:
                queue.vacancy.clear()
                if await self._try_to_enter():
                    return
                if time.monotonic() > last_try:
                    raise Unavailable(f"{self._url} has had no room for {LONGEST_QUEUE:g} s", permanent=True)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(queue.vacancy.wait(), pause)
                pause = min(2 * pause, _LONGEST_POLL)

    async def request(self, kind: str, data: Any) -> tuple[str, dict[str, Any]]:
        """Sends a message of this type, and returns the answer's type and data."""
        try:
            return await self._exchange({"type": kind, "data": data})
        except ConnectionClosed as error:
            raise self._lost(error) from None

    async def close(self) -> None:
        """Gives the place up. It waits for the server to hang up, which the server does once the place is free."""
        socket = self._socket
        self._socket = None
        if socket is not None:
            with contextlib.suppress(ConnectionClosed, TimeoutError):
                await socket.send(json.dumps({"type": "close"}))
                await asyncio.wait_for(socket.wait_closed(), _CLOSE_SECONDS)
            await socket.close()
            self._queue.vacancy.set()

    async def _try_to_enter(self) -> bool:
        """Connects once, and returns whether the server had room."""
        try:
            socket = await connect(
                self._url,
                additional_headers=self._headers,
                proxy=may_use_proxy(self._url) or None,
                max_size=PAYLOAD_MIB.value * 2**20,
                open_timeout=self._timeout or None,
                ping_timeout=None,  # a server whose step blocks answers no pings
            )
        except (OSError, WebSocketException) as error:
            raise Unavailable(f"cannot reach {self._url}: {describe(error)}") from None
        self._socket = socket
        try:
            # The server answers a message of no known type only if it has given us a place, and changes nothing for it.
            _, data = await self._exchange({"type": "hello"})
        except ConnectionClosedOK:  # a full server may hang up before it is heard
            data = {"code": "CAPACITY_REACHED"}
        except ConnectionClosed as error:
            raise self._lost(error) from None
        if data.get("code") in ("FACTORY_ERROR", "SESSION_ERROR"):
            raise ContractError(f"{self._url} cannot start a session: {data.get('message')}")
        is_full = data.get("code") == "CAPACITY_REACHED"
        if is_full:
            self._socket = None
            await socket.close()
        return not is_full

    async def _exchange(self, message: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Sends a message, and returns the type and data of the answer that comes within the time limit."""
        assert self._socket
        try:
            async with asyncio.timeout(self._timeout or None):
                with contextlib.suppress(ConnectionClosed):  # the server's last message may say why it hung up
                    await self._socket.send(json.dumps(message))
                text = await self._socket.recv()
        except TimeoutError:
            raise Unavailable(f"{self._url} did not answer within {self._timeout:g} s") from None
        try:
            answer = json.loads(text)
            return str(answer["type"]), dict(answer["data"])
        except (ValueError, TypeError, KeyError, RecursionError):
            raise ContractError(f"{self._url} does not answer as an OpenEnv server does: {brief(text)}") from None

    def _lost(self, error: ConnectionClosed) -> Unavailable:
        return Unavailable(f"the connection to {self._url} was lost: {error}")
