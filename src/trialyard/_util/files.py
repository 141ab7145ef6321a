"""Reads a text file however its editor saved it, and writes a file that appears whole or not at all."""

import gzip
import io
import json
import os
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from trialyard._util.processes import unfinished_files
from trialyard.errors import InputError
from trialyard.limits import FILE_MIB, Limit

_GZIP = b"\x1f\x8b"  # the first bytes of a gzipped file


def read_text(path: Path, limit: Limit = FILE_MIB) -> str:
    """Returns a UTF-8 or UTF-16 file's text, with no byte-order mark and with a newline for any line end.

    Raises InputError if the file cannot be read or decoded, or is larger than `limit`, which is in MiB.
    """
    return decode_text(_read_bytes(path, limit), path)


def read_unpacked(path: Path, limit: Limit) -> bytes:
    """Returns a file's bytes, unpacked if it is gzipped. `limit` is in MiB, and holds for both forms."""
    data = _read_bytes(path, limit)
    if not data.startswith(_GZIP):
        return data
    largest = limit.value * 2**20
    try:
        with gzip.open(io.BytesIO(data)) as file:
            data = file.read(largest + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"is a damaged gzip file: {error}", file=str(path)) from None
    if len(data) > largest:
        raise InputError(f"is larger than {limit.name()} when it is unpacked", file=str(path))
    return data


def _read_bytes(path: Path, limit: Limit) -> bytes:
    largest = limit.value * 2**20
    try:
        with path.open("rb") as file:
            data = file.read(largest + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", file=str(path)) from None
    if len(data) > largest:
        raise InputError(f"is larger than {limit.name()}", file=str(path))
    return data


def decode_text(data: bytes, path: Path) -> str:
    """Returns the text in a file's bytes, as `read_text` does. `path` is what an error calls the file."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("this is not UTF-8 or UTF-16 text: save it as UTF-8", file=str(path), line=line) from None
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def whole_file(path: Path, *, mode: int = 0o666) -> Iterator[IO[bytes]]:
    """Yields a hidden file to write to, which takes the place of `path` if the block ends without an error.

    `mode` has the file's permissions, less those of the umask.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished_files.add(partial)
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file")
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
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
