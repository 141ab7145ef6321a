"""What an evaluation comes to, in sentences, for the terminal and the page alike."""

import math
from collections.abc import Iterator

from trialyard._util.text import counted
from trialyard.evaluation.reporting.no_results import MISSING, RESTARTED, UNDECIDED
from trialyard.evaluation.reporting.report import Evaluation, Interval, NoResult, PairingReport, TaskAgentReport


def heading(report: Evaluation) -> str:
    how = "each agent plays alone, on the same seeds" if report.pairings else "one agent plays alone"
    if report.versus:
        places = "sides" if any(agent.by_team for agent in report.agents) else "seats"
        how = f"the agents meet, and change {places} on each seed"
    if report.tables == "mixed":
        how = f"the agents share tables, and are rated from their ranks by the {report.rating_model} model"
    tasks = f" of {counted(report.tasks, 'task')}" if report.tasks else ""
    unit = ", with the task as their unit" if report.tasks else ""
    played = counted(report.trials, "trial") + tasks
    if report.played_now is not None:
        played += f", {report.played_now:,} played now"
        played += f" and {stored:,} stored earlier" if (stored := report.trials - report.played_now) else ""
    if report.fixed:
        how += f", with {', '.join(report.fixed)} fixed"
    return f"Run {report.name}, seed {report.seed}: {played}; {how}. Intervals are 95%{unit}."


def conclusions(report: Evaluation) -> Iterator[str]:
    if report.success_means and (report.tasks or not report.pairings):
        yield f"A success is {report.success_means}."
    if report.cost is not None:
        others = round(report.cost - sum(agent.cost or 0 for agent in report.agents), 9)
        rest = f", {others:.6g} of it for judges or in lost workers." if others else "."
        yield f"The run has cost {report.cost:.6g} in all{rest}"
    if report.no_result:
        total = counted(sum(one.games for one in report.no_result), "game")
        counts = "; ".join(map(_no_result, report.no_result))
        yield f"{total} with no result, counted against each verdict and gate: {counts}."
    yield from map(_verdict, report.pairings)
    if len(report.pairings) > 1:
        yield f"These verdicts allow for there being {len(report.pairings)}, so each is stricter than its interval."
    for pairing in report.pairings:
        if pairing.passes_gate is not None:
            least = 0.5 - (report.gate or 0)
            yield f"{_gate(pairing.a, pairing.passes_gate)} to score {least:g} or more against {pairing.b}."
    if report.passes_gate is not None and report.missing:
        yield "Gate FAILED: no gate passes while games are missing."
    elif report.passes_gate is not None and not report.pairings:
        yield f"{_gate(report.agents[0].label, report.passes_gate)} to succeed at a rate of {report.gate:g} or more."


def _no_result(games: NoResult) -> str:
    why = games.why if games.why in (MISSING, RESTARTED, UNDECIDED) else f"set aside for {games.why}"
    return f"{games.games:,} {why}" + (f" ({games.whose})" if games.whose else "")


def _gate(label: str, passes: bool) -> str:
    return f"Gate passed: {label} is shown" if passes else f"Gate FAILED: {label} is not shown"


def _verdict(pairing: PairingReport) -> str:
    games = counted(pairing.wins + pairing.draws + pairing.losses, "game")
    ending = f" (stopped early, after {games})." if pairing.stopped_early else "."
    if pairing.better:
        return f"{pairing.better} is better than {pairing.b if pairing.better == pairing.a else pairing.a}{ending}"
    returns = estimate_text(pairing.return_difference, pairing.return_difference_interval, "+.3g")
    return (
        f"A difference between {pairing.a} and {pairing.b} is not established{ending} Difference in return: {returns}"
    )


def estimate_text(value: float | None, interval: Interval | None, form: str) -> str:
    if value is None:
        return "-"
    return f"{value:{form}}" + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


_MOST_TASKS = 100


def worst_tasks(report: Evaluation) -> list[list[str]]:
    """Returns a task's id and how each agent did on it, for the tasks that went worst. The very worst is first."""
    tasks = sorted(report.by_task, key=lambda task: min(map(_merit, task.agents)))
    return [[task.task, *map(_on_task, task.agents)] for task in tasks[:_MOST_TASKS]]


def _merit(row: TaskAgentReport) -> float:
    if row.successes is not None:
        return row.successes / (row.games + row.no_result)
    return -math.inf if row.no_result else row.score if row.score is not None else row.mean_return or 0


def _on_task(row: TaskAgentReport) -> str:
    if row.successes is not None:
        text = f"{row.successes} of {row.games}"
    elif row.score is not None:
        text = f"score {row.score:.3f}"
    else:
        text = f"return {estimate_text(row.mean_return, None, '.4g')}"
    notes = [f"{count} {name}" for name, count in {**row.failed_tries, "no result": row.no_result}.items() if count]
    return f"{text} ({', '.join(notes)})" if notes else text
