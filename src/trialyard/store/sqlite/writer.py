"""Writes trials to the store."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, count
from operator import not_
from typing import Any, NamedTuple
from zlib import crc32

from cachetools import FIFOCache
from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import DamagedTrialError, InputError, NotFoundError
from trialyard.store.base import Changes, CheckRepeat, NewTrial, PackedTrial, WholeTrials, Writer
from trialyard.store.lineups import Lineup, lineup_of
from trialyard.store.parts import Packer
from trialyard.store.sqlite.disk import keep_reserve
from trialyard.store.sqlite.owners import Owners
from trialyard.store.sqlite.reader import read_info
from trialyard.store.sqlite.transactions import Transactions
from trialyard.values import ORPHANED

_MOST_KNOWN_LINEUPS = 10_000
_ROW_BYTES = 200  # about what a trial takes in its indexes and small columns
_COUNTERS = """(SELECT max(seq) FROM sqlite_sequence WHERE name = 'trials'), (SELECT max(revision) FROM trials),
    (SELECT max(id) FROM parts)"""


class _Counters(NamedTuple):
    """The values from which a transaction numbers its rows. The write lock keeps others from using them too."""

    last_number: int
    revision: int
    last_part: int


class SqliteWriter(Writer):
    """Writes trials in few statements for each commit, however many trials that has."""

    def __init__(self, transactions: Transactions, owners: Owners) -> None:
        self._transactions = transactions
        self._database = transactions.database
        self._owners = owners
        self._packer = Packer()
        # The ids of lineups that are stored already. Used only under the database's lock.
        self._known_lineups: FIFOCache[int, None] = FIFOCache(_MOST_KNOWN_LINEUPS)

    def add(self, trials: Sequence[NewTrial], check_repeat: CheckRepeat | None = None) -> list[int | None]:
        self._owners.register()
        with self._writing(sum([len(trial.params) + len(trial.info) for trial in trials])) as counters:
            return self._insert(trials, counters, check_repeat)

    def add_whole(self, groups: Sequence[WholeTrials]) -> None:
        self._owners.register()
        packed = [self._packer.pack_whole(list(filter(None, group.records))) for group in groups]
        columns = [column for group in groups for column in (group.params, group.infos)]
        size = sum(sum(map(len, column)) for column in (*columns, *(parts for parts, _ in packed)))
        with self._writing(size + _ROW_BYTES * sum(len(group.ids) for group in groups)) as counters:
            number = counters.last_number + 1
            part = counters.last_part + 1
            for group, (parts, kinds) in zip(groups, packed, strict=True):
                numbers = range(number, number + len(group.ids))
                self._insert_whole(group, numbers, counters.revision)
                self._insert_whole_parts(list(zip(count(part), compress(numbers, group.records), parts)), kinds)
                number += len(numbers)
                part += len(parts)

    def _insert_whole(self, group: WholeTrials, numbers: range, revision: int) -> None:
        """Inserts the rows of ended trials. Whole columns go through `zip` and `map`, since there may be thousands."""
        with_rows = self._database.with_rows
        spec_id, _ = group.spec
        if not self._database.query("SELECT 1 FROM specs WHERE id = ?", [spec_id]):
            with_rows("INSERT INTO specs VALUES {rows}", [group.spec])
        names = "owner, revision, spec, state, number, id, params, params_checksum, info, checksum, reason, lineup"
        insert = f"INSERT INTO trials ({names}) SELECT ?, ?, ?, {pb.TRIAL_STATE_ENDED}, * FROM (VALUES {{rows}})"
        checked = [group.params, map(crc32, group.params), group.infos, map(crc32, group.infos)]
        lineup_ids = [lineup_id for lineup_id, _ in group.lineups]
        rows = list(zip(numbers, group.ids, *checked, group.reasons, lineup_ids, strict=True))
        with_rows(insert, rows, before=[self._owners.own_id, revision, spec_id])
        index = "INSERT INTO properties SELECT ?, ?, number FROM trials WHERE number >= ?"
        for key, value in group.properties:
            self._database.run(index, [key, value, numbers.start])
        self._add_lineups(group.lineups)

    def _insert_whole_parts(self, parts: list[tuple[int, int, Any]], are_compressed: list[bool]) -> None:
        """Inserts parts, each given as its id, its trial and its bytes. To bind a None or a bool would be slow."""
        insert = "INSERT INTO parts (id, trial, record, {}) VALUES {{rows}}"
        plain = [(*part, crc32(part[2])) for part in compress(parts, map(not_, are_compressed))]
        self._database.with_rows(insert.format("checksum"), plain)
        self._database.with_rows(insert.format("compressed"), [(*part, 1) for part in compress(parts, are_compressed)])

    def write(self, changes: Changes) -> None:
        parts = changes.parts.values()
        infos_size = sum([len(info) for _, _, _, info, _ in changes.trials.values()])
        size = sum(map(len, parts)) + infos_size
        with self._writing(size, lambda: self._packer.compressed_size(parts) + infos_size) as counters:
            self._apply(changes, counters)

    def amend(self, trial_id: str, change: Callable[[pb.TrialInfo], pb.Entry]) -> None:
        with self._writing(0) as counters:
            number, spec_id, info = self._stored(trial_id)
            changes = Changes(parts={number: pb.Record(entries=[change(info)]).SerializeToString()})
            changes.update(number, spec_id, info)
            self._apply(changes, counters)

    def set_properties(self, wanted: Sequence[pb.PropertyChange]) -> None:
        with self._writing(sum(change.ByteSize() for change in wanted)) as counters:
            for change in wanted:
                number, spec_id, info = self._stored(change.id)
                if info.state != pb.TRIAL_STATE_ENDED:
                    raise InputError(f"trial '{change.id}' has not ended")
                for key, value in change.properties.items():
                    stale = [key, info.properties.get(key), number]
                    self._database.run("DELETE FROM properties WHERE key = ? AND value = ? AND trial = ?", stale)
                    self._database.run("INSERT INTO properties VALUES (?, ?, ?)", [key, value, number])
                    info.properties[key] = value
                changes = Changes()
                changes.update(number, spec_id, info)
                self._apply(changes, counters)

    def import_trials(self, trials: Sequence[PackedTrial]) -> None:
        infos = [pb.TrialInfo.FromString(trial.info) for trial in trials]
        rows = [
            NewTrial(
                id=info.id,
                params=trial.params,
                info=trial.info,
                properties=list(info.properties.items()),
                lineup=lineup_of(info),
            )
            for trial, info in zip(trials, infos, strict=True)
        ]
        size = sum(len(trial.params) + len(trial.info) + sum(len(data) for data, _ in trial.parts) for trial in trials)
        with self._writing(size) as counters:
            numbers = self._insert(rows, counters, lambda _trial, _stored: None)
            changes = Changes(specs=list({trial.spec for trial in trials if trial.spec}))
            parts: list[tuple[Any, ...]] = []
            for number, trial, info in zip(numbers, trials, infos, strict=True):
                if number is not None:
                    changes.update(number, trial.spec[0] if trial.spec else None, info)
                    for data, kind in trial.parts:
                        parts.append((counters.last_part + len(parts) + 1, number, data, kind, None))
            self._apply(changes, counters)
            self._insert_parts(parts)

    def beat(self) -> None:
        self._owners.beat()

    def settle_orphans(self, *, adopt: bool) -> tuple[int, dict[str, bool]]:
        owners = self._database.read("SELECT DISTINCT owner FROM trials WHERE state != 3")
        dead = [row for row in owners if row[0] != self._owners.own_id and not self._owners.is_alive(row[0])]
        if self._transactions.obstacle or not dead:
            return 0, {}
        # An owner counts as having died at its last beat, or at the trial's own last change if that was later.
        query = """SELECT number, spec, max(revision / 1e6, coalesce(alive_at, 0)), CAST(params AS BLOB),
                CAST(trials.id AS BLOB), CAST(info AS BLOB), checksum
            FROM trials LEFT JOIN owners ON owners.id = owner WHERE state != 3 AND owner IN (VALUES {rows})"""
        changes = Changes()
        adopted = {}
        self._owners.register()
        with self._writing(None) as counters:
            for number, spec_id, died_at, params, *stored in self._database.with_rows(query, dead):
                try:
                    grace = pb.TrialParams.FromString(params).reconnect_timeout
                    info = read_info(*stored)
                except (DecodeError, ValueError):  # it stays damaged, and can now be deleted
                    self._database.run("UPDATE trials SET state = 3 WHERE number = ?", [number])
                    continue
                may_go_on = not info.embedded and time.time() < died_at + grace
                if not grace:
                    changes.update(number, spec_id, _interrupted(info, ORPHANED))
                elif adopt or not may_go_on:  # even to end it, its result must be brought up to its record
                    self._database.run("UPDATE trials SET owner = ? WHERE number = ?", [self._owners.own_id, number])
                    adopted[info.id] = may_go_on
            self._apply(changes, counters)
        return len(changes.trials), adopted

    def interrupt(self, trial_id: str, detail: str) -> None:
        query = "SELECT number, spec, info FROM trials WHERE id = ?"
        with self._writing(None) as counters:
            changes = Changes()
            for number, spec_id, info in self._database.query(query, [trial_id]):
                changes.update(number, spec_id, _interrupted(pb.TrialInfo.FromString(info), detail))
            self._apply(changes, counters)

    def rest(self) -> None:
        with self._database.explained():
            if self._transactions.wal.rest():
                keep_reserve(self._database.path)

    @contextlib.contextmanager
    def _writing(self, size: int | None, exact_size: Callable[[], int] | None = None) -> Iterator[_Counters]:
        """Runs a transaction as `Transactions.adding` does, and yields its counters.

        If it fails, the writer forgets what it remembered of earlier rows, since some of those were rolled back.
        """
        try:
            with self._transactions.adding(size, exact_size, reading=_COUNTERS) as (number, revision, part):
                # The clock keeps the revision rising even after the latest trials are deleted.
                yield _Counters(number or 0, max((revision or 0) + 1, time.time_ns() // 1000), part or 0)
        except BaseException:
            with self._database.lock:
                self._packer.forget()
                self._known_lineups.clear()
            raise

    def _stored(self, trial_id: str) -> tuple[int, str | None, pb.TrialInfo]:
        """Returns a trial's number, its spec's id and its info."""
        query = "SELECT number, spec, CAST(info AS BLOB), checksum FROM trials WHERE id = ?"
        rows = self._database.query(query, [trial_id])
        if not rows:
            raise NotFoundError(f"there is no trial '{trial_id}'")
        ((number, spec_id, stored, checksum),) = rows
        try:
            return number, spec_id, read_info(trial_id.encode(), stored, checksum)
        except (DecodeError, ValueError) as error:
            raise DamagedTrialError(f"trial '{trial_id}' is damaged: {error}") from None

    def _insert(
        self, trials: Sequence[NewTrial], counters: _Counters, check_repeat: CheckRepeat | None
    ) -> list[int | None]:
        """Inserts pending trials, and returns each one's number, or None if its id was stored already."""
        query = "SELECT id, params FROM trials WHERE id IN (VALUES {rows})"
        stored: dict[str, bytes] = {}  # the parameters of the ids that are taken
        if check_repeat:
            stored.update(self._database.with_rows(query, [(trial.id,) for trial in trials]))
        number = counters.last_number
        shared = self._owners.own_id, counters.revision
        numbers: list[int | None] = []
        rows = []
        properties = []
        for trial in trials:
            if check_repeat and trial.id in stored:
                check_repeat(trial, stored[trial.id])
                numbers.append(None)
                continue
            stored[trial.id] = trial.params
            number += 1
            numbers.append(number)
            params = trial.params
            info = trial.info
            rows.append((number, trial.id, *shared, params, crc32(params), info, crc32(info), trial.lineup[0]))
            properties += [(key, value, number) for key, value in trial.properties]
        columns = "number, id, owner, revision, params, params_checksum, info, checksum, lineup, state, reason"
        insert = f"INSERT INTO trials ({columns}) SELECT *, {pb.TRIAL_STATE_PENDING}, 0 FROM (VALUES {{rows}})"
        self._database.with_rows(insert, rows)
        self._database.with_rows("INSERT INTO properties VALUES {rows}", properties)
        self._add_lineups([trial.lineup for trial in trials])
        return numbers

    def _apply(self, changes: Changes, counters: _Counters) -> None:
        """Writes the changes, in the caller's transaction. A trial's revision moves only if its state does."""
        with_rows = self._database.with_rows
        with_rows("INSERT OR IGNORE INTO specs VALUES {rows}", changes.specs)
        ended = {number for number, (state, _, _, _, _) in changes.trials.items() if state == pb.TRIAL_STATE_ENDED}
        records = list(changes.parts.items())
        parts, replaced = self._packer.pack(records, ended, changes.repetitive, counters.last_part + 1)
        with_rows("DELETE FROM parts WHERE id IN (VALUES {rows})", replaced)
        self._insert_parts(parts)
        update = """
            UPDATE trials
            SET revision = iif(state = column2, revision, column8),
                state = column2, reason = column3, spec = column4, info = column5, lineup = column6, checksum = column7
            FROM (VALUES {rows}) WHERE number = column1"""
        rows = [
            (number, state, reason, spec_id, info, lineup[0], crc32(info), counters.revision)
            for number, (state, reason, spec_id, info, lineup) in changes.trials.items()
        ]
        with_rows(update, rows)
        self._add_lineups([lineup for _, _, _, _, lineup in changes.trials.values()])

    def _insert_parts(self, parts: list[tuple[Any, ...]]) -> None:
        """Inserts rows as `Packer.pack` gives them. A plain part gets a checksum, and a compressed one has zstd's."""
        rows = [
            (part_id, trial, data, kind, merged, None if kind else crc32(data))
            for part_id, trial, data, kind, merged in parts
        ]
        self._database.with_rows("INSERT INTO parts VALUES {rows}", rows)

    def _add_lineups(self, lineups: list[Lineup]) -> None:
        """Stores the lineups that are not known to be stored already."""
        distinct = dict(lineups)
        new_ids = [number for number in distinct if number not in self._known_lineups]
        rows = [row for number in new_ids for row in distinct[number]]
        self._database.with_rows("INSERT OR IGNORE INTO lineups VALUES {rows}", rows)
        self._known_lineups.update(dict.fromkeys(new_ids))


def _interrupted(info: pb.TrialInfo, detail: str) -> pb.TrialInfo:
    """Edits a trial's info to say that it ended just now as interrupted, with no outcomes, and returns it."""
    info.state = pb.TRIAL_STATE_ENDED
    info.ended_at = time.time()
    info.end.reason = pb.END_REASON_INTERRUPTED
    info.end.detail = detail
    for actor in info.actors:
        actor.outcome = pb.OUTCOME_UNSPECIFIED
        actor.open = False
    return info
