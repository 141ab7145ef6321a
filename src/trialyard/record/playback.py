"""Plays a record into a new state machine, which sends each participant what the first one did.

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

_COUNTED = ("message", "grade")


class Transcript(NullSink):
    """What one participant was sent, with its own steps or actions in their places."""

    def __init__(self) -> None:
        self.events: list[tuple[Event, int]] = []
        self.seen: int | None = None
        """How many of them came before it was lost."""
        self.unfinished: list[pb.Frame] = []
        """The messages and feedback that it has sent for the work that it did last, unless that is known to be done."""
        self.has_sequences = True
        self._counted: list[int] = []  # the places of the events that a sequence number counts
        self._finished = self._last_question = 0  # how many of those it has finished with, and up to its last turn

    def send(self, event: Event, size: int) -> None:
        if type(event) in (Turn, Ending) or (type(event) is pb.Frame and event.WhichOneof("kind") in _COUNTED):
            self._counted.append(len(self.events))
            self._last_question = len(self._counted) if wants_answer(event) else self._last_question
        self.events.append((event, size))

    def note_answer(self, answer: Step | Action) -> None:
        self.events.append((answer, len(answer.payload) + len(answer.note) if isinstance(answer, Action) else 0))
        self._note_finished(self._last_question)

    def note_sent(self, frame: pb.Frame) -> None:
        begun = frame.sequence >> 32
        self.has_sequences &= bool(frame.sequence)
        if frame.HasField("handled"):
            return self._note_finished(begun)
        if begun - 1 > self._finished:
            self._note_finished(begun - 1)
        return self.unfinished.append(frame)

    def note_all_finished(self) -> None:
        """For a fork's inherited ticks, which its actor never had to handle."""
        self._note_finished(len(self._counted))

    def _note_finished(self, count: int) -> None:
        self._finished = max(self._finished, count)
        self.unfinished.clear()

    def resume_at(self, *, is_asked: bool) -> int:
        """The place of the first event that a seat's successor must handle itself."""
        places = [*self._counted, len(self.events)]
        if self.has_sequences:
            place = places[min(self._finished, len(self._counted))] if self._finished else 0
        else:  # a minimal service does not say how far it has come
            place = len(self.events) if self.seen is None else self.seen
        return min(place, self.question) if is_asked else place

    @property
    def question(self) -> int:
        """The place of the last event that wanted an answer."""
        return self._counted[self._last_question - 1]


class EntryPlayer:
    """Gives a trial recorded entries as if its participants had sent them."""

    def __init__(self, trial: TrialMachine, transcripts: dict[str, Transcript]) -> None:
        self.trial, self.transcripts = trial, transcripts
        self._everyone: dict[str, Participant] = {one.name: one for one in (trial.environment, *trial.seats)}

    def play_entry(self, entry: Entry, now: float) -> None:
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
        trial, kind = self.trial, entry.WhichOneof("kind")
        if kind == "message":
            self._play_frame(entry.message.sender, pb.Frame(message=entry.message, sequence=entry.sequence), now)
        elif kind == "feedback":
            self._play_frame(entry.feedback.sender, pb.Frame(feedback=entry.feedback, sequence=entry.sequence), now)
        elif kind == "handled":
            self._play_frame(
                trial.seats[entry.seat].name, pb.Frame(handled=entry.handled, sequence=entry.sequence), now
            )
        elif kind == "note":
            trial.add_note(trial.seats[entry.seat], entry.note)
        elif kind == "absence":
            trial.skip_turn(trial.seats[entry.seat], now)
        elif kind == "dropped":
            trial.end_or_drop(trial.seats[entry.seat], entry.dropped, now)
        elif kind == "lingering":
            trial.end_as_recorded(entry.lingering, now)

    def _start(self) -> Start | None:
        game = self.transcripts.get(self.trial.environment.name)
        return game.events[0][0] if game and game.events and isinstance(game.events[0][0], Start) else None

    def _amend_reset(self, first: Step) -> None:
        """A successor is a new environment, which draws the random numbers that the recorded one drew."""
        if (start := self._start()) and (reset := start.reset) is not None:
            start.reset = copy.copy(reset)
            start.reset.continues, start.reset.random_state = False, first.extra.random_state if first.extra else b""

    def _note_answer(self, sender: Participant, answer: Step | Action) -> None:
        if transcript := self.transcripts.get(sender.name):
            transcript.note_answer(answer)

    def _play_frame(self, name: str, frame: pb.Frame, now: float) -> None:
        if transcript := self.transcripts.get(name):
            transcript.note_sent(frame)
        if frame.HasField("feedback"):  # it may be a client's, or from a seat whose service was allowed to give it
            self.trial.give_feedback(frame.feedback)
            frame = pb.Frame(handled=pb.Handled(), sequence=frame.sequence)
        if frame.sequence or frame.HasField("message"):
            self.trial.receive(self._everyone[name], frame, now)


class Playback(EntryPlayer):
    def __init__(
        self, params: pb.TrialParams, info: pb.TrialInfo, spec: CompiledSpec, lost_at: Mapping[str, int]
    ) -> None:
        """`lost_at` names the participants to keep transcripts for, with how long the record was at their loss."""
        trial = TrialMachine(params, Roster(params), info.seed, 0, lambda _: None)
        super().__init__(trial, {name: Transcript() for name in lost_at})
        self.count, self._fork_tick = 0, params.fork.tick or -1
        self._losses: dict[int, list[Transcript]] = {}
        for name, count in lost_at.items():
            self._losses.setdefault(count, []).append(self.transcripts[name])
        if info.state != pb.TRIAL_STATE_PENDING:
            game = pb.Implementation(
                spec=spec.wire, competitive=info.competitive, max_rejections=info.max_rejections, takes_reseed=True
            )
            game.unseeded = info.unseeded
            game.unreplayable = info.unreplayable
            if info.HasField("forfeit_reward"):
                game.forfeit_reward = info.forfeit_reward
                game.win_reward = info.win_reward
            actors = (pb.Implementation(name=actor.implementation, uses=actor.uses) for actor in info.actors)
            offers = [
                AnnouncedImplementation(game, spec.id, SpecPayloads(spec)),
                *(AnnouncedImplementation(actor, "") for actor in actors),
            ]
            for participant, offer in zip(self._everyone.values(), offers, strict=True):
                trial.bind(participant, self.transcripts.get(participant.name, NULL_SINK), 0, offer, 0)
                participant.deadline.lift()

    def play(self, entries: Iterable[Entry]) -> None:
        for entry in entries:
            for transcript in self._losses.get(self.count, ()):
                transcript.seen = len(transcript.events)
            self.count += 1
            if isinstance(entry, Step) and entry.tick == self._fork_tick:
                for transcript in self.transcripts.values():
                    transcript.note_all_finished()
            self.play_entry(entry, 0)
            self.trial.journal.take()


def history_of(participant: Participant, transcript: Transcript, offer: AnnouncedImplementation) -> History:
    """What a new instance of this implementation needs, to go on in this lost participant's place."""
    events, history = transcript.events, History(already_recorded=transcript.unfinished)
    if not events:
        return history
    first = events[0][0]
    first.implementation = offer.name  # type: ignore[union-attr]
    if not isinstance(participant, SeatState):
        history.events = [(event, size) for event, size in events if not isinstance(event, Step)]
        history.steps_to_verify.extend(event for event, _ in events if isinstance(event, Step))
        return history
    assert isinstance(first, Join)
    resume_at = transcript.resume_at(is_asked=participant.asked)
    question = transcript.question if participant.asked else len(events)
    first.restoring, past, news = resume_at > 0, list[tuple[Event, int]](), list[tuple[Event, int]]()
    for place, (event, size) in enumerate(events[1:], 1):
        if place < resume_at or isinstance(event, Action):
            past.append((pb.Frame(past=pb.Past(frame=to_frame(event))), size))
        else:
            if isinstance(event, Turn) and place != question:
                event.act = False  # that turn has run out
            news.append((event, size))
    if offer.reports_progress:
        news.insert(len(news) - (len(events) - question), (pb.Frame(restored=pb.Restored()), 0))
    if transcript.seen != 0:
        past.append((pb.Frame(past=pb.Past()), 0))
    history.events = [events[0], *past, *news]
    return history
