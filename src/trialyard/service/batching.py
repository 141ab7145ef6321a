"""Gathers the waiting turns of all trials for one `BatchActor`."""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Iterable
from typing import Any

from trialyard._util.stopwatch import timed
from trialyard.core.deadlines import LONGEST_PAUSE
from trialyard.errors import ContractError
from trialyard.service.actor import BatchActor, Turn, Unavailable
from trialyard.service.actor_instance import ActorInstance
from trialyard.service.executor import CANCELLED_BY_OTHERS, Executor, is_cancellation

Waiting = list[tuple[ActorInstance, Turn]]
_PAUSE_AFTER = 0.02  # seconds. Pausing a clock costs two frames a turn, so groups that wait less do without it.


class Batcher:
    """Calls one `BatchActor` with the turns that are waiting, in a group for each version of weights.

    One call runs at a time. The clocks of the turns that wait behind it are paused, so that no seat is charged for
    another's batch.
    """

    def __init__(self, actor: BatchActor, name: str, executor: Executor) -> None:
        self.description = f"a batch of '{name}'"
        self._actor = actor
        self._executor = executor
        self._waiting: dict[ActorInstance, Turn] = {}
        self._queued: Waiting = []  # the turns whose clocks were paused behind `_task`
        self._acting: Waiting = []  # the turns of the latest call
        self._task: Any = None  # awaits an `async def act`

    def slots_in(self, host: object) -> list[int]:
        return [instance.slot for instance, _ in self._acting if instance.host is host]

    def add(self, instance: ActorInstance, turn: Turn) -> None:
        """Queues a seat's turn for the next call, in place of any earlier turn of that seat."""
        if not self._waiting:
            self._executor.soon(self.flush)
        self._waiting[instance] = turn
        if self._task is not None:
            self._queued.append((instance, turn))
            instance.wait(turn.tick, LONGEST_PAUSE)  # pauses its clock while an earlier batch runs

    def flush(self) -> None:
        """Acts on the waiting turns, unless an `async def act` is still busy with turns that can be answered."""
        if self._task is not None:
            if any(instance.is_open(turn) for instance, turn in self._acting):
                return
            self._task.cancel()  # its answer may never come, and it is not waited for even if it ignores this
        self._task = None
        queued = self._queued
        self._queued = []
        _set_clocks([queued], 0)
        by_weights: dict[object, Waiting] = {}
        for waiting in self._waiting.items():
            instance, turn = waiting
            if instance.is_open(turn):
                by_weights.setdefault(turn.seat.weights, []).append(waiting)
        self._waiting = {}
        self._acting = []
        began = time.monotonic()
        are_paused = False
        later = deque(by_weights.values())
        while later and self._task is None:
            group = later.popleft()
            if are_paused:
                _set_clocks([group], 0)
            self._act(group)
            if later and not (are_paused or self._task):
                waited = time.monotonic() - began
                if waited > _PAUSE_AFTER:
                    _set_clocks(later, LONGEST_PAUSE, since=waited)
                    are_paused = True
        for group in later:  # left over behind an `async def act`
            for instance, turn in group:
                self.add(instance, turn)

    def _act(self, acting: Waiting) -> None:
        """Calls `act` with one group of turns. The call's whole time counts for each of their seats."""
        self._acting = acting
        self._executor.running = self
        watches = [instance.stopwatch for instance, _ in acting if instance.stopwatch]
        try:
            for watch in watches:
                watch.start()
            answers = self._actor.act([turn for _, turn in acting])
            for watch in watches:
                watch.stop()
            if inspect.isawaitable(answers):
                self._task = self._executor.spawn(self._finish(timed(answers, watches), acting), self)
            else:
                _deliver(answers, acting)
        except BaseException as error:
            _fail(error, acting)
        self._executor.running = None

    def on_task_done(self, task: asyncio.Task[None]) -> None:
        if task is self._task:
            if task.cancelled():
                _fail(Unavailable(CANCELLED_BY_OTHERS), self._acting)
            self._task = None
            self.flush()

    async def _finish(self, answers: Awaitable[Any], acting: Waiting) -> None:
        try:
            _deliver(await answers, acting)
        except BaseException as error:
            if is_cancellation(error):
                raise
            _fail(error, acting)


def _set_clocks(groups: Iterable[Waiting], seconds: float, since: float = 0) -> None:
    """Pauses the turns' clocks for up to `seconds`, or with 0 starts them again.

    The frames are sent at once, since a plain `def` is about to keep the executor busy.
    """
    hosts = {}
    for group in groups:
        for instance, turn in group:
            instance.wait(turn.tick, seconds, since=since)
            hosts[id(instance.host)] = instance.host
    for host in hosts.values():
        host.flush()


def _deliver(answers: Any, acting: Waiting) -> None:
    """Sends each turn's answer. A bad answer fails only its own seat."""
    answers = list(answers) if hasattr(answers, "__iter__") else None
    if answers is None or len(answers) != len(acting):
        count = "no list" if answers is None else len(answers)
        raise ContractError(f"act must return one answer for each of its {len(acting)} turns, and gave {count}")
    for (instance, turn), answer in zip(acting, answers, strict=True):
        try:
            instance.answer(turn, answer)
        except Exception as error:
            instance.fail(error)


def _fail(error: BaseException, acting: Waiting) -> None:
    """Fails the seats of those turns that can still be answered."""
    for instance, turn in acting:
        if instance.is_open(turn):
            instance.fail(error)
