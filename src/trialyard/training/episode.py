"""Lets a program play some of a trial's seats step by step, from its own thread."""

import queue
import uuid
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from trialyard.errors import Error
from trialyard.service.actor import Ending, Seat, Turn, _Driven
from trialyard.values import EndReason

inboxes: dict[str, queue.SimpleQueue[tuple[Any, ...]]] = {}
"""By trial id. A trial waits for its episode's answers, so an inbox holds about one tick."""


class _BridgeActor(_Driven):
    uses: Collection[str] = ("legal_actions",)
    response_timeout = 0  # training stops for as long as it likes

    def act(self, turn: Turn, answer: Callable[[Any], None]) -> None:
        self._post(turn.seat, turn, answer)

    def on_observation(self, turn: Turn) -> None:
        self._post(turn.seat, turn, None)

    def on_shown(self, seat: Seat) -> None:
        self._post(seat, None, None)

    def on_end(self, ending: Ending) -> None:
        self._post(ending.seat, ending, None)

    def _post(self, seat: Seat, event: Turn | Ending | None, answer: object) -> None:
        if inbox := inboxes.get(seat.trial_id):
            inbox.put((seat.name, event, answer))


class _TextBridgeActor(_BridgeActor):
    uses = ("legal_actions", "text")


class _ImageBridgeActor(_BridgeActor):
    uses = ("legal_actions", "image")


BRIDGE_ACTORS = {None: _BridgeActor, "ansi": _TextBridgeActor, "rgb_array": _ImageBridgeActor}


@dataclass
class EpisodeSeat:
    """One seat of an episode."""

    turn: Turn | None = None
    answer: Callable[[Any], None] | None = None
    """Set while the seat is asked to act."""
    reward: float = 0.0
    """Not yet taken."""
    credited: float = 0.0
    terminated: bool = False
    truncated: bool = False
    ending: Ending | None = None

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def take_reward(self) -> float:
        reward, self.reward = self.reward, 0.0
        return reward

    def info(self) -> dict[str, Any]:
        if self.ending:
            return {
                "end_reason": str(self.ending.end.reason),
                "outcome": self.ending.outcome and str(self.ending.outcome),
            }
        return {"rejection": self.turn.rejection} if self.turn and self.turn.rejection else {}


class Episode:
    def __init__(self, names: Sequence[str]) -> None:
        self.id = str(uuid.uuid4())
        self.places = {name: EpisodeSeat() for name in names}
        self.inbox = inboxes[self.id] = queue.SimpleQueue()
        self.failed: Error | None = None

    @property
    def asked(self) -> list[str]:
        return [name for name, place in self.places.items() if place.answer]

    @property
    def over(self) -> bool:
        return all(place.over for place in self.places.values())

    def answer(self, name: str, action: Any) -> None:
        place = self.places[name]
        if answer := place.answer:
            place.answer = None
            answer(action)

    def advance(self) -> None:
        """Waits until a seat is asked to act, or all are over. Raises if the trial failed."""
        whole = True
        while not (self.failed or (whole and self.asked) or (whole and self.over)):
            name, event, answer = self.inbox.get()
            if isinstance(event, Turn):
                self._take_turn(self.places[name], event, answer)
                whole = bool(event._attempt)  # being asked again is no new tick
            elif isinstance(event, Ending):
                self._take_ending(self.places[name], event)
            elif event is None:
                whole = True
            else:
                self.failed = event
        if self.failed:
            raise self.failed

    def _take_turn(self, place: EpisodeSeat, turn: Turn, answer: Any) -> None:
        place.turn, place.answer = turn, answer
        place.reward += turn.reward - place.credited
        place.credited = 0.0 if answer else turn.reward
        place.terminated |= turn.finished and len(turn.seat.actors) > 1

    def _take_ending(self, place: EpisodeSeat, ending: Ending) -> None:
        if not ending.end.ok:
            return  # the result follows, and has the details that a seat is not told
        place.reward += ending.reward - place.credited
        place.ending, place.answer, place.credited = ending, None, ending.reward
        place.terminated |= ending.end.reason in (EndReason.COMPLETED, EndReason.FORFEIT)
        place.truncated = not place.terminated
