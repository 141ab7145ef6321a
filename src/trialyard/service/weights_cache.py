"""Fetches each version of some weights once, and has each implementation load it once. It runs on the executor."""

import asyncio
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

from trialyard import pb
from trialyard.errors import describe
from trialyard.limits import KEPT_WEIGHTS, KEPT_WEIGHTS_MIB
from trialyard.service.actor import Unavailable, overrides
from trialyard.service.executor import Executor
from trialyard.service.threads import threaded
from trialyard.weights import Weights, reference_to, with_data

_LARGE_BYTES = 2**23

Fetch = Callable[[pb.WeightsVersion], Awaitable[bytes]]


class CachedVersion:
    """It lives for as long as the cache or a seat holds it."""

    def __init__(self, version: pb.WeightsVersion) -> None:
        self.version = pb.WeightsVersion()
        self.version.CopyFrom(version)  # the original would keep its whole batch alive
        self._fetching: asyncio.Future[bytes] | None = None
        self._loading: dict[str, asyncio.Future[Weights]] = {}

    def load(self, implementation: str, actor: Any, fetch: Fetch, executor: Executor) -> asyncio.Future[Weights]:
        """All the seats that ask meanwhile share one attempt. After a failure, the next seat makes another."""
        if (loading := self._loading.get(implementation)) is None or _has_failed(loading):
            if self._fetching is None or _has_failed(self._fetching):
                self._fetching = asyncio.ensure_future(fetch(self.version))
            loading = self._loading[implementation] = asyncio.ensure_future(
                _load(self.version, self._fetching, actor, executor)
            )
            loading.add_done_callback(_has_failed)  # which reads the exception, as its seats may all have gone
        return loading


class WeightsCache:
    def __init__(self) -> None:
        self._most, self._most_bytes = KEPT_WEIGHTS.value, KEPT_WEIGHTS_MIB.value * 2**20
        self._alive = weakref.WeakValueDictionary[object, CachedVersion]()
        self._kept: dict[object, CachedVersion] = {}  # the least recently used first
        self._bytes = 0

    def take(self, version: pb.WeightsVersion) -> CachedVersion:
        key = version.name, version.version, version.sha256
        if (cached := self._kept.pop(key, None)) is None:
            cached = self._alive.get(key) or self._alive.setdefault(key, CachedVersion(version))
            self._bytes += version.size
        self._kept[key] = cached
        while len(self._kept) > 1 and (len(self._kept) > self._most or self._bytes > self._most_bytes):
            self._bytes -= self._kept.pop(next(iter(self._kept))).version.size
        return cached


def _has_failed(future: asyncio.Future[Any]) -> bool:
    return future.done() and (future.cancelled() or future.exception() is not None)


async def _load(version: pb.WeightsVersion, fetching: Awaitable[bytes], actor: Any, executor: Executor) -> Weights:
    weights = with_data(version, data := await fetching)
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
