"""`trialyard eval`."""

import sys
from typing import Any

import click

from trialyard.cli import options
from trialyard.cli.interrupts import clean_up_on_sigterm
from trialyard.cli.terminal import say, say_json, warn


def _read_ks(_context: object, _parameter: object, text: str) -> list[int]:
    try:
        return [int(word) for word in text.replace(",", " ").split()]
    except ValueError:
        raise click.BadParameter(f"write whole numbers, such as 1,5, and not '{text}'") from None


def _read_fixed(_context: object, _parameter: object, texts: tuple[str, ...]) -> dict[str, str | None]:
    fixed: dict[str, str | None] = {}
    for text in texts:
        name, equals, actor = text.partition("=")
        if not name or (equals and not actor) or name in fixed:
            raise click.BadParameter(f"write SEAT or SEAT=ACTOR, once for each seat, and not '{text}'")
        fixed[name] = actor or None
    return fixed


@click.command("eval")
@options.game
@click.option(
    "--trials", type=click.IntRange(1), default=100, show_default=True, metavar="N", help="Games for each pairing."
)
@options.seed
@click.option(
    "--name", metavar="RUN", help="Names the run. The same command with the same name plays only what is missing."
)
@options.allow_changes
@click.option(
    "--fixed",
    multiple=True,
    metavar="SEAT[=ACTOR]",
    callback=_read_fixed,
    help="Keep a seat, an actor class or a team out of the contest, with this actor or with its own.",
)
@click.option("--all-seats", is_flag=True, help="Have the agents play all the seats, though those differ.")
@options.forfeit_reward
@click.option("--baseline", metavar="ACTOR", help="Pair everyone with this one only: a label, or another actor.")
@click.option(
    "--versus/--cooperative",
    default=None,
    help="Whether the agents meet, or each fills every seat. Default: as the game is.",
)
@click.option("--by-return", is_flag=True, help="The higher return wins, as for a game that is always truncated.")
@click.option(
    "--tables",
    type=click.Choice(["pairs", "mixed"]),
    default="pairs",
    help="Mixed seats different agents at one table of three or more, for --trials games in all. Default: pairs.",
)
@click.option("--tasks", metavar="FILE", help="CSV or JSON Lines. Each row sets fields of the environment's config.")
@click.option(
    "--repeats", type=click.IntRange(1), default=1, metavar="N", help="Play each task on N seeds. Default: 1."
)
@click.option("--pass-at", metavar="K,K", default="", callback=_read_ks, help="Report pass@k and pass^k for these k.")
@click.option("--by", multiple=True, metavar="COLUMN", help="Break the results down by this column of the tasks.")
@click.option(
    "--success-return", type=float, metavar="R", help="A success is a return of R or more. Default: it is a win."
)
@click.option("--stop-early", is_flag=True, help="Stop a pairing once a sequential test has decided it.")
@click.option(
    "--gate",
    type=float,
    metavar="MARGIN",
    help="Exit with 3 unless the first actor's score is shown to be 0.5 - MARGIN or more. For one actor, this is "
    "the success rate to show.",
)
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=2,
    show_default=True,
    metavar="N",
    help="For a game that meets an outage, and comes no further.",
)
@click.option(
    "--concurrency", type=click.IntRange(1), metavar="N", help="Trials at a time. Default: 16, or 1 with a person."
)
@options.sharing
@options.spending
@options.cache
@options.where
@options.as_json
def evaluate(
    target: str,
    actors: tuple[str, ...],
    seats: tuple[str, ...],
    teams: tuple[str, ...],
    judges: tuple[str, ...],
    environment: str | None,
    config: tuple[str, ...],
    max_steps: int | None,
    name: str | None,
    baseline: str | None,
    forfeit_reward: float | None,
    concurrency: int | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Find out which --actor is better at TARGET, or how well one does, and how sure that is."""
    import logging

    from tqdm import tqdm

    from trialyard._util.logs import show_logs
    from trialyard.cli.evaluation_text import render
    from trialyard.client.client import DEFAULT_CONCURRENCY
    from trialyard.client.scoring.tries import GAME_ERROR
    from trialyard.evaluation import runner
    from trialyard.evaluation.planning.versions import each_version
    from trialyard.spec.notation import parse_who

    show_logs(logging.WARNING)
    clean_up_on_sigterm()
    where = settings["orchestrator"], settings["store"]
    actors = tuple(map(str, each_version(actors, *where)))
    if baseline is not None:
        baseline, *more = map(str, each_version([baseline], *where))
        if more:
            raise click.UsageError("the baseline is one agent, and not a range")
        labels = [who.label or who.implementation for who in map(parse_who, actors)]
        if baseline not in labels:
            actors = actors if baseline in actors else (*actors, baseline)
            baseline = parse_who(baseline).label or parse_who(baseline).implementation
    everyone = [*actors, *filter(None, settings["fixed"].values())]
    has_person = any(parse_who(actor).implementation == "human" for actor in everyone)
    name = name or runner.new_name()
    with tqdm(unit="trial", leave=False, disable=has_person or None) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        params = options.load_game(target, (), seats, environment, config, max_steps, teams, judges)
        if forfeit_reward is not None:
            params = params.replace(forfeit_reward=forfeit_reward)
        at_once = concurrency or (1 if has_person else DEFAULT_CONCURRENCY)
        try:
            report = runner.evaluate(
                params, actors, name=name, baseline=baseline, concurrency=at_once, progress=progress, **settings
            )
        except KeyboardInterrupt:
            warn(f"\nTo go on, run the same command with --name {name}")
            raise
    if as_json:
        say_json(report.to_json())
        for warning in report.warnings:
            warn(f"warning: {warning}")
    else:
        say(render(report))
    if report.passes_gate is False and not report.missing:
        sys.exit(3)
    has_faults = any(agent.timeouts or agent.failures or GAME_ERROR in agent.failed_tries for agent in report.agents)
    has_faults |= GAME_ERROR in report.set_aside
    sys.exit(1 if report.missing or not report.trials or has_faults else 0)
