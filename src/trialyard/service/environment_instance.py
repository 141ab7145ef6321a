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

_PLAIN_LISTS = (list, range)  # legal actions of these types are spared the slow test for an awaitable
_NO_INFOS: dict[int, bytes] = {}


class EnvironmentInstance(Instance):
    """Runs the environment of one trial: it turns events into calls of its methods, and its steps into events."""

    __slots__ = (
        "_aid_generators",
        "_began_at",
        "_encoder",
        "_environment",
        "_game_generators",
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
        self._has_kept_seed = False  # a fork's new seed could not be taken, which the next step's info must say
        self._past_ticks = start.past_ticks
        # The aids have generators of their own, so that who uses which aids changes nothing in the game.
        self._game_generators = Generators(start.seed, "game")
        self._aid_generators = Generators(start.seed, "aids")

    def begin(self, implementation: Implementation, start: events.Start) -> Work:
        """Makes the environment or takes a kept one, resets it, and sends the step of tick 0."""
        self._began_at = perf_counter()
        spec = implementation.spec_in(None)
        self.spec = spec
        self._encoder = encoder_for(spec, self.actors)
        self._may_act = self._encoder.players  # the set of players that have not finished
        config = _config(spec.environment_config, start.config)
        trial_config = _config(spec.trial_config, start.trial_config)

        # A training loop's reset may bring options, and a key under which its environment is kept between trials.
        reset = start.reset
        self._kept = implementation.kept
        self._key = ""
        options = None
        if reset is not None:
            options = read_dictionary(reset.options) or None
            self._key = reset.keep
        make = functools.partial(self._game_generators.call, implementation.make)
        environment: Any = self._kept.take(reset, make) if reset and self._key else make()
        self._environment = environment

        used = functools.reduce(int.__or__, start.uses, 0)
        self._gives_aids = used & ALL_AIDS
        self._trial = ServedTrial(
            id=self.trial_id,
            actors=self.actors,
            config=config,
            trial_config=trial_config,
            seed=start.seed,
            spec=spec.public,
            uses=_aid_names(used),
            _send=self.send,
            options=options,
            max_steps=start.max_steps,
        )
        is_reusable = isinstance(environment, ReusableEnvironment)
        if is_reusable:
            environment.next_reset = reset

        _check_declared(environment, implementation)
        step = self._game_generators.call(environment.reset, self._trial)
        if type(step) is not Step:
            step = yield from await_if_needed(step)
        _check_declared(environment, implementation)  # again, since `reset` may have set it
        rules = self._aid_generators.call(environment.rules)
        if type(rules) is not str:
            rules = yield from await_if_needed(rules)
        random_state = environment.random_state if is_reusable else b""
        sending = self._report(step, 0, wire_text(rules or ""), random_state)
        if sending is not None:
            yield from sending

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
        """Gives up the slot, interrupts the environment's work and closes it. The trial's end does the same."""
        self.over = True
        self.host.forget(self)
        self.interrupt()
        self.run(self._close)

    def _step(self, event: events.Actions) -> Work | None:
        """Decodes a tick's actions, plays them and sends the next step. A bad action is blamed on its actor."""
        self._begun_on += 1
        if self.over:
            return None
        actions = {}
        readers = self._encoder.readers
        payloads = iter(event.payloads)
        for index in members(event.seats):
            name, decode = readers[index]
            try:
                actions[name] = decode(next(payloads))
            except ContractError as error:
                detail = f"its action is outside its action space: {error}"
                self.give_up(pb.Failure(kind=pb.Failure.KIND_FOREIGN_ACTION, seat=index, detail=detail))
                return None
        self._began_at = perf_counter()
        step = self._game_generators.call(self._environment.step, actions)
        if type(step) is Step:
            return self._report(step, event.tick + 1)
        return self._await_step(step, event.tick + 1)

    def _reseed(self, seed: int) -> Work:
        """Gives the game a fork's new seed, and notes whether some of its chance may have kept the old one."""
        if self.over:
            return
        self._game_generators.reseed(seed)
        is_reseeded = self._trial.reseed(seed)
        if type(self._environment).reseed is not Environment.reseed:
            answer = yield from await_if_needed(self._game_generators.call(self._environment.reseed, seed))
            is_reseeded = answer is not False
        self._has_kept_seed = not is_reseeded

    def _await_step(self, step: Any, tick: int) -> Work:
        step = yield from await_if_needed(step)
        sending = self._report(step, tick)
        if sending is not None:
            yield from sending

    def _report(self, step: Any, tick: int, rules: str = "", random_state: bytes = b"") -> Work | None:
        """Checks, encodes and sends a step. If it needs aids, this returns the work that adds them and sends it."""
        if not isinstance(step, Step):
            raise ContractError(f"{'step' if tick else 'reset'} must return a ty.Step, not {type(step).__name__}")
        stepped_at = perf_counter()
        if self._has_kept_seed:
            step.info = {**step.info, KEPT_SEED: True}
            self._has_kept_seed = False
        event = self._encoder.encode(step, self.slot, tick, self._may_act)
        event.own_seconds = stepped_at - self._began_at
        size = len(rules) + len(event.info) + sum(map(len, event.observations))
        if event.extra is not None:
            self._may_act &= ~event.extra.finished
            size += sum(map(len, event.extra.rejections.values()))
        if not tick and (rules or random_state or self._trial.sandbox is not None):
            event.extra = event.extra or events.StepExtra()
            event.extra.sandbox = self._trial.sandbox
            event.extra.rules = rules
            event.extra.random_state = random_state
        if step.infos is NOTHING:
            infos = _NO_INFOS
        else:
            infos = self._encoder.encode_infos(step.infos, event.observed | event.asked)
        if self._gives_aids or infos:
            return self._send_with_aids(event, size, infos)
        self._send(event, size)
        return None

    def _send(self, event: events.Event, size: int) -> None:
        if size > self.host.largest:
            raise self.too_large(size, "the step")
        self.host.send(event, size)

    def _send_with_aids(self, event: events.Step, size: int, infos: dict[int, bytes]) -> Work:
        """Computes each seat's aids, and sends the step.

        A seat's aids are serialised one by one and joined, since joined protobuf messages read as one.
        """
        began_at = perf_counter()
        environment = self._environment
        call = self._aid_generators.call
        gathered = []
        added_bytes = 0
        for index in members(event.observed | event.asked):
            wanted = self._uses[index]
            if wanted & NO_PAST_VIEWS and event.tick < self._past_ticks:
                wanted &= LEGAL_ACTIONS
            if not event.asked >> index & 1:  # a seat that is not asked gets no legal actions
                wanted &= 0 if wanted & ONLY_WHEN_ASKED else TEXT | IMAGE
            aids = b""
            if wanted & LEGAL_ACTIONS:
                legal = call(environment.legal_actions, self.actors[index].name)
                if type(legal) not in _PLAIN_LISTS:
                    legal = yield from await_if_needed(legal)
                if legal is not None:
                    aids = self._encoder.encode_legal_actions(index, legal)
            if wanted & TEXT:
                text = call(environment.text, self.actors[index].name)
                if type(text) is not str:
                    text = yield from await_if_needed(text)
                if text is not None:
                    aids += pb.Aids(text=wire_text(text)).SerializeToString()
            if wanted & IMAGE:
                image = yield from await_if_needed(call(environment.image, self.actors[index].name))
                if image is not None:
                    aids += pb.Aids(image=image).SerializeToString()
            if index in infos:
                aids += infos[index]
            gathered.append(aids)
            added_bytes += len(aids)
        event.own_seconds += perf_counter() - began_at
        event.aids = gathered if added_bytes else ()
        self._send(event, size + added_bytes)

    def _on_message(self, wire: pb.Message) -> Work | None:
        self._begun_on += 1
        message = Message(wire.sender, self.name, wire.tick, self.spec.unpack(wire))
        if self.failed:
            return None
        return continuation(self._game_generators.call(self._environment.on_message, message))

    def _close(self) -> Work:
        """Closes the environment, or keeps it for its training loop's next trial."""
        try:
            if isinstance(self._environment, ReusableEnvironment) and self._key:
                self._kept.give_back(self._key, self._environment)
            elif self._environment is not None:
                closing = self._environment.close()
                if closing is not None:
                    yield from await_if_needed(closing)
        finally:
            resources = self._trial.resources if self._trial else None
            # These refer back to this instance, and a cycle would wait for the garbage collector.
            self._environment = None
            self._trial = None
            try:
                if resources:
                    yield from await_if_needed(resources.aclose())
            finally:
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
