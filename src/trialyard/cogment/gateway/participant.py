"""The base of a Cogment environment and a Cogment actor, which translates between their calls and the core's frames.

Cogment ends a trial with a handshake. LAST announces the last step or observation, the participant answers it with
LAST_ACK, and END then closes its call.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.calls import ParticipantStream, Tasks
from trialyard.cogment.rewards import PendingRewards
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.core.participants import AnnouncedImplementation, Participant
from trialyard.core.trial import TrialMachine
from trialyard.wire.channel import StreamLostError, explain

UNNAMED = "default"  # for reports, where the parameters leave the implementation to the service
_TYPE_PREFIX = "type.googleapis.com/"
# These statuses are the participant's own fault: its code raised, or a message was over its size limit.
_FAULT_CODES = (grpc.StatusCode.UNKNOWN, grpc.StatusCode.RESOURCE_EXHAUSTED)


def to_frame(message: cog.Message, to: str) -> pb.Frame:
    """Returns a Cogment message as a frame for the core, addressed to the participant `to`."""
    payload = message.payload
    return pb.Frame(message=pb.Message(to=to, type=payload.type_url.removeprefix(_TYPE_PREFIX), payload=payload.value))


def from_frame(message: pb.Message, to: str) -> cog.Message:
    """Returns the message in one of the core's frames as a Cogment message, addressed to `to`."""
    theirs = cog.Message(tick_id=message.tick, sender_name=message.sender, receiver_name=to)
    if message.type:
        theirs.payload.type_url = message.type if "/" in message.type else _TYPE_PREFIX + message.type
        theirs.payload.value = message.payload
    return theirs


class TrialAdapter(Protocol):
    """The part of a trial that its Cogment participants use. `CogmentTrial` implements it, and explains each method."""

    trial: TrialMachine
    info: CogmentTrialInfo
    tasks: Tasks
    pending_rewards: PendingRewards

    @property
    def now(self) -> Callable[[], float]: ...
    @property
    def has_cogment_rules(self) -> bool: ...
    @property
    def is_orderly(self) -> bool: ...

    def warn(self, what: str) -> None: ...
    def bind(self, peer: "CogmentParticipant", offer: AnnouncedImplementation) -> None: ...
    def to_core(self, peer: "CogmentParticipant", frame: pb.Frame, original: Any = None) -> None: ...
    def begin_last_step(self) -> bool: ...
    def relay(self, sender: "CogmentParticipant", message: cog.Message) -> None: ...
    def reward(self, sender: "CogmentParticipant", reward: cog.Reward) -> None: ...


class CogmentParticipant:
    """A participant's call, translated to and from frames. The gateway also calls it a peer.

    `place` says where its service is, for messages about a loss.
    """

    input_class: Any
    """The class of the messages that this kind of participant is sent."""
    last_ack_seconds: float
    """The time that it gets to acknowledge the end."""

    def __init__(self, adapter: TrialAdapter, participant: Participant, place: str) -> None:
        self.adapter = adapter
        self.trial = adapter.trial
        self.participant = participant
        self.place = place
        self.stream = ParticipantStream()
        self.ready = False
        """Whether it has answered its initial input, or has taken its seat as a client."""
        self.finished = asyncio.Event()
        """The event that is set once it has acknowledged the end, or will send nothing more."""
        self._echoed = False

    def take(self, frame: pb.Frame) -> None:
        """Handles a frame that the core has sent to this participant."""
        if frame.HasField("message"):
            self.send(message=from_frame(frame.message, self.participant.name))
        elif frame.HasField("refusal"):
            self.adapter.warn(frame.refusal.detail)

    def on_output(self, output: Any) -> None:
        """Handles a message that the participant has sent."""
        if self.stream.closed:
            return
        kind = output.WhichOneof("data")
        if output.state == cog.HEARTBEAT and not (self.ready or self._echoed):
            self._echoed = True  # only once, since the SDK echoes an echo
            self.send(cog.HEARTBEAT)
        elif output.state == cog.END:
            self.on_half_close(f"it ended its stream: {output.details or 'it gave no reason'}")
        elif output.state == cog.LAST_ACK and self.trial.over:
            self.finish()
        elif output.state == cog.NORMAL and kind == "reward":
            self.adapter.reward(self, output.reward)
        elif output.state == cog.NORMAL and kind == "message":
            self.adapter.relay(self, output.message)

    def send(self, state: cog.CommunicationState = cog.NORMAL, **data: Any) -> None:
        """Queues a message for the participant. The keywords are fields of its `input_class`."""
        self.stream.send(self.input_class(state=state, **data))

    def end(self, details: str | None) -> None:
        """Sends END and closes the stream. `details` gives the reason, if the end was not orderly."""
        self.send(cog.END, details=details)
        self.stream.close()
        self.finished.set()

    def finish(self) -> None:
        """Notes that nothing more is expected from the participant."""
        self.finished.set()

    def await_last_ack(self) -> None:
        """Starts a background wait for LAST_ACK, which gives up with a warning after `last_ack_seconds`."""

        async def wait() -> None:
            try:
                await asyncio.wait_for(self.finished.wait(), self.last_ack_seconds)
            except TimeoutError:
                self.adapter.warn(f"'{self.participant.name}' did not acknowledge the end")
                self.finish()

        self.adapter.tasks.spawn(wait())

    def on_half_close(self, why: str) -> None:
        """Handles the participant's closing its side of the stream without an error, which is a fault."""
        self.fail(why)

    def fail(self, why: str) -> None:
        """Finishes the participant, and blames it for a fault of its own unless the trial is over."""
        if not self.trial.over:
            self.trial.blame(self.participant, why, self.adapter.now())
        self.finish()

    def lose(self, why: str) -> None:
        """Finishes the participant, and reports its loss as an outage unless the trial is over."""
        if not self.trial.over:
            self.trial.on_disconnect(
                self.participant, f"its service, {self.place}, was lost: {why}", self.adapter.now()
            )
        self.finish()

    async def dial(self, method: Any, metadata: Sequence[tuple[str, str]]) -> None:
        """Makes the participant's RunTrial call, and reports how that ended as a fault or as a loss."""
        try:
            await self.stream.dial(method, [("trial-id", self.adapter.info.id), *metadata], self.on_output)
        except grpc.aio.AioRpcError as error:
            if error.code() in _FAULT_CODES:
                self.fail(explain(error))
            else:
                self.lose(explain(error))
        except StreamLostError as error:
            self.lose(str(error))
        else:
            self.on_half_close("it returned before the trial's end")
