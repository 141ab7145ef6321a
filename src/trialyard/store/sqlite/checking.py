"""Reads all that a store holds, and names what is damaged."""

import hashlib
from collections.abc import Iterator
from io import BufferedReader
from typing import cast

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard._util.text import counted
from trialyard.errors import DamagedTrialError, NotFoundError, StoreError
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import PAGE, Reader
from trialyard.store.sqlite.blobs import Blobs
from trialyard.store.sqlite.database import Database, log
from trialyard.store.sqlite.weights import read_version
from trialyard.weights import check_hash


def check_store(database: Database, reader: Reader) -> Iterator[str]:
    """Yields a sentence for each damage in a store's pages, specs, trials and blobs."""
    for problems in (
        _check_pages(database),
        _check_specs(database),
        _check_trials(database, reader),
        _check_blobs(database),
    ):
        try:
            yield from problems
        except StoreError as error:  # the rest may still be readable
            yield str(error)


def _check_pages(database: Database) -> Iterator[str]:
    for (problem,) in database.read("PRAGMA main.integrity_check"):
        if problem != "ok":
            yield f"the file {database.path} is damaged: {' '.join(problem.split())}"


def _check_specs(database: Database) -> Iterator[str]:
    for spec_id, stored in database.read("SELECT id, CAST(spec AS BLOB) FROM specs"):
        try:
            is_intact = CompiledSpec(pb.Spec.FromString(stored)).id == spec_id
        except (DecodeError, ValueError):
            is_intact = False
        if not is_intact:
            ((count, first),) = database.read("SELECT count(*), min(id) FROM trials WHERE spec = ?", spec_id)
            if count:
                yield f"the spec of {counted(count, 'trial')}, such as '{first}', does not match its hash"


def _check_trials(database: Database, reader: Reader) -> Iterator[str]:
    query = f"SELECT number, CAST(id AS BLOB) FROM trials WHERE number > ? ORDER BY number LIMIT {PAGE}"
    last = 0
    while rows := database.read(query, last):
        last = rows[-1][0]
        for number, stored_id in rows:
            trial_id = stored_id.decode(errors="replace")
            try:
                yield from _check_trial(reader, trial_id)
            except DamagedTrialError as error:
                yield str(error)
            except StoreError as error:
                yield f"trial '{trial_id}' cannot be read: {error}"
            except NotFoundError:
                if database.read("SELECT 1 FROM trials WHERE number = ?", number):  # or else it was deleted meanwhile
                    yield f"trial '{trial_id}' cannot be found by its id"


def _check_trial(reader: Reader, trial_id: str) -> Iterator[str]:
    """Reads a trial's whole record, which raises if it is damaged, and yields a sentence if it lacks ticks."""
    number, info, _ = reader.heading(trial_id)
    steps = 0
    record, place = reader.record(trial_id, number, 0)
    while record.entries:
        # A routine has three numbers for each of its steps.
        steps += sum(one.HasField("step") + len(one.routine.steps) // 3 + one.arrays.steps for one in record.entries)
        record, place = reader.record(trial_id, number, place)
    if info.ticks and steps <= info.ticks and not info.result_only:
        yield f"trial '{trial_id}' is damaged: its record has {steps:,} of its {info.ticks + 1:,} ticks"


def _check_blobs(database: Database) -> Iterator[str]:
    """Yields a sentence for each version whose blob is missing or damaged, and warns of blobs of no version."""
    blobs = Blobs(database.path)
    present = blobs.hashes()
    actual_hashes: dict[str, str] = {}  # by the hash that each blob should have
    for version in map(read_version, database.read("SELECT * FROM weights")):
        try:
            if version.sha256 not in actual_hashes:
                with blobs.open(version) as file:
                    digest = hashlib.file_digest(cast(BufferedReader, file), "sha256")
                actual_hashes[version.sha256] = digest.hexdigest()
            check_hash(version, actual_hashes[version.sha256])
        except (StoreError, OSError) as error:
            # A version that was deleted meanwhile is not damaged.
            if database.read("SELECT 1 FROM weights WHERE name = ? AND version = ?", version.name, version.version):
                yield str(error)
    known = {sha256 for (sha256,) in database.read("SELECT sha256 FROM weights UNION SELECT * FROM deleted_blobs")}
    if others := sorted(sha256 for sha256 in present - known if blobs.has(sha256)):
        log.warning(
            "%s in %s, such as %s, belong to no version. They are kept: publish or remove them",
            counted(len(others), "file"),
            blobs.folder,
            others[0],
        )
