"""The connection to one server, which all the actors of a process share."""

import asyncio
import functools
import json
import os
import threading
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from trialyard.agents.llm.credentials import Credentials
from trialyard.agents.llm.failures import Kind, RequestError
from trialyard.agents.redaction import recordable
from trialyard.concurrency_limit import ConcurrencyLimit
from trialyard.http_client import may_use_proxy
from trialyard.loops import LoopThread


class Server:
    """Its coroutines belong on `loop`: actors run on several loops, and a limit must hold across all of them."""

    def __init__(self, credentials: Credentials, loop: asyncio.AbstractEventLoop, gate: ConcurrencyLimit) -> None:
        import openai

        self.credentials, self.loop, self.gate = credentials, loop, gate
        url = urlsplit(credentials.url)
        self._client: Any = openai.AsyncOpenAI(
            base_url=url._replace(query="").geturl(),
            default_query=dict(parse_qsl(url.query, keep_blank_values=True)),
            api_key=credentials.key,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(
                trust_env=may_use_proxy(credentials.url), event_hooks={"request": [self._guard]}
            ),
        )

    async def post(self, request: dict[str, Any], timeout: float) -> tuple[int, Mapping[str, str], Any]:
        """Returns the status, the headers, and the body as JSON or else as text. Raises RequestError for no answer."""
        import openai

        host, rest = self.credentials.host, {k: v for k, v in request.items() if k not in ("model", "messages")}
        try:
            async with asyncio.timeout(timeout):
                create = self._client.chat.completions.with_raw_response.create
                answer = await create(
                    model=request["model"], messages=request["messages"], extra_body=rest, timeout=None
                )
                response = answer.http_response
        except (TimeoutError, openai.APITimeoutError):
            raise RequestError(f"{host} did not answer within {timeout:g} s") from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, RequestError):
                raise error.__cause__ from None
            raise RequestError(f"cannot reach {host}: {error.__cause__ or error}") from None
        except openai.APIStatusError as error:
            response = error.response
        try:
            body = recordable(json.loads(response.text, strict=False), self.credentials.without_secrets)
        except (ValueError, RecursionError):
            body = self.credentials.without_secrets(response.text)
        return response.status_code, response.headers, body

    async def _guard(self, request: Any) -> None:
        """Sees each request as it leaves, a redirected one too."""
        own = self._client.base_url
        if (request.url.scheme, request.url.netloc) != (own.scheme, own.netloc):
            where = f"{request.url.scheme}://{request.url.netloc.decode()}"
            detail = f"{self.credentials.host} redirects to {where}, which its key is not sent to: correct the base URL"
            raise RequestError(detail, Kind.PERMANENT)
        for name, value in () if self.credentials.is_usual else self.credentials.ambient_headers:
            if request.headers.get(name) == value:
                del request.headers[name]
        if "authorization" not in request.headers:
            request.headers["authorization"] = f"Bearer {self.credentials.key}"


class _Servers:
    def __init__(self) -> None:
        self._lock = threading.Lock()  # each implementation makes its actors on a thread of its own
        self._gates: dict[str, ConcurrencyLimit] = {}
        self._servers: dict[Credentials, Server] = {}

    @functools.cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return LoopThread("trialyard-llm", asyncio.new_event_loop()).loop

    def get(self, credentials: Credentials, concurrency: int | None) -> Server:
        with self._lock:
            gate = self._gates.setdefault(credentials.url.rstrip("/"), ConcurrencyLimit())
            gate.lower_to(concurrency)
            if credentials not in self._servers:
                self._servers[credentials] = Server(credentials, self._loop, gate)
            return self._servers[credentials]


_servers = _Servers()


def server_for(credentials: Credentials, concurrency: int | None) -> Server:
    return _servers.get(credentials, concurrency)


def _forget_servers() -> None:
    global _servers
    _servers = _Servers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_servers)  # a fork leaves the loop's thread behind
