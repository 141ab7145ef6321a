"""Keeps the state of a seat in a game that is played in place."""

from typing import Any

from trialyard.core import events
from trialyard.service.actor import Seat, Turn
from trialyard.spec.spaces.arrays import Encoded


class InPlaceSeat:
    """A seat as a bridge reads it, which is as an `EpisodeSeat`. Its episode writes the attributes."""

    __slots__ = (
        "action",
        "aids",
        "decode",
        "ending",
        "index",
        "is_asked",
        "legal",
        "name",
        "over",
        "payload",
        "reward",
        "seat",
        "terminated",
        "tick",
        "truncated",
    )

    def __init__(self, seat: Seat, index: int) -> None:
        self.seat = seat
        self.index = index
        self.name = seat.name
        self.decode = seat.observation_space.decode
        self.payload: bytes | None = None
        """Its last observation."""
        self.tick = 0
        self.aids = b""
        self.legal: tuple[bytes, ...] | None = None
        self.action: bytes | None = None
        """Its answer, until that is played."""
        self.reward = 0.0
        self.is_asked = False
        self.over = False
        self.terminated = False
        self.truncated = False
        self.ending: dict[str, Any] | None = None
        """What the bridge adds to its info, once the trial has ended."""

    @property
    def observation(self) -> Any:
        """A new copy of its last observation, or None if it has had none."""
        return None if self.payload is None else self.decode(self.payload)

    @property
    def turn(self) -> Turn | None:
        """Its last turn, which only masks of several choices and renderings need."""
        if self.payload is None:
            return None
        return Turn(self.seat, events.Turn(0, self.tick, self.payload, 0.0, act=self.is_asked, aids=self.aids))

    def answer(self, answer: Encoded) -> None:
        """Keeps an action for the episode to play. It does nothing if the seat is not asked."""
        if self.is_asked:
            self.is_asked = False
            self.action = answer[0]

    def take_reward(self) -> float:
        reward = self.reward
        self.reward = 0.0
        return reward

    def status(self) -> dict[str, Any]:
        return dict(self.ending) if self.ending else {}
