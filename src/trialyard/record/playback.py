"""Plays a record into a new state machine, which sends each participant what the first one did.

Resuming a trial, restoring a lost participant and replaying all work this way. It does no I/O and shares no state
with a running trial, so it can run on any thread.
"""

from collections.abc import Iterable, Mapping

from trialyard import pb
from trialyard.core.events import ALL_AIDS, Action, Entry, Event, Join, Start, Step, Turn, wants_answer
from trialyard.core.participants import NULL_OUTLET, History, Lineup, NullOutlet, Offer, Participant, Seat
from trialyard.core.trial import Trial
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import Spec
from trialyard.wire.frames import to_frame


class Transcript(NullOutlet):
    """What one participant was sent, with its own steps or actions in their places."""

    def __init__(self) -> None:
        self.events: list[tuple[Event, int]] = []
        self.seen: int | None = None
        """How many of them came before it was lost."""
        self.unfinished: list[pb.Frame] = []
        """The messages and feedback that it has sent since its last step or action."""

    def send(self, event: Event, size: int) -> None:
        self.events.append((event, size))


class Playback:
    def __init__(self, params: pb.TrialParams, info: pb.TrialInfo, spec: Spec, lost_at: Mapping[str, int]) -> None:
        """`lost_at` names the participants to keep transcripts for, with how long the record was at their loss."""
        self.trial = trial = Trial(params, Lineup(params), info.seed, 0, lambda _: None)
        self.transcripts = {name: Transcript() for name in lost_at}
        self.count = 0
        self._losses: dict[int, list[Transcript]] = {}
        for name, count in lost_at.items():
            self._losses.setdefault(count, []).append(self.transcripts[name])
        self._everyone: dict[str, Participant] = {one.name: one for one in (trial.environment, *trial.seats)}
        if info.state != pb.TRIAL_STATE_PENDING:
            game = pb.Implementation(spec=spec._wire, competitive=info.competitive, max_rejections=info.max_rejections)
            actors = (pb.Implementation(name=actor.implementation, uses=actor.uses) for actor in info.actors)
            offers = [Offer(game, spec._id, SpecPayloads(spec)), *(Offer(actor, "") for actor in actors)]
            for participant, offer in zip(self._everyone.values(), offers, strict=True):
                trial.bind(participant, self.transcripts.get(participant.name, NULL_OUTLET), 0, offer, 0)
                trial.lift_timeout(participant)

    def play(self, entries: Iterable[Entry]) -> None:
        trial = self.trial
        for entry in entries:
            for transcript in self._losses.get(self.count, ()):
                transcript.seen = len(transcript.events)
            self.count += 1
            if isinstance(entry, Step):
                self._note_answer(trial.environment, entry)
                trial.on_step(trial.environment, entry, 0)
            elif isinstance(entry, Action):
                self._note_answer(trial.seats[entry.seat], entry)
                trial.on_action(trial.seats[entry.seat], entry, 0)
            else:
                self._play_other(entry)
            trial.log.clear()

    def _play_other(self, entry: pb.Entry) -> None:
        trial, kind = self.trial, entry.WhichOneof("kind")
        if kind == "message":
            self._note_unfinished(entry.message.sender, pb.Frame(message=entry.message))
            trial.on_control(self._everyone[entry.message.sender], pb.Frame(message=entry.message), 0)
        elif kind == "feedback":
            self._note_unfinished(entry.feedback.sender, pb.Frame(feedback=entry.feedback))
            trial.give_feedback(entry.feedback)
        elif kind == "aids":
            trial.add_aids(entry.aids)
            self._amend_aids(trial.seats[entry.seat])
        elif kind == "absence":
            trial.skip_turn(trial.seats[entry.seat], 0)
        elif kind == "dropped":
            trial.end_or_drop(trial.seats[entry.seat], entry.dropped, 0)
        elif kind == "lingering":
            trial.end_as_recorded(entry.lingering, 0)

    def _amend_aids(self, seat: Seat) -> None:
        """Successors are given from the outset what was asked for."""
        if (game := self.transcripts.get(self.trial.environment.name)) and game.events:
            start = game.events[0][0]
            if isinstance(start, Start):
                start.uses = [one.uses for one in self.trial.seats]
        events = self.transcripts[seat.name].events if seat.name in self.transcripts else []
        if turn := next((event for event, _ in reversed(events) if isinstance(event, Turn)), None):
            turn.aids, turn.provided = seat.aids, seat.uses & ALL_AIDS

    def _note_answer(self, sender: Participant, answer: Step | Action) -> None:
        if transcript := self.transcripts.get(sender.name):
            transcript.send(answer, len(answer.payload) + len(answer.note) if isinstance(answer, Action) else 0)
            transcript.unfinished.clear()

    def _note_unfinished(self, sender: str, frame: pb.Frame) -> None:
        if transcript := self.transcripts.get(sender):
            transcript.unfinished.append(frame)


def history_of(participant: Participant, transcript: Transcript, implementation: str) -> History:
    """What a new instance of `implementation` needs, to go on in this lost participant's place."""
    events, history = transcript.events, History(already_recorded=transcript.unfinished)
    if not events:
        return history
    first = events[0][0]
    first.implementation = implementation  # type: ignore[union-attr]
    if not isinstance(participant, Seat):
        history.events = [(event, size) for event, size in events if not isinstance(event, Step)]
        history.steps_to_verify.extend(event for event, _ in events if isinstance(event, Step))
        return history
    assert isinstance(first, Join)
    seen = len(events) if transcript.seen is None else transcript.seen
    first.restoring = seen > 0
    if not seen:
        history.events = events
        return history
    # An unanswered question, and events from after the loss, are sent live and not as `Past`.
    if participant.asked:
        seen = min(seen, next(place for place in reversed(range(len(events))) if wants_answer(events[place][0])))
    past = [(pb.Frame(past=pb.Past(frame=to_frame(event))), size) for event, size in events[1:seen]]
    history.events = [events[0], *past, (pb.Frame(past=pb.Past()), 0), *events[seen:]]
    return history
