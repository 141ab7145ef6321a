"""Groups a record's entries into ticks, and decodes no payload. Whatever needs ticks reads them through this."""

import json
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

from trialyard import pb
from trialyard.core.events import Action, Step, StepExtra, members
from trialyard.record.arrays import unfolded
from trialyard.record.codec import read_entry, split_routine

NO_STEP = Step(0, 0, 0, 0, 0, (), ())
"""Stands for a step that the record does not have."""
NO_EXTRA = StepExtra()


@dataclass(slots=True)
class RecordedTick:
    """A step, all that was recorded before the next step, and that next step. Seats are given by their numbers."""

    step: Step
    answers: list[Action]
    """The seats' answers, with the answers that could not be read."""
    others: list[pb.Entry]
    """The other entries. Their feedback is that which came during this tick, whichever tick it grades."""
    result: Step
    """The step that the actions led to. It is `NO_STEP` for the last tick, whose actions were never played."""
    answers_before: list[int] | None = None
    """For each of the last notes, which came after some answer, the number of answers before it."""

    def is_ordinary(self) -> bool:
        """Returns whether the tick has only observations, aids, moves with their notes, rewards and an info."""
        if self.others or self.step.extra or self.result.extra:
            return False
        return len(self.moves()) == len(self.answers)

    def entries(self, kind: str) -> list[pb.Entry]:
        """Returns the other entries of one kind, which is the name of a field of `pb.Entry`."""
        return [entry for entry in self.others if entry.WhichOneof("kind") == kind]

    def attempts_of_notes(self) -> list[int]:
        """Returns for each note that came with no action how many answers its seat had given at this tick before it."""
        notes = self.entries("note")
        late = self.answers_before or []
        counts = [0] * (len(notes) - len(late)) + late
        return [
            sum(answer.seat == note.seat for answer in self.answers[:count])
            for note, count in zip(notes, counts, strict=True)
        ]

    def add_other(self, entry: pb.Entry) -> None:
        """Adds an entry that is no step or answer."""
        self.others.append(entry)
        if self.answers and entry.HasField("note"):
            self.answers_before = self.answers_before or []
            self.answers_before.append(len(self.answers))

    def observations(self) -> dict[int, bytes]:
        """Returns the observations that this tick's step gave, by seat."""
        return dict(zip(members(self.step.observed), self.step.observations, strict=True))

    def moves(self) -> list[Action]:
        """Returns the answers that could be read."""
        for answer in self.answers:  # most ticks have no answer with an extra, and need no new list
            if answer.extra is not None:
                return [answer for answer in self.answers if not is_unreadable(answer)]
        return self.answers

    def default_actions(self) -> dict[int, bytes]:
        """Returns the actions that were played in place of absent seats' moves, by seat."""
        return {
            entry.seat: entry.absence.default_action
            for entry in self.entries("absence")
            if entry.absence.HasField("default_action")
        }

    def actions(self) -> dict[int, bytes]:
        """Returns the moves and the default actions, in seat order and not in the order of their arrival."""
        actions = {move.seat: move.payload for move in self.moves()}
        if self.others:
            actions |= self.default_actions()
        return dict(sorted(actions.items())) if len(actions) > 1 else actions

    def forfeits(self) -> list[tuple[int, float]]:
        """Returns each payment for a forfeit or another fault, with the seat that got it."""
        return [(entry.seat, entry.forfeit_reward) for entry in self.entries("forfeit_reward")]

    def effects(self) -> tuple[Step, ...]:
        """Returns the steps whose rewards, info and ends a history shows at this tick.

        That is the tick's result. Tick 0 also shows its own step, since the reset has no tick before it.
        """
        return (self.result,) if self.step.tick else (self.step, self.result)

    def extras(self) -> list[StepExtra]:
        """Returns the extras of the steps in `effects`."""
        return [step.extra for step in self.effects() if step.extra]

    def info(self) -> str:
        """Returns the info of the steps in `effects`, as a JSON object or empty."""
        if self.step.tick:
            return self.result.info
        reset_info = json.loads(self.step.info or "{}")
        return json.dumps(reset_info | json.loads(self.result.info or "{}"))

    def earnings(self) -> dict[int, float]:
        """Returns what seats earned at this tick, with the payments for forfeits, in seat order."""
        payments = self.forfeits() if self.others else []
        for step in self.effects():
            payments += rewards_in(step)
        earnings: dict[int, float] = {}
        for seat, reward in sorted(payments):
            if reward:
                earnings[seat] = earnings.get(seat, 0.0) + reward
        return earnings

    def rewards(self) -> dict[int, float]:
        """Returns the earnings, and a 0 for each other seat that acted and that the next step names."""
        result = self.result
        rewards = self.earnings()
        named = result.observed | result.asked | result.rewarded
        if result.extra:
            named |= result.extra.viewed
        for seat in self.actions():
            if (named >> seat) & 1:
                rewards.setdefault(seat, 0.0)
        return dict(sorted(rewards.items())) if len(rewards) > 1 else rewards

    def reward_vectors(self) -> dict[int, pb.Aids]:
        """Returns by seat those aids of the next step that have a vector reward."""
        following = RecordedTick(self.result, [], [], NO_STEP).aids()
        by_seat = {seat: pb.Aids.FromString(aids) for seat, aids in following.items() if aids}
        return {seat: aids for seat, aids in by_seat.items() if aids.HasField("reward_vector")}

    def aids(self) -> dict[int, bytes]:
        """Returns a serialised `pb.Aids` by seat. In earlier records, some aids follow their step as entries."""
        step = self.step
        aids = dict(zip(members(step.observed | step.asked), step.aids, strict=False))
        if step.extra and step.extra.original:
            aids = {view.seat: view.aids.SerializeToString() for view in step.extra.original.views}
        if not self.others:
            return aids
        for entry in self.entries("aids"):
            merged = pb.Aids.FromString(aids.get(entry.seat, b""))
            for field, _ in entry.aids.aids.ListFields():
                merged.ClearField(field.name)
            merged.MergeFrom(entry.aids.aids)
            aids[entry.seat] = merged.SerializeToString()
        return aids


@dataclass(slots=True)
class SoloRun:
    """Consecutive ticks of a trial with one seat, as columns.

    At each of them, the seat was shown an observation, moved and was paid, and nothing else happened. `actions`,
    `notes`, `rewards` and `infos` have an item for each tick. `observations` and `aids` have an item for each tick but
    the first.
    """

    first: RecordedTick
    """The run's first tick. Only its step counts: the rest is in the columns."""
    actions: list[bytes]
    notes: list[str]
    rewards: list[float]
    infos: list[str]
    observations: list[bytes]
    aids: list[bytes]


def is_unreadable(answer: Action) -> bool:
    """Returns whether an answer says that its actor could not form an action."""
    return answer.extra is not None and answer.extra.HasField("unreadable")


def rewards_in(step: Step) -> Iterable[tuple[int, float]]:
    """Returns a step's rewards, as pairs of a seat and its reward."""
    return zip(members(step.rewarded), step.rewards)  # noqa: B905 (a keyword makes it twice as slow)


class TickReader:
    """Turns a record's parts into ticks.

    It takes the parts in order, and may begin with any part. It passes over a tick whose step it has not met.
    """

    def __init__(self, seats: int) -> None:
        self._seats = seats
        self.present = RecordedTick(NO_STEP, [], [], NO_STEP)
        """The tick that is not complete yet. When the record has ended, it is the last."""

    def read(self, record: pb.Record) -> Iterator[RecordedTick]:
        """Yields the ticks that this part completes."""
        return cast(Iterator[RecordedTick], self.read_with_runs(record, math.inf))

    def read_with_runs(self, record: pb.Record, runs_from: float) -> Iterator[RecordedTick | SoloRun]:
        """Reads as `read` does, but keeps ticks from `runs_from` on as columns where it can, which is far quicker."""
        for wire in unfolded(record):
            if not wire.HasField("routine"):
                (entry,) = read_entry(wire, self._seats)
                if isinstance(entry, Action):
                    self.present.answers.append(entry)
                elif not isinstance(entry, Step):
                    self.present.add_other(entry)
                elif not entry.tick:  # what came before the reset's step, such as its messages, is part of tick 0
                    self.present.step = entry
                else:
                    yield from self._go_on([(entry, [])])
                continue
            run = None
            if self._seats == 1 and wire.routine.tick >= runs_from:
                run = self._solo_run(wire.routine)
            if run:
                yield run
            else:
                steps, answers = split_routine(wire.routine)
                self.present.answers += next(answers)
                yield from self._go_on(zip(steps, answers, strict=True))

    def _go_on(self, steps: Iterable[tuple[Step, list[Action]]]) -> Iterator[RecordedTick]:
        """Begins a tick with each step and its answers, and yields the tick that this completes."""
        for step, answers in steps:
            tick = self.present
            self.present = RecordedTick(step, answers, [], NO_STEP)
            if tick.step is not NO_STEP:
                tick.result = step
                yield tick

    def _solo_run(self, routine: pb.Routine) -> SoloRun | None:
        """Returns a routine of the only seat as columns, and moves on to its last tick. None if it is not so plain."""
        first = self.present
        sets = routine.steps[:]
        if first.answers or first.others or first.step is NO_STEP:
            return None
        if routine.first_answers != 1 or sets.count(1) != len(sets):  # each step must observe, ask and reward the seat
            return None
        count = len(sets) // 3
        actions = routine.payloads[:]
        notes = routine.notes[:] or [""] * len(actions)
        rewards = routine.rewards[:]
        infos = routine.infos[:] or [""] * count
        observations = routine.observations[:]
        aids = routine.aids[:] or [b""] * count
        # The last step, and its answer if it has one, begin the next tick and leave the columns.
        last = Step(0, routine.tick + count, 1, 1, 1, [observations.pop()], rewards[-1:], [aids.pop()], infos[-1])
        self.present = RecordedTick(last, [], [], NO_STEP)
        if len(actions) > count:
            answer = Action(0, last.tick, actions.pop(), notes.pop(), seconds=routine.seconds[-1])
            self.present.answers.append(answer)
        return SoloRun(first, actions, notes, rewards, infos, observations, aids)
