"""The tree of `trialyard cogment`."""

import os

import click

from trialyard.cli.cogment import install, orchestrator
from trialyard.cli.cogment.flags import Commands, logging_flags
from trialyard.cli.terminal import say


@click.group(cls=Commands, commands=[install.install])
def cogment() -> None:
    """Stand in for the `cogment` program."""


@cogment.group(cls=Commands, commands=[orchestrator.orchestrator])
@logging_flags
def services(**logging: str | None) -> None:
    """Run one of Cogment's services."""
    # Cogment takes these before the service's name too.
    os.environ.update({f"COGMENT_{name.upper()}": value for name, value in logging.items() if value})


@cogment.command()
def version() -> None:
    """Print the version of Cogment that this follows, as VERSION@BUILD."""
    from trialyard.cogment.handlers import versions

    theirs, ours = versions().versions
    say(f"{theirs.version}@{ours.name}-{ours.version}")
