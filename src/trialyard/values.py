"""The enums and small values that results, records and participants share, and their wire forms."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from trialyard import pb


class EndReason(StrEnum):
    COMPLETED = "completed"
    TRUNCATED = "truncated"
    TERMINATED = "terminated"
    FORFEIT = "forfeit"
    ACTOR_TIMEOUT = "actor_timeout"
    ACTOR_FAILED = "actor_failed"
    ENVIRONMENT_FAILED = "environment_failed"
    UNREACHABLE = "unreachable"
    INACTIVE = "inactive"
    INTERRUPTED = "interrupted"


class Outcome(StrEnum):
    WIN = "win"
    DRAW = "draw"
    LOSS = "loss"


class TrialState(StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"


REASONS = {pb.EndReason.Value(f"END_REASON_{reason.name}"): reason for reason in EndReason}
OUTCOMES = {pb.Outcome.Value(f"OUTCOME_{outcome.name}"): outcome for outcome in Outcome}
STATES = {pb.TrialState.Value(f"TRIAL_STATE_{state.name}"): state for state in TrialState}

OWN_FAULTS = (EndReason.FORFEIT, EndReason.ACTOR_TIMEOUT, EndReason.ACTOR_FAILED)
_ORDERLY = {EndReason.COMPLETED, EndReason.TRUNCATED, EndReason.TERMINATED, EndReason.FORFEIT}


@dataclass(frozen=True, slots=True)
class End:
    """Why a trial ended. `actor` is the one at fault, or the one that could not be reached."""

    reason: EndReason
    actor: str | None = None
    detail: str = ""
    permanent: bool = False

    @property
    def cause(self) -> str:
        """For an outage that lies in this game alone, such as "content_filter". Otherwise it is empty."""
        return ""

    @property
    def ok(self) -> bool:
        """Whether nothing went wrong: completed, truncated, terminated or forfeit."""
        return self.reason in _ORDERLY

    def __str__(self) -> str:
        return self.reason + (f" ({self.actor})" if self.actor else "") + (f": {self.detail}" if self.detail else "")


@dataclass(frozen=True, slots=True)
class _EndWithCause(End):
    """A class of its own, since programs unpack the four fields of an End."""

    cause: str = ""


@dataclass(frozen=True, slots=True)
class Message:
    """What one participant sent to another. `content` is a protobuf message or a string."""

    sender: str
    to: str
    tick: int
    content: Any
    seat: Any = field(default=None, compare=False, repr=False)
    """For an actor, the seat that received it."""
    addressed_to: str | None = field(default=None, compare=False, repr=False)
    """For an actor, the name or wildcard that the sender wrote."""


@dataclass(frozen=True, slots=True)
class Opaque:
    """Stands in for an object that is not plain data, and so could not be sent or recorded."""

    type: str


@dataclass(frozen=True, slots=True)
class Opinion:
    """One source's feedback."""

    sender: str
    value: float
    confidence: float
    comment: str


@dataclass(frozen=True, slots=True)
class Feedback:
    """All the feedback on one tick of one actor. `value` is the sources' mean, weighted by confidence."""

    actor: str
    tick: int
    value: float
    sources: tuple[Opinion, ...]
    seat: Any = field(default=None, compare=False, repr=False)
    """For an actor, the seat that received it."""


def last_flags(reason: EndReason) -> tuple[bool, bool]:
    """Gymnasium's terminated and truncated, for a seat that was in the game until this end."""
    is_final = reason is EndReason.COMPLETED or reason in OWN_FAULTS
    return is_final, not is_final


def stated_flags(*, finished: bool, terminated: bool, truncated: bool) -> tuple[bool, bool] | None:
    """The same two, where the environment has said them of one seat alone."""
    return (terminated or not truncated, truncated) if finished or terminated or truncated else None


def read_end(end: pb.End) -> End:
    fields = REASONS[end.reason], end.actor or None, end.detail, end.permanent
    return _EndWithCause(*fields, end.cause) if end.cause else End(*fields)


def read_opinion(feedback: pb.Feedback) -> Opinion:
    return Opinion(feedback.sender, feedback.value, feedback.confidence, feedback.comment)


ORPHANED = "its orchestrator was lost"
"""The detail of an interrupted trial whose process has died."""
