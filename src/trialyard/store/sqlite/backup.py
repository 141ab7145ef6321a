"""Copies a store and its blobs, as of one moment, while trials run.

The copy is made in a hidden folder beside its destination. Its file is put in place last, so no store is there until
all of it is.
"""

import hashlib
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from trialyard import pb
from trialyard._util import processes
from trialyard.errors import InputError, StoreError
from trialyard.store.location import beside
from trialyard.store.sqlite import side_files
from trialyard.store.sqlite.blobs import Blobs, blobs_folder
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.disk import SPARE_BYTES, SYNC_BYTES, sync
from trialyard.store.sqlite.locks import if_free, make_locked
from trialyard.store.sqlite.schema import FORMAT_VERSION, NEW_ID, version_of
from trialyard.store.sqlite.survey import sizes
from trialyard.store.sqlite.wal import WHOLE, own_cookie
from trialyard.store.sqlite.weights import read_version
from trialyard.weights import CHUNK_BYTES, check_hash

_PARTIAL = ".trialyard-partial-backup-"


def back_up(source: Database, destination: Path, *, is_parted: bool) -> list[str]:
    """Writes a backup of a store, and returns a sentence for each version of its weights that is damaged."""
    _check_unused(destination)
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with _partial_folder(destination.parent) as folder, source.lock, _snapshot(source):
            copy = _Copy(source, folder / destination.name)
            copy.write_tables(is_parted=is_parted)
            problems = copy.write_blobs()
            _check_unused(destination)
            copy.move_to(destination)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot back {source.path} up to {destination}, and nothing was written: {error}") from None
    return problems


class _Copy:
    """A backup that is being written at `path`, in its hidden folder."""

    def __init__(self, source: Database, path: Path) -> None:
        self._source = source
        self._path = path
        self._damaged: set[str] = set()  # the hashes of the blobs whose bytes do not match them
        # The running trials need room too, if they are on the same disk.
        self._spare = SPARE_BYTES if path.parent.stat().st_dev == source.path.stat().st_dev else 0
        self._check_room(sum(sizes(source)))

    def write_tables(self, *, is_parted: bool) -> None:
        """Copies the store's file, and for an older format the databases beside it.

        A copy of the present format gets a file id of its own, and is marked as whole unless the store `is_parted` from
        its log. It drops the rows that concern only the original's processes and files.
        """
        self._copy_database(self._source, self._path)
        if version_of(self._source) < FORMAT_VERSION:
            for path in side_files.side_databases(self._source.path):
                suffix = str(path).removeprefix(str(self._source.path.resolve()))
                with closing(Database(path)) as database:
                    self._copy_database(database, Path(f"{self._path}{suffix}"))
            return
        with closing(Database(self._path)) as copy, copy.transaction():
            marking = f"UPDATE store SET file = {NEW_ID}, mark = iif(?, mark, {WHOLE}), cookie = ?"
            copy.query(marking, [is_parted, own_cookie(copy)])
            for table in ("commands", "holds", "deleted_blobs"):
                copy.query(f"DELETE FROM {table}")

    def write_blobs(self) -> list[str]:
        """Copies each version's blob, and returns a sentence for each version whose blob is missing or damaged."""
        problems = []
        actual_hashes: dict[str, str] = {}  # by the hash that each blob should have
        blobs = Blobs(self._source.path)
        for version in map(read_version, self._source.query("SELECT * FROM weights")):
            if blobs.has(version.sha256) and version.sha256 not in actual_hashes:
                actual_hashes[version.sha256] = self._copy_blob(blobs, version)
            try:
                blobs.open(version).close()  # raises the error for a missing file
                check_hash(version, actual_hashes[version.sha256])
            except StoreError as error:
                problems.append(str(error))
                self._damaged.add(version.sha256)
        return problems

    def move_to(self, destination: Path) -> None:
        """Moves the copy to its destination, with the store's file last.

        Blobs that a killed backup has left there do no harm: they have the same bytes, or belong to no version.
        """
        folder = self._path.parent
        for path in sorted(folder.rglob("*")):
            if path.is_file() and path != self._path:
                target = destination.parent / path.relative_to(folder)
                target.parent.mkdir(exist_ok=True)
                # A damaged blob replaces no file, since that may be the last good copy.
                if not (path.name in self._damaged and target.exists()):
                    path.replace(target)
        if blobs_folder(destination).is_dir():
            sync(blobs_folder(destination))
        sync(self._path)
        self._path.rename(destination)
        sync(destination.parent)

    def _copy_database(self, source: Database, path: Path) -> None:
        """Copies a database with SQLite's backup, and syncs and checks for room between its steps."""
        ((page_size,),) = source.query("PRAGMA main.page_size")

        def between_steps(_status: int, remaining: int, _total: int) -> None:
            sync(path)
            self._check_room(remaining * page_size)

        with closing(Database(path, "create")) as copy:
            copy.run("PRAGMA journal_mode = OFF")  # a copy that fails is thrown away
            source.connection.backup(copy.connection, pages=SYNC_BYTES // page_size, progress=between_steps)

    def _copy_blob(self, blobs: Blobs, version: pb.WeightsVersion) -> str:
        """Copies a version's blob, and returns the hash of the bytes that it copied."""
        self._check_room(version.size)
        blobs_folder(self._path).mkdir(exist_ok=True)
        digest = hashlib.sha256()
        with blobs.open(version) as original, (blobs_folder(self._path) / version.sha256).open("xb") as file:
            while data := original.read(CHUNK_BYTES):
                digest.update(data)
                file.write(data)
                if file.tell() % SYNC_BYTES == 0:
                    os.fsync(file.fileno())
            file.flush()
            os.fsync(file.fileno())
        return digest.hexdigest()

    def _check_room(self, size: int) -> None:
        free = shutil.disk_usage(self._path.parent).free
        if free < size + self._spare:
            raise OSError(f"its disk is too full, with {free:,} bytes free of the {size + self._spare:,} that it needs")


@contextmanager
def _snapshot(source: Database) -> Iterator[None]:
    """Holds the connection to the store as it is now, and keeps that moment's blobs from being removed."""
    with ExitStack() as stack:
        stack.callback(source.connection.rollback)
        while True:
            if lock := Blobs(source.path).keep_all():
                stack.callback(lock.close)
            source.query("BEGIN")
            source.query("SELECT 1 FROM main.trials LIMIT 1")  # the snapshot is taken at the first reading
            if lock or not blobs_folder(source.path).exists():
                break
            source.connection.rollback()  # the first weights were published just now
        yield


@contextmanager
def _partial_folder(parent: Path) -> Iterator[Path]:
    """Makes a folder that is removed afterwards, or after a kill by the next backup beside it."""
    for earlier in parent.glob(f"{_PARTIAL}*"):
        with if_free(earlier) as is_free:
            if is_free:
                shutil.rmtree(earlier, ignore_errors=True)  # another backup may be removing it too
    folder = parent.resolve() / f"{_PARTIAL}{uuid.uuid4().hex}"
    with closing(make_locked(folder, folder=True)):
        processes.unfinished_files.add(folder)
        try:
            yield folder
        finally:
            processes.unfinished_files.discard(folder)
            shutil.rmtree(folder)


def _check_unused(destination: Path) -> None:
    """Raises InputError if the destination exists, or a log or a side database that would belong to it."""
    if destination.is_dir():
        raise InputError(f"{destination} is a folder: name the backup's file, such as {destination / 'trials.db'}")
    logs = beside(destination, "wal"), beside(destination, "journal")
    for path in (destination, *logs, *side_files.side_databases(destination)):
        if os.path.lexists(path):
            raise InputError(f"{path} is there already, and a backup replaces nothing: choose another name")
