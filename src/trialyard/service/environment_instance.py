"""Translates between events and one `Environment`."""

import functools
from time import perf_counter
from typing import Any

from trialyard import pb
from trialyard.core import events
from trialyard.core.events import AIDS, ALL_AIDS, IMAGE, LEGAL_ACTIONS, NO_PAST_VIEWS, ONLY_WHEN_ASKED, TEXT, members
from trialyard.core.participants import KEPT_SEED
from trialyard.errors import ContractError
from trialyard.service.actor import Unavailable
from trialyard.service.encoding import wire_text
from trialyard.service.environment import NOTHING, Environment, ServedTrial, Step
from trialyard.service.generators import Generators
from trialyard.service.implementation import Implementation
from trialyard.service.instance import Instance, InstanceHost, Work, await_if_needed, continuation
from trialyard.service.kept import ReusableEnvironment
from trialyard.service.step_encoder import encoder_for
from trialyard.spec.spaces.data import read_dictionary
from trialyard.spec.spaces.space import Space
from trialyard.values import Message

_PLAIN_LISTS = (list, range)  # which spare the slow test for an awaitable
_NO_INFOS: dict[int, bytes] = {}


class EnvironmentInstance(Instance):
    __slots__ = (
        "_aids",
        "_began_at",
        "_encoder",
        "_environment",
        "_game",
        "_gives_aids",
        "_has_kept_seed",
        "_kept",
        "_key",
        "_may_act",
        "_past_ticks",
        "_trial",
        "_uses",
    )

    def __init__(self, host: InstanceHost, start: events.Start) -> None:
        super().__init__(host, start, start.name, start.name)
        self._uses = start.uses or [0] * len(start.seats)
        self._environment: Any = None
        self._trial: Any = None
        self._has_kept_seed = False
        self._past_ticks = start.past_ticks
        self._game = Generators(start.seed, "game")
        self._aids = Generators(start.seed, "aids")  # apart, so that who uses which aids changes nothing in the game

    def begin(self, implementation: Implementation, start: events.Start) -> Work:
        self._began_at = perf_counter()
        self.spec = spec = implementation.spec_in(None)
        self._encoder = encoder_for(spec, self.actors)
        self._may_act = self._encoder.players
        configs = _config(spec.environment_config, start.config), _config(spec.trial_config, start.trial_config)
        reset, self._kept = start.reset, implementation.kept
        self._key, options = (reset.keep, read_dictionary(reset.options) or None) if reset is not None else ("", None)
        make = functools.partial(self._game.call, implementation.make)
        environment: Any = self._kept.take(reset, make) if reset and self._key else make()
        self._environment, used = environment, functools.reduce(int.__or__, start.uses, 0)
        self._gives_aids = used & ALL_AIDS
        self._trial = ServedTrial(
            self.trial_id, self.actors, *configs, start.seed, spec.public, _aid_names(used), self.send, options
        )
        if is_reusable := isinstance(environment, ReusableEnvironment):
            environment.next_reset = reset
        _check_declared(environment, implementation)
        if type(step := self._game.call(environment.reset, self._trial)) is not Step:
            step = yield from await_if_needed(step)
        _check_declared(environment, implementation)
        if type(rules := self._aids.call(environment.rules)) is not str:
            rules = yield from await_if_needed(rules)
        yield from self._report(step, 0, wire_text(rules or ""), environment.random_state if is_reusable else b"") or ()

    def receive(self, event: events.Event) -> None:
        if type(event) is events.Actions:
            self.run(self._step, event)
        elif type(event) is events.Ending:
            self.abandon("")
        elif type(event) is pb.Frame and event.HasField("message"):
            self.run(self._on_message, event.message)
        elif type(event) is pb.Frame and event.HasField("reseed"):
            self.run(self._reseed, event.reseed.seed)

    def abandon(self, why: str) -> None:
        self.over = True
        self.host.forget(self)
        self.interrupt()
        self.run(self._close)

    def _step(self, given: events.Actions) -> Work | None:
        self._begun_on += 1
        if self.over:
            return None
        actions, readers, payloads = {}, self._encoder.readers, iter(given.payloads)
        for index in members(given.seats):
            name, decode = readers[index]
            try:
                actions[name] = decode(next(payloads))
            except ContractError as error:
                detail = f"its action is outside its action space: {error}"
                self.give_up(pb.Failure(kind=pb.Failure.KIND_FOREIGN_ACTION, seat=index, detail=detail))
                return None
        self._began_at = perf_counter()
        step = self._game.call(self._environment.step, actions)
        return self._report(step, given.tick + 1) if type(step) is Step else self._await_step(step, given.tick + 1)

    def _reseed(self, seed: int) -> Work:
        if self.over:
            return
        self._game.reseed(seed)
        is_done = self._trial.reseed(seed)
        if type(self._environment).reseed is not Environment.reseed:
            is_done = (yield from await_if_needed(self._game.call(self._environment.reseed, seed))) is not False
        self._has_kept_seed = not is_done

    def _await_step(self, step: Any, tick: int) -> Work:
        yield from self._report((yield from await_if_needed(step)), tick) or ()

    def _report(self, step: Any, tick: int, rules: str = "", random_state: bytes = b"") -> Work | None:
        if not isinstance(step, Step):
            raise ContractError(f"{'step' if tick else 'reset'} must return a ty.Step, not {type(step).__name__}")
        stepped_at = perf_counter()
        if self._has_kept_seed:
            step.info, self._has_kept_seed = {**step.info, KEPT_SEED: True}, False
        event = self._encoder.encode(step, self.slot, tick, self._may_act)
        event.own_seconds = stepped_at - self._began_at
        size = len(rules) + len(event.info) + sum(map(len, event.observations))
        if event.extra is not None:
            self._may_act &= ~event.extra.finished
            size += sum(map(len, event.extra.rejections.values()))
        if rules or random_state:
            event.extra = event.extra or events.StepExtra()
            event.extra.rules, event.extra.random_state = rules, random_state
        infos = (
            _NO_INFOS if step.infos is NOTHING else self._encoder.encode_infos(step.infos, event.observed | event.asked)
        )
        if self._gives_aids or infos:
            return self._send_with_aids(event, size, infos)
        self._send(event, size)
        return None

    def _send(self, event: events.Event, size: int) -> None:
        if size > self.host.largest:
            raise self.too_large(size, "the step")
        self.host.send(event, size)

    def _send_with_aids(self, event: events.Step, size: int, infos: dict[int, bytes]) -> Work:
        """Computes each seat's aids, and sends the step. Joined protobuf messages read as one."""
        began_at = perf_counter()
        environment = self._environment
        call = self._aids.call
        gathered = []
        added = 0
        for index in members(event.observed | event.asked):
            wanted = self._uses[index]
            if wanted & NO_PAST_VIEWS and event.tick < self._past_ticks:
                wanted &= LEGAL_ACTIONS
            if not event.asked >> index & 1:
                wanted &= 0 if wanted & ONLY_WHEN_ASKED else TEXT | IMAGE
            aids = b""
            if wanted & LEGAL_ACTIONS:
                legal = call(environment.legal_actions, self.actors[index].name)
                if type(legal) in _PLAIN_LISTS or (legal := (yield from await_if_needed(legal))) is not None:
                    aids = self._encoder.encode_legal_actions(index, legal)
            if wanted & TEXT:
                text = call(environment.text, self.actors[index].name)
                if type(text) is str or (text := (yield from await_if_needed(text))) is not None:
                    aids += pb.Aids(text=wire_text(text)).SerializeToString()
            if wanted & IMAGE:
                image = yield from await_if_needed(call(environment.image, self.actors[index].name))
                aids += b"" if image is None else pb.Aids(image=image).SerializeToString()
            if index in infos:
                aids += infos[index]
            gathered.append(aids)
            added += len(aids)
        event.own_seconds += perf_counter() - began_at
        event.aids = gathered if added else ()
        self._send(event, size + added)

    def _on_message(self, wire: pb.Message) -> Work | None:
        self._begun_on += 1
        message = Message(wire.sender, self.name, wire.tick, self.spec.unpack(wire))
        return None if self.failed else continuation(self._game.call(self._environment.on_message, message))

    def _close(self) -> Work:
        try:
            if isinstance(self._environment, ReusableEnvironment) and self._key:
                self._kept.give_back(self._key, self._environment)
            elif self._environment is not None and (closing := self._environment.close()) is not None:
                yield from await_if_needed(closing)
        finally:
            self._environment = self._trial = None  # they refer back to us, and a cycle waits for the collector
            self.finish_closing()


def _check_declared(environment: Environment, implementation: Implementation) -> None:
    """Refuses an instance that says it is not replayable, if the orchestrator has been told otherwise."""
    if implementation.is_replayable and not environment.replayable:
        raise Unavailable("set `replayable = False` on its class: an instance says so too late", permanent=True)


@functools.cache
def _aid_names(used: int) -> frozenset[str]:
    return frozenset(name for name, aid in AIDS.items() if used & aid)


def _config(space: Space | None, payload: bytes) -> Any:
    return space.decode(payload) if space else None
