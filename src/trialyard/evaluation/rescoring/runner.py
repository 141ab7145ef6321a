"""Scores a stored run again: checks the arguments, reads the run, has its games scored, and reports."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any

from trialyard._util.imports import require
from trialyard._util.text import counted
from trialyard.client.blocking import wait_for
from trialyard.client.client import DEFAULT_CONCURRENCY
from trialyard.cost.budgets import Budget
from trialyard.errors import InputError
from trialyard.evaluation.planning.reporting import check_for_versus, check_gate, check_pass_at, reporting_for
from trialyard.evaluation.player import Progress
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.reporting.no_results import NOT_SCORED
from trialyard.evaluation.reporting.report import Rescoring
from trialyard.evaluation.rescoring.marking import Marking
from trialyard.evaluation.rescoring.rubric import GRADE, JudgeScorer, Rubric
from trialyard.evaluation.rescoring.scorers import FunctionScorer, Scorer
from trialyard.evaluation.rescoring.stored_game import StoredGame
from trialyard.evaluation.rescoring.stored_runs import grouped_tasks, stored_run
from trialyard.evaluation.schedule import Reporting, Schedule
from trialyard.runtime.connection import connection_to, embedded
from trialyard.spec.participants import Implementation
from trialyard.store.location import Location


def score(
    run: str,
    scorer: str | Callable[[StoredGame], Any] | None = None,
    *,
    rubric: str | None = None,
    judge: Implementation | None = None,
    scale: tuple[float, float] | None = None,
    success: str | None = None,
    success_return: float | None = None,
    worst: Mapping[str, float] | None = None,
    pass_at: Iterable[int] = (),
    by: str | Iterable[str] = (),
    gate: float | None = None,
    max_cost: float | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
    store: Location = None,
    orchestrator: str | None = None,
    progress: Progress | None = None,
) -> Rescoring:
    """Scores the stored games of a run again, with a function or by a rubric. It plays nothing, and stores nothing.

    It blocks until the games are scored, and needs the extra `eval`.

    Args:
        run: An evaluation's name, the id or the property "run" of a plain run, or one trial's id.
        scorer: A function, or its name as "module:function". It is given a `StoredGame`, may be async, and returns a
            truth value, a number, or a dictionary of named ones.
        rubric: What `judge` grades each game by, in place of a scorer. The score is named "grade".
        judge: The actor that grades, such as "llm:MODEL".
        scale: The lowest and the highest grade. By default a grade is pass or fail.
        success: The name of the score that decides successes and comparisons. The default is the main score.
        success_return: The least value of that score that is a success. By default it must be true or 1, or the highest
            grade of `scale`.
        worst: By a score's name, what a game that lacks it counts as. By default that is false for a truth value and
            the lowest grade of `scale`, and any other number then has no mean.
        pass_at: Each k for which to report pass@k and pass^k. By default there is none.
        by: The column or columns of the tasks by which to break the results down. By default there is none.
        gate: A margin, or for one agent the success rate to show, as in `evaluate`. By default there is no gate.
        max_cost: The cost of the judge at which no more games are graded. By default there is no limit.
        concurrency: The number of games that are scored at a time. The default is 16.
        store: The store's path. The default is TRIALYARD_STORE, or else `.trialyard/trials.db`.
        orchestrator: The HOST:PORT of an orchestrator to read from, in place of a store.
        progress: A function that is called after each game, with the number of games done and their total.

    Returns:
        The run's report by the new scores, with the scores of each game.

    Raises:
        NotFoundError: If no game of such a run has ended.
        InputError: If the arguments do not fit each other or the run, or name a score that the scorer does not give.
    """
    require("scipy", "eval")
    if not (isinstance(concurrency, int) and concurrency >= 1):
        raise InputError(f"concurrency is a whole number of 1 or more, not {concurrency!r}")
    reporting = reporting_for(gate, pass_at, by, success=success, success_return=success_return, worst=worst)
    if scorer is not None and any(option is not None for option in (rubric, judge, scale, max_cost)):
        raise InputError("--rubric, --judge, --scale and --max-cost are for a judge, and cannot go with --scorer")
    function = None if scorer is None else FunctionScorer(scorer)
    grading = None if rubric is None else Rubric(rubric, scale)
    budget = None if max_cost is None else Budget(max_cost)

    async def choose_scorer(stack: AsyncExitStack) -> Scorer:
        if function:
            return function
        if grading is None or judge is None:
            raise InputError("give --scorer module:function, or both --rubric TEXT and --judge llm:MODEL")
        if unknown := [name for name in reporting.score_names if name != GRADE]:
            raise InputError(f"a judge gives no score '{unknown[0]}': its only score is '{GRADE}'")
        return JudgeScorer(await stack.enter_async_context(embedded(store=":memory:")), grading, judge, budget)

    async def run_all() -> Rescoring:
        async with AsyncExitStack() as stack:
            chosen = await choose_scorer(stack)
            client = await stack.enter_async_context(connection_to(orchestrator, store, must_exist=True))
            run_scores = await stored_run(client, run)
            _check_fits(reporting, run_scores.schedule)
            run_scores.drop_own_scores(_on_scale(reporting, scale), grouped_tasks(run_scores, reporting.by))
            marking = Marking(client, run_scores, chosen, progress)
            await marking.mark_all(concurrency)
        report = build_report(run_scores)
        if left := report.set_aside.get(NOT_SCORED):
            warning = f"{counted(left, 'game')} could not be scored again: {marking.outage}"
            report = replace(report, warnings=[warning, *report.warnings])
        if isinstance(chosen, JudgeScorer):
            report = replace(report, warnings=[*report.warnings, *chosen.coverage.cautions])
        return Rescoring(**vars(report), scored_by=chosen.name, scoring_cost=chosen.cost, games=marking.games)

    return wait_for(run_all())


def _check_fits(reporting: Reporting, schedule: Schedule) -> None:
    """Refuses the options of a report that a stored run cannot give."""
    is_alone = len(schedule.labels) == 1
    if reporting.gate is not None and not (is_alone or schedule.pairings):
        raise InputError("a plain run's agents are not compared, so --gate needs an evaluation, or only one agent")
    check_gate(reporting.gate, is_alone=is_alone)
    if schedule.versus:
        check_for_versus(reporting)
    check_pass_at(reporting.pass_at, schedule.repeats)


def _on_scale(reporting: Reporting, scale: tuple[float, float] | None) -> Reporting:
    """Fills in what a scale says: its lowest grade is the worst, and its highest is a success."""
    if scale is None:
        return reporting
    lowest, highest = scale
    least = highest if reporting.success_return is None else reporting.success_return
    return replace(reporting, success_return=least, worst=reporting.worst or ((GRADE, float(lowest)),))
