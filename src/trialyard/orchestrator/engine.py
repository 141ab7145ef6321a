"""Gives the trials' state machines their services, their clock and their store."""

import asyncio
import logging
import secrets
import time
import uuid
from pathlib import Path

from trialyard import pb
from trialyard.core.params import ATTACHED, check_params
from trialyard.core.seeds import SEED_LIMIT
from trialyard.core.trial import Phase, Trial
from trialyard.errors import InputError, StoreError, UnreachableError
from trialyard.orchestrator.directory import Directory
from trialyard.orchestrator.link import Link
from trialyard.orchestrator.narrator import Narrator
from trialyard.orchestrator.placement import Placement
from trialyard.orchestrator.recorder import Recorder, Run
from trialyard.spec.spec import Spec
from trialyard.store.writer import NewTrial

log = logging.getLogger(__name__)

SWEEP_INTERVAL = 0.02
_REDIAL_INTERVAL = 0.25
_LONGEST_PAUSE = 0.25


class Engine:
    def __init__(self, store: Path, *, embedded: bool) -> None:
        self._embedded = embedded
        self.recorder = Recorder(store, self._on_store_failure)
        self.directory = Directory(self.recorder.room, lambda: self.placement.retry())
        self.placement: Placement = Placement(self.directory)
        self.trials: dict[str, Trial] = {}
        """Those that have not ended."""
        self._narrator = Narrator()
        self._starts: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._sweeper = asyncio.create_task(self._sweep())

    async def end_orphans(self) -> None:
        if count := await self.recorder.write(self.recorder.writer.end_orphans):
            log.warning("Marked %d trials as interrupted: the orchestrator that ran them died", count)

    async def start(self, request: pb.StartTrialsRequest) -> list[str]:
        expected = Spec(request.spec) if request.HasField("spec") else None
        if expected:
            expected._check()
        for params in request.trials:
            check_params(params)
            params.id = params.id or str(uuid.uuid4())
        await self.directory.reach(
            {p.endpoint for params in request.trials for p in (params.environment, *params.actors)}
        )
        if self._stopping:
            raise UnreachableError("the orchestrator is stopping")
        if self.recorder.failure:
            raise StoreError(str(self.recorder.failure))
        for params in request.trials:
            self.placement.vet(params, expected)
        # A trial that is stored must run, even if its client hangs up now.
        task = asyncio.create_task(self._store_and_launch(request, expected))
        self._starts.add(task)
        task.add_done_callback(self._starts.discard)
        await asyncio.shield(task)
        return [params.id for params in request.trials]

    async def stop_trials(self) -> None:
        """Ends every trial, and commits it."""
        self._stopping = True
        self._sweeper.cancel()
        await asyncio.gather(self._sweeper, *self._starts, return_exceptions=True)
        self._interrupt("the orchestrator stopped")
        await self.recorder.flush()

    async def _store_and_launch(self, request: pb.StartTrialsRequest, expected: Spec | None) -> None:
        trials, rows, now, wall_clock = [], [], time.monotonic(), time.time()
        for params in request.trials:
            seed = params.seed if params.HasField("seed") else secrets.randbelow(SEED_LIMIT)
            trial = Trial(params, seed, now, self._on_change)
            info = trial.describe()
            info.started_at, info.embedded = wall_clock, self._embedded
            trials.append(trial)
            rows.append(
                NewTrial(
                    params.id, params.SerializeToString(), info.SerializeToString(), list(params.properties.items())
                )
            )
        numbers = await self.recorder.write(self.recorder.writer.add, rows, _check_repeat)
        for trial, number in zip(trials, numbers, strict=True):
            if number is not None:
                self.trials[trial.params.id] = trial
                self.recorder.runs[trial.params.id] = Run(trial, number)
                self._narrator.started(trial)
                self.placement.place(trial, expected)

    def _on_change(self, trial: Trial) -> None:
        if trial.phase is Phase.ENDED:
            trial.describe().ended_at = time.time()
            del self.trials[trial.params.id]
            self.placement.forget(trial)
            for participant in (trial.environment, *trial.seats):
                if participant.bound and isinstance(participant.outlet, Link):
                    participant.outlet.release(participant.slot)
            self._narrator.ended(trial)
        self.recorder.note_change(trial)

    def _on_store_failure(self, error: StoreError) -> None:
        self._interrupt(str(error))

    def _interrupt(self, detail: str) -> None:
        for trial in list(self.trials.values()):
            trial.abort(pb.End(reason=pb.END_REASON_INTERRUPTED, detail=detail), time.monotonic())

    async def _sweep(self) -> None:
        """One timer for all deadlines: a timer for each would cost more than a tick."""
        redial_at = before = time.monotonic()
        while True:
            await asyncio.sleep(SWEEP_INTERVAL)
            now = time.monotonic()
            # While the store was behind or this loop was held up, answers lay unread.
            deaf_for = now - before if self.recorder.lagging else now - before - _LONGEST_PAUSE
            before = now
            if deaf_for > 0:
                for trial in self.trials.values():
                    trial.hold(deaf_for, now)
            for trial in [trial for trial in self.trials.values() if trial.next_check <= now]:
                trial.expire(now)
            if now >= redial_at:
                redial_at = now + _REDIAL_INTERVAL
                self.placement.redial()
            self._narrator.progress(self.trials.values(), now)


def _check_repeat(trial: NewTrial, stored: bytes) -> None:
    both = [pb.TrialParams.FromString(params) for params in (trial.params, stored)]
    for params in both:
        for participant in (params.environment, *params.actors):
            if participant.endpoint.startswith(ATTACHED):
                participant.endpoint = ATTACHED  # a client that retries may have connected anew
    if both[0] != both[1]:
        raise InputError(f"there is a trial '{trial.id}' already, with other parameters")
