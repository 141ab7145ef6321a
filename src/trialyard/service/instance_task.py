"""The one task in which all of an instance's awaits run.

An async context that is opened in one method may then be closed in another, which anyio's cancel scopes demand.
"""

import asyncio
from collections.abc import Awaitable, Callable

from trialyard.service.executor import Executor, RunningCode

# A cancellation may be its loop's shutdown, or a cancel scope that only `close` can leave.
_SECONDS_AFTER_CANCEL = 0.5


class InstanceTask:
    """Does one job at a time, and tells `on_done` whether other code cancelled it."""

    def __init__(self, executor: Executor, owner: RunningCode, on_done: Callable[[bool], None]) -> None:
        self.task: asyncio.Task[None] | None = None
        self._executor, self._owner, self._on_done = executor, owner, on_done
        self._job: Callable[[], Awaitable[None]] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._interrupts, self._is_leaving = 0, False

    def start(self, job: Callable[[], Awaitable[None]]) -> None:
        self._job = job
        if self.task is None:
            self.task = self._executor.spawn(self._run(), self._owner)
        self._wake()

    def interrupt(self) -> None:
        self._executor.loop.call_soon(self._cancel, self._job)  # by then it has begun, and will clean up

    def leave(self) -> None:
        """The task ends when it next has nothing to do."""
        self._is_leaving = True
        self._wake()

    def on_task_done(self) -> None:
        self.task, self._is_leaving = None, False
        if self._job:  # it came as the task was ending, or the task was cancelled before it began
            self.start(self._job)

    def _wake(self) -> None:
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    def _cancel(self, job: object) -> None:
        if self.task and job is self._job is not None:
            self._interrupts += self.task.cancel()

    async def _run(self) -> None:
        loop, task, timer = self._executor.loop, self.task, None
        assert task
        while (job := self._job) or not self._is_leaving:
            is_cancelled = False
            try:
                if job:
                    await job()
                else:
                    self._idle = loop.create_future()
                    await self._idle
            except asyncio.CancelledError:
                is_cancelled = not self._interrupts
            if is_cancelled:
                timer = timer or loop.call_later(_SECONDS_AFTER_CANCEL, self.leave)
            for _ in range(self._interrupts + is_cancelled):
                task.uncancel()
            self._interrupts = 0
            if job:
                self._job = None
                self._on_done(is_cancelled)
        if timer:
            timer.cancel()
