"""A limit on what a run may cost. Models in this process find their trial's, and ask it before each request.

Each process that takes part in a run has one `Budget` for it. That counts what is spent there at once, and hears of the
rest a message later. Its sum is never above the true one, and the run's own process has the true one in the end.
"""

import asyncio
import contextlib
import math
import secrets
import threading
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard import pb

COST = "cost"  # in an actor's usage
LOST_COST = "lost_cost"  # a property of a trial: what its tries in lost workers cost
MAX_COST = "max_cost"  # the cause of a trial's end

_DIGITS = 12  # beyond which two sums of the same costs may differ
_LONGEST_ID = 64

_lock = threading.RLock()
_by_trial: dict[str, "Account"] = {}
_by_id = weakref.WeakValueDictionary[str, "Budget"]()
_recent = deque["Budget"](maxlen=256)  # other processes' runs, which may pause between two trials


@dataclass(frozen=True)
class Standing:
    """What one process tells another of a budget. It has the fields of pb.CostLimit."""

    id: str
    limit: float
    spent: float
    unpriced: str


Tell = Callable[[Standing], object]


class Refusal(NamedTuple):
    detail: str
    permanent: bool
    cause: str


class Budget:
    """Counts a run's cost against its limit. Safe on any thread."""

    def __init__(self, limit: float, budget_id: str = "") -> None:
        if not (isinstance(limit, int | float) and 0 <= limit < math.inf):
            raise InputError(f"the most that a run may cost is a number of 0 or more, not {limit!r}")
        self._id = budget_id or secrets.token_hex(16)
        self._limit = limit
        self._ended = 0.0  # what the trials that have no account any more cost
        self._counted = 0.0  # with the open accounts
        self._heard = 0.0  # another process's sum, with what has been paid here since
        self._unpriced = ""
        self._has_refused = False
        self._stopped_trial = ""
        self._accounts: dict[str, Account] = {}
        self._payers: set[Hashable] = set()
        self._followers: dict[Tell, _Follower] = {}
        with _lock:
            _by_id[self._id] = self

    @property
    def spent(self) -> float:
        return max(self._counted, self._heard)

    @property
    def stopped_by(self) -> str | None:
        """Says why a trial or a request has been refused, if one has, with the sum as it is now."""
        if not self._has_refused:
            return None
        if self._unpriced:
            return self._why_unpriced()
        if self._is_spent:
            return f"it has cost {self.spent:.10g}, and its limit is {self._limit:g}"
        return f"it has cost {self.spent:.10g} by its records, and a cost limit stopped trial '{self._stopped_trial}'"

    def standing(self) -> Standing:
        """Returns the state that a process which is already counting is told."""
        return Standing(self._id, self._limit, self.spent, self._unpriced)

    def opening(self) -> Standing:
        """Returns the state that goes with a new trial. It leaves out the running ones, which its reader may count."""
        return Standing(self._id, self._limit, self._ended, self._unpriced)

    def refusal(self) -> Refusal | None:
        """Says why no more may be spent, if that is so."""
        if not (self._unpriced or self._is_spent or self._has_refused):
            return None
        self._has_refused = True
        # It has no sum, since the requests in flight are still to be added.
        why = self._why_unpriced() if self._unpriced else f"it has reached its cost limit of {self._limit:g}"
        # Not permanent, which would terminate the other trials and lose the cost of their requests in flight.
        return Refusal(f"the run was stopped: {why}", False, MAX_COST)

    def note_stopped(self, trial_id: str) -> None:
        """Notes that the limit has stopped a trial, perhaps in a process that knows more than this one."""
        self._stopped_trial = trial_id
        self._has_refused = True

    def note_payer(self, payer: Hashable) -> None:
        """Notes code that costs money and does not ask first, so that it is not called once the limit is reached."""
        self._payers.add(payer)

    def refusal_of(self, payer: Hashable) -> Refusal | None:
        """Says why this code may not be called, if that is so. What has never cost anything goes on."""
        return self.refusal() if payer in self._payers else None

    def note_unpriced(self, who: str) -> None:
        with _lock:
            if who and not self._unpriced:
                self._unpriced = who
                self._tell()

    def add_earlier(self, cost: float) -> None:
        """Counts trials that ended before this budget was made."""
        with _lock:
            self._ended += cost
            self._counted += cost

    def watch(self, trial_id: str) -> "Account":
        """Returns the trial's account, which each caller must close."""
        with _lock:
            if trial_id not in self._accounts:
                self._accounts[trial_id] = Account(self, trial_id)
            account = _by_trial[trial_id] = self._accounts[trial_id]
            account._holders += 1
        return account

    def follow(self, tell: Tell) -> None:
        """Calls `tell` on this event loop, now and soon after each change."""
        with _lock:
            self._followers[tell] = _Follower(lambda: tell(self.standing()))
        tell(self.standing())

    def unfollow(self, tell: Tell) -> None:
        with _lock:
            del self._followers[tell]

    @property
    def _is_spent(self) -> bool:
        return round(self.spent, _DIGITS) >= self._limit

    def _why_unpriced(self) -> str:
        return (
            f"the cost limit cannot be held, since the server of '{self._unpriced}' gives no cost: "
            "set input_price and output_price, to 0 for a free model"
        )

    def _hear(self, spent: float) -> None:
        if spent > self.spent:
            self._heard = spent
            self._tell()

    def _tell(self) -> None:
        for follower in self._followers.values():
            follower.wake()


class Account:
    """Counts one trial's cost, of which a process may learn in three ways. Each sum of money counts once."""

    def __init__(self, budget: Budget, trial_id: str) -> None:
        self.budget = budget
        self.recorded = 0.0
        self._trial_id = trial_id
        self._charged = 0.0
        self._reported = 0.0
        self._cost = 0.0
        self._holders = 0

    def charge(self, cost: float) -> None:
        """Counts a request that a model has just paid for."""
        with _lock:
            paid = self._paid_here
            self._charged += cost
            self._count(self._paid_here - paid)

    def report(self, cost: float) -> bool:
        """Counts the cost in an answer or a note that is about to be sent. Returns whether it had not been charged."""
        with _lock:
            paid = self._paid_here
            self._reported += cost
            self._count(news := self._paid_here - paid)
        return round(news, _DIGITS) > 0

    def record(self, total: float) -> None:
        """Counts what the trial's record shows so far, for all of its seats."""
        with _lock:
            self.recorded = max(self.recorded, total)
            self._count(0.0)

    def close(self) -> None:
        with _lock:
            self._holders -= 1
            if not self._holders:
                self.budget._ended += self._cost
                del self.budget._accounts[self._trial_id]
                if _by_trial.get(self._trial_id) is self:
                    del _by_trial[self._trial_id]

    @property
    def _paid_here(self) -> float:
        return max(self._charged, self._reported)

    def _count(self, just_paid: float) -> None:
        """Brings the budget up to date. No other process can have told it of what was only just paid."""
        budget = self.budget
        budget._heard = budget.spent + just_paid
        cost = max(self._paid_here, self.recorded)
        budget._counted += cost - self._cost
        self._cost = cost
        budget._tell()


class _Follower:
    """Makes one call on its event loop for all the changes since the last."""

    def __init__(self, call: Callable[[], object]) -> None:
        self._call = call
        self._loop = asyncio.get_running_loop()
        self._is_due = False

    def wake(self) -> None:
        if not self._is_due:
            self._is_due = True
            with contextlib.suppress(RuntimeError):  # a model's thread may outlive the loop
                self._loop.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        self._is_due = False
        self._call()


def hear(told: "Standing | pb.CostLimit") -> Budget:
    """Returns this process's budget for a run, with what another process has said of it."""
    if not (0 < len(told.id) <= _LONGEST_ID and 0 <= told.spent < math.inf):
        raise InputError(f"a cost limit has an id of 1 to {_LONGEST_ID} characters, and has spent 0 or more")
    with _lock:
        if (budget := _by_id.get(told.id)) is None:
            _recent.append(budget := Budget(told.limit, told.id))
            budget.add_earlier(told.spent)
        budget._hear(told.spent)
        budget.note_unpriced(told.unpriced)
    return budget


def account_of(trial_id: str) -> Account | None:
    return _by_trial.get(trial_id)


def is_unpriced(usage: Mapping[str, float]) -> bool:
    """Returns whether a seat's usage so far is that of a model whose cost is unknown."""
    return bool(usage.get("input_tokens")) and COST not in usage


@dataclass(frozen=True)
class Bill:
    """For one request."""

    model: str
    tokens: int
    cost: float | None
    has_failed: bool


def refusal_for(trial_id: str, token_budget: int | None, spent_tokens: int) -> Refusal | None:
    """Why no request may be sent, if that is so."""
    if token_budget and spent_tokens >= token_budget:
        return Refusal(f"the token budget of {token_budget:,} is spent", True, "")
    return account.budget.refusal() if (account := account_of(trial_id)) else None


def charge(trial_id: str, bill: Bill) -> None:
    if account := account_of(trial_id):
        if bill.cost is not None:
            account.charge(bill.cost)
        elif not bill.has_failed:
            account.budget.note_unpriced(bill.model)
