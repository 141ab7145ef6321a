"""What an environment's author implements and is given."""

import random
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

from trialyard.core.events import SeatName
from trialyard.spec.spec import Spec
from trialyard.values import Message

NOTHING: Mapping[str, Any] = MappingProxyType({})


class Step:
    """The state of the game after a reset or a step. Every mapping is by actor name."""

    __slots__ = (
        "done", "finished", "info", "infos", "observations", "outcomes", "rejected", "rewards", "roles", "teams",
        "terminations", "to_act", "truncated", "truncations",
    )  # fmt: skip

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
        return f"Step({', '.join(f'{name}={getattr(self, name)!r}' for name in self.__slots__ if getattr(self, name))})"


@dataclass(slots=True)
class SeatDetails:
    """Stands in `Step.infos` for a seat that is told more than an info. The fields are those of pb.Aids."""

    info: Any
    order: int = 0
    not_joined: Sequence[str] = ()


@dataclass(slots=True)
class ActionMask:
    """What `legal_actions` returns for an action space of several choices, whose combinations are too many to list."""

    flags: Any


@dataclass
class Trial:
    """The trial that an environment instance serves."""

    id: str
    actors: tuple[SeatName, ...]
    config: Any
    trial_config: Any
    seed: int
    spec: Spec
    uses: frozenset[str]
    """Which of legal_actions, text and image some seat uses."""
    _send: Callable[[object, str], None]
    options: dict[str, Any] | None = None
    """What a training loop gave to its `reset`."""

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(self.seed)

    def send(self, content: object, to: str) -> None:
        """Sends a string or one of the spec's messages to a name, `CLASS.*` or `*`."""
        self._send(content, to)


class ServedTrial(Trial):
    """Notes whether the game has read its seed, and so may have a generator that a fork cannot seed anew."""

    _is_seed_read = False

    @property
    def seed(self) -> int:
        self._is_seed_read = True
        return self._seed

    @seed.setter
    def seed(self, seed: int) -> None:
        self._seed = seed

    @cached_property
    def rng(self) -> random.Random:
        return random.Random(self._seed)

    def reseed(self, seed: int) -> bool:
        """Returns whether that is known to reach all of the game's chance."""
        self.rng.seed(seed)
        return not self._is_seed_read


class Environment:
    """A game. There is one instance for each trial, and any method may be `async def`."""

    competitive: bool = False
    """Outcomes follow the returns, and in a game of two one player's fault is the other's win."""
    cooperative: bool = False
    """All its players win and lose together. An evaluation then plays no games to find that out."""
    deals_teams: bool | None = None
    """Whether its steps name teams. None: an evaluation of three seats or more starts a game to see."""
    replayable: bool = True
    """False if its steps have effects beyond the trial. It is then never probed, replayed, forked or continued."""
    forfeit_reward: float | None = None
    """What a seat and its teammates earn when it forfeits, crashes or runs out of time: no more than any loss does."""
    win_reward: float | None = None
    """What the other side of two then earns. None: as much above 0 as `forfeit_reward` is below."""
    max_rejections: int | None = None
    """Invalid moves in a row after which a seat forfeits; 0 is no limit. None: 3."""
    response_timeout: float | None = None
    """Seconds for a step; 0 is no limit. None: 60."""

    def reset(self, trial: Trial) -> Step | Awaitable[Step]:
        raise NotImplementedError(f"{type(self).__name__} needs a reset method")

    def step(self, actions: dict[str, Any]) -> Step | Awaitable[Step]:
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def rules(self) -> str | Awaitable[str]:
        """The rules in words. Called once, after `reset`."""
        return ""

    def text(self, name: str) -> str | Awaitable[str | None] | None:
        """What this actor sees, in words."""
        return None

    def image(self, name: str) -> bytes | Awaitable[bytes | None] | None:
        """What this actor sees, as a PNG file."""
        return None

    def legal_actions(self, name: str) -> Iterable[Any] | Awaitable[Iterable[Any] | None] | None:
        """None if they cannot be listed."""
        return None

    def reseed(self, seed: int) -> bool | Awaitable[bool | None] | None:
        """For a fork with a new seed: seeds any generator of the game's own. Returns False if that cannot be done."""
        return None

    def on_message(self, message: Message) -> Awaitable[None] | None:
        return None

    def close(self) -> Awaitable[None] | None:
        """Called last, however the trial ended."""
        return None
