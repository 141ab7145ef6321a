"""Finds the types that an outside game declares for its arguments, since text that a user wrote has none."""

import functools
import inspect
import re
from collections.abc import Callable
from typing import Any

from trialyard._util.imports import import_object, require

_KINDS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


@functools.lru_cache(maxsize=64)
def declared_types(library: str, name: str) -> dict[str, str]:
    """Returns the JSON type of each argument that has one, from its annotation or else from its default."""
    maker = _maker_of(library, name)
    makers = [base for base in maker.__mro__ if "__init__" in vars(base)] if isinstance(maker, type) else [maker]
    types: dict[str, str] = {}
    for declarer in reversed(makers):  # base classes first, so that a subclass's own types replace theirs
        if declarer in (None, object):
            continue
        for parameter in inspect.signature(declarer).parameters.values():
            if kind := _type_of(parameter):
                types[parameter.name] = kind
    return types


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
