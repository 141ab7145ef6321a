"""Says where a store is."""

import os
from pathlib import Path

from trialyard.errors import InputError

Location = str | os.PathLike[str] | None
"""A store as a user names it. None is the variable TRIALYARD_STORE, or else the default."""
TEMPORARY = ":memory:"
_VARIABLE = "TRIALYARD_STORE"


def store_path(given: Location) -> Path:
    """Returns the path that a location names. An empty location, or an empty variable, raises InputError."""
    if given == "":  # as from an unset shell variable: it must not mean the default store
        raise InputError("the store's path is empty: give one, or leave it out")
    if given is None and os.environ.get(_VARIABLE) == "":
        raise InputError(f"the variable {_VARIABLE} is empty: give it a store's path, or unset it")
    return default_store() if given is None else Path(given).expanduser()


def default_store() -> Path:
    """Returns the path of the store that is used if none is named. Open it only by way of `store_path`."""
    return Path(os.environ.get(_VARIABLE) or ".trialyard/trials.db").expanduser()


def beside(path: Path, suffix: str) -> Path:
    """Returns the path `STORE-suffix` of a file that belongs to a store.

    A symbolic link to the store is followed, as SQLite does for its own files.
    """
    real = path.resolve()
    return real.with_name(f"{real.name}-{suffix}")
