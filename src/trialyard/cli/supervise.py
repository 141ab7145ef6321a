"""`trialyard supervise`."""

import sys

import click

from trialyard.errors import InputError


@click.command()
@click.argument("services", metavar="LABEL=MODULE:PORT...", nargs=-1, required=True)
@click.option(
    "--then", "client", metavar="MODULE", help="Run this module once the services are ready, and stop after it."
)
def supervise(services: tuple[str, ...], client: str | None) -> None:
    """Run Python modules as services, with labelled logs, until Ctrl-C or until one dies."""
    import asyncio
    import re

    from trialyard.cli.supervisor import Child, supervise_all

    children = []
    for service in services:
        if not (found := re.fullmatch(r"([^=]+)=([\w.]+):(\d+)", service)):
            raise InputError(f"cannot read '{service}': write LABEL=MODULE:PORT, with a number for the port")
        children.append(Child(found[1], found[2], int(found[3])))
    sys.exit(asyncio.run(supervise_all(children, client)))
