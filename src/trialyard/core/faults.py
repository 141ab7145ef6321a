"""Builds the `pb.End` for a fault or an outage, and decides whose fault it is and who is told how much of it."""

from trialyard import pb
from trialyard.core.deadlines import PAUSED
from trialyard.core.participants import NULL_SINK, OPEN_SEAT, Participant, SeatState
from trialyard.core.stalls import Stalls

LONGEST_CAUSE = 100  # characters


class ViolationError(Exception):
    """Says that a participant has just broken the protocol. The state machine catches it, and blames the sender."""


def connect_timeout_end(participant: Participant) -> pb.End:
    """Returns the end for a participant that did not come, or come back, in time. That is an outage."""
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
    """Returns the seconds for which a participant's present turn has queued behind its service's other work."""
    return _stalls_of(participant).excused(participant.slot, participant.deadline.started_at, now)


def _stalls_of(participant: Participant) -> Stalls:
    """Returns what held up a participant's service. A guest is not taken at its word, and so has no stalls."""
    return (NULL_SINK if participant.is_guest else participant.sink).stalls


def is_late(participant: Participant, now: float) -> bool:
    """Returns whether a participant is past its deadline, once the time for which its turn queued is given back."""
    overdue = now - participant.expires_at
    return overdue >= 0 and overdue >= queued_time(participant, now)


def response_timeout_end(participant: Participant, now: float) -> pb.End:
    """Returns the end for a late participant: an outage if something else held it up, and else its own fault."""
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
    """Returns the end for an outage that has hit a participant, which is never its loss."""
    return blame(participant, pb.END_REASON_UNREACHABLE, detail)


def truncation(tick: int) -> pb.End:
    """Returns the end of a game that has reached its own limit on steps, or the trial's."""
    return pb.End(reason=pb.END_REASON_TRUNCATED, detail=f"stopped after {tick} steps")


def too_slow(seat: SeatState) -> pb.End:
    """Returns the end for a seat that missed its deadline by its own fault."""
    return blame(seat, pb.END_REASON_ACTOR_TIMEOUT, f"no action within {seat.deadline.limit:g} s")


def out_of_tries(seat: SeatState) -> pb.End:
    """Returns the end for a seat that forfeits by too many invalid moves in a row."""
    detail = f"{seat.invalid_in_a_row} invalid moves in a row; the last: {seat.rejection}"
    return blame(seat, pb.END_REASON_FORFEIT, detail)


def scored_failure(seat: SeatState, detail: str) -> pb.End:
    """Returns the end for a seat whose agent has failed, in a game that has been scored as it stood."""
    return pb.End(reason=pb.END_REASON_ACTOR_FAILED, actor=seat.name, detail=detail, scored=True)


def unreadable_turn_end(environment: Participant, seat: SeatState, error: str) -> pb.End:
    """Returns the end for an environment that sent a seat an observation or an aid that does not parse."""
    detail = f"what it sent to '{seat.name}' cannot be read: {error}"
    return blame(environment, pb.END_REASON_ENVIRONMENT_FAILED, detail)


def blame(participant: Participant, reason: pb.EndReason, detail: str, *, permanent: bool = False) -> pb.End:
    """Returns an end that names a participant: a seat in its `actor` field, or the environment in its detail."""
    if isinstance(participant, SeatState):
        return pb.End(reason=reason, actor=participant.name, detail=detail, permanent=permanent)
    return pb.End(reason=reason, detail=f"the environment '{participant.name}': {detail}", permanent=permanent)


def end_for(name: str, end: pb.End) -> pb.End:
    """Returns the end as the named actor is told it.

    The detail of another participant's error is left out, since it may quote what only that participant could see.
    """
    if (
        not end.detail
        or end.actor == name
        or end.reason in (pb.END_REASON_TRUNCATED, pb.END_REASON_INACTIVE, pb.END_REASON_INTERRUPTED)
    ):
        return end
    return pb.End(reason=end.reason, actor=end.actor, scored=end.scored)


def kept_note(params: pb.TrialParams) -> str:
    """Returns a sentence to append to an error, on why a training loop's trial may not play the same again.

    The reason is that its environment was kept from earlier episodes, or was reset with no seed. Any other trial gives
    an empty string.
    """
    if params.reset.continues:
        return ". Its environment was kept from earlier episodes, and the record holds only its np_random from them"
    is_unseeded = params.reset.HasField("seed") and not params.reset.seed
    return ". It was reset with no seed, and the record holds only its np_random" if is_unseeded else ""
