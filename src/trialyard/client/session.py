"""A client's work with its orchestrator and its own services. `Client` is the public face of this."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard._util.text import Duration, read_duration
from trialyard.client.history import Parts
from trialyard.client.pools import PoolDraws, Seats, pools_in
from trialyard.client.results import TrialInfo, TrialResult, permanent_outage, read_trial, wire_of
from trialyard.cost import budgets
from trialyard.errors import Error, InputError
from trialyard.spec.notation import option_paths
from trialyard.spec.params import TrialParams, setup_key, setup_to_wire, write_identity
from trialyard.spec.participants import Participant, ParticipantParams, is_local
from trialyard.spec.spec import Spec, compiled
from trialyard.weights import is_reference, read_reference
from trialyard.wire.api import Calls
from trialyard.wire.security import Security

log = logging.getLogger("trialyard.client")

Play = Callable[[Iterable[TrialParams]], AsyncGenerator[TrialResult, None]]
Factories = Mapping[str, Callable[[], Any]] | None


@dataclass(frozen=True)
class Destination:
    """The place where a run's trials are recorded: a store, or an orchestrator with the credentials for it."""

    store: str | None = None
    orchestrator: str | None = None
    security: Security | None = None


class Lease(NamedTuple):
    """Keeps an implementation's service in this process open, until it is released."""

    endpoint: str
    implementation: str
    release: Callable[[], None]
    seat_options: str = ""
    """The actor's options as JSON, if its class takes no arguments and so gets them with each seat."""


class Hosting(Protocol):
    """Runs environments and actors in this process, as services that have dialled in."""

    async def host(self, participant: ParticipantParams, spec: Spec | None) -> Lease:
        """Runs a participant in a service of this process, and returns a lease. Only an environment has a spec."""

    async def find(self, participant: Participant, recorded: pb.ParticipantParams, *, trusted: bool) -> Participant:
        """Returns a participant that ran in some client's process, as this process can run it, or raises InputError."""

    async def serve(self, spec: Spec | None, environments: Factories, actors: Factories) -> None:
        """Offers implementations to any trial that names them, until the session ends."""


def hosted_setup(params: TrialParams, leases: Mapping[int, Lease]) -> pb.TrialParams:
    """Returns a trial's setup for the wire, given each local participant's lease by the `id` of its parameters."""

    def place_of(participant: ParticipantParams) -> tuple[str, str]:
        lease = leases[id(participant)]
        return lease.endpoint, lease.implementation

    wire = setup_to_wire(params, place_of)
    for actor, seat in zip(params.actors, wire.actors, strict=True):
        if actor.options and is_local(actor):
            seat.options = leases[id(actor)].seat_options
            if not seat.options:  # they went to its class as arguments, so only their names are recorded
                seat.unrecorded_options.extend(option_paths(actor.options))
    return wire


ShareOut = Callable[["ClientSession", Iterable[TrialParams], int, int | str], AsyncGenerator[list[TrialResult], None]]
"""Runs trials in workers. It is given the session, the trials, the concurrency of each worker, and their number."""
OpenSession = Callable[[Destination], AbstractAsyncContextManager["ClientSession"]]
"""Opens a session in another process. It is sent there by pickling."""


class ClientSession:
    """A client's connection to one orchestrator, with the services that it runs in its own process.

    This is the internal API: Trialyard's own features use it where the public `Client` does not reach.
    """

    def __init__(
        self,
        api: Calls,
        hosting: Hosting,
        destination: Destination,
        *,
        share_out: ShareOut | None = None,
        open_session: OpenSession | None = None,
    ) -> None:
        self.open_session = open_session
        self.api = api
        self.destination = destination
        self._share_out = share_out
        self.hosting = hosting
        self._tasks: set[asyncio.Task[None]] = set()
        self.pools = PoolDraws(self.weights_numbers)
        self._damaged: set[str] = set()  # the trials that have been warned of

    def run(
        self, trials: Iterable[TrialParams], concurrency: int, workers: int | str
    ) -> AsyncGenerator[list[TrialResult], None]:
        """Plays trials in this process or in workers, and yields their results in the groups that they arrive in."""
        if type(workers) is int and workers == 1:
            return self._run_here(trials, concurrency)
        assert self._share_out
        return self._share_out(self, trials, concurrency, workers)

    async def _run_here(
        self, trials: Iterable[TrialParams], concurrency: int
    ) -> AsyncGenerator[list[TrialResult], None]:
        """Keeps `concurrency` trials running, and terminates those that are left when it is closed."""
        if concurrency < 1:
            raise InputError(f"concurrency is 1 or more, not {concurrency}")
        upcoming = iter(trials)
        running: set[str] = set()
        news: asyncio.Queue[list[TrialResult] | Exception] = asyncio.Queue()  # bounded by `concurrency`
        starting: asyncio.Task[None] | None = None

        async def start_group(group: list[TrialParams]) -> None:
            started, leases = await self.start(group)
            ids = [trial_id for trial_id in started if trial_id not in running]
            running.update(ids)
            self.collect(ids, news.put_nowait, news.put_nowait, leases)

        try:
            while True:
                fresh = list(itertools.islice(upcoming, concurrency - len(running)))
                for _, group in itertools.groupby(fresh, lambda params: compiled(params.spec).id):
                    starting = asyncio.create_task(start_group(list(group)))
                    await asyncio.shield(starting)  # a cancellation must not lose the ids of trials that will run
                if not running:
                    return
                arrived = [await news.get()]
                while not news.empty():
                    arrived.append(news.get_nowait())
                for results in arrived:
                    if isinstance(results, Exception):
                        raise results
                    for result in results:
                        running.discard(result.id)
                        if permanent_outage(result):
                            upcoming = iter(())
                            await self.terminate(*running, hard=True)
                    yield results
        finally:
            if starting and not starting.done():  # its trials will run, so their ids are needed to terminate them
                await asyncio.gather(starting, return_exceptions=True)
            if running:
                with contextlib.suppress(Error):  # if the orchestrator is gone, so are they
                    await self.terminate(*running, hard=True)

    async def terminate(self, *trial_ids: str, hard: bool) -> None:
        await self.api.call("TerminateTrials", pb.TerminateTrialsRequest(ids=trial_ids, hard=hard))

    def trusts(self, trial: TrialInfo) -> bool:
        """Returns whether code that a trial names may be run here.

        That is so if neither the trial's parameters nor its record have come over the network.
        """
        return wire_of(trial).embedded and not self.destination.orchestrator

    async def weights_numbers(self, name: str) -> list[int]:
        """Returns the numbers of a name's versions, in order."""
        reply = await self.api.call("ListWeightsNumbers", pb.WeightsReference(name=name))
        return list(reply.versions)

    @contextlib.asynccontextmanager
    async def holding(self, key: str, name: str, samples: Iterable[TrialParams]) -> AsyncIterator[None]:
        """Keeps what a run needs from being deleted, for as long as the block lasts.

        That is the trials whose property `key` is `name`, and the weights that the seats of `samples` name.
        """
        request = pb.HoldRequest(runs={key: name})
        actors = [actor for params in samples for actor in params.actors]
        references = {actor.weights for actor in actors if is_reference(actor.weights)}
        for reference in references:
            weights, version = read_reference(reference)
            request.weights.add(name=weights, version=version)

        async def keep_open() -> None:
            async for _ in replies:  # reading is what asks again after the orchestrator's restart
                pass

        async with aclosing(self.api.stream("Hold", request)) as replies:
            await anext(replies)  # the hold is in force from the first reply
            keeping = asyncio.create_task(keep_open())
            try:
                yield
            finally:
                keeping.cancel()
                await asyncio.gather(keeping, return_exceptions=True)  # the run has met any error itself

    async def delete(
        self, wanted: pb.TrialFilter, ids: Sequence[str], older_than: Duration | None, *, everything: bool
    ) -> pb.Deleted:
        """Removes the ended trials that match, and returns the orchestrator's account of them."""
        request = pb.DeleteTrialsRequest(ids=ids, filter=wanted, everything=everything)
        if older_than is not None:
            request.older_than = read_duration(older_than, "older_than")
        deleted: pb.Deleted = await self.api.call("DeleteTrials", request)
        return deleted

    def ended(
        self, wanted: pb.TrialFilter, *, live: bool = False, without_property: str = ""
    ) -> AsyncGenerator[TrialResult, None]:
        """Yields the stored trials that match, oldest first, or if `live` those that end from now on.

        `wanted` must match only ended trials. Trials that have the property `without_property` are left out.
        """
        if live:
            trials = self.changes(wanted, without_property)
        else:
            request = pb.ListTrialsRequest(filter=wanted, oldest_first=True, without_property=without_property)
            trials = self.pages(request)
        return cast(AsyncGenerator[TrialResult, None], trials)

    async def changes(self, wanted: pb.TrialFilter, without_property: str = "") -> AsyncGenerator[TrialInfo, None]:
        """Yields the matching trials that have not ended, and then each one whose state changes."""
        async with aclosing(self.api.stream("WatchTrials", wanted)) as replies:
            async for reply in replies:
                for trial in self.trials_in(reply):
                    if not (without_property and without_property in trial.properties):
                        yield trial

    def trials_in(self, reply: pb.TrialList) -> Iterable[TrialInfo]:
        """Returns the trials of a reply, and warns of any that it leaves out as damaged."""
        for trial_id in reply.damaged:
            self.report_damage(trial_id)
        return map(read_trial, reply.trials)

    def report_damage(self, trial_id: str) -> None:
        """Warns that a trial is damaged, once for each trial."""
        if trial_id not in self._damaged:
            self._damaged.add(trial_id)
            log.warning("Trial '%s' is damaged in the store, and is left out. Delete it by its id", trial_id)

    async def pages(self, request: pb.ListTrialsRequest) -> AsyncGenerator[TrialInfo, None]:
        """Yields the trials that a request lists, page after page. It changes the request as it goes."""
        async with aclosing(self.replies(request)) as replies:
            async for reply in replies:
                for trial in reply.trials:
                    yield read_trial(trial)

    async def replies(self, request: pb.ListTrialsRequest) -> AsyncGenerator[pb.TrialList, None]:
        """Yields the pages that `pages` reads, in their wire form, and warns of the damaged trials."""
        while True:
            reply = await self.api.call("ListTrials", request)
            for trial_id in reply.damaged:
                self.report_damage(trial_id)
            yield reply
            request.page = reply.next_page
            if not request.page:
                return

    def record(self, trial_id: str, *, follow: bool = False, after: int = 0) -> Parts:
        """Yields the parts of a trial's record, after the place `after`. With `follow`, it goes on to the end."""
        request = pb.ReadRecordRequest(id=trial_id, follow=follow, after=after)
        return self.api.stream("ReadRecord", request)

    async def start(
        self, trials: list[TrialParams], amend: Callable[[int, pb.TrialParams], object] | None = None
    ) -> tuple[list[str], list[Lease]]:
        """Starts trials of one spec, and returns their ids and the leases of their local participants.

        Give the leases to `collect`, which releases them. `amend` may add to each trial's parameters, given its index.
        """
        if not trials:
            return [], []
        spec = trials[0].spec
        request = pb.StartTrialsRequest(spec=compiled(spec).wire)
        ids = new_ids(len(trials))
        leases: dict[int, Lease] = {}
        # The trials of a series differ only in their identity, so what they share is worked out once.
        shared: dict[object, pb.TrialParams] = {}
        pools: dict[object, Seats] = {}
        drawing: list[tuple[pb.TrialParams, Seats]] = []
        try:
            for index, params in enumerate(trials):
                if compiled(params.spec).id != compiled(spec).id:
                    raise InputError("the trials of one call must share a spec")
                key = setup_key(params)
                if key not in shared:
                    shared[key] = await self.host(params, leases)
                    pools[key] = pools_in(params)
                wire = request.trials.add()
                wire.CopyFrom(shared[key])
                write_identity(params, wire)
                if not params.id:
                    wire.id = next(ids)  # so that the call is safe to repeat
                if account := budgets.account_of(wire.id):
                    wire.cost_limit.CopyFrom(pb.CostLimit(**vars(account.budget.opening())))
                if amend:
                    amend(index, wire)
                if pools[key]:
                    drawing.append((wire, pools[key]))
            await self.pools.draw(drawing)
            started = await self.api.call("StartTrials", request)
            return started.ids[:], list(leases.values())
        except Exception:
            self.pools.forget(wire.id for wire, _ in drawing)
            for lease in leases.values():
                lease.release()
            raise

    async def host(self, params: TrialParams, leases: dict[int, Lease]) -> pb.TrialParams:
        """Runs a trial's local participants, and returns its parameters for the wire, with their endpoints.

        Their leases are added to `leases`, by the `id` of each participant's parameters.
        """
        for participant in (params.environment, *params.actors):
            if id(participant) not in leases and is_local(participant):
                spec = params.spec if participant is params.environment else None
                leases[id(participant)] = await self.hosting.host(participant, spec)
        return hosted_setup(params, leases)

    def collect(
        self,
        ids: list[str],
        on_results: Callable[[list[TrialResult]], object] | None,
        on_error: Callable[[Exception], object] | None,
        leases: Iterable[Lease] = (),
    ) -> None:
        """Waits in a background task for trials to end, and then releases the leases.

        The results go to the trials' pools and to `on_results`. If the wait fails, the error goes to `on_error`.
        """

        async def collect() -> None:
            try:
                async with aclosing(self.api.stream("AwaitTrials", pb.TrialIds(ids=ids))) as replies:
                    async for reply in replies:
                        if self.pools.playing:
                            for trial in reply.trials:
                                self.pools.note(trial)
                        if on_results:
                            on_results([cast(TrialResult, read_trial(trial)) for trial in reply.trials])
            except Exception as error:
                if on_error:  # or else whoever asks for the results meets it
                    on_error(error)
            except asyncio.CancelledError:
                if on_error:
                    on_error(Error("the client was closed"))
                raise
            self.pools.forget(ids)
            for lease in leases:
                lease.release()

        task = asyncio.create_task(collect())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def aclose(self) -> None:
        """Stops waiting for results. The trials themselves are not terminated."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
