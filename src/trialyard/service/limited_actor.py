"""Holds the actor in one seat to its run's cost limit. Seats of runs without a limit use a plain `ActorInstance`."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from trialyard import pb
from trialyard.core import events
from trialyard.cost import budgets
from trialyard.service.actor import Unavailable
from trialyard.service.actor_instance import ActorInstance, AddToBatch
from trialyard.service.instance import InstanceHost, Work


class LimitedActorInstance(ActorInstance):
    """Counts the costs that its actor reports. At the limit, it stops calling any method that has cost money.

    A bundled model asks before each of its requests, and finds the limit by the account that this instance keeps open.
    """

    def __init__(self, host: InstanceHost, join: events.Join, add_to_batch: AddToBatch | None) -> None:
        super().__init__(host, join, add_to_batch)
        assert join.cost_limit is not None
        self._account = budgets.hear(join.cost_limit).watch(join.trial_id)
        self._usage = defaultdict[str, float](float)
        self._payer = (self.implementation, "on_start")  # the method that was called last

    def add_note(self, note: Any, usage: Mapping[str, float] | None) -> None:
        # The cost is counted first, since the orchestrator may tell of it as soon as the note is sent.
        if usage and not self.muted:
            self._count(pb.Note(usage=usage).usage)
        super().add_note(note, usage)

    def finish_closing(self) -> None:
        self._account.close()
        super().finish_closing()

    def _send_action(self, turn: events.Turn, action: events.Action) -> None:
        if action.extra is not None:
            self._count(action.extra.usage)
        super()._send_action(turn, action)

    def _on_turn(self, event: events.Turn) -> Work | None:
        self._check_before("act" if event.act else "on_observation")
        return super()._on_turn(event)

    def _end(self, event: events.Ending) -> Work:
        if event.linger:
            self._check_before("on_end")
        yield from super()._end(event)

    def _check_before(self, method: str) -> None:
        """Raises Unavailable if the method that is about to be called has cost money, and no more may be spent."""
        self._payer = (self.implementation, method)
        if self.failed:
            return
        if refusal := self._account.budget.refusal_of(self._payer):
            raise Unavailable(refusal.detail, cause=refusal.cause)

    def _count(self, usage: Mapping[str, float]) -> None:
        """Adds reported usage to the account, and marks the last method as a payer if no model had charged for it."""
        budget = self._account.budget
        for name, amount in usage.items():
            self._usage[name] += amount
        cost = usage.get(budgets.COST, 0.0)
        if math.isfinite(cost) and self._account.report(cost):  # the orchestrator blames it for any other number
            budget.note_payer(self._payer)
        if budgets.is_unpriced(self._usage):
            budget.note_payer(self._payer)
            budget.note_unpriced(self.implementation)
