"""The trial state machine.

    GATHERING --all bound--> STEPPING <--> ACTING --end--> LINGERING --judges done--> ENDED

Every phase can also go straight to an end. The caller feeds it frames and the time, calls `expire`
once `next_check` has passed, and collects `record`.
"""

import dataclasses
import json
import math
from collections.abc import Callable
from enum import Enum, auto
from zlib import crc32

from trialyard import pb
from trialyard.core.contract import breach_in_extras, breach_in_step
from trialyard.core.deadlines import apply_wait, blame, judge_absence, judge_silence
from trialyard.core.frames import describe_trial, let_go, send_actions, send_ending, send_join, send_start, send_turn
from trialyard.core.journal import Journal
from trialyard.core.outcomes import settle_outcomes
from trialyard.core.params import actor_class_of
from trialyard.core.participants import Offer, Outlet, Participant, Seat, Witness, limit
from trialyard.core.post import Post
from trialyard.core.recovery import catch_up, is_repeat, rebuilding_fault
from trialyard.errors import ContractError

DEFAULT_MAX_REJECTIONS = 3


class Phase(Enum):
    GATHERING = auto()
    STEPPING = auto()
    ACTING = auto()
    LINGERING = auto()
    ENDED = auto()


# Looking a member up in its enum is slow enough to show in every tick.
GATHERING, STEPPING, ACTING, LINGERING, ENDED = Phase


class Trial:
    __slots__ = (
        "_begun",
        "_info",
        "_max_rejections",
        "_post",
        "_summary",
        "aborted",
        "active_at",
        "due",
        "environment",
        "fingerprint",
        "is_routine",
        "journal",
        "kept",
        "max_steps",
        "next_check",
        "on_change",
        "over",
        "params",
        "phase",
        "players",
        "seats",
        "spec_id",
        "tick",
        "unanswered",
        "witness",
    )  # fmt: skip

    def __init__(self, params: pb.TrialParams, seed: int, now: float, on_change: Callable[["Trial"], None]) -> None:
        """`on_change` is called when the trial starts running and when it has ended."""
        self.params = params
        self._summary = describe_trial(params, seed)
        self.environment = Participant(params.environment, now)
        self.seats = [Seat(index, actor, self._summary.actors[index], now) for index, actor in enumerate(params.actors)]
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
        self._post = Post(self)
        self._info: dict[str, object] = {}
        self.max_steps = limit(params.max_steps)
        self._max_rejections = math.inf
        self.active_at = now
        self.fingerprint = 0
        self.unanswered = 0
        self.players = self.due = 0  # sets of seats: those that can act, and those whose action this tick wants
        self.is_routine = False  # nothing is under way that core/routine.py does not know of
        self._begun = False

    @property
    def missing(self) -> list[Participant]:
        """Those that the trial is still waiting for, the environment first."""
        if self.over:
            return [seat for seat in self.seats if seat.asked and not seat.bound]
        seats: list[Participant] = [seat for seat in self.seats if not seat.bound and not seat.dropped]
        return seats if self.environment.bound else [self.environment, *seats]

    def describe(self) -> pb.TrialInfo:
        summary = self._summary
        summary.ticks, summary.fingerprint = self.tick, self.fingerprint
        if self._info and (info := json.dumps(self._info)) != summary.info:  # a message keeps every string it was given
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
            self._summary.competitive, self._summary.unseeded = offer.announced.competitive, offer.announced.unseeded
            self._summary.environment = participant.params.label or offer.announced.name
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
                self._take_step(frame.step, now)
            elif self.phase is GATHERING or (isinstance(sender, Seat) and not sender.present):
                self._fail_if_early(sender, now)
            elif kind == "message":
                self._post.send(sender, frame.message)
            elif kind == "feedback":
                self._post.give(sender, frame.feedback)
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
                self._stop_waiting_for(sender)
            elif kind is not None:
                self.fail(sender, f"it sent a frame of kind '{kind}', which is not its to send now", now)
        except ContractError as error:
            refusal = pb.Refusal(detail=f"{sender.name}: {error}")
            self.note(pb.Entry(refusal=refusal))
            sender.outlet.frame(sender.slot).refusal.CopyFrom(refusal)

    def give_feedback(self, feedback: pb.Feedback) -> None:
        """Feedback from a client."""
        self._post.give(None, feedback)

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
        self._summary.stopping, self.is_routine = True, False

    def abort(self, end: pb.End, now: float) -> None:
        """Ends the trial now, waiting for nobody. One that was only lingering keeps its reason."""
        if self.phase is LINGERING:
            self._close()
        elif self.phase is not ENDED:
            self.aborted = True
            self.end(end, now, linger=False)

    def hold(self, seconds: float, now: float) -> None:
        """The orchestrator was not listening for this long, which is nobody else's time."""
        self.active_at = min(self.active_at + seconds, now)
        for participant in (self.environment, *self.seats):
            participant.asked_at = min(participant.asked_at + seconds, now)

    def expire(self, now: float) -> None:
        everyone = [self.environment, *self.seats]
        # No seat can be placed until the environment is, so until then none is late.
        awaited = slice(None if self.spec_id else 1)
        for participant in self.missing[awaited]:
            if participant.expected_by <= now and participant in self.missing:
                self.fault(participant, judge_absence(participant), now)
        late = [(p, judge_silence(p, now)) for p in everyone if p.deadline <= now]
        # When one seat stalls another's service, the culprit must end the trial and not its victim.
        for participant, end in sorted(late, key=lambda pair: pair[1].reason == pb.END_REASON_UNREACHABLE):
            if participant.deadline <= now:
                self._miss(participant, end, now)
        deadlines = [p.deadline for p in everyone] + [p.expected_by for p in self.missing[awaited]]
        pending = min(deadlines)
        idle_until = self.active_at + limit(self.params.max_inactivity)
        if idle_until <= now and pending == math.inf:
            detail = f"nothing happened for {self.params.max_inactivity:g} s"
            self.abort(pb.End(reason=pb.END_REASON_INACTIVE, detail=detail), now)
        # No deadline that is set from now on can come sooner than this, so ticks need not touch it.
        soonest = min([p.timeout for p in everyone if p.bound] + [limit(self.params.max_inactivity)])
        self.next_check = min(self.next_check if self.next_check > now else math.inf, pending, now + soonest)
        if idle_until > now:
            self.next_check = min(self.next_check, idle_until)

    # Ticks

    def _start_if_gathered(self, now: float) -> None:
        if self.phase is not GATHERING or self.missing:
            return
        announced = self.environment.offer.announced
        setter = next((s for s in (self.params, announced) if s.HasField("max_rejections")), None)
        self._summary.max_rejections = setter.max_rejections if setter else DEFAULT_MAX_REJECTIONS
        self._max_rejections = limit(self._summary.max_rejections)
        self.phase = STEPPING
        self.next_check = now
        self.environment.asked, self.environment.asked_at = True, now
        self._summary.state = pb.TRIAL_STATE_RUNNING
        send_start(self._summary, self.params, self.environment, self.seats)
        self.on_change(self)

    def _take_step(self, step: pb.Step, now: float) -> None:
        if self.phase is not STEPPING and not (self.phase is ACTING and step.done):
            return self.fail(self.environment, "it sent a step that it was not asked for", now)
        seats, views, tick = self.seats, step.views[:], self.tick + self._begun
        if breach := breach_in_step(step, views, seats, tick, self.due):
            return self.fail(self.environment, breach, now)
        (entry := self.record.entries.add()).step.CopyFrom(step)
        if self.witness:
            self.witness.on_entry(entry)
        self.environment.asked = False
        self.tick = tick
        if step.info:
            self._info.update(json.loads(step.info))
        if not self._begun:
            self._begun = True
            for seat in seats:
                if not seat.dropped:
                    seat.present = True
                    send_join(self._summary, self.environment, seat, step.rules)
            self._post.deliver_early()

        exhausted = None
        for view in views:
            seat = seats[view.seat]
            if reward := view.reward:
                seat.reward += reward
                seat.total_reward += reward
            if view.outcome:
                seat.info.outcome = view.outcome
            if view.finished:
                seat.finished = True
            if view.rejection:
                seat.rejection = view.rejection
                self.due &= ~seat.bit
                seat.info.rejected += 1
                seat.streak += 1
                if seat.streak >= self._max_rejections and seat.present:
                    exhausted = [*(exhausted or ()), seat]
        for seat in seats:
            if self.due & seat.bit:
                seat.streak = 0
        self.due = 0

        end = None
        if step.done:
            end = pb.End(reason=pb.END_REASON_COMPLETED)
        elif exhausted and (culprit := next((seat for seat in exhausted if _needed(seat)), None)):
            end = _out_of_tries(culprit)
        elif step.truncated or tick >= self.max_steps:
            end = pb.End(reason=pb.END_REASON_TRUNCATED, detail=f"stopped after {tick} steps")
        elif self._summary.stopping:
            end = pb.End(reason=pb.END_REASON_TERMINATED)
        elif exhausted:
            for seat in exhausted:
                self._drop(seat, _out_of_tries(seat))
        self._show(views, now, asking=end is None)
        if end is not None:
            return self.end(end, now)
        self.is_routine = not (self.witness or self.params.reconnect_timeout) and all(map(_is_routine, seats))
        if self.unanswered:
            self.phase = ACTING
        else:
            self._send_actions(now)
        return None

    def _show(self, views: list[pb.View], now: float, *, asking: bool) -> None:
        for view in views:
            seat = self.seats[view.seat]
            if fresh := view.HasField("observation"):
                seat.observation = view.observation
                self.fingerprint = crc32(seat.observation, self.fingerprint)
            if seat.uses_aids:
                seat.aids = view.aids.SerializeToString()
            if asking and view.act:
                self.due |= seat.bit
                if seat.present:
                    seat.attempt = 0
                    self.unanswered += 1
                    send_turn(seat, self.tick, now, act=True)
                else:
                    self._stand_in(seat)
            elif seat.present and (fresh or (view.finished and seat.observation is not None)):
                send_turn(seat, self.tick, now, act=False)
        for seat in self.seats:
            if seat.uses_aids and seat.present and seat.offer.announced.uses.shown:
                seat.outlet.frame(seat.slot).shown.SetInParent()

    def _take_action(self, seat: Seat, action: pb.Action, now: float) -> None:
        if not (seat.asked and action.tick == self.tick and action.attempt == seat.attempt) or self.over:
            if action.tick > self.tick or not seat.plays or not self._begun:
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
            self._send_actions(now)

    def _ask_again(self, seat: Seat, reason: str, now: float) -> None:
        self.is_routine = False
        seat.info.unreadable += 1
        seat.streak += 1
        seat.attempt += 1
        seat.rejection = reason
        if seat.streak >= self._max_rejections:
            self.fault(seat, _out_of_tries(seat), now)
        elif self._summary.stopping:
            self.end(pb.End(reason=pb.END_REASON_TERMINATED), now)
        else:
            send_turn(seat, self.tick, now, act=True)

    def _send_actions(self, now: float) -> None:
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
                self.end(blame(self.seats[failure.seat], pb.END_REASON_ACTOR_FAILED, failure.detail), now)
        else:
            self.fail(sender, failure.detail, now)

    def _fail_if_early(self, sender: Participant, now: float) -> None:
        if not self._begun:
            self.fail(sender, "it spoke before it was started", now)

    def fail(self, culprit: Participant, detail: str, now: float) -> None:
        reason = pb.END_REASON_ACTOR_FAILED if isinstance(culprit, Seat) else pb.END_REASON_ENVIRONMENT_FAILED
        self.fault(culprit, blame(culprit, reason, detail), now)

    def fault(self, culprit: Participant, end: pb.End, now: float) -> None:
        """Ends the trial, unless it can do without the culprit."""
        if self.over:
            if isinstance(culprit, Seat) and culprit.asked:
                self._drop(culprit, end)
                self._stop_waiting_for(culprit)
        elif not isinstance(culprit, Seat) or _needed(culprit):
            self.end(end, now, culprit=culprit)
        elif not culprit.dropped:
            self._drop(culprit, end)
            self.pass_over(culprit, now)
            self._start_if_gathered(now)

    def _miss(self, participant: Participant, end: pb.End, now: float) -> None:
        if isinstance(participant, Seat) and not self.over:
            participant.info.timeouts += end.reason == pb.END_REASON_ACTOR_TIMEOUT
            if participant.params.optional:
                return self.pass_over(participant, now)
        return self.fault(participant, end, now)

    def _drop(self, seat: Seat, end: pb.End) -> None:
        self.is_routine = False
        seat.info.dropped.CopyFrom(end)
        seat.info.open = False
        seat.absent = not seat.finished
        self.note(pb.Entry(seat=seat.index, dropped=end))
        let_go(seat, self.tick, end)

    def pass_over(self, seat: Seat, now: float) -> None:
        if seat.asked:
            self._stand_in(seat)
            self.play(seat, seat.action, now)

    def _stand_in(self, seat: Seat) -> None:
        seat.action = seat.params.default_action if seat.params.HasField("default_action") else None
        self.note(pb.Entry(seat=seat.index, absence=pb.Absence(default_action=seat.action)))

    # The end

    def end(self, end: pb.End, now: float, *, culprit: Participant | None = None, linger: bool = True) -> None:
        environment = self.environment
        if self.phase is not GATHERING:
            ending = environment.outlet.frame(environment.slot).ending
            ending.end.CopyFrom(end)
            ending.tick = self.tick
        self.phase, self.over, self.is_routine = LINGERING, True, False
        environment.asked, environment.expected = False, None
        summary = self.describe()
        summary.end.CopyFrom(end)
        settle_outcomes(
            summary.actors, end, [seat.name for seat in self.seats if seat.absent], competitive=summary.competitive
        )
        for seat in self.seats:
            # Judges hear of the end first, so that their last word reaches the others before it.
            seat.asked = linger and seat.present and seat.gives_feedback and seat is not culprit
            if seat.asked:
                seat.asked_at, seat.waiting_since = now, None
                send_ending(seat, self.tick, end).linger = True
        if self.witness:
            self.witness.on_end()
        if any(seat.asked for seat in self.seats):
            self.note(pb.Entry(lingering=end))
        else:
            self._close()

    def _stop_waiting_for(self, judge: Seat) -> None:
        judge.asked = False
        if not any(seat.asked for seat in self.seats):
            self._close()

    def _close(self) -> None:
        self.phase = ENDED
        self._summary.state = pb.TRIAL_STATE_ENDED
        for seat in self.seats:
            seat.asked = seat.info.open = False
            let_go(seat, self.tick, self._summary.end)
        self.on_change(self)


def _is_routine(seat: Seat) -> bool:
    return seat.present and not (seat.uses_aids or seat.finished or seat.streak or seat.attempt)


def _needed(seat: Seat) -> bool:
    return not (seat.params.optional or seat.finished)


def _out_of_tries(seat: Seat) -> pb.End:
    return blame(seat, pb.END_REASON_FORFEIT, f"{seat.streak} invalid moves in a row; the last: {seat.rejection}")
