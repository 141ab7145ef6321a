"""Opens the store's file, and runs statements on it."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from trialyard.errors import InputError, StoreError
from trialyard.store.location import beside

log = logging.getLogger("trialyard.store")
Result = TypeVar("Result")

_OLDEST_SQLITE = (3, 33)  # for UPDATE FROM
_GROUP_SIZES = (2048, 1024, 512, 256, 128, *range(64, 0, -8), 4, 2, 1)
_BUSY_SECONDS = 5


class Database:
    """One connection, for one thread at a time."""

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise InputError(f"the store needs SQLite {needed} or later, and this Python has {sqlite3.sqlite_version}")
        self.path = path
        self.is_read_only = path.exists() and not all(os.access(one, os.W_OK) for one in (path, path.resolve().parent))
        self._unlocked_since: int | None = None
        path.parent.mkdir(parents=True, exist_ok=True)
        self.connection = sqlite3.connect(
            path.resolve().as_uri() + self._options(),
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self.run = self.connection.execute
        if self._unlocked_since is not None:
            self.run("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory

    def _options(self) -> str:
        if not self.is_read_only:
            return ""
        if beside(self.path, "shm").exists():
            return "?mode=ro"
        # SQLite cannot make the file that its locks are in, so a write by someone else must be looked out for.
        self._unlocked_since = self.path.stat().st_mtime_ns
        return "?mode=ro&vfs=unix-none" if beside(self.path, "wal").exists() else "?immutable=1"

    def close(self) -> None:
        self.connection.close()

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.patiently(lambda: self.run(statement, values).fetchall())

    def patiently(self, call: Callable[[], Result]) -> Result:
        """Waits for another process's lock for as long as it is held: that process may only be stopped."""
        warn_at = time.monotonic() + _BUSY_SECONDS / 2
        while True:
            try:
                return call()
            except sqlite3.OperationalError as error:
                if not has_code(error, sqlite3.SQLITE_BUSY):
                    raise
            if time.monotonic() > warn_at:
                warn_at = float("inf")
                log.warning("Another process has locked the store %s. Waiting for it", self.path)
            time.sleep(0.01)  # some statements fail at once, without SQLite's own wait

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.query("BEGIN IMMEDIATE")
        with self.connection:
            yield

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"the store {self.path} failed: {error}") from error
        if self._unlocked_since is not None and self.path.stat().st_mtime_ns != self._unlocked_since:
            raise StoreError(f"the store {self.path} was changed while it was read without a lock: try again")

    def with_rows(self, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
        """Runs a statement with `{rows}` replaced by a list of values.

        executemany would give the GIL up for each row, and wait for a busy event loop to hand it back.
        """
        results, start = [], 0
        while start < len(rows):
            # Few sizes, so that SQLite's prepared statements are used again, and do not pile up.
            count = next(size for size in _GROUP_SIZES if size <= len(rows) - start)
            marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            results += self.query(statement.format(rows=marks), list(chain.from_iterable(rows[start : start + count])))
            start += count
        return results

    def empty_log(self) -> None:
        """Checkpoints the write-ahead log and frees its space, unless another connection is in the way."""
        self.run("PRAGMA busy_timeout = 50")
        try:
            self.query("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")


def has_code(error: sqlite3.Error, *codes: int) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes
