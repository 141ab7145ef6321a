"""The events that every trial has, as they are passed around inside a process.

Each can say all that its frame in service.proto does, and is many times cheaper to make. Rarer events stay protobuf
frames. A set of seats is an integer with a bit for each seat, and its values come in seat order.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from trialyard import pb

# What a seat uses is also a set of bits, one for each field of pb.Uses.
LEGAL_ACTIONS = 1
TEXT = 2
IMAGE = 4
SHOWN = 8
ONLY_WHEN_ASKED = 16
NO_PAST_VIEWS = 64
AIDS = {"legal_actions": LEGAL_ACTIONS, "text": TEXT, "image": IMAGE}
VIEWS = TEXT | IMAGE
ALL_AIDS = LEGAL_ACTIONS | VIEWS
Lengths = tuple[tuple[str, int], ...]  # of lists, by their fields' full names


def read_uses(uses: pb.Uses) -> int:
    return sum(1 << described.number - 1 for described, _ in uses.ListFields())


@functools.cache
def write_uses(uses: int) -> pb.Uses:
    """Shared: copy it, and do not change it."""
    return pb.Uses(**{one.name: True for one in pb.Uses.DESCRIPTOR.fields if uses >> one.number - 1 & 1})


class _Members(dict[int, tuple[int, ...]]):
    def __missing__(self, seats: int) -> tuple[int, ...]:
        if len(self) > 4096:
            self.clear()
        self[seats] = found = tuple(index for index, digit in enumerate(reversed(bin(seats))) if digit == "1")
        return found


members = _Members().__getitem__
"""The seats in a set. It is called several times a tick, and a dictionary is quicker than lru_cache."""


@dataclass(frozen=True, slots=True)
class SeatName:
    name: str
    actor_class: str


@dataclass(slots=True)
class Start:
    slot: int
    trial_id: str
    implementation: str
    name: str
    seats: tuple[SeatName, ...]
    uses: Sequence[int]
    config: bytes
    trial_config: bytes
    seed: int
    reset: pb.Reset | None = None
    past_ticks: int = 0


@dataclass(slots=True)
class Join:
    slot: int
    trial_id: str
    implementation: str
    seat: int
    seats: tuple[SeatName, ...]
    environment_name: str
    spec_id: str
    config: bytes
    seed: int
    rules: str
    max_rejections: int
    lengths: Lengths = ()
    recoverable: bool = False
    restoring: bool = False
    rollout: int | None = None
    weights: pb.WeightsVersion | None = None
    options: str = ""
    cost_limit: pb.CostLimit | None = None


@dataclass(slots=True)
class StepExtra:
    """What most steps do not have."""

    done: bool = False
    truncated: bool = False
    rules: str = ""
    finished: int = 0
    rejections: dict[int, str] = field(default_factory=dict)
    outcomes: dict[int, pb.Outcome] = field(default_factory=dict)
    original: pb.Step | None = None
    """The frame, if sets of seats cannot express it: its views are out of order, repeated or out of range."""
    terminations: int = 0
    truncations: int = 0
    random_state: bytes = b""
    teams: dict[int, str] = field(default_factory=dict)
    roles: dict[int, str] = field(default_factory=dict)

    @property
    def viewed(self) -> int:
        """The seats that it says something about."""
        seats = self.finished | self.terminations | self.truncations
        for seat in (*self.rejections, *self.outcomes, *self.teams, *self.roles):
            seats |= 1 << seat
        return seats


@dataclass(slots=True)
class Step:
    slot: int
    tick: int
    observed: int
    asked: int
    rewarded: int
    observations: Sequence[bytes]
    rewards: Sequence[float]
    aids: Sequence[bytes] = ()
    """A serialised pb.Aids for each seat that is observed or asked, or nothing if none has any."""
    info: str = ""
    extra: StepExtra | None = None
    own_seconds: float = field(default=0.0, compare=False)
    """How long its service says that it worked on this, or 0."""


@dataclass(slots=True)
class TurnExtra:
    rejection: str = ""
    attempt: int = 0
    finished: bool = False
    terminated: bool = False
    truncated: bool = False


@dataclass(slots=True)
class Turn:
    slot: int
    tick: int
    observation: bytes
    reward: float
    act: bool
    aids: bytes = b""
    extra: TurnExtra | None = None


@dataclass(slots=True)
class Action:
    slot: int
    tick: int
    payload: bytes
    note: str = ""
    extra: pb.Action | None = None
    """Holds the attempt, the usage and what was unreadable."""
    seat: int = 0
    seconds: float = 0.0
    """The trial fills these two in for its record. A service in the orchestrator's process gives a lower bound
    of the seconds, since its code can stop the orchestrator's clock."""
    paused_seconds: float = 0.0
    """From such a service, likewise. It is not recorded."""
    own_seconds: float = field(default=0.0, compare=False)
    """How long its service says that it worked on this, or 0."""


@dataclass(slots=True)
class Actions:
    slot: int
    tick: int
    seats: int
    payloads: Sequence[bytes]


@dataclass(slots=True)
class Ending:
    slot: int
    end: pb.End
    tick: int
    reward: float = 0.0
    total_reward: float = 0.0
    outcome: pb.Outcome = pb.OUTCOME_UNSPECIFIED
    linger: bool = False


Event = Start | Join | Step | Turn | Action | Actions | Ending | pb.Frame
Entry = Step | Action | pb.Entry
"""What a trial's record is a list of."""


def wants_answer(event: Event) -> bool:
    if type(event) is Turn:
        return event.act
    return event.linger if type(event) is Ending else type(event) in (Start, Actions)
