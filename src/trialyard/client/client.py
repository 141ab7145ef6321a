"""The async client and its handles on trials, which are the same whether the orchestrator is remote or embedded.

`blocking.py` repeats each public method with its docstring, so change the two together.
"""

import asyncio
import builtins
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping
from contextlib import aclosing, closing, nullcontext
from typing import Any

from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard._util.text import Duration
from trialyard.client.coverage import Coverage
from trialyard.client.filters import resume_from, trial_filter, unasked_property
from trialyard.client.forks import Actors, Forks
from trialyard.client.history import Tick, read_ticks
from trialyard.client.listing import listed_trials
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
    """Starts trials, and reads their results and records. Its methods are awaited.

    Trialyard makes it: `async with` on `ty.connect(...)` or `ty.embedded()` gives one. A plain `with` gives a
    `BlockingClient`, which has the same methods.

    A trial that fails raises nothing: read its result's `end`. Any request may raise `UnreachableError` if the
    orchestrator is lost, `AccessError` if the token is wrong, or `StoreError` if the store fails.

    Example:
        params = ty.game("tictactoe").with_actors("random", "minimax")

        async with ty.embedded() as client:
            trial = await client.start(params)
            print((await trial.result()).end)

            async for result in client.run(params.series(100)):
                print(result.actor("x").outcome)
    """

    def __init__(self, session: ClientSession) -> None:
        self._session = session

    @property
    def weights(self) -> WeightsClient:
        """The methods that publish and read versioned weights, as in `client.weights.publish(...)`."""
        return WeightsClient(self._session)

    async def start(self, params: TrialParams) -> "TrialHandle":
        """Starts one trial, without waiting for its end. The trial is stored by the time this returns.

        Args:
            params: The trial's parameters. If they have an `id`, it is safe to start them again: that starts nothing
                new.

        Returns:
            A handle on the trial, whose `result` waits for the end.

        Raises:
            InputError: The parameters have a mistake.
            LimitError: The orchestrator has as many trials as it may.
        """
        return (await self.start_many([params]))[0]

    async def start_many(self, trials: Iterable[TrialParams]) -> builtins.list["TrialHandle"]:
        """Starts several trials in one call: all of them, or none.

        Args:
            trials: The parameters of each trial. They must all have the same spec.

        Returns:
            A handle on each trial, in the same order.

        Raises:
            InputError: Some parameters have a mistake, or their specs differ.
            LimitError: The orchestrator would have more trials than it may.
        """
        ids, leases = await self._session.start(builtins.list(trials))
        if leases or self._session.pools.playing:  # these must hear of the ends, even if nobody asks for the results
            self._session.collect(ids, None, None, leases)
        results = _Results(self._session, ids)
        return [TrialHandle(self._session, trial_id, results) for trial_id in ids]

    async def run(
        self, trials: Iterable[TrialParams], *, concurrency: int = DEFAULT_CONCURRENCY, workers: int | str = 1
    ) -> AsyncGenerator[TrialResult, None]:
        """Plays many trials, a number of them at a time.

        A permanent outage terminates the running trials, and starts no more. So does closing the iterator.

        Args:
            trials: The parameters of each trial, such as `params.series(1000)`. They are drawn only as they are needed,
                so there may be no end of them.
            concurrency: How many trials to keep running at a time, in each worker.
            workers: How many processes to play in, or "auto" for one on each core. With 1, this process plays.

        Yields:
            Each trial's result as it ends. With workers, the results keep the order of `trials`.

        Raises:
            InputError: An argument, or some trial's parameters, have a mistake.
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
        """Starts a trial that has another's past up to a tick, and goes on from there by itself.

        The parent's moves are replayed in a new environment, so its game must be deterministic. It may still be
        running.

        Args:
            trial_id: The id of the trial to fork.
            tick: The tick to branch at. The actors see the parent's observations of that tick, and choose again.
            actors: The actors that replace the parent's, by seat name or in seat order. The other seats keep theirs.
            actions: The moves to play at `tick` in place of asking the actors, by seat name.
            seed: A new seed for the chance from `tick` on. By default, chance goes on as it did in the parent.
            environment: The environment to use, for a game that cannot be found from its record. It keeps the recorded
                config.
            max_steps: The fork's step limit. By default, the parent's.
            id: The fork's id. By default, a new one.
            properties: Properties to give the fork, beside `parent` and `group`.
            max_cost: The most that the fork itself may cost. Once it has, its models are sent no more requests. By
                default there is no limit.

        Returns:
            A handle on the fork.

        Raises:
            NotFoundError: There is no such trial.
            InputError: The trial cannot be forked, or an argument does not fit it.
        """
        forks = await Forks.of(self._session, trial_id, actors, environment)
        fork_id = id or next(new_ids(1))
        params = forks.at(tick, actions or {}, seed, max_steps, id=fork_id, properties=properties or {})
        budget = None if max_cost is None else Budget(max_cost)
        coverage = Coverage([params], has_cost_limit=budget is not None)
        # The account need only be open for the start. From then on, the orchestrator holds the fork to the limit.
        with closing(budget.watch(str(params.id))) if budget else nullcontext():
            handle = await self.start(params)
        if coverage.is_needed:
            handle._results.show_to(coverage.see)
        return handle

    def trial(self, trial_id: str) -> "TrialHandle":
        """Returns a handle on a trial that was started earlier, or by someone else.

        Args:
            trial_id: The trial's id. It is not looked up until the handle is used.
        """
        return TrialHandle(self._session, trial_id, _Results(self._session, [trial_id]))

    async def get(self, trial_id: str) -> TrialInfo:
        """Reads a trial as it is now, without waiting for its end.

        Args:
            trial_id: The trial's id.

        Returns:
            The trial's description, which is a `TrialResult` if it has ended.

        Raises:
            NotFoundError: There is no such trial.
        """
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
        grep: str | None = None,
    ) -> builtins.list[TrialInfo]:
        """Lists the stored trials that match all of the filters that are given.

        Args:
            state: "pending", "running" or "ended".
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            id_prefix: The text that a trial's id must begin with.
            limit: The most trials to return. None or 0 is no limit.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            success: True for the games in which that seat succeeded, as an evaluation counts them, and False for those
                in which it failed.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.
            grep: A text that a trial's transcript must have, in any letter case: in an observation, an action, a call
                or its result, a message, or a model's reply or reasoning. It is no pattern.

        Returns:
            The trials, newest first. Each that has ended is a `TrialResult`.

        Raises:
            InputError: A filter is an empty text, or an unknown state, reason or outcome.
        """
        wanted = trial_filter(state, reason, properties, id_prefix, game=game, actor=actor, outcome=outcome)
        listed = listed_trials(self._session, wanted, limit=limit, success=success, reviews=reviews, grep=grep)
        async with aclosing(listed) as matches:
            return [trial async for trial, _ in matches]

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
        """Reads the results of the ended trials that match all of the filters that are given.

        Args:
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            live: True to wait for the trials that end from now on, in place of reading the stored ones. The iterator
                then never ends by itself.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            success: True for the games in which that seat succeeded, as an evaluation counts them, and False for those
                in which it failed.
            cursor: For a live reading: the `cursor` of an earlier live result, to go on after it, or "start" to begin
                with the first stored trial.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.

        Yields:
            Each result, oldest first. Live results come in the order that their trials ended.

        Raises:
            InputError: A filter is empty or unknown, or a cursor is given without `live`.
        """
        by_success = None if success is None else SuccessFilter(self._session, success, actor)
        wanted = trial_filter("ended", reason, properties, game=game, actor=actor, outcome=outcome)
        resume_from(wanted, cursor, live=live)
        unasked = unasked_property(wanted, reviews=reviews)
        async with aclosing(self._session.ended(wanted, live=live, without_property=unasked)) as ended:
            async for trial in ended:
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
        """Removes ended trials from the store: those that have one of the ids, if any are given, and match all filters.

        Args:
            *trial_ids: The ids of the trials to remove.
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            everything: True to remove all ended trials. Without it, a call that narrows nothing is refused.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            older_than: How long ago a trial must have ended, as a timedelta or a text such as "30d". With it, an
                evaluation or a review is removed whole, or stays.

        Returns:
            The number of trials that were removed.

        Raises:
            NotFoundError: An id is not in the store.
            InputError: A trial that is named has not ended, a filter is empty or unknown, or nothing is narrowed.
        """
        wanted = trial_filter(None, reason, properties, game=game, actor=actor, outcome=outcome)
        if properties is not None and not properties:
            raise InputError("the properties to filter by are empty")
        deleted = await self._session.delete(wanted, trial_ids, older_than, everything=everything)
        return deleted.count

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
        """Follows the trials that match all of the filters that are given, until the iterator is closed.

        Args:
            state: "pending", "running" or "ended".
            reason: An end reason, such as "completed".
            properties: Properties that a trial must have, with their values.
            game: The game's name, as a result's `environment` has it.
            actor: A seat's label. A text that was never a label in the store means an implementation or a seat's name.
            outcome: "win", "draw" or "loss", for the seat that `actor` means, or else for any seat.
            reviews: True to include the forks that reviews have played. Otherwise they come only with a filter on their
                `properties`.

        Yields:
            The trials that have not ended, and then each trial whose state changes. A short trial may show only its
            end.

        Raises:
            InputError: A filter is an empty text, or an unknown state, reason or outcome.
        """
        wanted = trial_filter(state, reason, properties, game=game, actor=actor, outcome=outcome)
        unasked = unasked_property(wanted, reviews=reviews)
        async with aclosing(self._session.changes(wanted, unasked)) as changed:
            async for trial in changed:
                yield trial

    async def terminate(self, *trial_ids: str, hard: bool = False) -> None:
        """Ends trials with the reason `terminated`. A trial that has already ended is left as it is.

        Args:
            *trial_ids: The ids of the trials to end.
            hard: True to end them at once. By default, each first plays out its present tick.

        Raises:
            NotFoundError: An id is not in the store.
        """
        await self._session.terminate(*trial_ids, hard=hard)

    async def join(
        self, trial_id: str, actor: Implementation, *, seat: str = "", actor_class: str = "", label: str = ""
    ) -> "TrialHandle":
        """Takes an open seat of a trial, with an actor that runs in this process.

        Args:
            trial_id: The trial's id.
            actor: The actor's class or factory, a bundled actor's name, or "module:Class".
            seat: The name of the seat to take. By default, the first open seat.
            actor_class: The actor class of the seat to take, as another way to choose it.
            label: What reports call the actor, unless the seat has a label of its own. By default, the actor's own
                name.

        Returns:
            A handle on the trial.

        Raises:
            InputError: The trial does not exist, has ended or has no such open seat, or the actor cannot be made.
        """
        participant = local_participant(seat, actor)
        lease = await self._session.hosting.host(participant, None)
        if lease.seat_options:  # a seat's options are fixed when its trial starts
            lease.release()
            raise InputError(f"'{lease.implementation}' has no option '{next(iter(participant.options))}'")
        request = pb.JoinTrialRequest(
            id=trial_id,
            name=seat,
            actor_class=actor_class,
            endpoint=lease.endpoint,
            implementation=lease.implementation,
            label=label or participant.label,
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
        """Offers implementations from this process, for as long as the client is open.

        It returns once they are offered. Any trial that names one of them with no endpoint may then be given it.

        Args:
            spec: The game's spec, which environments need. Actors that are given one refuse games whose spaces differ.
            environments: The class or factory of each environment, by the name that trials use.
            actors: The class or factory of each actor, by the name that trials use.

        Raises:
            InputError: An implementation is not of the right class, or cannot be made.
        """
        await self._session.hosting.serve(spec, environments, actors)

    async def services(self) -> builtins.list[ServiceInfo]:
        """Returns a description of each service that is connected to the orchestrator, except the private ones."""
        reply = await self._session.api.call("ListServices", pb.ListServicesRequest())
        return [
            ServiceInfo(
                name=service.name,
                endpoint=service.endpoint,
                environments=tuple(service.environments),
                actors=tuple(service.actors),
                load=service.load,
                draining=service.draining,
                stalled=service.stalled,
            )
            for service in reply.services
        ]


class _Results:
    """The results of trials that were started together. They come on one stream, opened when one is first asked for."""

    def __init__(self, session: ClientSession, ids: list[str]) -> None:
        self._session = session
        self._ids = ids
        self._results: dict[str, TrialResult] = {}
        self._arrivals: dict[str, asyncio.Event] = {}
        self._collecting = False
        self._error: Exception | None = None
        self._see: Callable[[TrialResult], object] | None = None

    def show_to(self, see: Callable[[TrialResult], object]) -> None:
        """Gives each result to a function as it comes, whether or not anyone asks for it."""
        self._see = see
        self._collect()

    def _collect(self) -> None:
        if not self._collecting:
            self._collecting = True
            self._session.collect(self._ids, self._take, self._fail)

    async def get(self, trial_id: str) -> TrialResult:
        if trial_id not in self._results:
            self._collect()
            await self._arrivals.setdefault(trial_id, asyncio.Event()).wait()
        if trial_id not in self._results and self._error:
            raise self._error
        return self._results[trial_id]

    def _take(self, results: list[TrialResult]) -> None:
        for result in results:
            if self._see:
                self._see(result)
            self._results[result.id] = result
            if arrival := self._arrivals.pop(result.id, None):
                arrival.set()

    def _fail(self, error: Exception) -> None:
        self._error = error
        self._collecting = False
        while self._arrivals:
            _, arrival = self._arrivals.popitem()
            arrival.set()


class TrialHandle:
    """A reference to one trial, by which to wait for it, read it and steer it. Its methods are awaited.

    Trialyard makes it: the client's `start`, `start_many`, `fork`, `join` and `trial` return handles.

    Attributes:
        id: The trial's id.
    """

    def __init__(self, session: ClientSession, trial_id: str, results: _Results) -> None:
        self.id = trial_id
        self._session = session
        self._results = results

    def __repr__(self) -> str:
        return f"TrialHandle({self.id!r})"

    async def result(self) -> TrialResult:
        """Waits until the trial has ended and its whole record is stored.

        Returns:
            The trial's result. A trial that has failed has one too, whose `end` says why.

        Raises:
            NotFoundError: There is no such trial.
        """
        return await self._results.get(self.id)

    async def terminate(self, *, hard: bool = False) -> None:
        """Ends the trial with the reason `terminated`, unless it has already ended.

        Args:
            hard: True to end it at once. By default, it first plays out its present tick.
        """
        await self._session.terminate(self.id, hard=hard)

    async def ticket(self, seat: str) -> str:
        """Issues a ticket, which lets someone without the orchestrator's token play one open seat, and do nothing else.

        Args:
            seat: The name of the open seat.

        Returns:
            The ticket, which its holder gives in place of the token.

        Raises:
            InputError: The trial is not running with such an open seat, or the orchestrator has no token.
        """
        reply = await self._session.api.call("IssueTicket", pb.IssueTicketRequest(id=self.id, name=seat))
        return str(reply.text)

    async def history(self) -> list[Tick]:
        """Reads the trial's record as it is now, without waiting for its end.

        Returns:
            The ticks so far, from 0, each with the feedback that grades it. The last tick of a finished trial holds the
            final observations.

        Raises:
            NotFoundError: There is no such trial.
            InputError: Only the trial's result was kept.
        """
        return [tick async for tick in self._read(follow=False)]

    def follow(self) -> AsyncGenerator[Tick, None]:
        """Reads the trial's record as it grows, until the trial ends.

        Yields:
            Each tick from 0 as soon as it is complete, with the feedback that arrived during it.

        Raises:
            NotFoundError: There is no such trial.
            InputError: Only the trial's result was kept.
        """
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
        """Grades what actors did at one tick, during the trial or after it. Feedback changes no return or outcome.

        Args:
            to: An actor's name, `CLASS.*` for the actors of a class, or `*` for all players.
            value: The grade, which is any finite number.
            confidence: The grade's weight when several opinions on one tick are averaged, 0 or more.
            tick: The tick to grade. By default, the latest.
            comment: Remarks to record and deliver with the grade.
            sender: The name to record as the source. It must not be an actor's.

        Raises:
            InputError: The tick is negative, or the sender is an actor's name.
            ContractError: `to` means nobody, the tick is still to come, or a number is out of range.
        """
        if tick is not None and tick < 0:
            raise InputError(f"feedback cannot be for tick {tick}")
        feedback = pb.Feedback(to=to, value=value, confidence=confidence, tick=tick, comment=comment, sender=sender)
        await self._session.api.call("GiveFeedback", pb.GiveFeedbackRequest(id=self.id, feedback=feedback))

    async def _read(self, *, follow: bool) -> AsyncGenerator[Tick, None]:
        async with aclosing(read_ticks(self._session.record(self.id, follow=follow), promptly=follow)) as ticks:
            async for tick in ticks:
                yield tick


def session_of(client: Client) -> ClientSession:
    """Returns the session behind a client, which is the API for Trialyard's own features."""
    return client._session
