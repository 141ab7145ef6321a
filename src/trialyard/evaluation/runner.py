"""Runs an evaluation: checks it, reads what is stored of it, has the rest played, and reports."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace

from trialyard import pb
from trialyard._util.imports import require
from trialyard.client.blocking import wait_for
from trialyard.client.client import DEFAULT_CONCURRENCY, Client, session_of
from trialyard.client.coverage import Coverage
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
from trialyard.evaluation.planning.reporting import reporting_for
from trialyard.evaluation.planning.setup import Request, check_teams, make_plan
from trialyard.evaluation.planning.versions import each_version, fixed_versions
from trialyard.evaluation.player import Player, Progress
from trialyard.evaluation.recorded import reporting_of
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.reporting.report import Evaluation
from trialyard.evaluation.schedule import Reporting
from trialyard.evaluation.scores import Scores, TaskNames, UnknownScoreError
from trialyard.evaluation.tasks.task_set import Tasks, load_tasks
from trialyard.parallel.running import playing
from trialyard.record.run_properties import REPORTING, RUN
from trialyard.runtime.connection import connection_to
from trialyard.runtime.names.targets import Target, check_task, load, players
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
    success: str | None = None,
    worst: Mapping[str, float] | None = None,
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
    """Plays agents against each other, or one agent alone, and reports how well each did and how sure that is.

    It blocks until the games are over, and needs the extra `eval`. A win scores 1 and a draw a half.

    Args:
        target: The game: its name, a trial file, `ty.TrialParams`, or a function that makes an environment.
        actors: The agents, one or more. An agent that names a range of weights becomes one agent for each version.
        trials: The number of games for each pairing of agents, or in all at mixed tables. The default is 100. With
            `tasks`, give `repeats` instead.
        seed: The seed from which each game's seed follows. The default is the target's own, or else follows from
            `name`.
        name: The run's name. If the store has a run of that name, only its missing games are played. The default is a
            new name.
        baseline: The label of one of the agents, with which alone the others are paired. By default every two agents
            form a pairing.
        versus: True if the agents meet in one game, and False if each fills every seat in games of its own. By default
            that is found out from the game.
        stop_early: Whether to end a pairing as soon as a sequential test has decided it. The default is False.
        gate: A margin, from 0 to below 0.5. The report passes if the first agent is shown to score at least 0.5 less
            the margin against each opponent, or every other agent against the baseline. For one agent alone, it is the
            success rate to show. By default there is no gate.
        by_return: Whether the higher return wins, as for a game that is always truncated. The default is False.
        tables: "pairs", the default, for two agents in a game, or "mixed" for different agents at a table of three or
            more.
        tasks: A CSV or JSON Lines file, or a list of dictionaries. Each row sets fields of the environment's config. By
            default the game is played as it is.
        repeats: The number of seeds on which each task is played. The default is 1.
        pass_at: Each k for which to report pass@k and pass^k, from 1 to `repeats`. By default there is none.
        by: The column or columns of the tasks by which to break the results down. By default there is none.
        success_return: The least return that counts as a success. In a game with named scores, it is the least value
            of the score that decides. By default a success is a win, or a score that is true or 1.
        success: The name of the score that decides successes and comparisons. The default is the main score.
        worst: By a score's name, what a game that lacks it counts as. By default that is false for a truth value, and
            a number then has no mean.
        max_cost: The cost at which the run stops, with that of its stored trials, in the unit of the models' prices. By
            default there is no limit.
        retries: How often a game that meets an outage is tried again without coming any further. The default is 2.
        concurrency: The number of trials at a time, in each worker. The default is 16.
        store: The store's path, or ":memory:". The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to use in place of a store. By default one is embedded.
        ray: The address of a Ray cluster on which to have the workers. By default they are on this machine.
        progress: A function that is called after each trial, with the number of games done and their total.
        workers: The number of processes that play the trials, or "auto" for one a core. By default this process plays
            them.
        fixed: The seats, actor classes or teams to keep out of the contest. A mapping gives each its actor. With None,
            or in a list of names, a seat keeps the actor that it has.
        all_seats: Whether the agents play all the seats, even where a trial file names the actors of unequal ones. The
            default is False.
        allow_changes: Whether to resume a run even if its options or code have changed. The default is False.

    Returns:
        The report, of both the games that were stored already and those that were played now.

    Raises:
        InputError: If the arguments do not fit each other or the game, or differ from those of the stored run.
        UnreachableError: If the orchestrator cannot be reached, or the game cannot be while the run is being planned.
    """
    require("scipy", "eval")
    params = load(target)
    name = name or new_name()
    if isinstance(actors, str) or not actors:
        raise InputError("an evaluation takes a list of one or more actors")
    if retries < 0:
        raise InputError("retries is 0 or more")
    if not players(params):
        raise InputError("the game has no players' seats")
    kept = Fixed.of(params, fixed_versions(fixed, orchestrator, store))
    seeds = (seed, params.seed, seed_of_name(name))
    chosen_seed = next(value for value in seeds if value is not None)
    check_seed(chosen_seed)
    reporting = reporting_for(gate, pass_at, by, success=success, success_return=success_return, worst=worst)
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
        tasks=() if tasks is None else load_tasks(tasks, kept.params, reporting.by),
        reporting=reporting,
    )
    request.check()
    for task in request.tasks:
        check_task(task.params, task.id)
    if not request.tasks:
        check_task(kept.params)
    budget = None if max_cost is None else Budget(max_cost)
    samples = [*request.agents.everywhere, *kept.teams.values()]
    coverage = Coverage(samples, has_cost_limit=budget is not None)
    first_game = request.tasks[0].params if request.tasks else kept.params
    probe = Probe(first_game, kept.contested, kept.teams, orchestrator)

    async def run() -> Evaluation:
        async with AsyncExitStack() as stack:
            connection = connection_to(orchestrator, store)
            # A store is opened only after the checks that need none, so that a refusal does not even create it.
            remote = await stack.enter_async_context(connection) if orchestrator else None
            game = await Declarations(remote).of_game(first_game.environment)
            await check_teams(kept, probe, game)
            client = remote or await stack.enter_async_context(connection)
            await stack.enter_async_context(session_of(client).holding(RUN, name, samples))
            plan = await make_plan(request, client, probe, game)
            run_scores = Scores(plan.schedule, [TaskNames(task.id, task.groups) for task in plan.tasks])
            earlier = await _stored_tries(client, name)
            for result in earlier:
                run_scores.add(result)
            run_scores.check_score_names()
            stored = {match.number for match in plan.schedule.matches if run_scores.is_settled(match)}
            placement = playing(client, plan.samples, concurrency, workers=workers, ray=ray)
            play, width = await stack.enter_async_context(placement)
            await _store_reporting(client, plan, earlier)
            if budget:
                play = within(budget, earlier, play)
            play = coverage.watching(play, earlier)
            player = Player(plan, run_scores, play=play, probe=probe, progress=progress, budget=budget)
            try:
                await player.play_all(retries, width)
            except UnknownScoreError as error:
                await _unstore_score_names(client, plan, reporting_of(earlier[-1]) if earlier else Reporting())
                raise InputError(f"{error}. The games so far are kept: to go on, name the run {name}") from None
        scored = {match.number for match in run_scores.needed() if match.number in run_scores.results}
        report = replace(build_report(run_scores), played_now=len(scored - stored))
        report = replace(report, warnings=[*report.warnings, *coverage.cache_cautions])
        if budget and budget.stopped_by:
            return replace(report, warnings=[f"The run was stopped: {budget.stopped_by}.", *report.warnings])
        return report

    return wait_for(run())


def new_name() -> str:
    """Returns a name for a run that was given none, from today's date and some random digits."""
    return f"eval-{time.strftime('%Y%m%d')}-{secrets.token_hex(3)}"


async def _stored_tries(client: Client, name: str) -> list[TrialResult]:
    """Returns the results of a run's stored trials, oldest first. It waits for any trial that is still running."""
    trials = await client.list(properties={RUN: name})
    return [
        trial if isinstance(trial, TrialResult) else await client.trial(trial.id).result() for trial in reversed(trials)
    ]


async def _unstore_score_names(client: Client, plan: Plan, before: Reporting) -> None:
    """Puts back a run's earlier choice of scores, so that the page and the filters do not follow a wrong name."""
    reporting = replace(
        plan.schedule.reporting, success=before.success, success_return=before.success_return, worst=before.worst
    )
    mended = replace(plan, schedule=replace(plan.schedule, reporting=reporting))
    await _store_reporting(client, mended, await _stored_tries(client, plan.schedule.name))


async def _store_reporting(client: Client, plan: Plan, earlier: Sequence[TrialResult]) -> None:
    """Stores what the run is now asked to report, so that the page and the filters agree with this report."""
    changes = []
    for result in earlier:
        wanted = plan.reported_with(plan.schedule.matches[place_of(result.id)[0]])
        changed = {key: value for key, value in wanted.items() if result.properties.get(key, _UNSET.get(key)) != value}
        if changed:
            changes.append(pb.PropertyChange(id=result.id, properties=changed))
    changes.reverse()  # readers take the run's reporting from its latest trial, so that trial changes first
    for start in range(0, len(changes), _CHANGES_AT_ONCE):
        request = pb.SetPropertiesRequest(changes=changes[start : start + _CHANGES_AT_ONCE])
        await session_of(client).api.call("SetProperties", request)
