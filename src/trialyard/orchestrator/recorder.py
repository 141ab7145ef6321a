"""Writes the running trials to the store by group commit, off the event loop."""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from trialyard import pb
from trialyard._util.loops import News, Supervised
from trialyard.core.events import Entry, Event
from trialyard.core.phases import Phase
from trialyard.core.trial import TrialMachine
from trialyard.errors import StoreError, describe
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.clock import Clock
from trialyard.record.codec import encode
from trialyard.spec.configs import add_configs
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import Changes, Store
from trialyard.store.thread import StoreThread

log = logging.getLogger(__name__)
Result = TypeVar("Result")

# All times are in seconds.
INTERVAL = 0.4  # between two full commits
FOLLOWED_INTERVAL = 0.05  # the same, while a client follows a record
POLL_INTERVAL = 0.2  # between two looks for what other processes have written to the same store
_LONGEST_LAG = 0.5  # a write that takes longer holds the trials back
_LONGEST_ENCODING = 0.001  # for which a commit keeps the event loop to itself
_GROUP_COMMIT_SECONDS = 0.01  # for which a trial's end waits for other ends
_GROUP_COMMIT_WAITS = 6  # how often that wait may be repeated
_COMMITS_WORTH_A_CHECKPOINT = 200
NOTE_WITH_HISTORY = 2048  # the length in characters from which a note is taken to hold a prompt
COMMIT_BYTES = 2**23  # so much is committed at once, and twice as much holds the trials back

SendHeld = Callable[[Event, int, float], None]


@dataclass(eq=False, slots=True)
class ActiveTrial:
    """A trial that this orchestrator runs, until its end is committed."""

    trial: TrialMachine
    number: int
    """The number by which the store knows the trial."""
    waiters: list[Callable[[pb.TrialInfo], None]] = field(default_factory=list)
    """The functions to call with its result, once its end is committed."""
    has_changed: bool = True
    """Whether it has changed since its result was last written, in a way that its record does not show."""
    is_stale: bool = False
    """Whether its stored result is behind its stored record."""


class Recorder:
    """Commits the journals and results of all running trials, many in one transaction.

    A full commit takes every trial, and comes at regular intervals or when much has piled up. In between, a partial
    commit takes only the trials that cannot wait, such as a trial that has ended or is holding events back.

    The recorder also owns the store's two threads, for writing and for reading, and the clock of deadlines, which
    stands still while the store is behind.
    """

    def __init__(
        self, store: Store, on_failure: Callable[[StoreError], None], time_source: Callable[[], float]
    ) -> None:
        self.active: dict[str, ActiveTrial] = {}
        self.failure: StoreError | None = None
        """Why the last commit failed, or None if it did not."""
        self.followers = 0
        """The number of clients that are following a record as it grows."""
        self.on_collect: Callable[[TrialMachine, list[Entry]], None] | None = None
        """A function to call with the entries that are taken from each journal."""
        self.clock = Clock(lambda: self.lagging, time_source)
        self._time_source = time_source
        self._whole_at = time.monotonic()  # all that had happened by this time is committed
        self._held: list[tuple[SendHeld, Event, int]] = []  # the events that wait for a commit, with their sizes
        self._store = store
        self.writer = store.writer
        self.reader = store.reader
        self._on_failure = on_failure
        self._writing = StoreThread("trialyard-store-writer")
        self._reading = StoreThread("trialyard-store-reader")
        # A dictionary with no values is a set that keeps its order.
        self._changed: dict[ActiveTrial, None] = {}  # the trials that the next commit takes, even if it is partial
        self._unwritten = Changes()
        self._ending: dict[ActiveTrial, None] = {}  # the trials whose ends are in the present commit
        self._specs: dict[str, CompiledSpec] = {}
        self._logged_commits = 0  # since the write-ahead log was emptied
        self._due = asyncio.Event()  # set to begin a commit before its time
        self._committed = News()
        self._write_began: float | None = None
        self._commits_begun = 0
        self._commits_done = 0
        self._ends = 0  # how many ended trials wait for the next commit
        self._flush_all = False  # the next commit must be full
        self._closing = False
        self._gathering_ends: asyncio.TimerHandle | None = None
        self._bytes = 0  # received since the last full commit
        self._task = Supervised(self._run)

    async def write(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a call on the store's writing thread, and returns its result."""
        return await self._writing.call(call, *arguments)

    async def read(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a call on the store's reading thread, and returns its result."""
        return await self._reading.call(call, *arguments)

    def with_configs(self, info: pb.TrialInfo, trial: TrialMachine) -> pb.TrialInfo:
        """Returns a running trial's info with its configs as JSON, as the store's reader would give it."""
        spec = self._specs.get(trial.spec_id)
        if spec is None and trial.spec_id:
            spec = CompiledSpec(trial.environment.offer.announced.spec)
        return add_configs(info, trial.params, spec)

    def note_change(self, trial: TrialMachine) -> None:
        """Marks a trial's result for the next commit. The commit is brought forward for an end."""
        active = self.active[trial.id]
        self._changed[active] = None
        active.has_changed = True
        if trial.phase is not Phase.ENDED:
            return
        self._ends += 1
        if self._ends >= len(self.active) - len(self._ending):  # no other trial is left to share the commit
            self._due.set()
        elif not self._gathering_ends:
            self._gather_ends(_GROUP_COMMIT_WAITS, -1)

    def _gather_ends(self, waits_left: int, ends_before: int) -> None:
        """Delays the commit of an end so that other ends can share it, for as long as they keep coming."""
        if waits_left and self._ends > ends_before:
            loop = asyncio.get_running_loop()
            self._gathering_ends = loop.call_later(_GROUP_COMMIT_SECONDS, self._gather_ends, waits_left - 1, self._ends)
        else:
            self._due.set()

    def hold(self, trial_id: str, send: SendHeld, event: Event, size: int) -> None:
        """Calls `send` once the trial's record so far is committed."""
        self._held.append((send, event, size))
        self._changed[self.active[trial_id]] = None
        self._due.set()

    @property
    def lag(self) -> float:
        """The seconds since the latest moment of which the store has everything."""
        return time.monotonic() - self._whole_at

    @property
    def lagging(self) -> bool:
        """Whether the store is so far behind that the trials must be held back."""
        began = self._write_began
        return began is not None and (self._bytes > 2 * COMMIT_BYTES or self._time_source() - began > _LONGEST_LAG)

    def note_bytes(self, count: int) -> Awaitable[None] | None:
        """Counts bytes that have come from a service.

        While the store is behind, returns something to wait for: that back-pressure keeps memory bounded.
        """
        self._bytes += count
        if self._bytes > COMMIT_BYTES:
            self._flush_all = True
            self._due.set()
        return self._wait_for_commit(self._commits_begun) if self.lagging else None

    async def next_commit(self) -> None:
        """Waits until the store may have changed, by this process's commit or by another process's."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL):
                await self._committed.next.wait()

    async def flush(self) -> None:
        """Commits all that has happened so far."""
        self._flush_all = True
        self._due.set()
        await self._wait_for_commit(self._commits_begun + 1)

    async def _wait_for_commit(self, number: int) -> None:
        while self._commits_done < number:
            await self._committed.next.wait()

    async def close(self) -> None:
        """Commits what is left, and closes the store."""
        self._closing = True
        self._due.set()
        await self._task.finished.wait()
        await self.write(self._store.close)
        self._writing.stop()
        self._reading.stop()

    async def _run(self) -> None:
        """Makes one commit after another, each when it is due, until the recorder is closed."""
        last_full = time.monotonic()
        await self.write(lambda: None)  # if this task was started again, its last write may still be under way
        while True:
            interval = FOLLOWED_INTERVAL if self.followers else INTERVAL
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(last_full + interval - time.monotonic()):
                    await self._due.wait()
            self._due.clear()
            if self._gathering_ends:
                self._gathering_ends.cancel()
                self._gathering_ends = None
            closing = self._closing
            is_full = closing or self._flush_all or time.monotonic() >= last_full + interval
            if is_full:
                last_full = time.monotonic()
            self._commits_begun += 1
            try:
                await self._commit(is_full=is_full)
                self._whole_at = last_full
            except Exception as error:  # what was not written is kept, and tried again
                self._fail(error)
            self._write_began = None
            self._commits_done = self._commits_begun
            self._committed.tell()
            if closing:
                self._commits_done = sys.maxsize  # nobody waits for another
                return

    async def _commit(self, *, is_full: bool) -> None:
        """Writes the trials that have changed, and then releases the events and the clients that waited for that."""
        if is_full:
            self._flush_all = False
            self._bytes = 0
            for active in self.active.values():
                if active.trial.journal.entries or active.is_stale:
                    self._changed[active] = None
            # If this process dies, a trial's reconnect_timeout counts from the last beat.
            if any(active.trial.params.reconnect_timeout for active in self.active.values()):
                self._write_began = self._time_source()
                await self.write(self.writer.beat)

        # Encode and write the changes. What happens from here on belongs to the next commit.
        changed = self._changed
        held_count = len(self._held)
        self._changed = {}
        self._ends = 0
        yield_at = time.monotonic() + _LONGEST_ENCODING
        for active in changed:
            try:
                self._collect(active, is_full=is_full)
            except Exception as error:
                abort_for_bug(active.trial, error, self.clock.now())
                self._changed[active] = None
            if is_full and time.monotonic() > yield_at:  # or every service would stand idle until all are encoded
                await asyncio.sleep(0)
                yield_at = time.monotonic() + _LONGEST_ENCODING
        if self._unwritten.trials or self._unwritten.parts:
            self._write_began = self._time_source()
            await self.write(self._write_once, self._unwritten)
            self._logged_commits += 1
        self.failure = None

        # Send the events that were held for this commit.
        now = self.clock.now()
        released = self._held[:held_count]
        self._held = self._held[held_count:]
        for send, event, size in released:
            send(event, size, now)

        # An idle store is made whole without its write-ahead log, but that is too slow to follow every short trial.
        is_idle = len(self.active) == len(self._ending)
        if is_idle and (not changed or self._logged_commits > _COMMITS_WORTH_A_CHECKPOINT):
            self._logged_commits = 0
            await self.write(self.writer.rest)

        # Announce the ends that are now stored.
        ended = self._ending
        self._ending = {}
        for active in ended:
            del self.active[active.trial.id]
            self._changed.pop(active, None)
            for listener in active.trial.journal.listeners:
                listener.on_stored()
            for waiter in active.waiters:
                waiter(self.with_configs(active.trial.describe(), active.trial))

    def _write_once(self, changes: Changes) -> None:
        """Writes the changes, on the writing thread.

        They are cleared here and not by the caller, whose task may be cancelled meanwhile and start again.
        """
        self.writer.write(changes)
        self._unwritten = Changes()

    def _collect(self, active: ActiveTrial, *, is_full: bool) -> None:
        """Adds a trial's new entries, its spec and its result to the changes that are to be written."""
        changes = self._unwritten
        trial = active.trial
        spec_id = trial.spec_id or None
        entries = trial.journal.take()
        encoded = encode(entries) if entries and not trial.params.result_only else b""
        if self.on_collect:
            self.on_collect(trial, entries)
        if spec_id and spec_id not in self._specs:
            spec = CompiledSpec(trial.environment.offer.announced.spec)
            self._specs[spec_id] = spec
            changes.specs.append((spec_id, spec.wire.SerializeToString()))
        if encoded:
            changes.parts[active.number] = changes.parts.get(active.number, b"") + encoded
            if trial.journal.longest_note >= NOTE_WITH_HISTORY:
                changes.repetitive.add(active.number)
        # A recoverable trial commits twice a tick. If that adds only steps and actions, its result is left for the
        # next full commit, since its record implies it.
        active.is_stale = not (is_full or active.has_changed or pb.Entry in map(type, entries))
        if not active.is_stale:
            info = trial.describe()
            active.has_changed = False
            if trial.phase is Phase.ENDED:
                self._ending[active] = None
            elif trial.over:
                info = unfinished(info)
            changes.update(active.number, spec_id, info)

    def _fail(self, error: Exception) -> None:
        """Notes that a commit has failed, and tells the engine. Only the first failure in a row is logged."""
        is_bug = not isinstance(error, StoreError)
        if self.failure is None:
            log.error("%s", error, exc_info=error if is_bug else None)
        self.failure = error if isinstance(error, StoreError) else StoreError(f"recording failed: {describe(error)}")
        self._on_failure(self.failure)


def unfinished(info: pb.TrialInfo) -> pb.TrialInfo:
    """Returns a copy of a trial's info without its end and outcomes, as it is shown until its end is committed."""
    shown = pb.TrialInfo()
    shown.CopyFrom(info)
    if not info.HasField("end"):
        return shown
    shown.state = pb.TRIAL_STATE_RUNNING
    shown.ended_at = 0
    shown.ClearField("end")
    for actor in shown.actors:
        actor.outcome = pb.OUTCOME_UNSPECIFIED
    return shown
