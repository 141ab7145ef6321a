"""Makes a PettingZoo environment from its name."""

import importlib
import importlib.util
import re
from collections.abc import Mapping
from typing import Any

from trialyard._util.imports import missing_extra
from trialyard.errors import InputError, choose_from


def make_registered(name: str, arguments: Mapping[str, Any]) -> Any:
    """Makes the environment that PettingZoo's registry has under a name, with these arguments."""
    import pettingzoo
    from pettingzoo.env_registry.exceptions import FailedToImport

    kind, registered = _look_up(name)
    try:
        return pettingzoo.make(kind, registered, **arguments)
    except FailedToImport as error:
        if registered.startswith("classic/"):
            raise missing_extra(getattr(error.__cause__, "name", None) or registered, "pettingzoo") from None
        raise InputError(str(error)) from None


def _look_up(name: str) -> tuple[Any, str]:
    """Returns the form to play a game in, "aec" or "parallel", and its id. With no version, the latest is chosen.

    The name may be written as connect_four, connect_four_v3, connect_four-v3 or classic/connect_four-v3.
    """
    import pettingzoo

    parts = re.fullmatch(r"(?:(.+)[/.])?(.+?)(?:[-_]v(\d+))?", name)
    namespace, short, version = parts.groups() if parts else (None, name, None)
    if short.startswith("simple") and importlib.util.find_spec("mpe2"):
        importlib.import_module("mpe2")  # which registers its games
    entries = [*pettingzoo.aec_registry.values(), *pettingzoo.parallel_registry.values()]
    named = [entry for entry in entries if entry.name == short and namespace in (None, entry.namespace)]
    if not named and short.startswith("simple") and not importlib.util.find_spec("mpe2"):
        raise InputError(f"PettingZoo has no environment '{name}'. The MPE games are in the package mpe2: install it")
    if not named:
        known = dict.fromkeys(entry.name for entry in entries)
        raise InputError(f"PettingZoo has no environment '{name}'; {choose_from(short, known)}")
    fitting = [entry for entry in named if version in (None, str(entry.version))]
    if not fitting:
        raise InputError(f"PettingZoo has no version {version} of {short}; it has {named[0].id}")
    chosen = max(fitting, key=lambda entry: entry.version or 0)
    # The classic games are played in turns. The others are simultaneous, and their AEC form only a wrapper.
    parallel = chosen.id in pettingzoo.parallel_registry and chosen.namespace != "classic"
    return "parallel" if parallel else "aec", chosen.id
