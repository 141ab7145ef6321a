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

_GROUP_BYTES = 16 * 2**20  # the size of a Parquet row group
_SLICE_BYTES = 2**18  # rows are far larger as Python objects, so few are kept in that form


def _plain(kind: Any) -> Column:
    """Returns a column of values that Arrow takes as they are."""
    return kind, lambda values: pa.array(values, kind)


_JSON: Column = (
    pa.string(),
    lambda values: pa.array([None if value is None else strict_json(value) for value in values], pa.string()),
)
_TEXT = _plain(pa.string())


def _flat(numbers: Any) -> list[Any]:
    """Returns nested lists of numbers as one list. Multiplying makes a number of a bool, which Arrow refuses."""
    return [number for part in numbers for number in _flat(part)] if isinstance(numbers, list) else [numbers * 1]


# Many a game gives float64 where its space says float32. A double holds both exactly, and Arrow refuses to round.
_VECTOR: Column = (
    pa.list_(pa.float64()),
    lambda values: pa.array([None if value is None else _flat(value) for value in values], pa.list_(pa.float64())),
)
# The observations and the action take their types from their spaces. Any other column that is not here is text.
_COLUMNS = {
    **dict.fromkeys(("seed", "tick"), _plain(pa.int64())),
    **dict.fromkeys(("terminated", "truncated"), _plain(pa.bool_())),
    **dict.fromkeys(("note", "info", "config", "trial_config", "properties", "feedback_sources"), _JSON),
    **dict.fromkeys(("reward", "feedback"), _plain(pa.float64())),
    "reward_vector": _VECTOR,
}


class ParquetWriter:
    """Writes decisions to a Parquet file, whose schema comes from the first decision's spaces.

    Rows are converted to Arrow in small slices, and the slices are written together as a row group.
    """

    def __init__(self, file: IO[bytes], *, arrays_as_bytes: bool) -> None:
        self._file = file
        self._arrays_as_bytes = arrays_as_bytes
        self._writer: Any = None
        self._columns: dict[str, Column] = {}
        self._rows: list[dict[str, Any]] = []  # not yet converted
        self._slices: list[Any] = []  # converted, and not yet written
        self._slice_rows = 1  # how many rows make a slice, which is learnt from their size
        self._bytes = 0  # of the slices
        self._spaces: object = None  # the last decision's
        self._known: dict[object, Column] = {}  # by what makes spaces alike

    def add(self, decision: Decision) -> None:
        """Adds a decision's row. Raises InputError if its spaces, or the values so far, do not fit the schema."""
        row = as_row(decision, lambda _, value: value)
        actor_class = context_of(decision).actor_class
        spaces = actor_class.observation_space, actor_class.action_space
        if spaces != self._spaces:
            self._switch_spaces(decision, row, spaces)
        self._rows.append(row)
        if len(self._rows) >= self._slice_rows:
            self._convert()
        if self._bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        """Writes the rows so far as one row group."""
        self._convert()
        if self._slices:
            self._writer.write_table(pa.Table.from_batches(self._slices))
            self._slices = []
            self._bytes = 0

    def close(self) -> None:
        """Ends the file. Rows that have not been flushed are left out."""
        if self._writer:
            self._writer.close()

    def _switch_spaces(self, decision: Decision, row: dict[str, Any], spaces: tuple[Space, Space | None]) -> None:
        """Takes the columns for a decision's spaces. The first decision's set the schema, which the others must fit."""
        observation, action = map(self._column_for, spaces)
        typed = {**_COLUMNS, "observation": observation, "action": action, "next_observation": observation}
        columns = {name: typed.get(name, _TEXT) for name in row}
        kinds = observation[0], action[0]
        if self._writer is None:
            self._schema = pa.schema([(name, kind) for name, (kind, _) in columns.items()])
            self._first = decision
            self._writer = pq.ParquetWriter(self._file, self._schema, compression="zstd")
        elif kinds != (self._columns["observation"][0], self._columns["action"][0]):
            first = f"'{self._first.actor.name}' in {self._first.trial.environment}"
            other = f"'{decision.actor.name}' in {decision.trial.environment}"
            raise InputError(
                f"{first} and {other} have different spaces, and a Parquet file has one schema: filter by game or actor"
            )
        if columns != self._columns:  # equal types may still differ in an enum's names, or an array's shape
            self._convert()
        self._columns = columns
        self._spaces = spaces

    def _column_for(self, space: Any) -> Column:
        """Returns a space's column. Spaces that are alike share one, so that their rows are converted together."""
        kind = getattr(space, "message_class", type(space))
        likeness = space.wire.SerializeToString() if hasattr(space, "wire") else kind
        if likeness not in self._known:
            self._known[likeness] = column_of(space, arrays_as_bytes=self._arrays_as_bytes)
        return self._known[likeness]

    def _convert(self) -> None:
        """Converts the waiting rows into a slice, and learns from its size how many rows the next should have."""
        rows = self._rows
        if not rows:
            return
        piece = pa.RecordBatch.from_arrays([self._column(name, rows) for name in self._columns], schema=self._schema)
        self._slice_rows = max(1, min(2 * self._slice_rows, len(rows) * _SLICE_BYTES // piece.nbytes))
        self._slices.append(piece)
        self._rows = []
        self._bytes += piece.nbytes

    def _column(self, name: str, rows: list[dict[str, Any]]) -> Any:
        """Returns one column of these rows as an Arrow array. Raises InputError for a value that does not fit."""
        _, build = self._columns[name]
        try:
            return build([row[name] for row in rows])
        except (ValueError, OverflowError, pa.ArrowException) as error:
            if len(rows) > 1:  # each row is tried alone, so that the error names the row at fault
                for row in rows:
                    self._column(name, [row])
            where = f"the {name} of '{rows[0]['seat']}' at tick {rows[0]['tick']} of trial '{rows[0]['trial']}'"
            raise InputError(f"{where} cannot be written exactly: {error}. JSON Lines can hold it") from None
