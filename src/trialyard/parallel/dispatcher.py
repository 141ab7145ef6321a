"""Deals a run's trials to its workers, and plays those of a lost worker again."""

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
from trialyard.parallel.limits import Limits
from trialyard.parallel.packing import Packer, as_now
from trialyard.parallel.records import Records
from trialyard.parallel.source import Source, Worker, run_settings
from trialyard.record.run_properties import RESTARTS
from trialyard.spec.params import RetryParams, TrialParams
from trialyard.store.base import PackedTrial

log = logging.getLogger("trialyard.workers")

_MOST_LOSSES = 4  # of one trial's workers, or of workers in a row that never became ready
_SUSPECT_LOSSES = 2
_STOP_SECONDS, _REFUSAL_SECONDS = 15, 2


@dataclass(eq=False)
class _Member:
    worker: Worker
    packer: Packer = field(default_factory=Packer)
    is_ready: bool = False
    playing: int = 0
    trials: dict[str, TrialParams] = field(default_factory=dict)
    """Those whose results have not come."""


class Dispatcher:
    def __init__(
        self, session: ClientSession, source: Source, concurrency: int, samples: Sequence[TrialParams]
    ) -> None:
        """Workers load the participants of `samples`, or else of the first trial, before any game."""
        if concurrency < 1:
            raise InputError(f"concurrency is 1 or more, not {concurrency}")
        self._session, self._records, self._source = session, Records(session), source
        self._concurrency, self._samples = concurrency, samples
        self._members: dict[_Member, asyncio.Task[None]] = {}
        self._limits = Limits()
        self._budget: budgets.Budget | None = None  # the run's, once a trial with a cost limit has been dealt
        self._earlier_tries: dict[str, list[PackedTrial]] = {}  # by an open retry's id, for workers on a cluster
        self._max_seats: dict[str, int] = {}  # of each dialled service
        self._most_playing = math.inf  # trials, for which those services have seats
        self._waiting: deque[TrialParams] = deque()
        self._open: set[str] = set()  # the ids of the trials that have been taken, and have no result yet
        self._repeats: dict[str, list[TrialParams]] = {}  # they wait, and are then checked against the stored trial
        self._news: asyncio.Queue[list[TrialResult] | Exception] = asyncio.Queue()  # bounded by those
        self._losses, self._failed_starts = Counter[str](), 0
        self._first_ready_at, self._has_begun, self._is_closing = math.inf, False, False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._is_closing, members = True, dict(self._members)
        if self._budget:
            self._budget.unfollow(self._tell_total)
        for member, listening in members.items():
            member.worker.send(messages.Stop())
            if not member.is_ready:  # one that is refusing the run still has its temporary files to remove
                asyncio.get_running_loop().call_later(0 if self._has_begun else _REFUSAL_SECONDS, listening.cancel)
        try:
            if members:
                await asyncio.wait(members.values(), timeout=_STOP_SECONDS)
        finally:
            for listening in members.values():
                listening.cancel()
            await asyncio.gather(
                *members.values(), *(member.worker.kill() for member in members), return_exceptions=True
            )
            self._session.pools.forget(self._open)
            await asyncio.to_thread(self._records.close)

    @property
    def width(self) -> int:
        """How many trials keep it busy."""
        return self._concurrency * self._source.wanted(sum(member.is_ready for member in self._members))

    async def run(self, trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        """As `Client.run`. If it is closed early, so must the dispatcher be."""
        upcoming, is_stopped = map(as_now, trials), False
        while True:
            room = self.width - len(self._waiting) - sum(member.playing for member in self._members)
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
                    for member in self._members:
                        member.worker.send(messages.Terminate())
                yield result
                if result.id in self._repeats:
                    await self._take(self._repeats.pop(result.id))

    async def _take(self, trials: list[TrialParams]) -> None:
        ids = new_ids(len(trials))
        for given in trials:
            self._check(given)
            await self._note_seat_limits(given)
            params = given if given.id else given.replace(id=next(ids))
            if (trial_id := str(params.id)) in self._open:
                self._repeats.setdefault(trial_id, []).append(params)
                continue
            self._open.add(trial_id)
            if given.id and self._source.destination is None and await self._records.has(trial_id):
                _, leases = await self._session.start([params])  # which only checks that it is the same trial
                self._session.collect([trial_id], self._news.put_nowait, self._news.put_nowait, leases)
                continue
            if isinstance(params, RetryParams) and self._source.destination is None:
                self._earlier_tries[trial_id] = await self._records.earlier_tries(params.retry_of)
            if seats := pools_in(params):
                self._session.pools.playing[trial_id] = seats
            self._waiting.append(params)

    def _check(self, params: TrialParams) -> None:
        for actor in params.actors:
            if actor.implementation == "human":
                raise InputError("a person cannot play in a worker, which has no terminal")
            if actor.weights and self._source.destination is None:
                raise InputError("a cluster's workers have stores of their own, and so none of your weights")

    async def _note_seat_limits(self, params: TrialParams) -> None:
        """Keeps to services' `max_seats` for all the workers, each of whose orchestrators knows only its own trials."""
        if self._source.destination and self._source.destination.orchestrator:
            return
        for participants in ([params.environment], params.actors):
            needed = Counter(one.endpoint for one in participants if one.endpoint.startswith(DIALLED))
            for endpoint, count in needed.items():
                if endpoint not in self._max_seats:
                    self._max_seats[endpoint] = (await hello_if_any(endpoint)).max_seats
                if most := self._max_seats[endpoint]:
                    self._most_playing = min(self._most_playing, max(most // count, 1))

    async def _start_workers(self) -> None:
        ready = sum(member.is_ready for member in self._members) if self._has_begun else 0
        while self._waiting and len(self._members) < min(self._source.wanted(ready), len(self._open)):
            samples = (packer := Packer()).pack(self._samples or [self._waiting[0]])
            member = _Member(await self._source.start(), packer)
            assert self._session.open_session
            member.worker.send(
                messages.Setup(self._source.destination, samples, run_settings(), self._session.open_session)
            )
            self._members[member] = asyncio.create_task(self._listen(member))

    def _deal(self) -> None:
        ready = sorted((member for member in self._members if member.is_ready), key=lambda member: member.playing)
        is_overdue = time.monotonic() >= self._first_ready_at + self._source.start_seconds
        self._has_begun |= bool(ready) and (len(ready) == len(self._members) or is_overdue)
        # A few long trials are spread over all the workers, though one would have room for them.
        total = len(self._waiting) + sum(member.playing for member in ready)
        for member in ready if self._has_begun else ():
            share = min(self._concurrency, math.ceil(total / len(self._members)))
            room = min(share - member.playing, self._most_playing - sum(one.playing for one in self._members))
            if trials := self._next_for(member, int(room)):
                member.playing += len(trials)
                member.trials.update((str(params.id), params) for params in trials)
                earlier = [past for one in trials for past in self._earlier_tries.get(str(one.id), ())]
                member.worker.send(messages.Play(member.packer.pack(trials), earlier, self._cost_limits(trials)))

    def _cost_limits(self, trials: list[TrialParams]) -> dict[str, budgets.Standing]:
        limits = {}
        for params in trials:
            if account := budgets.account_of(str(params.id)):
                limits[str(params.id)] = account.budget.opening()
                if self._budget is None:
                    self._budget = account.budget
                    self._budget.follow(self._tell_total)
        return limits

    def _tell_total(self, standing: budgets.Standing) -> None:
        for member in self._members:
            if member.is_ready:
                member.worker.send(messages.Total(standing))

    def _count(self, member: _Member, spent: messages.Spent) -> None:
        for trial_id, cost in spent.costs.items():
            self._limits.record(trial_id, lost_cost(member.trials[trial_id]) + cost)
        if self._budget:
            self._budget.note_unpriced(spent.unpriced)

    def _next_for(self, member: _Member, room: int) -> list[TrialParams]:
        """A trial that two lost workers have had plays alone, so that only the one that kills them is blamed."""
        trials: list[TrialParams] = []
        if self._losses and any(self._losses[trial_id] >= _SUSPECT_LOSSES for trial_id in member.trials):
            return trials
        while self._waiting and len(trials) < room:
            if self._losses[str(self._waiting[0].id)] >= _SUSPECT_LOSSES:
                return trials if trials or member.trials else [self._waiting.popleft()]
            trials.append(self._waiting.popleft())
        return trials

    async def _next_results(self) -> list[TrialResult]:
        """Empty when only the workers have changed."""
        try:
            async with asyncio.timeout(None if self._has_begun else 1):
                news = [await self._news.get(), *(self._news.get_nowait() for _ in range(self._news.qsize()))]
        except TimeoutError:
            return []
        results: list[TrialResult] = []
        for place, item in enumerate(news):
            if not isinstance(item, Exception):
                results += item
            elif results:  # they are given out first
                for later in news[place:]:
                    self._news.put_nowait(later)
                break
            else:
                raise item
        return results

    async def _listen(self, member: _Member) -> None:
        try:
            while (message := await member.worker.receive()) is not None:
                await self._handle(member, message)
            self._limits.forget(member)
            if not self._is_closing:
                await self._replace(member)
        except Exception as error:
            self._news.put_nowait(error)

    async def _handle(self, member: _Member, message: object) -> None:
        if isinstance(message, messages.Ready):
            member.is_ready, self._failed_starts = True, 0
            self._first_ready_at = min(self._first_ready_at, time.monotonic())
            self._news.put_nowait([])
        elif isinstance(message, messages.Failed):
            self._news.put_nowait(message.error)
        elif isinstance(message, messages.Ended):
            member.playing -= message.freed
            if message.records:
                await self._records.import_trials(message.records)
            results = [cast(TrialResult, read_trial(pb.TrialInfo.FromString(one))) for one in message.results]
            for result in results:
                del member.trials[result.id]
            self._news.put_nowait(results)
        elif isinstance(message, messages.Spent):
            self._count(member, message)
        elif isinstance(message, messages.Acquire | messages.Release | messages.CloseFor):
            self._limits.handle(member, message, member.worker.send)

    async def _replace(self, member: _Member) -> None:
        was_ready, member.is_ready = member.is_ready, False
        how = await member.worker.kill()
        self._failed_starts += not was_ready
        if self._failed_starts >= _MOST_LOSSES:
            raise Error(f"no worker can be started: the last one {how}")
        results = await self._records.salvage(list(member.trials))
        for result in results:
            del member.trials[result.id]
        self._losses.update(list(member.trials))
        for trial_id in member.trials:
            if self._losses[trial_id] >= _MOST_LOSSES:
                suspects = ", ".join(one for one in member.trials if self._losses[one] >= _MOST_LOSSES)
                raise Error(f"{_MOST_LOSSES} workers were lost while playing {suspects}: the last one {how}")
        if member.trials:
            log.warning("A worker %s. Its %d trials are played again", how, len(member.trials))
        for trial_id, params in reversed(member.trials.items()):
            properties = {**params.properties, RESTARTS: str(self._losses[trial_id])}
            if cost := self._limits.costs.get(trial_id):  # its record is gone, and the money is still spent
                properties[budgets.LOST_COST] = f"{cost:.12g}"
            self._waiting.appendleft(params.replace(properties=properties))
        del self._members[member]
        self._news.put_nowait(results)


async def in_order(dispatcher: Dispatcher, trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
    """Each result waits for those of the trials before it."""
    order, held = deque[str](), dict[str, TrialResult]()

    def noted() -> Iterable[TrialParams]:
        for params in trials:
            order.append(trial_id := params.id or next(new_ids(1)))
            yield params.replace(id=trial_id)

    async with contextlib.aclosing(dispatcher.run(noted())) as results:
        async for result in results:
            held[result.id] = result
            while order and order[0] in held:
                yield held.pop(order.popleft())
    for trial_id in order:  # after a permanent outage, some were never played
        if trial_id in held:
            yield held.pop(trial_id)
