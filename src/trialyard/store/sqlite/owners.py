"""Tells the processes that run trials, or hold weights, from those that have died.

Each has a row in `owners`, which says when it was last known to live, and locks an empty file beside the store.
"""

import contextlib
import glob
import time
import uuid
from pathlib import Path

from trialyard.errors import StoreError
from trialyard.store.location import beside
from trialyard.store.sqlite.database import log
from trialyard.store.sqlite.locks import Lock, if_free, make_locked
from trialyard.store.sqlite.transactions import Transactions

_LOCK = "alive-"


class Owners:
    """This process's standing as an owner in a store, and its view of which other owners are alive."""

    def __init__(self, transactions: Transactions) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._lock: Lock | None = None
        self._is_registered = False
        self.own_id = uuid.uuid4().hex

    def register(self) -> None:
        """Makes this process an owner, if it is none yet, and forgets dead owners with no unfinished trial.

        Opening a store does not do this, so that a process which only reads leaves no trace.
        """
        if self._is_registered:
            return
        with self._transactions.adding():
            self.keep_lock()
            unused = "SELECT id FROM owners WHERE id NOT IN (SELECT owner FROM trials WHERE state != 3)"
            for (owner,) in self._database.query(unused):
                if not self.is_alive(owner):
                    self._database.query("DELETE FROM owners WHERE id = ?", [owner])
                    self._database.query("DELETE FROM holds WHERE owner = ?", [owner])
            self._note_alive()
        self._is_registered = True

    def beat(self) -> None:
        """Records that this process is alive now."""
        with self._transactions.adding():
            self.keep_lock()
            self._note_alive()

    def keep_lock(self) -> None:
        """Takes this process's lock, and again if its file has been removed."""
        if self._lock and self._lock.is_in_place:
            return
        if self._lock:
            self._lock.close()
        try:
            self._lock = make_locked(self._lock_path(self.own_id))
        except OSError as error:
            raise StoreError(f"the store {self._database.path} failed: {error}") from None

    def is_alive(self, owner: str) -> bool:
        """Returns whether an owner's process still holds its lock."""
        with if_free(self._lock_path(owner)) as is_free:
            return not is_free

    def remove_stale_locks(self) -> bool:
        """Removes the files of the owners that were killed, and returns whether there were any."""
        has_found = False
        prefix = beside(self._database.path, _LOCK)
        for path in prefix.parent.glob(f"{glob.escape(prefix.name)}{'[0-9a-f]' * 32}"):
            try:
                with if_free(path) as is_free:
                    if is_free:
                        has_found = True
                        path.unlink(missing_ok=True)
            except OSError as error:
                log.warning("Cannot remove %s, whose process has ended: %s", path, error.strerror)
        return has_found

    def close(self) -> None:
        """Removes this process's lock, after which the others take it for dead."""
        if self._lock:
            with contextlib.closing(self._lock):
                self._lock.path.unlink(missing_ok=True)

    def _note_alive(self) -> None:
        self._database.query("REPLACE INTO owners VALUES (?, ?)", [self.own_id, time.time()])

    def _lock_path(self, owner: str) -> Path:
        # An id from a damaged row could hold any text, which must not become part of a path.
        return beside(self._database.path, _LOCK + (owner if owner.isalnum() else "damaged"))
