"""Passes the events of a bridge's trials between their state machines and their instances.

A machine's events wait in one deque, so that all copies of a vector move together. An instance's events go straight
into its machine, which is never in the middle of a change while an instance runs.
"""

import itertools
import math
import time
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

from trialyard import limits, pb
from trialyard.core.events import Action, Ending, Event, Step
from trialyard.core.forfeits import is_priced
from trialyard.core.params import check_size
from trialyard.core.participants import Participant
from trialyard.core.phases import ENDED
from trialyard.core.stalls import Stalls
from trialyard.core.trial import TrialMachine
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.training.direct.cast import Cast
from trialyard.training.direct.driver import Driver
from trialyard.training.direct.episode import DirectEpisode
from trialyard.training.direct.host import Host
from trialyard.training.direct.log import MachineLog
from trialyard.training.logs import Logbook, interruption
from trialyard.values import read_end

# About what each of these takes in memory, beside its payloads.
_ENTRY_BYTES = 256
_TRIAL_BYTES = 4096
_TICKS_IN_STEP = 250  # that the others play on the caller's thread after the bridge's seats have left
_HELPING_SECONDS = 0.005  # for which the helper then plays such games in one turn

Answer = Step | Action | pb.Frame


@dataclass(eq=False, slots=True)
class _Trial:
    machine: TrialMachine
    log: MachineLog
    episode: DirectEpisode
    held_from: float = math.inf
    """The tick from which its steps wait for the helper, since the bridge's seats have left long ago."""
    held: list[tuple[Participant, Answer]] = field(default_factory=list)
    """Such a step, and all that its instances have sent since. No seat's clock runs meanwhile."""


class Trials:
    """The running trials of one bridge, whose own players are `players`. It is the `Sink` of their participants.

    Its methods are called within a turn of the driver, except where they say otherwise.
    """

    stalls = Stalls()

    def __init__(self, cast: Cast, players: Sequence[str], book: Logbook, driver: Driver) -> None:
        self.host = Host(cast, driver, self._receive)
        self._cast = cast
        self._book = book
        self._recording = book.recording
        self._driver = driver
        self._players = [index for index, seat in enumerate(cast.roster.names) if seat.name in players]
        self._limits = limits.PAYLOAD_MIB.value, limits.ACTORS.value
        self._events = deque[Event]()
        self._trials: dict[str, _Trial] = {}  # by id, until the episode has been told of the end
        self._slots: dict[int, tuple[_Trial, Participant]] = {}
        self._slot_numbers = itertools.count(1)
        self._held = deque[_Trial]()

    def start(self, episodes: Sequence[DirectEpisode]) -> None:
        """Starts a trial for each episode, or for none of them."""
        if self._recording.room < 0:
            self._recording.wait_for_room()
        cast = self._cast
        now = self._driver.now
        for episode, params in zip(episodes, list(map(self._params_of, episodes)), strict=True):
            machine = TrialMachine(params, cast.roster, params.seed, now, on_change=self._on_change)
            episode.log = MachineLog(episode.params, machine)
            trial = _Trial(machine, episode.log, episode)
            self._trials[machine.id] = trial
            self._book.add(trial.log)
            self._recording.room -= _TRIAL_BYTES + episode.params.ByteSize()
            for participant, offer in zip((machine.environment, *machine.seats), cast.offers, strict=True):
                slot = next(self._slot_numbers)
                self._slots[slot] = trial, participant
                machine.bind(participant, self, slot, offer, now=now)

    def terminate(self, ids: Iterable[str] | None = None) -> None:
        """Ends the trials of these ids at once, or by default all of them."""
        for trial in self._with_ids(ids):
            trial.machine.terminate(self._driver.now, hard=True)

    def terminate_logs(self, ids: Iterable[str] | None = None) -> None:
        """Terminates trials as another client would, for a caller that cannot take a turn."""
        for trial in self._with_ids(ids):
            trial.log.finish(pb.End(reason=pb.END_REASON_TERMINATED))

    def tick_of(self, trial_id: str) -> int:
        """Returns a trial's tick, or 0 if it has ended. Any thread may call this."""
        trial = self._trials.get(trial_id)
        return trial.machine.tick if trial else 0

    def post_feedback(self, trial_id: str, entry: pb.Entry) -> None:
        """Tells a trial's seats of a client's feedback, which the recording has stored. Any thread may call this."""
        if trial := self._trials.get(trial_id):
            self._driver.post(trial.machine.deliver_feedback, entry)

    # For the machines

    def send(self, event: Event, size: int) -> None:
        self._events.append(event)

    def release(self, slot: int) -> None:
        self._slots.pop(slot, None)

    def _on_change(self, machine: TrialMachine) -> None:
        if machine.phase is ENDED:
            trial = self._trials[machine.id]
            trial.log.take_result(machine)
            self._driver.soon(partial(self._tell_of_end, trial))  # after the turns that its seats have been sent

    def _tell_of_end(self, trial: _Trial) -> None:
        machine = trial.machine
        info = machine.describe()
        trial.episode.note_end(read_end(info.end), machine.tick, forfeit_is_priced=is_priced(machine.params, info))
        self._trials.pop(machine.id, None)

    # For the driver

    def play(self) -> None:
        events = self._events
        recording = self._recording
        deliver = self.host.deliver
        while events:
            if recording.room < 0:
                recording.wait_for_room()
            deliver(events.popleft())

    def sweep(self) -> None:
        """Ends the trials that are late or were stopped from outside, and plays on those that the bridge has left."""
        now = self._driver.now
        for trial in list(self._trials.values()):
            if trial.log.end is not None:
                trial.machine.abort(trial.log.end, now)
            elif trial.machine.waits.next_check <= now and not trial.held:
                trial.machine.on_time(now)
        until = time.monotonic() + _HELPING_SECONDS
        while self._held and time.monotonic() < until:
            trial = self._held.popleft()
            held = trial.held
            trial.held = []
            for sender, answer in held:
                if trial.log.end is None:
                    trial.machine.receive(sender, answer, now)
            self.play()

    def interrupt(self, cause: BaseException) -> None:
        end, error = interruption(cause)
        trials = list(self._trials.values())
        for trial in trials:
            trial.episode.failed = error
            trial.episode.fail(error)  # which ends a wait on another thread
        try:
            for trial in trials:
                trial.machine.abort(end, self._driver.now)
        finally:
            for trial in trials:  # a machine may have been caught in the middle of its own end
                trial.log.finish(end)
            endings = [event for event in self._events if type(event) is Ending]
            for each in (self._events, self._trials, self._slots, self._held):
                each.clear()
        for ending in endings:
            self.host.deliver(ending)
        self.host.abandon(end.detail)

    # For the instances

    def _receive(self, answer: Answer, size: int) -> None:
        """Passes what an instance has sent to its trial."""
        driver = self._driver
        if not driver.is_in_turn:  # it comes from a task, on a loop that has woken
            driver.post(self._receive, answer, size)
            return
        bound = self._slots.get(answer.slot)
        if bound is None:
            self._refuse_late(answer)
            return
        trial, sender = bound
        machine = trial.machine
        self._recording.room -= size + _ENTRY_BYTES
        try:
            if trial.log.end is not None:
                machine.abort(trial.log.end, driver.now)
            elif trial.held or (machine.tick >= trial.held_from and type(answer) is Step):
                self._hold(trial, sender, answer)
            else:
                machine.receive(sender, answer, driver.now)
                if type(answer) is Step and answer.extra is not None and answer.extra.finished:
                    self._note_leaving(trial)
        except Exception as error:  # which the instance would take for its own failure
            abort_for_bug(machine, error, driver.now)

    def _note_leaving(self, trial: _Trial) -> None:
        machine = trial.machine
        if all(machine.seats[index].finished for index in self._players):
            trial.held_from = min(trial.held_from, machine.tick + _TICKS_IN_STEP)

    def _hold(self, trial: _Trial, sender: Participant, answer: Answer) -> None:
        if not trial.held:
            self._held.append(trial)
            self._driver.wake()
        trial.held.append((sender, answer))

    def _refuse_late(self, answer: Answer) -> None:
        if type(answer) is pb.Frame and (kind := answer.WhichOneof("kind")) in ("message", "feedback"):
            self.host.log_error("The %s for '%s' came after the trial's end", kind, getattr(answer, kind).to)

    def _params_of(self, episode: DirectEpisode) -> pb.TrialParams:
        """Returns an episode's whole parameters: those that the bridge's trials share, with its own."""
        params = pb.TrialParams()
        params.CopyFrom(self._cast.params)
        params.MergeFrom(episode.params)
        check_size(params, *self._limits)
        return params

    def _with_ids(self, ids: Iterable[str] | None) -> list[_Trial]:
        return list(self._trials.values() if ids is None else filter(None, map(self._trials.get, ids)))
