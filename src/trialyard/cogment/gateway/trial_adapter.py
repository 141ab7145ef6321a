"""One trial as its Cogment participants, datalog and watchers see it.

The core decides what happens. This is its sink for the Cogment participants, and it reads each entry
of the record to learn what the others did.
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

ENVIRONMENT = -1  # its place among the peers, beside the seats' indices
_MOST_EARLY_MESSAGES = 10_000


class CogmentTrial:
    def __init__(self, trial: TrialMachine, info: CogmentTrialInfo, engine: Engine, tasks: Tasks) -> None:
        self.trial = trial
        self.info = info
        self.tasks = tasks
        self.stalls = Stalls()
        self.now = engine.clock.now
        self.peers: dict[int, CogmentParticipant] = {}
        self.pending_rewards = PendingRewards()
        self.datalog: Datalog | None = None
        self.stop_wanted = False
        self.ended = asyncio.Event()
        self._engine = engine
        self._frames: deque[pb.Frame] = deque()
        self._flushing = self._finishing = False
        self._original: Any = None  # what a Cogment participant sent, while the core handles its translation
        self._early: list[tuple[CogmentParticipant, cog.Message | cog.Reward]] = []
        self._stored = asyncio.Event()
        self._was_aborted = False

    @classmethod
    def of(cls, trial: TrialMachine, engine: Engine, tasks: Tasks) -> "CogmentTrial":
        for listener in trial.journal.listeners:
            if isinstance(listener, CogmentTrial):
                return listener
        info = CogmentTrialInfo(trial.params.id, from_native(trial.params), state=cog.PENDING)
        trial.journal.listen(adapter := cls(trial, info, engine, tasks))
        return adapter

    @property
    def has_cogment_rules(self) -> bool:
        """Any actor may then reward any other, which a Cogment spec has no way to say."""
        return self.info.on_change is not None or ENVIRONMENT in self.peers

    @property
    def is_orderly(self) -> bool:
        return not self._was_aborted and read_end(self.trial.describe().end).ok

    def warn(self, what: str) -> None:
        _warn("Trial '%s': %s", self.info.id, what, trial=self.trial.params.id)

    def log_event(self, event: str) -> None:
        if self.datalog:
            self.datalog.sample.info.special_events.append(event)

    # Towards the core

    def bind(self, peer: CogmentParticipant, offer: AnnouncedImplementation) -> None:
        self.trial.bind(peer.participant, self, place_of(peer.participant) + 1, offer, self.now())
        if not self.trial.missing:
            self._engine.placement.forget(self.trial)

    def to_core(self, peer: CogmentParticipant, frame: pb.Frame, original: Any = None) -> None:
        self._original = original
        event = frames.from_service(frame, len(self.trial.seats))
        try:
            self.trial.receive(peer.participant, event if isinstance(event, Step | Action) else frame, self.now())
        finally:
            self._original = None
        self._flush()

    def begin_last_step(self) -> bool:
        """Called with a complete set of actions. Returns whether it is the last."""
        if self.stop_wanted:
            self.trial.terminate(self.now(), hard=False)
        if is_last := self.trial.describe().stopping or self.trial.tick + 1 == self.trial.params.max_steps:
            self.info.advance(cog.TERMINATING)
        return is_last

    def relay(self, sender: CogmentParticipant, message: cog.Message) -> None:
        if self._defer(sender, message):
            return
        trial, to = self.trial, message.receiver_name
        places = [ENVIRONMENT] if to == trial.environment.name else self.info.receivers(to)
        if message.tick_id not in (-1, trial.tick) or not places:
            why = f"is for tick {message.tick_id}" if places else "names nobody"
            return self.warn(f"the message from '{sender.participant.name}' to '{to}' {why}, and was dropped")
        message.sender_name = sender.participant.name
        if self.datalog:
            self.datalog.sample.messages.append(message)
        for place in places:
            receiver = trial.environment if place == ENVIRONMENT else trial.seats[place]
            if trial.over and place in self.peers:  # between Cogment's own, messages flow until END
                self.peers[place].send(message=_addressed(message, receiver.name, trial.tick))
            elif not (isinstance(receiver, SeatState) and receiver.is_dropped):
                self.to_core(sender, to_frame(message, receiver.name), message)
        return None

    def reward(self, sender: CogmentParticipant, reward: cog.Reward) -> None:
        if self._defer(sender, reward):
            return
        trial, name = self.trial, sender.participant.name
        tick = trial.tick if reward.tick_id == -1 else reward.tick_id
        seats = self.info.receivers(reward.receiver_name)
        if not (seats and 0 <= tick <= trial.tick):
            why = f"is for tick {tick}" if seats else "names nobody"
            return self.warn(f"the reward from '{name}' for '{reward.receiver_name}' {why}, and was dropped")
        for source in reward.sources:
            source.sender_name = name
        if self.datalog:
            self.datalog.reward(tick, reward)
        for seat in seats:
            if isinstance(sender, CogmentEnvironment) and not trial.over:
                sender.given.add(seat, tick, reward.sources)
                self._queue_reward(seat, tick, *reward.sources)
            elif trial.phase is Phase.ENDED:
                return self.warn(f"the reward from '{name}' came after the end, and is not in the record")
            else:
                for source in reward.sources:
                    self._grade(sender, trial.seats[seat], tick, source)
        return None

    def _grade(self, sender: CogmentParticipant, seat: SeatState, tick: int, source: cog.RewardSource) -> None:
        feedback = pb.Feedback(
            to=seat.name, tick=tick, value=source.value, confidence=max(source.confidence, 0), sender=source.sender_name
        )
        if not isinstance(sender, CogmentEnvironment):
            self.to_core(sender, pb.Frame(feedback=feedback), source)
        elif math.isfinite(feedback.value + feedback.confidence):  # the returns are settled, but it is not lost
            self._original = source
            self.trial.give_feedback(feedback)
            self._original = None

    def _defer(self, sender: CogmentParticipant, what: cog.Message | cog.Reward) -> bool:
        """Cogment starts actors before the environment, so their early output is queued until tick 0."""
        if self.info.state > cog.PENDING or isinstance(sender, CogmentEnvironment):
            return False
        if len(self._early) < _MOST_EARLY_MESSAGES:
            self._early.append((sender, what))
        else:
            sender.fail(f"it sent over {_MOST_EARLY_MESSAGES:,} messages and rewards before the first tick")
        return True

    # From the core

    def send(self, event: Event, size: int) -> None:
        self._frames.append(frames.to_frame(event))
        self._flush_soon()

    def release(self, slot: int) -> None:
        return None

    def on_entry(self, accepted: Entry) -> None:
        entry = write_entry(pb.Entry(), accepted)
        kind, original = entry.WhichOneof("kind"), self._original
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

    def _observe(self, step: pb.Step, given: cog.ObservationSet | None) -> None:
        trial, info = self.trial, self.info
        if given is None:
            payloads = [seat.observation for seat in trial.seats]
            for view in step.views:
                if view.HasField("observation"):
                    payloads[view.seat] = view.observation
                if view.reward:
                    source = cog.RewardSource(sender_name=trial.environment.name, value=view.reward, confidence=1)
                    self._credit(trial.seats[view.seat].name, [view.seat], info.tick, source)
            given = cog.ObservationSet(
                tick_id=step.tick, timestamp=time.time_ns(), observations=payloads, actors_map=range(len(payloads))
            )
            if step.tick and not step.done:
                self.begin_last_step()
        info.tick, info.observations = step.tick, given
        info.advance(cog.RUNNING)
        if self.datalog:
            self.datalog.observe(step.tick, given)
        self._flush_soon()

    def _note_feedback(self, entry: pb.Entry, original: cog.RewardSource | None) -> None:
        feedback = entry.feedback
        if original:
            self._queue_reward(entry.receivers[0], feedback.tick, original)
        else:
            source = cog.RewardSource(sender_name=feedback.sender, value=feedback.value, confidence=feedback.confidence)
            self._credit(feedback.to, entry.receivers[:], feedback.tick, source)

    def _credit(self, to: str, seats: list[int], tick: int, source: cog.RewardSource) -> None:
        """A reward or feedback from a native participant."""
        if self.datalog:
            self.datalog.reward(tick, cog.Reward(tick_id=tick, receiver_name=to, value=source.value, sources=[source]))
        for seat in seats:
            self._queue_reward(seat, tick, source)

    def _queue_reward(self, seat: int, tick: int, *sources: cog.RewardSource) -> None:
        if tick == self.info.tick and seat in self.peers and not self.peers[seat].finished.is_set():
            self.pending_rewards.add(seat, tick, sources)

    def _flush_soon(self) -> None:
        asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        if self._flushing:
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
            self.relay(sender, what) if isinstance(what, cog.Message) else self.reward(sender, what)

    def _note_end(self) -> None:
        if self.trial.over and not self._finishing:
            self._finishing = True
            if self.info.state > cog.PENDING:
                self.info.advance(cog.TERMINATING)
            self.log_event(f"The trial ended: {read_end(self.trial.describe().end)}")
            self.tasks.spawn(self._finish())

    async def _finish(self) -> None:
        end, orderly = self.trial.describe().end, self.is_orderly
        for peer in list(self.peers.values()) if orderly else ():
            await peer.finished.wait()  # each has a limit of its own
        for place, peer in sorted(self.peers.items()):
            shown = end if place == ENVIRONMENT else end_for(peer.participant.name, end)
            peer.end(None if orderly else self._details(shown))
        await self._stored.wait()
        self.info.advance(cog.ENDED)
        if self.datalog:
            self.datalog.finish()
        self.ended.set()

    def _details(self, end: pb.End) -> str:
        return f"at tick {self.trial.tick}, {read_end(end)}"


def place_of(participant: Participant) -> int:
    return participant.index if isinstance(participant, SeatState) else ENVIRONMENT


def _addressed(message: cog.Message, to: str, tick: int) -> cog.Message:
    payload = message.payload if message.HasField("payload") else None
    return cog.Message(tick_id=tick, sender_name=message.sender_name, receiver_name=to, payload=payload)
