"""Gives the trials' state machines their services, their clock and their store."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from trialyard import limits, pb
from trialyard._util.identifiers import new_ids, new_seeds
from trialyard._util.loops import Supervised
from trialyard.core.contract import NOT_REPLAYABLE
from trialyard.core.journal import TrialListener
from trialyard.core.params import ATTACHED, check_participants, check_settings, check_size
from trialyard.core.participants import Roster
from trialyard.core.phases import Phase
from trialyard.core.trial import TrialMachine
from trialyard.cost import budgets
from trialyard.errors import InputError, LimitError, StoreError, UnreachableError, describe
from trialyard.orchestrator.bugs import abort_for_bug
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.orchestrator.forking import ForkDriver, is_inheriting, prepare_forks
from trialyard.orchestrator.metering import Meter
from trialyard.orchestrator.placement import Placement
from trialyard.orchestrator.progress_log import ProgressLog
from trialyard.orchestrator.recorder import ActiveTrial, Recorder
from trialyard.orchestrator.registry import ServiceRegistry
from trialyard.orchestrator.restorer import Restorer
from trialyard.orchestrator.retries import Retry, prepare_retries
from trialyard.orchestrator.weights import WeightsRegistry
from trialyard.record.codec import read_entries
from trialyard.record.playback import Playback
from trialyard.record.run_properties import FINGERPRINTS, RESTARTS
from trialyard.spec.spec import CompiledSpec
from trialyard.store.base import NewTrial, Reader, Store
from trialyard.store.lineups import Lineup, lineup_of
from trialyard.values import ORPHANED

log = logging.getLogger(__name__)
Result = TypeVar("Result")
Listen = Callable[[TrialMachine], TrialListener]

SWEEP_INTERVAL = 0.02  # the least seconds between two sweeps of all trials' deadlines
_SWEEP_SHARE = 1e-5  # seconds between sweeps for each trial, so that sweeping many stays cheap
_QUICK_DIAL_SECONDS = 0.5
_REDIAL_INTERVAL = 0.25
_LONGEST_SWEEP_INTERVAL = 0.125


class Engine:
    """Starts trials, enforces their deadlines, and takes over the trials of orchestrators that were lost.

    It owns the orchestrator's other parts: the recorder, the weights, the registry of services and the placement.
    """

    def __init__(self, store: Store, endpoints: Endpoints, time_source: Callable[[], float], *, embedded: bool) -> None:
        self._limits = {
            limit: limit.value
            for limit in (limits.ACTORS, limits.MESSAGES, limits.TRIALS, limits.WAITING_TRIALS, limits.PAYLOAD_MIB)
        }
        self._embedded = embedded
        self.store = store
        self.recorder = Recorder(store, self._on_store_failure, time_source)
        self.clock = self.recorder.clock
        self.weights = WeightsRegistry(store)
        self.registry = ServiceRegistry(
            self.recorder,
            self.weights,
            on_connection=lambda: self.placement.retry(),
            on_room=lambda: self.placement.queue.look_again(),
            on_loss=self._on_loss,
            endpoints=endpoints,
        )
        self._restorer = Restorer(self.recorder, self.clock)
        self.placement: Placement = Placement(self.registry, self._restorer, self.clock)
        self.trials: dict[str, TrialMachine] = {}
        """The trials that have not ended, by id."""
        self._progress_log = ProgressLog()
        self._starts: set[asyncio.Task[Any]] = set()  # the tasks that are storing new trials, or adopting orphans
        # Trials count towards the limits while they are being stored.
        self._starting = 0
        self._starting_to_wait = 0  # how many of them will have to wait for a participant
        self._stopping = False
        self._sweeper = Supervised(self._sweep)

    async def settle_orphans(self) -> None:
        """Resumes or ends the store's orphans, which are the unfinished trials of orchestrators that were lost."""
        await self._uninterrupted(self._settle_orphans())

    async def start(
        self,
        request: pb.StartTrialsRequest,
        *,
        listen: Listen | None = None,
        busy_timeout: float = 0,
    ) -> list[str]:
        """Stores and starts all of a request's trials, or none of them, and returns their ids.

        `listen` makes a listener for each trial, before anything has happened in it. With a `busy_timeout`, a service
        that takes the connection but does not answer is waited for that many seconds, by the trial and not by this
        call.
        """
        self._check_room(len(request.trials))
        async with contextlib.AsyncExitStack() as pins:
            await pins.enter_async_context(self.weights.pinned(request.trials))
            return await self._start(request, pins, listen, busy_timeout)

    async def _start(
        self,
        request: pb.StartTrialsRequest,
        pins: contextlib.AsyncExitStack,
        listen: Listen | None,
        busy_timeout: float,
    ) -> list[str]:
        """Does the work of `start`. `pins` keeps the trials' weights from being deleted until they are stored."""
        expected = CompiledSpec(request.spec) if request.HasField("spec") else None
        if expected:
            expected.check()
        trials = request.trials[:]
        ids = new_ids(len(trials))

        # Trials with the same participants are of one kind, and share a roster. What depends only on the participants
        # is checked once, for the first trial of each kind.
        kinds: dict[object, tuple[pb.TrialParams, Roster]] = {}
        rosters = []
        for params in trials:
            check_settings(params)
            self._check_size(params)
            if params.HasField("cost_limit"):
                budgets.hear(params.cost_limit)  # which refuses a malformed limit before anything is stored
            params.id = params.id or next(ids)
            participants = [participant.SerializeToString() for participant in (params.environment, *params.actors)]
            # Another protocol may refuse a recoverable trial, or an id that does not fit in a header.
            # An environment may refuse a fork, or options for its reset.
            demands = (params.reconnect_timeout, params.id.isascii(), params.HasField("fork"), params.HasField("reset"))
            kind = (*demands, *participants)
            if kind not in kinds:
                kinds[kind] = params, self._roster_for(params)
            _, roster = kinds[kind]
            rosters.append(roster)

        pasts = await prepare_forks(trials, self.recorder)
        endpoints = {settings.endpoint for _, roster in kinds.values() for settings in roster.participants}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_QUICK_DIAL_SECONDS if busy_timeout else None):
                await self.registry.reach(endpoints)
        retries = await prepare_retries(trials, self.recorder, self.registry.can_fork)

        self._check_room(len(trials))  # again, since others may have started meanwhile
        self._check_running()
        must_wait = {roster: self.placement.validate(params, roster, expected) for params, roster in kinds.values()}
        will_wait = sum(must_wait[roster] for roster in rosters)
        if (
            will_wait
            and self.placement.waiting + self._starting_to_wait + will_wait > self._limits[limits.WAITING_TRIALS]
        ):
            raise LimitError(f"{will_wait:,} more would be over {limits.WAITING_TRIALS.name()}")

        async def launch(pins: contextlib.AsyncExitStack) -> None:
            try:
                async with pins:  # once they are stored, the trials themselves keep their weights
                    stored = await self._store(trials, rosters)
            finally:
                self._starting -= len(trials)
                self._starting_to_wait -= will_wait
            for active in stored:
                trial = active.trial
                if trial.id in pasts:
                    trial.inherit(ForkDriver(trial, pasts[trial.id], self.clock))
                self._launch(active, listen, expected, busy_timeout, retry=retries.get(trial.id))

        self._starting += len(trials)
        self._starting_to_wait += will_wait
        await self._uninterrupted(launch(pins.pop_all()))
        return [params.id for params in trials]

    async def drain(self) -> None:
        """Takes no new trials, and returns when the only trials left are those that a restart can resume."""
        self._stopping = True
        while self._starts or not all(map(self._can_resume, self.trials.values())):
            await asyncio.sleep(SWEEP_INTERVAL)

    async def stop_trials(self) -> None:
        """Ends every trial that cannot be resumed, and commits them all."""
        self._stopping = True
        await asyncio.gather(self._sweeper.cancel(), *self._starts, return_exceptions=True)
        await self._restorer.close()
        unresumable = [trial for trial in self.trials.values() if not self._can_resume(trial)]
        self._interrupt(unresumable, "the orchestrator stopped")
        await self.recorder.flush()

    async def _uninterrupted(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Shields the work from cancellation: a trial that has been stored must run, even if its client disconnects."""
        task = asyncio.create_task(work)
        self._starts.add(task)
        task.add_done_callback(self._starts.discard)
        return await asyncio.shield(task)

    async def _store(self, requested: Sequence[pb.TrialParams], rosters: Sequence[Roster]) -> list[ActiveTrial]:
        """Makes and stores the trials, and returns them. Leaves out any trial whose id was in the store already."""
        trials = []
        rows = []
        now = self.clock.now()
        wall_clock = time.time()
        seeds = new_seeds(len(requested))
        for params, roster in zip(requested, rosters, strict=True):
            seed = params.seed if params.HasField("seed") else next(seeds)
            trial, row = self._new_trial(params, roster, seed, now=now, wall_clock=wall_clock)
            trials.append(trial)
            rows.append(row)
        numbers = await self.recorder.write(self.recorder.writer.add, rows, _check_repeat)
        waited = self.clock.now() - now
        if waited > SWEEP_INTERVAL:  # the wait for the store counts against no deadline
            for trial in trials:
                trial.waits.postpone(waited)
        return [ActiveTrial(trial, number) for trial, number in zip(trials, numbers, strict=True) if number is not None]

    def _roster_for(self, params: pb.TrialParams) -> Roster:
        """Checks a trial's participants, and returns their roster."""
        check_participants(params)
        self._check_endpoints(params)
        return Roster(params, self._limits[limits.PAYLOAD_MIB] * 2**20, self._limits[limits.MESSAGES])

    def _new_trial(
        self, params: pb.TrialParams, roster: Roster, seed: int, now: float, wall_clock: float
    ) -> tuple[TrialMachine, NewTrial]:
        """Returns a new trial's state machine, and its row for the store."""
        trial = TrialMachine(params, roster, seed, now, on_change=self._on_change)
        trial.scoreboard.mark_started(wall_clock, embedded=self._embedded)
        properties = list(params.properties.items()) if params.properties else []
        info = trial.describe().SerializeToString()
        row = NewTrial(trial.id, params.SerializeToString(), info, properties, lineup=_lineup_for(roster))
        return trial, row

    def _launch(
        self,
        active: ActiveTrial,
        listen: Listen | None,
        expected: CompiledSpec | None,
        busy_timeout: float,
        retry: Retry | None = None,
    ) -> None:
        """Takes a new trial in, gives it its listeners, and looks for its participants' services."""
        self._register(active)
        if retry:
            retry.begin(active.trial, self.clock)
        self._progress_log.started(active.trial)
        if listen:
            active.trial.journal.listen(listen(active.trial))
        self.placement.place(active.trial, expected, busy_timeout)

    def _register(self, active: ActiveTrial) -> None:
        """Adds a trial to the running and the recorded trials, and meters it if it has a cost limit."""
        trial = active.trial
        self.trials[trial.id] = trial
        self.recorder.active[trial.id] = active
        if trial.params.HasField("cost_limit"):
            trial.journal.listen(Meter(trial))

    def _on_change(self, trial: TrialMachine) -> None:
        """Tells the recorder of a trial's new state, and forgets the trial if it has ended."""
        if trial.phase is Phase.ENDED:
            trial.scoreboard.mark_ended(time.time())
            del self.trials[trial.id]
            self.placement.forget(trial)
            self._progress_log.ended(trial)
        self.recorder.note_change(trial)

    def _on_loss(self, trials: list[TrialMachine]) -> None:
        """Looks for other services for the trials that have lost one."""
        for trial in trials:
            self.placement.replace_lost(trial)

    def _can_resume(self, trial: TrialMachine) -> bool:
        """Returns whether a trial could go on after this orchestrator has stopped."""
        return bool(trial.params.reconnect_timeout) and not (self._embedded or _is_past_rebuilding(trial))

    def _check_running(self) -> None:
        if self._stopping:
            raise UnreachableError("the orchestrator is stopping")
        if self.recorder.failure:
            raise StoreError(str(self.recorder.failure))

    def _check_room(self, count: int) -> None:
        """Raises LimitError if so many more trials would be over the limit."""
        if len(self.trials) + self._starting + count > self._limits[limits.TRIALS]:
            raise LimitError(f"{count:,} more would be over {limits.TRIALS.name()}")

    def _check_size(self, params: pb.TrialParams) -> None:
        check_size(params, self._limits[limits.PAYLOAD_MIB], self._limits[limits.ACTORS])

    def _check_endpoints(self, params: pb.TrialParams) -> None:
        for participant in (params.environment, *params.actors):
            self.registry.endpoints.check(participant.endpoint)

    async def _settle_orphans(self) -> None:
        recorder = self.recorder
        adopt = not (self._embedded or self._stopping)
        # `adopted` says, by id, whether each trial that was taken over may still go on.
        ended, adopted = await recorder.write(lambda: recorder.writer.settle_orphans(adopt=adopt))
        interrupted = ended + list(adopted.values()).count(False)
        if interrupted:
            log.warning("Marked %d trials as interrupted: the orchestrator that ran them was lost", interrupted)
        if any(adopted.values()):
            log.info("Resuming %d trials", sum(adopted.values()))
        if not adopted:
            return
        played = await recorder.read(lambda: {trial_id: _play_back(recorder.reader, trial_id) for trial_id in adopted})
        # This loop has no await, so that no client takes an adopted trial for another orchestrator's.
        for trial_id, orphan in played.items():
            if isinstance(orphan, tuple):
                number, info, playback = orphan
                self._adopt(number, info, playback, may_go_on=adopted[trial_id])
        for trial_id, problem in played.items():
            if isinstance(problem, str):
                log.error("Trial '%s' cannot be resumed: %s", trial_id, problem)
                await recorder.write(recorder.writer.interrupt, trial_id, problem)
        await recorder.flush()

    def _adopt(self, number: int, info: pb.TrialInfo, playback: Playback, *, may_go_on: bool) -> None:
        """Makes an orphan this orchestrator's own, and then resumes it or ends it as interrupted."""
        trial = playback.trial
        trial.resume(info, playback.count, self.clock.now(), self._on_change)
        self._register(ActiveTrial(trial, number))
        if trial.phase is Phase.ENDED:
            self._on_change(trial)
        elif not may_go_on:
            self._interrupt([trial], ORPHANED)
        elif _is_past_rebuilding(trial):
            self._interrupt([trial], f"the orchestrator stopped, and {NOT_REPLAYABLE}")
        elif is_inheriting(trial):
            self._interrupt([trial], "the orchestrator stopped before the fork's own tick: fork again")
        else:
            try:
                self._check_size(trial.params)  # the limits may have changed
                self._check_endpoints(trial.params)
            except InputError as error:
                self._interrupt([trial], str(error))
            else:
                self.placement.replace_lost(trial)

    def _on_store_failure(self, error: StoreError) -> None:
        self._interrupt(list(self.trials.values()), str(error))

    def _interrupt(self, trials: list[TrialMachine], detail: str) -> None:
        for trial in trials:
            trial.abort(pb.End(reason=pb.END_REASON_INTERRUPTED, detail=detail), self.clock.now())

    async def _sweep(self) -> None:
        """Checks the deadlines of all trials at short intervals, and redials the services that are missing.

        One timer serves all deadlines, since a timer for each would cost more than a tick.
        """
        redial_at = 0.0
        while True:
            interval = min(max(SWEEP_INTERVAL, len(self.trials) * _SWEEP_SHARE), _LONGEST_SWEEP_INTERVAL)
            self.clock.sweep_interval = interval
            await asyncio.sleep(interval)
            self._check_deadlines(self.clock.now())
            now = time.monotonic()
            if now >= redial_at:
                redial_at = now + _REDIAL_INTERVAL
                self.placement.redial()
            self._progress_log.progress(self.trials.values(), now)

    def _check_deadlines(self, now: float) -> None:
        for trial in [trial for trial in self.trials.values() if trial.waits.next_check <= now]:
            try:
                trial.on_time(now)
            except Exception as error:
                abort_for_bug(trial, error, now)


def _is_past_rebuilding(trial: TrialMachine) -> bool:
    """Returns whether a trial could go on after a restart only by replaying a game that must not be replayed."""
    is_under_way = trial.phase is not Phase.WAITING_FOR_PARTICIPANTS and not trial.over
    return trial.scoreboard.summary.unreplayable and is_under_way


@functools.lru_cache(maxsize=64)
def _lineup_for(roster: Roster) -> Lineup:
    """Returns the lineup under which the store indexes a new trial of this roster."""
    return lineup_of(roster.summary)


def _play_back(reader: Reader, trial_id: str) -> tuple[int, pb.TrialInfo, Playback] | str:
    """Plays an orphan's record. Returns its number, its stored info and the playback, or else what is wrong with it."""
    try:
        number, info, heading = reader.heading(trial_id)
        playback = Playback(heading.params, info, CompiledSpec(heading.spec), {})
        record, place = reader.record(trial_id, number, 0)
        while record.entries:
            playback.play(read_entries(record, len(info.actors)))
            record, place = reader.record(trial_id, number, place)
    except Exception as error:  # one damaged record must not keep the others from being resumed
        return describe(error)
    return number, info, playback


def _check_repeat(trial: NewTrial, stored: bytes) -> None:
    """Raises InputError unless a trial whose id is in the store has the same parameters as the `stored` trial.

    The parameters that may rightly differ between two requests for the same trial are left out.
    """
    requested = pb.TrialParams.FromString(trial.params)
    earlier = pb.TrialParams.FromString(stored)
    for params in (requested, earlier):
        params.ClearField("cost_limit")  # a run may go on with a higher limit
        for key in (budgets.LOST_COST, RESTARTS, FINGERPRINTS):  # a run notes these itself, and compares them itself
            params.properties.pop(key, None)
        for participant in (params.environment, *params.actors):
            participant.ClearField("unrecorded_options")  # a store of format 1 has none
            participant.ClearField("registered_by")
            participant.ClearField("pinned_weights")  # the latest may be another by now
            if participant.drawn:
                participant.weights = participant.weights.partition("@")[0]
            if participant.endpoint.startswith(ATTACHED):
                participant.endpoint = ATTACHED  # a client that retries may have connected anew
    if requested != earlier:
        raise InputError(f"there is a trial '{trial.id}' already, with other parameters")
