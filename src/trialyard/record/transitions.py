"""Turns a record's ticks into each seat's transitions, by the one rule for crediting a reward to an action.

A transition begins with each action that was played for the seat: its actor's, its default action, or a move that a
fork was given. It has all that the seat earned, forfeits included, and all the feedback on the seat, from that tick
until its next action.

A turn at which nothing was played begins no transition. Nor do a fork's inherited ticks, and the last tick, whose
actions were never played. What came before a seat's first transition is in none.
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
    """Consecutive transitions of one seat, as columns of undecoded values.

    `observations` and `aids` have one more item than the other columns, which is what the last action led to.
    `not_chosen`, `rejections` and `feedback` are keyed by the tick of a transition, since most transitions have none.
    """

    seat: int
    observations: list[bytes]
    aids: list[bytes]
    ticks: list[int] = field(default_factory=list)
    actions: list[bytes] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    infos: list[str] = field(default_factory=list)
    """The info of the step that each action led to."""
    not_chosen: dict[int, PlayedBy] = field(default_factory=dict)
    """The source of each action that the seat's actor did not choose."""
    rejections: dict[int, str] = field(default_factory=dict)
    feedback: dict[int, list[pb.Feedback]] = field(default_factory=dict)
    next_tick: int | None = None
    """The tick of the seat's next transition, or None if these are its last."""
    flags: tuple[bool, bool] | None = None
    """Whether the seat was terminated and whether truncated, if the environment said so of this seat alone."""
    shown_at: int = -1
    """The last tick at which the seat was given an observation. It is kept only for the seat's last transitions."""

    def aids_after(self, place: int) -> bytes:
        """Returns the aids that a transition led to, or none if the trial ended before the seat was shown more."""
        is_last = self.next_tick is None and place == len(self.ticks) - 1
        return b"" if is_last and self.shown_at <= self.ticks[place] else self.aids[place + 1]

    def played_by(self, tick: int) -> PlayedBy:
        """Returns where the action of the transition at this tick came from."""
        return self.not_chosen.get(tick, ACTOR)

    def begin(self, tick: int, action: bytes, note: str, info: str) -> None:
        """Adds a transition, which starts from the observation that the seat has last seen."""
        self.ticks.append(tick)
        self.actions.append(action)
        self.notes.append(note)
        self.rewards.append(0.0)
        self.infos.append(info)
        self.observations.append(self.observations[-1])
        self.aids.append(self.aids[-1])

    def take_complete(self) -> "Transitions":
        """Removes and returns all the transitions but the last, which may still be credited."""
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
        if self.not_chosen or self.rejections or self.feedback:
            for tick in taken.ticks:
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
    """Returns the index in `ticks` of the move that is credited with what happens at `tick`, or None if no move is."""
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
        """Makes a reader for some seats of the trial with these parameters.

        A fork's inherited ticks begin transitions only `with_inherited`. A seat in `without_given` begins after the
        move that it was given, as it does after inherited moves.
        """
        self.rules = ""
        self._ticks = TickReader(len(params.actors))
        self._seats = {seat: Transitions(seat, [b""], [b""]) for seat in seats}
        self._arrivals: dict[int, int] = {}  # the seats that have had transitions taken, each with its first tick
        self._without_given = without_given
        self._first_tick = 0
        self._fork_tick = -1
        self._given: Collection[int] = ()  # the seats that the fork was given moves for
        if params.HasField("fork") and not params.retry_of:  # a retry's past is its own
            self._fork_tick = params.fork.tick
            self._first_tick = 0 if with_inherited else params.fork.tick
            self._given = {seat for seat, actor in enumerate(params.actors) if actor.name in params.fork.actions}

    @property
    def tick(self) -> int:
        """The tick that `read` has reached. The earlier ticks have been credited."""
        return self._ticks.present.step.tick

    def read(self, record: pb.Record) -> None:
        """Takes the record's next part."""
        for tick_or_run in self._ticks.read_with_runs(record, self._fork_tick + 1):
            if isinstance(tick_or_run, SoloRun):
                self._add_run(tick_or_run)
            else:
                self.add_play(tick_or_run)
                if tick_or_run.others:
                    self._pay(tick_or_run.forfeits())

    def read_end(self) -> None:
        """Takes the last tick, once `read` has had every part."""
        last = self._ticks.present
        self.add_play(last)
        if last.others:
            self._pay(last.forfeits())

    def add_play(self, tick: RecordedTick) -> None:
        """Takes all of a tick but its forfeits. A caller that reads the ticks itself uses this in place of `read`."""
        self._show(tick)
        result = tick.result
        number = tick.step.tick
        if result is NO_STEP or number < self._first_tick:
            return
        for move in tick.moves():
            if transitions := self._seats.get(move.seat):
                if number == self._fork_tick and move.seat in self._given:
                    if move.seat in self._without_given:
                        continue
                    transitions.not_chosen[number] = GIVEN
                transitions.begin(number, move.payload, move.note, result.info)
        if tick.others:
            self._begin_defaults(tick)
        if result.rewarded:
            self._pay(rewards_in(result))
        if result.extra is not None:
            self._note_rejections_and_ends(number, result.extra)

    def add_feedback(self, entries: Iterable[pb.Entry]) -> None:
        """Takes feedback on ticks that have been credited, before their transitions are taken."""
        for entry in entries:
            for seat in entry.receivers:
                if transitions := self._seats.get(seat):
                    place = credited(transitions.ticks, entry.feedback.tick)
                    if place is not None:
                        transitions.feedback.setdefault(transitions.ticks[place], []).append(entry.feedback)

    def take_complete(self) -> list[Transitions]:
        """Removes and returns the transitions that nothing more can be credited to, so that memory stays bounded."""
        taken = [transitions.take_complete() for transitions in self._seats.values() if len(transitions.ticks) > 1]
        for transitions in taken:
            self._arrivals.setdefault(transitions.seat, transitions.ticks[0])
        return taken

    def rest(self) -> list[Transitions]:
        """Returns the transitions that are left after the last tick. Seats are in the order of their first moves."""
        left = [transitions for transitions in self._seats.values() if transitions.ticks]
        if len(left) > 1:
            left.sort(key=lambda transitions: self._arrivals.get(transitions.seat, transitions.ticks[0]))
        return left

    def _show(self, tick: RecordedTick) -> None:
        """Makes the observations and aids of a tick's step the latest that its seats have seen."""
        step = tick.step
        seats = self._seats
        # A step's aids are in the order of its observations, unless it asks a seat that it does not observe.
        is_aligned = not step.asked & ~step.observed
        for place, seat in enumerate(members(step.observed)):
            if transitions := seats.get(seat):
                transitions.shown_at = step.tick
                transitions.observations[-1] = step.observations[place]
                transitions.aids[-1] = step.aids[place] if step.aids and is_aligned else b""
        if tick.others or not is_aligned:
            aids = tick.aids()
            for seat in members(step.observed | step.asked):
                if transitions := seats.get(seat):
                    transitions.aids[-1] = _with_info_of(transitions.aids[-1], aids.get(seat, b""))
        if not step.tick and step.extra:
            self.rules = step.extra.rules

    def _begin_defaults(self, tick: RecordedTick) -> None:
        """Begins a transition for each default action that was played at a tick."""
        for seat, action in tick.default_actions().items():
            if transitions := self._seats.get(seat):
                transitions.not_chosen[tick.step.tick] = DEFAULT
                transitions.begin(tick.step.tick, action, "", tick.result.info)

    def _pay(self, rewards: Iterable[tuple[int, float]]) -> None:
        """Credits each reward to its seat's latest transition, if the seat has one."""
        for seat, reward in rewards:
            transitions = self._seats.get(seat)
            if transitions and transitions.rewards:
                transitions.rewards[-1] += reward

    def _note_rejections_and_ends(self, tick: int, extra: StepExtra) -> None:
        """Takes the rejections, and the ends of single seats, from the step that followed a tick."""
        for seat, reason in extra.rejections.items():
            transitions = self._seats.get(seat)
            if transitions and transitions.ticks and transitions.ticks[-1] == tick:
                transitions.rejections[tick] = reason
        for seat in members(extra.finished | extra.terminations | extra.truncations):
            transitions = self._seats.get(seat)
            if transitions and transitions.ticks and not transitions.flags:
                transitions.flags = stated_flags(
                    finished=seat in members(extra.finished),
                    terminated=seat in members(extra.terminations),
                    truncated=seat in members(extra.truncations),
                )

    def _add_run(self, run: SoloRun) -> None:
        """Adds a transition for each tick of a run, a whole column at a time."""
        self._show(run.first)
        transitions = self._seats[0]
        first_tick = run.first.step.tick
        transitions.ticks += range(first_tick, first_tick + len(run.actions))
        transitions.actions += run.actions
        transitions.notes += run.notes
        transitions.rewards += run.rewards
        transitions.infos += run.infos
        # The run's last step is shown with the next tick, and replaces these last items.
        transitions.observations += [*run.observations, b""]
        transitions.aids += [*run.aids, b""]


def _with_info_of(earlier: bytes, aids: bytes) -> bytes:
    """Returns a turn's aids. A seat that is asked with no new observation keeps the info that came with its last."""
    if not earlier:
        return aids
    before = pb.Aids.FromString(earlier)
    if not before.HasField("info") or pb.Aids.FromString(aids).HasField("info"):
        return aids
    return aids + pb.Aids(info=before.info).SerializeToString()  # joined protobuf messages read as one
