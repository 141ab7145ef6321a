"""The command `trialyard supervise`. Its work is in supervisor.py, which is too heavy to import for --help."""

import sys

import click

from trialyard.errors import InputError


@click.command()
@click.argument("services", metavar="LABEL=MODULE:PORT...", nargs=-1, required=True)
@click.option(
    "--then", "client", metavar="MODULE", help="Run this module once the services are ready, and stop after it."
)
@click.option("--restart", is_flag=True, help="Start a service again when it dies, after a pause that grows.")
def supervise(services: tuple[str, ...], client: str | None, restart: bool) -> None:
    """Run Python modules as services, with labelled logs, until Ctrl-C or until one dies."""
    import asyncio
    import re

    from trialyard.cli.child import Child, module_command
    from trialyard.cli.supervisor import supervise_all

    ports = {}
    for service in services:
        match = re.fullmatch(r"([^=]+)=([\w.]+):(\d+)", service)
        if not match:
            raise InputError(f"cannot read '{service}': write LABEL=MODULE:PORT, with a number for the port")
        label, module, port = match.groups()
        child = Child(label, module_command(module), restarts=restart)
        ports[child] = int(port)
    sys.exit(asyncio.run(supervise_all(ports, client)))
