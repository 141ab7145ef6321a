"""Plays an evaluation's missing trials, and tries again after outages."""

import asyncio
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import replace

from trialyard.budgets import Budget
from trialyard.client.blocking import wait_for
from trialyard.client.client import DEFAULT_CONCURRENCY
from trialyard.client.results import TrialResult, permanent_outage
from trialyard.client.spending import Play, within
from trialyard.core.params import check_seed
from trialyard.core.seeds import seed_of_name
from trialyard.errors import InputError
from trialyard.evaluation.analysis import build_report
from trialyard.evaluation.plan import Agents, Plan, Sides
from trialyard.evaluation.probe import Probe
from trialyard.evaluation.report import Evaluation
from trialyard.evaluation.schedule import RUN, Reporting, Slot
from trialyard.evaluation.scores import Scores
from trialyard.evaluation.setup import Request, make_plan
from trialyard.evaluation.tasks import Tasks, load_tasks
from trialyard.evaluation.versions import each_version
from trialyard.extras import require
from trialyard.launch.connection import connection_to
from trialyard.launch.orchestrator import Store
from trialyard.launch.playing import playing
from trialyard.launch.targets import Target, load, players
from trialyard.spec.participants import Implementation

Progress = Callable[[int, int], object]


def evaluate(
    target: Target,
    actors: Sequence[Implementation],
    *,
    trials: int = 100,
    seed: int | None = None,
    name: str | None = None,
    baseline: str | None = None,
    versus: bool | None = None,
    stop_early: bool = False,
    gate: float | None = None,
    by_return: bool = False,
    tables: str = "pairs",
    tasks: Tasks | None = None,
    repeats: int = 1,
    pass_at: Iterable[int] = (),
    by: str | Iterable[str] = (),
    success_return: float | None = None,
    max_cost: float | None = None,
    retries: int = 2,
    concurrency: int = DEFAULT_CONCURRENCY,
    store: Store = None,
    orchestrator: str | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
    workers: int | str | None = None,
) -> Evaluation:
    """Plays `trials` games for each pairing of `actors`, or each of the `tasks` `repeats` times.

    With a `name` that exists, it plays what is missing.
    """
    require("scipy", "eval")
    params, name = load(target), name or new_name()
    if isinstance(actors, str) or not actors:
        raise InputError("an evaluation takes a list of one or more actors")
    if retries < 0:
        raise InputError("retries is 0 or more")
    if not players(params):
        raise InputError("the game has no players' seats")
    actors = each_version(actors, orchestrator, store)
    check_seed(chosen_seed := next(value for value in (seed, params.seed, seed_of_name(name)) if value is not None))
    columns = tuple(dict.fromkeys([by] if isinstance(by, str) else by))
    reporting = Reporting(gate=gate, pass_at=tuple(dict.fromkeys(pass_at)), by=columns, success_return=success_return)
    request = Request(
        name=name, params=params, agents=Agents(params, actors), trials=trials, seed=chosen_seed, versus=versus,
        baseline=baseline, stop_early=stop_early, by_return=by_return, tables=tables, repeats=repeats,
        tasks=() if tasks is None else load_tasks(tasks, params, columns),
        reporting=reporting,
    )  # fmt: skip
    request.check()
    budget = None if max_cost is None else Budget(max_cost)

    async def run() -> Evaluation:
        async with connection_to(orchestrator, store) as client, AsyncExitStack() as stack:
            probe = Probe(request.tasks[0].params if request.tasks else params, client)
            plan = await make_plan(request, client, probe)
            run_scores = Scores(plan.schedule, [task.groups for task in plan.tasks])
            earlier = [
                trial if isinstance(trial, TrialResult) else await client.trial(trial.id).result()
                for trial in reversed(await client.list(properties={RUN: name}))
            ]
            for result in earlier:
                run_scores.add(result)
            play, width = await stack.enter_async_context(
                playing(client, request.agents.everywhere, concurrency, workers, ray)
            )
            play = within(budget, earlier, play) if budget else play
            await _Player(plan, run_scores, play, probe, progress, budget).play_all(retries, width)
        report = build_report(run_scores)
        if budget and budget.stopped_by:
            return replace(report, warnings=[f"The run was stopped: {budget.stopped_by}.", *report.warnings])
        return report

    return wait_for(run())


def new_name() -> str:
    return f"eval-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


class _Player:
    def __init__(
        self, plan: Plan, run_scores: Scores, play: Play, probe: Probe, progress: Progress | None, budget: Budget | None
    ) -> None:
        self._budget = budget
        self._plan, self._scores, self._play, self._probe, self._progress = plan, run_scores, play, probe, progress
        self._deals: dict[int, Sides] = {}

    async def play_all(self, retries: int, width: int) -> None:
        given_up, results, stop_early = set[int](), self._scores.results, self._plan.schedule.stop_early
        while True:
            needed = self._scores.needed()
            wave = [slot for slot in needed if not self._scores.is_settled(slot) and slot.number not in given_up]
            if not wave:
                return
            if stop_early:  # test after each wave of games, and let the waves grow so that testing stays cheap
                wave = wave[: max(width, len(results) // 10)]
            await self._deal(wave)
            for attempt in range(retries + 1):
                await asyncio.sleep(attempt)  # an outage needs time to pass
                if not await self._play_wave(wave, len(needed)):
                    return
                if not (wave := [slot for slot in wave if not self._scores.is_settled(slot)]):
                    break
            if wave and stop_early:
                return  # the test cannot get past a missing game
            given_up.update(slot.number for slot in wave)

    async def _deal(self, wave: list[Slot]) -> None:
        """An agent can fill a team that the game deals only if the deal is known before the game."""
        if self._plan.sides is None:
            games = {slot.draw: self._plan.game_for(slot) for slot in wave if slot.draw not in self._deals}
            found = await self._probe.deals(list(games.values()), self._plan.schedule.sides)
            self._deals.update(zip(games, found, strict=True))

    async def _play_wave(self, wave: list[Slot], total: int) -> bool:
        """False after an outage that trying again would not mend, and when the budget is spent."""
        permanent, tries = False, [(slot, self._scores.attempts[slot.number]) for slot in wave]
        async with aclosing(self._play(self._plan.trials_for(tries, self._deals))) as results:
            async for result in results:
                self._scores.add(result)
                permanent |= permanent_outage(result) is not None
                if self._progress:
                    self._progress(min(len(self._scores.results) + len(self._scores.set_aside), total), total)
        return not (permanent or (self._budget and self._budget.stopped_by))
