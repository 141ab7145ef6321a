"""Brings a participant up to a trial's present: a lost one's successor, or an actor that takes a fork's seat."""

from collections import deque
from dataclasses import dataclass, field
from typing import Protocol

from trialyard import pb
from trialyard.core import faults
from trialyard.core.contract import is_repeat, step_difference
from trialyard.core.events import Event, Step
from trialyard.core.faults import ViolationError
from trialyard.core.participants import Participant, Roster, SeatState, Sink


class ParentsPast(Protocol):
    """Plays a fork's seats from its parent's record, until the fork's own tick."""

    def sink_for(self, seat: SeatState) -> Sink:
        """Returns the sink that takes the seat's events until its own actor takes over."""

    def on_step(self, step: Step, now: float) -> None:
        """Looks at a step before it takes effect, and may end the trial."""


@dataclass
class History:
    """Everything that brings a new instance up to date."""

    events: list[tuple[Event, int]] = field(default_factory=list)
    """The events to send to the instance, each with its size."""
    steps_to_verify: deque[Step] = field(default_factory=deque)
    """The recorded steps that a new environment must repeat."""
    already_recorded: list[pb.Frame] = field(default_factory=list)
    """The messages and feedback that were sent for the unfinished work, which the instance will do again."""


class CatchUp:
    """Stands between a new instance and its trial. It takes in what the instance repeats, and lets new events pass."""

    def __init__(self, participant: Participant, history: History, params: pb.TrialParams, roster: Roster) -> None:
        self._participant = participant
        self._history = history
        self._params = params
        self._names = roster.names
        self.is_done = False
        """Whether the instance has sent a new step or action, and so needs no more watching."""

    @property
    def is_verifying(self) -> bool:
        """Whether a new environment still has recorded steps to repeat."""
        return bool(self._history.steps_to_verify)

    def begin(self, now: float) -> None:
        """Sends the history to the instance.

        The time that catching up takes counts towards no turn, and overrunning it is an outage.
        """
        participant = self._participant
        deadline = participant.deadline
        events = self._history.events
        if participant.asked or self.is_verifying:
            deadline.start(now)
        deadline.excused_until = 0.0
        if self.is_verifying or (events and isinstance(participant, SeatState)):
            deadline.excused_until = now + self._params.reconnect_timeout + deadline.limit * len(events)
        for event, size in events:
            event.slot = participant.slot
            participant.send(event, size)
        events.clear()

    def takes(self, event: Event, tick: int, now: float) -> bool:
        """Returns whether the event only repeats what the record has. Raises ViolationError if it does not match."""
        deadline = self._participant.deadline
        if self.is_verifying:
            deadline.renew(now)
            self._verify(event)
            return True
        if type(event) is not pb.Frame:  # a step or an action, which is new work
            self.is_done = True
            deadline.excused_until = 0.0
            return False
        if event.HasField("restored"):
            deadline.excused_until = 0.0
            deadline.renew(now)
            return True
        already_recorded = self._history.already_recorded
        for frame in already_recorded:
            if is_repeat(frame, event, tick):
                already_recorded.remove(frame)
                return True
        return False

    def _verify(self, event: Event) -> None:
        """Compares a new environment's step with the next recorded step, and raises ViolationError if they differ."""
        environment = self._participant
        steps = self._history.steps_to_verify
        tick = steps[0].tick
        if type(event) is pb.Frame and event.HasField("failure"):
            raise ViolationError(f"it failed at tick {tick} while being rebuilt: {event.failure.detail}")
        if type(event) is not Step:
            return
        if difference := step_difference(steps.popleft(), event, self._names, environment.offer.payloads):
            detail = f"rebuilt from its seed and actions, it differs at tick {tick}: {difference}"
            raise ViolationError(detail + faults.kept_note(self._params))
        if not steps:
            environment.deadline.excused_until = 0.0
            if not environment.asked:
                environment.deadline.stop()
