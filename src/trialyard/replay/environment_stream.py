"""Finds a recorded trial's environment, and talks to it as an orchestrator would."""

import asyncio
import json
from contextlib import AsyncExitStack
from typing import Self

from trialyard import pb
from trialyard.core.contract import NOT_REPLAYABLE
from trialyard.core.events import Event, Step
from trialyard.core.params import DIALLED
from trialyard.core.participants import DEFAULT_RESPONSE_TIMEOUT
from trialyard.errors import InputError, UnreachableError
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.runtime.names.recorded import find_environment
from trialyard.runtime.names.resolve import find_factory
from trialyard.runtime.names.targets import pick
from trialyard.runtime.service_runner import ServiceRunner
from trialyard.spec.document import plain
from trialyard.spec.notation import LOCAL, parse_who, with_recorded_options
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.api import dial_service
from trialyard.wire.channel import Channel, Pipe
from trialyard.wire.codec import EventBatch
from trialyard.wire.frames import to_frame

EnvironmentAddress = tuple[str, str, str]
"""An environment's endpoint, its implementation, and its options as JSON."""


def address_of(recorded: pb.ParticipantParams, given: str | None, *, trusted: bool) -> EnvironmentAddress:
    """Returns the address of the environment to replay into: the one that the user has `given`, or the recorded one.

    Raises InputError if it cannot be replayed into, or if the record may not be trusted to name it.
    """
    if given:
        who = parse_who(given)
        if who.endpoint != LOCAL and not who.endpoint.startswith(DIALLED):
            raise InputError("to be replayed into, an environment must run here or at grpc://HOST:PORT")
        options = {}
        if who.endpoint == LOCAL:
            options = with_recorded_options(plain(who.options), recorded, trusted=trusted, named=who.implementation)
        return who.endpoint, who.implementation, json.dumps(options)
    if recorded.endpoint.startswith(DIALLED):
        return recorded.endpoint, recorded.implementation, "{}"
    name = find_environment(recorded, trusted=trusted)
    return LOCAL, name, json.dumps(with_recorded_options({}, recorded, trusted=trusted))


class EnvironmentStream:
    """A stream to one environment, on which trials are replayed one at a time.

    Its `async with` block dials the environment's service, or runs one in this process. It raises InputError if the
    environment is not replayable, or has other spaces than the record's `spec`.
    """

    def __init__(self, address: EnvironmentAddress, spec: CompiledSpec) -> None:
        self._address = address
        self._spec = spec
        # The next batch is not read until this queue is empty. None says that the stream has ended.
        self._events: asyncio.Queue[Event | None] = asyncio.Queue()
        self._slot = 0

    async def __aenter__(self) -> Self:
        endpoint, name, options = self._address
        async with AsyncExitStack() as stack:
            if endpoint == LOCAL:
                factory = find_factory(name, json.loads(options), is_environment=True)
                service = await stack.enter_async_context(ServiceRunner(self._spec, environments={name: factory}))
                ours, theirs = Pipe.pair()
                stack.push_async_callback(_cancel, asyncio.create_task(service.serve_stream(theirs)))
                work = self._serve_stream(ours)
            else:
                security = Endpoints.load().security_for(endpoint)
                work = dial_service(endpoint.removeprefix(DIALLED), self._serve_stream, security)
            self._task = asyncio.create_task(work)
            self._task.add_done_callback(lambda _: self._events.put_nowait(None))
            stack.push_async_callback(_cancel, self._task)
            hello = to_frame(await self._next_event()).hello
            offered = pick(name, hello.environments, endpoint)
            if offered.unreplayable:
                raise InputError(f"the trial cannot be played again: {NOT_REPLAYABLE}")
            if mismatch := self._spec.mismatch(CompiledSpec(offered.spec)):
                raise InputError(f"the record's spaces are not those of the environment '{offered.name}': {mismatch}")
            self.implementation = offered.name
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._channel.flush()
        await self._stack.aclose()

    def next_trial(self) -> None:
        """Moves on to a new slot, so that late events of the last trial are ignored."""
        self._slot += 1

    def send(self, event: Event, size: int) -> None:
        """Sends an event of about `size` bytes to the present trial's environment."""
        event.slot = self._slot
        self._channel.outbox.send(event, size)

    async def answer(self) -> Step | pb.Failure:
        """Returns the next step of the present trial's environment, or its failure. Other events are skipped."""
        while True:
            event = await self._next_event()
            if event.slot != self._slot:
                continue
            if isinstance(event, Step):
                return event
            if isinstance(event, pb.Frame) and event.HasField("failure"):
                return event.failure

    async def _serve_stream(self, channel: Channel) -> str:
        self._channel = channel
        return await channel.run(self._receive)

    async def _receive(self, batch: EventBatch) -> None:
        for event in batch.events:
            self._events.put_nowait(event)
        await self._events.join()

    async def _next_event(self) -> Event:
        """Returns the service's next event. Raises UnreachableError if the stream ends or stays silent."""
        try:
            async with asyncio.timeout(DEFAULT_RESPONSE_TIMEOUT):
                event = await self._events.get()
            self._events.task_done()
            if event is not None:
                return event
            self._events.put_nowait(None)  # so that the next trial on this stream learns of its end too
            why = self._task.result()
        except TimeoutError:
            why = f"no answer within {DEFAULT_RESPONSE_TIMEOUT:g} s"
        raise UnreachableError(
            f"cannot reach the environment at {self._address[0]}: {why}. --environment names another"
        )


async def _cancel(task: asyncio.Task[str]) -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
