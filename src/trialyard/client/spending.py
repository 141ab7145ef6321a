"""Runs trials within a budget, and resumes a run whose budget was spent."""

import re
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing

from trialyard.client.client import Client
from trialyard.client.results import TrialInfo, TrialResult, was_stopped
from trialyard.client.session import Play
from trialyard.cost.budgets import COST, LOST_COST, MAX_COST, Account, Budget, is_unpriced
from trialyard.spec.params import TrialParams

AGAIN = "-again"
"""The suffix, before a count, of the id under which a trial is played again after the cost limit stopped it."""


def within(budget: Budget, earlier: Iterable[TrialInfo], play: Play) -> Play:
    """Wraps `play` so that it counts each trial's cost, and starts no new trials once the budget is spent.

    `earlier` are the run's stored trials, whose cost counts too. The trials to play must have ids.
    """
    counted = set[str]()
    for trial in earlier:
        if trial.end:
            counted.add(trial.id)
            budget.add_earlier(_cost_of(trial))

    async def play_within(trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        running: dict[str, Account] = {}

        def admitted() -> Iterator[TrialParams]:
            for params in trials:
                assert params.id
                if params.id not in counted:
                    if budget.refusal():
                        return
                    if params.id not in running:
                        running[params.id] = budget.watch(params.id)
                yield params

        try:
            async with aclosing(play(admitted())) as results:
                async for result in results:
                    if result.id in running:
                        settle(running[result.id], result)
                        running.pop(result.id).close()
                    yield result
        finally:
            for account in running.values():
                account.close()

    return play_within


def settle(account: Account, result: TrialResult) -> None:
    """Counts a trial's whole cost, and notes whether the limit has stopped it."""
    account.record(_cost_of(result))
    for actor in result.actors:
        if is_unpriced(actor.usage):
            account.budget.note_unpriced(actor.label)
    if result.end.cause == MAX_COST or (was_stopped(result) and not result.parent):
        account.budget.note_stopped(result.id)
    elif was_stopped(result):  # a fork may have inherited the loss of a seat, so only the sum can tell
        account.budget.refusal()


def _cost_of(trial: TrialInfo) -> float:
    return lost_cost(trial) + sum(actor.usage.get(COST, 0.0) for actor in trial.actors)


def lost_cost(trial: TrialInfo | TrialParams) -> float:
    """Returns what a trial's tries in lost workers cost, from its property.

    A user's own property of that name may be any text, so anything but a number counts as 0.
    """
    text = trial.properties.get(LOST_COST, "")
    return float(text) if re.fullmatch(r"\d+(\.\d+)?(e[-+]\d+)?", text) else 0.0


async def earlier_trials(client: Client, stem: str) -> list[TrialInfo]:
    """Returns the stored trials of the series whose id is `stem`, with its rollouts and the trials played again."""
    own = re.compile(rf"{re.escape(stem)}(-\d+)?(-r\d+)?({AGAIN}\d+)?")
    return [trial for trial in await client.list(id_prefix=stem) if own.fullmatch(trial.id)]


def resumed(series: Iterator[TrialParams], earlier: list[TrialInfo]) -> Iterator[TrialParams]:
    """Yields a series' trials. Each that the cost limit had stopped gets a new id, so that it is played again."""
    stopped = {trial.id for trial in earlier if was_stopped(trial)}
    for params in series:
        trial_id = params.id
        count = 0
        while trial_id in stopped:
            count += 1
            trial_id = f"{params.id}{AGAIN}{count}"
        yield params.replace(id=trial_id) if stopped else params
