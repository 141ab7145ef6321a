"""A worker's part in its run's cost limit, since an orchestrator of its own sees only its own trials."""

from collections.abc import Callable, Iterable, Mapping

from trialyard.cost import budgets
from trialyard.parallel.messages import Spent


class WorkerCosts:
    """Keeps the accounts of a worker's trials, and tells the run what their records show."""

    def __init__(self, send: Callable[[Spent], None]) -> None:
        self._send = send
        self._accounts: dict[str, budgets.Account] = {}
        self._told: dict[str, float] = {}
        self._followed: set[budgets.Budget] = set()
        self._unpriced = ""

    def open(self, limits: Mapping[str, budgets.Standing]) -> None:
        for trial_id, standing in limits.items():
            budget = budgets.hear(standing)
            self._accounts[trial_id] = budget.watch(trial_id)
            if budget not in self._followed:
                self._followed.add(budget)
                budget.follow(self._tell)

    def close(self, trial_ids: Iterable[str]) -> None:
        for trial_id in trial_ids:
            if account := self._accounts.pop(trial_id, None):
                account.close()
                self._told.pop(trial_id, None)

    def _tell(self, standing: budgets.Standing) -> None:
        news = {
            trial_id: account.recorded
            for trial_id, account in self._accounts.items()
            if account.recorded > self._told.get(trial_id, 0.0)
        }
        if news or standing.unpriced != self._unpriced:
            self._told.update(news)
            self._unpriced = standing.unpriced
            self._send(Spent(news, standing.unpriced))
