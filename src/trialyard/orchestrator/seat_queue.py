"""Queues the trials that wait for room in a service that has said how many seats it takes."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.link import ServiceLink

Demand = Counter[tuple[ServiceLink, bool]]
"""The number of instances that a trial needs of each service, for its actors (True) and its environment (False)."""


class Request(NamedTuple):
    """A trial's request to be placed."""

    trial: TrialMachine
    demand: Callable[[], Demand]
    """Counts the seats that the trial needs now, which changes as services come and go."""
    place: Callable[[], None]
    """Binds the trial's participants."""


class SeatQueue:
    """Admits trials in the order that they came, and each only when there is room for all of its participants.

    So no two trials hold seats that the other waits for, and a large trial is not starved by small trials.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queued: dict[str, Request] = {}
        self._is_due = False

    def admit(self, request: Request) -> None:
        """Places a trial, now or when its turn has come. None of its clocks runs meanwhile."""
        trial = request.trial
        if trial.id in self._queued:
            self.look_again()
            return
        demand = request.demand()
        if not demand or (not self._queued and fits(demand)):
            request.place()
            return
        trial.waits.pause(self._clock.now())
        self._queued[trial.id] = request
        self.look_again()

    def forget(self, trial: TrialMachine) -> None:
        """Takes a trial out of the queue, if it is there, and lets its waits run again."""
        if self._queued.pop(trial.id, None):
            trial.waits.resume(self._clock.now())
            self.look_again()

    def look_again(self) -> None:
        """Schedules a look at the queue. It cannot be now, since room is made in the middle of another trial's end."""
        if self._queued and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._admit_next)

    def _admit_next(self) -> None:
        """Places each queued trial that fits, unless it would take room that an earlier trial is waiting for."""
        self._is_due = False
        awaited: set[tuple[ServiceLink, bool]] = set()  # the kinds of seat that an earlier trial lacks
        stuck: set[object] = set()  # the rosters that do not fit, whose later trials need not be looked at
        for trial, demand_now, place in list(self._queued.values()):
            # A trial that holds seats may pass the others, since an earlier trial may be waiting for just those seats.
            holds_seats = bool(trial.spec_id)
            if trial.id not in self._queued or (trial.roster in stuck and not holds_seats):
                continue
            demand = demand_now()
            if (holds_seats or awaited.isdisjoint(demand)) and fits(demand):
                del self._queued[trial.id]
                trial.waits.resume(self._clock.now())
                place()
            else:
                for (link, is_actor), count in demand.items():
                    if count > link.room(is_actor=is_actor):
                        awaited.add((link, is_actor))
                stuck.add(trial.roster)


def fits(demand: Demand) -> bool:
    """Returns whether every service has room now for its part of a demand."""
    return all(count <= link.room(is_actor=is_actor) for (link, is_actor), count in demand.items())
