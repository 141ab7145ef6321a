"""What a trial knows about its environment and each of its seats."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from trialyard import pb
from trialyard.core.rows import Row
from trialyard.core.stalls import Stalls

DEFAULT_RESPONSE_TIMEOUT = 60.0
OPEN_SEAT_TIMEOUT = 600.0
OPEN_SEAT = "client"


class Outlet(Protocol):
    """Where a trial writes the frames for one service."""

    stalls: Stalls
    row: Callable[[Row, int], None] | None
    """Takes a row and the size of its payload, if the service reads rows."""

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        """A new frame to fill in. `size` is about how many bytes of payload it will hold."""


class _Nowhere:
    stalls = Stalls()
    row: Callable[[Row, int], None] | None = None

    def frame(self, slot: int, size: int = 0) -> pb.Frame:
        return pb.Frame()


NOWHERE: Outlet = _Nowhere()


@dataclass(frozen=True)
class Offer:
    """An implementation that a service announced."""

    announced: pb.Implementation
    spec_id: str
    same_observation: Callable[[str, bytes, bytes], bool] = lambda actor_class, one, other: one == other
    """Whether two payloads mean the same, which the core cannot tell."""
    gives_feedback: bool = False
    """It may, whatever its actor class says."""
    takes_grades: bool = True


class Witness(Protocol):
    """Follows one trial as it happens, where others read the store."""

    def on_entry(self, entry: pb.Entry) -> None:
        """Called before the entry takes effect."""

    def on_end(self) -> None: ...


def limit(seconds: float) -> float:
    """An explicit 0 is no limit."""
    return seconds or math.inf


class Participant:
    __slots__ = (
        "asked",
        "asked_at",
        "bound",
        "expected",
        "expected_by",
        "lost",
        "name",
        "offer",
        "outlet",
        "params",
        "repeats",
        "row",
        "seen_entries",
        "slot",
        "timeout",
    )

    outlet: Outlet
    slot: int
    offer: Offer
    timeout: float

    def __init__(self, params: pb.ParticipantParams, now: float) -> None:
        self.params = params
        self.name = params.name
        self.bound = False
        self.row: Callable[[Row, int], None] | None = None
        self.lost = ""  # why, while the trial waits for it to come back
        self.expected: deque[pb.Step] | None = None  # what a rebuilt environment has yet to give again
        self.seen_entries = 0  # how long the record was when it was lost
        self.repeats: Sequence[pb.Frame] = ()
        self.asked = False
        self.asked_at = now
        if params.HasField("initial_connection_timeout"):
            self.expected_by = now + limit(params.initial_connection_timeout)
        else:
            # Others get one try, which the orchestrator bounds, and whose failure it reports.
            self.expected_by = now + OPEN_SEAT_TIMEOUT if params.endpoint == OPEN_SEAT else math.inf

    def bind(self, outlet: Outlet, slot: int, offer: Offer) -> None:
        self.outlet, self.slot, self.offer, self.bound = outlet, slot, offer, True
        self.row = outlet.row
        if self.params.HasField("response_timeout"):
            self.timeout = limit(self.params.response_timeout)
        elif offer.announced.HasField("response_timeout"):
            self.timeout = limit(offer.announced.response_timeout)
        else:
            self.timeout = DEFAULT_RESPONSE_TIMEOUT

    def suspend(self, why: str, until: float) -> None:
        self.outlet, self.slot, self.bound, self.lost, self.expected_by = NOWHERE, 0, False, why, until
        self.row = None

    @property
    def deadline(self) -> float:
        return self.asked_at + self.timeout if self.bound and (self.asked or self.expected) else math.inf


class Seat(Participant):
    __slots__ = (
        "absent", "action", "aids", "answers", "attempt", "bit", "finished", "gives_feedback", "graded_tick", "index",
        "info", "observation", "plays", "present", "rejection", "reward", "seconds", "streak", "told_of_end",
        "total_reward", "uses_aids", "waited", "waiting_since", "waiting_until",
    )  # fmt: skip

    def __init__(self, index: int, params: pb.ParticipantParams, info: pb.ActorInfo, now: float) -> None:
        super().__init__(params, now)
        self.index = index
        self.bit = 1 << index
        self.info = info
        self.plays = True
        self.gives_feedback = False
        self.graded_tick = -1
        self.uses_aids = False
        self.present = False  # it has been sent its Join, and has not been let go
        self.told_of_end = False
        self.finished = False
        self.absent = False  # it was dropped while still in the game
        self.action: bytes | None = None
        self.observation: bytes | None = None
        self.aids = b""
        self.reward = 0.0
        self.rejection = ""
        self.attempt = 0
        self.streak = 0  # invalid moves in a row
        self.waiting_since: float | None = None
        self.waiting_until = 0.0
        self.waited = 0.0
        # These change every tick, where a message's fields would be slow.
        self.total_reward = 0.0
        self.answers = 0
        self.seconds = 0.0

    def suspend(self, why: str, until: float) -> None:
        super().suspend(why, until)
        self.info.open = self.params.endpoint == OPEN_SEAT and not self.dropped

    @property
    def deadline(self) -> float:
        if not (self.asked and self.bound):
            return math.inf
        return self.asked_at + self.timeout if self.waiting_since is None else self.waiting_until

    @property
    def dropped(self) -> bool:
        return self.info.HasField("dropped")

    @property
    def is_needed(self) -> bool:
        return not (self.params.optional or self.finished)
