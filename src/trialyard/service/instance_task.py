"""The one task in which all of an instance's awaits run.

An async context that is opened in one method may then be closed in another, which anyio's cancel scopes demand.
"""

import asyncio
from collections.abc import Awaitable, Callable

from trialyard.service.executor import Executor, RunningCode

# How long a task stays after other code has cancelled it. The cause may be its loop's shutdown, so it must end soon,
# or a cancel scope that only `close` can leave, so it must not end at once.
_SECONDS_AFTER_CANCEL = 0.5


class InstanceTask:
    """Does one job at a time in one task. After each job, it tells `on_done` whether other code cancelled the job."""

    def __init__(self, executor: Executor, owner: RunningCode, on_done: Callable[[bool], None]) -> None:
        self.task: asyncio.Task[None] | None = None
        self._executor = executor
        self._owner = owner
        self._on_done = on_done
        self._job: Callable[[], Awaitable[None]] | None = None
        self._idle: asyncio.Future[None] | None = None
        self._interrupts = 0  # the cancellations that `interrupt` has caused, as opposed to other code
        self._is_leaving = False

    def start(self, job: Callable[[], Awaitable[None]]) -> None:
        """Begins a job, and spawns the task if there is none. The job before it must be done."""
        self._job = job
        if self.task is None:
            self.task = self._executor.spawn(self._run(), self._owner)
        self._wake()

    def interrupt(self) -> None:
        """Cancels the present job, and keeps the task for the next."""
        self._executor.loop.call_soon(self._cancel, self._job)  # by then it has begun, and will clean up

    def leave(self) -> None:
        """Lets the task end when it next has nothing to do."""
        self._is_leaving = True
        self._wake()

    def on_task_done(self) -> None:
        """Forgets the task that has ended, and spawns another if a job is waiting."""
        self.task = None
        self._is_leaving = False
        if self._job:  # the job came as the task was ending, or the task was cancelled before it began
            self.start(self._job)

    def _wake(self) -> None:
        if self._idle and not self._idle.done():
            self._idle.set_result(None)

    def _cancel(self, job: object) -> None:
        is_still_running = job is not None and job is self._job
        if self.task and is_still_running and self.task.cancel():
            self._interrupts += 1

    async def _run(self) -> None:
        loop = self._executor.loop
        task = self.task
        timer = None
        assert task
        while self._job or not self._is_leaving:
            job = self._job
            is_cancelled = False
            try:
                if job:
                    await job()
                else:
                    self._idle = loop.create_future()
                    await self._idle
            except asyncio.CancelledError:
                is_cancelled = not self._interrupts
            if is_cancelled and timer is None:
                timer = loop.call_later(_SECONDS_AFTER_CANCEL, self.leave)
            # The task goes on, so asyncio must forget that it was cancelled.
            for _ in range(1 if is_cancelled else self._interrupts):
                task.uncancel()
            self._interrupts = 0
            if job:
                self._job = None
                self._on_done(is_cancelled)
        if timer:
            timer.cancel()
