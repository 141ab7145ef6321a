"""Lets only so many requests go to one server at a time, from this process or from all of a run's workers."""

import contextlib
import hashlib
import itertools
import json

import trialyard as ty
from trialyard.agents.backends.base import Backend, Request, RequestError, Wrapper
from trialyard.agents.backends.completion import Completion
from trialyard.agents.backends.outages import LONGEST_BACK_OFF, LONGEST_QUEUE
from trialyard.agents.backends.providers.billing import bill_for, refuse
from trialyard.agents.backends.providers.server import Server
from trialyard.cost import run_limits

_tickets = itertools.count()


class Queued(Wrapper):
    """Makes a request wait, on nobody's clock, until its server has room and any Retry-After has passed."""

    def __init__(
        self, inner: Backend, agent: str, server: Server, concurrency: int | None, token_budget: int | None
    ) -> None:
        super().__init__(inner)
        self._agent = agent
        self._gate = server.gate
        self._server_key = _digest(server.credentials.url.rstrip("/"))
        self._concurrency = concurrency
        self._token_budget = token_budget

    def begin(self, seat: ty.Seat) -> None:
        """Applies this seat's limit on concurrency to the server, once, for as long as the seat plays."""
        if self._concurrency:
            self._gate.hold(self._concurrency, until=lambda: seat.is_over)
            self._concurrency = None

    async def complete(self, request: Request) -> Completion:
        self.begin(request.turn.seat)  # in case a subclass's on_start has not called its base's
        waiting = contextlib.nullcontext() if self._gate.is_open else request.clock.pause_clock(LONGEST_QUEUE)
        with waiting:
            await self._gate.enter()
        try:
            if run_limits.shared:
                return await self._within_run(request, run_limits.shared)
            return await self._inner.complete(request)
        except RequestError as error:
            if 0 < error.retry_after <= LONGEST_BACK_OFF:
                self._gate.close_for(error.retry_after)
                if run_limits.shared:
                    run_limits.shared.close_for(self._server_key, error.retry_after)
            raise
        finally:
            self._gate.leave()

    async def _within_run(self, request: Request, limits: run_limits.RunLimits) -> Completion:
        """Sends a request within the limits that all of a run's workers share, and reports its bill to them."""
        ticket = next(_tickets)
        completion = Completion()
        try:
            with request.clock.pause_clock(LONGEST_QUEUE):
                refuse(await limits.acquire(ticket, self._claim(request.turn.seat)))
            completion = await self._inner.complete(request)
        except RequestError as error:
            completion = error.completion
            raise
        finally:
            limits.release(ticket, bill_for(self.name, completion))
        return completion

    def _claim(self, seat: ty.Seat) -> run_limits.Claim:
        """Returns a request's claim on the run's limits. Seats with the same name and options are one agent."""
        agent = _digest(json.dumps([self._agent, dict(seat.options)], default=lambda value: type(value).__name__))
        return run_limits.Claim(
            seat.trial_id, self._server_key, self._gate.limit, agent, token_budget=self._token_budget
        )


def _digest(text: str) -> str:
    """Returns a digest to send in place of a text that may hold a key, which must stay in this process."""
    return hashlib.sha256(text.encode()).hexdigest()
