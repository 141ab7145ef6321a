"""The events that every trial has, as they are passed around inside a process.

Each class can say all that its frame in service.proto does, and is many times cheaper to make. That file explains the
fields. Rarer events stay protobuf frames.

A set of seats is an integer with a bit for each seat. A list of values that goes with a set is in seat order.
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
Lengths = tuple[tuple[str, int], ...]  # the lengths of lists that depend on a config, by their fields' full names


def read_uses(uses: pb.Uses) -> int:
    """Returns what a seat uses as a set of bits. Field number n is bit n - 1."""
    return sum(1 << (descriptor.number - 1) for descriptor, _ in uses.ListFields())


@functools.cache
def write_uses(uses: int) -> pb.Uses:
    """Returns a set of bits as a `pb.Uses`. The message is shared between callers: copy it, and do not change it."""
    names = [descriptor.name for descriptor in pb.Uses.DESCRIPTOR.fields if (uses >> (descriptor.number - 1)) & 1]
    return pb.Uses(**dict.fromkeys(names, True))


class _Members(dict[int, tuple[int, ...]]):
    """Maps a set of seats to the numbers of its seats, and works each answer out on first use."""

    def __missing__(self, seats: int) -> tuple[int, ...]:
        if len(self) > 4096:
            self.clear()
        indices = tuple(index for index, digit in enumerate(reversed(bin(seats))) if digit == "1")
        self[seats] = indices
        return indices


members = _Members().__getitem__
"""Returns the seats in a set. It is called several times a tick, and a dictionary is quicker than lru_cache."""


@dataclass(frozen=True, slots=True)
class SeatName:
    """Names one seat of a trial, as `Trial.actors` and `Seat.actors` list them.

    Attributes:
        name: the seat's name, such as `x`, which no other participant of the trial has.
        actor_class: the name of the seat's actor class, which fixes its observation and action spaces.
    """

    name: str
    actor_class: str


@dataclass(slots=True)
class Start:
    """Tells a service to make an environment for a trial. The answer is the `Step` of tick 0."""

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
    max_steps: int = 0


@dataclass(slots=True)
class Join:
    """Tells a service to make an actor for a seat. It needs no answer."""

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
    sandbox: str | None = None


@dataclass(slots=True)
class StepExtra:
    """The parts that most steps do not have. `finished`, `terminations` and `truncations` are sets of seats."""

    done: bool = False
    truncated: bool = False
    rules: str = ""
    finished: int = 0
    rejections: dict[int, str] = field(default_factory=dict)
    outcomes: dict[int, pb.Outcome] = field(default_factory=dict)
    original: pb.Step | None = None
    """The step's frame, if sets of seats cannot express it: its views are out of order, repeated or out of range."""
    terminations: int = 0
    truncations: int = 0
    random_state: bytes = b""
    teams: dict[int, str] = field(default_factory=dict)
    roles: dict[int, str] = field(default_factory=dict)
    failure: pb.ScoredFailure | None = None
    sandbox: str | None = None

    @property
    def viewed(self) -> int:
        """The set of the seats that these parts say something about."""
        seats = self.finished | self.terminations | self.truncations
        for seat in (*self.rejections, *self.outcomes, *self.teams, *self.roles):
            seats |= 1 << seat
        return seats


@dataclass(slots=True)
class Step:
    """An environment's answer to `Start` or `Actions`.

    `observed`, `asked` and `rewarded` are sets of seats. `observations` has a value for each observed seat, and
    `rewards` for each rewarded seat.
    """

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
    """The seconds for which its service says that it worked on this step, or 0."""


@dataclass(slots=True)
class TurnExtra:
    """The parts that most turns do not have."""

    rejection: str = ""
    attempt: int = 0
    finished: bool = False
    terminated: bool = False
    truncated: bool = False


@dataclass(slots=True)
class Turn:
    """Shows a seat its observation. With `act`, it also asks for an `Action`."""

    slot: int
    tick: int
    observation: bytes
    reward: float
    act: bool
    aids: bytes = b""
    extra: TurnExtra | None = None


@dataclass(slots=True)
class Action:
    """An actor's answer to a `Turn`."""

    slot: int
    tick: int
    payload: bytes
    note: str = ""
    extra: pb.Action | None = None
    """The attempt, the usage and the unreadable text, if the answer has any of them."""
    seat: int = 0
    """The seat that answered. The trial fills this in for its record."""
    seconds: float = 0.0
    """The time that the answer took. The trial fills this in for its record.

    A service in the orchestrator's process gives a lower bound here, since its code can stop the orchestrator's clock.
    """
    paused_seconds: float = 0.0
    """A lower bound of the time for which the turn was paused, from such a service. It is not recorded."""
    own_seconds: float = field(default=0.0, compare=False)
    """The seconds for which its service says that it worked on this answer, or 0."""


@dataclass(slots=True)
class Actions:
    """Gives an environment the actions of one tick, with a payload for each seat in the set `seats`."""

    slot: int
    tick: int
    seats: int
    payloads: Sequence[bytes]


@dataclass(slots=True)
class Ending:
    """Tells a participant that the trial is over. With `linger`, a judge may still give feedback, and then answers."""

    slot: int
    end: pb.End
    tick: int
    reward: float = 0.0
    total_reward: float = 0.0
    outcome: pb.Outcome = pb.OUTCOME_UNSPECIFIED
    linger: bool = False


Event = Start | Join | Step | Turn | Action | Actions | Ending | pb.Frame
Entry = Step | Action | pb.Entry
"""One item of a trial's record."""


def wants_answer(event: Event) -> bool:
    """Returns whether the trial waits for an answer to this event."""
    if type(event) is Turn:
        return event.act
    if type(event) is Ending:
        return event.linger
    return type(event) in (Start, Actions)
