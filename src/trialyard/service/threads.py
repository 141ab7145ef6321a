"""Lets code that blocks run without holding up its service."""

import asyncio
import concurrent.futures
import contextvars
import functools
import threading
import time
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

from trialyard._util import stopwatch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

on_threads: set[object] = set()
"""The tasks that are waiting for a threaded call."""


def threaded(method: Callable[Arguments, Result]) -> Callable[Arguments, Coroutine[Any, Any, Result]]:
    """Makes a method that blocks run on a thread, so that it does not hold up the rest of its service.

    Use it as `@ty.threaded` on a plain `def` of an actor or environment. A thread cannot be cancelled, so the call runs
    on even if its turn is over.

    Each call gets a new thread. In a thread pool, slow seats would queue behind each other, and a hung call would keep
    the process alive.

    Args:
        method: The plain `def` to wrap.

    Returns:
        An `async def` that takes the same arguments, and waits for the thread.
    """

    @functools.wraps(method)
    async def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        future: concurrent.futures.Future[Result] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        watches = stopwatch.running.get()

        def timed() -> Result:
            result = method(*arguments, **keywords)
            for watch in watches:  # the thread is new, so all of its time is this call's
                watch.add_thread(time.thread_time())
            return result

        def run() -> None:
            try:
                future.set_result(timed())
            except StopIteration as error:  # which a future cannot carry
                future.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                future.set_exception(error)

        context = contextvars.copy_context()  # so that a game draws from its own generators on the thread too
        threading.Thread(target=context.run, args=(run,), name=f"trialyard-{method.__name__}", daemon=True).start()
        task = asyncio.current_task()
        on_threads.add(task)
        try:
            return await asyncio.wrap_future(future)
        finally:
            on_threads.discard(task)

    return call
