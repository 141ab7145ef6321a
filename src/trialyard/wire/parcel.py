"""A batch as Python holds it, and its translation to and from the wire's columns."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, repeat
from typing import Any

from trialyard import pb
from trialyard.core.rows import ACTION, ACTIONS, STEP, TURN, Row

_COLUMNS = {
    TURN: ("turns", ("observations", "rewards", "acts")),
    ACTION: ("answers", ("payloads",)),
    ACTIONS: ("actions", ("seats", "payloads")),
    STEP: ("steps", ("observed", "asked", "rewarded", "observations", "rewards")),
}
_COLUMN_TYPES = (pb.TurnColumns, pb.AnswerColumns, pb.ActionsColumns, pb.StepColumns)


class Parcel:
    """Its frames are handled first, and then its rows, of which a slot has at most one."""

    __slots__ = ("batch", "handled", "rows", "size")

    def __init__(self, batch: pb.Batch | None, rows: Sequence[Row] = (), size: int = 0, handled: int = 0) -> None:
        self.batch = batch
        self.rows = rows
        self.size = size
        self.handled = handled

    @property
    def frames(self) -> Sequence[pb.Frame]:
        return () if self.batch is None else self.batch.frames[:]


def encode(parcel: Parcel) -> bytes:
    batch = pb.Batch() if parcel.batch is None else parcel.batch
    if parcel.handled:
        batch.handled = parcel.handled
    if rows := parcel.rows:
        kinds = {row[1] for row in rows}
        for kind in kinds:
            _write(batch, kind, rows if len(kinds) == 1 else [row for row in rows if row[1] == kind])
    return batch.SerializeToString()


def decode(data: bytes) -> Parcel:
    """Raises DecodeError, or ValueError for columns that do not line up."""
    batch, rows = pb.Batch.FromString(data), list[Row]()
    parcel = Parcel(None, rows, len(data))
    for _, value in batch.ListFields():
        if type(value) is int:
            parcel.handled = value
        elif type(value) in _COLUMN_TYPES:
            rows += _read(value)
        else:
            parcel.batch = batch
    return parcel


def _write(batch: pb.Batch, kind: int, rows: Sequence[Row]) -> None:
    name, fields = _COLUMNS[kind]
    columns = getattr(batch, name)
    for place, field in zip((0, *range(2, 9)), ("slots", "ticks", *fields), strict=False):
        values = [row[place] for row in rows]
        getattr(columns, field).extend(list(chain.from_iterable(values)) if type(values[0]) is list else values)


def _read(columns: Any) -> Iterator[Row]:
    rest: tuple[Any, ...]
    if type(columns) is pb.TurnColumns:
        kind, rest = TURN, (columns.observations[:], columns.rewards[:], columns.acts[:])
    elif type(columns) is pb.AnswerColumns:
        kind, rest = ACTION, (columns.payloads[:],)
    elif type(columns) is pb.ActionsColumns:
        seats = columns.seats[:]
        kind, rest = ACTIONS, (seats, _shared_out(columns.payloads[:], seats))
    else:
        observed, rewarded = columns.observed[:], columns.rewarded[:]
        shares = _shared_out(columns.observations[:], observed), _shared_out(columns.rewards[:], rewarded)
        kind, rest = STEP, (observed, columns.asked[:], rewarded, *shares)
    slots = columns.slots[:]
    return zip(slots, repeat(kind, len(slots)), columns.ticks[:], *rest, strict=True)


def _shared_out(values: list[Any], seats: list[int]) -> Sequence[Sequence[Any]]:
    """For each set of seats, its own values."""
    if not (values or any(seats)):
        return [()] * len(seats)
    ends = list(accumulate(map(int.bit_count, seats), initial=0))
    if ends[-1] != len(values):
        raise ValueError("there is not one value for each seat")
    return [values[start:end] for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
