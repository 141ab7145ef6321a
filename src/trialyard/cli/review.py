"""The command `trialyard review`, which finds the move that cost a seat most."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from trialyard._util.text import counted
from trialyard.cli import fork, options
from trialyard.cli.interrupts import run_until_signal
from trialyard.cli.terminal import say, say_json, table, warn
from trialyard.cli.trials import full_id
from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.client.results import TrialInfo
    from trialyard.evaluation.review.report import Prospect, Review

_LONGEST_MOVE = 40


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option(
    "--seat", metavar="NAME", help="The seat whose moves are reviewed. Default: the loser's, or the first player's."
)
@click.option(
    "--forks",
    "count",
    type=click.IntRange(1),
    default=30,
    show_default=True,
    metavar="N",
    help="How many forks to play before each move, and again after it.",
)
@click.option(
    "--actor",
    "actors",
    multiple=True,
    metavar=fork.ACTOR,
    help="Plays this seat, or the next one, in the forks. Given once with no SEAT, it plays for every player. "
    "Default: the recorded actors.",
)
@click.option("--every", type=click.IntRange(1), default=1, metavar="K", help="Only every K-th move, for a long game.")
@options.seed
@click.option(
    "--concurrency", type=click.IntRange(1), default=16, show_default=True, metavar="N", help="Forks at a time."
)
@fork.environment
@options.command_cost_limit
@options.cache
@options.where_trials_run
@options.as_json
def review(
    trial_id: str,
    seat: str | None,
    count: int,
    actors: tuple[str, ...],
    every: int,
    seed: int | None,
    concurrency: int,
    environment: str | None,
    max_cost: float | None,
    store: str | None,
    orchestrator: str | None,
    as_json: bool,
) -> None:
    """Show a seat's chance of winning along a game, and the move that cost it most."""
    from tqdm import tqdm

    from trialyard._util.imports import require

    require("scipy", "eval")
    from trialyard.evaluation.review import runner as reviews
    from trialyard.service.external_seat import people_in

    async def play() -> "Review":
        async with options.open_client(store, orchestrator, must_exist=True) as client:
            parent = await client.get(await full_id(client, trial_id))
            forks = await fork.read_forks(client, parent, _actors_for_forks(parent, actors), environment)
            if people := [*people_in(forks.params.actors), *forks.open_seats]:
                name = people[0]
                raise InputError(f"a person would have to play '{name}' in every fork: say who does, with --actor")
            with tqdm(unit="fork", leave=False, disable=None) as bar:

                def progress(done: int, total: int) -> None:
                    bar.total = total
                    bar.update(done - bar.n)

                return await reviews.review(
                    client,
                    forks,
                    seat or reviews.usual_seat(parent),
                    count=count,
                    every=every,
                    seed=seed,
                    concurrency=concurrency,
                    progress=progress,
                    max_cost=max_cost,
                )

    report = run_until_signal(play())
    if as_json:
        say_json(dataclasses.asdict(report))
    else:
        say(_render(report, count))
    for warning in report.warnings:
        warn(f"warning: {warning}")
    if max_cost is not None and not report.is_complete:
        sys.exit(1)


def _actors_for_forks(parent: "TrialInfo", actors: tuple[str, ...]) -> list[str]:
    """Returns the values of --actor. A single value that names no seat is repeated for every player's seat.

    A simulated user is part of the task, and keeps its actor.
    """
    from trialyard.client.results import simulated_seats

    seats = [seat.name for seat in parent.actors]
    if len(actors) == 1 and actors[0].partition("=")[0] not in seats:
        kept = simulated_seats(parent)
        return [f"{seat.name}={actors[0]}" for seat in parent.actors if not (seat.observer or seat.name in kept)]
    return list(actors)


def _render(report: "Review", fork_count: int) -> str:
    """Returns a review as text: a heading, a row for each move, and the verdict."""
    measure = "mean return" if report.by_return else "chance of winning, with a draw as a half"
    heading = f"'{report.seat}' in trial {report.trial}: its {measure}.\n"
    heading += f"From {counted(fork_count, 'fork')} before each move, and as many after it. Intervals are 95%."
    header = ["tick", "move", "before", "after", "cost"]
    if not report.by_return:
        header.append("won-drawn-lost after")
    rows = []
    for move in report.moves:
        after = move.after
        row = [move.tick, _shortened(move.move), _prospect_text(move.before), _prospect_text(after), f"{move.cost:.2f}"]
        if not report.by_return:
            row.append(f"{after.wins}-{after.draws}-{after.losses}")
        rows.append(row)
    return "\n\n".join([heading, table(header, rows), _verdict(report)])


def _verdict(report: "Review") -> str:
    """Returns the sentences that name the costliest move, and the tick from which the game was lost."""
    if worst := report.costliest:
        verdict = f"The move that cost most is {_shortened(worst.move)}, at tick {worst.tick}: "
        verdict += f"from {worst.before.value:.2f} to {worst.after.value:.2f}."
        if not worst.is_established:
            verdict += " The intervals overlap, so play more --forks to be sure."
    else:
        verdict = "No move did worse than what the forks' actors play there. A stronger --actor may find one."
    if report.lost_from is not None:
        verdict += f"\nFrom its move at tick {report.lost_from} on, it lost every fork."
    return verdict


def _prospect_text(prospect: "Prospect") -> str:
    """Returns an estimate as text, with its interval if it has one."""
    if not prospect.interval:
        return f"{prospect.value:.2f}"
    low, high = prospect.interval
    return f"{prospect.value:.2f} ({low:.2f} to {high:.2f})"


def _shortened(move: str) -> str:
    """Returns a move on one line. Of a long move, only the end is kept."""
    line = " ".join(move.split())
    return line if len(line) <= _LONGEST_MOVE else f"...{line[-_LONGEST_MOVE:]}"
