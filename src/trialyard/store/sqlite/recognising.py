"""Tells a store's file from any other, without changing it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from trialyard.store.location import beside
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.schema import APPLICATION_ID

_SMALLEST_PAGE = 512  # a SQLite file is a whole number of pages


def is_store_file(path: Path) -> bool:
    """Returns whether a file is one of Trialyard's stores, and not just any SQLite database."""
    if not path.is_file() or path.stat().st_size % _SMALLEST_PAGE:
        return False
    try:  # SQLite reads it for us, since closing a descriptor of our own would drop this process's locks on it
        with closing(Database(path, "file alone")) as database:
            identity = database.identity()
    except sqlite3.Error:
        identity = None
    # A new store says what it is only in its log.
    return identity[0] == APPLICATION_ID if identity else beside(path, "wal").exists()
