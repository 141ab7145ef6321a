"""The store's tables, its format version, and the migration from format 1."""

import sqlite3
from pathlib import Path

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import InputError
from trialyard.store.lineups import Lineup, lineup_of
from trialyard.store.sqlite.database import Database, log
from trialyard.store.sqlite.disk import is_full, use_reserve
from trialyard.store.sqlite.owners import is_in_use

FORMAT_VERSION = 2
_APPLICATION_ID = 0x54595244  # "TYRD"

_FORMAT_1 = [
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
_LINEUPS = """TABLE lineups (
    lineup INTEGER, game TEXT, seat TEXT, label TEXT, implementation TEXT, outcome INTEGER, PRIMARY KEY (lineup, seat)
) WITHOUT ROWID"""
# No part is written again, so migrating needs little time or space, however long the records are.
_FORMAT_2 = [
    f"CREATE {_LINEUPS}",
    "ALTER TABLE trials ADD COLUMN lineup INTEGER",
    "ALTER TABLE trials ADD COLUMN checksum INTEGER",  # the CRC-32 of info; NULL if format 1 wrote it
    "UPDATE trials SET lineup = lineup_of(CAST(info AS BLOB))",
    "CREATE INDEX trials_by_lineup ON trials (lineup)",
    "ALTER TABLE parts ADD COLUMN compressed INTEGER NOT NULL DEFAULT 0",  # with zstd: see parts.py
    "ALTER TABLE parts ADD COLUMN merged BLOB",  # where each of the parts that it replaces ended: see parts.py
]
# Temporary tables hide those of the file, and show a format 1 store that cannot be written as format 2.
_VIEW_AS_FORMAT_2 = [
    "PRAGMA temp_store = MEMORY",
    f"CREATE TEMP {_LINEUPS}",
    "CREATE TEMP VIEW trials AS SELECT *, lineup_of(CAST(info AS BLOB)) AS lineup, NULL AS checksum FROM main.trials",
    "CREATE TEMP VIEW parts AS SELECT *, 0 AS compressed, NULL AS merged FROM main.parts",
    "SELECT count(lineup) FROM trials",
]


def open_store(path: Path, *, migrate: bool) -> tuple[Database, str]:
    """Returns a connection that reads the present format, and why nothing can be added to it, if that is so."""
    database = None
    try:
        database = Database(path)
        return database, _prepare(database, migrate=migrate)
    except BaseException as error:
        if database:
            database.close()
        if isinstance(error, sqlite3.Error) and is_full(error, path):
            if use_reserve(path):
                return open_store(path, migrate=migrate)
            raise InputError(f"cannot open the store {path}: its disk is full. Free 1 MB of it") from None
        if isinstance(error, sqlite3.Error | OSError):
            raise InputError(f"cannot open the store {path}: {error}") from None
        raise


def _prepare(database: Database, *, migrate: bool) -> str:
    version, path = _version(database), database.path
    # With a write-ahead log this survives any crash of the process; a power cut may lose the last commits.
    database.run("PRAGMA synchronous = NORMAL")
    database.run("PRAGMA wal_autocheckpoint = 4000")
    database.run("PRAGMA secure_delete = FAST")  # some builds write zeros over all that is deleted, by way of the log
    obstacle = "it is read-only" if database.is_read_only else ""
    if version == FORMAT_VERSION:
        return obstacle
    if not version:
        database.run("PRAGMA page_size = 16384")  # large observations then take a quarter of the writes
        database.query("PRAGMA auto_vacuum = INCREMENTAL")  # so that deleting trials can shrink the file
        database.query("PRAGMA journal_mode = WAL")
        _upgrade(database)
        return ""
    if migrate and not obstacle:
        try:
            _upgrade(database)
        except sqlite3.Error as error:
            if not is_full(error, path):
                raise
            database.empty_log()
            obstacle = f"its disk is too full to migrate it to format {FORMAT_VERSION}"
            log.warning("Trials can be read from the store %s and deleted, but not added: %s", path, obstacle)
        else:
            return ""
    _run_and_index(database, _VIEW_AS_FORMAT_2)
    return obstacle


def _version(database: Database) -> int:
    """0 for a blank file."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ((application, version, tables),) = database.query(query)
    if tables and application != _APPLICATION_ID:
        raise InputError(f"{database.path} is a database, but not a Trialyard store")
    if version > FORMAT_VERSION:
        raise InputError(
            f"the store {database.path} has format {version}, and this Trialyard reads {FORMAT_VERSION}: upgrade it"
        )
    return int(version) if tables else 0


def _upgrade(database: Database) -> None:
    """In one transaction, so that a crash or a full disk leaves the store as it was."""
    _check_unused(database)  # before the lock too, which such a process may be holding
    with database.transaction():
        _check_unused(database)
        if (version := _version(database)) < FORMAT_VERSION:
            _run_and_index(database, _FORMAT_2 if version else _FORMAT_1 + _FORMAT_2)
            database.run(f"PRAGMA application_id = {_APPLICATION_ID}")
            database.run(f"PRAGMA user_version = {FORMAT_VERSION}")


def _check_unused(database: Database) -> None:
    # This version owns trials only in a store that it has migrated, so the owner of an older one is an older process.
    if is_in_use(database.path) and _version(database) == 1:
        raise InputError(
            f"the store {database.path} must be migrated from format 1 to {FORMAT_VERSION}, but a process of an older "
            "Trialyard is using it: stop that first, or name another store"
        )


def _run_and_index(database: Database, statements: list[str]) -> None:
    seen: set[Lineup] = set()

    def note_lineup(info: bytes) -> int | None:
        try:
            seen.add(lineup := lineup_of(pb.TrialInfo.FromString(info)))
        except DecodeError:
            return None  # whoever reads that trial is told that it is damaged
        return lineup[0]

    database.connection.create_function("lineup_of", 1, note_lineup)
    for statement in statements:
        database.query(statement)
    database.with_rows("INSERT OR IGNORE INTO lineups VALUES {rows}", [row for _, rows in seen for row in rows])
