"""The orchestrator's end of the stream to one service."""

import asyncio
import hashlib
import logging
import math
import weakref
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from itertools import count

from trialyard import pb
from trialyard.core.catch_up import History
from trialyard.core.events import Action, Ending, Event, Step, wants_answer
from trialyard.core.params import ATTACHED, check_name, check_rewards, check_seconds
from trialyard.core.participants import AnnouncedImplementation, Participant, SeatState, Sink
from trialyard.core.stalls import Stalls, TurnQueue
from trialyard.core.trial import TrialMachine
from trialyard.cost import budgets
from trialyard.errors import Error, InputError, UnreachableError, choose_from
from trialyard.limits import PAYLOAD_MIB
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.link import ServiceLink
from trialyard.orchestrator.metering import CostGate
from trialyard.orchestrator.recorder import Recorder
from trialyard.orchestrator.weights import WeightsRegistry
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.channel import Channel, Pipe
from trialyard.wire.codec import EventBatch
from trialyard.wire.frames import to_frame

log = logging.getLogger(__name__)

GREETING_SECONDS = 10.0
SILENT = f"it did not answer within {GREETING_SECONDS:g} s"
_MOST_WEIGHTS_REQUESTS = 100_000
_ENVELOPE_BYTES = 2**16  # what a frame may hold beside its payload


class NativeLink(ServiceLink):
    """A link to a service that speaks service.proto.

    It gives each participant a slot of the stream, and passes the events that come for a slot to that participant's
    trial. It is also the `Sink` to which the trials send their events.
    """

    takes_forks = True

    def __init__(
        self,
        channel: Channel,
        endpoint: str,
        recorder: Recorder,
        weights: WeightsRegistry,
        on_hello: Callable[["NativeLink"], None],
        on_room: Callable[[], None],
        *,
        private: bool = False,
    ) -> None:
        super().__init__(endpoint, private=private)
        self.stalls = Stalls()
        self._queue: TurnQueue | None = None  # for a service that says nothing of how it works
        self.send: Callable[..., None]
        self.send = channel.outbox.send
        self._largest = PAYLOAD_MIB.value * 2**20
        self._channel = channel
        self._recorder = recorder
        self._clock = recorder.clock
        self._weights = weights
        self._puts: set[asyncio.Task[None]] = set()  # the uploads of weights that the service has asked for
        self._on_hello = on_hello
        self._on_room = on_room
        self._seated = Counter[bool]()  # how many actors (True) and environments it has, if it takes only so many
        self._greeted = False
        self._slots: dict[int, tuple[TrialMachine, Participant]] = {}
        self._slot_numbers = count(1)
        self._introduced: set[str] = set()  # the ids of the specs that the service has been sent
        self._followed = weakref.WeakSet[budgets.Budget]()  # the budgets whose sums the service is sent
        self._held = 0  # how many events wait for a commit
        self._resize()

    @property
    def load(self) -> int:
        return len(self._slots) or min(self._held, 1)  # a service is not idle while its last Endings are held

    @property
    def stalled(self) -> bool:
        return self.stalls.is_stuck(self._clock.now())

    def room(self, *, is_actor: bool) -> float:
        return self.max_seats - self._seated[is_actor] if self.max_seats else math.inf

    async def run(self) -> str:
        """Serves the stream until it ends, and returns the reason."""
        self._await_hello(self._clock.now() + GREETING_SECONDS)
        try:
            return await self._channel.run(self._receive)
        finally:
            self._silence.cancel()
            for budget in self._followed:
                budget.unfollow(self._tell_of_cost)
            for task in self._puts:
                task.cancel()

    def _await_hello(self, until: float) -> None:
        """Closes the link unless the service has greeted by the time `until`."""
        left = until - self._clock.now()
        if left > 0:  # the timer may have to be set again, since the clock stands still while the orchestrator does
            self._silence = asyncio.get_running_loop().call_later(left, self._await_hello, until)
        else:
            self.stop(SILENT)

    def stop(self, why: str) -> None:
        self._channel.stop(why)

    async def flush(self) -> None:
        await self._channel.flush()

    def offer(
        self, name: str, game: CompiledSpec | None, trial: pb.TrialParams, *, is_actor: bool
    ) -> AnnouncedImplementation:
        offers = self.actors if is_actor else self.environments
        if not name and len(offers) == 1:
            (name,) = offers
        if name not in offers:
            kind = "actor" if is_actor else "environment"
            raise InputError(f"{self.name} has no {kind} implementation '{name}'; {choose_from(name, offers)}")
        return offers[name]

    def lose_all(self, why: str) -> list[TrialMachine]:
        now = self._clock.now()
        bound = self._slots.values()
        self._slots = {}
        for trial, participant in bound:
            trial.on_disconnect(participant, f"its service, {self.name}, was lost: {why}", now)
        return list(dict.fromkeys(trial for trial, _ in bound))

    def bind(
        self,
        trial: TrialMachine,
        participant: Participant,
        offer: AnnouncedImplementation,
        now: float,
        history: History | None,
    ) -> None:
        if trial.spec_id not in self._introduced and isinstance(participant, SeatState):
            self._introduced.add(trial.spec_id)
            known = pb.KnownSpec(id=trial.spec_id, spec=trial.environment.offer.announced.spec)
            self.send(pb.Frame(known_spec=known), known.ByteSize())
        slot = next(self._slot_numbers)
        self._slots[slot] = trial, participant
        if self.max_seats:
            self._seated[isinstance(participant, SeatState)] += 1
        sink: Sink = _CommitGate(self, trial.id) if trial.params.reconnect_timeout else self
        if trial.params.HasField("cost_limit") and isinstance(participant, SeatState):
            if offer.announced.holds_cost_limit:
                self._follow(budgets.hear(trial.params.cost_limit))
            else:
                sink = CostGate(sink, trial, participant, self._clock)
        trial.bind(participant, sink, slot, offer, now=now, history=history)

    def _follow(self, budget: budgets.Budget) -> None:
        """Keeps the service told of a budget's sum from now on."""
        if not (budget in self._followed or isinstance(self._channel, Pipe)):  # in one process, they share the budget
            self._followed.add(budget)
            budget.follow(self._tell_of_cost)

    def _tell_of_cost(self, standing: budgets.Standing) -> None:
        self._channel.send_now(pb.Frame(cost_limit=vars(standing)))

    def release(self, slot: int) -> None:
        """Frees the slot of a participant whose trial has ended."""
        bound = self._slots.pop(slot, None)
        if bound and self.max_seats:
            _, participant = bound
            self._seated[isinstance(participant, SeatState)] -= 1
            self._on_room()
        if self._queue:
            self._queue.note_released(slot, self._clock.now())
        self._answer_drain()

    def _send_in_turn(self, event: Event, size: int = 0) -> None:
        """Sends an event, and notes its place in the queue of turns if it asks for a step or an action."""
        assert self._queue
        if type(event) is not Ending and wants_answer(event):
            self._queue.note_asked(event.slot)
        self._channel.outbox.send(event, size)

    def hold(self, trial_id: str, event: Event, size: int) -> None:
        """Sends an event once the trial's record so far has been committed."""
        self._held += 1
        self._recorder.hold(trial_id, self._send_held, event, size)

    def _send_held(self, event: Event, size: int, now: float) -> None:
        """Sends an event whose commit is done, and starts its participant's clock."""
        self._held -= 1
        self.send(event, size)
        if bound := self._slots.get(event.slot):
            trial, participant = bound
            trial.on_sent(participant, event, now)
        else:
            self._answer_drain()

    def _resize(self) -> None:
        """Sizes the batches to half of the slots, so that two are in flight and both processes stay busy."""
        if not isinstance(self._channel, Pipe):
            self._channel.outbox.most_events = min(max((len(self._slots) + 1) // 2, 32), 512)

    def _answer_drain(self) -> None:
        """Tells a service that is draining that its last trial has ended, if that is so."""
        if self.draining and not self.load:
            self.send(pb.Frame(drain=pb.Drain()))

    def _receive(self, batch: EventBatch) -> Awaitable[None] | None:
        """Passes each event of a batch to its trial. While the store is behind, returns something to wait for."""
        now = self._clock.now()
        slots = self._slots
        self._resize()
        if self._queue:
            self._queue.note_answered([event.slot for event in batch.events if _is_answer(event)], now)
        events: Iterable[Event] = batch.events
        if batch.size > self._largest:  # only then can one of its events be too large
            events = map(self._unless_oversized, events)
        for event in events:
            bound = slots.get(event.slot)
            if bound is None:
                if type(event) is pb.Frame or not self._greeted:
                    self._receive_unbound(to_frame(event), now)
                continue
            trial, participant = bound
            try:
                if type(event) is Action or type(event) is Step:
                    trial.receive(participant, event, now)
                else:
                    trial.receive(participant, to_frame(event), now)
            except Exception as error:
                abort_for_bug(trial, error, now)
        return self._recorder.note_bytes(batch.size)

    def _unless_oversized(self, event: Event) -> Event:
        """Returns the event, or a failure of its sender in its place if it is over the limit."""
        size = to_frame(event).ByteSize()
        if size > self._largest + _ENVELOPE_BYTES and event.slot:
            detail = f"it sent {size:,} bytes, over {PAYLOAD_MIB.name()}"
            return pb.Frame(slot=event.slot, failure=pb.Failure(detail=detail))
        return event

    def _receive_unbound(self, frame: pb.Frame, now: float) -> None:
        """Handles a frame that belongs to no running trial: it is about the stream itself, or has come too late."""
        kind = frame.WhichOneof("kind")
        if not self._greeted:
            try:
                self._greet(frame)
            except InputError as error:
                self.stop(f"its Hello was refused: {error}")
        elif kind == "stall":
            stall = frame.stall
            # Code that restores a lost participant may hold the others up for as long as that participant is excused.
            excuses = [self._slots[slot][1].deadline.excused_until for slot in stall.slots if slot in self._slots]
            self.stalls.report(stall.slots, stall.detail, now, max(excuses, default=0.0))
        elif kind == "drain":
            self.draining = True
            self._answer_drain()
        elif kind == "weights_request":
            if len(self._puts) >= _MOST_WEIGHTS_REQUESTS:
                self.stop("it asked for too many weights at once")
            else:
                task = asyncio.create_task(self._put_weights(frame))
                self._puts.add(task)
                task.add_done_callback(self._puts.discard)
        elif kind in ("message", "feedback"):
            refusal = pb.Refusal(detail=f"the {kind} for '{getattr(frame, kind).to}' came after the trial's end")
            self.send(pb.Frame(slot=frame.slot, refusal=refusal))

    async def _put_weights(self, frame: pb.Frame) -> None:
        """Uploads the weights that a frame asks for, or sends the frame back with the failure."""
        upload = self._channel.put_weights
        try:
            if upload is None:
                raise InputError("a service that has dialled in calls ReadWeights")
            await self._weights.put(frame.weights_request, upload)
        except Error as error:
            failure = frame.weights_request.failure
            failure.detail = str(error)
            failure.permanent = not isinstance(error, UnreachableError)
            self._channel.send_now(frame)

    def _greet(self, frame: pb.Frame) -> None:
        """Takes in the service's Hello, and answers with a Welcome. Raises InputError to refuse the service."""
        if not frame.HasField("hello"):
            raise InputError("the first frame must be a Hello")
        hello = frame.hello
        self.environments = {entry.name: self._offer(entry, is_environment=True) for entry in hello.environments}
        self.actors = {entry.name: self._offer(entry, is_environment=False) for entry in hello.actors}
        if hello.identity and self.endpoint.startswith(ATTACHED):  # so it has the same endpoint if it dials in again
            self.endpoint = ATTACHED + hashlib.sha256(hello.identity).hexdigest()[:24]
        self.name = hello.name or self.endpoint
        self.private = self.private or hello.private
        self._greeted = True
        self._silence.cancel()
        self._channel.paced = hello.acknowledges
        self.max_seats = hello.max_seats
        if not (hello.reports_stalls or hello.max_seats > 1):
            self._queue = TurnQueue()
            self.stalls = self._queue
            self.send = self._send_in_turn
        welcome = pb.Welcome(endpoint=self.endpoint, max_frame_bytes=self._largest, columns=True, compact=True)
        self.send(pb.Frame(welcome=welcome))
        self._on_hello(self)

    def _offer(self, announced: pb.Implementation, *, is_environment: bool) -> AnnouncedImplementation:
        """Checks an implementation that the Hello announces, keeps its spec, and returns it ready for use."""
        check_name(announced.name)
        check_seconds("response_timeout", announced.response_timeout)
        check_rewards(announced)
        if not announced.HasField("spec"):
            if is_environment:
                raise InputError(f"the environment '{announced.name}' has no spec")
            return AnnouncedImplementation(announced, "", is_native=True)
        spec = CompiledSpec(announced.spec)
        if is_environment or announced.spec.descriptors:
            spec.check()
        self.specs[spec.id] = spec
        return AnnouncedImplementation(announced, spec.id, SpecPayloads(spec), is_native=True)


def _is_answer(event: Event) -> bool:
    """Returns whether an event ends its sender's turn or step."""
    return type(event) in (Action, Step) or (type(event) is pb.Frame and event.HasField("failure"))


class _CommitGate:
    """Holds a recoverable trial's events until what caused them is committed, so no service is ahead of the record."""

    def __init__(self, link: NativeLink, trial_id: str) -> None:
        self.stalls = link.stalls
        self.release = link.release
        self._link = link
        self._trial_id = trial_id

    def send(self, event: Event, size: int) -> None:
        self._link.hold(self._trial_id, event, size)
