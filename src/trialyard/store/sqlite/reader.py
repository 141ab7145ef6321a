"""Reads trials from the store."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from zlib import crc32

from cachetools import LRUCache
from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.errors import DamagedTrialError, InputError, NotFoundError, brief
from trialyard.spec.configs import add_configs
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import PAGE, PAGE_BYTES, START, PackedTrial, Reader
from trialyard.store.parts import CONTINUES_CHAIN, STARTS_CHAIN, Chain, unpack
from trialyard.store.sqlite.database import Database
from trialyard.store.sqlite.filters import conditions_of
from trialyard.values import REASONS, STATES

_CURSOR = re.compile(r"([0-9a-f]+)-([0-9]{1,18})-([0-9]{1,18})")  # the store's id, a revision and a number
_AFTER_EVERY_NUMBER = 10**18 - 1
_PART_BYTES = 2**18
_MOST_CHAINS = 16
_MOST_SORTED = 10 * PAGE  # trials whose ids begin alike. More of them are found sooner by walking all trials
_HAS_KEY = "number IN (SELECT trial FROM properties WHERE key = ?)"
_MOST_WHOLE_BYTES = 2**16  # the largest record that `whole_records` returns, as it is stored
# The columns of a trial's row. They are read as bytes, since damaged text would fail the whole query.
_COLUMNS = """number, revision, CAST(id AS BLOB), CAST(spec AS BLOB), CAST(params AS BLOB), CAST(info AS BLOB),
    checksum, params_checksum"""


class SqliteReader(Reader):
    """Reads trials on one connection, and checks them against their checksums."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._spec = functools.lru_cache(maxsize=64)(self._load_spec)
        # By trial: the place to which its chain has been read, and that chain. Used only under the database's lock.
        self._chains: LRUCache[int, tuple[int, Chain]] = LRUCache(_MOST_CHAINS)

    def get(self, ids: Sequence[str]) -> list[pb.TrialInfo]:
        return [self._read(row)[0] for row in self._rows(ids)]

    def page(self, request: pb.ListTrialsRequest) -> pb.TrialList:
        size = min(request.page_size or PAGE, PAGE)
        last = min(request.page, 2**63 - 1)  # the number of the last trial on the page before, or 0
        keys = [request.without_property] if request.without_property else []
        without = f"NOT {_HAS_KEY}" if keys else "true"
        tables, number, filtered, values = self._walk(request.filter)
        beyond, direction = (">", "ASC") if request.oldest_first else ("<", "DESC")
        numbers = f"""SELECT number FROM {tables} WHERE {filtered} AND {without} AND {number} {beyond} ?
            ORDER BY {number} {direction} LIMIT ?"""
        query = f"SELECT {_COLUMNS} FROM trials WHERE number IN ({numbers}) ORDER BY number {direction}"
        place = last if last or request.oldest_first else 2**63 - 1
        # One row more than a page is read, to tell whether another page follows.
        rows = self._query(query, [*values, *keys, place, size + 1])
        page, count = self._list(rows[:size])
        page.next_page = rows[count - 1][0] if len(rows) > count else 0
        if request.with_overview:
            page.overview.CopyFrom(self._overview(request.filter, request.without_property))
        return page

    def _walk(self, wanted: pb.TrialFilter) -> tuple[str, str, str, list[Any]]:
        """Chooses the index by which to go through a filter's trials, so that no page has to collect them all.

        Returns the tables to select from, the expression of a trial's number, and the condition with its values.
        """
        is_unfinished = wanted.state in (pb.TRIAL_STATE_PENDING, pb.TRIAL_STATE_RUNNING)
        if is_unfinished or (wanted.id_prefix and self._has_few_ids(wanted.id_prefix)):
            # The plus keeps SQLite from walking all trials in order, so that it uses the index of those few.
            condition, values = conditions_of(wanted, one_by_one=True)
            return "trials", "+number", f"{condition} AND state != 3" if is_unfinished else condition, values
        if not wanted.properties:
            return "trials", "number", *conditions_of(wanted)
        # Left to itself, SQLite would collect all the trials that have a property, for each page.
        rest = pb.TrialFilter()
        rest.CopyFrom(wanted)
        key = min(rest.properties)
        values = [key, rest.properties.pop(key)]
        condition, rest_values = conditions_of(rest, one_by_one=True)
        tables = "properties CROSS JOIN trials ON number = trial"
        return tables, "trial", f"key = ? AND value = ? AND {condition}", values + rest_values

    def _has_few_ids(self, prefix: str) -> bool:
        condition, values = conditions_of(pb.TrialFilter(id_prefix=prefix))
        query = f"SELECT count(*) FROM (SELECT 1 FROM trials WHERE {condition} LIMIT {_MOST_SORTED})"
        return bool(self._query(query, values)[0][0] < _MOST_SORTED)

    def _overview(self, wanted: pb.TrialFilter, without_property: str) -> pb.Overview:
        """Returns how many trials match, and the games and labels of all the trials, matching or not."""
        filtered, values = conditions_of(wanted)
        # A count with no condition reads no rows, so the few trials to leave out are counted apart.
        query = "SELECT count(*) FROM trials" + (f" WHERE {filtered}" if wanted.ByteSize() else "")
        if without_property:
            left_out, more_values = conditions_of(wanted, one_by_one=True)
            query = f"SELECT ({query}) - count(*) FROM trials WHERE {_HAS_KEY} AND {left_out}"
            values += [without_property, *more_values]
        ((total,),) = self._query(query, values)
        return pb.Overview(total=total, games=self._in_use("game"), labels=self._in_use("label"))

    def _in_use(self, column: str) -> list[str]:
        """Returns a page of the values in a column of `lineups`. A lineup whose trials are all gone is left out."""
        # A store of format 1 has no index to ask, but its temporary table has only the lineups that are in use.
        query = f"""SELECT DISTINCT {column} FROM lineups WHERE {column} != '' AND (
                EXISTS (SELECT 1 FROM sqlite_temp_master WHERE name = 'lineups')
                OR EXISTS (SELECT 1 FROM trials WHERE trials.lineup = lineups.lineup)
            ) ORDER BY 1 LIMIT ?"""
        return [name for (name,) in self._query(query, [PAGE])]

    def values(self, request: pb.ListPropertyValuesRequest) -> pb.PropertyValues:
        uses = "SELECT value, count(*) AS count, max(trial) AS number FROM properties WHERE key = ? GROUP BY value"
        query = f"SELECT value, count, {_COLUMNS} FROM ({uses}) JOIN trials USING (number) ORDER BY number DESC LIMIT ?"
        reply = pb.PropertyValues()
        for value, count, *row in self._query(query, [request.key, min(request.limit or PAGE, PAGE)]):
            listed, _ = self._list([row])
            latest = listed.trials[0] if listed.trials else None  # a damaged trial is left out
            reply.values.add(value=value, count=count, latest=latest)
        return reply

    def unfinished(self, wanted: pb.TrialFilter) -> list[pb.TrialList]:
        # The plus keeps SQLite from walking all trials in order, so that it uses the index of the unfinished ones.
        rows = self._select(wanted, "state != 3", [], order="+number", most=-1)
        pages: list[pb.TrialList] = []
        while rows or not pages:
            page, count = self._list(rows[:PAGE])
            pages.append(page)
            del rows[:count]
        return pages

    def latest_cursor(self) -> str:
        ((store_id, revision),) = self._query("SELECT id, (SELECT max(revision) FROM trials) FROM store", [])
        return f"{store_id}-{revision or 0}-{_AFTER_EVERY_NUMBER}"

    def changed(self, wanted: pb.TrialFilter) -> tuple[pb.TrialList, bool]:
        revision, number = self._read_cursor(wanted.cursor)
        if wanted.repeats_cursor:
            number -= 1
        rows = self._select(
            wanted, "(revision, number) > (?, ?)", [revision, number], order="revision, number", most=PAGE + 1
        )
        page, count = self._list(rows[:PAGE])
        cursors = {row[2]: f"{self._store_id}-{row[1]}-{row[0]}" for row in rows[:count]}  # by the trial's id
        for trial in page.trials:
            trial.cursor = cursors[trial.id.encode()]
        page.cursor = cursors[rows[count - 1][2]] if rows else f"{self._store_id}-{revision}-{max(number, 0)}"
        return page, len(rows) > count

    def _read_cursor(self, cursor: str) -> tuple[int, int]:
        """Returns the revision and the trial's number in a cursor. Raises InputError unless it is from this store."""
        if cursor == START:
            return 0, 0
        match = _CURSOR.fullmatch(cursor)
        if not match:
            raise InputError(f"{brief(cursor)} is not a cursor: give one that came with a live item, or '{START}'")
        store_id, revision, number = match.groups()
        if store_id != self._store_id:
            raise InputError(f"the cursor '{cursor}' is from another store")
        return int(revision), int(number)

    @functools.cached_property
    def _store_id(self) -> str:
        return str(self._query("SELECT id FROM store", [])[0][0])

    def heading(self, trial_id: str) -> tuple[int, pb.TrialInfo, pb.RecordPart]:
        (row,) = self._rows([trial_id])
        info, params, spec = self._read(row)
        return row[0], info, pb.RecordPart(params=params, spec=spec.wire if spec else None)

    def record(self, trial_id: str, number: int, after: int) -> tuple[pb.Record, int]:
        query = """SELECT id, CAST(record AS BLOB), compressed, merged, checksum FROM parts
            WHERE trial = ? AND id > ? ORDER BY id"""
        database = self._database
        parts: list[bytes] = []
        size = 0
        chain = None
        with database.explained(), self._naming_damage(trial_id):
            with closing(database.patiently(lambda: database.run(query, [number, after]))) as cursor:
                for part_id, data, kind, merged, checksum in cursor:
                    if chain is None and kind in (STARTS_CHAIN, CONTINUES_CHAIN):
                        chain = self._chain_at(number, after)
                    _check(data, checksum, "its record")
                    # Only the first row can be a merged one of which some has been read already.
                    part = unpack(part_id, data, kind, merged, after=0 if parts else after, chain=chain)
                    parts.append(part)
                    after = part_id
                    size += len(part)
                    if size >= _PART_BYTES:
                        break
            if chain:
                self._chains[number] = after, chain
            record = pb.Record.FromString(b"".join(parts))  # joined protobuf messages read as one
        # A trial's row is deleted before its parts, so if it is still there, none of them was missing.
        if not self._query("SELECT 1 FROM trials WHERE number = ?", [number]):
            raise NotFoundError(f"trial '{trial_id}' was deleted while it was being read")
        return record, after

    def _chain_at(self, number: int, place: int) -> Chain:
        """Returns a trial's chain as it stands at a place, ready to decompress the next part.

        It goes on from the last reading of this trial if it can, or else from the start of the chain.
        """
        last, chain = self._chains.pop(number, (0, Chain()))
        if not 0 < last <= place:
            start = f"SELECT max(id) FROM parts WHERE trial = ? AND id <= ? AND compressed = {STARTS_CHAIN}"
            ((start_id,),) = self._query(start, [number, place])
            last = (start_id or 1) - 1
            chain = Chain()
        query = f"""SELECT id, CAST(record AS BLOB), compressed FROM parts
            WHERE trial = ? AND id > ? AND id <= ? AND compressed >= {STARTS_CHAIN} ORDER BY id"""
        for part, data, kind in self._query(query, [number, last, place]):
            unpack(part, data, kind, merged=None, after=0, chain=chain)
        return chain

    def whole_records(self, ids: Sequence[str]) -> pb.WholeRecords:
        query = """SELECT CAST(trials.id AS BLOB), CAST(spec AS BLOB), CAST(params AS BLOB), parts.id,
                CAST(record AS BLOB), compressed, parts.checksum
            FROM trials JOIN parts ON trial = number
            WHERE trials.id IN (VALUES {rows}) AND state = 3 AND number NOT IN (
                SELECT trial FROM parts WHERE trial = number GROUP BY trial HAVING sum(length(record)) > %d)"""
        with self._database.explained():
            rows = self._database.with_rows(query % _MOST_WHOLE_BYTES, [(trial_id,) for trial_id in ids])
        rows_by_trial = defaultdict[bytes, list[Any]](list)
        for row in sorted(rows, key=lambda row: row[3]):  # by the part's id
            rows_by_trial[row[0]].append(row)
        reply = pb.WholeRecords()
        specs: dict[bytes, int] = {}  # each spec's index in the reply, by its id
        size = 0
        for trial_id in ids:
            whole = reply.records.add()
            own_rows = rows_by_trial[trial_id.encode()]
            try:
                for _, _, _, part_id, data, kind, checksum in own_rows:
                    _check(data, checksum, "its record")
                    part = unpack(part_id, data, kind, merged=None, after=0, chain=None)
                    size += whole.record.MergeFromString(part)
                    if size > 2 * PAGE_BYTES:
                        raise ValueError("it is too large for this reply")
                spec_id = own_rows[0][1] if own_rows else None
                if spec_id:
                    if spec_id not in specs:
                        reply.specs.append(self._spec(spec_id).wire)
                    whole.spec = specs.setdefault(spec_id, len(specs))
                    whole.params.MergeFromString(own_rows[0][2])
            except (DecodeError, ValueError):
                whole.Clear()
            if size > PAGE_BYTES:
                break
        return reply

    def export_trials(self, ids: Sequence[str]) -> list[PackedTrial]:
        finding = """SELECT number, params, info, specs.id, specs.spec
            FROM trials LEFT JOIN specs ON specs.id = trials.spec WHERE trials.id = ? AND state = 3"""
        specs: dict[str, tuple[str, bytes]] = {}  # trials share one object, which is then pickled once
        packed = []
        for trial_id in ids:
            for number, params, info, spec_id, spec in self._query(finding, [trial_id]):
                parts = self._query("SELECT record, compressed FROM parts WHERE trial = ? ORDER BY id", [number])
                if self._query("SELECT 1 FROM trials WHERE number = ?", [number]):  # or else parts may be missing
                    shared_spec = specs.setdefault(spec_id, (spec_id, spec)) if spec else None
                    packed.append(PackedTrial(params, info, shared_spec, parts))
        return packed

    def _rows(self, ids: Sequence[str]) -> list[Any]:
        """Returns the rows of these trials, in the order of `ids`. Raises NotFoundError for an unknown id."""
        with self._database.explained():
            query = f"SELECT {_COLUMNS} FROM trials WHERE id IN (VALUES {{rows}})"
            by_id = {row[2]: row for row in self._database.with_rows(query, [(trial_id,) for trial_id in ids])}
        for trial_id in ids:
            if trial_id.encode() not in by_id:
                raise NotFoundError(f"there is no trial '{trial_id}'")
        return [by_id[trial_id.encode()] for trial_id in ids]

    def _list(self, rows: Sequence[Any]) -> tuple[pb.TrialList, int]:
        """Returns a list of as many of these trials as fit in one reply, and how many rows that used up."""
        page = pb.TrialList()
        trials = page.trials
        size = 0
        for row in rows:
            if size > PAGE_BYTES:
                break
            try:
                self._read(row, into=trials.add())  # to copy it there would cost as much as all the rest
                size += len(row[4]) + len(row[5])  # its parameters and its info
            except DamagedTrialError:
                del trials[-1]
                page.damaged.append(row[2].decode(errors="replace"))
        return page, len(trials) + len(page.damaged)

    def _read(
        self, row: Sequence[Any], into: pb.TrialInfo | None = None
    ) -> tuple[pb.TrialInfo, pb.TrialParams, CompiledSpec | None]:
        """Decodes a trial's row into its info, parameters and spec. Raises DamagedTrialError."""
        _, _, trial_id, spec_id, stored_params, stored_info, checksum, params_checksum = row
        try:
            _check(stored_params, params_checksum, "its parameters")
            info = read_info(trial_id, stored_info, checksum, into)
            params = pb.TrialParams.FromString(stored_params)
            spec = self._spec(spec_id) if spec_id else None
            return add_configs(info, params, spec), params, spec
        except (DecodeError, ValueError) as error:
            raise self._damage(trial_id.decode(errors="replace"), error) from None

    def _load_spec(self, spec_id: bytes) -> CompiledSpec:
        rows = self._query("SELECT CAST(spec AS BLOB) FROM specs WHERE id = ?", [spec_id.decode()])
        if not rows:
            raise ValueError("its spec is missing")
        return CompiledSpec(pb.Spec.FromString(rows[0][0]))

    @contextmanager
    def _naming_damage(self, trial_id: str) -> Iterator[None]:
        """Turns a failure to decode, in the block, into a DamagedTrialError for this trial."""
        try:
            yield
        except (DecodeError, ValueError) as error:
            raise self._damage(trial_id, error) from None

    def _damage(self, trial_id: str, error: Exception) -> DamagedTrialError:
        return DamagedTrialError(f"trial '{trial_id}' is damaged in the store {self._database.path}: {error}")

    def _select(self, wanted: pb.TrialFilter, condition: str, values: list[Any], order: str, most: int) -> list[Any]:
        """Returns the rows of the trials that match both a filter and an SQL condition with its `values`.

        `order` is an SQL ordering, and `most` limits the number of rows, unless it is -1.
        """
        filtered, filter_values = conditions_of(wanted)
        # The numbers are selected first, since an index can give them. Only the rows of this page are then read.
        numbers = f"SELECT number FROM trials WHERE {condition} AND {filtered} ORDER BY {order} LIMIT ?"
        query = f"SELECT {_COLUMNS} FROM trials WHERE number IN ({numbers}) ORDER BY {order}"
        return self._query(query, [*values, *filter_values, most])

    def _query(self, query: str, values: list[Any]) -> list[Any]:
        return self._database.read(query, *values)


def read_info(trial_id: bytes, stored: bytes, checksum: int | None, into: pb.TrialInfo | None = None) -> pb.TrialInfo:
    """Decodes a trial's stored info, perhaps `into` an empty one. Raises DecodeError or ValueError for damage."""
    _check(stored, checksum, "its result")
    info = pb.TrialInfo() if into is None else into
    info.MergeFromString(stored)
    if info.id.encode() != trial_id:
        raise ValueError("its result has another id")
    if checksum is None:  # format 1 wrote none, so look for the damage that clients would stumble over
        json.loads(info.info or "{}")
        if info.state not in STATES or (info.state == pb.TRIAL_STATE_ENDED and info.end.reason not in REASONS):
            raise ValueError("its result has no known state or end")
    return info


def _check(stored: bytes, checksum: int | None, what: str) -> None:
    """Raises ValueError if the bytes have a checksum, and do not match it. `what` names them in the error."""
    if checksum is not None and crc32(stored) != checksum:
        raise ValueError(f"the checksum of {what} does not match")
