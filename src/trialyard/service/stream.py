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
from trialyard._util.stopwatch import ThreadTime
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
_BATCH_BYTES = 64  # what a batch is taken to cost beside its contents, so that empty ones count too


class ServiceContext:
    """The state that all of a service's streams share."""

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
        """The instances that have not finished closing, each with the timer, if any, that will interrupt it."""
        self.say = Throttle(log, logging.INFO)
        self.log_error = Throttle(log, logging.ERROR, burst=3)


class ServiceStream:
    """Serves one orchestrator: it makes an instance for each slot, and routes the stream's events to them."""

    def __init__(self, channel: Channel, context: ServiceContext, api: Calls | None) -> None:
        """Takes the stream's channel. `api` is the orchestrator's, if this service has dialled in to it."""
        self.channel = channel
        self.weights_source = WeightsSource(channel, api)
        self.take_weights = context.weights.take
        self.executor = context.executor
        self.log_error = context.log_error
        self.largest = PAYLOAD_MIB.default * 2**20
        self._context = context
        self._io = asyncio.get_running_loop()
        self.endpoint: asyncio.Future[str] = self._io.create_future()
        self._inbox: deque[EventBatch] = deque()  # the executor is working on the first
        self._inbox_bytes = 0
        self._room: asyncio.Future[None] | None = None  # what the channel waits for while the inbox is full
        self._outbox = Outbox(self._flush_soon)
        # Inline, there is no other thread to gather events for.
        self.send: Callable[[Event, int], None] = (channel.outbox if self.executor.is_inline else self._outbox).send
        self._flush_is_due = False
        self._flushed_at = 0.0
        self._instances: dict[int, Instance] = {}
        self._specs: dict[str, CompiledSpec] = {}
        self.own_time: Callable[[], float] | None = None
        if isinstance(channel, Pipe):  # a thread's wall time would include its waits for the orchestrator's GIL
            self.own_time = time.perf_counter if self.executor.is_inline else ThreadTime().read

    async def run(self, hello: pb.Hello) -> str:
        """Greets the orchestrator, and serves it until the stream ends. Returns why it ended."""
        self.channel.outbox.send(pb.Frame(hello=hello), hello.ByteSize())
        why = CLOSED
        try:
            with self.executor.serving(self.channel, self._on_io_stall):
                why = await self.channel.run(self._on_io_batch)
        finally:
            self.weights_source.close()
            waiting = list(self._inbox)[1:]
            self._inbox = deque()
            self.executor.post(self._abandon, waiting, why)
        return why

    def on_io_drain(self) -> None:
        """Asks the orchestrator to give this service no new trials."""
        self.channel.outbox.send(pb.Frame(drain=pb.Drain()))

    def _on_io_stall(self, culprit: RunningCode | None, detail: str) -> None:
        slots = culprit.slots_in(self) if culprit else []
        self.channel.outbox.send(pb.Frame(stall=pb.Stall(slots=slots, detail=detail)))

    def _on_io_batch(self, batch: EventBatch) -> asyncio.Future[None] | None:
        """Hands a batch to the executor, or queues it. Returns a future to wait for if the inbox is full."""
        for event in batch.events:
            # A cost limit is heard here, since the executor may have many turns to pay for before it gets to this one.
            if type(event) is pb.Frame and event.HasField("cost_limit"):
                budgets.hear(event.cost_limit)
        if self.executor.is_inline:
            self._handle(batch)
            return None
        self._inbox.append(batch)
        self._inbox_bytes += batch.size + _BATCH_BYTES
        if len(self._inbox) == 1:
            self.executor.post(self._work, batch)
        elif self._inbox_bytes > _MOST_INBOX_BYTES:
            self._room = self._io.create_future()
        return self._room

    def _on_io_send(self, batches: list[EventBatch], is_handled: bool) -> None:
        """Queues the executor's answers. If it has handled its batch, this acknowledges that and hands it the next."""
        for batch in batches:
            self.channel.outbox.put(batch)
        if is_handled and self._inbox:
            self._inbox_bytes -= self._inbox.popleft().size + _BATCH_BYTES
            self.channel.acknowledge()
            if self._inbox:  # after these answers are written, since the next batch takes the GIL
                self._io.call_soon(self.executor.post, self._work, self._inbox[0])
            if self._room and not self._room.done():
                self._room.set_result(None)
            self._room = None

    def forget(self, instance: Instance) -> None:
        """Frees an instance's slot, so that no more events reach it. Its last methods get a bounded time."""
        del self._instances[instance.slot]
        if instance.busy:
            self._context.unclosed[instance] = self.executor.loop.call_later(CLEAN_UP_SECONDS, instance.interrupt)

    def closed(self, instance: Instance) -> None:
        """Notes that an instance's last method has returned."""
        if timer := self._context.unclosed.pop(instance):
            timer.cancel()

    def fetch_weights(self, version: pb.WeightsVersion) -> Awaitable[bytes]:
        """Fetches a version's bytes on the I/O thread, for a caller on the executor."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self.weights_source.fetch(version), self._io))

    def flush(self, *, is_handled: bool = False) -> None:
        """Hands the events that have been gathered to the I/O thread. `is_handled` says that a batch is finished."""
        self._flush_is_due = False
        self._flushed_at = time.monotonic()
        batches = list(iter(self._outbox.take, None))
        self._to_io(self._on_io_send, batches, is_handled)

    def flush_if_overdue(self) -> None:
        """Flushes if that has not been done lately, so that a plain `def` shows progress through a long batch."""
        if time.monotonic() > self._flushed_at + _LONGEST_UNFLUSHED:
            self.flush()

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.executor.loop.call_soon(self.flush)

    def _work(self, batch: EventBatch) -> None:
        self._flush_is_due = True  # the flush below takes all that the batch leads to, so none need be scheduled
        self._handle(batch)
        self.flush(is_handled=True)

    def _handle(self, batch: EventBatch) -> None:
        """Gives each event to its instance, and then lets each `BatchActor` act on the turns that it has gathered."""
        instances = self._instances
        try:
            for event in batch.events:
                instance = instances.get(event.slot)
                if instance is None or (type(event) is pb.Frame and event.HasField("refusal")):
                    self._handle_other(event)
                else:
                    instance.receive(event)
            for batcher in self._context.batchers.values():
                batcher.flush()
        except Exception as error:
            log.exception("A frame could not be handled")
            self._to_io(self.channel.stop, f"a frame could not be handled: {error!r}")

    def _handle_other(self, event: Event) -> None:
        """Handles an event that is for no running instance: the start of a new one, or a frame about the stream."""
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
        """Handles the last batches of a stream that has ended, and then ends the instances that remain."""
        for batch in unhandled:
            self._handle(batch)
        for instance in list(self._instances.values()):
            instance.abandon(why)

    def _to_io(self, call: Callable[..., object], *arguments: object) -> None:
        """Makes a call on the I/O thread."""
        if self.executor.is_inline:
            call(*arguments)
            return
        # Code that hung may come back after the program has moved on.
        with contextlib.suppress(RuntimeError):
            self._io.call_soon_threadsafe(call, *arguments)
