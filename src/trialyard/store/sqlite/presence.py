"""Keeps other processes aware that this one has a store open, even if it copies the store's files.

SQLite shows that by POSIX locks, all of which a process loses when it closes any descriptor of their file, as
`shutil.copy` does. The next process to close the store would then delete the log that this one is writing to. So the
same bytes are also locked through descriptors of our own, with Linux's open file description locks.
"""

import fcntl
import os
import struct
import threading
from dataclasses import dataclass
from pathlib import Path

from trialyard.store.location import beside

# The bytes that an open connection locks, from SQLite's documents of its file format and of the WAL-index.
_IN_THE_FILE = (2**30 + 2, 510)
_IN_THE_INDEX = (128, 1)
_FLOCK = struct.Struct("hhqq8x")  # struct flock: type, whence, start and length, then zeros for the pid and padding
_SET_LOCK: int | None = getattr(fcntl, "F_OFD_SETLK", None)


@dataclass(eq=False)
class _Files:
    """This process's own descriptors of one store's file and of its log's index, which all its users share."""

    index_path: Path
    file: int
    index: int
    users: int = 0

    def set_locks(self, kind: int) -> None:
        """Locks or unlocks, in both files, the bytes that an open SQLite connection locks."""
        for descriptor, (start, length) in ((self.file, _IN_THE_FILE), (self.index, _IN_THE_INDEX)):
            fcntl.fcntl(descriptor, _SET_LOCK or 0, _FLOCK.pack(kind, os.SEEK_SET, start, length))

    def close(self) -> None:
        os.close(self.file)
        os.close(self.index)


_lock = threading.Lock()
_by_index: dict[tuple[int, int], _Files] = {}  # by the device and inode of the log's index


class Presence:
    """Shows other processes that this one has a store open. It does nothing on a system without such locks.

    Make it once a connection to the store is open, and close it before the last connection is closed.
    """

    def __init__(self, path: Path) -> None:
        self._files: _Files | None = None
        if _SET_LOCK is None:
            return
        index_path = beside(path, "shm")
        with _lock:
            status = index_path.stat()
            key = (status.st_dev, status.st_ino)
            if key not in _by_index:
                _by_index[key] = _Files(index_path, os.open(path, os.O_RDONLY), os.open(index_path, os.O_RDONLY))
            _by_index[key].set_locks(fcntl.F_RDLCK)
            self._files = _by_index[key]
            self._files.users += 1

    def close(self) -> None:
        """Gives up the locks, if this was their last user. The descriptors stay open until `close_unused_files`."""
        with _lock:
            if self._files in _by_index.values() and self._files:
                self._files.users -= 1
                if not self._files.users:
                    self._files.set_locks(fcntl.F_UNLCK)
            self._files = None


def close_unused_files() -> None:
    """Closes the descriptors of the stores that nobody has open.

    Closing them any sooner would itself drop the POSIX locks of a connection in this process.
    """
    with _lock:
        for key, files in list(_by_index.items()):
            if not (files.users or files.index_path.exists()):
                _by_index.pop(key).close()


def _forget_all() -> None:
    """Closes a forked child's copies of the descriptors, which would keep its parent's locks alive."""
    global _lock
    _lock = threading.Lock()
    while _by_index:
        _by_index.popitem()[1].close()


os.register_at_fork(after_in_child=_forget_all)
