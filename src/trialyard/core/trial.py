"""The trial state machine.

    GATHERING --all bound--> STEPPING <--> ACTING --end--> LINGERING --judges done--> ENDED

Every phase can also go straight to an end. The caller feeds it frames and the time, calls
`expiry.expire` once `next_check` has passed, and collects the record.
"""

import dataclasses
import json
import math
from collections.abc import Callable
from zlib import crc32

from trialyard import pb
from trialyard.core.contract import breach_in_extras
from trialyard.core.deadlines import apply_wait, blame, out_of_tries
from trialyard.core.ending import close, end_trial, stop_waiting_for
from trialyard.core.frames import describe_trial, let_go, send_actions, send_start, send_turn
from trialyard.core.journal import Journal
from trialyard.core.params import actor_class_of
from trialyard.core.participants import Offer, Outlet, Participant, Seat, Witness, limit
from trialyard.core.phases import ACTING, ENDED, GATHERING, LINGERING, STEPPING
from trialyard.core.post import Post
from trialyard.core.recovery import catch_up, is_repeat, rebuilding_fault
from trialyard.core.steps import take_step
from trialyard.errors import ContractError

DEFAULT_MAX_REJECTIONS = 3


class Trial:
    __slots__ = (
        "aborted",
        "active_at",
        "begun",
        "due",
        "environment",
        "fingerprint",
        "info",
        "is_routine",
        "journal",
        "kept",
        "max_rejections",
        "max_steps",
        "next_check",
        "on_change",
        "over",
        "params",
        "phase",
        "players",
        "post",
        "seats",
        "spec_id",
        "summary",
        "tick",
        "unanswered",
        "witness",
    )  # fmt: skip

    def __init__(self, params: pb.TrialParams, seed: int, now: float, on_change: Callable[["Trial"], None]) -> None:
        """`on_change` is called when the trial starts running and when it has ended."""
        self.params = params
        self.summary = describe_trial(params, seed)
        self.environment = Participant(params.environment, now)
        self.seats = [Seat(index, actor, self.summary.actors[index], now) for index, actor in enumerate(params.actors)]
        self.phase = GATHERING
        self.over = False
        self.tick = 0
        self.journal = Journal()
        self.kept: list[bytes] = []  # the earlier parts of a recoverable trial's record
        self.spec_id = ""
        self.next_check = now
        self.on_change = on_change
        self.witness: Witness | None = None
        self.aborted = False
        self.post = Post()
        self.info: dict[str, object] = {}
        self.max_steps = limit(params.max_steps)
        self.max_rejections = math.inf
        self.active_at = now
        self.fingerprint = 0
        self.unanswered = 0
        self.players = self.due = 0  # sets of seats: those that can act, and those whose action this tick wants
        self.is_routine = False  # nothing is under way that core/routine.py does not know of
        self.begun = False

    @property
    def missing(self) -> list[Participant]:
        """Those that the trial is still waiting for, the environment first."""
        if self.over:
            return [seat for seat in self.seats if seat.asked and not seat.bound]
        seats: list[Participant] = [seat for seat in self.seats if not seat.bound and not seat.dropped]
        return seats if self.environment.bound else [self.environment, *seats]

    def describe(self) -> pb.TrialInfo:
        summary = self.summary
        summary.ticks, summary.fingerprint = self.tick, self.fingerprint
        if self.info and (info := json.dumps(self.info)) != summary.info:  # a message keeps every string it was given
            summary.info = info
        for seat in self.seats:
            seat.info.total_reward, seat.info.answers, seat.info.seconds = seat.total_reward, seat.answers, seat.seconds
        return summary

    @property
    def record(self) -> pb.Record:
        return self.journal.record(self.tick)

    def take_record(self) -> bytes:
        """What has been recorded since the last call."""
        part = self.journal.take(self.tick)
        if part and self.params.reconnect_timeout:
            self.kept.append(part)
        return part

    def note(self, entry: pb.Entry) -> None:
        self.record.entries.append(entry)
        if self.witness:
            self.witness.on_entry(entry)

    def whole_record(self) -> list[pb.Entry]:
        return [*pb.Record.FromString(b"".join(self.kept)).entries, *self.record.entries]

    # Events

    def bind(self, participant: Participant, outlet: Outlet, slot: int, offer: Offer, now: float) -> None:
        """A service takes a participant on, for the first time or in place of one that was lost."""
        if participant is self.environment:
            self.spec_id = self.spec_id or offer.spec_id
            offer = offer if offer.spec_id == self.spec_id else dataclasses.replace(offer, spec_id=self.spec_id)
        participant.bind(outlet, slot, offer)
        self.active_at = self.next_check = now
        if isinstance(participant, Seat):
            participant.info.implementation = offer.announced.name
            participant.info.label = participant.params.label or offer.announced.name
            participant.info.open = False
            participant.gives_feedback |= offer.gives_feedback
            participant.uses_aids = offer.announced.uses.ByteSize() > 0
            if participant.uses_aids and self.phase is GATHERING:
                participant.info.uses.CopyFrom(offer.announced.uses)
        else:
            self.summary.competitive, self.summary.unseeded = offer.announced.competitive, offer.announced.unseeded
            self.summary.environment = participant.params.label or offer.announced.name
            for seat in self.seats:
                actor_class = actor_class_of(seat.params, offer.announced.spec)
                seat.plays = bool(actor_class.action_type)
                self.players |= seat.bit * seat.plays
                seat.gives_feedback |= actor_class.gives_feedback
                seat.info.observer = not seat.plays
        if participant.lost and self.phase is not GATHERING:
            catch_up(self, participant, now)
        participant.lost = ""
        self._start_if_gathered(now)

    def receive(self, sender: Participant, frame: pb.Frame, now: float) -> None:
        kind = frame.WhichOneof("kind")
        self.active_at = now
        if sender.expected:
            sender.asked_at = now
            fault = rebuilding_fault(self, sender.expected, frame)
            return self.fail(sender, fault, now) if fault else None
        if sender.repeats and is_repeat(sender, frame, self.tick):
            return None
        try:
            if kind == "action" and isinstance(sender, Seat):
                self._take_action(sender, frame.action, now)
            elif kind == "step" and sender is self.environment:
                take_step(self, frame.step, now)
            elif self.phase is GATHERING or (isinstance(sender, Seat) and not sender.present):
                self._fail_if_early(sender, now)
            elif kind == "message":
                self.post.send(self, sender, frame.message)
            elif kind == "feedback":
                self.post.give(self, sender, frame.feedback)
                if isinstance(sender, Seat) and self.over and frame.feedback.tick > sender.graded_tick:
                    # A judge that is working through the game gets its time for each tick.
                    sender.graded_tick, sender.asked_at = frame.feedback.tick, now
            elif kind == "failure":
                self._take_failure(sender, frame.failure, now)
            elif kind == "wait" and isinstance(sender, Seat):
                if self.phase is ACTING and sender.asked and frame.wait.tick == self.tick:
                    apply_wait(sender, frame.wait.seconds, now, frame.wait.since)
                    self.next_check = min(self.next_check, sender.deadline)
            elif kind == "done" and isinstance(sender, Seat) and self.phase is LINGERING:
                stop_waiting_for(self, sender)
            elif kind is not None:
                self.fail(sender, f"it sent a frame of kind '{kind}', which is not its to send now", now)
        except ContractError as error:
            refusal = pb.Refusal(detail=f"{sender.name}: {error}")
            self.note(pb.Entry(refusal=refusal))
            sender.outlet.frame(sender.slot).refusal.CopyFrom(refusal)

    def give_feedback(self, feedback: pb.Feedback) -> None:
        """Feedback from a client."""
        self.post.give(self, None, feedback)

    def lose(self, participant: Participant, detail: str, now: float) -> None:
        """A participant's service could not be reached, or was lost."""
        if self.params.reconnect_timeout and participant.bound and (participant.asked or not self.over):
            participant.seen_entries = len(self.whole_record())
            participant.suspend(detail, now + self.params.reconnect_timeout)
            self.next_check = now
        else:
            self.fault(participant, blame(participant, pb.END_REASON_UNREACHABLE, detail), now)

    def terminate(self, now: float, *, hard: bool) -> None:
        if hard or self.phase is GATHERING:
            self.abort(pb.End(reason=pb.END_REASON_TERMINATED), now)
        self.summary.stopping, self.is_routine = True, False

    def abort(self, end: pb.End, now: float) -> None:
        """Ends the trial now, waiting for nobody. One that was only lingering keeps its reason."""
        if self.phase is LINGERING:
            close(self)
        elif self.phase is not ENDED:
            self.aborted = True
            end_trial(self, end, now, linger=False)

    # Ticks

    def _start_if_gathered(self, now: float) -> None:
        if self.phase is not GATHERING or self.missing:
            return
        announced = self.environment.offer.announced
        setter = next((s for s in (self.params, announced) if s.HasField("max_rejections")), None)
        self.summary.max_rejections = setter.max_rejections if setter else DEFAULT_MAX_REJECTIONS
        self.max_rejections = limit(self.summary.max_rejections)
        self.phase = STEPPING
        self.next_check = now
        self.environment.asked, self.environment.asked_at = True, now
        self.summary.state = pb.TRIAL_STATE_RUNNING
        send_start(self.summary, self.params, self.environment, self.seats)
        self.on_change(self)

    def _take_action(self, seat: Seat, action: pb.Action, now: float) -> None:
        if not (seat.asked and action.tick == self.tick and action.attempt == seat.attempt) or self.over:
            if action.tick > self.tick or not seat.plays or not self.begun:
                return self.fail(seat, f"it sent an action for tick {action.tick} without being asked", now)
            if self.over or not seat.present:
                return None  # it crossed the Ending on its way
            raise ContractError(f"the action for tick {action.tick} was not played, since that turn is over")
        if action.note or action.usage:
            if breach := breach_in_extras(action):
                return self.fail(seat, breach, now)
            for name, amount in action.usage.items():
                seat.info.usage[name] += amount
        if seat.waiting_since is not None:
            apply_wait(seat, 0, now)
        entry = self.record.entries.add()
        entry.seat = seat.index
        entry.seconds = seconds = now - seat.asked_at
        entry.action.CopyFrom(action)
        if self.witness:
            self.witness.on_entry(entry)
        seat.answers += 1
        seat.seconds += seconds
        if action.HasField("unreadable"):
            return self._ask_again(seat, action.unreadable.reason or "the answer could not be read", now)
        return self.play(seat, action.payload, now)

    def play(self, seat: Seat, action: bytes | None, now: float) -> None:
        seat.action, seat.asked = action, False
        self.unanswered -= 1
        if not self.unanswered:
            self.active_at = now
            self.step_on(now)

    def _ask_again(self, seat: Seat, reason: str, now: float) -> None:
        self.is_routine = False
        seat.info.unreadable += 1
        seat.streak += 1
        seat.attempt += 1
        seat.rejection = reason
        if seat.streak >= self.max_rejections:
            self.fault(seat, out_of_tries(seat), now)
        elif self.summary.stopping:
            end_trial(self, pb.End(reason=pb.END_REASON_TERMINATED), now)
        else:
            send_turn(seat, self.tick, now, act=True)

    def step_on(self, now: float) -> None:
        given, payloads = 0, []
        for seat in self.seats:
            if seat.action is not None:
                given |= seat.bit
                payloads.append(seat.action)
                seat.action = None
        environment, joined = self.environment, b"|".join(payloads)
        self.fingerprint = crc32(joined, self.fingerprint + 1)
        send_actions(environment, self.tick, given, payloads, len(joined), len(self.seats))
        environment.asked, environment.asked_at = True, now
        self.phase = STEPPING

    # Faults

    def _take_failure(self, sender: Participant, failure: pb.Failure, now: float) -> None:
        is_seat = isinstance(sender, Seat)
        if failure.kind == pb.Failure.KIND_UNAVAILABLE:
            end = blame(sender, pb.END_REASON_UNREACHABLE, failure.detail, permanent=failure.permanent)
            self.fault(sender, end, now)
        elif failure.kind == pb.Failure.KIND_FORFEIT and is_seat:
            self.fault(sender, blame(sender, pb.END_REASON_FORFEIT, failure.detail), now)
        elif failure.kind == pb.Failure.KIND_FOREIGN_ACTION and not is_seat and failure.seat < len(self.seats):
            # Even an optional seat ends the trial here: the environment has given its instance up.
            if not self.over:
                end_trial(self, blame(self.seats[failure.seat], pb.END_REASON_ACTOR_FAILED, failure.detail), now)
        else:
            self.fail(sender, failure.detail, now)

    def _fail_if_early(self, sender: Participant, now: float) -> None:
        if not self.begun:
            self.fail(sender, "it spoke before it was started", now)

    def fail(self, culprit: Participant, detail: str, now: float) -> None:
        reason = pb.END_REASON_ACTOR_FAILED if isinstance(culprit, Seat) else pb.END_REASON_ENVIRONMENT_FAILED
        self.fault(culprit, blame(culprit, reason, detail), now)

    def fault(self, culprit: Participant, end: pb.End, now: float) -> None:
        """Ends the trial, unless it can do without the culprit."""
        if self.over:
            if isinstance(culprit, Seat) and culprit.asked:
                self.drop(culprit, end)
                stop_waiting_for(self, culprit)
        elif not isinstance(culprit, Seat) or culprit.is_needed:
            end_trial(self, end, now, culprit=culprit)
        elif not culprit.dropped:
            self.drop(culprit, end)
            self.pass_over(culprit, now)
            self._start_if_gathered(now)

    def drop(self, seat: Seat, end: pb.End) -> None:
        self.is_routine = False
        seat.info.dropped.CopyFrom(end)
        seat.info.open = False
        seat.absent = not seat.finished
        self.note(pb.Entry(seat=seat.index, dropped=end))
        let_go(seat, self.tick, end)

    def pass_over(self, seat: Seat, now: float) -> None:
        if seat.asked:
            self.stand_in(seat)
            self.play(seat, seat.action, now)

    def stand_in(self, seat: Seat) -> None:
        seat.action = seat.params.default_action if seat.params.HasField("default_action") else None
        self.note(pb.Entry(seat=seat.index, absence=pb.Absence(default_action=seat.action)))
