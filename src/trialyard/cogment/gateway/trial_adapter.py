"""Adapts one trial for its Cogment participants, its datalog and its watchers.

The core decides what happens. The adapter is the core's sink for the Cogment participants, which it calls peers. It
also listens to each entry of the record, to learn what the other participants did.
"""

import asyncio
import logging
import math
import time
from collections import deque
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.cogment.calls import Tasks
from trialyard.cogment.gateway.datalog import Datalog
from trialyard.cogment.gateway.environment import CogmentEnvironment
from trialyard.cogment.gateway.participant import CogmentParticipant, from_frame, to_frame
from trialyard.cogment.params import from_native
from trialyard.cogment.rewards import PendingRewards
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.core.events import Action, Entry, Event, Step
from trialyard.core.faults import end_for
from trialyard.core.participants import AnnouncedImplementation, Participant, SeatState
from trialyard.core.phases import Phase
from trialyard.core.stalls import Stalls
from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.engine import Engine
from trialyard.record.codec import write_entry
from trialyard.values import read_end
from trialyard.wire import frames

_warn = Throttle(logging.getLogger("trialyard.cogment"), logging.WARNING)

ENVIRONMENT = -1  # the environment's place among the peers. An actor's place is its seat's index
_MOST_EARLY_MESSAGES = 10_000


class CogmentTrial:
    """A trial's adapter: the core's `Sink` and `TrialListener`, and its peers' `TrialAdapter`.

    A peer's slot in the core is its place plus one, so that the environment has slot 0.
    """

    def __init__(self, trial: TrialMachine, info: CogmentTrialInfo, engine: Engine, tasks: Tasks) -> None:
        self.trial = trial
        self.info = info
        self.tasks = tasks
        self.stalls = Stalls()
        self.now = engine.clock.now
        self.peers: dict[int, CogmentParticipant] = {}
        """The Cogment participants, by their places."""
        self.pending_rewards = PendingRewards()
        """The rewards that each Cogment actor gets with its next observation."""
        self.datalog: Datalog | None = None
        self.stop_wanted = False
        """Whether a controller has asked for the end, which makes the next step the last."""
        self.ended = asyncio.Event()
        """The event that is set once the peers have been sent END, and the trial is stored."""
        self._engine = engine
        self._frames: deque[pb.Frame] = deque()  # from the core, waiting for `_flush`
        self._flushing = False
        self._finishing = False
        self._original: Any = None  # what a Cogment participant sent, while the core handles its translation
        self._early: list[tuple[CogmentParticipant, cog.Message | cog.Reward]] = []  # see `_defer`
        self._stored = asyncio.Event()
        self._was_aborted = False

    @classmethod
    def of(cls, trial: TrialMachine, engine: Engine, tasks: Tasks) -> "CogmentTrial":
        """Returns a trial's adapter. A trial that was started through our own API gets one on first use."""
        for listener in trial.journal.listeners:
            if isinstance(listener, CogmentTrial):
                return listener
        info = CogmentTrialInfo(trial.params.id, from_native(trial.params), state=cog.PENDING)
        adapter = cls(trial, info, engine, tasks)
        trial.journal.listen(adapter)
        return adapter

    @property
    def has_cogment_rules(self) -> bool:
        """Whether the trial was started through Cogment's API, or has a Cogment environment.

        Any actor may then reward any other, which a Cogment spec has no way to say.
        """
        return self.info.on_change is not None or ENVIRONMENT in self.peers

    @property
    def is_orderly(self) -> bool:
        """Whether the trial has ended well and was not aborted, so that its peers get the closing handshake."""
        return not self._was_aborted and read_end(self.trial.describe().end).ok

    def warn(self, what: str) -> None:
        """Logs a warning about this trial, unless too many have been logged lately."""
        _warn("Trial '%s': %s", self.info.id, what, trial=self.trial.params.id)

    def log_event(self, event: str) -> None:
        """Adds a special event to the datalog's present sample, if the trial has a datalog."""
        if self.datalog:
            self.datalog.sample.info.special_events.append(event)

    # Towards the core

    def bind(self, peer: CogmentParticipant, offer: AnnouncedImplementation) -> None:
        """Binds a peer in the core, with this adapter as its sink."""
        self.trial.bind(peer.participant, sink=self, slot=place_of(peer.participant) + 1, offer=offer, now=self.now())
        if not self.trial.missing:
            self._engine.placement.forget(self.trial)

    def to_core(self, peer: CogmentParticipant, frame: pb.Frame, original: Any = None) -> None:
        """Passes a peer's frame to the core, and then delivers the frames that the core has sent in answer.

        `original` is the Cogment message that the frame was made from. `on_entry` passes it on in place of the
        recorded entry, so that the datalog and the other peers get the fields that the record lacks.
        """
        self._original = original
        event = frames.from_service(frame, len(self.trial.seats))
        try:
            self.trial.receive(peer.participant, event if isinstance(event, Step | Action) else frame, self.now())
        finally:
            self._original = None
        self._flush()

    def begin_last_step(self) -> bool:
        """Returns whether the coming step is the last, and if so marks the trial as terminating.

        It is called with a complete set of actions, which is when a controller's request for a soft end takes effect.
        """
        if self.stop_wanted:
            self.trial.terminate(self.now(), hard=False)
        is_last = self.trial.describe().stopping or self.trial.tick + 1 == self.trial.params.max_steps
        if is_last:
            self.info.advance(cog.TERMINATING)
        return is_last

    def relay(self, sender: CogmentParticipant, message: cog.Message) -> None:
        """Passes a peer's message to its receivers. It is dropped if it is for another tick, or for nobody."""
        if self._defer(sender, message):
            return
        trial = self.trial
        to = message.receiver_name
        places = [ENVIRONMENT] if to == trial.environment.name else self.info.receivers(to)
        if message.tick_id not in (-1, trial.tick) or not places:
            why = f"is for tick {message.tick_id}" if places else "names nobody"
            self.warn(f"the message from '{sender.participant.name}' to '{to}' {why}, and was dropped")
            return
        message.sender_name = sender.participant.name
        if self.datalog:
            self.datalog.sample.messages.append(message)
        for place in places:
            receiver = trial.environment if place == ENVIRONMENT else trial.seats[place]
            if trial.over and place in self.peers:  # between peers, messages flow until END, past the core
                self.peers[place].send(message=_addressed(message, receiver.name, trial.tick))
            elif not (isinstance(receiver, SeatState) and receiver.is_dropped):
                self.to_core(sender, to_frame(message, receiver.name), message)

    def reward(self, sender: CogmentParticipant, reward: cog.Reward) -> None:
        """Passes a peer's reward to its receivers. It is dropped if it is for a future tick, or for nobody.

        A reward that the environment gives during the game counts towards the return. Any other becomes feedback.
        """
        if self._defer(sender, reward):
            return
        trial = self.trial
        name = sender.participant.name
        tick = trial.tick if reward.tick_id == -1 else reward.tick_id
        seats = self.info.receivers(reward.receiver_name)
        if not (seats and 0 <= tick <= trial.tick):
            why = f"is for tick {tick}" if seats else "names nobody"
            self.warn(f"the reward from '{name}' for '{reward.receiver_name}' {why}, and was dropped")
            return
        for source in reward.sources:
            source.sender_name = name
        if self.datalog:
            self.datalog.reward(tick, reward)
        for seat in seats:
            if isinstance(sender, CogmentEnvironment) and not trial.over:
                sender.step_rewards.add(seat, tick, reward.sources)
                self._queue_reward(seat, tick, *reward.sources)
            elif trial.phase is Phase.ENDED:
                self.warn(f"the reward from '{name}' came after the end, and is not in the record")
                return
            else:
                for source in reward.sources:
                    self._grade(sender, trial.seats[seat], tick, source)

    def _grade(self, sender: CogmentParticipant, seat: SeatState, tick: int, source: cog.RewardSource) -> None:
        """Records one source of a reward as feedback for a seat."""
        feedback = pb.Feedback(
            to=seat.name, tick=tick, value=source.value, confidence=max(source.confidence, 0), sender=source.sender_name
        )
        if not isinstance(sender, CogmentEnvironment):
            self.to_core(sender, pb.Frame(feedback=feedback), source)
        elif math.isfinite(feedback.value + feedback.confidence):
            # The game is over and the returns are settled, so the environment's reward is kept as feedback.
            self._original = source
            self.trial.give_feedback(feedback)
            self._original = None

    def _defer(self, sender: CogmentParticipant, what: cog.Message | cog.Reward) -> bool:
        """Queues an actor's message or reward if tick 0 has not come yet, and returns whether it was held back.

        Cogment starts the actors before the environment, so they can send these before there is a game.
        """
        if self.info.state > cog.PENDING or isinstance(sender, CogmentEnvironment):
            return False
        if len(self._early) < _MOST_EARLY_MESSAGES:
            self._early.append((sender, what))
        else:
            sender.fail(f"it sent over {_MOST_EARLY_MESSAGES:,} messages and rewards before the first tick")
        return True

    # From the core

    def send(self, event: Event, size: int) -> None:
        """Queues an event for a peer. It is delivered later, so that no peer calls back into a busy core."""
        self._frames.append(frames.to_frame(event))
        self._flush_soon()

    def release(self, slot: int) -> None:
        return None

    def on_entry(self, accepted: Entry) -> None:
        """Passes an entry of the record on to the peers and the datalog, before the entry takes effect."""
        entry = write_entry(pb.Entry(), accepted)
        kind = entry.WhichOneof("kind")
        original = self._original
        if kind == "step":
            self._observe(entry.step, original)
        elif kind == "feedback":
            self._note_feedback(entry, original)
        elif kind == "dropped" and entry.seat in self.peers:
            self.peers[entry.seat].end(self._details(entry.dropped))
        elif self.datalog:
            sample = self.datalog.sample
            if kind == "action" and not entry.action.HasField("unreadable"):
                made = cog.Action(tick_id=entry.action.tick, timestamp=time.time_ns(), content=entry.action.payload)
                sample.actions[entry.seat].CopyFrom(original or made)
            elif kind == "absence":
                stands_in = entry.absence.HasField("default_action")
                (sample.default_actors if stands_in else sample.unavailable_actors).append(entry.seat)
            elif kind == "message" and not original:
                sample.messages.append(from_frame(entry.message, entry.message.to))

    def on_end(self, *, is_abort: bool) -> None:
        self._was_aborted = is_abort
        self._flush_soon()

    def on_stored(self) -> None:
        self._stored.set()

    def _observe(self, step: pb.Step, observations: cog.ObservationSet | None) -> None:
        """Notes a new tick, and begins its sample in the datalog.

        `observations` is the set that a Cogment environment sent. For a native environment it is None, and the set
        and the rewards are made from the step.
        """
        trial = self.trial
        info = self.info
        if observations is None:
            payloads = [seat.observation for seat in trial.seats]
            for view in step.views:
                if view.HasField("observation"):
                    payloads[view.seat] = view.observation
                if view.reward:
                    source = cog.RewardSource(sender_name=trial.environment.name, value=view.reward, confidence=1)
                    self._credit(trial.seats[view.seat].name, [view.seat], info.tick, source)
            observations = cog.ObservationSet(
                tick_id=step.tick, timestamp=time.time_ns(), observations=payloads, actors_map=range(len(payloads))
            )
            if step.tick and not step.done:
                self.begin_last_step()
        info.tick = step.tick
        info.observations = observations
        info.advance(cog.RUNNING)
        if self.datalog:
            self.datalog.observe(step.tick, observations)
        self._flush_soon()

    def _note_feedback(self, entry: pb.Entry, original: cog.RewardSource | None) -> None:
        """Passes recorded feedback on as a reward. If a peer gave it, the datalog has it already."""
        feedback = entry.feedback
        if original:
            self._queue_reward(entry.receivers[0], feedback.tick, original)
        else:
            source = cog.RewardSource(sender_name=feedback.sender, value=feedback.value, confidence=feedback.confidence)
            self._credit(feedback.to, entry.receivers[:], feedback.tick, source)

    def _credit(self, to: str, seats: list[int], tick: int, source: cog.RewardSource) -> None:
        """Passes a reward or feedback that no peer gave on to the datalog, and to the peers in these seats."""
        if self.datalog:
            self.datalog.reward(tick, cog.Reward(tick_id=tick, receiver_name=to, value=source.value, sources=[source]))
        for seat in seats:
            self._queue_reward(seat, tick, source)

    def _queue_reward(self, seat: int, tick: int, *sources: cog.RewardSource) -> None:
        """Keeps sources for a seat's next observation, if they are for this tick and it has a live peer."""
        if tick == self.info.tick and seat in self.peers and not self.peers[seat].finished.is_set():
            self.pending_rewards.add(seat, tick, sources)

    def _flush_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        """Delivers the core's queued frames to the peers, and then the samples and early output that are due."""
        if self._flushing:  # a peer has answered a frame at once, and the outer call delivers what follows from that
            return
        self._flushing = True
        try:
            self._note_end()
            while self._frames:
                frame = self._frames.popleft()
                self.peers[frame.slot - 1].take(frame)
        finally:
            self._flushing = False
        if self.datalog and not self.trial.over:
            self.datalog.send_due()
        while self._early and self.info.state > cog.PENDING:
            sender, what = self._early.pop(0)
            if isinstance(what, cog.Message):
                self.relay(sender, what)
            else:
                self.reward(sender, what)

    def _note_end(self) -> None:
        """Starts `_finish` in the background, the first time that it finds the game over."""
        if self.trial.over and not self._finishing:
            self._finishing = True
            if self.info.state > cog.PENDING:
                self.info.advance(cog.TERMINATING)
            self.log_event(f"The trial ended: {read_end(self.trial.describe().end)}")
            self.tasks.spawn(self._finish())

    async def _finish(self) -> None:
        """Sends each peer END, and shows the trial as ended once it is stored.

        After an orderly end, it first waits for the peers' acknowledgements. After any other, END tells them why.
        """
        end = self.trial.describe().end
        orderly = self.is_orderly
        if orderly:
            for peer in list(self.peers.values()):
                await peer.finished.wait()  # each peer's wait for LAST_ACK has a limit of its own
        for place, peer in sorted(self.peers.items()):
            shown = end if place == ENVIRONMENT else end_for(peer.participant.name, end)
            peer.end(None if orderly else self._details(shown))
        await self._stored.wait()
        self.info.advance(cog.ENDED)
        if self.datalog:
            self.datalog.finish()
        self.ended.set()

    def _details(self, end: pb.End) -> str:
        """Returns the text with which END tells a peer why the trial, or its part in it, has ended."""
        return f"at tick {self.trial.tick}, {read_end(end)}"


def place_of(participant: Participant) -> int:
    """Returns a participant's key among the peers: its seat's index, or `ENVIRONMENT`."""
    return participant.index if isinstance(participant, SeatState) else ENVIRONMENT


def _addressed(message: cog.Message, to: str, tick: int) -> cog.Message:
    """Returns a copy of a message for one receiver, at this tick."""
    payload = message.payload if message.HasField("payload") else None
    return cog.Message(tick_id=tick, sender_name=message.sender_name, receiver_name=to, payload=payload)
