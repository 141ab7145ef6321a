"""Published weights, in a folder beside the store: a file for each hash, and an index. Every call blocks."""

import hashlib
import json
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from trialyard import pb
from trialyard.errors import NotFoundError, StoreError, choose_from
from trialyard.store.location import beside
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.owners import Owner, died_at, forget
from trialyard.weights import damaged, in_ranges

_FORMAT = 1
_TABLES = (
    "CREATE TABLE IF NOT EXISTS names (name TEXT PRIMARY KEY, last_version INTEGER NOT NULL)",
    "CREATE TABLE IF NOT EXISTS versions (name TEXT, version INTEGER, sha256 TEXT NOT NULL, size INTEGER NOT NULL,"
    " published_at REAL NOT NULL, properties TEXT NOT NULL, PRIMARY KEY (name, version)) WITHOUT ROWID",
    "CREATE INDEX IF NOT EXISTS by_hash ON versions (sha256)",
)
_PARTIAL = "partial-"
_SYNC_BYTES = 2**25  # so that the store's own commits never queue behind much more
_SPARE_BYTES = 2**26  # of the disk, for the running trials


class Upload:
    """A file that is being written. Its lock tells other processes that it is not abandoned."""

    def __init__(self, index: Path) -> None:
        with _explained(index.parent):
            index.parent.mkdir(parents=True, exist_ok=True)
            self._owner = Owner(index)
            self.path = index.with_name(_PARTIAL + self._owner.id)
            self._file = self.path.open("xb")
        self.digest, self.size, self._synced = hashlib.sha256(), 0, 0

    def add(self, data: bytes) -> None:
        with _explained(self.path.parent):
            if shutil.disk_usage(self.path.parent).free < len(data) + _SPARE_BYTES:
                raise StoreError(f"the disk of {self.path.parent} is too full: delete some weights, or other files")
            self.digest.update(data)
            self.size += self._file.write(data)
            if self.size - self._synced >= _SYNC_BYTES:
                self.sync()

    def sync(self) -> None:
        with _explained(self.path.parent):
            self._file.flush()
            os.fsync(self._file.fileno())
        self._synced = self.size

    def close(self) -> None:
        with suppress(OSError):  # what it could not write is about to be removed
            self._file.close()
        self.path.unlink(missing_ok=True)
        self._owner.release(leaves_trials=False)


class WeightsStore:
    """Its folder is made by the first upload. The index is for one thread at a time."""

    def __init__(self, store: Path) -> None:
        self.folder = beside(store, "weights")
        self._index = self.folder / "index.db"
        self._database: Database | None = None

    def close(self) -> None:
        if self._database:
            self._database.close()

    def begin_upload(self) -> Upload:
        return Upload(self._index)

    def add(self, upload: Upload, name: str, properties: Mapping[str, str]) -> pb.WeightsVersion:
        count = "INSERT INTO names VALUES (?, 1) ON CONFLICT (name) DO UPDATE SET last_version = last_version + 1"
        with self._writing() as database:
            database.query(count, [name])
            ((number,),) = database.query("SELECT last_version FROM names WHERE name = ?", [name])
            row = name, number, upload.digest.hexdigest(), upload.size, time.time(), json.dumps(dict(properties))
            database.query("INSERT INTO versions VALUES (?, ?, ?, ?, ?, ?)", row)
            upload.path.replace(self.folder / row[2])  # also over an equal one, which may be damaged
        return _version(row)

    def find(self, name: str, version: int) -> pb.WeightsVersion:
        """Version 0 is the latest."""
        which = "= ?" if version else "> ? ORDER BY version DESC LIMIT 1"
        for row in self._query(f"SELECT * FROM versions WHERE name = ? AND version {which}", name, version):
            return _version(row)
        raise NotFoundError(f"there is no {name}@{version}; '{name}' has {in_ranges(self.numbers(name))}")

    def numbers(self, name: str) -> list[int]:
        if rows := self._query("SELECT version FROM versions WHERE name = ? ORDER BY version", name):
            return [number for (number,) in rows]
        raise NotFoundError(f"no weights are published as '{name}'; {choose_from(name, self.names())}")

    def names(self) -> list[str]:
        return [name for (name,) in self._query("SELECT DISTINCT name FROM versions ORDER BY name")]

    def page(self, name: str, after: tuple[str, int], limit: int) -> list[pb.WeightsVersion]:
        """In the order of names and versions. No name is any."""
        query = "SELECT * FROM versions WHERE (name, version) > (?, ?) AND ? IN ('', name) ORDER BY 1, 2 LIMIT ?"
        return list(map(_version, self._query(query, *after, name, limit)))

    def delete(self, name: str, numbers: Sequence[int]) -> None:
        with self._writing() as database:
            for number in numbers:
                database.query("DELETE FROM versions WHERE name = ? AND version = ?", [name, number])
        self.tidy()

    def tidy(self) -> None:
        """Removes the files that no version has, and those of uploads whose process has died."""
        if not (self.folder.is_dir() and os.access(self.folder, os.W_OK)):
            return
        with self._writing() as database:  # whose lock keeps `add` out
            used = {sha256 for (sha256,) in database.query("SELECT DISTINCT sha256 FROM versions")}
            # An index that has never had a version may have been lost, and the files are then all that is left.
            for path in self.folder.glob("[0-9a-f]" * 64) if database.query("SELECT 1 FROM names LIMIT 1") else ():
                if path.name not in used:
                    path.unlink()
            for path in self.folder.glob(f"{_PARTIAL}*"):
                if died_at(self._index, owner := path.name.removeprefix(_PARTIAL)) is not None:
                    path.unlink(missing_ok=True)
                    forget(self._index, owner)

    def open(self, version: pb.WeightsVersion) -> IO[bytes]:
        """From any thread."""
        with _explained(self.folder), suppress(FileNotFoundError):
            return (self.folder / version.sha256).open("rb")
        raise damaged(version, "their file is missing")

    def read(self, file: IO[bytes], count: int) -> bytes:
        """From any thread."""
        with _explained(self.folder):
            return file.read(count)

    def _query(self, statement: str, *values: object) -> list[Any]:
        if not (self._database or self._index.exists()):
            return []
        with (database := self._connect()).explained():
            return database.query(statement, values)

    @contextmanager
    def _writing(self) -> Iterator[Database]:
        with _explained(self.folder), (database := self._connect()).explained(), database.transaction():
            yield database

    def _connect(self) -> Database:
        if self._database is None:
            database = Database(self._index)
            try:
                with database.explained():
                    _prepare(database)
            except BaseException:
                database.close()
                raise
            self._database = database
        return self._database


def _prepare(database: Database) -> None:
    ((found,),) = database.query("PRAGMA user_version")
    if found > _FORMAT:
        raise StoreError(f"{database.path} has format {found}, and this Trialyard reads {_FORMAT}: upgrade it")
    if not found:
        with database.transaction():
            for statement in (*_TABLES, f"PRAGMA user_version = {_FORMAT}"):
                database.query(statement)


def _version(row: Sequence[Any]) -> pb.WeightsVersion:
    name, number, sha256, size, published_at, properties = row
    return pb.WeightsVersion(
        name=name, version=number, sha256=sha256, size=size, published_at=published_at,
        properties=json.loads(properties),
    )  # fmt: skip


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"the weights in {folder} failed: {error}") from None
