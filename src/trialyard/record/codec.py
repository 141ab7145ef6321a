"""Translates between the entries of a trial's log and the `Record` messages that the store keeps."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, repeat

from trialyard import pb
from trialyard.core.events import Action, Entry, Step
from trialyard.wire.codec import fits_columns, read_step_values, write_step_values
from trialyard.wire.frames import read_action, read_step, write_action, write_step

_PIECE_BYTES = 2**18
_SHORTEST_ROUTINE = 4  # fewer entries are quicker to write one by one


def encode(entries: Sequence[Entry]) -> bytes:
    """Large steps are written a few at a time, since protobuf's buffers for all of them would be fresh memory."""
    first = next((entry for entry in entries if type(entry) is Step), None)
    size = _PIECE_BYTES // (sum(map(len, first.observations)) + 1 if first else 1) * 2 + _SHORTEST_ROUTINE
    if len(entries) <= size:
        return _encode(entries)
    return b"".join([_encode(entries[start : start + size]) for start in range(0, len(entries), size)])


def _encode(entries: Sequence[Entry]) -> bytes:
    """A `Routine` stands for a run of steps and actions that have no more fields than it holds."""
    record = pb.Record()
    add = record.entries.add
    if len(entries) < _SHORTEST_ROUTINE:
        for entry in entries:
            write_entry(add(), entry)
        return record.SerializeToString()
    steps: list[Step] = []
    actions: list[Action] = []
    first_answers = 0
    for entry in entries:
        if type(entry) is Action and entry.extra is None:
            actions.append(entry)
        elif type(entry) is Step and entry.tick and fits_columns(entry):
            first_answers = first_answers if steps else len(actions)
            steps.append(entry)
        else:
            _write_run(record, steps, actions, first_answers)
            steps, actions = [], []
            write_entry(add(), entry)
    _write_run(record, steps, actions, first_answers)
    return record.SerializeToString()


def write_entry(wire: pb.Entry, entry: Entry) -> pb.Entry:
    if type(entry) is Action:
        wire.seat, wire.seconds = entry.seat, entry.seconds
        write_action(wire.action, entry)
    elif isinstance(entry, Step):
        write_step(wire.step, entry)
    else:
        wire.CopyFrom(entry)  # type: ignore[arg-type]
    return wire


def read_entries(record: pb.Record, seats: int) -> Iterator[Entry]:
    for entry in record.entries:
        yield from read_entry(entry, seats)


def read_entry(wire: pb.Entry, seats: int) -> Iterable[Entry]:
    """A routine stands for many."""
    kind = wire.WhichOneof("kind")
    if kind == "routine":
        return _read_routine(wire.routine)
    if kind == "action":
        action = read_action(0, wire.action)
        action.seat, action.seconds = wire.seat, wire.seconds
        return (action,)
    return (read_step(0, wire.step, seats) if kind == "step" else wire,)


def expand_routines(record: pb.Record) -> pb.Record:
    """The same record with an entry for each step and action."""
    if not any(entry.HasField("routine") for entry in record.entries):
        return record
    return pb.Record(entries=expanded_entries(record))


def expanded_entries(record: pb.Record) -> Iterator[pb.Entry]:
    for entry in record.entries:
        if entry.HasField("routine"):
            yield from (write_entry(pb.Entry(), one) for one in _read_routine(entry.routine))
        else:
            yield entry


def _write_run(record: pb.Record, steps: Sequence[Step], actions: Sequence[Action], first_answers: int) -> None:
    if not steps:
        for action in actions:
            write_entry(record.entries.add(), action)
        return
    wire = record.entries.add().routine
    wire.tick, wire.first_answers = steps[0].tick - 1, first_answers
    wire.steps.extend([seats for step in steps for seats in (step.observed, step.asked, step.rewarded)])
    write_step_values(wire, steps)
    wire.answered.extend([action.seat for action in actions])
    wire.seconds.extend([action.seconds for action in actions])
    wire.payloads.extend([action.payload for action in actions])
    if any(notes := [action.note for action in actions]):
        wire.notes.extend(notes)


def _read_routine(wire: pb.Routine) -> Iterator[Entry]:
    steps, answers = split_routine(wire)
    yield from next(answers)
    for step, own in zip(steps, answers, strict=True):
        yield step
        yield from own


def split_routine(wire: pb.Routine) -> tuple[Iterator[Step], Iterator[list[Action]]]:
    """Returns a routine's steps, and its lists of actions: the first answers, and then those after each step."""
    sets = wire.steps[:]
    observed = sets[0::3]
    asked = sets[1::3]
    rewarded = sets[2::3]
    values = read_step_values(wire, observed, asked, rewarded)
    steps = map(Step, repeat(0), count(wire.tick + 1), observed, asked, rewarded, *values)
    seats = wire.answered[:]
    seconds = wire.seconds[:]
    payloads = wire.payloads[:]
    notes = wire.notes[:] or [""] * len(seats)
    if len(sets) % 3 or len(values[-1]) != len(asked) or not len(seats) == len(seconds) == len(payloads) == len(notes):
        raise ValueError("the columns of a routine differ in length")
    counts = [wire.first_answers, *map(int.bit_count, asked)]
    ticks = chain.from_iterable(map(repeat, count(wire.tick), counts))
    actions = map(Action, repeat(0), ticks, payloads, notes, repeat(None), seats, seconds)
    return steps, map(list, map(islice, repeat(actions), counts))
