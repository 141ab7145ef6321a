"""The client: the same whether its orchestrator is remote or embedded."""

import asyncio
import builtins
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing
from typing import Any, NamedTuple, Protocol, cast

from trialyard import pb
from trialyard.client.filters import trial_filter
from trialyard.client.history import Parts, Tick, read_ticks
from trialyard.client.results import ServiceInfo, TrialInfo, TrialResult
from trialyard.errors import Error, InputError
from trialyard.identifiers import new_ids
from trialyard.spec.params import Implementation, ParticipantParams, TrialParams
from trialyard.spec.spec import Spec
from trialyard.wire.api import Calls

log = logging.getLogger("trialyard.client")

DEFAULT_CONCURRENCY = 16
Factories = Mapping[str, Callable[[], Any]] | None


class Lease(NamedTuple):
    """Keeps an implementation's service in this process open, until it is released."""

    endpoint: str
    implementation: str
    release: Callable[[], None]


class Hosting(Protocol):
    """Runs environments and actors in this process, as services that have dialled in."""

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> Lease:
        """Only an environment has a spec."""

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None: ...


class Client:
    def __init__(self, api: Calls, hosting: Hosting) -> None:
        self._api = api
        self._hosting = hosting
        self._tasks: set[asyncio.Task[None]] = set()
        self._damaged: set[str] = set()

    async def start(self, params: TrialParams) -> "TrialHandle":
        """The trial is stored by the time this returns."""
        return (await self.start_many([params]))[0]

    async def start_many(self, trials: Iterable[TrialParams]) -> builtins.list["TrialHandle"]:
        """Starts trials of one spec in one call: all of them, or none."""
        ids, leases = await self._start(builtins.list(trials))
        if leases:
            self._collect(ids, None, None, leases)
        results = _Results(self, ids)
        return [TrialHandle(self, trial_id, results) for trial_id in ids]

    async def run(
        self, trials: Iterable[TrialParams], *, concurrency: int = DEFAULT_CONCURRENCY
    ) -> AsyncGenerator[TrialResult, None]:
        """Keeps `concurrency` trials running, and yields each result as it comes.

        A permanent outage terminates the running trials and starts no more. So does closing the iterator.
        """
        async with aclosing(self._run_in_groups(trials, concurrency)) as groups:
            async for results in groups:
                for result in results:
                    yield result

    async def _run_in_groups(
        self, trials: Iterable[TrialParams], concurrency: int
    ) -> AsyncGenerator[builtins.list[TrialResult], None]:
        if concurrency < 1:
            raise InputError(f"concurrency is 1 or more, not {concurrency}")
        upcoming = iter(trials)
        running: set[str] = set()
        news: asyncio.Queue[builtins.list[TrialResult] | Exception] = asyncio.Queue()  # bounded by `concurrency`
        starting: asyncio.Task[None] | None = None

        async def start(group: builtins.list[TrialParams]) -> None:
            started, leases = await self._start(group)
            ids = [trial_id for trial_id in started if trial_id not in running]
            running.update(ids)
            self._collect(ids, news.put_nowait, news.put_nowait, leases)

        try:
            while True:
                fresh = builtins.list(itertools.islice(upcoming, concurrency - len(running)))
                for _, group in itertools.groupby(fresh, lambda params: params.spec._id):
                    starting = asyncio.create_task(start(builtins.list(group)))
                    await asyncio.shield(starting)
                if not running:
                    return
                for results in [await news.get(), *(news.get_nowait() for _ in range(news.qsize()))]:
                    if isinstance(results, Exception):
                        raise results
                    for result in results:
                        running.discard(result.id)
                        if result.end.permanent:
                            upcoming = iter(())
                            await self.terminate(*running, hard=True)
                    yield results
        finally:
            if starting and not starting.done():  # its trials will run, so we must learn their ids
                await asyncio.gather(starting, return_exceptions=True)
            if running:
                with contextlib.suppress(Error):  # if the orchestrator is gone, so are they
                    await self.terminate(*running, hard=True)

    def trial(self, trial_id: str) -> "TrialHandle":
        """A handle on a trial that was started earlier, or by someone else."""
        return TrialHandle(self, trial_id, _Results(self, [trial_id]))

    async def get(self, trial_id: str) -> TrialInfo:
        return TrialInfo._read(await self._api.call("GetTrial", pb.TrialId(id=trial_id)))

    async def list(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        id_prefix: str = "",
        limit: int | None = None,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
    ) -> builtins.list[TrialInfo]:
        """Newest first. A limit of 0 is none. `actor` is a label, an implementation or a seat's name."""
        wanted = await self._checked(trial_filter(state, reason, properties, id_prefix, game, actor, outcome))
        request = pb.ListTrialsRequest(filter=wanted, page_size=min(limit or 0, 1000))
        trials: builtins.list[TrialInfo] = []
        async with aclosing(self._pages(request)) as found:
            while (not limit or len(trials) < limit) and (trial := await anext(found, None)):
                trials.append(trial)
        return trials

    async def results(
        self,
        *,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        live: bool = False,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
    ) -> AsyncGenerator[TrialResult, None]:
        """The trials that have ended, oldest first and a page at a time; or if `live`, those that end from now on."""
        wanted = await self._checked(trial_filter("ended", reason, properties, "", game, actor, outcome))
        async with aclosing(self._ended(wanted, live=live)) as found:
            async for trial in found:
                yield trial

    async def delete(
        self,
        *trial_ids: str,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        everything: bool = False,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
    ) -> int:
        """Removes trials that have ended, and returns how many there were."""
        if not (trial_ids or reason or properties or everything or game or actor or outcome):
            raise InputError("say which trials to delete")
        wanted = await self._checked(trial_filter(None, reason, properties, "", game, actor, outcome))
        request = pb.DeleteTrialsRequest(ids=trial_ids, filter=wanted)
        return int((await self._api.call("DeleteTrials", request)).count)

    async def watch(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
    ) -> AsyncGenerator[TrialInfo, None]:
        """The trials that have not ended, then each change of state. A short trial may show only its end."""
        wanted = await self._checked(trial_filter(state, reason, properties, "", game, actor, outcome))
        async with aclosing(self._changes(wanted)) as found:
            async for trial in found:
                yield trial

    async def terminate(self, *trial_ids: str, hard: bool = False) -> None:
        """Ends trials after their present tick or, if `hard`, now."""
        await self._api.call("TerminateTrials", pb.TerminateTrialsRequest(ids=trial_ids, hard=hard))

    async def join(
        self, trial_id: str, actor: Implementation, *, seat: str = "", actor_class: str = ""
    ) -> "TrialHandle":
        """Takes an open seat, with an actor that runs in this process."""
        lease = await self._hosting.host(ParticipantParams._local(seat, actor), None)
        request = pb.JoinTrialRequest(
            id=trial_id,
            name=seat,
            actor_class=actor_class,
            endpoint=lease.endpoint,
            implementation=lease.implementation,
        )
        try:
            await self._api.call("JoinTrial", request)
        except Error:
            lease.release()
            raise
        self._collect([trial_id], None, None, [lease])
        return self.trial(trial_id)

    async def serve(
        self, spec: Spec | None = None, *, environments: Factories = None, actors: Factories = None
    ) -> None:
        """Offers implementations to every trial that names them with no endpoint, for as long as the client is open."""
        await self._hosting.serve(spec, environments, actors)

    async def services(self) -> builtins.list[ServiceInfo]:
        reply = await self._api.call("ListServices", pb.ListServicesRequest())
        return [
            ServiceInfo(s.name, s.endpoint, tuple(s.environments), tuple(s.actors), s.load, s.draining, s.stalled)
            for s in reply.services
        ]

    async def _checked(self, wanted: pb.TrialFilter) -> pb.TrialFilter:
        """An older orchestrator would ignore these filters, and list or delete everything."""
        needs_index = wanted.game or wanted.actor or wanted.outcome
        if needs_index and not (await self._api.call("ListServices", pb.ListServicesRequest())).filters_by_lineup:
            raise InputError("this orchestrator cannot filter by game, actor or outcome: upgrade it")
        return wanted

    def _ended(self, wanted: pb.TrialFilter, *, live: bool = False) -> AsyncGenerator[TrialResult, None]:
        found = self._changes(wanted) if live else self._pages(pb.ListTrialsRequest(filter=wanted, oldest_first=True))
        return cast(AsyncGenerator[TrialResult, None], found)

    async def _changes(self, wanted: pb.TrialFilter) -> AsyncGenerator[TrialInfo, None]:
        async with aclosing(self._api.stream("WatchTrials", wanted)) as replies:
            async for reply in replies:
                for trial in self._trials_in(reply):
                    yield trial

    def _trials_in(self, reply: pb.TrialList) -> Iterable[TrialInfo]:
        for trial_id in reply.damaged:
            self._report_damage(trial_id)
        return map(TrialInfo._read, reply.trials)

    def _report_damage(self, trial_id: str) -> None:
        if trial_id not in self._damaged:
            self._damaged.add(trial_id)
            log.warning("Trial '%s' is damaged in the store, and is left out. Delete it by its id", trial_id)

    async def _pages(self, request: pb.ListTrialsRequest) -> AsyncGenerator[TrialInfo, None]:
        while True:
            reply = await self._api.call("ListTrials", request)
            for trial in self._trials_in(reply):
                yield trial
            request.page = reply.next_page
            if not request.page:
                return

    def _record(self, trial_id: str, *, follow: bool = False, after: int = 0) -> Parts:
        request = pb.ReadRecordRequest(id=trial_id, follow=follow, after=after, compact=True)
        return self._api.stream("ReadRecord", request)

    async def _start(self, trials: builtins.list[TrialParams]) -> tuple[builtins.list[str], builtins.list[Lease]]:
        """Give the leases to `_collect`."""
        if not trials:
            return [], []
        spec = trials[0].spec
        request, ids = pb.StartTrialsRequest(spec=spec._wire), new_ids(len(trials))
        leases: dict[int, Lease] = {}
        shared: dict[object, pb.TrialParams] = {}
        try:
            for params in trials:
                if params.spec._id != spec._id:
                    raise InputError("the trials of one call must share a spec")
                if (key := params._setup_key) not in shared:
                    for one in (params.environment, *params.actors):
                        if id(one) not in leases and one._is_local:
                            leases[id(one)] = await self._hosting.host(one, spec if one is params.environment else None)
                    shared[key] = params._setup_to_wire(lambda participant: leases[id(participant)][:2])
                (wire := request.trials.add()).CopyFrom(shared[key])
                params._identity_to_wire(wire)
                if not params.id:
                    wire.id = next(ids)  # so that the call is safe to repeat
            return (await self._api.call("StartTrials", request)).ids[:], [*leases.values()]
        except Exception:
            for lease in leases.values():
                lease.release()
            raise

    def _collect(
        self,
        ids: builtins.list[str],
        on_results: Callable[[builtins.list[TrialResult]], object] | None,
        on_error: Callable[[Exception], object] | None,
        leases: Iterable[Lease] = (),
    ) -> None:
        """Waits for the trials to end, and then releases the leases."""

        async def collect() -> None:
            try:
                async with aclosing(self._api.stream("AwaitTrials", pb.TrialIds(ids=ids))) as replies:
                    async for reply in replies:
                        if on_results:
                            on_results([cast(TrialResult, TrialInfo._read(trial)) for trial in reply.trials])
            except Exception as error:
                if on_error:  # or else whoever asks for the results meets it
                    on_error(error)
            except asyncio.CancelledError:
                if on_error:
                    on_error(Error("the client was closed"))
                raise
            for lease in leases:
                lease.release()

        task = asyncio.create_task(collect())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class _Results:
    """The results of trials that were started together, which come on one stream."""

    def __init__(self, client: Client, ids: list[str]) -> None:
        self._client = client
        self._ids = ids
        self._results: dict[str, TrialResult] = {}
        self._arrivals: dict[str, asyncio.Event] = {}
        self._collecting = False
        self._error: Exception | None = None

    async def get(self, trial_id: str) -> TrialResult:
        if trial_id not in self._results:
            if not self._collecting:
                self._collecting = True
                self._client._collect(self._ids, self._take, self._fail)
            await self._arrivals.setdefault(trial_id, asyncio.Event()).wait()
        if trial_id not in self._results and self._error:
            raise self._error
        return self._results[trial_id]

    def _take(self, results: list[TrialResult]) -> None:
        for result in results:
            self._results[result.id] = result
            if arrival := self._arrivals.pop(result.id, None):
                arrival.set()

    def _fail(self, error: Exception) -> None:
        self._error, self._collecting = error, False
        while self._arrivals:
            self._arrivals.popitem()[1].set()


class TrialHandle:
    def __init__(self, client: Client, trial_id: str, results: _Results) -> None:
        self.id = trial_id
        self._client = client
        self._results = results

    def __repr__(self) -> str:
        return f"TrialHandle({self.id!r})"

    async def result(self) -> TrialResult:
        """Waits until the trial has ended and its whole record is stored."""
        return await self._results.get(self.id)

    async def terminate(self, *, hard: bool = False) -> None:
        await self._client.terminate(self.id, hard=hard)

    async def ticket(self, seat: str) -> str:
        """A token that lets its holder play this open seat, and do nothing else."""
        return str((await self._client._api.call("IssueTicket", pb.IssueTicketRequest(id=self.id, name=seat))).text)

    async def history(self) -> list[Tick]:
        """The ticks so far, from 0. The last one of a finished trial holds the final observations."""
        return [tick async for tick in self._read(follow=False)]

    def follow(self) -> AsyncGenerator[Tick, None]:
        """Each tick from 0, as soon as it is complete, until the trial ends."""
        return self._read(follow=True)

    async def give_feedback(
        self,
        to: str,
        value: float,
        *,
        confidence: float = 1.0,
        tick: int | None = None,
        comment: str = "",
        sender: str = "client",
    ) -> None:
        """Grades a name, `CLASS.*` or `*`, during the trial or after it. `tick` defaults to the latest."""
        if tick is not None and tick < 0:
            raise InputError(f"feedback cannot be for tick {tick}")
        feedback = pb.Feedback(to=to, value=value, confidence=confidence, tick=tick, comment=comment, sender=sender)
        await self._client._api.call("GiveFeedback", pb.GiveFeedbackRequest(id=self.id, feedback=feedback))

    async def _read(self, *, follow: bool) -> AsyncGenerator[Tick, None]:
        async with aclosing(read_ticks(self._client._record(self.id, follow=follow), promptly=follow)) as ticks:
            async for tick in ticks:
                yield tick
