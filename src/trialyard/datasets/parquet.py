"""Writes decisions to Parquet, with a column type for every field of the game's messages."""

from typing import IO, Any

from trialyard._util.imports import require
from trialyard.datasets.decisions import context_of

require("pyarrow", "parquet")

import pyarrow as pa
import pyarrow.parquet as pq

from trialyard._util.text import strict_json
from trialyard.datasets.columns import Column, column_of
from trialyard.datasets.decisions import Decision
from trialyard.datasets.rows import as_row
from trialyard.errors import InputError
from trialyard.spec.spaces.space import Space

_GROUP_BYTES = 16 * 2**20
_SLICE_BYTES = 2**18  # rows are far larger as Python objects, so few are kept in that form


def _plain(kind: Any) -> Column:
    return kind, lambda values: pa.array(values, kind)


_JSON: Column = (
    pa.string(),
    lambda values: pa.array([None if v is None else strict_json(v) for v in values], pa.string()),
)
_TEXT = _plain(pa.string())
_COLUMNS = {
    **dict.fromkeys(("seed", "tick"), _plain(pa.int64())),
    **dict.fromkeys(("terminated", "truncated"), _plain(pa.bool_())),
    **dict.fromkeys(("note", "info", "config", "trial_config", "properties", "feedback_sources"), _JSON),
    **dict.fromkeys(("reward", "feedback"), _plain(pa.float64())),
}


class ParquetWriter:
    def __init__(self, file: IO[bytes], *, arrays_as_bytes: bool) -> None:
        self._file = file
        self._arrays_as_bytes = arrays_as_bytes
        self._writer: Any = None
        self._columns: dict[str, Column] = {}
        self._rows: list[dict[str, Any]] = []
        self._slices: list[Any] = []
        self._slice_rows = 1
        self._bytes = 0
        self._spaces: object = None
        self._known: dict[object, Column] = {}

    def add(self, decision: Decision) -> None:
        row = as_row(decision, lambda _, value: value)
        if (
            spaces := (
                context_of(decision).actor_class.observation_space,
                context_of(decision).actor_class.action_space,
            )
        ) != self._spaces:
            self._admit(decision, row, spaces)
        self._rows.append(row)
        if len(self._rows) >= self._slice_rows:
            self._convert()
        if self._bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        self._convert()
        if self._slices:
            self._writer.write_table(pa.Table.from_batches(self._slices))
            self._slices, self._bytes = [], 0

    def close(self) -> None:
        if self._writer:
            self._writer.close()

    def _admit(self, decision: Decision, row: dict[str, Any], spaces: tuple[Space, Space | None]) -> None:
        observation, action = map(self._column_for, spaces)
        typed = {**_COLUMNS, "observation": observation, "action": action, "next_observation": observation}
        columns = {name: typed.get(name, _TEXT) for name in row}
        kinds = observation[0], action[0]
        if self._writer is None:
            self._schema, self._first = pa.schema([(name, kind) for name, (kind, _) in columns.items()]), decision
            self._writer = pq.ParquetWriter(self._file, self._schema, compression="zstd")
        elif kinds != (self._columns["observation"][0], self._columns["action"][0]):
            one, other = (f"'{d.actor.name}' in {d.trial.environment}" for d in (self._first, decision))
            raise InputError(
                f"{one} and {other} have different spaces, and a Parquet file has one schema: filter by game or actor"
            )
        if columns != self._columns:  # equal types may still differ in an enum's names, or an array's shape
            self._convert()
        self._columns, self._spaces = columns, spaces

    def _column_for(self, space: Any) -> Column:
        """Seats whose spaces are alike share one, so that their rows are converted together."""
        kind = getattr(space, "message_class", type(space))
        likeness = space.wire.SerializeToString() if hasattr(space, "wire") else kind
        if likeness not in self._known:
            self._known[likeness] = column_of(space, arrays_as_bytes=self._arrays_as_bytes)
        return self._known[likeness]

    def _convert(self) -> None:
        if rows := self._rows:
            piece = pa.RecordBatch.from_arrays(
                [self._column(name, rows) for name in self._columns], schema=self._schema
            )
            self._slice_rows = max(1, min(2 * self._slice_rows, len(rows) * _SLICE_BYTES // piece.nbytes))
            self._slices.append(piece)
            self._rows, self._bytes = [], self._bytes + piece.nbytes

    def _column(self, name: str, rows: list[dict[str, Any]]) -> Any:
        try:
            return self._columns[name][1]([row[name] for row in rows])
        except (ValueError, OverflowError, pa.ArrowException) as error:
            if len(rows) > 1:  # to name the row
                for row in rows:
                    self._column(name, [row])
            where = f"the {name} of '{rows[0]['seat']}' at tick {rows[0]['tick']} of trial '{rows[0]['trial']}'"
            raise InputError(f"{where} cannot be written exactly: {error}. JSON Lines can hold it") from None
