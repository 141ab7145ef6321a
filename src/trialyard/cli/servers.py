"""The commands that run servers and ask after them: `trialyard orchestrator`, `serve`, `services` and `health`."""

import dataclasses
import sys
from typing import TYPE_CHECKING, Any, NoReturn

import click

from trialyard.cli import options
from trialyard.cli.terminal import say, say_json, table
from trialyard.errors import InputError, UnreachableError

if TYPE_CHECKING:
    from trialyard.client.results import ServiceInfo

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option("--port", type=_PORT, default=9000, show_default=True, metavar="P", help="The port to listen on.")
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
    help="How long running trials get to end when it is stopped.",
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
@click.option(
    "--environment",
    "environments",
    multiple=True,
    metavar=options.WHO,
    help="An environment to serve, written as an actor is.",
)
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
    **settings: Any,
) -> None:
    """Serve actors and environments until Ctrl-C.

    TARGET is the trial file or bundled game whose spec they follow. Actors need none, and a bundled game
    given alone serves its own environment.
    """
    from trialyard.runtime.build_service import build_service
    from trialyard.runtime.service import run_service
    from trialyard.spec.notation import parse_pairs

    if settings["port"] is None and settings["orchestrator"] is None:
        raise InputError("give --port to listen, --orchestrator to dial in, or both")
    if workers not in (None, 1):
        flags = {"actor": actors, "environment": environments, "config": config}
        _serve_replicas(target, flags, workers, settings)
    run_service(build_service(target, environments, actors, parse_pairs(list(config)), **settings))


def _serve_replicas(
    target: str | None, flags: dict[str, tuple[str, ...]], workers: Any, settings: dict[str, Any]
) -> NoReturn:
    """Runs `trialyard serve` again in a process for each replica, and exits when they have stopped.

    The options for security and logs are not repeated, since they reach the replicas as environment variables.
    """
    import asyncio

    from trialyard.cli.replicas import run_replicas
    from trialyard.parallel.source import worker_count

    if settings["port"] is not None:
        raise InputError("replicas cannot share a port: give --orchestrator alone, and they dial in")
    arguments = [f"--{flag}={value}" for flag, values in flags.items() for value in values]
    if settings["max_seats"]:
        arguments.append(f"--max-seats={settings['max_seats']}")
    arguments.append(f"--orchestrator={settings['orchestrator']}")
    if target:
        arguments += ["--", target]
    sys.exit(asyncio.run(run_replicas(arguments, settings["name"], worker_count(workers))))


@click.command()
@options.running_orchestrator
@options.as_json
def services(orchestrator: str, as_json: bool) -> None:
    """List the services that an orchestrator is connected to."""
    with options.open_client(None, orchestrator) as client:
        connected = client.services()
    if as_json:
        for service in connected:
            say_json(dataclasses.asdict(service))
    elif connected:
        say(table(["service", "environments", "actors", "load", "state"], map(_service_row, connected)))
    else:
        say("No services are connected.")


def _service_row(service: "ServiceInfo") -> list[object]:
    if service.stalled:
        state = "stalled"
    elif service.draining:
        state = "draining"
    else:
        state = "ready"
    environments = ", ".join(service.environments) or "-"
    actors = ", ".join(service.actors) or "-"
    return [service.name, environments, actors, service.load, state]


@click.command()
@click.argument("address", metavar="HOST:PORT")
@options.security
def health(address: str) -> None:
    """Exit with 0 if an orchestrator or a service answers there, and else with 1."""
    import asyncio

    from trialyard.wire.transport import why_unhealthy

    if why := asyncio.run(why_unhealthy(address.removeprefix("grpc://"))):
        raise UnreachableError(f"{address} is not healthy: {why}")
