"""Plays the trials that a run's dispatcher sends to one worker, with a client of the worker's own.

`Processes` runs this module as the worker's process. On a Ray cluster, `RayWorker` calls `work`.
"""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

from trialyard import pb
from trialyard._util.logs import show_logs
from trialyard._util.loops import run_server
from trialyard._util.processes import die_with_parent
from trialyard.client.results import TrialResult, permanent_outage, wire_of
from trialyard.client.session import ClientSession, Destination
from trialyard.cost import budgets, run_limits
from trialyard.cost.budgets import Bill, Refusal
from trialyard.errors import Error, InputError, describe
from trialyard.parallel import messages
from trialyard.parallel.costs import WorkerCosts
from trialyard.parallel.messages import Mailbox, SocketMailbox
from trialyard.parallel.packing import Unpacker
from trialyard.spec.params import TrialParams
from trialyard.spec.spec import compiled
from trialyard.store.base import Store
from trialyard.store.opening import open_store

_HAND_IN_SECONDS = 1.0  # between two deliveries of records from a scratch store
_LAST_RESULTS_SECONDS = 5.0  # for terminated trials to end and be handed in


async def work(mailbox: Mailbox, where: str) -> None:
    """Plays trials until the dispatcher says to stop or has gone.

    An error is sent to the dispatcher with `where` before its message, such as "in a worker".
    """
    setup = await mailbox.receive()
    if not isinstance(setup, messages.Setup):
        return
    os.environ.update(setup.settings)
    try:
        async with contextlib.AsyncExitStack() as stack:
            if setup.destination is None:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trialyard-"))) / "trials.db"
                session = await stack.enter_async_context(setup.open_session(Destination(store=str(path))))
                scratch = stack.enter_context(contextlib.closing(open_store(path)))
            else:
                session = await stack.enter_async_context(setup.open_session(setup.destination))
                scratch = None
            await _Player(mailbox, session, scratch).run(setup)
    except Error as error:
        error_class = InputError if isinstance(error, InputError) else Error
        mailbox.send(messages.Failed(error_class(f"{where}: {error}")))
        # A worker that ended before it was told to would count as lost, and be replaced.
        while not isinstance(await mailbox.receive(), messages.Stop | None):
            pass


class _Player:
    """Starts the trials that a worker is sent, and reports their ends.

    A worker that cannot reach the run's store records to a `scratch` store. It hands each ended trial in, by sending
    its result and its record to the dispatcher, and then deletes it there.
    """

    def __init__(self, mailbox: Mailbox, session: ClientSession, scratch: Store | None) -> None:
        self._mailbox = mailbox
        self._session = session
        self._scratch = scratch
        self._unpacker = Unpacker()
        self._limits = _RemoteLimits(mailbox)
        self._costs = WorkerCosts(mailbox.send)
        self._playing: set[str] = set()
        self._ended: list[TrialResult] = []  # the trials that are still to be handed in
        self._hand_in_now = asyncio.Event()
        # A try that has been handed in may come straight back as a retry's past, which the deletion must not take.
        self._deleting = asyncio.Lock()
        self._is_stopping = False

    async def run(self, setup: messages.Setup) -> None:
        """Loads the participants, and then handles the dispatcher's messages until it says to stop or has gone."""
        run_limits.shared = self._limits
        for params in self._unpacker.unpack(setup.samples):
            await self._session.host(params, {})  # the leases are never released, so that nothing is loaded twice
        self._mailbox.send(messages.Ready())
        handing_in = asyncio.create_task(self._keep_handing_in())
        try:
            while True:
                message = await self._mailbox.receive()
                if isinstance(message, messages.Stop | None):
                    break
                if isinstance(message, messages.Grant):
                    self._limits.grant(message)
                elif isinstance(message, messages.Total):
                    budgets.hear(message.standing)
                elif isinstance(message, messages.Play):
                    self._costs.open(message.cost_limits)
                    if self._scratch and message.earlier_tries:
                        async with self._deleting:
                            await asyncio.to_thread(self._scratch.writer.import_trials, message.earlier_tries)
                    await self._start(self._unpacker.unpack(message.trials))
                elif self._playing:  # the message is a Terminate
                    await self._session.terminate(*self._playing, hard=True)
        finally:
            await self._stop(handing_in)

    async def _start(self, trials: list[TrialParams]) -> None:
        """Starts the trials, in groups, since the trials of one call must share a spec."""
        for _, group in itertools.groupby(trials, lambda params: compiled(params.spec).id):
            ids, leases = await self._session.start(list(group))
            self._playing.update(ids)
            self._session.collect(ids, self._report, self._fail, leases)

    def _report(self, results: list[TrialResult]) -> None:
        """Tells the dispatcher that trials have ended. With a scratch store, their results follow with the records."""
        self._playing -= {result.id for result in results}
        self._costs.close(result.id for result in results)
        if self._scratch:
            self._mailbox.send(messages.Ended(freed=len(results), results=[]))
            self._ended += results
        else:
            self._mailbox.send(messages.Ended(freed=len(results), results=_serialised(results)))
        if not self._playing or any(map(permanent_outage, results)):
            self._hand_in_now.set()

    def _fail(self, error: Exception) -> None:
        self._mailbox.send(messages.Failed(Error(describe(error))))

    async def _keep_handing_in(self) -> None:
        """Hands ended trials in each second, or sooner when asked, until the worker is stopping and has none left."""
        try:
            while self._playing or self._ended or not self._is_stopping:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._hand_in_now.wait(), _HAND_IN_SECONDS)
                self._hand_in_now.clear()
                if self._scratch and self._ended:
                    ended = self._ended
                    self._ended = []
                    ids = [result.id for result in ended]
                    records = await asyncio.to_thread(self._scratch.reader.export_trials, ids)
                    async with self._deleting:
                        self._mailbox.send(messages.Ended(freed=0, results=_serialised(ended), records=records))
                        await self._session.api.call("DeleteTrials", pb.DeleteTrialsRequest(ids=ids))
        except Exception as error:
            self._fail(error)

    async def _stop(self, handing_in: asyncio.Task[None]) -> None:
        """Terminates the running trials, and waits a few seconds for them to be reported."""
        self._is_stopping = True
        with contextlib.suppress(Error):  # if the orchestrator is gone, so are its trials
            await self._session.terminate(*self._playing, hard=True)
        self._hand_in_now.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(handing_in, _LAST_RESULTS_SECONDS)


def _serialised(results: list[TrialResult]) -> list[bytes]:
    return [wire_of(result).SerializeToString() for result in results]


class _RemoteLimits:
    """The `RunLimits` of a worker's models, which asks the run's `SharedLimits`. It is safe on any thread."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self._loop = asyncio.get_running_loop()
        self._answers: dict[int, concurrent.futures.Future[Refusal | None]] = {}  # by ticket, until it is released

    async def acquire(self, ticket: int, claim: run_limits.Claim) -> Refusal | None:
        answer = concurrent.futures.Future[Refusal | None]()
        self._answers[ticket] = answer
        self._send(messages.Acquire(ticket, claim))
        return await asyncio.wrap_future(answer)

    def grant(self, grant: messages.Grant) -> None:
        """Passes the dispatcher's answer to the `acquire` that waits for it, unless that has been cancelled."""
        answer = self._answers.get(grant.ticket)
        if answer and answer.set_running_or_notify_cancel():
            answer.set_result(grant.refusal)

    def release(self, ticket: int, bill: Bill | None) -> None:
        if self._answers.pop(ticket, None):
            self._send(messages.Release(ticket, bill))

    def close_for(self, server: str, seconds: float) -> None:
        self._send(messages.CloseFor(server, seconds))

    def _send(self, message: object) -> None:
        self._loop.call_soon_threadsafe(self._mailbox.send, message)


class _ParentMailbox(SocketMailbox):
    """The mailbox of a worker that is a child of the run's process, and must die with it."""

    async def receive(self) -> object:
        """Returns the next message, or kills this process if the parent has gone.

        A dying parent's socket closes before its death signal comes. A worker that stopped in the usual way meanwhile
        would record its trials as terminated, though nobody has terminated them.
        """
        message = await super().receive()
        if message is None:
            signal.raise_signal(signal.SIGKILL)
        return message


async def _main(descriptor: int) -> None:
    """Runs the worker on the socket that it has inherited as this file descriptor."""
    os.set_inheritable(descriptor, False)
    mailbox = await _ParentMailbox.on(socket.socket(fileno=descriptor))
    await work(mailbox, "in a worker")
    await mailbox.close()


if __name__ == "__main__":
    die_with_parent(signal.SIGKILL)
    show_logs(logging.WARNING)
    run_server(_main(int(sys.argv[1])))
