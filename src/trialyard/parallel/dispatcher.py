"""Deals a run's trials to its workers, and plays the trials of a lost worker again.

A trial is first taken from the run's iterable, and is open from then until its result is given out. It waits in a
queue, is dealt to a worker that has room, and goes back to the front of the queue if that worker is lost.

`Dispatcher.run` does the taking and dealing. Each worker has a task that listens to it, and wakes `run` through the
queue `_news`.
"""

import asyncio
import contextlib
import itertools
import logging
import math
import time
from collections import Counter, deque
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self, cast

from trialyard import pb
from trialyard._util.identifiers import new_ids
from trialyard.client.pools import pools_in
from trialyard.client.results import TrialResult, permanent_outage, read_trial, wire_of
from trialyard.client.session import ClientSession
from trialyard.client.spending import lost_cost
from trialyard.core.params import DIALLED
from trialyard.cost import budgets
from trialyard.errors import Error, InputError
from trialyard.orchestrator.hello import hello_if_any
from trialyard.parallel import messages
from trialyard.parallel.packing import Packer, with_copied_options
from trialyard.parallel.records import Records
from trialyard.parallel.shared_limits import SharedLimits
from trialyard.parallel.source import Worker, WorkerSource, run_settings
from trialyard.record.run_properties import RESTARTS
from trialyard.spec.params import RetryParams, TrialParams
from trialyard.store.base import PackedTrial

log = logging.getLogger("trialyard.workers")

_MOST_LOSSES = 4  # the run stops when one trial has lost so many workers, or so many in a row never became ready
_SUSPECT_LOSSES = 2  # a trial that has lost so many workers is suspected of killing them
_STOP_SECONDS = 15  # for the workers to hand in their last results
_REFUSAL_SECONDS = 2  # for a worker that refuses the run to remove its temporary files


@dataclass(eq=False)
class _WorkerState:
    """The dispatcher's knowledge of one worker."""

    worker: Worker
    packer: Packer = field(default_factory=Packer)
    is_ready: bool = False
    playing: int = 0
    """The number of trials that it is playing."""
    trials: dict[str, TrialParams] = field(default_factory=dict)
    """The trials whose results have not come, by id. On a cluster, a result comes a little after its trial's end."""


class Dispatcher:
    """Plays a run's trials in workers, which it starts as they are needed and stops when its `async with` ends."""

    def __init__(
        self, session: ClientSession, source: WorkerSource, concurrency: int, samples: Sequence[TrialParams]
    ) -> None:
        """Makes a dispatcher that has no workers yet.

        Each worker plays `concurrency` trials at a time. Before any game, it loads the participants of `samples`, or
        of the first trial if there are no samples.
        """
        if concurrency < 1:
            raise InputError(f"concurrency is 1 or more, not {concurrency}")
        self._session = session
        self._records = Records(session)
        self._source = source
        self._concurrency = concurrency
        self._samples = samples

        # The workers
        self._workers: dict[_WorkerState, asyncio.Task[None]] = {}  # each with the task that listens to it
        self._failed_starts = 0  # workers in a row that were lost before they were ready
        self._first_ready_at = math.inf
        self._has_begun = False  # the wait for the first workers is over, and trials are dealt
        self._is_closing = False

        # The limits that hold for all workers together
        self._limits = SharedLimits()
        self._budget: budgets.Budget | None = None  # the run's, once a trial with a cost limit has been dealt
        self._max_seats: dict[str, int] = {}  # of each dialled service, by its endpoint
        self._most_playing = math.inf  # how many trials at a time those services have seats for

        # The trials
        self._open: set[str] = set()  # the ids of the trials that have been taken, and have no result yet
        self._waiting: deque[TrialParams] = deque()
        # Trials with the id of an open trial wait for its result, and are then checked against the stored trial.
        self._repeats: dict[str, list[TrialParams]] = {}
        self._earlier_tries: dict[str, list[PackedTrial]] = {}  # by an open retry's id, for workers on a cluster
        self._losses = Counter[str]()  # how many workers each open trial has lost
        self._news: asyncio.Queue[list[TrialResult] | Exception] = asyncio.Queue()  # bounded by the open trials

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closing = True
        workers = dict(self._workers)
        if self._budget:
            self._budget.unfollow(self._tell_total)
        for state, listening in workers.items():
            state.worker.send(messages.Stop())
            if not state.is_ready:  # it has no results, but may be refusing the run and have temporary files to remove
                delay = 0 if self._has_begun else _REFUSAL_SECONDS
                asyncio.get_running_loop().call_later(delay, listening.cancel)
        try:
            if workers:
                await asyncio.wait(workers.values(), timeout=_STOP_SECONDS)
        finally:
            for listening in workers.values():
                listening.cancel()
            kills = [state.worker.kill() for state in workers]
            await asyncio.gather(*workers.values(), *kills, return_exceptions=True)
            self._session.pools.forget(self._open)
            await asyncio.to_thread(self._records.close)

    @property
    def width(self) -> int:
        """The number of trials at a time that keep all the workers busy."""
        return self._concurrency * self._source.wanted(sum(state.is_ready for state in self._workers))

    async def run(self, trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        """Plays the trials, and yields their results as they end.

        As in `Client.run`, a permanent outage terminates the running trials and starts no more. A caller that closes
        this generator early must close the dispatcher too.
        """
        upcoming = map(with_copied_options, trials)
        is_stopped = False
        while True:
            room = self.width - len(self._waiting) - sum(state.playing for state in self._workers)
            room -= sum(map(len, self._repeats.values()))
            if is_stopped:
                self._open -= {str(params.id) for params in self._waiting}
                self._waiting.clear()
            elif room > 0:
                await self._take(list(itertools.islice(upcoming, room)))
            if not self._open:
                return
            await self._start_workers()
            self._deal()
            for result in await self._next_results():
                self._open.discard(result.id)
                self._losses.pop(result.id, None)
                self._earlier_tries.pop(result.id, None)
                self._limits.costs.pop(result.id, None)
                self._session.pools.note(wire_of(result))
                if permanent_outage(result) and not is_stopped:
                    is_stopped = True
                    for state in self._workers:
                        state.worker.send(messages.Terminate())
                yield result
                if result.id in self._repeats:
                    await self._take(self._repeats.pop(result.id))

    # Taking trials

    async def _take(self, trials: list[TrialParams]) -> None:
        """Opens the trials, and queues those that a worker must play. A trial with no id is given one."""
        ids = new_ids(len(trials))
        for requested in trials:
            self._check_playable(requested)
            await self._note_seat_limits(requested)
            params = requested if requested.id else requested.replace(id=next(ids))
            trial_id = str(params.id)
            if trial_id in self._open:
                self._repeats.setdefault(trial_id, []).append(params)
                continue
            self._open.add(trial_id)
            # A worker on a cluster cannot see the run's store, so this process looks there on its behalf.
            is_on_cluster = self._source.destination is None
            if requested.id and is_on_cluster and await self._records.has(trial_id):
                _, leases = await self._session.start([params])  # which only checks that it is the same trial
                self._session.collect([trial_id], self._news.put_nowait, self._news.put_nowait, leases)
                continue
            if isinstance(params, RetryParams) and is_on_cluster:
                self._earlier_tries[trial_id] = await self._records.earlier_tries(params.retry_of)
            if seats := pools_in(params):
                self._session.pools.playing[trial_id] = seats
            self._waiting.append(params)

    def _check_playable(self, params: TrialParams) -> None:
        """Raises InputError if the trial has an actor that this run's workers cannot play."""
        for actor in params.actors:
            if actor.implementation == "human":
                raise InputError("a person cannot play in a worker, which has no terminal")
            if actor.weights and self._source.destination is None:
                raise InputError("a cluster's workers have stores of their own, and so none of your weights")

    async def _note_seat_limits(self, params: TrialParams) -> None:
        """Lowers `_most_playing` to what the `max_seats` of the trial's dialled services allow.

        The workers cannot keep to that limit themselves, since each one's orchestrator knows only its own trials.
        """
        if self._source.destination and self._source.destination.orchestrator:
            return  # all workers share that orchestrator, which keeps to the limit
        for participants in ([params.environment], params.actors):  # a service counts the two kinds apart
            needed_seats = Counter(one.endpoint for one in participants if one.endpoint.startswith(DIALLED))
            for endpoint, needed in needed_seats.items():
                if endpoint not in self._max_seats:
                    self._max_seats[endpoint] = (await hello_if_any(endpoint)).max_seats
                if max_seats := self._max_seats[endpoint]:
                    self._most_playing = min(self._most_playing, max(max_seats // needed, 1))

    # Dealing trials

    async def _start_workers(self) -> None:
        """Starts as many workers as the source wants, but no more than there are open trials."""
        ready = sum(state.is_ready for state in self._workers) if self._has_begun else 0
        while self._waiting and len(self._workers) < min(self._source.wanted(ready), len(self._open)):
            packer = Packer()
            samples = packer.pack(self._samples or [self._waiting[0]])
            state = _WorkerState(await self._source.start(), packer)
            assert self._session.open_session
            setup = messages.Setup(self._source.destination, samples, run_settings(), self._session.open_session)
            state.worker.send(setup)
            self._workers[state] = asyncio.create_task(self._listen(state))

    def _deal(self) -> None:
        """Sends waiting trials to the workers that have room, the least busy first.

        The first trials are dealt when all the workers are ready, or the source's `start_seconds` after the first is.
        """
        ready = sorted((state for state in self._workers if state.is_ready), key=lambda state: state.playing)
        is_overdue = time.monotonic() >= self._first_ready_at + self._source.start_seconds
        if ready and (len(ready) == len(self._workers) or is_overdue):
            self._has_begun = True
        if not self._has_begun:
            return
        # A few long trials are spread over all the workers, though one worker would have room for them.
        total = len(self._waiting) + sum(state.playing for state in ready)
        for state in ready:
            share = min(self._concurrency, math.ceil(total / len(self._workers)))
            room_in_services = self._most_playing - sum(other.playing for other in self._workers)
            room = min(share - state.playing, room_in_services)
            if trials := self._next_for(state, int(room)):
                state.playing += len(trials)
                state.trials.update((str(params.id), params) for params in trials)
                earlier = [past for params in trials for past in self._earlier_tries.get(str(params.id), ())]
                state.worker.send(messages.Play(state.packer.pack(trials), earlier, self._cost_limits(trials)))

    def _next_for(self, state: _WorkerState, room: int) -> list[TrialParams]:
        """Removes up to `room` trials from the queue, and returns them for this worker to play.

        A trial that was in two lost workers plays alone, so that only the trial that kills workers is blamed.
        """
        trials: list[TrialParams] = []
        if self._losses and any(self._losses[trial_id] >= _SUSPECT_LOSSES for trial_id in state.trials):
            return trials
        while self._waiting and len(trials) < room:
            if self._losses[str(self._waiting[0].id)] >= _SUSPECT_LOSSES:
                if trials or state.trials:
                    return trials  # the suspect waits for a worker that has nothing else
                return [self._waiting.popleft()]
            trials.append(self._waiting.popleft())
        return trials

    # The run's cost

    def _cost_limits(self, trials: list[TrialParams]) -> dict[str, budgets.Standing]:
        """Returns the cost limit of each trial that has one, by id. From the first on, workers are told the total."""
        limits = {}
        for params in trials:
            if account := budgets.account_of(str(params.id)):
                limits[str(params.id)] = account.budget.opening()
                if self._budget is None:
                    self._budget = account.budget
                    self._budget.follow(self._tell_total)
        return limits

    def _tell_total(self, standing: budgets.Standing) -> None:
        """Tells the workers what the whole run has cost so far."""
        for state in self._workers:
            if state.is_ready:
                state.worker.send(messages.Total(standing))

    def _count_spent(self, state: _WorkerState, spent: messages.Spent) -> None:
        """Counts the costs that a worker has reported, together with what those trials cost in lost workers."""
        for trial_id, cost in spent.costs.items():
            self._limits.record(trial_id, lost_cost(state.trials[trial_id]) + cost)
        if self._budget:
            self._budget.note_unpriced(spent.unpriced)

    # Hearing from workers

    async def _next_results(self) -> list[TrialResult]:
        """Waits for news, and returns the results in it or raises the error in it.

        The list is empty when only the workers have changed. Until the first trials are dealt, it also returns each
        second, so that `_deal` can stop waiting for slow workers.
        """
        try:
            async with asyncio.timeout(None if self._has_begun else 1):
                news = [await self._news.get()]
        except TimeoutError:
            return []
        while not self._news.empty():
            news.append(self._news.get_nowait())
        results: list[TrialResult] = []
        for place, item in enumerate(news):
            if not isinstance(item, Exception):
                results += item
            elif results:  # the results that came before the error are given out first, and the next call raises it
                for later in news[place:]:
                    self._news.put_nowait(later)
                break
            else:
                raise item
        return results

    async def _listen(self, state: _WorkerState) -> None:
        """Handles a worker's messages until it has gone. Any error is passed on to `run`."""
        try:
            while (message := await state.worker.receive()) is not None:
                await self._handle(state, message)
            self._limits.forget(state)
            if not self._is_closing:
                await self._handle_loss(state)
        except Exception as error:
            self._news.put_nowait(error)

    async def _handle(self, state: _WorkerState, message: object) -> None:
        if isinstance(message, messages.Ready):
            state.is_ready = True
            self._failed_starts = 0
            self._first_ready_at = min(self._first_ready_at, time.monotonic())
            self._news.put_nowait([])  # wakes `run`, to deal to this worker
        elif isinstance(message, messages.Failed):
            self._news.put_nowait(message.error)
        elif isinstance(message, messages.Ended):
            state.playing -= message.freed
            if message.records:
                await self._records.import_trials(message.records)
            results = [cast(TrialResult, read_trial(pb.TrialInfo.FromString(data))) for data in message.results]
            for result in results:
                del state.trials[result.id]
            self._news.put_nowait(results)
        elif isinstance(message, messages.Spent):
            self._count_spent(state, message)
        elif isinstance(message, messages.Acquire | messages.Release | messages.CloseFor):
            self._limits.handle(state, message, state.worker.send)

    async def _handle_loss(self, state: _WorkerState) -> None:
        """Queues the unfinished trials of a lost worker again, and forgets it, so that `run` starts another.

        Raises Error if workers keep failing to start, or if one trial has lost too many.
        """
        was_ready = state.is_ready
        state.is_ready = False
        how = await state.worker.kill()
        if not was_ready:
            self._failed_starts += 1
        if self._failed_starts >= _MOST_LOSSES:
            raise Error(f"no worker can be started: the last one {how}")
        results = await self._records.salvage(list(state.trials))
        for result in results:
            del state.trials[result.id]
        self._losses.update(list(state.trials))
        if suspects := [trial_id for trial_id in state.trials if self._losses[trial_id] >= _MOST_LOSSES]:
            raise Error(f"{_MOST_LOSSES} workers were lost while playing {', '.join(suspects)}: the last one {how}")
        if state.trials:
            log.warning("A worker %s. Its %d trials are played again", how, len(state.trials))
        for trial_id, params in reversed(state.trials.items()):
            properties = {**params.properties, RESTARTS: str(self._losses[trial_id])}
            if cost := self._limits.costs.get(trial_id):  # its record is gone, and the money is still spent
                properties[budgets.LOST_COST] = f"{cost:.12g}"
            self._waiting.appendleft(params.replace(properties=properties))
        del self._workers[state]
        self._news.put_nowait(results)


async def in_order(dispatcher: Dispatcher, trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
    """Plays the trials, and yields their results in the trials' order: each waits for the results before it."""
    order = deque[str]()  # the ids of the trials whose results have not been given out
    held: dict[str, TrialResult] = {}

    def noting_order() -> Iterable[TrialParams]:
        for params in trials:
            trial_id = params.id or next(new_ids(1))
            order.append(trial_id)
            yield params.replace(id=trial_id)

    async with contextlib.aclosing(dispatcher.run(noting_order())) as results:
        async for result in results:
            held[result.id] = result
            while order and order[0] in held:
                yield held.pop(order.popleft())
    for trial_id in order:  # after a permanent outage, some trials were never played
        if trial_id in held:
            yield held.pop(trial_id)
