"""What a run does in its own store on its workers' behalf."""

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

_CUT_OFF = (pb.END_REASON_INTERRUPTED, pb.END_REASON_TERMINATED, pb.END_REASON_UNREACHABLE)


class Records:
    def __init__(self, session: ClientSession) -> None:
        self._session, self._destination, self._since = session, session.destination, time.time()

    async def has(self, trial_id: str) -> bool:
        try:
            await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))
        except NotFoundError:
            return False
        return True

    async def import_trials(self, trials: Sequence[PackedTrial]) -> None:
        """Adds them in one transaction. A trial that is here already is left out."""
        await asyncio.to_thread(lambda: self._store.writer.import_trials(trials))

    async def earlier_tries(self, trial_id: str) -> list[PackedTrial]:
        """Returns a try and those before it, for a worker that cannot read this store."""
        ids = []
        with contextlib.suppress(NotFoundError):  # its retry is then marked as restarted
            while trial_id:
                ids.append(trial_id)
                trial_id = (await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))).retry_of
        return await asyncio.to_thread(lambda: self._store.reader.export_trials(ids))

    def close(self) -> None:
        if "_store" in vars(self):
            self._store.close()

    @functools.cached_property
    def _store(self) -> Store:
        return open_store(self._destination.store)

    async def salvage(self, ids: Sequence[str]) -> list[TrialResult]:
        """Of a lost worker's trials: returns those that had ended, and removes what there is of the others."""
        if not (stored := [trial_id for trial_id in ids if await self.has(trial_id)]):
            return []
        if self._destination.orchestrator:  # it would wait for the lost participants of a recoverable one
            await self._session.terminate(*stored, hard=True)
        async with contextlib.aclosing(self._session.api.stream("AwaitTrials", pb.TrialIds(ids=stored))) as replies:
            ended = [trial async for reply in replies for trial in reply.trials]
        if cut_off := [trial.id for trial in ended if trial.end.reason in _CUT_OFF and self._is_ours(trial)]:
            await self._session.api.call("DeleteTrials", pb.DeleteTrialsRequest(ids=cut_off))
        return [cast(TrialResult, read_trial(trial)) for trial in ended if trial.id not in cut_off]

    def _is_ours(self, trial: pb.TrialInfo) -> bool:
        """An id may have been played before this run. Another machine's clock cannot tell."""
        return bool(self._destination.orchestrator) or trial.started_at >= self._since
