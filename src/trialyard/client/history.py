"""Decodes a trial's recorded ticks."""

import base64
import functools
import json
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, closing
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from google.protobuf.message import Message as ProtobufMessage

from trialyard import pb
from trialyard.client.results import end_to_json
from trialyard.core.addressing import mean_feedback
from trialyard.core.events import members
from trialyard.errors import ContractError, InputError
from trialyard.record.feedback import SortedFeedback
from trialyard.record.ticks import NO_EXTRA, NO_STEP, RecordedTick, TickReader, is_unreadable
from trialyard.spec.protos.to_json import to_json
from trialyard.spec.spaces.data import data_to_json, read_dictionary, read_vector
from trialyard.spec.spaces.space import Space, action_name, decode_recorded_observation
from trialyard.spec.spec import ActorClass, CompiledSpec
from trialyard.values import End, Feedback, Message, read_end, read_opinion

Parts = AsyncGenerator[pb.RecordPart, None]
"""A trial's record as the orchestrator sends it. The first part is its heading, with the parameters and the spec."""
Sources = dict[tuple[int, int], list[pb.Feedback]]  # by the seat and the tick that they grade

# All of a tick's attributes but `seconds`, so that the ticks of equal trials are equal.
_COMPARED = (
    "tick",
    "observations",
    "actions",
    "rewards",
    "rejected",
    "unreadable",
    "notes",
    "texts",
    "legal_actions",
    "absent",
    "finished",
    "dropped",
    "messages",
    "feedback",
    "refusals",
    "info",
    "rules",
    "terminated",
    "truncated",
    "infos",
    "teams",
    "roles",
    "other_notes",
)


@dataclass(frozen=True, slots=True)
class Attempt:
    """A recorded answer that could not be read: what an actor returned as an `Unreadable`.

    Attributes:
        actor: The name of the actor that gave it.
        text: The text that could not be read.
        reason: Why it could not be read.
        note: The JSON value that came with it, or None.
    """

    actor: str
    text: str
    reason: str
    note: Any


@dataclass(frozen=True, slots=True)
class Note:
    """A note that an actor recorded apart from an answer, with `seat.add_note`.

    Attributes:
        actor: The name of the actor that recorded it.
        note: The JSON value.
    """

    actor: str
    note: Any


@dataclass(frozen=True, slots=True)
class Invalid:
    """Stands in for recorded bytes that are not in their space, and so cannot be decoded.

    Attributes:
        payload: The bytes as they were recorded.
        problem: Why they cannot be decoded.
    """

    payload: bytes
    problem: str


class Seating:
    """Holds all that it takes to decode one trial's record: its spec, and its seats' names and classes."""

    def __init__(self, params: pb.TrialParams, spec: CompiledSpec) -> None:
        self.params = params
        self.spec = spec
        self._classes = spec.classes_with(spec.lengths(params.environment.config))

    @cached_property
    def names(self) -> list[str]:
        """The seats' names, in seat order."""
        return [actor.name for actor in self.params.actors]

    @cached_property
    def classes(self) -> dict[str, ActorClass]:
        """Each seat's actor class, by name. A seat whose class the spec lacks is left out."""
        actors = enumerate(self.params.actors)
        return {actor.name: self.class_of(seat) for seat, actor in actors if actor.actor_class in self._classes}

    def rules(self, recorded: str) -> str:
        """Returns the game's rules, given those of its first step. A training loop's spec has them in their place."""
        return recorded or self.spec.wire.rules

    @cached_property
    def has_reward_spaces(self) -> bool:
        return any(actor_class.reward_space for actor_class in self._classes.values())

    def class_of(self, seat: int) -> ActorClass:
        """Returns the actor class of the seat with this number, with the spaces that it has in that seat."""
        actor = self.params.actors[seat]
        return self.spec.in_seat(self._classes[actor.actor_class], actor.name)


def seating_in(heading: pb.RecordPart) -> Seating:
    """Returns the seating that the first part of a record describes."""
    return Seating(heading.params, spec_of(heading.spec.SerializeToString()))


class Tick:
    """A tick of a trial's history: what the actors saw, what they did, and what the environment gave for it.

    Trialyard makes it, for a handle's `history` and `follow`. Its dictionaries are keyed by actors' names, except
    `info`. Each part is decoded when it is first read, and recorded bytes that are not in their space come back as an
    `Invalid`. Two ticks are equal if all but their `seconds` are.

    Attributes:
        tick: The tick's number, from 0.
        feedback: The feedback that grades this tick. From `follow`, it is the feedback that arrived during this tick,
            whichever tick it grades.
    """

    tick: int
    feedback: list[Feedback]

    def __init__(self, recorded: RecordedTick, seating: Seating) -> None:
        self.tick = recorded.step.tick
        self.feedback = []
        self._recorded = recorded
        self._seating = seating

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Tick):
            return NotImplemented
        if self._vectors_json() != other._vectors_json():
            return False
        return [getattr(self, name) for name in _COMPARED] == [getattr(other, name) for name in _COMPARED]

    def __repr__(self) -> str:
        fields = [f"{name}={getattr(self, name)!r}" for name in (*_COMPARED, "seconds") if name != "rules"]
        return f"Tick({', '.join(fields)})"

    @cached_property
    def observations(self) -> dict[str, Any]:
        """The observations that the environment gave at this tick. A seat that kept its last one is left out."""
        return {
            name: _observation(self._seating.classes[name].observation_space, payload)
            for name, payload in self._by_name(self._recorded.observations().items()).items()
        }

    @cached_property
    def actions(self) -> dict[str, Any]:
        """The actions that were taken on this tick's observations, with the default actions of absent actors."""
        actions = self._by_name(self._recorded.actions().items())
        return {name: self._action(name, payload) for name, payload in actions.items()}

    @cached_property
    def rewards(self) -> dict[str, float]:
        """The rewards that the actions led to, with the payments for forfeits. At tick 0, the reset's are added."""
        return self._by_name(self._recorded.rewards().items())

    @cached_property
    def reward_vectors(self) -> dict[str, Any]:
        """The vector rewards that came with the next tick's observations. Each is all since that seat's last action."""
        if not self._seating.has_reward_spaces:
            return {}
        return self._by_name((seat, _vector_in(aids)) for seat, aids in self._recorded.reward_vectors().items())

    @cached_property
    def rejected(self) -> dict[str, str]:
        """The environment's reason for each of this tick's actions that it rejected."""
        return self._by_name((self._recorded.result.extra or NO_EXTRA).rejections.items())

    @cached_property
    def unreadable(self) -> list[Attempt]:
        """The answers that could not be read. They are in seat order, and not in the order of their arrival."""
        attempts = []
        for answer in sorted(filter(is_unreadable, self._recorded.answers), key=lambda answer: answer.seat):
            assert answer.extra
            name = self._seating.names[answer.seat]
            unreadable = answer.extra.unreadable
            attempts.append(Attempt(name, unreadable.text, unreadable.reason, read_note(answer.note)))
        return attempts

    @cached_property
    def notes(self) -> dict[str, Any]:
        """The notes that came with the actions, as in `Reply(action, note=...)`."""
        return self._by_name((move.seat, read_note(move.note)) for move in self._recorded.moves() if move.note)

    @cached_property
    def other_notes(self) -> list[Note]:
        """The notes that actors recorded apart from an answer."""
        names = self._seating.names
        return [Note(names[entry.seat], read_note(entry.note.note)) for entry in self._recorded.entries("note")]

    @cached_property
    def texts(self) -> dict[str, str]:
        """Each seat's view in words, for the seats that use text."""
        return {name: aids.text for name, aids in self._aids.items() if aids.HasField("text")}

    @cached_property
    def legal_actions(self) -> dict[str, list[Any]]:
        """The actions that each seat could take, for the seats that were asked to act and use legal actions."""
        return {
            name: legal_actions_in(aids, self._seating.classes[name])
            for name, aids in self._aids.items()
            if aids.HasField("legal_actions")
        }

    @cached_property
    def infos(self) -> dict[str, dict[str, Any]]:
        """The dictionary that came with each seat's observation, as its `turn.info`."""
        return {name: info_in(aids) for name, aids in self._aids.items() if aids.HasField("info")}

    @cached_property
    def absent(self) -> list[str]:
        """The names of the optional actors that gave no action. Their default action, if any, is in `actions`."""
        return [self._seating.names[entry.seat] for entry in self._recorded.entries("absence")]

    @cached_property
    def finished(self) -> list[str]:
        """The names of the seats that this tick's actions put out of the game before the others."""
        return self._named([extra.finished for extra in self._recorded.extras()])

    @cached_property
    def terminated(self) -> list[str]:
        """The names of the seats that the environment flagged in `Step.terminations`, after this tick's actions."""
        return self._named([extra.terminations for extra in self._recorded.extras()])

    @cached_property
    def truncated(self) -> list[str]:
        """The names of the seats that the environment flagged in `Step.truncations`, after this tick's actions."""
        return self._named([extra.truncations for extra in self._recorded.extras()])

    @cached_property
    def dropped(self) -> dict[str, End]:
        """The optional actors that the trial went on without from this tick, each with the reason."""
        return self._by_name((entry.seat, read_end(entry.dropped)) for entry in self._recorded.entries("dropped"))

    @cached_property
    def messages(self) -> list[Message]:
        """The messages that participants sent during this tick, in the order that they were recorded."""
        return [self._message(entry.message) for entry in self._recorded.entries("message")]

    @cached_property
    def refusals(self) -> list[str]:
        """The orchestrator's reason for each thing that it refused during this tick, such as a late action."""
        return [entry.refusal.detail for entry in self._recorded.entries("refusal")]

    @cached_property
    def info(self) -> dict[str, Any]:
        """The `info` of the step that the actions led to. At tick 0, the reset's is there too."""
        return dict(json.loads(self._recorded.info() or "{}"))

    @cached_property
    def seconds(self) -> dict[str, float]:
        """The seconds that each actor took to answer, with its unreadable attempts."""
        seconds: dict[int, float] = {}
        for answer in self._recorded.answers:
            seconds[answer.seat] = seconds.get(answer.seat, 0.0) + answer.seconds
        return self._by_name(seconds.items())

    @cached_property
    def rules(self) -> str:
        """The game's rules in words, at tick 0. Empty at later ticks."""
        own = (self._recorded.step.extra or NO_EXTRA).rules
        return own if self.tick else self._seating.rules(own)

    @cached_property
    def teams(self) -> dict[str, str]:
        """The teams that the game dealt with this tick's observations."""
        return self._by_name((self._recorded.step.extra or NO_EXTRA).teams.items())

    @cached_property
    def roles(self) -> dict[str, str]:
        """The roles that the game dealt with this tick's observations."""
        return self._by_name((self._recorded.step.extra or NO_EXTRA).roles.items())

    @cached_property
    def _aids(self) -> dict[str, pb.Aids]:
        return self._by_name((seat, pb.Aids.FromString(aids)) for seat, aids in self._recorded.aids().items())

    def _by_name(self, by_seat: Iterable[tuple[int, Any]]) -> dict[str, Any]:
        names = self._seating.names
        return {names[seat]: value for seat, value in by_seat}

    def _named(self, sets: list[int]) -> list[str]:
        """Returns the names of the seats in these sets."""
        return [self._seating.names[seat] for seats in sets for seat in members(seats)]

    def _action(self, name: str, payload: bytes) -> Any:
        space: Any = self._seating.classes[name].action_space
        return _decoded(space.decode_strictly, payload)

    def _message(self, message: pb.Message) -> Message:
        try:
            content = self._seating.spec.unpack(message)
        except ContractError as error:
            content = Invalid(message.payload, str(error))
        return Message(message.sender, message.to, message.tick, content)

    def to_json(self) -> dict[str, Any]:
        """Returns the tick as a dictionary of JSON values.

        It leaves out `seconds`, so that equal trials give equal JSON. For size, it also leaves out the rules, the legal
        actions, and whatever is empty apart from the observations, actions and rewards.
        """
        classes: Any = self._seating.classes
        extras: dict[str, Any] = {"notes": self.notes, "texts": self.texts}
        if not self._recorded.is_ordinary():
            extras |= self._rare_json()
        extras["feedback"] = [_feedback_to_json(feedback) for feedback in self.feedback]
        extras["reward_vectors"] = self._vectors_json()
        extras["info"] = self.info
        extras["infos"] = {name: _json(data_to_json, info) for name, info in self.infos.items()}
        observations = {
            name: _json(classes[name].observation_space.to_json, observation)
            for name, observation in self.observations.items()
        }
        actions = {name: _json(classes[name].action_space.to_json, action) for name, action in self.actions.items()}
        return {
            "tick": self.tick,
            "observations": observations,
            "actions": actions,
            "rewards": self.rewards,
            **{name: value for name, value in extras.items() if value},
        }

    def _vectors_json(self) -> dict[str, Any]:
        return {name: _json(data_to_json, vector) for name, vector in self.reward_vectors.items()}

    def _rare_json(self) -> dict[str, Any]:
        """Returns the JSON of the parts that an ordinary tick does not have."""
        return {
            "rejected": self.rejected,
            "unreadable": [asdict(attempt) for attempt in self.unreadable],
            "other_notes": [asdict(note) for note in self.other_notes],
            "absent": self.absent,
            "finished": self.finished,
            "terminated": self.terminated,
            "truncated": self.truncated,
            "teams": self.teams,
            "roles": self.roles,
            "dropped": {name: end_to_json(end) for name, end in self.dropped.items()},
            "messages": [message_to_json(message) for message in self.messages],
            "refusals": self.refusals,
        }


def _feedback_to_json(feedback: Feedback) -> dict[str, Any]:
    sources = [asdict(source) for source in feedback.sources]
    return {"actor": feedback.actor, "tick": feedback.tick, "value": feedback.value, "sources": sources}


def _json(convert: Callable[[Any], Any], value: Any) -> Any:
    """Returns a decoded value's JSON by `convert`. An `Invalid` gives its problem and its bytes instead."""
    if isinstance(value, Invalid):
        return {"invalid": value.problem, "base64": base64.b64encode(value.payload).decode()}
    return convert(value)


def observation_to_json(space: Any, payload: bytes) -> Any:
    """Returns the JSON of a recorded observation, also of one that is not in its space."""
    return _json(space.to_json, _observation(space, payload))


def describe_action(space: Any, payload: bytes) -> tuple[str | None, Any]:
    """Returns the game's name for an action, if it has one, and the action's JSON."""
    action = _decoded(space.decode_strictly, payload)
    name = None if isinstance(action, Invalid) else action_name(space, action)
    return name, _json(space.to_json, action)


def content_to_json(content: Any) -> Any:
    """Returns the JSON of a message's content, which is a protobuf message, an `Invalid` or a string."""
    return _json(to_json, content) if isinstance(content, ProtobufMessage | Invalid) else content


@functools.lru_cache(maxsize=32)
def spec_of(wire: bytes) -> CompiledSpec:
    """Compiles a serialised spec. It is cached, since records that are read in a row mostly share their spec."""
    return CompiledSpec(pb.Spec.FromString(wire))


def message_to_json(message: Message) -> dict[str, Any]:
    """Returns a message's sender, address and content as JSON values."""
    return {"sender": message.sender, "to": message.to, "content": content_to_json(message.content)}


def read_note(note: str) -> Any:
    """Returns the value of a recorded note, or None if the note is empty."""
    return json.loads(note) if note else None


def info_in(aids: pb.Aids) -> Any:
    """Returns a seat's own info, as a dictionary or an `Invalid`."""
    try:
        return read_dictionary(aids.info)
    except ContractError as error:
        return Invalid(aids.info.SerializeToString(), str(error))


def _vector_in(aids: pb.Aids) -> Any:
    """Returns a seat's vector reward, as an array or an `Invalid`."""
    try:
        return read_vector(aids)
    except ContractError as error:
        return Invalid(aids.reward_vector.SerializeToString(), str(error))


def legal_actions_in(aids: pb.Aids, actor_class: ActorClass) -> list[Any]:
    """Returns the decoded legal actions in a seat's aids. An observer has none."""
    space = actor_class.action_space
    if not space:
        return []
    return [_decoded(space.decode_strictly, payload) for payload in aids.legal_actions.payloads]


def as_feedback(name: str, tick: int, sources: list[pb.Feedback]) -> Feedback:
    """Returns the `Feedback` that these sources add up to, for one tick of one actor."""
    return Feedback(name, tick, mean_feedback(sources), tuple(map(read_opinion, sources)))


def add_feedback(tick: Tick, entries: Iterable[pb.Entry], earlier: Sources) -> None:
    """Adds feedback entries to a tick's `feedback`, which has one item for each actor and tick that is graded.

    `earlier` holds the sources that have been met so far. They count in the items too, and it is updated.
    """
    for entry in entries:
        graded = entry.feedback.tick
        for seat in entry.receivers:
            name = tick._seating.names[seat]
            sources = earlier.setdefault((seat, graded), [])
            sources.append(entry.feedback)
            tick.feedback = [other for other in tick.feedback if (other.actor, other.tick) != (name, graded)]
            tick.feedback.append(as_feedback(name, graded, sources))


def check_recorded(heading: pb.RecordPart) -> None:
    """Raises InputError if a record's heading says that only the trial's result was kept."""
    if heading.params.result_only:
        raise InputError(f"only the result of trial '{heading.params.id}' was kept: its bridge had `record` below 1")


async def read_ticks(record: Parts, *, promptly: bool = True) -> AsyncGenerator[Tick, None]:
    """Yields a record's ticks. Each comes when it is complete, with the feedback that arrived during it.

    Without `promptly`, the whole record is read first, and each tick has the feedback that grades it.
    """
    held: dict[int, Tick] = {}
    sources: Sources = {}
    async with aclosing(_ticks_by_part(record)) as parts:
        async for ticks in parts:
            for tick in ticks:
                for entry in tick._recorded.entries("feedback"):
                    graded = held.get(entry.feedback.tick, tick)  # with `promptly`, no tick is held
                    add_feedback(graded, [entry], sources)
                if promptly:
                    yield tick
                else:
                    held[tick.tick] = tick
    for tick in held.values():
        yield tick


async def ticks_with_feedback(read: Callable[[], Parts]) -> AsyncGenerator[Tick, None]:
    """Yields a whole history in constant memory, each tick with the feedback that grades it.

    To do that it reads the record twice, by calling `read`.
    """
    with closing(await sorted_feedback(read())) as feedback:
        async with aclosing(_ticks_by_part(read())) as parts:
            async for ticks in parts:
                for tick in ticks:
                    if entries := feedback.take_before(tick.tick + 1):
                        add_feedback(tick, entries, {})
                    yield tick


async def sorted_feedback(record: Parts) -> SortedFeedback:
    """Gathers a record's feedback. The caller closes what is returned."""
    feedback = SortedFeedback()
    try:
        async with aclosing(record) as parts:
            async for part in parts:
                feedback.add(part.record)
    except BaseException:
        feedback.close()
        raise
    return feedback


async def _ticks_by_part(record: Parts) -> AsyncGenerator[Iterable[Tick], None]:
    """Yields the ticks that each part completes, and then the last tick. Use up each lot before taking the next."""
    async with aclosing(record) as parts:
        heading = await anext(parts)
        check_recorded(heading)
        seating = seating_in(heading)
        reader = TickReader(len(seating.names))
        async for part in parts:
            yield (Tick(recorded, seating) for recorded in reader.read(part.record))
    last = Tick(reader.present, seating)
    # A trial that ended before its first step has a tick only if something was recorded all the same.
    is_blank = reader.present.step is NO_STEP and last == Tick(RecordedTick(NO_STEP, [], [], NO_STEP), seating)
    if not is_blank or reader.present.entries("feedback"):
        yield [last]


def _decoded(decode: Callable[[bytes], Any], payload: bytes) -> Any:
    """Returns a payload's value, or an `Invalid` if it is not in its space."""
    try:
        return decode(payload)
    except ContractError as error:
        return Invalid(payload, str(error))


def _observation(space: Space, payload: bytes) -> Any:
    return _decoded(functools.partial(decode_recorded_observation, space), payload)


def classes_in(tick: Tick) -> Mapping[str, ActorClass]:
    """Returns each seat's actor class."""
    return tick._seating.classes


def seating_of(tick: Tick) -> Seating:
    """Returns the seating of the trial that a tick belongs to."""
    return tick._seating


def recorded_of(tick: Tick) -> RecordedTick:
    """Returns a tick undecoded."""
    return tick._recorded
