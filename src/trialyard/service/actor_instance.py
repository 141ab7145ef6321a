"""Translates between frames and the actor in one seat."""

import inspect
import json
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING, Any

from trialyard import pb
from trialyard.core.addressing import check_feedback, check_giver, receivers
from trialyard.core.rows import ACTION, TURN, Row
from trialyard.errors import ContractError
from trialyard.service.actor import Actor, Ending, Forfeit, PastTurn, Reply, Seat, Turn, Unreadable, _Driven
from trialyard.service.catalogue import Entry
from trialyard.service.instance import Instance, Work, rest_of, settled, to_json, wire_text
from trialyard.service.threads import on_threads
from trialyard.spec.spec import Spec
from trialyard.values import OUTCOMES, End, Feedback, Message, Opinion

if TYPE_CHECKING:
    from trialyard.service.batching import Batcher
    from trialyard.service.session import Session


_WITH_EXTRAS = (Reply, Unreadable)
_NOTHING_MORE = pb.Turn()


class ActorInstance(Instance):
    _seat: Seat

    def __init__(self, session: "Session", slot: int, join: pb.Join, batcher: "Batcher | None") -> None:
        super().__init__(session, slot, join.trial_id, join.seats[join.seat].name, join.seats)
        self.environment_name = join.environment_name
        self._latest: Row = (slot, TURN, 0)
        """The last turn received. A request to act in an earlier one has run out."""
        self._batcher = batcher
        self._actor: Any = None
        self._seen: bytes | None = None  # its last observation
        self._shown_tick = 0
        self._present_tick = 0
        self.muted = join.restoring
        self._past: list[pb.Frame] = []
        self._deciding = False
        self._may_grade = True
        self._told_of_end = False

    def begin(self, entry: Entry, game: Spec, join: pb.Join) -> Work:
        # The orchestrator has checked that the two specs agree on this seat's messages.
        self.spec = game
        self._own_spec = entry.spec_in(game)
        actor_class = self._own_spec.actor_classes[self.actors[join.seat].actor_class]
        self._gives_feedback = game.actor_classes[actor_class.name].gives_feedback
        self._action_space: Any = actor_class.action_space
        self._action_class: Any = getattr(actor_class.action_space, "message_class", None)
        config = actor_class.config_space.decode(join.config) if actor_class.config_space else None
        self._seat = Seat(
            self.trial_id, self.name, actor_class.name, config, join.rules, self.actors, self.environment_name,
            self._own_spec, actor_class.observation_space, actor_class.action_space, {}, entry.state,
            join.max_rejections, join.seed, entry.uses, self,
        )  # fmt: skip
        self._actor = entry.shared or entry.make()
        self._driven = isinstance(self._actor, _Driven)
        if isinstance(self._actor, Actor):
            self._actor.seat = self._seat
        yield from settled(self._actor.on_start(self._seat))

    def receive(self, frame: pb.Frame) -> None:
        kind = frame.WhichOneof("kind")
        if kind == "turn":
            turn = frame.turn
            self.take_row((self.slot, TURN, turn.tick, turn.observation, turn.reward, turn.act), turn)
        elif kind == "refusal":
            self.session.refused(frame.refusal)
        elif kind == "message":
            self._present_tick = frame.message.tick
            self.run(self._hear, frame.message)
        elif kind == "grade":
            self.run(self._take_grade, frame.grade)
        elif kind == "ending":
            self._wind_up(frame.ending)
        elif kind == "shown" and not self.failed:
            self._actor.on_shown(self._seat)
        elif kind == "past":
            if not frame.past.HasField("frame"):
                self.run(self._restore)
            else:
                self._past.append(frame.past.frame)
                if frame.past.frame.HasField("turn"):
                    self._latest = (self.slot, TURN, frame.past.frame.turn.tick)
        elif kind == "release":
            self.abandon("")

    def take_row(self, row: Row, wire: pb.Turn = _NOTHING_MORE) -> None:
        self._latest = row
        if self._deciding and self._task not in on_threads:
            self.interrupt()  # its turn has run out. A thread cannot be stopped, so that is waited for
        self.run(self._take_turn, row, wire)

    def abandon(self, why: str) -> None:
        if self._told_of_end:
            if self._may_grade:  # the trial gave up waiting for its on_end
                self.interrupt()
            self._let_go()
        else:
            end = pb.End(reason=pb.END_REASON_UNREACHABLE, detail=f"the orchestrator was lost: {why}")
            self._wind_up(pb.Ending(end=end, tick=self._latest[2]))

    def give_feedback(self, feedback: pb.Feedback) -> None:
        check_giver(self._seat.actor_class, gives_feedback=self._gives_feedback)
        if self.failed or not self._may_grade:
            raise ContractError(f"the feedback for '{feedback.to}' came after the trial's end")
        receivers(feedback.to, self.actors, self.name)
        if not feedback.HasField("tick"):
            feedback.tick = self._shown_tick
        check_feedback(feedback, max(self._present_tick, self._latest[2]))
        self.emit(lambda: self.session.frame(self.slot, len(feedback.comment)).feedback.CopyFrom(feedback))

    def wait(self, tick: int, seconds: float, *, since: float = 0, at_once: bool = False) -> None:
        self.emit(lambda: self.session.frame(self.slot).wait.CopyFrom(pb.Wait(tick=tick, seconds=seconds, since=since)))
        if at_once:  # a plain `def` is about to keep the worker from sending it
            self.emit(self.session.flush)

    def answer(self, turn: Turn, answer: Any) -> None:
        extras = None
        if isinstance(answer, _WITH_EXTRAS):
            extras = pb.Action(note="" if answer.note is None else to_json(answer.note, "its note"), usage=answer.usage)
            if isinstance(answer, Unreadable):
                extras.unreadable.text, extras.unreadable.reason = wire_text(answer.text), wire_text(answer.reason)
            else:
                answer = answer.action
        try:
            payload = b"" if extras and extras.HasField("unreadable") else self._action_space.encode(answer)
        except ContractError as error:
            raise ContractError(f"its action is outside its action space: {error}") from None
        self._send_action(turn, payload, extras)

    def _send_action(self, turn: Turn, payload: bytes, extras: pb.Action | None = None) -> None:
        size, session = len(payload) + extras.ByteSize() if extras else len(payload), self.session
        if size > session.largest:
            raise self.too_large(size, "its answer")
        if extras is None and session.row and (turn._wire is _NOTHING_MORE or not turn._wire.attempt):
            session.row((self.slot, ACTION, turn.tick, payload), size)
            return
        action = session.frame(self.slot, size).action
        action.tick = turn.tick
        action.payload = payload
        action.attempt = turn._wire.attempt
        if extras:
            action.MergeFrom(extras)

    def _take_turn(self, row: Row, wire: pb.Turn) -> Work | None:
        if self.failed:
            return None
        _, _, self._shown_tick, self._seen, reward, act = row
        turn = Turn(self._seat, row[2], row[3], reward, wire)
        if not act or row is not self._latest or self.over:
            return rest_of(self._actor.on_observation(turn))
        if self._batcher:
            self._batcher.add(self, turn)
        elif self._driven:
            self._actor.act(turn, partial(self._answer_later, turn))
        elif type(answer := self._actor.act(turn)) is self._action_class:
            self._send_action(turn, answer.SerializeToString())
        elif not inspect.isawaitable(answer):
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
            self.emit(lambda: self.fail(answer))
        else:
            self.emit(lambda: self.run(self.answer, turn, answer))

    def _hear(self, wire: pb.Message) -> Work:
        if not self.failed:
            yield from settled(self._actor.on_message(self._message(wire)))

    def _take_grade(self, grade: pb.Grade) -> Work:
        if not self.failed:
            yield from settled(self._actor.on_feedback(self._feedback(grade)))

    def _restore(self) -> Work:
        history: list[PastTurn | Message | Feedback] = []
        for frame in self._past if not self.failed else ():
            kind = frame.WhichOneof("kind")
            if kind == "turn":
                wire = frame.turn
                history.append(last := PastTurn(Turn(self._seat, wire.tick, wire.observation, wire.reward, wire)))
                self._seen, self._shown_tick = wire.observation, wire.tick
            elif kind == "action":
                last.action = (
                    None if frame.action.HasField("unreadable") else self._action_space.decode(frame.action.payload)
                )
                last.note = json.loads(frame.action.note or "null")
            elif kind in ("message", "grade"):
                history.append(self._message(frame.message) if kind == "message" else self._feedback(frame.grade))
        self._past = []
        if not self.failed:
            yield from settled(self._actor.restore(history))
        self.muted = False

    def _message(self, wire: pb.Message) -> Message:
        spec = self._own_spec if wire.type in self._own_spec._types.names else self.spec
        return Message(wire.sender, self.name, wire.tick, spec._unpack(wire), self._seat)

    def _feedback(self, grade: pb.Grade) -> Feedback:
        return Feedback(self.name, grade.tick, grade.value, tuple(map(Opinion._read, grade.sources)), self._seat)

    def _wind_up(self, ending: pb.Ending) -> None:
        self.over = self._told_of_end = True
        self._may_grade, self._present_tick = ending.linger, ending.tick
        if self._deciding or ending.end.actor == self.name:
            self.interrupt()
        self.run(self._end, ending)
        if not ending.linger:
            self._let_go()

    def _end(self, wire: pb.Ending) -> Work:
        if self._actor is not None:
            self._shown_tick = wire.tick
            observation = None if self._seen is None else self._seat.observation_space.decode(self._seen)
            outcome = OUTCOMES.get(wire.outcome)
            ending = Ending(
                self._seat, End._read(wire.end), wire.tick, observation, wire.reward, wire.total_reward, outcome
            )
            yield from settled(self._actor.on_end(ending))
        if wire.linger:
            self._may_grade = False
            self.session.frame(self.slot).done.SetInParent()

    def _let_go(self) -> None:
        self._may_grade = False
        self.session.forget(self)
        self.run(self._close)

    def _close(self) -> Work:
        try:
            if isinstance(self._actor, Actor):
                yield from settled(self._actor.close())
        finally:
            self.session.closed(self)
