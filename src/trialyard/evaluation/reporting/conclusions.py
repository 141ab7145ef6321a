"""Puts a report into words that the terminal and the page share: its heading, conclusions and worst tasks."""

import math
from collections.abc import Iterator

from trialyard._util.text import counted
from trialyard.evaluation.reporting.no_results import MISSING, RESTARTED, UNDECIDED
from trialyard.evaluation.reporting.report import (
    Evaluation,
    Interval,
    NoResult,
    PairingReport,
    Rescoring,
    TaskAgentReport,
)

_MOST_TASKS = 100


def heading(report: Evaluation) -> str:
    """Returns the line that opens a report: which run it is, how much was played, and how."""
    played = counted(report.trials, "trial")
    if report.tasks:
        played += f" of {counted(report.tasks, 'task')}"
    if report.played_now is not None:
        played += f", {report.played_now:,} played now"
        if stored := report.trials - report.played_now:
            played += f" and {stored:,} stored earlier"
    if isinstance(report, Rescoring):
        played += f", scored again by {report.scored_by}, with their returns as they were played"
    how = _how_agents_played(report)
    if report.fixed:
        how += f", with {', '.join(report.fixed)} fixed"
    unit = ", with the task as their unit" if report.tasks else ""
    return f"Run {report.name}, seed {report.seed}: {played}; {how}. Intervals are 95%{unit}."


def conclusions(report: Evaluation) -> Iterator[str]:
    """Yields the sentences that close a report: its cost, its games with no result, its verdicts and its gates."""
    if report.success_means and (report.tasks or not report.pairings):
        yield f"A success is {report.success_means}."
    if report.cost is not None:
        yield f"The run has cost {', '.join([f'{report.cost:.6g} in all', *_other_costs(report)])}."
    if isinstance(report, Rescoring) and report.scoring_cost is not None:
        yield f"Scoring it again has cost {report.scoring_cost:.6g}."
    if report.no_result:
        total = counted(sum(entry.games for entry in report.no_result), "game")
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


def worst_tasks(report: Evaluation) -> list[list[str]]:
    """Returns a task's id and how each agent did on it, for the tasks that went worst. The very worst is first."""
    has_scores = any(agent.scores for agent in report.agents)
    tasks = sorted(report.by_task, key=lambda task: min(_merit(row, has_scores=has_scores) for row in task.agents))
    return [[task.task, *map(_on_task, task.agents)] for task in tasks[:_MOST_TASKS]]


def shown_scores(report: Evaluation) -> list[str]:
    """Returns the names of the scores that get a table. A lone truth value gets none, as it is the success rate."""
    scores = {name: score for agent in report.agents for name, score in agent.scores.items()}
    has_rate = not report.versus and bool(report.tasks or not report.pairings)
    is_the_rate = has_rate and len(scores) == 1 and all(score.is_truth for score in scores.values())
    return [] if is_the_rate else list(scores)


def estimate_text(value: float | None, interval: Interval | None, form: str) -> str:
    """Writes a value and its interval in the number format `form`, as in `0.5 [0.4, 0.6]`. No value is a dash."""
    if value is None:
        return "-"
    if not interval:
        return f"{value:{form}}"
    return f"{value:{form}} [{interval[0]:{form}}, {interval[1]:{form}}]"


def _other_costs(report: Evaluation) -> Iterator[str]:
    """Yields a phrase for each part of a run's cost that is no agent's."""
    for name, cost in report.other_costs.items():
        yield f"{cost:.6g} of it for '{name}'"
    named = sum(agent.cost or 0 for agent in report.agents) + sum(report.other_costs.values())
    if lost := round((report.cost or 0) - named, 9):
        yield f"{lost:.6g} of it in lost workers"


def _how_agents_played(report: Evaluation) -> str:
    if report.tables == "mixed":
        return f"the agents share tables, and are rated from their ranks by the {report.rating_model} model"
    if report.versus:
        places = "sides" if any(agent.by_team for agent in report.agents) else "seats"
        return f"the agents meet, and change {places} on each seed"
    if report.pairings:
        return "each agent plays alone, on the same seeds"
    return "one agent plays alone" if len(report.agents) == 1 else "the agents are not compared"


def _no_result(entry: NoResult) -> str:
    """Says how many games have no result for one reason, and with whom that lies."""
    why = entry.why if entry.why in (MISSING, RESTARTED, UNDECIDED) else f"set aside for {entry.why}"
    whose = f" ({entry.whose})" if entry.whose else ""
    return f"{entry.games:,} {why}{whose}"


def _verdict(pairing: PairingReport) -> str:
    """Says which agent of a pairing is better, or that no difference is established."""
    games = counted(pairing.wins + pairing.draws + pairing.losses, "game")
    ending = f" (stopped early, after {games})." if pairing.stopped_early else "."
    if pairing.better:
        worse = pairing.b if pairing.better == pairing.a else pairing.a
        return f"{pairing.better} is better than {worse}{ending}"
    returns = estimate_text(pairing.return_difference, pairing.return_difference_interval, "+.3g")
    return (
        f"A difference between {pairing.a} and {pairing.b} is not established{ending} Difference in return: {returns}"
    )


def _gate(label: str, passes: bool) -> str:
    """Returns the first half of a sentence about an agent's gate."""
    return f"Gate passed: {label} is shown" if passes else f"Gate FAILED: {label} is not shown"


def _merit(row: TaskAgentReport, *, has_scores: bool) -> float:
    """Returns a number by which to rank how an agent did on a task. A game with no result counts against it."""
    if row.successes is not None:
        return row.successes / (row.games + row.no_result)
    if row.no_result:
        return -math.inf
    if row.score is not None:
        return row.score
    if row.scores:
        main = next(iter(row.scores.values()))
        return -math.inf if main is None else main
    return -math.inf if row.failed_tries and has_scores else row.mean_return or 0


def _on_task(row: TaskAgentReport) -> str:
    """Says how an agent did on a task, for one cell of a table."""
    if row.successes is not None:
        text = f"{row.successes} of {row.games}"
    elif row.score is not None:
        text = f"score {row.score:.3f}"
    elif row.scores:
        name, mean = next(iter(row.scores.items()))
        text = f"{name} {estimate_text(mean, None, '.4g')}"
    else:
        text = f"return {estimate_text(row.mean_return, None, '.4g')}"
    counts = {**row.failed_tries, "no result": row.no_result}
    notes = [f"{count} {name}" for name, count in counts.items() if count]
    return f"{text} ({', '.join(notes)})" if notes else text
