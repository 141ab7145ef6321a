"""A limit on what a run may cost. Models in this process find their trial's, and ask it before each request."""

import math
import threading
from dataclasses import dataclass
from typing import NamedTuple

from trialyard.errors import InputError

COST = "cost"  # in an actor's usage
LOST_COST = "lost_cost"  # a property of a trial: what its tries in lost workers cost
MAX_COST = "max_cost"  # the cause of a trial's end

_by_trial: dict[str, "Budget"] = {}


class Budget:
    """Safe on any thread."""

    def __init__(self, limit: float) -> None:
        if not (isinstance(limit, int | float) and 0 <= limit < math.inf):
            raise InputError(f"the most that a run may cost is a number of 0 or more, not {limit!r}")
        self.stopped_by: str | None = None
        """Why it has refused a trial or a request, once it has."""
        self._limit, self._spent = limit, 0.0
        self._unpriced: str | None = None
        self._charged: dict[str, float] = {}  # by trial, until its result is known
        self._lock = threading.Lock()

    def refusal(self) -> str | None:
        """Why no more may be spent, if that is so."""
        if self._unpriced:
            self.stopped_by = (
                f"the cost limit cannot be held, since the server of '{self._unpriced}' gives no cost: "
                "set input_price and output_price, to 0 for a free model"
            )
        elif round(self._spent, 12) >= self._limit:
            self.stopped_by = f"it has cost {self._spent:.6g}, and its limit is {self._limit:g}"
        return self.stopped_by

    def watch(self, trial_id: str) -> None:
        _by_trial[trial_id] = self

    def unwatch(self, trial_id: str) -> None:
        if _by_trial.get(trial_id) is self:
            del _by_trial[trial_id]

    def charge(self, trial_id: str, cost: float) -> None:
        with self._lock:
            self._spent += cost
            self._charged[trial_id] = self._charged.get(trial_id, 0.0) + cost

    def note_unpriced(self, who: str) -> None:
        self._unpriced = self._unpriced or who

    def settle(self, trial_id: str, recorded: float) -> None:
        """Adds what the trial's result shows beyond what was charged, as for an actor in another process."""
        with self._lock:
            self._spent += max(recorded - self._charged.pop(trial_id, 0.0), 0.0)


@dataclass(frozen=True)
class Bill:
    """For one request."""

    model: str
    tokens: int
    cost: float | None
    has_failed: bool


class Refusal(NamedTuple):
    detail: str
    permanent: bool
    cause: str


def refusal_for(trial_id: str, token_budget: int | None, spent_tokens: int) -> Refusal | None:
    """Why no request may be sent, if that is so."""
    if token_budget and spent_tokens >= token_budget:
        return Refusal(f"the token budget of {token_budget:,} is spent", True, "")
    # Not permanent, which would terminate the other trials and lose the cost of their requests in flight.
    if (budget := _by_trial.get(trial_id)) and (refusal := budget.refusal()):
        return Refusal(f"the run was stopped: {refusal}", False, MAX_COST)
    return None


def charge(trial_id: str, bill: Bill) -> None:
    if budget := _by_trial.get(trial_id):
        if bill.cost is not None:
            budget.charge(trial_id, bill.cost)
        elif not bill.has_failed:
            budget.note_unpriced(bill.model)
