"""Says where a store is."""

import os
from pathlib import Path

from trialyard.errors import InputError

Location = str | os.PathLike[str] | None
"""A store as a user names it. None is the variable TRIALYARD_STORE, or else the default."""
TEMPORARY = ":memory:"


def store_path(given: Location) -> Path:
    if given == "":  # as from an unset shell variable: it must not mean the default store
        raise InputError("the store's path is empty: give one, or leave it out")
    return Path(given or os.environ.get("TRIALYARD_STORE") or ".trialyard/trials.db").expanduser()


def beside(path: Path, suffix: str) -> Path:
    """Returns the path of a file that belongs to a store. As with SQLite's own, a link to the store is followed."""
    real = path.resolve()
    return real.with_name(f"{real.name}-{suffix}")
