"""Translates between events and the actor in one seat."""

import asyncio
import inspect
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard._util.stopwatch import Stopwatch, timed
from trialyard.core import events
from trialyard.core.addressing import check_feedback, check_giver, receivers
from trialyard.core.deadlines import LONGEST_PAUSE
from trialyard.errors import ContractError
from trialyard.service import actor as actors
from trialyard.service.actor import Actor, Ending, Forfeit, PastTurn, Reply, Seat, Turn, Unavailable, Unreadable
from trialyard.service.encoding import to_json, wire_text
from trialyard.service.implementation import Implementation
from trialyard.service.instance import Instance, InstanceHost, Work, await_if_needed, continuation
from trialyard.service.memory import snapshot
from trialyard.service.weights_cache import CachedVersion
from trialyard.spec.spec import CompiledSpec
from trialyard.values import OUTCOMES, Feedback, Message, read_end, read_opinion
from trialyard.wire.frames import from_orchestrator

AddToBatch = Callable[["ActorInstance", Turn], None]
_warn = Throttle(logging.getLogger("trialyard.service"), logging.WARNING, burst=1)
_WITH_EXTRAS = (Reply, Unreadable)
_OWN_ENDS = (pb.END_REASON_COMPLETED, pb.END_REASON_TRUNCATED)  # of a trial that nothing has cut short
_NO_TURN = events.Turn(0, 0, b"", 0.0, False)


class ActorInstance(Instance):
    """Runs the actor in one seat of one trial: it turns events into calls of its methods, and answers into events.

    The events come as a `Join`, then turns, messages and feedback, and last an `Ending`. A successor is first sent the
    seat's past, for `restore`. A judge's ending may ask it to linger: it can then give feedback until its `on_end`
    returns, and keeps its slot until the orchestrator releases it.
    """

    __slots__ = (
        "_action_class",
        "_action_space",
        "_actor",
        "_actor_class",
        "_add_to_batch",
        "_began_at",
        "_deciding",
        "_final_tick",
        "_has_acted",
        "_is_external",
        "_is_loading",
        "_is_recoverable",
        "_latest",
        "_may_grade",
        "_memory",
        "_observes",
        "_own_spec",
        "_past",
        "_present_tick",
        "_seat",
        "_seen",
        "_told_of_end",
        "_weights",
        "stopwatch",
    )

    _seat: Any

    def __init__(self, host: InstanceHost, join: events.Join, add_to_batch: AddToBatch | None) -> None:
        super().__init__(host, join, join.seats[join.seat].name, join.environment_name)
        self._actor: Any = None
        self._actor_class = join.seats[join.seat].actor_class
        self._add_to_batch = add_to_batch  # only for a BatchActor's seat
        self.muted = join.restoring
        self._is_recoverable = join.recoverable
        self._latest = _NO_TURN
        """The last turn received. A request to act in an earlier one has run out."""
        self._seen = _NO_TURN
        """The last turn that has been handled. It is behind `_latest` while the actor is busy."""
        self._present_tick = 0  # as the last message or the ending gave it, which may be beyond the last turn's
        self._final_tick: int | None = None
        self._past: list[events.Event] = []  # gathered for `restore`
        self._deciding = False  # an `act` is being awaited
        self._told_of_end = False
        self._observes = False  # the actor has an `on_observation`
        self._may_grade = True
        self._weights: CachedVersion | None = None  # held, so that other seats share it after the cache has let it go
        self._is_loading = False
        self._has_acted = False
        self._began_at = 0.0  # when the actor was given its present turn
        self._memory: list[object] | None = None  # what the actor held at its start, until that changes
        self.stopwatch = Stopwatch(host.own_time) if host.own_time else None

    def begin(self, implementation: Implementation, game: CompiledSpec, join: events.Join) -> Work | None:
        """Makes the seat and its actor, loads any weights, and calls `on_start`."""
        self.spec = game
        self.errors_are_outages = implementation.errors_are_outages
        # The orchestrator has checked that the two specs agree on this seat's messages.
        own_spec = implementation.spec_in(game)
        self._own_spec = own_spec
        actor_class = game.in_seat(own_spec.classes_with(join.lengths)[self._actor_class], self.name)
        self._action_space: Any = actor_class.action_space
        self._action_class: Any = getattr(actor_class.action_space, "message_class", None)
        config = actor_class.config_space.decode(join.config) if actor_class.config_space else None
        options = implementation.options | json.loads(join.options) if join.options else implementation.options
        self._seat = Seat(
            trial_id=self.trial_id,
            name=self.name,
            actor_class=actor_class.name,
            config=config,
            rules=join.rules,
            actors=self.actors,
            environment_name=self.environment_name,
            spec=own_spec.public,
            observation_space=actor_class.observation_space,
            action_space=actor_class.action_space,
            state={},
            shared=implementation.state,
            max_rejections=join.max_rejections,
            rollout=join.rollout,
            _seed=join.seed,
            _uses=implementation.uses,
            _sender=self,
            _options=options,
            _has_unread_options=bool(join.options),
            _sandbox=join.sandbox,
        )
        actor = implementation.make() if implementation.shared is None else implementation.shared
        self._actor = actor
        self._is_external = isinstance(actor, actors.ExternalActor)
        self._observes = actors.overrides(actor, "on_observation")
        if isinstance(actor, Actor):
            actor.seat = self._seat
        if join.weights is not None:
            return self._load_and_start(join.weights)
        if (starting := self._call_on_start()) is not None:
            return self._finish_starting(starting)
        self._note_memory()
        return None

    def _finish_starting(self, starting: Any) -> Work:
        yield from await_if_needed(starting)
        self._note_memory()

    def _note_memory(self) -> None:
        """Notes what a player holds at its start, if it has no `restore` with which to get a memory back."""
        if self._action_space and not (self._is_external or actors.overrides(self._actor, "restore")):
            self._memory = self._snapshot()

    def _snapshot(self) -> list[object]:
        """Returns an outline of what the actor now holds for this seat."""
        # A BatchActor's attributes belong to no one seat, and an actor's only attribute is its `seat`.
        if self._add_to_batch or len(getattr(self._actor, "__dict__", ())) == 1:
            return snapshot(None, self._seat) if self._seat.state else []
        return snapshot(self._actor, self._seat)

    def _report_memory(self) -> None:
        """Tells the orchestrator, once, that the actor has kept something which a new instance could not get back."""
        self._memory = None
        self.host.send(pb.Frame(slot=self.slot, remembers=pb.Remembers()), 0)

    def _call_on_start(self) -> Any:
        """Calls the actor's `on_start`, whose time counts towards its first answer, and returns its result."""
        watch = self.stopwatch
        if watch is None:
            return self._actor.on_start(self._seat)
        watch.start()
        starting = self._actor.on_start(self._seat)
        watch.stop()
        if starting is not None and inspect.isawaitable(starting):
            return timed(starting, [watch])
        return starting

    def _load_and_start(self, version: pb.WeightsVersion) -> Work:
        """Waits for the seat's weights to be fetched and loaded, and then calls `on_start`."""
        self._weights = self.host.take_weights(version)
        loading = self._weights.load(self.implementation, self._actor, self.host.fetch_weights, self.host.executor)
        if not loading.done():
            self._is_loading = True
            try:
                yield asyncio.shield(loading)  # other seats share the loading, so this one must not cancel it
            except Unavailable:
                self._actor = None  # it was never started, so it is not ended or closed
                raise
            finally:
                self._is_loading = False
            self._set_clock_for_loading(0)
        self._seat.weights = loading.result()
        yield from self._finish_starting(self._call_on_start())

    def _set_clock_for_loading(self, seconds: float) -> None:
        """Pauses the clock of a waiting turn for up to so many seconds, or with 0 starts it again."""
        if self._latest.act:
            self.host.send(pb.Frame(slot=self.slot, wait=pb.Wait(tick=self._latest.tick, seconds=seconds)), 0)
            self.host.flush()  # a plain `def` may be about to keep the executor from sending it

    def receive(self, event: events.Event) -> None:
        if type(event) is events.Turn:
            self._latest = event
            if self._deciding:
                self._stop_deciding()
            elif self._is_loading:
                self._set_clock_for_loading(LONGEST_PAUSE)
            self.run(self._on_turn, event)
            if self._observes and not event.act:
                self.run(self._report_progress)
        elif type(event) is events.Ending:
            self._on_ending(event)
        elif type(event) is pb.Frame:
            self._on_control(event)

    def _on_control(self, frame: pb.Frame) -> None:
        """Handles the rarer events, which stay protobuf frames."""
        kind = frame.WhichOneof("kind")
        if kind == "message":
            self._present_tick = frame.message.tick
            self.run(self._on_message, frame.message)
            self.run(self._report_progress)
        elif kind == "grade":
            self.run(self._on_grade, frame.grade)
            self.run(self._report_progress)
        elif kind == "expired":
            self._latest = replace(self._latest)  # so that the turn which was given out is no longer the latest
            self._stop_deciding()
            if self.stopwatch:
                self.run(self.stopwatch.reset)
        elif kind == "restored":
            self.run(self.host.send, frame, 0)  # sent back once all earlier work is done, which starts the clock
            self.run(self.host.flush)
        elif kind == "shown" and not self.failed:
            self._actor.on_shown(self._seat)
        elif kind == "past" and frame.past.HasField("frame"):
            past = from_orchestrator(frame.past.frame)
            self._past.append(past)
            if isinstance(past, events.Turn):
                self._latest = past
        elif kind == "past":  # an empty one ends the history
            self.run(self._restore)
        elif kind == "release":
            self.abandon("")

    def _stop_deciding(self) -> None:
        """Cancels an `act` whose turn has run out. A call on a thread cannot be stopped, so it is waited for."""
        if self._deciding and not self.is_on_thread:
            self.interrupt()

    def is_open(self, turn: Turn) -> bool:
        """Returns whether this turn can still be answered."""
        return actors.event_of(turn) is self._latest and not self.over

    def _report_progress(self) -> None:
        """Tells a recoverable trial that the events so far have been handled, and sends whatever is overdue."""
        if self._is_recoverable and not self.failed:
            self.send_in_sequence(pb.Frame(handled=pb.Handled()), "")
        self.host.flush_if_overdue()

    def abandon(self, why: str) -> None:
        """Gives up the slot. An actor that has not heard of an end is first told that the orchestrator was lost."""
        if self._told_of_end:
            if self._may_grade:  # the trial gave up waiting for its on_end
                self.interrupt()
            self._release()
        else:
            end = pb.End(reason=pb.END_REASON_UNREACHABLE, detail=f"the orchestrator was lost: {why}")
            self._on_ending(events.Ending(self.slot, end, self._latest.tick))

    def give_feedback(self, feedback: pb.Feedback) -> None:
        """Checks and sends the actor's feedback. It is by default for the last tick that the actor was given."""
        actor_class = self._actor_class
        check_giver(actor_class, gives_feedback=self.spec.actor_classes[actor_class].gives_feedback)
        if self.failed or not self._may_grade:
            raise ContractError(f"the feedback for '{feedback.to}' came after the trial's end")
        receivers(feedback.to, self.actors, self.name)
        if not feedback.HasField("tick"):
            feedback.tick = self._seen.tick if self._final_tick is None else self._final_tick
        check_feedback(feedback, max(self._present_tick, self._latest.tick))
        self.send_in_sequence(pb.Frame(feedback=feedback), "the feedback")

    def add_note(self, note: Any, usage: Mapping[str, float] | None) -> None:
        """Checks and sends a note that goes with no answer."""
        if self.failed or not self._may_grade:
            raise ContractError("the note came after the trial's end")
        frame = pb.Frame(slot=self.slot, note=pb.Note(note=to_json(note, "its note"), usage=usage))
        if (size := frame.ByteSize()) > self.host.largest:
            raise self.too_large(size, "its note")
        self.emit(self.host.send, frame, size)  # with no sequence: what a successor does again, it pays for again

    def wait(self, tick: int, seconds: float, *, since: float = 0, at_once: bool = False) -> None:
        """Pauses the clock of a tick's turn for up to `seconds`, counted from `since` seconds ago. 0 ends the pause."""
        if self.stopwatch and seconds > 0:
            self.stopwatch.pause(refund=since)
        elif self.stopwatch:
            self.stopwatch.resume()
        self.emit(self.host.send, pb.Frame(slot=self.slot, wait=pb.Wait(tick=tick, seconds=seconds, since=since)), 0)
        if at_once:  # a plain `def` is about to keep the executor from sending it
            self.emit(self.host.flush)

    def leave(self, why: Forfeit) -> None:
        """Forfeits from any thread, unless the trial is already over."""

        def forfeit() -> None:
            if not self.over:
                self.fail(why)

        self.emit(forfeit)

    def answer(self, turn: Turn, answer: Any) -> None:
        """Encodes and sends what `act` returned: an action, a `Reply` or an `Unreadable`."""
        action = events.Action(self.slot, turn.tick, b"")
        event = actors.event_of(turn)
        if isinstance(answer, _WITH_EXTRAS):
            if answer.note is not None:
                action.note = to_json(answer.note, "its note")
            if isinstance(answer, Unreadable):
                unreadable = pb.Unreadable(text=wire_text(answer.text), reason=wire_text(answer.reason))
                action.extra = pb.Action(unreadable=unreadable, usage=answer.usage)
                return self._send_action(event, action)
            if answer.usage:
                action.extra = pb.Action(usage=answer.usage)
            answer = answer.action
        try:
            action.payload = self._action_space.encode(answer)
        except ContractError as error:
            raise ContractError(f"its action is outside its action space: {error}") from None
        return self._send_action(event, action)

    def _send_action(self, turn: events.Turn, action: events.Action) -> None:
        """Adds the time taken and the number of the attempt to an encoded answer, and sends it."""
        size = len(action.payload) + len(action.note)
        self._has_acted = True
        action.own_seconds = perf_counter() - self._began_at
        if watch := self.stopwatch:
            action.seconds = watch.seconds
            action.paused_seconds = watch.paused_seconds
            watch.reset()
        if turn.extra is not None and turn.extra.attempt:
            action.extra = action.extra or pb.Action()
            action.extra.attempt = turn.extra.attempt
        if action.extra:
            size += action.extra.ByteSize()
        if size > self.host.largest:
            raise self.too_large(size, "its answer")
        if self._memory is not None and self._snapshot() != self._memory:
            self._report_memory()
        self.host.send(action, size)

    def _on_turn(self, event: events.Turn) -> Work | None:
        """Gives a turn to the actor's `act` or `on_observation`, or to its batch."""
        self._begun_on += 1
        if self.failed:
            return None
        if not event.act or event is not self._latest or self.over:  # a request that has run out is only observed
            if self._observes:
                turn = Turn(self._seat, event)
                self._seen = event
                return continuation(self._actor.on_observation(turn))
            actors.decode_observation(self._seat, event)  # a malformed one is reported, whoever gets it
            self._seen = event
            return None
        turn = Turn(self._seat, event)
        self._seen = event
        self._began_at = perf_counter()
        if self._add_to_batch:
            self._add_to_batch(self, turn)
            return None
        if self._is_external:
            self._actor.act(turn, partial(self._answer_later, turn))
            return None
        watch = self.stopwatch
        if watch is not None:
            watch.asked_at = self._began_at
            watch.start()
        answer = self._actor.act(turn)
        if watch is not None:
            watch.stop()
        # The usual types of answer come first, since the test for an awaitable is slow.
        if type(answer) is self._action_class:
            self._send_action(event, events.Action(self.slot, event.tick, answer.SerializeToString()))
        elif type(answer) is Reply or type(answer) is int or not inspect.isawaitable(answer):
            self.answer(turn, answer)
        else:
            return self._decide(turn, answer if watch is None else timed(answer, [watch]))
        return None

    def _decide(self, turn: Turn, deciding: Awaitable[Any]) -> Work:
        """Awaits an `async def act`, and sends its answer."""
        self._deciding = True
        try:
            answer = yield deciding
        finally:
            self._deciding = False
        self.answer(turn, answer)

    def _answer_later(self, turn: Turn, answer: Any) -> None:
        """Takes an `ExternalActor`'s answer, from any thread."""
        if isinstance(answer, Forfeit):
            self.emit(self.fail, answer)
        else:
            self.emit(self.run, self.answer, turn, answer)

    def _on_message(self, wire: pb.Message) -> Work | None:
        self._begun_on += 1
        return None if self.failed else continuation(self._actor.on_message(self._message(wire)))

    def _on_grade(self, grade: pb.Grade) -> Work | None:
        self._begun_on += 1
        return None if self.failed else continuation(self._actor.on_feedback(self._feedback(grade)))

    def _restore(self) -> Work:
        """Gives the actor its seat's past. Whatever the actor sends meanwhile is dropped."""
        history = [] if self.failed else self._read_past()
        self._past = []
        self.muted = True
        self._begun_on = len(history)
        self._sequence = self._begun_on << 32 | 2**31  # beyond all that the lost instance sent for these events
        if not self.failed:
            yield from await_if_needed(self._actor.restore(history))
        self.muted = False

    def _read_past(self) -> list[PastTurn | Message | Feedback]:
        """Returns the past events as a history, in which each action is joined to the turn before it."""
        history: list[PastTurn | Message | Feedback] = []
        for past in self._past:
            if isinstance(past, events.Turn):
                last_turn = PastTurn(Turn(self._seat, past))
                history.append(last_turn)
                self._seen = past
            elif isinstance(past, events.Action):
                is_unreadable = past.extra and past.extra.HasField("unreadable")
                last_turn.action = None if is_unreadable else self._action_space.decode(past.payload)
                last_turn.note = json.loads(past.note or "null")
            elif isinstance(past, pb.Frame) and past.HasField("message"):
                history.append(self._message(past.message))
            elif isinstance(past, pb.Frame) and past.HasField("grade"):
                history.append(self._feedback(past.grade))
        return history

    def _message(self, wire: pb.Message) -> Message:
        spec = self._own_spec if wire.type in self._own_spec.types.names else self.spec
        return Message(wire.sender, self.name, wire.tick, spec.unpack(wire), self._seat, wire.to)

    def _feedback(self, grade: pb.Grade) -> Feedback:
        sources = tuple(map(read_opinion, grade.sources))
        return Feedback(self.name, grade.tick, grade.value, sources, self._seat)

    def _on_ending(self, ending: events.Ending) -> None:
        """Interrupts work that no longer matters, and queues `on_end`. Only a seat that lingers keeps its slot."""
        self.over = True
        self._told_of_end = True
        self._may_grade = ending.linger
        self._present_tick = ending.tick
        if self._is_loading and not ending.linger:
            self._actor = None  # it was never started, so it is given nothing
            self.failed = True
            self.interrupt()
        elif self.muted and self.busy and not ending.linger and ending.end.reason not in _OWN_ENDS:
            self.failed = True  # it is only partly restored, so it is given no more than its end
            self.interrupt()
        elif self._deciding or (self.busy and ending.end.actor == self.name):  # that work may be what hung
            self.interrupt()
        if ending.linger or self._actor is None or actors.overrides(self._actor, "on_end"):
            self.run(self._end, ending)
        if not ending.linger:
            self._release()

    def _end(self, event: events.Ending) -> Work:
        """Calls the actor's `on_end`. A seat that lingers then tells the orchestrator that it is done."""
        self._begun_on += 1
        if self._actor is not None:
            self._final_tick = event.tick
            observation = None if self._seen is _NO_TURN else actors.decode_observation(self._seat, self._seen)
            ending = Ending(
                seat=self._seat,
                end=read_end(event.end),
                tick=event.tick,
                observation=observation,
                reward=event.reward,
                total_reward=event.total_reward,
                outcome=OUTCOMES.get(event.outcome),
            )
            yield from await_if_needed(self._actor.on_end(ending))
        if event.linger:
            self._may_grade = False
            self.host.send(pb.Frame(slot=self.slot, done=pb.Done()), 0)

    def _release(self) -> None:
        """Gives up the slot, and queues the actor's `close`."""
        self._may_grade = False
        self.host.forget(self)
        self.run(self._close)

    def _close(self) -> Work:
        try:
            if self._has_acted and not self.failed and actors.has_unread_options(self._seat):
                _warn("%s was given options, and '%s' never read seat.options", self.description, self.implementation)
            if isinstance(self._actor, Actor):  # a BatchActor outlives its seats
                closing = self._actor.close()
                if closing is not None:
                    yield from await_if_needed(closing)
        finally:
            # These refer back to this instance, and a cycle would wait for the garbage collector.
            self._actor = None
            self._seat = None
            self._weights = None
            self.finish_closing()
