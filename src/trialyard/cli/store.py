"""The commands of `trialyard store`, which back a store up, check it and measure it."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from trialyard._util.text import counted, in_bytes
from trialyard.cli import options
from trialyard.cli.terminal import say, say_json, table, warn

if TYPE_CHECKING:
    from trialyard.store.base import Share, Upkeep


@click.group()
def store() -> None:
    """Back up, check and measure a store, also while trials run."""


@store.command()
@click.argument("path", type=click.Path(path_type=Path))
@options.store
def backup(path: Path, store: str | None) -> None:
    """Write a whole copy of the store to the new file PATH, with its weights beside it."""
    from trialyard.store.outputs import check_output

    path = path.expanduser()
    check_output(path)
    with _upkeep_of(store) as upkeep:
        problems = upkeep.back_up(path)
    for problem in problems:
        warn(problem)
    if problems:
        warn(f"error: {path} was written, but it has the store's damage")
        sys.exit(1)
    say(f"Backed up to {path}")


@store.command()
@options.store
def check(store: str | None) -> None:
    """Verify every checksum and every file of weights. Exit with 1 if anything is damaged."""
    count = 0
    with _upkeep_of(store) as upkeep:
        for problem in upkeep.check():
            say(problem)
            count += 1
    say(f"Found {counted(count, 'problem')}." if count else "Nothing is damaged.")
    sys.exit(bool(count))


@store.command()
@options.store
@options.as_json
def info(store: str | None, as_json: bool) -> None:
    """Show what each game's trials, and each name's weights, take of the store."""
    with _upkeep_of(store) as upkeep:
        contents = upkeep.contents()
    if as_json:
        say_json(dataclasses.asdict(contents))
        return
    trials = counted(sum(game.count for game in contents.games), "trial")
    say(f"Format {contents.format}, {trials}, {in_bytes(contents.size)} in all")
    _say_shares(["game", "trials", "size"], contents.games)
    _say_shares(["weights", "versions", "size"], contents.weights)


@store.command("accept-loss")
@options.store
def accept_loss(store: str | None) -> None:
    """Go on with a store whose log is lost, without the trials that were only in the log."""
    with _upkeep_of(store) as upkeep:
        had_lost_log = upkeep.accept_loss()
    say("It can be written again. Now run `trialyard store check`." if had_lost_log else "It lacks nothing.")


@contextmanager
def _upkeep_of(location: str | None) -> Iterator["Upkeep"]:
    """Opens a store and yields its upkeep. It is not migrated, so that a backup can precede an upgrade."""
    import logging

    from trialyard._util.logs import show_logs
    from trialyard.store.opening import check_exists, open_store

    show_logs(logging.WARNING)
    check_exists(location)
    with closing(open_store(location, migrate=False)) as opened:
        yield opened.upkeep


def _say_shares(header: list[str], shares: Sequence["Share"]) -> None:
    """Prints a table of the room that each game or name of weights takes, unless it would be empty."""
    if shares:
        say("\n" + table(header, [[share.name, f"{share.count:,}", in_bytes(share.size)] for share in shares]))
