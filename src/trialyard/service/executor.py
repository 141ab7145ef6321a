"""Where users' code runs: on a thread of its own, or inline, on the orchestrator's."""

import asyncio
import contextlib
import logging
import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Protocol, TypeVar

from trialyard._util.loops import LoopThread, Supervised
from trialyard._util.shared_loop import is_running_here
from trialyard.wire.channel import Channel

log = logging.getLogger("trialyard.service")
Result = TypeVar("Result")

_WATCH_INTERVAL = 0.025
_WARN_AFTER = 1.0
CANCELLED_BY_OTHERS = "other code in its service cancelled its task"


class RunningCode(Protocol):
    """Something whose code can keep the executor busy."""

    @property
    def description(self) -> str: ...

    def slots_in(self, host: object) -> list[int]: ...
    def on_task_done(self, task: asyncio.Task[None]) -> None: ...


def is_cancellation(error: BaseException) -> bool:
    """Of the present task. One that only escapes from the user's code is that code's failure."""
    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and bool(task and task.cancelling())


StallReport = Callable[[RunningCode | None, str], None]


class Executor:
    """Runs code inline, on the I/O thread. Nothing is handed between threads, and nothing can interrupt a hang."""

    is_inline = True

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.running: RunningCode | None = None
        self.stalled_for = 0.0
        self._tasks: dict[asyncio.Task[Any], RunningCode] = {}
        self._channels: dict[Channel, StallReport] = {}
        self._on_other_threads: list[str] = []

    @property
    def is_current(self) -> bool:
        return is_running_here(self.loop)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """From any thread."""
        self.loop.call_soon_threadsafe(call, *arguments)

    async def call(self, function: Callable[[], Result]) -> Result:
        async def run() -> Result:
            return function()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self.loop))

    def spawn(self, work: Any, owner: RunningCode) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks[task] = owner
        task.add_done_callback(lambda _: self._tasks.pop(task).on_task_done(task))
        return task

    @contextlib.asynccontextmanager
    async def may_stall(self, description: str, *, report_first: bool) -> AsyncIterator[None]:
        """For code on another thread that may hold the GIL. Nothing can be reported then, so it counts as a stall."""
        self._on_other_threads.append(description)
        try:
            if report_first:
                await asyncio.sleep(3 * _WATCH_INTERVAL)
            yield
        finally:
            self._on_other_threads.remove(description)

    @contextlib.contextmanager
    def serving(self, channel: Channel, report_stall: StallReport) -> Iterator[None]:
        self._channels[channel] = report_stall
        try:
            yield
        finally:
            del self._channels[channel]

    async def stop(self) -> None:
        return None


class ThreadExecutor(Executor):
    """Its service can still answer health checks, and say who is stalling it, while a plain `def` hangs."""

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
        """A thread that hangs is left behind; it does not keep the process alive."""
        await self._watching.cancel()
        self._thread.stop()

    def _make_task(self, loop: asyncio.AbstractEventLoop, work: Any, **options: Any) -> asyncio.Future[Any]:
        """Makes a task that belongs to whoever starts it, so that an actor cannot block in one unblamed."""
        task: asyncio.Task[Any] = asyncio.Task(work, loop=loop, **options)
        if owner := self._culprit():
            self._owners[task] = owner
        return task

    def _culprit(self) -> RunningCode | None:
        task = asyncio.current_task(self.loop)
        return self.running or (self._tasks.get(task) or self._owners.get(task) if task else None)

    def _answer(self) -> None:
        self._answered = True

    async def _watch(self) -> None:
        reported: tuple[RunningCode | None, str] = (None, "")
        since, warned = 0.0, False
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            now = time.monotonic()
            state: tuple[RunningCode | None, str] = (None, "")
            if is_free := self._answered:
                self._answered, state = False, (None, "".join(self._on_other_threads[:1]))
                self.post(self._answer)
            else:
                culprit = self._culprit()
                state = (culprit, culprit.description if culprit else "code that belongs to no one seat")
            if state != reported:
                reported, since, warned = state, now, False
                for report in self._channels.values():
                    report(*state)
            self.stalled_for = now - since if not is_free else 0.0
            if state[0] and self.stalled_for > _WARN_AFTER and not warned:
                warned = True
                log.warning(
                    "This service is stalled by %s. Make code that blocks `async def`, or mark it @ty.threaded",
                    state[1],
                )
