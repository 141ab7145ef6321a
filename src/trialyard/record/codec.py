"""Translates between the entries of a trial's journal and the `Record` messages that the store keeps.

A run of ordinary steps and actions is stored as one `Routine`, whose columns cost far less than a message for each.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, count, islice, repeat
from typing import Any

from trialyard import pb
from trialyard.core.events import Action, Entry, Step
from trialyard.record.arrays import unfolded
from trialyard.record.fields import opening
from trialyard.wire.codec import fits_columns, read_step_values, write_step_values
from trialyard.wire.frames import read_action, read_step, write_action, write_step

LONE_STEP = 5
"""The number of values that `encode_lone_steps` takes for each tick."""
_PIECE_BYTES = 2**18
_SHORTEST_ROUTINE = 4  # fewer entries are quicker to write one by one


def encode(entries: Sequence[Entry]) -> bytes:
    """Returns entries as a serialised `Record`.

    Large steps are written a few at a time, since protobuf's buffers for all of them would be fresh memory. Serialised
    records that are joined read as one.
    """
    first_step = next((entry for entry in entries if type(entry) is Step), None)
    step_bytes = sum(map(len, first_step.observations)) if first_step else 0
    steps_per_piece = _PIECE_BYTES // (step_bytes + 1)
    size = 2 * steps_per_piece + _SHORTEST_ROUTINE  # in entries, of which about every other is an action
    if len(entries) <= size:
        return _encode(entries)
    return b"".join([_encode(entries[start : start + size]) for start in range(0, len(entries), size)])


def encode_lone_steps(tick: int, values: Sequence[Any]) -> list[bytes]:
    """Returns ordinary ticks of a game with one seat as pieces, which are a serialised `Record` if they are joined.

    `values` has LONE_STEP values for each tick from `tick` on: the action's payload and seconds, and then the next
    step's observation, reward and aids. Each observation is a piece, so that only the joining copies it.
    """
    steps = len(values) // LONE_STEP
    wire = pb.Routine(tick=tick, first_answers=1)
    wire.steps.extend([1] * (3 * steps))
    wire.answered.extend([0] * steps)
    wire.payloads.extend(values[0::LONE_STEP])
    wire.seconds.extend(values[1::LONE_STEP])
    wire.rewards.extend(values[3::LONE_STEP])
    if any(aids := values[4::LONE_STEP]):
        wire.aids.extend(aids)
    observations = values[2::LONE_STEP]
    pieces = [wire.SerializeToString()] * (2 * steps + 1)
    pieces[1::2] = map(opening, repeat(pb.Routine.OBSERVATIONS_FIELD_NUMBER), map(len, observations))
    pieces[2::2] = observations
    length = sum(map(len, pieces))
    of_routine = opening(pb.Entry.ROUTINE_FIELD_NUMBER, length)
    return [opening(pb.Record.ENTRIES_FIELD_NUMBER, len(of_routine) + length), of_routine, *pieces]


def _encode(entries: Sequence[Entry]) -> bytes:
    """Serialises entries, with a `Routine` for each run of steps and actions that have no more fields than it holds."""
    record = pb.Record()
    add = record.entries.add
    if len(entries) < _SHORTEST_ROUTINE:
        for entry in entries:
            write_entry(add(), entry)
        return record.SerializeToString()
    steps: list[Step] = []
    actions: list[Action] = []
    first_answers = 0  # how many of the run's actions come before its first step
    for entry in entries:
        if type(entry) is Action and entry.extra is None:
            actions.append(entry)
        elif type(entry) is Step and entry.tick and fits_columns(entry):
            if not steps:
                first_answers = len(actions)
            steps.append(entry)
        else:
            _write_run(record, steps, actions, first_answers)
            steps = []
            actions = []
            write_entry(add(), entry)
    _write_run(record, steps, actions, first_answers)
    return record.SerializeToString()


def write_entry(wire: pb.Entry, entry: Entry) -> pb.Entry:
    """Writes one entry into an empty `pb.Entry`, and returns that message."""
    if type(entry) is Action:
        wire.seat = entry.seat
        wire.seconds = entry.seconds
        write_action(wire.action, entry)
    elif isinstance(entry, Step):
        write_step(wire.step, entry)
    else:
        wire.CopyFrom(entry)  # type: ignore[arg-type]
    return wire


def read_entries(record: pb.Record, seats: int) -> Iterator[Entry]:
    """Yields the entries of a part of a record, for a trial with this many seats."""
    for entry in unfolded(record):
        yield from read_entry(entry, seats)


def read_entry(wire: pb.Entry, seats: int) -> Iterable[Entry]:
    """Returns the entries that one of `unfolded` stands for. A routine stands for many, and any other for one."""
    kind = wire.WhichOneof("kind")
    if kind == "routine":
        return _read_routine(wire.routine)
    if kind == "action":
        action = read_action(0, wire.action)
        action.seat = wire.seat
        action.seconds = wire.seconds
        return (action,)
    if kind == "step":
        return (read_step(0, wire.step, seats),)
    return (wire,)


def expand_routines(record: pb.Record) -> pb.Record:
    """Returns the same record with no routines or arrays, and an entry for each step and action in their place."""
    if not any(entry.WhichOneof("kind") in ("routine", "arrays") for entry in record.entries):
        return record
    return pb.Record(entries=expanded_entries(record))


def expanded_entries(record: pb.Record) -> Iterator[pb.Entry]:
    """Yields a record's entries as protobuf messages, with each routine as its steps and actions."""
    for entry in unfolded(record):
        if entry.HasField("routine"):
            for step_or_action in _read_routine(entry.routine):
                yield write_entry(pb.Entry(), step_or_action)
        else:
            yield entry


def _write_run(record: pb.Record, steps: Sequence[Step], actions: Sequence[Action], first_answers: int) -> None:
    """Adds a run of steps and actions to a record: as a routine or, if it has no step, as single actions."""
    if not steps:
        for action in actions:
            write_entry(record.entries.add(), action)
        return
    wire = record.entries.add().routine
    wire.tick = steps[0].tick - 1
    wire.first_answers = first_answers
    wire.steps.extend([seats for step in steps for seats in (step.observed, step.asked, step.rewarded)])
    write_step_values(wire, steps)
    wire.answered.extend([action.seat for action in actions])
    wire.seconds.extend([action.seconds for action in actions])
    wire.payloads.extend([action.payload for action in actions])
    notes = [action.note for action in actions]
    if any(notes):
        wire.notes.extend(notes)


def _read_routine(wire: pb.Routine) -> Iterator[Entry]:
    """Yields a routine's steps and actions in the order in which they happened."""
    steps, answers = split_routine(wire)
    yield from next(answers)
    for step, actions in zip(steps, answers, strict=True):
        yield step
        yield from actions


def split_routine(wire: pb.Routine) -> tuple[Iterator[Step], Iterator[list[Action]]]:
    """Returns a routine's steps, and its lists of actions: the first answers, and then those after each step."""
    # The events are made with `map` and not in loops, which keeps the work for each tick out of the interpreter.
    sets = wire.steps[:]  # three sets of seats for each step
    observed = sets[0::3]
    asked = sets[1::3]
    rewarded = sets[2::3]
    values = read_step_values(wire, observed, asked, rewarded)
    # The arguments are Step's fields in order: the slot, the tick, the three sets, and then their values.
    steps = map(Step, repeat(0), count(wire.tick + 1), observed, asked, rewarded, *values)
    seats = wire.answered[:]
    seconds = wire.seconds[:]
    payloads = wire.payloads[:]
    notes = wire.notes[:] or [""] * len(seats)
    if len(sets) % 3 or len(values[-1]) != len(asked) or not len(seats) == len(seconds) == len(payloads) == len(notes):
        raise ValueError("the columns of a routine differ in length")
    counts = [wire.first_answers, *map(int.bit_count, asked)]  # how many actions each tick has
    ticks = chain.from_iterable(map(repeat, count(wire.tick), counts))  # each action's tick
    # The arguments are Action's fields in order, with 0 for the slot and None for the extra.
    actions = map(Action, repeat(0), ticks, payloads, notes, repeat(None), seats, seconds)
    actions_by_tick = map(list, map(islice, repeat(actions), counts))
    return steps, actions_by_tick
