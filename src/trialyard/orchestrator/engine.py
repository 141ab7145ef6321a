"""Gives the trials' state machines their services, their clock and their store."""

import asyncio
import contextlib
import logging
import secrets
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from trialyard import limits, pb
from trialyard.core.expiry import expire, hold
from trialyard.core.params import ATTACHED, check_params
from trialyard.core.participants import Offer
from trialyard.core.phases import Phase
from trialyard.core.recovery import resume
from trialyard.core.seeds import SEED_LIMIT
from trialyard.core.trial import Trial
from trialyard.errors import InputError, LimitError, StoreError, UnreachableError
from trialyard.orchestrator.directory import Directory
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.orchestrator.held import HeldOutlet
from trialyard.orchestrator.link import Link
from trialyard.orchestrator.narrator import Narrator
from trialyard.orchestrator.placement import Placement, may_wait
from trialyard.orchestrator.recorder import Recorder, Run
from trialyard.spec.spec import Spec
from trialyard.store.writer import NewTrial, Orphan

log = logging.getLogger(__name__)

SWEEP_INTERVAL = 0.02
_SWEEP_SHARE = 1e-5  # seconds between sweeps for each trial, so that sweeping many stays cheap
_EAGER_SECONDS = 0.5
_REDIAL_INTERVAL = 0.25
_LONGEST_PAUSE = 0.25


class Engine:
    def __init__(self, store: Path, endpoints: Endpoints, *, embedded: bool) -> None:
        self._limits = {
            limit: limit.value for limit in (limits.ACTORS, limits.TRIALS, limits.WAITING_TRIALS, limits.PAYLOAD_MIB)
        }
        self._embedded = embedded
        self.recorder = Recorder(store, self._on_store_failure)
        self.directory = Directory(self.recorder, lambda: self.placement.retry(), self._on_loss, endpoints)
        self.placement: Placement = Placement(self.directory)
        self.trials: dict[str, Trial] = {}
        """Those that have not ended."""
        self._narrator = Narrator()
        self._starts: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._sweeper = asyncio.create_task(self._sweep())

    async def settle_orphans(self) -> None:
        adopt = not (self._embedded or self._stopping)
        ended, adopted = await self.recorder.write(lambda: self.recorder.writer.settle_orphans(adopt=adopt))
        for orphan in adopted:
            self._adopt(orphan)
        if ended:
            log.warning("Marked %d trials as interrupted: the orchestrator that ran them was lost", ended)
        if adopted:
            log.info("Resuming %d trials", len(adopted))

    async def start(
        self,
        request: pb.StartTrialsRequest,
        prepare: Callable[[Trial], None] | None = None,
        *,
        eager: bool = False,
    ) -> list[str]:
        """`prepare` gets each trial before it is placed. An `eager` start does not wait for busy services."""
        expected = Spec(request.spec) if request.HasField("spec") else None
        if expected:
            expected._check()
        for params in request.trials:
            check_params(params)
            self._check_size(params)
            params.id = params.id or str(uuid.uuid4())
        endpoints = {p.endpoint for params in request.trials for p in (params.environment, *params.actors)}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_EAGER_SECONDS if eager else None):
                await self.directory.reach(endpoints)
        if len(self.trials) + len(request.trials) > self._limits[limits.TRIALS]:
            raise LimitError(f"{len(request.trials):,} more would be over {limits.TRIALS.name()}")
        patient = sum(map(may_wait, request.trials))
        if patient and self.placement.waiting + patient > self._limits[limits.WAITING_TRIALS]:
            raise LimitError(f"{patient:,} more could be over {limits.WAITING_TRIALS.name()}")
        if self._stopping:
            raise UnreachableError("the orchestrator is stopping")
        if self.recorder.failure:
            raise StoreError(str(self.recorder.failure))
        for params in request.trials:
            self.placement.vet(params, expected)
        # A trial that is stored must run, even if its client hangs up now.
        task = asyncio.create_task(self._store_and_launch(request, expected, prepare, eager))
        self._starts.add(task)
        task.add_done_callback(self._starts.discard)
        await asyncio.shield(task)
        return [params.id for params in request.trials]

    async def drain(self) -> None:
        """Takes no new trials, and returns when only those that a restart can resume are left."""
        self._stopping = True
        while self._starts or not all(map(self._can_resume, self.trials.values())):
            await asyncio.sleep(SWEEP_INTERVAL)

    async def stop_trials(self) -> None:
        """Ends every trial that cannot be resumed, and commits them all."""
        self._stopping = True
        self._sweeper.cancel()
        await asyncio.gather(self._sweeper, *self._starts, return_exceptions=True)
        self._interrupt(
            [trial for trial in self.trials.values() if not self._can_resume(trial)], "the orchestrator stopped"
        )
        await self.recorder.flush()

    async def _store_and_launch(
        self,
        request: pb.StartTrialsRequest,
        expected: Spec | None,
        prepare: Callable[[Trial], None] | None,
        eager: bool,
    ) -> None:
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
                if prepare:
                    prepare(trial)
                self.placement.place(trial, expected, waits_for_busy=eager)

    def _on_change(self, trial: Trial) -> None:
        if trial.phase is Phase.ENDED:
            trial.describe().ended_at = time.time()
            del self.trials[trial.params.id]
            self.placement.forget(trial)
            for participant in (trial.environment, *trial.seats):
                outlet = participant.outlet if participant.bound else None
                if isinstance(link := outlet.link if isinstance(outlet, HeldOutlet) else outlet, Link):
                    link.release(participant.slot)
            self._narrator.ended(trial)
        self.recorder.note_change(trial)

    def _on_loss(self, trials: list[Trial]) -> None:
        for trial in trials:
            self.placement.replace_lost(trial)

    def _can_resume(self, trial: Trial) -> bool:
        return bool(trial.params.reconnect_timeout) and not self._embedded

    def _check_size(self, params: pb.TrialParams) -> None:
        if len(params.actors) > self._limits[limits.ACTORS]:
            raise InputError(f"{len(params.actors):,} actors are over {limits.ACTORS.name()}")
        if params.ByteSize() > self._limits[limits.PAYLOAD_MIB] * 2**20:
            raise InputError(f"the trial's parameters are over {limits.PAYLOAD_MIB.name()}")
        for participant in (params.environment, *params.actors):
            self.directory.endpoints.check(participant.endpoint)

    def _adopt(self, orphan: Orphan) -> None:
        info, now, game = orphan.info, time.monotonic(), None
        if orphan.spec:
            spec = Spec(pb.Spec.FromString(orphan.spec))
            game = Offer(
                pb.Implementation(spec=spec._wire, competitive=info.competitive, max_rejections=info.max_rejections),
                spec._id,
            )
        trial = Trial(orphan.params, info.seed, now, lambda _: None)
        resume(trial, info, game, orphan.record, now)
        trial.on_change = self._on_change
        self.trials[info.id] = trial
        self.recorder.runs[info.id] = Run(trial, orphan.number)
        try:
            self._check_size(orphan.params)  # the limits may have changed
        except InputError as error:
            if trial.phase is not Phase.ENDED:
                return self._interrupt([trial], str(error))
        return self._on_change(trial) if trial.phase is Phase.ENDED else self.placement.replace_lost(trial)

    def _on_store_failure(self, error: StoreError) -> None:
        self._interrupt(list(self.trials.values()), str(error))

    def _interrupt(self, trials: list[Trial], detail: str) -> None:
        for trial in trials:
            trial.abort(pb.End(reason=pb.END_REASON_INTERRUPTED, detail=detail), time.monotonic())

    async def _sweep(self) -> None:
        """One timer for all deadlines: a timer for each would cost more than a tick."""
        redial_at = before = time.monotonic()
        while True:
            await asyncio.sleep(min(max(SWEEP_INTERVAL, len(self.trials) * _SWEEP_SHARE), _LONGEST_PAUSE / 2))
            now = time.monotonic()
            # While the store was behind or this loop was held up, answers lay unread.
            deaf_for = now - before if self.recorder.lagging else now - before - _LONGEST_PAUSE
            before = now
            if deaf_for > 0:
                for trial in self.trials.values():
                    hold(trial, deaf_for, now)
            for trial in [trial for trial in self.trials.values() if trial.next_check <= now]:
                expire(trial, now)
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
