"""What a missed deadline or a last try means, and whose fault it is."""

from trialyard import pb
from trialyard.core.participants import OPEN_SEAT, Participant, Seat

LONGEST_WAIT = 3600.0  # for all of one turn's waits on a provider


def apply_wait(seat: Seat, seconds: float, now: float, since: float = 0) -> None:
    """Stops the seat's clock for at most `seconds`, or with 0 starts it again."""
    if seat.waiting_since is not None:
        seat.waited += now - seat.waiting_since
        seat.asked_at += now - seat.waiting_since
        seat.waiting_since = None
    if seconds > 0:
        seat.waiting_since = max(seat.asked_at, now - since) if since > 0 else now
        seat.waiting_until = now + min(seconds, LONGEST_WAIT - seat.waited - (now - seat.waiting_since))


def judge_absence(participant: Participant) -> pb.End:
    """The participant did not appear in time."""
    params = participant.params
    if participant.lost:
        detail = f"{participant.lost}, and it was not back within the reconnect_timeout"
    elif params.endpoint == OPEN_SEAT:
        detail = f"nobody took the seat '{params.name}' in time"
    elif params.endpoint:
        detail = f"{params.endpoint} could not be reached in time"
    else:
        detail = f"no service with '{params.implementation}' dialled in in time"
    return blame(participant, pb.END_REASON_UNREACHABLE, detail)


def judge_silence(participant: Participant, now: float) -> pb.End:
    """The participant did not answer in time."""
    if isinstance(participant, Seat) and participant.waiting_since is not None:
        return blame(participant, pb.END_REASON_UNREACHABLE, "it waited too long for its provider")
    if excuse := participant.outlet.stalls.excuse(participant.slot, participant.asked_at, now):
        return blame(participant, pb.END_REASON_UNREACHABLE, f"its service was stalled by {excuse}")
    if isinstance(participant, Seat):
        return blame(participant, pb.END_REASON_ACTOR_TIMEOUT, f"no action within {participant.timeout:g} s")
    return blame(participant, pb.END_REASON_ENVIRONMENT_FAILED, f"no step within {participant.timeout:g} s")


def out_of_tries(seat: Seat) -> pb.End:
    return blame(seat, pb.END_REASON_FORFEIT, f"{seat.streak} invalid moves in a row; the last: {seat.rejection}")


def blame(participant: Participant, reason: pb.EndReason, detail: str, *, permanent: bool = False) -> pb.End:
    if isinstance(participant, Seat):
        return pb.End(reason=reason, actor=participant.name, detail=detail, permanent=permanent)
    return pb.End(reason=reason, detail=f"the environment '{participant.name}': {detail}", permanent=permanent)
