"""Prepares the place where commands run: namespaces of their own, or only a folder if the user wants no sandbox.

Either way the keeper's working folder is one that commands do not see, and that holds the folders of `folder.py`.
A program's keeper is given that folder, as `shared`, by the keeper of its sandbox.
"""

import os
import resource
import sys
import time

from trialyard.service.tools.sandbox.inside import protocol, system
from trialyard.service.tools.sandbox.inside.folder import SHARED, TASK, TEMPORARY, Folder
from trialyard.service.tools.sandbox.inside.memory import uses_more_than

_NOBODY = 65534
_AGENT = 1000  # the user and the group that a command sees itself as
_BYTES_FOR_EACH_FILE = 4096
_USERS = f"agent:x:{_AGENT}:{_AGENT}::/tmp:/bin/bash\nnobody:x:{_NOBODY}:{_NOBODY}::/:/bin/false\n"
_GROUPS = f"agent:x:{_AGENT}:\nnogroup:x:{_NOBODY}:\n"
_HOSTS = "127.0.0.1 localhost sandbox\n::1 localhost\n"
# This makes `python` a virtual environment, so that it lacks the packages which the system's own programs need.
_VENV = f"home = {os.path.dirname(sys.executable)}\ninclude-system-site-packages = false\n"
_TRIES_TO_REMOVE = 100


class Confined:
    """The inside of bubblewrap, where the keeper is the first process and may mount.

    Each command gets further namespaces, in which it can neither see the keeper nor regain its rights.
    """

    def __init__(self, limits: dict[str, int], shared: int | None, *, is_root: bool) -> None:
        self._limits = limits
        self._is_root = is_root
        # The kernel does not count the processes of the real root.
        self.owner = (_NOBODY, _NOBODY) if is_root else (0, 0)
        self._own_pids = os.open("/proc/self/ns/pid", os.O_RDONLY)
        self._bytes = limits[protocol.DISK]
        self._files = self._bytes // _BYTES_FOR_EACH_FILE
        for path, text in zip(protocol.MADE_UP, (_USERS, _GROUPS, _HOSTS, _VENV), strict=True):
            system.write(path, text)
        if shared is None:  # older versions of bubblewrap cannot limit a tmpfs, and none can limit its number of files
            system.mount("tmpfs", protocol.FOLDER, system.NO_SETUID_OR_DEVICES, self._disk_options())
        else:
            system.attach_mount(shared, protocol.FOLDER)
        os.chdir(protocol.FOLDER)
        Folder(self.owner).mend()
        for name in os.listdir("/tmp"):  # Python may be installed there, or a program's own files
            _show(f"/tmp/{name}", f"{TEMPORARY}/{name}")
        for name, target in {TEMPORARY: "/tmp", SHARED: "/dev/shm", TASK: protocol.FOLDER}.items():
            system.mount(name, target, system.BIND | system.RECURSIVE)
        for unlimited in ("/", "/dev"):
            system.mount("", unlimited, system.REMOUNT | system.BIND | system.READ_ONLY | system.NO_SETUID_OR_DEVICES)

    def _disk_options(self) -> str:
        return f"size={self._bytes},nr_inodes={self._files}"

    def make_room(self, size: int, files: int) -> None:
        """Raises the disk's limits by so many bytes and files."""
        self._bytes += size
        self._files += files
        system.mount("", ".", system.REMOUNT | system.NO_SETUID_OR_DEVICES, self._disk_options())

    def share(self) -> int:
        """Returns a descriptor with which another keeper can have the same folders, and so the same disk."""
        return system.copy_mount()

    def lend(self, stream: int) -> None:
        """Lets a command open its stream by a name such as /dev/stdout, if that is a pipe with no other name."""
        if self._is_root and os.readlink(f"/proc/self/fd/{stream}").startswith("pipe:"):
            os.fchown(stream, *self.owner)

    def fork(self) -> int:
        """Forks the first process of a new process namespace."""
        system.call("unshare", system.NEW_PIDS)
        pid = os.fork()
        if pid:
            system.call("setns", self._own_pids, system.NEW_PIDS)
        return pid

    def enter(self) -> None:
        """Confines the forked process, which then becomes the command."""
        system.call("unshare", system.NEW_MOUNTS | system.NEW_IPC)
        system.mount("proc", "/proc", system.NO_SETUID_OR_DEVICES | system.NO_EXECUTION)
        if os.path.exists("/proc/keys"):  # it names the user's keys
            system.mount(os.devnull, "/proc/keys", system.BIND)
        system.write("/proc/self/oom_score_adj", "1000")  # a machine that is out of memory ends commands first
        if self._is_root:
            system.become(*self.owner)
        # The kernel counts processes for each user namespace. In a further one, a command could mount its own tmpfs.
        system.call("unshare", system.NEW_USERS)
        system.write("/proc/self/setgroups", "deny")
        system.write("/proc/self/uid_map", f"{_AGENT} {self.owner[0]} 1")
        system.write("/proc/self/gid_map", f"{_AGENT} {self.owner[1]} 1")
        system.write("/proc/sys/user/max_user_namespaces", "0")
        if os.access("/proc/sys/kernel/panic", os.W_OK):
            raise OSError("it would be the machine's root, since this user namespace has no other user")
        _lower(resource.RLIMIT_NPROC, self._limits["processes"] + 1)  # one is the outer shell
        _lower(resource.RLIMIT_NOFILE, 1024)
        _lower(resource.RLIMIT_MSGQUEUE, 0)
        _lower(resource.RLIMIT_CORE, 1)  # unlike 0, this also keeps dumps from the machine's crash reporter
        os.nice(5)  # so that busy commands do not hold up the keeper's checks
        os.chdir(protocol.FOLDER)

    def is_out_of_memory(self) -> bool:
        """Returns whether the command is over its limit."""
        return uses_more_than(self._limits[protocol.MEMORY])

    def end_all(self, pid: int, *, is_reaped: bool) -> None:
        """Ends a command's processes. The first of a namespace can be reaped only when all the others are gone."""
        if not is_reaped:
            os.kill(pid, system.KILL)
            os.waitpid(pid, 0)

    def close(self) -> None:
        """Does nothing, since the kernel frees the folder with the keeper's namespaces."""


class Unconfined:
    """A temporary folder on the user's machine."""

    def __init__(self, shared: int | None) -> None:
        import tempfile

        from trialyard._util.reaper import adopt_orphans

        adopt_orphans()
        self.owner = (os.getuid(), os.getgid())
        self._root = None
        if shared is None:
            self._root = tempfile.TemporaryDirectory(prefix="trialyard-")
            os.chdir(self._root.name)
        else:
            os.fchdir(shared)
        os.environ.update(dict.fromkeys(("HOME", "TMPDIR"), os.path.abspath(TEMPORARY)))

    def make_room(self, size: int, files: int) -> None:
        """Does nothing, since the folder has no limit."""

    def share(self) -> int:
        """Returns a descriptor with which another keeper can have the same folders."""
        return os.open(".", os.O_RDONLY)

    def lend(self, stream: int) -> None:
        """Does nothing, since commands run as the user."""

    def fork(self) -> int:
        """Forks the command's first process."""
        return os.fork()

    def enter(self) -> None:
        """Moves the forked process to the task's folder."""
        os.chdir(TASK)

    def is_out_of_memory(self) -> bool:
        """Returns False, since there is no limit."""
        return False

    def end_all(self, pid: int, *, is_reaped: bool) -> None:
        """Ends a command's process group, and on Linux the processes that have left it."""
        from trialyard._util.reaper import kill_all

        kill_all(pid)

    def close(self) -> None:
        """Removes the folder, if it is this keeper's own."""
        for tries_left in reversed(range(_TRIES_TO_REMOVE)):
            try:
                if self._root:
                    self._root.cleanup()
                return
            except OSError:  # if Trialyard was killed, a program may write here for a moment longer
                if not tries_left:
                    raise
                time.sleep(0.01)


Place = Confined | Unconfined


def _show(source: str, target: str) -> None:
    """Shows a folder, a file or a link at another path. An earlier keeper of these folders may have prepared that."""
    if os.path.islink(source):
        if not os.path.lexists(target):
            os.symlink(os.readlink(source), target)
        return
    if not os.path.lexists(target):
        (os.mkdir if os.path.isdir(source) else os.mknod)(target)
    if os.path.islink(target):
        raise OSError(f"a link is in the way of {source}")
    system.mount(source, target, system.BIND | system.RECURSIVE)


def _lower(kind: int, most: int) -> None:
    """Sets a limit for good, or keeps the user's own if that is lower."""
    hard = resource.getrlimit(kind)[1]
    value = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (value, value))
