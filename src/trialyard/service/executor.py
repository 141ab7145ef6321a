"""The thread that runs users' code: a thread of its own or, inline, the orchestrator's."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, TypeVar

from trialyard._util.loops import LoopThread, Supervised, is_running_here
from trialyard.wire.channel import Channel

log = logging.getLogger("trialyard.service")
Result = TypeVar("Result")

_WATCH_INTERVAL = 0.025
_WARN_AFTER = 1.0
CANCELLED_BY_OTHERS = "other code in its service cancelled its task"


class RunningCode(Protocol):
    """An owner of code that can keep the executor busy: an instance, or a `BatchActor`'s batcher."""

    @property
    def description(self) -> str:
        """The words by which logs and stall reports name the owner."""

    def slots_in(self, host: object) -> list[int]:
        """Returns the slots on one stream whose code the owner is running."""

    def on_task_done(self, task: asyncio.Task[None]) -> None:
        """Receives word that a task which the executor spawned for the owner has ended."""


def is_cancellation(error: BaseException) -> bool:
    """Returns whether an error is the cancellation of the present task.

    A CancelledError that only escapes from the user's code is that code's failure.
    """
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


StallReport = Callable[[RunningCode | None, str], None]
"""Is told whose code stalls the executor, if that is known, and what is running. An empty text ends the stall."""
_NO_STALL: tuple[RunningCode | None, str] = (None, "")


class Executor:
    """Runs code inline, on the I/O thread. Nothing is handed between threads, and nothing can interrupt a hang."""

    is_inline = True

    def __init__(self, loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.loop = loop or asyncio.get_running_loop()
        self.running: RunningCode | None = None
        """The owner of the code that is being called right now, not counting what its tasks await."""
        self.stalled_for = 0.0
        self._tasks: dict[asyncio.Task[Any], RunningCode] = {}
        self._channels: dict[Channel, StallReport] = {}
        self._on_other_threads: list[str] = []  # a description of each open `may_stall`

    @property
    def is_current(self) -> bool:
        """Whether the caller is running on this executor."""
        return is_running_here(self.loop)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """Schedules a call on the executor, from any thread."""
        self.loop.call_soon_threadsafe(call, *arguments)

    def soon(self, call: Callable[[], object]) -> None:
        """Schedules a call for when the present events have been handled. Call it on the executor."""
        self.loop.call_soon(call)

    async def call(self, function: Callable[[], Result]) -> Result:
        """Calls a function on the executor, from any event loop, and returns its result."""

        async def run() -> Result:
            return function()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self.loop))

    def spawn(self, work: Any, owner: RunningCode) -> asyncio.Task[None]:
        """Runs a coroutine in a task that belongs to `owner`, which is told when the task ends."""
        task = self.loop.create_task(work)
        self._tasks[task] = owner
        task.add_done_callback(lambda _: self._tasks.pop(task).on_task_done(task))
        return task

    @contextlib.asynccontextmanager
    async def may_stall(self, description: str, *, report_first: bool) -> AsyncIterator[None]:
        """Counts a block as a stall, for code on another thread that may hold the GIL.

        Nothing can be reported while the GIL is held, so `report_first` waits until the report has gone out.
        """
        self._on_other_threads.append(description)
        try:
            if report_first:
                await asyncio.sleep(3 * _WATCH_INTERVAL)
            yield
        finally:
            self._on_other_threads.remove(description)

    @contextlib.contextmanager
    def serving(self, channel: Channel, report_stall: StallReport) -> Iterator[None]:
        """Reports the executor's stalls to one stream, for as long as the block lasts."""
        self._channels[channel] = report_stall
        try:
            yield
        finally:
            del self._channels[channel]

    async def stop(self) -> None:
        return None


class ThreadExecutor(Executor):
    """Runs code on a thread of its own, and watches it from the I/O thread.

    Its service can therefore still answer health checks, and say who is stalling it, while a plain `def` hangs.
    """

    is_inline = False

    def __init__(self) -> None:
        super().__init__()
        self._thread = LoopThread("trialyard-executor")
        self.loop = self._thread.loop
        self.loop.set_task_factory(self._make_task)
        self._owners = weakref.WeakKeyDictionary[asyncio.Future[Any], RunningCode]()  # of the tasks that users start
        self._answered = True
        self._watching = Supervised(self._watch)

    async def stop(self) -> None:
        """Stops the thread. If it hangs, it is left behind, and does not keep the process alive."""
        await self._watching.cancel()
        self._thread.stop()

    def _make_task(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Future[Any]:
        """Makes a task that belongs to whoever starts it, so that an actor cannot block in one unblamed."""
        task: asyncio.Task[Any] = asyncio.Task(work, loop=loop, **options)
        if owner := self._culprit():
            self._owners[task] = owner
        return task

    def _culprit(self) -> RunningCode | None:
        """Returns the owner of the code that the executor is running now, if it has one."""
        task = asyncio.current_task(self.loop)
        if running := self.running:
            return running
        if task is None:
            return None
        return self._tasks.get(task) or self._owners.get(task)

    def _answer(self) -> None:
        self._answered = True

    async def _watch(self) -> None:
        """Pings the executor at each interval, and reports a stall for as long as the last ping has no answer."""
        reported = _NO_STALL
        since = 0.0
        has_warned = False
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            now = time.monotonic()
            is_free = self._answered
            if is_free:
                culprit = None
                detail = "".join(self._on_other_threads[:1])  # a slice, since the executor may empty the list
                self._answered = False
                self.post(self._answer)
            else:
                culprit = self._culprit()
                detail = culprit.description if culprit else "code that belongs to no one seat"
            if (culprit, detail) != reported:
                reported = (culprit, detail)
                since = now
                has_warned = False
                for report in self._channels.values():
                    report(culprit, detail)
            self.stalled_for = 0.0 if is_free else now - since
            if culprit and self.stalled_for > _WARN_AFTER and not has_warned:
                has_warned = True
                log.warning(
                    "This service is stalled by %s. Make code that blocks `async def`, or mark it @ty.threaded", detail
                )
