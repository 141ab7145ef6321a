"""Gets one actor its completions: in a form that the server takes, a limited number at a time, and despite outages."""

import asyncio
import contextlib
import hashlib
import itertools
import json
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import trialyard as ty
from trialyard import run_limits
from trialyard.agents.completion import Completion
from trialyard.agents.conversation import estimate_tokens
from trialyard.agents.llm.billing import Billing, refuse
from trialyard.agents.llm.cache import Cache, key_of, lock_for
from trialyard.agents.llm.failures import Kind, RequestError, failure_in
from trialyard.agents.llm.response import MalformedReplyError, read_completion
from trialyard.agents.llm.server import Server
from trialyard.agents.llm.traits import STRIKES, Traits, traits_of, with_renamed
from trialyard.agents.outages import CONTENT_FILTER, LONGEST_BACK_OFF, PROMPT_TOO_LONG, back_off, gave_up, refund_time
from trialyard.budgets import Bill

Request = dict[str, Any]
Forms = Mapping[str, Request]
"""Ways to ask the same thing, by name and best first."""
Answer = tuple[Completion, Any]  # with the body that it was read from

LONGEST_QUEUE = 3000.0
_USUAL_CONTEXTS = (2048, 4096, 8192, 16384, 32768)
_tickets = itertools.count()


class PromptTooLong(ty.Unavailable):
    pass


@dataclass
class Provider:
    server: Server
    model: str
    chosen_fields: Collection[str]
    """Those of a request that the user has set."""
    billing: Billing
    cache: Cache | None
    retries: int
    timeout: float
    _received: list[Completion] = field(default_factory=list)
    _bill: Bill | None = None

    async def complete(self, turn: ty.Turn, forms: Forms) -> Completion:
        return await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._complete(turn, forms), self.server.loop)
        )

    def take_received(self) -> list[Completion]:
        """All that came since this was last called, with those that failed."""
        received, self._received = self._received, []
        return received

    async def _complete(self, turn: ty.Turn, forms: Forms) -> Completion:
        if self.cache is None:
            return (await self._ask_server(turn, forms))[0]
        keys = {form: key_of(self.server.credentials.url, request, turn) for form, request in forms.items()}
        lock = lock_for(next(iter(keys.values())))
        with turn.pause_clock(LONGEST_QUEUE) if lock.locked() else contextlib.nullcontext():
            await lock.acquire()
        try:
            if hit := await asyncio.to_thread(_find, self.cache, forms, keys):
                self._received.append(hit)
                return hit
            completion, body = await self._ask_server(turn, forms)
            if not completion.is_empty:
                await asyncio.to_thread(self.cache.put, keys[completion.form], body)
            return completion
        finally:
            lock.release()

    async def _ask_server(self, turn: ty.Turn, forms: Forms) -> Answer:
        """Each refusal counts against its form, once another form has been answered."""
        traits = traits_of(turn.seat, self.model)
        left = {form: request for form, request in forms.items() if traits.strikes[form] < STRIKES} or dict(forms)
        refused: list[str] = []
        for attempt in range(self.retries + 1):
            choked: list[str] = []
            for form, request in list(left.items()):
                try:
                    answer = await self._try_adapted(turn, form, request, traits)
                except RequestError as error:
                    trouble = error
                else:
                    traits.strikes.update(choked + refused * STRIKES)
                    return answer
                trouble.detail = self.server.credentials.without_any_key(trouble.detail)
                self._raise_if_final(trouble, request, has_other_forms=len(left) > 1)
                if trouble.kind is Kind.REFUSED:
                    refused.append(form)
                    del left[form]
                elif trouble.kind is Kind.SERVER_ERROR and attempt:  # only a second one suggests that it is the form
                    choked.append(form)
                else:
                    break
            if attempt == self.retries or trouble.retry_after > LONGEST_BACK_OFF:
                break
            if trouble.retry_after:
                self.server.gate.close_for(trouble.retry_after)
                if run_limits.shared:
                    run_limits.shared.close_for(self._server_key, trouble.retry_after)
            await back_off(turn, attempt, trouble.retry_after)
        raise gave_up(trouble.detail, attempt + 1)

    def _raise_if_final(self, trouble: RequestError, request: Request, *, has_other_forms: bool) -> None:
        if trouble.kind is Kind.TOO_LONG:
            raise PromptTooLong(trouble.detail, cause=PROMPT_TOO_LONG)
        if trouble.kind is Kind.FILTERED:
            raise ty.Unavailable(trouble.detail, cause=CONTENT_FILTER)
        for name in self.chosen_fields:
            if trouble.blames(name):
                advice = f"the model does not take {name}={request[name]}: change that option, or leave it out"
                raise ty.Unavailable(f"{advice}. {trouble.detail}", permanent=True)
        if trouble.kind is Kind.PERMANENT or (trouble.kind is Kind.REFUSED and not has_other_forms):
            raise ty.Unavailable(trouble.detail, permanent=True)

    async def _try_adapted(self, turn: ty.Turn, form: str, request: Request, traits: Traits) -> Answer:
        """A field that the user did not choose is renamed or left out if the server wants that."""
        renamed = dict(traits.renamed)
        while True:
            try:
                completion, body = await self._try(turn, form, sent := with_renamed(request, renamed))
            except RequestError as error:
                if "max_tokens" in sent and error.mentions("max_completion_tokens"):
                    renamed["max_tokens"] = "max_completion_tokens"
                elif "seed" in sent and "seed" not in self.chosen_fields and error.mentions("seed"):
                    renamed["seed"] = None
                else:
                    raise
            else:
                traits.renamed |= renamed
                if "seed" in renamed:
                    traits.warn_once("seed", f"'{self.model}' takes no seed, so its rollouts cannot be played again")
                if _is_prompt_cut(completion):
                    traits.warn_once("context", _context_warning(self.model, completion))
                return completion, body

    async def _try(self, turn: ty.Turn, form: str, request: Request) -> Answer:
        gate = self.server.gate
        with contextlib.nullcontext() if gate.is_open else turn.pause_clock(LONGEST_QUEUE):
            await gate.enter()
        began, ticket, self._bill = time.monotonic(), next(_tickets), None
        try:
            if run_limits.shared:
                with turn.pause_clock(LONGEST_QUEUE):
                    refuse(await run_limits.shared.acquire(ticket, self._claim(turn.seat)))
                began = time.monotonic()
            self.billing.check(turn.seat)
            return await self._send(turn.seat, form, request)
        except RequestError:
            refund_time(turn, began)
            raise
        finally:
            gate.leave()
            if run_limits.shared:
                run_limits.shared.release(ticket, self._bill)

    @property
    def _server_key(self) -> str:
        return _digest(self.server.credentials.url.rstrip("/"))

    def _claim(self, seat: ty.Seat) -> run_limits.Claim:
        agent = _digest(json.dumps([self.model, dict(seat.options)], default=lambda value: type(value).__name__))
        return run_limits.Claim(
            seat.trial_id, self._server_key, self.server.gate.limit, agent, self.billing.token_budget
        )

    async def _send(self, seat: ty.Seat, form: str, request: Request) -> Answer:
        began, credentials = time.monotonic(), self.server.credentials
        status, headers, body = await self.server.post(request, self.timeout)
        failure = failure_in(status, headers, body, f"'{self.model}' at {credentials.host}")
        try:
            completion = read_completion(form, request, body)
        except MalformedReplyError:
            raise failure or RequestError(f"{credentials.host} did not answer with a chat completion") from None
        completion.seconds = round(time.monotonic() - began, 3)
        completion.error = credentials.without_any_key(failure.detail) if failure else ""
        self._received.append(completion)
        if completion.usage or not failure:
            self._bill = self.billing.charge(seat, completion)
        else:  # nothing says that it was billed
            completion.input_tokens = completion.output_tokens = 0
        if failure:
            raise failure
        return completion, body


def _digest(text: str) -> str:
    """It may hold a key, which is to stay in this process."""
    return hashlib.sha256(text.encode()).hexdigest()


def _find(cache: Cache, forms: Forms, keys: Mapping[str, str]) -> Completion | None:
    """In any form, since which one was sent depended on what was known of the server then."""
    for form, key in keys.items():
        try:
            if (body := cache.get(key)) is not None:
                return replace(read_completion(form, forms[form], body), cache_hit=True, cost=0.0)
        except MalformedReplyError as error:
            cache.warn_of_damage(key, error)
    return None


def _is_prompt_cut(completion: Completion) -> bool:
    """Ollama cuts a prompt to its context without a word. Its count then falls far short, or fills that context."""
    counted, estimated = completion.input_tokens, estimate_tokens(completion.prompt)
    fills_context = any(size - 8 <= counted <= size for size in _USUAL_CONTEXTS)
    return estimated - counted > 500 and (counted < 0.6 * estimated or fills_context)


def _context_warning(model: str, completion: Completion) -> str:
    return (
        f"The server of '{model}' counted {completion.input_tokens:,} tokens in a prompt of about "
        f"{estimate_tokens(completion.prompt):,}, so it may be cutting prompts to its context. Raise that "
        "(OLLAMA_CONTEXT_LENGTH, for Ollama), or lower history_tokens"
    )
