"""The options of a report and the way to print it, which `trialyard eval` and `trialyard score` share."""

import sys
from typing import TYPE_CHECKING, NoReturn

import click

from trialyard.cli.options import together
from trialyard.cli.terminal import say, say_json, warn

if TYPE_CHECKING:
    from trialyard.evaluation.reporting.report import Evaluation

_TRUTHS = {"true": 1.0, "false": 0.0}


def _read_ks(_context: object, _parameter: object, text: str) -> list[int]:
    """Reads the value of --pass-at: whole numbers, with commas or spaces between them."""
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"write whole numbers, such as 1,5, and not '{text}'") from None


def _read_worst(_context: object, _parameter: object, texts: tuple[str, ...]) -> dict[str, float]:
    """Reads the values of --worst, and returns each score's."""
    worst: dict[str, float] = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        mistake = click.BadParameter(f"write NAME=NUMBER or NAME=true, once for each score, and not '{text}'")
        if not name or name in worst:
            raise mistake
        try:
            worst[name] = float(_TRUTHS.get(value.lower(), value))
        except ValueError:
            raise mistake from None
    return worst


options = together(
    click.option(
        "--pass-at", metavar="K,K", default="", callback=_read_ks, help="Report pass@k and pass^k for these k."
    ),
    click.option("--by", multiple=True, metavar="COLUMN", help="Break the results down by this column of the tasks."),
    click.option(
        "--success", metavar="NAME", help="The score that decides successes and comparisons. Default: the main one."
    ),
    click.option(
        "--success-return",
        type=float,
        metavar="R",
        help="A success is a return, or a score, of R or more. Default: it is a win, or a score that is true or 1.",
    ),
    click.option(
        "--worst",
        multiple=True,
        metavar="NAME=VALUE",
        callback=_read_worst,
        help="What a game that lacks this score counts as in its mean.",
    ),
    click.option(
        "--gate",
        type=float,
        metavar="MARGIN",
        help="Exit with 3 unless the first actor's score is shown to be 0.5 - MARGIN or more. For one actor, this is "
        "the success rate to show.",
    ),
)


def print_and_exit(report: "Evaluation", *, as_json: bool) -> NoReturn:
    """Prints a report, and exits with its status."""
    from trialyard.cli.evaluation_text import render
    from trialyard.client.coverage import is_about_coverage

    if as_json:
        say_json(report.to_json())
        for warning in report.warnings:
            if not is_about_coverage(warning):  # that was said as the run went
                warn(f"warning: {warning}")
    else:
        say(render(report))
    sys.exit(_exit_status(report))


def _exit_status(report: "Evaluation") -> int:
    """Returns 3 if a whole run failed its gate, 1 if games are missing or had faults, and otherwise 0."""
    from trialyard.client.scoring.tries import GAME_ERROR
    from trialyard.evaluation.reporting.no_results import NOT_SCORED
    from trialyard.spec.tasks import SCORE_ERROR

    is_whole = not (report.missing or NOT_SCORED in report.set_aside)
    if report.passes_gate is False and is_whole:
        return 3
    causes = {*report.set_aside, *(cause for agent in report.agents for cause in agent.failed_tries)}
    if not (is_whole and report.trials) or causes & {GAME_ERROR, SCORE_ERROR}:
        return 1
    # A failure with any other cause, such as a reply that was cut off, is a model's ordinary result.
    has_crashed = any(agent.failures > sum(agent.failed_tries.values()) for agent in report.agents)
    return 1 if has_crashed or any(agent.timeouts for agent in report.agents) else 0
