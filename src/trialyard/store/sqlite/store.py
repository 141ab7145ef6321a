"""Opens and closes a store that is a SQLite file."""

import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from trialyard.errors import InputError, StoreError
from trialyard.store.base import Store
from trialyard.store.location import beside
from trialyard.store.sqlite import migration, wal
from trialyard.store.sqlite.commands import SqliteCommands
from trialyard.store.sqlite.database import Database, log
from trialyard.store.sqlite.disk import is_full, keep_reserve, use_reserve
from trialyard.store.sqlite.holds import Holds
from trialyard.store.sqlite.owners import Owners
from trialyard.store.sqlite.presence import Presence, close_unused_files
from trialyard.store.sqlite.reader import SqliteReader
from trialyard.store.sqlite.schema import FORMAT_VERSION, prepare_blank_file, version_of
from trialyard.store.sqlite.transactions import Transactions
from trialyard.store.sqlite.upkeep import SqliteUpkeep
from trialyard.store.sqlite.weights import SqliteWeights
from trialyard.store.sqlite.writer import SqliteWriter

_CLOSING_SECONDS = 1.0  # for which closing waits for other programs, to make the file whole

open_stores: set["SqliteStore"] = set()
os.register_at_fork(after_in_child=open_stores.clear)


class SqliteStore(Store):
    """A store that is one SQLite file. Constructing it opens the file, and makes it if it is missing.

    If the disk is full, opening is tried again: first without the reserve, and then without migrating.
    """

    def __init__(self, path: Path, *, migrate: bool) -> None:
        self._path = path
        has_room = True
        while True:
            try:
                with ExitStack() as stack:
                    self._open(stack, migrate=migrate, has_room=has_room)
                    self._stack = stack.pop_all()
                return
            except (sqlite3.Error, OSError) as error:
                if not (isinstance(error, sqlite3.Error) and is_full(error, path)):
                    raise InputError(f"cannot open the store {path}: {error}") from None
                if not use_reserve(path):
                    if not has_room:
                        raise InputError(f"cannot open the store {path}: its disk is full. Free 1 MB of it") from None
                    has_room = False  # closing has removed the log of a migration that did not fit

    def release(self, hold_id: str) -> None:
        self._holds.release(hold_id)

    def close(self) -> None:
        self._stack.close()

    def settle(self) -> None:
        """Makes the file whole, and keeps this process's other threads from ever writing to it again."""
        self._transactions.database.lock.acquire()
        if self in open_stores:  # it may have been closed meanwhile
            self._make_whole()

    def _open(self, stack: ExitStack, *, migrate: bool, has_room: bool) -> None:
        """Opens the connections and builds the store's parts. `stack` is given all that closing must undo.

        A store that is read-only, parted from its log or left in an older format is opened too, but refuses additions.
        """
        path = self._path
        wal.check_log_belongs(path)
        stack.callback(close_unused_files)
        writing = stack.enter_context(closing(Database(path, "create")))
        version = version_of(writing)
        if not version:
            prepare_blank_file(writing)
        wal.use_log(writing)
        is_parted = version == FORMAT_VERSION and wal.is_parted(writing)
        if is_parted:
            # An ordinary connection has a log of its own. As it closed, it would delete the one brought in its place.
            writing.close()
            writing = stack.enter_context(closing(Database(path, "file alone")))
        checkpointer = stack.enter_context(closing(writing.another()))
        reading = stack.enter_context(closing(writing.another()))
        reading_weights = stack.enter_context(closing(writing.another()))
        version_of(checkpointer)  # a connection opens the log at its first reading
        transactions = Transactions(writing, wal.WriteAheadLog(writing, checkpointer))
        self._transactions = transactions
        if is_parted:
            self._refuse_as_parted()
        elif writing.is_read_only:
            transactions.refuse("it is read-only")
        else:
            stack.enter_context(closing(Presence(path)))
            if not version or (version < FORMAT_VERSION and migrate and has_room):
                migration.migrate(transactions)
            elif version < FORMAT_VERSION and migrate:
                obstacle = f"its disk is too full to migrate it to format {FORMAT_VERSION}"
                log.warning("Trials can be read from the store %s and deleted, but not added: %s", path, obstacle)
                transactions.refuse(obstacle, can_remove=True)
            elif version < FORMAT_VERSION:
                transactions.refuse(f"it has format {version}")
        for database in (writing, reading, reading_weights):
            migration.show_as_present(database)

        owners = Owners(transactions)
        stack.callback(owners.close)
        open_stores.add(self)
        stack.callback(open_stores.discard, self)
        stack.callback(self._make_whole)
        self._holds = Holds(transactions, owners)
        self.reader = SqliteReader(reading)
        self.writer = SqliteWriter(transactions, owners)
        self.commands = SqliteCommands(transactions, owners)
        weights = SqliteWeights(reading_weights, transactions, owners, self._holds)
        self.weights = weights
        self.upkeep = SqliteUpkeep(transactions, self._holds, is_parted=is_parted)
        if not transactions.obstacle:
            self._tidy(owners, weights)
        weights.warn_of_missing_blobs()

    def _refuse_as_parted(self) -> None:
        """Refuses all writes to a file without its log, which would no longer fit it after any change."""
        log.warning("Trials can be read, but not added or deleted: %s", wal.parted_from_log(self._path))
        self._transactions.refuse(wal.parted_from_log(self._path))

    def _tidy(self, owners: Owners, weights: SqliteWeights) -> None:
        """Finishes what killed processes left undone. A store on a full disk must open all the same."""
        if owners.remove_stale_locks() or self._transactions.wal.is_left_unfinished():
            self._transactions.wal.take_over()
        try:
            with self._transactions.database.explained():
                migration.finish_migrating(self._transactions)
            weights.tidy()
        except StoreError as error:
            log.warning("What earlier processes left behind stays, since %s", error)

    def _make_whole(self) -> None:
        """Copies this process's commits from the log into the file, or warns that it cannot."""
        transactions = self._transactions
        try:
            with transactions.database.explained():
                is_whole = transactions.wal.make_whole(_CLOSING_SECONDS)
            cause = "" if is_whole else "another program is using the store, or its disk is full"
        except StoreError as error:
            cause = str(error)
        if cause:
            log.warning(
                "The latest commits are only in %s for now, since %s. Keep that log with the store: a copy of the file "
                "alone may not say that it lacks them",
                beside(self._path, "wal"),
                cause,
            )
        if not transactions.obstacle:
            keep_reserve(self._path)
