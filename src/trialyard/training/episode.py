"""Lets a program play some seats of one trial step by step, from its own thread."""

import contextlib
import functools
import queue
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from trialyard import pb
from trialyard.errors import Error, InputError
from trialyard.service.actor import Ending, Turn, aids_of, attempt_of, event_of
from trialyard.service.encoding import unpack_legal_actions
from trialyard.service.external_seat import ExternalSeat, Question, SeatEvent, SeatForwarder, TickComplete
from trialyard.values import End, EndReason, Feedback, Message, last_flags, stated_flags

# By render mode: what the environment must compute for a bridge's seats, and the name of their implementation.
RENDER_AIDS = {None: (), "ansi": ("text",), "rgb_array": ("image",)}
ACTOR_NAMES = {None: "_BridgeActor", "ansi": "_TextBridgeActor", "rgb_array": "_ImageBridgeActor"}
MOST_TICKS_AWAITED = 10_000
"""The ticks after its seats have left for which a bridge waits, in a game with no `max_steps`."""
_LOOKING_SECONDS = 0.05  # between two looks at how far such a game has come
_UNPRICED = (
    "This game does not say what a forfeit earns, and a learner may prefer nothing to playing on: "
    "set forfeit_reward= to no more than the worst that playing on can earn"
)


@functools.cache
def bridge_actor(render_mode: str | None, *, is_alone: bool) -> type[SeatForwarder]:
    """Returns the actor class for a bridge's seats, which forwards their events to the episode.

    It has no deadline, since a training loop may stop for as long as it likes. A bridge with several seats must also be
    told when all of them have been shown a tick.
    """
    settings = {
        "uses": ("legal_actions", *RENDER_AIDS[render_mode]),
        "response_timeout": 0,
        "wants_shown": not is_alone,
    }
    return type(ACTOR_NAMES[render_mode], (SeatForwarder,), {**settings, "__module__": __name__})


class EpisodeSeat(ExternalSeat):
    """A seat that also keeps Gymnasium's flags for the end of its episode."""

    terminated = False
    truncated = False
    over = False
    """Whether the seat has left the game, or the trial has ended."""
    on_news: Callable[[Message | Feedback], None] | None = None
    """A function that is given each message and feedback that the seat receives."""
    _stated: tuple[bool, bool] | None = None  # terminated and truncated, if the game has said them of this seat

    def apply(self, event: SeatEvent) -> None:
        """Updates the seat's state from an event."""
        ExternalSeat.apply(self, event)
        if type(event) is Turn:
            extra = event_of(event).extra
            if not extra:
                return
            self._stated = stated_flags(finished=extra.finished, terminated=extra.terminated, truncated=extra.truncated)
            # A trial's only seat waits for the Ending, which follows at once and has its outcome.
            if self._stated and extra.finished and len(event.seat.actors) > 1:
                self.terminated, self.truncated = self._stated
                self.over = True
        elif type(event) is Ending:
            self.terminated, self.truncated = self._stated or last_flags(event.end.reason)
            self.over = True
        elif self.on_news and isinstance(event, Message | Feedback):
            self.on_news(event)

    @property
    def observation(self) -> Any:
        """Its last observation, or None if it has had none."""
        return self.turn.observation if self.turn else None

    @property
    def tick(self) -> int:
        """The tick of its last turn."""
        return self.turn.tick if self.turn else 0

    @property
    def aids(self) -> bytes:
        """The aids of its last turn, as a serialised `pb.Aids`."""
        return aids_of(self.turn) if self.turn else b""

    @property
    def legal(self) -> tuple[bytes, ...] | None:
        """The payloads of the legal actions of its last turn, if they are listed."""
        payloads = unpack_legal_actions(self.aids)
        return None if payloads is None else tuple(payloads)

    def status(self) -> dict[str, Any]:
        """Returns what a bridge adds to the game's own info: how the trial ended, or why a move was rejected."""
        if ending := self.ending:
            return {"end_reason": str(ending.end.reason), "outcome": str(ending.outcome) if ending.outcome else None}
        rejection = self.turn.rejection if self.turn else None
        return {"rejection": rejection} if rejection else {}


class EpisodeRunner(Protocol):
    """The part of its trial's runner that an episode uses."""

    max_steps: int

    def keep(self, episode: "Episode") -> None:
        """Returns when the process's end can no longer lose an episode whose players are all over."""

    def tick_of(self, episode: "Episode") -> int:
        """Returns the tick that an episode's trial has come to, if it is running."""

    def terminate(self, ids: Sequence[str]) -> None:
        """Ends the trials of these ids at once."""


class Episode:
    """A trial as a bridge plays it. Its seats' events wait in a queue, until the bridge's thread applies them.

    `params` holds only what this trial does not share with the bridge's others. `players` and `observers` name the
    bridge's seats.
    """

    # Only a game that is played in place tells of these.
    plain_turn: str | None = None
    is_ordinary = False

    def __init__(
        self,
        params: pb.TrialParams,
        players: Sequence[str],
        observers: Sequence[str],
        runner: EpisodeRunner,
    ) -> None:
        self._runner = runner
        self._is_kept = False
        self.id = params.id
        self.params = params
        # The trial waits for this episode's answers, so the queue holds about one tick. None is the trial's end.
        self._events: queue.SimpleQueue[tuple[ExternalSeat, SeatEvent] | Exception | None] = queue.SimpleQueue()
        put = self._events.put
        self.seats = {name: EpisodeSeat(self.id, name, lambda *posted: put(posted)) for name in (*players, *observers)}
        self._players = [self.seats[name] for name in players]
        self._has_one_seat = len(self.seats) == 1
        self.has_ended = False
        self._is_noted = False  # whether `note_end` has told of an orderly end
        # The Endings of the bridge's own forfeit are held back until then, since an unpriced forfeit is an error.
        self._forfeits: list[tuple[ExternalSeat, Ending]] = []
        self.failed: Exception | None = None

    @property
    def asked(self) -> list[str]:
        """The names of the bridge's seats that are asked to act."""
        return [seat.name for seat in self._players if seat.is_asked]

    @property
    def over(self) -> bool:
        """Whether all of the bridge's players are over. The trial's other actors may play on."""
        return all(seat.over for seat in self._players)

    def note_end(self, end: End, ticks: int, *, forfeit_is_priced: bool) -> None:
        """Tells the episode of its trial's end, from any thread.

        This is needed beside the seats' Endings, since a trial that ends before its first tick sends them none.
        """
        if self._is_own_forfeit(end) and not forfeit_is_priced:
            self._events.put(InputError(f"trial '{self.id}' ended as {end}. {_UNPRICED}"))
        elif end.scored or (end.ok and (ticks or end.reason != EndReason.TERMINATED)):
            self._events.put(None)
        else:
            self._events.put(Error(f"trial '{self.id}' ended as {end}"))

    def fail(self, error: Exception) -> None:
        """Fails the episode, so that `advance` raises this error. It may be called from any thread."""
        self._events.put(error)

    def close(self) -> None:
        """Stops the seats' events from being posted."""
        for seat in self.seats.values():
            seat.close()

    def advance(self) -> None:
        """Waits until a seat is asked to act, or all are over. Raises if the trial failed."""
        has_whole_tick = True  # with several seats, each must have its turn of a tick before any is looked at
        while not (self.failed or (has_whole_tick and self._is_ready())):
            event = self._apply_next()
            if self._has_one_seat:
                if type(event) is Question:
                    return
            elif type(event) is Question:
                has_whole_tick = bool(attempt_of(event.turn))  # being asked again starts no new tick
            elif type(event) is Turn or type(event) is TickComplete:
                has_whole_tick = type(event) is TickComplete
        if self.failed:
            raise self.failed
        if not self._is_kept and self.over:
            self._runner.keep(self)
            self._is_kept = True

    def wait_for_others(self) -> None:
        """Waits until the other seats have finished the game, and terminates it if they may play for ever."""
        runner = self._runner
        left_at = max(seat.tick for seat in self._players)
        while not (self.failed or self.has_ended):
            if self._events.empty() and not runner.max_steps and runner.tick_of(self) > left_at + MOST_TICKS_AWAITED:
                runner.terminate([self.id])
            with contextlib.suppress(queue.Empty):
                self._apply_next(_LOOKING_SECONDS)

    def _is_ready(self) -> bool:
        """Returns whether any of the bridge's players is asked to act, or all of them are over."""
        is_over = True
        for seat in self._players:
            if seat.is_asked:
                return True
            is_over &= seat.over
        return is_over

    def _is_own_forfeit(self, end: End) -> bool:
        return end.reason == EndReason.FORFEIT and end.actor in self.seats

    def _apply_next(self, seconds: float | None = None) -> SeatEvent | None:
        """Waits for the next item in the queue, and applies it. Returns the event if a seat was given one."""
        posted = self._events.get(True, seconds)
        if type(posted) is not tuple:  # it is the trial's end, or an error
            self.has_ended = True
            self.failed = posted if isinstance(posted, Exception) else None
            self._is_noted = not self.failed
            while self._is_noted and self._forfeits:
                held_by, ending = self._forfeits.pop(0)
                held_by.apply(ending)
            return None
        seat, event = posted
        if type(event) is Ending:
            if not (event.end.ok or event.end.scored):
                return None  # `note_end` follows, with the details that a seat is not told
            if self._is_own_forfeit(event.end) and not self._is_noted:
                self._forfeits.append((seat, event))
                return None
            self.has_ended = True
        seat.apply(event)
        return event
