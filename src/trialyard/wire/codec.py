"""Turns batches of events into bytes and back. Only this file knows frames from columns, and what a peer can read.

The commonest events are written as columns: a flat list for each field, which costs far less than a protobuf message
for each event. All others are written as frames. service.proto describes both.

This runs for every tick, so it copies a repeated field with `[:]`, which is the quickest way to read one, and builds
events with `map`.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, repeat
from typing import Any

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.core.events import Action, Actions, Event, Join, SeatName, Start, Step, Turn
from trialyard.limits import ACTORS
from trialyard.wire.frames import from_orchestrator, from_service, write_bare_frame, write_frame, write_seats

COLUMN_SEATS = 64  # a set of seats in a column is a uint64


@dataclass(slots=True)
class EventBatch:
    """The events that travel in one message of a stream, with their size in bytes."""

    events: Sequence[Event] = ()
    size: int = 0
    handled: int = 0
    """How many more of the other end's batches have been handled."""


class Codec:
    """Encodes and decodes for one end of one stream. It learns what the peer reads from its Hello or Welcome."""

    def __init__(self, *, peer_is_service: bool) -> None:
        self._peer_is_service = peer_is_service
        self._most_seats = ACTORS.value
        self._columns = False  # the peer reads columns, and takes a Start or Join without seats for a repeat
        self._seats: tuple[SeatName, ...] = ()  # the seats of the last Start or Join

    def encode(self, batch: EventBatch) -> bytes:
        """Returns a batch as a serialised `pb.Batch`."""
        wire = pb.Batch()
        events = batch.events
        if batch.handled:
            wire.handled = batch.handled
        # Columns are handled after frames, so only a slot's last event can go in them.
        last = {event.slot: event for event in events} if self._columns else {}
        all_are_last = len(last) == len(events)
        turns = []
        answers = []
        actions = []
        steps = []
        add_frame = wire.frames.add
        for event in events:
            if all_are_last or last.get(event.slot) is event:
                if type(event) is Turn:
                    if event.extra is None:
                        turns.append(event)
                        continue
                elif type(event) is Action:
                    if event.extra is None:
                        answers.append(event)
                        continue
                elif type(event) is Actions:
                    if not event.seats >> COLUMN_SEATS:
                        actions.append(event)
                        continue
                elif type(event) is Step and fits_columns(event):
                    steps.append(event)
                    continue
            frame = add_frame()
            write_bare_frame(frame, event)
            if type(event) is Start or type(event) is Join:
                may_leave_seats_out = self._columns and self._repeats_seats(event)
                if not may_leave_seats_out:
                    write_seats(frame, event)
        if turns:
            _write_turns(wire.turns, turns)
        if answers:
            _write_answers(wire.answers, answers)
        if actions:
            _write_actions(wire.actions, actions)
        if steps:
            _write_steps(wire.steps, steps)
        return wire.SerializeToString()

    def decode(self, data: bytes) -> EventBatch:
        """Reads a serialised `pb.Batch`. Raises DecodeError, or ValueError for columns that do not line up."""
        wire = pb.Batch.FromString(data)
        events = list[Event]()
        for field, value in wire.ListFields():
            if field.name == "frames":
                events += map(self._read_frame, value)
            elif field.name != "handled":
                read, is_from_service = _COLUMN_READERS[field.name]
                if is_from_service == self._peer_is_service:
                    events += read(value)
                else:  # these are not the peer's to send. As frames, they make each trial name the sender's mistake
                    events += (write_frame(pb.Frame(), event) for event in read(value))
        return EventBatch(events, len(data), wire.handled)

    def _repeats_seats(self, event: Start | Join) -> bool:
        """Returns whether an event has the seats of the last Start or Join, and remembers its seats for the next."""
        is_repeat = event.seats is self._seats or event.seats == self._seats
        self._seats = event.seats
        return is_repeat

    def _read_frame(self, frame: pb.Frame) -> Event:
        event = from_service(frame, self._most_seats) if self._peer_is_service else from_orchestrator(frame)
        if type(event) is Start or type(event) is Join:
            if event.seats:
                self._seats = event.seats
            else:
                event.seats = self._seats
        elif event is frame and not frame.slot:
            kind = frame.WhichOneof("kind")
            if kind in ("hello", "welcome"):
                greeting = frame.hello if kind == "hello" else frame.welcome
                self._columns = greeting.columns and greeting.compact
        return event


def fits_columns(step: Step) -> bool:
    """Returns whether columns can hold a step: it has nothing rare, and its sets of seats fit in 64 bits."""
    return step.extra is None and not (step.observed | step.asked | step.rewarded) >> COLUMN_SEATS


def _write_turns(wire: pb.TurnColumns, turns: list[Turn]) -> None:
    wire.slots.extend([turn.slot for turn in turns])
    wire.ticks.extend([turn.tick for turn in turns])
    wire.observations.extend([turn.observation for turn in turns])
    wire.rewards.extend([turn.reward for turn in turns])
    wire.acts.extend([turn.act for turn in turns])
    aids = [turn.aids for turn in turns]
    if any(aids):
        wire.aids.extend(aids)


def _read_turns(wire: pb.TurnColumns) -> Iterator[Event]:
    slots = wire.slots[:]
    aids = wire.aids[:] or [b""] * len(slots)
    return map(Turn, *_aligned(slots, wire.ticks[:], wire.observations[:], wire.rewards[:], wire.acts[:], aids))


def _write_answers(wire: pb.AnswerColumns, answers: list[Action]) -> None:
    wire.slots.extend([action.slot for action in answers])
    wire.ticks.extend([action.tick for action in answers])
    wire.payloads.extend([action.payload for action in answers])
    wire.seconds.extend([action.own_seconds for action in answers])
    notes = [action.note for action in answers]
    if any(notes):
        wire.notes.extend(notes)


def _read_answers(wire: pb.AnswerColumns) -> Iterator[Event]:
    slots = wire.slots[:]
    ticks = wire.ticks[:]
    payloads = wire.payloads[:]
    notes = wire.notes[:] or [""] * len(slots)
    own_seconds = wire.seconds[:] or [0.0] * len(slots)
    _aligned(slots, ticks, payloads, notes, own_seconds)
    # The constants are the defaults of `extra`, `seat`, `seconds` and `paused_seconds`.
    return map(Action, slots, ticks, payloads, notes, repeat(None), repeat(0), repeat(0.0), repeat(0.0), own_seconds)


def _write_actions(wire: pb.ActionsColumns, sets: list[Actions]) -> None:
    wire.slots.extend([actions.slot for actions in sets])
    wire.ticks.extend([actions.tick for actions in sets])
    wire.seats.extend([actions.seats for actions in sets])
    wire.payloads.extend([payload for actions in sets for payload in actions.payloads])


def _read_actions(wire: pb.ActionsColumns) -> Iterator[Event]:
    seats = wire.seats[:]
    payloads = split_by_seats(wire.payloads[:], seats)
    return map(Actions, *_aligned(wire.slots[:], wire.ticks[:], seats, payloads))


def _write_steps(wire: pb.StepColumns, steps: list[Step]) -> None:
    wire.slots.extend([step.slot for step in steps])
    wire.ticks.extend([step.tick for step in steps])
    wire.observed.extend([step.observed for step in steps])
    wire.asked.extend([step.asked for step in steps])
    wire.rewarded.extend([step.rewarded for step in steps])
    wire.seconds.extend([step.own_seconds for step in steps])
    write_step_values(wire, steps)


def write_step_values(wire: pb.StepColumns | pb.Routine, steps: Sequence[Step]) -> None:
    """Writes steps' observations, rewards, aids and infos as columns, for a batch or for a record."""
    wire.observations.extend([observation for step in steps for observation in step.observations])
    wire.rewards.extend([reward for step in steps for reward in step.rewards])
    if any([step.aids for step in steps]):  # noqa: C419 (a list is quicker than a generator)
        # Once the column is in use, a step with no aids needs an empty value for each seat.
        lists = [step.aids or repeat(b"", (step.observed | step.asked).bit_count()) for step in steps]
        wire.aids.extend(list(chain.from_iterable(lists)))
    infos = [step.info for step in steps]
    if any(infos):
        wire.infos.extend(infos)


def _read_steps(wire: pb.StepColumns) -> Iterable[Event]:
    slots = wire.slots[:]
    observed = wire.observed[:]
    asked = wire.asked[:]
    rewarded = wire.rewarded[:]
    observations, rewards, aids, infos = read_step_values(wire, observed, asked, rewarded)
    own_seconds = wire.seconds[:] or [0.0] * len(slots)
    columns = (slots, wire.ticks[:], observed, asked, rewarded, observations, rewards, aids, infos)
    _aligned(*columns, own_seconds)
    steps = map(Step, *columns, repeat(None), own_seconds)  # None is each step's `extra`
    return map(_with_checked_aids, steps) if wire.aids else steps


def read_step_values(
    wire: pb.StepColumns | pb.Routine, observed: list[int], asked: list[int], rewarded: list[int]
) -> tuple[Sequence[Any], ...]:
    """Returns four columns, with an item for each step: its observations, its rewards, its aids and its info."""
    aids = wire.aids[:]
    return (
        split_by_seats(wire.observations[:], observed),
        split_by_seats(wire.rewards[:], rewarded),
        split_by_seats(aids, list(map(int.__or__, observed, asked))) if aids else [()] * len(observed),
        wire.infos[:] or [""] * len(observed),
    )


def _with_checked_aids(step: Step) -> Event:
    """Returns a step whose aids all parse, or else a failure for its slot.

    Aids in columns are bytes, so that a malformed one fails its own trial and not the whole batch.
    """
    kept: Sequence[bytes] = ()  # stays empty if no seat has any aids
    try:
        for aids in step.aids:
            if aids:
                kept = step.aids
                pb.Aids.FromString(aids)
    except DecodeError:
        return pb.Frame(slot=step.slot, failure=pb.Failure(detail="its step has aids that are not an Aids message"))
    step.aids = kept
    return step


def _aligned(*columns: Sequence[Any]) -> tuple[Sequence[Any], ...]:
    """Returns the columns, or raises ValueError if their lengths differ, which `map` would hide."""
    if len(set(map(len, columns))) != 1:
        raise ValueError("the columns differ in length")
    return columns


def split_by_seats(values: list[Any], seats: list[int]) -> Sequence[Sequence[Any]]:
    """Splits a flat column into a list for each set of seats, with one value for each seat of the set."""
    if not (values or any(seats)):
        return [()] * len(seats)
    ends = list(accumulate(map(int.bit_count, seats), initial=0))
    if ends[-1] != len(values):
        raise ValueError("there is not one value for each seat")
    return [values[start:end] for start, end in pairwise(ends)]


# For each of a batch's fields of columns: its reader, and whether it is a service that sends it.
_COLUMN_READERS: dict[str, tuple[Any, bool]] = {
    "turns": (_read_turns, False),
    "answers": (_read_answers, True),
    "actions": (_read_actions, False),
    "steps": (_read_steps, True),
}
