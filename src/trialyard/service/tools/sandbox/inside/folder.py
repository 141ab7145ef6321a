"""Reads and writes the task's files, whatever commands have made of the folder.

No command is running meanwhile, so what has been checked stays true. No link is followed, and only plain files are
opened. Paths have been checked by Trialyard, and are relative.
"""

import errno
import os
import stat

TASK = "task"
TEMPORARY = "tmp"
SHARED = "shm"
_UNFINISHED = "unfinished"


class Folder:
    """The task's folder, below the keeper's working folder. `owner` is the user and the group that commands run as."""

    def __init__(self, owner: tuple[int, int]) -> None:
        self._owner = owner
        self._set_aside = 0

    def mend(self) -> None:
        """Makes the folders that commands need, or lets them be entered again."""
        for name in (TASK, TEMPORARY, SHARED):
            self._force_folder(name)

    def read(self, path: str, most: int) -> bytes:
        """Returns a plain file of at most so many bytes, or raises OSError."""
        _check_parents(path)
        found = os.lstat(f"{TASK}/{path}")
        if not stat.S_ISREG(found.st_mode) or found.st_size > most:
            raise OSError(errno.EINVAL, "It is not a plain file, or is too large")
        with open(f"{TASK}/{path}", "rb") as file:
            return file.read(most)

    def write(self, path: str, content: bytes) -> None:
        """Writes a file as an agent may, or raises OSError and leaves the earlier file as it was."""
        _check_parents(path)
        for parent in _parents(path):
            if not _mode(parent):
                self._force_folder(parent)
        earlier = _mode(f"{TASK}/{path}")
        self._put(f"{TASK}/{path}", content, stat.S_IMODE(earlier) if stat.S_ISREG(earlier) else None)

    def room_for(self, files: dict[str, bytes]) -> tuple[int, int]:
        """Returns the most bytes and files of the disk that `add` takes."""
        page = os.sysconf("SC_PAGE_SIZE")
        size = sum(-(-len(content) // page) * page for content in files.values())
        return size, len(files) + len({parent for path in files for parent in _parents(path)})

    def add(self, files: dict[str, bytes]) -> None:
        """Writes files in place of whatever is in their way."""
        for path, content in files.items():
            for parent in _parents(path):
                self._force_folder(parent)
            if stat.S_ISDIR(_mode(f"{TASK}/{path}")):
                # Moving a folder out of sight cannot fail or take long, as removing it could.
                self._force_folder(f"{TASK}/{path}")
                self._set_aside += 1
                os.rename(f"{TASK}/{path}", f"aside-{self._set_aside}")
            self._put(f"{TASK}/{path}", content, None)

    def _force_folder(self, path: str) -> None:
        mode = _mode(path)
        if stat.S_ISDIR(mode):
            os.chmod(path, stat.S_IMODE(mode) | stat.S_IRWXU)
            return
        if mode:
            os.unlink(path)
        os.mkdir(path)
        os.chown(path, *self._owner)
        os.chmod(path, 0o755)  # its parent may have an access list that says otherwise

    def _put(self, path: str, content: bytes, mode: int | None) -> None:
        """Puts a new file at a path, so that no other name of an earlier file leads to the new content."""
        usual = 0o755 if content.startswith(b"#!") else 0o644
        try:
            with open(_UNFINISHED, "wb") as file:
                file.write(content)
            os.chown(_UNFINISHED, *self._owner)
            os.chmod(_UNFINISHED, usual if mode is None else mode)
            os.rename(_UNFINISHED, path)
        finally:
            if _mode(_UNFINISHED):
                os.unlink(_UNFINISHED)


def _parents(path: str) -> list[str]:
    """Returns the folders on the way to a file, the outermost first."""
    parts = path.split("/")
    return ["/".join([TASK, *parts[:count]]) for count in range(1, len(parts))]


def _check_parents(path: str) -> None:
    for parent in _parents(path):
        if _mode(parent) and not stat.S_ISDIR(_mode(parent)):
            raise OSError(errno.ENOTDIR, "Its path goes through a link or a file")


def _mode(path: str) -> int:
    """Returns the type and the permissions of what is at a path, or 0 if nothing is."""
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0
