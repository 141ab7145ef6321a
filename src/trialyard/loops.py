"""The event loops of Trialyard's own processes and threads."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")

_YOUNG_OBJECTS = 20_000  # Python's 700 is less than one batch, so each would be searched for cycles several times
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_until_stopped(loop: asyncio.AbstractEventLoop) -> None:
    """The body of a thread that has an event loop."""
    asyncio.set_event_loop(loop)
    loop.run_forever()
    if leftovers := asyncio.all_tasks(loop):
        for task in leftovers:
            task.cancel()
        loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
    loop.run_until_complete(loop.shutdown_asyncgens())
    loop.close()


def run_server(main: Coroutine[Any, Any, Result]) -> Result:
    """Like asyncio.run, for a process whose job this is."""
    young, *older = before = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main)
    finally:
        gc.set_threshold(*before)


def tune_own_process() -> None:
    """Only for a process that runs no users' code, since its threads and children would inherit these settings."""
    _set_malloc_thresholds()
    _use_sched_batch()


def _set_malloc_thresholds() -> None:
    """glibc hands each large batch's memory back, and faulting it in again costs more than handling the batch."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_MMAP_THRESHOLD, 2**24)
        mallopt(_TRIM_THRESHOLD, 2**26)


def _use_sched_batch() -> None:
    """Linux lets a woken thread push its waker off the core, which holds up the very batch that it was woken for."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a sandbox may forbid it, at the cost of a few percent
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
