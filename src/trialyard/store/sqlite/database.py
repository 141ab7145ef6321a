"""Opens a SQLite file, and runs statements on it."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Literal, TypeVar

from trialyard.errors import InputError, StoreError
from trialyard.store.location import beside

log = logging.getLogger("trialyard.store")
Result = TypeVar("Result")

_OLDEST_SQLITE = (3, 33)  # for UPDATE FROM
_GROUP_SIZES = (2048, 1024, 512, 256, 128, *range(64, 0, -8), 4, 2, 1)
_BUSY_SECONDS = 5
_OPTIONS = {"create": "", "write": "?mode=rw", "read": "?mode=ro", "file alone": "?immutable=1"}

_open: dict["Database", None] = {}  # in the order of their opening
_paused: list["Database"] = []


class Database:
    """A connection to a SQLite file. `explained` and `transaction` give it to one thread at a time."""

    def __init__(self, path: Path, mode: Literal["create", "write", "read", "file alone"] = "write") -> None:
        """Opens a file. Only the mode "create" makes a missing one.

        A file that cannot be written is opened for reading. The mode "file alone" reads it without its log, or any
        lock.
        """
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            needed = ".".join(map(str, _OLDEST_SQLITE))
            raise InputError(f"the store needs SQLite {needed} or later, and this Python has {sqlite3.sqlite_version}")
        self.path = path
        self.lock = threading.RLock()
        self.is_file_alone = mode == "file alone"
        self.is_read_only = self.is_file_alone or is_read_only(path)
        self._unlocked_since: int | None = None  # the file's time of change at opening, if it is read without a lock
        if mode == "create":
            path.parent.mkdir(parents=True, exist_ok=True)
        options = self._read_only_options() if self.is_read_only and not self.is_file_alone else _OPTIONS[mode]
        self.connection = sqlite3.connect(
            path.resolve().as_uri() + options,
            timeout=_BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            uri=True,
        )
        self.run = self.connection.execute
        _open[self] = None
        if self.is_file_alone:
            self._unlocked_since = path.stat().st_mtime_ns
        elif self._unlocked_since is not None:
            self.run("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory

    def _read_only_options(self) -> str:
        """Returns the URI's options for a file that cannot be written, and notes if it has no lock."""
        if beside(self.path, "shm").exists():
            return "?mode=ro"
        # SQLite cannot make the file that its locks are in, so a write by someone else must be looked out for.
        self._unlocked_since = self.path.stat().st_mtime_ns
        return "?mode=ro&vfs=unix-none" if beside(self.path, "wal").exists() else "?immutable=1"

    def another(self) -> "Database":
        """Opens another connection that sees the same as this one."""
        return Database(self.path, "file alone" if self.is_file_alone else "write")

    def close(self) -> None:
        with self.lock:
            self.connection.close()
            _open.pop(self, None)

    def query(self, statement: str, values: Sequence[Any] = ()) -> list[Any]:
        """Runs a statement and returns its rows. The caller holds `lock`, and gets SQLite's own errors."""
        return self.patiently(lambda: self.run(statement, values).fetchall())

    def read(self, statement: str, *values: Any) -> list[Any]:
        """Runs a query from any thread. Raises StoreError."""
        with self.explained():
            return self.query(statement, values)

    def patiently(self, call: Callable[[], Result]) -> Result:
        """Returns the result of a call, which it repeats for as long as another process holds the lock.

        It never gives up, since that process may only be stopped, and go on later.
        """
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

    def begin_within(self, seconds: float) -> bool:
        """Begins a transaction, and returns True, unless another process keeps its lock for this long."""
        self.run(f"PRAGMA busy_timeout = {int(seconds * 1000)}")
        try:
            self.run("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if not has_code(error, sqlite3.SQLITE_BUSY):
                raise
        finally:
            self.run(f"PRAGMA busy_timeout = {int(_BUSY_SECONDS * 1000)}")
        return self.connection.in_transaction

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Holds the write lock for a block. It commits at the end, or rolls back if the block raises."""
        with self.lock:
            self.query("BEGIN IMMEDIATE")
            with self.connection:
                yield

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Holds the connection for a block, and turns SQLite's errors into StoreError.

        It also raises StoreError if a file that is read without a lock has changed.
        """
        try:
            with self.lock:
                yield
        except sqlite3.Error as error:
            raise StoreError(f"the store {self.path} failed: {error}") from error
        if self._unlocked_since is not None and self.path.stat().st_mtime_ns != self._unlocked_since:
            raise StoreError(f"the store {self.path} was changed while it was read without a lock: try again")

    def with_rows(self, statement: str, rows: Sequence[Sequence[Any]], *, before: Sequence[Any] = ()) -> list[Any]:
        """Runs a statement with `{rows}` replaced by a list of values, and returns the rows of its result.

        Many rows are sent in several groups. executemany would give the GIL up for each row, and wait for a busy event
        loop to hand it back. `before` are the values of the marks that stand before `{rows}`.
        """
        results = []
        start = 0
        while start < len(rows):
            # Few sizes, so that SQLite's prepared statements are used again, and do not pile up.
            count = next(size for size in _GROUP_SIZES if size <= len(rows) - start)
            marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
            values = [*before, *chain.from_iterable(rows[start : start + count])]
            results += self.query(statement.format(rows=marks), values)
            start += count
        return results

    def identity(self) -> tuple[int, int] | None:
        """Returns the file's application id and format version, or None if it is blank."""
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ((application, version, tables),) = self.query(query)
        return (application, version) if tables else None


def is_read_only(path: Path) -> bool:
    """Returns whether a file exists, and either it or its folder cannot be written. SQLite needs to write both."""
    return path.exists() and not (os.access(path, os.W_OK) and os.access(path.resolve().parent, os.W_OK))


def is_database(path: Path) -> bool:
    """Returns whether a file is one of SQLite's, even a damaged one.

    SQLite reads it for us, since closing a descriptor of our own would drop this process's locks on it.
    """
    try:
        with closing(Database(path, "file alone")) as database:
            return bool(database.query("PRAGMA page_count")[0][0])
    except sqlite3.Error as error:
        return not has_code(error, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CANTOPEN)


def has_code(error: sqlite3.Error, *codes: int) -> bool:
    """Returns whether an error has one of these primary result codes, whatever its extended code is."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in codes


# SQLite remembers which locks its process holds, and a forked child holds none of them. So a child that opened the
# store would write without them. The connections are paused for the fork, and the child closes its copies.


def _pause_all() -> None:
    """Takes the connections' locks in the order in which a checkpoint does, whose writing connection is the oldest."""
    _paused.extend([database for database in _open.copy() if database.lock.acquire(timeout=_BUSY_SECONDS)])


def _resume_all() -> None:
    while _paused:
        _paused.pop().lock.release()


def _close_all() -> None:
    for database in _paused:
        database.close()
    _resume_all()


os.register_at_fork(before=_pause_all, after_in_parent=_resume_all, after_in_child=_close_all)
