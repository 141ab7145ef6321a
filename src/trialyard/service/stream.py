"""A service's end of the stream to one orchestrator: it hands batches to the executor, and sends back its answers.

Coroutines, and methods whose names contain `on_io_`, run on the I/O thread. The rest run on the executor.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.core.events import Event, Join, Start
from trialyard.cost import budgets
from trialyard.limits import PAYLOAD_MIB
from trialyard.service.actor_instance import ActorInstance
from trialyard.service.batching import Batcher
from trialyard.service.environment_instance import EnvironmentInstance
from trialyard.service.executor import Executor, RunningCode
from trialyard.service.implementation import Implementation
from trialyard.service.instance import Instance
from trialyard.service.limited_actor import LimitedActorInstance
from trialyard.service.stopwatch import ThreadTime
from trialyard.service.weights_cache import WeightsCache
from trialyard.service.weights_source import WeightsSource
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.api import Calls
from trialyard.wire.channel import CLOSED, Channel, Pipe
from trialyard.wire.codec import EventBatch
from trialyard.wire.outbox import Outbox

log = logging.getLogger("trialyard.service")

CLEAN_UP_SECONDS = 600.0
_LONGEST_UNFLUSHED = 0.05
_MOST_INBOX_BYTES = 2**28  # for a peer that does not wait for acknowledgements


class ServiceContext:
    """What a service's sessions share."""

    def __init__(
        self, executor: Executor, environments: Mapping[str, Implementation], actors: Mapping[str, Implementation]
    ) -> None:
        self.executor = executor
        self.environments = environments
        self.actors = actors
        self.batchers = {
            name: Batcher(actor.shared, name, executor) for name, actor in actors.items() if actor.shared is not None
        }
        self.weights = WeightsCache()
        self.unclosed: dict[Instance, asyncio.TimerHandle | None] = {}
        self.say = Throttle(log, logging.INFO)
        self.log_error = Throttle(log, logging.ERROR, burst=3)


class ServiceStream:
    def __init__(self, channel: Channel, context: ServiceContext, api: Calls | None) -> None:
        """`api` is the orchestrator's, if this service has dialled in to it."""
        self.channel, self.weights_source, self.take_weights = (
            channel,
            WeightsSource(channel, api),
            context.weights.take,
        )
        self.executor, self.log_error = context.executor, context.log_error
        self.largest = PAYLOAD_MIB.default * 2**20
        self._context = context
        self._io = asyncio.get_running_loop()
        self.endpoint: asyncio.Future[str] = self._io.create_future()
        self._inbox: deque[EventBatch] = deque()  # the first is with the executor
        self._inbox_bytes = 0
        self._room: asyncio.Future[None] | None = None
        self._outbox = Outbox(self._flush_soon)
        # Inline, there is no other thread to gather events for.
        self.send: Callable[[Event, int], None] = (channel.outbox if self.executor.is_inline else self._outbox).send
        self._flush_is_due, self._flushed_at = False, 0.0
        self._instances: dict[int, Instance] = {}
        self._specs: dict[str, CompiledSpec] = {}
        self.own_time: Callable[[], float] | None = None
        if isinstance(channel, Pipe):  # a thread's wall time would include its waits for the orchestrator's GIL
            self.own_time = time.perf_counter if self.executor.is_inline else ThreadTime().read

    async def run(self, hello: pb.Hello) -> str:
        self.channel.outbox.send(pb.Frame(hello=hello), hello.ByteSize())
        why = CLOSED
        try:
            with self.executor.serving(self.channel, self._on_io_stall):
                why = await self.channel.run(self._on_io_batch)
        finally:
            self.weights_source.close()
            waiting, self._inbox = list(self._inbox)[1:], deque()
            self.executor.post(self._abandon, waiting, why)
        return why

    def on_io_drain(self) -> None:
        self.channel.outbox.send(pb.Frame(drain=pb.Drain()))

    def _on_io_stall(self, culprit: RunningCode | None, detail: str) -> None:
        self.channel.outbox.send(
            pb.Frame(stall=pb.Stall(slots=culprit.slots_in(self) if culprit else [], detail=detail))
        )

    def _on_io_batch(self, batch: EventBatch) -> asyncio.Future[None] | None:
        for event in batch.events:
            # Here, since the executor may have many turns before it.
            if type(event) is pb.Frame and event.HasField("cost_limit"):
                budgets.hear(event.cost_limit)
        if self.executor.is_inline:
            self._handle(batch)
            return None
        self._inbox.append(batch)
        self._inbox_bytes += batch.size + 64
        if len(self._inbox) == 1:
            self.executor.post(self._work, batch)
        elif self._inbox_bytes > _MOST_INBOX_BYTES:
            self._room = self._io.create_future()
        return self._room

    def _on_io_send(self, batches: list[EventBatch], is_handled: bool) -> None:
        for batch in batches:
            self.channel.outbox.put(batch)
        if is_handled and self._inbox:
            self._inbox_bytes -= self._inbox.popleft().size + 64
            self.channel.acknowledge()
            if self._inbox:  # after these answers are written, since the next batch takes the GIL
                self._io.call_soon(self.executor.post, self._work, self._inbox[0])
            if self._room and not self._room.done():
                self._room.set_result(None)
            self._room = None

    def forget(self, instance: Instance) -> None:
        """No more events will come for it. Its last methods get a bounded time."""
        del self._instances[instance.slot]
        if instance.busy:
            self._context.unclosed[instance] = self.executor.loop.call_later(CLEAN_UP_SECONDS, instance.interrupt)

    def closed(self, instance: Instance) -> None:
        if timer := self._context.unclosed.pop(instance):
            timer.cancel()

    def fetch_weights(self, version: pb.WeightsVersion) -> Awaitable[bytes]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.weights_source.fetch(version), self._io))

    def flush(self, *, is_handled: bool = False) -> None:
        self._flush_is_due, self._flushed_at = False, time.monotonic()
        self._to_io(self._on_io_send, list(iter(self._outbox.take, None)), is_handled)

    def flush_if_overdue(self) -> None:
        """A plain `def` that works through a long batch must still show its progress."""
        if time.monotonic() > self._flushed_at + _LONGEST_UNFLUSHED:
            self.flush()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.executor.loop.call_soon(self.flush)

    def _work(self, batch: EventBatch) -> None:
        self._flush_is_due = True
        self._handle(batch)
        self.flush(is_handled=True)

    def _handle(self, batch: EventBatch) -> None:
        instances = self._instances
        try:
            for event in batch.events:
                if (instance := instances.get(event.slot)) is None or (
                    type(event) is pb.Frame and event.HasField("refusal")
                ):
                    self._handle_other(event)
                else:
                    instance.receive(event)
            for batcher in self._context.batchers.values():
                batcher.flush()
        except Exception as error:
            log.exception("A frame could not be handled")
            self._to_io(self.channel.stop, f"a frame could not be handled: {error!r}")

    def _handle_other(self, event: Event) -> None:
        context = self._context
        if type(event) is Start:
            environment = EnvironmentInstance(self, event)
            self._admit(environment)
            environment.run(environment.begin, context.environments[event.implementation], event)
        elif type(event) is Join:
            batcher = context.batchers.get(event.implementation)
            instance_class = ActorInstance if event.cost_limit is None else LimitedActorInstance
            actor = instance_class(self, event, batcher.add if batcher else None)
            self._admit(actor)
            actor.run(actor.begin, context.actors[event.implementation], self._specs[event.spec_id], event)
        elif type(event) is pb.Frame:
            kind = event.WhichOneof("kind")
            if kind == "known_spec":
                self._specs[event.known_spec.id] = CompiledSpec(event.known_spec.spec)
            elif kind == "refusal":
                self.log_error("The orchestrator refused what was sent: %s", event.refusal.detail)
            elif kind == "welcome":
                self.largest = event.welcome.max_frame_bytes or self.largest
                self._to_io(self.endpoint.set_result, event.welcome.endpoint)
            elif kind == "weights_request":
                self._to_io(self.weights_source.fail, event.weights_request.id, event.weights_request.failure)
            elif kind == "drain":
                self._to_io(self.channel.stop, "it has finished its trials")

    def _admit(self, instance: Instance) -> None:
        self._instances[instance.slot] = instance
        self._context.unclosed[instance] = None
        self._context.say(
            "Trial '%s': %s starts as '%s'",
            instance.trial_id,
            instance.implementation,
            instance.name,
            trial=instance.trial_id,
        )

    def _abandon(self, unhandled: list[EventBatch], why: str) -> None:
        for batch in unhandled:
            self._handle(batch)
        for instance in list(self._instances.values()):
            instance.abandon(why)

    def _to_io(self, call: Callable[..., object], *arguments: object) -> None:
        if self.executor.is_inline:
            call(*arguments)
            return
        # Code that hung may come back after the program has moved on.
        with contextlib.suppress(RuntimeError):
            self._io.call_soon_threadsafe(call, *arguments)
