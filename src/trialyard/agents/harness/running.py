"""Runs an agent beside its seat's turns, and queues what it does: its calls of tools, and last its end."""

import asyncio
import concurrent.futures
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import trialyard as ty
from trialyard._util import stopwatch
from trialyard._util.logs import Throttle
from trialyard._util.text import without_surrogates
from trialyard.agents.gateway.mcp_tools import ToolResult

_warn = Throttle(logging.getLogger("trialyard.service"), logging.WARNING)

_MOST_WAITING = 256  # calls of tools
_SECONDS_TO_REFUSE = 0.05  # an agent that catches the refusal and calls again would otherwise never leave its loop
_SECONDS_TO_CLEAN_UP = 3.0
_OVER = "the game is over, so no tool can be called"


@dataclass
class ToolUse:
    """A call of a tool, which waits for its result."""

    name: str
    arguments: dict[str, Any]
    result: concurrent.futures.Future[ToolResult] = field(default_factory=concurrent.futures.Future)


@dataclass
class Returned:
    """The end of an agent's run: its answer, or the exception that it raised."""

    answer: str = ""
    error: BaseException | None = None


class RunningAgent:
    """An agent that runs in a task on its actor's loop. Its tools may be called from any loop."""

    def __init__(self, definitions: Sequence[dict[str, Any]]) -> None:
        self.definitions = definitions
        self._loop = asyncio.get_running_loop()
        self._waiting = deque[ToolUse]()
        self._returned: Returned | None = None
        self._has_news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._watches: list[stopwatch.Stopwatch] = []  # the seat's, which time the agent's task as they would `act`
        self.is_over = False
        """Whether its game is over, so that its tools refuse."""

    def start(self, run: Callable[[], Awaitable[object]]) -> None:
        self._watches[:] = stopwatch.running.get()
        self._task = asyncio.create_task(self._run(run))

    async def call(self, name: str, arguments: dict[str, Any]) -> ToolResult:
        """Queues a call of a tool, and returns its result. Raises ContractError once the game is over."""
        if self.is_over:
            await asyncio.sleep(_SECONDS_TO_REFUSE)
            raise ty.ContractError(_OVER)
        use = ToolUse(name, arguments)
        self._loop.call_soon_threadsafe(self._add, use)
        return await asyncio.wrap_future(use.result)

    async def next(self) -> ToolUse | Returned:
        """Waits for the next thing that the agent does, and returns it. A call stays next until it is `taken`."""
        self._watches[:] = stopwatch.running.get()  # there is none yet while the agent is being restored
        while True:
            while self._waiting and self._waiting[0].result.cancelled():
                self._waiting.popleft()
            if self._waiting:
                return self._waiting[0]
            if self._returned:
                return self._returned
            self._has_news.clear()
            await self._has_news.wait()

    def take(self, use: ToolUse) -> bool:
        """Takes the next call out of the queue. Returns False if its caller no longer wants it."""
        self._waiting.popleft()
        return use.result.set_running_or_notify_cancel()

    def answer_all(self, result: ToolResult) -> None:
        """Gives each call that waits this result, in place of playing it."""
        for use in list(self._waiting):
            if self.take(use):
                use.result.set_result(result)

    async def stop(self, seconds: float) -> None:
        """Refuses the calls that wait, gives the agent so many seconds to end by itself, and then cancels it."""
        self.is_over = True
        while self._waiting:
            self._refuse(self._waiting.popleft())
        task = self._task
        self._task = None
        if task is None:
            return
        try:
            if seconds:
                await asyncio.wait([task], timeout=seconds)
        finally:
            task.cancel()
        await asyncio.wait([task], timeout=_SECONDS_TO_CLEAN_UP)
        if not task.done():
            _warn("An agent has not ended when it was cancelled, and is left running: let CancelledError through")

    def _add(self, use: ToolUse) -> None:
        if self.is_over:
            self._refuse(use)
        elif len(self._waiting) < _MOST_WAITING:
            self._waiting.append(use)
            self._has_news.set()
        elif use.result.set_running_or_notify_cancel():
            use.result.set_result(ToolResult(f"Error: only {_MOST_WAITING} calls may wait at a time", is_error=True))

    @staticmethod
    def _refuse(use: ToolUse) -> None:
        if use.result.set_running_or_notify_cancel():
            use.result.set_exception(ty.ContractError(_OVER))

    async def _run(self, run: Callable[[], Awaitable[object]]) -> None:
        try:
            answer = await stopwatch.timed(run(), self._watches)
            if not isinstance(answer, str | None):
                raise ty.ContractError(f"run must return a str or None, not {type(answer).__name__}")
            returned = Returned(without_surrogates(answer or ""))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # even sys.exit() ends only this agent
            returned = Returned(error=error)
        # It is queued as calls are, so that it comes after any that the agent has made and not awaited.
        self._loop.call_soon(self._note_end, returned)

    def _note_end(self, returned: Returned) -> None:
        if not self.is_over:
            self._returned = returned
            self._has_news.set()
