"""Opens the kind of store that a location names."""

from trialyard.errors import InputError
from trialyard.store.base import Store
from trialyard.store.location import Location, store_path
from trialyard.store.sqlite.store import SqliteStore


def open_store(location: Location, *, migrate: bool = True) -> Store:
    """Opens a store, or makes it. Without `migrate`, one of an older format stays so, and can only be read."""
    return SqliteStore(store_path(location), migrate=migrate)


def check_exists(location: Location) -> None:
    if not (path := store_path(location)).exists():
        raise InputError(f"there is no store at {path}: run a trial first, or name another")
