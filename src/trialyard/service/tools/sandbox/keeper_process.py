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
    """A running keeper. It ends when its connection does, so it cannot outlive this process."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._reply: asyncio.Task[Answer | None] | None = None
        self._ended: concurrent.futures.Future[str] = concurrent.futures.Future()  # its last words
        self._ended.set_running_or_notify_cancel()  # so that a waiter's cancellation leaves it alone

    async def open(self, launch: Launch) -> None:
        """Starts the process."""
        ours, theirs = socket.socketpair()
        try:
            self._reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        except BaseException:
            ours.close()
            theirs.close()
            raise
        # An event loop's own way to start a process forks, which gRPC does not survive. The thread must also last as
        # long as the process, since bubblewrap dies with the thread that started it.
        threading.Thread(target=self._attend, args=(launch, theirs), name="trialyard-sandbox", daemon=True).start()

    def _attend(self, launch: Launch, connection: socket.socket) -> None:
        try:
            with connection:
                process = _spawn(launch, connection)
            complaints = process.communicate()[1].decode(errors="replace").strip()
            self._ended.set_result(complaints.rpartition("\n")[2] or f"its keeper {how_it_ended(process.returncode)}")
        except Exception as error:
            self._ended.set_result(str(error))

    async def ask(self, *request: object) -> Answer:
        """Returns the reply to a request. Cancelling it stops the command. Raises Unavailable if the keeper is gone."""
        async with self._turn:
            if self._reply and not self._reply.done():  # that of a request which was cancelled
                await asyncio.wait([self._reply])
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

    async def aclose(self) -> None:
        """Ends the keeper, and waits until its processes and its folder are gone."""
        if not self._writer.is_closing():
            with contextlib.suppress(OSError):  # it has gone already
                self._writer.write_eof()  # unlike closing, this also holds for copies in forked processes
            self._writer.close()
        await asyncio.wrap_future(self._ended)


def _spawn(launch: Launch, connection: socket.socket) -> subprocess.Popen[bytes]:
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
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env=launch.variables,
            pass_fds=passed,
            start_new_session=True,  # Ctrl-C is for Trialyard, which then closes the sandbox
        )
