"""Runs a client's own environments and actors, each as a service that has dialled in to its orchestrator."""

import asyncio
from collections.abc import Hashable

from trialyard.client.client import Factories
from trialyard.launch.names import find_factory, name_of
from trialyard.service.server import Service
from trialyard.spec.params import ParticipantParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import Api

_LAST_FRAMES_SECONDS = 1.0


class LocalServices:
    """Each implementation has a service to itself, so that one that stalls holds up no other."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._services: list[Service] = []
        self._places: dict[Hashable, tuple[str, str]] = {}
        self._adding = asyncio.Lock()

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> tuple[str, str]:
        what = participant.implementation
        key = (what, repr(participant.options), spec and spec._id)
        async with self._adding:
            if key not in self._places:
                offered = {name_of(what): find_factory(what, participant.options, is_environment=spec is not None)}
                service = Service(spec, environments=offered) if spec else Service(actors=offered)
                service._hello.private = True
                self._places[key] = await self._add(service), name_of(what)
        return self._places[key]

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        await self._add(Service(spec, environments=environments, actors=actors))

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, self._services))

    async def _add(self, service: Service) -> str:
        await service.__aenter__()
        self._services.append(service)
        return (await service._attach(self._api))[0]

    async def _close(self, service: Service) -> None:
        # The endings of its last trials may still be on their way.
        drained = asyncio.create_task(service.drain())
        await asyncio.wait([drained], timeout=0 if service._worker.stalled_for else _LAST_FRAMES_SECONDS)
        await service.__aexit__()
        await drained
