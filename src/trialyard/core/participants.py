"""The state of a trial's environment and of each of its seats. Only the state machine and its parts change it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from trialyard import pb
from trialyard.core.deadlines import Deadline
from trialyard.core.events import Event, Lengths, SeatName, read_uses
from trialyard.core.stalls import Stalls
from trialyard.weights import reference_to

DEFAULT_RESPONSE_TIMEOUT = 60.0
OPEN_SEAT_TIMEOUT = 600.0
OPEN_SEAT = "client"  # the endpoint of a seat that a client joins later
GUEST = "guest"  # what a ticket's holder is called, so that its results pass for nobody else's
LONGEST_GUEST_TIMEOUT = 3600.0  # the most that a guest's implementation can announce, which is a person's timeout
KEPT_SEED = "kept_seed"  # a key in the info of a fork whose game could not take a new seed


class Sink(Protocol):
    """Takes the events that a trial sends to one service."""

    stalls: Stalls

    def send(self, event: Event, size: int, /) -> None:
        """Sends an event, which holds about `size` bytes of payload."""

    def release(self, slot: int, /) -> None:
        """Frees a slot. Its trial has ended, and will send nothing more to it."""


class NullSink:
    """Discards every event. It is the sink of a participant that has no service."""

    stalls = Stalls()

    def send(self, event: Event, size: int) -> None:
        return None

    def release(self, slot: int) -> None:
        return None


NULL_SINK: Sink = NullSink()


class Payloads(Protocol):
    """Looks into a game's payloads, which are mere bytes to the core."""

    def meaning(self, actor_class: str, observation: bytes) -> Any:
        """Returns an observation as JSON data, since equal messages may differ as bytes. None if it is unreadable."""

    def lengths(self, config: bytes) -> Lengths:
        """Returns the lengths of the lists that take their length from the environment's config."""

    def parse_error(self, actor_class: str, observation: bytes, aids: bytes) -> str | None:
        """Returns why a turn's observation or aids do not parse, if they do not."""

    def message_error(self, message: pb.Message) -> str | None:
        """Returns why a participant's message cannot be read, if it cannot."""


class AnnouncedImplementation:
    """An implementation as its service announced it, with the fields that trials read copied out of protobuf."""

    def __init__(
        self,
        announced: pb.Implementation,
        spec_id: str,
        payloads: Payloads | None = None,
        *,
        is_native: bool = False,
        gives_feedback: bool = False,
    ) -> None:
        self.gives_feedback = gives_feedback
        """Whether it may give feedback, whatever its actor class."""
        self.announced = announced
        self.spec_id = spec_id
        self.payloads = payloads
        self.is_native = is_native
        """Whether it speaks service.proto, in which a message between participants has one of the spec's types."""
        self.name = announced.name
        self.reports_progress = announced.reports_progress
        self.uses = read_uses(announced.uses)
        has_timeout = announced.HasField("response_timeout")
        self.timeout = limit(announced.response_timeout) if has_timeout else DEFAULT_RESPONSE_TIMEOUT
        self.classes = {
            actor_class.name: (bool(actor_class.action_type), actor_class.gives_feedback)
            for actor_class in announced.spec.actor_classes
        }
        """Whether each actor class plays, and whether it gives feedback, by the class's name."""
        self.simulated_classes = {kind.name for kind in announced.spec.actor_classes if kind.simulated}


def limit(seconds: float) -> float:
    """Returns a setting as a bound to compare with. A setting of 0 means no limit, and so becomes infinity."""
    return seconds or math.inf


class Settings:
    """A participant's parameters, with the fields that every trial reads copied out of protobuf."""

    def __init__(self, params: pb.ParticipantParams) -> None:
        self.params = params
        self.name = params.name
        self.actor_class = params.actor_class
        self.config = params.config
        self.endpoint = params.endpoint
        self.implementation = params.implementation
        self.options = params.options
        self.weights = params.pinned_weights if params.HasField("pinned_weights") else None
        self.timeout = limit(params.response_timeout) if params.HasField("response_timeout") else None
        self.waits_for_connection = params.endpoint == OPEN_SEAT or params.HasField("initial_connection_timeout")
        if params.HasField("initial_connection_timeout"):
            self.connection_timeout = limit(params.initial_connection_timeout)
        else:
            # Any other participant gets one connection attempt, which has a timeout of its own.
            self.connection_timeout = OPEN_SEAT_TIMEOUT if params.endpoint == OPEN_SEAT else math.inf


def label_of(actor: pb.ParticipantParams, implementation: str) -> str:
    """Returns what reports call an actor. Unless its user chose another label, it says which weights were given."""
    label = actor.label or implementation
    if not actor.HasField("pinned_weights"):
        return label
    is_default = not actor.label or (actor.drawn and label.partition("?")[0] == implementation)
    if is_default:
        separator = "&" if "?" in label else "?"
        label += f"{separator}weights={actor.weights}"
    # A reference such as NAME@latest becomes the version that it meant when the trial started.
    return label.replace(f"weights={actor.weights}", f"weights={reference_to(actor.pinned_weights)}")


class Roster:
    """A trial's participants. Trials that are started together with the same participants share one roster."""

    def __init__(self, params: pb.TrialParams, largest_info: float = math.inf, most_messages: float = math.inf) -> None:
        self.largest_info = largest_info
        """The most bytes that the info of a trial's steps may add up to."""
        self.most_messages = most_messages
        """The most messages that a seat may send in one tick."""
        self.environment = Settings(params.environment)
        self.actors = [Settings(actor) for actor in params.actors]
        self.names = tuple(SeatName(actor.name, actor.actor_class) for actor in self.actors)
        self.participants = [self.environment, *self.actors]
        self.summary = pb.TrialInfo(environment=params.environment.label or params.environment.implementation)
        """The template from which each trial's summary is copied."""
        for actor in params.actors:
            self.summary.actors.add(
                name=actor.name,
                actor_class=actor.actor_class,
                implementation=actor.implementation,
                label=label_of(actor, actor.implementation),
                weights=reference_to(actor.pinned_weights) if actor.HasField("pinned_weights") else "",
                open=actor.endpoint == OPEN_SEAT,
                team=actor.team,
            )


@dataclass(frozen=True)
class Claim:
    """Names the service and the implementation that have asked for an open seat."""

    endpoint: str
    implementation: str
    is_guest: bool

    @classmethod
    def of(cls, actor: pb.ActorInfo) -> "Claim | None":
        """Returns the claim that a stored summary names, or None if nobody had claimed the seat."""
        implementation = actor.implementation.removeprefix(f"{GUEST}:") if actor.guest else actor.implementation
        return cls(actor.endpoint, implementation, actor.guest) if actor.endpoint else None


class Connection(Enum):
    """Says whether a participant has a service."""

    AWAITED = auto()  # it has had no service yet
    CONNECTED = auto()
    LOST = auto()  # the trial waits for a successor


class Standing(Enum):
    """Says where a seat stands in the game."""

    EXPECTED = auto()  # the game has not begun
    PLAYING = auto()  # it has been sent its Join
    JUDGING = auto()  # it has been sent its Ending, and may still give feedback
    RELEASED = auto()  # the trial has ended
    DROPPED = auto()  # the trial goes on without it
    RETIRED = auto()  # the trial goes on without it, but it had finished its game by then


# Looking a member up in its enum is slow enough to show in every trial.
AWAITED, CONNECTED, LOST = Connection
EXPECTED, PLAYING, JUDGING, RELEASED, DROPPED, RETIRED = Standing


class Participant:
    """The state that an environment and a seat both have: a connection to a service, and a deadline."""

    __slots__ = (
        "asked",
        "connection",
        "deadline",
        "name",
        "offer",
        "seen_entries",
        "send",
        "sequence",
        "settings",
        "sink",
        "slot",
        "why_lost",
    )

    offer: AnnouncedImplementation
    """The implementation that plays it. This is unset until its first connection."""
    why_lost: str
    """Why it has no service. This is unset until its first loss."""
    seen_entries: int
    """The number of entries that the record had when it was lost."""

    def __init__(self, settings: Settings, is_recoverable: bool) -> None:
        self.settings = settings
        self.name = settings.name
        self.connection = AWAITED
        self.sink = NULL_SINK
        self.send: Callable[[Event, int], None] = NULL_SINK.send  # saves a lookup in every tick
        self.slot = 0
        self.asked = False
        """Whether the trial waits for its step, its action or its last feedback."""
        self.deadline = Deadline(is_recoverable)
        self.seen_entries = 0
        self.sequence = 0  # the sequence number of its last message or feedback

    @property
    def params(self) -> pb.ParticipantParams:
        return self.settings.params

    @property
    def is_connected(self) -> bool:
        return self.connection is CONNECTED

    @property
    def is_lost(self) -> bool:
        return self.connection is LOST

    @property
    def is_dropped(self) -> bool:
        return False

    @property
    def is_guest(self) -> bool:
        return False

    @property
    def expires_at(self) -> float:
        """The time at which it is late. A participant with no service is never late."""
        return self.deadline.expires_at if self.connection is CONNECTED else math.inf

    def connect(self, sink: Sink, slot: int, offer: AnnouncedImplementation, now: float) -> None:
        """Gives the participant a slot in a service. Its timeout is its own setting, or else the implementation's."""
        if self.connection is LOST:
            self.deadline.write_off(now)
        self.connection = CONNECTED
        self.sink = sink
        self.send = sink.send
        self.slot = slot
        self.offer = offer
        self.deadline.limit = self.settings.timeout or offer.timeout

    def lose(self, why: str, entries: int) -> None:
        """Parts the participant from its service, at a time when the record has this many entries."""
        self.connection = LOST
        self.sink = NULL_SINK
        self.send = NULL_SINK.send
        self.slot = 0
        self.why_lost = why
        self.seen_entries = entries

    def excuse(self) -> None:
        """Stops waiting for the participant's answer."""
        self.asked = False
        self.deadline.stop()


class Score:
    """The sums of what a seat has earned and spent so far. `ActorInfo` in trial.proto explains the times."""

    __slots__ = ("answers", "own_seconds", "paused_seconds", "reward", "seconds", "total_reward")

    def __init__(self) -> None:
        self.reward = 0.0
        """The seat's rewards since it was last asked to act."""
        self.total_reward = 0.0
        self.answers = 0
        self.seconds = 0.0
        self.own_seconds = 0.0
        self.paused_seconds = 0.0


class SeatState(Participant):
    """The state of one seat: its standing in the game, its present turn and its score."""

    __slots__ = (
        "_lost_at_tick",
        "action",
        "aids",
        "attempt",
        "bit",
        "claim",
        "finished",
        "gives_feedback",
        "graded_tick",
        "index",
        "info",
        "invalid_in_a_row",
        "is_open",
        "observation",
        "plays",
        "rejection",
        "remembers",
        "score",
        "standing",
        "terminated",
        "truncated",
        "uses",
    )

    def __init__(self, index: int, settings: Settings, info: pb.ActorInfo, is_recoverable: bool) -> None:
        Participant.__init__(self, settings, is_recoverable)
        self.index = index
        self.bit = 1 << index  # the set of seats that holds just this seat
        self.standing = EXPECTED
        self.info = info  # its part of the trial's summary
        self.score = Score()
        self.is_open = settings.endpoint == OPEN_SEAT
        self.claim: Claim | None = None
        self.plays = True  # False for an observer, once the environment's spec is known
        self.gives_feedback = False
        self.uses = 0  # the aids that the environment computes for it, as bits
        self.remembers = False  # its actor keeps a memory that a successor would not have
        self.graded_tick = -1  # the latest tick that it has graded since the game's end
        self._lost_at_tick = -1
        # What the environment has said of this seat alone.
        self.finished = False
        self.terminated = False
        self.truncated = False
        # Its present turn.
        self.observation = b""
        self.aids = b""
        self.action: bytes | None = None
        self.rejection = ""
        self.attempt = 0
        self.invalid_in_a_row = 0

    @property
    def is_present(self) -> bool:
        """Whether its actor has joined, and has not been released."""
        return self.standing is PLAYING or self.standing is JUDGING

    @property
    def is_dropped(self) -> bool:
        return self.standing is DROPPED or self.standing is RETIRED

    @property
    def is_guest(self) -> bool:
        """Whether a ticket's holder has claimed the seat."""
        return self.claim is not None and self.claim.is_guest

    @property
    def is_needed(self) -> bool:
        """Whether the trial cannot go on without this seat."""
        return not (self.params.optional or self.finished)

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open
        self.info.open = is_open

    def connect(self, sink: Sink, slot: int, offer: AnnouncedImplementation, now: float) -> None:
        Participant.connect(self, sink, slot, offer, now=now)
        self.gives_feedback |= offer.gives_feedback
        if self.is_open:
            self.set_open(False)
        if self.claim and self.claim.is_guest and not self.settings.timeout:
            self.deadline.limit = min(offer.timeout, LONGEST_GUEST_TIMEOUT)

    def lose(self, why: str, entries: int) -> None:
        Participant.lose(self, why, entries)
        self.set_open(self.settings.endpoint == OPEN_SEAT and not self.is_dropped)

    def is_lost_again(self, tick: int) -> bool:
        """Notes that the seat's service was lost, and returns whether that is a guest's second loss in this turn.

        Each return restarts the seat's clock, so a guest could otherwise take for ever.
        """
        if not (self.is_guest and self.asked and self.is_connected):
            return False
        is_again = self._lost_at_tick == tick
        self._lost_at_tick = tick
        return is_again
