"""The tree of `trialyard cogment`."""

import os

import click

from trialyard.cli.cogment import orchestrator
from trialyard.cli.cogment.flags import Commands, logging_flags


@click.group(cls=Commands)
def cogment() -> None:
    """Stand in for the `cogment` program."""


@cogment.group(cls=Commands, commands=[orchestrator.orchestrator])
@logging_flags
def services(**logging: str | None) -> None:
    """Run one of Cogment's services."""
    # Cogment takes these before the service's name too.
    os.environ.update({f"COGMENT_{name.upper()}": value for name, value in logging.items() if value})
