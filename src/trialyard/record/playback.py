"""Plays a record into a new state machine, which sends each participant what the original machine did.

Resuming a trial, restoring a lost participant and replaying all work this way. A `Playback` does no I/O and shares no
state with a running trial, so it can run on any thread.
"""

import copy
from collections.abc import Iterable, Mapping

from trialyard import pb
from trialyard.core.catch_up import History
from trialyard.core.events import Action, Ending, Entry, Event, Join, Start, Step, Turn, wants_answer
from trialyard.core.participants import (
    NULL_SINK,
    AnnouncedImplementation,
    NullSink,
    Participant,
    Roster,
    SeatState,
)
from trialyard.core.trial import TrialMachine
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.frames import to_frame

_COUNTED = ("message", "grade")  # the kinds of frame that a sequence number counts, beside turns and endings


class Transcript(NullSink):
    """A sink that keeps the events that one participant was sent, with its own steps or actions in their places.

    It also tracks how many of those events the participant had finished with. `Frame.sequence` in service.proto
    explains the numbers by which a service says that.
    """

    def __init__(self) -> None:
        self.events: list[tuple[Event, int]] = []
        """The events, each with its size."""
        self.seen: int | None = None
        """The number of events that came before the participant was lost."""
        self.unfinished: list[pb.Frame] = []
        """The messages and feedback that it has sent for the work that it did last, unless that is known to be done."""
        self.has_sequences = True
        """Whether everything that it has sent came with a sequence number."""
        self._counted: list[int] = []  # the places of the events that a sequence number counts
        self._finished = 0  # how many of those events it has finished with
        self._last_question = 0  # how many of those events there are, up to the last that wanted an answer

    def send(self, event: Event, size: int) -> None:
        if type(event) in (Turn, Ending) or (type(event) is pb.Frame and event.WhichOneof("kind") in _COUNTED):
            self._counted.append(len(self.events))
            if wants_answer(event):
                self._last_question = len(self._counted)
        self.events.append((event, size))

    def note_answer(self, answer: Step | Action) -> None:
        """Adds the participant's own step or action, which shows that it had finished with all up to the question."""
        size = len(answer.payload) + len(answer.note) if isinstance(answer, Action) else 0
        self.events.append((answer, size))
        self._note_finished(self._last_question)

    def note_sent(self, frame: pb.Frame) -> None:
        """Notes a message, feedback or `Handled` from the participant, whose sequence number shows how far it was."""
        begun = frame.sequence >> 32  # how many counted events it had begun on
        self.has_sequences &= bool(frame.sequence)
        if frame.HasField("handled"):
            self._note_finished(begun)
            return
        if begun - 1 > self._finished:  # it was still working on the last of them
            self._note_finished(begun - 1)
        self.unfinished.append(frame)

    def note_all_finished(self) -> None:
        """Marks every event so far as finished. This is for a fork's inherited ticks, which its actor never handled."""
        self._note_finished(len(self._counted))

    def _note_finished(self, count: int) -> None:
        self._finished = max(self._finished, count)
        self.unfinished.clear()

    def resume_at(self, *, is_asked: bool) -> int:
        """Returns the place of the first event that a seat's successor must handle itself.

        If the seat `is_asked`, that is no later than the turn that it has yet to answer.
        """
        if not self.has_sequences:  # a minimal service does not say how far it has come
            place = len(self.events) if self.seen is None else self.seen
        elif not self._finished:
            place = 0
        elif self._finished < len(self._counted):
            place = self._counted[self._finished]
        else:
            place = len(self.events)
        return min(place, self.question) if is_asked else place

    @property
    def question(self) -> int:
        """The place of the last event that wanted an answer."""
        return self._counted[self._last_question - 1]


class EntryPlayer:
    """Gives a trial recorded entries as if its participants had sent them."""

    def __init__(self, trial: TrialMachine, transcripts: dict[str, Transcript]) -> None:
        self.trial = trial
        self.transcripts = transcripts
        self._everyone: dict[str, Participant] = {
            participant.name: participant for participant in (trial.environment, *trial.seats)
        }

    def play_entry(self, entry: Entry, now: float) -> None:
        """Gives the trial one entry, and notes it in its sender's transcript."""
        trial = self.trial
        if isinstance(entry, Step):
            self._note_answer(trial.environment, entry)
            trial.receive(trial.environment, entry, now)
            if not entry.tick:
                self._amend_reset(entry)
        elif isinstance(entry, Action):
            self._note_answer(trial.seats[entry.seat], entry)
            trial.receive(trial.seats[entry.seat], entry, now)
        else:
            self._play_other(entry, now)

    def _play_other(self, entry: pb.Entry, now: float) -> None:
        """Plays an entry that is no step or action. The kinds that have no branch here need no playing."""
        trial = self.trial
        kind = entry.WhichOneof("kind")
        if kind == "message":
            self._play_frame(entry.message.sender, pb.Frame(message=entry.message, sequence=entry.sequence), now)
        elif kind == "feedback":
            self._play_frame(entry.feedback.sender, pb.Frame(feedback=entry.feedback, sequence=entry.sequence), now)
        elif kind == "handled":
            frame = pb.Frame(handled=entry.handled, sequence=entry.sequence)
            self._play_frame(trial.seats[entry.seat].name, frame, now)
        elif kind == "note":
            trial.add_note(trial.seats[entry.seat], entry.note)
        elif kind == "absence":
            trial.skip_turn(trial.seats[entry.seat], now)
        elif kind == "dropped":
            trial.end_or_drop(trial.seats[entry.seat], entry.dropped, now)
        elif kind == "lingering":
            trial.end_as_recorded(entry.lingering, now)

    def _amend_reset(self, first_step: Step) -> None:
        """Amends the Start in the environment's transcript, if it has a training loop's reset.

        A successor is a new environment, which must draw the random numbers that the recorded environment drew.
        """
        transcript = self.transcripts.get(self.trial.environment.name)
        if not (transcript and transcript.events):
            return
        start, _ = transcript.events[0]
        if isinstance(start, Start) and start.reset is not None:
            start.reset = copy.copy(start.reset)  # the original belongs to the trial's parameters
            start.reset.continues = False
            start.reset.random_state = first_step.extra.random_state if first_step.extra else b""

    def _note_answer(self, sender: Participant, answer: Step | Action) -> None:
        if transcript := self.transcripts.get(sender.name):
            transcript.note_answer(answer)

    def _play_frame(self, name: str, frame: pb.Frame, now: float) -> None:
        """Plays a message, feedback or `Handled` from the sender with this name."""
        if transcript := self.transcripts.get(name):
            transcript.note_sent(frame)
        if frame.HasField("feedback"):
            # Its giver is not checked again: it may be a client, or a service that was allowed to give feedback.
            self.trial.give_feedback(frame.feedback)
            frame = pb.Frame(handled=pb.Handled(), sequence=frame.sequence)  # the trial still needs its sequence number
        if frame.sequence or frame.HasField("message"):
            self.trial.receive(self._everyone[name], frame, now)


class Playback(EntryPlayer):
    """Rebuilds a trial's state in a new machine, whose participants are stand-ins with no deadlines."""

    def __init__(
        self, params: pb.TrialParams, info: pb.TrialInfo, spec: CompiledSpec, lost_at: Mapping[str, int]
    ) -> None:
        """Makes the machine, ready for the record's first entry.

        `lost_at` names the participants to keep transcripts for, each with the record's length at its loss.
        """
        trial = TrialMachine(params, Roster(params), info.seed, now=0, on_change=lambda _: None)
        super().__init__(trial, {name: Transcript() for name in lost_at})
        self.count = 0
        """The number of entries that have been played."""
        self._fork_tick = params.fork.tick or -1  # -1 if no tick is inherited
        self._losses: dict[int, list[Transcript]] = {}  # by the record's length at the loss
        for name, count in lost_at.items():
            self._losses.setdefault(count, []).append(self.transcripts[name])
        if info.state != pb.TRIAL_STATE_PENDING:
            for participant, offer in zip(self._everyone.values(), _stand_ins(info, spec), strict=True):
                sink = self.transcripts.get(participant.name, NULL_SINK)
                trial.bind(participant, sink, slot=0, offer=offer, now=0)
                participant.deadline.lift()

    def play(self, entries: Iterable[Entry]) -> None:
        """Plays the record's next entries."""
        for entry in entries:
            for transcript in self._losses.get(self.count, ()):
                transcript.seen = len(transcript.events)
            self.count += 1
            if isinstance(entry, Step) and entry.tick == self._fork_tick:
                for transcript in self.transcripts.values():
                    transcript.note_all_finished()
            self.play_entry(entry, 0)
            self.trial.journal.take()  # a playback records nothing


def _stand_ins(info: pb.TrialInfo, spec: CompiledSpec) -> list[AnnouncedImplementation]:
    """Returns the implementations of a trial's environment and actors, as far as its result tells of them."""
    game = pb.Implementation(
        spec=spec.wire,
        competitive=info.competitive,
        max_rejections=info.max_rejections,
        takes_reseed=True,
        unseeded=info.unseeded,
        unreplayable=info.unreplayable,
    )
    if info.HasField("forfeit_reward"):
        game.forfeit_reward = info.forfeit_reward
        game.win_reward = info.win_reward
    offers = [AnnouncedImplementation(game, spec.id, SpecPayloads(spec))]
    for actor in info.actors:
        offers.append(AnnouncedImplementation(pb.Implementation(name=actor.implementation, uses=actor.uses), ""))
    return offers


def history_of(participant: Participant, transcript: Transcript, offer: AnnouncedImplementation) -> History:
    """Returns the history that a new instance of an implementation needs, to go on in a lost participant's place.

    An environment is sent all of its events again, and must repeat its steps. An actor is sent its Join, then as `Past`
    frames what its predecessor had finished with, and then as news what it must handle itself.
    """
    events = transcript.events
    history = History(already_recorded=transcript.unfinished)
    if not events:
        return history
    first, _ = events[0]  # its Start or Join
    first.implementation = offer.name  # type: ignore[union-attr]
    if not isinstance(participant, SeatState):
        history.events = [(event, size) for event, size in events if not isinstance(event, Step)]
        history.steps_to_verify.extend(event for event, _ in events if isinstance(event, Step))
        return history
    assert isinstance(first, Join)
    resume_at = transcript.resume_at(is_asked=participant.asked)
    question = transcript.question if participant.asked else len(events)
    first.restoring = resume_at > 0
    past: list[tuple[Event, int]] = []
    news: list[tuple[Event, int]] = []
    for place, (event, size) in enumerate(events[1:], 1):
        if place < resume_at or isinstance(event, Action):
            past.append((pb.Frame(past=pb.Past(frame=to_frame(event))), size))
        else:
            if isinstance(event, Turn) and place != question:
                event.act = False  # that turn has run out
            news.append((event, size))
    if offer.reports_progress:  # the actor's clock starts at Restored, so that goes just before the pending turn
        from_question_on = len(events) - question
        news.insert(len(news) - from_question_on, (pb.Frame(restored=pb.Restored()), 0))
    if transcript.seen != 0:
        past.append((pb.Frame(past=pb.Past()), 0))  # an empty Past ends the history
    history.events = [events[0], *past, *news]
    return history
