"""Keeps the trials of a bridge that has no orchestrator, until the recording's thread takes them.

The bridge's thread appends to a log and at last sets its end. The recording's thread reads the end first, and then
takes what is in the lists. Each of these is one operation under the GIL, so neither needs a lock.
"""

import functools
import json
import operator
import time
from collections.abc import Sequence
from typing import Any

from zlib_ng.zlib_ng import crc32

from trialyard import pb
from trialyard.core.events import Action, Entry, Step, members
from trialyard.core.outcomes import settle_outcomes
from trialyard.core.participants import NULL_SINK, AnnouncedImplementation, Roster
from trialyard.core.trial import TrialMachine
from trialyard.errors import Error, UnreachableError
from trialyard.record.codec import LONE_STEP, encode, encode_lone_steps
from trialyard.runtime import sigterm
from trialyard.runtime.recording import INTERRUPTED, Commit, Recording, Update
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import WholeTrials
from trialyard.store.lineups import lineup_of

_LARGE_BYTES = 2**16  # from which a running trial is stored, however young it is


def interruption(cause: BaseException) -> tuple[pb.End, Error]:
    """Returns the end of a trial that a failing store or Ctrl-C has interrupted, and the error of its episode."""
    if isinstance(cause, Error):
        return pb.End(reason=pb.END_REASON_INTERRUPTED, detail=str(cause)), cause
    end = pb.End(reason=pb.END_REASON_INTERRUPTED, detail="its training program was interrupted")
    return end, UnreachableError(INTERRUPTED)


class Log:
    """The entries of one trial that have not been taken yet, and the sums of those that have."""

    __slots__ = (
        "_actions",
        "_answers",
        "_fingerprint",
        "_finished",
        "_info",
        "_outcomes",
        "_rewards",
        "_seconds",
        "_unplayed",
        "end",
        "ended_at",
        "entries",
        "environment_seconds",
        "is_repetitive",
        "is_stored",
        "is_whole",
        "params",
        "result",
        "started_at",
        "ticks",
    )

    def __init__(self, params: pb.TrialParams, seats: int) -> None:
        """Starts a log. `params` holds only what this trial does not share with the bridge's others."""
        self.params = params
        self.started_at = time.time()
        self.entries: list[Entry] = []
        self.environment_seconds = 0.0
        self.end: pb.End | None = None
        """The trial's end. If the bridge finds one here that it has not set, the trial was stopped from outside."""
        self.ended_at = 0.0
        self.result: pb.TrialInfo | None = None
        """The whole result of a trial that a state machine has played, which is set before its end."""
        self.is_repetitive = False
        """Whether its notes repeat one another, so that the parts of its record are best compressed together."""
        # The rest is the recording thread's.
        self.is_stored = False
        """Whether it has been collected while it was running."""
        self.is_whole = False
        """Whether it has been collected to its end."""
        self.ticks = 0
        self._fingerprint = 0
        self._actions: list[bytes] = []  # since the last step
        self._unplayed: list[int] = []  # the seats of those
        self._rewards = [0.0] * seats
        self._answers = [0] * seats
        self._seconds = [0.0] * seats
        self._outcomes: dict[int, pb.Outcome] = {}
        self._finished = 0  # a set of seats
        self._info: dict[str, object] = {}

    @property
    def has_news(self) -> bool:
        return bool(self.entries)

    @property
    def size(self) -> int:
        """About the bytes of the actions, observations and aids that have not been taken yet."""
        entries = self.entries[:]
        steps = [entry for entry in entries if type(entry) is Step]
        size = sum(len(entry.payload) for entry in entries if type(entry) is Action)
        return size + sum(len(part) for step in steps for part in (*step.observations, *step.aids))

    def finish(self, end: pb.End) -> None:
        """Ends the trial, unless it has ended."""
        if self.end is None:
            self.ended_at = time.time()
            self.end = end

    def take(self) -> bytes:
        """Removes what is new, adds it to the sums, and returns it as a serialised `Record` if that is kept."""
        return self._take_entries(len(self.entries))

    def describe(self, info: pb.TrialInfo, end: pb.End | None) -> None:
        """Turns a copy of the result that the bridge's trials begin with into this one's, as far as it was taken."""
        params = self.params
        if end is not None and self.result is not None:
            info.CopyFrom(self.result)
        else:
            info.id = params.id
            info.seed = params.seed
            if params.result_only:
                info.result_only = True
            self._write_sums(info, end)
        info.started_at = self.started_at
        info.embedded = True
        if end is not None:
            info.state = pb.TRIAL_STATE_ENDED
            info.ended_at = self.ended_at

    def _write_sums(self, info: pb.TrialInfo, end: pb.End | None) -> None:
        info.ticks = self.ticks
        info.fingerprint = self._with_actions() if self._actions else self._fingerprint
        if self._info:
            info.info = json.dumps(self._info)
        actors = info.actors[:]
        for actor, reward, answers, seconds in zip(actors, self._rewards, self._answers, self._seconds, strict=True):
            actor.total_reward = reward
            actor.answers = answers
            actor.seconds = seconds
            actor.own_seconds = seconds
        for index in members(self._finished):
            actors[index].finished = True
        if end is None:
            return
        info.end.CopyFrom(end)
        if end.reason == pb.END_REASON_TERMINATED:
            info.stopping = True
        timing = info.timing
        timing.environment = self.environment_seconds
        timing.actors = min(sum(self._seconds), self.ended_at - self.started_at)  # seats may have been asked together
        for index, outcome in self._outcomes.items():
            actors[index].outcome = outcome
        if self._outcomes or len(actors) > 1:
            players = [actor for actor in actors if not actor.observer]
            settle_outcomes(players, end, (), competitive=info.competitive)
        if end.reason == pb.END_REASON_ENVIRONMENT_FAILED:
            for index in self._unplayed:
                actors[index].unplayed_action = True

    def _take_entries(self, count: int) -> bytes:
        entries = self.entries[:count]
        del self.entries[:count]
        if self.result is None:
            self._add_up(entries)
        return b"" if self.params.result_only or not entries else encode(entries)

    def _add_up(self, entries: Sequence[Entry]) -> None:
        """Adds entries to the sums, as the state machine's scoreboard does."""
        for entry in entries:
            if type(entry) is Action:
                self._actions.append(entry.payload)
                self._unplayed.append(entry.seat)
                self._answers[entry.seat] += 1
                self._seconds[entry.seat] += entry.seconds
            elif type(entry) is Step:
                fingerprint = self._fingerprint
                if self._actions:
                    fingerprint = self._with_actions()
                    self._actions = []
                    self._unplayed = []
                for observation in entry.observations:
                    fingerprint = crc32(observation, fingerprint)
                self._fingerprint = fingerprint
                self.ticks = entry.tick
                if entry.rewarded:
                    for index, reward in zip(members(entry.rewarded), entry.rewards, strict=True):
                        self._rewards[index] += reward
                if entry.extra is not None:
                    self._outcomes |= entry.extra.outcomes
                    self._finished |= entry.extra.finished
                if entry.info:
                    self._info |= json.loads(entry.info)

    def _with_actions(self) -> int:
        return crc32(b"|".join(self._actions), self._fingerprint + 1)


class LoneLog(Log):
    """The log of a game with one seat, whose ordinary steps are bare values, which cost far less than events."""

    __slots__ = ("first", "values")

    def __init__(self, params: pb.TrialParams, seats: int) -> None:
        Log.__init__(self, params, seats)
        self.first: list[Entry] = []
        """The step of tick 0. `entries` has only what follows the ordinary steps."""
        self.values: list[object] = []
        """The values of the ordinary steps, one after the other, as `encode_lone_steps` takes them."""

    @property
    def has_news(self) -> bool:
        return bool(self.values or self.first or self.entries)

    @property
    def size(self) -> int:
        values: list[Any] = self.values[:]
        return sum(map(len, values[::LONE_STEP] + values[2::LONE_STEP] + values[4::LONE_STEP]))

    def take(self) -> bytes:
        # The lists are measured from the last to the first, so that nothing is taken before what it follows.
        last_count = len(self.entries)
        values = self.values[:]
        del self.values[: len(values)]
        pieces = []
        if self.first:
            self._add_up(self.first)
            pieces.append(encode([self.first.pop()]))
        if values:
            if not self.params.result_only:
                pieces += encode_lone_steps(self.ticks, values)
            self._add_values(values)
        pieces.append(self._take_entries(last_count))
        return b"" if self.params.result_only else b"".join(pieces)

    def _add_values(self, values: list[Any]) -> None:
        actions, seconds, observations, rewards = (values[place::LONE_STEP] for place in range(4))
        fingerprint = self._fingerprint
        for action, observation in zip(actions, observations, strict=True):
            fingerprint = crc32(observation, crc32(action, fingerprint + 1))
        self._fingerprint = fingerprint
        self.ticks += len(actions)
        self._answers[0] += len(actions)
        self._seconds[0] += sum(seconds)
        self._rewards[0] = functools.reduce(operator.add, rewards, self._rewards[0])  # `sum` may round otherwise


class Logbook:
    """The logs of one bridge, as a source of its store's recording.

    `params` are those that all of its trials share. `offers` are the environment's, and then each seat's.
    """

    def __init__(
        self, store: str, params: pb.TrialParams, spec: CompiledSpec, offers: Sequence[AnnouncedImplementation]
    ) -> None:
        self.machine = TrialMachine(params, Roster(params), 0, 0.0, on_change=lambda _: None)
        """A trial that has just begun and is never played, which has what all of the bridge's begin with."""
        for participant, offer in zip([self.machine.environment, *self.machine.seats], offers, strict=True):
            self.machine.bind(participant, NULL_SINK, 0, offer, now=0.0)
        self._first_info = self.machine.describe().SerializeToString()
        self._params = params.SerializeToString()
        self._properties = list(params.properties.items())
        self._spec = spec.id, spec.wire.SerializeToString()
        self._new: list[Log] = []  # that the recording has not seen yet
        self._running: list[Log] = []  # the recording thread's
        self.add = self._new.append
        """A function that adds the log of a trial which is starting."""
        self.recording = Recording.join(store, self)

    def make_visible(self, log: Log) -> None:
        """Returns when the store's other clients can find a trial as it is. Raises StoreError if they cannot."""
        is_collected = log.is_whole or (log.is_stored and log.end is None)
        if not (is_collected and self.recording.is_settled):
            self.recording.flush()

    def keep(self) -> None:
        """Returns when the process's end can no longer lose the trials that have ended."""
        if not sigterm.is_orderly():  # an orderly process commits everything before it ends
            self.recording.flush()

    def close(self) -> None:
        """Commits the bridge's trials, which must have ended. Raises StoreError if that fails."""
        self.recording.leave(self)

    def collect(self, commit: Commit) -> None:
        whole = WholeTrials(self._spec, self._properties)
        running = []
        for log in self._all():
            end = log.end
            if end is None:
                running.append(log)
                is_due = log.is_stored or log.started_at < commit.running_since or log.size > _LARGE_BYTES
                if not (is_due and log.has_news):
                    continue
            record = log.take()
            log.is_whole = end is not None
            info = pb.TrialInfo.FromString(self._first_info)
            log.describe(info, end)
            params = self._params + log.params.SerializeToString()  # joined messages read as one
            if end is None or log.is_stored:
                log.is_stored = True
                commit.updates.append(Update(self._spec, params, info, record, is_repetitive=log.is_repetitive))
            else:
                whole.ids.append(info.id)
                whole.params.append(params)
                whole.infos.append(info.SerializeToString())
                whole.records.append(record)
                whole.reasons.append(end.reason)
                whole.lineups.append(lineup_of(info))
        self._running = running
        if whole.ids:
            commit.whole.append(whole)

    def stop(self, end: pb.End, trial_id: str | None = None) -> None:
        for log in self._all():
            if trial_id in (None, log.params.id):
                log.finish(end)

    def _all(self) -> list[Log]:
        """Returns the logs that have not been collected to their end, in the order of their starts."""
        count = len(self._new)
        self._running += self._new[:count]
        del self._new[:count]
        return self._running
