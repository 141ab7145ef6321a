"""Turns the name of a game into the parameters of a trial."""

import functools
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.client.blocking import wait_for
from trialyard.core import teams
from trialyard.core.params import DIALLED
from trialyard.errors import InputError, choose_from
from trialyard.games.adapters.arguments import declared_types
from trialyard.games.adapters.factory import AdaptedFactory, is_environment
from trialyard.orchestrator.hello import read_hello
from trialyard.runtime.names.resolve import (
    ENVIRONMENTS,
    PLAYER_COUNTS,
    PLAYS_ONLY,
    find_declared_game,
    find_factory,
    is_class_name,
    is_game_name,
    split_prefix,
)
from trialyard.service.declared_game import spec_of_game
from trialyard.service.tools.game import check_task_of
from trialyard.spec.document import Text, check_nesting, plain
from trialyard.spec.notation import LOCAL, parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ActorParams, EnvironmentParams, encode_setting, is_local
from trialyard.spec.protos.messages import read_integer
from trialyard.spec.schema_spec import JUDGE, PLAYER, numbered_seats
from trialyard.spec.spec import Spec, compiled
from trialyard.spec.trial_file import read_params

Target = TrialParams | str | os.PathLike[str] | Callable[[], Any]
"""A game as a user gives it: a trial's parameters, or anything that `game` takes."""

GAMES = Path(__file__).resolve().parents[2] / "games"


class _Placeholder(str):
    """The name of a seat's default actor. Its type tells it from the same name given by a user: see `is_named`."""


_ANYONE = _Placeholder("random")


def game(target: str | os.PathLike[str] | Callable[..., Any], /, **config: Any) -> TrialParams:
    """Makes the parameters of a trial of a game, as in `ty.game("tictactoe").with_actors("minimax", "random")`.

    Args:
        target: the game, in one of these forms:
            - a bundled game: "tictactoe", "hanoi", "werewolf" or "shell";
            - the path of a trial file, or of a folder that holds trial.yaml;
            - another library's game: "gymnasium:NAME", "pettingzoo:NAME", "textarena:NAME" or "openenv:ws://HOST:PORT";
            - a `ty.TextGame` or `ty.ToolGame` class, or its name as "module:Class";
            - an environment that is being served, as "grpc://HOST:PORT/NAME", which is dialled to ask for its spec;
            - a function that makes a Gymnasium or PettingZoo environment.
        **config: fields of the environment's config. For another library's game or for a function, they are its
            arguments. A game that takes several numbers of players also takes `players`.

    Returns:
        The parameters, with the actors that the trial file names, or else with the random actor in each seat.

    Raises:
        InputError: if the target is no game, or the game does not take this config.
    """
    check_nesting(config)
    if declared := find_declared_game(target):
        return _declared_game(declared, target, config)
    if not isinstance(target, str | os.PathLike):
        if is_environment(target):
            raise InputError("each trial needs an environment of its own: give a function that makes one")
        return adapted_game(functools.partial(target, **config) if config else target)
    name = os.fspath(target)
    if name in ENVIRONMENTS:
        params = _bundled(name)
        if name in PLAYER_COUNTS and "players" in config:
            count = _read_players(config, PLAYER_COUNTS[name])
            seats = [(f"p{number}", params.actors[0].actor_class) for number in range(1, count + 1)]
            params = params.replace(actors=random_seats(params.spec, seats))
    elif is_game_name(name):
        options = _as_arguments(name, config)
        with closing(find_factory(name, options, is_environment=True)()) as adapter:
            spec = adapter.describe()
        environment = EnvironmentParams(implementation=name, endpoint=LOCAL, options=options)
        return TrialParams(spec=spec, environment=environment, actors=random_seats(spec))
    elif name.startswith(DIALLED):
        who = parse_who(name)
        announced = pick(who.implementation, fetch_hello(who.endpoint).environments, who.endpoint)
        params = _with_players(remote_game(who.endpoint, announced), config)
    elif is_class_name(name):
        raise InputError(
            f"'{name}' is not a ty.TextGame or ty.ToolGame. "
            "Any other environment is named in a trial file, with its spec"
        )
    elif Path(name).is_dir() or Path(name).exists() or Path(name).suffix or os.sep in name:
        path = Path(name) / "trial.yaml" if Path(name).is_dir() else Path(name)
        params = TrialParams(**read_params(path, needs_actors=False))
        params = params.replace(actors=params.actors or random_seats(params.spec))
    else:
        raise InputError(f"'{name}' is neither a trial file nor a bundled game; {choose_from(name, ENVIRONMENTS)}")
    return params.with_config(**config)


def _as_arguments(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the config that a user wrote for another library's game into that game's arguments.

    An argument that the game declares as a str gets its text as it was written, unless that is "null".
    """
    has_text = any(isinstance(value, Text) for value in config.values())
    types = declared_types(*split_prefix(name)) if has_text else {}
    arguments: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, Text) and types.get(key) == "string" and value != "null":
            arguments[key] = str(value)
        else:
            arguments[key] = plain(value)
    return arguments


def adapted_game(source: Any) -> TrialParams:
    """Returns the parameters of a trial of a Gymnasium or PettingZoo environment, which `source` is or makes."""
    factory = AdaptedFactory(source)
    environment = EnvironmentParams(implementation=factory, endpoint=LOCAL)
    return TrialParams(spec=factory.spec, environment=environment, actors=random_seats(factory.spec))


@functools.cache
def _bundled(name: str) -> TrialParams:
    """Returns the parameters in a bundled game's trial file."""
    return TrialParams.load(GAMES / name / "trial.yaml")


def _declared_game(kind: Any, target: Any, config: dict[str, Any]) -> TrialParams:
    """Returns the parameters of a trial of the declared game `kind`, which the user gave as `target`."""
    spec = spec_of_game(kind)
    # A class that can be imported is recorded as module:Class, so that a replay finds it.
    if kind.__module__ != "__main__" and getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is target:
        target = f"{kind.__module__}:{kind.__qualname__}"
    environment = EnvironmentParams(implementation=target, endpoint=LOCAL)
    params = TrialParams(spec=spec, environment=environment, actors=random_seats(spec))
    params = _with_players(params, config).with_config(**{**kind.settings, **config})
    if compiled(spec).wire.task_field in config:
        check_task(params)
    return params


def check_task(params: TrialParams, name: str | None = None) -> None:
    """Raises InputError if the game is a `ToolGame` that runs here, and it refuses the task of these parameters."""
    spec = compiled(params.spec)
    space = spec.environment_config
    if space and spec.wire.task_field and is_local(params.environment):
        config = space.decode(encode_setting(space, params.environment.config, "the config"))
        game_class = find_declared_game(params.environment.implementation)
        check_task_of(game_class, getattr(config, spec.wire.task_field) or "{}", name)


def _with_players(params: TrialParams, config: dict[str, Any]) -> TrialParams:
    """Returns the parameters with as many players as `config` asks for, and takes `players` out of `config`.

    It changes neither unless the spec lets the number of players be chosen.
    """
    counts = compiled(params.spec).wire.player_counts[:]
    if not (counts and "players" in config):
        return params
    seats = [(name, PLAYER) for name in numbered_seats(_read_players(config, counts))]
    seats += [(actor.name, JUDGE) for actor in params.actors if actor.actor_class == JUDGE]
    return params.replace(actors=random_seats(params.spec, seats))


def _read_players(config: dict[str, Any], allowed: Sequence[int]) -> int:
    """Takes `players` out of the config and returns it. Raises InputError unless it is an allowed number."""
    count = read_integer("players", config.pop("players"))
    if count not in allowed:
        has_no_gaps = allowed[-1] - allowed[0] == len(allowed) - 1
        choices = f"from {allowed[0]} to {allowed[-1]}" if has_no_gaps else f"one of {list(allowed)}"
        raise InputError(f"players is {choices}, not {count}")
    return count


def spec_of_actor(what: object) -> Spec | None:
    """Returns the spec of a bundled actor that plays only one game, and None for any other actor.

    Its service announces that spec, so that the actor is refused in other games.
    """
    return _bundled(PLAYS_ONLY[what]).spec if isinstance(what, str) and what in PLAYS_ONLY else None


def random_seats(spec: Spec, seats: Sequence[tuple[str, str]] = ()) -> tuple[ActorParams, ...]:
    """Returns seats with the random actor in each, and with the game's usual teams.

    `seats` gives each seat's name and actor class. By default, they are the game's usual seats, or else one seat for
    each actor class.
    """
    seats = (
        seats
        or [(seat.name, seat.actor_class) for seat in compiled(spec).wire.seats]
        or [(name, name) for name in spec.actor_classes]
    )
    usual_teams = compiled(spec).wire.teams
    return tuple(
        ActorParams(name=name, actor_class=kind, implementation=_ANYONE, endpoint=LOCAL, team=usual_teams.get(name))
        for name, kind in seats
    )


def remote_game(endpoint: str, environment: pb.Implementation) -> TrialParams:
    """Returns the parameters of a trial of an environment that the service at `endpoint` has announced."""
    spec = Spec(environment.spec)
    return TrialParams(
        spec=spec,
        environment=EnvironmentParams(implementation=environment.name, endpoint=endpoint),
        actors=random_seats(spec),
    )


def pick(name: str, offered: Any, endpoint: str) -> pb.Implementation:
    """Returns the environment of this name among those that a service has `offered`. An empty name means its only one.

    Raises InputError, which names the service by `endpoint`, if there is no such environment.
    """
    by_name: Mapping[str, pb.Implementation] = {entry.name: entry for entry in offered}
    if not name and len(by_name) == 1:
        (name,) = by_name
    if name not in by_name:
        raise InputError(f"{endpoint} has no environment '{name}'; {choose_from(name, by_name)}")
    return by_name[name]


def fetch_hello(endpoint: str) -> pb.Hello:
    """Dials a service, and blocks until it can return the Hello in which the service describes itself."""
    return wait_for(read_hello(endpoint))


def load(target: Target) -> TrialParams:
    """Returns the parameters that a target is, or that `game` makes of it."""
    return target if isinstance(target, TrialParams) else game(target)


def is_named(actor: ActorParams) -> bool:
    """Returns whether a trial file or a program has said who plays a seat."""
    return bool(actor.implementation or actor.endpoint) and not isinstance(actor.implementation, _Placeholder)


def simulated_actors(params: TrialParams) -> list[ActorParams]:
    """Returns the seats that are part of the task, as a simulated user is."""
    classes = {kind.name for kind in compiled(params.spec).wire.actor_classes if kind.simulated}
    return [actor for actor in params.actors if actor.actor_class in classes]


def check_simulated_are_named(params: TrialParams, advice: str) -> None:
    """Refuses a trial in which nobody has said who plays a seat that is part of the task, such as a simulated user.

    The random actor there would spoil the agent's result. `advice` says how to name one, with {seat} for the seat.
    """
    for actor in simulated_actors(params):
        if not is_named(actor):
            how = advice.format(seat=actor.name)
            raise InputError(f"the seat '{actor.name}' is part of the task: say who plays it, {how}")


def has_given_teams(params: TrialParams) -> bool:
    """Returns whether the parameters put a seat in another team than its usual one in this game."""
    return teams.are_given(((actor.name, actor.team) for actor in params.actors), compiled(params.spec).wire)


def players(params: TrialParams) -> list[str]:
    """Returns the names of the seats that act, which are all but the observers."""
    return [actor.name for actor in params.actors if compiled(params.spec).actor_class(actor.actor_class).action_space]
