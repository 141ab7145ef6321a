"""Gathers the waiting turns of all trials for one `BatchActor`."""

import inspect
from collections.abc import Awaitable
from typing import Any

from trialyard.core.faults import LONGEST_WAIT
from trialyard.errors import ContractError
from trialyard.service.actor import BatchActor, Turn
from trialyard.service.actor_instance import ActorInstance
from trialyard.service.worker import Worker

Waiting = list[tuple[ActorInstance, Turn]]


class Batcher:
    def __init__(self, actor: BatchActor, name: str, worker: Worker) -> None:
        self.description = f"a batch of '{name}'"
        self._actor = actor
        self._worker = worker
        self._waiting: dict[ActorInstance, Turn] = {}
        self._queued: Waiting = []
        self._acting: Waiting = []
        self._task: Any = None

    def slots_in(self, host: object) -> list[int]:
        return [instance.slot for instance, _ in self._acting if instance.host is host]

    def add(self, instance: ActorInstance, turn: Turn) -> None:
        if not self._waiting:
            self._worker.loop.call_soon(self.flush)
        self._waiting[instance] = turn
        if self._task is not None:
            self._queued.append((instance, turn))
            instance.wait(turn.tick, LONGEST_WAIT)  # the time is another batch's

    def flush(self) -> None:
        """Acts on what is waiting, unless an `async def act` is still busy with the last batch."""
        if self._task is not None:
            if all(instance.over for instance, _ in self._acting):
                self._task.cancel()  # nobody wants its answer, and it may never come
            return
        self._acting = [(instance, turn) for instance, turn in self._waiting.items() if not instance.over]
        self._waiting.clear()
        while self._queued:
            instance, turn = self._queued.pop()
            instance.wait(turn.tick, 0)
        if not self._acting:
            return
        self._worker.running = self
        try:
            answers = self._actor.act([turn for _, turn in self._acting])
            if inspect.isawaitable(answers):
                self._task = self._worker.spawn(self._finish(answers), self)
                self._task.add_done_callback(self._resume)
            else:
                self._deliver(answers)
        except BaseException as error:
            self._fail(error)
        self._worker.running = None

    async def _finish(self, answers: Awaitable[Any]) -> None:
        try:
            self._deliver(await answers)
        except BaseException as error:
            self._fail(error)

    def _resume(self, _: object) -> None:
        self._task = None
        self.flush()

    def _deliver(self, answers: Any) -> None:
        answers = list(answers) if hasattr(answers, "__iter__") else None
        if answers is None or len(answers) != len(self._acting):
            given = "no list" if answers is None else len(answers)
            raise ContractError(
                f"act must return one answer for each of its {len(self._acting)} turns, and gave {given}"
            )
        for (instance, turn), answer in zip(self._acting, answers, strict=True):
            try:
                instance.answer(turn, answer)
            except Exception as error:
                instance.fail(error)

    def _fail(self, error: BaseException) -> None:
        for instance, _ in self._acting:
            if not instance.over:
                instance.fail(error)
