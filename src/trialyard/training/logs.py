"""Keeps the trials of a bridge that has no orchestrator, until the recording's thread takes them.

The bridge's thread appends to a log and at last sets its end. The recording's thread reads the end first, and then
takes what is in the lists. Each of these is one operation under the GIL, so neither needs a lock.
"""

import time
from collections.abc import Sequence
from typing import Any

from trialyard import pb
from trialyard.core.events import Action, Entry, Step
from trialyard.core.participants import NULL_SINK, AnnouncedImplementation, Roster
from trialyard.core.trial import TrialMachine
from trialyard.errors import Error, UnreachableError
from trialyard.record.codec import LONE_STEP, encode, encode_lone_steps
from trialyard.runtime import sigterm
from trialyard.runtime.recording import INTERRUPTED, Commit, Recording, Update
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import WholeTrials
from trialyard.store.lineups import lineup_of
from trialyard.training.sums import Sums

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
        "_seats",
        "_sums",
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
        self._seats = seats
        self._sums: Sums | None = None  # made late, since thousands of waiting logs would burden the garbage collector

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

    @property
    def sums(self) -> Sums:
        """The sums of the entries that have been taken."""
        if self._sums is None:
            self._sums = Sums(self._seats)
        return self._sums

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
            self.sums.write(info, end)
            if end is not None:
                timing = info.timing
                timing.environment = self.environment_seconds
                timing.actors = min(self.sums.seconds, self.ended_at - self.started_at)  # seats may be asked together
        info.started_at = self.started_at
        info.embedded = True
        if end is not None:
            info.state = pb.TRIAL_STATE_ENDED
            info.ended_at = self.ended_at

    def _take_entries(self, count: int) -> bytes:
        entries = self.entries[:count]
        del self.entries[:count]
        if self.result is None:
            self.sums.add(entries)
        return b"" if self.params.result_only or not entries else encode(entries)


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
            self.sums.add(self.first)
            pieces.append(encode([self.first.pop()]))
        if values:
            if not self.params.result_only:
                pieces += encode_lone_steps(self.sums.ticks, values)
            self.sums.add_lone_steps(values)
        pieces.append(self._take_entries(last_count))
        return b"" if self.params.result_only else b"".join(pieces)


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
