"""The classes that an actor's author subclasses, and the objects that an actor is given and returns."""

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
from trialyard.spec.spaces.data import read_data, read_dictionary, read_vector
from trialyard.spec.spaces.json_space import TextSpace
from trialyard.spec.spaces.space import Space
from trialyard.spec.spec import Spec
from trialyard.values import End, Feedback, Message, Outcome
from trialyard.weights import Weights


class Forfeit(Error):  # noqa: N818
    """Raised by an actor that gives up, as in `raise ty.Forfeit("no way out")`. It counts as that actor's loss."""


class Unavailable(Error):  # noqa: N818
    """Raised by an actor or environment for an outage behind it, such as a model provider that is down.

    The trial ends as `unreachable`. Nobody loses, and an evaluation takes the game up again.

    Args:
        detail: What went wrong, for the result's `end.detail`.
        permanent: True if waiting will not mend it, as with a wrong key. That also stops a run of many trials.
        cause: The name of a problem that lies in this game alone, such as "content_filter". The game is then over for
            good and is no success, and reports count it under this name.
    """

    def __init__(self, detail: str = "", *, permanent: bool = False, cause: str = "") -> None:
        super().__init__(detail)
        self.permanent = permanent
        self.cause = cause


class UndeclaredAid(Unavailable):
    """Raised when an actor reads an aid that its `uses` leaves out."""


@dataclass(frozen=True, slots=True)
class Reply:
    """An action with a note or a cost, which `act` may return in place of the bare action.

    Attributes:
        action: The action to play.
        note: Any JSON value, such as a model's reasoning. It is recorded, and shown to no participant.
        usage: What the answer cost, as amounts by name, such as `{"input_tokens": 120}`. The trial's result sums them.
            Money goes under "cost".
    """

    action: Any
    _: KW_ONLY
    note: Any = None
    usage: Mapping[str, float] | None = None


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An attempt that gave no action, which `act` returns when it cannot read its model's reply, say.

    The attempt is recorded, and the actor is asked again without a step of the environment. After `seat.max_rejections`
    invalid moves in a row the seat forfeits.

    Attributes:
        text: The text that could not be read.
        reason: Why it could not be read. The next turn has this as its `rejection`.
        note: Any JSON value. It is recorded, and shown to no participant.
        usage: What the attempt cost, as in a `Reply`.
    """

    text: str
    _: KW_ONLY
    reason: str = ""
    note: Any = None
    usage: Mapping[str, float] | None = None


class _Sender(Protocol):
    """The side of an `ActorInstance` through which a `Seat` and its turns reach the orchestrator."""

    over: bool

    def send(self, content: object, to: str) -> None: ...
    def give_feedback(self, feedback: pb.Feedback) -> None: ...
    def add_note(self, note: Any, usage: Mapping[str, float] | None) -> None: ...
    def wait(self, tick: int, seconds: float, *, since: float = 0, at_once: bool = False) -> None: ...
    def leave(self, why: Forfeit) -> None: ...


@dataclass(eq=False, slots=True)
class Seat:
    """An actor's place in one trial. Trialyard makes it, and an actor finds it in `self.seat` or `turn.seat`.

    Attributes:
        trial_id: The id of the trial.
        name: The seat's name, such as "x".
        actor_class: The name of the seat's actor class, which fixes its spaces.
        config: The seat's config, or None if its actor class has no config space.
        rules: The game's rules in words. Empty if the environment gives none.
        actors: All the seats of the trial, this one too, each with its `name` and `actor_class`.
        environment_name: The name by which to send the environment a message.
        spec: The game's spec, with its message classes and spaces.
        observation_space: The space of the seat's observations.
        action_space: The space of the seat's actions, or None for an observer.
        state: A place for whatever the actor wants to keep about this seat. It starts as an empty dictionary.
        shared: One dictionary for all the seats that this implementation has in this service.
        max_rejections: The number of invalid moves in a row after which the seat forfeits. 0 is no limit.
        rollout: Which of several plays of one seed this trial is, from 0. None if the trial is not one of several.
        weights: The version of weights that the seat named, from `on_start` on. None if it named none.
    """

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
    shared: dict[Any, Any]
    max_rejections: int
    rollout: int | None
    _seed: int
    _uses: int  # the aids that the seat is given, as a set of bits
    _sender: _Sender
    _options: Mapping[str, Any]
    _has_unread_options: bool
    _sandbox: str | None  # as in `pb.Join`
    weights: Weights | None = None

    @property
    def options(self) -> Mapping[str, Any]:
        """The seat's own options, laid over the arguments that the actor's class was made with."""
        self._has_unread_options = False
        return self._options

    @property
    def is_over(self) -> bool:
        """Whether the trial has ended, or has gone on without this seat."""
        return self._sender.over

    @property
    def has_sandbox(self) -> bool:
        """Whether the game has a sandbox. An agent's own program should then be run as a `SandboxedProgram`."""
        return self._sandbox is not None

    def send(self, content: object, to: str) -> None:
        """Sends a message to other participants. It is recorded, and forwarded at once.

        Args:
            content: A string, or one of the spec's protobuf messages.
            to: The name of an actor or of the environment, `CLASS.*` for the other actors of a class, or `*` for all
                other actors.

        Raises:
            ContractError: `to` means nobody, the content cannot be sent, or the trial has ended.
        """
        self._sender.send(content, to)

    def give_feedback(
        self, to: str, value: float, *, confidence: float = 1.0, tick: int | None = None, comment: str = ""
    ) -> None:
        """Grades what other actors did at one tick.

        The seat's actor class must have `gives_feedback`. The actor may then give feedback until its `on_end` returns.

        Args:
            to: An actor's name, `CLASS.*` for the other actors of a class, or `*` for all other players.
            value: The grade, which is any finite number.
            confidence: The grade's weight when several opinions on one tick are averaged, 0 or more.
            tick: The tick to grade, which is the present one or an earlier one. By default, the tick that this actor
                last saw.
            comment: Remarks to record and deliver with the grade.

        Raises:
            ContractError: The seat may not give feedback, `to` means nobody, a number is out of range, or it is too
                late.
        """
        if tick is not None and tick < 0:
            raise ContractError(f"feedback cannot be for tick {tick}")
        self._sender.give_feedback(pb.Feedback(to=to, value=value, confidence=confidence, tick=tick, comment=comment))

    def add_note(self, note: Any, *, usage: Mapping[str, float] | None = None) -> None:
        """Records a note and a cost where no `Reply` can carry them: for a judge, or in a turn that is about to fail.

        Args:
            note: Any JSON value. It is recorded, and shown to no participant.
            usage: What the work cost, as amounts by name. The trial's result sums them.

        Raises:
            ContractError: The note is not JSON or is too large, or the trial has ended. A judge may add notes until its
                `on_end` returns.
        """
        self._sender.add_note(note, usage)


def sandbox_key_of(seat: Seat) -> str:
    """Returns the key of the sandbox whose folder a seat works in, or "". A judge or a simulated user works in none."""
    is_player = seat.action_space and not seat.spec.actor_classes[seat.actor_class].simulated
    return seat._sandbox if seat._sandbox and is_player else ""


def decode_observation(seat: Seat, event: events.Turn) -> Any:
    """Returns a turn's observation, or raises MalformedTurnError if it does not parse."""
    try:
        return seat.observation_space.decode(event.observation)
    except (DecodeError, ContractError):
        raise MalformedTurnError(f"the observation is not a {seat.observation_space.name}") from None


_UNREAD: Any = object()  # stands for legal actions that have not been decoded yet
_Value = TypeVar("_Value")


class Turn:
    """An observation, with all that comes with it. Trialyard makes it, and gives it to `act` or `on_observation`.

    A turn has legal actions and text, unless the actor's class declares other `uses`. Reading an aid that the actor was
    not given raises `Unavailable`, which stops the run and says which line to add.

    Attributes:
        observation: What the seat sees, as a value of its observation space.
        tick: The tick that the observation belongs to, from 0.
        reward: The sum of the seat's rewards since it was last asked to act.
        seat: The seat whose turn it is.
    """

    __slots__ = ("_event", "_legal_actions", "_rng", "observation", "reward", "seat", "tick")

    def __init__(self, seat: Seat, event: events.Turn) -> None:
        self.seat = seat
        self.tick = event.tick
        self.observation: Any = decode_observation(seat, event)
        self.reward = event.reward
        self._event = event
        self._rng: random.Random | None = None
        self._legal_actions: list[Any] | None = _UNREAD

    @property
    def rejection(self) -> str | None:
        """The reason why the seat's last action or attempt was invalid, or None if it was not."""
        if not self._event.extra:
            return None
        return self._event.extra.rejection or None

    @property
    def finished(self) -> bool:
        """Whether the seat has left the game, and will not be asked to act again."""
        return self._event.extra.finished if self._event.extra else False

    @property
    def rng(self) -> random.Random:
        """A random generator that follows from the seat's seed and this turn, so that a seed replays its trial."""
        if self._rng is None:
            extra = self._event.extra
            self._rng = TurnRandom(self.seat._seed, self.tick, extra.attempt if extra else 0)
        return self._rng

    @property
    def sampling_seed(self) -> int:
        """A seed below 2**31 for a policy's own sampling. Unlike `rng`, it differs between the rollouts of one seed."""
        return sampling_seed(self.seat._seed, self.seat.rollout or 0, self.tick, attempt_of(self))

    @property
    def legal_actions(self) -> list[Any] | None:
        """The actions that the seat may take. None if the environment does not list them, or asks for no action."""
        if self._legal_actions is _UNREAD:
            space = self.seat.action_space
            if not (space and self._event.act):
                return None
            payloads = unpack_legal_actions(self._aids_with(LEGAL_ACTIONS))
            if payloads is None:
                return None
            try:
                self._legal_actions = list(map(space.decode, payloads))
            except (DecodeError, ContractError):
                raise MalformedTurnError(f"a legal action is not a {space.name}") from None
        return self._legal_actions

    @property
    def action_mask(self) -> Any:
        """The legal options of a MultiDiscrete or MultiBinary action space, as a flat array of bools.

        None if the game gives no mask, or asks for no action.
        """
        if not (self.seat.action_space and self._event.act):
            return None
        aids = pb.Aids.FromString(self._aids_with(LEGAL_ACTIONS))
        return _read(read_data, aids.action_mask)

    @property
    def info(self) -> dict[str, Any]:
        """The dictionary, perhaps empty, that the environment gave this seat beside its observation in `Step.infos`."""
        if not self._event.aids:
            return {}
        return _read(read_dictionary, pb.Aids.FromString(self._event.aids).info)

    @property
    def reward_vector(self) -> Any:
        """The seat's rewards on each objective since it was last asked to act, or None unless the game gives them."""
        return _read(read_vector, pb.Aids.FromString(self._event.aids))

    @property
    def text(self) -> str | None:
        """The seat's view in words. None if the environment has no text view, and the observation is no text either."""
        aids = pb.Aids.FromString(self._aids_with(TEXT))
        if aids.HasField("text"):
            return aids.text
        return self.observation if isinstance(self.seat.observation_space, TextSpace) else None

    @property
    def image(self) -> bytes | None:
        """The seat's view as a PNG file, or None if the environment draws none. It needs "image" in `uses`."""
        aids = pb.Aids.FromString(self._aids_with(IMAGE))
        return aids.image if aids.HasField("image") else None

    @contextmanager
    def pause_clock(self, at_most: float, *, since: float = 0) -> Iterator[None]:
        """Stops the turn's clock for a `with` block, for time that is not the actor's, such as queueing for a provider.

        If the block takes longer than `at_most`, or one turn's pauses add up to an hour, the trial ends as an outage
        and nobody loses. The result shows the time as the seat's `paused_seconds`.

        Args:
            at_most: The longest that the pause may last, in seconds.
            since: Counts the pause from this many seconds ago, as when a request turns out to have failed.

        Returns:
            A context manager, which starts the clock again when its block is left.
        """
        self.seat._sender.wait(self.tick, at_most, since=since, at_once=True)
        try:
            yield
        finally:
            self.seat._sender.wait(self.tick, 0, at_once=True)

    def _aids_with(self, aid: int) -> bytes:
        """Returns the turn's serialised aids. Raises UndeclaredAid, which stops the run, unless `aid` is in use."""
        if not self.seat._uses & aid:
            name = next(name for name, bit in events.AIDS.items() if bit == aid)
            needed = ", ".join(f'"{name}"' for name, bit in events.AIDS.items() if bit & (self.seat._uses | aid))
            line = f"uses = {{{needed}}}"
            raise UndeclaredAid(
                f"it reads turn.{name}, which it has not declared: give its class `{line}`", permanent=True
            )
        return self._event.aids


def _read(read: Callable[[Any], _Value], wire: pb.Data | pb.Aids) -> _Value:
    """Decodes a turn's info, mask or vector reward, and blames the environment if that fails."""
    try:
        return read(wire)
    except ContractError as error:
        raise MalformedTurnError(f"the turn's info, mask or reward cannot be read: {error}") from None


def leave(seat: Seat, why: Forfeit) -> None:
    """Makes a seat forfeit, from any thread, whether or not it is the seat's turn."""
    seat._sender.leave(why)


def has_unread_options(seat: Seat) -> bool:
    """Returns whether the seat was given options of its own, and its actor has never read them."""
    return seat._has_unread_options


def event_of(turn: Turn) -> events.Turn:
    """Returns the event that a turn was made from."""
    return turn._event


def aids_of(turn: Turn) -> bytes:
    """Returns a turn's aids as a serialised `pb.Aids`, whatever its actor has declared."""
    return turn._event.aids


def attempt_of(turn: Turn) -> int:
    """Returns how many unreadable answers the seat has already given at this turn's tick."""
    return turn._event.extra.attempt if turn._event.extra else 0


@dataclass(frozen=True, slots=True)
class Ending:
    """The end of a trial as one seat sees it. Trialyard makes it, and gives it to `on_end`.

    Attributes:
        seat: The seat that it is for.
        end: Why the trial ended. It leaves out the detail of another participant's fault.
        tick: The tick at which the trial ended.
        observation: The last observation that the seat was given, or None if it had none.
        reward: The sum of the seat's rewards since it was last asked to act.
        total_reward: The seat's return: the sum of all its rewards.
        outcome: The seat's win, draw or loss, or None if it has no outcome.
    """

    seat: Seat
    end: End
    tick: int
    observation: Any
    reward: float
    total_reward: float
    outcome: Outcome | None


@dataclass(slots=True)
class PastTurn:
    """A turn that an earlier instance had in this seat. Trialyard makes it, for the history that `restore` is given.

    Attributes:
        turn: The turn as that instance saw it.
        action: The action that it gave. None if it was not asked to act, or gave no action.
        note: The note that came with its answer, or None.
    """

    turn: Turn
    action: Any = None
    note: Any = None


class _Hooks:
    """The settings and optional methods that all kinds of actor share. `Actor` explains the settings."""

    uses: Collection[str] | None = None
    response_timeout: float | None = None
    errors_are_outages: bool = False

    def load_weights(self, weights: Weights) -> Any:
        """Makes a model out of a version of weights, once for all the seats that have this version.

        A plain `def` is run on a thread of its own, and the seat's clock stands still meanwhile. The seats share the
        model, so it should depend on the weights alone, and no seat should change it.

        Args:
            weights: The version that a seat named. Its bytes are in `weights.data`.

        Returns:
            The model, which becomes `seat.weights.model`. By default, None.
        """
        return None

    def on_start(self, seat: Seat) -> Awaitable[None] | None:
        """Prepares for a trial, before the seat's first turn. Its time counts towards the first answer's deadline.

        Args:
            seat: The seat that the actor has been given.

        Returns:
            Nothing.
        """
        return None

    def restore(self, history: Sequence[PastTurn | Message | Feedback]) -> Awaitable[None] | None:
        """Rebuilds the actor's memory of a game that began without this instance.

        It is called after `on_start`, in an instance that replaces a lost one, or that plays a fork or a retry.
        Messages and feedback that it sends are dropped. An actor without it goes on with a blank memory.

        Args:
            history: All that has happened to the seat, in order.

        Returns:
            Nothing.
        """
        return None

    def on_observation(self, turn: Turn) -> Awaitable[None] | None:
        """Receives an observation that asks for no action, as on another player's turn.

        Args:
            turn: The observation, with all that comes with it.

        Returns:
            Nothing.
        """
        return None

    def on_message(self, message: Message) -> Awaitable[None] | None:
        """Receives a message from another actor or from the environment.

        Args:
            message: The message, with its `sender` and `content`.

        Returns:
            Nothing.
        """
        return None

    def on_feedback(self, feedback: Feedback) -> Awaitable[None] | None:
        """Receives the feedback on one of the seat's ticks. It is called again whenever that tick gets more.

        Args:
            feedback: All the opinions on that tick so far, and their mean.

        Returns:
            Nothing.
        """
        return None

    def on_end(self, ending: Ending) -> Awaitable[None] | None:
        """Receives the end of the trial. The trial's result does not wait for this method, except a judge's.

        Args:
            ending: Why the trial ended, with the seat's last observation, return and outcome.

        Returns:
            Nothing.
        """
        return None

    def close(self) -> Awaitable[None] | None:
        """Releases what the actor holds. It is called last, whatever happened.

        An `Actor` is closed after its trial, and a `BatchActor` when its service stops.

        Returns:
            Nothing.
        """
        return None


def overrides(actor: object, hook: str) -> bool:
    """Returns whether an actor, or its class, has its own version of an optional method.

    Callers use this to avoid making an argument that only the method would read.
    """
    method = getattr(actor, hook)
    return getattr(method, "__func__", method) is not getattr(_Hooks, hook)


class ExternalActor(_Hooks):
    """An actor for seats that a program drives from outside. Its `act` only notes the turn, and is answered later."""

    wants_shown = True
    """Whether `on_shown` is to be called."""
    wants_past_views = True
    """Whether it needs text and images for the ticks that a fork inherits."""

    def act(self, turn: Turn, answer: Callable[[Any], None]) -> None:
        """Notes a turn that asks for an action. `answer` may be called from any thread, also with a `Forfeit`."""
        raise NotImplementedError

    def on_shown(self, seat: Seat) -> None:
        """Receives word that every turn of the present tick has been handed over, for all seats."""


class Actor(_Hooks):
    """A player or an observer. Subclass it, and write `act`.

    There is one instance for each seat in a trial, and its methods run one at a time, in order. Any of them may be
    `async def`. A plain `def` that blocks holds up its whole service, so mark such a method with `@ty.threaded`.

    Example:
        class Guesser(ty.Actor):
            def act(self, turn):
                return turn.rng.choice(turn.legal_actions)

        params = ty.game("tictactoe").with_actors(Guesser, "minimax")

    Attributes:
        seat: The actor's place in its trial. Trialyard sets it before `on_start`.
        uses: Set on the class: which of "legal_actions", "text" and "image" the actor reads from a turn. The
            environment computes only those. The default, None, means legal actions and text.
        response_timeout: Set on the class: the seconds allowed for one turn, unless the trial says otherwise. 0 is no
            limit, and the default, None, means 60.
        errors_are_outages: Set it to True on a class that only relays another's moves. An exception in any of its
            methods is then an outage, and never a loss.
    """

    seat: Seat

    def act(self, turn: Turn) -> Any:
        """Chooses the seat's action. Any exception that is not listed here loses the game.

        An `async def act` that is still running when its turn is over is cancelled.

        Args:
            turn: The observation to act on, with the reward, the legal actions and the rest.

        Returns:
            A value of the seat's action space, a `Reply` that adds a note or a cost to one, or an `Unreadable` to be
            asked again.

        Raises:
            Forfeit: To give up.
            Unavailable: For an outage behind the actor, which is nobody's loss.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an act method")


class BatchActor(_Hooks):
    """An actor that answers the waiting turns of many trials in one call, as a neural network does best.

    There is one instance for a whole service, so keep what belongs to a seat in `turn.seat.state`. The optional methods
    are called for each seat, and their arguments say which. Any method may be `async def`.

    Attributes:
        uses: Set on the class: which of "legal_actions", "text" and "image" the actor reads from a turn. The default,
            None, means legal actions and text.
        response_timeout: Set on the class: the seconds allowed for one turn, unless the trial says otherwise. 0 is no
            limit, and the default, None, means 60.
        errors_are_outages: Set it to True on a class that only relays another's moves. An exception in any of its
            methods is then an outage, and never a loss.
    """

    def act(self, turns: Sequence[Turn]) -> Any:
        """Chooses the actions for all the turns that are waiting. An exception fails the seats of all of them.

        Args:
            turns: The waiting turns, from any number of trials. Their seats all have the same weights.

        Returns:
            One answer for each turn, in order. Each is an action, a `Reply` or an `Unreadable`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs an act method")
