"""Checks the `ty.Step` that an environment returned, and turns it into an event."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from trialyard import pb
from trialyard.core import events
from trialyard.core.events import SeatName, StepExtra
from trialyard.errors import ContractError, choose_from
from trialyard.service.encoding import pack_legal_actions, to_json, to_reward, wire_text
from trialyard.service.environment import NOTHING, ActionMask, SeatDetails, Step, StepAfterFailure
from trialyard.spec.spaces.data import write_data, write_vector
from trialyard.spec.spec import CompiledSpec
from trialyard.values import OUTCOMES

_WIRE_OUTCOMES: dict[str, Any] = {str(outcome): number for number, outcome in OUTCOMES.items()}


class StepEncoder:
    """Encodes the steps of the trials that have one spec and one list of seats.

    A set of seats is an integer with one bit for each seat. The methods raise ContractError for a mistake in a step.
    """

    def __init__(self, spec: CompiledSpec, seats: tuple[SeatName, ...]) -> None:
        classes = [spec.actor_classes[seat.actor_class] for seat in seats]
        names = [seat.name for seat in seats]
        spaces = [actor_class.action_space for actor_class in classes]
        self._names = names
        self._action_spaces = spaces
        self.players = sum(1 << index for index, space in enumerate(spaces) if space)
        """The set of seats that have an action space."""
        self.readers = [
            (name, space.decode_strictly if space else bytes) for name, space in zip(names, spaces, strict=True)
        ]
        """Each seat's name, and the function that decodes its actions."""
        self._writers = [
            (name, 1 << index, classes[index].observation_space.encode) for index, name in enumerate(names)
        ]
        """Each seat's name and bit, and the function that encodes its observations."""
        self._bits = {name: 1 << index for index, name in enumerate(names)}
        self._ranges: dict[int, tuple[range, bytes]] = {}  # each seat's last range of legal actions, and its encoding

    def encode(self, step: Step, slot: int, tick: int, may_act: int) -> events.Step:
        """Returns a step as an event, without its aids. `may_act` is the set of players that had not yet finished."""
        observations = step.observations
        observed = 0
        payloads = []
        if type(observations) is not dict:
            observations = _mapping(observations, "observations")
        for name, bit, encode in self._writers:
            if name in observations:
                try:
                    payloads.append(encode(observations[name]))
                except ContractError as error:
                    raise observation_error(name, error) from None
                observed |= bit
        if len(payloads) != len(observations):
            self._refuse_unknown(observations, "observations")
        event = events.Step(slot, tick, observed, 0, 0, payloads, ())
        if step.rewards is not NOTHING:
            event.rewarded, event.rewards = self._rewards(step.rewards)
        if step.info is not NOTHING:
            info = _mapping(step.info, "info")
            if info:
                event.info = to_json(info if type(info) is dict else dict(info), "the step's info")
        may_have_extra = (
            step.done
            or step.truncated
            or step.finished
            or step.rejected is not NOTHING
            or step.outcomes is not NOTHING
            or step.terminations is not NOTHING
            or step.truncations is not NOTHING
            or step.teams is not NOTHING
            or step.roles is not NOTHING
        )
        if may_have_extra:
            extra = self._extra(step)
            event.extra = extra
            if extra is not None:
                if extra.done or extra.truncated:
                    return event
                may_act &= ~extra.finished
        event.asked = observed & may_act if step.to_act is None else self._seats(step.to_act)
        return event

    def encode_observation(self, index: int, observation: Any) -> bytes:
        """Returns one seat's observation as a payload."""
        name, _, encode = self._writers[index]
        try:
            return encode(observation)
        except ContractError as error:
            raise observation_error(name, error) from None

    def encode_infos(self, infos: Any, shown: int) -> dict[int, bytes]:
        """Returns a serialised `pb.Aids` for each seat with an info. `shown` is the set of seats observed or asked."""
        encoded = {}
        for name, value in _mapping(infos, "infos").items():
            index = self._index(name, "infos")
            aids = pb.Aids()
            details = value if type(value) is SeatDetails else SeatDetails(value)
            if not shown >> index & 1:
                raise ContractError(f"the step has an info for '{name}', who is neither observed nor asked to act")
            try:
                if info := _mapping(details.info, "info"):
                    write_data(aids.info, info)
            except ContractError as error:
                raise ContractError(f"the info for '{name}': {error}") from None
            if details.order or details.not_joined:
                aids.MergeFrom(pb.Aids(order=details.order, not_joined=details.not_joined))
            if details.reward_vector is not None:
                write_vector(aids.reward_vector, details.reward_vector)
            encoded[index] = aids.SerializeToString()
        return encoded

    def encode_legal_actions(self, index: int, legal: Iterable[Any] | ActionMask) -> bytes:
        """Returns a seat's legal actions, or its mask, as a serialised `pb.Aids`."""
        if (space := self._action_spaces[index]) is None:
            return b""
        if type(legal) is range and index in self._ranges:
            last_range, packed = self._ranges[index]
            if last_range == legal:
                return packed
        if isinstance(legal, ActionMask):
            aids = pb.Aids()
            write_data(aids.action_mask, legal.flags)
            return aids.SerializeToString()
        try:
            own_class: Any = getattr(space, "message_class", None)  # whose instances are spared a call of `encode`
            payloads = [
                action.SerializeToString() if type(action) is own_class else space.encode(action) for action in legal
            ]
        except ContractError as error:
            raise ContractError(f"a legal action for '{self._names[index]}': {error}") from None
        packed = pack_legal_actions(tuple(payloads))
        if type(legal) is range:
            self._ranges[index] = legal, packed
        return packed

    def _rewards(self, rewards: Any) -> tuple[int, list[float]]:
        """Returns the set of seats that are rewarded, and their rewards in seat order."""
        if type(rewards) is not dict:
            rewards = _mapping(rewards, "rewards")
        rewarded = 0
        values: list[float] = []
        if not rewards:
            return rewarded, values
        for name, bit, _ in self._writers:
            if name in rewards:
                reward = rewards[name]
                values.append(reward if type(reward) is float else to_reward(name, reward))
                rewarded |= bit
        if len(values) != len(rewards):
            self._refuse_unknown(rewards, "rewards")
        return rewarded, values

    def _extra(self, step: Step) -> StepExtra | None:
        """Returns the parts of a step that most steps lack, or None if it has none of them."""
        rejections = {}
        outcomes = {}
        for name, reason in _mapping(step.rejected, "rejected").items():
            rejections[self._index(name, "rejected")] = wire_text(reason) or "the move is not allowed"
        for name, outcome in _mapping(step.outcomes, "outcomes").items():
            if outcome not in _WIRE_OUTCOMES:
                raise ContractError(f"the outcome for '{name}' must be 'win', 'draw' or 'loss', not {outcome!r}")
            outcomes[self._index(name, "outcomes")] = _WIRE_OUTCOMES[outcome]
        done = bool(step.done)
        truncated = bool(step.truncated)
        finished = self._seats(step.finished or ())
        terminations = self._flagged(step.terminations, "terminations")
        truncations = self._flagged(step.truncations, "truncations")
        if not (done or truncated):
            finished |= terminations | truncations
        teams = self._dealt(step.teams, "teams")
        roles = self._dealt(step.roles, "roles")
        if not (done or truncated or finished or rejections or outcomes or teams or roles):
            return None
        failure = None
        if type(step) is StepAfterFailure:
            failure = pb.ScoredFailure(seat=self._index(step.seat, "failure"), detail=wire_text(step.detail))
        return StepExtra(
            done=done,
            truncated=truncated,
            finished=finished,
            rejections=rejections,
            outcomes=outcomes,
            terminations=terminations,
            truncations=truncations,
            teams=teams,
            roles=roles,
            failure=failure,
        )

    def _dealt(self, by_name: Any, field: str) -> dict[int, str]:
        """Returns the teams or the roles that a step deals, by seat."""
        dealt = {}
        for name, value in _mapping(by_name, field).items():
            if not (isinstance(value, str) and value):
                raise ContractError(f"the step's {field} map each seat's name to a name, not '{name}' to {value!r}")
            dealt[self._index(name, field)] = wire_text(value)
        return dealt

    def _flagged(self, flags: Any, field: str) -> int:
        """Returns the set of seats whose flag is true."""
        if flags is NOTHING:
            return 0
        return sum(1 << self._index(name, field) for name, flag in _mapping(flags, field).items() if flag)

    def _seats(self, names: Any) -> int:
        """Returns the set of seats with these names."""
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
        """Raises the error for the first of these names that is not a seat's."""
        name = next(name for name in names if name not in self._bits)
        raise ContractError(
            f"the step's {field} name '{name}', who is not in the trial; {choose_from(name, self._bits)}"
        )


encoder_for = functools.lru_cache(maxsize=64)(StepEncoder)


def _mapping(value: Any, field: str) -> Mapping[str, Any]:
    """Returns a step's field, after checking that it is a mapping. None counts as an empty mapping."""
    if value is None or value is NOTHING:
        return NOTHING
    if type(value) is dict or isinstance(value, Mapping):
        return value
    raise ContractError(f"the step's {field} must be a mapping, not {type(value).__name__}")


def observation_error(name: str, error: ContractError) -> ContractError:
    """Returns the error for an observation that cannot be in its space, which names its seat."""
    return ContractError(f"the observation for '{name}': {error}")
