"""Passes one call of an agent's on to its provider, and the provider's stream back as it comes."""

import asyncio
import json
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import httpx2

from trialyard.agents.backends.base import Fields, Kind, Request, RequestError
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.providers.apis.base import Joiner
from trialyard.agents.backends.providers.apis.known import CHAT
from trialyard.agents.backends.providers.apis.values import MalformedBodyError, optional
from trialyard.agents.backends.providers.failures import blames_request, may_be_quoted_as_bad_sample, mentions
from trialyard.agents.backends.providers.posting import Posting
from trialyard.agents.backends.providers.server import Server
from trialyard.agents.backends.providers.traits import traits_of
from trialyard.agents.backends.redaction import HIDDEN
from trialyard.agents.gateway.call import STREAM, Call, Headers, SavedReply
from trialyard.agents.gateway.events import EventSplitter, data_in, with_data

# These belong to one connection, or name the user's account. With the latter an agent could make its provider fail.
_NOT_PASSED = frozenset(
    b"accept-encoding api-key authorization connection content-encoding content-length cookie expect host keep-alive "
    b"openai-organization openai-project proxy-authorization set-cookie te trailer transfer-encoding upgrade x-api-key "
    b"anthropic-organization-id anthropic-workspace-id".split()
)
_USAGE_OPTIONS = "stream_options"
_LAST_SECONDS = 1.0  # for which a stream is still read once the agent has no use for more, since its usage comes last


class Passing(Posting):
    """The innermost backend of one call. Each try sends the agent's own bytes, with the provider's key.

    A stream is written to the agent from its first event that is no error. Anything else is kept for `answer`, since
    the request may yet be tried again.
    """

    def __init__(self, model: str, call: Call, server: Server, timeout: float) -> None:
        super().__init__(model, call.api, server)
        self._call = call
        self._timeout = timeout
        self._deadline: asyncio.Timeout | None = None  # of the try that is under way
        self._headers: Headers = []
        self._unwritten = ""  # the part of a stream that the agent has not been given yet
        self._is_abandoned = False
        self._has_succeeded = False
        self.reply: SavedReply | None = None
        """The provider's last response, if that came whole."""
        self.reply_id = ""
        """The provider's id for its reply."""
        self.failure: RequestError | None = None
        """The failure of the last try that failed."""
        self.status = 0
        """The status of the provider's last response."""

    def abandon(self) -> bool:
        """Notes that the agent has hung up, and returns whether a try is under way or has succeeded.

        A reply that is not streamed is billed all the same, and so is waited for.
        """
        self._is_abandoned = True
        if self._call.response.has_begun:
            self._allow(_LAST_SECONDS)
        return self._deadline is not None or self._has_succeeded

    def answer(self, completion: Completion | None, failure: str) -> None:
        """Ends the agent's response: with the cached `completion`, with what the provider sent, or with `failure`."""
        response = self._call.response
        if completion and completion.cache_hit:
            self.reply = completion.body
        if self.reply is None:
            response.refuse(502, "provider_failed", failure)
        elif response.has_begun:
            response.end(self._unwritten)
        else:
            response.give(self.reply, self._headers)

    def read_saved(self, form: str, fields: Fields, reply: Any) -> Completion:
        """Returns the completion in a reply that the cache or the record has kept, or raises MalformedBodyError."""
        if not (isinstance(reply, dict) and reply.keys() >= {"body", *SavedReply.__required_keys__}):
            raise MalformedBodyError
        completion = self._api.read_reply(form, fields, reply["body"])
        self.reply_id = optional(reply["body"], "id", str)
        return replace(completion, body=reply)

    async def complete(self, request: Request) -> Completion:
        try:
            return await self._try_with_usage(request)
        except RequestError as error:
            call = self._call
            is_refusal = error.kind is Kind.SERVER_ERROR and 400 <= self.status < 500
            sent = f"{call.body} {call.headers} {unquote(call.query)}"
            if blames_request(error) or (is_refusal and may_be_quoted_as_bad_sample(sent)):
                error.kind = Kind.REFUSED  # or an agent could have an outage whenever it liked
            has_no_second_try = call.response.has_begun or self._is_abandoned
            if has_no_second_try and error.kind in (Kind.OUTAGE, Kind.SERVER_ERROR):
                error.kind = Kind.BROKEN_OFF
            self.failure = error
            raise

    async def _try_with_usage(self, request: Request) -> Completion:
        """Makes one try. A chat's stream has its usage only on request, so this asks for that if the agent has not."""
        call = self._call
        traits = traits_of(request.turn.seat, self.name)
        own_options = optional(call.body, _USAGE_OPTIONS, dict)
        lacks_usage = call.api is CHAT and call.body.get("stream") is True and not own_options.get("include_usage")
        if lacks_usage and not traits.refuses_stream_options:
            asking = {**call.body, _USAGE_OPTIONS: {**own_options, "include_usage": True}}
            try:
                return await self._try(request, json.dumps(asking).encode(), hides_usage=True)
            except RequestError as error:
                if _USAGE_OPTIONS in call.body or not mentions(error, _USAGE_OPTIONS):
                    raise
                request.received.append(replace(error.completion, form=request.form, error=self.redact(error.detail)))
            completion = await self._try(request, call.content, hides_usage=False)
            traits.refuses_stream_options = True
            return completion
        return await self._try(request, call.content, hides_usage=False)

    async def _try(self, request: Request, content: bytes, *, hides_usage: bool) -> Completion:
        call = self._call
        self.reply = None
        stream: _Stream | None = None
        broke_off = ""
        try:
            async with asyncio.timeout(self._timeout) as self._deadline:
                response = await self.server.forward(call.api.path, call.query, self._request_headers(), content)
                try:
                    self.status = response.status_code
                    self._headers = self._response_headers(response)
                    if response.is_success and response.headers.get("content-type", "").startswith(STREAM):
                        stream = _Stream(call.api.joiner(), hides_usage=hides_usage)
                        await self._pass_stream(request.fields, response, stream)
                    else:
                        await response.aread()
                finally:
                    await response.aclose()
        except TimeoutError:
            broke_off = f"nothing came for {self._timeout:g} s"
        except MalformedBodyError:
            broke_off = "an event cannot be read"
        except httpx2.HTTPError as error:
            broke_off = str(error) or type(error).__name__
        except RequestError as error:
            if stream is None:
                raise
            broke_off = error.detail
        finally:
            self._deadline = None
        if stream:
            return self._read_stream(request, response, stream, broke_off)
        if broke_off:
            raise RequestError(f"no answer from {self.server.credentials.host}: {broke_off}")
        body, is_redacted = self._recordable(request.fields, response.text)
        text = self._without_secrets(response.text, body, is_redacted=is_redacted)
        return self._keep(request, response, body, {"status": self.status, "is_stream": False, "text": text})

    async def _pass_stream(self, fields: Fields, response: Any, stream: "_Stream") -> None:
        """Reads a stream to its end, and writes it to the agent, up to its last event."""
        splitter = EventSplitter()
        self._unwritten = ""
        async for chunk in response.aiter_text():
            for event in splitter.add(chunk):
                self._pass_event(fields, event, stream)
        for event in splitter.finish():
            self._pass_event(fields, event, stream, is_cut=True)

    def _pass_event(self, fields: Fields, event: str, stream: "_Stream", *, is_cut: bool = False) -> None:
        to_agent = self._call.response
        data, passed = self._join(stream.joiner, fields, event)
        if stream.hides_usage and isinstance(data, dict) and data.get("usage") and not data.get("choices"):
            return  # an agent that has not asked for it may fail on it
        if is_cut and not stream.joiner.is_whole:  # half of an event would spoil the error that is sent after it
            return
        stream.events.append(passed)
        self._unwritten += passed
        # The last event waits until the call is recorded, since the agent's next request may refer to it.
        if stream.joiner.is_ended:
            self._allow(_LAST_SECONDS)
        elif data is not None or to_agent.has_begun:
            if not to_agent.has_begun:
                to_agent.begin(self.status, self._headers)
                self._allow(_LAST_SECONDS if self._is_abandoned else self._timeout)
            to_agent.write(self._unwritten)
            self._unwritten = ""
            if data is not None and not self._is_abandoned:
                self._allow(self._timeout)

    def _join(self, joiner: Joiner, fields: Fields, event: str) -> tuple[Any, str]:
        """Gives an event's data to a joiner. Returns that data, and the event without secrets."""
        text = data_in(event)
        if text is None:
            return None, self.redact(event)
        data, is_redacted = self._recordable(fields, text)
        joiner.add(data if isinstance(data, dict) else str(data))
        shown = self._without_secrets(text, data, is_redacted=is_redacted)
        return data, event if shown == text else with_data(event, shown)

    def _read_stream(self, request: Request, response: Any, stream: "_Stream", broke_off: str) -> Completion:
        """Returns the completion in a stream, or raises RequestError with as much of it as came."""
        body = stream.joiner.body()
        if stream.joiner.is_whole:
            text = "".join(stream.events)
            return self._keep(request, response, body, {"status": self.status, "is_stream": True, "text": text})
        host = self.server.credentials.host
        if self._is_abandoned:
            failure = RequestError("the agent hung up before the stream's end", Kind.REFUSED)
        else:
            failure = RequestError(f"the stream from {host} broke off: {broke_off or 'it ended too early'}")
        if self._call.response.has_begun:
            failure.completion = self._as_much_as_possible(request, body)
        raise failure

    def _keep(self, request: Request, response: Any, body: Any, reply: SavedReply) -> Completion:
        """Keeps a whole response for the agent, and returns its completion or raises the failure that it reports."""
        reply["body"] = body
        self.reply = reply
        completion = self._read(request, response, body, is_redacted=False)
        self._has_succeeded = True
        self.reply_id = optional(body, "id", str)
        return replace(completion, body=reply)

    def _without_secrets(self, text: str, body: Any, *, is_redacted: bool) -> str:
        """Returns a server's text as the agent may see it. `body` is that text as the record may hold it."""
        if not isinstance(body, dict):
            return self.redact(text)
        if is_redacted and HIDDEN in (rewritten := json.dumps(body)):
            text = rewritten
        # An error may quote a part of the key.
        return self.redact(text) if body.get("error") or self.status >= 300 else text

    def _allow(self, seconds: float) -> None:
        """Moves the deadline of the try that is under way."""
        if self._deadline and not self._deadline.expired():
            self._deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    def _request_headers(self) -> Headers:
        """Returns the agent's headers, with the provider's key in the header in which the agent had put its own."""
        key = self.server.credentials.key.encode()
        headers = [(name, value) for name, value in self._call.headers if name not in _NOT_PASSED]
        if self._api.provider is not CHAT.provider and any(name == b"x-api-key" for name, _ in self._call.headers):
            return [*headers, (b"x-api-key", key)]
        return [*headers, (b"authorization", b"Bearer " + key)]

    def _response_headers(self, response: Any) -> Headers:
        passed = []
        for name, value in response.headers.raw:
            text = value.decode("latin-1")
            if name.lower() not in _NOT_PASSED and (name.lower() == b"content-type" or self.redact(text) == text):
                passed.append((name.lower(), value))
        return passed


class _Stream:
    """The state of one streamed reply."""

    def __init__(self, joiner: Joiner, *, hides_usage: bool) -> None:
        self.joiner = joiner
        self.hides_usage = hides_usage
        self.events: list[str] = []
