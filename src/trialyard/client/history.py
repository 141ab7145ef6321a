"""Turns a trial's record into decoded ticks."""

import base64
import functools
import json
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, closing
from dataclasses import asdict, dataclass, field
from typing import Any, cast

from google.protobuf.message import Message as ProtobufMessage

from trialyard import pb
from trialyard.client.results import end_to_json
from trialyard.core.addressing import mean_feedback
from trialyard.disk_sort import DiskSort
from trialyard.errors import ContractError, InputError
from trialyard.record.codec import expanded_entries
from trialyard.spec.data import data_to_json, read_dictionary
from trialyard.spec.space import Space, action_name, decode_recorded_observation
from trialyard.spec.spec import ActorClass, CompiledSpec
from trialyard.spec.to_json import to_json
from trialyard.values import End, Feedback, Message, read_end, read_opinion

Parts = AsyncGenerator[pb.RecordPart, None]
Sources = dict[tuple[int, int], list[pb.Feedback]]  # by the seat and the tick that they grade


@dataclass(frozen=True, slots=True)
class Attempt:
    """An answer that could not be read."""

    actor: str
    text: str
    reason: str
    note: Any


@dataclass(frozen=True, slots=True)
class Note:
    """What an actor recorded apart from an answer."""

    actor: str
    note: Any


@dataclass(frozen=True, slots=True)
class Invalid:
    """Stands in for recorded bytes that are not in their space."""

    payload: bytes
    problem: str


@dataclass(slots=True)
class Tick:
    """What the actors saw at one tick, what they did, and what the environment gave for it. Mappings are by name."""

    tick: int
    observations: dict[str, Any] = field(default_factory=dict)
    actions: dict[str, Any] = field(default_factory=dict)
    rewards: dict[str, float] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    unreadable: list[Attempt] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)
    texts: dict[str, str] = field(default_factory=dict)
    legal_actions: dict[str, list[Any]] = field(default_factory=dict)
    """These two are there for the seats that use them."""
    absent: list[str] = field(default_factory=list)
    """Optional actors that gave no action. Their default action, if any, is in `actions`."""
    finished: list[str] = field(default_factory=list)
    dropped: dict[str, End] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    feedback: list[Feedback] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    info: dict[str, Any] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict, compare=False)
    """How long each action took."""
    rules: str = field(default="", repr=False)
    """At tick 0."""
    terminated: list[str] = field(default_factory=list)
    truncated: list[str] = field(default_factory=list)
    """These two name the seats of which the environment said so, apart from the others."""
    infos: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What came with each seat's observation."""
    teams: dict[str, str] = field(default_factory=dict)
    roles: dict[str, str] = field(default_factory=dict)
    """These two are what the game dealt at this tick."""
    other_notes: list[Note] = field(default_factory=list)
    _classes: Mapping[str, ActorClass] = field(default_factory=dict, compare=False, repr=False)
    _earned: tuple[dict[str, float], dict[str, Any]] = field(default=({}, {}), compare=False, repr=False)
    _forfeits: dict[str, float] = field(default_factory=dict, compare=False, repr=False)

    def to_json(self) -> dict[str, Any]:
        """Leaves out timings, so that equal trials give equal JSON, and legal actions and empty extras, for size."""
        spaces: Any = self._classes
        rare = {
            "rejected": self.rejected,
            "unreadable": [asdict(attempt) for attempt in self.unreadable],
            "notes": self.notes,
            "other_notes": [asdict(note) for note in self.other_notes],
            "texts": self.texts,
            "absent": self.absent,
            "finished": self.finished,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "teams": self.teams,
            "roles": self.roles,
            "dropped": {name: end_to_json(end) for name, end in self.dropped.items()},
            "messages": [
                {"sender": m.sender, "to": m.to, "content": content_to_json(m.content)} for m in self.messages
            ],
            "feedback": [
                {"actor": f.actor, "tick": f.tick, "value": f.value, "sources": [asdict(s) for s in f.sources]}
                for f in self.feedback
            ],
            "refusals": self.refusals,
            "info": self.info,
            "infos": {name: _json(data_to_json, info) for name, info in self.infos.items()},
        }
        return {
            "tick": self.tick,
            "observations": {n: _json(spaces[n].observation_space.to_json, v) for n, v in self.observations.items()},
            "actions": {n: _json(spaces[n].action_space.to_json, v) for n, v in self.actions.items()},
            "rewards": self.rewards,
            **{name: value for name, value in rare.items() if value},
        }


def _json(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Invalid):
        return {"invalid": value.problem, "base64": base64.b64encode(value.payload).decode()}
    return convert(value)


def observation_to_json(space: Any, payload: bytes) -> Any:
    return _json(space.to_json, _observation(space, payload))


def content_to_json(content: Any) -> Any:
    return _json(to_json, content) if isinstance(content, ProtobufMessage | Invalid) else content


@functools.lru_cache(maxsize=32)
def spec_of(wire: bytes) -> CompiledSpec:
    """Records that are read one after another mostly share their spec."""
    return CompiledSpec(pb.Spec.FromString(wire))


class TickAssembler:
    """Feedback goes with the tick that it grades, or with the present one if that has been taken away."""

    def __init__(self, heading: pb.RecordPart) -> None:
        self._names = [actor.name for actor in heading.params.actors]
        self._spec = spec_of(heading.spec.SerializeToString())
        classes = self._spec.classes_with(self._spec.lengths(heading.params.environment.config))
        known = (actor for actor in heading.params.actors if actor.actor_class in classes)
        self._classes = {actor.name: self._spec.in_seat(classes[actor.actor_class], actor.name) for actor in known}
        self._present = Tick(0, _classes=self._classes)
        self._ticks = {0: self._present}
        self._begun = False
        self._sources: Sources = {}

    def take(self, *, last: bool) -> Iterator[Tick]:
        """Gives up the ticks that are complete, and the present one too if it is the last."""
        for number in list(self._ticks):
            tick = self._ticks[number]
            if tick is not self._present or (last and tick != Tick(0)):
                # In seat order, not in the order that they happened to arrive.
                tick.actions = {name: tick.actions[name] for name in self._names if name in tick.actions}
                tick.unreadable.sort(key=lambda attempt: self._names.index(attempt.actor))
                yield self._ticks.pop(number)

    def feed(self, entry: pb.Entry) -> None:
        kind, name, tick = entry.WhichOneof("kind"), self._names[entry.seat], self._present
        if kind == "step":
            self._step(entry.step)
        elif kind == "action":
            self._action(name, entry)
        elif kind == "aids":
            self._aids(name, entry.aids.aids)
        elif kind == "absence":
            tick.absent.append(name)
            if entry.absence.HasField("default_action"):
                tick.actions[name] = self._decode_action(name, entry.absence.default_action)
        elif kind == "dropped":
            tick.dropped[name] = read_end(entry.dropped)
        elif kind == "forfeit_reward":
            tick.rewards[name] = tick.rewards.get(name, 0.0) + entry.forfeit_reward
            tick._forfeits[name] = entry.forfeit_reward
        elif kind == "message":
            self._message(entry.message)
        elif kind == "feedback":
            _add_feedback(self._ticks.get(entry.feedback.tick, tick), entry, self._names, self._sources)
        elif kind == "note":
            tick.other_notes.append(Note(name, json.loads(entry.note.note or "null")))
        elif kind == "refusal":
            tick.refusals.append(entry.refusal.detail)

    def _step(self, step: pb.Step) -> None:
        cause = self._present
        if self._begun:
            self._present = self._ticks[step.tick] = Tick(step.tick, _classes=self._classes)
        self._begun, self._present.rules = True, step.rules
        rewards, info = dict[str, float](), json.loads(step.info) if step.info else {}
        cause.info.update(info)
        if cause is not self._present:
            cause._earned = rewards, info
        for view in step.views:
            name = self._names[view.seat]
            if view.HasField("observation"):
                self._present.observations[name] = _observation(self._classes[name].observation_space, view.observation)
            if view.HasField("aids"):
                self._aids(name, view.aids)
            if view.reward or (name in cause.actions and cause is not self._present):
                cause.rewards[name] = cause.rewards.get(name, 0.0) + view.reward
                rewards[name] = view.reward
            if view.rejection:
                cause.rejected[name] = view.rejection
            if view.team:
                self._present.teams[name] = view.team
            if view.role:
                self._present.roles[name] = view.role
            if view.finished:
                cause.finished.append(name)
            if view.terminated:
                cause.terminated.append(name)
            if view.truncated:
                cause.truncated.append(name)

    def _aids(self, name: str, aids: pb.Aids) -> None:
        if aids.HasField("text"):
            self._present.texts[name] = aids.text
        if aids.HasField("info"):
            try:
                self._present.infos[name] = read_dictionary(aids.info)
            except ContractError as error:
                self._present.infos[name] = cast(Any, Invalid(aids.info.SerializeToString(), str(error)))
        if aids.HasField("legal_actions"):
            payloads = aids.legal_actions.payloads if self._classes[name].action_space else ()
            self._present.legal_actions[name] = [self._decode_action(name, one) for one in payloads]

    def _decode_action(self, name: str, payload: bytes) -> Any:
        space: Any = self._classes[name].action_space
        return _decoded(space.decode_strictly, payload)

    def _action(self, name: str, entry: pb.Entry) -> None:
        action, tick = entry.action, self._present
        note = json.loads(action.note) if action.note else None
        tick.seconds[name] = tick.seconds.get(name, 0.0) + entry.seconds
        if action.HasField("unreadable"):
            tick.unreadable.append(Attempt(name, action.unreadable.text, action.unreadable.reason, note))
            return
        tick.actions[name] = self._decode_action(name, action.payload)
        if action.note:
            tick.notes[name] = note

    def _message(self, message: pb.Message) -> None:
        try:
            content = self._spec.unpack(message)
        except ContractError as error:
            content = Invalid(message.payload, str(error))
        self._present.messages.append(Message(message.sender, message.to, message.tick, content))


async def ticks_with_feedback(read: Callable[[], Parts]) -> AsyncGenerator[Tick, None]:
    """A whole history in flat memory. Feedback may come long after its tick, so a first pass sorts it on disk."""
    with closing(DiskSort()) as feedback:
        async with aclosing(read()) as parts:
            async for part in parts:
                for entry in part.record.entries:
                    if entry.HasField("feedback"):
                        feedback.add(entry.feedback.tick, entry.SerializeToString())
        by_tick = feedback.items()
        upcoming = next(by_tick, None)
        async with aclosing(read_ticks(read(), promptly=True, with_feedback=False)) as ticks:
            async for tick in ticks:
                sources: Sources = {}
                while upcoming and upcoming[0] <= tick.tick:
                    _add_feedback(tick, pb.Entry.FromString(upcoming[1]), list(tick._classes), sources)
                    upcoming = next(by_tick, None)
                yield tick


def _add_feedback(tick: Tick, entry: pb.Entry, names: list[str], all_sources: Sources) -> None:
    graded = entry.feedback.tick
    for seat in entry.receivers:
        name, sources = names[seat], all_sources.setdefault((seat, graded), [])
        sources.append(entry.feedback)
        tick.feedback = [other for other in tick.feedback if (other.actor, other.tick) != (name, graded)]
        tick.feedback.append(Feedback(name, graded, mean_feedback(sources), tuple(map(read_opinion, sources))))


def check_recorded(heading: pb.RecordPart) -> None:
    if heading.params.result_only:
        raise InputError(f"only the result of trial '{heading.params.id}' was kept: its bridge had `record` below 1")


async def read_ticks(record: Parts, *, promptly: bool, with_feedback: bool = True) -> AsyncGenerator[Tick, None]:
    """`promptly` gives each tick up when it is complete, which keeps memory bounded."""
    async with aclosing(record) as parts:
        check_recorded(heading := await anext(parts))
        assembler = TickAssembler(heading)
        async for part in parts:
            for entry in expanded_entries(part.record):
                if with_feedback or not entry.HasField("feedback"):
                    assembler.feed(entry)
                if promptly and entry.HasField("step"):
                    for tick in assembler.take(last=False):
                        yield tick
    for tick in assembler.take(last=True):
        yield tick


def _decoded(decode: Callable[[bytes], Any], payload: bytes) -> Any:
    try:
        return decode(payload)
    except ContractError as error:
        return Invalid(payload, str(error))


def _observation(space: Space, payload: bytes) -> Any:
    return _decoded(functools.partial(decode_recorded_observation, space), payload)


def classes_in(tick: Tick) -> Mapping[str, ActorClass]:
    """Each seat's actor class."""
    return tick._classes


def action_names_in(tick: Tick) -> dict[str, str]:
    """By seat, for the actions that the game has a name for."""
    spaces = {seat: tick._classes[seat].action_space for seat, one in tick.actions.items() if type(one) is not Invalid}
    return {seat: name for seat, space in spaces.items() if space and (name := action_name(space, tick.actions[seat]))}


def earned_after(tick: Tick) -> tuple[dict[str, float], dict[str, Any]]:
    """The rewards and info of the step that followed. At tick 0, `rewards` and `info` hold the reset's too."""
    return tick._earned


def forfeits_in(tick: Tick) -> dict[str, float]:
    """What seats earned by forfeiting at this tick. `rewards` holds it too."""
    return tick._forfeits
