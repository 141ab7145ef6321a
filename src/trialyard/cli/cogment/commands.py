"""Assembles the groups of `trialyard cogment`, and holds its commands `version` and `launch`."""

import os
import sys
from pathlib import Path

import click

from trialyard.cli.cogment import datastore_client, directory_client, install, orchestrator
from trialyard.cli.cogment.client_settings import client_flags
from trialyard.cli.cogment.flags import Commands, logging_flags
from trialyard.cli.cogment.services import directory, model_registry, trial_datastore
from trialyard.cli.terminal import say, warn


@click.group(cls=Commands, commands=[install.install])
def cogment() -> None:
    """Stand in for the `cogment` program."""


@cogment.group(
    cls=Commands,
    commands={
        "orchestrator": orchestrator.orchestrator,
        "directory": directory,
        "model_registry": model_registry,
        "trial_datastore": trial_datastore,
    },
)
@logging_flags
def services(**logging: str | None) -> None:
    """Run one of Cogment's services."""
    # Cogment takes the logging flags before the service's name too. They reach the service as its variables.
    for name, value in logging.items():
        if value:
            os.environ[f"COGMENT_{name.upper()}"] = value


@cogment.group(
    cls=Commands,
    commands={"trial_datastore": datastore_client.trial_datastore, "directory": directory_client.directory},
)
@client_flags
def client() -> None:
    """Talk to a datastore or a directory."""


@cogment.command()
def version() -> None:
    """Print the version of Cogment that this follows, as VERSION@BUILD."""
    from trialyard.cogment.handlers import versions

    theirs, ours = versions().versions
    say(f"{theirs.version}@{ours.name}-{ours.version}")


@cogment.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("arguments", metavar="[ARG]...", nargs=-1)
@click.option(
    "-q",
    "--quiet",
    count=True,
    help="Do not print the commands. Given twice, print no notes at all; three times, no labels either.",
)
def launch(file: Path, arguments: tuple[str, ...], quiet: int) -> None:
    """Run the scripts of a launch file, until one ends or Ctrl-C."""
    import asyncio

    from trialyard.cli.cogment.scripts import run_scripts
    from trialyard.cogment.services.launch_file import load_scripts

    scripts = load_scripts(file, arguments, os.environ, warn)
    sys.exit(asyncio.run(run_scripts(scripts, quiet)))
