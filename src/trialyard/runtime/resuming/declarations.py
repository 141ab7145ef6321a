"""Finds out what a trial's participants declare about themselves, without playing."""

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
    """Reads the declarations of local classes and of services. It asks each service only once."""

    def __init__(self, client: Client | None) -> None:
        """Takes a `client`, which is needed only to ask about services that have dialled in to its orchestrator."""
        self._client = client
        self._hellos: dict[str, list[pb.Hello]] = {}  # by endpoint

    async def of_game(self, environment: EnvironmentParams) -> pb.Implementation:
        """Returns what an environment declares, which is nothing if it cannot be asked."""
        if not is_local(environment):
            announced = await self._announced(environment)
            return announced[0] if announced else pb.Implementation()
        factory = find_factory(environment.implementation, environment.options, is_environment=True)
        kind = factory.func if isinstance(factory, functools.partial) else factory
        if isinstance(factory, AdaptedFactory) or kind.__module__.startswith("trialyard.games.adapters"):
            return declared_by(factory())  # an adapter knows its game only once it has been given its arguments
        if isinstance(kind, type) and kind is factory:
            return declared_by(kind) if hasattr(kind, "competitive") else pb.Implementation()
        return Implementation("game", factory, None, is_environment=True).announce()  # only an instance can say

    async def fingerprints(self, participants: Mapping[str, ParticipantParams], salt: str) -> Fingerprints:
        """Digests the options of participants, and their code or their services' versions.

        The keys of `participants` are the words by which an error message would name them, such as "the game".
        """
        known_here = {}
        for who, participant in participants.items():
            implementation = participant.implementation if is_local(participant) else ""
            known_here[who] = (implementation, participant.options)
        fingerprints = fingerprints_of(known_here, salt)
        for who, participant in participants.items():
            if not is_local(participant):
                versions = [offer.version for offer in await self._announced(participant)]
                fingerprints |= service_fingerprint(who, versions, salt)
        return fingerprints

    async def _announced(self, participant: ParticipantParams) -> list[pb.Implementation]:
        """Returns a participant's implementation as announced by each service that could run it."""
        announced = []
        for hello in await self._hellos_at(participant.endpoint):
            offers = hello.actors if isinstance(participant, ActorParams) else hello.environments
            means_only_offer = participant.endpoint and not participant.implementation and len(offers) == 1
            announced += [offer for offer in offers if means_only_offer or offer.name == participant.implementation]
        return announced

    async def _hellos_at(self, endpoint: str) -> list[pb.Hello]:
        if endpoint not in self._hellos:
            self._hellos[endpoint] = await self._ask(endpoint)
        return self._hellos[endpoint]

    async def _ask(self, endpoint: str) -> list[pb.Hello]:
        """Returns the Hello of the service at an endpoint. An empty endpoint means all services that dialled in."""
        if endpoint.startswith(DIALLED):
            return [await hello_if_any(endpoint)]
        if endpoint or self._client is None:
            return []
        listed = await session_of(self._client).api.call("ListServices", pb.ListServicesRequest())
        return [service.hello for service in listed.services if not service.endpoint.startswith(DIALLED)]
