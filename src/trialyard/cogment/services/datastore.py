"""Cogment's trial datastore: it takes datalogs, and serves their trials and samples as they come."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Collection
from pathlib import Path
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard._util.loops import News
from trialyard.cogment.calls import log
from trialyard.cogment.handlers import Services, first_metadata, has_all, metadata, read_handle
from trialyard.cogment.services.sample_store import SampleStore, open_samples
from trialyard.cogment.services.samples import NO_MORE_SAMPLES, Selection, stored_sample
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.errors import InputError, NotFoundError, UnreachableError


@contextlib.asynccontextmanager
async def datastore(path: Path, most_bytes: int | None) -> AsyncIterator[Services]:
    """Opens the datastore's file, and yields its gRPC services.

    Once the samples take over `most_bytes`, the oldest trials are deleted. None or 0 is no limit.
    """
    async with open_samples(path) as store:
        log.info("The samples are kept in %s", path)
        yield _Datastore(store, most_bytes).services()


class _Datastore:
    """The methods of the datastore's two gRPC services. It knows a trial by its number in the `SampleStore`."""

    def __init__(self, store: SampleStore, most_bytes: int | None) -> None:
        self._store = store
        self._most_bytes = most_bytes
        self._logging: set[int] = set()  # the trials whose datalogs are open
        self._reading: dict[object, Collection[int]] = {}  # the trials that each reading call has not finished
        self._new_trials = News()
        self._changes = News()  # a sample has come, a datalog has closed or a trial was deleted

    def services(self) -> Services:
        return {
            "TrialDatastoreSP": {
                "RetrieveTrials": self._list,
                "RetrieveSamples": self._read,
                "AddTrial": self._add_trial,
                "AddSample": self._add_samples,
                "DeleteTrials": self._delete,
            },
            "DatalogSP": {"RunTrialDatalog": self._take_datalog},
        }

    async def _take_datalog(self, _: object, context: Any) -> None:
        """Stores the trial that an orchestrator logs: first its parameters, and then each sample."""
        first = await context.read()
        if not (isinstance(first, cog.RunTrialDatalogInput) and first.HasField("trial_params")):
            raise InputError("a datalog begins with the trial's parameters")
        trial = CogmentTrialInfo(_trial_id(context), first.trial_params, first_metadata(context, "user-id"))
        number = await self._store.add_trial(trial.id, trial.user_id, trial.params, is_logged=True)
        self._logging.add(number)
        self._new_trials.tell()
        try:
            await context.write(cog.RunTrialDatalogOutput())
            while True:
                request = await context.read()
                if not isinstance(request, cog.RunTrialDatalogInput):  # it is gRPC's EOF
                    break
                await self._store.add_sample(number, stored_sample(trial, request.sample))
                self._changes.tell()
            # A sample's info has the trial's state. Without it, no sample has said that the trial has ended.
            if "info" in map(str.lower, trial.params.datalog.exclude_fields):
                await self._store.end(number)
        finally:
            self._logging.remove(number)
            self._changes.tell()
        await self._make_room(number)

    async def _add_trial(self, request: cog.AddTrialRequest, context: Any) -> cog.AddTrialReply:
        await self._store.add_trial(_trial_id(context), request.user_id, request.trial_params, is_logged=False)
        self._new_trials.tell()
        return cog.AddTrialReply()

    async def _add_samples(self, requests: AsyncIterator[cog.AddSampleRequest], context: Any) -> cog.AddSamplesReply:
        trial_id = _trial_id(context)
        (number,) = await self._find([trial_id])
        async for request in requests:
            if request.trial_sample.trial_id not in ("", trial_id):
                raise InputError(f"a sample of '{request.trial_sample.trial_id}' cannot be added to '{trial_id}'")
            await self._store.add_sample(number, request.trial_sample)
            self._changes.tell()
        if metadata(context, NO_MORE_SAMPLES):
            await self._store.mark_as_logged(number)
            self._changes.tell()
        await self._make_room(number)
        return cog.AddSamplesReply()

    async def _make_room(self, newest: int) -> None:
        """Deletes the trials beyond the size limit, except for `newest` and any that are being logged or read."""
        if not self._most_bytes:
            return
        beyond_limit = await self._store.beyond(self._most_bytes)
        in_use = {newest, *self._logging}
        for being_read in self._reading.values():
            in_use.update(being_read)
        if old := set(beyond_limit) - in_use:
            await self._store.delete(old)
            self._changes.tell()

    async def _delete(self, request: cog.DeleteTrialsRequest, _: object) -> cog.DeleteTrialsReply:
        if request.trial_ids:
            await self._store.delete([number async for number, _ in self._store.trials(request.trial_ids)])
            self._changes.tell()
        return cog.DeleteTrialsReply()

    async def _list(self, request: cog.RetrieveTrialsRequest, _: object) -> cog.RetrieveTrialsReply:
        """Returns a page of the trials that match. Until the request's timeout, it waits for the page to fill."""
        ids = set(request.trial_ids)
        after = read_handle(request.trial_handle)
        wanted_count = min(request.trials_count or math.inf, len(ids) or math.inf)
        give_up_at = time.monotonic() + request.timeout / 1000
        matches: list[cog.StoredTrialInfo] = []
        while True:
            news = self._new_trials.next  # taken before looking, so that no trial that comes meanwhile is missed
            async for number, info in self._store.trials(ids, after):
                after = number
                if has_all(info.params.properties, request.properties):
                    matches.append(info)
                if len(matches) >= wanted_count:
                    break
            if len(matches) >= wanted_count or time.monotonic() >= give_up_at:
                return cog.RetrieveTrialsReply(trial_infos=matches, next_trial_handle=str(after))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), give_up_at - time.monotonic())

    async def _read(self, request: cog.RetrieveSamplesRequest, context: Any) -> None:
        """Streams the samples of some trials, and meanwhile keeps the size limit from deleting those trials."""
        trials = await self._find(request.trial_ids)
        sent = dict.fromkeys(trials, 0)
        self._reading[context] = sent
        try:
            await self._send(request, trials, sent, context)
        finally:
            del self._reading[context]

    async def _send(
        self,
        request: cog.RetrieveSamplesRequest,
        trials: dict[int, cog.StoredTrialInfo],
        sent: dict[int, int],
        context: Any,
    ) -> None:
        """Writes the trials' samples as they come, until each trial has ended or its datalog has closed.

        `sent` counts the samples that have been written of each trial. A trial is removed from it when it is finished.
        """
        selections = {number: Selection(request, info.params) for number, info in trials.items()}
        cut_off: list[str] = []
        while sent:
            # Both are taken before the progress is read, so that a datalog which closes meanwhile gets another round.
            news = self._changes.next
            still_logging = self._logging & sent.keys()
            progress = await self._store.progress(sent)
            for number in list(sent):
                if number not in progress:
                    raise NotFoundError(f"the trial '{trials[number].trial_id}' was deleted while it was read")
                count, has_ended, is_logged = progress[number]
                while sent[number] < count:
                    samples = await self._store.samples(number, sent[number])
                    if not samples:  # the trial has just been deleted, which the next round reports
                        break
                    for sample in samples:
                        sample.trial_id = trials[number].trial_id
                        sample.user_id = trials[number].user_id
                        selections[number].apply(sample)
                        await context.write(cog.RetrieveSampleReply(trial_sample=sample))
                    sent[number] += len(samples)
                datalog_has_closed = is_logged and number not in still_logging
                if sent[number] >= count and (has_ended or datalog_has_closed):
                    del sent[number]
                    if not has_ended:
                        cut_off.append(trials[number].trial_id)
            if sent:
                await news.wait()
        if cut_off:
            raise UnreachableError(f"the datalog of {', '.join(cut_off)} was cut off before the trial's end")

    async def _find(self, ids: Collection[str]) -> dict[int, cog.StoredTrialInfo]:
        """Returns the trials with these ids, by number. Raises NotFoundError if any of them is unknown."""
        if not ids:  # the store would take that for all trials
            return {}
        trials = {number: info async for number, info in self._store.trials(ids)}
        if unknown := set(ids) - {info.trial_id for info in trials.values()}:
            raise NotFoundError(f"the datastore has no trial '{min(unknown)}'")
        return trials


def _trial_id(context: Any) -> str:
    """Returns the id of the trial that a call names in its headers, which it must do."""
    trial_id = first_metadata(context, "trial-id")
    if not trial_id:
        raise InputError("no trial was named: give `trial-id` metadata")
    return trial_id
