"""Requests to the process that owns a running trial, from others on the same store.

An owner may have no port, so they pass as files in a folder beside the store. Each step is an atomic rename:
`NAME.request` becomes `NAME.taken`, and then `NAME.reply` with the answer in it.
"""

import contextlib
import uuid
from pathlib import Path

from trialyard.store.location import beside
from trialyard.whole_file import whole_file


class Inbox:
    def __init__(self, store: Path) -> None:
        self._folder = beside(store, "requests")

    def post(self, owner: str, request: bytes) -> Path:
        self._folder.mkdir(exist_ok=True)
        with whole_file(path := self._folder / f"{owner}-{uuid.uuid4().hex}.request") as file:
            file.write(request)
        return path

    def take(self, owner: str) -> dict[Path, bytes]:
        taken = {}
        for path in self._folder.glob(f"{owner}-*.request"):
            with contextlib.suppress(FileNotFoundError):  # it has been withdrawn
                taken[path] = path.rename(path.with_suffix(".taken")).read_bytes()
        return taken


def answer(request: Path, reply: bytes) -> None:
    (taken := request.with_suffix(".taken")).write_bytes(reply)
    taken.rename(request.with_suffix(".reply"))


def take_reply(request: Path) -> bytes | None:
    if not (path := request.with_suffix(".reply")).exists():
        return None
    reply = path.read_bytes()
    path.unlink()
    return reply


def withdraw(request: Path) -> bool:
    """False if its owner has taken it."""
    try:
        request.unlink()
    except FileNotFoundError:
        return False
    return True
