"""Writes through SQLite's write-ahead log, so that the store's file always tells whether it is whole without it.

A commit goes to the log, `STORE-wal`, and a checkpoint later copies it into the file. The table `store` has a mark:

| Mark          | Means                                                                             |
|---------------|-----------------------------------------------------------------------------------|
| WHOLE         | Nothing has been written since the last checkpoint                                |
| CHECKPOINTING | A checkpoint is under way. This is what it copies into the file                   |
| LOGGED        | Commits follow. This is committed right after a checkpoint, and so only to the log |

So with its log a store reads LOGGED, and without it CHECKPOINTING. A store whose log another program has checkpointed
or backed up reads LOGGED too, and is whole. A backup that SQLite took during a checkpoint reads CHECKPOINTING, and is
whole as well. It is told apart by its schema cookie, which SQLite does not copy, and which the mark comes with.

A file is "marked" while it says CHECKPOINTING by itself. Another program can undo that with a checkpoint, and prevent
it by reading. So each commit looks, and marks the file again as soon as it can.

Up to version 3.51.2, SQLite can lose commits if one connection starts the log again while another begins a checkpoint:
its WAL-reset bug. Its automatic checkpoints can meet that, and so can the others, which go on without the write lock if
they do not get it. So they are all turned off. Ours run on a second connection, while the first holds the write lock.
"""

import contextlib
import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from trialyard.errors import InputError, StoreError
from trialyard.store.location import beside
from trialyard.store.sqlite.database import Database, has_code, is_read_only, log

WHOLE = 0
CHECKPOINTING = 1
LOGGED = 2

_LARGEST_LOG = 2**26
_LOOK_SECONDS = 0.1  # between two looks at the log's size
_READER_SECONDS = 0.05  # that a checkpoint waits for readers, while it keeps every writer waiting
_LONGEST_BACK_OFF = 60.0
_LOWEST_COOKIE = 2**24  # SQLite's backups count theirs from 1
_GIVING_UP_SECONDS = 5.0  # that accepting a loss waits for other programs


class WriteAheadLog:
    """Runs one process's transactions and checkpoints on a store, and keeps the mark true.

    All of that process's writes go through it. Its methods raise SQLite's own errors.
    """

    def __init__(self, database: Database, checkpointer: Database) -> None:
        self._database = database
        self._checkpointer = checkpointer
        self._file = database.path.resolve()
        self._has_commits = False  # whether this process has made commits that may not be in the file yet
        self._marked_at: int | None = None  # the file's time of change, when it was seen to say CHECKPOINTING
        self._has_failed = False  # whether the last checkpoint failed
        self._try_at = 0.0  # the time before which a checkpoint that can wait is not tried
        self._back_off = _LOOK_SECONDS

    @contextlib.contextmanager
    def transaction(self, reading: str = "NULL") -> Iterator[Sequence[Any]]:
        """Runs a transaction, after a checkpoint if one is due, and yields the values of the SQL expressions `reading`.

        Reading those together with the mark saves a statement, each of which has to wait for the GIL.
        """
        query = f"SELECT mark, {reading} FROM store"
        with self._database.transaction():
            row = self._database.query(query)[0]
            is_due = row[0] != LOGGED or self._is_due()
            while is_due:
                self._checkpoint_to(LOGGED, _READER_SECONDS)
                row = self._database.query(query)[0]
                is_due = row[0] != LOGGED
            self._has_commits = True
            yield row[1:]

    def empty(self) -> bool:
        """Copies the log into the file and frees its space, even on a full disk.

        Returns whether all of it was copied, which a reader can prevent.
        """
        with self._database.transaction():
            self._has_commits = True
            self._copy(_READER_SECONDS)
            self._renew()
            return self._checkpoint_to(LOGGED, _READER_SECONDS)

    def rest(self) -> bool:
        """Makes the file whole, unless that is likely to fail again. Returns whether it has changed the file."""
        try:
            return self._has_commits and self._is_worth_trying() and self.make_whole(_READER_SECONDS)
        except sqlite3.Error as error:
            if not has_code(error, sqlite3.SQLITE_FULL):  # a full disk is left for the next write to report
                raise
        self._note_checkpoint(is_copied=False)
        return False

    def make_whole(self, seconds: float) -> bool:
        """Copies this process's commits into the file, and marks the file as WHOLE.

        Returns False if other programs or a full disk prevent that. `seconds` limits each wait for them.
        """
        database = self._database
        with database.lock:
            if self._has_commits and database.begin_within(seconds):
                with database.connection:
                    is_copied = self._mark() == WHOLE or self._checkpoint_to(WHOLE, seconds)
                    # The new mark is itself a commit in the log, so it takes one more copy to reach the file.
                    self._has_commits = not (is_copied and (self._mark() != WHOLE or self._copy(seconds)))
            return not self._has_commits

    def is_left_unfinished(self) -> bool:
        """Returns whether a checkpoint was cut off, or the log has commits of which the file gives no sign."""
        mark = self._mark()
        return mark == CHECKPOINTING or (mark == LOGGED and log_size(self._file) > 0 and not self._is_marked())

    def take_over(self) -> None:
        """Makes `make_whole` also answer for commits that did not come through this object."""
        self._has_commits = True

    def _is_due(self) -> bool:
        """Returns whether a checkpoint should come before the next commit. It is called in a transaction."""
        if not self._is_marked():
            return self._copy(0)  # this tells whether a reader is still in the way, without writing to the log
        now = time.monotonic()
        if now < self._try_at:
            return False
        self._try_at = now + _LOOK_SECONDS
        return log_size(self._database.path) > _LARGEST_LOG

    def _is_worth_trying(self) -> bool:
        """Returns whether to checkpoint at rest. After a failure, only a file that lacks its mark cannot wait."""
        if not self._has_failed or time.monotonic() >= self._try_at:
            return True
        if not self._database.begin_within(0):
            return False
        with self._database.connection:
            return not self._is_marked() and self._copy(0)

    def _is_marked(self) -> bool:
        """Returns whether the file alone says CHECKPOINTING. Any program's checkpoint may have changed that."""
        try:
            changed_at = self._file.stat().st_mtime_ns
        except FileNotFoundError:  # it was moved or removed, and SQLite goes on with the file that it has open
            return self._marked_at is not None
        if changed_at != self._marked_at:
            self._marked_at = changed_at if _says_checkpointing(self._file) else None
        return self._marked_at is not None

    def _checkpoint_to(self, goal: int, seconds: float) -> bool:
        """Checkpoints under the mark CHECKPOINTING, and then sets the goal. Returns whether all was copied.

        It is called in a transaction, and leaves a new one open. Between two of them, another process may take the
        checkpoint over and finish it.
        """
        witness = _witness(self._database.path)
        # A full disk may have no room for the witness. `is_parted` also accepts a log that is not empty.
        with contextlib.suppress(OSError):
            witness.touch()
        self._commit(f"mark = {CHECKPOINTING}, epoch = epoch + 1, cookie = {own_cookie(self._database)}")
        is_copied = self._mark() != CHECKPOINTING or self._copy(seconds)
        self._renew()  # only a transaction that begins after a checkpoint can start the log again
        if self._mark() == CHECKPOINTING:
            is_copied = is_copied and self._copy(0)
            self._commit(f"mark = {goal}, copied = epoch" if is_copied else f"mark = {LOGGED}")
        if self._mark() != CHECKPOINTING:
            witness.unlink(missing_ok=True)
        self._note_checkpoint(is_copied=is_copied)
        return is_copied

    def _note_checkpoint(self, *, is_copied: bool) -> None:
        """Notes how a checkpoint went. Each failure doubles the wait before the next try."""
        self._marked_at = None  # the time of change may be too coarse to show it
        self._has_failed = not is_copied
        self._back_off = _LOOK_SECONDS if is_copied else min(2 * self._back_off, _LONGEST_BACK_OFF)
        self._try_at = time.monotonic() + self._back_off

    def _copy(self, seconds: float) -> bool:
        """Copies the log into the file, under the write lock. Returns False if a reader or a full disk prevents it."""
        give_up = time.monotonic() + seconds
        while True:
            try:
                with self._checkpointer.lock:
                    ((is_busy, frames, copied),) = self._checkpointer.query("PRAGMA wal_checkpoint(PASSIVE)")
            except sqlite3.Error as error:
                if not has_code(error, sqlite3.SQLITE_FULL):
                    raise
                return False
            if not is_busy and frames == copied:
                return True
            if time.monotonic() >= give_up:
                return False
            time.sleep(0.002)

    def _mark(self) -> int:
        return int(self._database.query("SELECT mark FROM store")[0][0])

    def _commit(self, change: str) -> None:
        """Commits a change to the table `store`, and begins a new transaction."""
        self._database.run(f"UPDATE store SET {change}")
        self._renew()

    def _renew(self) -> None:
        """Commits the open transaction, and begins a new one."""
        self._database.connection.commit()
        self._database.query("BEGIN IMMEDIATE")


def use_log(database: Database) -> None:
    """Sets a connection up for writing, and gives a log to a copy that was made without one."""
    # With a log this survives any crash of the process. A power cut may lose the last commits.
    database.run("PRAGMA synchronous = NORMAL")
    database.run("PRAGMA wal_autocheckpoint = 0")
    database.run("PRAGMA journal_size_limit = 0")  # the log then shrinks when it starts again
    database.run("PRAGMA secure_delete = FAST")  # some builds write zeros over all that is deleted, by way of the log
    if database.is_read_only or database.query("PRAGMA journal_mode") == [("wal",)]:
        return
    if _read_epoch(database):  # SQLite made this copy, so it is whole whatever it says
        database.query(f"UPDATE store SET mark = {WHOLE}")
    if database.query("PRAGMA journal_mode = WAL") != [("wal",)]:
        raise InputError(f"the file system of {database.path} cannot have a write-ahead log: keep it on a local disk")


def is_mid_checkpoint(database: Database) -> bool:
    """Returns whether the mark, as this connection sees it, is CHECKPOINTING."""
    return bool(database.query(f"SELECT 1 FROM store WHERE mark = {CHECKPOINTING}"))


def is_parted(database: Database) -> bool:
    """Returns whether the store's file has been parted from a log that may hold commits."""

    def is_marked() -> bool:
        query = f"SELECT 1 FROM store, pragma_schema_version WHERE mark = {CHECKPOINTING} AND cookie = schema_version"
        return bool(database.query(query))

    # The mark is read again, since a checkpoint may have ended meanwhile.
    return is_marked() and not (log_size(database.path) or _witness(database.path).exists()) and is_marked()


def own_cookie(database: Database) -> int:
    """Raises the file's schema cookie above that of any backup, in the caller's transaction, and returns it."""
    if database.query("PRAGMA main.schema_version")[0][0] < _LOWEST_COOKIE:
        # A rise is harmless: it only has each connection read the schema again.
        database.run(f"PRAGMA main.schema_version = {_LOWEST_COOKIE}")
    return int(database.query("PRAGMA main.schema_version")[0][0])


def parted_from_log(path: Path) -> str:
    """Returns the message for a store that was parted from its log: what is wrong, and what to do."""
    return (
        f"{path} was copied or moved without its log, the file that ends in -wal, and may lack its latest trials. "
        f"Stop every process that has the store open, and then put that log beside it as {beside(path, 'wal').name}. "
        "If it is lost, run `trialyard store accept-loss`"
    )


def give_up_log(path: Path) -> None:
    """Marks a file that was parted from its log as whole. Raises StoreError."""
    check_log_belongs(path)
    try:
        with contextlib.closing(Database(path)) as database, contextlib.closing(Database(path)) as checkpointer:
            use_log(database)
            _read_epoch(checkpointer)  # a connection opens the log at its first reading
            wal = WriteAheadLog(database, checkpointer)
            wal.take_over()
            if not wal.make_whole(_GIVING_UP_SECONDS):
                raise StoreError(f"another program is using the store {path}, or its disk is full: try again")
    except sqlite3.Error as error:
        raise StoreError(f"the store {path} failed: {error}") from None


def check_log_belongs(path: Path) -> None:
    """Keeps SQLite from deleting a log whose store has been moved, or from playing one into another file.

    A log with no store is set aside under another name. The log of another file raises InputError.
    """
    wal = beside(path, "wal")
    if not log_size(path) or is_read_only(path):
        return
    if not (path.exists() and path.stat().st_size):
        _set_aside(path)
        return
    try:
        # The file is read by itself both before and after, since another process may checkpoint meanwhile.
        before = _epoch_in(path, "file alone")
        logged = _epoch_in(path, "read")
        after = _epoch_in(path, "file alone")
    except sqlite3.Error:  # another process is writing the file just now, or else opening it will say what is wrong
        return
    is_other_file = before.file and before.file != logged.file
    if is_other_file or before.epoch > logged.epoch or after.epoch < logged.copied:
        raise InputError(
            f"{wal} is not the log of {path}, but of a file that was there before. If a copy was meant to replace "
            f"that file, remove {wal.name} and {beside(path, 'shm').name}"
        )


def log_size(path: Path) -> int:
    """Returns the size of a store's log in bytes, or 0 if it has none."""
    try:
        return beside(path, "wal").stat().st_size
    except (FileNotFoundError, NotADirectoryError):
        return 0


class _Epoch(NamedTuple):
    """The columns of the table `store` that tell whether a log and a file belong together: see schema.py."""

    file: str
    epoch: int
    copied: int


def _says_checkpointing(path: Path) -> bool:
    """Returns whether the store's file, read without its log, has the mark CHECKPOINTING."""
    try:
        with contextlib.closing(Database(path, "file alone")) as database:
            return is_mid_checkpoint(database)
    except sqlite3.Error as error:
        # Until a checkpoint has ended, the file may lack the table, or have only some of the pages.
        if not has_code(error, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
    return False


def _epoch_in(path: Path, mode: Any) -> _Epoch:
    with contextlib.closing(Database(path, mode)) as database:
        return _read_epoch(database) or _Epoch("", 0, 0)


def _read_epoch(database: Database) -> _Epoch | None:
    """Returns the epoch that a connection sees, or None for a store of an older format."""
    try:
        return _Epoch(*database.query("SELECT file, epoch, copied FROM main.store")[0])
    except sqlite3.OperationalError as error:
        if not has_code(error, sqlite3.SQLITE_ERROR):
            raise
    return None


def _set_aside(path: Path) -> None:
    """Renames a log whose store is gone, which SQLite would delete, and warns of it."""
    kept = beside(path, f"wal.{uuid.uuid4().hex[:8]}")
    with contextlib.suppress(FileNotFoundError):  # another process came first
        beside(path, "wal").rename(kept)
        beside(path, "shm").unlink(missing_ok=True)
        log.warning(
            "A log was left behind when %s was moved or removed, and is now %s. If that store is still wanted, move "
            "this beside it, under its name with -wal added",
            path,
            kept,
        )


def _witness(path: Path) -> Path:
    """Returns the file that shows a checkpoint to be under way, or to have been killed, in this very folder."""
    return beside(path, "checkpoint")
