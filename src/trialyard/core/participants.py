"""What a trial knows about its environment and each of its seats. Only `TrialMachine` changes these fields."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from trialyard import pb
from trialyard.core.events import (
    Entry,
    Event,
    Lengths,
    SeatName,
    Step,
    read_uses,
)
from trialyard.core.stalls import Stalls
from trialyard.weights import reference_to

DEFAULT_RESPONSE_TIMEOUT = 60.0
OPEN_SEAT_TIMEOUT = 600.0
OPEN_SEAT = "client"
GUEST = "guest"  # what a ticket's holder is called, so that its results pass for nobody else's
LONGEST_GUEST_TIMEOUT = 3600.0  # that a guest's implementation can announce: a person's
KEPT_SEED = "kept_seed"  # in the info of a fork whose game could not take a new seed


class Outlet(Protocol):
    """Where a trial sends the events for one service."""

    stalls: Stalls

    def send(self, event: Event, size: int, /) -> None:
        """`size` is about how many bytes of payload it holds."""

    def release(self, slot: int, /) -> None:
        """The trial has ended, and will send nothing more to this slot."""


class NullOutlet:
    stalls = Stalls()

    def send(self, event: Event, size: int) -> None:
        return None

    def release(self, slot: int) -> None:
        return None


NULL_OUTLET: Outlet = NullOutlet()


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
        self, announced: pb.Implementation, spec_id: str, payloads: Payloads | None = None, *, is_native: bool = False
    ) -> None:
        self.announced, self.spec_id, self.payloads = announced, spec_id, payloads
        self.is_native = is_native
        """It speaks service.proto, in which a message is one of the spec's."""
        self.name, self.reports_progress = announced.name, announced.reports_progress
        self.uses = read_uses(announced.uses)
        has_timeout = announced.HasField("response_timeout")
        self.timeout = limit(announced.response_timeout) if has_timeout else DEFAULT_RESPONSE_TIMEOUT
        self.classes = {one.name: (bool(one.action_type), one.gives_feedback) for one in announced.spec.actor_classes}
        """Whether each actor class plays, and whether it gives feedback."""


class TrialListener(Protocol):
    """Follows one trial as it happens, where others read the store."""

    def on_entry(self, entry: Entry) -> None:
        """Called before the entry takes effect."""

    def on_end(self, *, is_abort: bool) -> None: ...
    def on_stored(self) -> None: ...


class ParentsPast(Protocol):
    """Plays a fork's seats until the fork's own tick."""

    def outlet_for(self, seat: "SeatState") -> Outlet:
        """Where the seat's events go meanwhile."""

    def on_step(self, step: Step, now: float) -> None:
        """Called before the step takes effect. It may end the trial."""


@dataclass
class History:
    """What brings a new instance up to date, in place of one that was lost."""

    events: list[tuple[Event, int]] = field(default_factory=list)
    """To send to it, each with its size."""
    steps_to_verify: deque[Step] = field(default_factory=deque)
    already_recorded: list[pb.Frame] = field(default_factory=list)
    """The messages and feedback of the unfinished work that it will do again."""
    until: float = 0.0
    """How long it may take to catch up. That is no turn's time, and overrunning it is an outage."""


def limit(seconds: float) -> float:
    """An explicit 0 is no limit."""
    return seconds or math.inf


class Role:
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


class Lineup:
    """Who takes part. Trials that are started together with the same participants share one."""

    def __init__(self, params: pb.TrialParams, largest_info: float = math.inf, most_messages: float = math.inf) -> None:
        self.largest_info = largest_info
        self.most_messages = most_messages
        self.environment = Role(params.environment)
        self.actors = [Role(actor) for actor in params.actors]
        self.names = tuple(SeatName(actor.name, actor.actor_class) for actor in self.actors)
        self.roles = [self.environment, *self.actors]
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


class Participant:
    __slots__ = (
        "asked", "asked_at", "bound", "expected_by", "history", "lost", "name", "offer", "outlet", "role",
        "seen_entries", "send", "sequence", "slot", "timeout",
    )  # fmt: skip

    offer: AnnouncedImplementation
    timeout: float

    def __init__(self, role: Role, now: float) -> None:
        self.role = role
        self.name = role.name
        self.bound = False
        self.outlet = NULL_OUTLET
        self.send: Callable[[Event, int], None] = NULL_OUTLET.send  # saves a lookup in every tick
        self.slot = 0
        self.asked = False
        self.asked_at = now
        """When its clock started. Infinite while the Turn or Actions that asks it waits for a commit."""
        self.expected_by = now + role.connection_timeout
        self.lost = ""  # why, while the trial waits for it to come back
        self.seen_entries = 0  # how long the record was when it was lost
        self.history: History | None = None
        self.sequence = 0  # of the last message or feedback from it

    @property
    def params(self) -> pb.ParticipantParams:
        return self.role.params

    @property
    def deadline(self) -> float:
        is_working = self.asked or (self.history and self.history.steps_to_verify)
        return max(self.asked_at + self.timeout, self.restored_by) if self.bound and is_working else math.inf

    @property
    def restored_by(self) -> float:
        return self.history.until if self.history else 0.0


class SeatState(Participant):
    __slots__ = (
        "absent",
        "action",
        "aids",
        "answers",
        "attempt",
        "bit",
        "dropped",
        "finished",
        "gives_feedback",
        "graded_tick",
        "index",
        "info",
        "invalid_in_a_row",
        "lost_at_tick",
        "messages_sent",
        "messages_tick",
        "observation",
        "own_seconds",
        "paused_seconds",
        "plays",
        "present",
        "rejection",
        "remembers",
        "reward",
        "seconds",
        "terminated",
        "told_of_end",
        "total_reward",
        "truncated",
        "uses",
        "waited",
        "waiting_since",
        "waiting_until",
    )  # fmt: skip

    def __init__(self, index: int, role: Role, info: pb.ActorInfo, now: float) -> None:
        Participant.__init__(self, role, now)
        self.index = index
        self.bit = 1 << index
        self.info = info
        self.plays = True
        self.gives_feedback = False
        self.remembers = False  # something that a successor would not have
        self.graded_tick = -1
        self.lost_at_tick = -1  # the last at which it was lost while it was asked
        self.messages_tick = 0
        self.messages_sent = 0  # in that tick
        self.uses = 0
        self.present = False  # it has been sent its Join, and has not been released
        self.told_of_end = self.finished = self.dropped = False
        self.terminated = self.truncated = False  # as the environment said of this seat alone
        self.absent = False  # it was dropped while still in the game
        self.action: bytes | None = None
        self.observation = self.aids = b""
        self.rejection = ""
        self.attempt = self.invalid_in_a_row = self.answers = 0
        self.reward = self.total_reward = self.seconds = 0.0
        self.own_seconds = 0.0
        self.paused_seconds = 0.0
        self.waiting_since: float | None = None
        self.waiting_until = self.waited = 0.0

    @property
    def deadline(self) -> float:
        is_paused = self.asked and self.bound and self.waiting_since is not None
        return self.waiting_until if is_paused else super().deadline

    @property
    def is_needed(self) -> bool:
        return not (self.params.optional or self.finished)
