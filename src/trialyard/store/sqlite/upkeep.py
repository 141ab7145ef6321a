"""Gives each long job on a store a connection of its own."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from trialyard import pb
from trialyard.errors import StoreError
from trialyard.store.base import Contents, EndedTrial, Group, Upkeep
from trialyard.store.sqlite import survey
from trialyard.store.sqlite.backup import back_up
from trialyard.store.sqlite.checking import check_store
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.deletion import Deletion
from trialyard.store.sqlite.disk import is_full
from trialyard.store.sqlite.holds import Holds
from trialyard.store.sqlite.migration import show_as_present
from trialyard.store.sqlite.reader import SqliteReader
from trialyard.store.sqlite.transactions import Transactions
from trialyard.store.sqlite.wal import give_up_log, parted_from_log


class SqliteUpkeep(Upkeep):
    """Runs each job of upkeep on a new connection, so that a long one holds up no other reading.

    `is_parted` says that the store's file was copied or moved without its log.
    """

    def __init__(self, transactions: Transactions, holds: Holds, *, is_parted: bool) -> None:
        self._is_parted = is_parted
        self._holds = holds
        self._transactions = transactions
        self._path = transactions.database.path

    def remove(self, wanted: pb.TrialFilter, ids: Sequence[str] = ()) -> pb.Deleted:
        with self._connection() as database:
            return Deletion(database, self._transactions).remove(wanted, ids)

    def remove_group(self, group: Group) -> int:
        with self._connection() as database:
            return Deletion(database, self._transactions).remove_group(group, self._holds)

    def hold_group(self, hold_id: str, key: str, value: str) -> None:
        self._holds.take(hold_id, f"{key}={value}")

    def reclaim(self) -> None:
        with self._connection() as database:
            Deletion(database, self._transactions).reclaim()

    def oldest(self, wanted: pb.TrialFilter, before: float, without: Sequence[str]) -> list[EndedTrial]:
        with self._connection() as database:
            return survey.oldest(database, wanted, before, without)

    def groups(self, wanted: pb.TrialFilter, key: str, marker: str) -> list[Group]:
        with self._connection() as database:
            return survey.groups(database, wanted, key, marker)

    def sizes(self) -> tuple[int, int]:
        with self._connection() as database:
            return survey.sizes(database)

    def least_size(self) -> int:
        with self._connection() as database:
            return survey.least_size(database)

    def contents(self) -> Contents:
        with self._connection() as database:
            return survey.contents(database)

    def check(self) -> Iterator[str]:
        yield from self._parting()
        try:
            self._mark_file()
        except StoreError as error:  # the rest may still be readable
            yield str(error)
        with self._connection() as database:
            yield from check_store(database, SqliteReader(database))

    def back_up(self, destination: Path) -> list[str]:
        self._mark_file()
        with self._connection() as database:
            return self._parting() + back_up(database, destination, is_parted=self._is_parted)

    def accept_loss(self) -> bool:
        if self._is_parted:
            give_up_log(self._path)
        return self._is_parted

    def _parting(self) -> list[str]:
        """Returns the message about the missing log as a list of problems, which is empty if there is none."""
        return [parted_from_log(self._path)] if self._is_parted else []

    def _mark_file(self) -> None:
        """Marks the file to say that its log may hold commits, before a long read begins.

        No writer can do that while the read is under way. An empty transaction is enough, since each one sees to the
        mark.
        """
        if self._transactions.obstacle:
            return
        with self._transactions.database.explained():
            try:
                with self._transactions.wal.transaction():
                    pass
            except sqlite3.Error as error:
                if not is_full(error, self._path):  # in which case nobody else can write either
                    raise

    @contextmanager
    def _connection(self) -> Iterator[Database]:
        """Opens a connection for one job, which sees a store of any format as the present one."""
        try:
            database = self._transactions.database.another()
        except sqlite3.Error as error:
            raise StoreError(f"the store {self._path} failed: {error}") from None
        with closing(database):
            with database.explained():
                show_as_present(database)
            yield database
