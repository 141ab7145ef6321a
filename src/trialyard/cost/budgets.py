"""Limits what a run may cost. A model in this process finds its trial's budget, and asks it before each request.

Each process that takes part in a run has one `Budget` for it. That budget counts what is spent in its process at once,
and hears of the rest a message later. Its sum is never above the true sum, and the run's own process has the true sum
in the end.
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

COST = "cost"  # a key in an actor's usage
LOST_COST = "lost_cost"  # a property of a trial: what its tries in lost workers cost
MAX_COST = "max_cost"  # the cause of a trial's end

_DIGITS = 12  # the decimal places beyond which two sums of the same costs may differ
_LONGEST_ID = 64

_lock = threading.RLock()  # for all the budgets and accounts of this process
_by_trial: dict[str, "Account"] = {}
_by_id = weakref.WeakValueDictionary[str, "Budget"]()
_recent = deque["Budget"](maxlen=256)  # keeps other processes' budgets alive, since a run may pause between two trials


@dataclass(frozen=True)
class Standing:
    """The state of a budget, as one process tells it to another. It has the fields of pb.CostLimit."""

    id: str
    limit: float
    spent: float
    unpriced: str


Tell = Callable[[Standing], object]


class Refusal(NamedTuple):
    """The reason why no more may be spent. Its fields are those of the `pb.Failure` that the seat then sends."""

    detail: str
    permanent: bool
    cause: str


class Budget:
    """Counts a run's cost against its limit. It is safe on any thread."""

    def __init__(self, limit: float, budget_id: str = "") -> None:
        if not (isinstance(limit, int | float) and 0 <= limit < math.inf):
            raise InputError(f"the most that a run may cost is a number of 0 or more, not {limit!r}")
        self._id = budget_id or secrets.token_hex(16)
        self._limit = limit
        self._ended = 0.0  # the cost of the trials that have no account any more
        self._counted = 0.0  # the same, plus the cost in the open accounts
        self._heard = 0.0  # another process's sum, plus what has been paid here since
        self._unpriced = ""  # a model that has used tokens and given no cost
        self._has_refused = False
        self._stopped_trial = ""
        self._accounts: dict[str, Account] = {}
        self._payers: set[Hashable] = set()
        self._followers: dict[Tell, _Follower] = {}
        with _lock:
            _by_id[self._id] = self

    @property
    def spent(self) -> float:
        """The run's cost so far, as far as this process knows."""
        return max(self._counted, self._heard)

    @property
    def stopped_by(self) -> str | None:
        """The reason why a trial or a request has been refused, with the sum as it is now. None if none has."""
        if not self._has_refused:
            return None
        if self._unpriced:
            return self._why_unpriced()
        if self._is_spent:
            return f"it has cost {self.spent:.10g}, and its limit is {self._limit:g}"
        return f"it has cost {self.spent:.10g} by its records, and a cost limit stopped trial '{self._stopped_trial}'"

    def standing(self) -> Standing:
        """Returns the state to tell a process that is already counting."""
        return Standing(self._id, self._limit, self.spent, self._unpriced)

    def opening(self) -> Standing:
        """Returns the state that goes with a new trial. It leaves out running trials, which its reader may count."""
        return Standing(self._id, self._limit, self._ended, self._unpriced)

    def refusal(self) -> Refusal | None:
        """Returns why no more may be spent, or None if more may. Once it has refused, it always does."""
        if not (self._unpriced or self._is_spent or self._has_refused):
            return None
        self._has_refused = True
        # The reason names no sum, since the requests in flight are still to be added.
        why = self._why_unpriced() if self._unpriced else f"it has reached its cost limit of {self._limit:g}"
        # A permanent refusal would terminate the other trials, and lose the cost of their requests in flight.
        return Refusal(f"the run was stopped: {why}", permanent=False, cause=MAX_COST)

    def note_stopped(self, trial_id: str) -> None:
        """Notes that the limit has stopped a trial, perhaps in a process that knows more than this one."""
        self._stopped_trial = trial_id
        self._has_refused = True

    def note_payer(self, payer: Hashable) -> None:
        """Notes code that costs money and does not ask first, so that it is not called once the limit is reached."""
        self._payers.add(payer)

    def refusal_of(self, payer: Hashable) -> Refusal | None:
        """Returns why a payer's code may not be called, or None. Code that has never cost anything goes on."""
        return self.refusal() if payer in self._payers else None

    def note_unpriced(self, who: str) -> None:
        """Notes a model whose cost is unknown, after which no more may be spent. An empty name notes nothing."""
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
            account = self._accounts[trial_id]
            _by_trial[trial_id] = account
            account._holders += 1
        return account

    def follow(self, tell: Tell) -> None:
        """Calls `tell` with the budget's standing, on this event loop, now and soon after each change."""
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
        """Takes another process's sum, if it is higher than this budget's."""
        if spent > self.spent:
            self._heard = spent
            self._tell()

    def _tell(self) -> None:
        """Tells the followers that the budget has changed."""
        for follower in self._followers.values():
            follower.wake()


class Account:
    """Counts one trial's cost.

    A process may learn of the same money in three ways: a model is charged for a request (`charge`), an actor puts the
    cost in its answer (`report`), and the answer reaches the record (`record`). Each way has a sum of its own, and the
    highest is the trial's cost, so that the money counts once.
    """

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
            uncharged = self._paid_here - paid
            self._count(uncharged)
        return round(uncharged, _DIGITS) > 0

    def record(self, total: float) -> None:
        """Counts what the trial's record shows so far, for all of its seats."""
        with _lock:
            self.recorded = max(self.recorded, total)
            self._count(0.0)

    def close(self) -> None:
        """Ends one caller's use of the account. After the last, its cost counts as an ended trial's."""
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
        """Brings the budget up to date.

        `just_paid` is added to the sum that was heard too, since no other process can have known of it.
        """
        budget = self.budget
        budget._heard = budget.spent + just_paid
        cost = max(self._paid_here, self.recorded)
        budget._counted += cost - self._cost
        self._cost = cost
        budget._tell()


class _Follower:
    """Makes one call on its event loop for all the changes since its last call."""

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
        budget = _by_id.get(told.id)
        if budget is None:
            budget = Budget(told.limit, told.id)
            _recent.append(budget)
            budget.add_earlier(told.spent)
        budget._hear(told.spent)
        budget.note_unpriced(told.unpriced)
    return budget


def account_of(trial_id: str) -> Account | None:
    """Returns a trial's open account in this process, or None if it has none, as when it has no cost limit."""
    return _by_trial.get(trial_id)


def is_unpriced(usage: Mapping[str, float]) -> bool:
    """Returns whether a seat's usage so far is that of a model whose cost is unknown."""
    return bool(usage.get("input_tokens")) and COST not in usage


@dataclass(frozen=True)
class Bill:
    """The tokens and the cost of one request to a model. The cost is None if it is unknown."""

    model: str
    tokens: int
    cost: float | None
    has_failed: bool


def refusal_for(trial_id: str, token_budget: int | None, spent_tokens: int) -> Refusal | None:
    """Returns why a trial's model may send no request, by its token budget or its run's cost limit. None if it may."""
    if token_budget and spent_tokens >= token_budget:
        return Refusal(f"the token budget of {token_budget:,} is spent", permanent=True, cause="")
    account = account_of(trial_id)
    return account.budget.refusal() if account else None


def charge(trial_id: str, bill: Bill) -> None:
    """Counts a bill in its trial's account, if there is one. A request that succeeded with no cost stops the run."""
    if account := account_of(trial_id):
        if bill.cost is not None:
            account.charge(bill.cost)
        elif not bill.has_failed:
            account.budget.note_unpriced(bill.model)
