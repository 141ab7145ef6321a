"""Answers clients' requests. What they read comes from the store, so a slow reader holds up nobody."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, suppress
from typing import Any

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.core.addressing import credit_feedback
from trialyard.core.params import check_name
from trialyard.core.participants import OPEN_SEAT
from trialyard.errors import AccessError, DamagedTrialError, InputError, StoreError, UnreachableError
from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.forwarding import Forwarding
from trialyard.orchestrator.pruning import Pruner
from trialyard.orchestrator.recorder import POLL_INTERVAL, unfinished
from trialyard.store.base import PAGE, PAGE_BYTES
from trialyard.wire.api import StreamHandler
from trialyard.wire.channel import Pipe
from trialyard.wire.security import Security, make_ticket
from trialyard.wire.versions import API_VERSION

_ORPHAN_INTERVAL = 1.0  # the seconds between two looks for the trials of lost orchestrators
_warn = Throttle(logging.getLogger("trialyard.orchestrator"), logging.WARNING, burst=1)


class Requests:
    """The orchestrator's own `Api`. Each RPC has a method of its name, and orchestrator.proto has its contract."""

    def __init__(self, engine: Engine, security: Security, pruner: Pruner) -> None:
        self._pruner = pruner
        self._security = security
        self.closed = False
        self._noticed_at = 0.0  # when the store was last searched for orphans
        self._engine = engine
        self._recorder = engine.recorder
        self._reader = engine.recorder.reader
        self.forwarding = Forwarding(engine.store.commands, engine.recorder, self.call)

    async def call(self, method: str, request: Any) -> Any:
        """Answers a request with a single reply. `method` is the name of its RPC."""
        self._check_open()
        return await self._method(method)(request)

    def stream(self, method: str, request: Any) -> AsyncGenerator[Any, None]:
        """Answers a request with a stream of replies."""
        self._check_open()
        replies: AsyncGenerator[Any, None] = self._method(method)(request)
        return replies

    async def upload(self, method: str, requests: AsyncIterator[Any]) -> Any:
        """Answers a stream of requests with a single reply."""
        return await self.call(method, requests)

    async def attach(self, handle_stream: StreamHandler) -> str:
        """Connects a service in this process through a pipe, and returns what `handle_stream` returns at its end."""

        async def run_end(end: Pipe, handler: StreamHandler) -> str:
            try:
                return await handler(end)
            finally:
                end.close()  # also if the handler never ran it

        ours, theirs = Pipe.pair()
        why, _ = await asyncio.gather(run_end(theirs, handle_stream), run_end(ours, self._engine.registry.accept))
        return why

    async def start_trials(self, request: pb.StartTrialsRequest) -> pb.TrialIds:
        return pb.TrialIds(ids=await self._engine.start(request))

    async def get_trial(self, request: pb.TrialId) -> pb.TrialInfo:
        """Returns a trial's info: from memory while this orchestrator runs it, and else from the store."""
        if active := self._recorder.active.get(request.id):
            return self._recorder.with_configs(unfinished(active.trial.describe()), active.trial)
        (info,) = await self._stored([request.id])
        if info.state != pb.TRIAL_STATE_ENDED:
            await self.notice_orphans()
            (info,) = await self._stored([request.id])
        return info

    async def list_trials(self, request: pb.ListTrialsRequest) -> pb.TrialList:
        if not request.page:  # the store is brought up to date for the first page only
            await self.notice_orphans()
            await self._recorder.flush()
        return await self._recorder.read(self._reader.page, request)

    async def list_property_values(self, request: pb.ListPropertyValuesRequest) -> pb.PropertyValues:
        return await self._recorder.read(self._reader.values, request)

    async def watch_trials(self, wanted: pb.TrialFilter) -> AsyncGenerator[pb.TrialList, None]:
        """Yields the trials that have not ended, and then each trial whose state changes.

        With a cursor, it yields only the changes after that. The first reply comes at once, even if it is empty.
        """
        told_states: dict[str, int] = {}  # by id, for the trials that had not ended, so that none is told twice
        query = pb.TrialFilter()
        query.CopyFrom(wanted)
        if not wanted.cursor:
            query.cursor = await self._recorder.read(self._reader.latest_cursor)
            pages = await self._recorder.read(self._reader.unfinished, wanted)
            pages[-1].cursor = query.cursor
            for page in pages:
                told_states.update((info.id, info.state) for info in page.trials)
                yield page
        owes_reply = bool(wanted.cursor)
        while True:
            changed, has_more = await self._recorder.read(self._reader.changed, query)
            query.cursor = changed.cursor
            query.repeats_cursor = False
            news = [info for info in changed.trials if told_states.pop(info.id, None) != info.state]
            if news or changed.damaged or owes_reply:
                yield pb.TrialList(trials=news, damaged=changed.damaged, cursor=changed.cursor)
            owes_reply = False
            if not has_more:
                await self._next_commit()

    async def await_trials(self, request: pb.TrialIds) -> AsyncGenerator[pb.TrialList, None]:
        """Yields each of the trials once its end is committed.

        The recorder announces this orchestrator's own trials. The store is polled for the others.
        """
        ended: list[pb.TrialInfo] = []
        news = asyncio.Event()

        def on_ended(info: pb.TrialInfo) -> None:
            ended.append(info)
            news.set()

        ids = dict.fromkeys(request.ids)
        active_trials = self._recorder.active
        ours = [active_trials[trial_id] for trial_id in ids if trial_id in active_trials]
        others = [trial_id for trial_id in ids if trial_id not in active_trials]
        for active in ours:
            active.waiters.append(on_ended)
        try:
            left = len(ids)
            while left:
                if others:
                    await self._engine.settle_orphans()  # another process on this store may have died
                    stored = await self._stored(others)
                    ended += [info for info in stored if info.state == pb.TRIAL_STATE_ENDED]
                    others = [info.id for info in stored if info.state != pb.TRIAL_STATE_ENDED]
                if ended:
                    count = PAGE
                    reply = pb.TrialList(trials=ended[:count])
                    while reply.ByteSize() > PAGE_BYTES and count > 1:
                        count = max(count // 8, 1)
                        reply = pb.TrialList(trials=ended[:count])
                    del ended[:count]
                    left -= len(reply.trials)
                    yield reply
                    continue
                self._check_open()
                if self._recorder.failure:
                    raise StoreError(str(self._recorder.failure))
                news.clear()
                timer = asyncio.get_running_loop().call_later(POLL_INTERVAL if others else 1, news.set)
                await news.wait()
                timer.cancel()
        finally:
            for active in ours:
                active.waiters.remove(on_ended)

    async def terminate_trials(self, request: pb.TerminateTrialsRequest) -> pb.Accepted:
        """Terminates trials. The request for a trial that another process runs is forwarded to that process."""
        others = await self._stored([trial_id for trial_id in request.ids if trial_id not in self._recorder.active])
        forwards = [
            self._forward(info.id, "TerminateTrials", pb.TerminateTrialsRequest(ids=[info.id], hard=request.hard))
            for info in others
            if info.state != pb.TRIAL_STATE_ENDED
        ]
        await asyncio.gather(*forwards)
        for trial_id in request.ids:
            if trial := self._engine.trials.get(trial_id):
                trial.terminate(self._engine.clock.now(), hard=request.hard)
                if not trial.over:
                    self._recorder.note_change(trial)
        return pb.Accepted()

    async def delete_trials(self, request: pb.DeleteTrialsRequest) -> pb.Deleted:
        for trial_id in request.ids:
            with suppress(DamagedTrialError):  # deleting is the remedy for a damaged trial
                (info,) = await self._stored([trial_id])
                if info.state != pb.TRIAL_STATE_ENDED:
                    raise InputError(f"trial '{trial_id}' has not ended: terminate it first")
        return await self._pruner.delete(request)

    async def hold(self, request: pb.HoldRequest) -> AsyncGenerator[pb.Accepted, None]:
        """Keeps some runs and weights from being deleted, from the first reply until the call is cancelled."""
        weights = self._engine.weights
        async with weights.hold() as hold_id:
            # Nothing can be deleted from a store that cannot be written, and a trial says what else is wrong.
            for key, value in request.runs.items():
                with suppress(StoreError):
                    await weights.call(self._engine.store.upkeep.hold_group, hold_id, key, value)
            for version in request.weights:
                with suppress(StoreError):
                    await weights.hold_if_there(hold_id, version.name, version.version)
            yield pb.Accepted()
            while True:
                await asyncio.sleep(_ORPHAN_INTERVAL)
                self._check_open()

    async def set_properties(self, request: pb.SetPropertiesRequest) -> pb.Accepted:
        await self._recorder.write(self._recorder.writer.set_properties, request.changes)
        return pb.Accepted()

    async def read_record(self, request: pb.ReadRecordRequest) -> AsyncGenerator[pb.RecordPart, None]:
        """Yields a record's heading and then its parts. With `follow`, it goes on until the trial has ended."""
        if request.id in self._recorder.active:
            await self._recorder.flush()
        if request.follow:
            self._recorder.followers += 1
        try:
            number, info, heading = await self._recorder.read(self._reader.heading, request.id)
            # The heading has the spec only once the trial has found its environment.
            while request.follow and info.state == pb.TRIAL_STATE_PENDING:
                await self._next_commit()
                number, info, heading = await self._recorder.read(self._reader.heading, request.id)
            if not request.after:
                yield heading
            place = min(request.after, 2**62)  # the store's integers are signed
            while True:
                part = await self._recorder.read(self._read_part, request, number, place)
                if part.record.entries:
                    place = part.place
                    yield part
                elif not request.follow or info.state == pb.TRIAL_STATE_ENDED:
                    return
                else:
                    await self._next_commit()
                    (info,) = await self._stored([request.id])
        finally:
            if request.follow:
                self._recorder.followers -= 1

    async def read_records(self, request: pb.TrialIds) -> pb.WholeRecords:
        return await self._recorder.read(self._reader.whole_records, request.ids[:PAGE])

    def _read_part(self, request: pb.ReadRecordRequest, number: int, after: int) -> pb.RecordPart:
        record, place = self._reader.record(request.id, number, after)
        return pb.RecordPart(record=record, place=place)

    async def give_feedback(self, request: pb.GiveFeedbackRequest) -> pb.Accepted:
        """Records a client's feedback, whether the trial runs here, runs in another process or has ended."""
        feedback = request.feedback
        check_name(feedback.sender)
        actors = (await self.get_trial(pb.TrialId(id=request.id))).actors
        if any(actor.name == feedback.sender for actor in actors):
            raise InputError(f"a client cannot give feedback in the name of the actor '{feedback.sender}'")
        if await self._forward(request.id, "GiveFeedback", request):
            return pb.Accepted()
        if trial := self._engine.trials.get(request.id):
            trial.give_feedback(feedback)
            await self._recorder.flush()
            return pb.Accepted()
        if request.id in self._recorder.active:  # it has ended, and can be amended once that is committed
            async with aclosing(self.await_trials(pb.TrialIds(ids=[request.id]))) as ends:
                await anext(ends)

        def credit(info: pb.TrialInfo) -> pb.Entry:
            _check_ended(info)
            return credit_feedback(info, feedback)

        await self._recorder.write(self._recorder.writer.amend, request.id, credit)
        return pb.Accepted()

    async def join_trial(self, request: pb.JoinTrialRequest, *, is_guest: bool = False) -> pb.SeatName:
        """Gives an open seat to a service, and returns the seat. `is_guest` says that a ticket's holder asks."""
        link = self._engine.registry.links.get(request.endpoint)
        if is_guest and not (link and link.private):
            raise AccessError("a ticket's holder must bring an actor of its own")
        trial = self._engine.trials.get(request.id)
        if trial is None:
            if request.id not in self._recorder.active:
                (info,) = await self._stored([request.id])
                _check_ended(info)
            else:
                self._check_open()
            raise InputError(f"trial '{request.id}' has ended")
        seat = self._engine.placement.join(trial, request, is_guest=is_guest)
        if not trial.over:
            self._recorder.note_change(trial)
        return pb.SeatName(name=seat.name, actor_class=seat.params.actor_class)

    async def issue_ticket(self, request: pb.IssueTicketRequest) -> pb.Ticket:
        """Returns a ticket for an open seat. It names the trial's start, so a later trial of that id refuses it."""
        trial = self._engine.trials.get(request.id)
        if not (trial and any(seat.name == request.name and seat.params.endpoint == OPEN_SEAT for seat in trial.seats)):
            raise InputError(f"no trial '{request.id}' with an open seat '{request.name}' is running here")
        return pb.Ticket(text=make_ticket(self._security, request.id, request.name, repr(trial.describe().started_at)))

    async def list_services(self, request: pb.ListServicesRequest) -> pb.ServiceList:
        listed = pb.ServiceList(api_version=API_VERSION)
        for link in self._engine.registry.links.values():
            if link.private:
                continue
            entry = listed.services.add(name=link.name, endpoint=link.endpoint, load=link.load, draining=link.draining)
            entry.stalled = link.stalled
            entry.environments.extend(link.environments)
            entry.actors.extend(link.actors)
            entry.hello.environments.extend(offer.announced for offer in link.environments.values())
            entry.hello.actors.extend(offer.announced for offer in link.actors.values())
            for announced in (*entry.hello.environments, *entry.hello.actors):
                announced.ClearField("spec")
            for name, offer in link.environments.items():
                if request.with_specs and offer.spec_id:
                    entry.specs[name].CopyFrom(offer.announced.spec)
        return listed

    async def publish_weights(self, parts: AsyncIterator[pb.WeightsUpload]) -> pb.WeightsVersion:
        return await self._engine.weights.publish(parts)

    async def get_weights(self, request: pb.WeightsReference) -> pb.WeightsVersion:
        return await self._engine.weights.find(request.name, request.version)

    async def read_weights(self, request: pb.ReadWeightsRequest) -> AsyncGenerator[pb.WeightsChunk, None]:
        version = await self.get_weights(request.weights)
        async with aclosing(self._engine.weights.read(version, request.offset)) as chunks:
            async for chunk in chunks:
                yield chunk

    async def list_weights(self, request: pb.ListWeightsRequest) -> pb.WeightsList:
        return pb.WeightsList(versions=await self._engine.weights.page(request.name, request.after))

    async def list_weights_numbers(self, request: pb.WeightsReference) -> pb.WeightsNumbers:
        return pb.WeightsNumbers(name=request.name, versions=await self._engine.weights.numbers(request.name))

    def watch_weights(self, request: pb.WeightsReference) -> AsyncGenerator[pb.WeightsVersion, None]:
        return self._engine.weights.watch(request.name, request.version)

    async def delete_weights(self, request: pb.WeightsNumbers) -> pb.Deleted:
        numbers = set(request.versions)
        await self._engine.settle_orphans()  # a lost orchestrator's trials must not keep their weights
        await self._engine.weights.delete(request.name, sorted(numbers))
        return pb.Deleted(count=len(numbers))

    def _method(self, name: str) -> Any:
        """Returns the method for an RPC, such as `get_trial` for GetTrial."""
        return getattr(self, re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower())

    async def _stored(self, ids: list[str]) -> list[pb.TrialInfo]:
        """Reads the infos of some trials from the store."""
        self._check_open()
        return await self._recorder.read(self._reader.get, ids) if ids else []

    async def _forward(self, trial_id: str, method: str, request: Any) -> bool:
        """Passes a request on if another process runs the trial, and returns whether that process carried it out."""
        if trial_id not in self._recorder.active:
            await self._engine.settle_orphans()  # which may make the trial ours
        if trial_id in self._recorder.active:
            return False
        return await self.forwarding.forward(trial_id, method, request)

    async def _next_commit(self) -> None:
        """Waits until the store may have changed, and now and then looks for orphans."""
        await self._recorder.next_commit()
        self._check_open()
        if time.monotonic() > self._noticed_at + _ORPHAN_INTERVAL:
            await self.notice_orphans()

    async def notice_orphans(self) -> None:
        """Settles the trials whose process was killed, which must not be shown as running."""
        self._noticed_at = time.monotonic()
        try:
            await self._engine.settle_orphans()
        except StoreError as error:  # a full store must still be read, so that trials can be deleted
            _warn("The trials of a lost orchestrator are left as they are, since %s", error)

    def _check_open(self) -> None:
        if self.closed:
            raise UnreachableError("the orchestrator has stopped")


def _check_ended(info: pb.TrialInfo) -> None:
    """Raises InputError for a stored trial that has not ended, and so belongs to another orchestrator."""
    if info.state != pb.TRIAL_STATE_ENDED:
        raise InputError(
            f"trial '{info.id}' is run by another orchestrator on this store: give its address with --orchestrator"
        )
