"""Runs a command, and leaves none of its processes behind: not when it ends, and not when its starter dies.

`reaped` runs this file as a script, with `python -I -S`, so it imports only the standard library.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def reaped(command: list[str], lifeline: int) -> list[str]:
    """Returns a command that runs the given one until that ends, or until the pipe `lifeline` is written or closed."""
    return [sys.executable, "-I", "-S", __file__, str(lifeline), *command]


def adopt_orphans() -> None:
    """Makes this process the parent of any descendant whose own parent ends, on Linux, so that `kill_all` finds it."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def _main(lifeline: int, command: list[str]) -> None:
    adopt_orphans()
    os.set_inheritable(lifeline, False)
    signals, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    first = os.posix_spawn(command[0], command, os.environ, setpgroup=0, setsigdef=[signal.SIGPIPE, signal.SIGXFSZ])
    status = None
    poll = select.poll()  # `select` takes no descriptor above 1023
    poll.register(lifeline, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while status is None and lifeline not in dict(poll.poll()):
        if set(os.read(signals, 1024)) != {signal.SIGCHLD}:
            break
        status = _reap(first)
    kill_all(first)
    code = -signal.SIGKILL if status is None else os.waitstatus_to_exitcode(status)
    os._exit(code if code >= 0 else 128 - code)


def _reap(first: int) -> int | None:
    """Collects the children that have ended. Returns the status of the first child if it is among them."""
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid in (0, first):
            return status if pid else None


def kill_all(first: int) -> None:
    """Kills the process group of the first child, and then every child of this process, until none is left."""
    with contextlib.suppress(ProcessLookupError, PermissionError):  # the group is empty, or has only zombies
        os.killpg(first, signal.SIGKILL)
    with contextlib.suppress(ChildProcessError):  # no child is left
        while True:
            os.waitpid(-1, os.WNOHANG)
            for pid in _children():
                os.kill(pid, signal.SIGKILL)
            os.wait()


def _children() -> list[int]:
    """Returns the ids of this process's children on Linux. Elsewhere there is only the first."""
    if sys.platform != "linux":
        return []
    found = []
    for name in os.listdir("/proc"):
        with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as file:  # it has ended, or is no process
            if name.isdigit() and int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


if __name__ == "__main__":
    _main(int(sys.argv[1]), sys.argv[2:])
