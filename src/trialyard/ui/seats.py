"""The seats that browsers and MCP clients play. Their state is here, so a dropped connection loses nothing."""

import asyncio
import base64
import contextlib
import dataclasses
import functools
import secrets
import time
from collections import deque
from collections.abc import Collection, Sequence
from typing import Any

from trialyard import pb
from trialyard._util.loops import News
from trialyard.agents.human import Human
from trialyard.client.client import Client, TrialHandle, session_of
from trialyard.client.history import content_to_json
from trialyard.client.results import end_to_json, wire_of
from trialyard.core.faults import end_for
from trialyard.errors import InputError, NotFoundError
from trialyard.service.actor import Ending, Forfeit, PastTurn, Turn, aids_of, leave
from trialyard.service.external_seat import ExternalSeat, Question, SeatEvent, SeatForwarder, TickComplete
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ActorParams
from trialyard.spec.spaces.space import check_complete
from trialyard.values import End, EndReason, Feedback, Message, read_end

_MOST_ENDED = 1000
_MOST_LEGAL = 1000
_WAIT_SECONDS = 20
_GAVE_UP = "the player gave up"


def aids_to_json(aids: pb.Aids) -> dict[str, Any]:
    return {
        "text": aids.text if aids.HasField("text") else None,
        "image": base64.b64encode(aids.image).decode() if aids.HasField("image") else None,
    }


class UserSeat(ExternalSeat):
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
        self._rejected: Any = None
        self._has_left = False
        self._changed = News()

    def apply(self, event: SeatEvent) -> None:
        super().apply(event)
        if isinstance(event, TickComplete):
            return
        if self._has_left and self.seat and not self.ending:  # it left before the game began
            leave(self.seat, Forfeit(_GAVE_UP))
        if isinstance(event, Turn | Question):
            self._rejected = self._action if self.turn and self.turn.rejection else None
            self._action, self._asked_at = None, time.monotonic()
        elif isinstance(event, PastTurn):
            self._action = event.action
        elif isinstance(event, Message):
            self._add_to_log(event.tick, event.sender, event.addressed_to or event.to, content_to_json(event.content))
        elif isinstance(event, Feedback):
            latest = event.sources[-1]
            said = f"feedback {latest.value:g} on tick {event.tick}. {latest.comment}"
            self._add_to_log(event.tick, latest.sender, self.name, said)
        elif isinstance(event, Ending):
            self.end = {**(end_to_json(event.end) or {}), "outcome": event.outcome}
        self._note_change()

    def end_without_ending(self, end: End) -> None:
        self.end = self.end or {**(end_to_json(end) or {}), "outcome": None}
        self._answer = None
        self._note_change()

    def _add_to_log(self, tick: int, sender: str, to: str, content: Any) -> None:
        self.log.append({"tick": tick, "sender": sender, "to": to, "content": content})

    def _note_change(self) -> None:
        self.version += 1
        self._changed.tell()

    async def after(self, version: int) -> None:
        if version == self.version:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.next.wait(), _WAIT_SECONDS)

    def give_up(self) -> None:
        if self.end:
            raise InputError("the game is over")
        self._has_left, self._answer = True, None
        if self.seat:
            leave(self.seat, Forfeit(_GAVE_UP))
        self._note_change()

    def say(self, text: str, to: str) -> None:
        if self.seat is None or self.end:
            raise InputError("the game is over" if self.end else "the game has not begun")
        self.seat.send(text, to)
        self._add_to_log(self.turn.tick if self.turn else 0, self.name, to, text)
        self._note_change()

    def act(self, tick: object, data: Any) -> None:
        space = self.seat.action_space if self.seat else None
        if not (self.is_asked and self.turn and self.seat and space and self.turn.tick == tick):
            raise InputError("that turn is over")
        legal = self.turn.legal_actions
        if data not in map(space.to_json, legal or ()):  # a listed move may leave a field unset
            check_complete(data, space.schema())
        action = space.decode_strictly(space.encode(space.from_json(data)))
        if legal and space.to_json(action) not in map(space.to_json, legal):
            raise InputError("that move is not legal now")
        self._action = action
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
            "has_left": self._has_left,
        }
        if seat := self.seat:
            players = [one.name for one in seat.actors if seat.spec.actor_classes[one.actor_class].action_space]
            shown |= {"rules": seat.rules, "seats": players, "observation_type": seat.observation_space.name}
            shown["others"] = [one.name for one in seat.actors if one.name != self.name]
            shown["action_schema"] = seat.action_space.schema() if seat.action_space else None
        if seat and (turn := self.turn):
            shown |= {"tick": turn.tick, "rejection": turn.rejection, "action": None, "finished": turn.finished}
            shown |= {
                "observation": seat.observation_space.to_json(turn.observation),
                **aids_to_json(pb.Aids.FromString(aids_of(turn))),
            }
            if self._action is not None and (space := seat.action_space):
                shown |= {"action": space.to_json(self._action), "action_text": space.to_text(self._action)}
            if self.is_asked and (space := seat.action_space):
                legal = turn.legal_actions if len(turn.legal_actions or ()) <= _MOST_LEGAL else None
                shown["asked"] = True
                shown["rejected_action"] = None if self._rejected is None else space.to_json(self._rejected)
                shown["legal"] = legal and [{"text": space.to_text(a), "value": space.to_json(a)} for a in legal]
                shown["seconds_left"] = (self._timeout and self._asked_at + self._timeout - time.monotonic()) or None
        return shown


class Person(SeatForwarder):
    uses: Collection[str] | None = ("legal_actions", "text", "image")
    response_timeout = Human.response_timeout


class PersonInFork(Person):
    wants_past_views = False  # to draw each inherited tick would take far longer than to play it

    def restore(self, history: Sequence[PastTurn | Message | Feedback]) -> None:
        self.forward_past(history)


class UserSeats:
    def __init__(self, client: Client, actor: type[SeatForwarder], label: str) -> None:
        self._client, self._actor, self._label = client, actor, label
        self._by_key: dict[str, UserSeat] = {}
        self._by_trial: dict[str, dict[str, UserSeat]] = {}
        self._ended: deque[str] = deque()

    @property
    def playing(self) -> int:
        return len(self._by_key) - len(self._ended)

    def find(self, key: str) -> UserSeat:
        if key not in self._by_key:
            raise NotFoundError("this is no seat's link or key. The server may have been restarted since it was made")
        return self._by_key[key]

    def keys_in(self, trial_id: str) -> dict[str, str]:
        return {name: user_seat.key for name, user_seat in self._by_trial.get(trial_id, {}).items()}

    async def start(self, params: TrialParams, timeout: float | None) -> TrialHandle:
        actors = [
            dataclasses.replace(actor, label=self._label, response_timeout=timeout or actor.response_timeout)
            if self._is_seat(actor)
            else actor
            for actor in params.actors
        ]
        environment = params.environment.label or str(params.environment.implementation)
        user_seats = [
            UserSeat(str(params.id), actor.name, environment, _limit(actor.response_timeout))
            for actor in actors
            if self._is_seat(actor)
        ]
        return await self._seat(user_seats, self._client.start(params.replace(actors=tuple(actors))))

    def _is_seat(self, actor: ActorParams) -> bool:
        return isinstance(actor.implementation, type) and issubclass(actor.implementation, self._actor)

    async def join(self, trial_id: str, name: str, environment: str, timeout: float | None) -> None:
        if name in self._by_trial.get(trial_id, {}):
            raise InputError(f"the seat '{name}' is taken")
        user_seat = UserSeat(trial_id, name, environment, _limit(timeout))
        await self._seat([user_seat], self._client.join(trial_id, self._actor, seat=name, label=self._label))

    async def _seat(self, user_seats: list[UserSeat], taking: Any) -> TrialHandle:
        """The seats are made first, since a turn may come before the orchestrator's reply."""
        for user_seat in user_seats:
            self._by_key[user_seat.key] = self._by_trial.setdefault(user_seat.trial_id, {})[user_seat.name] = user_seat
        try:
            trial: TrialHandle = await taking
        except BaseException:
            for user_seat in user_seats:
                self._remove(user_seat)
            raise
        for user_seat in user_seats:
            session_of(self._client).collect(
                [trial.id], functools.partial(self._close, user_seat), functools.partial(self._lose, user_seat)
            )
        return trial

    def _close(self, user_seat: UserSeat, results: Any) -> None:
        """A trial that ends before its first tick sends its seats no Ending."""
        self._retire(user_seat, read_end(end_for(user_seat.name, wire_of(results[0]).end)))

    def _lose(self, user_seat: UserSeat, error: Exception) -> None:
        self._retire(user_seat, End(EndReason.UNREACHABLE, detail=str(error)))

    def _retire(self, user_seat: UserSeat, end: End) -> None:
        if user_seat.seat is None or not end.ok:
            user_seat.end_without_ending(end)
        self._ended.append(user_seat.key)
        if len(self._ended) > _MOST_ENDED:
            self._remove(self._by_key[self._ended.popleft()])

    def _remove(self, user_seat: UserSeat) -> None:
        user_seat.close()
        del self._by_key[user_seat.key], self._by_trial[user_seat.trial_id][user_seat.name]
        if not self._by_trial[user_seat.trial_id]:
            del self._by_trial[user_seat.trial_id]


def _limit(timeout: float | None) -> float:
    return float(Human.response_timeout) if timeout is None else timeout
