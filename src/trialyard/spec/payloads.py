"""Looks into a game's payloads for the core, to compare two steps or to settle whose fault a failure is."""

from typing import Any

from google.protobuf.message import DecodeError

from trialyard import pb
from trialyard.core.events import Lengths
from trialyard.errors import ContractError, InputError
from trialyard.spec.spaces.space import decode_recorded_observation
from trialyard.spec.spec import CompiledSpec


class SpecPayloads:
    """The core's `Payloads`, which decodes them with a game's spec.

    An orchestrator without NumPy cannot look into arrays. It then compares their bytes, and finds no parse error.
    """

    def __init__(self, spec: CompiledSpec) -> None:
        self._spec = spec

    def lengths(self, config: bytes) -> Lengths:
        """Returns the lengths of the lists that follow from the environment's config."""
        return self._spec.lengths(config)

    def meaning(self, actor_class: str, observation: bytes) -> Any:
        """Returns an observation as JSON data, or None if it cannot be read."""
        try:
            space = self._spec.actor_classes[actor_class].observation_space
            return space.to_json(decode_recorded_observation(space, observation))
        except (ContractError, InputError):
            return None

    def message_error(self, message: pb.Message) -> str | None:
        """Returns why a participant's message cannot be read, or None if it can."""
        try:
            self._spec.unpack(message)
        except ContractError as error:
            return str(error)
        return None

    def parse_error(self, actor_class: str, observation: bytes, aids: bytes) -> str | None:
        """Says which part of a turn cannot be decoded, the observation or a legal action, or returns None."""
        try:
            spaces = self._spec.actor_classes[actor_class]
        except InputError:
            return None
        legal = pb.Aids.FromString(aids).legal_actions.payloads
        for what, space, payloads in (
            ("the observation", spaces.observation_space, [observation]),
            ("a legal action", spaces.action_space, legal),
        ):
            if not space:
                continue
            for payload in payloads:
                try:
                    space.decode(payload)
                except (DecodeError, ContractError):
                    return f"{what} is not a {space.name}"
        return None
