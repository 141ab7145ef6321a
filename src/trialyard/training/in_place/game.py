"""Resets and steps an adapted game directly, and turns its steps into checked events."""

import logging
from typing import Any

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.core import events, faults
from trialyard.core.contract import step_violation
from trialyard.core.events import AIDS, members
from trialyard.core.trial import TrialMachine
from trialyard.errors import ContractError, Error, describe
from trialyard.games.adapters.base import Adapter
from trialyard.service.actor import Unavailable
from trialyard.service.encoding import unpack_legal_actions, wire_text
from trialyard.service.environment import NOTHING, ServedTrial, Step
from trialyard.service.generators import Generators
from trialyard.service.step_encoder import encoder_for
from trialyard.spec.spaces.arrays import ValueSpace
from trialyard.spec.spec import CompiledSpec
from trialyard.training.in_place.infos import LoneInfos

Legal = tuple[bytes, tuple[bytes, ...] | None]
"""A seat's legal actions: as a serialised `pb.Aids`, and as payloads if they are listed."""

_log_error = Throttle(logging.getLogger("trialyard.service"), logging.ERROR)
_MOST_REMEMBERED = 4096  # masks
_LONGEST_REMEMBERED = 1024  # bytes of a mask
_STEP_BYTES = 256  # about what a step takes in memory, beside its payloads
_NO_INFOS: dict[int, bytes] = {}
_TERMINATED = events.StepExtra(done=True)
_TRUNCATED = events.StepExtra(truncated=True)


class LocalGame:
    """A copy of a game, which plays one episode after another."""

    def __init__(self, adapter: Adapter, spec: CompiledSpec, machine: TrialMachine, usual_rules: str) -> None:
        """Takes a trial of the game that has just begun, and the rules that its stored spec has."""
        self._usual_rules = usual_rules
        self.adapter = adapter
        self.encoder = encoder_for(spec, machine.roster.names)
        self.generators = Generators(0)
        """The random generators of the present episode, within which the game must be called."""
        self.max_steps: int = machine.params.max_steps
        self.legal: list[tuple[bytes, ...] | None] = [None] * len(machine.seats)
        """The payloads of each seat's legal actions, when it was last asked."""
        action_spaces = [spec.actor_classes[seat.actor_class].action_space for seat in machine.roster.names]
        self.step_bytes = _STEP_BYTES + sum(map(_array_bytes, action_spaces))
        """About the most that a step takes in memory with its actions, beside its observations and aids."""
        self._spec = spec
        self._machine = machine
        self._names = [seat.name for seat in machine.seats]
        self._uses = frozenset(name for name, aid in AIDS.items() if machine.seats[0].uses & aid)
        self._has_views = self._uses != {"legal_actions"}
        self._legal_by_mask: dict[object, Legal] = {}
        self._zeros = (0.0,) * len(members(self.encoder.players))
        self._seed = 0
        self._may_act = 0
        self._observed = 0
        self._asked = 0
        # A Gymnasium game's ordinary steps use these four directly.
        _, self.decode_action = self.encoder.readers[0]
        self.encode_observation = spec.actor_classes[machine.roster.names[0].actor_class].observation_space.encode
        self.encode_info = LoneInfos(self.encoder, self._names[0]).encode
        adapter.masks = {}
        self.unmasked = self.legal_actions(0)

    def reset(self, params: pb.TrialParams) -> events.Step:
        """Resets the game as a trial's own parameters say, and returns the step of tick 0."""
        adapter = self.adapter
        self._seed = params.seed
        self.generators = Generators(self._seed, "game")
        self._may_act = self.encoder.players
        self._observed = 0
        self._asked = 0
        # An adapted game has no config and sends no message, and the bridge has given it the options.
        names = self._machine.roster.names
        trial = ServedTrial(params.id, names, None, None, self._seed, self._spec.public, self._uses, _refuse_message)
        adapter.next_reset = params.reset
        event = self.encode(self.generators.call(adapter.reset, trial), 0)
        rules = adapter.rules()
        rules = "" if rules == self._usual_rules else wire_text(rules or "")
        if rules or adapter.random_state:
            event.extra = event.extra or events.StepExtra()
            event.extra.rules = rules
            event.extra.random_state = adapter.random_state
        return event

    def encode(self, step: Step, tick: int) -> events.Step:
        """Returns a step of the game's as an event with its aids. Raises ContractError if it breaks the protocol."""
        encoder = self.encoder
        event = encoder.encode(step, 0, tick, self._may_act)
        asked = event.asked
        if violation := step_violation(event, self._machine.seats, tick, self._may_act, self._observed, self._asked):
            raise ContractError(violation)
        if event.extra is not None:
            self._may_act &= ~event.extra.finished
        self._observed |= event.observed
        self._asked = asked
        shown = event.observed | asked
        infos = _NO_INFOS if step.infos is NOTHING else encoder.encode_infos(step.infos, shown)
        aids = []
        for index in members(shown):
            own = b""
            if asked >> index & 1:
                own, self.legal[index] = self.legal_actions(index)
            if self._has_views:
                own += self._view(index)
            aids.append(own + infos[index] if index in infos else own)
        if any(aids):
            event.aids = aids
        return event

    def encode_turn(self, index: int, observation: Any, tick: int) -> events.Step:
        """Returns what `encode` would for an AEC game's plain turn, which shows and asks the seat with this index."""
        bit = 1 << index
        payload = self.encoder.encode_observation(index, observation)
        aids, self.legal[index] = self.legal_actions(index)
        self._observed |= bit
        self._asked = bit
        return events.Step(0, tick, bit, bit, self.encoder.players, (payload,), self._zeros, (aids,) if aids else ())

    def encode_last(self, observation: Any, reward: float, info: Any, tick: int, *, terminated: bool) -> events.Step:
        """Returns what `encode` would for a Gymnasium game's last step, which is either terminated or truncated."""
        self.adapter.infos[self._names[0]] = info
        payload = self.encoder.encode_observation(0, observation)
        aids = self.encode_info(info) if info else b""
        extra = _TERMINATED if terminated else _TRUNCATED
        return events.Step(0, tick, 1, 0, 1, (payload,), (float(reward),), (aids,) if aids else (), "", extra)

    def legal_actions(self, index: int) -> Legal:
        """Returns a seat's present legal actions. Most games have the same few masks again and again."""
        name = self._names[index]
        mask: Any = self.adapter.masks.get(name)
        key: object = index
        if mask is not None:
            is_small_array = getattr(mask, "nbytes", _LONGEST_REMEMBERED) < _LONGEST_REMEMBERED
            key = (index, mask.dtype, mask.tobytes()) if is_small_array else None
        known = self._legal_by_mask.get(key)
        if known is None:
            listed = self.adapter.legal_actions(name)
            aids = b"" if listed is None else self.encoder.encode_legal_actions(index, listed)
            payloads = unpack_legal_actions(aids)
            known = aids, None if payloads is None else tuple(payloads)
            if len(self._legal_by_mask) >= _MOST_REMEMBERED:
                self._legal_by_mask.clear()
            if key is not None:
                self._legal_by_mask[key] = known
        return known

    def end_for(self, error: BaseException, trial_id: str) -> pb.End:
        """Returns the end of a trial whose game has raised an error, which it also logs as a service would."""
        environment = self._machine.environment
        detail = wire_text(describe(error))
        if isinstance(error, Unavailable):
            return faults.blame(environment, pb.END_REASON_UNREACHABLE, detail, permanent=error.permanent)
        traced = None if isinstance(error, Error) else error
        _log_error("'%s' in trial '%s' failed: %s", environment.name, trial_id, detail, error=traced, trial=trial_id)
        return faults.blame(environment, pb.END_REASON_ENVIRONMENT_FAILED, detail)

    def _view(self, index: int) -> bytes:
        """Returns the text or the image for a bridge that renders, as a serialised `pb.Aids`."""
        name = self._names[index]
        with Generators(self._seed, "aids"):
            if "image" in self._uses:
                return pb.Aids(image=self.adapter.image(name)).SerializeToString()
            text = self.adapter.text(name)
        return b"" if text is None else pb.Aids(text=wire_text(text)).SerializeToString()


def _array_bytes(space: object) -> int:
    """Returns the bytes of the arrays in a value of a space, if they are given as 64-bit numbers."""
    if not isinstance(space, ValueSpace):
        return 0
    return sum(map(_array_bytes, space.members)) if space.is_container else 8 * int(space.low.size)


def _refuse_message(content: object, to: str) -> None:
    raise ContractError("a game that is played in place has nobody to send a message to")
