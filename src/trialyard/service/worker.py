"""The thread that users' code runs on.

It is not the thread that talks, so a service can still answer health checks, and say who is
stalling it, while a plain `def` hangs.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from trialyard.loops import new_loop

if TYPE_CHECKING:
    from trialyard.service.session import Session

log = logging.getLogger("trialyard.service")
Result = TypeVar("Result")

_WATCH_INTERVAL = 0.025
_NOTE_AFTER = 0.05
_WARN_AFTER = 1.0


class Occupant(Protocol):
    """Something whose code can keep the worker busy."""

    @property
    def description(self) -> str: ...

    def slots_in(self, session: object) -> list[int]: ...


class Visit:
    """Work for which the thread that talks stands aside, briefly. That is quicker than waking its loop twice."""

    __slots__ = ("_done", "_is_awaited", "is_open", "lock")

    def __init__(self, *, is_open: bool) -> None:
        self.lock = threading.Lock()
        """While it holds this and the visit is open, the worker may touch what belongs to the other thread."""
        self.is_open = self._is_awaited = is_open
        self._done = threading.Lock()
        self._done.acquire()

    def wait(self, seconds: float) -> bool:
        """Returns whether the worker finished in time."""
        if not self._is_awaited:
            return False
        try:
            self._done.acquire(timeout=seconds)
        finally:
            with self.lock:
                was_open, self.is_open = self.is_open, False
        return not was_open

    def finish(self) -> bool:
        """Returns whether the other thread was still waiting."""
        with self.lock:
            was_open, self.is_open = self.is_open, False
        self._done.release()
        return was_open


class Worker:
    """Several services may share one."""

    def __init__(self) -> None:
        self.sessions: tuple[Session, ...] = ()
        self.services = 0
        self.last_staller: Occupant | None = None
        self.loop = new_loop()
        self.occupant: Occupant | None = None
        self.tasks: dict[asyncio.Task[Any], Occupant] = {}
        self.stalled_for = 0.0
        self._answered = True
        self._thread = threading.Thread(target=self._run, name="trialyard-worker", daemon=True)
        self._thread.start()
        self._watch_task = asyncio.create_task(self._watch())

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        self.loop.call_soon_threadsafe(call, *arguments)

    async def call(self, function: Callable[[], Result]) -> Result:
        async def run() -> Result:
            return function()

        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(run(), self.loop))

    def spawn(self, work: Any, owner: Occupant) -> asyncio.Task[None]:
        task = self.loop.create_task(work)
        self.tasks[task] = owner
        task.add_done_callback(self.tasks.pop)
        return task

    async def stop(self) -> None:
        """Stops with its last service. A thread that hangs is left behind; it does not keep the process alive."""
        self.services -= 1
        if self.services:
            return
        self._watch_task.cancel()
        await asyncio.gather(self._watch_task, return_exceptions=True)
        self.post(self.loop.stop)

    def _run(self) -> None:
        asyncio.set_event_loop(self.loop)
        self.loop.run_forever()
        if leftovers := asyncio.all_tasks(self.loop):
            for task in leftovers:
                task.cancel()
            self.loop.run_until_complete(asyncio.wait(leftovers, timeout=1))
        self.loop.run_until_complete(self.loop.shutdown_asyncgens())
        self.loop.close()

    def _answer(self) -> None:
        self._answered = True

    async def _watch(self) -> None:
        reported: tuple[Occupant | None, str] = (None, "")
        since, warned = 0.0, False
        while True:
            await asyncio.sleep(_WATCH_INTERVAL)
            now = time.monotonic()
            state: tuple[Occupant | None, str] = (None, "")
            if self._answered:
                self._answered = False
                self.post(self._answer)
            else:
                task = asyncio.current_task(self.loop)
                culprit = self.occupant or (self.tasks.get(task) if task else None)
                state = (culprit, culprit.description if culprit else "code that belongs to no one seat")
            if state != reported:
                reported, since, warned = state, now, False
                for session in self.sessions:
                    session.on_io_stall(*state)
            self.stalled_for = now - since if state[1] else 0.0
            if state[0] and self.stalled_for > _NOTE_AFTER:
                self.last_staller = state[0]
            if state[0] and self.stalled_for > _WARN_AFTER and not warned:
                warned = True
                log.warning(
                    "This service is stalled by %s. Make code that blocks `async def`, or mark it @ty.threaded",
                    state[1],
                )
