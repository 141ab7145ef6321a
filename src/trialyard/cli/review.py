"""`trialyard review`."""

import dataclasses
import sys
from typing import TYPE_CHECKING

import click

from trialyard._util.text import counted
from trialyard.cli import fork, options
from trialyard.cli.running import run_until_signal
from trialyard.cli.terminal import say, say_json, table, warn
from trialyard.cli.trials import full_id
from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.evaluation.review.report import Prospect, Review

_LONGEST_MOVE = 40


@click.command()
@click.argument("trial_id", metavar="ID")
@click.option("--seat", metavar="NAME", help="Whose moves. Default: the loser's, or the first player's.")
@click.option(
    "--forks", "count", type=click.IntRange(1), default=30, show_default=True, metavar="N",
    help="To play before each move, and again after it.",
)  # fmt: skip
@click.option(
    "--actor", "actors", multiple=True, metavar=fork.ACTOR,
    help="Plays this seat, or the next one, in the forks. One alone plays every player's. Default: the recorded ones.",
)  # fmt: skip
@click.option("--every", type=click.IntRange(1), default=1, metavar="K", help="Only every K-th move, for a long game.")
@options.seed
@click.option("--concurrency", type=click.IntRange(1), default=16, show_default=True, metavar="N", help="At a time.")
@fork.environment
@options.own_spending
@options.cache
@options.where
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
            parent, whats = await client.get(await full_id(client, trial_id)), list(actors)
            if len(whats) == 1 and whats[0].partition("=")[0] not in [one.name for one in parent.actors]:
                whats = [f"{one.name}={whats[0]}" for one in parent.actors if not one.observer]
            forks = await fork.read_forks(client, parent, whats, environment)
            for name in (*people_in(forks.params.actors), *forks.open_seats):
                raise InputError(f"a person would have to play '{name}' in every fork: say who does, with --actor")
            with tqdm(unit="fork", leave=False, disable=None) as bar:

                def progress(done: int, total: int) -> None:
                    bar.total = total
                    bar.update(done - bar.n)

                return await reviews.review(
                    client, forks, seat or reviews.usual_seat(parent),
                    count=count, every=every, seed=seed, concurrency=concurrency, progress=progress, max_cost=max_cost,
                )  # fmt: skip

    found = run_until_signal(play())
    if as_json:
        say_json(dataclasses.asdict(found))
    else:
        say(_render(found, count))
    for warning in found.warnings:
        warn(f"warning: {warning}")
    if max_cost is not None and not found.is_complete:
        sys.exit(1)


def _render(found: "Review", count: int) -> str:
    what = "mean return" if found.by_return else "chance of winning, with a draw as a half"
    heading = f"'{found.seat}' in trial {found.trial}: its {what}.\n"
    heading += f"From {counted(count, 'fork')} before each move, and as many after it. Intervals are 95%."
    tallies = [] if found.by_return else ["won-drawn-lost after"]
    rows = [
        [one.tick, _short(one.move), _shown(one.before), _shown(one.after), f"{one.cost:.2f}"]
        + [f"{one.after.wins}-{one.after.draws}-{one.after.losses}"] * len(tallies)
        for one in found.moves
    ]
    if worst := found.costliest:
        verdict = f"The move that cost most is {_short(worst.move)}, at tick {worst.tick}: "
        verdict += f"from {worst.before.value:.2f} to {worst.after.value:.2f}."
        verdict += "" if worst.is_established else " The intervals overlap, so play more --forks to be sure."
    else:
        verdict = "No move did worse than what the forks' actors play there. A stronger --actor may find one."
    if found.lost_from is not None:
        verdict += f"\nFrom its move at tick {found.lost_from} on, it lost every fork."
    return "\n\n".join([heading, table(["tick", "move", "before", "after", "cost", *tallies], rows), verdict])


def _shown(prospect: "Prospect") -> str:
    ends = " ({:.2f} to {:.2f})".format(*prospect.interval) if prospect.interval else ""
    return f"{prospect.value:.2f}{ends}"


def _short(move: str) -> str:
    return move if len(move := " ".join(move.split())) <= _LONGEST_MOVE else f"...{move[-_LONGEST_MOVE:]}"
