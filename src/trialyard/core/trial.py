"""The trial state machine. Everything that changes a trial's state is in this file.

The caller feeds it events and the time, calls `on_time` once
`next_check` has passed, and takes its log for the record. An actor is never sent the seed or another's observation.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from math import inf

from zlib_ng.zlib_ng import crc32  # as zlib's, and twenty times as fast on an image

from trialyard import pb
from trialyard.core import events, faults, forfeits, participants, teams
from trialyard.core.addressing import check_giver, credit_feedback, mean_feedback, receivers
from trialyard.core.contract import (
    is_repeat,
    message_violation,
    note_violation,
    parse_json,
    step_difference,
    step_violation,
)
from trialyard.core.events import Action, Actions, Entry, Event, Step, StepExtra, Turn, TurnExtra, members
from trialyard.core.outcomes import OWN_FAULTS, settle_outcomes
from trialyard.core.participants import (
    NULL_OUTLET,
    OPEN_SEAT,
    AnnouncedImplementation,
    History,
    Lineup,
    Participant,
    SeatState,
    limit,
)
from trialyard.core.phases import ACTING, ENDED, RESETTING, STEPPING, WAITING_FOR_FEEDBACK, WAITING_FOR_PARTICIPANTS
from trialyard.core.seeds import seat_seed
from trialyard.core.timing import Timing
from trialyard.errors import ContractError
from trialyard.limits import MESSAGES

DEFAULT_MAX_REJECTIONS = 3
_LEAST_QUEUED_SECONDS = 0.05  # a quicker answer is not worth the look at what it queued behind


class TrialMachine:
    __slots__ = (
        "_active_at",
        "_asked_seats",
        "_clock_delay",
        "_early_messages",
        "_feedback",
        "_fingerprint",
        "_info",
        "_info_bytes",
        "_invalid_seats",
        "_max_rejections",
        "_max_steps",
        "_may_act",
        "_observed",
        "_on_change",
        "_past",
        "_paused_since",
        "_pauses",
        "_reseeds",
        "_shown",
        "_stopping",
        "_summary",
        "_taken",
        "_timing",
        "_unanswered",
        "_unbound",
        "environment",
        "id",
        "lineup",
        "listeners",
        "log",
        "longest_note",
        "next_check",
        "params",
        "phase",
        "seats",
        "spec_id",
        "tick",
    )  # fmt: skip

    def __init__(
        self, params: pb.TrialParams, lineup: Lineup, seed: int, now: float, on_change: Callable[["TrialMachine"], None]
    ) -> None:
        """`on_change` is called when the trial starts running, when a retry comes further, and when it has ended."""
        self.id, self.params, self.lineup, self._on_change = params.id, params, lineup, on_change
        self._summary = summary = pb.TrialInfo()
        summary.CopyFrom(lineup.summary)
        summary.id, summary.seed = self.id, seed
        if params.result_only:
            summary.result_only = True
        if params.HasField("rollout"):
            summary.rollout = params.rollout
        if params.properties:
            summary.properties.MergeFrom(params.properties)
        self._past: participants.ParentsPast | None = None
        self._reseeds: Mapping[int, int] | None = None
        if params.retry_of:
            summary.retry_of = params.retry_of
            summary.retry = pb.RETRY_BEHIND
            summary.continued = params.HasField("fork")
        if params.HasField("fork"):
            self._reseeds = params.fork.seeds
        if params.HasField("fork") and not params.retry_of:  # a retry's past is its own
            summary.parent = params.fork.parent
            summary.fork_tick = params.fork.tick
            if params.fork.HasField("seed"):
                summary.fork_seed = params.fork.seed
        self.environment = Participant(lineup.environment, now)
        infos = summary.actors
        self.seats = [SeatState(index, role, infos[index], now) for index, role in enumerate(lineup.actors)]
        self.phase = WAITING_FOR_PARTICIPANTS
        self._stopping = False  # a client has asked for an end after the present tick
        self.spec_id = ""
        self.log: list[Entry] = []
        """The part of the record that has not been taken yet."""
        self.listeners: tuple[participants.TrialListener, ...] = ()
        self.tick = self._taken = self._fingerprint = self._unanswered = self._info_bytes = self.longest_note = 0
        self._unbound = len(self.seats) + 1  # until the start
        # Sets of seats: those that can still act, have an observation, were asked at this tick, and last erred.
        self._may_act = self._observed = self._asked_seats = self._invalid_seats = 0
        self._shown: list[SeatState] = []
        self._info: dict[str, object] = {}
        self._early_messages: list[tuple[SeatState, pb.Message]] = []
        self._feedback: dict[tuple[int, int], list[pb.Feedback]] = {}
        self._max_steps, self._max_rejections = limit(params.max_steps), inf
        self._active_at = now
        self._timing = Timing(now)
        self._pauses = 0  # how many reasons there are for which nobody can join: restoring, and queueing for a seat
        self._paused_since = 0.0
        # A recoverable trial's events wait for a commit, so its clocks start in `on_sent`.
        self._clock_delay = inf if params.reconnect_timeout else 0.0
        self.next_check = min(self.environment.expected_by, now + limit(params.max_inactivity))

    # What others read

    @property
    def over(self) -> bool:
        return self.phase >= WAITING_FOR_FEEDBACK

    def awaits(self, participant: Participant) -> bool:
        """Whether this participant still has to be assigned to a service."""
        if participant.bound or self.over:
            return participant.asked and not participant.bound
        return not (isinstance(participant, SeatState) and participant.dropped)

    @property
    def missing(self) -> list[Participant]:
        """All that it awaits, the environment first."""
        return [one for one in (self.environment, *self.seats) if not one.bound and self.awaits(one)]

    @property
    def entry_count(self) -> int:
        return self._taken + len(self.log)

    def describe(self) -> pb.TrialInfo:
        summary = self._summary
        if self.phase is ENDED:
            return summary
        summary.state = pb.TRIAL_STATE_PENDING if self.phase is WAITING_FOR_PARTICIPANTS else pb.TRIAL_STATE_RUNNING
        summary.ticks, summary.fingerprint, summary.stopping = self.tick, self._fingerprint, self._stopping
        if self._info and (info := json.dumps(self._info)) != summary.info:  # a message keeps every string it was given
            summary.info = info
        for seat in self.seats if self.phase > RESETTING else ():
            seat.info.total_reward, seat.info.answers, seat.info.seconds = seat.total_reward, seat.answers, seat.seconds
            seat.info.paused_seconds = seat.paused_seconds
            seat.info.own_seconds = seat.own_seconds
        self._timing.write(summary.timing)
        return summary

    def mark_started(self, wall_clock: float, *, embedded: bool) -> None:
        self._summary.started_at, self._summary.embedded = wall_clock, embedded

    def mark_ended(self, wall_clock: float) -> None:
        self._summary.ended_at = wall_clock

    def take_log(self) -> list[Entry]:
        log, self.log = self.log, []
        self._taken += len(log)
        return log

    def listen(self, listener: participants.TrialListener) -> None:
        self.listeners += (listener,)

    # Participants coming and going

    def bind(
        self,
        participant: Participant,
        outlet: participants.Outlet,
        slot: int,
        offer: AnnouncedImplementation,
        now: float,
        history: History | None = None,
    ) -> None:
        """Assigns a participant to a service. With a history, it replaces an instance that was lost."""
        participant.outlet, participant.send, participant.slot = outlet, outlet.send, slot
        participant.offer, participant.timeout = offer, participant.role.timeout or offer.timeout
        if faults.is_guest(participant) and not participant.role.timeout:
            participant.timeout = min(offer.timeout, participants.LONGEST_GUEST_TIMEOUT)
        participant.bound, participant.lost, participant.history = True, "", history
        self._active_at, self.next_check = now, min(self.next_check, now + participant.timeout)
        if isinstance(participant, SeatState):
            self._bind_seat(participant, offer, now)
        else:
            self._bind_environment(offer)
        if history:
            self._send_history(participant, history, now)
        self._unbound -= 1
        self._start_if_all_bound(now)

    def _send_history(self, participant: Participant, history: History, now: float) -> None:
        participant.asked_at = now + self._clock_delay
        if history.steps_to_verify or (history.events and participant is not self.environment):
            history.until = now + self.params.reconnect_timeout + participant.timeout * len(history.events)
        for event, size in history.events:
            event.slot = participant.slot
            participant.send(event, size)
        history.events.clear()

    def _bind_seat(self, seat: SeatState, offer: AnnouncedImplementation, now: float) -> None:
        if seat.info.endpoint:  # it was named when it was claimed
            seat.info.open = False
        elif offer.name != seat.role.implementation or seat.role.endpoint == OPEN_SEAT:
            seat.info.implementation, seat.info.label = offer.name, participants.label_of(seat.params, offer.name)
            seat.info.open = False
        if seat.asked and now > seat.asked_at:  # a successor's clock starts anew
            seat.paused_seconds += now - seat.asked_at
        seat.waiting_since, seat.waited = None, 0.0

    def _bind_environment(self, offer: AnnouncedImplementation) -> None:
        summary, announced = self._summary, offer.announced
        self.spec_id = self.spec_id or offer.spec_id
        summary.competitive, summary.unseeded = announced.competitive, announced.unseeded
        summary.unreplayable = announced.unreplayable
        summary.environment = self.environment.params.label or offer.name
        forfeits.note_declared(summary, announced)
        if self._reseeds and not announced.takes_reseed:
            self._info[participants.KEPT_SEED] = True
        for seat in self.seats if self.phase <= RESETTING else ():
            seat.plays, gives_feedback = offer.classes[seat.role.actor_class]
            seat.gives_feedback |= gives_feedback
            self.next_check = min(self.next_check, seat.expected_by)
            if seat.plays:
                self._may_act |= seat.bit
            else:
                seat.info.observer = True

    def claim(self, seat: SeatState, endpoint: str, implementation: str, label: str, *, is_guest: bool) -> None:
        """Gives an open seat to whoever has asked for it."""
        seat.info.guest = is_guest
        if is_guest:
            implementation = f"{participants.GUEST}:{implementation}"
            label = participants.GUEST
        seat.info.endpoint, seat.info.implementation, seat.info.open = endpoint, implementation, False
        seat.info.label = seat.params.label or label or implementation

    def expect(self, participant: Participant, until: float) -> None:
        participant.expected_by, self.next_check = until, min(self.next_check, until)

    def allow_feedback(self, seat: SeatState) -> None:
        seat.gives_feedback = True

    def lift_timeout(self, participant: Participant) -> None:
        participant.timeout = inf

    def suspend(self, participant: Participant, why: str, until: float) -> None:
        """Waits for the participant to be assigned to another service."""
        self._unbound += participant.bound and not (isinstance(participant, SeatState) and participant.dropped)
        participant.outlet, participant.send, participant.slot = NULL_OUTLET, NULL_OUTLET.send, 0
        participant.bound, participant.lost, participant.seen_entries = False, why, self.entry_count
        self.expect(participant, until)
        if isinstance(participant, SeatState):
            participant.info.open = participant.role.endpoint == OPEN_SEAT and not participant.dropped

    def needs_history(self, participant: Participant) -> bool:
        return bool(participant.lost) and self.phase is not WAITING_FOR_PARTICIPANTS

    def on_disconnect(self, participant: Participant, detail: str, now: float) -> None:
        """A participant's service could not be reached, or was lost."""
        if self.over and participant is self.environment:
            return
        if self._past and self.phase is not WAITING_FOR_PARTICIPANTS:  # nothing is lost that a new fork would not have
            self.abort(faults.blame(participant, pb.END_REASON_UNREACHABLE, detail), now)
        elif isinstance(participant, SeatState) and _is_lost_again(participant, self.tick):
            detail += ", for the second time in one turn"
            self.end_or_drop(participant, faults.blame(participant, pb.END_REASON_UNREACHABLE, detail), now)
        elif self.params.reconnect_timeout and participant.bound and (participant.asked or not self.over):
            self._timing.note_away(now)
            self.suspend(participant, detail, now + self.params.reconnect_timeout)
        else:
            self.end_or_drop(participant, faults.blame(participant, pb.END_REASON_UNREACHABLE, detail), now)

    def begin_restoring(self, listener: participants.TrialListener, now: float) -> None:
        """Reconnection deadlines stand still while the orchestrator plays the record back."""
        self.listen(listener)
        self.pause_waiting(now)

    def end_restoring(self, listener: participants.TrialListener, now: float) -> None:
        self.listeners = tuple(other for other in self.listeners if other is not listener)
        self.resume_waiting(now)

    def pause_waiting(self, now: float) -> None:
        """Stops the clocks of the waits for participants, and of inactivity, until `resume_waiting`."""
        if not self._pauses:
            self._paused_since = now
        self._pauses += 1

    def resume_waiting(self, now: float) -> None:
        self._pauses -= 1
        if not self._pauses:
            self.postpone(now - self._paused_since)
            self.next_check = now

    def postpone(self, seconds: float) -> None:
        """Nobody could join for this long, as the orchestrator was busy with the trial."""
        self._active_at += seconds
        for participant in self.missing:
            participant.expected_by += seconds

    def resume(
        self, stored: pb.TrialInfo, entries: int, now: float, on_change: Callable[["TrialMachine"], None]
    ) -> None:
        """After its record has been played into it: takes what that does not hold, and waits for everyone again."""
        summary = self.describe()
        self.log, self._taken, self._on_change, self._active_at = [], entries, on_change, now
        summary.started_at, summary.embedded = stored.started_at, stored.embedded
        summary.environment = stored.environment
        summary.retry, summary.restarted = stored.retry, stored.restarted
        self._stopping = stored.stopping
        self._timing = Timing(now)
        self._timing.read(stored.timing)
        for seat, actor in zip(self.seats, stored.actors, strict=True):
            seat.paused_seconds = actor.paused_seconds
            seat.own_seconds = actor.own_seconds
            seat.info.guest = actor.guest
            seat.info.timeouts, seat.info.endpoint = actor.timeouts, actor.endpoint
            seat.info.implementation, seat.info.label = actor.implementation, actor.label
        for participant in (self.environment, *self.seats):
            # One that had not come yet keeps the wait that it was given.
            role, grace = participant.role, self.params.reconnect_timeout
            wait = role.connection_timeout if role.waits_for_connection and not participant.bound else 0
            self.suspend(participant, "the orchestrator restarted", now + max(wait, grace))

    def _start_if_all_bound(self, now: float) -> None:
        if self._unbound:
            return
        self._timing.note_complete(now)
        if self.phase is not WAITING_FOR_PARTICIPANTS:
            return
        environment, params, summary = self.environment, self.params, self._summary
        setter = params if params.HasField("max_rejections") else environment.offer.announced
        most = setter.max_rejections if setter.HasField("max_rejections") else DEFAULT_MAX_REJECTIONS
        summary.max_rejections, self._max_rejections = most, limit(most)
        for seat in self.seats:
            if self._past:
                seat.send = self._past.outlet_for(seat).send
            if seat.bound and (uses := seat.offer.uses):
                seat.uses = uses
                seat.info.uses.CopyFrom(events.write_uses(uses))
        self.phase = RESETTING
        environment.asked, environment.asked_at = True, now + self._clock_delay
        start = events.Start(
            environment.slot, self.id, environment.offer.name, environment.name, self.lineup.names,
            [seat.uses for seat in self.seats], environment.role.config, params.trial_config, summary.seed,
            params.reset if params.HasField("reset") else None, summary.fork_tick,
        )  # fmt: skip
        environment.send(start, len(start.config) + len(start.trial_config))
        self._on_change(self)

    def _join_seats(self, rules: str) -> None:
        self.phase = STEPPING
        seed, most, payloads = self._summary.seed, self._summary.max_rejections, self.environment.offer.payloads
        lengths = payloads.lengths(self.environment.role.config) if payloads else ()
        seed = self._reseeds[max(self._reseeds)] if self._reseeds else seed
        rollout = self.params.rollout if self.params.HasField("rollout") else None
        cost_limit = self.params.cost_limit if self.params.HasField("cost_limit") else None
        for seat in self.seats:
            if not seat.dropped:
                seat.present = True
                join = events.Join(
                    seat.slot, self.id, seat.offer.name, seat.index, self.lineup.names, self.environment.name,
                    self.spec_id, seat.role.config, seat_seed(seed, seat.index), rules, most, lengths,
                    self._clock_delay > 0, False, rollout, seat.role.weights, seat.role.options, cost_limit,
                )  # fmt: skip
                seat.send(join, len(join.config) + len(join.options) + len(rules))
                if seat.uses & events.SHOWN:
                    self._shown.append(seat)
        for seat, message in self._early_messages:
            if seat.present:
                _deliver(seat, message)
        self._early_messages.clear()

    # Forks

    def inherit(self, past: participants.ParentsPast) -> None:
        """Before anyone is bound."""
        self._past = past

    def hand_over(self, seat: SeatState, history: History, now: float) -> None:
        """From here on, the seat is played by its own actor."""
        if seat.bound and not seat.dropped:
            seat.send = seat.outlet.send
            seat.history = history if history.events else None
            self._send_history(seat, history, now)

    def note_retry(self, progress: pb.Retry, *, is_restarted: bool = False) -> None:
        """Notes how far a retry has come, and whether it has drawn its chance again."""
        self._summary.retry = progress
        self._summary.restarted |= is_restarted
        self._on_change(self)

    def end_inheriting(self) -> None:
        self._past = None

    def _on_forks_step(self, step: Step, now: float) -> None:
        if self._past:
            self._past.on_step(step, now)
        if self._reseeds and step.tick in self._reseeds and not self.over:
            self.environment.send(pb.Frame(slot=self.environment.slot, reseed={"seed": self._reseeds[step.tick]}), 0)

    # Ticks

    def on_step(self, sender: Participant, step: Step, now: float) -> None:
        self._active_at = now
        if sender.history is not None and self._is_recorded(sender, step, now):
            return
        seats, extra, phase = self.seats, step.extra, self.phase
        tick = 0 if phase is RESETTING else self.tick + 1
        if sender is not self.environment:
            return self._on_wrong_kind(sender, "step", now)
        # Only a step that ends the game may come unasked.
        if not (RESETTING <= phase <= STEPPING or (phase is ACTING and extra and extra.done)):
            return self.on_violation(sender, "it sent a step that it was not asked for", now)
        if violation := step_violation(step, seats, tick, self._may_act, self._observed, self._asked_seats):
            return self.on_violation(sender, violation, now)
        if extra is not None and extra.teams and self._drops_given_teams(extra.teams):
            refusal = faults.blame(sender, pb.END_REASON_ENVIRONMENT_FAILED, teams.DEALS_ITS_OWN, permanent=True)
            return self._end(refusal, now)
        if self._reseeds is not None:
            self._on_forks_step(step, now)
            if self.over:
                return None
        if step.info:
            if type(info := parse_json(step.info)) is not dict:
                return self.on_violation(sender, "its step's info is not a JSON object", now)
            self._info_bytes += len(step.info)  # an upper bound, which is made exact only at the limit
            if self._info_bytes > self.lineup.largest_info:
                self._info_bytes = size = len(json.dumps(self._info | info))
                if size > self.lineup.largest_info:
                    return self.on_violation(sender, f"its steps' info adds up to {size:,} bytes, over the limit", now)
            self._info.update(info)
        self._append(step)
        self._time_step(step, now)
        self.tick, sender.asked = tick, False
        if phase is RESETTING:
            self._join_seats(extra.rules if extra else "")
        if step.rewarded:
            for index, reward in zip(members(step.rewarded), step.rewards):  # noqa: B905
                seat = seats[index]
                seat.reward += reward
                seat.total_reward += reward
        end = None
        if extra is not None or self._invalid_seats or self._stopping or tick >= self._max_steps:
            end = self._apply_extra(extra or StepExtra())
        self._show(step, 0 if end else step.asked, now)
        if end:
            self._end(end, now)
        elif self._unanswered:
            self.phase = ACTING
        else:
            self._send_actions(now)
        return None

    def _time_step(self, step: Step, now: float) -> None:
        environment, timing = self.environment, self._timing
        took = now - environment.asked_at if environment.asked else 0.0
        if took > _LEAST_QUEUED_SECONDS:
            queued = faults.queued_time(environment, now)
            timing.waiting += queued
            took -= queued
        timing.environment += step.own_seconds if 0 < step.own_seconds < inf else max(took, 0.0)
        timing.asked_at = now

    def _time_unanswered(self, participant: Participant, now: float) -> None:
        """Counts a turn or a step that is given up on as its participant's time."""
        if not (participant.asked and participant.bound and participant.asked_at < now):
            return
        queued = faults.queued_time(participant, now)
        took = now - participant.asked_at - queued
        if isinstance(participant, SeatState):
            participant.own_seconds += took
            self._timing.add_answer(took, 0.0, participant.waited + queued)
        else:
            self._timing.environment += took
            self._timing.waiting += queued

    def _drops_given_teams(self, dealt: Mapping[int, str]) -> bool:
        game = self.environment.offer  # which is not native in the playback of a record
        is_other = any(team != self.seats[index].params.team for index, team in dealt.items())
        return game.is_native and is_other and teams.has_given_teams(self.params, game.announced.spec)

    def _apply_extra(self, extra: StepExtra) -> pb.End | None:
        """Applies outcomes, teams, early finishes and rejections. Returns the trial's end, if this step is its last."""
        seats, rejected, exhausted = self.seats, 0, []
        for index, outcome in extra.outcomes.items():
            seats[index].info.outcome = outcome
        for index, team in extra.teams.items():
            seats[index].info.team = team
        for index, role in extra.roles.items():
            seats[index].info.role = role
        for index in members(extra.finished):
            seats[index].finished = True
        self._may_act &= ~extra.finished
        for index in members(extra.terminations | extra.truncations):
            seat = seats[index]
            seat.terminated, seat.truncated = extra.terminations & seat.bit > 0, extra.truncations & seat.bit > 0
        for index, reason in extra.rejections.items():
            seat = seats[index]
            rejected |= seat.bit
            seat.info.rejected += 1
            if self._count_invalid(seat, reason) and seat.present:
                exhausted.append(seat)
        for index in members(forgiven := self._invalid_seats & self._asked_seats & ~rejected):
            seats[index].invalid_in_a_row = 0
        self._invalid_seats &= ~forgiven
        if extra.done:
            return pb.End(reason=pb.END_REASON_COMPLETED)
        if exhausted and (culprit := next((seat for seat in exhausted if seat.is_needed), None)):
            return faults.out_of_tries(culprit)
        if extra.truncated or self.tick >= self._max_steps:
            return pb.End(reason=pb.END_REASON_TRUNCATED, detail=f"stopped after {self.tick} steps")
        if self._stopping:
            return pb.End(reason=pb.END_REASON_TERMINATED)
        for seat in exhausted:
            self._drop(seat, faults.out_of_tries(seat))
        return None

    def _count_invalid(self, seat: SeatState, reason: str) -> bool:
        """Returns whether that was its last try."""
        self._invalid_seats |= seat.bit
        seat.rejection = reason
        seat.invalid_in_a_row += 1
        return seat.invalid_in_a_row >= self._max_rejections

    def _show(self, step: Step, asked: int, now: float) -> None:
        """Gives the seats their observations and aids, and sends their turns."""
        seats, observed, extra = self.seats, step.observed, step.extra
        self._observed |= observed
        self._asked_seats, with_aids, told = asked, observed | step.asked if step.aids else 0, observed | asked
        if extra is not None:
            told |= (extra.finished | extra.terminations | extra.truncations) & self._observed
        order: Sequence[int] = members(told)
        if extra is not None and extra.original:
            order = [view.seat for view in extra.original.views if told >> view.seat & 1]
        for index in order:
            seat = seats[index]
            bit = seat.bit
            if observed & bit:  # a seat's value comes after one for each seat before it
                seat.observation = step.observations[(observed & bit - 1).bit_count()]
                self._fingerprint = crc32(seat.observation, self._fingerprint)
            seat.aids = step.aids[(with_aids & bit - 1).bit_count()] if with_aids & bit else b""
            if seat.present:
                seat.attempt = 0
                self._send_turn(seat, asked & bit > 0, now)
            elif asked & bit:
                self._use_default_action(seat)
        for seat in self._shown:
            if seat.present:
                seat.send(pb.Frame(slot=seat.slot, shown=pb.Shown()), 0)

    def _send_turn(self, seat: SeatState, act: bool, now: float) -> None:
        turn = Turn(seat.slot, self.tick, seat.observation, seat.reward, act, seat.aids)
        if seat.rejection or seat.finished or seat.terminated or seat.truncated:
            turn.extra = TurnExtra(seat.rejection, seat.attempt, seat.finished, seat.terminated, seat.truncated)
        if act:
            self._unanswered += not seat.asked
            seat.asked, seat.asked_at, seat.rejection = True, now + self._clock_delay, ""
            seat.reward = seat.waited = 0.0
        seat.send(turn, len(turn.observation) + len(turn.aids))

    def on_action(self, sender: Participant, action: Action, now: float) -> None:
        self._active_at = now
        if sender.history is not None and self._is_recorded(sender, action, now):
            return None
        if type(sender) is not SeatState:
            return self._on_wrong_kind(sender, "action", now)
        extra = action.extra
        if self.phase is not ACTING or not (
            sender.asked and action.tick == self.tick and sender.attempt == (extra.attempt if extra else 0)
        ):
            return self._on_untimely_action(sender, action, now)
        if action.note or extra:
            if violation := note_violation(action.note, extra):
                return self.on_violation(sender, violation, now)
            self.longest_note = max(self.longest_note, len(action.note))
        if sender.waiting_since is not None:
            _pause_clock(sender, 0, now)
        if action.seconds > sender.timeout:
            return self._on_timeout(sender, faults.too_slow(sender), now)
        blocking = action.seconds
        queued = 0.0
        if (seconds := now - sender.asked_at) > _LEAST_QUEUED_SECONDS:
            queued = faults.queued_time(sender, now)
            sender.paused_seconds += queued
            seconds -= queued
        if seconds > action.seconds:
            action.seconds = seconds
        if action.paused_seconds:
            sender.paused_seconds += max(action.paused_seconds - sender.waited, 0.0)
        own = action.own_seconds if 0 < action.own_seconds < action.seconds else action.seconds
        sender.own_seconds += own
        self._timing.add_answer(own, blocking, sender.waited + queued)
        action.seat = sender.index
        sender.answers += 1
        sender.seconds += action.seconds
        self._append(action)
        if extra:
            _add_usage(sender, extra.usage)
            if extra.HasField("unreadable"):
                return self._ask_again(sender, extra.unreadable.reason or "the answer could not be read", now)
        sender.action, sender.asked = action.payload, False
        self._unanswered -= 1
        return None if self._unanswered else self._send_actions(now)

    def _on_untimely_action(self, seat: SeatState, action: Action, now: float) -> None:
        if action.tick > self.tick or not seat.plays or self.phase <= RESETTING:
            self.on_violation(seat, f"it sent an action for tick {action.tick} without being asked", now)
        elif seat.present and not self.over:  # otherwise it was sent before the actor got its Ending
            self._refuse(seat, f"the action for tick {action.tick} was not played, since that turn is over")

    def _ask_again(self, seat: SeatState, reason: str, now: float) -> None:
        seat.info.unreadable += 1
        seat.attempt += 1
        if self._count_invalid(seat, reason):
            self.end_or_drop(seat, faults.out_of_tries(seat), now)
        elif self._stopping:
            self._end(pb.End(reason=pb.END_REASON_TERMINATED), now)
        else:
            self._send_turn(seat, True, now)

    def skip_turn(self, seat: SeatState, now: float) -> None:
        """Goes on without an optional seat's action."""
        if seat.asked and not self.over:
            self._use_default_action(seat)
            if seat.present and seat.offer.reports_progress:
                seat.send(pb.Frame(slot=seat.slot, expired=pb.Expired(tick=self.tick)), 0)
            _pause_clock(seat, 0, now)
            self._time_unanswered(seat, now)
            seat.asked = False
            self._active_at = now
            self._unanswered -= 1
            if not self._unanswered:
                self._send_actions(now)

    def _use_default_action(self, seat: SeatState) -> None:
        seat.action = seat.params.default_action if seat.params.HasField("default_action") else None
        self._append(pb.Entry(seat=seat.index, absence=pb.Absence(default_action=seat.action)))

    def _send_actions(self, now: float) -> None:
        given, payloads, seats, environment = self._asked_seats, [], self.seats, self.environment
        for index in members(given):
            if (payload := seats[index].action) is None:
                given ^= 1 << index
            else:
                payloads.append(payload)
        self._timing.end_turns(now)
        joined = b"|".join(payloads)
        self.phase, self._fingerprint = STEPPING, crc32(joined, self._fingerprint + 1)
        environment.asked, environment.asked_at = True, now + self._clock_delay
        environment.send(Actions(environment.slot, self.tick, given, payloads), len(joined))

    def _append(self, entry: Entry) -> None:
        self.log.append(entry)
        for listener in self.listeners:
            listener.on_entry(entry)

    def _is_recorded(self, sender: Participant, event: Event, now: float) -> bool:
        """Whether a restored participant is only doing again what the record has. Its steps are verified."""
        history = sender.history
        assert history
        steps, earlier = history.steps_to_verify, history.already_recorded
        if steps:
            sender.asked_at, tick = now, steps[0].tick
            if type(event) is Step:
                if found := step_difference(steps.popleft(), event, self.lineup.names, sender.offer.payloads):
                    detail = f"rebuilt from its seed and actions, it differs at tick {tick}: {found}"
                    detail += faults.kept_note(self.params)
                    self.on_violation(sender, detail, now)
                history.until = history.until if steps else 0.0
            elif type(event) is pb.Frame and event.HasField("failure"):
                self.on_violation(sender, f"it failed at tick {tick} while being rebuilt: {event.failure.detail}", now)
            return True
        if type(event) is not pb.Frame:
            sender.history = None
        elif event.HasField("restored"):
            history.until, sender.asked_at, self.next_check = 0.0, max(sender.asked_at, now), now
            return True
        elif repeated := next((frame for frame in earlier if is_repeat(frame, event, self.tick)), None):
            earlier.remove(repeated)
            return True
        return False

    # Messages, feedback and the other control frames

    def on_control(self, sender: Participant, frame: pb.Frame, now: float) -> None:
        kind, self._active_at = frame.WhichOneof("kind"), now
        if sender.history is not None and self._is_recorded(sender, frame, now):
            return
        if 0 < frame.sequence <= sender.sequence:
            return
        seat, sequence = sender if isinstance(sender, SeatState) else None, frame.sequence if self._clock_delay else 0
        sender.sequence = sequence or sender.sequence
        try:
            if kind in ("handled", "restored") and seat:
                if sequence and seat.present:
                    self._append(pb.Entry(seat=seat.index, handled=frame.handled, sequence=sequence))
            elif kind == "remembers" and seat:
                if seat.present and not (self.over or seat.remembers):
                    seat.remembers = True
                    self._append(pb.Entry(seat=seat.index, remembers=frame.remembers))
            elif self.phase is WAITING_FOR_PARTICIPANTS or (seat and not seat.present):
                self._on_wrong_kind(sender, kind, now)
            elif kind == "message":
                self._route(sender, frame.message, sequence, now)
            elif kind == "feedback":
                self._on_feedback(seat, frame.feedback, sequence, now)
            elif kind == "note" and seat:
                self.add_note(seat, frame.note, now)
            elif kind == "failure":
                self._on_failure(sender, frame.failure, now)
            elif kind == "wait" and seat:
                is_its_turn = self.phase is ACTING and seat.asked and frame.wait.tick == self.tick
                if is_its_turn and seat.asked_at < inf and not seat.info.guest:
                    _pause_clock(seat, frame.wait.seconds, now, frame.wait.since)
                    self.next_check = min(self.next_check, seat.deadline)
            elif kind == "done" and seat and self.phase is WAITING_FOR_FEEDBACK:
                self._stop_waiting_for(seat, now)
            elif kind is not None:
                self._on_wrong_kind(sender, kind, now)
        except ContractError as error:
            self._refuse(sender, str(error))

    def _on_wrong_kind(self, sender: Participant, kind: str | None, now: float) -> None:
        if self.phase is not WAITING_FOR_PARTICIPANTS and (not isinstance(sender, SeatState) or sender.present):
            self.on_violation(sender, f"it sent a frame of kind '{kind}', which is not its to send now", now)
        elif self.phase <= RESETTING:
            self.on_violation(sender, "it spoke before it was started", now)

    def _refuse(self, sender: Participant, why: str) -> None:
        refusal = pb.Refusal(detail=f"{sender.name}: {why}")
        self._append(pb.Entry(refusal=refusal))
        sender.send(pb.Frame(slot=sender.slot, refusal=refusal), len(why))

    def _route(self, sender: Participant, message: pb.Message, sequence: int, now: float) -> None:
        if self.over:
            raise ContractError(f"the message to '{message.to}' came after the trial's end")
        message.sender, message.tick = sender.name, self.tick
        if isinstance(sender, SeatState) and _count_message(sender, self.tick) > (most := self.lineup.most_messages):
            return self.on_violation(sender, f"it went over {MESSAGES.name(int(most))}", now)
        if message.to == self.environment.name:
            if violation := message_violation(message, [sender, self.environment], self.environment):
                return self.on_violation(sender, violation, now)
            self._append(pb.Entry(message=message, sequence=sequence))
            return _deliver(self.environment, message)
        named = (self.seats[index] for index in receivers(message.to, self.lineup.names, sender.name))
        if not (seats := [seat for seat in named if not seat.dropped]):
            raise ContractError(f"'{message.to}' has left the trial")
        if violation := message_violation(message, [sender, *seats], self.environment):
            return self.on_violation(sender, violation, now)
        self._append(pb.Entry(message=message, receivers=[seat.index for seat in seats], sequence=sequence))
        for seat in seats:
            if seat.present:
                _deliver(seat, message)
            else:
                self._early_messages.append((seat, message))
        return None

    def _on_feedback(self, giver: SeatState | None, feedback: pb.Feedback, sequence: int, now: float) -> None:
        if giver is None:
            raise ContractError("an environment gives rewards, not feedback")
        check_giver(giver.role.actor_class, gives_feedback=giver.gives_feedback)
        if self.over and not giver.asked:
            raise ContractError(f"the feedback for '{feedback.to}' came after the trial's end")
        feedback.sender = giver.name
        self.give_feedback(feedback, sequence)
        if self.over and feedback.tick > giver.graded_tick:
            # A judge that is working through the game gets its time for each tick.
            giver.graded_tick, giver.asked_at = feedback.tick, max(now, giver.asked_at)

    def give_feedback(self, feedback: pb.Feedback, sequence: int = 0) -> None:
        """From a client, or from a seat that may give it."""
        entry = credit_feedback(self.describe(), feedback)
        entry.sequence = sequence
        self._append(entry)
        for index in entry.receivers:
            sources = self._feedback.setdefault((index, feedback.tick), [])
            sources.append(entry.feedback)
            seat = self.seats[index]
            if seat.present:
                grade = pb.Grade(tick=feedback.tick, value=mean_feedback(sources), sources=sources)
                seat.send(pb.Frame(slot=seat.slot, grade=grade), grade.ByteSize())

    def add_note(self, seat: SeatState, note: pb.Note, now: float) -> None:
        if violation := note_violation(note.note, note):
            return self.on_violation(seat, violation, now)
        _add_usage(seat, note.usage)
        self.longest_note = max(self.longest_note, len(note.note))
        return self._append(pb.Entry(seat=seat.index, note=note))

    # Time

    def on_sent(self, participant: Participant, event: Event, now: float) -> None:
        """An event that had waited for a commit is on its way."""
        self._active_at = now
        if participant.asked_at == inf and events.wants_answer(event):
            participant.asked_at = now

    def on_time(self, now: float) -> None:
        everyone = [self.environment, *self.seats]
        # No seat can be placed until the environment is, so until then none is late.
        awaited = self.missing[: None if self.spec_id else 1] if not self._pauses else []
        for participant in awaited:
            if participant.expected_by <= now and self.awaits(participant):
                self.end_or_drop(participant, faults.connect_timeout_end(participant), now)
        late = [(one, faults.response_timeout_end(one, now)) for one in everyone if faults.is_late(one, now)]
        # When one seat stalls another's service, the culprit must end the trial and not its victim.
        for participant, end in sorted(late, key=lambda pair: pair[1].reason == pb.END_REASON_UNREACHABLE):
            if participant.deadline <= now:
                self._on_timeout(participant, end, now)
        pending = min(
            [inf, *(one.deadline for one in everyone)] + [one.expected_by for one in awaited if self.awaits(one)]
        )
        inactivity = limit(self.params.max_inactivity)
        is_ours = self._pauses or any(one.bound and one.asked and one.asked_at == inf for one in everyone)
        if self._active_at + inactivity <= now and pending == inf and not is_ours:
            self.abort(pb.End(reason=pb.END_REASON_INACTIVE, detail=f"nothing happened for {inactivity:g} s"), now)
        # No deadline that is set from now on can come sooner than this, so ticks need not touch it.
        timeouts = [one.timeout for one in (self.environment, *self.seats) if one.bound]
        self.next_check = min(pending, now + min([inactivity, *timeouts]))
        if self._active_at + inactivity > now:
            self.next_check = min(self.next_check, self._active_at + inactivity)

    def _on_timeout(self, participant: Participant, end: pb.End, now: float) -> None:
        if isinstance(participant, SeatState) and not self.over:
            participant.info.timeouts += end.reason == pb.END_REASON_ACTOR_TIMEOUT
            if participant.params.optional:
                return self.skip_turn(participant, now)
        return self.end_or_drop(participant, end, now)

    # Faults

    def _on_failure(self, sender: Participant, failure: pb.Failure, now: float) -> None:
        kind, detail = failure.kind, failure.detail
        if kind == pb.Failure.KIND_UNAVAILABLE:
            end = faults.blame(sender, pb.END_REASON_UNREACHABLE, detail, permanent=failure.permanent)
            end.cause = failure.cause[: faults.LONGEST_CAUSE]
            self.end_or_drop(sender, end, now)
        elif kind == pb.Failure.KIND_FORFEIT and isinstance(sender, SeatState):
            self.end_or_drop(sender, faults.blame(sender, pb.END_REASON_FORFEIT, detail), now)
        elif kind == pb.Failure.KIND_FOREIGN_OBSERVATION and isinstance(sender, SeatState):
            end = faults.unreadable_turn_end(self.environment, sender, detail)
            self.end_or_drop(sender if self.over else self.environment, end, now)
        elif kind == pb.Failure.KIND_FOREIGN_ACTION and sender is self.environment and failure.seat < len(self.seats):
            # Even an optional seat ends the trial here: the environment has given its instance up.
            if not self.over:
                self._end(faults.blame(self.seats[failure.seat], pb.END_REASON_ACTOR_FAILED, detail), now)
        else:
            self.on_violation(sender, detail, now)

    def on_violation(self, culprit: Participant, detail: str, now: float) -> None:
        reason = pb.END_REASON_ACTOR_FAILED if isinstance(culprit, SeatState) else pb.END_REASON_ENVIRONMENT_FAILED
        self.end_or_drop(culprit, faults.blame(culprit, reason, detail), now)

    def end_or_drop(self, culprit: Participant, end: pb.End, now: float) -> None:
        """Ends the trial, unless it can do without the culprit."""
        if self.over:
            if isinstance(culprit, SeatState) and culprit.asked:
                self._drop(culprit, end)
                self._stop_waiting_for(culprit, now)
        elif not isinstance(culprit, SeatState):
            self._end(end, now)
        elif end.reason in OWN_FAULTS and (error := self._parse_error(culprit)):
            self._end(faults.unreadable_turn_end(self.environment, culprit, error), now, culprit=culprit)
        elif culprit.is_needed:
            self._end(end, now, culprit=culprit)
        elif not culprit.dropped:
            self._drop(culprit, end)
            self.skip_turn(culprit, now)
            self._start_if_all_bound(now)

    def _parse_error(self, seat: SeatState) -> str | None:
        """Checked before an actor is blamed, since not every actor reports a turn that does not parse."""
        payloads = self.environment.offer.payloads if self._observed & seat.bit and seat.present else None
        return payloads.parse_error(seat.role.actor_class, seat.observation, seat.aids) if payloads else None

    def _drop(self, seat: SeatState, end: pb.End) -> None:
        self._pay_forfeit(end)
        self._unbound -= not seat.bound
        seat.dropped, seat.absent, seat.info.open = True, not seat.finished, False
        seat.info.dropped.CopyFrom(end)
        self._append(pb.Entry(seat=seat.index, dropped=end))
        self._release(seat, end)

    def _pay_forfeit(self, end: pb.End) -> None:
        if end.reason in OWN_FAULTS and not self.over:
            for seat in self.seats:
                if seat.name == end.actor and seat.plays and not seat.finished:
                    self._pay(seat, forfeits.culprits_reward(self.params, self._summary))

    def _pay(self, seat: SeatState, reward: float) -> None:
        if reward and self.phase > RESETTING:
            seat.reward += reward
            seat.total_reward += reward
            seat.info.total_reward = seat.total_reward
            self._append(pb.Entry(seat=seat.index, forfeit_reward=reward))

    # The end

    def terminate(self, now: float, *, hard: bool) -> None:
        self._stopping = True
        if hard or self.phase is WAITING_FOR_PARTICIPANTS:
            self.abort(pb.End(reason=pb.END_REASON_TERMINATED), now)

    def abort(self, end: pb.End, now: float) -> None:
        """Ends the trial now, waiting for nobody. One that was only waiting for feedback keeps its reason."""
        if self.phase is WAITING_FOR_FEEDBACK:
            self._unanswered = 0
            self._close_if_done()
        elif self.phase is not ENDED:
            self._end(end, now, is_abort=True)

    def end_as_recorded(self, end: pb.End, now: float) -> None:
        """For an end whose cause is not in the record, such as a missed deadline."""
        if not self.over:
            self._end(end, now, culprit=next((seat for seat in self.seats if seat.name == end.actor), None))

    def _end(self, end: pb.End, now: float, culprit: object = None, *, is_abort: bool = False) -> None:
        self._pay_forfeit(end)
        for seat in self.seats:
            if seat.waiting_since is not None:
                _pause_clock(seat, 0, now)
            self._time_unanswered(seat, now)
        self._time_unanswered(self.environment, now)
        self._timing.note_complete(now)
        self._timing.end_turns(now)
        self._timing.asked_at = now
        environment, summary = self.environment, self.describe()
        if self.phase is not WAITING_FOR_PARTICIPANTS:
            environment.send(events.Ending(environment.slot, end, self.tick), 0)
        if end.reason == pb.END_REASON_ENVIRONMENT_FAILED:
            self._note_failed_step()
        environment.asked, environment.history = False, None
        summary.end.CopyFrom(end)
        absent = {seat.name for seat in self.seats if seat.absent}
        settle_outcomes([seat.info for seat in self.seats if seat.plays], end, absent, competitive=summary.competitive)
        if end.reason in OWN_FAULTS:
            for index, reward in forfeits.others_rewards(summary):
                self._pay(self.seats[index], reward)
        self.phase = WAITING_FOR_FEEDBACK
        self._unanswered = 0
        for seat in self.seats:
            # Judges get the Ending first, so that their last feedback reaches the others before theirs.
            seat.asked = seat.gives_feedback and seat.present and seat is not culprit and not (is_abort or self._past)
            if seat.asked:
                self._unanswered += 1
                seat.asked_at, seat.waiting_since = now + self._clock_delay, None
                self._send_ending(seat, end)
        for listener in self.listeners:
            listener.on_end(is_abort=is_abort)
        if self._unanswered:
            self._append(pb.Entry(lingering=end))
        self._close_if_done()

    def _note_failed_step(self) -> None:
        if self._past and self._summary.retry == pb.RETRY_BEHIND:
            self._summary.retry = pb.RETRY_STUCK
        elif self.phase is STEPPING and self.environment.asked:
            for index in members(self._asked_seats):
                self.seats[index].info.unplayed_action = self.seats[index].action is not None

    def _stop_waiting_for(self, judge: SeatState, now: float) -> None:
        if judge.asked:
            judge.own_seconds += now - self._timing.asked_at
            self._timing.add_answer(now - self._timing.asked_at, 0.0, 0.0)
        if self._unanswered == judge.asked:
            self._timing.end_turns(now)
            self.describe()
        self._unanswered -= judge.asked
        judge.asked = False
        self._close_if_done()

    def _close_if_done(self) -> None:
        if self._unanswered:
            return
        self.phase, self._summary.state, end = ENDED, pb.TRIAL_STATE_ENDED, self._summary.end
        for seat in self.seats:
            seat.asked = seat.info.open = False
            self._release(seat, end)
        for participant in (self.environment, *self.seats):
            participant.outlet.release(participant.slot)
        self._on_change(self)

    def _release(self, seat: SeatState, end: pb.End) -> None:
        if seat.present and seat.told_of_end:
            seat.send(pb.Frame(slot=seat.slot, release=pb.Release()), 0)
        elif seat.present:
            self._send_ending(seat, end)
        seat.present = False

    def _send_ending(self, seat: SeatState, end: pb.End) -> None:
        # A dropped seat leaves while the trial goes on, when outcomes are not settled.
        outcome = pb.OUTCOME_UNSPECIFIED if seat.dropped else seat.info.outcome
        seat.told_of_end, told, linger = True, faults.end_for(seat.name, end), self.over and seat.asked
        seat.send(events.Ending(seat.slot, told, self.tick, seat.reward, seat.total_reward, outcome, linger), 0)


def _add_usage(seat: SeatState, usage: Mapping[str, float]) -> None:
    for name, amount in usage.items():
        seat.info.usage[name] += amount


def _is_lost_again(seat: SeatState, tick: int) -> bool:
    """Notes a loss, and returns whether a guest has had one in this turn already. Each return restarts its clock."""
    if not (seat.info.guest and seat.asked and seat.bound):
        return False
    is_again = seat.lost_at_tick == tick
    seat.lost_at_tick = tick
    return is_again


def _count_message(seat: SeatState, tick: int) -> int:
    """Counts one more message from a seat, and returns how many it has sent in this tick."""
    seat.messages_sent = seat.messages_sent + 1 if seat.messages_tick == tick else 1
    seat.messages_tick = tick
    return seat.messages_sent


def _deliver(receiver: Participant, message: pb.Message) -> None:
    receiver.send(pb.Frame(slot=receiver.slot, message=message), message.ByteSize())


def _pause_clock(seat: SeatState, seconds: float, now: float, since: float = 0) -> None:
    """Stops the seat's clock for at most `seconds`, or with 0 starts it again."""
    if seat.waiting_since is not None:
        seat.waited += now - seat.waiting_since
        seat.paused_seconds += now - seat.waiting_since
        seat.asked_at += now - seat.waiting_since
        seat.waiting_since = None
    if seconds > 0:
        seat.waiting_since = max(seat.asked_at, now - since) if since > 0 else now
        seat.waiting_until = now + min(seconds, faults.LONGEST_WAIT - seat.waited - (now - seat.waiting_since))
