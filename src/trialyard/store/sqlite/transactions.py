"""Decides whether a store may be written, and runs its transactions."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from trialyard.errors import StoreError
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.disk import Headroom
from trialyard.store.sqlite.wal import WriteAheadLog


class Transactions:
    """Runs a store's writing transactions, after checking that it may be written and that its disk has room."""

    def __init__(self, database: Database, wal: WriteAheadLog) -> None:
        self.database = database
        self.wal = wal
        self.obstacle = ""
        """The reason why nothing can be added, or "" if there is none."""
        self.can_remove = True
        """Whether trials can be deleted in spite of the obstacle."""
        self._headroom = Headroom(database.path, wal)

    def refuse(self, obstacle: str, *, can_remove: bool = False) -> None:
        """Refuses all further additions for this reason, and deletions too unless `can_remove`."""
        self.obstacle = obstacle
        self.can_remove = can_remove

    def check_can_add(self) -> None:
        if self.obstacle:
            raise StoreError(f"the store {self.database.path} cannot be written: {self.obstacle}")

    def check_can_remove(self) -> None:
        if not self.can_remove:
            self.check_can_add()

    @contextlib.contextmanager
    def adding(
        self, size: int | None = None, exact_size: Callable[[], int] | None = None, *, reading: str = "NULL"
    ) -> Iterator[Sequence[Any]]:
        """Runs a transaction that adds at most about `size` bytes. With None, it may use the last of the disk.

        `exact_size` works out a closer figure, and is called only if `size` does not fit. The block is given the values
        of the SQL expressions `reading`, as they are at the transaction's start.
        """
        self.check_can_add()
        with self.database.explained():
            if size is not None:
                self._headroom.claim(size, exact_size)
            with self.wal.transaction(reading) as values:
                yield values
