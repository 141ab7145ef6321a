"""Finds out what a trial's participants say of themselves, without playing."""

import functools
from collections.abc import Mapping

from trialyard import pb
from trialyard.client.client import Client, session_of
from trialyard.core.params import DIALLED
from trialyard.games.adapters.factory import AdaptedFactory
from trialyard.orchestrator.hello import hello_if_any
from trialyard.runtime.names.resolve import find_factory
from trialyard.runtime.resuming.fingerprints import Fingerprints, fingerprints_of, service_fingerprint
from trialyard.service.implementation import Implementation, declared_by
from trialyard.spec.participants import ActorParams, EnvironmentParams, ParticipantParams, is_local


class Declarations:
    """Asks each service once."""

    def __init__(self, client: Client | None) -> None:
        """`client` is needed only for services that have dialled in to its orchestrator."""
        self._client = client
        self._hellos: dict[str, list[pb.Hello]] = {}

    async def of_game(self, environment: EnvironmentParams) -> pb.Implementation:
        """Returns what an environment declares, which is nothing if it cannot be asked."""
        if not is_local(environment):
            return next(iter(await self._announced(environment)), pb.Implementation())
        factory = find_factory(environment.implementation, environment.options, is_environment=True)
        kind = factory.func if isinstance(factory, functools.partial) else factory
        if isinstance(factory, AdaptedFactory) or kind.__module__.startswith("trialyard.games.adapters"):
            return declared_by(factory())  # it knows only once it has its arguments
        if isinstance(kind, type) and kind is factory:
            return declared_by(kind) if hasattr(kind, "competitive") else pb.Implementation()
        return Implementation("game", factory, None, is_environment=True).announce()  # only an instance can say

    async def fingerprints(self, participants: Mapping[str, ParticipantParams], salt: str) -> Fingerprints:
        """Digests the options and code of participants, by the names that a message would give them."""
        own = {who: (one.implementation if is_local(one) else "", one.options) for who, one in participants.items()}
        found = fingerprints_of(own, salt)
        for who, one in participants.items():
            if not is_local(one):
                found |= service_fingerprint(who, [offer.version for offer in await self._announced(one)], salt)
        return found

    async def _announced(self, participant: ParticipantParams) -> list[pb.Implementation]:
        found = []
        for hello in await self._hellos_at(participant.endpoint):
            offers = hello.actors if isinstance(participant, ActorParams) else hello.environments
            is_only = participant.endpoint and not participant.implementation and len(offers) == 1
            found += [offer for offer in offers if is_only or offer.name == participant.implementation]
        return found

    async def _hellos_at(self, endpoint: str) -> list[pb.Hello]:
        if endpoint not in self._hellos:
            self._hellos[endpoint] = await self._ask(endpoint)
        return self._hellos[endpoint]

    async def _ask(self, endpoint: str) -> list[pb.Hello]:
        if endpoint.startswith(DIALLED):
            return [await hello_if_any(endpoint)]
        if endpoint or self._client is None:
            return []
        listed = await session_of(self._client).api.call("ListServices", pb.ListServicesRequest())
        return [service.hello for service in listed.services if not service.endpoint.startswith(DIALLED)]
