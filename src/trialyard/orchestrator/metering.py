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
        # A trial that was resumed has spent something already.
        self._cost = sum(seat.info.usage.get(budgets.COST, 0.0) for seat in trial.seats)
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
        """Counts the cost of one answer or note. A seat that uses tokens and gives no cost is noted as unpriced."""
        budget = self._account.budget
        if cost := usage.get(budgets.COST, 0.0):
            budget.note_payer(_payer(seat))
            self._cost += cost
            self._account.record(self._cost)
        elif budgets.is_unpriced({**seat.info.usage, **usage}):
            budget.note_payer(_payer(seat))
            budget.note_unpriced(seat.info.label)


class CostGate:
    """A sink that keeps turns from an actor that costs money, once the run's cost limit is reached.

    It stands before a service that does not keep to the limit by itself.
    """

    def __init__(self, sink: Sink, trial: TrialMachine, seat: SeatState, clock: Clock) -> None:
        self.stalls = sink.stalls
        self.release = sink.release
        self._sink = sink
        self._trial = trial
        self._seat = seat
        self._clock = clock
        self._budget = budgets.hear(trial.params.cost_limit)

    def send(self, event: Event, size: int) -> None:
        may_cost = type(event) is Turn and (event.act or not self._seat.plays)  # an observer may work on any turn
        refusal = self._budget.refusal_of(_payer(self._seat)) if may_cost else None
        if refusal:
            asyncio.get_running_loop().call_soon(self._refuse, refusal)  # not now, in the middle of the trial's step
        else:
            self._sink.send(event, size)

    def _refuse(self, refusal: budgets.Refusal) -> None:
        """Tells the trial of an outage, as if the seat's own service had refused the turn."""
        failure = pb.Failure(kind=pb.Failure.KIND_UNAVAILABLE, detail=refusal.detail, cause=refusal.cause)
        now = self._clock.now()
        try:
            self._trial.receive(self._seat, pb.Frame(failure=failure), now)
        except Exception as error:
            abort_for_bug(self._trial, error, now)


def _payer(seat: SeatState) -> tuple[str, str, str]:
    """Returns the key by which a budget remembers that a seat's code costs money."""
    return seat.settings.endpoint, seat.info.implementation, seat.settings.actor_class
