"""Checks the paths and the contents of a sandbox's files."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from trialyard.errors import InputError, brief
from trialyard.service.tools.sandbox.inside.protocol import FOLDER

_LONGEST_NAME = 255
_LONGEST_PATH = 1000


def checked_path(path: object) -> str:
    """Returns a file's path from the sandbox's folder, or raises InputError if it does not stay in there."""
    if not (isinstance(path, str) and path.isprintable()):
        raise InputError(f"a file's path is printable text, not {brief(path)}")
    pure = PurePosixPath(path.removeprefix(f"{FOLDER}/"))
    if pure.is_absolute() or ".." in pure.parts or not pure.parts or path.endswith("/"):
        raise InputError(f"{brief(path)} is not the path of a file within the sandbox's folder")
    if len(path.encode()) > _LONGEST_PATH or any(len(part.encode()) > _LONGEST_NAME for part in pure.parts):
        raise InputError(f"the path {brief(path)} is too long")
    return str(pure)


def checked_files(files: object) -> dict[str, bytes]:
    """Returns the content of each file by its checked path, or raises InputError."""
    if not isinstance(files, Mapping):
        raise InputError(f"files are a mapping of each path to its content, not {brief(files)}")
    checked: dict[str, bytes] = {}
    for written, content in files.items():
        path = checked_path(written)
        if path in checked:
            raise InputError(f"the file '{path}' is given twice")
        if not isinstance(content, str | bytes):
            raise InputError(f"the content of '{path}' is text or bytes, not {brief(content)}")
        checked[path] = as_bytes(content)
    for path in checked:
        for parent in map(str, PurePosixPath(path).parents):
            if parent in checked:
                raise InputError(f"'{parent}' cannot be both a file and the folder of '{path}'")
    return checked


def as_bytes(content: str | bytes) -> bytes:
    """Returns text as UTF-8. A model can write half of a surrogate pair, which must not be the game's failure."""
    return content.encode(errors="surrogatepass") if isinstance(content, str) else bytes(content)
