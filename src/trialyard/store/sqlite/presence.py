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
_FLOCK = struct.Struct("hhqqi4x")  # struct flock: type, whence, start, length and pid
_SET_LOCK: int | None = getattr(fcntl, "F_OFD_SETLK", None)


@dataclass(eq=False)
class _Files:
    index_path: Path
    file: int
    index: int
    users: int = 0

    def set_locks(self, kind: int) -> None:
        for descriptor, (start, length) in ((self.file, _IN_THE_FILE), (self.index, _IN_THE_INDEX)):
            fcntl.fcntl(descriptor, _SET_LOCK or 0, _FLOCK.pack(kind, os.SEEK_SET, start, length, 0))

    def close(self) -> None:
        os.close(self.file)
        os.close(self.index)


_lock = threading.Lock()
_by_index: dict[tuple[int, int], _Files] = {}  # by the device and inode of the log's index


class Presence:
    """Is made once a connection to the store is open, and closed before the last of them is."""

    def __init__(self, path: Path) -> None:
        self._files: _Files | None = None
        if _SET_LOCK is None:
            return
        index_path = beside(path, "shm")
        with _lock:
            found = index_path.stat()
            if (key := (found.st_dev, found.st_ino)) not in _by_index:
                _by_index[key] = _Files(index_path, os.open(path, os.O_RDONLY), os.open(index_path, os.O_RDONLY))
            _by_index[key].set_locks(fcntl.F_RDLCK)
            self._files = _by_index[key]
            self._files.users += 1

    def close(self) -> None:
        with _lock:
            if self._files in _by_index.values() and self._files:
                self._files.users -= 1
                if not self._files.users:
                    self._files.set_locks(fcntl.F_UNLCK)
            self._files = None


def close_unused_files() -> None:
    """Closes the descriptors of the stores that nobody has open. Any sooner, that would itself drop someone's locks."""
    with _lock:
        for key, files in list(_by_index.items()):
            if not (files.users or files.index_path.exists()):
                _by_index.pop(key).close()


def _forget_all() -> None:
    global _lock
    _lock = threading.Lock()
    while _by_index:
        _by_index.popitem()[1].close()


os.register_at_fork(after_in_child=_forget_all)
