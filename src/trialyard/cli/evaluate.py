"""The command `trialyard eval`, which compares agents or scores one agent."""

from typing import Any

import click

from trialyard.cli import options, reports
from trialyard.cli.interrupts import clean_up_on_sigterm
from trialyard.cli.terminal import warn


def _read_fixed(_context: object, _parameter: object, texts: tuple[str, ...]) -> dict[str, str | None]:
    """Reads the values of --fixed, and returns each seat's actor. None means that the seat keeps its own."""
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
@click.option("--all-seats", is_flag=True, help="Have the agents play all the seats, even if the seats differ.")
@options.forfeit_reward
@click.option(
    "--baseline", metavar="ACTOR", help="Pair each agent with this one only: an --actor's label, or a further actor."
)
@click.option(
    "--versus/--cooperative",
    default=None,
    help="Whether the agents play each other, or each fills every seat. Default: as the game declares.",
)
@click.option("--by-return", is_flag=True, help="The higher return wins, as for a game that is always truncated.")
@click.option(
    "--tables",
    type=click.Choice(["pairs", "mixed"]),
    default="pairs",
    help="With mixed, different agents share a table of three or more, for --trials games in all. Default: pairs.",
)
@click.option("--tasks", metavar="FILE", help="CSV or JSON Lines. Each row sets fields of the environment's config.")
@click.option(
    "--repeats", type=click.IntRange(1), default=1, metavar="N", help="Play each task on N seeds. Default: 1."
)
@reports.options
@click.option("--stop-early", is_flag=True, help="Stop a pairing once a sequential test has decided it.")
@click.option(
    "--retries",
    type=click.IntRange(0),
    default=2,
    show_default=True,
    metavar="N",
    help="How often to try a game again after an outage. Only tries that come no further count.",
)
@click.option(
    "--concurrency", type=click.IntRange(1), metavar="N", help="Trials at a time. Default: 16, or 1 with a person."
)
@options.parallelism
@options.run_cost_limit
@options.cache
@options.where_trials_run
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
    from trialyard.client.client import DEFAULT_CONCURRENCY
    from trialyard.evaluation import runner
    from trialyard.evaluation.planning.versions import each_version
    from trialyard.spec.notation import parse_who

    show_logs(logging.WARNING)
    clean_up_on_sigterm()
    orchestrator = settings["orchestrator"]
    store = settings["store"]
    actors = tuple(map(str, each_version(actors, orchestrator, store)))
    if baseline is not None:
        baseline, *other_versions = map(str, each_version([baseline], orchestrator, store))
        if other_versions:
            raise click.UsageError("the baseline is one agent, and not a range")
        labels = [_label_of(actor) for actor in actors]
        if baseline not in labels:  # so it is written as an actor, and the runner wants a label
            if baseline not in actors:
                actors = (*actors, baseline)
            baseline = _label_of(baseline)
    fixed_actors = [actor for actor in settings["fixed"].values() if actor]
    has_person = any(parse_who(actor).implementation == "human" for actor in [*actors, *fixed_actors])
    name = name or runner.new_name()
    # The bar would draw over a person's prompts. With None, tqdm shows it only on a terminal.
    with tqdm(unit="trial", leave=False, disable=has_person or None) as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        params = options.load_game(
            target,
            actors=(),
            seats=seats,
            environment=environment,
            config=config,
            max_steps=max_steps,
            teams=teams,
            judges=judges,
        )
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
    reports.print_and_exit(report, as_json=as_json)


def _label_of(actor: str) -> str:
    """Returns the label of an actor that is written as for --actor, or else its implementation."""
    from trialyard.spec.notation import parse_who

    who = parse_who(actor)
    return who.label or who.implementation
