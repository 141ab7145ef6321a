"""Tells a running orchestrator from a dead one, by a file lock that dies with its process."""

import contextlib
import glob
import os
import sqlite3
import uuid
from pathlib import Path

from trialyard.store.location import beside


class Owner:
    def __init__(self, store: Path) -> None:
        self.id = uuid.uuid4().hex
        self._path = _lock_path(store, self.id)
        self._lock = _lock(self._path)

    def beat(self) -> None:
        """A heartbeat: the file's time says when its owner was last alive, and reconnect_timeout counts from it."""
        with contextlib.suppress(FileNotFoundError):  # the store's folder has been removed
            os.utime(self._path)

    def release(self, *, leaves_trials: bool) -> None:
        self.beat()
        self._lock.close()
        if not leaves_trials:
            self._path.unlink(missing_ok=True)


def died_at(store: Path, owner: str) -> float | None:
    """None while it lives."""
    path = _lock_path(store, owner)
    try:
        last_beat = path.stat().st_mtime
        _lock(path).close()
    except FileNotFoundError:
        return 0.0
    except sqlite3.OperationalError:
        return None
    return last_beat


def is_in_use(store: Path) -> bool:
    prefix = _lock_path(store, "0").name[:-1]
    locks = store.resolve().parent.glob(f"{glob.escape(prefix)}*")
    return any(died_at(store, lock.name.removeprefix(prefix)) is None for lock in locks)


def forget(store: Path, owner: str) -> None:
    _lock_path(store, owner).unlink(missing_ok=True)


def _lock_path(store: Path, owner: str) -> Path:
    return beside(store, f"owner-{owner}" if owner.isalnum() else "owner-damaged")


def _lock(path: Path) -> sqlite3.Connection:
    # SQLite's locks work on every system, and also between two orchestrators in one process.
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error:
        connection.close()
        raise
    return connection
