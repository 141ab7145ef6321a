"""Writes to the store, one transaction a call. Every call blocks: keep it off the event loop."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple
from zlib import crc32

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import DamagedTrialError, InputError, NotFoundError, StoreError
from trialyard.store.lineups import Lineup, lineup_of
from trialyard.store.parts import Packer
from trialyard.store.sqlite.deletion import delete_trials
from trialyard.store.sqlite.disk import Headroom, keep_reserve
from trialyard.store.sqlite.owners import Owner, died_at, forget
from trialyard.store.sqlite.reader import read_info
from trialyard.store.sqlite.schema import open_store
from trialyard.values import ORPHANED

_MOST_KNOWN_LINEUPS = 10_000


class NewTrial(NamedTuple):
    id: str
    params: bytes
    info: bytes
    properties: list[tuple[str, str]]
    lineup: Lineup


CheckRepeat = Callable[[NewTrial, bytes], None]


@dataclass
class Changes:
    specs: list[tuple[str, bytes]] = field(default_factory=list)
    parts: dict[int, bytes] = field(default_factory=dict)
    """What each trial's record gains, by the trial's number."""
    repetitive: set[int] = field(default_factory=set)
    """The trials whose parts are likely to repeat their earlier ones."""
    trials: dict[int, tuple[int, int, str | None, bytes, Lineup]] = field(default_factory=dict)

    def update(self, number: int, spec_id: str | None, info: pb.TrialInfo) -> None:
        self.trials[number] = info.state, info.end.reason, spec_id, info.SerializeToString(), lineup_of(info)


class Writer:
    def __init__(self, path: Path) -> None:
        self._database, self._obstacle = open_store(path, migrate=True)
        self._headroom, self._packer = Headroom(self._database), Packer()
        self._known_lineups: set[int] = set()
        with self._database.explained():
            self._owner = None if self._obstacle else Owner(path)

    def close(self, *, leaves_trials: bool = False) -> None:
        self._database.close()
        if self._owner:
            self._owner.release(leaves_trials=leaves_trials)
            keep_reserve(self._database.path)

    @property
    def owner_id(self) -> str | None:
        return self._owner.id if self._owner else None

    def beat(self) -> None:
        if self._owner:
            self._owner.beat()

    def empty_log(self) -> None:
        with self._database.explained():
            self._database.empty_log()
        keep_reserve(self._database.path)

    def add(self, trials: Sequence[NewTrial], check_repeat: CheckRepeat | None = None) -> list[int | None]:
        """Returns each trial's number, or None if its id was there. `check_repeat` may then refuse them all.

        Without it, the ids must be new.
        """
        with self._writing(sum([len(trial.params) + len(trial.info) for trial in trials])) as owner:
            query = "SELECT id, params FROM trials WHERE id IN (VALUES {rows})"
            stored = dict(self._database.with_rows(query, [(trial.id,) for trial in trials]) if check_repeat else ())
            number, revision, _ = self._counters()
            numbers: list[int | None] = []
            rows, properties = [], []
            for trial in trials:
                if check_repeat and trial.id in stored:
                    check_repeat(trial, stored[trial.id])
                    numbers.append(None)
                    continue
                stored[trial.id] = trial.params
                numbers.append(number := number + 1)
                rows.append(
                    (number, trial.id, owner, revision, trial.params, trial.info, trial.lineup[0], crc32(trial.info))
                )
                properties += [(key, value, number) for key, value in trial.properties]
            columns = "number, id, owner, revision, params, info, lineup, checksum, state, reason"
            insert = f"INSERT INTO trials ({columns}) SELECT *, {pb.TRIAL_STATE_PENDING}, 0 FROM (VALUES {{rows}})"
            self._database.with_rows(insert, rows)
            self._database.with_rows("INSERT INTO properties VALUES {rows}", properties)
            self._add_lineups([trial.lineup for trial in trials])
            return numbers

    def write(self, changes: Changes) -> None:
        parts, results = changes.parts.values(), sum([len(trial[3]) for trial in changes.trials.values()])
        with self._writing(sum(map(len, parts)) + results, lambda: self._packer.compressed_size(parts) + results):
            self._apply(changes)

    def amend(self, trial_id: str, change: Callable[[pb.TrialInfo], pb.Entry]) -> None:
        """Adds to the record of a stored trial. `change` may also edit its info."""
        with self._writing(0):
            number, spec_id, info = self._stored(trial_id)
            changes = Changes(parts={number: pb.Record(entries=[change(info)]).SerializeToString()})
            changes.update(number, spec_id, info)
            self._apply(changes)

    def set_properties(self, wanted: Sequence[pb.PropertyChange]) -> None:
        """Adds properties to ended trials, or replaces their values. Their parameters keep what they began with."""
        with self._writing(sum(change.ByteSize() for change in wanted)):
            for change in wanted:
                number, spec_id, info = self._stored(change.id)
                if info.state != pb.TRIAL_STATE_ENDED:
                    raise InputError(f"trial '{change.id}' has not ended")
                for key, value in change.properties.items():
                    stale = [key, info.properties.get(key), number]
                    self._database.run("DELETE FROM properties WHERE key = ? AND value = ? AND trial = ?", stale)
                    self._database.run("INSERT INTO properties VALUES (?, ?, ?)", [key, value, number])
                    info.properties[key] = value
                (changes := Changes()).update(number, spec_id, info)
                self._apply(changes)

    def _stored(self, trial_id: str) -> tuple[int, str | None, pb.TrialInfo]:
        """Returns a trial's number, its spec's id and its info."""
        query = "SELECT number, spec, CAST(info AS BLOB), checksum FROM trials WHERE id = ?"
        if not (rows := self._database.query(query, [trial_id])):
            raise NotFoundError(f"there is no trial '{trial_id}'")
        ((number, spec_id, stored, checksum),) = rows
        try:
            return number, spec_id, read_info(trial_id.encode(), stored, checksum)
        except (DecodeError, ValueError) as error:
            raise DamagedTrialError(f"trial '{trial_id}' is damaged: {error}") from None

    def delete(self, request: pb.DeleteTrialsRequest) -> int:
        if self._database.is_read_only:
            raise self._refusal()
        with self._database.explained():
            return delete_trials(self._database, request)

    def absorb(self, other: Path, only: Sequence[str] | None = None) -> None:
        """Copies another store's ended trials, or `only` those ids, that this one does not have: all, or none."""
        copied = "WHERE trial + :shift IN (SELECT number FROM main.trials WHERE number > :shift)"
        copies = (
            """INTO main.trials
            SELECT number + :shift, id, owner, :revision, state, reason, spec, params, info, lineup, checksum
            FROM other.trials WHERE state = 3 AND id NOT IN (SELECT id FROM main.trials)
            AND (:only IS NULL OR id IN (SELECT value FROM json_each(:only)))""",
            f"INTO main.parts SELECT id + :part, trial + :shift, record, compressed, merged FROM other.parts {copied}",
            f"INTO main.properties SELECT key, value, trial + :shift FROM other.properties {copied}",
            "OR IGNORE INTO main.specs SELECT * FROM other.specs",
            "OR IGNORE INTO main.lineups SELECT * FROM other.lineups",
        )
        with self._database.explained():
            self._database.run("ATTACH ? AS other", [str(other)])
            try:
                with self._writing(other.stat().st_size if only is None else 0):
                    values: dict[str, Any] = dict(zip(("shift", "revision", "part"), self._counters(), strict=True))
                    values["only"] = None if only is None else json.dumps(only)
                    for copy in copies:
                        self._database.run(f"INSERT {copy}", values)
            finally:
                self._database.run("DETACH other")

    def settle_orphans(self, *, adopt: bool) -> tuple[int, dict[str, bool]]:
        """Ends the trials whose orchestrator is gone, but takes the recoverable ones over.

        Returns how many it ended, and for each id that it took whether that trial may still go on.
        """
        database, changes, adopted = self._database, Changes(), {}
        with database.explained():
            owners = [row[0] for row in database.query("SELECT DISTINCT owner FROM trials WHERE state != 3")]
        if self._obstacle or not (dead := {o: at for o in owners if (at := died_at(database.path, o)) is not None}):
            return 0, {}
        settled = set(dead)
        with self._writing(None) as own_id:
            columns = "number, owner, spec, CAST(id AS BLOB), CAST(params AS BLOB), CAST(info AS BLOB), checksum"
            query = f"SELECT {columns} FROM trials WHERE state != 3 AND owner IN (VALUES {{rows}})"
            for number, owner, spec_id, trial_id, *stored in database.with_rows(query, [(owner,) for owner in dead]):
                try:
                    grace, info = (
                        pb.TrialParams.FromString(stored[0]).reconnect_timeout,
                        read_info(trial_id, *stored[1:]),
                    )
                except (DecodeError, ValueError):  # it stays damaged, and can now be deleted
                    database.run("UPDATE trials SET state = 3 WHERE number = ?", [number])
                    continue
                may_go_on = not info.embedded and time.time() < dead[owner] + grace
                if not grace:
                    changes.update(number, spec_id, _interrupted(info, ORPHANED))
                elif adopt or not may_go_on:  # even to end it, its result must be brought up to its record
                    database.run("UPDATE trials SET owner = ? WHERE number = ?", [own_id, number])
                    adopted[info.id] = may_go_on
                else:
                    settled.discard(owner)  # it may yet be restarted
            self._apply(changes)
        for owner in settled:
            forget(database.path, owner)
        return len(changes.trials), adopted

    def interrupt(self, trial_id: str, detail: str) -> None:
        """Ends a trial that was taken over, but cannot be resumed."""
        with self._writing(None):
            changes, query = Changes(), "SELECT number, spec, info FROM trials WHERE id = ?"
            for number, spec_id, info in self._database.query(query, [trial_id]):
                changes.update(number, spec_id, _interrupted(pb.TrialInfo.FromString(info), detail))
            self._apply(changes)

    @contextlib.contextmanager
    def _writing(self, size: int | None, exact_size: Callable[[], int] | None = None) -> Iterator[str]:
        """A transaction that adds about `size` bytes; None may use the last of the disk. Gives the owner's id."""
        if self._owner is None:
            raise self._refusal()
        with self._database.explained():
            if size is not None:
                self._headroom.claim(size, exact_size)
            try:
                with self._database.transaction():
                    yield self._owner.id
            except BaseException:
                self._packer.forget()
                self._known_lineups.clear()
                raise

    def _refusal(self) -> StoreError:
        return StoreError(f"the store {self._database.path} cannot be written: {self._obstacle}")

    def _apply(self, changes: Changes) -> None:
        with_rows, (_, revision, last_part) = self._database.with_rows, self._counters()
        with_rows("INSERT OR IGNORE INTO specs VALUES {rows}", changes.specs)
        ended = {number for number, trial in changes.trials.items() if trial[0] == pb.TRIAL_STATE_ENDED}
        parts, replaced = self._packer.pack(list(changes.parts.items()), ended, changes.repetitive, last_part + 1)
        with_rows("DELETE FROM parts WHERE id IN (VALUES {rows})", replaced)
        with_rows("INSERT INTO parts VALUES {rows}", parts)
        update = """
            UPDATE trials
            SET revision = iif(state = column2, revision, column8),
                state = column2, reason = column3, spec = column4, info = column5, lineup = column6, checksum = column7
            FROM (VALUES {rows}) WHERE number = column1"""
        rows = [
            (number, state, reason, spec_id, info, lineup[0], crc32(info), revision)
            for number, (state, reason, spec_id, info, lineup) in changes.trials.items()
        ]
        with_rows(update, rows)
        self._add_lineups([trial[4] for trial in changes.trials.values()])

    def _add_lineups(self, lineups: list[Lineup]) -> None:
        if len(self._known_lineups) > _MOST_KNOWN_LINEUPS:
            self._known_lineups.clear()
        new: dict[int, Any] = {number: rows for number, rows in lineups if number not in self._known_lineups}
        self._database.with_rows(
            "INSERT OR IGNORE INTO lineups VALUES {rows}", [r for rows in new.values() for r in rows]
        )
        self._known_lineups.update(new)

    def _counters(self) -> tuple[int, int, int]:
        """The last trial's number, the next revision, and the last part's id."""
        query = """SELECT (SELECT max(seq) FROM main.sqlite_sequence WHERE name = 'trials'),
            (SELECT max(revision) FROM main.trials), (SELECT max(id) FROM main.parts)"""
        number, revision, part = (value or 0 for value in self._database.query(query)[0])
        # The clock keeps the revision rising even after the latest trials are deleted.
        return number, max(revision + 1, time.time_ns() // 1000), part


def _interrupted(info: pb.TrialInfo, detail: str) -> pb.TrialInfo:
    info.state, info.ended_at = pb.TRIAL_STATE_ENDED, time.time()
    info.end.reason, info.end.detail = pb.END_REASON_INTERRUPTED, detail
    for actor in info.actors:
        actor.outcome, actor.open = pb.OUTCOME_UNSPECIFIED, False
    return info
