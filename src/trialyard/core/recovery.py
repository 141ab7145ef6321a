"""Brings a fresh instance, or a whole trial, back to where the record stands.

Both come from playing the record into a new state machine, which sends each participant the frames
that the first one did.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from trialyard import pb
from trialyard.core.ending import end_trial
from trialyard.core.participants import NOWHERE, OPEN_SEAT, Offer, Participant, Seat
from trialyard.core.rows import Row
from trialyard.core.stalls import Stalls

if TYPE_CHECKING:
    from trialyard.core.trial import Trial


class _Capture:
    def __init__(self) -> None:
        self.stalls = Stalls()
        self.row: Callable[[Row, int], None] | None = None
        self.frames: list[pb.Frame] = []

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        self.frames.append(pb.Frame())
        return self.frames[-1]


def _replay(
    trial: "Trial",
    info: pb.TrialInfo,
    game: Offer,
    entries: Sequence[pb.Entry],
    name: str,
    now: float,
    seen_entries: int = -1,
) -> tuple[list[pb.Frame], int]:
    """Returns what the named participant was sent, with an actor's own answers, and how much came before its loss."""
    capture = _Capture()
    offers = [
        game,
        *(Offer(pb.Implementation(name=actor.implementation, uses=actor.uses), "") for actor in info.actors),
    ]
    everyone = {participant.name: participant for participant in (trial.environment, *trial.seats)}
    for participant, offer in zip(everyone.values(), offers, strict=True):
        trial.bind(participant, capture if participant.name == name else NOWHERE, 0, offer, now)
    seen = None
    for index, entry in enumerate(entries):
        if index == seen_entries:
            seen = len(capture.frames)
        kind, seat = entry.WhichOneof("kind"), trial.seats[entry.seat]
        if kind == "step":
            trial.receive(trial.environment, pb.Frame(step=entry.step), now)
        elif kind == "action":
            if seat.name == name:
                capture.frames.append(pb.Frame(action=entry.action))
            trial.receive(seat, pb.Frame(action=entry.action), now)
        elif kind == "message":
            trial.receive(everyone[entry.message.sender], pb.Frame(message=entry.message), now)
        elif kind == "feedback":
            trial.give_feedback(entry.feedback)
        elif kind == "absence":
            trial.pass_over(seat, now)
        elif kind == "dropped":
            trial.fault(seat, entry.dropped, now)
        elif kind == "lingering" and not trial.over:
            end_trial(trial, entry.lingering, now, culprit=everyone.get(entry.lingering.actor))
    return capture.frames, len(capture.frames) if seen is None else seen


def catch_up(trial: "Trial", participant: Participant, now: float) -> None:
    """Sends a participant's new instance all that it needs, and then whatever is pending."""
    info, entries = trial.describe(), trial.whole_record()
    announced = pb.Implementation()
    announced.CopyFrom(trial.environment.offer.announced)
    announced.max_rejections = info.max_rejections
    game = Offer(announced, trial.spec_id)
    frames, seen = _replay(
        type(trial)(trial.params, info.seed, now, lambda _: None),
        info,
        game,
        entries,
        participant.name,
        now,
        participant.seen_entries,
    )
    if not isinstance(participant, Seat):
        participant.expected = deque(entry.step for entry in entries if entry.HasField("step"))
    elif frames:
        frames[0].join.restoring = seen > 0
        asks = [place for place, frame in enumerate(frames) if frame.turn.act or frame.ending.linger]
        # What it cannot have seen is news, and not history.
        pending = min(asks[-1] if participant.asked else len(frames), max(seen, 1))
        past = [pb.Frame(past=pb.Past(frame=frame)) for frame in frames[1:pending]]
        frames = [frames[0], *past, pb.Frame(past=pb.Past()), *frames[pending:]] if seen else frames
        participant.waiting_since, participant.waited = None, 0.0
    for frame in frames:
        participant.outlet.frame(participant.slot, frame.ByteSize()).MergeFrom(frame)
    participant.asked_at = now
    participant.repeats = _sent_since_last_answer(participant, entries)


def resume(trial: "Trial", info: pb.TrialInfo, game: Offer | None, record: bytes, now: float) -> None:
    """Puts a new trial where the stored one stood, with every participant yet to be found again."""
    entries = pb.Record.FromString(record).entries[:]
    if game and info.state != pb.TRIAL_STATE_PENDING:
        _replay(trial, info, game, entries, "", now)
    else:
        for entry in entries:
            if entry.HasField("dropped"):
                trial.fault(trial.seats[entry.seat], entry.dropped, now)
    trial.take_record()
    trial.kept = [record]
    summary = trial.describe()
    summary.started_at, summary.environment = info.started_at, info.environment
    summary.stopping |= info.stopping
    for seat, stored in zip(trial.seats, info.actors, strict=True):
        seat.seconds, seat.info.timeouts, seat.info.endpoint = stored.seconds, stored.timeouts, stored.endpoint
        seat.info.implementation, seat.info.label = stored.implementation, stored.label
    for participant in (trial.environment, *trial.seats):
        # One that had not come yet keeps the wait that it was given.
        is_patient = participant.params.endpoint == OPEN_SEAT or participant.params.HasField(
            "initial_connection_timeout"
        )
        expected_by = participant.expected_by if is_patient and not participant.bound else 0
        participant.suspend("the orchestrator restarted", max(expected_by, now + trial.params.reconnect_timeout))
        participant.seen_entries = len(entries)


def rebuilding_fault(trial: "Trial", expected: deque[pb.Step], frame: pb.Frame) -> str | None:
    """Holds a rebuilt environment's frame against the record, which has its messages already."""
    tick = expected[0].tick
    if frame.HasField("failure"):
        return f"it failed at tick {tick} while being rebuilt: {frame.failure.detail}"
    if frame.HasField("step") and (found := _difference(trial, expected.popleft(), frame.step)):
        return f"rebuilt from its seed and actions, it differs at tick {tick}: {found}"
    return None


def _difference(trial: "Trial", recorded: pb.Step, fresh: pb.Step) -> str | None:
    """Info and aids do not count."""

    def outline(step: pb.Step) -> object:
        views = [
            (v.seat, v.HasField("observation"), v.act, v.reward, v.rejection, v.finished, v.outcome) for v in step.views
        ]
        return step.tick, step.done, step.truncated, sorted(views)

    if outline(recorded) != outline(fresh):
        return "its rewards, turns or end are not the recorded ones"
    before = {view.seat: view.observation for view in recorded.views}
    for view in fresh.views:
        seat, pair = trial.seats[view.seat], (view.observation, before[view.seat])
        if pair[0] != pair[1] and not trial.environment.offer.same_observation(seat.params.actor_class, *pair):
            return f"the observation of '{seat.name}' is not the recorded one"
    return None


def _sent_since_last_answer(participant: Participant, entries: Sequence[pb.Entry]) -> list[pb.Frame]:
    """Its new instance will do the unfinished work again, and these must not be recorded twice."""
    sent: list[pb.Frame] = []
    for entry in reversed(entries):
        if (
            entry.HasField("action") and entry.seat == participant.index
            if isinstance(participant, Seat)
            else entry.HasField("step")
        ):
            break
        if entry.message.sender == participant.name:
            sent.append(pb.Frame(message=entry.message))
        elif entry.feedback.sender == participant.name:
            sent.append(pb.Frame(feedback=entry.feedback))
    return sent


def is_repeat(sender: Participant, frame: pb.Frame, tick: int) -> bool:
    def gist(one: pb.Frame) -> object:
        return (
            one.message.to,
            one.message.type,
            one.message.payload,
            one.feedback.to,
            one.feedback.tick,
            one.feedback.value,
        )

    for earlier in sender.repeats:
        if gist(earlier) == gist(frame) and (earlier.HasField("feedback") or earlier.message.tick == tick):
            sender.repeats = [other for other in sender.repeats if other is not earlier]
            return True
    if frame.WhichOneof("kind") in ("action", "step"):
        sender.repeats = []
    return False
