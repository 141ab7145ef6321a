"""Runs a client's own environments and actors, each as a service that has dialled in to the client's orchestrator."""

import asyncio
import contextlib
import functools
import inspect
import json
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cachetools import FIFOCache

from trialyard import pb
from trialyard.client.session import Factories, Lease
from trialyard.errors import UnreachableError
from trialyard.runtime.names.recorded import actor_arguments, find_environment
from trialyard.runtime.names.resolve import find_factory, takes_seat_options
from trialyard.runtime.names.targets import spec_of_actor
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.service.executor import Executor
from trialyard.spec.notation import LOCAL, with_recorded_options
from trialyard.spec.participants import ActorParams, Participant, ParticipantParams, encode_options, name_of
from trialyard.spec.spec import Spec, compiled
from trialyard.wire.api import RECONNECT_SECONDS, Api

_LAST_EVENTS_SECONDS = 1.0
_MOST_REMEMBERED = 1024
MOST_IDLE = 4
"""The number of services with no trials and no state that stay open, in case they are used again."""

_Reference = Callable[[], Any]
"""Returns an implementation, or None once the program has dropped it."""


@dataclass(eq=False)
class _Hosted:
    """The service that runs one implementation with one set of options."""

    service: ServiceRunner
    options: Mapping[str, Any]
    reference: _Reference
    leases: int = 0

    @property
    def has_state(self) -> bool:
        """Whether later trials could see what earlier ones left: in a `BatchActor`, or in `seat.shared`."""
        return any(actor.shared is not None or actor.state for actor in self.service.actors.values())


class LocalServices:
    """The `Hosting` of a client, which starts a service for each implementation when a trial first needs it.

    Each service has a thread of its own, so that one that stalls holds up no other. With `inline`, they all run on
    this event loop instead.

    A service with no trials is closed only if no later trial could tell: it has no state, or the program has dropped
    its factory.
    """

    def __init__(self, api: Api, *, inline: bool = False) -> None:
        self._api = api
        self._inline_executor = Executor() if inline else None
        self._loop = asyncio.get_running_loop()
        self._services: list[ServiceRunner] = []  # all that are open, including those from `serve`
        # By implementation, options and spec, the least recently used first. An outdated entry is its own key.
        self._hosted: dict[object, _Hosted] = {}
        # By endpoint: the implementation and the options of a service, which may have closed since.
        self._remembered: FIFOCache[str, tuple[_Reference, Mapping[str, Any]]] = FIFOCache(_MOST_REMEMBERED)
        self._closing: set[asyncio.Task[None]] = set()
        self._adding = asyncio.Lock()

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> Lease:
        """Returns a lease on the service that runs a participant, once it has dialled in. An actor has no `spec`."""
        implementation = participant.implementation
        options, seat_options = split_options(participant, is_actor=spec is None)
        options_key = key_of(dict(options)) if options else None
        spec_id = compiled(spec).id if spec else None
        key = (key_of(implementation), options_key, spec_id)
        async with self._adding:
            hosted = self._hosted.pop(key, None)
            # The id() of a dropped factory may be used again, and options may have been changed in place.
            if hosted and (hosted.reference() is None or (options and key_of(hosted.options) != options_key)):
                self._hosted[hosted] = hosted  # no lookup finds it there, and it is closed after its last trial
                hosted = None
            if hosted is None:
                hosted = await self._start(implementation, dict(options), spec)
            self._hosted[key] = hosted
            hosted.leases += 1
        release = functools.partial(self._release, hosted, implementation)
        lease = Lease("", name_of(implementation), release, seat_options)
        try:
            async with asyncio.timeout(getattr(self._api, "patience", 0) or RECONNECT_SECONDS):
                await hosted.service.attached.wait()
        except BaseException as error:
            lease.release()
            if isinstance(error, TimeoutError):
                raise UnreachableError(f"'{name_of(implementation)}' cannot be connected to the orchestrator") from None
            raise
        self._remember(hosted, implementation)
        return lease._replace(endpoint=hosted.service.attached_as)

    async def find(self, participant: Participant, recorded: pb.ParticipantParams, *, trusted: bool) -> Participant:
        """Returns a participant that ran in some client's process, in a form that this process can run again.

        If this client hosted it, that is the very same implementation. Otherwise it is found by its recorded name,
        which raises InputError if the record may not be trusted so far.
        """
        implementation, arguments = self._hosted_at(recorded.endpoint)
        if implementation is None:
            if isinstance(participant, ActorParams):
                fields = participant.config.DESCRIPTOR.fields_by_name if participant.config is not None else ()
                implementation = recorded.implementation
                arguments = actor_arguments(recorded, fields, trusted=trusted)
            else:
                implementation = find_environment(recorded, trusted=trusted)
                arguments = with_recorded_options({}, recorded, trusted=trusted)
        options = {**participant.options, **arguments} if isinstance(participant, ActorParams) else dict(arguments)
        return replace(participant, implementation=implementation, endpoint=LOCAL, options=options)

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        """Offers implementations to any trial of the orchestrator, until the client closes."""
        await self._add(ServiceRunner(compiled(spec) if spec else None, environments=environments, actors=actors))

    def stop_redialling(self) -> None:
        """Keeps the services from dialling in again, because their orchestrator is about to stop."""
        for service in self._services:
            service.draining = True

    async def close(self) -> None:
        """Closes all the services."""
        services = self._services
        self._services = []
        self._hosted = {}
        await asyncio.gather(*map(self._close, services), *self._closing)

    # Remembering services, for forks

    def _remember(self, hosted: _Hosted, implementation: Any) -> None:
        """Notes what a service runs, so that its trials can be forked after it has closed.

        Nothing is kept that would keep a model alive: the implementation is held weakly, and the service is not noted
        at all unless its options are plain JSON.
        """
        endpoint = hosted.service.attached_as
        if endpoint not in self._remembered:
            with contextlib.suppress(TypeError, ValueError):
                json.dumps(hosted.options)
                reference = hosted.reference if isinstance(implementation, str) else weakref.ref(implementation)
                self._remembered[endpoint] = (reference, hosted.options)

    def _hosted_at(self, endpoint: str) -> tuple[Any, Mapping[str, Any]]:
        """Returns the implementation that runs or ran at an endpoint, or None if it is unknown, and its options."""
        for hosted in reversed(self._hosted.values()):
            if hosted.service.attached_as == endpoint:
                return hosted.reference(), hosted.options
        if endpoint in self._remembered:
            reference, options = self._remembered[endpoint]
            return reference(), options
        return None, {}

    # Starting and closing services

    async def _start(self, implementation: Any, options: dict[str, Any], spec: Spec | None) -> _Hosted:
        """Starts a private service for one implementation, which is an environment if it has a spec."""
        factory = find_factory(implementation, options, is_environment=spec is not None)
        reference: _Reference
        if isinstance(implementation, functools.partial) or inspect.isfunction(implementation):
            # The service holds a function only weakly, so that it can close when the program drops the function.
            reference = weakref.ref(implementation, self._on_dropped)
            factory = functools.partial(_call_weakly, reference, **options)
        else:
            reference = functools.partial(_same, implementation)
        offered = {name_of(implementation): factory}
        if spec:
            service = ServiceRunner(compiled(spec), environments=offered)
        else:
            own_spec = spec_of_actor(implementation)
            service = ServiceRunner(compiled(own_spec) if own_spec else None, actors=offered)
        service.hello.private = True
        await self._add(service)
        return _Hosted(service, options, reference)

    async def _add(self, service: ServiceRunner) -> None:
        """Opens a service, and has it dial in to the client's orchestrator."""
        service.inline_executor = self._inline_executor
        self._services.append(await service.__aenter__())
        await service.keep_attached(self._api)

    def _release(self, hosted: _Hosted, implementation: object) -> None:
        """Ends one lease. The lease holds `implementation` only so that it lives for as long as its trials."""
        hosted.leases -= 1
        self._close_idle()

    def _on_dropped(self, _: object) -> None:
        """Schedules the closing of a dropped factory's service. The garbage collector calls this, on any thread."""
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._close_idle)

    def _close_idle(self) -> None:
        """Closes the idle services that no trial can use again, and all but the latest few that have no state."""
        idle = {key: hosted for key, hosted in self._hosted.items() if not hosted.leases}
        unusable = [key for key, hosted in idle.items() if key is hosted or hosted.reference() is None]
        stateless = [key for key, hosted in idle.items() if key not in unusable and not hosted.has_state]
        for key in [*unusable, *stateless[:-MOST_IDLE]]:
            service = self._hosted.pop(key).service
            self._services.remove(service)
            closing = asyncio.create_task(self._close(service))
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def _close(self, service: ServiceRunner) -> None:
        """Closes a service. Unless it is stalled, it first gets a moment for the endings of its last trials."""
        drained = asyncio.create_task(service.drain())
        await asyncio.wait([drained], timeout=0 if service.executor.stalled_for else _LAST_EVENTS_SECONDS)
        await service.__aexit__()
        await drained


def split_options(participant: ParticipantParams, *, is_actor: bool) -> tuple[Mapping[str, Any], str]:
    """Returns the options that a participant's class is made with, and as JSON those that come with its seat."""
    if participant.options and is_actor and takes_seat_options(participant.implementation):
        return {}, encode_options(participant)
    return participant.options, ""


def _same(value: object) -> object:
    return value


def _call_weakly(reference: _Reference, /, **options: Any) -> Any:
    """Calls the factory that a weak reference leads to."""
    factory = reference()
    return factory(**options)


def key_of(value: Any) -> object:
    """Returns a hashable key that compares plain data by its value, and any other object by its identity.

    Only identity tells objects apart, since two models may well print, or compare, alike. An empty list, set or
    dictionary goes by identity too, since a program passes one to have it filled.
    """
    kind = type(value)
    if value is None or isinstance(value, str | bytes | int):
        return (str if isinstance(value, str) else kind), value
    if kind is float:
        return kind, repr(value)  # so that NaN equals itself
    if kind in (tuple, frozenset) or (kind in (list, set) and value):
        return kind, tuple(map(key_of, value))
    if kind is dict and value:
        return kind, tuple((key_of(key), key_of(item)) for key, item in value.items())
    if inspect.ismethod(value):  # each look-up of a method makes a new object
        return id(value.__self__), value.__func__
    return id(value)
