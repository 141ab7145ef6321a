"""An inline orchestrator whose steps run on the thread of the training loop that asks for them."""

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
from trialyard.store.location import TEMPORARY, Location, store_path

Result = TypeVar("Result")

_CATCH_UP_SECONDS = 2.0  # the game that holds the loop may be the very code that is waiting

_lock = threading.RLock()
_open: dict[str, "SharedEngine"] = {}
_closing: set[concurrent.futures.Future[None]] = set()


def store_key(store: Location) -> str:
    path = store_path(store)
    return TEMPORARY if str(path) == TEMPORARY else str(path.resolve())


class SharedEngine:
    """There is one for each store, since hundreds of bridges in a process should not each run an orchestrator."""

    def __init__(self, key: str) -> None:
        self.is_closed = False
        self._key, self._users, self._loop = key, 0, SharedLoop()
        self._thread = LoopThread("trialyard-inline", self._loop)
        try:
            self.wait_for(self._open())
        except BaseException:
            self._thread.stop()
            raise

    @classmethod
    def take(cls, key: str) -> "SharedEngine":
        with _lock:
            shared = _open.get(key) or _open.setdefault(key, cls(key))
            shared._users += 1
            sigterm.on_sigterm(_close_all)
            return shared

    def give_back(self) -> None:
        with _lock:
            self._users -= 1
            if self._users:
                self.flush()
            else:
                self._close()

    def run(self, call: Callable[..., object], *arguments: Any) -> None:
        """Calls it on this thread, and plays on until the trials wait for something."""
        if self.is_closed:
            raise UnreachableError("the episode was interrupted, by Ctrl-C or a fork: call reset")
        try:
            self._loop.run_here(call, *arguments)
        except KeyboardInterrupt as interrupt:
            self._close()  # it may have struck in the middle of any change, so no trial can go on
            if isinstance(interrupt, sigterm.Terminated):
                _close_all(inspect.currentframe())
                sigterm.die()
            raise

    def wait_for(self, work: Coroutine[Any, Any, Result]) -> Result:
        if is_running_here(self._loop):
            work.close()
            raise ContractError(NESTED)
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def flush(self) -> None:
        if not self.is_closed:
            self.wait_for(self.engine.recorder.flush())

    async def _open(self) -> None:
        orchestrator = Orchestrator(port=None, store=self._key)
        async with AsyncExitStack() as stack:
            parts = await stack.enter_async_context(embedded_parts(orchestrator, inline=True))
            self.session = await stack.enter_async_context(
                aclosing(ClientSession(*parts, Destination(store_of(orchestrator))))
            )
            self.engine, self._stack = engine_of(orchestrator), stack.pop_all()

    def _close(self) -> None:
        with _lock:
            if not self.is_closed:
                if is_running_here(self._loop):
                    raise ContractError(NESTED)
                self.is_closed = True
                try:
                    _closing.add(closed := asyncio.run_coroutine_threadsafe(self._stack.aclose(), self._loop))
                    closed.add_done_callback(_closing.discard)
                    del _open[self._key]
                    closed.result()
                finally:
                    self._thread.stop()
                    if not _open:
                        sigterm.restore()


def _close_all(frame: FrameType | None) -> None:
    """Commits and closes every engine. A step that is under way in this frame holds its loop, and is unwound first."""
    if any(one.f_code is SharedLoop.run_here.__code__ for one, _ in traceback.walk_stack(frame)):
        raise sigterm.Terminated
    for shared in list(_open.values()):
        shared._close()
    concurrent.futures.wait(list(_closing))


async def catch_up(store: Location) -> None:
    """Commits what this process's bridges have played, for a client that is about to read their store."""
    if _open and (shared := _open.get(store_key(store))):
        flushed = asyncio.run_coroutine_threadsafe(shared.engine.recorder.flush(), shared._loop)
        await asyncio.wait([asyncio.wrap_future(flushed)], timeout=_CATCH_UP_SECONDS)


def _forget_all() -> None:
    """A forked worker has none of its parent's threads."""
    global _lock
    for shared in _open.values():
        shared.is_closed = True
    _open.clear()
    _closing.clear()
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_all)
