"""Ends processes: a child together with its parent, and this process at once. It also sets this one's limits.

`dying_with_parent` also runs this file as a script, with `python -I -S`, so it imports only the standard library.
"""

import ctypes
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_MOST_FILES = 65_536 if sys.platform == "linux" else 10_240  # macOS refuses more
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None

is_command_line = False
"""Whether this process is a `trialyard` command. A program that uses the library is never ended by `exit_now`."""
unfinished_files: set[Path] = set()
"""The files and folders that are half written. `exit_now` removes them, and runs no other clean-up."""


def exit_now(status: int) -> NoReturn:
    """Removes the unfinished files and ends this process, without waiting for threads or running exit handlers."""
    try:
        for path in list(unfinished_files):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    finally:
        os._exit(status)


def allow_many_files() -> None:
    """Raises this process's limit on open files as far as the system allows, since the usual 1,024 are soon taken."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _MOST_FILES if hard == resource.RLIM_INFINITY else min(hard, _MOST_FILES)
        if 0 <= soft < most:
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def how_it_ended(status: int) -> str:
    """Returns a child's return code in words, such as "was killed by SIGKILL"."""
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


def die_with_parent(number: signal.Signals = signal.SIGTERM) -> None:
    """Asks Linux to send this process a signal when its parent dies, even by `kill -9`. Elsewhere it does nothing."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, number)


def dying_with_parent(command: list[str]) -> list[str]:
    """Returns a command that calls `die_with_parent`, and then becomes the given command.

    A `preexec_fn` could do the same, but Python forks for that, and gRPC's fork handlers may then crash the parent.
    """
    return [sys.executable, "-I", "-S", __file__, *command]


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.argv[1], sys.argv[1:])
