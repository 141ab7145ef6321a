"""The class that an environment's author subclasses, and the objects that an environment is given and returns."""

import random
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from trialyard.core.events import SeatName
from trialyard.spec.spec import Spec
from trialyard.values import Message

NOTHING: Mapping[str, Any] = MappingProxyType({})
"""The default of a step's mappings. `StepEncoder` knows it by identity, and so skips them quickly."""


class Step:
    """The state of the game after a reset or a step, which an environment returns from both.

    Every mapping but `info` is keyed by actors' names. Each argument is kept as an attribute of the same name. Unless
    the step is `done` or `truncated`, it must ask somebody to act.

    Args:
        observations: What each actor sees, as a value of its observation space. A seat that is left out keeps its last
            observation.
        to_act: The names of the players that must act next. By default, every unfinished player that this step gives an
            observation.
        rewards: What each actor earns by this step. A seat that is left out earns nothing.
        rejected: For each player whose last action was invalid, the reason. The player reads it as `turn.rejection`,
            and forfeits after `max_rejections` in a row.
        finished: The names of the players that are out of the game before the others. They are not asked again.
        done: True if the game is over by its rules. It wins over `truncated`.
        truncated: True if the game is cut short, as by a step limit.
        outcomes: Each player's "win", "draw" or "loss". In a `competitive` game that is done, the players that are left
            out are ranked by their returns.
        info: JSON values about the whole game. They are merged into the result's `info`, and sent to no actor.
        infos: A dictionary for each seat that is observed or asked, which it reads as `turn.info`. It is recorded, and
            may hold numbers, text, bytes, lists, tuples, dictionaries and NumPy values.
        terminations: Gymnasium's `terminated` flag for single seats. Before the last step, it finishes the seat.
        truncations: Gymnasium's `truncated` flag for single seats. Before the last step, it finishes the seat.
        teams: The team that the game has dealt each player. Teammates win and lose together. It holds until a later
            step names another, and is recorded but sent to no actor.
        roles: The role that the game has dealt each player, such as "seer", which only labels the seat in reports. It
            holds and is recorded as a team is.
    """

    __slots__ = (
        "done",
        "finished",
        "info",
        "infos",
        "observations",
        "outcomes",
        "rejected",
        "rewards",
        "roles",
        "teams",
        "terminations",
        "to_act",
        "truncated",
        "truncations",
    )

    def __init__(
        self,
        observations: Mapping[str, Any] = NOTHING,
        *,
        to_act: Iterable[str] | None = None,
        rewards: Mapping[str, float] = NOTHING,
        rejected: Mapping[str, str] = NOTHING,
        finished: Iterable[str] = (),
        done: bool = False,
        truncated: bool = False,
        outcomes: Mapping[str, str] = NOTHING,
        info: Mapping[str, Any] = NOTHING,
        infos: Mapping[str, Mapping[str, Any]] = NOTHING,
        terminations: Mapping[str, bool] = NOTHING,
        truncations: Mapping[str, bool] = NOTHING,
        teams: Mapping[str, str] = NOTHING,
        roles: Mapping[str, str] = NOTHING,
    ) -> None:
        self.observations = observations
        self.to_act = to_act
        self.rewards = rewards
        self.rejected = rejected
        self.finished = finished
        self.done = done
        self.truncated = truncated
        self.outcomes = outcomes
        self.info = info
        self.infos = infos
        self.terminations = terminations
        self.truncations = truncations
        self.teams = teams
        self.roles = roles

    def __repr__(self) -> str:
        fields = [f"{name}={getattr(self, name)!r}" for name in self.__slots__ if getattr(self, name)]
        return f"Step({', '.join(fields)})"


class StepAfterFailure(Step):
    """The last step of a game that is scored as it stands, since the agent in `seat` has failed."""

    __slots__ = ("detail", "seat")

    def __init__(self, observations: Mapping[str, Any], seat: str, detail: str) -> None:
        super().__init__(observations, done=True)
        self.seat = seat
        self.detail = detail

    def __repr__(self) -> str:
        return f"StepAfterFailure({self.seat!r}, {self.detail!r})"


@dataclass(slots=True)
class SeatDetails:
    """A value of `Step.infos` for a seat that is told more than an info. The fields are those of `pb.Aids`."""

    info: Any
    order: int = 0
    not_joined: Sequence[str] = ()
    reward_vector: Any = None


@dataclass(slots=True)
class ActionMask:
    """A result of `legal_actions` for an action space of several choices, whose combinations are too many to list."""

    flags: Any


@dataclass
class Trial:
    """The trial that an environment instance serves. Trialyard makes it, and gives it to `reset`.

    Attributes:
        id: The trial's id.
        actors: The trial's seats, in order, each with its `name` and `actor_class`.
        config: The environment's config, or None if the spec has no type for one.
        trial_config: The trial's config, or None if the spec has no type for one.
        seed: The trial's seed, below 2**53. All of the game's chance should follow from it.
        spec: The game's spec, with its message classes and spaces.
        uses: The aids that at least one seat uses, among "legal_actions", "text" and "image".
        options: The options that a training loop gave to its `reset`, or None.
        max_steps: The tick at which the trial will be truncated, or 0 if it has no such limit.
    """

    id: str
    actors: tuple[SeatName, ...]
    config: Any
    trial_config: Any
    seed: int
    spec: Spec
    uses: frozenset[str]
    _send: Callable[[object, str], None]
    options: dict[str, Any] | None = None
    max_steps: int = 0

    @cached_property
    def rng(self) -> random.Random:
        """A random generator that follows from the trial's seed. Draw from it, so that the game can be replayed."""
        return random.Random(self.seed)

    def send(self, content: object, to: str) -> None:
        """Sends a message to actors. It is recorded, and forwarded at once.

        Args:
            content: A string, or one of the spec's protobuf messages.
            to: An actor's name, `CLASS.*` for the actors of a class, or `*` for all actors.

        Raises:
            ContractError: `to` means nobody, the content cannot be sent, or the trial has ended.
        """
        self._send(content, to)


class ServedTrial(Trial):
    """A `Trial` that notes whether the game has read its seed.

    A game that has may have made a generator of its own, which a fork cannot seed anew.
    """

    _is_seed_read = False
    resources: AsyncExitStack | None = None
    """What the game has opened for this trial. It is closed after the game's own `close`, even if that raises."""
    sandbox: str | None = None
    """The key of the sandbox in which seats' programs run, as in `pb.Step`."""

    @property
    def seed(self) -> int:
        self._is_seed_read = True
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(self._seed)  # not `self.seed`, which would count as the game's reading it

    def reseed(self, seed: int) -> bool:
        """Seeds `rng` anew, and returns whether that is known to reach all of the game's chance."""
        self.rng.seed(seed)
        return not self._is_seed_read


class Environment:
    """A game's rules. Subclass it, and write `reset` and `step`.

    There is one instance for each trial, and its methods run one at a time, in order. Any of them may be `async def`. A
    plain `def` that blocks holds up its whole service, so mark such a method with `@ty.threaded`.

    The types of observations and actions come from the spec in the game's trial file. A `TextGame` needs no such file.
    This game is for a spec whose one seat, "player", sees a `Hint` and answers with a `Guess`:

    Example:
        class GuessTheNumber(ty.Environment):
            def reset(self, trial):
                self.hint = trial.spec.message("game.Hint")
                self.secret = trial.rng.randint(1, 100)
                return ty.Step({"player": self.hint()})

            def step(self, actions):
                guess = actions["player"].number
                hint = self.hint(too_low=guess < self.secret)
                return ty.Step({"player": hint}, rewards={"player": -1}, done=guess == self.secret)

    Set any of the attributes on the class, to say what kind of game it is.

    Attributes:
        competitive: True if outcomes follow the returns, and in a game of two one player's fault is the other's win.
            False by default.
        cooperative: True if all players win and lose together. An evaluation then plays no games to find that out.
            False by default.
        deals_teams: Whether the game's steps name teams. With the default, None, an evaluation of three seats or more
            starts a game to see.
        replayable: False if the game's steps have effects beyond the trial, such as sending mail. The game is then
            never probed, replayed, forked or continued. True by default.
        forfeit_reward: What a seat and its teammates earn when it forfeits, crashes or runs out of time. It should be
            no more than any loss earns. With the default, None, such a fault earns nothing.
        win_reward: What the other side of two earns after such a fault. The default, None, means as far above 0 as
            `forfeit_reward` is below.
        max_rejections: The number of invalid moves in a row after which a seat forfeits. 0 is no limit, and the
            default, None, means 3.
        response_timeout: The seconds allowed for the reset and for each step. 0 is no limit, and the default, None,
            means 60.
    """

    competitive: bool = False
    cooperative: bool = False
    deals_teams: bool | None = None
    replayable: bool = True
    forfeit_reward: float | None = None
    win_reward: float | None = None
    max_rejections: int | None = None
    response_timeout: float | None = None

    def reset(self, trial: Trial) -> Step | Awaitable[Step]:
        """Begins the game.

        Args:
            trial: The trial to play, with its seats, its config and a seeded random generator.

        Returns:
            The `Step` of tick 0, with the first observations.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a reset method")

    def step(self, actions: dict[str, Any]) -> Step | Awaitable[Step]:
        """Plays the actions of one tick.

        Args:
            actions: The action of each player that the last step asked to act, by name. Each is in its action space,
                but may be illegal: turn it down with `Step(rejected=...)`. An optional actor that gave no action, and
                has no default action, is left out.

        Returns:
            The `Step` of the next tick.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def rules(self) -> str | Awaitable[str]:
        """Returns the rules in words, for people and language models. It is called once, after `reset`."""
        return ""

    def text(self, name: str) -> str | Awaitable[str | None] | None:
        """Describes what an actor sees, in words. It is called after a step, and only for seats that use text.

        Args:
            name: The actor's name.

        Returns:
            The text, which the actor reads as `turn.text`. By default None, for a game with no text view.
        """
        return None

    def image(self, name: str) -> bytes | Awaitable[bytes | None] | None:
        """Draws what an actor sees. It is called after a step, and only for seats that use images.

        Args:
            name: The actor's name.

        Returns:
            The bytes of a PNG file, which the actor reads as `turn.image`. By default None, for a game with no images.
        """
        return None

    def legal_actions(self, name: str) -> Iterable[Any] | Awaitable[Iterable[Any] | None] | None:
        """Lists the actions that a player may take. It is called only for seats that are asked to act, and use them.

        Args:
            name: The player's name.

        Returns:
            The actions, which the player reads as `turn.legal_actions`. None, the default, if they cannot be listed.
        """
        return None

    def reseed(self, seed: int) -> bool | Awaitable[bool | None] | None:
        """Seeds the game's own random generators anew, for a fork with a new seed.

        Trialyard itself reseeds `trial.rng`, and the global generators of `random` and NumPy.

        Args:
            seed: The seed that chance should follow from now on.

        Returns:
            False if the game cannot take a new seed. The fork's result then has `"kept_seed": true` in its `info`.
        """
        return None

    def on_message(self, message: Message) -> Awaitable[None] | None:
        """Receives a message that an actor has sent to the environment.

        Args:
            message: The message, with its `sender` and `content`.

        Returns:
            Nothing.
        """
        return None

    def close(self) -> Awaitable[None] | None:
        """Releases what the game holds. It is called last, however the trial ended.

        Returns:
            Nothing.
        """
        return None
