"""The state machine of one trial.

How it is driven
----------------

A `TrialMachine` and its parts own all of a trial's state. They do no I/O and read no clock: the caller passes the time
in. The caller does three things:

1. It assigns each participant to a service, with `bind`.
2. It passes on each event that a participant sends, with `receive`.
3. It calls `on_time` once `waits.next_check` has passed.

In return, the machine sends events to the participants' sinks, and appends all that it has accepted to its journal,
which becomes the record. So playing a record into a new machine leads to the same state. Recovery, replay and forks
all work that way. An actor is never sent the trial's seed or another seat's observation.

The trial's phase
-----------------

    Phase                     Waits for                  Then sends              Next phase
    WAITING_FOR_PARTICIPANTS  a service for everyone     Start                   RESETTING
    RESETTING                 the first step             Joins, and then Turns   ACTING
    ACTING                    each asked seat's action   Actions                 STEPPING
    STEPPING                  the environment's step     Turns                   ACTING
    WAITING_FOR_FEEDBACK      the judges to be done      the others' Endings     ENDED

Each tick is one round of ACTING and STEPPING: `_on_action` collects the answers, `_send_actions` passes them to the
environment, `_on_step` checks its step, and `_show` sends the next turns. If a step asks only seats that have been
dropped, nobody must answer, and ACTING is skipped.

A step that ends the game, a fault or a client's request leads from any phase, through `_end`, to WAITING_FOR_FEEDBACK.
With no judge, the trial goes straight on to ENDED. A fault of a seat that the trial can do without only drops that
seat: `end_or_drop` decides which it is.

The smaller machines
--------------------

Four more kinds of state change beside the phase. Each belongs to one participant.

`Connection` says whether the participant has a service. Only a recoverable trial waits for a lost participant.

    AWAITED or LOST       -> CONNECTED            `bind`
    AWAITED or CONNECTED  -> LOST                 `suspend`

`Standing` says where a seat stands in the game.

    EXPECTED              -> PLAYING              the first step has come, and the seat is sent its Join
    PLAYING               -> JUDGING              the game is over, and the seat may still give feedback
    PLAYING or JUDGING    -> RELEASED             the trial has ended
    any but RELEASED      -> DROPPED or RETIRED   the trial goes on without the seat

`Deadline` times the participant's turn or step.

    STOPPED               -> RUNNING              it is asked
    STOPPED               -> HELD -> RUNNING      the same in a recoverable trial, where the question awaits a commit
    RUNNING              <-> PAUSED               an actor waits for its provider
    any                   -> STOPPED              it has answered, or is excused

`CatchUp` exists only for a new instance that takes over in the middle of a game: a lost participant's successor, or a
fork's actor. It swallows the events that the instance repeats, and is gone with the first new step or action.

Where the rules are
-------------------

This file has the rules of turns, faults and ends. The machine's parts have the rest:

    participants.py  each participant's `Connection`, and each seat's `Standing` and present turn
    deadlines.py     each participant's `Deadline`, and the trial's `Waits`
    catch_up.py      `CatchUp`
    scoreboard.py    the result: returns, outcomes, usage, feedback and timing
    messages.py      the messages between participants
    journal.py       the entries for the record, and their listeners

A part that finds a breach of the protocol raises `ViolationError`. `receive` catches it, and blames the sender.

A set of seats is an integer with one bit for each seat, and `members` lists its seats. The methods that run in every
tick inline small helpers and pass their arguments by position, since each call there costs measurable time.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf

from zlib_ng.zlib_ng import crc32  # as zlib's, and twenty times as fast on an image

from trialyard import pb
from trialyard.core import events, faults, teams
from trialyard.core.addressing import check_giver, credit_feedback
from trialyard.core.catch_up import CatchUp, History, ParentsPast
from trialyard.core.contract import note_violation, step_violation
from trialyard.core.deadlines import HELD, PAUSED, STOPPED, Waits
from trialyard.core.events import Action, Actions, Event, Step, StepExtra, Turn, TurnExtra, members
from trialyard.core.faults import ViolationError
from trialyard.core.journal import Journal
from trialyard.core.messages import Messages
from trialyard.core.outcomes import OWN_FAULTS
from trialyard.core.participants import (
    DROPPED,
    EXPECTED,
    JUDGING,
    PLAYING,
    RELEASED,
    RETIRED,
    AnnouncedImplementation,
    Claim,
    Participant,
    Roster,
    SeatState,
    Sink,
    limit,
)
from trialyard.core.phases import ACTING, ENDED, RESETTING, STEPPING, WAITING_FOR_FEEDBACK, WAITING_FOR_PARTICIPANTS
from trialyard.core.scoreboard import Scoreboard
from trialyard.core.seeds import seat_seed
from trialyard.errors import ContractError

DEFAULT_MAX_REJECTIONS = 3
OnChange = Callable[["TrialMachine"], None]


class TrialMachine:
    """Runs one trial, from the wait for its participants to its end. This module's docstring explains how."""

    __slots__ = (
        "_asked",
        "_catching_up",
        "_erring",
        "_is_stopping",
        "_max_steps",
        "_may_act",
        "_messages",
        "_observed",
        "_on_change",
        "_past",
        "_reseeds",
        "_shown",
        "_unanswered",
        "_unbound",
        "environment",
        "id",
        "journal",
        "params",
        "phase",
        "roster",
        "scoreboard",
        "seats",
        "spec_id",
        "tick",
        "waits",
    )

    def __init__(self, params: pb.TrialParams, roster: Roster, seed: int, now: float, on_change: OnChange) -> None:
        """Makes a trial that waits for its participants.

        `on_change` is called when the trial starts running, when a retry comes further, and when the trial has ended.
        """
        self.id = params.id
        self.params = params
        self.roster = roster
        self.phase = WAITING_FOR_PARTICIPANTS
        self.tick = 0
        self.spec_id = ""  # empty until the environment has been bound
        self.journal = Journal()
        self.scoreboard = Scoreboard(params, roster, seed, now)
        self.waits = Waits(now, limit(params.max_inactivity))
        self.waits.check_by(now + roster.environment.connection_timeout)
        is_recoverable = params.reconnect_timeout > 0
        infos = self.scoreboard.summary.actors
        self.environment = Participant(roster.environment, is_recoverable)
        self.seats = [
            SeatState(index, settings, infos[index], is_recoverable) for index, settings in enumerate(roster.actors)
        ]
        self._on_change = on_change
        self._max_steps = limit(params.max_steps)
        self._is_stopping = False  # a client has asked for an end after the present tick
        self._unbound = len(self.seats) + 1  # how many participants still need a service
        self._unanswered = 0  # how many seats owe an action or, after the game, their last feedback
        self._messages: Messages | None = None  # most trials have none
        self._catching_up: dict[Participant, CatchUp] = {}
        self._past: ParentsPast | None = None  # plays the seats of a fork or a retry, until their actors take over
        self._reseeds: Mapping[int, int] | None = params.fork.seeds if params.HasField("fork") else None  # by tick
        self._shown: list[SeatState] = []  # the seats that are told when all the turns of a tick have been sent
        # Sets of seats, as bits.
        self._may_act = 0  # the players that have not finished
        self._observed = 0  # the seats that have had an observation
        self._asked = 0  # the seats that are asked to act at this tick
        self._erring = 0  # the seats whose last move was invalid

    # Reading the trial's state

    @property
    def over(self) -> bool:
        """Whether the game is over. The trial may still be waiting for its judges."""
        return self.phase >= WAITING_FOR_FEEDBACK

    @property
    def missing(self) -> list[Participant]:
        """The participants that still have to be assigned to a service, the environment first."""
        return [participant for participant in (self.environment, *self.seats) if self.awaits(participant)]

    def awaits(self, participant: Participant) -> bool:
        """Returns whether this participant still has to be assigned to a service."""
        if participant.is_connected:
            return False
        if self.phase >= WAITING_FOR_FEEDBACK:
            return participant.asked  # only a judge that is not done is still needed
        return not participant.is_dropped

    def needs_history(self, participant: Participant) -> bool:
        """Returns whether a participant was lost after the start, so that its successor has to catch up."""
        return participant.is_lost and self.phase is not WAITING_FOR_PARTICIPANTS

    def describe(self) -> pb.TrialInfo:
        """Returns the trial's summary, up to date. The message is the machine's own, and is not to be changed."""
        summary = self.scoreboard.summary
        if self.phase is not ENDED:
            is_pending = self.phase is WAITING_FOR_PARTICIPANTS
            summary.state = pb.TRIAL_STATE_PENDING if is_pending else pb.TRIAL_STATE_RUNNING
            summary.stopping = self._is_stopping
            self.scoreboard.write(self.seats, self.tick, has_begun=self.phase > RESETTING)
            if self.params.reconnect_timeout:
                self.scoreboard.write_timing(self.seats)
        return summary

    # Binding participants to services, losing them, and starting the game

    def bind(
        self,
        participant: Participant,
        sink: Sink,
        slot: int,
        offer: AnnouncedImplementation,
        now: float,
        history: History | None = None,
    ) -> None:
        """Assigns a participant to a slot of a service, and starts the game if it was the last that was missing.

        With a `history`, the new instance replaces an instance that was lost.
        """
        participant.connect(sink, slot, offer, now)
        self.waits.active_at = now
        self.waits.check_by(now + participant.deadline.limit)
        if isinstance(participant, SeatState):
            self.scoreboard.name_actor(participant)
        else:
            self._learn_game(offer)
        if history:
            self._catch_up(participant, history, now)
        self._unbound -= 1
        self._start_if_all_bound(now)

    def _learn_game(self, offer: AnnouncedImplementation) -> None:
        """Learns from the environment's implementation which spec the game has, and which seats play or judge."""
        self.spec_id = self.spec_id or offer.spec_id
        self.scoreboard.name_environment(self.environment)
        if self.phase > RESETTING:  # a successor does not change what the seats are
            return
        for seat in self.seats:
            seat.plays, gives_feedback = offer.classes[seat.settings.actor_class]
            seat.gives_feedback |= gives_feedback
            if seat.settings.actor_class in offer.simulated_classes:
                seat.info.simulated = True
            self.waits.check_by(self._expected_by(seat))
            if seat.plays:
                self._may_act |= seat.bit
            else:
                seat.info.observer = True

    def _catch_up(self, participant: Participant, history: History, now: float) -> None:
        """Sends a new instance its history, and watches for the events that it repeats."""
        catch_up = CatchUp(participant, history, self.params, self.roster)
        self._catching_up[participant] = catch_up
        catch_up.begin(now)

    def claim(self, seat: SeatState, claim: Claim, label: str) -> None:
        """Gives an open seat to whoever has asked for it."""
        seat.claim = claim
        seat.set_open(False)
        self.scoreboard.name_claimant(seat, claim, label)

    def suspend(self, participant: Participant, why: str, until: float) -> None:
        """Marks a participant as lost, and waits until a given time for it to be assigned to another service."""
        if participant.is_connected and not participant.is_dropped:
            self._unbound += 1
        self._catching_up.pop(participant, None)
        participant.lose(why, self.journal.count)
        self.waits.expect(participant.name, until)

    def on_disconnect(self, participant: Participant, detail: str, now: float) -> None:
        """Deals with a participant whose service could not be reached, or was lost.

        A recoverable trial waits for a successor where it can. Otherwise the outage ends the trial, or drops the seat.
        """
        is_environment = participant is self.environment
        has_started = self.phase is not WAITING_FOR_PARTICIPANTS
        if self.over and is_environment:
            return
        if self._past and has_started:  # the fork has only played its parent's past, so forking again loses nothing
            self.abort(faults.unreachable(participant, detail), now)
            return
        if isinstance(participant, SeatState) and participant.is_lost_again(self.tick):
            detail += ", for the second time in one turn"
        elif is_environment and has_started and self.params.reconnect_timeout and self.scoreboard.summary.unreplayable:
            detail += ", and its game cannot be rebuilt, since it is not replayable"
        elif self.params.reconnect_timeout and participant.is_connected and (participant.asked or not self.over):
            self.scoreboard.timing.note_away(now)
            self.suspend(participant, detail, now + self.params.reconnect_timeout)
            return
        self.end_or_drop(participant, faults.unreachable(participant, detail), now)

    def resume(self, stored: pb.TrialInfo, entries: int, now: float, on_change: OnChange) -> None:
        """Makes a trial that was rebuilt from its record live again, after the orchestrator has restarted.

        The record, which has `entries` entries, holds no timestamps, counts of timeouts or claims on seats. These are
        copied from `stored`. Every participant is then marked as lost, and has `reconnect_timeout` seconds to return.
        """
        self.describe()
        self.journal.skip_to(entries)
        self.scoreboard.take_over(stored, self.seats, now)
        self.waits.active_at = now
        self._on_change = on_change
        self._is_stopping = stored.stopping
        for seat, actor in zip(self.seats, stored.actors, strict=True):
            seat.claim = Claim.of(actor)
        for participant in (self.environment, *self.seats):
            settings = participant.settings
            wait = self.params.reconnect_timeout
            if settings.waits_for_connection and not participant.is_connected:  # it has yet to come for the first time
                wait = max(settings.connection_timeout, wait)
            self.suspend(participant, "the orchestrator restarted", now + wait)

    def _start_if_all_bound(self, now: float) -> None:
        """Ends the wait for participants if none is missing. A trial that has not begun then sends its Start."""
        if self._unbound:
            return
        self.scoreboard.timing.note_complete(now)
        if self.phase is not WAITING_FOR_PARTICIPANTS:
            return
        environment = self.environment
        params = self.params
        for seat in self.seats:
            if self._past:
                seat.send = self._past.sink_for(seat).send
            if seat.is_connected:
                seat.uses = seat.offer.uses
        if params.HasField("max_rejections"):
            max_rejections = params.max_rejections
        elif environment.offer.announced.HasField("max_rejections"):
            max_rejections = environment.offer.announced.max_rejections
        else:
            max_rejections = DEFAULT_MAX_REJECTIONS
        self.scoreboard.note_start(self.seats, max_rejections)
        self.phase = RESETTING
        environment.asked = True
        environment.deadline.start(now)
        start = events.Start(
            slot=environment.slot,
            trial_id=self.id,
            implementation=environment.offer.name,
            name=environment.name,
            seats=self.roster.names,
            uses=[seat.uses for seat in self.seats],
            config=environment.settings.config,
            trial_config=params.trial_config,
            seed=self.scoreboard.summary.seed,
            reset=params.reset if params.HasField("reset") else None,
            past_ticks=self.scoreboard.summary.fork_tick,
            max_steps=self.params.max_steps,
        )
        environment.send(start, len(start.config) + len(start.trial_config))
        self._on_change(self)

    def _join_seats(self, rules: str, sandbox: str | None) -> None:
        """Sends each seat its Join. That waits for the first step, which brings the game's rules."""
        self.phase = STEPPING
        params = self.params
        summary = self.scoreboard.summary
        payloads = self.environment.offer.payloads
        lengths = payloads.lengths(self.environment.settings.config) if payloads else ()
        seed = self._reseeds[max(self._reseeds)] if self._reseeds else summary.seed  # a fork's latest seed
        rollout = params.rollout if params.HasField("rollout") else None
        cost_limit = params.cost_limit if params.HasField("cost_limit") else None
        for seat in self.seats:
            if seat.standing is not EXPECTED:
                continue
            seat.standing = PLAYING
            join = events.Join(
                slot=seat.slot,
                trial_id=self.id,
                implementation=seat.offer.name,
                seat=seat.index,
                seats=self.roster.names,
                environment_name=self.environment.name,
                spec_id=self.spec_id,
                config=seat.settings.config,
                seed=seat_seed(seed, seat.index),
                rules="" if seat.info.simulated else rules,
                max_rejections=summary.max_rejections,
                lengths=lengths,
                recoverable=params.reconnect_timeout > 0,
                restoring=False,
                rollout=rollout,
                weights=seat.settings.weights,
                options=seat.settings.options,
                cost_limit=cost_limit,
                sandbox=sandbox,
            )
            seat.send(join, len(join.config) + len(join.options) + len(rules))
            if seat.uses & events.SHOWN:
                self._shown.append(seat)
        if self._messages:
            self._messages.deliver_early()

    # Playing an earlier trial's past, in a fork or a retry

    def inherit(self, past: ParentsPast | None) -> None:
        """Lets a parent's past play the seats, or with None ends that. A past must be given before anyone is bound."""
        self._past = past

    def hand_over(self, seat: SeatState, history: History, now: float) -> None:
        """Gives a seat to its own actor, after the parent's past has played it so far."""
        seat.info.inherited_answers = seat.score.answers
        if seat.is_connected and not seat.is_dropped:
            seat.send = seat.sink.send
            self._catch_up(seat, history, now)

    def note_retry(self, progress: pb.Retry, *, is_restarted: bool = False) -> None:
        """Notes how far a retry has come, and whether it has drawn its chance again."""
        self.scoreboard.summary.retry = progress
        self.scoreboard.summary.restarted |= is_restarted
        self._on_change(self)

    # Receiving what participants send

    def receive(self, sender: Participant, event: Step | Action | pb.Frame, now: float) -> None:
        """Takes an event that a participant has sent. A sender that breaks the protocol is blamed for it."""
        self.waits.active_at = now
        try:
            if self._catching_up and self._is_repeated(sender, event, now):
                return
            if type(event) is Action:
                self._on_action(sender, event, now)
            elif type(event) is Step:
                self._on_step(sender, event, now)
            elif type(event) is pb.Frame:
                self._on_control(sender, event, now)
        except ViolationError as violation:
            self.blame(sender, str(violation), now)

    def _is_repeated(self, sender: Participant, event: Event, now: float) -> bool:
        """Returns whether an event comes from an instance that is catching up, and only repeats the record."""
        catch_up = self._catching_up.get(sender)
        if catch_up is None:
            return False
        is_repeated = catch_up.takes(event, self.tick, now)
        self.waits.check_by(sender.expires_at)  # the extra time for catching up may just have ended
        if catch_up.is_done:
            del self._catching_up[sender]
        return is_repeated

    # A tick, first half: the environment's step becomes the seats' turns

    def _on_step(self, sender: Participant, step: Step, now: float) -> None:
        """Checks a step, records it and shows it to the seats. Ends the trial if the step is its last."""
        if sender is not self.environment:
            self._on_wrong_kind(sender, "step")
            return
        seats = self.seats
        extra = step.extra
        phase = self.phase
        tick = 0 if phase is RESETTING else self.tick + 1
        # Only a step that ends the game may come unasked.
        if not (phase is STEPPING or phase is RESETTING or (phase is ACTING and extra and extra.done)):
            raise ViolationError("it sent a step that it was not asked for")
        if violation := step_violation(step, seats, tick, self._may_act, self._observed, self._asked):
            raise ViolationError(violation)
        if extra is not None and extra.teams and self._drops_given_teams(extra.teams):
            refusal = faults.blame(sender, pb.END_REASON_ENVIRONMENT_FAILED, teams.DEALS_ITS_OWN, permanent=True)
            self._end(refusal, now)
            return
        if self._reseeds is not None:
            self._on_forks_step(step, now)
            if self.over:
                return
        if step.info:
            self.scoreboard.add_info(step.info)
        self.journal.append(step)
        self.scoreboard.count_step(step, sender, seats, now)
        self.tick = tick
        sender.asked = False
        sender.deadline.state = STOPPED
        if phase is RESETTING:
            self._join_seats(extra.rules if extra else "", extra.sandbox if extra else None)
        end = None
        # Most steps have nothing that could end the trial, and skip these calls.
        if extra is not None or self._erring or self._is_stopping or tick >= self._max_steps:
            end = self._apply_extra(extra or StepExtra()) or self._end_if_stuck(step.asked)
        self._show(step, 0 if end else step.asked, now)
        if end:
            self._end(end, now)
        elif self._unanswered:
            self.phase = ACTING
        else:  # only dropped seats were asked
            self._send_actions(now)

    def _on_forks_step(self, step: Step, now: float) -> None:
        """Shows a fork's step to its parent's past, and sends the environment a new seed if one is due at this tick."""
        environment = self.environment
        if self._past:
            # Playing the past again is Trialyard's time, not the game's.
            step.own_seconds = 0.0
            environment.deadline.renew(now)
            self._past.on_step(step, now)
        if self._reseeds and step.tick in self._reseeds and not self.over:
            environment.send(pb.Frame(slot=environment.slot, reseed={"seed": self._reseeds[step.tick]}), 0)

    def _drops_given_teams(self, dealt: Mapping[int, str]) -> bool:
        """Returns whether the teams that a step deals would replace teams that the user gave for this trial."""
        game = self.environment.offer  # it is not native in the playback of a record, which is never refused
        differs = any(team != self.seats[index].params.team for index, team in dealt.items())
        return game.is_native and differs and teams.has_given_teams(self.params, game.announced.spec)

    def _apply_extra(self, extra: StepExtra) -> pb.End | None:
        """Applies outcomes, teams, early finishes and rejections. Returns the trial's end, if this step is its last."""
        seats = self.seats
        self.scoreboard.count_declared(extra, seats)
        for index in members(extra.finished):
            seats[index].finished = True
        self._may_act &= ~extra.finished
        for index in members(extra.terminations | extra.truncations):
            seat = seats[index]
            seat.terminated = (extra.terminations & seat.bit) > 0
            seat.truncated = (extra.truncations & seat.bit) > 0
        exhausted = self._apply_rejections(extra.rejections) if extra.rejections or self._erring else []
        if extra.done:
            if extra.failure is not None:
                return faults.scored_failure(seats[extra.failure.seat], extra.failure.detail)
            return pb.End(reason=pb.END_REASON_COMPLETED)
        for seat in exhausted:
            if seat.is_needed:
                return faults.out_of_tries(seat)
        if extra.truncated or self.tick >= self._max_steps:
            return faults.truncation(self.tick)
        if self._is_stopping:
            return pb.End(reason=pb.END_REASON_TERMINATED)
        for seat in exhausted:
            self._drop(seat, faults.out_of_tries(seat))
        return None

    def _end_if_stuck(self, asked: int) -> pb.End | None:
        """Returns a dropped seat's own end, if the game asks only such seats and keeps rejecting what stands in."""
        asks_same_erring_seats = asked == self._asked and (asked & self._erring) == asked
        # A playback's environment is not native. It is never stuck, since it follows its record.
        if not (asks_same_erring_seats and self.environment.offer.is_native):
            return None
        seats = [self.seats[index] for index in members(asked)]
        max_rejections = limit(self.scoreboard.summary.max_rejections)
        if not all(seat.is_dropped and seat.invalid_in_a_row >= max_rejections for seat in seats):
            return None
        end = pb.End()
        end.CopyFrom(seats[0].info.dropped)
        end.detail += ", and the game could not go on without it"
        return end

    def _apply_rejections(self, rejections: Mapping[int, str]) -> list[SeatState]:
        """Counts rejected moves, and forgives the seats whose moves were played. Returns the seats out of tries."""
        exhausted = []
        forgiven = self._erring & self._asked
        for index, reason in rejections.items():
            seat = self.seats[index]
            forgiven &= ~seat.bit
            if self._count_invalid(seat, reason) and seat.is_present:
                exhausted.append(seat)
        for index in members(forgiven):
            self.seats[index].invalid_in_a_row = 0
        self._erring &= ~forgiven
        return exhausted

    def _count_invalid(self, seat: SeatState, reason: str) -> bool:
        """Counts an invalid answer, and returns whether that was the seat's last try."""
        self._erring |= seat.bit
        seat.rejection = reason
        seat.invalid_in_a_row += 1
        return seat.invalid_in_a_row >= limit(self.scoreboard.summary.max_rejections)

    def _show(self, step: Step, asked: int, now: float) -> None:
        """Gives the seats their observations and aids, and sends their turns. The seats in `asked` must act."""
        seats = self.seats
        scoreboard = self.scoreboard
        observed = step.observed
        extra = step.extra
        self._observed |= observed
        self._asked = asked
        with_aids = (observed | step.asked) if step.aids else 0
        told = observed | asked
        if extra is not None:
            told |= (extra.finished | extra.terminations | extra.truncations) & self._observed
        order: Sequence[int] = members(told)
        if extra is not None and extra.original:  # the turns go out in the order of the environment's own views
            order = [view.seat for view in extra.original.views if (told >> view.seat) & 1]
        for index in order:
            seat = seats[index]
            bit = seat.bit
            # A seat's place in a list of values is the number of seats before it in the list's set.
            earlier = bit - 1
            if observed & bit:
                seat.observation = step.observations[(observed & earlier).bit_count()]
                scoreboard.fingerprint = crc32(seat.observation, scoreboard.fingerprint)
            seat.aids = step.aids[(with_aids & earlier).bit_count()] if with_aids & bit else b""
            if seat.standing is PLAYING:
                seat.attempt = 0
                self._send_turn(seat, (asked & bit) > 0, now)
            elif asked & bit:
                self._use_default_action(seat)
        for seat in self._shown:
            if seat.standing is PLAYING:
                seat.send(pb.Frame(slot=seat.slot, shown=pb.Shown()), 0)

    def _send_turn(self, seat: SeatState, act: bool, now: float) -> None:
        """Sends a seat its turn. With `act`, the seat owes an answer, and its clock starts."""
        turn = Turn(seat.slot, self.tick, seat.observation, seat.score.reward, act, seat.aids)
        if seat.rejection or seat.finished or seat.terminated or seat.truncated:
            turn.extra = TurnExtra(seat.rejection, seat.attempt, seat.finished, seat.terminated, seat.truncated)
        if act:
            if not seat.asked:  # after an unreadable answer, it is counted already
                self._unanswered += 1
            seat.asked = True
            seat.rejection = ""
            seat.score.reward = 0.0
            seat.deadline.start(now)
        seat.send(turn, len(turn.observation) + len(turn.aids))

    # A tick, second half: the seats' actions go to the environment

    def _on_action(self, sender: Participant, action: Action, now: float) -> None:
        """Checks a seat's answer and records it. After the last answer of a tick, sends the environment them all."""
        if type(sender) is not SeatState:
            self._on_wrong_kind(sender, "action")
            return
        extra = action.extra
        attempt = extra.attempt if extra else 0
        is_awaited = sender.asked and action.tick == self.tick and sender.attempt == attempt
        if not (is_awaited and self.phase is ACTING):
            self._on_untimely_action(sender, action)
            return
        if action.note or extra:
            if violation := note_violation(action.note, extra):
                raise ViolationError(violation)
            self.journal.measure_note(action.note)
        deadline = sender.deadline
        if deadline.state is PAUSED:
            deadline.resume(now)
        if action.seconds > deadline.limit:  # its code stopped the orchestrator's clock, and was timed by its service
            self._on_timeout(sender, faults.too_slow(sender), now)
            return
        action.seat = sender.index
        self.scoreboard.count_answer(sender, action, now)
        self.journal.append(action)
        deadline.state = STOPPED
        if extra:
            self.scoreboard.add_usage(sender, extra.usage)
            if extra.HasField("unreadable"):
                self._ask_again(sender, extra.unreadable.reason or "the answer could not be read", now)
                return
        sender.action = action.payload
        sender.asked = False
        self._unanswered -= 1
        if not self._unanswered:
            self._send_actions(now)

    def _on_untimely_action(self, seat: SeatState, action: Action) -> None:
        """Refuses an action that is merely late, and raises ViolationError for an action that was never asked for."""
        if action.tick > self.tick or not seat.plays or self.phase <= RESETTING:
            raise ViolationError(f"it sent an action for tick {action.tick} without being asked")
        if seat.standing is PLAYING and not self.over:  # otherwise it was sent before the actor got its Ending
            self._refuse(seat, f"the action for tick {action.tick} was not played, since that turn is over")

    def _ask_again(self, seat: SeatState, reason: str, now: float) -> None:
        """Asks a seat again after an unreadable answer, unless it is out of tries or the trial is stopping."""
        seat.info.unreadable += 1
        seat.attempt += 1
        if self._count_invalid(seat, reason):
            self.end_or_drop(seat, faults.out_of_tries(seat), now)
        elif self._is_stopping:
            self._end(pb.End(reason=pb.END_REASON_TERMINATED), now)
        else:
            self._send_turn(seat, True, now)

    def skip_turn(self, seat: SeatState, now: float) -> None:
        """Goes on without an optional seat's action."""
        if self.over or not seat.asked:
            return
        self._use_default_action(seat)
        if seat.is_present and seat.offer.reports_progress:
            seat.send(pb.Frame(slot=seat.slot, expired=pb.Expired(tick=self.tick)), 0)
        self.scoreboard.count_unanswered(seat, now)
        seat.excuse()
        self.waits.active_at = now
        self._unanswered -= 1
        if not self._unanswered:
            self._send_actions(now)

    def _use_default_action(self, seat: SeatState) -> None:
        """Plays a seat's default action, or nothing if it has none, and records its absence."""
        seat.action = seat.params.default_action if seat.params.HasField("default_action") else None
        self.journal.append(pb.Entry(seat=seat.index, absence=pb.Absence(default_action=seat.action)))

    def _send_actions(self, now: float) -> None:
        """Sends the environment the actions of this tick, and waits for its step."""
        environment = self.environment
        scoreboard = self.scoreboard
        acted = self._asked
        payloads = []
        for index in members(acted):
            payload = self.seats[index].action
            if payload is None:  # an absent seat with no default action is left out
                acted ^= 1 << index
            else:
                payloads.append(payload)
        joined = b"|".join(payloads)
        scoreboard.fingerprint = crc32(joined, scoreboard.fingerprint + 1)
        scoreboard.timing.end_turns(now)
        self.phase = STEPPING
        environment.asked = True
        environment.deadline.start(now)
        environment.send(Actions(environment.slot, self.tick, acted, payloads), len(joined))

    # Handling messages, feedback, notes and the other rare frames

    def _on_control(self, sender: Participant, frame: pb.Frame, now: float) -> None:
        """Handles a frame that is neither a step nor an action. A ContractError only refuses the frame."""
        if 0 < frame.sequence <= sender.sequence:  # a successor repeats what the lost instance had sent
            return
        kind = frame.WhichOneof("kind")
        seat = sender if isinstance(sender, SeatState) else None
        sequence = frame.sequence if self.params.reconnect_timeout else 0
        sender.sequence = sequence or sender.sequence
        try:
            if kind in ("handled", "restored") and seat:
                if sequence and seat.is_present:
                    self.journal.append(pb.Entry(seat=seat.index, handled=frame.handled, sequence=sequence))
            elif kind == "remembers" and seat:
                if seat.is_present and not (self.over or seat.remembers):
                    seat.remembers = True
                    self.journal.append(pb.Entry(seat=seat.index, remembers=frame.remembers))
            elif self.phase is WAITING_FOR_PARTICIPANTS or (seat and not seat.is_present):
                self._on_wrong_kind(sender, kind)
            elif kind == "message":
                self._on_message(sender, pb.Entry(message=frame.message, sequence=sequence))
            elif kind == "feedback":
                self._on_feedback(seat, frame.feedback, sequence, now)
            elif kind == "note" and seat:
                if violation := note_violation(frame.note.note, frame.note):
                    raise ViolationError(violation)
                self.add_note(seat, frame.note)
            elif kind == "failure":
                self._on_failure(sender, frame.failure, now)
            elif kind == "wait" and seat:
                if self.phase is ACTING and frame.wait.tick == self.tick and not seat.is_guest:
                    seat.deadline.pause(now, frame.wait.seconds, frame.wait.since)
                    self.waits.check_by(seat.expires_at)
            elif kind == "done" and seat and self.phase is WAITING_FOR_FEEDBACK:
                self._stop_waiting_for(seat, now)
            elif kind is not None:
                self._on_wrong_kind(sender, kind)
        except ContractError as error:
            self._refuse(sender, str(error))

    def _on_wrong_kind(self, sender: Participant, kind: str | None) -> None:
        """Raises ViolationError for a frame that is not its sender's to send now.

        The frame of a seat that has left the game is ignored, since it may have been on its way by then.
        """
        is_in_game = not isinstance(sender, SeatState) or sender.is_present
        if self.phase is not WAITING_FOR_PARTICIPANTS and is_in_game:
            raise ViolationError(f"it sent a frame of kind '{kind}', which is not its to send now")
        if self.phase <= RESETTING:
            raise ViolationError("it spoke before it was started")

    def _refuse(self, sender: Participant, why: str) -> None:
        """Records that a frame was not accepted, and tells its sender why. The trial goes on."""
        refusal = pb.Refusal(detail=f"{sender.name}: {why}")
        self.journal.append(pb.Entry(refusal=refusal))
        sender.send(pb.Frame(slot=sender.slot, refusal=refusal), len(why))

    def _on_message(self, sender: Participant, entry: pb.Entry) -> None:
        if self.over:
            raise ContractError(f"the message to '{entry.message.to}' came after the trial's end")
        self._messages = self._messages or Messages(self.environment, self.seats, self.roster)
        self._messages.route(sender, entry, self.tick, self.journal)

    def _on_feedback(self, giver: SeatState | None, feedback: pb.Feedback, sequence: int, now: float) -> None:
        """Takes a participant's feedback. `giver` is None for the environment, which may give none."""
        if giver is None:
            raise ContractError("an environment gives rewards, not feedback")
        check_giver(giver.settings.actor_class, gives_feedback=giver.gives_feedback)
        if self.over and not giver.asked:
            raise ContractError(f"the feedback for '{feedback.to}' came after the trial's end")
        feedback.sender = giver.name
        self.give_feedback(feedback, sequence)
        if self.over and feedback.tick > giver.graded_tick:
            # A judge that is working through the game gets its time for each tick.
            giver.graded_tick = feedback.tick
            giver.deadline.renew(now)

    def give_feedback(self, feedback: pb.Feedback, sequence: int = 0) -> None:
        """Records feedback from a client, or from a seat that may give it, and tells its receivers."""
        entry = credit_feedback(self.describe(), feedback)
        entry.sequence = sequence
        self.journal.append(entry)
        self.deliver_feedback(entry)

    def deliver_feedback(self, entry: pb.Entry) -> None:
        """Tells the receivers of feedback that has been recorded."""
        for index in entry.receivers:
            seat = self.seats[index]
            grade = self.scoreboard.add_feedback(seat, entry.feedback)
            if seat.is_present:
                seat.send(pb.Frame(slot=seat.slot, grade=grade), grade.ByteSize())

    def add_note(self, seat: SeatState, note: pb.Note) -> None:
        """Records a note that came with no action."""
        self.scoreboard.add_usage(seat, note.usage)
        self.journal.measure_note(note.note)
        self.journal.append(pb.Entry(seat=seat.index, note=note))

    # Enforcing deadlines

    def on_sent(self, participant: Participant, event: Event, now: float) -> None:
        """Starts the clock of an event that had waited for a commit, and is now on its way."""
        self.waits.active_at = now
        if participant.deadline.state is HELD and events.wants_answer(event):
            participant.deadline.release(now)

    def on_time(self, now: float) -> None:
        """Deals with every deadline that has passed, and plans the next check."""
        waits = self.waits
        everyone = [self.environment, *self.seats]

        # The participants that have not come in time.
        if waits.are_paused:
            awaited = []
        elif self.spec_id:
            awaited = self.missing
        else:  # no seat can be placed until the environment is, so until then no seat is late
            awaited = self.missing[:1]
        for participant in awaited:
            if self._expected_by(participant) <= now and self.awaits(participant):
                self.end_or_drop(participant, faults.connect_timeout_end(participant), now)

        # The participants that have not answered in time.
        late = [
            (participant, faults.response_timeout_end(participant, now))
            for participant in everyone
            if faults.is_late(participant, now)
        ]
        # Outages go last: when one seat stalls another's service, the culprit must end the trial and not its victim.
        for participant, end in sorted(late, key=lambda pair: pair[1].reason == pb.END_REASON_UNREACHABLE):
            if participant.expires_at <= now:  # an earlier timeout may have stopped its clock
                self._on_timeout(participant, end, now)

        # The trial's inactivity, which counts only while no other deadline is pending.
        arrivals = [self._expected_by(participant) for participant in awaited if self.awaits(participant)]
        first_deadline = min([participant.expires_at for participant in everyone] + arrivals)
        clocks = [participant.deadline for participant in everyone if participant.is_connected]
        is_our_delay = waits.are_paused or any(clock.state is HELD for clock in clocks)
        if waits.inactive_at <= now and first_deadline == inf and not is_our_delay:
            detail = f"nothing happened for {waits.inactivity:g} s"
            self.abort(pb.End(reason=pb.END_REASON_INACTIVE, detail=detail), now)

        waits.plan_check(now, first_deadline, min((clock.limit for clock in clocks), default=inf))

    def _expected_by(self, participant: Participant) -> float:
        return self.waits.expected_by(participant.name, participant.settings.connection_timeout)

    def _on_timeout(self, participant: Participant, end: pb.End, now: float) -> None:
        """Deals with a missed deadline. While the game goes on, an optional seat only loses its turn."""
        if isinstance(participant, SeatState) and not self.over:
            if end.reason == pb.END_REASON_ACTOR_TIMEOUT:
                participant.info.timeouts += 1
            if participant.params.optional:
                self.skip_turn(participant, now)
                return
        self.end_or_drop(participant, end, now)

    # Assigning faults, and dropping seats

    def _on_failure(self, sender: Participant, failure: pb.Failure, now: float) -> None:
        """Deals with an instance that cannot go on. The failure's kind says whose fault that is, if anyone's."""
        kind = failure.kind
        detail = failure.detail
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
        elif failure.cause and sender is self.environment:
            end = faults.blame(sender, pb.END_REASON_ENVIRONMENT_FAILED, detail)
            end.cause = failure.cause[: faults.LONGEST_CAUSE]
            self.end_or_drop(sender, end, now)
        else:  # the sender's own error
            raise ViolationError(detail)

    def blame(self, culprit: Participant, detail: str, now: float) -> None:
        """Treats a participant as having failed by its own fault, which ends the trial or drops the seat."""
        reason = pb.END_REASON_ACTOR_FAILED if isinstance(culprit, SeatState) else pb.END_REASON_ENVIRONMENT_FAILED
        self.end_or_drop(culprit, faults.blame(culprit, reason, detail), now)

    def end_or_drop(self, culprit: Participant, end: pb.End, now: float) -> None:
        """Ends the trial with `end`, or only drops the culprit if the trial can do without it."""
        if self.over:
            if isinstance(culprit, SeatState) and culprit.asked:  # a judge that was not done
                self._drop(culprit, end)
                self._stop_waiting_for(culprit, now)
            return
        if not isinstance(culprit, SeatState):
            self._end(end, now)
            return
        parse_error = self._parse_error(culprit) if end.reason in OWN_FAULTS else None
        if parse_error:  # the seat could not have answered such a turn, so the fault is the environment's
            self._end(faults.unreadable_turn_end(self.environment, culprit, parse_error), now, culprit=culprit)
        elif culprit.is_needed:
            self._end(end, now, culprit=culprit)
        elif not culprit.is_dropped:
            self._drop(culprit, end)
            self.skip_turn(culprit, now)
            self._start_if_all_bound(now)

    def _parse_error(self, seat: SeatState) -> str | None:
        """Returns why a seat's last turn does not parse, since not every actor reports that before it fails."""
        if not (self._observed & seat.bit and seat.is_present):
            return None
        payloads = self.environment.offer.payloads
        return payloads.parse_error(seat.settings.actor_class, seat.observation, seat.aids) if payloads else None

    def _drop(self, seat: SeatState, end: pb.End) -> None:
        """Takes a seat out of a trial that goes on, and records why."""
        self._pay(self.scoreboard.pay_culprit(end, self.seats))
        if not seat.is_connected:
            self._unbound -= 1
        seat.info.dropped.CopyFrom(end)
        self.journal.append(pb.Entry(seat=seat.index, dropped=end))
        # It leaves while the trial goes on, when outcomes are not settled.
        self._release(seat, end, pb.OUTCOME_UNSPECIFIED)
        seat.invalid_in_a_row = 0  # the default action that stands in for the seat has its own tries
        seat.standing = RETIRED if seat.finished else DROPPED

    def _pay(self, payments: Iterable[pb.Entry]) -> None:
        """Makes and records the payments for a fault, if the game is under way.

        `payments` is a generator that pays as it yields, so nothing is paid unless it is run here.
        """
        if RESETTING < self.phase < WAITING_FOR_FEEDBACK:
            for entry in payments:
                self.journal.append(entry)

    # Ending the trial

    def terminate(self, now: float, *, hard: bool) -> None:
        """Ends the trial at a client's request: at once if `hard` or not yet started, and else after this tick."""
        self._is_stopping = True
        if hard or self.phase is WAITING_FOR_PARTICIPANTS:
            self.abort(pb.End(reason=pb.END_REASON_TERMINATED), now)

    def abort(self, end: pb.End, now: float) -> None:
        """Ends the trial now, waiting for nobody. A trial that was only waiting for feedback keeps its end reason."""
        if self.phase is WAITING_FOR_FEEDBACK:
            self._unanswered = 0
            self._close_if_done()
        elif self.phase is not ENDED:
            self._end(end, now, is_abort=True)

    def end_as_recorded(self, end: pb.End, now: float) -> None:
        """Ends the trial for a cause that is not in the record, such as a missed deadline."""
        if not self.over:
            culprit = next((seat for seat in self.seats if seat.name == end.actor), None)
            self._end(end, now, culprit=culprit)

    def _end(self, end: pb.End, now: float, culprit: SeatState | None = None, *, is_abort: bool = False) -> None:
        """Ends the game, settles its outcomes, and waits for the judges if there are any.

        The `culprit` is not waited for, even if it is a judge. With `is_abort`, no judge is.
        """
        environment = self.environment
        scoreboard = self.scoreboard
        is_fault = end.reason in OWN_FAULTS and not end.scored
        if is_fault:
            self._pay(scoreboard.pay_culprit(end, self.seats))
        for participant in (*self.seats, environment):
            if participant.asked:
                scoreboard.count_unanswered(participant, now)
        scoreboard.timing.end_game(now)
        self.describe()
        if self.phase is not WAITING_FOR_PARTICIPANTS:
            environment.send(events.Ending(environment.slot, end, self.tick), 0)
        if end.reason == pb.END_REASON_ENVIRONMENT_FAILED:
            self._note_failed_step()
        environment.excuse()
        self._catching_up.pop(environment, None)
        scoreboard.settle(end, self.seats)
        if is_fault:
            self._pay(scoreboard.pay_others(self.seats))
        self.phase = WAITING_FOR_FEEDBACK
        self._unanswered = 0
        waits_for_judges = not (is_abort or self._past)
        for seat in self.seats:
            seat.excuse()
            if self._past:
                seat.info.inherited_answers = seat.score.answers
            if waits_for_judges and seat.gives_feedback and seat.standing is PLAYING and seat is not culprit:
                self._wait_for_judge(seat, end, now)
        for listener in self.journal.listeners:
            listener.on_end(is_abort=is_abort)
        if self._unanswered:
            self.journal.append(pb.Entry(lingering=end))
        self._close_if_done()

    def _note_failed_step(self) -> None:
        """Notes what a later retry must know of an environment's failure.

        Either the game could not repeat its past, and has to start again, or the actions of this tick were never
        played.
        """
        summary = self.scoreboard.summary
        if self._past and summary.retry == pb.RETRY_BEHIND:
            summary.retry = pb.RETRY_STUCK
        elif self.phase is STEPPING and self.environment.asked:
            for index in members(self._asked):
                self.seats[index].info.unplayed_action = self.seats[index].action is not None

    def _wait_for_judge(self, judge: SeatState, end: pb.End, now: float) -> None:
        """Gives a judge its Ending first, so that its last feedback reaches the others before theirs."""
        self._unanswered += 1
        judge.asked = True
        judge.standing = JUDGING
        judge.deadline.start(now)
        self._send_ending(judge, end, judge.info.outcome, linger=True)

    def _stop_waiting_for(self, judge: SeatState, now: float) -> None:
        """Notes that a judge is done or gone, and closes the trial if it was the last."""
        if not judge.asked:
            return
        self.scoreboard.count_judging(judge, now)
        judge.excuse()
        self._unanswered -= 1
        if not self._unanswered:
            self.scoreboard.timing.end_turns(now)
            self.describe()
        self._close_if_done()

    def _close_if_done(self) -> None:
        """Releases every participant and enters ENDED, unless a judge is still awaited."""
        if self._unanswered:
            return
        summary = self.scoreboard.summary
        self.phase = ENDED
        summary.state = pb.TRIAL_STATE_ENDED
        self.scoreboard.write_timing(self.seats)
        self._catching_up.clear()
        for seat in self.seats:
            if seat.asked:
                seat.excuse()
            self._release(seat, summary.end, seat.info.outcome)
        for participant in (self.environment, *self.seats):
            participant.sink.release(participant.slot)
        self._on_change(self)

    def _release(self, seat: SeatState, end: pb.End, outcome: pb.Outcome) -> None:
        """Tells a seat's actor that the trial is done with it."""
        if seat.is_open:
            seat.set_open(False)
        if seat.standing is PLAYING:
            seat.standing = RELEASED
            self._send_ending(seat, end, outcome, linger=False)
        elif seat.standing is JUDGING:
            seat.standing = RELEASED
            seat.send(pb.Frame(slot=seat.slot, release=pb.Release()), 0)

    def _send_ending(self, seat: SeatState, end: pb.End, outcome: pb.Outcome, *, linger: bool) -> None:
        score = seat.score
        visible_end = faults.end_for(seat.name, end)
        ending = events.Ending(seat.slot, visible_end, self.tick, score.reward, score.total_reward, outcome, linger)
        seat.send(ending, 0)
