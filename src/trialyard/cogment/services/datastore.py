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
from trialyard.cogment.handlers import Services, has_all, metadata, read_handle
from trialyard.cogment.services.sample_store import SampleStore, open_samples
from trialyard.cogment.services.samples import NO_MORE_SAMPLES, Selection, stored_sample
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.errors import InputError, NotFoundError, UnreachableError


@contextlib.asynccontextmanager
async def datastore(path: Path, most_bytes: int | None) -> AsyncIterator[Services]:
    async with open_samples(path) as store:
        log.info("The samples are kept in %s", path)
        yield _Datastore(store, most_bytes).services()


class _Datastore:
    def __init__(self, store: SampleStore, most_bytes: int | None) -> None:
        self._store, self._most_bytes = store, most_bytes
        self._logging: set[int] = set()  # the trials whose datalogs are open
        self._reading: dict[object, Collection[int]] = {}  # by call: the trials that it has not finished
        self._new_trials, self._changes = News(), News()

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
        first = await context.read()
        if not (isinstance(first, cog.RunTrialDatalogInput) and first.HasField("trial_params")):
            raise InputError("a datalog begins with the trial's parameters")
        trial = CogmentTrialInfo(_trial_id(context), first.trial_params, next(iter(metadata(context, "user-id")), ""))
        number = await self._store.add_trial(trial.id, trial.user_id, trial.params, is_logged=True)
        self._logging.add(number)
        self._new_trials.tell()
        try:
            await context.write(cog.RunTrialDatalogOutput())
            while isinstance(request := await context.read(), cog.RunTrialDatalogInput):
                await self._store.add_sample(number, stored_sample(trial, request.sample))
                self._changes.tell()
            if "info" in map(str.lower, trial.params.datalog.exclude_fields):  # no sample has said so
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
        (number,) = await self._find([trial_id := _trial_id(context)])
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
        beyond = await self._store.beyond(self._most_bytes) if self._most_bytes else ()
        if old := set(beyond).difference({newest}, self._logging, *self._reading.values()):
            await self._store.delete(old)
            self._changes.tell()

    async def _delete(self, request: cog.DeleteTrialsRequest, _: object) -> cog.DeleteTrialsReply:
        if request.trial_ids:
            await self._store.delete([number async for number, _ in self._store.trials(request.trial_ids)])
            self._changes.tell()
        return cog.DeleteTrialsReply()

    async def _list(self, request: cog.RetrieveTrialsRequest, _: object) -> cog.RetrieveTrialsReply:
        ids, after = set(request.trial_ids), read_handle(request.trial_handle)
        wanted = min(request.trials_count or math.inf, len(ids) or math.inf)
        found, give_up_at = list[cog.StoredTrialInfo](), time.monotonic() + request.timeout / 1000
        while True:
            news = self._new_trials.next
            async for number, info in self._store.trials(ids, after):
                after = number
                found += [info] * has_all(info.params.properties, request.properties)
                if len(found) >= wanted:
                    break
            if len(found) >= wanted or time.monotonic() >= give_up_at:
                return cog.RetrieveTrialsReply(trial_infos=found, next_trial_handle=str(after))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(news.wait(), give_up_at - time.monotonic())

    async def _read(self, request: cog.RetrieveSamplesRequest, context: Any) -> None:
        trials = await self._find(request.trial_ids)
        self._reading[context] = sent = dict.fromkeys(trials, 0)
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
        """`sent` counts the samples of each trial, until it is finished."""
        selections = {number: Selection(request, info.params) for number, info in trials.items()}
        cut_off = list[str]()
        while sent:
            news, logging = self._changes.next, self._logging & sent.keys()
            progress = await self._store.progress(sent)
            for number in list(sent):
                if number not in progress:
                    raise NotFoundError(f"the trial '{trials[number].trial_id}' was deleted while it was read")
                count, has_ended, is_logged = progress[number]
                while sent[number] < count and (samples := await self._store.samples(number, sent[number])):
                    for sample in samples:
                        sample.trial_id, sample.user_id = trials[number].trial_id, trials[number].user_id
                        selections[number].apply(sample)
                        await context.write(cog.RetrieveSampleReply(trial_sample=sample))
                    sent[number] += len(samples)
                if sent[number] >= count and (has_ended or (is_logged and number not in logging)):
                    del sent[number]
                    cut_off += [] if has_ended else [trials[number].trial_id]
            if sent:
                await news.wait()
        if cut_off:
            raise UnreachableError(f"the datalog of {', '.join(cut_off)} was cut off before the trial's end")

    async def _find(self, ids: Collection[str]) -> dict[int, cog.StoredTrialInfo]:
        found = {number: info async for number, info in self._store.trials(ids)} if ids else {}
        if unknown := set(ids) - {info.trial_id for info in found.values()}:
            raise NotFoundError(f"the datastore has no trial '{min(unknown)}'")
        return found


def _trial_id(context: Any) -> str:
    if not (trial_id := next(iter(metadata(context, "trial-id")), "")):
        raise InputError("no trial was named: give `trial-id` metadata")
    return trial_id
