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
    find_factory,
    find_text_game,
    is_class_name,
    is_game_name,
    split_prefix,
)
from trialyard.service.text_game import spec_of_game
from trialyard.spec.document import Text, check_nesting, plain
from trialyard.spec.notation import LOCAL, parse_who
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ActorParams, EnvironmentParams
from trialyard.spec.protos.messages import read_integer
from trialyard.spec.schema_spec import JUDGE, PLAYER, numbered_seats
from trialyard.spec.spec import Spec, compiled
from trialyard.spec.trial_file import read_params

Target = TrialParams | str | os.PathLike[str] | Callable[[], Any]

GAMES = Path(__file__).resolve().parents[2] / "games"


class _Placeholder(str):
    """The name of the actor in a seat for which nobody has named one."""


_ANYONE = _Placeholder("random")


def game(target: str | os.PathLike[str] | Callable[..., Any], /, **config: Any) -> TrialParams:
    """The parameters of a trial file, a bundled or named game, a `TextGame`, an environment at grpc://HOST:PORT/NAME,
    or the Gymnasium or PettingZoo environment that a function makes.
    """
    check_nesting(config)
    if text_game := find_text_game(target):
        return _text_game(text_game, target, config)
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
        params = remote_game(
            who.endpoint, pick(who.implementation, fetch_hello(who.endpoint).environments, who.endpoint)
        )
        params = _with_players(params, config)
    elif is_class_name(name):
        raise InputError(
            f"'{name}' is not a ty.TextGame. Any other environment is named in a trial file, with its spec"
        )
    elif Path(name).is_dir() or Path(name).exists() or Path(name).suffix or os.sep in name:
        path = Path(name) / "trial.yaml" if Path(name).is_dir() else Path(name)
        params = TrialParams(**read_params(path, needs_actors=False))
        params = params.replace(actors=params.actors or random_seats(params.spec))
    else:
        raise InputError(f"'{name}' is neither a trial file nor a bundled game; {choose_from(name, ENVIRONMENTS)}")
    return params.with_config(**config)


def _as_arguments(name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Reads what a user wrote for an outside game. An argument that is declared a str gets its text as it is."""
    types = declared_types(*split_prefix(name)) if any(isinstance(one, Text) for one in config.values()) else {}
    return {
        key: str(value) if isinstance(value, Text) and types.get(key) == "string" and value != "null" else plain(value)
        for key, value in config.items()
    }


def adapted_game(source: Any) -> TrialParams:
    """`source` is a Gymnasium or PettingZoo environment, or makes one."""
    factory = AdaptedFactory(source)
    environment = EnvironmentParams(implementation=factory, endpoint=LOCAL)
    return TrialParams(spec=factory.spec, environment=environment, actors=random_seats(factory.spec))


@functools.cache
def _bundled(name: str) -> TrialParams:
    return TrialParams.load(GAMES / name / "trial.yaml")


def _text_game(kind: Any, target: Any, config: dict[str, Any]) -> TrialParams:
    spec = spec_of_game(kind)
    # One that can be imported is recorded by that name, so that a replay finds it.
    if kind.__module__ != "__main__" and getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is target:
        target = f"{kind.__module__}:{kind.__qualname__}"
    environment = EnvironmentParams(implementation=target, endpoint=LOCAL)
    params = TrialParams(spec=spec, environment=environment, actors=random_seats(spec))
    return _with_players(params, config).with_config(**{**kind.settings, **config})


def _with_players(params: TrialParams, config: dict[str, Any]) -> TrialParams:
    """Takes `players` out of the config, if the spec lets it be chosen."""
    if not ((counts := compiled(params.spec).wire.player_counts[:]) and "players" in config):
        return params
    seats = [(name, PLAYER) for name in numbered_seats(_read_players(config, counts))]
    seats += [(actor.name, JUDGE) for actor in params.actors if actor.actor_class == JUDGE]
    return params.replace(actors=random_seats(params.spec, seats))


def _read_players(config: dict[str, Any], allowed: Sequence[int]) -> int:
    if (count := read_integer("players", config.pop("players"))) not in allowed:
        is_run = allowed[-1] - allowed[0] == len(allowed) - 1
        choices = f"from {allowed[0]} to {allowed[-1]}" if is_run else f"one of {list(allowed)}"
        raise InputError(f"players is {choices}, not {count}")
    return count


def spec_of_actor(what: object) -> Spec | None:
    """A bundled actor that plays one game announces its spec, so that other games refuse it."""
    return _bundled(PLAYS_ONLY[what]).spec if isinstance(what, str) and what in PLAYS_ONLY else None


def random_seats(spec: Spec, seats: Sequence[tuple[str, str]] = ()) -> tuple[ActorParams, ...]:
    """These seats, or the game's usual ones, or one for each actor class, with the random actor in each."""
    seats = (
        seats
        or [(seat.name, seat.actor_class) for seat in compiled(spec).wire.seats]
        or [(name, name) for name in spec.actor_classes]
    )
    usual = compiled(spec).wire.teams
    return tuple(
        ActorParams(name=name, actor_class=kind, implementation=_ANYONE, endpoint=LOCAL, team=usual.get(name))
        for name, kind in seats
    )


def remote_game(endpoint: str, environment: pb.Implementation) -> TrialParams:
    spec = Spec(environment.spec)
    return TrialParams(
        spec=spec,
        environment=EnvironmentParams(implementation=environment.name, endpoint=endpoint),
        actors=random_seats(spec),
    )


def pick(name: str, offered: Any, endpoint: str) -> pb.Implementation:
    by_name: Mapping[str, pb.Implementation] = {entry.name: entry for entry in offered}
    if not name and len(by_name) == 1:
        (name,) = by_name
    if name not in by_name:
        raise InputError(f"{endpoint} has no environment '{name}'; {choose_from(name, by_name)}")
    return by_name[name]


def fetch_hello(endpoint: str) -> pb.Hello:
    """Returns what a service says of itself. It blocks."""
    return wait_for(read_hello(endpoint))


def load(target: Target) -> TrialParams:
    return target if isinstance(target, TrialParams) else game(target)


def is_named(actor: ActorParams) -> bool:
    """Returns whether a trial file or a program has said who plays a seat."""
    return bool(actor.implementation or actor.endpoint) and not isinstance(actor.implementation, _Placeholder)


def has_given_teams(params: TrialParams) -> bool:
    return teams.are_given(((actor.name, actor.team) for actor in params.actors), compiled(params.spec).wire)


def players(params: TrialParams) -> list[str]:
    return [actor.name for actor in params.actors if compiled(params.spec).actor_class(actor.actor_class).action_space]
