"""Reads a text file however its editor saved it, and writes a file that appears whole or not at all."""

import codecs
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trialyard._util.processes import unfinished_files
from trialyard.errors import InputError
from trialyard.limits import FILE_MIB, Limit

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_text(path: Path, limit: Limit = FILE_MIB) -> str:
    largest = limit.value * 2**20
    try:
        with path.open("rb") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=str(path)) from None
    if len(data) > largest:
        raise InputError(f"is larger than {limit.name()}", file=str(path))
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("this is not UTF-8 or UTF-16 text: save it as UTF-8", file=str(path), line=line) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    # These files begin with ASCII, so a zero byte gives UTF-16 away.
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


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
