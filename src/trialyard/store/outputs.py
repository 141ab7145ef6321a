"""Keeps a command's output from being written over a store, or over any of the files that belong to one."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trialyard.errors import InputError
from trialyard.store.location import store_path
from trialyard.store.sqlite.schema import is_ours
from trialyard.whole_file import whole_file

_BESIDE = re.compile(r"(.+)-(wal|shm|journal|checkpoint|reserve|weights|models|samples|alive-[0-9a-f]+)")


def check_output(path: str | os.PathLike[str]) -> None:
    """Raises InputError if writing to this path would harm a store, whichever one that is."""
    real = Path(path).resolve()
    if _is_store(real):
        raise InputError(f"{path} is a store itself, and nothing is written over one: choose another name")
    for one in (real, real.parent):
        if (found := _BESIDE.fullmatch(one.name)) and _is_store(store := one.with_name(found[1])):
            raise InputError(f"{path} belongs to the store {store}: choose another name")


@contextmanager
def output_file(path: Path) -> Iterator[IO[bytes]]:
    """Writes a file that a user has named. It appears whole or not at all."""
    check_output(path)
    with whole_file(path) as file:
        yield file
        check_output(path)  # a store may have been made there meanwhile


def _is_store(path: Path) -> bool:
    # The default store counts even if it is too damaged to be known, since it may yet be rescued.
    return path.is_file() and (path == store_path(None).resolve() or is_ours(path))
