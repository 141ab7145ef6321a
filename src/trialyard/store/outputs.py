"""Keeps a command's output from being written over a store, or over any of the files that belong to one.

Any SQLite file counts as a store: one that was killed early says what it is only in its log.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trialyard._util.files import whole_file
from trialyard.errors import InputError
from trialyard.store.location import default_store
from trialyard.store.sqlite.database import is_database

_BESIDE = re.compile(r"(.+)-(wal|shm|journal|checkpoint|reserve|weights|models|samples|alive-[0-9a-f]+)")
_LOG = re.compile(r".+-wal(\.[0-9a-f]{8})?")


def check_output(path: str | os.PathLike[str]) -> None:
    """Raises InputError if writing to this path would harm a store, whichever one that is."""
    real = Path(path).resolve()
    if _is_store(real):
        raise InputError(
            f"{path} is a store or another SQLite database, and nothing is written over one: choose another name"
        )
    for candidate in (real, real.parent):  # the parent may be a store's folder of weights
        if match := _BESIDE.fullmatch(candidate.name):
            store = candidate.with_name(match[1])
            if _is_store(store):
                raise InputError(f"{path} belongs to the store {store}: choose another name")
    if _LOG.fullmatch(real.name) and real.is_file():
        raise InputError(f"{path} may be the log of a store that was moved: choose another name")


@contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    """Opens a file that a user has named for writing, unless that would harm a store.

    The file appears whole or not at all.
    """
    check_output(path)
    with whole_file(path) as file:
        yield file
        check_output(path)  # a store may have been made there meanwhile


def _is_store(path: Path) -> bool:
    # The default store counts even if it is too damaged to be known, since it may yet be rescued.
    return path.is_file() and (path == default_store().resolve() or is_database(path))
