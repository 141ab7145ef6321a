"""The two entry points of this package: `playing` for `trialyard run` and evaluations, `share_out` for `Client.run`."""

import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from trialyard.client.client import Client, session_of
from trialyard.client.results import TrialResult
from trialyard.client.session import ClientSession, Play
from trialyard.errors import InputError
from trialyard.parallel.dispatcher import Dispatcher, in_order
from trialyard.parallel.shipping import sources_of
from trialyard.parallel.source import AUTO, Processes, Workers, WorkerSource, worker_count
from trialyard.spec.params import TrialParams


@asynccontextmanager
async def playing(
    client: Client, samples: Sequence[TrialParams], concurrency: int, workers: Workers | None, ray: str | None
) -> AsyncIterator[tuple[Play, int]]:
    """Chooses where a run's trials are played: in this process, in workers on this machine, or on Ray.

    Args:
        client: the client whose store or orchestrator records the trials.
        samples: trials that have all of the run's participants between them.
        concurrency: how many trials each process plays at a time.
        workers: how many workers to have. None is only this process, or every free CPU on Ray.
        ray: the address of a Ray cluster, or None for this machine.

    Yields:
        The function that plays trials, and the number of trials at a time that keeps it busy.
    """
    session = session_of(client)
    count = worker_count(1 if workers is None else workers)
    if ray is not None and not ray.strip():
        raise InputError("the address of Ray is empty: give one, or leave it out")
    if count == 1 and not ray:
        yield functools.partial(client.run, concurrency=concurrency), concurrency
        return
    async with AsyncExitStack() as stack:
        source: WorkerSource
        if ray:
            from trialyard.parallel.ray import Cluster

            if session.destination.orchestrator:
                raise InputError("Ray's workers have orchestrators of their own, so give a store and no orchestrator")
            fixed_count = None if workers in (None, AUTO) else count
            source = await stack.enter_async_context(Cluster(ray, fixed_count, sources_of(samples)))
        else:
            source = Processes(session.destination, count)
        dispatcher = await stack.enter_async_context(Dispatcher(session, source, concurrency, samples))
        yield dispatcher.run, dispatcher.width


async def share_out(
    session: ClientSession, trials: Iterable[TrialParams], concurrency: int, workers: Workers
) -> AsyncGenerator[list[TrialResult], None]:
    """Plays trials in workers on this machine, and yields their results in the trials' order, each in a list."""
    source = Processes(session.destination, worker_count(workers))
    async with (
        Dispatcher(session, source, concurrency, samples=()) as dispatcher,
        aclosing(in_order(dispatcher, trials)) as results,
    ):
        async for result in results:
            yield [result]
