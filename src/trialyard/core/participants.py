"""What a trial knows about its environment and each of its seats. Only it and its parts change these."""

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
OPEN_SEAT = "client"
GUEST = "guest"  # what a ticket's holder is called, so that its results pass for nobody else's
LONGEST_GUEST_TIMEOUT = 3600.0  # that a guest's implementation can announce: a person's
KEPT_SEED = "kept_seed"  # in the info of a fork whose game could not take a new seed


class Sink(Protocol):
    """Where a trial sends the events for one service."""

    stalls: Stalls

    def send(self, event: Event, size: int, /) -> None:
        """`size` is about how many bytes of payload it holds."""

    def release(self, slot: int, /) -> None:
        """The trial has ended, and will send nothing more to this slot."""


class NullSink:
    stalls = Stalls()

    def send(self, event: Event, size: int) -> None:
        return None

    def release(self, slot: int) -> None:
        return None


NULL_SINK: Sink = NullSink()


class Payloads(Protocol):
    """Looks into a game's payloads, which the core cannot."""

    def meaning(self, actor_class: str, observation: bytes) -> Any:
        """As JSON, since equal messages may differ as bytes. None if it cannot be read."""

    def lengths(self, config: bytes) -> Lengths: ...
    def parse_error(self, actor_class: str, observation: bytes, aids: bytes) -> str | None: ...
    def message_error(self, message: pb.Message) -> str | None: ...


class AnnouncedImplementation:
    """An implementation that a service announced."""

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
        """It may give feedback, whatever its class."""
        self.announced, self.spec_id, self.payloads = announced, spec_id, payloads
        self.is_native = is_native
        """It speaks service.proto, in which a message is one of the spec's."""
        self.name, self.reports_progress = announced.name, announced.reports_progress
        self.uses = read_uses(announced.uses)
        has_timeout = announced.HasField("response_timeout")
        self.timeout = limit(announced.response_timeout) if has_timeout else DEFAULT_RESPONSE_TIMEOUT
        self.classes = {one.name: (bool(one.action_type), one.gives_feedback) for one in announced.spec.actor_classes}
        """Whether each actor class plays, and whether it gives feedback."""


def limit(seconds: float) -> float:
    """An explicit 0 is no limit."""
    return seconds or math.inf


class Settings:
    """A participant's parameters, with those that every trial reads copied out of protobuf."""

    def __init__(self, params: pb.ParticipantParams) -> None:
        self.params = params
        self.name, self.actor_class, self.config = params.name, params.actor_class, params.config
        self.endpoint, self.implementation = params.endpoint, params.implementation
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
    """Unless its user chose another, a label says which weights were given."""
    if not actor.HasField("pinned_weights"):
        return actor.label or implementation
    label = actor.label or implementation
    if not actor.label or (actor.drawn and label.partition("?")[0] == implementation):
        label += f"{'&' if '?' in label else '?'}weights={actor.weights}"
    return label.replace(f"weights={actor.weights}", f"weights={reference_to(actor.pinned_weights)}")


class Roster:
    """Who takes part. Trials that are started together with the same participants share one."""

    def __init__(self, params: pb.TrialParams, largest_info: float = math.inf, most_messages: float = math.inf) -> None:
        self.largest_info = largest_info
        self.most_messages = most_messages
        self.environment = Settings(params.environment)
        self.actors = [Settings(actor) for actor in params.actors]
        self.names = tuple(SeatName(actor.name, actor.actor_class) for actor in self.actors)
        self.participants = [self.environment, *self.actors]
        self.summary = pb.TrialInfo(environment=params.environment.label or params.environment.implementation)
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
    """Who has asked for an open seat."""

    endpoint: str
    implementation: str
    is_guest: bool

    @classmethod
    def of(cls, actor: pb.ActorInfo) -> "Claim | None":
        """Reads the claim that a stored summary names."""
        implementation = actor.implementation.removeprefix(f"{GUEST}:") if actor.guest else actor.implementation
        return cls(actor.endpoint, implementation, actor.guest) if actor.endpoint else None


class Connection(Enum):
    AWAITED = auto()  # it has had no service yet
    CONNECTED = auto()
    LOST = auto()  # the trial waits for a successor


class Standing(Enum):
    """Where a seat stands in the game."""

    EXPECTED = auto()  # the game has not begun
    PLAYING = auto()  # it has been sent its Join
    JUDGING = auto()  # it has been sent its Ending, and may still give feedback
    RELEASED = auto()  # the trial has ended
    DROPPED = auto()  # the trial goes on without it
    RETIRED = auto()  # the same, but its game was over by then


# Looking a member up in its enum is slow enough to show in every trial.
AWAITED, CONNECTED, LOST = Connection
EXPECTED, PLAYING, JUDGING, RELEASED, DROPPED, RETIRED = Standing


class Participant:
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
    why_lost: str
    seen_entries: int
    """How long the record was when it was lost."""

    def __init__(self, settings: Settings, is_recoverable: bool) -> None:
        self.settings = settings
        self.name = settings.name
        self.connection = AWAITED
        self.sink = NULL_SINK
        self.send: Callable[[Event, int], None] = NULL_SINK.send  # saves a lookup in every tick
        self.slot = 0
        self.asked = False
        """The trial waits for its step, its action or its last feedback."""
        self.deadline = Deadline(is_recoverable)
        self.seen_entries = 0
        self.sequence = 0  # of the last message or feedback from it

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
        return self.deadline.expires_at if self.connection is CONNECTED else math.inf

    def connect(self, sink: Sink, slot: int, offer: AnnouncedImplementation, now: float) -> None:
        if self.connection is LOST:
            self.deadline.write_off(now)
        self.connection = CONNECTED
        self.sink = sink
        self.send = sink.send
        self.slot = slot
        self.offer = offer
        self.deadline.limit = self.settings.timeout or offer.timeout

    def lose(self, why: str, entries: int) -> None:
        """Parts it from its service, when the record has this many entries."""
        self.connection = LOST
        self.sink = NULL_SINK
        self.send = NULL_SINK.send
        self.slot = 0
        self.why_lost = why
        self.seen_entries = entries

    def excuse(self) -> None:
        """Stops waiting for its answer."""
        self.asked = False
        self.deadline.stop()


class Score:
    """What a seat has earned and spent so far."""

    __slots__ = ("answers", "own_seconds", "paused_seconds", "reward", "seconds", "total_reward")

    def __init__(self) -> None:
        self.reward = 0.0
        """Since it was last asked to act."""
        self.total_reward = 0.0
        self.answers = 0
        self.seconds = 0.0
        self.own_seconds = 0.0
        self.paused_seconds = 0.0


class SeatState(Participant):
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
        self.bit = 1 << index
        self.standing = EXPECTED
        self.info = info
        self.score = Score()
        self.is_open = settings.endpoint == OPEN_SEAT
        self.claim: Claim | None = None
        self.plays = True
        self.gives_feedback = False
        self.uses = 0
        self.remembers = False  # something that a successor would not have
        self.graded_tick = -1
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
        return self.claim is not None and self.claim.is_guest

    @property
    def is_needed(self) -> bool:
        return not (self.params.optional or self.finished)

    def set_open(self, is_open: bool) -> None:
        self.is_open = is_open
        self.info.open = is_open

    def connect(self, sink: Sink, slot: int, offer: AnnouncedImplementation, now: float) -> None:
        Participant.connect(self, sink, slot, offer, now)
        self.gives_feedback |= offer.gives_feedback
        if self.is_open:
            self.set_open(False)
        if self.claim and self.claim.is_guest and not self.settings.timeout:
            self.deadline.limit = min(offer.timeout, LONGEST_GUEST_TIMEOUT)

    def lose(self, why: str, entries: int) -> None:
        Participant.lose(self, why, entries)
        self.set_open(self.settings.endpoint == OPEN_SEAT and not self.is_dropped)

    def is_lost_again(self, tick: int) -> bool:
        """Notes a loss, and returns whether it is a guest's second in this turn. Each return restarts its clock."""
        if not (self.is_guest and self.asked and self.is_connected):
            return False
        is_again = self._lost_at_tick == tick
        self._lost_at_tick = tick
        return is_again
