"""The command `trialyard cogment install`, which writes a `cogment` program that runs Trialyard."""

import os
import shlex
import sys
from pathlib import Path

import click

from trialyard.cli.terminal import say
from trialyard.errors import InputError

# The application's folder and PYTHONPATH hold its own modules and its own protobuf: -P and -E keep them out.
OWN_COMMAND = (sys.executable, "-E", "-P", "-u", "-m", "trialyard", "cogment")


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--force", is_flag=True, help="Replace a `cogment` that is there.")
def install(folder: Path, force: bool) -> None:
    """Put a `cogment` that runs this Trialyard into FOLDER, or into the bin of a virtual environment."""
    from trialyard.store.outputs import output_file

    if (folder / "pyvenv.cfg").is_file():
        folder /= "bin"
    path = folder / "cogment"
    script = f'#!/bin/sh\n# Made by `trialyard cogment install`.\nexec {shlex.join(OWN_COMMAND)} "$@"\n'.encode()
    is_ours = os.access(path, os.R_OK) and path.is_file() and path.read_bytes() == script
    if os.path.lexists(path) and not (is_ours or force):
        raise InputError(f"{path} is already there: move it away, or give --force to replace it")
    with output_file(path) as file:
        file.write(script)
        os.fchmod(file.fileno(), 0o755)
    say(f"{path} now runs `trialyard cogment`")
