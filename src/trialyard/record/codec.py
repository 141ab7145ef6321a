"""Translates between the entries of a trial's log and the `Record` messages that the store keeps."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from trialyard import pb
from trialyard.core.events import Action, Entry, Step
from trialyard.wire.codec import fits_columns, split_by_seats
from trialyard.wire.frames import read_action, read_step, write_action, write_step


def encode(entries: Iterable[Entry], *, with_routines: bool) -> bytes:
    """A `Routine` stands for a run of steps and actions that have no more fields than it holds."""
    record = pb.Record()
    add = record.entries.add
    steps: list[Step] = []
    actions: list[Action] = []
    for entry in entries:
        if type(entry) is Action:
            if steps and entry.extra is None and not entry.note:
                actions.append(entry)
                continue
        elif (
            type(entry) is Step
            and not (entry.aids or entry.info)
            and with_routines
            and entry.tick
            and fits_columns(entry)
        ):
            steps.append(entry)
            continue
        if steps:
            _write_routine(add().routine, steps, actions)
            steps, actions = [], []
        write_entry(add(), entry)
    if steps:
        _write_routine(add().routine, steps, actions)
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
        kind = entry.WhichOneof("kind")
        if kind == "routine":
            yield from _read_routine(entry.routine)
        elif kind == "action":
            action = read_action(0, entry.action)
            action.seat, action.seconds = entry.seat, entry.seconds
            yield action
        else:
            yield read_step(0, entry.step, seats) if kind == "step" else entry


def expand_routines(record: pb.Record) -> pb.Record:
    """The same record with an entry for each step and action."""
    if not any(entry.HasField("routine") for entry in record.entries):
        return record
    expanded = pb.Record()
    for entry in record.entries:
        for one in _read_routine(entry.routine) if entry.HasField("routine") else (entry,):
            write_entry(expanded.entries.add(), one)
    return expanded


def _write_routine(wire: pb.Routine, steps: Sequence[Step], actions: Sequence[Action]) -> None:
    wire.tick = steps[0].tick - 1
    wire.steps.extend([seats for step in steps for seats in (step.observed, step.asked, step.rewarded)])
    wire.observations.extend([observation for step in steps for observation in step.observations])
    wire.rewards.extend([reward for step in steps for reward in step.rewards])
    wire.answered.extend([action.seat for action in actions])
    wire.seconds.extend([action.seconds for action in actions])
    wire.payloads.extend([action.payload for action in actions])


def _read_routine(wire: pb.Routine) -> Iterator[Entry]:
    answers = zip(wire.answered[:], wire.seconds[:], wire.payloads[:], strict=True)

    def actions(tick: int, count: int) -> Iterator[Action]:
        return (Action(0, tick, payload, "", None, seat, seconds) for seat, seconds, payload in islice(answers, count))

    yield from actions(wire.tick, wire.first_answers)
    observed, asked, rewarded = wire.steps[0::3], wire.steps[1::3], wire.steps[2::3]
    values = split_by_seats(wire.observations[:], observed), split_by_seats(wire.rewards[:], rewarded)
    for tick, fields in enumerate(zip(observed, asked, rewarded, *values, strict=True), wire.tick + 1):
        yield (step := Step(0, tick, *fields))
        yield from actions(tick, step.asked.bit_count())
