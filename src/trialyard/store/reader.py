"""Reads the store. Every call blocks: keep it off the event loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from trialyard import pb
from trialyard.errors import NotFoundError
from trialyard.store.database import conditions_of, explained, open_database, with_rows

PAGE = 1000
_PART_BYTES = 2**18


class Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._connection = open_database(path)

    def close(self) -> None:
        self._connection.close()

    def get(self, ids: Sequence[str]) -> list[pb.TrialInfo]:
        with explained(self._path):
            query = "SELECT id, info FROM trials WHERE id IN (VALUES {rows})"
            found = dict(with_rows(self._connection, query, [(trial_id,) for trial_id in ids]))
        for trial_id in ids:
            if trial_id not in found:
                raise NotFoundError(f"there is no trial '{trial_id}'")
        return [pb.TrialInfo.FromString(found[trial_id]) for trial_id in ids]

    def page(self, request: pb.ListTrialsRequest) -> pb.TrialList:
        size, last = min(request.page_size or PAGE, PAGE), min(request.page, 2**63 - 1)
        if request.oldest_first:
            rows = self._select(request.filter, "number > ?", [last], "number", size + 1)
        else:
            rows = self._select(request.filter, "number < ?", [last or 2**63 - 1], "number DESC", size + 1)
        trials = [pb.TrialInfo.FromString(info) for _, _, info in rows[:size]]
        return pb.TrialList(trials=trials, next_page=rows[size - 1][0] if len(rows) > size else 0)

    def values(self, request: pb.ListPropertyValuesRequest) -> pb.PropertyValues:
        uses = "SELECT value, count(*) AS count, max(trial) AS number FROM properties WHERE key = ? GROUP BY value"
        query = f"SELECT value, count, info FROM ({uses}) JOIN trials USING (number) ORDER BY number DESC LIMIT ?"
        found = pb.PropertyValues()
        for value, count, info in self._query(query, [request.key, min(request.limit or PAGE, PAGE)]):
            found.values.add(value=value, count=count).latest.MergeFromString(info)
        return found

    def revision(self) -> int:
        return self._query("SELECT max(revision) FROM trials", [])[0][0] or 0

    def unfinished(self, wanted: pb.TrialFilter) -> list[pb.TrialInfo]:
        return [pb.TrialInfo.FromString(row[2]) for row in self._select(wanted, "state != 3", [], "+number", -1)]

    def changed(self, wanted: pb.TrialFilter, after: tuple[int, int]) -> tuple[list[pb.TrialInfo], tuple[int, int]]:
        """A page of the trials whose state changed after a (revision, number), and where it stopped."""
        rows = self._select(wanted, "(revision, number) > (?, ?)", list(after), "revision, number", PAGE)
        return [pb.TrialInfo.FromString(row[2]) for row in rows], (rows[-1][1], rows[-1][0]) if rows else after

    def heading(self, trial_id: str) -> tuple[int, pb.TrialInfo, pb.RecordPart]:
        """A trial's number and info, and its parameters and spec as the first part of its record."""
        query = "SELECT number, info, params, (SELECT spec FROM specs WHERE id = t.spec) FROM trials t WHERE id = ?"
        rows = self._query(query, [trial_id])
        if not rows:
            raise NotFoundError(f"there is no trial '{trial_id}'")
        number, info, params, spec = rows[0]
        part = pb.RecordPart(params=pb.TrialParams.FromString(params), spec=spec and pb.Spec.FromString(spec))
        return number, pb.TrialInfo.FromString(info), part

    def record(self, number: int, after: int) -> tuple[bytes, int]:
        """About 256 KiB of a record, from the part after `after`, and the id of the last part in it."""
        parts, size = [], 0
        with explained(self._path):
            query = "SELECT id, record FROM parts WHERE trial = ? AND id > ? ORDER BY id"
            cursor = self._connection.execute(query, [number, after])
            while size < _PART_BYTES and (row := cursor.fetchone()):
                after, size = row[0], size + len(row[1])
                parts.append(row[1])
            cursor.close()
        return b"".join(parts), after  # joined protobuf messages read as one

    def _select(self, wanted: pb.TrialFilter, condition: str, values: list[Any], order: str, most: int) -> list[Any]:
        filtered, filter_values = conditions_of(wanted)
        query = f"SELECT number, revision, info FROM trials WHERE {condition} AND {filtered} ORDER BY {order} LIMIT ?"
        return self._query(query, [*values, *filter_values, most])

    def _query(self, query: str, values: list[Any]) -> list[Any]:
        with explained(self._path):
            return self._connection.execute(query, values).fetchall()
