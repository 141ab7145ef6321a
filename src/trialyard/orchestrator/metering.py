"""Counts what trials with a cost limit spend, as their answers and notes come. Other trials have none of this."""

import asyncio
from collections.abc import Mapping

from trialyard import pb
from trialyard.core.events import Action, Entry, Event, Turn
from trialyard.core.participants import SeatState, Sink
from trialyard.core.trial import TrialMachine
from trialyard.cost import budgets
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.clock import Clock


class Meter:
    """Listens to one trial, and adds its seats' costs to its run's budget."""

    def __init__(self, trial: TrialMachine) -> None:
        self._seats = trial.seats
        self._account = budgets.hear(trial.params.cost_limit).watch(trial.id)
        self._cost = sum(seat.info.usage.get(budgets.COST, 0.0) for seat in trial.seats)  # before a restart
        self._account.record(self._cost)

    def on_entry(self, entry: Entry) -> None:
        if isinstance(entry, Action) and entry.extra is not None:
            self._count(self._seats[entry.seat], entry.extra.usage)
        elif isinstance(entry, pb.Entry) and entry.HasField("note"):
            self._count(self._seats[entry.seat], entry.note.usage)

    def on_end(self, *, is_abort: bool) -> None:
        return None  # its judges may still be grading

    def on_stored(self) -> None:
        self._account.close()

    def _count(self, seat: SeatState, usage: Mapping[str, float]) -> None:
        budget = self._account.budget
        if cost := usage.get(budgets.COST, 0.0):
            budget.note_payer(_payer(seat))
            self._cost += cost
            self._account.record(self._cost)
        elif budgets.is_unpriced({**seat.info.usage, **usage}):
            budget.note_payer(_payer(seat))
            budget.note_unpriced(seat.info.label)


class CostGate:
    """Keeps turns from an actor that costs money once the limit is reached, for a service that does not do that."""

    def __init__(self, sink: Sink, trial: TrialMachine, seat: SeatState, clock: Clock) -> None:
        self.stalls = sink.stalls
        self.release = sink.release
        self._sink = sink
        self._trial = trial
        self._seat = seat
        self._clock = clock
        self._budget = budgets.hear(trial.params.cost_limit)

    def send(self, event: Event, size: int) -> None:
        may_cost = type(event) is Turn and (event.act or not self._seat.plays)
        if may_cost and (refusal := self._budget.refusal_of(_payer(self._seat))):
            asyncio.get_running_loop().call_soon(self._refuse, refusal)  # the trial is in the middle of a step
        else:
            self._sink.send(event, size)

    def _refuse(self, refusal: budgets.Refusal) -> None:
        failure = pb.Failure(kind=pb.Failure.KIND_UNAVAILABLE, detail=refusal.detail, cause=refusal.cause)
        now = self._clock.now()
        try:
            self._trial.receive(self._seat, pb.Frame(failure=failure), now)
        except Exception as error:
            abort_for_bug(self._trial, error, now)


def _payer(seat: SeatState) -> tuple[str, str, str]:
    return seat.settings.endpoint, seat.info.implementation, seat.settings.actor_class
