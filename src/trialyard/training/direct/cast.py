"""Finds and checks the implementations that play a bridge's trials, as a client and its orchestrator would."""

import functools
import inspect
import secrets
from typing import Any

from trialyard import limits, pb
from trialyard.client.session import Lease, hosted_setup
from trialyard.core.params import ATTACHED, check_participants, check_settings
from trialyard.core.participants import AnnouncedImplementation, Roster
from trialyard.orchestrator.placement import check_teams, wrong_spaces
from trialyard.runtime.hosting import key_of, split_options
from trialyard.runtime.names.resolve import find_factory
from trialyard.runtime.names.targets import spec_of_actor
from trialyard.service.actor import ExternalActor
from trialyard.service.implementation import Implementation
from trialyard.spec.params import ForkParams, RetryParams, TrialParams, write_identity
from trialyard.spec.participants import is_local, name_of
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import CompiledSpec, compiled
from trialyard.training.setup import Setup

# The methods that a bridge's trials may call.
_GAME_METHODS = ("reset", "step", "rules", "text", "image", "legal_actions", "on_message", "close")
_ACTOR_METHODS = ("act", "on_start", "on_observation", "on_message", "on_feedback", "on_end", "close")


def can_play_directly(setup: Setup) -> bool:
    """Returns whether a bridge's trials need nothing of an orchestrator, and no class in them has an async method.

    What a function makes cannot be seen without calling it. If that turns out to await, the `Driver` copes.
    """
    params = setup.params
    others = [actor for actor in params.actors if actor.name not in (*setup.players, *setup.observers)]
    return (
        setup.is_inline
        and not isinstance(params, ForkParams | RetryParams)
        and all(map(is_local, (params.environment, *others)))
        and not any(actor.weights for actor in params.actors)
        and _is_plain(params.environment.implementation, is_environment=True)
        and all(_is_plain(actor.implementation, is_environment=False) for actor in others)
    )


def _is_plain(implementation: Any, *, is_environment: bool) -> bool:
    """Returns False for a class that awaits, as `@ty.threaded` does too, or whose answers come from elsewhere."""
    factory = find_factory(implementation, {}, is_environment=is_environment)
    while isinstance(factory, functools.partial):
        factory = factory.func
    if isinstance(factory, type) and issubclass(factory, ExternalActor):
        return False
    methods = _GAME_METHODS if is_environment else _ACTOR_METHODS
    return not any(inspect.iscoroutinefunction(getattr(factory, name, None)) for name in methods)


class Cast:
    """The participants of a bridge's trials. Each list has the environment first, and then each seat.

    Making it runs the user's code, and raises InputError for a participant that cannot play its part.
    """

    def __init__(self, params: TrialParams) -> None:
        self.spec = compiled(params.spec)
        self.spec.check()
        self.implementations: list[Implementation] = []
        """Seats with the same class and options share one, and so its `BatchActor` and `seat.shared`."""
        self.offers: list[AnnouncedImplementation] = []
        self.params = self._find_all(params)
        """The parameters that all of the bridge's trials share."""
        write_identity(params, self.params)
        check_settings(self.params)
        check_participants(self.params)
        self.roster = Roster(self.params, limits.PAYLOAD_MIB.value * 2**20, limits.MESSAGES.value)
        check_teams(self.params, self.offers[0], self.spec)
        for seat, actor in zip(self.roster.actors, self.implementations[1:], strict=True):
            if actor.spec and (mismatch := self.spec.mismatch(actor.spec, seat.actor_class)):
                raise wrong_spaces(seat, mismatch, is_actor=True)

    def _find_all(self, params: TrialParams) -> pb.TrialParams:
        """Fills the two lists, and returns the setup in which each participant has an endpoint."""
        found: dict[object, tuple[Implementation, AnnouncedImplementation, str]] = {}
        leases = {}
        for participant in (params.environment, *params.actors):
            what = participant.implementation
            is_actor = participant is not params.environment
            options, seat_options = split_options(participant, is_actor=is_actor)
            key = is_actor, key_of(what), key_of(dict(options)) if options else None
            if key not in found:
                factory = find_factory(what, dict(options), is_environment=not is_actor)
                spec = spec_of_actor(what) if is_actor else params.spec
                own_spec = compiled(spec) if spec else None
                implementation = Implementation(name_of(what), factory, own_spec, is_environment=not is_actor)
                # Such an endpoint tells a fork that the participant ran in a client.
                found[key] = implementation, _offer_of(implementation, own_spec), ATTACHED + secrets.token_hex(12)
            implementation, offer, endpoint = found[key]
            self.implementations.append(implementation)
            self.offers.append(offer)
            leases[id(participant)] = Lease(endpoint, implementation.name, lambda: None, seat_options)
        return hosted_setup(params, leases)


def _offer_of(implementation: Implementation, spec: CompiledSpec | None) -> AnnouncedImplementation:
    announced = implementation.announce()
    if spec is None:
        return AnnouncedImplementation(announced, "", is_native=True)
    return AnnouncedImplementation(announced, spec.id, SpecPayloads(spec), is_native=True)
