"""Finds the arguments that an outside game declares, and their types, since text that a user wrote has none."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any

from trialyard._util.imports import import_object, require
from trialyard.games.adapters.base import Adapter

_KINDS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}
_LIBRARYS_OWN = {"gymnasium": ("max_episode_steps",)}  # arguments that no game declares, since its library takes them


@functools.lru_cache(maxsize=64)
def declared_types(library: str, name: str) -> dict[str, str]:
    """Returns the JSON type of each argument that has one, from its annotation or else from its default."""
    types: dict[str, str] = {}
    for parameter in _parameters_of(_maker_of(library, name)):
        if kind := _type_of(parameter):
            types[parameter.name] = kind
    return types


def argument_names(library: str, name: str, adapter: Any) -> list[str]:
    """Returns the names of the arguments that a game declares. It opens `adapter`, which the caller closes."""
    makers = [_maker_of(library, name)]
    if isinstance(adapter, Adapter):  # a maker often passes its **kwargs on to the environment's class
        adapter.open_or_explain()
        makers.append(type(adapter.env.unwrapped))
    parameters = [parameter for maker in makers for parameter in _parameters_of(maker)]
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    return list(dict.fromkeys([*names, *_LIBRARYS_OWN.get(library, ())]))


def _parameters_of(maker: Any) -> Iterator[inspect.Parameter]:
    """Yields the parameters of a function or a class. Those of base classes come first, so a subclass's own win."""
    makers = [base for base in maker.__mro__ if "__init__" in vars(base)] if isinstance(maker, type) else [maker]
    for declarer in reversed(makers):
        if declarer not in (None, object):
            yield from inspect.signature(declarer).parameters.values()


def _type_of(parameter: inspect.Parameter) -> str | None:
    """Returns the JSON type of a parameter, or None unless it has just one plain type, perhaps beside None."""
    if parameter.annotation is parameter.empty:
        return "string" if isinstance(parameter.default, str) else None  # a number's default says too little
    written = parameter.annotation
    text = written if isinstance(written, str) else inspect.formatannotation(written)
    words = set(re.findall(r"\w+", text)) - {"None", "NoneType", "Optional", "Union", "typing"}
    return _KINDS.get(words.pop()) if len(words) == 1 else None


def _maker_of(library: str, name: str) -> Callable[..., Any] | Any:
    """Returns the class or function that a game's arguments go to, or None if only making the game could tell."""
    if library == "textarena":
        from trialyard.games.adapters.textarena.game import game_class

        return game_class(name)
    if library != "openenv" and name.partition(":")[2].isidentifier():
        return import_object(name)
    if library == "gymnasium":
        require("gymnasium", "gymnasium")
        from gymnasium.envs.registration import load_env_creator, registry

        entry = registry[name].entry_point if name in registry else None
        return load_env_creator(entry) if isinstance(entry, str) else entry
    return None
