"""Gives one seat a key to the gateway, and lets its calls through during its turns."""

import asyncio
import concurrent.futures
import contextlib
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Coroutine
from typing import Any, TypeVar

import trialyard as ty
from trialyard._util.logs import Throttle
from trialyard.agents.gateway.call import Call
from trialyard.agents.gateway.calls import Calls, OpenTurn
from trialyard.agents.gateway.clock import SharedClock
from trialyard.agents.gateway.listener import listener
from trialyard.agents.gateway.mcp_tools import Tools
from trialyard.agents.gateway.options import GatewayOptions
from trialyard.agents.gateway.saved import SavedReplies
from trialyard.errors import describe

Result = TypeVar("Result")

_log_error = Throttle(logging.getLogger("trialyard.llm"), logging.ERROR)
_MOST_CALLS = 256  # of one seat at a time
_ENDED = "this seat's game is over"


class Access:
    """Leads one seat to its provider. Its actor calls `open` at each turn, then `settle` or `miss`, and last `close`.

    The actor's methods may be called from any thread. The others run on the gateway's loop, which owns all the state.
    """

    def __init__(self, seat: ty.Seat, options: GatewayOptions, tools: Tools | None = None) -> None:
        self._seat = seat
        self._listener = listener()
        self._loop = self._listener.loop
        self._calls = Calls(seat, options, self._stop)
        self._turn: OpenTurn | None = None
        self._turn_opens = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self._under_way: set[asyncio.Task[None]] = set()  # the tasks whose calls have been let through
        self.tools = tools
        self.key = f"sk-trialyard-{secrets.token_hex(24)}"
        self.port = self._listener.port
        self.root_url = f"http://127.0.0.1:{self.port}"
        self.base_url = f"{self.root_url}/v1"
        self.mcp_url = f"{self.root_url}/mcp/{self.key}"
        self.stopped: concurrent.futures.Future[Exception] = concurrent.futures.Future()
        """The reason that the seat can make no more calls, such as a spent budget, once there is one."""
        self.stopped.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone
        self._loop.call_soon_threadsafe(self._listener.admit, self.key, self)

    # For the actor

    def open(self, turn: ty.Turn, recorded: str | None = None) -> None:
        """Lets calls through. If the turn is a past one, `recorded` is what `settle` returned for it."""
        opened = OpenTurn(turn, SharedClock(turn), SavedReplies(recorded or ""), is_past=recorded is not None)
        self._loop.call_soon_threadsafe(self._open, opened)

    async def settle(self, *, has_failed: bool) -> str:
        """Holds new calls back, waits for those under way, and returns the turn's replies, packed for a note.

        Raises Unavailable if the provider has failed the seat or a budget is spent, and NotRecordedError in a past turn
        that has gone otherwise. `has_failed` says whether the agent has failed, and has no answer.
        """
        return await self._on_loop(self._settle(has_failed=has_failed))

    def miss(self) -> None:
        """Holds new calls back, since the turn is over and has had no answer. If the game is over too, ends the key."""
        self._loop.call_soon_threadsafe(self._miss)

    @contextlib.asynccontextmanager
    async def also_on(self, listening: socket.socket) -> AsyncIterator[None]:
        """Serves the gateway on a further socket for as long as the block lasts, such as one inside a sandbox."""
        stop = await self._on_loop(self._listener.serve_on(listening))
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(stop)

    def close(self) -> None:
        """Ends the key, and any call that is still under way."""
        self._loop.call_soon_threadsafe(self._close)

    async def _on_loop(self, work: Coroutine[Any, Any, Result]) -> Result:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    # On the gateway's loop

    @property
    def is_over(self) -> bool:
        return self._seat.is_over and self._turn is None  # a judge still has turns after the game

    def take(self, call: Call) -> None:
        """Begins to serve a call."""
        if len(self._tasks) >= _MOST_CALLS:
            call.response.refuse(429, "too_many_calls", f"a seat may have {_MOST_CALLS} calls at a time")
            return
        task = self._loop.create_task(self._serve(call))
        self._tasks.add(task)
        call.on_hang_up = task.cancel

        def forget(_: object) -> None:
            self._tasks.discard(task)
            self._under_way.discard(task)
            call.on_hang_up = None
            call.response.refuse(401, "invalid_api_key", _ENDED)  # only a call that was cancelled has no answer yet

        task.add_done_callback(forget)

    async def _serve(self, call: Call) -> None:
        while self._turn is None or self.stopped.done():
            self._turn_opens.clear()
            await self._turn_opens.wait()
        task = asyncio.current_task()
        assert task
        self._under_way.add(task)
        try:
            await self._calls.serve(call, self._turn)
        except Exception as error:
            _log_error("The gateway failed", error=error, trial=self._seat.trial_id)
            self._stop(ty.Unavailable(f"the gateway failed: {describe(error)}"))
            call.response.refuse(500, "gateway_failed", "it has failed")

    def _open(self, turn: OpenTurn) -> None:
        self._turn = turn
        self._turn_opens.set()

    def _miss(self) -> None:
        if self._turn:
            self._turn.clock.note_provider(is_down=False)
        self._turn = None
        if self.is_over:
            self._close()

    async def _settle(self, *, has_failed: bool) -> str:
        turn = self._turn
        self._turn = None
        if self._under_way:
            await asyncio.wait(self._under_way)
        if turn:
            turn.clock.note_provider(is_down=False)
        if self.stopped.done():
            raise self.stopped.result()
        if outage := self._calls.blame.outage(has_failed=has_failed):
            raise outage
        return turn.replies.pack() if turn else ""

    def _stop(self, reason: Exception) -> None:
        if not self.stopped.done():
            self.stopped.set_result(reason)

    def _close(self) -> None:
        self._listener.dismiss(self.key)
        self._turn = None
        for task in self._tasks:
            task.cancel()
