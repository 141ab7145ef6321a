"""The tree of `trialyard cogment`."""

import click

from trialyard.cli.cogment import orchestrator
from trialyard.cli.cogment.flags import Commands


@click.group(cls=Commands)
def cogment() -> None:
    """Stand in for the `cogment` program."""


@cogment.group(cls=Commands, commands=[orchestrator.orchestrator])
def services() -> None:
    """Run one of Cogment's services."""
