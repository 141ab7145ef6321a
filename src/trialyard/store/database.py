"""The store's file: its place, its tables and its format version."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.errors import InputError, StoreError

FORMAT_VERSION = 1
_APPLICATION_ID = 0x54595244  # "TYRD"
_GROUP_SIZES = (2048, 1024, 512, 256, 128, *range(64, 0, -8), 4, 2, 1)
_BUSY_SECONDS = 30

_TABLES = [
    "CREATE TABLE specs (id TEXT PRIMARY KEY, spec BLOB NOT NULL)",
    """CREATE TABLE trials (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        owner TEXT NOT NULL,       -- the orchestrator that runs it
        revision INTEGER NOT NULL, -- of the commit that last changed its state
        state INTEGER NOT NULL,    -- a TrialState
        reason INTEGER NOT NULL,   -- an EndReason
        spec TEXT,
        params BLOB NOT NULL,      -- a TrialParams
        info BLOB NOT NULL         -- a TrialInfo
    )""",
    "CREATE INDEX trials_by_revision ON trials (revision)",
    "CREATE INDEX unfinished_trials ON trials (owner) WHERE state != 3",
    "CREATE TABLE properties (key TEXT, value TEXT, trial INTEGER, PRIMARY KEY (key, value, trial)) WITHOUT ROWID",
    # A trial's record is its parts, each a Record, in the order of their ids.
    "CREATE TABLE parts (id INTEGER PRIMARY KEY, trial INTEGER NOT NULL, record BLOB NOT NULL)",
    "CREATE INDEX parts_by_trial ON parts (trial)",
]


def store_path(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("TRIALYARD_STORE") or ".trialyard/trials.db").expanduser()


def open_database(path: Path) -> sqlite3.Connection:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"cannot open the store {path}: {error}") from None
    try:
        if _is_blank(connection, path):
            _create(connection, path)
        # With a write-ahead log this survives any crash of the process; a power cut may lose the last commits.
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA wal_autocheckpoint = 4000")
    except (sqlite3.Error, InputError) as error:
        connection.close()
        raise error if isinstance(error, InputError) else InputError(f"cannot open the store {path}: {error}") from None
    return connection


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, tables = connection.execute(query).fetchone()
    if tables and application != _APPLICATION_ID:
        raise InputError(f"{path} is a database, but not a Trialyard store")
    if version > FORMAT_VERSION:
        raise InputError(
            f"the store {path} has format {version}, and this Trialyard reads {FORMAT_VERSION}: upgrade it"
        )
    return not tables


def _create(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("PRAGMA page_size = 16384")  # large observations then take a quarter of the writes
    connection.execute("PRAGMA auto_vacuum = INCREMENTAL")  # so that deleting trials can shrink the file
    give_up = time.monotonic() + _BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError as error:
            # This one statement does not wait for another process that is creating the same store.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                raise
            time.sleep(0.01)
    with transaction(connection):
        if _is_blank(connection, path):
            for statement in _TABLES:
                connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


@contextmanager
def transaction(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        yield


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise StoreError(f"the store {path} failed: {error}") from error


def with_rows(connection: sqlite3.Connection, statement: str, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """Runs a statement with `{rows}` replaced by a list of values.

    executemany would give the GIL up for each row, and wait for a busy event loop to hand it back.
    """
    results, start = [], 0
    while start < len(rows):
        # Few sizes, so that SQLite's prepared statements are used again, and do not pile up.
        count = next(size for size in _GROUP_SIZES if size <= len(rows) - start)
        marks = ",".join([f"({','.join('?' * len(rows[0]))})"] * count)
        values = list(chain.from_iterable(rows[start : start + count]))
        results += connection.execute(statement.format(rows=marks), values).fetchall()
        start += count
    return results


def conditions_of(wanted: pb.TrialFilter) -> tuple[str, list[Any]]:
    """A filter as an SQL condition on `trials`, and its values."""
    conditions: list[str] = ["true"]
    values: list[Any] = []
    for column, value in (("state", wanted.state), ("reason", wanted.reason)):
        if value:
            conditions.append(f"{column} = ?")
            values.append(value)
    if wanted.id_prefix:
        conditions.append("id >= ? AND id < ?")
        values += [wanted.id_prefix, wanted.id_prefix + "\U0010ffff"]
    for key, text in wanted.properties.items():
        conditions.append("number IN (SELECT trial FROM properties WHERE key = ? AND value = ?)")
        values += [key, text]
    return " AND ".join(conditions), values
