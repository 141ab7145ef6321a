"""What a run does in its own store on its workers' behalf."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from trialyard import pb
from trialyard.client.results import TrialResult, read_trial
from trialyard.client.session import ClientSession
from trialyard.errors import NotFoundError
from trialyard.store.sqlite.writer import Writer

_CUT_OFF = (pb.END_REASON_INTERRUPTED, pb.END_REASON_TERMINATED, pb.END_REASON_UNREACHABLE)


class Records:
    def __init__(self, session: ClientSession) -> None:
        self._session, self._home, self._since = session, session.home, time.time()

    async def has(self, trial_id: str) -> bool:
        try:
            await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))
        except NotFoundError:
            return False
        return True

    async def absorb(self, store_file: bytes) -> None:
        """In one transaction. A trial that is here already is left out."""
        assert self._home.store
        await asyncio.to_thread(absorb, Path(self._home.store), store_file)

    async def earlier_tries(self, trial_id: str) -> bytes:
        """Returns a try and those before it as a store file, for a worker that cannot read this store."""
        ids = []
        with contextlib.suppress(NotFoundError):  # its retry is then marked as restarted
            while trial_id:
                ids.append(trial_id)
                trial_id = (await self._session.api.call("GetTrial", pb.TrialId(id=trial_id))).retry_of
        assert self._home.store
        return await asyncio.to_thread(ended_trials_of, Path(self._home.store), ids)

    async def salvage(self, ids: Sequence[str]) -> list[TrialResult]:
        """Of a lost worker's trials: returns those that had ended, and removes what there is of the others."""
        if not (stored := [trial_id for trial_id in ids if await self.has(trial_id)]):
            return []
        if self._home.orchestrator:  # it would wait for the lost participants of a recoverable one
            await self._session.terminate(*stored, hard=True)
        async with contextlib.aclosing(self._session.api.stream("AwaitTrials", pb.TrialIds(ids=stored))) as replies:
            ended = [trial async for reply in replies for trial in reply.trials]
        if cut_off := [trial.id for trial in ended if trial.end.reason in _CUT_OFF and self._is_ours(trial)]:
            await self._session.api.call("DeleteTrials", pb.DeleteTrialsRequest(ids=cut_off))
        return [cast(TrialResult, read_trial(trial)) for trial in ended if trial.id not in cut_off]

    def _is_ours(self, trial: pb.TrialInfo) -> bool:
        """An id may have been played before this run. Another machine's clock cannot tell."""
        return bool(self._home.orchestrator) or trial.started_at >= self._since


def absorb(store: Path, store_file: bytes) -> None:
    with tempfile.TemporaryDirectory(prefix="trialyard-") as scratch, contextlib.closing(Writer(store)) as writer:
        (path := Path(scratch) / "ended.db").write_bytes(store_file)
        writer.absorb(path)


def ended_trials_of(store: Path, only: Sequence[str] | None = None) -> bytes:
    """Returns a store's ended trials, or `only` those ids, as a store file of their own."""
    with tempfile.TemporaryDirectory(prefix="trialyard-") as scratch:
        with contextlib.closing(Writer(path := Path(scratch) / "ended.db")) as writer:
            writer.absorb(store, only)
        return path.read_bytes()
