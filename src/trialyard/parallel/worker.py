"""A worker of a run: it plays the trials that it is sent, with a client of its own. As a module, it is that process."""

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

_HAND_IN_SECONDS = 1.0
_LAST_RESULTS_SECONDS = 5.0


async def work(mailbox: Mailbox, where: str) -> None:
    """`where` is put before a mistake."""
    if not isinstance(setup := await mailbox.receive(), messages.Setup):
        return
    os.environ.update(setup.settings)
    try:
        async with contextlib.AsyncExitStack() as stack:
            destination, scratch = setup.destination, None
            if destination is None:
                scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trialyard-"))) / "trials.db"
            session = await stack.enter_async_context(
                setup.open_session(destination or Destination(store=str(scratch)))
            )
            own_store = stack.enter_context(contextlib.closing(open_store(scratch))) if scratch else None
            await _Player(mailbox, session, own_store).run(setup)
    except Error as error:
        mailbox.send(messages.Failed((InputError if isinstance(error, InputError) else Error)(f"{where}: {error}")))
        while not isinstance(await mailbox.receive(), messages.Stop | None):
            pass


class _Player:
    def __init__(self, mailbox: Mailbox, session: ClientSession, scratch: Store | None) -> None:
        self._mailbox, self._session, self._scratch = mailbox, session, scratch
        self._unpacker = Unpacker()
        self._limits = _RemoteLimits(mailbox)
        self._costs = WorkerCosts(mailbox.send)
        self._playing: set[str] = set()
        self._ended: list[TrialResult] = []  # whose records are still to be handed in
        self._is_due, self._is_stopping = asyncio.Event(), False

    async def run(self, setup: messages.Setup) -> None:
        run_limits.shared = self._limits
        for params in self._unpacker.unpack(setup.samples):
            await self._session.host(params, {})  # the leases are never released, so that nothing is loaded twice
        self._mailbox.send(messages.Ready())
        handing_in = asyncio.create_task(self._keep_handing_in())
        try:
            while not isinstance(message := await self._mailbox.receive(), messages.Stop | None):
                if isinstance(message, messages.Grant):
                    self._limits.grant(message)
                elif isinstance(message, messages.Total):
                    budgets.hear(message.standing)
                elif isinstance(message, messages.Play):
                    self._costs.open(message.cost_limits)
                    if self._scratch and message.earlier_tries:
                        await asyncio.to_thread(self._scratch.writer.import_trials, message.earlier_tries)
                    await self._start(self._unpacker.unpack(message.trials))
                elif self._playing:
                    await self._session.terminate(*self._playing, hard=True)
        finally:
            await self._stop(handing_in)

    async def _start(self, trials: list[TrialParams]) -> None:
        for _, group in itertools.groupby(trials, lambda params: compiled(params.spec).id):
            ids, leases = await self._session.start(list(group))
            self._playing.update(ids)
            self._session.collect(ids, self._report, self._fail, leases)

    def _report(self, results: list[TrialResult]) -> None:
        self._playing -= {result.id for result in results}
        self._costs.close(result.id for result in results)
        self._mailbox.send(messages.Ended(len(results), [] if self._scratch else _serialised(results)))
        self._ended += results if self._scratch else []
        if not self._playing or any(map(permanent_outage, results)):
            self._is_due.set()

    def _fail(self, error: Exception) -> None:
        self._mailbox.send(messages.Failed(Error(describe(error))))

    async def _keep_handing_in(self) -> None:
        """Until it is stopping, and nothing is left."""
        try:
            while self._playing or self._ended or not self._is_stopping:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._is_due.wait(), _HAND_IN_SECONDS)
                self._is_due.clear()
                if self._scratch and self._ended:
                    ended, self._ended = self._ended, []
                    records = await asyncio.to_thread(self._scratch.reader.export_trials, [one.id for one in ended])
                    self._mailbox.send(messages.Ended(0, _serialised(ended), records))
                    await self._session.api.call("DeleteTrials", pb.DeleteTrialsRequest(ids=[one.id for one in ended]))
        except Exception as error:
            self._fail(error)

    async def _stop(self, handing_in: asyncio.Task[None]) -> None:
        self._is_stopping = True
        with contextlib.suppress(Error):  # if the orchestrator is gone, so are they
            await self._session.terminate(*self._playing, hard=True)
        self._is_due.set()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(handing_in, _LAST_RESULTS_SECONDS)


def _serialised(results: list[TrialResult]) -> list[bytes]:
    return [wire_of(result).SerializeToString() for result in results]


class _RemoteLimits:
    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox, self._loop = mailbox, asyncio.get_running_loop()
        self._asked: dict[int, concurrent.futures.Future[Refusal | None]] = {}

    async def acquire(self, ticket: int, claim: run_limits.Claim) -> Refusal | None:
        self._asked[ticket] = answer = concurrent.futures.Future[Refusal | None]()
        self._send(messages.Acquire(ticket, claim))
        return await asyncio.wrap_future(answer)

    def grant(self, grant: messages.Grant) -> None:
        if (answer := self._asked.get(grant.ticket)) and answer.set_running_or_notify_cancel():
            answer.set_result(grant.refusal)

    def release(self, ticket: int, bill: Bill | None) -> None:
        if self._asked.pop(ticket, None):
            self._send(messages.Release(ticket, bill))

    def close_for(self, server: str, seconds: float) -> None:
        self._send(messages.CloseFor(server, seconds))

    def _send(self, message: object) -> None:
        self._loop.call_soon_threadsafe(self._mailbox.send, message)


class _ParentMailbox(SocketMailbox):
    async def receive(self) -> object:
        """A dying parent's socket closes before its death signal comes. Nobody has terminated the trials meanwhile."""
        if (message := await super().receive()) is None:
            signal.raise_signal(signal.SIGKILL)
        return message


async def _main(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    mailbox = await _ParentMailbox.on(socket.socket(fileno=descriptor))
    await work(mailbox, "in a worker")
    await mailbox.close()


if __name__ == "__main__":
    die_with_parent(signal.SIGKILL)
    show_logs(logging.WARNING)
    run_server(_main(int(sys.argv[1])))
