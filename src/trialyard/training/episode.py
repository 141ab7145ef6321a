"""Lets a program play some of a trial's seats step by step, from its own thread."""

import queue
import uuid
from collections.abc import Collection, Sequence
from typing import Any

from trialyard.launch.external_seat import ExternalSeat, Question, SeatEvent, SeatForwarder, TickComplete
from trialyard.service.actor import Ending, Turn, attempt_of, event_of
from trialyard.values import last_flags, stated_flags


class _BridgeActor(SeatForwarder):
    uses: Collection[str] = ("legal_actions",)
    response_timeout = 0  # a training loop may stop for as long as it likes


class _TextBridgeActor(_BridgeActor):
    uses = ("legal_actions", "text")


class _ImageBridgeActor(_BridgeActor):
    uses = ("legal_actions", "image")


BRIDGE_ACTORS = {None: _BridgeActor, "ansi": _TextBridgeActor, "rgb_array": _ImageBridgeActor}
"""By render mode."""


class EpisodeSeat(ExternalSeat):
    """A seat in Gymnasium's terms."""

    terminated = truncated = False
    _stated: tuple[bool, bool] | None = None

    @property
    def over(self) -> bool:
        return self.terminated or self.truncated

    def apply(self, event: SeatEvent) -> None:
        super().apply(event)
        if isinstance(event, Turn) and (extra := event_of(event).extra):
            self._stated = stated_flags(finished=extra.finished, terminated=extra.terminated, truncated=extra.truncated)
            if self._stated and extra.finished and len(event.seat.actors) > 1:
                self.terminated, self.truncated = self._stated
        elif isinstance(event, Ending):
            self.terminated, self.truncated = self._stated or last_flags(event.end.reason)

    def info(self) -> dict[str, Any]:
        if ending := self.ending:
            return {"end_reason": str(ending.end.reason), "outcome": ending.outcome and str(ending.outcome)}
        return {"rejection": self.turn.rejection} if self.turn and self.turn.rejection else {}


class Episode:
    def __init__(self, names: Sequence[str]) -> None:
        self.id = str(uuid.uuid4())
        # The trial waits for this episode's answers, so the queue holds about one tick.
        self._events: queue.SimpleQueue[tuple[ExternalSeat, SeatEvent] | Exception] = queue.SimpleQueue()
        put = self._events.put
        self.seats = {name: EpisodeSeat(self.id, name, lambda *posted: put(posted)) for name in names}
        self.failed: Exception | None = None

    @property
    def asked(self) -> list[str]:
        return [name for name, seat in self.seats.items() if seat.is_asked]

    @property
    def over(self) -> bool:
        return all(seat.over for seat in self.seats.values())

    def answer(self, name: str, action: Any) -> None:
        self.seats[name].answer(action)

    def fail(self, error: Exception) -> None:
        """From any thread."""
        self._events.put(error)

    def close(self) -> None:
        for seat in self.seats.values():
            seat.close()

    def advance(self) -> None:
        """Waits until a seat is asked to act, or all are over. Raises if the trial failed."""
        has_whole_tick = True
        while not (self.failed or (has_whole_tick and (self.asked or self.over))):
            if isinstance(posted := self._events.get(), Exception):
                self.failed = posted
                break
            seat, event = posted
            if isinstance(event, Ending) and not event.end.ok:
                continue  # the result follows, with the details that a seat is not told
            seat.apply(event)
            if isinstance(event, Question | Turn):
                has_whole_tick = bool(seat.turn and attempt_of(seat.turn))  # being asked again starts no new tick
            elif isinstance(event, TickComplete):
                has_whole_tick = True
        if self.failed:
            raise self.failed
