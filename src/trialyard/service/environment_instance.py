"""Translates between frames and one `Environment`."""

from collections.abc import Awaitable, Collection, Generator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trialyard import pb
from trialyard.core.rows import MOST_SEATS, STEP, Row, members
from trialyard.errors import ContractError, choose_from
from trialyard.service.catalogue import Entry
from trialyard.service.environment import NOTHING, Environment, Step, Trial
from trialyard.service.instance import Instance, Work, settled, to_json, wire_text
from trialyard.service.uses import AIDS
from trialyard.spec.space import Space
from trialyard.values import OUTCOMES, Message

if TYPE_CHECKING:
    from trialyard.service.session import Session

_WIRE_OUTCOMES = {str(outcome): number for number, outcome in OUTCOMES.items()}


class EnvironmentInstance(Instance):
    _environment: Environment

    def __init__(self, session: "Session", slot: int, start: pb.Start) -> None:
        super().__init__(session, slot, start.trial_id, start.name, start.seats)
        self._names = {actor.name: index for index, actor in enumerate(self.actors)}
        self._uses = {index: uses for index, uses in enumerate(start.uses) if uses.ByteSize()}
        self._made = False

    def begin(self, entry: Entry, start: pb.Start) -> Work:
        self.spec = spec = entry.spec_in(None)
        classes = [spec.actor_classes[actor.actor_class] for actor in self.actors]
        self._action_spaces: list[Any] = [actor_class.action_space for actor_class in classes]
        self._writers = [(name, 1 << i, classes[i].observation_space.encode) for name, i in self._names.items()]
        self._readers = [
            (name, getattr(self._action_spaces[i], "decode_strictly", bytes)) for name, i in self._names.items()
        ]
        self._may_act = sum(1 << index for index, space in enumerate(self._action_spaces) if space)
        fits_rows = not self._uses and len(classes) <= MOST_SEATS
        self._bits = {name: bit for name, bit, _ in self._writers} if fits_rows else None
        config, trial_config = (
            _config(spec._environment_config, start.config),
            _config(spec._trial_config, start.trial_config),
        )
        uses = frozenset(aid for aid in AIDS for used in self._uses.values() if getattr(used, aid))
        self._environment, self._made = entry.make(), True
        step = yield from settled(
            self._environment.reset(
                Trial(self.trial_id, self.actors, config, trial_config, start.seed, spec, uses, self.send)
            )
        )
        rules = yield from settled(self._environment.rules())
        yield from self._answer(step, 0, "reset", wire_text(rules or ""))

    def receive(self, frame: pb.Frame) -> None:
        kind = frame.WhichOneof("kind")
        if kind == "actions":
            wire = frame.actions
            self.run(self._step, wire.tick, wire.seats[:] or range(len(self.actors)), wire.payloads[:])
        elif kind == "refusal":
            self.session.refused(frame.refusal)
        elif kind == "message":
            self.run(self._hear, frame.message)
        elif kind == "ending":
            self.abandon("")

    def take_row(self, row: Row) -> None:
        self.run(self._step, row[2], members(row[3]), row[4])

    def abandon(self, why: str) -> None:
        self.over = True
        self.session.forget(self)
        self.interrupt()
        self.run(self._close)

    def _step(self, tick: int, seats: Sequence[int], payloads: Sequence[bytes]) -> Work | None:
        if self.over:
            return None
        actions, readers = {}, self._readers
        for index, payload in zip(seats, payloads):  # noqa: B905
            name, decode = readers[index]
            try:
                actions[name] = decode(payload)
            except ContractError as error:
                self.failed = self.over = True
                failure = self.session.frame(self.slot).failure
                failure.kind, failure.seat = pb.Failure.KIND_FOREIGN_ACTION, index
                failure.detail = f"its action is outside its action space: {error}"
                return None
        step = self._environment.step(actions)
        if type(step) is Step and self._answer_in_a_row(step, tick + 1):
            return None
        return self._answer(step, tick + 1, "step", "")

    def _answer_in_a_row(self, step: Step, tick: int) -> bool:
        """Declines a step that has more to say than a row holds, or a mistake to be named."""
        row, bits = self.session.row, self._bits
        if (
            not (row and bits)
            or step.done
            or step.truncated
            or step.rejected
            or step.finished
            or step.outcomes
            or step.info
        ):
            return False
        if type(step.observations) is not dict or not (type(step.rewards) is dict or step.rewards is NOTHING):
            return False
        observed, payloads, size = self._encode(step.observations)
        asked, rewarded, rewards = observed & self._may_act, 0, []
        try:
            if step.to_act is not None:
                asked = 0
                for name in step.to_act:
                    asked |= bits[name]
            if step.rewards:
                for name in sorted(step.rewards, key=bits.__getitem__):
                    rewarded |= bits[name]
                    rewards.append(step.rewards[name].__float__())
        except (KeyError, AttributeError, TypeError):
            return False
        row((self.slot, STEP, tick, observed, asked, rewarded, payloads, rewards), size)
        return True

    def _encode(self, observations: Mapping[str, Any]) -> tuple[int, list[bytes], int]:
        """The set of seats that are given one, their payloads, and the size of those."""
        observed, payloads, size = 0, [], 0
        for name, bit, encode in self._writers:
            if name in observations:
                try:
                    payloads.append(payload := encode(observations[name]))
                except ContractError as error:
                    raise ContractError(f"the observation for '{name}': {error}") from None
                observed |= bit
                size += len(payload)
        if len(payloads) != len(observations):
            self._unknown(next(name for name in observations if name not in self._names), "observations")
        if size > self.session.largest:
            raise self.too_large(size, "the step")
        return observed, payloads, size

    def _answer(self, step: Any, tick: int, method: str, rules: str) -> Work:
        step = yield from settled(step)
        if not isinstance(step, Step):
            raise ContractError(f"{method} must return a ty.Step, not {type(step).__name__}")
        _check_shape(step)
        for name in step.finished:
            self._may_act &= ~(1 << self._names[name]) if name in self._names else -1
        observed, payloads, size = self._encode(step.observations)
        if step.done or step.truncated:
            to_act: Any = ()
        elif (to_act := step.to_act) is None:
            to_act = [self.actors[index].name for index in members(observed & self._may_act)]
        aids = None
        if self._uses:
            aids = yield from self._gather_aids(step, to_act)
            if (size := size + sum(found.ByteSize() for found in aids.values())) > self.session.largest:
                raise self.too_large(size, "the step")

        frame = self.session.frame(self.slot, size)
        try:
            wire, views = frame.step, {}
            wire.tick = tick
            add = wire.views.add
            for index, payload in zip(members(observed), payloads, strict=True):
                view = views[self.actors[index].name] = add()
                view.seat = index
                view.observation = payload
            for name in to_act:
                (views[name] if name in views else self._view(wire, views, name, to_act)).act = True
            self._write_events(step, wire, views)
            if aids:
                for name, found in aids.items():
                    views[name].aids.CopyFrom(found)
            if rules:
                wire.rules = rules
        except BaseException:
            frame.ClearField("step")
            raise

    def _write_events(self, step: Step, wire: pb.Step, views: dict[str, pb.View]) -> None:
        wire.done, wire.truncated = bool(step.done), bool(step.truncated)
        for name, reward in step.rewards.items():
            if not hasattr(reward, "__float__"):
                raise ContractError(f"the reward for '{name}' must be a number, not {type(reward).__name__}")
            self._view(wire, views, name, "rewards").reward = float(reward)
        for name, reason in step.rejected.items():
            self._view(wire, views, name, "rejected").rejection = wire_text(reason) or "the move is not allowed"
        for name in step.finished:
            self._view(wire, views, name, step.finished).finished = True
        for name, outcome in step.outcomes.items():
            if outcome not in _WIRE_OUTCOMES:
                raise ContractError(f"the outcome for '{name}' must be 'win', 'draw' or 'loss', not {outcome!r}")
            self._view(wire, views, name, "outcomes").outcome = _WIRE_OUTCOMES[outcome]  # type: ignore[assignment]
        if step.info:
            wire.info = to_json(dict(step.info), "the step's info")

    def _view(self, wire: pb.Step, views: dict[str, pb.View], name: str, source: object) -> pb.View:
        if name not in views:
            views[name] = wire.views.add(seat=self._names[name] if name in self._names else self._unknown(name, source))
        return views[name]

    def _unknown(self, name: object, source: object) -> int:
        if source not in ("observations", "rewards", "rejected", "outcomes"):
            if isinstance(source, str):
                raise ContractError(f"to_act and finished are lists of names: write ['{source}']")
            source = "to_act or finished"
        raise ContractError(
            f"the step's {source} name '{name}', who is not in the trial; {choose_from(name, self._names)}"
        )

    def _gather_aids(self, step: Step, to_act: Any) -> Generator[Awaitable[Any], Any, dict[str, pb.Aids]]:
        gathered = {}
        for index, uses in self._uses.items():
            name, space = self.actors[index].name, self._action_spaces[index]
            acts = not isinstance(to_act, str) and name in to_act
            if not (acts or name in step.observations):
                continue
            aids = gathered[name] = pb.Aids()
            if uses.legal_actions and acts and space:
                legal = yield from settled(self._environment.legal_actions(name))
                if legal is not None:
                    aids.legal_actions.SetInParent()
                    try:
                        aids.legal_actions.payloads.extend([space.encode(action) for action in legal])
                    except ContractError as error:
                        raise ContractError(f"a legal action for '{name}': {error}") from None
            if uses.text and (text := (yield from settled(self._environment.text(name)))) is not None:
                aids.text = wire_text(text)
            if uses.image and (image := (yield from settled(self._environment.image(name)))) is not None:
                aids.image = image
        return gathered

    def _hear(self, wire: pb.Message) -> Work:
        if not self.failed:
            message = Message(wire.sender, self.name, wire.tick, self.spec._unpack(wire))
            yield from settled(self._environment.on_message(message))

    def _close(self) -> Work:
        try:
            if self._made:
                yield from settled(self._environment.close())
        finally:
            self.session.closed(self)


def _check_shape(step: Step) -> None:
    """None is taken for nothing."""
    for field in ("observations", "rewards", "rejected", "outcomes", "info"):
        value = getattr(step, field)
        if value is None:
            setattr(step, field, NOTHING)
        elif not (value is NOTHING or type(value) is dict or isinstance(value, Mapping)):
            raise ContractError(f"the step's {field} must be a mapping, not {type(value).__name__}")
    step.finished = step.finished or ()
    for names in (step.finished, () if step.to_act is None else step.to_act):
        if not (isinstance(names, Collection) and all(isinstance(name, str) for name in names)):
            raise ContractError(f"to_act and finished are lists of names, not {names!r}")


def _config(space: Space | None, payload: bytes) -> Any:
    return space.decode(payload) if space else None
