"""Chooses where a run's trials are played: in its own process, in workers, or on Ray."""

import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialResult
from trialyard.client.session import ClientSession
from trialyard.client.spending import Play
from trialyard.errors import InputError
from trialyard.parallel.dispatcher import Dispatcher, in_order
from trialyard.parallel.shipping import sources_of
from trialyard.parallel.source import AUTO, Processes, Source, Workers, worker_count
from trialyard.spec.params import TrialParams


@asynccontextmanager
async def playing(
    client: Client, samples: Sequence[TrialParams], concurrency: int, workers: Workers | None, ray: str | None
) -> AsyncIterator[tuple[Play, int]]:
    """Gives what runs trials, and how many keep it busy. `samples` have all of the run's participants between them."""
    session, count = session_of(client), worker_count(1 if workers is None else workers)
    if ray is not None and not ray.strip():
        raise InputError("the address of Ray is empty: give one, or leave it out")
    if count == 1 and not ray:
        yield functools.partial(client.run, concurrency=concurrency), concurrency
        return
    async with AsyncExitStack() as stack:
        source: Source = Processes(session.destination, count)
        if ray:
            from trialyard.parallel.ray import Cluster

            if session.destination.orchestrator:
                raise InputError("Ray's workers have orchestrators of their own, so give a store and no orchestrator")
            cluster = Cluster(ray, None if workers in (None, AUTO) else count, sources_of(samples))
            source = await stack.enter_async_context(cluster)
        dispatcher = await stack.enter_async_context(Dispatcher(session, source, concurrency, samples))
        yield dispatcher.run, dispatcher.width


async def share_out(
    session: ClientSession, trials: Iterable[TrialParams], concurrency: int, workers: Workers
) -> AsyncGenerator[list[TrialResult], None]:
    source = Processes(session.destination, worker_count(workers))
    async with (
        Dispatcher(session, source, concurrency, ()) as dispatcher,
        contextlib.aclosing(in_order(dispatcher, trials)) as results,
    ):
        async for result in results:
            yield [result]
