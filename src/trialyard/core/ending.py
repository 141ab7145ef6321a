"""How a trial ends: at once, or after its judges have had their last word."""

from typing import TYPE_CHECKING

from trialyard import pb
from trialyard.core.frames import let_go, send_ending
from trialyard.core.outcomes import settle_outcomes
from trialyard.core.participants import Participant, Seat
from trialyard.core.phases import ENDED, GATHERING, LINGERING

if TYPE_CHECKING:
    from trialyard.core.trial import Trial


def end_trial(
    trial: "Trial", end: pb.End, now: float, *, culprit: Participant | None = None, linger: bool = True
) -> None:
    environment = trial.environment
    if trial.phase is not GATHERING:
        ending = environment.outlet.frame(environment.slot).ending
        ending.end.CopyFrom(end)
        ending.tick = trial.tick
    trial.phase, trial.over, trial.is_routine = LINGERING, True, False
    environment.asked, environment.expected = False, None
    summary = trial.describe()
    summary.end.CopyFrom(end)
    settle_outcomes(
        summary.actors, end, [seat.name for seat in trial.seats if seat.absent], competitive=summary.competitive
    )
    for seat in trial.seats:
        # Judges hear of the end first, so that their last word reaches the others before it.
        seat.asked = linger and seat.present and seat.gives_feedback and seat is not culprit
        if seat.asked:
            seat.asked_at, seat.waiting_since = now, None
            send_ending(seat, trial.tick, end).linger = True
    if trial.witness:
        trial.witness.on_end()
    if any(seat.asked for seat in trial.seats):
        trial.note(pb.Entry(lingering=end))
    else:
        close(trial)


def stop_waiting_for(trial: "Trial", judge: Seat) -> None:
    judge.asked = False
    if not any(seat.asked for seat in trial.seats):
        close(trial)


def close(trial: "Trial") -> None:
    trial.phase = ENDED
    trial.summary.state = pb.TRIAL_STATE_ENDED
    for seat in trial.seats:
        seat.asked = seat.info.open = False
        let_go(seat, trial.tick, trial.summary.end)
    trial.on_change(trial)
