"""What a missed deadline or a last try means, whose fault it is, and who is told how much of it."""

from trialyard import pb
from trialyard.core.deadlines import PAUSED
from trialyard.core.participants import NULL_SINK, OPEN_SEAT, Participant, SeatState
from trialyard.core.stalls import Stalls

LONGEST_CAUSE = 100


class ViolationError(Exception):
    """What a participant has just sent breaks the protocol. The machine catches it, and blames the sender."""


def connect_timeout_end(participant: Participant) -> pb.End:
    params = participant.params
    if participant.is_lost:
        detail = f"{participant.why_lost}, and it was not back within the reconnect_timeout"
    elif params.endpoint == OPEN_SEAT:
        detail = f"nobody took the seat '{params.name}' in time"
    elif params.endpoint:
        detail = f"{params.endpoint} could not be reached in time"
    else:
        detail = f"no service offering '{params.implementation}' connected within the initial_connection_timeout"
    return blame(participant, pb.END_REASON_UNREACHABLE, detail)


def queued_time(participant: Participant, now: float) -> float:
    """Returns for how long its present turn has queued behind its service's other work."""
    return _stalls_of(participant).excused(participant.slot, participant.deadline.started_at, now)


def _stalls_of(participant: Participant) -> Stalls:
    """Returns what held its service up. A guest is not taken at its word."""
    return (NULL_SINK if participant.is_guest else participant.sink).stalls


def is_late(participant: Participant, now: float) -> bool:
    over = now - participant.expires_at
    return over >= 0 and over >= queued_time(participant, now)


def response_timeout_end(participant: Participant, now: float) -> pb.End:
    if participant.deadline.excused_until >= participant.expires_at:
        return unreachable(participant, "it was not restored in time")
    if participant.deadline.state is PAUSED:
        return unreachable(participant, "it waited too long for its provider")
    if blocker := _stalls_of(participant).blocked_by(participant.slot, participant.deadline.started_at, now):
        return unreachable(participant, f"its service was stalled by {blocker}")
    if isinstance(participant, SeatState):
        return too_slow(participant)
    return blame(participant, pb.END_REASON_ENVIRONMENT_FAILED, f"no step within {participant.deadline.limit:g} s")


def unreachable(participant: Participant, detail: str) -> pb.End:
    return blame(participant, pb.END_REASON_UNREACHABLE, detail)


def too_slow(seat: SeatState) -> pb.End:
    return blame(seat, pb.END_REASON_ACTOR_TIMEOUT, f"no action within {seat.deadline.limit:g} s")


def out_of_tries(seat: SeatState) -> pb.End:
    detail = f"{seat.invalid_in_a_row} invalid moves in a row; the last: {seat.rejection}"
    return blame(seat, pb.END_REASON_FORFEIT, detail)


def unreadable_turn_end(environment: Participant, seat: SeatState, error: str) -> pb.End:
    return blame(
        environment, pb.END_REASON_ENVIRONMENT_FAILED, f"what it sent to '{seat.name}' cannot be read: {error}"
    )


def blame(participant: Participant, reason: pb.EndReason, detail: str, *, permanent: bool = False) -> pb.End:
    if isinstance(participant, SeatState):
        return pb.End(reason=reason, actor=participant.name, detail=detail, permanent=permanent)
    return pb.End(reason=reason, detail=f"the environment '{participant.name}': {detail}", permanent=permanent)


def end_for(name: str, end: pb.End) -> pb.End:
    """The end as this actor is told it. Another participant's error may quote what only that one could see."""
    if (
        not end.detail
        or end.actor == name
        or end.reason in (pb.END_REASON_TRUNCATED, pb.END_REASON_INACTIVE, pb.END_REASON_INTERRUPTED)
    ):
        return end
    return pb.End(reason=end.reason, actor=end.actor)


def kept_note(params: pb.TrialParams) -> str:
    """Why a trial of a training loop may not play the same again."""
    if params.reset.continues:
        return ". Its environment was kept from earlier episodes, and the record holds only its np_random from them"
    is_unseeded = params.reset.HasField("seed") and not params.reset.seed
    return ". It was reset with no seed, and the record holds only its np_random" if is_unseeded else ""
