"""Translates between a Cogment actor and the core."""

import time
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.gateway.participant import UNNAMED, CogmentParticipant, TrialAdapter
from trialyard.core.participants import AnnouncedImplementation, SeatState


class CogmentActor(CogmentParticipant):
    """A Cogment actor in one seat, whether it was dialled or dialled in."""

    input_class = cog.ActorRunTrialInput
    last_ack_seconds = 30.0

    def __init__(self, adapter: TrialAdapter, seat: SeatState, place: str) -> None:
        super().__init__(adapter, seat, place)
        self.seat = seat
        self._why_closed = ""  # why it will give no more actions
        self._lingers = False  # the core waits for its last feedback, until it is sent Done
        params = adapter.info.params.actors[seat.index]
        self.send(
            init_input=cog.ActorInitialInput(
                actor_name=seat.name,
                actor_class=params.actor_class,
                impl_name=params.implementation,
                env_name=self.trial.environment.name,
                config=params.config if params.HasField("config") else None,
            )
        )

    def take_seat(self) -> None:
        """Binds the actor to its seat, if the trial still waits for that seat."""
        if self.trial.awaits(self.seat):
            self.ready = True
            announced = pb.Implementation(name=self.seat.params.implementation or UNNAMED)
            offer = AnnouncedImplementation(announced, "", gives_feedback=self.adapter.has_cogment_rules)
            self.adapter.bind(self, offer)

    def take(self, frame: pb.Frame) -> None:
        kind = frame.WhichOneof("kind")
        if kind == "turn":
            # A Cogment actor answers every observation, so it gets only those that ask for an action.
            if frame.turn.act and self._why_closed:
                self.fail(self._why_closed)
            elif frame.turn.act:
                self._show(frame.turn.tick, frame.turn.observation)
        elif kind == "ending" and self.trial.over:
            self._on_ending(frame.ending)
        else:
            super().take(frame)

    def on_output(self, output: Any) -> None:
        super().on_output(output)
        if self.stream.closed or self.trial.over:
            return
        if output.HasField("init_output") and not self.ready:
            self.take_seat()
        elif output.HasField("action"):
            action = output.action
            present_tick = self.trial.tick
            tick = present_tick if action.tick_id == -1 else action.tick_id  # Cogment writes "now" as -1
            if self.seat.is_present and self.seat.plays and 0 <= tick <= present_tick:
                self.adapter.to_core(self, pb.Frame(action=pb.Action(tick=tick, payload=action.content)), action)
            else:
                self.adapter.warn(f"'{self.seat.name}' sent an action for tick {tick} without being asked")

    def on_half_close(self, why: str) -> None:
        """Handles the actor's closing its stream. Once it is seated, that is a fault only if it must act."""
        self._why_closed = why
        if self.seat.asked or not self.ready:
            self.fail(why)
        self.finish()

    def finish(self) -> None:
        """Notes that nothing more is expected from the actor, and tells the core if that waits for its feedback."""
        super().finish()
        if self._lingers:
            self._lingers = False
            self.adapter.to_core(self, pb.Frame(done=pb.Done()))

    def _on_ending(self, ending: pb.Ending) -> None:
        """Sends the actor its last observation and waits for LAST_ACK, if the trial's end is orderly."""
        self._lingers = ending.linger
        if self.finished.is_set() or not self.adapter.is_orderly:
            self.finish()
            return
        self.seat.deadline.lift()  # its response_timeout is for actions, and LAST_ACK has a limit of its own
        self._show(ending.tick, self.seat.observation, last=True)
        self.await_last_ack()

    def _show(self, tick: int, observation: bytes, *, last: bool = False) -> None:
        """Sends the actor its pending rewards, and then an observation. The last observation comes after LAST."""
        for reward in self.adapter.pending_rewards.take(self.seat.index, self.seat.name):
            self.send(reward=reward)
        if last:
            self.send(cog.LAST)
        observed = self.adapter.info.observations
        timestamp = observed.timestamp if observed else time.time_ns()
        self.send(observation=cog.Observation(tick_id=tick, timestamp=timestamp, content=observation))
