"""What a Cogment environment and a Cogment actor have in common."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.calls import Conversation
from trialyard.core.participants import Participant
from trialyard.wire.channel import StreamLostError, explain

if TYPE_CHECKING:
    from trialyard.cogment.conductor import Conductor

UNNAMED = "default"  # for reports, where the parameters leave the implementation to the service
_TYPE_PREFIX = "type.googleapis.com/"
_OWN_FAULTS = (grpc.StatusCode.UNKNOWN, grpc.StatusCode.RESOURCE_EXHAUSTED)  # it raised; a message was over its limit


def to_frame(message: cog.Message, to: str) -> pb.Frame:
    payload = message.payload
    return pb.Frame(message=pb.Message(to=to, type=payload.type_url.removeprefix(_TYPE_PREFIX), payload=payload.value))


def from_frame(message: pb.Message, to: str) -> cog.Message:
    theirs = cog.Message(tick_id=message.tick, sender_name=message.sender, receiver_name=to)
    if message.type:
        theirs.payload.type_url = message.type if "/" in message.type else _TYPE_PREFIX + message.type
        theirs.payload.value = message.payload
    return theirs


class Party:
    """One participant's call, translated to and from frames."""

    input_class: Any
    last_word_seconds: float

    def __init__(self, conductor: "Conductor", participant: Participant, place: str) -> None:
        self.conductor = conductor
        self.trial = conductor.trial
        self.participant = participant
        self.place = place
        self.conversation = Conversation()
        self.ready = False
        self.finished = asyncio.Event()
        """It has nothing more to say."""
        self._echoed = False

    def take(self, frame: pb.Frame) -> None:
        """A frame from the core."""
        if frame.HasField("message"):
            self.send(message=from_frame(frame.message, self.participant.name))
        elif frame.HasField("refusal"):
            self.conductor.complain(frame.refusal.detail)

    def hear(self, output: Any) -> None:
        if self.conversation.closed:
            return
        kind = output.WhichOneof("data")
        if output.state == cog.HEARTBEAT and not (self.ready or self._echoed):
            self._echoed = True  # only once, since the SDK echoes an echo
            self.send(cog.HEARTBEAT)
        elif output.state == cog.END:
            self.fall_silent(f"it ended its stream: {output.details or 'it gave no reason'}")
        elif output.state == cog.LAST_ACK and self.trial.over:
            self.finish()
        elif output.state == cog.NORMAL and kind == "reward":
            self.conductor.reward(self, output.reward)
        elif output.state == cog.NORMAL and kind == "message":
            self.conductor.relay(self, output.message)

    def send(self, state: cog.CommunicationState = cog.NORMAL, **data: Any) -> None:
        self.conversation.send(self.input_class(state=state, **data))

    def end(self, details: str | None) -> None:
        self.send(cog.END, details=details)
        self.conversation.close()
        self.finished.set()

    def finish(self) -> None:
        self.finished.set()

    def await_last_word(self) -> None:
        async def wait() -> None:
            try:
                await asyncio.wait_for(self.finished.wait(), self.last_word_seconds)
            except TimeoutError:
                self.conductor.complain(f"'{self.participant.name}' did not acknowledge the end")
                self.finish()

        self.conductor.tasks.spawn(wait())

    def fall_silent(self, why: str) -> None:
        """It has stopped sending, in good order."""
        self.fail(why)

    def fail(self, why: str) -> None:
        if not self.trial.over:
            self.trial.on_violation(self.participant, why, self.conductor.now())
        self.finish()

    def lose(self, why: str) -> None:
        if not self.trial.over:
            self.trial.on_disconnect(
                self.participant, f"its service, {self.place}, was lost: {why}", self.conductor.now()
            )
        self.finish()

    async def dial(self, method: Any, metadata: Sequence[tuple[str, str]]) -> None:
        try:
            await self.conversation.dial(method, [("trial-id", self.conductor.listing.id), *metadata], self.hear)
        except grpc.aio.AioRpcError as error:
            (self.fail if error.code() in _OWN_FAULTS else self.lose)(explain(error))
        except StreamLostError as error:
            self.lose(str(error))
        else:
            self.fall_silent("it returned before the trial's end")
