"""Runs the inline orchestrator of the training bridges, whose steps run on the thread of the training loop.

Handing each step to another thread would cost more than a small game does. So a bridge borrows the orchestrator's event
loop for each step, and the loop's own thread commits the trials between steps.
"""

import asyncio
import concurrent.futures
import inspect
import os
import threading
import traceback
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, aclosing
from types import FrameType
from typing import Any, TypeVar

from trialyard._util.loops import LoopThread
from trialyard._util.shared_loop import NESTED, SharedLoop, is_running_here
from trialyard.client.session import ClientSession, Destination
from trialyard.errors import ContractError, UnreachableError
from trialyard.runtime import sigterm
from trialyard.runtime.embedded import embedded_parts
from trialyard.runtime.orchestrator import Orchestrator, engine_of, store_of
from trialyard.runtime.recording import store_key
from trialyard.store.location import Location

Result = TypeVar("Result")

_CATCH_UP_SECONDS = 2.0  # the wait is limited, since the code that waits may be the very game that holds the loop

_lock = threading.RLock()
_open: dict[str, "SharedEngine"] = {}  # by `store_key`
_closing: set[concurrent.futures.Future[None]] = set()


class SharedEngine:
    """An inline orchestrator that all of a process's bridges on one store share, since there may be hundreds of them.

    A bridge gets it from `take`, and ends its use with `give_back`.
    """

    def __init__(self, key: str) -> None:
        self.is_closed = False
        self._key = key
        self._users = 0
        self._loop = SharedLoop()
        self._thread = LoopThread("trialyard-inline", self._loop)
        try:
            self.wait_for(self._open())
        except BaseException:
            self._thread.stop()
            raise

    @classmethod
    def take(cls, key: str) -> "SharedEngine":
        """Returns the engine of the store with this `store_key`, which is started if it has no other user."""
        with _lock:
            shared = _open.get(key)
            if shared is None:
                shared = _open.setdefault(key, cls(key))
            shared._users += 1
            sigterm.on_sigterm(_close_all)
            return shared

    def give_back(self) -> None:
        """Ends one bridge's use of the engine, and commits what has been played. The last user closes the engine."""
        with _lock:
            self._users -= 1
            if self._users:
                self.flush()
            else:
                self._close()

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        """Calls a function on this thread, within the borrowed loop, and plays on until the trials have to wait."""
        if self.is_closed:
            raise UnreachableError("the episode was interrupted, by Ctrl-C or a fork: call reset")
        try:
            self._loop.run_here(call, *arguments)
        except KeyboardInterrupt as interrupt:
            self._close()  # the interrupt may have come in the middle of any change, so no trial can go on
            if isinstance(interrupt, sigterm.Terminated):
                _close_all(inspect.currentframe())
                sigterm.die()
            raise

    def wait_for(self, work: Coroutine[Any, Any, Result]) -> Result:
        """Runs a coroutine on the engine's loop, and blocks until it returns its result.

        Raises ContractError if the caller is itself running on that loop, where it would wait for ever.
        """
        if is_running_here(self._loop):
            work.close()
            raise ContractError(NESTED)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def flush(self) -> None:
        """Blocks until all that has been played is committed."""
        if not self.is_closed:
            self.wait_for(self.engine.recorder.flush())

    async def _open(self) -> None:
        orchestrator = Orchestrator(port=None, store=self._key)
        async with AsyncExitStack() as stack:
            api, services = await stack.enter_async_context(embedded_parts(orchestrator, inline=True))
            session = ClientSession(api, services, Destination(store=store_of(orchestrator)))
            self.session = await stack.enter_async_context(aclosing(session))
            self.engine = engine_of(orchestrator)
            self._stack = stack.pop_all()

    def _close(self) -> None:
        """Stops the orchestrator, which commits its trials, and then the loop's thread."""
        with _lock:
            if self.is_closed:
                return
            if is_running_here(self._loop):
                raise ContractError(NESTED)
            self.is_closed = True
            try:
                closed = asyncio.run_coroutine_threadsafe(self._stack.aclose(), self._loop)
                _closing.add(closed)  # a SIGTERM that comes meanwhile waits for it
                closed.add_done_callback(_closing.discard)
                del _open[self._key]
                closed.result()
            finally:
                self._thread.stop()
                if not _open:
                    sigterm.restore()


def _close_all(frame: FrameType | None) -> None:
    """Commits and closes every engine, after a SIGTERM that came while `frame` was running.

    If that frame is within a step, the step holds its engine's loop, and must be unwound first. This then raises
    `Terminated`, which `SharedEngine.run` catches before it calls this again.
    """
    if any(caller.f_code is SharedLoop.run_here.__code__ for caller, _ in traceback.walk_stack(frame)):
        raise sigterm.Terminated
    for shared in list(_open.values()):
        shared._close()
    concurrent.futures.wait(list(_closing))


async def catch_up(store: Location) -> None:
    """Commits what this process's bridges have played, for a client that is about to read their store."""
    if not _open:
        return
    if shared := _open.get(store_key(store)):
        flushed = asyncio.run_coroutine_threadsafe(shared.engine.recorder.flush(), shared._loop)
        await asyncio.wait([asyncio.wrap_future(flushed)], timeout=_CATCH_UP_SECONDS)


def _forget_all() -> None:
    """Forgets the engines in a forked child, which has none of its parent's threads."""
    global _lock
    for shared in _open.values():
        shared.is_closed = True
    _open.clear()
    _closing.clear()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
