"""The command `trialyard score`, which scores the games of a stored run again."""

from typing import Any

import click

from trialyard.cli import options, reports
from trialyard.cli.interrupts import clean_up_on_sigterm
from trialyard.cli.terminal import warn
from trialyard.cost.caching import is_cache_demanded


def _read_scale(_context: object, _parameter: object, text: str | None) -> tuple[float, float] | None:
    """Reads the value of --scale: two numbers, with a comma between them."""
    if text is None:
        return None
    try:
        lowest, highest = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"write the lowest and the highest grade, such as 1,5, and not '{text}'") from None
    return lowest, highest


@click.command()
@click.argument("run")
@click.option("--scorer", metavar="MODULE:FUNCTION", help="A function that takes a ty.StoredGame, and returns scores.")
@click.option("--rubric", metavar="TEXT", help="What --judge grades each game by, in place of --scorer.")
@click.option("--judge", metavar=options.WHO, help="Who grades by the rubric, such as llm:MODEL.")
@click.option(
    "--scale", metavar="LOW,HIGH", callback=_read_scale, help="The range of the judge's grades. Default: pass or fail."
)
@reports.options
@click.option(
    "--concurrency", type=click.IntRange(1), default=16, show_default=True, metavar="N", help="Games at a time."
)
@options.command_cost_limit
@options.cache
@options.where_trials_run
@options.as_json
def score(run: str, as_json: bool, **settings: Any) -> None:
    """Score the stored games of RUN again, and play nothing.

    RUN is an evaluation's name, the --id or the property run of a plain run, or one trial's id.
    """
    import logging

    from tqdm import tqdm

    from trialyard._util.logs import show_logs
    from trialyard.evaluation.rescoring import runner

    show_logs(logging.WARNING)
    clean_up_on_sigterm()
    if settings["scorer"] and is_cache_demanded.get():
        warn("warning: The cache does not cover the requests of a --scorer's own: it is for --judge.")
    with tqdm(unit="game", leave=False, disable=None) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        report = runner.score(run, progress=progress, **settings)
    reports.print_and_exit(report, as_json=as_json)
