"""Holds the limits on models' requests for all of a run's workers, in the run's own process."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable

from trialyard.cost import budgets
from trialyard.cost.concurrency_limit import ConcurrencyLimit
from trialyard.cost.run_limits import Claim
from trialyard.parallel.messages import Acquire, CloseFor, Grant, Release


class SharedLimits:
    """Grants or refuses each request to a model, by its provider's concurrency, its token budget and the cost limit."""

    def __init__(self) -> None:
        self._concurrency = defaultdict[str, ConcurrencyLimit](ConcurrencyLimit)  # by server
        self._spent_tokens = Counter[str]()  # by agent
        self.costs = defaultdict[str, float](float)
        """The cost of each running trial by its id, over all of its tries."""
        # By worker and ticket: each claim that has not been released, and the task that grants it.
        self._claims: dict[tuple[object, int], tuple[Claim, asyncio.Task[None]]] = {}

    def handle(self, worker: object, message: Acquire | Release | CloseFor, send: Callable[[object], None]) -> None:
        """Handles a worker's message. An `Acquire` is answered through `send`, once its provider has a place."""
        if isinstance(message, Acquire):
            granting = asyncio.create_task(self._grant(message, send))
            self._claims[worker, message.ticket] = (message.claim, granting)
        elif isinstance(message, Release):
            self._release(worker, message)
        else:
            self._concurrency[message.server].close_for(message.seconds)

    def record(self, trial_id: str, total: float) -> None:
        """Counts what a trial's tries have cost by their records, which also cover actors that pay without asking."""
        self.costs[trial_id] = max(self.costs[trial_id], total)
        if account := budgets.account_of(trial_id):
            account.record(total)

    def forget(self, worker: object) -> None:
        """Releases the claims of a worker that has gone."""
        for owner, ticket in list(self._claims):
            if owner is worker:
                self._release(worker, Release(ticket, None))

    async def _grant(self, request: Acquire, send: Callable[[object], None]) -> None:
        """Waits for a place at the claim's server, and then tells the worker whether it may send its request."""
        claim = request.claim
        concurrency = self._concurrency[claim.server]
        if claim.concurrency and claim.concurrency < (concurrency.limit or math.inf):
            concurrency.hold(claim.concurrency, until=lambda: False)  # for as long as the run lasts
        await concurrency.enter()
        refusal = budgets.refusal_for(claim.trial_id, claim.token_budget, self._spent_tokens[claim.agent])
        send(Grant(request.ticket, refusal))

    def _release(self, worker: object, release: Release) -> None:
        """Counts a request's bill and frees its place, or withdraws a claim that is still waiting for a place."""
        claim, granting = self._claims.pop((worker, release.ticket))
        if release.bill:
            self._spent_tokens[claim.agent] += release.bill.tokens
            self.costs[claim.trial_id] += release.bill.cost or 0.0
            budgets.charge(claim.trial_id, release.bill)
        was_waiting = granting.cancel()
        if not was_waiting:
            self._concurrency[claim.server].leave()
