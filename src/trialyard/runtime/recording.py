"""Commits the trials that a training loop plays on its own thread, with no orchestrator.

The loop only appends to lists. A thread takes what is new in them at intervals, encodes it and commits it, and the two
share no lock. So a step never waits unless the store is behind, and a signal's handler can always ask for a commit.
"""

import asyncio
import logging
import os
import queue
import shutil
import tempfile
import threading
import time
from _thread import LockType
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from trialyard import pb
from trialyard.core.addressing import credit_feedback
from trialyard.errors import Error, StoreError, UnreachableError, describe
from trialyard.orchestrator.forwarding import read_request
from trialyard.orchestrator.recorder import COMMIT_BYTES, INTERVAL
from trialyard.runtime import sigterm
from trialyard.store.base import Changes, NewTrial, WholeTrials
from trialyard.store.lineups import lineup_of
from trialyard.store.location import TEMPORARY, Location, store_path
from trialyard.store.opening import open_store

log = logging.getLogger("trialyard.training")

INTERRUPTED = "the episode was interrupted, by Ctrl-C or a fork: call reset"
_CATCH_UP_SECONDS = 2.0  # for which a reader waits, since another process may have locked the store

_lock = threading.RLock()
_open: dict[str, "Recording"] = {}  # by `store_key`


class Update(NamedTuple):
    """The news of a trial that is running, or that has ended after an earlier update."""

    spec: tuple[str, bytes]
    """The id and the bytes of its spec."""
    params: bytes
    info: pb.TrialInfo
    record: bytes
    """The part of its record since its last update, or nothing."""
    is_repetitive: bool = False


@dataclass
class Commit:
    """The trials of one commit. Sources add to it."""

    running_since: float
    """The time by which a running trial must have started to be stored. A younger one costs less if it ends first."""
    whole: list[WholeTrials] = field(default_factory=list)
    """The trials that have ended, and have never been in an update."""
    updates: list[Update] = field(default_factory=list)


class Source(Protocol):
    """The trials of one bridge. Its methods are called on the recording's thread, while the bridge goes on."""

    def collect(self, commit: Commit) -> None:
        """Adds all that is new to a commit, and forgets it."""

    def stop(self, end: pb.End, trial_id: str | None = None) -> None:
        """Ends the running trial of this id, if it has that one, or with None all of its running trials."""


class _Request(NamedTuple):
    """A wish for a commit that has every trial, with a lock that is released once it has been tried."""

    done: LockType
    only_room: bool = False
    """Whether to release the lock as soon as the commit begins."""
    leaving: Source | None = None
    """A source that has no more to give."""
    end: pb.End | None = None
    """An end for all running trials, which makes this the last commit."""


def store_key(store: Location) -> str:
    """Returns the same text for every way of naming one store: its resolved path, or ":memory:"."""
    path = store_path(store)
    return TEMPORARY if str(path) == TEMPORARY else str(path.resolve())


class Recording:
    """The thread that commits all of a process's sources on one store. A source calls `join`, and at last `leave`."""

    def __init__(self, key: str) -> None:
        self.room = COMMIT_BYTES
        """The bytes that sources may still gather. They subtract from it, and call `wait_for_room` below 0."""
        self.is_closed = False
        self.feedback_listeners: dict[Source, Callable[[str, pb.Entry], None]] = {}
        """Each is given a trial's id and the entry, on the recording's thread, when a client's feedback is stored."""
        self._key = key
        self._folder = tempfile.mkdtemp(prefix="trialyard-") if key == TEMPORARY else None
        self._store = open_store(os.path.join(self._folder, "trials.db") if self._folder else key)
        self._sources: tuple[Source, ...] = ()  # replaced and never changed, so the thread needs no lock
        self._left: list[Source] = []  # that left during a failure, and may have trials to collect
        self._requests = queue.SimpleQueue[_Request]()  # each has a caller that waits for it
        self._failure: StoreError | None = None
        self._unwritten: Commit | None = None  # kept after a failure, and tried again
        self._numbers: dict[str, int] = {}  # by id, of the running trials that are stored
        self._feedback = defaultdict[str, list[pb.Feedback]](list)  # that others have given to those
        self._specs: set[str] = set()
        self._looks_at = 0.0  # when to look for other clients' requests again
        self._is_broken = False
        self._has_written = False  # since the store last rested
        self._thread = threading.Thread(target=self._run, name="trialyard-recording", daemon=True)
        self._thread.start()

    @classmethod
    def join(cls, key: str, source: Source) -> "Recording":
        """Adds a source to the recording of the store with this `store_key`, which is started if there is none."""
        with _lock:
            if key not in _open:
                _open[key] = cls(key)
            recording = _open[key]
            recording._sources += (source,)
            sigterm.on_sigterm(_close_all)
            return recording

    def leave(self, source: Source) -> None:
        """Commits the last of a source's trials, and closes the store after its last source. May raise StoreError."""
        with _lock:
            if self.is_closed:
                return
            if self._sources == (source,):
                self._close()
                if not _open:
                    sigterm.restore()
            else:
                self._ask(leaving=source)
        self._raise_failure()

    @property
    def is_settled(self) -> bool:
        """Whether all that has been collected is committed."""
        return self._unwritten is None

    def wait_for_room(self) -> None:
        """Waits until the store has taken all but the latest trials. Raises StoreError for as long as it fails."""
        if self.is_closed:
            raise UnreachableError(INTERRUPTED)
        self._ask(only_room=self._failure is None)
        self._raise_failure()

    def flush(self) -> None:
        """Commits all that has been played, or raises StoreError."""
        if not self.is_closed:
            self._ask()
            self._raise_failure()

    def _ask(self, *, only_room: bool = False, leaving: Source | None = None, end: pb.End | None = None) -> None:
        done = threading.Lock()
        done.acquire()
        self._requests.put(_Request(done, only_room, leaving, end))
        while not done.acquire(timeout=INTERVAL) and self._thread.is_alive():  # it may have been closed meanwhile
            pass

    def _raise_failure(self) -> None:
        if failure := self._failure:
            raise StoreError(str(failure))

    def _close(self) -> None:
        try:
            self._ask(end=pb.End(reason=pb.END_REASON_INTERRUPTED, detail="its training program stopped"))
        finally:
            self.is_closed = True
            self.room = -1
            self._forget()

    def _forget(self) -> None:
        if _open.get(self._key) is self:
            del _open[self._key]

    # On the recording's thread

    def _run(self) -> None:
        while True:
            try:
                request = self._requests.get(timeout=INTERVAL)
            except queue.Empty:
                request = None
            if request and request.only_room and not self._failure:
                self.room = COMMIT_BYTES
                request.done.release()
                self._commit(None)
                continue
            self._commit(request)
            if request and request.end:
                try:
                    self._store.close()
                    if self._folder:
                        shutil.rmtree(self._folder, ignore_errors=True)
                finally:
                    request.done.release()
                return
            if request:
                if request.leaving:  # whoever leaves holds the lock, so nobody is joining
                    self._sources = tuple(source for source in self._sources if source is not request.leaving)
                    if self._failure:
                        self._left.append(request.leaving)
                request.done.release()

    def _commit(self, request: _Request | None) -> None:
        """Makes one commit. A failure is kept for the training loop, which then waits for room at its next step."""
        if self._is_broken:
            return
        try:
            self._write()
            self._failure = None
            self.room = COMMIT_BYTES
            if request and request.end:
                for source in self._sources:
                    source.stop(request.end)
            self._collect(time.time() + (1 if request else -INTERVAL))
            if not self._write() and self._has_written and not request:
                self._has_written = False
                self._store.writer.rest()
            if self._numbers and time.monotonic() >= self._looks_at:
                self._looks_at = time.monotonic() + INTERVAL / 2
                self._answer_others()
        except Exception as error:
            is_bug = not isinstance(error, StoreError)
            self._is_broken = is_bug  # a source may have given up a part of a record, so going on would leave a gap
            if self._failure is None:
                log.error("%s", error, exc_info=error if is_bug else None)
            self._failure = StoreError(f"recording failed: {describe(error)}" if is_bug else str(error))
            self.room = -1

    def _collect(self, running_since: float) -> None:
        self._unwritten = Commit(running_since)
        for source in (*self._left, *self._sources):
            source.collect(self._unwritten)
        self._left.clear()

    def _write(self) -> bool:
        """Writes the commit that has been collected, and returns whether it had anything.

        Each part is dropped once it is stored, so that another try after a failure repeats nothing.
        """
        commit = self._unwritten
        if commit is None or not (commit.whole or commit.updates):
            self._unwritten = None
            return False
        writer = self._store.writer
        self._has_written = True
        if commit.whole:
            writer.add_whole(commit.whole)
            commit.whole = []
        if new := [_row_of(update) for update in commit.updates if update.info.id not in self._numbers]:
            self._numbers.update((row.id, number or 0) for row, number in zip(new, writer.add(new), strict=True))
        if commit.updates:
            changes = self._changes_of(commit.updates)
            writer.write(changes)
            self._specs.update(spec_id for spec_id, _ in changes.specs)
        for update in commit.updates:
            if update.info.state == pb.TRIAL_STATE_ENDED:
                del self._numbers[update.info.id]
                self._feedback.pop(update.info.id, None)
        self._unwritten = None
        return True

    def _changes_of(self, updates: list[Update]) -> Changes:
        changes = Changes(specs=list({update.spec for update in updates if update.spec[0] not in self._specs}))
        for spec, _, info, record, is_repetitive in updates:
            number = self._numbers[info.id]
            if info.id in self._feedback:
                info = pb.TrialInfo.FromString(info.SerializeToString())  # a copy, since the write may be tried again
                for feedback in self._feedback[info.id]:
                    credit_feedback(info, feedback)
            changes.update(number, spec[0], info)
            if record:
                changes.parts[number] = record
            if is_repetitive:
                changes.repetitive.add(number)
        return changes

    def _answer_others(self) -> None:
        """Carries out the requests that other clients of the store have left, about running trials."""
        commands = self._store.commands
        for command_id, data in commands.take().items():
            _, request = read_request(data)
            refusal = ""
            try:
                if isinstance(request, pb.GiveFeedbackRequest):
                    self._give_feedback(request.id, request.feedback)
                else:
                    self._terminate(request.ids[:])
            except StoreError:
                raise
            except Error as error:
                refusal = str(error)
            commands.answer(command_id, refusal)

    def _give_feedback(self, trial_id: str, feedback: pb.Feedback) -> None:
        entry = pb.Entry()

        def credit(info: pb.TrialInfo) -> pb.Entry:
            entry.CopyFrom(credit_feedback(info, feedback))
            return entry

        self._store.writer.amend(trial_id, credit)
        if trial_id in self._numbers:  # its next update will replace the result that has just been amended
            self._feedback[trial_id].append(feedback)
            for listener in list(self.feedback_listeners.values()):
                listener(trial_id, entry)

    def _terminate(self, ids: list[str]) -> None:
        for source in self._sources:
            for trial_id in ids:
                source.stop(pb.End(reason=pb.END_REASON_TERMINATED), trial_id)
        self._collect(0)
        self._write()


def _row_of(update: Update) -> NewTrial:
    """Returns the row with which a trial is added, before its update. That must not look ended if the update fails."""
    info = update.info
    first = pb.TrialInfo.FromString(info.SerializeToString())
    first.state = pb.TRIAL_STATE_PENDING
    properties = list(info.properties.items())
    return NewTrial(info.id, update.params, first.SerializeToString(), properties, lineup=lineup_of(first))


def _close_all() -> None:
    """Commits and closes every recording, after a SIGTERM."""
    for recording in list(_open.values()):
        recording._close()


async def catch_up(store: Location) -> None:
    """Commits what this process's bridges have played, for a client that is about to read their store."""
    if _open and (recording := _open.get(store_key(store))):
        asking = asyncio.ensure_future(asyncio.to_thread(recording._ask))
        await asyncio.wait([asking], timeout=_CATCH_UP_SECONDS)


def _forget_all() -> None:
    """Forgets the recordings in a forked child, which has none of its parent's threads."""
    global _lock
    for recording in _open.values():
        recording.is_closed = True
        recording.room = -1
    _open.clear()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
