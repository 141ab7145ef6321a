"""The one rule of credit, which makes each seat's transitions of a record's ticks.

A transition begins with each action that was played for the seat: its actor's, its default action, or a move that a
fork was given. It has all that the seat earned, forfeits included, and all the feedback on the seat, from that tick
until its next action. A turn at which nothing was played begins none. Nor do a fork's inherited ticks, and the last
tick, whose actions were never played. What came before a seat's first transition is in none.
"""

import bisect
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from trialyard import pb
from trialyard.core.events import StepExtra, members
from trialyard.record.ticks import NO_STEP, RecordedTick, SoloRun, TickReader, rewards_in
from trialyard.values import stated_flags

PlayedBy = Literal["actor", "default", "given"]
ACTOR: PlayedBy = "actor"
DEFAULT: PlayedBy = "default"
GIVEN: PlayedBy = "given"


@dataclass(slots=True)
class Transitions:
    """One seat's transitions in a row, as columns of undecoded values."""

    seat: int
    observations: list[bytes]
    aids: list[bytes]
    """These two have one more item than the other columns: what the last action led to."""
    ticks: list[int] = field(default_factory=list)
    actions: list[bytes] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[str] = field(default_factory=list)
    """Of the step that each action led to."""
    not_chosen: dict[int, PlayedBy] = field(default_factory=dict)
    rejections: dict[int, str] = field(default_factory=dict)
    feedback: dict[int, list[pb.Feedback]] = field(default_factory=dict)
    """These three are by the tick of a transition, since most have none."""
    next_tick: int | None = None
    """Of the seat's next transition. None if these are its last."""
    flags: tuple[bool, bool] | None = None
    """Terminated and truncated, if the environment said them of this seat."""

    def played_by(self, tick: int) -> PlayedBy:
        return self.not_chosen.get(tick, ACTOR)

    def begin(self, tick: int, action: bytes, note: str, info: str) -> None:
        """Adds a transition, from what the seat has last seen."""
        self.ticks.append(tick)
        self.actions.append(action)
        self.notes.append(note)
        self.rewards.append(0.0)
        self.infos.append(info)
        self.observations.append(self.observations[-1])
        self.aids.append(self.aids[-1])

    def take_complete(self) -> "Transitions":
        """Removes and returns all but the last, which may still be credited."""
        taken = Transitions(
            self.seat,
            observations=self.observations[:-1],
            aids=self.aids[:-1],
            ticks=self.ticks[:-1],
            actions=self.actions[:-1],
            notes=self.notes[:-1],
            rewards=self.rewards[:-1],
            infos=self.infos[:-1],
            next_tick=self.ticks[-1],
        )
        for tick in taken.ticks if self.not_chosen or self.rejections or self.feedback else ():
            if tick in self.not_chosen:
                taken.not_chosen[tick] = self.not_chosen.pop(tick)
            if tick in self.rejections:
                taken.rejections[tick] = self.rejections.pop(tick)
            if tick in self.feedback:
                taken.feedback[tick] = self.feedback.pop(tick)
        for column in (self.observations, self.aids, self.ticks, self.actions, self.notes, self.rewards, self.infos):
            del column[: len(taken.ticks)]
        return taken


def credited(ticks: Sequence[int], tick: int) -> int | None:
    """Returns which of the moves at `ticks` is credited with what happens at `tick`, if any is."""
    place = bisect.bisect(ticks, tick)
    return place - 1 if place else None


class TransitionReader:
    """Takes a record's parts, or its ticks, in order, and gathers the transitions of some seats."""

    def __init__(
        self,
        params: pb.TrialParams,
        seats: Iterable[int],
        *,
        with_inherited: bool = False,
        without_given: Collection[int] = (),
    ) -> None:
        """A seat in `without_given` begins after the move that it was given, as it does after inherited ones."""
        self.rules = ""
        self._ticks = TickReader(len(params.actors))
        self._seats = {seat: Transitions(seat, [b""], [b""]) for seat in seats}
        self._arrivals: dict[int, int] = {}  # the seats that have had transitions taken, each with its first tick
        self._without_given = without_given
        self._first_tick = 0
        self._fork_tick = -1
        self._given: Collection[int] = ()
        if params.HasField("fork") and not params.retry_of:  # a retry's past is its own
            self._fork_tick = params.fork.tick
            self._first_tick = 0 if with_inherited else params.fork.tick
            self._given = {seat for seat, actor in enumerate(params.actors) if actor.name in params.fork.actions}

    @property
    def tick(self) -> int:
        """The tick that `read` has reached. The earlier ones have been credited."""
        return self._ticks.present.step.tick

    def read(self, record: pb.Record) -> None:
        for found in self._ticks.read_with_runs(record, self._fork_tick + 1):
            if isinstance(found, SoloRun):
                self._add_run(found)
            else:
                self.add_play(found)
                if found.others:
                    self._pay(found.forfeits())

    def read_end(self) -> None:
        """Takes the last tick, once `read` has had every part."""
        last = self._ticks.present
        self.add_play(last)
        if last.others:
            self._pay(last.forfeits())

    def add_play(self, tick: RecordedTick) -> None:
        """Takes all of a tick but its forfeits. It is for a caller that reads the ticks itself."""
        self._show(tick)
        result = tick.result
        number = tick.step.tick
        if result is NO_STEP or number < self._first_tick:
            return
        for move in tick.moves():
            if own := self._seats.get(move.seat):
                if number == self._fork_tick and move.seat in self._given:
                    if move.seat in self._without_given:
                        continue
                    own.not_chosen[number] = GIVEN
                own.begin(number, move.payload, move.note, result.info)
        if tick.others:
            self._begin_defaults(tick)
        if result.rewarded:
            self._pay(rewards_in(result))
        if result.extra is not None:
            self._judge(number, result.extra)

    def add_feedback(self, entries: Iterable[pb.Entry]) -> None:
        """Takes feedback on ticks that have been credited, before their transitions are taken."""
        for entry in entries:
            for own in filter(None, map(self._seats.get, entry.receivers)):
                if (place := credited(own.ticks, entry.feedback.tick)) is not None:
                    own.feedback.setdefault(own.ticks[place], []).append(entry.feedback)

    def take_complete(self) -> list[Transitions]:
        """Removes and returns the transitions that nothing more can be credited to, so that memory stays bounded."""
        taken = [own.take_complete() for own in self._seats.values() if len(own.ticks) > 1]
        for one in taken:
            self._arrivals.setdefault(one.seat, one.ticks[0])
        return taken

    def rest(self) -> list[Transitions]:
        """Returns what has not been taken, after the last tick. The seats are in the order of their first actions."""
        found = [own for own in self._seats.values() if own.ticks]
        if len(found) > 1:
            found.sort(key=lambda own: self._arrivals.get(own.seat, own.ticks[0]))
        return found

    def _show(self, tick: RecordedTick) -> None:
        step = tick.step
        seats = self._seats
        # A step's aids are in the order of its observations, unless it asks a seat that it does not observe.
        is_aligned = not step.asked & ~step.observed
        for place, seat in enumerate(members(step.observed)):
            if own := seats.get(seat):
                own.observations[-1] = step.observations[place]
                own.aids[-1] = step.aids[place] if step.aids and is_aligned else b""
        if tick.others or not is_aligned:
            aids = tick.aids()
            for seat in members(step.observed | step.asked):
                if own := seats.get(seat):
                    own.aids[-1] = _with_info_of(own.aids[-1], aids.get(seat, b""))
        if not step.tick and step.extra:
            self.rules = step.extra.rules

    def _begin_defaults(self, tick: RecordedTick) -> None:
        for seat, action in tick.default_actions().items():
            if own := self._seats.get(seat):
                own.not_chosen[tick.step.tick] = DEFAULT
                own.begin(tick.step.tick, action, "", tick.result.info)

    def _pay(self, rewards: Iterable[tuple[int, float]]) -> None:
        for seat, reward in rewards:
            if (own := self._seats.get(seat)) and own.rewards:
                own.rewards[-1] += reward

    def _judge(self, tick: int, extra: StepExtra) -> None:
        """Takes the rejections, and the ends of single seats, from the step that followed a tick."""
        for seat, reason in extra.rejections.items():
            if (own := self._seats.get(seat)) and own.ticks[-1:] == [tick]:
                own.rejections[tick] = reason
        for seat in members(extra.finished | extra.terminations | extra.truncations):
            if (own := self._seats.get(seat)) and own.ticks and not own.flags:
                own.flags = stated_flags(
                    finished=seat in members(extra.finished),
                    terminated=seat in members(extra.terminations),
                    truncated=seat in members(extra.truncations),
                )

    def _add_run(self, run: SoloRun) -> None:
        self._show(run.first)
        own = self._seats[0]
        own.ticks += range(run.first.step.tick, run.first.step.tick + len(run.actions))
        own.actions += run.actions
        own.notes += run.notes
        own.rewards += run.rewards
        own.infos += run.infos
        # The run's last step is shown with the next tick, and replaces these last items.
        own.observations += [*run.observations, b""]
        own.aids += [*run.aids, b""]


def _with_info_of(earlier: bytes, aids: bytes) -> bytes:
    """Returns a turn's aids. A seat that is asked with no new observation keeps the info that came with its last."""
    if not earlier or not (before := pb.Aids.FromString(earlier)).HasField("info"):
        return aids
    if pb.Aids.FromString(aids).HasField("info"):
        return aids
    return aids + pb.Aids(info=before.info).SerializeToString()  # joined protobuf messages read as one
