"""Reads and changes a run's store on behalf of workers that cannot reach it, or that have been lost."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Sequence
from typing import cast

from trialyard import pb
from trialyard.client.results import TrialResult, read_trial
from trialyard.client.session import ClientSession
from trialyard.errors import NotFoundError
from trialyard.store.base import PackedTrial, Store
from trialyard.store.opening import open_store

# The reasons with which a trial may end when its worker is lost.
_CUT_OFF = (pb.END_REASON_INTERRUPTED, pb.END_REASON_TERMINATED, pb.END_REASON_UNREACHABLE)


class Records:
    """The dispatcher's access to the run's store. It opens the store itself only to import or export whole trials."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session
        self._destination = session.destination
        self._run_began_at = time.time()

    async def has(self, trial_id: str) -> bool:
        """Returns whether the store has a trial with this id."""
        try:
            await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))
        except NotFoundError:
            return False
        return True

    async def import_trials(self, trials: Sequence[PackedTrial]) -> None:
        """Adds a worker's trials to the store in one transaction. A trial that is there already is left out."""
        await asyncio.to_thread(lambda: self._store.writer.import_trials(trials))

    async def earlier_tries(self, trial_id: str) -> list[PackedTrial]:
        """Returns the try with this id and the tries before it, for a worker that cannot read this store."""
        ids = []
        with contextlib.suppress(NotFoundError):  # the retry of a try that is gone is marked as restarted
            while trial_id:
                ids.append(trial_id)
                trial_id = (await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))).retry_of
        return await asyncio.to_thread(lambda: self._store.reader.export_trials(ids))

    async def salvage(self, ids: Sequence[str]) -> list[TrialResult]:
        """Returns the results of those of a lost worker's trials that had ended, and deletes the unfinished ones."""
        stored = [trial_id for trial_id in ids if await self.has(trial_id)]
        if not stored:
            return []
        if self._destination.orchestrator:  # it would wait for the lost participants of a recoverable trial
            await self._session.terminate(*stored, hard=True)
        async with contextlib.aclosing(self._session.api.stream("AwaitTrials", pb.TrialIds(ids=stored))) as replies:
            ended = [trial async for reply in replies for trial in reply.trials]
        cut_off = [trial.id for trial in ended if trial.end.reason in _CUT_OFF and self._is_of_this_run(trial)]
        if cut_off:
            await self._session.api.call("DeleteTrials", pb.DeleteTrialsRequest(ids=cut_off))
        return [cast(TrialResult, read_trial(trial)) for trial in ended if trial.id not in cut_off]

    def close(self) -> None:
        """Closes the store, if it has been opened."""
        if "_store" in vars(self):
            self._store.close()

    @functools.cached_property
    def _store(self) -> Store:
        return open_store(self._destination.store)

    def _is_of_this_run(self, trial: pb.TrialInfo) -> bool:
        """Returns whether this run started a trial, whose id may also have been played before the run.

        A separate orchestrator may be on another machine, whose clock cannot tell. All its trials count as this run's.
        """
        return bool(self._destination.orchestrator) or trial.started_at >= self._run_began_at
