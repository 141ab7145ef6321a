"""Runs a client's own environments and actors, each as a service that has dialled in to its orchestrator."""

import asyncio
import functools
import inspect
from collections.abc import Hashable

from trialyard.client.client import Factories
from trialyard.errors import UnreachableError
from trialyard.launch.names import find_factory, name_of
from trialyard.launch.targets import spec_of_actor
from trialyard.service.actor import Actor
from trialyard.service.environment import Environment
from trialyard.service.instance import Instance
from trialyard.service.server import Service
from trialyard.service.worker import Worker
from trialyard.spec.params import ParticipantParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import RECONNECT_SECONDS, Api

_LAST_FRAMES_SECONDS = 1.0


class LocalServices:
    """Each implementation is a service with a thread of its own, so that one that stalls holds up no other.

    But a lone embedded trial would spend its time changing threads, so plain implementations that are first
    used in one share a thread, until one of them stalls it and is left there.
    """

    def __init__(self, api: Api, *, is_embedded: bool = False) -> None:
        self._is_embedded = is_embedded
        self._worker: Worker | None = None
        self._api = api
        self._services: list[Service] = []
        self._hosts: dict[Hashable, Service] = {}
        self._adding = asyncio.Lock()

    async def host(self, participant: ParticipantParams, spec: Spec | None, *, alone: bool = False) -> tuple[str, str]:
        what = participant.implementation
        key = (what, repr(participant.options), spec and spec._id, participant.response_timeout is None)
        async with self._adding:
            await self._leave_staller()
            if key not in self._hosts:
                factory = find_factory(what, participant.options, is_environment=spec is not None)
                offered = {name_of(what): factory}
                service = Service(spec, environments=offered) if spec else Service(spec_of_actor(what), actors=offered)
                await self._host(
                    key,
                    service,
                    shares=alone and self._is_embedded and participant.response_timeout is None and _is_plain(factory),
                )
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

    async def _host(self, key: Hashable, service: Service, *, shares: bool) -> None:
        service._hello.private, service._shared_worker = True, self._worker if shares else None
        self._hosts[key] = await self._add(service)
        self._worker = service._worker if shares else self._worker
        await service._keep_attached(self._api)

    async def _leave_staller(self) -> None:
        """The others' instances stay on the thread that made them, and their new ones go to a new thread."""
        worker = self._worker
        if not (worker and isinstance(staller := worker.last_staller, Instance)):
            return
        self._worker = None
        for key, old in list(self._hosts.items()):
            if old._worker is worker and old._workshop is not staller.session.workshop:
                new = Service()
                new._environments, new._actors = old._environments, old._actors
                await self._host(key, new, shares=True)

    async def _add(self, service: Service) -> Service:
        self._services.append(await service.__aenter__())
        return service

    async def _close(self, service: Service) -> None:
        # The endings of its last trials may still be on their way.
        drained = asyncio.create_task(service.drain())
        await asyncio.wait([drained], timeout=0 if service._worker.stalled_for else _LAST_FRAMES_SECONDS)
        await service.__aexit__()
        await drained


def _is_plain(factory: object) -> bool:
    """It has an instance for each trial and no deadline of its own, and answers without waiting for anything."""
    kind = factory.func if isinstance(factory, functools.partial) else factory
    if not (isinstance(kind, type) and issubclass(kind, Actor | Environment) and kind.response_timeout is None):
        return False
    return not inspect.iscoroutinefunction(kind.act if issubclass(kind, Actor) else kind.step)
