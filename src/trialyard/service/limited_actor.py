"""Holds the actor in one seat to its run's cost limit. Seats of runs without one have none of this."""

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
    """Counts what its actor reports, and no longer calls a method that has cost money once the limit is reached.

    A bundled model asks before each of its requests, and finds the limit by the account that this keeps open.
    """

    def __init__(self, host: InstanceHost, join: events.Join, add_to_batch: AddToBatch | None) -> None:
        super().__init__(host, join, add_to_batch)
        assert join.cost_limit is not None
        self._account = budgets.hear(join.cost_limit).watch(join.trial_id)
        self._usage = defaultdict[str, float](float)
        self._payer = (self.implementation, "on_start")  # the method that was called last

    def add_note(self, note: Any, usage: Mapping[str, float] | None) -> None:
        if usage and not self.muted:  # first, since the orchestrator may tell of it as soon as it is sent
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
        self._payer = (self.implementation, method)
        if not self.failed and (refusal := self._account.budget.refusal_of(self._payer)):
            raise Unavailable(refusal.detail, cause=refusal.cause)

    def _count(self, usage: Mapping[str, float]) -> None:
        budget = self._account.budget
        for name, amount in usage.items():
            self._usage[name] += amount
        cost = usage.get(budgets.COST, 0.0)
        if math.isfinite(cost) and self._account.report(cost):  # the orchestrator blames it for any other number
            budget.note_payer(self._payer)
        if budgets.is_unpriced(self._usage):
            budget.note_payer(self._payer)
            budget.note_unpriced(self.implementation)
