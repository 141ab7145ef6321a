"""The seats that browsers play. Their state is in the server, so a reload or a dropped connection loses nothing."""

import asyncio
import contextlib
import dataclasses
import functools
import secrets
import time
from collections import deque
from typing import Any

from trialyard import pb
from trialyard.agents.human import Human
from trialyard.client.client import Client, TrialHandle, session_of
from trialyard.client.history import content_to_json
from trialyard.client.results import end_to_json, wire_of
from trialyard.core.faults import end_for
from trialyard.errors import InputError, NotFoundError
from trialyard.launch.external_seat import ExternalSeat, Question, SeatEvent, SeatForwarder, TickComplete
from trialyard.service.actor import Ending, Forfeit, Turn, event_of
from trialyard.spec.params import TrialParams
from trialyard.spec.space import check_complete
from trialyard.values import End, EndReason, Feedback, Message, read_end
from trialyard.web.renderings import aids_to_json

LABEL = "person"
_MOST_ENDED = 1000
_MOST_LEGAL = 1000
_WAIT_SECONDS = 20


class BrowserSeat(ExternalSeat):
    """It holds only what its seat was sent."""

    def __init__(self, trial_id: str, name: str, environment: str, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(trial_id, name, lambda seat, event: loop.call_soon_threadsafe(seat.apply, event))
        self.key = secrets.token_urlsafe(18)
        self.version = 1
        self.end: dict[str, Any] | None = None
        self.log: deque[dict[str, Any]] = deque(maxlen=200)
        self._environment = environment
        self._timeout = timeout
        self._asked_at = 0.0
        self._action: Any = None
        self._changed = asyncio.Event()

    def apply(self, event: SeatEvent) -> None:
        super().apply(event)
        if isinstance(event, TickComplete):
            return
        if isinstance(event, Turn | Question):
            self._action, self._asked_at = None, time.monotonic()
        elif isinstance(event, Message):
            self.log.append({"tick": event.tick, "sender": event.sender, "content": content_to_json(event.content)})
        elif isinstance(event, Feedback):
            latest = event.sources[-1]
            said = f"feedback {latest.value:g} on tick {event.tick}. {latest.comment}"
            self.log.append({"tick": event.tick, "sender": latest.sender, "content": said})
        elif isinstance(event, Ending):
            self.end = {**(end_to_json(event.end) or {}), "outcome": event.outcome}
        self._note_change()

    def end_without_ending(self, end: End) -> None:
        self.end = self.end or {**(end_to_json(end) or {}), "outcome": None}
        self._answer = None
        self._note_change()

    def _note_change(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def after(self, version: int) -> None:
        if version == self.version:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _WAIT_SECONDS)

    def act(self, tick: object, data: Any, *, forfeit: bool) -> None:
        space = self.seat.action_space if self.seat else None
        if not (self.is_asked and self.turn and self.seat and space and self.turn.tick == tick):
            raise InputError("that turn is over")
        if forfeit:
            self.answer(Forfeit("the player gave up"))
        else:
            legal = self.turn.legal_actions
            if data not in map(space.to_json, legal or ()):  # a listed move may leave a field unset
                check_complete(data, space.schema())
            action = space.decode_strictly(space.encode(space.from_json(data)))
            if legal and space.to_json(action) not in map(space.to_json, legal):
                raise InputError("that move is not legal now")
            self._action = space.to_json(action)
            self.answer(action)
        self._note_change()

    def describe(self) -> dict[str, Any]:
        shown: dict[str, Any] = {
            "version": self.version,
            "trial": self.trial_id,
            "environment": self._environment,
            "seat": self.name,
            "end": self.end,
            "return": self.total_reward,
            "log": list(self.log),
        }
        if seat := self.seat:
            players = [one.name for one in seat.actors if seat.spec.actor_classes[one.actor_class].action_space]
            shown |= {"rules": seat.rules, "seats": players, "observation_type": seat.observation_space.name}
            shown["action_schema"] = seat.action_space.schema() if seat.action_space else None
        if seat and (turn := self.turn):
            shown |= {"tick": turn.tick, "rejection": turn.rejection, "action": self._action, "finished": turn.finished}
            shown |= {
                "observation": seat.observation_space.to_json(turn.observation),
                **aids_to_json(pb.Aids.FromString(event_of(turn).aids)),
            }
            if self.is_asked and (space := seat.action_space):
                legal = turn.legal_actions if len(turn.legal_actions or ()) <= _MOST_LEGAL else None
                shown["asked"] = True
                shown["legal"] = legal and [{"text": space.to_text(a), "value": space.to_json(a)} for a in legal]
                shown["seconds_left"] = (self._timeout and self._asked_at + self._timeout - time.monotonic()) or None
        return shown


class Person(SeatForwarder):
    uses = ("legal_actions", "text", "image")
    response_timeout = Human.response_timeout


class BrowserSeats:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._by_key: dict[str, BrowserSeat] = {}
        self._by_trial: dict[str, dict[str, BrowserSeat]] = {}
        self._ended: deque[str] = deque()

    def find(self, key: str) -> BrowserSeat:
        if key not in self._by_key:
            raise NotFoundError("this link is not a seat's. The server may have been restarted since it was made")
        return self._by_key[key]

    def keys_in(self, trial_id: str) -> dict[str, str]:
        return {name: browser_seat.key for name, browser_seat in self._by_trial.get(trial_id, {}).items()}

    async def start(self, params: TrialParams, timeout: float | None) -> TrialHandle:
        actors = [
            dataclasses.replace(actor, label=LABEL, response_timeout=timeout or actor.response_timeout)
            if actor.implementation is Person
            else actor
            for actor in params.actors
        ]
        environment = params.environment.label or str(params.environment.implementation)
        browser_seats = [
            BrowserSeat(str(params.id), actor.name, environment, _limit(actor.response_timeout))
            for actor in actors
            if actor.implementation is Person
        ]
        return await self._seat(browser_seats, self._client.start(params.replace(actors=tuple(actors))))

    async def join(self, trial_id: str, name: str, environment: str, timeout: float | None) -> None:
        if name in self._by_trial.get(trial_id, {}):
            raise InputError(f"the seat '{name}' is taken")
        browser_seat = BrowserSeat(trial_id, name, environment, _limit(timeout))
        await self._seat([browser_seat], self._client.join(trial_id, Person, seat=name))

    async def _seat(self, browser_seats: list[BrowserSeat], taking: Any) -> TrialHandle:
        """The seats are made first, since a turn may come before the orchestrator's reply."""
        for browser_seat in browser_seats:
            self._by_key[browser_seat.key] = self._by_trial.setdefault(browser_seat.trial_id, {})[browser_seat.name] = (
                browser_seat
            )
        try:
            trial: TrialHandle = await taking
        except BaseException:
            for browser_seat in browser_seats:
                self._remove(browser_seat)
            raise
        for browser_seat in browser_seats:
            session_of(self._client).collect(
                [trial.id], functools.partial(self._close, browser_seat), functools.partial(self._lose, browser_seat)
            )
        return trial

    def _close(self, browser_seat: BrowserSeat, results: Any) -> None:
        """A trial that ends before its first tick sends its seats no Ending."""
        self._retire(browser_seat, read_end(end_for(browser_seat.name, wire_of(results[0]).end)))

    def _lose(self, browser_seat: BrowserSeat, error: Exception) -> None:
        self._retire(browser_seat, End(EndReason.UNREACHABLE, detail=str(error)))

    def _retire(self, browser_seat: BrowserSeat, end: End) -> None:
        if browser_seat.seat is None or not end.ok:
            browser_seat.end_without_ending(end)
        self._ended.append(browser_seat.key)
        if len(self._ended) > _MOST_ENDED:
            self._remove(self._by_key[self._ended.popleft()])

    def _remove(self, browser_seat: BrowserSeat) -> None:
        browser_seat.close()
        del self._by_key[browser_seat.key], self._by_trial[browser_seat.trial_id][browser_seat.name]
        if not self._by_trial[browser_seat.trial_id]:
            del self._by_trial[browser_seat.trial_id]


def _limit(timeout: float | None) -> float:
    return float(Human.response_timeout) if timeout is None else timeout
