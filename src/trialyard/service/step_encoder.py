"""Checks the `ty.Step` that an environment returned, and turns it into an event."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from trialyard import pb
from trialyard.core import events
from trialyard.core.events import SeatName, StepExtra
from trialyard.errors import ContractError, choose_from
from trialyard.service.encoding import pack_legal_actions, to_json, to_reward, wire_text
from trialyard.service.environment import NOTHING, ActionMask, SeatDetails, Step
from trialyard.spec.spaces.data import write_data
from trialyard.spec.spec import CompiledSpec
from trialyard.values import OUTCOMES

_WIRE_OUTCOMES: dict[str, Any] = {str(outcome): number for number, outcome in OUTCOMES.items()}


class StepEncoder:
    """For the trials of one spec that have these seats."""

    def __init__(self, spec: CompiledSpec, seats: tuple[SeatName, ...]) -> None:
        classes = [spec.actor_classes[seat.actor_class] for seat in seats]
        self._names = names = [seat.name for seat in seats]
        self._action_spaces = spaces = [actor_class.action_space for actor_class in classes]
        self.players = sum(1 << index for index, space in enumerate(spaces) if space)
        self.readers = [
            (name, space.decode_strictly if space else bytes) for name, space in zip(names, spaces, strict=True)
        ]
        self._bits = {name: 1 << index for index, name in enumerate(names)}
        self._ranges: dict[int, tuple[range, bytes]] = {}  # each seat's last range of legal actions, and its encoding
        self._writers = [(name, 1 << i, classes[i].observation_space.encode) for i, name in enumerate(names)]

    def encode(self, step: Step, slot: int, tick: int, may_act: int) -> events.Step:
        """`may_act` is the set of players that had not finished before this step."""
        observations, observed, payloads = step.observations, 0, []
        if type(observations) is not dict:
            observations = _mapping(observations, "observations")
        for name, bit, encode in self._writers:
            if name in observations:
                try:
                    payloads.append(encode(observations[name]))
                except ContractError as error:
                    raise ContractError(f"the observation for '{name}': {error}") from None
                observed |= bit
        if len(payloads) != len(observations):
            self._refuse_unknown(observations, "observations")
        event = events.Step(slot, tick, observed, 0, 0, payloads, ())
        if step.rewards is not NOTHING:
            event.rewarded, event.rewards = self._rewards(step.rewards)
        if step.info is not NOTHING and (info := _mapping(step.info, "info")):
            event.info = to_json(info if type(info) is dict else dict(info), "the step's info")
        has_no_mappings = step.rejected is step.outcomes is NOTHING and step.terminations is step.truncations is NOTHING
        if (
            step.done
            or step.truncated
            or step.finished
            or not (has_no_mappings and step.teams is step.roles is NOTHING)
        ):
            event.extra = extra = self._extra(step)
            if extra is not None:
                if extra.done or extra.truncated:
                    return event
                may_act &= ~extra.finished
        event.asked = observed & may_act if step.to_act is None else self._seats(step.to_act)
        return event

    def encode_infos(self, infos: Any, shown: int) -> dict[int, bytes]:
        """A serialised pb.Aids for each seat that has an info. `shown` is the set of seats observed or asked."""
        encoded = {}
        for name, given in _mapping(infos, "infos").items():
            index, aids = self._index(name, "infos"), pb.Aids()
            details = given if type(given) is SeatDetails else SeatDetails(given)
            if not shown >> index & 1:
                raise ContractError(f"the step has an info for '{name}', who is neither observed nor asked to act")
            try:
                if info := _mapping(details.info, "info"):
                    write_data(aids.info, info)
            except ContractError as error:
                raise ContractError(f"the info for '{name}': {error}") from None
            if details.order or details.not_joined:
                aids.MergeFrom(pb.Aids(order=details.order, not_joined=details.not_joined))
            encoded[index] = aids.SerializeToString()
        return encoded

    def encode_legal_actions(self, index: int, legal: Iterable[Any] | ActionMask) -> bytes:
        """As a serialised pb.Aids."""
        if (space := self._action_spaces[index]) is None:
            return b""
        if type(legal) is range and (known := self._ranges.get(index)) and known[0] == legal:
            return known[1]
        if isinstance(legal, ActionMask):
            write_data((aids := pb.Aids()).action_mask, legal.flags)
            return aids.SerializeToString()
        try:
            own: Any = getattr(space, "message_class", None)  # which saves a call for each action
            payloads = [one.SerializeToString() if type(one) is own else space.encode(one) for one in legal]
        except ContractError as error:
            raise ContractError(f"a legal action for '{self._names[index]}': {error}") from None
        packed = pack_legal_actions(tuple(payloads))
        if type(legal) is range:
            self._ranges[index] = legal, packed
        return packed

    def _rewards(self, given: Any) -> tuple[int, list[float]]:
        rewards, rewarded, values = given if type(given) is dict else _mapping(given, "rewards"), 0, []
        for name, bit, _ in self._writers if rewards else ():
            if name in rewards:
                reward = rewards[name]
                values.append(float(reward) if type(reward) in (float, int) else to_reward(name, reward))
                rewarded |= bit
        if len(values) != len(rewards):
            self._refuse_unknown(rewards, "rewards")
        return rewarded, values

    def _extra(self, step: Step) -> StepExtra | None:
        rejections, outcomes = {}, {}
        for name, reason in _mapping(step.rejected, "rejected").items():
            rejections[self._index(name, "rejected")] = wire_text(reason) or "the move is not allowed"
        for name, outcome in _mapping(step.outcomes, "outcomes").items():
            if outcome not in _WIRE_OUTCOMES:
                raise ContractError(f"the outcome for '{name}' must be 'win', 'draw' or 'loss', not {outcome!r}")
            outcomes[self._index(name, "outcomes")] = _WIRE_OUTCOMES[outcome]
        done, truncated, finished = bool(step.done), bool(step.truncated), self._seats(step.finished or ())
        terminations = self._flagged(step.terminations, "terminations")
        truncations = self._flagged(step.truncations, "truncations")
        if not (done or truncated):
            finished |= terminations | truncations
        teams, roles = self._dealt(step.teams, "teams"), self._dealt(step.roles, "roles")
        if not (done or truncated or finished or rejections or outcomes or teams or roles):
            return None
        return StepExtra(
            done, truncated, "", finished, rejections, outcomes, None, terminations, truncations, b"", teams, roles
        )

    def _dealt(self, given: Any, field: str) -> dict[int, str]:
        dealt = {}
        for name, value in _mapping(given, field).items():
            if not (isinstance(value, str) and value):
                raise ContractError(f"the step's {field} map each seat's name to a name, not '{name}' to {value!r}")
            dealt[self._index(name, field)] = wire_text(value)
        return dealt

    def _flagged(self, flags: Any, field: str) -> int:
        if flags is NOTHING:
            return 0
        return sum(1 << self._index(name, field) for name, flag in _mapping(flags, field).items() if flag)

    def _seats(self, names: Any) -> int:
        seats = 0
        if type(names) is not list and not isinstance(names, Iterable):
            raise ContractError(f"to_act and finished are lists of names, not {names!r}")
        for name in names:
            if not isinstance(name, str):
                raise ContractError(f"to_act and finished are lists of names, not {names!r}")
            if name not in self._bits:
                if isinstance(names, str):
                    raise ContractError(f"to_act and finished are lists of names: write ['{names}']")
                self._refuse_unknown([name], "to_act or finished")
            seats |= self._bits[name]
        return seats

    def _index(self, name: str, field: str) -> int:
        if name not in self._bits:
            self._refuse_unknown([name], field)
        return self._bits[name].bit_length() - 1

    def _refuse_unknown(self, names: Iterable[Any], field: str) -> NoReturn:
        name = next(name for name in names if name not in self._bits)
        raise ContractError(
            f"the step's {field} name '{name}', who is not in the trial; {choose_from(name, self._bits)}"
        )


encoder_for = functools.lru_cache(maxsize=64)(StepEncoder)


def _mapping(value: Any, field: str) -> Mapping[str, Any]:
    """None is taken for nothing."""
    if value is None or value is NOTHING:
        return NOTHING
    if type(value) is dict or isinstance(value, Mapping):
        return value
    raise ContractError(f"the step's {field} must be a mapping, not {type(value).__name__}")
