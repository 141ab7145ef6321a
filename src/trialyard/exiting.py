"""Ends the process at once, for a user who has asked twice."""

import os
import shutil
from pathlib import Path
from typing import NoReturn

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
