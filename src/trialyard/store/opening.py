"""Opens the kind of store that a location names."""

from pathlib import Path

from trialyard.errors import InputError
from trialyard.store.base import Store
from trialyard.store.location import Location, store_path
from trialyard.store.sqlite.recognising import is_store_file
from trialyard.store.sqlite.store import SqliteStore, open_stores


def open_store(location: Location, *, migrate: bool = True) -> Store:
    """Opens a store, or makes it. Without `migrate`, one of an older format stays so, and can only be read."""
    return SqliteStore(store_path(location), migrate=migrate)


def check_exists(location: Location) -> None:
    """Raises InputError if there is no store at a location, for a caller that must not make one."""
    path = store_path(location)
    if not path.exists():
        raise InputError(f"there is no store at {path}: run a trial first, or name another")


def is_store(path: Path) -> bool:
    """Returns whether a file is a store of any kind."""
    return is_store_file(path)


def is_any_open() -> bool:
    """Returns whether this process has a store open."""
    return bool(open_stores)


def settle_all() -> None:
    """Leaves each open store as closing it would, for a later reader.

    This is for a process that is about to end at once: its other threads can never write to those stores again.
    """
    for store in open_stores.copy():
        store.settle()
