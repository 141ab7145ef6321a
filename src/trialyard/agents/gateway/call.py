"""Holds one call of an agent's: its request, and the response that goes back to it."""

import asyncio
import json
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from trialyard.agents.backends.providers.apis.base import Api, Body

Headers = list[tuple[bytes, bytes]]
Send = Callable[[Any], Awaitable[None]]

STREAM = "text/event-stream"


class SavedReply(TypedDict):
    """A whole response as the agent was given it, from which the cache or a record can give it again."""

    status: int
    is_stream: bool
    text: str
    body: NotRequired[Any]
    """The JSON that a completion is read from. That of a stream is joined, and has usage that the agent may not see."""


class Response:
    """The response to a call. Writing never waits, so an agent that stops reading holds up no request.

    What is waiting to be sent is bounded, since a provider's reply is read only up to the payload limit.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        self._waiting = deque[dict[str, Any]]()
        self._has_more = asyncio.Event()
        self.has_begun = False
        self.is_ended = False

    def begin(self, status: int, headers: Iterable[tuple[bytes, bytes]]) -> None:
        self.has_begun = True
        self._add({"type": "http.response.start", "status": status, "headers": list(headers)})

    def write(self, text: str) -> None:
        self._add({"type": "http.response.body", "body": text.encode(), "more_body": True})

    def end(self, text: str = "") -> None:
        self._add({"type": "http.response.body", "body": text.encode()})
        self.is_ended = True

    def give(self, reply: SavedReply, headers: Headers | None = None) -> None:
        """Sends a whole response, with the provider's headers if they are known."""
        kind = STREAM if reply["is_stream"] else "application/json"
        length = (b"content-length", b"%d" % len(reply["text"].encode()))
        self.begin(reply["status"], [*(headers or [(b"content-type", kind.encode())]), length])
        self.end(reply["text"])

    def refuse(self, status: int, code: str, message: str) -> None:
        """Ends the response with an error in the provider's form, which is an event if a stream has begun."""
        if self.is_ended:
            return
        error = json.dumps(self._api.write_error(status, code, f"Trialyard's gateway: {message}"))
        if self.has_begun:
            self.end(f"event: error\ndata: {error}\n\n")
        else:
            self.give({"status": status, "is_stream": False, "text": error})

    async def send_all(self, send: Send) -> None:
        """Sends all that is written to an ASGI server, as it comes, until the response has ended."""
        while self._waiting or not self.is_ended:
            if self._waiting:
                await send(self._waiting.popleft())
            else:
                self._has_more.clear()
                await self._has_more.wait()

    def _add(self, message: dict[str, Any]) -> None:
        self._waiting.append(message)
        self._has_more.set()


@dataclass
class Call:
    """An agent's request to its provider, and the response to it."""

    api: Api
    query: str
    headers: Headers
    content: bytes
    body: Body
    """The JSON in `content`."""
    response: Response
    on_hang_up: Callable[[], object] | None = None
    """A function to call if the agent stops waiting for the response."""

    def rewrite(self, body: Body) -> None:
        """Replaces the request's body. An equal body keeps the bytes that the agent wrote."""
        if body != self.body:
            self.body = body
            self.content = json.dumps(body, separators=(",", ":")).encode()
