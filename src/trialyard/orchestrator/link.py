"""The orchestrator's end of the stream to one service."""

import asyncio
import hashlib
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, count

from trialyard import pb
from trialyard.core.params import ATTACHED, check_name, check_seconds
from trialyard.core.participants import Offer, Participant, Seat
from trialyard.core.routine import take_row
from trialyard.core.rows import Row, write_frame
from trialyard.core.stalls import Stalls
from trialyard.core.trial import Trial
from trialyard.errors import InputError, choose_from, describe
from trialyard.limits import PAYLOAD_MIB
from trialyard.orchestrator.held import HeldOutlet
from trialyard.orchestrator.host import Host
from trialyard.orchestrator.recorder import Recorder
from trialyard.spec.spec import Spec
from trialyard.wire.parcel import Parcel
from trialyard.wire.stream import GrpcStream, Pump, Stream
from trialyard.wire.vigil import Vigil

log = logging.getLogger(__name__)

GREETING_SECONDS = 10.0
SILENT = f"it did not answer within {GREETING_SECONDS:g} s"
_ENVELOPE_BYTES = 2**16  # what a frame may hold beside its payload


class Link(Host):
    def __init__(
        self,
        stream: Stream,
        endpoint: str,
        recorder: Recorder,
        on_hello: Callable[["Link"], None],
        *,
        private: bool = False,
    ) -> None:
        super().__init__(endpoint, private=private)
        self._largest = PAYLOAD_MIB.value * 2**20
        self.stalls = Stalls()
        self.pump = Pump(stream)
        self.pump.take_rows = self._take_rows_if_room
        self.pump.vigil = Vigil() if isinstance(stream, GrpcStream) else None
        self.frame = self.pump.outbox.frame
        self.row: Callable[[Row, int], None] | None = None
        self._recorder = recorder
        self._on_hello = on_hello
        self._greeted = False
        self._slots: dict[int, tuple[Trial, Participant]] = {}
        self._slot_numbers = count(1)
        self._introduced: set[str] = set()

    @property
    def load(self) -> int:
        return len(self._slots)

    @property
    def stalled(self) -> bool:
        return self.stalls.is_stuck(time.monotonic())

    async def run(self) -> str:
        """Works the stream until it ends, and returns why it did."""
        self._silence = asyncio.get_running_loop().call_later(GREETING_SECONDS, self.pump.stop, SILENT)
        try:
            return await self.pump.run(self._receive)
        finally:
            self._silence.cancel()

    def stop(self, why: str) -> None:
        self.pump.stop(why)

    async def flushed(self) -> None:
        await self.pump.flushed()

    def offer(self, name: str, game: Spec | None, trial: pb.TrialParams, *, is_actor: bool) -> Offer:
        offers = self.actors if is_actor else self.environments
        if not name and len(offers) == 1:
            (name,) = offers
        if name not in offers:
            kind = "actor" if is_actor else "environment"
            raise InputError(f"{self.name} has no {kind} implementation '{name}'; {choose_from(name, offers)}")
        return offers[name]

    def lose_all(self, why: str) -> list[Trial]:
        now = time.monotonic()
        for trial, participant in (bound := list(self._slots.values())):
            trial.lose(participant, f"its service, {self.name}, was lost: {why}", now)
        return [trial for trial, _ in bound]

    def bind(self, trial: Trial, participant: Participant, offer: Offer, now: float) -> None:
        if isinstance(participant, Seat) and (game := trial.environment.offer).spec_id not in self._introduced:
            self._introduced.add(game.spec_id)
            known = pb.KnownSpec(id=game.spec_id, spec=game.announced.spec)
            self.frame(0, known.ByteSize()).known_spec.CopyFrom(known)
        slot = next(self._slot_numbers)
        self._slots[slot] = trial, participant
        self._resize()
        held = trial.params.reconnect_timeout
        trial.bind(
            participant, HeldOutlet(self, partial(self._recorder.hold, trial)) if held else self, slot, offer, now
        )

    def release(self, slot: int) -> None:
        del self._slots[slot]
        self._resize()
        self._answer_drain()

    def _resize(self) -> None:
        # Half of the slots to a batch keeps two in flight, so that the processes work side by side.
        self.pump.outbox.most_frames = min(max((len(self._slots) + 1) // 2, 32), 512)

    def _answer_drain(self) -> None:
        if self.draining and not self._slots:
            self.frame(0).drain.SetInParent()

    async def _receive(self, parcel: Parcel) -> None:
        if parcel.size > self._largest:
            self._take_frames(map(self._unless_oversized, chain(parcel.frames, _as_frames(parcel.rows))))
        else:
            if parcel.batch is not None:
                self._take_frames(parcel.frames)
            if declined := self._take_rows(parcel.rows):
                self._take_frames(_as_frames(declined))
        self._recorder.note_bytes(parcel.size)
        await self._recorder.room()

    def _take_rows(self, rows: Sequence[Row]) -> Sequence[Row]:
        now, slots, declined = time.monotonic(), self._slots, []
        for row in rows:
            bound = slots.get(row[0])
            if bound is None or not take_row(bound[0], bound[1], row, now):
                declined.append(row)
        return declined

    def _take_rows_if_room(self, parcel: Parcel) -> Sequence[Row]:
        return self._take_rows(parcel.rows) if self._recorder.admit(parcel.size) else parcel.rows

    def _take_frames(self, frames: Iterable[pb.Frame]) -> None:
        now, slots = time.monotonic(), self._slots
        for frame in frames:
            bound = slots.get(frame.slot)
            if bound is None:
                self._receive_unbound(frame, now)
                continue
            try:
                bound[0].receive(bound[1], frame, now)
            except Exception as error:  # a bug of ours must not take the stream's other trials with it
                log.exception("Trial '%s' met an internal error", bound[0].params.id)
                end = pb.End(reason=pb.END_REASON_INTERRUPTED, detail=f"internal error: {describe(error)}")
                bound[0].abort(end, now)

    def _unless_oversized(self, frame: pb.Frame) -> pb.Frame:
        if (size := frame.ByteSize()) > self._largest + _ENVELOPE_BYTES and frame.slot:
            frame.failure.detail = f"it sent {size:,} bytes, over {PAYLOAD_MIB.name()}"
        return frame

    def _receive_unbound(self, frame: pb.Frame, now: float) -> None:
        kind = frame.WhichOneof("kind")
        if not self._greeted:
            try:
                self._greet(frame)
            except InputError as error:
                self.pump.stop(f"its Hello was refused: {error}")
        elif kind == "stall":
            self.stalls.report(frame.stall.slots, frame.stall.detail, now)
        elif kind == "drain":
            self.draining = True
            self._answer_drain()
        elif kind in ("message", "feedback"):
            self.frame(
                frame.slot
            ).refusal.detail = f"the {kind} for '{getattr(frame, kind).to}' came after the trial's end"

    def _greet(self, frame: pb.Frame) -> None:
        if not frame.HasField("hello"):
            raise InputError("the first frame must be a Hello")
        hello = frame.hello
        self.environments = {entry.name: self._offer(entry, is_environment=True) for entry in hello.environments}
        self.actors = {entry.name: self._offer(entry, is_environment=False) for entry in hello.actors}
        if hello.identity and self.endpoint.startswith(ATTACHED):
            self.endpoint = ATTACHED + hashlib.sha256(hello.identity).hexdigest()[:24]
        self.name, self.private, self._greeted = hello.name or self.endpoint, self.private or hello.private, True
        self._silence.cancel()
        self.pump.paced = hello.acknowledges
        self.row = self.pump.outbox.row if hello.columns else None
        self.frame(0).welcome.CopyFrom(pb.Welcome(endpoint=self.endpoint, max_frame_bytes=self._largest, columns=True))
        self._on_hello(self)

    def _offer(self, announced: pb.Implementation, *, is_environment: bool) -> Offer:
        check_name(announced.name)
        check_seconds("response_timeout", announced.response_timeout)
        if not announced.HasField("spec"):
            if is_environment:
                raise InputError(f"the environment '{announced.name}' has no spec")
            return Offer(announced, "")
        spec = Spec(announced.spec)
        if is_environment or announced.spec.descriptors:
            spec._check()
        self.specs[spec._id] = spec
        return Offer(announced, spec._id, spec._same_observation)


def _as_frames(rows: Iterable[Row]) -> Iterator[pb.Frame]:
    return (write_frame(pb.Frame(), row) for row in rows)
