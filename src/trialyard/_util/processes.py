"""Ends processes: a child together with its parent, and this process at once."""

import ctypes
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def die_with_parent(number: signal.Signals = signal.SIGTERM) -> None:
    """On Linux, even after `kill -9` of the parent."""
    if _prctl:
        _prctl(_PR_SET_PDEATHSIG, number)


def dying_with_parent(command: list[str]) -> list[str]:
    """In place of a `preexec_fn`, for which Python forks: gRPC's fork handlers may then crash the parent."""
    return [sys.executable, "-I", "-S", __file__, *command]


def how_it_ended(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"


is_command_line = False
"""Only a process of our own may be ended like this, and never a program that uses the library."""
unfinished_files: set[Path] = set()
"""Removed by `exit_now`, which runs no other clean-up."""


def exit_now(status: int) -> NoReturn:
    try:
        for path in list(unfinished_files):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
    finally:
        os._exit(status)


if __name__ == "__main__":
    die_with_parent()
    os.execv(sys.argv[1], sys.argv[1:])
