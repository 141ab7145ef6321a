"""Runs one environment's or actor's methods one at a time, in order, whether they are `def` or `async def`.

A piece of work is a function. If it has more to do, it returns a generator that yields whatever must be
awaited. Work that awaits nothing is done on the spot, without the cost of a task.
"""

import asyncio
import functools
import inspect
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Protocol

from trialyard import pb
from trialyard._util.logs import Throttle
from trialyard.core.addressing import receivers
from trialyard.core.events import Event, Join, Start
from trialyard.errors import ContractError, Error, MalformedTurnError, describe
from trialyard.limits import PAYLOAD_MIB
from trialyard.service.actor import Forfeit, Unavailable, UndeclaredAid
from trialyard.service.encoding import wire_text
from trialyard.service.executor import CANCELLED_BY_OTHERS, Executor, is_cancellation
from trialyard.service.instance_task import InstanceTask
from trialyard.service.threads import on_threads
from trialyard.service.weights_cache import CachedVersion
from trialyard.spec.spec import CompiledSpec
from trialyard.spec.tasks import SCORE_ERROR, ScoreError

Work = Generator[Awaitable[Any], Any, None]

MOST_BACKLOG = 100_000


def await_if_needed(value: Any) -> Generator[Awaitable[Any], Any, Any]:
    """Returns the result of a user's method, awaited if it needs to be. A piece of work calls it with `yield from`."""
    if value is not None and inspect.isawaitable(value):
        return (yield value)
    return value


def continuation(value: Any) -> Work | None:
    """Returns the work that awaits a hook's result, or None if the hook returned nothing and so is done."""
    return None if value is None else await_if_needed(value)


def _undeclared_aid_behind(error: BaseException) -> UndeclaredAid | None:
    """Returns the UndeclaredAid that caused an error, if any, also where a library has wrapped it in its own."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        if isinstance(cause, UndeclaredAid):
            return cause
        seen.append(cause)
        cause = cause.__cause__ or cause.__context__
    return None


class InstanceHost(Protocol):
    """The part of its host that an instance uses. A host is a `ServiceStream`, or a training bridge's own."""

    executor: Executor
    largest: int
    """The most bytes that the orchestrator takes in one frame."""
    own_time: Callable[[], float] | None
    """Reads the time that users' code takes, if that code shares a process with the orchestrator."""
    log_error: Throttle
    send: Callable[[Event, int], None]
    """Queues an event for the orchestrator, given its size in bytes. Call it on the executor."""

    def flush(self) -> None: ...
    def flush_if_overdue(self) -> None: ...
    def take_weights(self, version: pb.WeightsVersion) -> CachedVersion: ...
    def fetch_weights(self, version: pb.WeightsVersion) -> Awaitable[bytes]: ...
    def forget(self, instance: "Instance") -> None: ...
    def closed(self, instance: "Instance") -> None: ...


class Instance:
    """The base of the objects that run one environment or one seat, for one trial.

    It queues their work, turns exceptions into failures for the orchestrator, and sends their messages.
    """

    __slots__ = (
        "_awaits",
        "_backlog",
        "_begun_on",
        "_is_closed",
        "_sequence",
        "actors",
        "busy",
        "environment_name",
        "errors_are_outages",
        "failed",
        "host",
        "implementation",
        "muted",
        "name",
        "over",
        "slot",
        "spec",
        "trial_id",
    )

    spec: CompiledSpec

    def __init__(self, host: InstanceHost, first: Start | Join, name: str, environment_name: str) -> None:
        self.host = host
        self.slot = first.slot
        self.trial_id = first.trial_id
        self.implementation = first.implementation
        self.name = name
        self.environment_name = environment_name
        self.actors = first.seats
        self.errors_are_outages = False
        self.muted = False
        """Whether to drop what it sends, as while it is being restored: that is in the record already."""
        self.failed = False
        self.over = False
        """Whether it has been told of the end or has failed, so that what it sends now would go nowhere."""
        # These let the orchestrator drop what a successor repeats. See Frame.sequence in service.proto.
        self._begun_on = 0  # how many events it has begun to handle
        self._sequence = 0  # the number of the last frame that it sent
        self.busy = False
        """Whether some work of its own is being awaited. Further work then waits in the backlog."""
        self._awaits: InstanceTask | None = None  # made on need
        self._is_closed = False
        self._backlog: deque[tuple[Any, ...]] | None = None  # made on need, since an empty one takes 600 bytes

    @property
    def description(self) -> str:
        return f"'{self.name}' in trial '{self.trial_id}'"

    def slots_in(self, host: object) -> list[int]:
        return [self.slot] if host is self.host else []

    def receive(self, event: Event) -> None:
        """Handles an event that the orchestrator sent to this instance's slot."""
        raise NotImplementedError

    def abandon(self, why: str) -> None:
        """Ends the instance because its orchestrator is gone, for the reason `why`."""
        raise NotImplementedError

    def run(self, begin: Callable[..., Work | None], *arguments: Any) -> None:
        """Does a piece of work now, or after the work that came before it. An exception in it fails the instance."""
        if self.busy:
            self._backlog = self._backlog or deque()
            self._backlog.append((begin, *arguments))
            if len(self._backlog) > MOST_BACKLOG and not self.over:
                self.fail(ContractError(f"it fell more than {MOST_BACKLOG:,} events behind its trial"))
            return
        executor = self.host.executor
        executor.running = self
        try:
            work = begin(*arguments)
            if work is not None:
                awaitable = next(work, None)
                if awaitable is not None:
                    self.busy = True
                    self._awaits = self._awaits or InstanceTask(executor, self, self._go_on)
                    self._awaits.start(functools.partial(self._finish, work, awaitable))
        except BaseException as error:  # even sys.exit() ends only its own trial
            self.fail(error)
        executor.running = None

    def interrupt(self) -> None:
        """Cancels the work that is being awaited, and goes on to the next."""
        if self._awaits and self.busy:
            self._awaits.interrupt()

    @property
    def is_on_thread(self) -> bool:
        """Whether the work that is being awaited is a `@threaded` call, which cannot be cancelled."""
        return bool(self._awaits and self._awaits.task in on_threads)

    def finish_closing(self) -> None:
        """Lets the instance's task end, and tells the stream that the instance's last method has returned."""
        self._is_closed = True
        if self._awaits:
            self._awaits.leave()
        self.host.closed(self)

    def fail(self, error: BaseException) -> None:
        """Reports an exception in the user's code to the orchestrator, as a failure whose kind says who is blamed."""
        if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
            raise error  # Ctrl-C is for the training loop whose thread this is, and no fault of the code that it met
        error = _undeclared_aid_behind(error) or error
        if not isinstance(error, Forfeit | Unavailable):
            traced = None if isinstance(error, Error) else error  # Trialyard's own errors need no traceback
            self.host.log_error("%s failed: %s", self.description, describe(error), error=traced, trial=self.trial_id)
        failure = pb.Failure(detail=wire_text(describe(error))[:10_000])
        if isinstance(error, Forfeit):
            failure.kind = pb.Failure.KIND_FORFEIT
        elif isinstance(error, Unavailable):
            failure.kind = pb.Failure.KIND_UNAVAILABLE
            failure.permanent = error.permanent
            failure.cause = wire_text(error.cause)
        elif isinstance(error, MalformedTurnError):
            failure.kind = pb.Failure.KIND_FOREIGN_OBSERVATION
        elif isinstance(error, ScoreError):
            failure.cause = SCORE_ERROR
        elif self.errors_are_outages:
            failure.kind = pb.Failure.KIND_UNAVAILABLE
        self.give_up(failure)

    def give_up(self, failure: pb.Failure) -> None:
        """Sends a failure, unless one has been sent already, and marks the instance as over."""
        if not self.failed:
            self.failed = True
            self.over = True
            self.host.send(pb.Frame(slot=self.slot, failure=failure), 0)

    def send(self, content: object, to: str) -> None:
        """Checks and sends a message to other participants."""
        if self.over:
            raise ContractError(f"the message to '{to}' came after the trial's end")
        if to != self.environment_name:
            receivers(to, self.actors, self.name)  # raises if that means nobody
        self.send_in_sequence(pb.Frame(message=self.spec.pack(content, to)), "the message")

    def send_in_sequence(self, frame: pb.Frame, what: str) -> None:
        """Numbers and sends a frame that must be recorded only once. `what` names it in an error about its size."""
        if (size := frame.ByteSize()) > self.host.largest:
            raise self.too_large(size, what)
        sequence = max(self._sequence, self._begun_on << 32) + 1
        self._sequence = sequence
        frame.sequence = sequence
        frame.slot = self.slot
        self.emit(self.host.send, frame, size)

    def too_large(self, size: int, what: str) -> ContractError:
        """Returns the error for something that is over the payload limit."""
        return ContractError(f"{what} takes {size:,} bytes, over {PAYLOAD_MIB.name(self.host.largest // 2**20)}")

    def emit(self, call: Callable[..., object], *arguments: Any) -> None:
        """Makes a call that sends something, unless the instance is muted.

        The call is moved to the executor if need be, since a `@threaded` method may be the caller.
        """
        if self.muted:
            return
        if self.host.executor.is_current:
            call(*arguments)
        else:
            self.host.executor.post(call, *arguments)

    async def _finish(self, work: Work, awaitable: Awaitable[Any]) -> None:
        """Drives a piece of work to its end: it awaits each thing that the work yields, and hands back the result."""
        try:
            while True:
                try:
                    value = await awaitable
                except Exception as error:
                    awaitable = work.throw(error)
                else:
                    awaitable = work.send(value)
        except StopIteration:
            pass
        except BaseException as error:
            if is_cancellation(error):
                raise
            self.fail(error)
        finally:
            work.close()

    def on_task_done(self, task: asyncio.Task[None]) -> None:
        if self._awaits:
            self._awaits.on_task_done()
            if self._is_closed and not self.busy:
                self._awaits = None  # it refers back to this instance, and a cycle would wait for the garbage collector

    def _go_on(self, was_cancelled: bool) -> None:
        """Turns to the backlog when a piece of work is done."""
        if was_cancelled:
            self.fail(Unavailable(CANCELLED_BY_OTHERS))
        self.busy = False
        while self._backlog and not self.busy:
            self.run(*self._backlog.popleft())
