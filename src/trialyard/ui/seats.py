"""Keeps the seats that browsers and MCP clients play. Their state is here, so a dropped connection loses nothing."""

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
from trialyard.agents.text.views import tools_of
from trialyard.client.client import Client, TrialHandle, session_of
from trialyard.client.history import content_to_json
from trialyard.client.results import end_to_json, wire_of
from trialyard.core.faults import end_for
from trialyard.errors import InputError, NotFoundError
from trialyard.service.actor import Ending, Forfeit, PastTurn, Seat, Turn, aids_of, leave
from trialyard.service.external_seat import ExternalSeat, Question, SeatEvent, SeatForwarder, TickComplete
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import ActorParams
from trialyard.spec.spaces.space import check_complete
from trialyard.ui.transcript import Transcript
from trialyard.values import End, EndReason, Feedback, Message, read_end

_MOST_ENDED = 1000  # seats that can still be looked at after their trials have ended
_MOST_LEGAL = 1000  # a longer list of legal actions is not shown
_WAIT_SECONDS = 20
_GAVE_UP = "the player gave up"


def aids_to_json(aids: pb.Aids) -> dict[str, Any]:
    """Returns a seat's text view and its picture in base64. Either is None if the game gave none."""
    return {
        "text": aids.text if aids.HasField("text") else None,
        "image": base64.b64encode(aids.image).decode() if aids.HasField("image") else None,
    }


class UserSeat(ExternalSeat):
    """A seat that a user plays, through a browser or an MCP client. It holds only what that seat was sent."""

    def __init__(self, trial_id: str, name: str, environment: str, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        super().__init__(trial_id, name, lambda seat, event: loop.call_soon_threadsafe(seat.apply, event))
        self.key = secrets.token_urlsafe(18)
        """The secret that lets its holder see and play this seat."""
        self.version = 1
        """A number that rises with each change, so that a user can wait for the next."""
        self.end: dict[str, Any] | None = None
        """The trial's end and this seat's outcome as JSON, once the trial is over."""
        self.log: deque[dict[str, Any]] = deque(maxlen=200)
        """The latest messages that the seat has sent and received, and its feedback."""
        self._transcript = Transcript()  # it stays empty unless the seat holds a conversation
        self._environment = environment
        self._timeout = timeout
        self._asked_at = 0.0
        self._action: Any = None  # the action that it has played in the present turn
        self._rejected: Any = None  # its previous action, if the game rejected that
        self._has_left = False
        self._changed = News()

    @property
    def tools(self) -> list[dict[str, Any]] | None:
        """The tools of a seat that holds a conversation. None for any other seat, and before the game has begun."""
        return tools_of(self.seat) if self.seat else None

    def apply(self, event: SeatEvent) -> None:
        """Updates the seat with one of its events, and wakes whoever waits for a change."""
        super().apply(event)
        if isinstance(event, TickComplete):
            return
        if self._has_left and self.seat and not self.ending:  # it left before the game began
            leave(self.seat, Forfeit(_GAVE_UP))
        if isinstance(event, Turn | Question | PastTurn) and self.turn and self.tools is not None:
            self._transcript.hear(self.turn.tick, self.turn.observation)
        if isinstance(event, Turn | Question):
            self._rejected = self._action if self.turn and self.turn.rejection else None
            self._action = None
            self._asked_at = time.monotonic()
        elif isinstance(event, PastTurn):
            self._note_action(event.action)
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
        """Marks the trial as over, with no outcome, unless the seat has already been sent its `Ending`."""
        self.end = self.end or {**(end_to_json(end) or {}), "outcome": None}
        self._answer = None
        self._note_change()

    def _note_action(self, action: Any) -> None:
        self._action = action
        if action is not None and self.tools is not None:
            self._transcript.add_reply(action)

    def _add_to_log(self, tick: int, sender: str, to: str, content: Any) -> None:
        self.log.append({"tick": tick, "sender": sender, "to": to, "content": content})

    def _note_change(self) -> None:
        self.version += 1
        self._changed.tell()

    async def after(self, version: int) -> None:
        """Waits until the seat has changed from this version, or for at most 20 seconds."""
        if version == self.version:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.next.wait(), _WAIT_SECONDS)

    def give_up(self) -> None:
        """Forfeits, whether or not it is the seat's turn. Before the game has begun, it forfeits when that begins."""
        if self.end:
            raise InputError("the game is over")
        self._has_left = True
        self._answer = None
        if self.seat:
            leave(self.seat, Forfeit(_GAVE_UP))
        self._note_change()

    def say(self, text: str, to: str) -> None:
        """Sends a message from the seat, and adds it to the log."""
        if self.seat is None or self.end:
            raise InputError("the game is over" if self.end else "the game has not begun")
        if self.tools is not None:
            raise InputError("this seat holds a conversation: send your words as your reply")
        self.seat.send(text, to)
        self._add_to_log(self.turn.tick if self.turn else 0, self.name, to, text)
        self._note_change()

    def act(self, tick: object, data: Any) -> None:
        """Plays an action that is given as JSON, in answer to this tick.

        Raises InputError if that turn is over or the action is not legal, which does not count against the seat.
        """
        space = self.seat.action_space if self.seat else None
        if not (self.is_asked and self.turn and self.seat and space and self.turn.tick == tick):
            raise InputError("that turn is over")
        legal = self.turn.legal_actions
        if data not in map(space.to_json, legal or ()):  # a listed move may leave a field unset
            check_complete(data, space.schema())
        action = space.decode_strictly(space.encode(space.from_json(data)))
        if legal and space.to_json(action) not in map(space.to_json, legal):
            raise InputError("that move is not legal now")
        self._note_action(action)
        self.answer(action)
        self._note_change()

    def describe(self) -> dict[str, Any]:
        """Returns all that the user is shown, as JSON. The rules and the turn are in it once the seat has them."""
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
            shown |= {
                "rules": seat.rules or self._transcript.brief,
                "seats": [
                    actor.name for actor in seat.actors if seat.spec.actor_classes[actor.actor_class].action_space
                ],
                "observation_type": seat.observation_space.name,
                "others": [actor.name for actor in seat.actors if actor.name != self.name],
                "action_schema": seat.action_space.schema() if seat.action_space else None,
            }
            if self.tools is not None:
                shown["conversation"] = list(self._transcript.lines)
            if self.turn:
                shown |= self._describe_turn(seat, self.turn)
        return shown

    def _describe_turn(self, seat: Seat, turn: Turn) -> dict[str, Any]:
        """Returns the seat's view of its latest turn, with the action that it has played or those that it may play."""
        shown: dict[str, Any] = {
            "tick": turn.tick,
            "rejection": turn.rejection,
            "action": None,
            "finished": turn.finished,
            "observation": seat.observation_space.to_json(turn.observation),
            **aids_to_json(pb.Aids.FromString(aids_of(turn))),
        }
        space = seat.action_space
        if space and self._action is not None:
            shown["action"] = space.to_json(self._action)
            shown["action_text"] = space.to_text(self._action)
        if space and self.is_asked:
            legal = turn.legal_actions
            shown["asked"] = True
            shown["rejected_action"] = None if self._rejected is None else space.to_json(self._rejected)
            if legal is None or len(legal) > _MOST_LEGAL:
                shown["legal"] = None
            else:
                shown["legal"] = [{"text": space.to_text(action), "value": space.to_json(action)} for action in legal]
            shown["seconds_left"] = self._asked_at + self._timeout - time.monotonic() if self._timeout else None
        return shown


class Person(SeatForwarder):
    """The actor in a seat that is played in a browser, which passes the seat's events on to its `UserSeat`."""

    uses: Collection[str] | None = ("legal_actions", "text", "image")
    response_timeout = Human.response_timeout


class PersonInFork(Person):
    """A `Person` in a fork, who is also told what the seat saw and did before the fork."""

    wants_past_views = False  # to draw each inherited tick would take far longer than to play it

    def restore(self, history: Sequence[PastTurn | Message | Feedback]) -> None:
        self.forward_past(history)


class UserSeats:
    """All the seats that one server's users play, by their keys. The latest seats that have ended are kept too.

    `actor` is the class that is put in those seats, and `label` is its name in the record.
    """

    def __init__(self, client: Client, actor: type[SeatForwarder], label: str) -> None:
        self._client = client
        self._actor = actor
        self._label = label
        self._by_key: dict[str, UserSeat] = {}
        self._by_trial: dict[str, dict[str, UserSeat]] = {}
        self._ended: deque[str] = deque()  # the keys of the seats whose trials have ended, the oldest first

    @property
    def playing(self) -> int:
        """The number of seats whose trials have not ended."""
        return len(self._by_key) - len(self._ended)

    def find(self, key: str) -> UserSeat:
        """Returns the seat that has this key, or raises NotFoundError."""
        if key not in self._by_key:
            raise NotFoundError("this is no seat's link or key. The server may have been restarted since it was made")
        return self._by_key[key]

    def keys_in(self, trial_id: str) -> dict[str, str]:
        """Returns the keys of this server's seats in a trial, by the seats' names."""
        return {name: user_seat.key for name, user_seat in self._by_trial.get(trial_id, {}).items()}

    async def start(self, params: TrialParams, timeout: float | None) -> TrialHandle:
        """Starts a trial, which must have an id, and makes a `UserSeat` for each seat that a user plays.

        `timeout` is the seconds that those seats have for a move. With None, they keep their own limit.
        """
        environment = params.environment.label or str(params.environment.implementation)
        actors = []
        user_seats = []
        for actor in params.actors:
            if self._is_seat(actor):
                seconds = timeout or actor.response_timeout
                actor = dataclasses.replace(actor, label=self._label, response_timeout=seconds)
                user_seats.append(UserSeat(str(params.id), actor.name, environment, _limit(actor.response_timeout)))
            actors.append(actor)
        return await self._seat(user_seats, self._client.start(params.replace(actors=tuple(actors))))

    def _is_seat(self, actor: ActorParams) -> bool:
        return isinstance(actor.implementation, type) and issubclass(actor.implementation, self._actor)

    async def join(self, trial_id: str, name: str, environment: str, timeout: float | None) -> None:
        """Takes an open seat of a trial for a user. `timeout` is the seat's limit for a move, for its clock to show."""
        if name in self._by_trial.get(trial_id, {}):
            raise InputError(f"the seat '{name}' is taken")
        user_seat = UserSeat(trial_id, name, environment, _limit(timeout))
        await self._seat([user_seat], self._client.join(trial_id, self._actor, seat=name, label=self._label))

    async def _seat(self, user_seats: list[UserSeat], taking: Any) -> TrialHandle:
        """Registers seats, and then awaits `taking`, the call that starts or joins their trial.

        The seats are registered first, since a turn may come before the orchestrator's reply.
        """
        for user_seat in user_seats:
            self._by_key[user_seat.key] = user_seat
            self._by_trial.setdefault(user_seat.trial_id, {})[user_seat.name] = user_seat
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
        """Retires a seat with its trial's result, since a trial that ends before its first tick sends no `Ending`."""
        self._retire(user_seat, read_end(end_for(user_seat.name, wire_of(results[0]).end)))

    def _lose(self, user_seat: UserSeat, error: Exception) -> None:
        """Retires a seat whose trial's result could not be had."""
        self._retire(user_seat, End(EndReason.UNREACHABLE, detail=str(error)))

    def _retire(self, user_seat: UserSeat, end: End) -> None:
        """Counts a seat as ended, and forgets the oldest such seat if there are too many."""
        if user_seat.seat is None or not end.ok:
            user_seat.end_without_ending(end)
        self._ended.append(user_seat.key)
        if len(self._ended) > _MOST_ENDED:
            self._remove(self._by_key[self._ended.popleft()])

    def _remove(self, user_seat: UserSeat) -> None:
        user_seat.close()
        del self._by_key[user_seat.key]
        del self._by_trial[user_seat.trial_id][user_seat.name]
        if not self._by_trial[user_seat.trial_id]:
            del self._by_trial[user_seat.trial_id]


def _limit(timeout: float | None) -> float:
    """Returns the seconds for a move: the seat's own limit, or else a person's default. 0 is no limit."""
    return float(Human.response_timeout) if timeout is None else timeout
