"""A seat that is played from outside its service: by a training loop, a browser, or any other program.

The service's executor posts each event. The seat's owner applies the event, on a thread or an event loop of its own
choice, reads the seat's state, and answers whenever it likes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from trialyard.service.actor import Ending, ExternalActor, PastTurn, Seat, Turn, event_of
from trialyard.spec.participants import ActorParams
from trialyard.values import Feedback, Message


@dataclass(frozen=True, slots=True)
class Question:
    """A turn that asks for an action, with the function that sends the answer."""

    turn: Turn
    answer: Callable[[Any], None]


class TickComplete:
    """The event which says that every seat of the trial has been given its turn of this tick."""


SeatEvent = Seat | Turn | PastTurn | Question | TickComplete | Message | Feedback | Ending
Post = Callable[["ExternalSeat", SeatEvent], object]

_open: dict[tuple[str, str], "ExternalSeat"] = {}  # by trial id and name


class ExternalSeat:
    """The state of a seat as its owner sees it, which `apply` keeps up to date.

    Make it before its trial starts, and put a subclass of `SeatForwarder` in that seat. `post` is then called on the
    executor with each event, and must hand the event over to the owner.
    """

    def __init__(self, trial_id: str, name: str, post: Post) -> None:
        self.trial_id = trial_id
        self.name = name
        self.post = post
        self.seat: Seat | None = None
        self.turn: Turn | None = None
        self.first_seen: Turn | None = None
        """The first turn that the seat was shown without being asked to act."""
        self.ending: Ending | None = None
        self.total_reward = 0.0
        self._answer: Callable[[Any], None] | None = None
        self._untaken = 0.0  # the reward that `take_reward` has not returned yet
        self._counted = 0.0  # how much of the reward since the last question has been counted
        _open[trial_id, name] = self

    @property
    def is_asked(self) -> bool:
        return self._answer is not None

    def apply(self, event: SeatEvent) -> None:
        """Updates the seat's state with an event that was posted. Messages and feedback are left to the owner."""
        if isinstance(event, Question):
            self._count(event.turn.reward)
            self.turn = event.turn
            self._answer = event.answer
            self._counted = 0.0
        elif isinstance(event, Turn):
            self._count(event.reward)
            self.turn = event
            self._answer = None
            self.first_seen = self.first_seen or event
        elif isinstance(event, PastTurn):
            self._count(event.turn.reward)
            self.turn = event.turn
            if event_of(event.turn).act:
                self._counted = 0.0
        elif isinstance(event, Ending):
            self._count(event.reward)
            self.ending = event
            self._answer = None
            self.total_reward = event.total_reward
        elif isinstance(event, Seat):
            self.seat = event

    def answer(self, answer: Any) -> None:
        """Sends anything that `act` may return, or a `Forfeit`. It does nothing if the seat is not asked."""
        send = self._answer
        self._answer = None
        if send:
            send(answer)

    def take_reward(self) -> float:
        """Returns what the seat has earned since this was last called."""
        reward = self._untaken
        self._untaken = 0.0
        return reward

    def close(self) -> None:
        """Stops the posting of this seat's events."""
        self._answer = None
        if _open.get((self.trial_id, self.name)) is self:
            del _open[self.trial_id, self.name]

    def _count(self, reward: float) -> None:
        """Adds the new part of a turn's reward.

        Each turn has the whole reward since the last question, of which an earlier turn may have shown a part.
        """
        new = reward - self._counted
        self._counted = reward
        self._untaken += new
        self.total_reward += new


class SeatForwarder(ExternalActor):
    """Posts a seat's events to its `ExternalSeat`. A subclass sets `uses` and `response_timeout`."""

    def on_start(self, seat: Seat) -> None:
        _post(seat, seat)

    def act(self, turn: Turn, answer: Callable[[Any], None]) -> None:
        _post(turn.seat, Question(turn, answer))

    def on_observation(self, turn: Turn) -> None:
        _post(turn.seat, turn)

    def on_shown(self, seat: Seat) -> None:
        _post(seat, TickComplete())

    def on_message(self, message: Message) -> None:
        _post(message.seat, message)

    def on_feedback(self, feedback: Feedback) -> None:
        _post(feedback.seat, feedback)

    def forward_past(self, history: Iterable[PastTurn | Message | Feedback]) -> None:
        """Posts each item of a seat's history. A subclass that wants the past calls this from its `restore`."""
        for past in history:
            _post(past.turn.seat if isinstance(past, PastTurn) else past.seat, past)

    def on_end(self, ending: Ending) -> None:
        _post(ending.seat, ending)


def people_in(actors: Iterable[ActorParams]) -> list[str]:
    """Returns the names of the seats that would wait for someone at a terminal, a browser or an MCP client."""

    def is_person(what: object) -> bool:
        return what == "human" or (isinstance(what, type) and issubclass(what, SeatForwarder))

    return [actor.name for actor in actors if is_person(actor.implementation)]


def _post(seat: Any, event: SeatEvent) -> None:
    if external := _open.get((seat.trial_id, seat.name)):
        external.post(external, event)
