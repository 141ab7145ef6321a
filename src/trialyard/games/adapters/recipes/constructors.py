"""Finds the names and the arguments of the classes of games and wrappers."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium.utils import EzPickle
from gymnasium.utils.env_checker import data_equivalence


def path_of(kind: type) -> str | None:
    """Returns a class as `module:Class`, or None if another process could not import it by that name."""
    is_found = getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind
    is_script = kind.__module__ in ("__main__", "__mp_main__")
    return f"{kind.__module__}:{kind.__qualname__}" if is_found and not is_script else None


def is_same(one: Any, other: Any) -> bool:
    """Returns whether two values are known to be equal. They may hold arrays."""
    try:
        return one is other or bool(data_equivalence(one, other, exact=True))
    except (TypeError, ValueError):  # its `==` gives no single answer
        return False


def arguments_of_game(game: Any) -> dict[str, Any] | None:
    """Returns the arguments that an unwrapped game was made with, or None if it has not kept them."""
    if isinstance(game, EzPickle) and "_ezpickle_args" in vars(game):
        pickled = EzPickle.__getstate__(game)
        return bound_arguments(type(game), pickled["_ezpickle_args"], pickled["_ezpickle_kwargs"])
    if all(parameter.name == "render_mode" for parameter in parameters_of(type(game))):
        return arguments_in_attributes(game)
    return None


def arguments_in_attributes(game: Any) -> dict[str, Any] | None:
    """Returns a game's arguments from its attributes of the same names, or None if it lacks one."""
    own = {"render_mode": None, **vars(game)}
    names = [parameter.name for parameter in parameters_of(type(game))]
    return bound_arguments(type(game), (), {name: own[name] for name in names}) if own.keys() >= {*names} else None


def bound_arguments(
    kind: type, positional: Sequence[Any], keywords: Mapping[str, Any], *, skipped: int = 0
) -> dict[str, Any] | None:
    """Returns by name the arguments that an object has kept, without those that are the defaults.

    Returns None unless they are exactly what the class takes after its first `skipped` parameters. A subclass may have
    kept only what it gave to its base.
    """
    parameters = parameters_of(kind)[skipped:]
    named = {one.name: one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}
    takes_any_keyword = any(one.kind == one.VAR_KEYWORD for one in parameters)
    arguments = {**dict(zip(named, positional, strict=False)), **keywords}
    if len(positional) > len(named) or named.keys() - arguments.keys():
        return None
    if arguments.keys() - named.keys() and not takes_any_keyword:
        return None
    return {key: value for key, value in arguments.items() if not (key in named and is_same(named[key].default, value))}


def parameters_of(kind: type) -> list[inspect.Parameter]:
    """Returns the parameters of a class's `__init__`, without `self`."""
    initialiser = inspect.getattr_static(kind, "__init__")
    return [] if initialiser is object.__init__ else list(inspect.signature(initialiser).parameters.values())[1:]
