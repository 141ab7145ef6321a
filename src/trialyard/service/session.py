"""A service's end of the stream to one orchestrator.

Methods whose names contain `on_io_` and coroutines run on the loop that talks; the rest, on the worker.
"""

import asyncio
import contextlib
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from trialyard import pb
from trialyard.core.rows import Row
from trialyard.limits import PAYLOAD_MIB
from trialyard.logs import Throttle
from trialyard.service.actor_instance import ActorInstance
from trialyard.service.batching import Batcher
from trialyard.service.catalogue import Entry
from trialyard.service.environment_instance import EnvironmentInstance
from trialyard.service.instance import Instance
from trialyard.service.shortcut import play_on
from trialyard.service.worker import Occupant, Visit, Worker
from trialyard.spec.spec import Spec
from trialyard.wire.outbox import Outbox
from trialyard.wire.parcel import Parcel
from trialyard.wire.stream import Pipe, Pump, Stream

log = logging.getLogger("trialyard.service")

WIND_UP_SECONDS = 600.0
# The loop may have other services to hand turns to, so it stands aside only for one that has been quick.
_QUICK_SECONDS = 0.001
_TRUSTED_AFTER = 8
_VISIT_SECONDS = 0.005
_SLOW_PARCELS = 4


class Workshop:
    """What a service's sessions share."""

    def __init__(self, worker: Worker, environments: Mapping[str, Entry], actors: Mapping[str, Entry]) -> None:
        self.worker = worker
        self.environments = environments
        self.actors = actors
        self.batchers = {name: Batcher(entry.shared, name, worker) for name, entry in actors.items() if entry.shared}
        self.unclosed: dict[Instance, asyncio.TimerHandle | None] = {}
        self.say = Throttle(log, logging.INFO)
        self.complain = Throttle(log, logging.ERROR, burst=3)


class Session:
    def __init__(self, stream: Stream, workshop: Workshop) -> None:
        self.worker = workshop.worker
        self.complain = workshop.complain
        self.largest = PAYLOAD_MIB.default * 2**20
        self.pump = Pump(stream)
        self.endpoint: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.workshop = workshop
        self._io = asyncio.get_running_loop()
        self.outbox = Outbox(self._flush_soon)
        self.frame = self.outbox.frame
        self.row: Callable[[Row, int], None] | None = None
        self.far_end: Pump | None = None
        """The orchestrator's pump, if it is embedded."""
        self.handled = 0  # parcels that came by the stream
        self.outgoing: deque[Parcel] = deque()
        """On their way from the worker to the pump, which empties this before it reads again."""
        self._quick_parcels = self._slow_parcels = 0  # in a row
        self._stream = stream
        self._flush_is_due = False
        self._instances: dict[int, Instance] = {}
        self._specs: dict[str, Spec] = {}

    async def run(self, hello: pb.Hello) -> str:
        self.pump.outbox.frame(0, hello.ByteSize()).hello.CopyFrom(hello)
        why = "the connection was closed"
        self.worker.sessions += (self,)
        try:
            why = await self.pump.run(self._hand_over)
        finally:
            self.worker.sessions = tuple(other for other in self.worker.sessions if other is not self)
            self.worker.post(self._abandon, why)
        return why

    def on_io_stall(self, culprit: Occupant | None, detail: str) -> None:
        self.pump.outbox.frame(0).stall.CopyFrom(
            pb.Stall(slots=culprit.slots_in(self) if culprit else [], detail=detail)
        )

    def on_io_drain(self) -> None:
        self.pump.outbox.frame(0).drain.SetInParent()

    def forget(self, instance: Instance) -> None:
        """No more frames will come for it. Its last methods get a bounded time."""
        del self._instances[instance.slot]
        if instance.busy:
            self.workshop.unclosed[instance] = self.worker.loop.call_later(WIND_UP_SECONDS, instance.interrupt)

    def refused(self, refusal: pb.Refusal) -> None:
        self.complain("The orchestrator refused what was sent: %s", refusal.detail)

    def closed(self, instance: Instance) -> None:
        if timer := self.workshop.unclosed.pop(instance):
            timer.cancel()

    async def _hand_over(self, parcel: Parcel) -> None:
        # Waiting bounds what is queued, and gets one parcel's answers written before the next takes the GIL.
        sessions = self.worker.sessions if self.far_end else (self,)
        visit, late = Visit(is_open=self._quick_parcels >= _TRUSTED_AFTER), self._io.create_future()
        self.worker.post(self._visit, parcel, sessions, visit, late)
        if visit.wait(_VISIT_SECONDS):
            _on_io_send(sessions)
        else:
            await late
        self.pump.acknowledge()

    def _visit(self, parcel: Parcel, sessions: Sequence["Session"], visit: Visit, late: asyncio.Future[None]) -> None:
        for session in sessions:
            session._flush_is_due = True
        try:
            self.handle(parcel)
            self.handled += 1
            if self.far_end:
                play_on(sessions, visit)
        finally:
            for session in sessions:
                session._gather()
            if not visit.finish():
                self._to_io(_on_io_send, sessions, late)

    def handle(self, parcel: Parcel) -> None:
        began = time.monotonic()
        try:
            instances = self._instances
            for frame in parcel.frames:
                instance = instances.get(frame.slot)
                if instance is None:
                    self._handle_other(frame)
                else:
                    instance.receive(frame)
            for row in parcel.rows:
                if (instance := instances.get(row[0])) is not None:
                    instance.take_row(row)
            for batcher in self.workshop.batchers.values():
                batcher.flush()
        except Exception as error:
            log.exception("A frame could not be handled")
            self._to_io(self.pump.stop, f"a frame could not be handled: {error!r}")
        is_quick = time.monotonic() - began < _QUICK_SECONDS
        self._quick_parcels, self._slow_parcels = (
            (self._quick_parcels + 1, 0) if is_quick else (0, self._slow_parcels + 1)
        )
        if self._slow_parcels >= _SLOW_PARCELS and self._instances:
            self.worker.last_staller = next(iter(self._instances.values()))

    def _handle_other(self, frame: pb.Frame) -> None:
        kind, workshop = frame.WhichOneof("kind"), self.workshop
        if kind == "start":
            start = frame.start
            environment = EnvironmentInstance(self, frame.slot, start)
            self._admit(environment, start.implementation)
            environment.run(environment.begin, workshop.environments[start.implementation], start)
        elif kind == "join":
            join = frame.join
            actor = ActorInstance(self, frame.slot, join, workshop.batchers.get(join.implementation))
            self._admit(actor, join.implementation)
            actor.run(actor.begin, workshop.actors[join.implementation], self._specs[join.spec_id], join)
        elif kind == "known_spec":
            self._specs[frame.known_spec.id] = Spec(frame.known_spec.spec)
        elif kind == "refusal":
            self.refused(frame.refusal)
        elif kind == "welcome":
            self.largest = frame.welcome.max_frame_bytes or self.largest
            self.row = self.outbox.row if frame.welcome.columns else None
            self.far_end = self._stream.peer.pump if isinstance(self._stream, Pipe) else None
            self._to_io(self.endpoint.set_result, frame.welcome.endpoint)
        elif kind == "drain":
            self._to_io(self.pump.stop, "it has finished its trials")

    def _admit(self, instance: Instance, implementation: str) -> None:
        self._instances[instance.slot] = instance
        self.workshop.unclosed[instance] = None
        self.workshop.say(
            "Trial '%s': %s starts as '%s'", instance.trial_id, implementation, instance.name, trial=instance.trial_id
        )

    def _abandon(self, why: str) -> None:
        for instance in list(self._instances.values()):
            instance.abandon(why)

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self.worker.loop.call_soon(self.flush)

    def flush(self) -> None:
        self._gather()
        self._to_io(_on_io_send, (self,))

    def _gather(self) -> None:
        self._flush_is_due = False
        while parcel := self.outbox.take():
            self.outgoing.append(parcel)

    def _to_io(self, call: Callable[..., object], *arguments: object) -> None:
        # Code that hung may come back after the program has moved on.
        with contextlib.suppress(RuntimeError):
            self._io.call_soon_threadsafe(call, *arguments)


def _on_io_send(sessions: Sequence[Session], late: asyncio.Future[None] | None = None) -> None:
    for session in sessions:
        while session.outgoing:
            session.pump.outbox.put(session.outgoing.popleft())
    if late and not late.done():
        late.set_result(None)
