"""The options that several commands share, and the functions that read their values.

Each option, or group of options, is a decorator for a command.
"""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from trialyard._util.text import counted
from trialyard.cli.terminal import json_output, warn
from trialyard.cost.caching import demanding_cache
from trialyard.errors import InputError

if TYPE_CHECKING:
    from trialyard.runtime.connection import Connection
    from trialyard.spec.params import TrialParams

Decorator = Callable[[Any], Any]

WHO = "[LABEL=]WHAT[?KEY=VALUE&...]"
WHAT_HELP = (
    "WHAT is a bundled name, llm:MODEL, react:MODEL, module:Class, harness:COMMAND, http://URL, a2a:URL, "
    "grpc://HOST:PORT/NAME, service:NAME or client."
)


def together(*decorators: Decorator) -> Decorator:
    """Returns one decorator that applies all of these, as if they were written above a command in this order."""

    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _setting(flag: str, about: str, within: Callable[[], Any] = nullcontext, **details: Any) -> Decorator:
    """Returns an option that sets an environment variable, which is where the engine looks for the setting.

    The variable is named after the flag: --tls-ca sets TRIALYARD_TLS_CA. The command gets no argument for it.
    If the flag is given, the command runs in the context manager that `within` returns.
    """
    variable = f"TRIALYARD_{flag[2:].replace('-', '_').upper()}"

    def apply(context: click.Context, _parameter: object, value: object) -> None:
        # An empty value, such as --token "", is passed on too: the engine must refuse it, and not run without it.
        if value or value == "":
            os.environ[variable] = str(value)
            context.with_resource(within())

    return click.option(flag, expose_value=False, callback=apply, help=f"{about} Or set {variable}.", **details)


security = together(
    _setting("--token", "The shared secret, or a seat's ticket.", metavar="TEXT"),
    _setting("--tls-ca", "Trust this CA. A server then demands client certificates.", metavar="FILE"),
    _setting("--tls-cert", "This side's certificate.", metavar="FILE"),
    _setting("--tls-key", "The key of that certificate.", metavar="FILE"),
)
endpoints = _setting("--endpoints", "Which services may be dialled, and with which credentials.", metavar="FILE")
insecure = _setting("--insecure", "Listen beyond loopback with no token or mutual TLS.", is_flag=True)
server = together(
    security,
    insecure,
    _setting("--log-format", "How logs are written.", type=click.Choice(["text", "json"])),
)
store = click.option("--store", metavar="PATH", help="The store. Default: TRIALYARD_STORE, or .trialyard/trials.db.")
store_or_orchestrator = together(
    security,
    store,
    click.option("--orchestrator", metavar="HOST:PORT", help="Use this orchestrator, not an embedded one."),
)
"""The options of a command that works on stored data, either in a store or through an orchestrator."""
where_trials_run = together(store_or_orchestrator, endpoints)
"""The options of a command that may also play trials, and so dial services."""
running_orchestrator = together(
    click.option(
        "--orchestrator",
        metavar="HOST:PORT",
        default="127.0.0.1:9000",
        show_default=True,
        help="Where the orchestrator listens.",
    ),
    security,
)
"""The options of a command that cannot do with an embedded orchestrator."""


def _reserve_output(_context: object, _parameter: object, is_json: bool) -> bool:
    """Reserves standard output for JSON as soon as --json is read, before any of the user's code can print."""
    if is_json:
        json_output()
    return bool(is_json)


as_json = click.option(
    "--json", "as_json", is_flag=True, callback=_reserve_output, help="Print one JSON object a line, and nothing else."
)
host = click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
allowed_hosts = click.option(
    "--allow-host", "names", multiple=True, metavar="NAME", help="A further host name that this server is reached by."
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
    """Returns the option --workers, with a help text that begins with `about`."""
    return click.option("--workers", metavar="N|auto", callback=_read_workers, help=f"{about} auto: one for each core.")


parallelism = together(
    workers("Share the trials out over N processes, each with --concurrency of them."),
    click.option(
        "--ray", metavar="ADDRESS", help="Have the workers on a Ray cluster: HOST:PORT, ray://HOST:PORT or auto."
    ),
)
_max_cost = functools.partial(click.option, "--max-cost", type=click.FloatRange(0), metavar="AMOUNT")
run_cost_limit = _max_cost(help="Send models no more requests once the run has cost this much, earlier parts included.")
command_cost_limit = _max_cost(help="Send models no more requests once this command has cost this much.")
prompts = click.option("--prompts", is_flag=True, help="Show models' whole prompts and replies.")
cache = _setting("--cache", "Keep models' replies in this folder, and use them again.", demanding_cache, metavar="DIR")
properties = click.option(
    "--property", "properties", multiple=True, metavar="KEY=VALUE", help="A property of the trials."
)
reviews = click.option("--reviews", is_flag=True, help="Include the forks that reviews played.")
run = click.option("--run", metavar="NAME", help="Only the trials of this evaluation.")
lineup = together(
    click.option("--game", metavar="NAME", help="Only this game, as `trials list` names it."),
    click.option(
        "--actor", metavar="NAME", help="Only trials with a seat of this label, or else of this implementation or name."
    ),
    click.option(
        "--outcome", type=click.Choice(["win", "draw", "loss"]), help="Only trials in which that seat had this outcome."
    ),
)
"""The filters on a trial's lineup: its game, its seats and their outcomes."""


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
"""The argument and the options that choose a game and its players. `load_game` takes their values."""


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
    """Returns the parameters of the trial that the options in `game` describe."""
    from trialyard.runtime.names.targets import game, random_seats
    from trialyard.spec.notation import parse_pairs
    from trialyard.spec.spec import compiled

    params = game(target, **parse_pairs(list(config)))
    names_its_seats = bool(compiled(params.spec).wire.seats)
    if seats:
        new_seats = [(name, str(actor_class)) for name, actor_class in parse_pairs(list(seats)).items()]
        params = params.replace(actors=random_seats(params.spec, new_seats))
    elif not names_its_seats and len(params.actors) == 1 and len(actors) > 1:
        # The game has a single actor class, so each --actor can only mean a further seat of that class.
        actor_class = params.actors[0].actor_class
        new_seats = [(f"{actor_class}_{number}", actor_class) for number in range(1, len(actors) + 1)]
        params = params.replace(actors=random_seats(params.spec, new_seats))
    elif not names_its_seats:
        warn("The game names no seats, so each actor class gets one. To choose them, give --seat NAME=CLASS for each")
    params = params.with_actors(*actors)
    if judges:
        params = _with_judges(params, judges)
    if teams:
        params = params.with_teams(_read_teams(teams))
    if environment:
        params = params.with_environment(environment)
    if max_steps is not None:
        params = params.replace(max_steps=max_steps)
    return params


def targets_or_default(targets: Sequence[str]) -> Sequence[str]:
    """Returns the games that a server was told to offer, or else the current folder's trial.yaml if there is one."""
    if not targets and Path("trial.yaml").is_file():
        return ["trial.yaml"]
    return targets


def _with_judges(params: "TrialParams", judges: Sequence[str]) -> "TrialParams":
    """Returns the parameters with the values of --judge in the judges' seats, in order."""
    classes = [params.spec.actor_classes[actor.actor_class] for actor in params.actors]
    judge_seats = [seat for seat, kind in enumerate(classes) if kind.gives_feedback and not kind.action_space]
    if len(judges) > len(judge_seats):
        raise InputError(
            f"--judge is given {counted(len(judges), 'time')}, and the game has {counted(len(judge_seats), 'judge')}"
        )
    judge_by_seat = dict(zip(judge_seats, judges, strict=False))
    actors = [judge_by_seat.get(seat) for seat in range(len(classes))]  # None leaves a seat as it is
    return params.with_actors(*actors)


def _read_teams(pairs: Sequence[str]) -> dict[str, list[str]]:
    """Reads the values of --team, and returns each team's seats."""
    teams: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, seats = pair.partition("=")
        if not (name and equals):
            raise InputError(f"cannot read the team '{pair}': write NAME=SEAT,SEAT")
        members = [seat.strip() for seat in seats.split(",") if seat.strip()]
        teams.setdefault(name, []).extend(members)
    return teams


def read_properties(pairs: Sequence[str], run: str | None = None) -> dict[str, str]:
    """Reads the values of --property. The value of --run, if there is one, becomes the property `run`."""
    values: dict[str, str] = {} if run is None else {"run": run}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"cannot read the property '{pair}': write KEY=VALUE")
        if values.setdefault(key, value) != value:
            raise InputError(f"the property '{key}' is given as both '{values[key]}' and '{value}'")
    return values


def open_client(store: str | None, orchestrator: str | None, *, must_exist: bool = False) -> "Connection":
    """Returns a connection to the orchestrator, or else to an embedded one on the store, and shows warnings.

    With `must_exist`, a store that is not there is an error, and is not created.
    """
    import logging

    from trialyard._util.logs import show_logs
    from trialyard.runtime.connection import connection_to

    show_logs(logging.WARNING)
    return connection_to(orchestrator, store, must_exist=must_exist)
