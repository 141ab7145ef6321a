"""Chooses where a command's trials are played: in its own process, in workers, or on Ray."""

import functools
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from trialyard.client.client import Client, session_of
from trialyard.client.spending import Play
from trialyard.spec.params import TrialParams
from trialyard.workers.pool import WorkerPool
from trialyard.workers.source import Processes, Source, Workers, worker_count


@asynccontextmanager
async def playing(
    client: Client, samples: Sequence[TrialParams], concurrency: int, workers: Workers | None, ray: str | None
) -> AsyncIterator[tuple[Play, int]]:
    """Gives what runs trials, and how many keep it busy. `samples` have all of the run's participants between them."""
    session, count = session_of(client), worker_count(1 if workers is None else workers)
    if count == 1 and not ray:
        yield functools.partial(client.run, concurrency=concurrency), concurrency
        return
    async with AsyncExitStack() as stack:
        source: Source = Processes(session.home, count)
        pool = await stack.enter_async_context(WorkerPool(session, source, concurrency, samples))
        yield pool.run, pool.width
