"""Keeps enough of the disk free for deleting trials, which itself has to write."""

import contextlib
import os
import shutil
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path

from trialyard.errors import StoreError
from trialyard.store.location import beside
from trialyard.store.sqlite.database import has_code, log
from trialyard.store.sqlite.wal import WriteAheadLog, log_size

SYNC_BYTES = 2**25  # of a large file at a time, so that the store's own commits never queue behind much more
SPARE_BYTES = 2**26  # of the disk, which a large file leaves for the running trials
_RESERVE_BYTES = 2**19  # the log of one small transaction
_SMALLEST_WITH_RESERVE = 2**20
_RECHECK_SECONDS = 0.5


def is_full(error: sqlite3.Error, path: Path) -> bool:
    """Returns whether an error means that the disk is full.

    SQLite reports no room for the log's index as an I/O error, so such an error counts too if little space is free.
    """
    return has_code(error, sqlite3.SQLITE_FULL) or (
        has_code(error, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) and _free_bytes(path) < _RESERVE_BYTES
    )


def keep_reserve(path: Path) -> None:
    """Keeps a file of zeros beside a store, which can be removed when something else has filled the disk.

    A small store has no such reserve.
    """
    reserve = beside(path, "reserve")
    try:
        if _size(path) + log_size(path) < _SMALLEST_WITH_RESERVE:
            reserve.unlink(missing_ok=True)
        elif _size(reserve) < _RESERVE_BYTES and _free_bytes(path) > 4 * _RESERVE_BYTES:
            reserve.write_bytes(bytes(_RESERVE_BYTES))
    except OSError as error:
        log.warning("Cannot keep %s, without which nothing can be deleted on a full disk: %s", reserve, error.strerror)


def use_reserve(path: Path) -> bool:
    """Frees the reserve's space by removing it, and returns whether there was one."""
    with contextlib.suppress(FileNotFoundError):
        beside(path, "reserve").unlink()
        return True
    return False


def sync(path: Path) -> None:
    """Waits until a file, or the names in a folder, have been written to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Headroom:
    """Refuses a write that would leave no room to checkpoint the log: nothing could be deleted after that."""

    def __init__(self, path: Path, wal: WriteAheadLog) -> None:
        self._path = path
        self._wal = wal
        self._allowance = 0  # the bytes that may still be claimed before the disk is measured again
        self._recheck_at = 0.0

    def claim(self, size: int, exact_size: Callable[[], int] | None = None) -> None:
        """Claims the room for a write, or raises StoreError if the disk is too full.

        `size` is an upper bound in bytes. `exact_size` takes time, so it is called only if that much does not fit.
        """
        needed = _room_for(size)
        path = self._path
        if needed > self._allowance or time.monotonic() > self._recheck_at:
            self._recheck_at = time.monotonic() + _RECHECK_SECONDS
            try:
                keep_reserve(path)
                if needed > self._measure():
                    self._wal.empty()
                self._allowance = self._measure()
            except OSError as error:
                raise StoreError(f"the store {path} failed: {error.strerror}") from None
            if needed > self._allowance and exact_size:
                needed = _room_for(exact_size())
            if needed > self._allowance:
                raise StoreError(f"the store {path} failed: its disk is full. Delete some trials, or other files")
        self._allowance -= needed

    def _measure(self) -> int:
        """Returns the free bytes that would be left after a checkpoint and one small transaction."""
        return _free_bytes(self._path) - log_size(self._path) - _RESERVE_BYTES


def _room_for(size: int) -> int:
    return 3 * size + _RESERVE_BYTES  # once in the log, once in the file, and once more for SQLite's overhead


def _free_bytes(path: Path) -> int:
    return shutil.disk_usage(path.resolve().parent).free


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
