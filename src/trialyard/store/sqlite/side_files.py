"""Moves into the store what formats 1 and 2 kept in files beside it: the weights' index, models and owners."""

import glob
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.store.location import beside
from trialyard.store.sqlite.blobs import blobs_folder
from trialyard.store.sqlite.database import Database, has_code, log

_NUMBER = """INSERT INTO weights_names (name, last_version) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET last_version = max(last_version, excluded.last_version)"""
_DESCRIBE = """INSERT INTO weights_names (name, properties) VALUES (?, ?)
    ON CONFLICT (name) DO UPDATE SET properties = coalesce(properties, excluded.properties)"""


def side_databases(store: Path) -> list[Path]:
    """Returns the paths of an older format's index of weights and its file of models, if they exist."""
    return [path for path in (_index(store), _models(store)) if path.exists()]


def is_used_by_older_process(store: Path) -> bool:
    """Returns whether an older orchestrator or model registry has the store open. Each locks a SQLite file."""
    return any(map(_is_locked, [*_owner_files(store), _models(store)]))


def take_in_at_migration(database: Database) -> None:
    """Fills the new tables from the older format's files, in the caller's transaction."""
    for path in _owner_files(database.path):
        database.query("REPLACE INTO owners VALUES (?, ?)", [path.name.rpartition("-")[2], path.stat().st_mtime])
    if _index(database.path) not in take_in(database):
        _index_what_was_played(database)


def meet_as_new_store(database: Database) -> None:
    """Warns of side databases that were there before a new store, in the caller's transaction. They are never removed.

    A model registry of format 2 made no store's file, so its models are copied in.
    """
    if left_behind := side_databases(database.path):
        if _models(database.path) in left_behind:
            take_in(database)
        log.warning(
            "The store %s is new, but an older one has left %s. If that store was moved, take its files along, with "
            "all of %s",
            database.path,
            " and ".join(map(str, left_behind)),
            blobs_folder(database.path),
        )


def take_in(database: Database) -> list[Path]:
    """Adds what the side databases hold, in the caller's transaction. Returns the paths of those taken in whole.

    It can be repeated, as after a kill, or when a folder of weights is brought to its store later.
    """
    taken = []
    index = _index(database.path)
    index_tables = _read(index, "names", "versions")
    if index_tables is not None:
        names, versions = index_tables
        if _add_versions(database, names, versions):
            taken.append(index)
    models = _models(database.path)
    models_tables = _read(models, "models")
    if models_tables is not None:
        for row in models_tables[0]:
            database.query(_DESCRIBE, row)
        taken.append(models)
    return taken


def remove(store: Path, taken: list[Path]) -> None:
    """Removes the databases that were taken in, and the other files of the older formats."""
    for path in taken:
        for suffix in ("", "-wal", "-shm", "-journal"):
            path.with_name(path.name + suffix).unlink(missing_ok=True)
    for path in _owner_files(store):
        path.unlink(missing_ok=True)
    shutil.rmtree(beside(store, "requests"), ignore_errors=True)  # it is seldom there, and holds nothing of use


def _add_versions(database: Database, names: list[Any], versions: list[Any]) -> bool:
    """Adds an older index's versions, and each name's last number.

    Returns False if the store has since given one of their numbers to other bytes.
    """
    for row in names:
        database.query(_NUMBER, row)
    database.with_rows("INSERT OR IGNORE INTO weights VALUES {rows}", versions)
    stored = set(database.query("SELECT name, version, sha256 FROM weights"))
    if clashes := [f"{row[0]}@{row[1]}" for row in versions if row[:3] not in stored]:
        log.warning(
            "%s lists other bytes than the store has for %s. It is kept, and so are they",
            _index(database.path),
            ", ".join(clashes[:10]),
        )
    return not clashes


def _index_what_was_played(database: Database) -> None:
    """Rebuilds a lost or left-behind index from the versions that trials have played.

    No number that has played is then given out again.
    """
    versions = {}
    # Only parameters that have an "@", which is x'40', can name a version.
    for (stored,) in database.run("SELECT CAST(params AS BLOB) FROM main.trials WHERE instr(params, x'40')"):
        try:
            actors = pb.TrialParams.FromString(stored).actors
        except DecodeError:  # whoever reads that trial is told that it is damaged
            continue
        for actor in actors:
            if actor.HasField("pinned_weights"):
                played = actor.pinned_weights
                properties = json.dumps(dict(played.properties))
                row = played.name, played.version, played.sha256, played.size, played.published_at, properties
                versions[played.name, played.version] = row
    _add_versions(database, list(versions), list(versions.values()))


def _read(path: Path, *tables: str) -> list[list[Any]] | None:
    """Returns the rows of each table, or None if the file is missing or damaged."""
    if not path.exists():
        return None
    has_log = any(beside(path, suffix).exists() for suffix in ("wal", "journal"))
    try:
        # Reading the file alone needs no free disk.
        with closing(Database(path, "write" if has_log else "file alone")) as database:
            is_blank = database.identity() is None
            return [[] if is_blank else database.query(f"SELECT * FROM {table}") for table in tables]
    except sqlite3.Error as error:
        if not has_code(error, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise
        log.warning("%s cannot be read, and is left as it is: %s", path, error)
    return None


def _is_locked(path: Path) -> bool:
    """Returns whether another connection has a lock on a SQLite file."""
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=0, uri=True)) as connection:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:  # any other cause, such as there being no file, is no lock
        return has_code(error, sqlite3.SQLITE_BUSY)
    return False


def _owner_files(store: Path) -> list[Path]:
    prefix = beside(store, "owner-")
    return list(prefix.parent.glob(f"{glob.escape(prefix.name)}{'[0-9a-f]' * 32}"))


def _index(store: Path) -> Path:
    return blobs_folder(store) / "index.db"


def _models(store: Path) -> Path:
    return beside(store, "models")
