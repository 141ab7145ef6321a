"""A Cogment actor in one seat, whether it was dialled or dialled in."""

import time
from typing import TYPE_CHECKING, Any

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.party import UNNAMED, Party
from trialyard.core.participants import AnnouncedImplementation, SeatState

if TYPE_CHECKING:
    from trialyard.cogment.conductor import Conductor


class ActorParty(Party):
    input_class = cog.ActorRunTrialInput
    last_word_seconds = 30.0

    def __init__(self, conductor: "Conductor", seat: SeatState, place: str) -> None:
        super().__init__(conductor, seat, place)
        self.seat = seat
        self._silence = ""  # why it will give no more actions
        self._lingers = False
        params = conductor.listing.params.actors[seat.index]
        self.send(
            init_input=cog.ActorInitialInput(
                actor_name=seat.name,
                actor_class=params.actor_class,
                impl_name=params.implementation,
                env_name=self.trial.environment.name,
                config=params.config if params.HasField("config") else None,
            )
        )

    def sit_down(self) -> None:
        if self.trial.awaits(self.seat):
            self.ready = True
            announced = pb.Implementation(name=self.seat.params.implementation or UNNAMED)
            grades = self.conductor.has_cogment_rules
            self.conductor.bind(self, AnnouncedImplementation(announced, "", gives_feedback=grades, takes_grades=False))

    def take(self, frame: pb.Frame) -> None:
        kind = frame.WhichOneof("kind")
        if kind == "turn":
            # It answers whatever it is shown, so it is shown only what it must answer.
            if frame.turn.act and self._silence:
                self.fail(self._silence)
            elif frame.turn.act:
                self._show(frame.turn.tick, frame.turn.observation)
        elif kind == "ending" and self.trial.over:
            self._wind_up(frame.ending)
        else:
            super().take(frame)

    def hear(self, output: Any) -> None:
        super().hear(output)
        if self.conversation.closed or self.trial.over:
            return
        if output.HasField("init_output") and not self.ready:
            self.sit_down()
        elif output.HasField("action"):
            action, present = output.action, self.trial.tick
            tick = present if action.tick_id == -1 else action.tick_id
            if self.seat.present and self.seat.plays and 0 <= tick <= present:
                self.conductor.tell(self, pb.Frame(action=pb.Action(tick=tick, payload=action.content)), action)
            else:
                self.conductor.complain(f"'{self.seat.name}' sent an action for tick {tick} without being asked")

    def fall_silent(self, why: str) -> None:
        """That is no fault until it is needed."""
        self._silence = why
        if self.seat.asked or not self.ready:
            self.fail(why)
        self.finish()

    def finish(self) -> None:
        super().finish()
        if self._lingers:
            self._lingers = False
            self.conductor.tell(self, pb.Frame(done=pb.Done()))

    def _wind_up(self, ending: pb.Ending) -> None:
        self._lingers = ending.linger
        if self.finished.is_set() or not self.conductor.is_orderly:
            return self.finish()
        self.trial.lift_timeout(self.seat)  # its response_timeout is for actions; the last word has its own limit
        self._show(ending.tick, self.seat.observation, last=True)
        return self.await_last_word()

    def _show(self, tick: int, observation: bytes, *, last: bool = False) -> None:
        for reward in self.conductor.purse.take(self.seat.index, self.seat.name):
            self.send(reward=reward)
        if last:
            self.send(cog.LAST)
        observed = self.conductor.listing.observations
        timestamp = observed.timestamp if observed else time.time_ns()
        self.send(observation=cog.Observation(tick_id=tick, timestamp=timestamp, content=observation))
