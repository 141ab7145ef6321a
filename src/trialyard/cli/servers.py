"""`trialyard orchestrator`, `trialyard serve` and `trialyard services`."""

import dataclasses
import sys
from typing import Any

import click

from trialyard.cli import options
from trialyard.cli.terminal import say, say_json, table
from trialyard.errors import InputError, UnreachableError

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option("--port", type=_PORT, default=9000, show_default=True, metavar="P")
@options.host
@options.server
@options.store
@options.endpoints
@click.option("--metrics-port", type=_PORT, metavar="P", help="Serve Prometheus metrics on this port.")
@click.option(
    "--drain-timeout",
    type=click.FloatRange(0),
    default=5,
    show_default=True,
    metavar="SECONDS",
    help="For trials to end when it is stopped.",
)
@click.option("--keep", metavar="AGE", help="Delete the trials that ended longer ago than this, such as 30d.")
@click.option("--max-store", metavar="SIZE", help="Delete the oldest trials when the store is over this, such as 50G.")
def orchestrator(**settings: Any) -> None:
    """Run an orchestrator until Ctrl-C."""
    from trialyard.runtime.orchestrator import orchestrate

    orchestrate(**settings)


@click.command()
@click.argument("target", required=False)
@click.option(
    "--actor", "actors", multiple=True, metavar=options.WHO, help="A bundled name or module:Class, served as LABEL."
)
@click.option("--environment", "environments", multiple=True, metavar=options.WHO, help="Likewise.")
@click.option(
    "--config", multiple=True, metavar="KEY=VALUE", help="An argument of a PettingZoo or Gymnasium environment."
)
@click.option("--port", type=_PORT, metavar="P", help="Listen on this port; 0 takes a free one.")
@options.host
@options.server
@click.option("--orchestrator", metavar="HOST:PORT", help="Dial in to this orchestrator. No port need be open.")
@click.option("--name", help="What `trialyard services` calls it.")
@click.option(
    "--max-seats", type=click.IntRange(1), metavar="N", help="Run at most N actors at a time. Further trials wait."
)
@options.workers("Run N replicas that dial in, and start one again if it dies.")
def serve(
    target: str | None,
    actors: tuple[str, ...],
    environments: tuple[str, ...],
    config: tuple[str, ...],
    workers: int | str | None,
    **place: Any,
) -> None:
    """Serve actors and environments until Ctrl-C.

    TARGET is the trial file or bundled game whose spec they follow. Actors need none, and a bundled game
    given alone serves its own environment.
    """
    from trialyard.runtime.build_service import build_service
    from trialyard.runtime.service import run_service
    from trialyard.spec.notation import parse_pairs

    if place["port"] is None and place["orchestrator"] is None:
        raise InputError("give --port to listen, --orchestrator to dial in, or both")
    if workers not in (None, 1):
        flags = {"actor": actors, "environment": environments, "config": config}
        _serve_replicas(target, flags, workers, place)
    run_service(build_service(target, environments, actors, parse_pairs(list(config)), **place))


def _serve_replicas(target: str | None, flags: dict[str, tuple[str, ...]], workers: Any, place: dict[str, Any]) -> None:
    import asyncio

    from trialyard.cli.replicas import run_replicas
    from trialyard.parallel.source import worker_count

    if place["port"] is not None:
        raise InputError("replicas cannot share a port: give --orchestrator alone, and they dial in")
    arguments = [f"--{flag}={value}" for flag, values in flags.items() for value in values]
    arguments += [f"--max-seats={place['max_seats']}"] if place["max_seats"] else []
    arguments += [f"--orchestrator={place['orchestrator']}", *(["--", target] if target else [])]
    sys.exit(asyncio.run(run_replicas(arguments, place["name"], worker_count(workers))))


@click.command()
@options.running_orchestrator
@options.as_json
def services(orchestrator: str, as_json: bool) -> None:
    """List the services that an orchestrator is connected to."""
    with options.open_client(None, orchestrator) as client:
        found = client.services()
    if as_json:
        for service in found:
            say_json(dataclasses.asdict(service))
        return
    rows = [
        [
            s.name,
            ", ".join(s.environments) or "-",
            ", ".join(s.actors) or "-",
            s.load,
            "stalled" if s.stalled else "draining" if s.draining else "ready",
        ]
        for s in found
    ]
    say(table(["service", "environments", "actors", "load", "state"], rows) if rows else "No services are connected.")


@click.command()
@click.argument("address", metavar="HOST:PORT")
@options.security
def health(address: str) -> None:
    """Exit with 0 if an orchestrator or a service answers there, and else with 1."""
    import asyncio

    from trialyard.wire.transport import why_unhealthy

    if why := asyncio.run(why_unhealthy(address.removeprefix("grpc://"))):
        raise UnreachableError(f"{address} is not healthy: {why}")
