"""What an actor's author implements and is given."""

import random
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol, TypeVar

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.core import events
from trialyard.core.events import IMAGE, LEGAL_ACTIONS, TEXT, SeatName
from trialyard.core.seeds import TurnRandom, sampling_seed
from trialyard.errors import ContractError, Error, MalformedTurnError
from trialyard.service.encoding import unpack_legal_actions
from trialyard.spec.spaces.data import read_data, read_dictionary
from trialyard.spec.spaces.json_space import TextSpace
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import Spec
from trialyard.values import End, Feedback, Message, Outcome
from trialyard.weights import Weights


class Forfeit(Error):  # noqa: N818
    """Raised by an actor that gives up."""


class Unavailable(Error):  # noqa: N818
    """Raised for an outage behind an actor or environment. Nobody loses, and an evaluation takes the game up again.

    `permanent` says that waiting will not mend it, which also stops a run of many trials. `cause` names
    something in this game alone, such as "content_filter": the game is then over, and is no success.
    """

    def __init__(self, detail: str = "", *, permanent: bool = False, cause: str = "") -> None:
        super().__init__(detail)
        self.permanent = permanent
        self.cause = cause


class UndeclaredAid(Unavailable):
    """An actor has read an aid that its `uses` leaves out."""


@dataclass(frozen=True, slots=True)
class Reply:
    """An action with a note, which is any JSON value: recorded, and shown to no participant."""

    action: Any
    _: KW_ONLY
    note: Any = None
    usage: Mapping[str, float] | None = None
    """What the answer cost, such as tokens. Summed in the trial's result."""


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An attempt that gave no action. It is recorded, and the actor is asked again with `reason` as its rejection."""

    text: str
    _: KW_ONLY
    reason: str = ""
    note: Any = None
    usage: Mapping[str, float] | None = None


class _Sender(Protocol):
    over: bool

    def send(self, content: object, to: str) -> None: ...
    def give_feedback(self, feedback: pb.Feedback) -> None: ...
    def add_note(self, note: Any, usage: Mapping[str, float] | None) -> None: ...
    def wait(self, tick: int, seconds: float, *, since: float = 0, at_once: bool = False) -> None: ...
    def leave(self, why: Forfeit) -> None: ...


@dataclass(eq=False, slots=True)
class Seat:
    """An actor's place in one trial."""

    trial_id: str
    name: str
    actor_class: str
    config: Any
    rules: str
    actors: tuple[SeatName, ...]
    environment_name: str
    spec: Spec
    observation_space: Space
    action_space: Space | None
    state: Any
    """The actor's own. It starts as an empty dictionary."""
    shared: dict[Any, Any]
    """One dictionary for all the seats that this implementation has in this service."""
    max_rejections: int
    """Invalid moves in a row after which it forfeits. 0: no limit."""
    rollout: int | None
    """Which of several plays of one seed this trial is, from 0."""
    _seed: int
    _uses: int
    """The aids that it is given."""
    _sender: _Sender
    _options: Mapping[str, Any]
    _has_unread_options: bool
    weights: Weights | None = None
    """The version that the seat named."""

    @property
    def options(self) -> Mapping[str, Any]:
        """The seat's own, over those that its class was made with."""
        self._has_unread_options = False
        return self._options

    @property
    def is_over(self) -> bool:
        """Returns whether its trial has ended, or has gone on without it."""
        return self._sender.over

    def send(self, content: object, to: str) -> None:
        """Sends a string or one of the spec's messages to a name, `CLASS.*` or `*`."""
        self._sender.send(content, to)

    def give_feedback(
        self, to: str, value: float, *, confidence: float = 1.0, tick: int | None = None, comment: str = ""
    ) -> None:
        """Grades a name, `CLASS.*` or `*`. `tick` defaults to the one that this actor last saw."""
        if tick is not None and tick < 0:
            raise ContractError(f"feedback cannot be for tick {tick}")
        self._sender.give_feedback(pb.Feedback(to=to, value=value, confidence=confidence, tick=tick, comment=comment))

    def add_note(self, note: Any, *, usage: Mapping[str, float] | None = None) -> None:
        """Records what a `Reply` would, where there is none: for a judge, or a turn that is about to fail."""
        self._sender.add_note(note, usage)


def decode_observation(seat: Seat, event: events.Turn) -> Any:
    try:
        return seat.observation_space.decode(event.observation)
    except (DecodeError, ContractError):
        raise MalformedTurnError(f"the observation is not a {seat.observation_space.name}") from None


_UNREAD: Any = object()
_Value = TypeVar("_Value")


class Turn:
    """One observation, and all that comes with it."""

    __slots__ = ("_event", "_legal_actions", "_rng", "observation", "reward", "seat", "tick")

    def __init__(self, seat: Seat, event: events.Turn) -> None:
        self.seat = seat
        self.tick = event.tick
        self.observation: Any = decode_observation(seat, event)
        self.reward = event.reward
        """The sum of this seat's rewards since it was last asked to act."""
        self._event = event
        self._rng: random.Random | None = None
        self._legal_actions: list[Any] | None = _UNREAD

    @property
    def rejection(self) -> str | None:
        """Why its last action or attempt was invalid."""
        return self._event.extra.rejection or None if self._event.extra else None

    @property
    def finished(self) -> bool:
        """The seat has left the game, and will not be asked again."""
        return self._event.extra.finished if self._event.extra else False

    @property
    def rng(self) -> random.Random:
        if self._rng is None:
            self._rng = TurnRandom(self.seat._seed, self.tick, attempt_of(self) if self._event.extra else 0)
        return self._rng

    @property
    def sampling_seed(self) -> int:
        """For a policy's own sampling. Unlike `rng`, it differs between the rollouts of one seed."""
        return sampling_seed(self.seat._seed, self.seat.rollout or 0, self.tick, attempt_of(self))

    @property
    def legal_actions(self) -> list[Any] | None:
        """None if the environment does not list them, or the seat is not asked to act."""
        if self._legal_actions is _UNREAD:
            space = self.seat.action_space
            if not (space and self._event.act) or (payloads := unpack_legal_actions(self._with(LEGAL_ACTIONS))) is None:
                return None
            try:
                self._legal_actions = list(map(space.decode, payloads))
            except (DecodeError, ContractError):
                raise MalformedTurnError(f"a legal action is not a {space.name}") from None
        return self._legal_actions

    @property
    def action_mask(self) -> Any:
        """For a MultiDiscrete or MultiBinary action space whose game gives one: a flat array of bools. Else None."""
        if not (self.seat.action_space and self._event.act):
            return None
        return _read(read_data, pb.Aids.FromString(self._with(LEGAL_ACTIONS)).action_mask)

    @property
    def info(self) -> dict[str, Any]:
        """What the environment gave this seat beside its observation."""
        return _read(read_dictionary, pb.Aids.FromString(self._event.aids).info) if self._event.aids else {}

    @property
    def text(self) -> str | None:
        """None if the environment has no text view, and the observation is no text either."""
        aids = pb.Aids.FromString(self._with(TEXT))
        if aids.HasField("text"):
            return aids.text
        return self.observation if isinstance(self.seat.observation_space, TextSpace) else None

    @property
    def image(self) -> bytes | None:
        """A PNG file. None if the environment draws none."""
        aids = pb.Aids.FromString(self._with(IMAGE))
        return aids.image if aids.HasField("image") else None

    @contextmanager
    def pause_clock(self, at_most: float, *, since: float = 0) -> Iterator[None]:
        """For time that is not the actor's, such as queueing for a provider. Any longer is an outage.

        `since` counts the pause from that many seconds ago.
        """
        self.seat._sender.wait(self.tick, at_most, since=since, at_once=True)
        try:
            yield
        finally:
            self.seat._sender.wait(self.tick, 0, at_once=True)

    def _with(self, aid: int) -> bytes:
        """Returns its serialised aids. Raises Unavailable, which stops the run, if the actor does not use this one."""
        if not self.seat._uses & aid:
            name = next(name for name, bit in events.AIDS.items() if bit == aid)
            needed = ", ".join(f'"{name}"' for name, bit in events.AIDS.items() if bit & (self.seat._uses | aid))
            line = f"uses = {{{needed}}}"
            raise UndeclaredAid(
                f"it reads turn.{name}, which it has not declared: give its class `{line}`", permanent=True
            )
        return self._event.aids


def _read(read: Callable[[pb.Data], _Value], wire: pb.Data) -> _Value:
    try:
        return read(wire)
    except ContractError as error:
        raise MalformedTurnError(f"the turn's info or mask cannot be read: {error}") from None


def leave(seat: Seat, why: Forfeit) -> None:
    """Forfeits, from any thread, whether or not it is the seat's turn."""
    seat._sender.leave(why)


def has_unread_options(seat: Seat) -> bool:
    return seat._has_unread_options


def event_of(turn: Turn) -> events.Turn:
    return turn._event


def aids_of(turn: Turn) -> bytes:
    """A serialised pb.Aids."""
    return turn._event.aids


def attempt_of(turn: Turn) -> int:
    return turn._event.extra.attempt if turn._event.extra else 0


@dataclass(frozen=True, slots=True)
class Ending:
    """How the trial ended for one seat."""

    seat: Seat
    end: End
    tick: int
    observation: Any
    """The last one that the seat was given, if any."""
    reward: float
    """Since it was last asked to act."""
    total_reward: float
    outcome: Outcome | None


@dataclass(slots=True)
class PastTurn:
    """A turn that an earlier instance had. `action` is None if it was not asked, or gave none."""

    turn: Turn
    action: Any = None
    note: Any = None


class _Hooks:
    uses: Collection[str] | None = None
    """Which of legal_actions, text and image it reads from a turn. None: legal actions and text."""
    response_timeout: float | None = None
    """Seconds for a turn; 0 is no limit. None: 60."""
    errors_are_outages: bool = False
    """For an actor that only relays another's moves: an exception in any of its methods is then never a loss."""

    def load_weights(self, weights: Weights) -> Any:
        """Makes `seat.weights.model` out of `weights.data`, once for all the seats that have this version.

        A plain `def` is run on a thread of its own.
        """
        return None

    def on_start(self, seat: Seat) -> Awaitable[None] | None:
        return None

    def restore(self, history: Sequence[PastTurn | Message | Feedback]) -> Awaitable[None] | None:
        """After `on_start`, in an instance that replaces a lost one: all that happened to the seat, in order."""
        return None

    def on_observation(self, turn: Turn) -> Awaitable[None] | None:
        """An observation that asks for no action."""
        return None

    def on_message(self, message: Message) -> Awaitable[None] | None:
        return None

    def on_feedback(self, feedback: Feedback) -> Awaitable[None] | None:
        return None

    def on_end(self, ending: Ending) -> Awaitable[None] | None:
        return None

    def close(self) -> Awaitable[None] | None:
        """Called last, whatever happened."""
        return None


def overrides(actor: object, hook: str) -> bool:
    """What only a hook would be given is not made for an actor that lacks it. `actor` may be a class."""
    method = getattr(actor, hook)
    return getattr(method, "__func__", method) is not getattr(_Hooks, hook)


class ExternalActor(_Hooks):
    """For seats that a program drives from outside: `act` only takes note, and the answer comes when it comes."""

    wants_shown = True
    wants_past_views = True
    """Whether a fork's inherited ticks must be drawn for it."""

    def act(self, turn: Turn, answer: Callable[[Any], None]) -> None:
        """`answer` may be called from any thread, also with a `Forfeit`."""
        raise NotImplementedError

    def on_shown(self, seat: Seat) -> None:
        """Every turn of the present tick has been handed over, for all seats."""


class Actor(_Hooks):
    """A player or observer. There is one instance for each seat in a trial, and any method may be `async def`."""

    seat: Seat

    def act(self, turn: Turn) -> Any:
        """Returns an action, a `Reply` or an `Unreadable`."""
        raise NotImplementedError(f"{type(self).__name__} needs an act method")


class BatchActor(_Hooks):
    """One instance for a whole service. Keep what belongs to a seat in `turn.seat.state`."""

    def act(self, turns: Sequence[Turn]) -> Any:
        """Returns one answer for each of the waiting turns, in order. Their seats all have the same weights."""
        raise NotImplementedError(f"{type(self).__name__} needs an act method")
