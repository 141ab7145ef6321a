"""Tells a running orchestrator from a dead one, by a file lock that dies with its process."""

import sqlite3
import uuid
from pathlib import Path


class Owner:
    def __init__(self, store: Path) -> None:
        self.id = uuid.uuid4().hex
        self._path = _lock_path(store, self.id)
        self._lock = _lock(self._path)

    def release(self) -> None:
        self._lock.close()
        self._path.unlink(missing_ok=True)


def is_alive(store: Path, owner: str) -> bool:
    path = _lock_path(store, owner)
    if not path.exists():
        return False
    try:
        _lock(path).close()
    except sqlite3.OperationalError:
        return True
    path.unlink(missing_ok=True)
    return False


def _lock_path(store: Path, owner: str) -> Path:
    real = store.resolve()
    return real.with_name(f"{real.name}-owner-{uuid.UUID(owner).hex}")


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
