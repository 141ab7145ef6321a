"""Finds the class that a bundled name or `module:Class` means.

Only text from this process's own arguments and files comes here, never anything from the network.
"""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from trialyard._util.imports import import_object
from trialyard.errors import InputError, choose_from
from trialyard.service.implementation import is_users
from trialyard.service.text_game import is_text_game

ACTORS = {
    "random": "trialyard.agents.random_actor:RandomActor",
    "human": "trialyard.agents.human:Human",
    "minimax": "trialyard.games.tictactoe.minimax:Minimax",
    "hanoi-solver": "trialyard.games.hanoi.solver:Solver",
    "werewolf-scripted": "trialyard.games.werewolf.scripted:Scripted",
}
PLAYS_ONLY = {"minimax": "tictactoe", "hanoi-solver": "hanoi", "werewolf-scripted": "werewolf"}
ENVIRONMENTS = {
    "tictactoe": "trialyard.games.tictactoe.environment:TicTacToe",
    "hanoi": "trialyard.games.hanoi.environment:Hanoi",
    "werewolf": "trialyard.games.werewolf.environment:Werewolf",
}
PLAYER_COUNTS = {"werewolf": range(5, 10)}
"""The games that take `players` beside their config."""
# The text after a prefix is the first argument of its class.
ACTOR_PREFIXES = {
    "llm": "trialyard.agents.llm.text:LLMActor",
    "react": "trialyard.agents.llm.react:ReActActor",
    "a2a": "trialyard.agents.remote.a2a:A2AActor",
    "http": "trialyard.agents.remote.http:HttpActor",
    "https": "trialyard.agents.remote.http:HttpActor",
}
ENVIRONMENT_PREFIXES = {
    "pettingzoo": "trialyard.games.adapters.pettingzoo:PettingZooGame",
    "gymnasium": "trialyard.games.adapters.gymnasium:GymnasiumGame",
    "textarena": "trialyard.games.adapters.textarena.game:TextArenaGame",
    "openenv": "trialyard.games.adapters.openenv.game:OpenEnvGame",
}


def split_prefix(what: str) -> tuple[str, str]:
    """The prefix, or "" if it has none, and its class's first argument."""
    prefix, colon, rest = what.partition(":")
    if not (colon and (prefix in ACTOR_PREFIXES or prefix in ENVIRONMENT_PREFIXES)):
        return "", what
    return prefix, what if prefix in ("http", "https") else rest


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
        prefix, rest = split_prefix(what)
        if ":" not in what:
            raise InputError(
                f"there is no bundled {kind} '{what}'; {choose_from(what, names)}. "
                "Others are written module:Class, grpc://HOST:PORT/NAME or service:NAME"
            )
        if prefix and prefix not in prefixes:
            raise InputError(f"'{prefix}:' does not name an {kind}, and cannot be the name of your own module")
        factory, arguments = (
            (import_object(prefixes[prefix]), [rest]) if prefix in prefixes else (import_object(what), [])
        )
    if not (arguments or options):
        return factory
    known = _option_names(factory)
    for option in options:
        if known is not None and option not in known[len(arguments) :]:
            hint = f". A URL's own query is written query.{option}=" if "query" in known else ""
            choices = choose_from(option, known[len(arguments) :])
            raise InputError(f"'{name_of(what)}' has no option '{option}'; {choices}{hint}")
    return functools.partial(factory, *arguments, **options)


def takes_seat_options(what: str | Callable[..., Any]) -> bool:
    """An actor of the user's own, whose class has no arguments for them to be."""
    factory = find_factory(what, {}, is_environment=False)
    return isinstance(factory, type) and is_users(factory) and _option_names(factory) == []


def _option_names(factory: Callable[..., Any]) -> list[str] | None:
    """None if it takes any. A class that takes **options is taken to pass them to its base."""
    names: dict[str, None] = {}
    bases: list[Any] = (
        [base for base in factory.__mro__[:-1] if "__init__" in vars(base)] if isinstance(factory, type) else []
    )
    for made in bases or [factory]:
        if other := getattr(made, "__dict__", {}).get("_shares_options_with"):
            names.update(dict.fromkeys(inspect.signature(other).parameters))
        parameters = inspect.signature(made).parameters.values()
        names.update((p.name, None) for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
        if all(p.kind != p.VAR_KEYWORD for p in parameters):
            return list(names)
    return None


def name_of(what: str | Callable[..., Any]) -> str:
    if isinstance(what, str):
        return what
    return name_of(what.func) if isinstance(what, functools.partial) else getattr(what, "__name__", type(what).__name__)


def is_game_name(name: str) -> bool:
    return name in ENVIRONMENTS or split_prefix(name)[0] in ENVIRONMENT_PREFIXES


def is_class_name(name: str) -> bool:
    return bool(re.fullmatch(r"[\w./-]+:(?!\d)\w+", name)) and not (is_game_name(name) or Path(name).exists())


def find_text_game(what: object) -> Any:
    """The `TextGame` class that it is or names, if any."""
    found = import_object(what) if isinstance(what, str) and is_class_name(what) else what
    return found if is_text_game(found) else None
