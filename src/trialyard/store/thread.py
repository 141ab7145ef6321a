"""Runs a store's blocking calls on a thread, off the event loop."""

import asyncio
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class StoreThread:
    """A thread that runs blocking calls one at a time, in order.

    Unlike a ThreadPoolExecutor, it still takes work from atexit handlers, which commit the last trials.
    """

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()  # each entry has a caller waiting for it
        threading.Thread(target=self._run, name=name, daemon=True).start()

    async def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a function on the thread, and returns its result or raises its error."""
        future: Future[Result] = Future()
        self._calls.put((future, function, arguments))
        return await asyncio.wrap_future(future)

    def stop(self) -> None:
        """Tells the thread to end after the calls that are queued. It does not wait for that."""
        self._calls.put(None)

    def _run(self) -> None:
        for future, function, arguments in iter(self._calls.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*arguments))
                except Exception as error:
                    future.set_exception(error)
