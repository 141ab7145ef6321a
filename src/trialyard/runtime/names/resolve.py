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
from trialyard.service.declared_game import is_declared_game
from trialyard.service.implementation import is_users
from trialyard.spec.notation import HARNESS, command_in
from trialyard.spec.participants import name_of

ACTORS = {
    "random": "trialyard.agents.random_actor:RandomActor",
    "human": "trialyard.agents.human:Human",
    "minimax": "trialyard.games.tictactoe.minimax:Minimax",
    "hanoi-solver": "trialyard.games.hanoi.solver:Solver",
    "werewolf-scripted": "trialyard.games.werewolf.scripted:Scripted",
}
PLAYS_ONLY = {"minimax": "tictactoe", "hanoi-solver": "hanoi", "werewolf-scripted": "werewolf"}
"""The bundled actors that can play only one game, each with the name of that game."""
ENVIRONMENTS = {
    "tictactoe": "trialyard.games.tictactoe.environment:TicTacToe",
    "hanoi": "trialyard.games.hanoi.environment:Hanoi",
    "werewolf": "trialyard.games.werewolf.environment:Werewolf",
    "shell": "trialyard.games.shell.environment:Shell",
}
TASK_GAMES = ("shell",)
"""The bundled games that are `ToolGame`s. They have no trial file, and cannot be played without a task."""
PLAYER_COUNTS = {"werewolf": range(5, 10)}
"""The bundled games that take `players` beside their config, each with the numbers that it allows."""
# The text after a prefix is the first argument of its class.
ACTOR_PREFIXES = {
    "llm": "trialyard.agents.llm.text:LLMActor",
    "react": "trialyard.agents.llm.react:ReActActor",
    "harness": "trialyard.agents.harness.command:CommandHarness",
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
    """Splits a name such as `llm:MODEL` into its prefix, and the first argument of that prefix's class.

    The argument for a URL is the whole URL. A name with no known prefix gives "" and the name itself.
    """
    prefix, colon, rest = what.partition(":")
    if not (colon and (prefix in ACTOR_PREFIXES or prefix in ENVIRONMENT_PREFIXES)):
        return "", what
    if prefix in ("http", "https"):
        return prefix, what
    if what.startswith(HARNESS):
        return prefix, command_in(what)
    return prefix, rest


def find_factory(
    what: str | Callable[..., Any], options: Mapping[str, Any], *, is_environment: bool
) -> Callable[[], Any]:
    """Returns a function that makes an instance of an implementation, with these options as its keyword arguments.

    `what` is a bundled name, a name with a prefix, a `module:Class`, or a class or function itself. Raises InputError
    if there is no such implementation, or if it does not take one of the options.
    """
    kind = "environment" if is_environment else "actor"
    names = ENVIRONMENTS if is_environment else ACTORS
    prefixes = ENVIRONMENT_PREFIXES if is_environment else ACTOR_PREFIXES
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
        if prefix:
            factory = import_object(prefixes[prefix])
            arguments = [rest]
        else:
            factory = import_object(what)
    if not (arguments or options):
        return factory
    known = _option_names(factory)
    if known is not None:
        allowed = known[len(arguments) :]
        for option in options:
            if option not in allowed:
                hint = f". A URL's own query is written query.{option}=" if "query" in known else ""
                raise InputError(f"'{name_of(what)}' has no option '{option}'; {choose_from(option, allowed)}{hint}")
    return functools.partial(factory, *arguments, **options)


def takes_seat_options(what: str | Callable[..., Any]) -> bool:
    """Returns whether an actor gets its options with each seat: it is a user's own class that takes no arguments."""
    factory = find_factory(what, {}, is_environment=False)
    return isinstance(factory, type) and is_users(factory) and _option_names(factory) == []


def _option_names(factory: Callable[..., Any]) -> list[str] | None:
    """Returns the names of a factory's arguments in their order, or None if it takes any name.

    A class that takes **options is assumed to pass them to its base, and to any class that it names in
    `_shares_options_with`.
    """
    names: dict[str, None] = {}  # an ordered set
    constructors: list[Any] = []
    if isinstance(factory, type):
        constructors = [base for base in factory.__mro__[:-1] if "__init__" in vars(base)]
    for constructor in constructors or [factory]:
        takes_more = False
        for parameter in inspect.signature(constructor).parameters.values():
            if parameter.kind == parameter.VAR_KEYWORD:
                takes_more = True
            elif parameter.kind != parameter.VAR_POSITIONAL:
                names[parameter.name] = None
        if other := getattr(constructor, "__dict__", {}).get("_shares_options_with"):
            names.update(dict.fromkeys(inspect.signature(other).parameters))
        if not takes_more or (other and constructor is constructors[-1]):
            return list(names)
    return None


def is_game_name(name: str) -> bool:
    """Returns whether a name is that of a bundled game, or of another library's, such as `gymnasium:CartPole-v1`."""
    return name in ENVIRONMENTS or split_prefix(name)[0] in ENVIRONMENT_PREFIXES


def is_class_name(name: str) -> bool:
    """Returns whether a name has the form `module:Class`, and is neither a game's name nor the path of a file."""
    return bool(re.fullmatch(r"[\w./-]+:(?!\d)\w+", name)) and not (is_game_name(name) or Path(name).exists())


def find_declared_game(what: object) -> Any:
    """Returns the `TextGame` or `ToolGame` class that `what` is or names, or None if it is anything else."""
    if isinstance(what, str) and what in TASK_GAMES:
        return import_object(ENVIRONMENTS[what])
    candidate = import_object(what) if isinstance(what, str) and is_class_name(what) else what
    return candidate if is_declared_game(candidate) else None
