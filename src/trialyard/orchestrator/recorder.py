"""Commits the running trials to the store in groups, off the event loop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from trialyard import pb
from trialyard.core.participants import Outlet
from trialyard.core.phases import Phase
from trialyard.core.trial import Trial
from trialyard.errors import StoreError
from trialyard.store.reader import Reader
from trialyard.store.thread import StoreThread
from trialyard.store.writer import Changes, Writer

log = logging.getLogger(__name__)
Result = TypeVar("Result")

INTERVAL = 0.4
FOLLOWED_INTERVAL = 0.05
POLL_INTERVAL = 0.2  # for what other processes write to the same store
_LONGEST_LAG = 0.5
_CROWD, _GATHER_SECONDS = 128, 0.025  # among so many trials, an end waits this long for others to share its commit
_COMMIT_BYTES = 2**23  # so much is committed at once, and twice as much holds the trials back


@dataclass(eq=False, slots=True)
class Run:
    """A trial that this orchestrator runs, until its end is committed."""

    trial: Trial
    number: int
    waiters: list[Callable[[pb.TrialInfo], None]] = field(default_factory=list)


class Recorder:
    def __init__(self, path: Path, on_failure: Callable[[StoreError], None]) -> None:
        self.runs: dict[str, Run] = {}
        self.failure: StoreError | None = None
        self.followers = 0
        self.on_collect: Callable[[Trial], None] | None = None
        self._whole_at = time.monotonic()
        self._held: list[tuple[Outlet, pb.Frame, int]] = []
        self.writer = Writer(path)
        self.reader = Reader(path)
        self._on_failure = on_failure
        self._writing = StoreThread("trialyard-store-writer")
        self._reading = StoreThread("trialyard-store-reader")
        self._changed: dict[Run, None] = {}
        self._unwritten = Changes()
        self._ending: list[Run] = []
        self._known_specs: set[str] = set()
        self._due = asyncio.Event()
        self._committed = asyncio.Event()
        self._write_began: float | None = None
        self._flush_all = False
        self._closing = False
        self._gathering_ends: asyncio.TimerHandle | None = None
        self._bytes = 0  # received since the last full commit
        self._task = asyncio.create_task(self._run())

    async def write(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return await self._writing.call(call, *arguments)

    async def read(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return await self._reading.call(call, *arguments)

    def note_change(self, trial: Trial) -> None:
        self._changed[self.runs[trial.params.id]] = None
        if trial.phase is Phase.ENDED and len(self.runs) < _CROWD:
            self._due.set()
        elif trial.phase is Phase.ENDED and not self._gathering_ends:
            self._gathering_ends = asyncio.get_running_loop().call_later(_GATHER_SECONDS, self._due.set)

    def hold(self, trial: Trial, link: Outlet, frame: pb.Frame, size: int) -> None:
        """Sends the frame once the trial's record so far is committed."""
        self._held.append((link, frame, size))
        self._changed[self.runs[trial.params.id]] = None
        self._due.set()

    @property
    def lag(self) -> float:
        return time.monotonic() - self._whole_at

    @property
    def lagging(self) -> bool:
        began = self._write_began
        return began is not None and (self._bytes > 2 * _COMMIT_BYTES or time.monotonic() - began > _LONGEST_LAG)

    def admit(self, count: int) -> bool:
        """Counts bytes in if that needs nothing of the event loop."""
        if fits := self._bytes + count <= _COMMIT_BYTES and not self.lagging:
            self._bytes += count
        return fits

    def note_bytes(self, count: int) -> None:
        self._bytes += count
        if self._bytes > _COMMIT_BYTES:
            self._flush_all = True
            self._due.set()

    async def room(self) -> None:
        """Holds the trials back while the store is behind, so that memory stays bounded."""
        if self.lagging:
            await self._committed.wait()

    async def next_commit(self) -> None:
        """Returns when the store may have changed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL):
                await self._committed.wait()

    async def flush(self) -> None:
        """Commits all that has happened so far."""
        while self._write_began is not None:
            await self._committed.wait()
        self._flush_all = True
        self._due.set()
        await self._committed.wait()

    async def close(self) -> None:
        self._closing = True
        self._due.set()
        await self._task
        await self.write(lambda: self.writer.close(leaves_trials=bool(self.runs)))
        await self.read(self.reader.close)
        self._writing.stop()
        self._reading.stop()

    async def _run(self) -> None:
        last_full = time.monotonic()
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
            if closing or self._flush_all or time.monotonic() >= last_full + interval:
                self._flush_all, last_full, self._bytes = False, time.monotonic(), 0
                self._changed.update((run, None) for run in self.runs.values() if run.trial.journal)
                self.writer.beat()
            self._collect()
            held = len(self._held)
            await self._commit()
            if not self.failure:
                self._whole_at = last_full
                for link, frame, size in self._held[:held]:
                    link.frame(frame.slot, size).CopyFrom(frame)
                del self._held[:held]
            if closing:
                return

    def _collect(self) -> None:
        changes = self._unwritten
        for run in self._changed:
            trial, spec_id = run.trial, run.trial.spec_id or None
            if self.on_collect:
                self.on_collect(trial)
            if spec_id and spec_id not in self._known_specs:
                self._known_specs.add(spec_id)
                changes.specs.append((spec_id, trial.environment.offer.announced.spec.SerializeToString()))
            if record := trial.take_record():
                changes.parts.append((run.number, record))
            info = trial.describe()
            if trial.phase is Phase.ENDED:
                self._ending.append(run)
            elif trial.over:
                info = unfinished(info)
            changes.trials[run.number] = (run.number, info.state, info.end.reason, spec_id, info.SerializeToString())
        self._changed.clear()

    async def _commit(self) -> None:
        try:
            if self._unwritten.trials:
                self._write_began = time.monotonic()
                await self.write(self.writer.write, self._unwritten)
        except StoreError as error:
            # What was not written is kept, and tried again.
            if self.failure is None:
                log.error("%s", error)
            self.failure = error
            self._on_failure(error)
        else:
            self.failure, self._unwritten = None, Changes()
            for run in self._ending:
                del self.runs[run.trial.params.id]
                for waiter in run.waiters:
                    waiter(run.trial.describe())
            self._ending.clear()
        self._write_began = None
        self._committed.set()
        self._committed = asyncio.Event()


def unfinished(info: pb.TrialInfo) -> pb.TrialInfo:
    """A trial as it is shown until its end is committed."""
    if not info.HasField("end"):
        return info
    shown = pb.TrialInfo()
    shown.CopyFrom(info)
    shown.state, shown.ended_at = pb.TRIAL_STATE_RUNNING, 0
    shown.ClearField("end")
    for actor in shown.actors:
        actor.outcome = pb.OUTCOME_UNSPECIFIED
    return shown
