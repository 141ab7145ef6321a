"""Reads and writes the task's files, whatever commands have made of the folder.

A program may be changing the folder meanwhile, so a name is looked up only in a folder that is open already. No link is
followed, and only plain files are read. Whatever such a program does, the worst that comes of it is an OSError. Paths
have been checked by Trialyard, and are relative.
"""

import errno
import os
import stat

TASK = "task"
TEMPORARY = "tmp"
SHARED = "shm"
_UNFINISHED = "unfinished"
_FOLDER_ONLY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_WITHOUT_WAITING = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK  # neither for a FIFO nor for a lease

# What to do about a folder that is not there.
_FAIL = 0
_MAKE = 1
_FORCE = 2  # even if something else is in its way


class Folder:
    """The task's folder, below the keeper's working folder. `owner` is the user and the group that commands run as."""

    def __init__(self, owner: tuple[int, int]) -> None:
        self._owner = owner
        self._set_aside = 0
        self._links: dict[str, str] = {}
        self._made_for_links: list[str] = []

    def mend(self) -> None:
        """Makes the folders that commands need, or lets them be entered again."""
        for name in (TASK, TEMPORARY, SHARED):
            os.close(self._open_folder(None, name, _FORCE))

    def read(self, path: str, most: int) -> bytes:
        """Returns a plain file of at most so many bytes, or raises OSError."""
        with self._entry(f"{TASK}/{path}", _FAIL) as entry:
            if stat.S_ISREG(entry.mode()):
                with open(entry.name, "rb", opener=entry.open_for_reading) as file:
                    found = os.fstat(file.fileno())
                    if stat.S_ISREG(found.st_mode) and found.st_size <= most:
                        return file.read(found.st_size)
        raise OSError(errno.EINVAL, "It is not a plain file, or is too large")

    def write(self, path: str, content: bytes) -> None:
        """Writes a file as an agent may, or raises OSError and leaves the earlier file as it was."""
        with self._entry(f"{TASK}/{path}", _MAKE) as entry:
            earlier = entry.mode()
            self._put(entry, content, stat.S_IMODE(earlier) if stat.S_ISREG(earlier) else None)

    def room_for(self, files: dict[str, bytes]) -> tuple[int, int]:
        """Returns the most bytes and files of the disk that `add` takes."""
        page = os.sysconf("SC_PAGE_SIZE")
        size = sum(-(-len(content) // page) * page for content in files.values())
        return size, len(files) + len({parent for path in files for parent in _parents(path)})

    def add(self, files: dict[str, bytes]) -> None:
        """Writes files in place of whatever is in their way. Only a running program can make that fail."""
        for path, content in files.items():
            with self._entry(f"{TASK}/{path}", _FORCE) as entry:
                if stat.S_ISDIR(entry.mode()):
                    # Moving a folder out of sight cannot fail or take long, as removing it could.
                    os.close(self._open_folder(entry.folder, entry.name, _FORCE))
                    self._set_aside += 1
                    os.rename(entry.name, f"aside-{self._set_aside}", src_dir_fd=entry.folder)
                self._put(entry, content, None)

    def link(self, path: str, target: str) -> None:
        """Makes a link at a path from the keeper's working folder, or raises OSError if something else is there."""
        self._made_for_links += [parent for parent in _parents(path) if not os.path.lexists(parent)]
        with self._entry(path, _MAKE) as entry:
            if not entry.is_link_to(target):  # an earlier program of the same seat may have it still
                os.symlink(target, entry.name, dir_fd=entry.folder)
                os.chown(entry.name, *self._owner, dir_fd=entry.folder, follow_symlinks=False)
        self._links[path] = target

    def remove_links(self) -> None:
        """Removes the links and the folders that were made for them, except those that have been put to other use."""
        for path in [*self._links, *reversed(self._made_for_links)]:
            try:
                with self._entry(path, _FAIL) as entry:
                    if path not in self._links:
                        os.rmdir(entry.name, dir_fd=entry.folder)
                    elif entry.is_link_to(self._links[path]):
                        os.unlink(entry.name, dir_fd=entry.folder)
            except OSError:  # it is gone, or holds the agent's work
                continue

    def _entry(self, path: str, if_missing: int) -> "_Entry":
        """Opens the folders on the way to a path, one from the other."""
        *parents, name = path.split("/")
        folder = os.open(".", _FOLDER_ONLY)
        for parent in parents:
            outer = folder
            try:
                folder = self._open_folder(outer, parent, if_missing)
            finally:
                os.close(outer)
        return _Entry(folder, name)

    def _open_folder(self, outer: int | None, name: str, if_missing: int) -> int:
        mode = _mode(outer, name)
        is_new = not stat.S_ISDIR(mode)
        if is_new and mode and if_missing != _FORCE:
            raise OSError(errno.ENOTDIR, "Its path goes through a link or a file")
        if is_new and mode:
            os.unlink(name, dir_fd=outer)
        if is_new and if_missing != _FAIL:
            os.mkdir(name, dir_fd=outer)
        try:
            folder = os.open(name, _FOLDER_ONLY, dir_fd=outer)
        except PermissionError:  # only with no sandbox, where a link leads nowhere that the agent could not go itself
            if if_missing != _FORCE:
                raise
            os.chmod(name, stat.S_IMODE(mode) | stat.S_IRWXU, dir_fd=outer)
            folder = os.open(name, _FOLDER_ONLY, dir_fd=outer)
        if is_new:
            os.fchown(folder, *self._owner)
            os.fchmod(folder, 0o755)  # its parent may have an access list that says otherwise
        elif if_missing == _FORCE and mode & stat.S_IRWXU != stat.S_IRWXU:
            os.fchmod(folder, stat.S_IMODE(mode) | stat.S_IRWXU)
        return folder

    def _put(self, entry: "_Entry", content: bytes, mode: int | None) -> None:
        """Puts a new file at a path, so that no other name of an earlier file leads to the new content."""
        usual = 0o755 if content.startswith(b"#!") else 0o644
        try:
            with open(_UNFINISHED, "wb") as file:
                file.write(content)
            os.chown(_UNFINISHED, *self._owner)
            os.chmod(_UNFINISHED, usual if mode is None else mode)
            os.rename(_UNFINISHED, entry.name, dst_dir_fd=entry.folder)
        finally:
            if _mode(None, _UNFINISHED):
                os.unlink(_UNFINISHED)


class _Entry:
    """A name in an open folder, which `with` closes."""

    def __init__(self, folder: int, name: str) -> None:
        self.folder = folder
        self.name = name

    def __enter__(self) -> "_Entry":
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.folder)

    def mode(self) -> int:
        return _mode(self.folder, self.name)

    def is_link_to(self, target: str) -> bool:
        return stat.S_ISLNK(self.mode()) and os.readlink(self.name, dir_fd=self.folder) == target

    def open_for_reading(self, *_: object) -> int:
        return os.open(self.name, _WITHOUT_WAITING, dir_fd=self.folder)


def _parents(path: str) -> list[str]:
    """Returns the folders on the way to a file, the outermost first."""
    parts = path.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _mode(folder: int | None, name: str) -> int:
    """Returns the type and the permissions of what has a name in a folder, or 0 if nothing has."""
    try:
        return os.lstat(name, dir_fd=folder).st_mode
    except FileNotFoundError:
        return 0
