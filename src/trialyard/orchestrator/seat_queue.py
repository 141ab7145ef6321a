"""The trials that wait for room in a service that has said how many seats it takes."""

import asyncio
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.link import ServiceLink

Demand = Counter[tuple[ServiceLink, bool]]
"""How many instances a trial needs of each service, for its actors (True) and for its environment (False)."""


class Request(NamedTuple):
    trial: TrialMachine
    demand: Callable[[], Demand]
    place: Callable[[], None]


class SeatQueue:
    """Admits trials in the order that they came, and each only when there is room for all of its participants.

    So no two trials hold seats that the other waits for, and a large one is not starved by small ones.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queued: dict[str, Request] = {}
        self._is_due = False

    def admit(self, request: Request) -> None:
        """Places a trial, now or when its turn has come. None of its clocks runs meanwhile."""
        trial = request.trial
        if trial.id in self._queued:
            return self.look_again()
        demand = request.demand()
        if not demand or (not self._queued and fits(demand)):
            return request.place()
        trial.waits.pause(self._clock.now())
        self._queued[trial.id] = request
        return self.look_again()

    def forget(self, trial: TrialMachine) -> None:
        if self._queued.pop(trial.id, None):
            trial.waits.resume(self._clock.now())
            self.look_again()

    def look_again(self) -> None:
        """Soon, since room is made while another trial is in the middle of ending."""
        if self._queued and not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._admit_next)

    def _admit_next(self) -> None:
        self._is_due = False
        awaited = set[tuple[ServiceLink, bool]]()  # by an earlier trial
        stuck = set[object]()  # rosters, whose later trials need not be looked at
        for trial, demand_now, place in list(self._queued.values()):
            holds_seats = bool(trial.spec_id)  # and an earlier trial may be waiting for just those
            if trial.id not in self._queued or (trial.roster in stuck and not holds_seats):
                continue
            demand = demand_now()
            if (holds_seats or awaited.isdisjoint(demand)) and fits(demand):
                del self._queued[trial.id]
                trial.waits.resume(self._clock.now())
                place()
            else:
                awaited.update(key for key, count in demand.items() if count > key[0].room(is_actor=key[1]))
                stuck.add(trial.roster)


def fits(demand: Demand) -> bool:
    return all(count <= link.room(is_actor=is_actor) for (link, is_actor), count in demand.items())
