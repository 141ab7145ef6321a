"""Where users' code runs: on a thread of its own, or inline, on the orchestrator's."""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

from trialyard.loops import new_loop, run_until_stopped

log = logging.getLogger("trialyard.service")
Result = TypeVar("Result")

_WATCH_INTERVAL = 0.025
_WARN_AFTER = 1.0


class RunningCode(Protocol):
    """Something whose code can keep the worker busy."""

    @property
    def description(self) -> str: ...

    def slots_in(self, host: object) -> list[int]: ...


class Worker:
    """Runs code on the loop that talks. Nothing is handed between threads, and nothing can interrupt a hang."""

    is_inline = True

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self.running: RunningCode | None = None
        self.stalled_for = 0.0
        self._thread = threading.current_thread()
        self._tasks: dict[asyncio.Task[Any], RunningCode] = {}
        self._on_stall: list[Callable[[RunningCode | None, str], None]] = []

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        """From any thread."""
        self.loop.call_soon_threadsafe(call, *arguments)

    def hand_over(self, call: Callable[..., object], *arguments: Any) -> None:
        """From the loop that talks."""
        call(*arguments)

    async def call(self, function: Callable[[], Result]) -> Result:
        async def run() -> Result:
            return function()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self.loop))

    def spawn(self, work: Any, owner: RunningCode) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self._tasks[task] = owner
        task.add_done_callback(self._tasks.pop)
        return task

    @contextlib.contextmanager
    def reporting_stalls(self, report: Callable[[RunningCode | None, str], None]) -> Iterator[None]:
        self._on_stall.append(report)
        try:
            yield
        finally:
            self._on_stall.remove(report)

    async def stop(self) -> None:
        return None


class ThreadWorker(Worker):
    """Its service can still answer health checks, and say who is stalling it, while a plain `def` hangs."""

    is_inline = False

    def __init__(self) -> None:
        super().__init__()
        self.loop = new_loop()
        self._answered = True
        self._thread = threading.Thread(
            target=run_until_stopped, args=[self.loop], name="trialyard-worker", daemon=True
        )
        self._thread.start()
        self._watch_task = asyncio.create_task(self._watch())

    def hand_over(self, call: Callable[..., object], *arguments: Any) -> None:
        self.post(call, *arguments)

    async def stop(self) -> None:
        """A thread that hangs is left behind; it does not keep the process alive."""
        self._watch_task.cancel()
        await asyncio.gather(self._watch_task, return_exceptions=True)
        self.post(self.loop.stop)

    def _answer(self) -> None:
        self._answered = True

    async def _watch(self) -> None:
        reported: tuple[RunningCode | None, str] = (None, "")
        since, warned = 0.0, False
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            now = time.monotonic()
            state: tuple[RunningCode | None, str] = (None, "")
            if self._answered:
                self._answered = False
                self.post(self._answer)
            else:
                task = asyncio.current_task(self.loop)
                culprit = self.running or (self._tasks.get(task) if task else None)
                state = (culprit, culprit.description if culprit else "code that belongs to no one seat")
            if state != reported:
                reported, since, warned = state, now, False
                for report in self._on_stall:
                    report(*state)
            self.stalled_for = now - since if state[1] else 0.0
            if state[0] and self.stalled_for > _WARN_AFTER and not warned:
                warned = True
                log.warning(
                    "This service is stalled by %s. Make code that blocks `async def`, or mark it @ty.threaded",
                    state[1],
                )
