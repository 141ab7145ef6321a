"""Starts a sandbox's keeper, and exchanges requests and replies with it."""

import asyncio
import concurrent.futures
import contextlib
import marshal
import os
import platform
import socket
import subprocess
import threading
from collections.abc import Sequence
from typing import NamedTuple

from trialyard._util.processes import how_it_ended
from trialyard.service.actor import Unavailable
from trialyard.service.tools.sandbox import seccomp
from trialyard.service.tools.sandbox.bubblewrap import Launch
from trialyard.service.tools.sandbox.inside import protocol


class Answer(NamedTuple):
    """The keeper's reply to a request."""

    kind: str
    status: int
    content: bytes


class KeeperProcess:
    """A running keeper. It ends when its connection does, so it cannot outlive this process.

    `give` and `end` may be called from any thread, and the other methods only on the loop that has opened it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()  # held to use or close the two sockets that other threads may use
        self._turn = asyncio.Lock()
        self._reply: asyncio.Task[Answer | None] | None = None
        self._ended: concurrent.futures.Future[str] = concurrent.futures.Future()  # its last words
        self._ended.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone

    async def open(self, launch: Launch) -> None:
        """Starts the process."""
        with contextlib.ExitStack() as on_failure:
            ours, connection = map(on_failure.enter_context, socket.socketpair())
            self._lifeline = on_failure.enter_context(ours.dup())
            self._descriptors, descriptors = map(on_failure.enter_context, socket.socketpair())
            self._descriptors.setblocking(False)
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
            on_failure.pop_all()
        # An event loop's own way to start a process forks, which gRPC does not survive. The thread must also last as
        # long as the process, since bubblewrap dies with the thread that started it.
        arguments = (launch, connection, descriptors)
        threading.Thread(target=self._attend, args=arguments, name="trialyard-sandbox", daemon=True).start()

    def _attend(self, launch: Launch, connection: socket.socket, descriptors: socket.socket) -> None:
        try:
            with connection, descriptors:
                process = _spawn(launch, connection, descriptors)
            complaints = process.communicate()[1].decode(errors="replace").strip()
            self._ended.set_result(complaints.rpartition("\n")[2] or f"its keeper {how_it_ended(process.returncode)}")
        except Exception as error:
            self._ended.set_result(str(error))

    async def start(self, launch: Launch, limits: dict[str, int], *, is_for_program: bool) -> None:
        """Tells the keeper to set its sandbox up. A program's keeper must have been given its folders."""
        await self.ask(protocol.START, bool(launch.bubblewrap), launch.is_root, limits, is_for_program)

    async def ask(self, *request: object) -> Answer:
        """Returns the reply to a request. Cancelling it stops the command. Raises Unavailable if the keeper is gone."""
        async with self._turn:
            await self.settle()
            self._send(request)
            self._reply = asyncio.create_task(self._receive())
            try:
                answer = await asyncio.shield(self._reply)
            except asyncio.CancelledError:
                self._send((protocol.STOP,))
                raise
        if answer is None:
            raise Unavailable(f"the sandbox has failed: {await asyncio.wrap_future(self._ended)}")
        return answer

    async def settle(self) -> None:
        """Waits until the keeper is done with a request that was cancelled."""
        if self._reply and not self._reply.done():
            await asyncio.wait([self._reply])

    async def fetch(self, *request: object) -> int:
        """Returns the descriptor with which the keeper answers a request. Raises Unavailable if it has none."""
        answer = await self.ask(*request)
        if answer.kind != protocol.DONE:
            raise Unavailable(f"the sandbox has failed: {answer.content.decode()}")
        received: list[int] = []
        with self._lock, contextlib.suppress(OSError):  # there are no more, or it has been closed
            while more := socket.recv_fds(self._descriptors, 1, 1)[1]:
                received += more
        if not received:
            raise Unavailable("the sandbox has failed: a descriptor was lost, perhaps since too many files are open")
        for of_cancelled_request in received[:-1]:
            os.close(of_cancelled_request)
        os.set_inheritable(received[-1], False)
        return received[-1]

    def give(self, descriptors: Sequence[int]) -> None:
        """Sends the keeper copies of descriptors, for its next request. If it has gone, that request says so."""
        with self._lock, contextlib.suppress(ConnectionError):
            if self._descriptors.fileno() >= 0:
                socket.send_fds(self._descriptors, [b"."], descriptors)

    def _send(self, request: tuple[object, ...]) -> None:
        if not self._writer.is_closing():
            message = marshal.dumps(request)  # type: ignore[arg-type]
            self._writer.write(len(message).to_bytes(protocol.LENGTH_BYTES) + message)

    async def _receive(self) -> Answer | None:
        try:
            kind, status, length = (await self._reader.readuntil()).split()
            return Answer(kind.decode(), int(status), await self._reader.readexactly(int(length)))
        except (asyncio.IncompleteReadError, ConnectionError):
            return None

    def end(self) -> asyncio.Future[str]:
        """Ends the keeper, and returns a future that is done once its processes and its own folder are gone."""
        with self._lock:
            with contextlib.suppress(OSError):  # it has been ended already
                self._lifeline.shutdown(socket.SHUT_RDWR)  # unlike closing, this holds for every copy, even in a fork
            self._lifeline.close()
            self._descriptors.close()
        return asyncio.wrap_future(self._ended)

    async def aclose(self) -> None:
        """Ends the keeper, waits for that, and closes the connection."""
        self._writer.close()
        await self.end()


def _spawn(launch: Launch, connection: socket.socket, descriptors: socket.socket) -> subprocess.Popen[bytes]:
    with contextlib.ExitStack() as stack:
        command = launch.program
        passed = []
        if launch.bubblewrap:
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            with open(writing, "wb") as pipe:
                pipe.write(seccomp.filter_for(platform.machine()))
            command = [*launch.bubblewrap, "--seccomp", str(reading), *command]
            passed = [reading]
        return subprocess.Popen(
            command,
            stdin=connection.fileno(),
            stdout=descriptors.fileno(),
            stderr=subprocess.PIPE,
            env=launch.variables,
            pass_fds=passed,
            start_new_session=True,  # Ctrl-C is for Trialyard, which then closes the sandbox
        )
