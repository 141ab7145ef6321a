"""Runs an evaluation: checks it, reads what is stored of it, has the rest played, and reports."""

import secrets
import time
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from trialyard import pb
from trialyard._util.imports import require
from trialyard.client.blocking import wait_for
from trialyard.client.client import DEFAULT_CONCURRENCY, Client, session_of
from trialyard.client.results import TrialResult
from trialyard.client.scoring.tries import place_of
from trialyard.client.spending import within
from trialyard.core.params import check_seed
from trialyard.core.seeds import seed_of_name
from trialyard.cost.budgets import Budget
from trialyard.errors import InputError
from trialyard.evaluation.planning.fixed import Fixed, FixedSeats
from trialyard.evaluation.planning.plan import Agents, Plan
from trialyard.evaluation.planning.probe import Probe
from trialyard.evaluation.planning.setup import Request, check_teams, make_plan
from trialyard.evaluation.planning.versions import each_version, fixed_versions
from trialyard.evaluation.player import Player, Progress
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.reporting.report import Evaluation
from trialyard.evaluation.schedule import Reporting
from trialyard.evaluation.scores import Scores, TaskNames
from trialyard.evaluation.tasks.task_set import Tasks, load_tasks
from trialyard.parallel.running import playing
from trialyard.record.run_properties import REPORTING, RUN
from trialyard.runtime.connection import connection_to
from trialyard.runtime.names.targets import Target, load, players
from trialyard.runtime.resuming.declarations import Declarations
from trialyard.spec.participants import Implementation
from trialyard.store.location import Location

_CHANGES_AT_ONCE = 1000
_UNSET = {REPORTING: "{}"}  # what a property that a trial lacks stands for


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
    store: Location = None,
    orchestrator: str | None = None,
    ray: str | None = None,
    progress: Progress | None = None,
    workers: int | str | None = None,
    fixed: FixedSeats = (),
    all_seats: bool = False,
    allow_changes: bool = False,
) -> Evaluation:
    """Plays `trials` games for each pairing of `actors`, or each of the `tasks` `repeats` times.

    `fixed` keeps seats, actor classes or teams out of the contest, each with the actor that it is given or has.
    With a `name` that exists, it plays what is missing. `allow_changes` does that even if options or code differ.
    """
    require("scipy", "eval")
    params, name = load(target), name or new_name()
    if isinstance(actors, str) or not actors:
        raise InputError("an evaluation takes a list of one or more actors")
    if retries < 0:
        raise InputError("retries is 0 or more")
    if not players(params):
        raise InputError("the game has no players' seats")
    kept = Fixed.of(params, fixed_versions(fixed, orchestrator, store))
    check_seed(chosen_seed := next(value for value in (seed, params.seed, seed_of_name(name)) if value is not None))
    columns = tuple(dict.fromkeys([by] if isinstance(by, str) else by))
    request = Request(
        name=name,
        fixed=kept,
        all_seats=all_seats,
        allow_changes=allow_changes,
        agents=Agents(kept, each_version(actors, orchestrator, store)),
        trials=trials,
        seed=chosen_seed,
        versus=versus,
        baseline=baseline,
        stop_early=stop_early,
        by_return=by_return,
        tables=tables,
        repeats=repeats,
        tasks=() if tasks is None else load_tasks(tasks, kept.params, columns),
        reporting=Reporting(
            gate=gate, pass_at=tuple(dict.fromkeys(pass_at)), by=columns, success_return=success_return
        ),
    )
    request.check()
    budget = None if max_cost is None else Budget(max_cost)
    first = request.tasks[0].params if request.tasks else kept.params
    probe = Probe(first, kept.contested, kept.teams, orchestrator)

    async def run() -> Evaluation:
        async with AsyncExitStack() as stack:
            connection = connection_to(orchestrator, store)
            # A store is opened only after the checks that need none, so that a refusal does not even create it.
            remote = await stack.enter_async_context(connection) if orchestrator else None
            game = await Declarations(remote).of_game(first.environment)
            await check_teams(kept, probe, game)
            client = remote or await stack.enter_async_context(connection)
            samples = [*request.agents.everywhere, *kept.teams.values()]
            await stack.enter_async_context(session_of(client).holding(RUN, name, samples))
            plan = await make_plan(request, client, probe, game)
            run_scores = Scores(plan.schedule, [TaskNames(task.id, task.groups) for task in plan.tasks])
            earlier = [
                trial if isinstance(trial, TrialResult) else await client.trial(trial.id).result()
                for trial in reversed(await client.list(properties={RUN: name}))
            ]
            for result in earlier:
                run_scores.add(result)
            stored = {match.number for match in plan.schedule.matches if run_scores.is_settled(match)}
            play, width = await stack.enter_async_context(playing(client, plan.samples, concurrency, workers, ray))
            await _keep_reporting(client, plan, earlier)
            play = within(budget, earlier, play) if budget else play
            await Player(plan, run_scores, play, probe, progress, budget).play_all(retries, width)
        now = sum(match.number in run_scores.results and match.number not in stored for match in run_scores.needed())
        report = replace(build_report(run_scores), played_now=now)
        if budget and budget.stopped_by:
            return replace(report, warnings=[f"The run was stopped: {budget.stopped_by}.", *report.warnings])
        return report

    return wait_for(run())


def new_name() -> str:
    return f"eval-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


async def _keep_reporting(client: Client, plan: Plan, earlier: Sequence[TrialResult]) -> None:
    """Stores what the run is now asked to report, so that the page and the filters agree with this report."""
    changes = []
    for result in earlier:
        wanted = plan.reported_with(plan.schedule.matches[place_of(result.id)[0]])
        if changed := {
            key: value for key, value in wanted.items() if result.properties.get(key, _UNSET.get(key)) != value
        }:
            changes.append(pb.PropertyChange(id=result.id, properties=changed))
    changes.reverse()  # the latest trial speaks for the run, so it changes first
    for start in range(0, len(changes), _CHANGES_AT_ONCE):
        request = pb.SetPropertiesRequest(changes=changes[start : start + _CHANGES_AT_ONCE])
        await session_of(client).api.call("SetProperties", request)
