"""Keeps the bytes of weights as blobs: files in a folder beside the store, each named by its hash."""

import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from trialyard import pb
from trialyard.errors import StoreError
from trialyard.store.base import Upload
from trialyard.store.location import beside
from trialyard.store.sqlite.disk import SPARE_BYTES, SYNC_BYTES, sync
from trialyard.store.sqlite.locks import Lock, if_free, make_locked
from trialyard.weights import damaged

MISSING = "their file is missing"
_PARTIAL = "partial-"


def blobs_folder(store: Path) -> Path:
    """Returns the folder `STORE-weights`, which holds a store's blobs."""
    return beside(store, "weights")


class Blobs:
    """The blobs of one store. Their folder does not exist until the first upload makes it."""

    def __init__(self, store: Path) -> None:
        self.folder = blobs_folder(store)

    def has(self, sha256: str) -> bool:
        return (self.folder / sha256).exists()

    def hashes(self) -> set[str]:
        with _explained(self.folder):
            return {path.name for path in self.folder.glob("[0-9a-f]" * 64)}

    def open(self, version: pb.WeightsVersion) -> IO[bytes]:
        """Opens a version's blob for reading. Raises StoreError if it is missing."""
        with _explained(self.folder), suppress(FileNotFoundError):
            return (self.folder / version.sha256).open("rb")
        raise damaged(version, MISSING)

    def remove(self, hashes: Iterable[str]) -> bool:
        """Removes these blobs, and returns True, unless a backup is reading the folder."""
        with _explained(self.folder), if_free(self.folder, fcntl.LOCK_EX) as is_free:
            if is_free:
                for sha256 in hashes:
                    (self.folder / sha256).unlink(missing_ok=True)
            return is_free

    def keep_all(self) -> Lock | None:
        """Keeps every blob from being removed, until the lock is closed. Returns None if there is no folder."""
        with _explained(self.folder), suppress(FileNotFoundError):
            return Lock(self.folder, fcntl.LOCK_SH)
        return None

    def remove_abandoned_uploads(self) -> None:
        """Removes the partial files that no living process has locked."""
        with _explained(self.folder):
            for path in self.folder.glob(f"{_PARTIAL}*"):
                with if_free(path) as is_free:
                    if is_free:
                        path.unlink(missing_ok=True)


class BlobUpload(Upload):
    """A file that is being written. Its lock tells other processes that it is not abandoned."""

    def __init__(
        self, folder: Path, index: Callable[["BlobUpload", str, Mapping[str, str]], pb.WeightsVersion]
    ) -> None:
        """Makes and locks a partial file in the folder.

        `index` is called to publish it. That adds the version to the store, and calls `put_in_place` in its
        transaction.
        """
        self._index = index
        self._path = folder / f"{_PARTIAL}{uuid.uuid4().hex}"
        with _explained(folder):
            folder.mkdir(exist_ok=True)
            self._lock = make_locked(self._path)
            self._file = self._path.open("wb")
        self._digest = hashlib.sha256()
        self._synced = 0
        self.size = 0

    @property
    def sha256(self) -> str:
        return self._digest.hexdigest()

    def add(self, data: bytes) -> None:
        folder = self._path.parent
        with _explained(folder):
            if shutil.disk_usage(folder).free < len(data) + SPARE_BYTES:
                raise StoreError(f"the disk of {folder} is too full: delete some weights, or other files")
            self._digest.update(data)
            self.size += self._file.write(data)
            if self.size - self._synced >= SYNC_BYTES:
                self._sync()

    def publish(self, name: str, properties: Mapping[str, str]) -> pb.WeightsVersion:
        with _explained(self._path.parent):
            self._sync()
            return self._index(self, name, properties)

    def put_in_place(self) -> None:
        """Renames the partial file to its hash, which makes it a blob."""
        self._path.replace(self._path.with_name(self.sha256))  # also over an equal one, which may be damaged
        sync(self._path.parent)

    def close(self) -> None:
        with suppress(OSError):  # what it could not write is about to be removed
            self._file.close()
        self._path.unlink(missing_ok=True)
        self._lock.close()

    def _sync(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._synced = self.size


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    """Turns an OSError from the block into a StoreError that names the folder."""
    try:
        yield
    except OSError as error:
        raise StoreError(f"the weights in {folder} failed: {error}") from None
