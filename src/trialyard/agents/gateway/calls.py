"""Serves one seat's calls: it prices, limits, caches and records each, or answers it from the record."""

import asyncio
import contextlib
import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import trialyard as ty
from trialyard.agents.backends.base import Backend, Fields, Request, RequestError
from trialyard.agents.backends.completion import GATEWAY, Completion, note_of, usage_of
from trialyard.agents.backends.providers.apis.values import MalformedBodyError, optional
from trialyard.agents.backends.providers.cache import Cached
from trialyard.agents.backends.providers.server import Server
from trialyard.agents.backends.redaction import recordable
from trialyard.agents.backends.trying import Retrying, Timed
from trialyard.agents.gateway.blame import Blame
from trialyard.agents.gateway.call import Call, SavedReply
from trialyard.agents.gateway.clock import SharedClock
from trialyard.agents.gateway.options import GatewayOptions, NotRecordedError
from trialyard.agents.gateway.passing import Passing
from trialyard.agents.gateway.saved import SavedReplies
from trialyard.agents.gateway.threads import Threads


@dataclass(frozen=True)
class OpenTurn:
    """A turn in which calls may be made."""

    turn: ty.Turn
    clock: SharedClock
    replies: SavedReplies
    is_past: bool
    """Whether the turn is being played again, so that `replies` answers its calls."""


class Calls:
    """The calls of one seat. `stop` is called with the reason if the seat can make no more."""

    def __init__(self, seat: ty.Seat, options: GatewayOptions, stop: Callable[[Exception], object]) -> None:
        self._seat = seat
        self._options = options
        self._stop = stop
        self._threads = Threads()
        self._repeats = Counter[str]()  # by digest: the calls that have succeeded or are under way
        self._limited_servers: set[Server] = set()
        self.blame = Blame()

    async def serve(self, call: Call, turn: OpenTurn) -> None:
        """Answers a call, and records it."""
        model = self._options.model
        try:
            call.rewrite(call.api.with_settings(call.body, model.settings))
            fields = self._fields_of(call)
            server = model.server_for(call.api)
        except ty.InputError as error:
            self._stop(ty.Unavailable(str(error), permanent=True))
            call.response.refuse(401, "no_provider", str(error))
            return
        except ValueError as error:
            cause = str(error) or f"it is no request for {call.api.path}"
            call.response.refuse(400, "invalid_request", f"the request cannot be recorded: {cause}")
            return
        digest = hashlib.sha256(call.api.name.encode() + call.content).hexdigest()
        request = Request(turn.turn, {GATEWAY: fields}, [], shared_clock=turn.clock, repeat=self._repeats[digest])
        passing = Passing(optional(fields, "model", str), call, server, self._options.timeout)
        self._repeats[digest] += 1
        completion = None
        try:
            if turn.is_past:
                completion = self._answer_from_record(call, passing, fields, turn.replies.take(digest))
            else:
                with turn.clock.call():
                    completion = await self._send(call, passing, request, turn.clock)
                if passing.reply:
                    turn.replies.add(digest, passing.reply)
        finally:
            if completion:
                self._threads.remember(call.api, passing.reply_id, call.body, completion)
            else:  # a second try of the agent's own then has the cache's key of the first
                self._repeats[digest] -= 1

    def _fields_of(self, call: Call) -> Fields:
        """Returns a call's request as the record will have it: a chat's messages and tools, and its other fields."""
        body = recordable(call.body)
        prompt = call.api.read_request(body)
        others = {name: value for name, value in body.items() if name not in call.api.prompt_fields}
        return {**others, **self._threads.whole_prompt(call.api, body, prompt)}

    def _answer_from_record(
        self, call: Call, passing: Passing, fields: Fields, reply: SavedReply | None
    ) -> Completion | None:
        if reply is None:
            self._stop(NotRecordedError())
            return None
        call.response.give(reply)
        try:
            completion = passing.read_saved(GATEWAY, fields, reply)
        except MalformedBodyError:  # the reply was an error
            return None
        self.blame.note_success(time.monotonic())
        return completion

    async def _send(self, call: Call, passing: Passing, request: Request, clock: SharedClock) -> Completion | None:
        """Gets the call answered by the cache or the provider. Returns its completion, or None if it has failed."""
        began = time.monotonic()
        task = asyncio.current_task()
        assert task

        def on_hang_up() -> None:
            if passing.abandon():
                return
            if passing.failure:  # it was waiting for another try
                self.blame.note_failure(passing.failure, passing.status, passing.failure.detail)
            elif clock.is_paused:
                self.blame.note_impatience(time.monotonic() - began)
            clock.note_provider(is_down=self.blame.is_provider_down)
            task.cancel()

        call.on_hang_up = on_hang_up
        completion = None
        failure = ""
        try:
            completion = await self._backend(call, passing).complete(request)
            self.blame.note_success(began)
        except ty.Unavailable as error:
            failure = str(error)
            if isinstance(error.__cause__, RequestError):
                self.blame.note_failure(error.__cause__, passing.status, failure)
            else:  # a budget is spent
                self._stop(error)
                call.response.refuse(402, "insufficient_quota", failure)
        finally:
            call.on_hang_up = None
            self._record(call, passing.name, request)
        clock.note_provider(is_down=self.blame.is_provider_down)
        if not call.response.is_ended:
            passing.answer(completion, failure)
        return completion

    def _backend(self, call: Call, passing: Passing) -> Backend:
        """Returns the backend for one call, with the wrappers that `llm:` has, except the one that adapts requests."""
        model = self._options.model
        server = passing.server
        is_first = server not in self._limited_servers
        backend = model.limited(Timed(passing, None), self._options.agent, server, is_first=is_first)
        backend.begin(self._seat)
        self._limited_servers.add(server)
        backend = Retrying(backend, self._options.retries)
        if model.cache:
            address = f"{server.credentials.url} {GATEWAY} {call.api.name} {call.query}"
            digest = hashlib.sha256(json.dumps(call.body, sort_keys=True).encode()).hexdigest()
            backend = Cached(backend, model.cache, f"{address} {digest}", passing.read_saved)
        return backend

    def _record(self, call: Call, model: str, request: Request) -> None:
        """Adds a note with each try of a call, and their usage."""
        received = request.received
        if not received:
            return
        settings = {name: value for name, value in request.fields.items() if name not in ("messages", "tools", "model")}
        for completion in received:
            completion.settings = settings
        if not received[-1].prompt:  # a request that was refused should show what was asked
            received[-1].prompt = request.fields["messages"]
        usage = {**usage_of(received), "requests": sum(not completion.cache_hit for completion in received)}
        try:
            self._seat.add_note(note_of(model, received, api=call.api.name), usage=usage)
        except ty.ContractError as error:
            self._stop(ty.Unavailable(f"a call cannot be recorded: {error}", cause="reply_too_large"))
            with contextlib.suppress(ty.ContractError):  # the trial is over
                self._seat.add_note(None, usage=usage)
