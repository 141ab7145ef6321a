"""The enums and small values that results, records and participants share, and their wire forms."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from trialyard import pb


class EndReason(StrEnum):
    """The reason why a trial ended. Each member equals its name in lower case, such as "completed".

    FORFEIT, ACTOR_TIMEOUT and ACTOR_FAILED are an actor's own faults, and count as its loss. The exception is a
    failure that the game has scored: see `End.scored`.

    Attributes:
        COMPLETED: The environment said that the game is done.
        TRUNCATED: A step limit was reached.
        TERMINATED: A client asked for the end.
        FORFEIT: An actor gave up, or used up its tries at a valid action.
        ACTOR_TIMEOUT: An actor missed its deadline.
        ACTOR_FAILED: An actor raised an exception, or sent something outside its action space.
        ENVIRONMENT_FAILED: The environment raised an exception, broke the contract or missed its deadline.
        UNREACHABLE: An outage: a service, or a provider behind it, could not be reached, was lost or would not play.
        INACTIVE: Nothing happened for `max_inactivity` seconds.
        INTERRUPTED: The orchestrator stopped, or could not write to its store.
    """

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
    """A player's result in a trial. The members equal the strings "win", "draw" and "loss"."""

    WIN = "win"
    DRAW = "draw"
    LOSS = "loss"


class TrialState(StrEnum):
    """The stage that a trial is at. Each member equals its name in lower case, such as "running".

    Attributes:
        PENDING: The trial is waiting for its participants.
        RUNNING: The trial is being played.
        ENDED: The trial is over, and has its result.
    """

    PENDING = "pending"
    RUNNING = "running"
    ENDED = "ended"


# The members of each enum, by their numbers on the wire.
REASONS = {pb.EndReason.Value(f"END_REASON_{reason.name}"): reason for reason in EndReason}
OUTCOMES = {pb.Outcome.Value(f"OUTCOME_{outcome.name}"): outcome for outcome in Outcome}
STATES = {pb.TrialState.Value(f"TRIAL_STATE_{state.name}"): state for state in TrialState}

OWN_FAULTS = (EndReason.FORFEIT, EndReason.ACTOR_TIMEOUT, EndReason.ACTOR_FAILED)
"""The reasons that are an actor's own fault, and so its loss."""
_ORDERLY = {EndReason.COMPLETED, EndReason.TRUNCATED, EndReason.TERMINATED, EndReason.FORFEIT}


@dataclass(frozen=True, slots=True)
class End:
    """The reason and the details of a trial's end, or of one seat's being dropped from it.

    Attributes:
        reason: Why it ended.
        actor: The name of the actor that was at fault or could not be reached, or None.
        detail: What happened, in words. It may be empty.
        permanent: True for an outage that waiting will not mend, such as a wrong key. It stops a run of many trials.
    """

    reason: EndReason
    actor: str | None = None
    detail: str = ""
    permanent: bool = False

    @property
    def cause(self) -> str:
        """The name of an outage that lies in this game alone, such as "content_filter". Empty for any other end."""
        return ""

    @property
    def scored(self) -> bool:
        """Whether the actor's failure was scored as it stood, so that the trial has its game's scores and outcomes."""
        return False

    @property
    def ok(self) -> bool:
        """Whether nothing went wrong: the reason is completed, truncated, terminated or forfeit."""
        return self.reason in _ORDERLY

    def __str__(self) -> str:
        scored = ", scored as it stood" if self.scored else ""
        actor = f" ({self.actor}{scored})" if self.actor else ""
        detail = f": {self.detail}" if self.detail else ""
        return f"{self.reason}{actor}{detail}"


@dataclass(frozen=True, slots=True)
class _EndWithCause(End):
    """An `End` that has a cause. It is a class of its own, since programs unpack the four fields of an `End`."""

    cause: str = ""


@dataclass(frozen=True, slots=True)
class _ScoredEnd(End):
    """An `End` by a failure that the game has scored."""

    scored: bool = True


@dataclass(frozen=True, slots=True)
class Message:
    """A message that one participant sent to another.

    Attributes:
        sender: The name of the actor or the environment that sent it.
        to: The receiver's own name. In a trial's history, the name or wildcard that the sender wrote.
        tick: The tick at which it was sent.
        content: A string, or one of the spec's protobuf messages.
        seat: The `Seat` that received it, when it is given to an actor. Otherwise None.
        addressed_to: The name or wildcard that the sender wrote, when it is given to an actor. Otherwise None.
    """

    sender: str
    to: str
    tick: int
    content: Any
    seat: Any = field(default=None, compare=False, repr=False)
    addressed_to: str | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Opaque:
    """Stands in for an object that is not plain data, and so could not be sent or recorded.

    Attributes:
        type: The name of the object's type.
    """

    type: str


@dataclass(frozen=True, slots=True)
class Opinion:
    """The feedback that one source gave on one tick of an actor.

    Attributes:
        sender: The name of the judge or the client that gave it.
        value: The grade.
        confidence: The grade's weight among the opinions on that tick, 0 or more.
        comment: The source's remarks. They may be empty.
    """

    sender: str
    value: float
    confidence: float
    comment: str


@dataclass(frozen=True, slots=True)
class Feedback:
    """All the feedback on one tick of one actor. It is kept apart from rewards, and changes no return or outcome.

    Attributes:
        actor: The name of the actor that is graded.
        tick: The tick that is graded.
        value: The mean of the sources' values, weighted by their confidence.
        sources: Each opinion so far.
        seat: The `Seat` that received it, when it is given to an actor. Otherwise None.
    """

    actor: str
    tick: int
    value: float
    sources: tuple[Opinion, ...]
    seat: Any = field(default=None, compare=False, repr=False)


def counted_as(end: End) -> EndReason:
    """Returns the reason that an end counts as in scoring. A failure that was scored counts as a completed game."""
    return EndReason.COMPLETED if end.scored else end.reason


def last_flags(reason: EndReason) -> tuple[bool, bool]:
    """Returns Gymnasium's `terminated` and `truncated` for a seat that was in the game until it ended for `reason`."""
    is_final = reason is EndReason.COMPLETED or reason in OWN_FAULTS
    return is_final, not is_final


def stated_flags(*, finished: bool, terminated: bool, truncated: bool) -> tuple[bool, bool] | None:
    """Returns Gymnasium's `terminated` and `truncated` from what the environment said of one seat alone.

    A seat that is only `finished` counts as terminated. Returns None if the environment said nothing of the seat.
    """
    if not (finished or terminated or truncated):
        return None
    return terminated or not truncated, truncated


def read_end(end: pb.End) -> End:
    """Converts an end from its wire form."""
    reason = REASONS[end.reason]
    actor = end.actor or None
    if end.cause:
        return _EndWithCause(reason, actor, end.detail, end.permanent, cause=end.cause)
    return (_ScoredEnd if end.scored else End)(reason, actor, end.detail, end.permanent)


def read_opinion(feedback: pb.Feedback) -> Opinion:
    """Converts one source's feedback from its wire form."""
    return Opinion(feedback.sender, feedback.value, feedback.confidence, feedback.comment)


ORPHANED = "its orchestrator was lost"
"""The detail of an interrupted trial whose process has died."""
