"""Gives a client its workers."""

import contextlib
from collections.abc import AsyncGenerator, Iterable

from trialyard.client.results import TrialResult
from trialyard.client.session import ClientSession
from trialyard.spec.params import TrialParams
from trialyard.workers.pool import WorkerPool, in_order
from trialyard.workers.source import Processes, Workers, worker_count


async def share_out(
    session: ClientSession, trials: Iterable[TrialParams], concurrency: int, workers: Workers
) -> AsyncGenerator[list[TrialResult], None]:
    source = Processes(session.home, worker_count(workers))
    async with (
        WorkerPool(session, source, concurrency, ()) as pool,
        contextlib.aclosing(in_order(pool, trials)) as results,
    ):
        async for result in results:
            yield [result]
