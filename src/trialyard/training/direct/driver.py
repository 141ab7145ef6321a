"""Decides which thread runs the code of a bridge's trials. That is the caller's, with two exceptions.

Some things happen between the caller's steps: `max_inactivity` passes, an actor sends from a thread of its own, or the
others play on without the bridge's seats. The first of these starts a helper thread, which takes turns with the caller.

Code that looks plain may still return an awaitable, or use the running loop. So it runs with a `DormantLoop`. If that
wakes, it gets a thread, which from then on runs all of the bridge's code, as an inline client's would.
"""

import asyncio
import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar

from trialyard._util.dormant_loop import DormantLoop
from trialyard._util.loops import LoopThread, is_running_here
from trialyard.errors import ContractError, Error, InputError
from trialyard.orchestrator.clock import Clock
from trialyard.orchestrator.engine import SWEEP_INTERVAL
from trialyard.service.executor import Executor

log = logging.getLogger("trialyard.training")
Result = TypeVar("Result")

_PAUSE_SECONDS = 0.001  # after each of the helper's turns, so that the caller can take the lock


class Driven(Protocol):
    """The trials that a driver drives. Its methods are called within a turn."""

    def play(self) -> None:
        """Delivers events until there are none."""

    def sweep(self) -> None:
        """Does what is due between the caller's steps."""

    def interrupt(self, cause: BaseException) -> None:
        """Ends every trial, after an exception that may have come in the middle of any change."""


class Driver(Executor):
    """The executor of one bridge. It works in turns, one at a time: a call, and then all that the call leads to."""

    loop: DormantLoop

    def __init__(self) -> None:
        super().__init__(DormantLoop(self.wake))
        self.trials: Driven | None = None
        self.is_in_turn = False
        self.now = 0.0
        """The time of the present turn. It stands still within one, so that no seat is charged for another's code."""
        self._clock = Clock(lambda: self.is_in_turn, time.monotonic)
        self._clock.sweep_interval = math.inf  # without the helper, a long gap between two readings is no stall
        self._posted = deque[tuple[Callable[..., object], tuple[Any, ...]]]()
        self._lock = threading.RLock()
        self._holder = 0  # the thread of the latest turn
        self._loop_thread: LoopThread | None = None
        self._helper_token = threading.Lock()  # taken for good by whoever starts the helper
        self._woken = threading.Event()
        self._is_closed = False

    @property
    def is_callers_own(self) -> bool:
        """Whether the caller is code that this driver runs, or a signal's handler that has interrupted such code."""
        return is_running_here(self.loop) or (self.is_in_turn and self._holder == threading.get_ident())

    def run(self, call: Callable[..., Result], *arguments: Any) -> Result:
        """Takes a turn with this call, and returns its result once the trials have to wait."""
        with self._lock:
            if self._loop_thread is None and not self.is_in_turn:
                return self._take_turn(call, arguments)
        if self.is_callers_own:
            raise ContractError("a bridge's own game or actors cannot step or reset that bridge")

        async def take_turn() -> Result:
            return self._take_turn(call, arguments)

        return self.wait_for(take_turn())

    def wait_for(self, work: Awaitable[Result], seconds: float | None = None) -> Result:
        """Awaits something on the loop, which wakes if need be. Raises TimeoutError after so many seconds."""

        async def wait() -> Result:
            return await work

        return asyncio.run_coroutine_threadsafe(wait(), self.loop).result(seconds)

    def soon(self, call: Callable[[], object]) -> None:
        if self.is_in_turn:
            self._posted.append((call, ()))
        else:
            self.post(call)

    def post(self, call: Callable[..., object], *arguments: Any) -> None:
        if self._is_closed:
            return
        self._posted.append((call, arguments))
        if self._loop_thread is None:
            self.wake()
        else:
            with contextlib.suppress(RuntimeError):  # the loop has just closed
                self.loop.call_soon_threadsafe(self._unattended, self._take_turn, self._play, ())

    def wake(self) -> None:
        """Asks the helper to take a turn soon, and at short intervals from then on. Any thread may call this."""
        self._woken.set()
        if self._helper_token.acquire(blocking=False):
            self._clock.sweep_interval = SWEEP_INTERVAL
            threading.Thread(target=self._help, name="trialyard-bridge", daemon=True).start()

    def close(self) -> None:
        """Lets the driver's threads end, if it has any."""
        with self._lock:
            self._is_closed = True
            self._woken.set()
            self.trials = None
            if self._loop_thread:
                self._loop_thread.stop()

    def _take_turn(self, call: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
        outer = asyncio._get_running_loop()  # asyncio exports this and its setter for those who write a loop
        try:
            self.now = self._clock.now()
            self._holder = threading.get_ident()
            self.is_in_turn = True
            asyncio._set_running_loop(self.loop)
            if self._posted:  # an answer that has come must not be found late by this call
                self._play()
            result = call(*arguments)
            self._play()
            return result
        except BaseException as error:
            if self.trials and not isinstance(error, InputError | ContractError):  # these only refuse the call
                self.trials.interrupt(error)
            raise
        finally:
            try:
                asyncio._set_running_loop(outer)
                self._clock.now()
            finally:  # Ctrl-C can come here too
                self.is_in_turn = False
            if self.loop.is_awake and not (self._loop_thread or self._is_closed):
                self._loop_thread = LoopThread("trialyard-bridge-loop", self.loop)

    def _play(self) -> None:
        """Delivers all events, and only then makes the posted calls, so that a `BatchActor` gets every waiting turn."""
        posted = self._posted
        while self.trials:
            self.trials.play()
            if not posted:
                return
            for _ in range(len(posted)):
                call, arguments = posted.popleft()
                call(*arguments)

    def _help(self) -> None:
        while not self._is_closed:
            self._woken.clear()
            self._unattended(self.run, self._sweep)
            time.sleep(_PAUSE_SECONDS)
            self._woken.wait(SWEEP_INTERVAL)

    def _sweep(self) -> None:
        if self.trials:
            self.trials.sweep()

    def _unattended(self, take_turn: Callable[..., object], *arguments: Any) -> None:
        """Takes a turn for which no caller waits. An error has failed the episodes, which raise it in the trainer."""
        try:
            take_turn(*arguments)
        except Exception as error:
            if not (isinstance(error, Error) or self._is_closed):
                log.exception("A bridge's trials met an internal error")
