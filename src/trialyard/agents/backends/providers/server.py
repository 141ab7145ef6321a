"""Sends requests to a server with OpenAI's chat API, over a connection that all the actors of a process share."""

import asyncio
import functools
import json
import os
import threading
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from trialyard._util.http import may_use_proxy
from trialyard._util.loops import LoopThread
from trialyard.agents.backends.base import Backend, Kind, Request, RequestError
from trialyard.agents.backends.bounded import limit_size
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.credentials import Credentials
from trialyard.agents.backends.providers.failures import failure_in
from trialyard.agents.backends.providers.response import MalformedReplyError, read_completion
from trialyard.cost.concurrency_limit import ConcurrencyLimit


class ChatServer(Backend):
    """The innermost backend of a model: it posts one request, and reads the completion or the failure."""

    def __init__(self, model: str, server: "Server") -> None:
        self.name = model
        self._server = server

    def redact(self, text: str) -> str:
        return self._server.credentials.without_any_key(text)

    async def complete(self, request: Request) -> Completion:
        credentials = self._server.credentials
        fields = request.fields
        response = await self._server.post(fields)
        try:
            sent = json.loads(response.content, strict=False)
            body = credentials.secrets.recordable(sent, fields)
        except (ValueError, RecursionError):
            body = self.redact(response.text)
            sent = body
        failure = failure_in(response.status_code, response.headers, body, f"'{self.name}' at {credentials.host}")
        try:
            completion = read_completion(request.form, fields, body)
        except MalformedReplyError:
            failure = failure or RequestError(f"{credentials.host} did not answer with a chat completion")
            if not isinstance(body, dict):
                raise failure from None
            # The request may have been billed even so, so its usage is read as that of an empty message.
            completion = read_completion(request.form, fields, body | {"choices": [{"message": {}}]})
        completion.redacted = body != sent
        if failure is None:
            return completion
        if not completion.usage:  # nothing says that it was billed, so the estimates are dropped
            completion.input_tokens = 0
            completion.output_tokens = 0
        failure.completion = completion
        raise failure


class Server:
    """The HTTP client for one set of credentials, with the limit on concurrency of its base URL.

    Its coroutines must run on `loop`. Actors run on several loops, and a limit must hold across all of them.
    """

    def __init__(self, credentials: Credentials, loop: asyncio.AbstractEventLoop, gate: ConcurrencyLimit) -> None:
        import openai

        self.credentials = credentials
        self.loop = loop
        self.gate = gate
        url = urlsplit(credentials.url)
        self._client: Any = openai.AsyncOpenAI(
            base_url=url._replace(query="").geturl(),
            default_query=dict(parse_qsl(url.query, keep_blank_values=True)),
            api_key=credentials.key,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(
                trust_env=may_use_proxy(credentials.url),
                event_hooks={"request": [self._check_request], "response": [limit_size]},
            ),
        )

    async def post(self, fields: dict[str, Any]) -> Any:
        """Sends a chat request, and returns the HTTP response whatever its status. No answer raises RequestError."""
        import httpx2
        import openai

        # `chat.completions.create` would match each message against its types, which costs more than all the rest.
        content = json.dumps(fields, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode()
        options = {"timeout": None, "security": {"bearer_auth": True}}  # as in `create`: never an admin's key
        try:
            return await self._client.post(
                "/chat/completions", cast_to=httpx2.Response, content=content, options=options
            )
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, RequestError):  # from one of our own hooks, which the package has wrapped
                raise error.__cause__ from None
            raise RequestError(f"cannot reach {self.credentials.host}: {error.__cause__ or error}") from None
        except openai.APIStatusError as error:
            return error.response

    async def _check_request(self, request: Any) -> None:
        """Keeps credentials from going to the wrong server. It sees each request, a redirected one too."""
        own = self._client.base_url
        if (request.url.scheme, request.url.netloc) != (own.scheme, own.netloc):
            where = f"{request.url.scheme}://{request.url.netloc.decode()}"
            detail = f"{self.credentials.host} redirects to {where}, which its key is not sent to: correct the base URL"
            raise RequestError(detail, Kind.PERMANENT)
        if not self.credentials.is_usual:
            for name, value in self.credentials.ambient_headers:
                if request.headers.get(name) == value:
                    del request.headers[name]
        if "authorization" not in request.headers:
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


def _forget_servers() -> None:
    global _servers
    _servers = _Servers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_servers)  # a fork leaves the loop's thread behind
