"""Reads trials from the store."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from zlib import crc32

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
_MOST_WHOLE_BYTES = 2**16  # as stored
# As bytes, since damaged text would fail the whole query.
_COLUMNS = """number, revision, CAST(id AS BLOB), CAST(spec AS BLOB), CAST(params AS BLOB), CAST(info AS BLOB),
    checksum, params_checksum"""


class SqliteReader(Reader):
    def __init__(self, database: Database) -> None:
        self._database = database
        self._spec = functools.lru_cache(maxsize=64)(self._load_spec)
        self._chains: dict[int, tuple[int, Chain]] = {}  # by trial, with the place to which it has been read

    def get(self, ids: Sequence[str]) -> list[pb.TrialInfo]:
        return [self._read(row)[0] for row in self._rows(ids)]

    def page(self, request: pb.ListTrialsRequest) -> pb.TrialList:
        size, last = min(request.page_size or PAGE, PAGE), min(request.page, 2**63 - 1)
        keys = [request.without_property] if request.without_property else []
        without = "number NOT IN (SELECT trial FROM properties WHERE key = ?)" if keys else "true"
        if request.oldest_first:
            rows = self._select(request.filter, f"{without} AND number > ?", [*keys, last], "number", size + 1)
        else:
            values = [*keys, last or 2**63 - 1]
            rows = self._select(request.filter, f"{without} AND number < ?", values, "number DESC", size + 1)
        found, count = self._list(rows[:size])
        found.next_page = rows[count - 1][0] if len(rows) > count else 0
        if request.with_overview:
            found.overview.CopyFrom(self._overview(request.filter, without, keys))
        return found

    def _overview(self, wanted: pb.TrialFilter, condition: str, values: list[Any]) -> pb.Overview:
        filtered, filter_values = conditions_of(wanted)
        query = f"SELECT count(*) FROM trials WHERE {condition} AND {filtered}"
        ((total,),) = self._query(query, [*values, *filter_values])
        # A lineup outlives its trials.
        in_use = "SELECT DISTINCT {0} FROM lineups WHERE {0} != '' AND lineup IN (SELECT lineup FROM trials) ORDER BY 1"
        games, labels = (
            [name for (name,) in self._query(f"{in_use.format(column)} LIMIT ?", [PAGE])]
            for column in ("game", "label")
        )
        return pb.Overview(total=total, games=games, labels=labels)

    def values(self, request: pb.ListPropertyValuesRequest) -> pb.PropertyValues:
        uses = "SELECT value, count(*) AS count, max(trial) AS number FROM properties WHERE key = ? GROUP BY value"
        query = f"SELECT value, count, {_COLUMNS} FROM ({uses}) JOIN trials USING (number) ORDER BY number DESC LIMIT ?"
        found = pb.PropertyValues()
        for value, count, *row in self._query(query, [request.key, min(request.limit or PAGE, PAGE)]):
            found.values.add(value=value, count=count, latest=next(iter(self._list([row])[0].trials), None))
        return found

    def unfinished(self, wanted: pb.TrialFilter) -> list[pb.TrialList]:
        rows, pages = self._select(wanted, "state != 3", [], "+number", -1), list[pb.TrialList]()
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
        number -= wanted.repeats_cursor
        rows = self._select(wanted, "(revision, number) > (?, ?)", [revision, number], "revision, number", PAGE + 1)
        found, count = self._list(rows[:PAGE])
        cursors = {row[2]: f"{self._store_id}-{row[1]}-{row[0]}" for row in rows[:count]}
        for trial in found.trials:
            trial.cursor = cursors[trial.id.encode()]
        found.cursor = cursors[rows[count - 1][2]] if rows else f"{self._store_id}-{revision}-{max(number, 0)}"
        return found, len(rows) > count

    def _read_cursor(self, cursor: str) -> tuple[int, int]:
        if cursor == START:
            return 0, 0
        if not (found := _CURSOR.fullmatch(cursor)):
            raise InputError(f"{brief(cursor)} is not a cursor: give one that came with a live item, or '{START}'")
        if found[1] != self._store_id:
            raise InputError(f"the cursor '{cursor}' is from another store")
        return int(found[2]), int(found[3])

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
        parts, size, database, chain = list[bytes](), 0, self._database, None
        with database.explained(), self._naming_damage(trial_id):
            with closing(database.patiently(lambda: database.run(query, [number, after]))) as cursor:
                while size < _PART_BYTES and (row := cursor.fetchone()):
                    if chain is None and row[2] in (STARTS_CHAIN, CONTINUES_CHAIN):
                        chain = self._chain_at(number, after)
                    _check(row[1], row[4], "its record")
                    parts.append(part := unpack(row[0], row[1], row[2], row[3], 0 if parts else after, chain))
                    after, size = row[0], size + len(part)
            if chain:
                self._chains[number] = after, chain
                if len(self._chains) > _MOST_CHAINS:
                    del self._chains[next(iter(self._chains))]
            record = pb.Record.FromString(b"".join(parts))  # joined protobuf messages read as one
        # A trial's row is deleted before its parts, so if it is still there, none of them was missing.
        if not self._query("SELECT 1 FROM trials WHERE number = ?", [number]):
            raise NotFoundError(f"trial '{trial_id}' was deleted while it was being read")
        return record, after

    def _chain_at(self, number: int, place: int) -> Chain:
        """Goes on from the last reading of this trial, or else from the start of the chain."""
        last, chain = self._chains.pop(number, (0, Chain()))
        if not 0 < last <= place:
            start = f"SELECT max(id) FROM parts WHERE trial = ? AND id <= ? AND compressed = {STARTS_CHAIN}"
            last, chain = (self._query(start, [number, place])[0][0] or 1) - 1, Chain()
        query = f"""SELECT id, CAST(record AS BLOB), compressed FROM parts
            WHERE trial = ? AND id > ? AND id <= ? AND compressed >= {STARTS_CHAIN} ORDER BY id"""
        for part, data, kind in self._query(query, [number, last, place]):
            unpack(part, data, kind, None, 0, chain)
        return chain

    def whole_records(self, ids: Sequence[str]) -> pb.WholeRecords:
        query = """SELECT CAST(trials.id AS BLOB), CAST(spec AS BLOB), CAST(params AS BLOB), parts.id,
                CAST(record AS BLOB), compressed, parts.checksum
            FROM trials JOIN parts ON trial = number
            WHERE trials.id IN (VALUES {rows}) AND state = 3 AND number NOT IN (
                SELECT trial FROM parts WHERE trial = number GROUP BY trial HAVING sum(length(record)) > %d)"""
        with self._database.explained():
            rows = self._database.with_rows(query % _MOST_WHOLE_BYTES, [(trial_id,) for trial_id in ids])
        parts = defaultdict[bytes, list[Any]](list)
        for row in sorted(rows, key=lambda row: row[3]):
            parts[row[0]].append(row)
        reply, specs, size = pb.WholeRecords(), dict[bytes, int](), 0
        for trial_id in ids:
            whole, own = reply.records.add(), parts[trial_id.encode()]
            try:
                for _, _, _, number, data, kind, checksum in own:
                    _check(data, checksum, "its record")
                    size += whole.record.MergeFromString(unpack(number, data, kind, None, 0, None))
                    if size > 2 * PAGE_BYTES:
                        raise ValueError("it is too large for this reply")
                if own and (spec_id := own[0][1]):
                    if spec_id not in specs:
                        reply.specs.append(self._spec(spec_id).wire)
                    whole.spec = specs.setdefault(spec_id, len(specs))
                    whole.params.MergeFromString(own[0][2])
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
                    packed.append(PackedTrial(params, info, spec and specs.setdefault(spec_id, (spec_id, spec)), parts))
        return packed

    def _rows(self, ids: Sequence[str]) -> list[Any]:
        with self._database.explained():
            query = f"SELECT {_COLUMNS} FROM trials WHERE id IN (VALUES {{rows}})"
            found = {row[2]: row for row in self._database.with_rows(query, [(trial_id,) for trial_id in ids])}
        for trial_id in ids:
            if trial_id.encode() not in found:
                raise NotFoundError(f"there is no trial '{trial_id}'")
        return [found[trial_id.encode()] for trial_id in ids]

    def _list(self, rows: Sequence[Any]) -> tuple[pb.TrialList, int]:
        """As many as fit in one reply, and how many that is."""
        trials, damaged, size = [], [], 0
        for row in rows:
            if size > PAGE_BYTES:
                break
            try:
                trials.append(self._read(row)[0])
                size += len(row[4]) + len(row[5])
            except DamagedTrialError:
                damaged.append(row[2].decode(errors="replace"))
        return pb.TrialList(trials=trials, damaged=damaged), len(trials) + len(damaged)

    def _read(self, row: Sequence[Any]) -> tuple[pb.TrialInfo, pb.TrialParams, CompiledSpec | None]:
        _, _, trial_id, spec_id, stored_params, stored_info, checksum, params_checksum = row
        try:
            _check(stored_params, params_checksum, "its parameters")
            info, params = read_info(trial_id, stored_info, checksum), pb.TrialParams.FromString(stored_params)
            spec = self._spec(spec_id) if spec_id else None
            return add_configs(info, params, spec), params, spec
        except (DecodeError, ValueError) as error:
            raise self._damage(trial_id.decode(errors="replace"), error) from None

    def _load_spec(self, spec_id: bytes) -> CompiledSpec:
        for (spec,) in self._query("SELECT CAST(spec AS BLOB) FROM specs WHERE id = ?", [spec_id.decode()]):
            return CompiledSpec(pb.Spec.FromString(spec))
        raise ValueError("its spec is missing")

    @contextmanager
    def _naming_damage(self, trial_id: str) -> Iterator[None]:
        try:
            yield
        except (DecodeError, ValueError) as error:
            raise self._damage(trial_id, error) from None

    def _damage(self, trial_id: str, error: Exception) -> DamagedTrialError:
        return DamagedTrialError(f"trial '{trial_id}' is damaged in the store {self._database.path}: {error}")

    def _select(self, wanted: pb.TrialFilter, condition: str, values: list[Any], order: str, most: int) -> list[Any]:
        filtered, filter_values = conditions_of(wanted)
        # Numbers first, which an index can give: only the rows of this page are then read.
        numbers = f"SELECT number FROM trials WHERE {condition} AND {filtered} ORDER BY {order} LIMIT ?"
        query = f"SELECT {_COLUMNS} FROM trials WHERE number IN ({numbers}) ORDER BY {order}"
        return self._query(query, [*values, *filter_values, most])

    def _query(self, query: str, values: list[Any]) -> list[Any]:
        return self._database.read(query, *values)


def read_info(trial_id: bytes, stored: bytes, checksum: int | None) -> pb.TrialInfo:
    """Decodes a trial's stored info. Raises DecodeError or ValueError if it is damaged."""
    _check(stored, checksum, "its result")
    info = pb.TrialInfo.FromString(stored)
    if info.id.encode() != trial_id:
        raise ValueError("its result has another id")
    if checksum is None:  # what clients would stumble over
        json.loads(info.info or "{}")
        if info.state not in STATES or (info.state == pb.TRIAL_STATE_ENDED and info.end.reason not in REASONS):
            raise ValueError("its result has no known state or end")
    return info


def _check(stored: bytes, checksum: int | None, what: str) -> None:
    if checksum is not None and crc32(stored) != checksum:
        raise ValueError(f"the checksum of {what} does not match")
