"""Runs a client's own environments and actors, each as a service that has dialled in to its orchestrator."""

import asyncio
import contextlib
import functools
import inspect
import json
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from trialyard import pb
from trialyard.client.session import Factories, Lease
from trialyard.errors import UnreachableError
from trialyard.runtime.names.recorded import actor_arguments, find_environment
from trialyard.runtime.names.resolve import find_factory, name_of, takes_seat_options
from trialyard.runtime.names.targets import spec_of_actor
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.service.executor import Executor
from trialyard.spec.notation import LOCAL
from trialyard.spec.participants import ActorParams, Participant, ParticipantParams, encode_options
from trialyard.spec.spec import Spec, compiled
from trialyard.wire.api import RECONNECT_SECONDS, Api

_LAST_EVENTS_SECONDS = 1.0
_MOST_REMEMBERED = 1024
MOST_IDLE = 4


@dataclass(eq=False)
class _Hosted:
    service: ServiceRunner
    options: Mapping[str, Any]
    what: Callable[[], Any]
    """Gives the implementation, or None once the program has dropped it."""
    leases: int = 0

    @property
    def has_state(self) -> bool:
        return any(actor.shared is not None or actor.state for actor in self.service.actors.values())


class LocalServices:
    """Each implementation is a service with a thread of its own, so that one that stalls holds up no other.
    `inline` puts them all on this loop instead.

    A service with no trials is closed when nothing can tell: it has no state, or its factory has been dropped.
    """

    def __init__(self, api: Api, *, inline: bool = False) -> None:
        self._api = api
        self._inline_executor = Executor() if inline else None
        self._loop = asyncio.get_running_loop()
        self._services: list[ServiceRunner] = []
        self._hosted: dict[object, _Hosted] = {}  # the least recently used first
        self._past: dict[str, tuple[Callable[[], Any], Mapping[str, Any]]] = {}  # by endpoint
        self._closing: set[asyncio.Task[None]] = set()
        self._adding = asyncio.Lock()

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> Lease:
        what, options, seat_options = participant.implementation, participant.options, ""
        if options and spec is None and takes_seat_options(what):
            options, seat_options = {}, encode_options(participant)
        key = _key_of(what), _key_of(dict(options)) if options else None, spec and compiled(spec).id
        async with self._adding:
            hosted = self._hosted.pop(key, None)
            # The address of a dropped factory may be used again, and options may have been changed in place.
            if hosted and (hosted.what() is None or (options and _key_of(hosted.options) != key[1])):
                self._hosted[hosted], hosted = hosted, None
            self._hosted[key] = hosted = hosted or await self._start(what, dict(options), spec)
            hosted.leases += 1
        lease = Lease("", name_of(what), functools.partial(self._release, hosted, what), seat_options)
        try:
            async with asyncio.timeout(getattr(self._api, "patience", 0) or RECONNECT_SECONDS):
                await hosted.service.attached.wait()
        except BaseException as error:
            lease.release()
            if isinstance(error, TimeoutError):
                raise UnreachableError(f"'{name_of(what)}' cannot be connected to the orchestrator") from None
            raise
        self._remember(hosted, what)
        return lease._replace(endpoint=hosted.service.attached_as)

    async def find(self, participant: Participant, recorded: pb.ParticipantParams, *, trusted: bool) -> Participant:
        running = {one.service.attached_as: (one.what, one.options) for one in self._hosted.values()}
        reference, arguments = (self._past | running).get(recorded.endpoint, (lambda: None, {}))
        if (what := reference()) is None:
            what, arguments = recorded.implementation, {}
            if isinstance(participant, ActorParams):
                fields = participant.config.DESCRIPTOR.fields_by_name if participant.config is not None else ()
                arguments = actor_arguments(recorded, fields, trusted=trusted)
            else:
                what = find_environment(recorded, trusted=trusted)
        options = {**participant.options, **arguments}
        return replace(participant, implementation=what, endpoint=LOCAL, options=options)

    def _remember(self, hosted: _Hosted, what: Any) -> None:
        """For forks after its service has closed. Nothing is kept that would keep a model alive."""
        if (endpoint := hosted.service.attached_as) not in self._past:
            with contextlib.suppress(TypeError, ValueError):
                json.dumps(hosted.options)
                self._past[endpoint] = hosted.what if isinstance(what, str) else weakref.ref(what), hosted.options
            if len(self._past) > _MOST_REMEMBERED:
                del self._past[next(iter(self._past))]

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        await self._add(ServiceRunner(compiled(spec) if spec else None, environments=environments, actors=actors))

    def stop_redialling(self) -> None:
        for service in self._services:
            service.draining = True

    async def close(self) -> None:
        services, self._services, self._hosted = self._services, [], {}
        await asyncio.gather(*map(self._close, services), *self._closing)

    async def _start(self, what: Any, options: dict[str, Any], spec: Spec | None) -> _Hosted:
        reference: Callable[[], Any]
        factory, reference = (
            find_factory(what, options, is_environment=spec is not None),
            functools.partial(_same, what),
        )
        if isinstance(what, functools.partial) or inspect.isfunction(what):
            reference = weakref.ref(what, self._on_dropped)
            factory = functools.partial(_call_weakly, reference, **options)
        offered = {name_of(what): factory}
        if spec:
            service = ServiceRunner(compiled(spec), environments=offered)
        else:
            own_spec = spec_of_actor(what)
            service = ServiceRunner(compiled(own_spec) if own_spec else None, actors=offered)
        service.hello.private = True
        await self._add(service)
        return _Hosted(service, options, reference)

    async def _add(self, service: ServiceRunner) -> None:
        service.inline_executor = self._inline_executor
        self._services.append(await service.__aenter__())
        await service.keep_attached(self._api)

    def _release(self, hosted: _Hosted, what: object) -> None:
        """A lease holds `what`, so that it lives for as long as its trials."""
        hosted.leases -= 1
        self._close_idle()

    def _on_dropped(self, _: object) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._close_idle)

    def _close_idle(self) -> None:
        idle = {key: hosted for key, hosted in self._hosted.items() if not hosted.leases}
        gone = [key for key, hosted in idle.items() if key is hosted or hosted.what() is None]
        stateless = [key for key, hosted in idle.items() if key not in gone and not hosted.has_state]
        for key in [*gone, *stateless[:-MOST_IDLE]]:
            self._services.remove(service := self._hosted.pop(key).service)
            self._closing.add(task := asyncio.create_task(self._close(service)))
            task.add_done_callback(self._closing.discard)

    async def _close(self, service: ServiceRunner) -> None:
        # The endings of its last trials may still be on their way.
        drained = asyncio.create_task(service.drain())
        await asyncio.wait([drained], timeout=0 if service.executor.stalled_for else _LAST_EVENTS_SECONDS)
        await service.__aexit__()
        await drained


def _same(value: object) -> object:
    return value


def _call_weakly(factory: Callable[[], Any], /, **options: Any) -> Any:
    return factory()(**options)


def _key_of(value: Any) -> object:
    """Plain data by its value, and any other object by its identity: two models may well print, or compare, alike.

    An empty container is there to be filled, so it is not plain data.
    """
    kind = type(value)
    if value is None or isinstance(value, str | bytes | int):
        return (str if isinstance(value, str) else kind), value
    if kind is float:
        return kind, repr(value)
    if kind in (tuple, frozenset) or (kind in (list, set) and value):
        return kind, tuple(map(_key_of, value))
    if kind is dict and value:
        return kind, tuple((_key_of(key), _key_of(item)) for key, item in value.items())
    return (id(value.__self__), value.__func__) if inspect.ismethod(value) else id(value)
