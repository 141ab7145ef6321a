"""Adds a trial up into its result: who played, what each earned and spent, and where the time went."""

import json
from collections.abc import Iterator, Mapping
from math import inf

from trialyard import pb
from trialyard.core import events, faults, forfeits
from trialyard.core.addressing import mean_feedback
from trialyard.core.contract import parse_json
from trialyard.core.deadlines import RUNNING
from trialyard.core.events import Action, Step, StepExtra, members
from trialyard.core.faults import ViolationError
from trialyard.core.outcomes import OWN_FAULTS, settle_outcomes
from trialyard.core.participants import (
    DROPPED,
    GUEST,
    KEPT_SEED,
    OPEN_SEAT,
    Claim,
    Participant,
    Roster,
    SeatState,
    label_of,
)
from trialyard.core.timing import Timing

_LEAST_QUEUED_SECONDS = 0.05  # a quicker answer is not worth the look at what it queued behind


class Scoreboard:
    """Owns the trial's `summary`, and each seat's `score` and `info`."""

    __slots__ = ("_feedback", "_info", "_info_bytes", "_largest_info", "_params", "fingerprint", "summary", "timing")

    def __init__(self, params: pb.TrialParams, roster: Roster, seed: int, now: float) -> None:
        self.summary = _first_summary(params, roster, seed)
        """The trial's result so far. `write` brings it up to date."""
        self.timing = Timing(now)
        self.fingerprint = 0
        """A checksum of the observations and actions so far."""
        self._params = params
        self._largest_info = roster.largest_info
        self._info: dict[str, object] = {}  # the info of all steps, merged
        self._info_bytes = 0
        self._feedback: dict[tuple[int, int], list[pb.Feedback]] = {}  # by seat and tick

    def write(self, seats: list[SeatState], tick: int, *, has_begun: bool) -> None:
        """Brings the summary up to date. What changes in every tick is kept out of protobuf until then."""
        summary = self.summary
        summary.ticks = tick
        summary.fingerprint = self.fingerprint
        if self._info:
            info = json.dumps(self._info)
            if info != summary.info:  # a protobuf message keeps the memory of every string that it was given
                summary.info = info
        if not has_begun:
            return
        for seat in seats:
            score = seat.score
            actor = seat.info
            actor.total_reward = score.total_reward
            actor.answers = score.answers
            actor.seconds = score.seconds
            actor.paused_seconds = score.paused_seconds + seat.deadline.total_paused

    def write_timing(self, seats: list[SeatState]) -> None:
        """Writes into the summary where the time went.

        Only an ended trial shows that, but a recoverable trial must keep it across a restart.
        """
        self.timing.write(self.summary.timing)
        for seat in seats:
            seat.info.own_seconds = seat.score.own_seconds

    def take_over(self, stored: pb.TrialInfo, seats: list[SeatState], now: float) -> None:
        """Copies from an earlier orchestrator's summary the facts that the record does not hold."""
        summary = self.summary
        summary.started_at = stored.started_at
        summary.embedded = stored.embedded
        summary.environment = stored.environment
        summary.retry = stored.retry
        summary.restarted = stored.restarted
        self.timing = Timing(now)
        self.timing.read(stored.timing)
        for seat, actor in zip(seats, stored.actors, strict=True):
            since_stored = max(seat.score.seconds - actor.seconds, 0.0)  # the record may be ahead of the summary
            self.timing.actors += since_stored
            seat.score.own_seconds = actor.own_seconds + since_stored
            seat.score.paused_seconds = actor.paused_seconds
            seat.info.guest = actor.guest
            seat.info.timeouts = actor.timeouts
            seat.info.inherited_answers = actor.inherited_answers
            seat.info.endpoint = actor.endpoint
            seat.info.implementation = actor.implementation
            seat.info.label = actor.label

    # Who plays, and when

    def mark_started(self, wall_clock: float, *, embedded: bool) -> None:
        self.summary.started_at = wall_clock
        self.summary.embedded = embedded

    def mark_ended(self, wall_clock: float) -> None:
        self.summary.ended_at = wall_clock

    def name_environment(self, environment: Participant) -> None:
        """Notes the environment's label, and what its implementation declares of the game."""
        summary = self.summary
        announced = environment.offer.announced
        summary.environment = environment.params.label or environment.offer.name
        summary.competitive = announced.competitive
        summary.unseeded = announced.unseeded
        summary.unreplayable = announced.unreplayable
        forfeits.note_declared(summary, announced)
        if self._params.HasField("fork") and self._params.fork.seeds and not announced.takes_reseed:
            self._info[KEPT_SEED] = True

    def name_actor(self, seat: SeatState) -> None:
        """Names a seat after its service's implementation, unless it was named when it was claimed."""
        name = seat.offer.name
        if not seat.claim and (name != seat.settings.implementation or seat.settings.endpoint == OPEN_SEAT):
            seat.info.implementation = name
            seat.info.label = label_of(seat.params, name)

    def name_claimant(self, seat: SeatState, claim: Claim, label: str) -> None:
        """Names an open seat after whoever has claimed it. A guest's own label is not used."""
        actor = seat.info
        actor.guest = claim.is_guest
        actor.endpoint = claim.endpoint
        if claim.is_guest:
            actor.implementation = f"{GUEST}:{claim.implementation}"
            actor.label = seat.params.label or GUEST
        else:
            actor.implementation = claim.implementation
            actor.label = seat.params.label or label or claim.implementation

    def note_start(self, seats: list[SeatState], max_rejections: int) -> None:
        """Notes what is fixed when the game starts: the limit on invalid moves, and the aids that each seat uses."""
        self.summary.max_rejections = max_rejections
        for seat in seats:
            if seat.uses:
                seat.info.uses.CopyFrom(events.write_uses(seat.uses))

    # What happens

    def add_info(self, text: str) -> None:
        """Merges a step's info into the trial's. Raises ViolationError if it is no JSON object, or too large."""
        info = parse_json(text)
        if type(info) is not dict:
            raise ViolationError("its step's info is not a JSON object")
        self._info_bytes += len(text)  # an upper bound, which is made exact only at the limit
        if self._info_bytes > self._largest_info:
            self._info_bytes = len(json.dumps(self._info | info))
            if self._info_bytes > self._largest_info:
                raise ViolationError(f"its steps' info adds up to {self._info_bytes:,} bytes, over the limit")
        self._info.update(info)

    def count_step(self, step: Step, environment: Participant, seats: list[SeatState], now: float) -> None:
        """Adds a step's rewards, and the time that it took."""
        timing = self.timing
        deadline = environment.deadline
        took = now - deadline.started_at if deadline.state is RUNNING else 0.0
        if took > _LEAST_QUEUED_SECONDS:
            queued = faults.queued_time(environment, now)
            timing.waiting += queued
            took -= queued
        timing.environment += step.own_seconds if 0 < step.own_seconds < inf else took
        timing.asked_at = now
        if step.rewarded:
            for index, reward in zip(members(step.rewarded), step.rewards):  # noqa: B905 (a keyword makes it slower)
                score = seats[index].score
                score.reward += reward
                score.total_reward += reward

    def count_declared(self, extra: StepExtra, seats: list[SeatState]) -> None:
        """Notes the outcomes, teams, roles, rejections and early finishes that a step declares."""
        for index in members(extra.finished):
            seats[index].info.finished = True
        for index, outcome in extra.outcomes.items():
            seats[index].info.outcome = outcome
        for index, team in extra.teams.items():
            seats[index].info.team = team
        for index, role in extra.roles.items():
            seats[index].info.role = role
        for index in extra.rejections:
            seats[index].info.rejected += 1

    def count_answer(self, seat: SeatState, action: Action, now: float) -> None:
        """Adds an answer and its time to a seat's score, and gives the action the seconds that the record keeps."""
        score = seat.score
        deadline = seat.deadline
        blocking = action.seconds  # a service in this process times its code, which may have stopped our clock
        queued = 0.0
        seconds = now - deadline.started_at if deadline.state is RUNNING else 0.0
        if seconds > _LEAST_QUEUED_SECONDS:
            queued = faults.queued_time(seat, now)
            score.paused_seconds += queued
            seconds -= queued
        if seconds > blocking:
            action.seconds = seconds
        if action.paused_seconds:
            score.paused_seconds += max(action.paused_seconds - deadline.paused, 0.0)
        own = action.own_seconds if 0 < action.own_seconds < action.seconds else action.seconds
        score.own_seconds += own
        score.answers += 1
        score.seconds += action.seconds
        self.timing.add_answer(own, blocking, deadline.paused + queued)

    def count_unanswered(self, participant: Participant, now: float) -> None:
        """Counts the time of a turn or a step that is given up on as its participant's own."""
        deadline = participant.deadline
        deadline.resume(now)
        if not (participant.asked and participant.is_connected and deadline.elapsed(now) > 0):
            return
        queued = faults.queued_time(participant, now)
        took = deadline.elapsed(now) - queued
        if isinstance(participant, SeatState):
            participant.score.own_seconds += took
            self.timing.add_answer(took, 0.0, deadline.paused + queued)
        else:
            self.timing.environment += took
            self.timing.waiting += queued

    def count_judging(self, judge: SeatState, now: float) -> None:
        """Counts the time since the game's end as a judge's own."""
        took = now - self.timing.asked_at
        judge.score.own_seconds += took
        self.timing.add_answer(took, 0.0, 0.0)

    def add_usage(self, seat: SeatState, usage: Mapping[str, float]) -> None:
        for name, amount in usage.items():
            seat.info.usage[name] += amount

    def add_feedback(self, seat: SeatState, feedback: pb.Feedback) -> pb.Grade:
        """Adds feedback on one of a seat's ticks, and returns the seat's grade for that tick."""
        sources = self._feedback.setdefault((seat.index, feedback.tick), [])
        sources.append(feedback)
        return pb.Grade(tick=feedback.tick, value=mean_feedback(sources), sources=sources)

    # The end

    def settle(self, end: pb.End, seats: list[SeatState]) -> None:
        """Notes the trial's end, and gives each player its outcome."""
        self.summary.end.CopyFrom(end)
        absent = {seat.name for seat in seats if seat.standing is DROPPED}
        players = [seat.info for seat in seats if seat.plays]
        settle_outcomes(players, end, absent, competitive=self.summary.competitive)

    def pay_culprit(self, end: pb.End, seats: list[SeatState]) -> Iterator[pb.Entry]:
        """Pays a player what the fault that puts it out of the game earns, and yields the entry that says so."""
        if end.reason not in OWN_FAULTS:
            return
        for seat in seats:
            if seat.name == end.actor and seat.plays and not (seat.finished or seat.is_dropped):
                yield from _pay(seat, forfeits.culprits_reward(self._params, self.summary))

    def pay_others(self, seats: list[SeatState]) -> Iterator[pb.Entry]:
        """Pays the players who win or lose by the fault that has ended the trial, and yields their entries."""
        for index, reward in forfeits.others_rewards(self.summary):
            yield from _pay(seats[index], reward)


def _pay(seat: SeatState, reward: float) -> Iterator[pb.Entry]:
    """Adds a reward for a fault to a seat's score, and yields its entry. A reward of 0 has no entry."""
    if reward:
        seat.score.reward += reward
        seat.score.total_reward += reward
        seat.info.total_reward = seat.score.total_reward
        yield pb.Entry(seat=seat.index, forfeit_reward=reward)


def _first_summary(params: pb.TrialParams, roster: Roster, seed: int) -> pb.TrialInfo:
    """Returns the summary of a trial in which nothing has happened yet."""
    summary = pb.TrialInfo()
    summary.CopyFrom(roster.summary)
    summary.id = params.id
    summary.seed = seed
    if params.result_only:
        summary.result_only = True
    if params.HasField("cost_limit"):
        summary.has_cost_limit = True
    if params.HasField("rollout"):
        summary.rollout = params.rollout
    if params.properties:
        summary.properties.MergeFrom(params.properties)
    if params.retry_of:  # a retry's past is its own, so it has no parent even if it is played as a fork
        summary.retry_of = params.retry_of
        summary.retry = pb.RETRY_BEHIND
        summary.continued = params.HasField("fork")
    elif params.HasField("fork"):
        summary.parent = params.fork.parent
        summary.fork_tick = params.fork.tick
        if params.fork.HasField("seed"):
            summary.fork_seed = params.fork.seed
    return summary
