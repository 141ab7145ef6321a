"""Options that several commands share."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.text import counted
from trialyard.cli.terminal import json_output, warn
from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.runtime.connection import Connection
    from trialyard.spec.params import TrialParams

Decorator = Callable[[Any], Any]

WHO = "[LABEL=]WHAT[?KEY=VALUE&...]"
WHAT_HELP = (
    "WHAT is a bundled name, llm:MODEL, react:MODEL, module:Class, http://URL, a2a:URL, grpc://HOST:PORT/NAME, "
    "service:NAME or client."
)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _setting(flag: str, about: str, **details: Any) -> Decorator:
    """An option that stands for an environment variable, which is where the engine looks for it."""
    variable = f"TRIALYARD_{flag[2:].replace('-', '_').upper()}"

    def apply(_context: object, _parameter: object, value: object) -> None:
        if value or value == "":  # an empty guard must be refused, and not dropped
            os.environ[variable] = str(value)

    return click.option(flag, expose_value=False, callback=apply, help=f"{about} Or set {variable}.", **details)


security = together(
    _setting("--token", "The shared secret, or a seat's ticket.", metavar="TEXT"),
    _setting("--tls-ca", "Trust this CA. A server then demands client certificates.", metavar="FILE"),
    _setting("--tls-cert", "This side's certificate.", metavar="FILE"),
    _setting("--tls-key", "Its key.", metavar="FILE"),
)
endpoints = _setting("--endpoints", "Which services may be dialled, and with which credentials.", metavar="FILE")
insecure = _setting("--insecure", "Listen beyond loopback with no token or mutual TLS.", is_flag=True)
server = together(
    security,
    insecure,
    _setting("--log-format", "How logs are written.", type=click.Choice(["text", "json"])),
)
store = click.option("--store", metavar="PATH", help="The store. Default: TRIALYARD_STORE, or .trialyard/trials.db.")
records = together(
    security,
    store,
    click.option("--orchestrator", metavar="HOST:PORT", help="Use this orchestrator, not an embedded one."),
)
where = together(records, endpoints)
running_orchestrator = click.option(
    "--orchestrator", metavar="HOST:PORT", default="127.0.0.1:9000", show_default=True, help="Where it listens."
)
running_orchestrator = together(running_orchestrator, security)
as_json = click.option(
    "--json",
    "as_json",
    is_flag=True,
    callback=lambda _context, _parameter, value: bool(value and json_output()),
    help="Print one JSON object a line, and nothing else.",
)
host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
allowed_hosts = click.option(
    "--allow-host", "names", multiple=True, metavar="NAME", help="Another name that it is reached by."
)
seed = click.option(
    "--seed", type=click.IntRange(0, 2**53 - 1), metavar="S", help="The first trial's seed. The others' follow from it."
)


def _read_workers(_context: object, _parameter: object, text: str | None) -> int | str | None:
    if text is None or text == "auto":
        return text
    if not (text.isascii() and text.isdigit() and int(text)):
        raise click.BadParameter(f"write a whole number of 1 or more, or auto, and not '{text}'")
    return int(text)


def workers(about: str) -> Decorator:
    return click.option("--workers", metavar="N|auto", callback=_read_workers, help=f"{about} auto: one for each core.")


sharing = together(
    workers("Share the trials out over N processes, each with --concurrency of them."),
    click.option(
        "--ray", metavar="ADDRESS", help="Have the workers on a Ray cluster: HOST:PORT, ray://HOST:PORT or auto."
    ),
)
_max_cost = functools.partial(click.option, "--max-cost", type=click.FloatRange(0), metavar="AMOUNT")
spending = _max_cost(help="Send models no more requests once the run has cost this much, with its earlier parts.")
own_spending = _max_cost(help="Send models no more requests once this command has cost this much.")
prompts = click.option("--prompts", is_flag=True, help="Show models' whole prompts and replies.")
cache = _setting("--cache", "Keep models' replies in this folder, and use them again.", metavar="DIR")
properties = click.option(
    "--property", "properties", multiple=True, metavar="KEY=VALUE", help="A property of the trials."
)
reviews = click.option("--reviews", is_flag=True, help="Also the forks of reviews.")
run = click.option("--run", metavar="NAME", help="Only the trials of this evaluation.")
lineup = together(
    click.option("--game", metavar="NAME", help="Only this game, as `trials list` names it."),
    click.option("--actor", metavar="NAME", help="Only with a seat of this label, or else implementation or name."),
    click.option(
        "--outcome", type=click.Choice(["win", "draw", "loss"]), help="Only where that seat had this outcome."
    ),
)


def success(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --succeeded and --failed, and gives the command the argument `success`: True, False or None for neither.

    They are two options, since of a pair written as --a/--b click silently takes the last.
    """

    @click.option("--succeeded", is_flag=True, help="Only games that an evaluation would count as that seat's success.")
    @click.option("--failed", is_flag=True, help="Only games that an evaluation would count as that seat's failure.")
    @functools.wraps(command)
    def with_success(*, succeeded: bool, failed: bool, **arguments: Any) -> None:
        if succeeded and failed:
            raise click.UsageError("--succeeded and --failed exclude each other: give one of them, or neither")
        command(success=succeeded if succeeded or failed else None, **arguments)

    return with_success


allow_changes = click.option(
    "--allow-changes", is_flag=True, help="Resume even if an option, a base URL or your code has changed."
)
forfeit_reward = click.option(
    "--forfeit-reward", type=float, metavar="R", help="What a seat earns by forfeiting. Default: the game's."
)
game = together(
    click.argument("target"),
    click.option("--actor", "actors", multiple=True, metavar=WHO, help=f"Fills the next seat. {WHAT_HELP}"),
    click.option("--judge", "judges", multiple=True, metavar=WHO, help="Fills the next judge's seat."),
    click.option("--seat", "seats", multiple=True, metavar="NAME=CLASS", help="Replaces the game's seats, in order."),
    click.option("--team", "teams", multiple=True, metavar="NAME=SEAT,SEAT", help="These seats win and lose together."),
    click.option("--environment", metavar=WHO, help="Replaces the environment."),
    click.option("--config", multiple=True, metavar="KEY=VALUE", help="Sets a field of the environment's config."),
    click.option("--max-steps", type=click.IntRange(0, 2**63), metavar="N", help="Truncate after N steps. 0: never."),
)


def load_game(
    target: str,
    actors: Sequence[str],
    seats: Sequence[str],
    environment: str | None,
    config: Sequence[str],
    max_steps: int | None,
    teams: Sequence[str] = (),
    judges: Sequence[str] = (),
) -> "TrialParams":
    from trialyard.runtime.names.targets import game, random_seats
    from trialyard.spec.notation import parse_pairs
    from trialyard.spec.spec import compiled

    params = game(target, **parse_pairs(list(config)))
    if seats:
        named = [(name, str(kind)) for name, kind in parse_pairs(list(seats)).items()]
        params = params.replace(actors=random_seats(params.spec, named))
    elif not compiled(params.spec).wire.seats and len(params.actors) == 1 < len(actors):
        kind = params.actors[0].actor_class
        named = [(f"{kind}_{number}", kind) for number in range(1, len(actors) + 1)]
        params = params.replace(actors=random_seats(params.spec, named))
    elif not compiled(params.spec).wire.seats:
        warn("The game names no seats, so each actor class gets one. To choose them, give --seat NAME=CLASS for each")
    params = params.with_actors(*actors)
    if judges:
        params = _with_judges(params, judges)
    if teams:
        params = params.with_teams(_read_teams(teams))
    if environment:
        params = params.with_environment(environment)
    return params if max_steps is None else params.replace(max_steps=max_steps)


def _with_judges(params: "TrialParams", judges: Sequence[str]) -> "TrialParams":
    classes = [params.spec.actor_classes[actor.actor_class] for actor in params.actors]
    places = [place for place, one in enumerate(classes) if one.gives_feedback and not one.action_space]
    if len(judges) > len(places):
        raise InputError(
            f"--judge is given {counted(len(judges), 'time')}, and the game has {counted(len(places), 'judge')}"
        )
    chosen = dict(zip(places, judges, strict=False))
    return params.with_actors(*map(chosen.get, range(len(classes))))


def _read_teams(pairs: Sequence[str]) -> dict[str, list[str]]:
    teams: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, seats = pair.partition("=")
        if not (name and equals):
            raise InputError(f"cannot read the team '{pair}': write NAME=SEAT,SEAT")
        teams.setdefault(name, []).extend(filter(None, map(str.strip, seats.split(","))))
    return teams


def read_properties(pairs: Sequence[str], run: str | None = None) -> dict[str, str]:
    read: dict[str, str] = {} if run is None else {"run": run}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
        if read.setdefault(key, value) != value:
            raise InputError(f"the property '{key}' is given as both '{read[key]}' and '{value}'")
    return read


def open_client(store: str | None, orchestrator: str | None, *, must_exist: bool = False) -> "Connection":
    import logging

    from trialyard._util.logs import show_logs
    from trialyard.runtime.connection import connection_to

    show_logs(logging.WARNING)
    return connection_to(orchestrator, store, must_exist=must_exist)
