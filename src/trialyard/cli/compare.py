"""The command `trialyard compare`, which pairs two stored evaluations."""

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.text import counted
from trialyard.cli import options
from trialyard.cli.terminal import say, say_json, table, warn

if TYPE_CHECKING:
    from trialyard.evaluation.comparing.report import RunComparison

_MOST_TASKS = 100


@click.command()
@click.argument("new")
@click.argument("old")
@click.option(
    "--actor",
    "actors",
    multiple=True,
    metavar="LABEL",
    help="The agent to take from a run that has several. Give it twice for one in each run.",
)
@click.option(
    "--gate", type=float, metavar="MARGIN", help="Exit with 3 unless NEW's score is shown to be 0.5 - MARGIN or more."
)
@click.option("--allow-changes", is_flag=True, help="Compare even if the game, a fixed seat or a task has changed.")
@options.store_or_orchestrator
@options.as_json
def compare(new: str, old: str, as_json: bool, **settings: Any) -> None:
    """Find out whether the stored evaluation NEW did better than OLD, and on which tasks."""
    import logging

    from trialyard._util.logs import show_logs
    from trialyard.evaluation.comparing import runner

    show_logs(logging.WARNING)
    report = runner.compare(new, old, **settings)
    if as_json:
        say_json(report.to_json())
        for warning in report.warnings:
            warn(f"warning: {warning}")
    else:
        say("\n\n".join(_sections(report)))
    if report.a.missing or report.b.missing:
        sys.exit(1)
    if report.passes_gate is False:
        sys.exit(3)
    sys.exit(1 if report.score is None else 0)


def _sections(report: "RunComparison") -> Iterator[str]:
    """Yields the report's heading, its tables and its conclusions."""
    from trialyard.evaluation.reporting.conclusions import estimate_text

    runs = (report.a, report.b)
    a, b = (run.label if report.a.name == report.b.name else run.name for run in runs)
    who = " against ".join(f"{run.name} ({run.label})" for run in runs)
    paired = counted(report.pairs, report.unit)
    yield f"Run {who}: {paired} paired. Intervals are 95%, with the {report.unit} as their unit."
    if report.changed:
        rows = [[task.task, task.a, task.b, _change(task.score), task.a_trials[0]] for task in report.changed]
        more = f"\nand {len(rows) - _MOST_TASKS:,} more: see --json" if len(rows) > _MOST_TASKS else ""
        yield table([report.unit, a, b, "change", f"worst trial of {a}"], rows[:_MOST_TASKS]) + more
    worse = sum(task.score < 0.5 for task in report.changed)
    lines = [f"{a} did worse on {counted(worse, report.unit)}, and better on {len(report.changed) - worse:,}."]
    if report.success_difference is not None:
        difference = estimate_text(report.success_difference, report.success_interval, "+.3f")
        rates = f"{report.a.success_rate:.3f} against {report.b.success_rate:.3f}"
        lines.append(f"Success rate: {rates}, a difference of {difference}. A success is {report.success_means}.")
    lines.append(
        f"Score of {a} against {b}: {estimate_text(report.score, report.interval, '.3f')}, where 0.5 is level."
    )
    if report.no_result:
        pairs = counted(report.no_result, report.unit)
        lines.append(f"Games with no result, counted against the verdict and the gate, are in {pairs}.")
    lines += _verdicts(report, a, b)
    yield "\n".join([*lines, *(f"Warning: {warning}" for warning in report.warnings)])


def _verdicts(report: "RunComparison", a: str, b: str) -> Iterator[str]:
    if report.better:
        yield f"{a} is {'better' if report.better == 'a' else 'worse'} than {b}."
    else:
        yield f"A difference between {a} and {b} is not established."
    if report.gate is None:
        return
    if report.a.missing or report.b.missing:
        yield "Gate FAILED: no gate passes while games are missing."
        return
    opening = f"Gate passed: {a} is shown" if report.passes_gate else f"Gate FAILED: {a} is not shown"
    yield f"{opening} to score {0.5 - report.gate:g} or more against {b}."


def _change(score: float) -> str:
    return "worse" if score < 0.5 else "better"
