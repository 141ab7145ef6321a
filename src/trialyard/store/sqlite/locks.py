"""Locks that end with their process, and that no reading of a file can drop.

They are `flock`s. A heartbeat could not tell a process that was stopped with Ctrl-Z from a dead one.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

_held: set["Lock"] = set()


class Lock:
    """A `flock` on a file or a folder, which is held until `close`."""

    def __init__(self, path: Path, kind: int, flags: int = 0) -> None:
        """Takes a lock of this kind, such as `fcntl.LOCK_EX`. `flags` go to `os.open`. Raises OSError."""
        self.path = path
        self._descriptor = os.open(path, os.O_RDONLY | flags, 0o666)
        _held.add(self)
        try:
            fcntl.flock(self._descriptor, kind)
        except BaseException:
            self.close()
            raise

    @property
    def is_in_place(self) -> bool:
        """Whether the locked file or folder still exists."""
        return os.fstat(self._descriptor).st_nlink > 0

    def close(self) -> None:
        if self in _held:
            _held.remove(self)
            os.close(self._descriptor)


def make_locked(path: Path, *, folder: bool = False) -> Lock:
    """Makes a file or a folder, and locks it to show that it is in use."""
    # Until it is locked, another process may take it for abandoned and remove it. It is then made again.
    while True:
        if folder:
            path.mkdir(exist_ok=True)
        try:
            lock = Lock(path, fcntl.LOCK_EX, 0 if folder else os.O_CREAT)
            if lock.is_in_place:
                return lock
            lock.close()
        except FileNotFoundError:
            if not folder:  # a file is made as it is opened, so its parent is missing
                raise


@contextlib.contextmanager
def if_free(path: Path, kind: int = fcntl.LOCK_SH) -> Iterator[bool]:
    """Yields whether a lock of this kind can be taken on a path at once. If so, it is held until the block ends.

    A path that does not exist counts as free, and nothing is then held.
    """
    with contextlib.ExitStack() as stack:
        is_free = True
        try:
            stack.enter_context(contextlib.closing(Lock(path, kind | fcntl.LOCK_NB)))
        except BlockingIOError:
            is_free = False
        except FileNotFoundError:
            pass  # what is not there is not locked
        yield is_free


def _close_all() -> None:
    """Closes a forked child's copies, which would keep its parent's locks after the parent has died."""
    for lock in list(_held):
        lock.close()


os.register_at_fork(after_in_child=_close_all)
