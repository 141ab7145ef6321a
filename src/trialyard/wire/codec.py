"""Turns batches of events into bytes and back. Only this file knows frames from columns, and what a peer can read."""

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
    events: Sequence[Event] = ()
    size: int = 0
    handled: int = 0
    """How many more of the other end's batches have been handled."""


class Codec:
    """For one end of one stream. It learns what the peer reads from the peer's Hello or Welcome."""

    def __init__(self, *, peer_is_service: bool) -> None:
        self._peer_is_service = peer_is_service
        self._most_seats = ACTORS.value
        self._columns = False
        self._seats: tuple[SeatName, ...] = ()  # of the last Start or Join

    def encode(self, batch: EventBatch) -> bytes:
        wire = pb.Batch()
        events = batch.events
        if batch.handled:
            wire.handled = batch.handled
        # Columns are handled after frames, so only a slot's last event can go in them.
        last = {event.slot: event for event in events} if self._columns else {}
        all_are_last = len(last) == len(events)
        turns, answers, actions, steps, add_frame = [], [], [], [], wire.frames.add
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
            write_bare_frame(frame := add_frame(), event)
            if (type(event) is Start or type(event) is Join) and not (self._columns and self._repeats_seats(event)):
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
        """Raises DecodeError, or ValueError for columns that do not line up."""
        wire, events = pb.Batch.FromString(data), list[Event]()
        for field, value in wire.ListFields():
            if field.name == "frames":
                events += map(self._read_frame, value)
            elif field.name != "handled":
                read, is_from_service = _COLUMN_READERS[field.name]
                if is_from_service == self._peer_is_service:
                    events += read(value)
                else:  # the trial then names the sender's mistake
                    events += (write_frame(pb.Frame(), event) for event in read(value))
        return EventBatch(events, len(data), wire.handled)

    def _repeats_seats(self, event: Start | Join) -> bool:
        is_repeat, self._seats = event.seats == self._seats or event.seats is self._seats, event.seats
        return is_repeat

    def _read_frame(self, frame: pb.Frame) -> Event:
        event = from_service(frame, self._most_seats) if self._peer_is_service else from_orchestrator(frame)
        if type(event) is Start or type(event) is Join:
            self._seats = event.seats = event.seats or self._seats
        elif event is frame and not frame.slot and (kind := frame.WhichOneof("kind")) in ("hello", "welcome"):
            greeting = frame.hello if kind == "hello" else frame.welcome
            self._columns = greeting.columns and greeting.compact
        return event


def fits_columns(step: Step) -> bool:
    return step.extra is None and not (step.observed | step.asked | step.rewarded) >> COLUMN_SEATS


def _write_turns(wire: pb.TurnColumns, turns: list[Turn]) -> None:
    wire.slots.extend([turn.slot for turn in turns])
    wire.ticks.extend([turn.tick for turn in turns])
    wire.observations.extend([turn.observation for turn in turns])
    wire.rewards.extend([turn.reward for turn in turns])
    wire.acts.extend([turn.act for turn in turns])
    if any(aids := [turn.aids for turn in turns]):
        wire.aids.extend(aids)


def _read_turns(wire: pb.TurnColumns) -> Iterator[Event]:
    slots = wire.slots[:]
    rest = wire.ticks[:], wire.observations[:], wire.rewards[:], wire.acts[:], wire.aids[:] or [b""] * len(slots)
    return map(Turn, *_aligned(slots, *rest))


def _write_answers(wire: pb.AnswerColumns, answers: list[Action]) -> None:
    wire.slots.extend([action.slot for action in answers])
    wire.ticks.extend([action.tick for action in answers])
    wire.payloads.extend([action.payload for action in answers])
    wire.seconds.extend([action.own_seconds for action in answers])
    if any(notes := [action.note for action in answers]):
        wire.notes.extend(notes)


def _read_answers(wire: pb.AnswerColumns) -> Iterator[Event]:
    slots = wire.slots[:]
    notes = wire.notes[:] or [""] * len(slots)
    *given, seconds = _aligned(slots, wire.ticks[:], wire.payloads[:], notes, wire.seconds[:] or [0.0] * len(slots))
    return map(Action, *given, repeat(None), repeat(0), repeat(0.0), repeat(0.0), seconds)


def _write_actions(wire: pb.ActionsColumns, sets: list[Actions]) -> None:
    wire.slots.extend([actions.slot for actions in sets])
    wire.ticks.extend([actions.tick for actions in sets])
    wire.seats.extend([actions.seats for actions in sets])
    wire.payloads.extend([payload for actions in sets for payload in actions.payloads])


def _read_actions(wire: pb.ActionsColumns) -> Iterator[Event]:
    seats = wire.seats[:]
    return map(Actions, *_aligned(wire.slots[:], wire.ticks[:], seats, split_by_seats(wire.payloads[:], seats)))


def _write_steps(wire: pb.StepColumns, steps: list[Step]) -> None:
    wire.slots.extend([step.slot for step in steps])
    wire.ticks.extend([step.tick for step in steps])
    wire.observed.extend([step.observed for step in steps])
    wire.asked.extend([step.asked for step in steps])
    wire.rewarded.extend([step.rewarded for step in steps])
    wire.seconds.extend([step.own_seconds for step in steps])
    write_step_values(wire, steps)


def write_step_values(wire: pb.StepColumns | pb.Routine, steps: Sequence[Step]) -> None:
    wire.observations.extend([observation for step in steps for observation in step.observations])
    wire.rewards.extend([reward for step in steps for reward in step.rewards])
    if any([step.aids for step in steps]):  # noqa: C419
        lists = [step.aids or repeat(b"", (step.observed | step.asked).bit_count()) for step in steps]
        wire.aids.extend(list(chain.from_iterable(lists)))
    if any(infos := [step.info for step in steps]):
        wire.infos.extend(infos)


def _read_steps(wire: pb.StepColumns) -> Iterable[Event]:
    sets = wire.observed[:], wire.asked[:], wire.rewarded[:]
    slots = wire.slots[:]
    values = read_step_values(wire, *sets)
    *given, seconds = _aligned(slots, wire.ticks[:], *sets, *values, wire.seconds[:] or [0.0] * len(slots))
    steps = map(Step, *given, repeat(None), seconds)
    return map(_with_checked_aids, steps) if wire.aids else steps


def read_step_values(
    wire: pb.StepColumns | pb.Routine, observed: list[int], asked: list[int], rewarded: list[int]
) -> tuple[Sequence[Any], ...]:
    """Each step's observations, rewards, aids and info."""
    aids = wire.aids[:]
    return (
        split_by_seats(wire.observations[:], observed),
        split_by_seats(wire.rewards[:], rewarded),
        split_by_seats(aids, list(map(int.__or__, observed, asked))) if aids else [()] * len(observed),
        wire.infos[:] or [""] * len(observed),
    )


def _with_checked_aids(step: Step) -> Event:
    """Aids in columns are bytes, so that a malformed one fails its own trial and not the whole batch."""
    given: Sequence[bytes] = ()
    try:
        for aids in step.aids:
            if aids:
                given = step.aids
                pb.Aids.FromString(aids)
    except DecodeError:
        return pb.Frame(slot=step.slot, failure=pb.Failure(detail="its step has aids that are not an Aids message"))
    step.aids = given
    return step


def _aligned(*columns: Sequence[Any]) -> tuple[Sequence[Any], ...]:
    if len(set(map(len, columns))) != 1:
        raise ValueError("the columns differ in length")
    return columns


def split_by_seats(values: list[Any], seats: list[int]) -> Sequence[Sequence[Any]]:
    """For each set of seats, its own values."""
    if not (values or any(seats)):
        return [()] * len(seats)
    ends = list(accumulate(map(int.bit_count, seats), initial=0))
    if ends[-1] != len(values):
        raise ValueError("there is not one value for each seat")
    return [values[start:end] for start, end in pairwise(ends)]


_COLUMN_READERS: dict[str, tuple[Any, bool]] = {
    "turns": (_read_turns, False),
    "answers": (_read_answers, True),
    "actions": (_read_actions, False),
    "steps": (_read_steps, True),
}
