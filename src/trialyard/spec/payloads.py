"""Looks into a game's payloads for the core, to compare two steps or to settle whose fault a failure is."""

from typing import Any

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.core.events import Lengths
from trialyard.errors import ContractError, InputError
from trialyard.spec.spaces.space import decode_recorded_observation
from trialyard.spec.spec import CompiledSpec


class SpecPayloads:
    """An orchestrator without NumPy cannot look into arrays. It then compares their bytes, and finds no parse error."""

    def __init__(self, spec: CompiledSpec) -> None:
        self._spec = spec

    def lengths(self, config: bytes) -> Lengths:
        return self._spec.lengths(config)

    def meaning(self, actor_class: str, observation: bytes) -> Any:
        try:
            space = self._spec.actor_classes[actor_class].observation_space
            return space.to_json(decode_recorded_observation(space, observation))
        except (ContractError, InputError):
            return None

    def message_error(self, message: pb.Message) -> str | None:
        try:
            self._spec.unpack(message)
        except ContractError as error:
            return str(error)
        return None

    def parse_error(self, actor_class: str, observation: bytes, aids: bytes) -> str | None:
        try:
            spaces = self._spec.actor_classes[actor_class]
        except InputError:
            return None
        legal = pb.Aids.FromString(aids).legal_actions.payloads
        for what, space, payloads in (
            ("the observation", spaces.observation_space, [observation]),
            ("a legal action", spaces.action_space, legal),
        ):
            for payload in payloads:
                try:
                    if space:
                        space.decode(payload)
                except (DecodeError, ContractError):
                    return f"{what} is not a {space and space.name}"
        return None
