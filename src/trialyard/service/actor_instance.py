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
from trialyard.service.stopwatch import Stopwatch, timed
from trialyard.service.weights_cache import CachedVersion
from trialyard.spec.spec import CompiledSpec
from trialyard.values import OUTCOMES, Feedback, Message, read_end, read_opinion
from trialyard.wire.frames import from_orchestrator

AddToBatch = Callable[["ActorInstance", Turn], None]
_warn = Throttle(logging.getLogger("trialyard.service"), logging.WARNING, burst=1)
_WITH_EXTRAS = (Reply, Unreadable)
_NO_TURN = events.Turn(0, 0, b"", 0.0, False)


class ActorInstance(Instance):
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
        "_plain_answers",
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
        self._latest = _NO_TURN
        """The last turn received. A request to act in an earlier one has run out."""
        self._seen = _NO_TURN  # the last that the actor was given
        self._add_to_batch, self._actor_class = add_to_batch, join.seats[join.seat].actor_class
        self._actor: Any = None
        self._final_tick: int | None = None
        self._present_tick = 0
        self.muted, self._is_recoverable = join.restoring, join.recoverable
        self._past: list[events.Event] = []
        self._deciding = self._told_of_end = self._observes = False
        self._may_grade = True
        self._weights: CachedVersion | None = None  # held, so that other seats share it after the cache has let it go
        self._is_loading = False
        self._has_acted = False
        self._began_at = 0.0  # its present turn
        self._memory: list[object] | None = None  # what the actor held at its start, until that changes
        self.stopwatch = Stopwatch(host.own_time) if host.own_time else None

    def begin(self, implementation: Implementation, game: CompiledSpec, join: events.Join) -> Work | None:
        # The orchestrator has checked that the two specs agree on this seat's messages.
        self.spec, self.errors_are_outages = game, implementation.errors_are_outages
        self._own_spec = own_spec = implementation.spec_in(game)
        actor_class = game.in_seat(own_spec.classes_with(join.lengths)[self._actor_class], self.name)
        self._action_space: Any = actor_class.action_space
        self._action_class: Any = getattr(actor_class.action_space, "message_class", None)
        self._plain_answers = self._action_class, Reply, int  # which spare the slow test for an awaitable
        config = actor_class.config_space.decode(join.config) if actor_class.config_space else None
        self._seat = Seat(
            self.trial_id, self.name, actor_class.name, config, join.rules, self.actors, self.environment_name,
            own_spec.public, actor_class.observation_space, actor_class.action_space, {}, implementation.state,
            join.max_rejections, join.rollout, join.seed, implementation.uses, self,
            implementation.options | json.loads(join.options) if join.options else implementation.options,
            bool(join.options),
        )  # fmt: skip
        self._actor = actor = implementation.make() if implementation.shared is None else implementation.shared
        self._is_external, self._observes = (
            isinstance(actor, actors.ExternalActor),
            actors.overrides(actor, "on_observation"),
        )
        if isinstance(actor, Actor):
            actor.seat = self._seat
        if join.weights is not None:
            return self._load_and_start(join.weights)
        if (starting := self._timed(actor.on_start, self._seat)) is not None:
            return self._finish_starting(starting)
        self._note_memory()
        return None

    def _finish_starting(self, starting: Any) -> Work:
        yield from await_if_needed(starting)
        self._note_memory()

    def _note_memory(self) -> None:
        if self._action_space and not (self._is_external or actors.overrides(self._actor, "restore")):
            self._memory = self._snapshot()

    def _snapshot(self) -> list[object]:
        is_bare = self._add_to_batch or len(getattr(self._actor, "__dict__", ())) == 1  # it has only its seat
        return [] if is_bare and not self._seat.state else snapshot(None if is_bare else self._actor, self._seat)

    def _report_memory(self) -> None:
        """Says once that the actor has kept something, which it could not get back in a new instance."""
        self._memory = None
        self.host.send(pb.Frame(slot=self.slot, remembers=pb.Remembers()), 0)

    def _timed(self, method: Callable[[Any], Any], argument: Any) -> Any:
        """Calls one of the actor's methods whose time counts towards its next answer."""
        if (watch := self.stopwatch) is None:
            return method(argument)
        answer = watch.call(method, argument)
        is_plain = answer is None or type(answer) in self._plain_answers
        return answer if is_plain or not inspect.isawaitable(answer) else timed(answer, [watch])

    def _load_and_start(self, version: pb.WeightsVersion) -> Work:
        self._weights = self.host.take_weights(version)
        loading = self._weights.load(self.implementation, self._actor, self.host.fetch_weights, self.host.executor)
        if not loading.done():
            self._is_loading = True
            try:
                yield asyncio.shield(loading)
            except Unavailable:
                self._actor = None  # it was never started, so it is not ended or closed
                raise
            finally:
                self._is_loading = False
            self._set_clock_for_loading(0)
        self._seat.weights = loading.result()
        yield from self._finish_starting(self._timed(self._actor.on_start, self._seat))

    def _set_clock_for_loading(self, seconds: float) -> None:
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
            self.run(self.host.send, frame, 0)
            self.run(self.host.flush)
        elif kind == "shown" and not self.failed:
            self._actor.on_shown(self._seat)
        elif kind == "past" and frame.past.HasField("frame"):
            self._past.append(past := from_orchestrator(frame.past.frame))
            self._latest = past if isinstance(past, events.Turn) else self._latest
        elif kind == "past":
            self.run(self._restore)
        elif kind == "release":
            self.abandon("")

    def _stop_deciding(self) -> None:
        """Its turn has run out. A thread cannot be stopped, so that is waited for."""
        if self._deciding and not self.is_on_thread:
            self.interrupt()

    def is_open(self, turn: Turn) -> bool:
        return actors.event_of(turn) is self._latest and not self.over

    def _report_progress(self) -> None:
        if self._is_recoverable and not self.failed:
            self.send_in_sequence(pb.Frame(handled=pb.Handled()), "")
        self.host.flush_if_overdue()

    def abandon(self, why: str) -> None:
        if self._told_of_end:
            if self._may_grade:  # the trial gave up waiting for its on_end
                self.interrupt()
            self._release()
        else:
            end = pb.End(reason=pb.END_REASON_UNREACHABLE, detail=f"the orchestrator was lost: {why}")
            self._on_ending(events.Ending(self.slot, end, self._latest.tick))

    def give_feedback(self, feedback: pb.Feedback) -> None:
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
        if self.failed or not self._may_grade:
            raise ContractError("the note came after the trial's end")
        frame = pb.Frame(slot=self.slot, note=pb.Note(note=to_json(note, "its note"), usage=usage))
        if (size := frame.ByteSize()) > self.host.largest:
            raise self.too_large(size, "its note")
        self.emit(self.host.send, frame, size)  # with no sequence: what a successor does again, it pays for again

    def wait(self, tick: int, seconds: float, *, since: float = 0, at_once: bool = False) -> None:
        if self.stopwatch and seconds > 0:
            self.stopwatch.pause(refund=since)
        elif self.stopwatch:
            self.stopwatch.resume()
        self.emit(self.host.send, pb.Frame(slot=self.slot, wait=pb.Wait(tick=tick, seconds=seconds, since=since)), 0)
        if at_once:  # a plain `def` is about to keep the executor from sending it
            self.emit(self.host.flush)

    def leave(self, why: Forfeit) -> None:
        self.emit(lambda: None if self.over else self.fail(why))

    def answer(self, turn: Turn, answer: Any) -> None:
        action, event = events.Action(self.slot, turn.tick, b""), actors.event_of(turn)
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
        size, self._has_acted = len(action.payload) + len(action.note), True
        action.own_seconds = perf_counter() - self._began_at
        if watch := self.stopwatch:
            action.seconds = watch.seconds
            action.paused_seconds = watch.paused_seconds
            watch.reset()
        if turn.extra is not None and turn.extra.attempt:
            action.extra = action.extra or pb.Action()
            action.extra.attempt = turn.extra.attempt
        if (size := size + action.extra.ByteSize() if action.extra else size) > self.host.largest:
            raise self.too_large(size, "its answer")
        if self._memory is not None and self._snapshot() != self._memory:
            self._report_memory()
        self.host.send(action, size)

    def _on_turn(self, event: events.Turn) -> Work | None:
        self._begun_on += 1
        if self.failed:
            return None
        if not event.act or event is not self._latest or self.over:
            if self._observes:
                turn, self._seen = Turn(self._seat, event), event
                return continuation(self._actor.on_observation(turn))
            actors.decode_observation(self._seat, event)  # a malformed one is reported, whoever gets it
            self._seen = event
            return None
        turn, self._seen = Turn(self._seat, event), event
        self._began_at = perf_counter()
        if self._add_to_batch:
            self._add_to_batch(self, turn)
            return None
        if self._is_external:
            self._actor.act(turn, partial(self._answer_later, turn))
            return None
        if type(answer := self._timed(self._actor.act, turn)) is self._action_class:
            self._send_action(event, events.Action(self.slot, event.tick, answer.SerializeToString()))
        elif type(answer) is Reply or type(answer) is int or not inspect.isawaitable(answer):
            self.answer(turn, answer)
        else:
            return self._decide(turn, answer)
        return None

    def _decide(self, turn: Turn, deciding: Awaitable[Any]) -> Work:
        self._deciding = True
        try:
            answer = yield deciding
        finally:
            self._deciding = False
        self.answer(turn, answer)

    def _answer_later(self, turn: Turn, answer: Any) -> None:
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
        history: list[PastTurn | Message | Feedback] = []
        for past in self._past if not self.failed else ():
            if isinstance(past, events.Turn):
                history.append(last := PastTurn(Turn(self._seat, past)))
                self._seen = past
            elif isinstance(past, events.Action):
                is_unreadable = past.extra and past.extra.HasField("unreadable")
                last.action = None if is_unreadable else self._action_space.decode(past.payload)
                last.note = json.loads(past.note or "null")
            elif isinstance(past, pb.Frame) and (kind := past.WhichOneof("kind")) in ("message", "grade"):
                history.append(self._message(past.message) if kind == "message" else self._feedback(past.grade))
        self._past, self.muted, self._begun_on = [], True, len(history)
        self._sequence = self._begun_on << 32 | 2**31  # beyond all that the lost instance sent for these
        if not self.failed:
            yield from await_if_needed(self._actor.restore(history))
        self.muted = False

    def _message(self, wire: pb.Message) -> Message:
        spec = self._own_spec if wire.type in self._own_spec.types.names else self.spec
        return Message(wire.sender, self.name, wire.tick, spec.unpack(wire), self._seat, wire.to)

    def _feedback(self, grade: pb.Grade) -> Feedback:
        return Feedback(self.name, grade.tick, grade.value, tuple(map(read_opinion, grade.sources)), self._seat)

    def _on_ending(self, ending: events.Ending) -> None:
        self.over = self._told_of_end = True
        self._may_grade, self._present_tick = ending.linger, ending.tick
        if self._is_loading and not ending.linger:
            self._actor, self.failed = None, True  # it was never started, so it is given nothing
            self.interrupt()
        elif self._deciding or (self.busy and ending.end.actor == self.name):
            self.interrupt()
        if ending.linger or self._actor is None or actors.overrides(self._actor, "on_end"):
            self.run(self._end, ending)
        if not ending.linger:
            self._release()

    def _end(self, event: events.Ending) -> Work:
        self._begun_on += 1
        if self._actor is not None:
            self._final_tick = event.tick
            observation = None if self._seen is _NO_TURN else actors.decode_observation(self._seat, self._seen)
            end, outcome = read_end(event.end), OUTCOMES.get(event.outcome)
            ending = Ending(self._seat, end, event.tick, observation, event.reward, event.total_reward, outcome)
            yield from await_if_needed(self._actor.on_end(ending))
        if event.linger:
            self._may_grade = False
            self.host.send(pb.Frame(slot=self.slot, done=pb.Done()), 0)

    def _release(self) -> None:
        self._may_grade = False
        self.host.forget(self)
        self.run(self._close)

    def _close(self) -> Work:
        try:
            if self._has_acted and not self.failed and actors.has_unread_options(self._seat):
                _warn("%s was given options, and '%s' never read seat.options", self.description, self.implementation)
            if isinstance(self._actor, Actor) and (closing := self._actor.close()) is not None:
                yield from await_if_needed(closing)
        finally:
            self._actor = self._seat = self._weights = (
                None  # they refer back to us, and a cycle waits for the collector
            )
            self.finish_closing()
