"""Runs the event loops of Trialyard's own processes and threads, helps their tasks, and tunes a server's process."""

import asyncio
import contextlib
import ctypes
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger("trialyard")
Result = TypeVar("Result")

_RESTART_SECONDS = 0.1
# The number of new objects that starts a garbage collection. Python's 700 is less than one batch has, so each batch
# would be searched for cycles several times.
_YOUNG_OBJECTS = 20_000
# glibc's numbers for two parameters of `mallopt`.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3


def new_loop() -> asyncio.AbstractEventLoop:
    """Returns a new event loop: uvloop's, or on Windows asyncio's own."""
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


def run_server(main: Coroutine[Any, Any, Result]) -> Result:
    """Runs a coroutine as `asyncio.run` does, but on `new_loop` and with fewer garbage collections.

    The collector's setting holds for the whole process, so this is for a process whose only job is that coroutine.
    """
    thresholds = gc.get_threshold()
    young, *older = thresholds
    if young:  # 0 means that the program has turned collection off
        young = max(young, _YOUNG_OBJECTS)
    gc.set_threshold(young, *older)
    try:
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(main)
    finally:
        gc.set_threshold(*thresholds)


def is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    """Returns whether the caller is running on this loop."""
    return asyncio._get_running_loop() is loop


class LoopThread(threading.Thread):
    """A thread that starts at once, and runs an event loop until `stop` is called.

    Users' code on the thread cannot end it, either by sys.exit() or by stopping the loop.
    """

    def __init__(self, name: str, loop: asyncio.AbstractEventLoop | None = None) -> None:
        super().__init__(name=name, daemon=True)
        self.loop = loop or new_loop()
        self._is_stopping = False
        self.start()

    def stop(self) -> None:
        """Asks the thread to cancel its tasks, close its loop and end. Any thread may call this. It does not wait."""

        def stop() -> None:
            self._is_stopping = True
            self.loop.stop()

        self.loop.call_soon_threadsafe(stop)

    def run(self) -> None:
        loop = self.loop
        asyncio.set_event_loop(loop)
        while not self._is_stopping:
            try:
                loop.run_forever()
            except BaseException as error:
                log.error("Code on the thread %s raised %r, which would have ended it", self.name, error)
            else:
                if not self._is_stopping:
                    log.error("Code on the thread %s stopped its event loop, which was started again", self.name)
        if leftovers := asyncio.all_tasks(loop):
            for task in leftovers:
                task.cancel()
            loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


class Supervised:
    """A background task that is logged and started again if it fails, or if anything but `cancel` cancels it."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._work = work
        self._is_cancelled = False
        self.finished = asyncio.Event()
        self._start(None)

    async def cancel(self) -> None:
        """Cancels the task for good, and waits until it has ended."""
        self._is_cancelled = True
        self._task.cancel()
        await self.finished.wait()

    def _start(self, error: BaseException | None) -> None:
        """Starts the work in a new task. `error` is what ended the task before, if there was one."""

        async def run() -> None:
            if error:
                # A loop that is shutting down cancels its tasks too. It ends in this pause, before anything is logged.
                await asyncio.sleep(_RESTART_SECONDS)
                log.error("The task %s ended unexpectedly, and is started again", self._work.__name__, exc_info=error)
            await self._work()

        self._task = asyncio.create_task(run())
        self._task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[None]) -> None:
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        if error is None or self._is_cancelled:
            self.finished.set()
        else:
            self._start(error)


class News:
    """Wakes all the tasks that wait for something to change, each time that it does.

    A task that awaits between looking and waiting takes `next` before it looks, and so misses no change.
    """

    def __init__(self) -> None:
        self.next = asyncio.Event()
        """The event that the next call of `tell` sets."""

    def tell(self) -> None:
        """Wakes the tasks that wait for the present `next`."""
        self.next.set()
        self.next = asyncio.Event()


async def first_of(*futures: asyncio.Future[Any]) -> None:
    """Waits until any of the futures is done. The others are not cancelled."""
    await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


def tune_own_process() -> None:
    """Tunes the memory allocator and the scheduler for handling large batches, on Linux.

    Call it only in a process that runs no users' code, whose threads and children would inherit these settings.
    """
    _set_malloc_thresholds()
    _use_sched_batch()


def _set_malloc_thresholds() -> None:
    """Tells glibc to keep freed memory.

    It would hand each large batch's memory back, and faulting that in again costs more than handling the batch.
    """
    if sys.platform != "linux":
        return
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 2**24)
        mallopt(_TRIM_THRESHOLD, 2**26)


def _use_sched_batch() -> None:
    """Switches to the scheduling policy under which a woken thread waits for its turn.

    Linux otherwise lets that thread push its waker off the core, which holds up the very batch that it was woken for.
    """
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # a sandbox may forbid it, at the cost of a few percent
            if os.sched_getscheduler(0) == os.SCHED_OTHER:
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
