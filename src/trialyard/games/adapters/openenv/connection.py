"""One episode's WebSocket to an OpenEnv server, and the queue for a place on it."""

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

LONGEST_QUEUE = 3600.0
_FIRST_POLL, _LONGEST_POLL = 0.02, 1.0
_CLOSE_SECONDS = 5


class _Queue:
    """Only its first member asks the server. Other programs may hold the places, so it must poll."""

    def __init__(self) -> None:
        self.head = asyncio.Lock()
        self.vacancy = asyncio.Event()


_queues = weakref.WeakValueDictionary[tuple[object, str], _Queue]()  # by event loop and URL


class Connection:
    def __init__(self, url: str, headers: Mapping[str, str], timeout: float) -> None:
        self._url, self._headers, self._timeout = url, headers, timeout
        self._queue = _queues.setdefault((asyncio.get_running_loop(), url), _Queue())
        self._socket: ClientConnection | None = None

    async def open(self) -> None:
        queue = self._queue
        if not queue.head.locked() and await self._try_to_enter():
            return
        async with queue.head:
            pause, last_try = _FIRST_POLL, time.monotonic() + LONGEST_QUEUE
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
        """Returns the answer's type and data."""
        try:
            return await self._exchange({"type": kind, "data": data})
        except ConnectionClosed as error:
            raise self._lost(error) from None

    async def close(self) -> None:
        """The server hangs up once the place is free."""
        socket, self._socket = self._socket, None
        if socket is not None:
            with contextlib.suppress(ConnectionClosed, TimeoutError):
                await socket.send(json.dumps({"type": "close"}))
                await asyncio.wait_for(socket.wait_closed(), _CLOSE_SECONDS)
            await socket.close()
            self._queue.vacancy.set()

    async def _try_to_enter(self) -> bool:
        try:
            self._socket = socket = await connect(
                self._url,
                additional_headers=self._headers,
                proxy=may_use_proxy(self._url) or None,
                max_size=PAYLOAD_MIB.value * 2**20,
                open_timeout=self._timeout or None,
                ping_timeout=None,  # a server whose step blocks answers no pings
            )
        except (OSError, WebSocketException) as error:
            raise Unavailable(f"cannot reach {self._url}: {describe(error)}") from None
        try:
            # A message of no known type is answered only within a session, and changes nothing there.
            _, data = await self._exchange({"type": "hello"})
        except ConnectionClosedOK:  # a full server may hang up before it is heard
            data = {"code": "CAPACITY_REACHED"}
        except ConnectionClosed as error:
            raise self._lost(error) from None
        if data.get("code") in ("FACTORY_ERROR", "SESSION_ERROR"):
            raise ContractError(f"{self._url} cannot start a session: {data.get('message')}")
        if is_full := data.get("code") == "CAPACITY_REACHED":
            self._socket = None
            await socket.close()
        return not is_full

    async def _exchange(self, message: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        assert self._socket
        try:
            async with asyncio.timeout(self._timeout or None):
                with contextlib.suppress(ConnectionClosed):  # its last message may say why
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
