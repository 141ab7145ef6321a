"""Holds the limits on models' requests for all of a run's workers."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Callable

from trialyard.cost import budgets
from trialyard.cost.concurrency_limit import ConcurrencyLimit
from trialyard.cost.run_limits import Claim
from trialyard.parallel.messages import Acquire, CloseFor, Grant, Release


class Limits:
    def __init__(self) -> None:
        self._gates = defaultdict[str, ConcurrencyLimit](ConcurrencyLimit)
        self._tokens = Counter[str]()
        self.costs = defaultdict[str, float](float)
        """By running trial, over all of its tries."""
        self._claims: dict[tuple[object, int], tuple[Claim, asyncio.Task[None]]] = {}

    def handle(self, worker: object, message: Acquire | Release | CloseFor, send: Callable[[object], None]) -> None:
        if isinstance(message, Acquire):
            self._claims[worker, message.ticket] = message.claim, asyncio.create_task(self._grant(message, send))
        elif isinstance(message, Release):
            self._release(worker, message)
        else:
            self._gates[message.server].close_for(message.seconds)

    def record(self, trial_id: str, total: float) -> None:
        """Counts what a trial's tries have cost by their records, which also have the actors that ask nobody."""
        self.costs[trial_id] = max(self.costs[trial_id], total)
        if account := budgets.account_of(trial_id):
            account.record(total)

    def forget(self, worker: object) -> None:
        for owner, ticket in list(self._claims):
            if owner is worker:
                self._release(worker, Release(ticket, None))

    async def _grant(self, request: Acquire, send: Callable[[object], None]) -> None:
        claim = request.claim
        gate = self._gates[claim.server]
        if claim.concurrency and claim.concurrency < (gate.limit or math.inf):
            gate.hold(claim.concurrency, until=lambda: False)  # the gate itself ends with its run
        await gate.enter()
        send(Grant(request.ticket, budgets.refusal_for(claim.trial_id, claim.token_budget, self._tokens[claim.agent])))

    def _release(self, worker: object, release: Release) -> None:
        claim, granting = self._claims.pop((worker, release.ticket))
        if release.bill:
            self._tokens[claim.agent] += release.bill.tokens
            self.costs[claim.trial_id] += release.bill.cost or 0.0
            budgets.charge(claim.trial_id, release.bill)
        if not granting.cancel():
            self._gates[claim.server].leave()
