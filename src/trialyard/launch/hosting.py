"""Runs a client's own environments and actors, each as a service that has dialled in to its orchestrator."""

import asyncio
from collections.abc import Hashable

from trialyard.client.client import Factories
from trialyard.errors import UnreachableError
from trialyard.launch.names import find_factory, name_of
from trialyard.launch.targets import spec_of_actor
from trialyard.service.server import Service
from trialyard.spec.params import ParticipantParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import RECONNECT_SECONDS, Api

_LAST_FRAMES_SECONDS = 1.0


class LocalServices:
    """Each implementation is a service with a thread of its own, so that one that stalls holds up no other."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._services: list[Service] = []
        self._hosts: dict[Hashable, Service] = {}
        self._adding = asyncio.Lock()

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> tuple[str, str]:
        what = participant.implementation
        key = (what, repr(participant.options), spec and spec._id)
        async with self._adding:
            if key not in self._hosts:
                factory = find_factory(what, participant.options, is_environment=spec is not None)
                offered = {name_of(what): factory}
                service = Service(spec, environments=offered) if spec else Service(spec_of_actor(what), actors=offered)
                service._hello.private = True
                self._hosts[key] = await self._add(service)
                await service._keep_attached(self._api)
            service = self._hosts[key]
            try:
                async with asyncio.timeout(getattr(self._api, "patience", 0) or RECONNECT_SECONDS):
                    await service._attached.wait()
            except TimeoutError:
                raise UnreachableError(f"'{name_of(what)}' cannot be connected to the orchestrator") from None
            return service._attached_as, name_of(what)

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        await (await self._add(Service(spec, environments=environments, actors=actors)))._keep_attached(self._api)

    def stop_redialling(self) -> None:
        for service in self._services:
            service._draining = True

    async def close(self) -> None:
        await asyncio.gather(*map(self._close, self._services))

    async def _add(self, service: Service) -> Service:
        self._services.append(await service.__aenter__())
        return service

    async def _close(self, service: Service) -> None:
        # The endings of its last trials may still be on their way.
        drained = asyncio.create_task(service.drain())
        await asyncio.wait([drained], timeout=0 if service._worker.stalled_for else _LAST_FRAMES_SECONDS)
        await service.__aexit__()
        await drained
