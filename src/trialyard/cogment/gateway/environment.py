"""Translates between a Cogment environment and the core."""

import time
from collections.abc import Callable
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.gateway.participant import CogmentParticipant, TrialAdapter
from trialyard.cogment.rewards import PendingRewards


class CogmentEnvironment(CogmentParticipant):
    """A Cogment environment in one trial."""

    input_class = cog.EnvRunTrialInput
    last_ack_seconds = 60.0

    def __init__(self, adapter: TrialAdapter, place: str, dial: Callable[[CogmentParticipant], object]) -> None:
        """Keeps `dial`, which makes the call, until the core starts the game once every actor is ready."""
        super().__init__(adapter, adapter.trial.environment, place)
        self.step_rewards = PendingRewards()
        """The rewards that it has given since its last step, which go into the next step."""
        self._dial = dial
        self._next_tick = 0
        self._is_ending = False  # it has sent LAST
        self._was_told_to_end = False  # we have sent LAST

    def take(self, frame: pb.Frame) -> None:
        kind = frame.WhichOneof("kind")
        if kind == "start":
            info = self.adapter.info
            params = info.params.environment
            config = params.config if params.HasField("config") else None
            self.send(
                init_input=cog.EnvInitialInput(
                    name=frame.start.name,
                    impl_name=params.implementation,
                    actors_in_trial=info.actors,
                    config=config,
                )
            )
            self._dial(self)
        elif kind == "actions":
            self._send_actions(frame.actions)
        elif kind == "ending" and self.adapter.is_orderly:
            if self._is_ending or self._was_told_to_end:
                self.await_last_ack()
            else:  # the trial ended on a step that was not announced as the last
                self.send(cog.LAST)
                self.finish()
        else:
            super().take(frame)

    def on_output(self, output: Any) -> None:
        super().on_output(output)
        if self.trial.over:
            return
        if output.state == cog.LAST:
            self._is_ending = True
        elif output.state == cog.LAST_ACK:
            self.fail("it acknowledged the end without giving the last observations")
        elif output.HasField("init_output"):
            self.ready = True
        elif output.HasField("observation_set"):
            self._step(output.observation_set)

    def _send_actions(self, actions: pb.Actions) -> None:
        """Sends the environment a tick's actions, after LAST if this step is to be its last."""
        seats = range(len(self.trial.seats))
        # A frame that lists no seats has its actions in the order of the seats.
        chosen = dict(zip(actions.seats or seats, actions.payloads, strict=False))
        if self.adapter.begin_last_step():
            self._was_told_to_end = True
            self.send(cog.LAST)
        self.send(
            action_set=cog.ActionSet(
                tick_id=actions.tick,
                timestamp=time.time_ns(),
                actions=[chosen.get(seat, b"") for seat in seats],
                unavailable_actors=[seat for seat in seats if seat not in chosen],
            )
        )

    def _step(self, observed: cog.ObservationSet) -> None:
        """Checks a set of observations, and passes it to the core as a step that asks every player to act.

        The set's `actors_map` gives each seat's index into its observations, which several seats may share.
        """
        seats = self.trial.seats
        payloads = observed.observations[:]
        indices = observed.actors_map
        if observed.tick_id not in (-1, self._next_tick):
            self.fail(f"it sent observations for tick {observed.tick_id} where tick {self._next_tick} was due")
            return
        if len(indices) != len(seats) or not all(0 <= index < len(payloads) for index in indices):
            self.fail("its observation set does not hold an observation for every actor")
            return
        step = pb.Step(tick=self._next_tick, done=self._is_ending)
        for seat, index in zip(seats, indices, strict=True):
            reward = sum(reward.value for reward in self.step_rewards.take(seat.index))
            act = seat.plays and not self._is_ending
            step.views.add(seat=seat.index, observation=payloads[index], act=act, reward=reward)
        self._next_tick += 1
        self.adapter.to_core(self, pb.Frame(step=step), observed)
