"""Finds the class that a bundled name or `module:Class` means.

Only text from this process's own arguments and files comes here, never anything from the network.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from trialyard.errors import InputError, choose_from
from trialyard.extras import import_object

ACTORS = {
    "random": "trialyard.agents.random_actor:RandomActor",
    "human": "trialyard.agents.human:Human",
    "minimax": "trialyard.games.tictactoe.minimax:Minimax",
    "hanoi-solver": "trialyard.games.hanoi.solver:Solver",
}
PLAYS_ONLY = {"minimax": "tictactoe", "hanoi-solver": "hanoi"}
ENVIRONMENTS = {
    "tictactoe": "trialyard.games.tictactoe.environment:TicTacToe",
    "hanoi": "trialyard.games.hanoi.environment:Hanoi",
}
# The text after a prefix is the first argument of its class.
ACTOR_PREFIXES: dict[str, str] = {}
ENVIRONMENT_PREFIXES = {
    "pettingzoo": "trialyard.adapters.pettingzoo:PettingZooGame",
    "gymnasium": "trialyard.adapters.gymnasium:GymnasiumGame",
}
RESERVED = ("llm", "react", "pettingzoo", "gymnasium")


def find_factory(
    what: str | Callable[..., Any], options: Mapping[str, Any], *, is_environment: bool
) -> Callable[[], Any]:
    kind = "environment" if is_environment else "actor"
    names, prefixes = (ENVIRONMENTS, ENVIRONMENT_PREFIXES) if is_environment else (ACTORS, ACTOR_PREFIXES)
    arguments: list[str] = []
    if not isinstance(what, str):
        factory = what
    elif what in names:
        factory = import_object(names[what])
    else:
        prefix, colon, rest = what.partition(":")
        if not colon:
            raise InputError(
                f"there is no bundled {kind} '{what}'; {choose_from(what, names)}. "
                "Others are written module:Class, grpc://HOST:PORT/NAME or service:NAME"
            )
        if prefix in RESERVED and prefix not in prefixes:
            raise InputError(f"'{prefix}:' does not name an {kind}, and cannot be the name of your own module")
        factory, arguments = (
            (import_object(prefixes[prefix]), [rest]) if prefix in prefixes else (import_object(what), [])
        )
    if not (arguments or options):
        return factory
    accepted = list(inspect.signature(factory).parameters.values())[len(arguments) :]
    known = [parameter.name for parameter in accepted]
    for option in options:
        if option not in known and all(parameter.kind != parameter.VAR_KEYWORD for parameter in accepted):
            raise InputError(f"'{name_of(what)}' has no option '{option}'; {choose_from(option, known)}")
    return functools.partial(factory, *arguments, **options)


def name_of(what: str | Callable[..., Any]) -> str:
    if isinstance(what, str):
        return what
    return name_of(what.func) if isinstance(what, functools.partial) else getattr(what, "__name__", type(what).__name__)


def is_bundled_game(name: str) -> bool:
    return name in ENVIRONMENTS or name.partition(":")[0] in ENVIRONMENT_PREFIXES
