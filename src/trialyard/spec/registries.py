"""Finds out who has added a game to the registry of Gymnasium, PettingZoo or TextArena. It imports none of them."""

import re
import sys
from typing import Any

_LIBRARIES = ("gymnasium", "pettingzoo", "textarena", "mpe2", "__main__")


def registering_module(name: str) -> str:
    """Returns the module to import before the game `LIBRARY:ID` is known, or "" if it needs none."""
    library, _, game = name.partition(":")
    for entry in _entries(library, game):
        maker = entry.entry_point
        module = maker.partition(":")[0] if isinstance(maker, str) else getattr(maker, "__module__", "")
        if module.partition(".")[0] not in _LIBRARIES:
            return module
    return ""


def _entries(library: str, game: str) -> list[Any]:
    """Returns a library's registry entries for a game. A name with no version matches every version."""
    if library == "pettingzoo":
        short = re.sub(r".*[/.]|[-_]v\d+$", "", game)
        registries = (_registry(library, name) for name in ("aec_registry", "parallel_registry"))
        return [entry for registry in registries for entry in registry.values() if entry.name == short]
    if library == "gymnasium":
        registry = _registry(library, "registry")
    elif library == "textarena":
        registry = _registry("textarena.envs.registration", "ENV_REGISTRY")
    else:
        return []
    return [entry for known, entry in registry.items() if known == game or known.startswith(f"{game}-v")]


def _registry(module: str, name: str) -> Any:
    """Returns the registry `name` of a module, or an empty one if the module has not been imported."""
    return getattr(sys.modules.get(module), name, {})
