"""The client for scripts and notebooks: each method waits for its async counterpart, on a loop in another thread."""

import asyncio
import builtins
import contextlib
import functools
import os
import sys
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable
from typing import Any, Concatenate, ParamSpec, TypeVar

from trialyard._util.loops import LoopThread
from trialyard.client.client import DEFAULT_CONCURRENCY, Client, TrialHandle, session_of
from trialyard.client.results import TrialResult
from trialyard.client.weights import WeightsClient
from trialyard.errors import ContractError
from trialyard.spec.params import TrialParams
from trialyard.spec.participants import Implementation

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Async = TypeVar("Async")

_THREAD = "trialyard-client"
_CLEAN_UP_SECONDS = 15


@functools.cache
def _loop() -> asyncio.AbstractEventLoop:
    return LoopThread(_THREAD).loop


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_loop.cache_clear)  # a fork leaves the loop's thread behind


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    if threading.current_thread().name == _THREAD:
        work.close()
        raise ContractError("the trials given to `run` are drawn on the client's own thread, so they cannot call it")
    over = threading.Event()

    async def run() -> Result:
        try:
            return await work
        finally:
            over.set()

    future = asyncio.run_coroutine_threadsafe(run(), _loop())
    try:
        return future.result()
    finally:
        if future.cancel():  # after Ctrl-C, give it time to clean up
            over.wait(_CLEAN_UP_SECONDS)


def _waiting(
    method: Callable[Concatenate[Async, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate[Any, Arguments], Result]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        return wait_for(method(self._async, *arguments, **keywords))

    return call


def _iterating(
    method: Callable[Concatenate[Async, Arguments], AsyncGenerator[Result, None]],
) -> Callable[Concatenate[Any, Arguments], Generator[Result, None, None]]:
    @functools.wraps(method)
    def call(self: Any, /, *arguments: Arguments.args, **keywords: Arguments.kwargs) -> Generator[Result, None, None]:
        return iterate(method(self._async, *arguments, **keywords))

    return call


def iterate(items: AsyncGenerator[Result, None]) -> Generator[Result, None, None]:
    async def step() -> builtins.list[Result]:
        async for item in items:
            return [item]
        return []

    try:
        while found := wait_for(step()):
            yield found[0]
    finally:
        if not sys.is_finalizing():  # by then the loop's thread no longer runs
            wait_for(items.aclose())


class BlockingTrialHandle:
    def __init__(self, counterpart: TrialHandle) -> None:
        self.id = counterpart.id
        self._async = counterpart

    result = _waiting(TrialHandle.result)
    terminate = _waiting(TrialHandle.terminate)
    ticket = _waiting(TrialHandle.ticket)
    history = _waiting(TrialHandle.history)
    follow = _iterating(TrialHandle.follow)
    give_feedback = _waiting(TrialHandle.give_feedback)


class BlockingWeightsClient:
    def __init__(self, counterpart: WeightsClient) -> None:
        self._async = counterpart

    publish = _waiting(WeightsClient.publish)
    info = _waiting(WeightsClient.info)
    get = _waiting(WeightsClient.get)
    download = _waiting(WeightsClient.download)
    list = _waiting(WeightsClient.list)
    watch = _iterating(WeightsClient.watch)
    delete = _waiting(WeightsClient.delete)


class BlockingClient:
    def __init__(self, counterpart: Client) -> None:
        self._async = counterpart

    @property
    def weights(self) -> BlockingWeightsClient:
        return BlockingWeightsClient(self._async.weights)

    def start(self, params: TrialParams) -> BlockingTrialHandle:
        return BlockingTrialHandle(wait_for(self._async.start(params)))

    def start_many(self, trials: Iterable[TrialParams]) -> builtins.list[BlockingTrialHandle]:
        return [BlockingTrialHandle(handle) for handle in wait_for(self._async.start_many(trials))]

    @functools.wraps(Client.fork, assigned=("__doc__",))
    def fork(self, trial_id: str, **options: Any) -> BlockingTrialHandle:
        return BlockingTrialHandle(wait_for(self._async.fork(trial_id, **options)))

    def trial(self, trial_id: str) -> BlockingTrialHandle:
        return BlockingTrialHandle(self._async.trial(trial_id))

    def join(
        self, trial_id: str, actor: Implementation, *, seat: str = "", actor_class: str = "", label: str = ""
    ) -> BlockingTrialHandle:
        return BlockingTrialHandle(
            wait_for(self._async.join(trial_id, actor, seat=seat, actor_class=actor_class, label=label))
        )

    def run(
        self, trials: Iterable[TrialParams], *, concurrency: int = DEFAULT_CONCURRENCY, workers: int | str = 1
    ) -> Generator[TrialResult, None, None]:
        # Results that came together cross between the threads together.
        with contextlib.closing(iterate(session_of(self._async).run(trials, concurrency, workers))) as groups:
            for results in groups:
                yield from results

    run.__doc__ = Client.run.__doc__
    get = _waiting(Client.get)
    list = _waiting(Client.list)
    results = _iterating(Client.results)
    delete = _waiting(Client.delete)
    watch = _iterating(Client.watch)
    terminate = _waiting(Client.terminate)
    serve = _waiting(Client.serve)
    services = _waiting(Client.services)


def async_client_of(client: BlockingClient) -> Client:
    return client._async
