"""The client: the same whether its orchestrator is remote or embedded."""

import asyncio
import builtins
from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing, closing
from typing import Any

from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard._util.text import Duration
from trialyard.client.filters import resume_from, trial_filter, unasked_property
from trialyard.client.forks import Actors, Forks
from trialyard.client.history import Tick, read_ticks
from trialyard.client.results import ServiceInfo, TrialInfo, TrialResult, read_trial
from trialyard.client.scoring.finding import SuccessFilter
from trialyard.client.session import ClientSession, Factories
from trialyard.client.weights import WeightsClient
from trialyard.cost.budgets import Budget
from trialyard.errors import Error, InputError
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation, local_participant
from trialyard.spec.spec import Spec

DEFAULT_CONCURRENCY = 16


class Client:
    def __init__(self, session: ClientSession) -> None:
        self._session = session

    @property
    def weights(self) -> WeightsClient:
        return WeightsClient(self._session)

    async def start(self, params: TrialParams) -> "TrialHandle":
        """The trial is stored by the time this returns."""
        return (await self.start_many([params]))[0]

    async def start_many(self, trials: Iterable[TrialParams]) -> builtins.list["TrialHandle"]:
        """Starts trials of one spec in one call: all of them, or none."""
        ids, leases = await self._session.start(builtins.list(trials))
        if leases or self._session.pools.playing:
            self._session.collect(ids, None, None, leases)
        results = _Results(self._session, ids)
        return [TrialHandle(self._session, trial_id, results) for trial_id in ids]

    async def run(
        self, trials: Iterable[TrialParams], *, concurrency: int = DEFAULT_CONCURRENCY, workers: int | str = 1
    ) -> AsyncGenerator[TrialResult, None]:
        """Keeps `concurrency` trials running, and yields each result as it comes.

        A permanent outage terminates the running trials and starts no more. So does closing the iterator.
        With `workers`, a number or "auto", each of those processes runs that many. Results then keep the trials' order.
        """
        async with aclosing(self._session.run(trials, concurrency, workers)) as groups:
            async for results in groups:
                for result in results:
                    yield result

    async def fork(
        self,
        trial_id: str,
        *,
        tick: int,
        actors: Actors = (),
        actions: Mapping[str, Any] | None = None,
        seed: int | None = None,
        environment: Implementation | None = None,
        max_steps: int | None = None,
        id: str | None = None,
        properties: Mapping[str, str] | None = None,
        max_cost: float | None = None,
    ) -> "TrialHandle":
        """Starts a trial that has this one's past up to the observations of `tick`.

        `actors` replace its own, by seat name or in order. `actions` are played at that tick, by seat name. With a
        `seed`, later chance follows from that. Once it has cost `max_cost`, its models are sent no more requests.
        """
        forks = await Forks.of(self._session, trial_id, actors, environment)
        params = forks.at(tick, actions or {}, seed, max_steps, id=id or next(new_ids(1)), properties=properties or {})
        if max_cost is None:
            return await self.start(params)
        with closing(Budget(max_cost).watch(str(params.id))):  # from its start on, its orchestrator holds the limit
            return await self.start(params)

    def trial(self, trial_id: str) -> "TrialHandle":
        """A handle on a trial that was started earlier, or by someone else."""
        return TrialHandle(self._session, trial_id, _Results(self._session, [trial_id]))

    async def get(self, trial_id: str) -> TrialInfo:
        return read_trial(await self._session.api.call("GetTrial", pb.TrialId(id=trial_id)))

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
        success: bool | None = None,
        reviews: bool = False,
    ) -> builtins.list[TrialInfo]:
        """Lists trials, the newest first. A limit of 0 is none.

        `actor` is a label, an implementation or a seat's name. `success` finds the games in which it succeeded, or
        failed, as an evaluation counts them. A review's forks come only with `reviews`, or by their `properties`.
        """
        wanted = trial_filter(state, reason, properties, id_prefix, game, actor, outcome)
        request = pb.ListTrialsRequest(filter=wanted, page_size=min(limit or 0, 1000) if success is None else 0)
        request.without_property = unasked_property(wanted, reviews=reviews)
        by_success = None if success is None else SuccessFilter(self._session, success, actor)
        trials: builtins.list[TrialInfo] = []
        async with aclosing(self._session.pages(request)) as found:
            while (not limit or len(trials) < limit) and (trial := await anext(found, None)):
                if by_success is None or await by_success.seats(trial):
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
        success: bool | None = None,
        cursor: str | None = None,
        reviews: bool = False,
    ) -> AsyncGenerator[TrialResult, None]:
        """Yields the trials that have ended, oldest first; or if `live`, those that end from now on.

        A live result has a `cursor`. Given one, this goes on after that result, or with "start" from the first stored.
        """
        by_success = None if success is None else SuccessFilter(self._session, success, actor)
        wanted = trial_filter("ended", reason, properties, "", game, actor, outcome)
        resume_from(wanted, cursor, live=live)
        unasked = unasked_property(wanted, reviews=reviews)
        async with aclosing(self._session.ended(wanted, live=live, without_property=unasked)) as found:
            async for trial in found:
                if by_success is None or await by_success.seats(trial):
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
        older_than: Duration | None = None,
    ) -> int:
        """Removes trials that have ended, and returns how many there were.

        `older_than` is a timedelta, or a text such as "30d". With it, an evaluation goes whole or stays.
        """
        wanted = trial_filter(None, reason, properties, "", game, actor, outcome)
        if properties is not None and not properties:
            raise InputError("the properties to filter by are empty")
        return (await self._session.delete(wanted, trial_ids, older_than, everything=everything)).count

    async def watch(
        self,
        *,
        state: str | None = None,
        reason: str | None = None,
        properties: Mapping[str, str] | None = None,
        game: str | None = None,
        actor: str | None = None,
        outcome: str | None = None,
        reviews: bool = False,
    ) -> AsyncGenerator[TrialInfo, None]:
        """The trials that have not ended, then each change of state. A short trial may show only its end."""
        wanted = trial_filter(state, reason, properties, "", game, actor, outcome)
        async with aclosing(self._session.changes(wanted, unasked_property(wanted, reviews=reviews))) as found:
            async for trial in found:
                yield trial

    async def terminate(self, *trial_ids: str, hard: bool = False) -> None:
        """Ends trials after their present tick or, if `hard`, now."""
        await self._session.terminate(*trial_ids, hard=hard)

    async def join(
        self, trial_id: str, actor: Implementation, *, seat: str = "", actor_class: str = "", label: str = ""
    ) -> "TrialHandle":
        """Takes an open seat, with an actor that runs in this process."""
        lease = await self._session.hosting.host(who := local_participant(seat, actor), None)
        if lease.seat_options:
            lease.release()
            raise InputError(f"'{lease.implementation}' has no option '{next(iter(who.options))}'")
        request = pb.JoinTrialRequest(
            id=trial_id,
            name=seat,
            actor_class=actor_class,
            endpoint=lease.endpoint,
            implementation=lease.implementation,
            label=label or who.label,
        )
        try:
            await self._session.api.call("JoinTrial", request)
        except Error:
            lease.release()
            raise
        self._session.collect([trial_id], None, None, [lease])
        return self.trial(trial_id)

    async def serve(
        self, spec: Spec | None = None, *, environments: Factories = None, actors: Factories = None
    ) -> None:
        """Offers implementations to every trial that names them with no endpoint, for as long as the client is open."""
        await self._session.hosting.serve(spec, environments, actors)

    async def services(self) -> builtins.list[ServiceInfo]:
        reply = await self._session.api.call("ListServices", pb.ListServicesRequest())
        return [
            ServiceInfo(s.name, s.endpoint, tuple(s.environments), tuple(s.actors), s.load, s.draining, s.stalled)
            for s in reply.services
        ]


class _Results:
    """The results of trials that were started together, which come on one stream."""

    def __init__(self, session: ClientSession, ids: list[str]) -> None:
        self._session = session
        self._ids = ids
        self._results: dict[str, TrialResult] = {}
        self._arrivals: dict[str, asyncio.Event] = {}
        self._collecting = False
        self._error: Exception | None = None

    async def get(self, trial_id: str) -> TrialResult:
        if trial_id not in self._results:
            if not self._collecting:
                self._collecting = True
                self._session.collect(self._ids, self._take, self._fail)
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
    def __init__(self, session: ClientSession, trial_id: str, results: _Results) -> None:
        self.id = trial_id
        self._session = session
        self._results = results

    def __repr__(self) -> str:
        return f"TrialHandle({self.id!r})"

    async def result(self) -> TrialResult:
        """Waits until the trial has ended and its whole record is stored."""
        return await self._results.get(self.id)

    async def terminate(self, *, hard: bool = False) -> None:
        await self._session.terminate(self.id, hard=hard)

    async def ticket(self, seat: str) -> str:
        """A token that lets its holder play this open seat, and do nothing else."""
        return str((await self._session.api.call("IssueTicket", pb.IssueTicketRequest(id=self.id, name=seat))).text)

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
        await self._session.api.call("GiveFeedback", pb.GiveFeedbackRequest(id=self.id, feedback=feedback))

    async def _read(self, *, follow: bool) -> AsyncGenerator[Tick, None]:
        async with aclosing(read_ticks(self._session.record(self.id, follow=follow), promptly=follow)) as ticks:
            async for tick in ticks:
                yield tick


def session_of(client: Client) -> ClientSession:
    return client._session
