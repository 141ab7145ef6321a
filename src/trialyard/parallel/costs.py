"""Keeps a worker to the cost limit of its whole run, since the worker's own orchestrator sees only its own trials."""

from collections.abc import Callable, Iterable, Mapping

from trialyard.cost import budgets
from trialyard.parallel.messages import Spent


class WorkerCosts:
    """Keeps the accounts of a worker's trials, and tells the dispatcher the costs that their records show."""

    def __init__(self, send: Callable[[Spent], None]) -> None:
        self._send = send
        self._accounts: dict[str, budgets.Account] = {}  # by trial id
        self._reported_costs: dict[str, float] = {}  # by trial id
        self._followed: set[budgets.Budget] = set()
        self._unpriced = ""  # the model without a price that was last reported

    def open(self, limits: Mapping[str, budgets.Standing]) -> None:
        """Opens an account for each trial in `limits`, which has their budgets' standings by trial id."""
        for trial_id, standing in limits.items():
            budget = budgets.hear(standing)
            self._accounts[trial_id] = budget.watch(trial_id)
            if budget not in self._followed:
                self._followed.add(budget)
                budget.follow(self._report)

    def close(self, trial_ids: Iterable[str]) -> None:
        """Closes the accounts of trials that have ended. A trial with no cost limit has none."""
        for trial_id in trial_ids:
            if account := self._accounts.pop(trial_id, None):
                account.close()
                self._reported_costs.pop(trial_id, None)

    def _report(self, standing: budgets.Standing) -> None:
        """Sends the costs that have risen since the last report, and the name of a model that has no price."""
        risen = {
            trial_id: account.recorded
            for trial_id, account in self._accounts.items()
            if account.recorded > self._reported_costs.get(trial_id, 0.0)
        }
        if risen or standing.unpriced != self._unpriced:
            self._reported_costs.update(risen)
            self._unpriced = standing.unpriced
            self._send(Spent(risen, standing.unpriced))
