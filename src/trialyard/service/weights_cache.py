"""Fetches each version of some weights once, and has each implementation load it once. It runs on the executor."""

import asyncio
import inspect
import math
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from cachetools import LRUCache

from trialyard import pb
from trialyard.errors import describe
from trialyard.limits import KEPT_WEIGHTS, KEPT_WEIGHTS_MIB
from trialyard.service.actor import Unavailable, overrides
from trialyard.service.executor import Executor
from trialyard.service.threads import threaded
from trialyard.weights import Weights, reference_to, with_data

_LARGE_BYTES = 2**23  # loading this much may hold the GIL for long, so the stall is reported beforehand

Fetch = Callable[[pb.WeightsVersion], Awaitable[bytes]]


class CachedVersion:
    """Holds a version's bytes, and each implementation's model of them, while the cache or a seat holds it."""

    def __init__(self, version: pb.WeightsVersion) -> None:
        self.version = pb.WeightsVersion()
        self.version.CopyFrom(version)  # the original would keep its whole batch alive
        self._fetching: asyncio.Future[bytes] | None = None
        self._loading: dict[str, asyncio.Future[Weights]] = {}

    def load(self, implementation: str, actor: Any, fetch: Fetch, executor: Executor) -> asyncio.Future[Weights]:
        """Returns a future of the weights, with the model that this implementation's actor makes of them.

        All the seats that ask meanwhile share one attempt. After a failure, the next seat makes another.
        """
        loading = self._loading.get(implementation)
        if loading is None or _has_failed(loading):
            if self._fetching is None or _has_failed(self._fetching):
                self._fetching = asyncio.ensure_future(fetch(self.version))
            loading = asyncio.ensure_future(_load(self.version, self._fetching, actor, executor))
            self._loading[implementation] = loading
            # The seats may all have gone by then, and asyncio would log an exception that nobody has read.
            loading.add_done_callback(_has_failed)
        return loading


class WeightsCache:
    """Keeps the versions that were used last, within limits on their number and size, and any that a seat holds."""

    def __init__(self) -> None:
        self._most = KEPT_WEIGHTS.value
        self._most_bytes = KEPT_WEIGHTS_MIB.value * 2**20
        self._alive = weakref.WeakValueDictionary[object, CachedVersion]()
        # It has no limit of its own, since `take` holds it to two, and keeps the latest version whatever its size.
        self._kept = LRUCache[object, CachedVersion](math.inf, getsizeof=lambda cached: cached.version.size)

    def take(self, version: pb.WeightsVersion) -> CachedVersion:
        """Returns the entry for a version, which is made if need be. Nothing is fetched until its `load`."""
        key = version.name, version.version, version.sha256
        cached = self._alive.get(key)
        if cached is None:
            cached = CachedVersion(version)
            self._alive[key] = cached
        self._kept[key] = cached
        while len(self._kept) > 1 and (len(self._kept) > self._most or self._kept.currsize > self._most_bytes):
            self._kept.popitem()
        return cached


def _has_failed(future: asyncio.Future[Any]) -> bool:
    return future.done() and (future.cancelled() or future.exception() is not None)


async def _load(version: pb.WeightsVersion, fetching: Awaitable[bytes], actor: Any, executor: Executor) -> Weights:
    """Waits for a version's bytes, and gives them to the actor's `load_weights`. Raises Unavailable if that fails."""
    data = await fetching
    weights = with_data(version, data)
    if not overrides(actor, "load_weights"):
        return weights
    try:
        load = actor.load_weights if inspect.iscoroutinefunction(actor.load_weights) else threaded(actor.load_weights)
        async with executor.may_stall(f"the loading of {weights}", report_first=version.size >= _LARGE_BYTES):
            return with_data(version, data, await load(weights))
    except (Unavailable, asyncio.CancelledError):
        raise
    except BaseException as error:  # no game was played, so none is lost
        raise Unavailable(f"it cannot load {reference_to(version)}: {describe(error)}", permanent=True) from error
