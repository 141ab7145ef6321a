"""Writes a file that appears whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trialyard.errors import InputError
from trialyard.exiting import unfinished_files


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished_files.add(partial)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        unfinished_files.discard(partial)
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)
