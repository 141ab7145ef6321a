"""What the passing of time does to a trial."""

import math

from trialyard import pb
from trialyard.core.deadlines import judge_absence, judge_silence
from trialyard.core.participants import Participant, Seat, limit
from trialyard.core.trial import Trial


def hold(trial: Trial, seconds: float, now: float) -> None:
    """The orchestrator was not listening for this long, which is nobody else's time."""
    trial.active_at = min(trial.active_at + seconds, now)
    for participant in (trial.environment, *trial.seats):
        participant.asked_at = min(participant.asked_at + seconds, now)


def expire(trial: Trial, now: float) -> None:
    everyone = [trial.environment, *trial.seats]
    # No seat can be placed until the environment is, so until then none is late.
    awaited = slice(None if trial.spec_id else 1)
    for participant in trial.missing[awaited]:
        if participant.expected_by <= now and participant in trial.missing:
            trial.fault(participant, judge_absence(participant), now)
    late = [(p, judge_silence(p, now)) for p in everyone if p.deadline <= now]
    # When one seat stalls another's service, the culprit must end the trial and not its victim.
    for participant, end in sorted(late, key=lambda pair: pair[1].reason == pb.END_REASON_UNREACHABLE):
        if participant.deadline <= now:
            _miss(trial, participant, end, now)
    deadlines = [p.deadline for p in everyone] + [p.expected_by for p in trial.missing[awaited]]
    pending = min(deadlines)
    idle_until = trial.active_at + limit(trial.params.max_inactivity)
    if idle_until <= now and pending == math.inf:
        detail = f"nothing happened for {trial.params.max_inactivity:g} s"
        trial.abort(pb.End(reason=pb.END_REASON_INACTIVE, detail=detail), now)
    # No deadline that is set from now on can come sooner than this, so ticks need not touch it.
    soonest = min([p.timeout for p in everyone if p.bound] + [limit(trial.params.max_inactivity)])
    trial.next_check = min(trial.next_check if trial.next_check > now else math.inf, pending, now + soonest)
    if idle_until > now:
        trial.next_check = min(trial.next_check, idle_until)


def _miss(trial: Trial, participant: Participant, end: pb.End, now: float) -> None:
    if isinstance(participant, Seat) and not trial.over:
        participant.info.timeouts += end.reason == pb.END_REASON_ACTOR_TIMEOUT
        if participant.params.optional:
            return trial.pass_over(participant, now)
    return trial.fault(participant, end, now)
