"""Keeps the index of published weights, and refuses to delete a version that is in use."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from typing import IO, Any

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import InputError, NotFoundError, choose_from
from trialyard.store.base import PAGE, Upload, WantedVersion, WeightsStore
from trialyard.store.sqlite.blobs import MISSING, Blobs, BlobUpload
from trialyard.store.sqlite.database import Database, log
from trialyard.store.sqlite.holds import Holds
from trialyard.store.sqlite.owners import Owners
from trialyard.store.sqlite.transactions import Transactions
from trialyard.weights import damaged, in_ranges, reference_to

_LARGEST_NUMBER = 2**62  # a larger version number is cut down to this, since SQLite's integers could not hold it
_MOST_NAMED = 5


class SqliteWeights(WeightsStore):
    """Keeps each version as a row of the table `weights`, and its bytes as a blob beside the store."""

    def __init__(self, reading: Database, transactions: Transactions, owners: Owners, holds: Holds) -> None:
        self._holds = holds
        self._reading = reading
        self._transactions = transactions
        self._writing = transactions.database
        self._owners = owners
        self._blobs = Blobs(reading.path)

    def begin_upload(self) -> Upload:
        self._transactions.check_can_add()
        return BlobUpload(self._blobs.folder, self._add)

    def find(self, name: str, version: int) -> pb.WeightsVersion:
        return _find(self._reading, WantedVersion(name, version))

    def numbers(self, name: str) -> list[int]:
        return _numbers(self._reading, name)

    def page(self, name: str, after: tuple[str, int]) -> list[pb.WeightsVersion]:
        place = max((after[0], min(after[1], _LARGEST_NUMBER)), (name, 0))
        query = "SELECT * FROM weights WHERE (name, version) > (?, ?) AND ? IN ('', name) ORDER BY 1, 2 LIMIT ?"
        return list(map(read_version, self._reading.read(query, *place, name, PAGE)))

    def open(self, version: pb.WeightsVersion) -> IO[bytes]:
        return self._blobs.open(version)

    def hold(self, hold_id: str, wanted: Sequence[WantedVersion]) -> list[pb.WeightsVersion]:
        self._owners.register()
        with self._transactions.adding():
            versions = [_find(self._writing, request) for request in wanted]
            for version in versions:
                if not self._blobs.has(version.sha256):
                    raise damaged(version, MISSING)
            self._holds.add(hold_id, map(reference_to, versions))
        return versions

    def delete(self, name: str, numbers: Collection[int]) -> None:
        with self._transactions.adding():
            # The number 0 must not mean the latest here, so it is replaced by one that no version has.
            doomed = [_find(self._writing, WantedVersion(name, number or _LARGEST_NUMBER)) for number in numbers]
            in_use = self._in_use()
            for version in doomed:
                if why := in_use.get(reference_to(version)):
                    raise InputError(f"{reference_to(version)} {why}")
                self._writing.query("DELETE FROM weights WHERE name = ? AND version = ?", [name, version.version])
                self._writing.query("INSERT OR IGNORE INTO deleted_blobs VALUES (?)", [version.sha256])
        self._remove_deleted_blobs()

    def describe(self, name: str, properties: Mapping[str, str] | None) -> None:
        statement = """INSERT INTO weights_names (name, properties) VALUES (?, ?)
            ON CONFLICT (name) DO UPDATE SET properties = excluded.properties"""
        with self._transactions.adding():
            self._writing.query(statement, [name, None if properties is None else json.dumps(dict(properties))])

    def names(self) -> dict[str, dict[str, str]]:
        query = """SELECT name, properties FROM weights_names
            WHERE properties NOT NULL OR name IN (SELECT name FROM weights) ORDER BY name"""
        return {name: json.loads(properties or "{}") for name, properties in self._reading.read(query)}

    def tidy(self) -> None:
        """Finishes what a killed process left undone."""
        self._blobs.remove_abandoned_uploads()
        if self._reading.read("SELECT 1 FROM deleted_blobs"):
            self._remove_deleted_blobs()

    def warn_of_missing_blobs(self) -> None:
        """Logs a warning if any version's file is missing, as when the store was moved alone."""
        query = "SELECT sha256, name || '@' || version FROM weights ORDER BY name, version"
        listed = self._reading.read(query)
        if not listed:
            return
        present = self._blobs.hashes()
        lacking = {row for row in listed if row[0] not in present}
        if not lacking:
            return
        # The versions are read again, since another process may have deleted some meanwhile.
        missing = [row[1] for row in self._reading.read(query) if row in lacking]
        if missing:
            more = f" and {len(missing) - _MOST_NAMED:,} more" if len(missing) > _MOST_NAMED else ""
            log.warning(
                "The files of the weights %s%s are missing from %s. If the store was copied or moved, bring that "
                "folder along. Or delete those versions",
                ", ".join(missing[:_MOST_NAMED]),
                more,
                self._blobs.folder,
            )

    def _add(self, upload: BlobUpload, name: str, properties: Mapping[str, str]) -> pb.WeightsVersion:
        """Adds an upload as a name's next version, and puts its blob in place in the same transaction."""
        count = """INSERT INTO weights_names (name, last_version) VALUES (?, 1)
            ON CONFLICT (name) DO UPDATE SET last_version = last_version + 1"""
        with self._transactions.adding():
            self._writing.query(count, [name])
            ((number,),) = self._writing.query("SELECT last_version FROM weights_names WHERE name = ?", [name])
            row = name, number, upload.sha256, upload.size, time.time(), json.dumps(dict(properties))
            self._writing.query("INSERT INTO weights VALUES (?, ?, ?, ?, ?, ?)", row)
            upload.put_in_place()
        return read_version(row)

    def _in_use(self) -> dict[str, str]:
        """Returns the reason why each version that is in use cannot be deleted, by its reference."""
        in_use = dict.fromkeys(self._holds.held(), "is in use by a run that has not ended")
        unfinished = self._writing.query("SELECT id, owner, CAST(params AS BLOB) FROM trials WHERE state != 3")
        owners = {owner for _, owner, _ in unfinished}
        alive = {owner for owner in owners if self._owners.is_alive(owner)}
        for trial_id, owner, stored in unfinished:
            try:
                params = pb.TrialParams.FromString(stored)
            except DecodeError:  # a damaged trial cannot go on
                continue
            if owner in alive or params.reconnect_timeout:
                for actor in params.actors:
                    in_use[reference_to(actor.pinned_weights)] = (
                        f"is playing in trial '{trial_id}', which has not ended"
                    )
        return in_use

    def _remove_deleted_blobs(self) -> None:
        """Removes the blobs of deleted versions, unless another version has the same bytes.

        It runs once their deletion is committed. The write lock keeps a publisher of the same bytes out meanwhile.
        """
        with self._transactions.adding():
            unused = self._writing.query("SELECT * FROM deleted_blobs EXCEPT SELECT sha256 FROM weights")
            if self._blobs.remove(sha256 for (sha256,) in unused):
                self._writing.query("DELETE FROM deleted_blobs")


def read_version(row: Sequence[Any]) -> pb.WeightsVersion:
    """Returns a row of the table `weights` as protobuf."""
    name, number, sha256, size, published_at, properties = row
    return pb.WeightsVersion(
        name=name,
        version=number,
        sha256=sha256,
        size=size,
        published_at=published_at,
        properties=json.loads(properties),
    )


def _find(database: Database, wanted: WantedVersion) -> pb.WeightsVersion:
    """Returns the version that is wanted. Raises NotFoundError, with the versions that there are."""
    name = wanted.name
    number = min(wanted.version, _LARGEST_NUMBER)
    query = "SELECT * FROM weights WHERE name = ? AND version"
    rows = []
    if number:
        rows = database.read(f"{query} {'>=' if wanted.or_next else '='} ? ORDER BY version LIMIT 1", name, number)
    if not rows and (wanted.or_next or not number):
        rows = database.read(f"{query} ORDER BY version DESC LIMIT 1", name)
    if not rows:
        raise NotFoundError(f"there is no {name}@{number}; '{name}' has {in_ranges(_numbers(database, name))}")
    return read_version(rows[0])


def _numbers(database: Database, name: str) -> list[int]:
    """Returns a name's version numbers, in order. Raises NotFoundError if it has none."""
    if rows := database.read("SELECT version FROM weights WHERE name = ? ORDER BY version", name):
        return [number for (number,) in rows]
    known = [other for (other,) in database.read("SELECT DISTINCT name FROM weights ORDER BY name")]
    raise NotFoundError(f"no weights are published as '{name}'; {choose_from(name, known)}")
