"""A child process whose output is labelled, and which may be started again when it dies."""

import asyncio
import contextlib
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from trialyard._util.processes import dying_with_parent, how_it_ended
from trialyard.cli.terminal import say, warn

STOP_SECONDS = 8  # how long a child gets to exit before it is killed
MISTAKE = 2  # the exit status of a command that starting again would not mend
_FIRST_PAUSE = 0.5  # seconds before a restart. The pause doubles with each restart
_LONGEST_PAUSE = 30.0
_STEADY_SECONDS = 60.0  # after living this long, a child gets the first pause again
_CHUNK_BYTES = 2**16


def module_command(module: str, *arguments: str) -> list[str]:
    """Returns the command that runs a Python module, unbuffered, in a process that dies with this one."""
    return dying_with_parent([sys.executable, "-u", "-m", module, *arguments])


class Child:
    """A child process, with whatever processes it starts itself.

    Args:
        label: Its name in warnings.
        command: The program and its arguments.
        restarts: Whether it is started again when it exits, unless it was asked to stop or its status is `MISTAKE`.
        ready_pattern: A regular expression for the line of output that says it is ready.
        folder: Its working directory. By default it has this process's.
        environment: All of its environment variables. By default it has this process's.
        before_exec: Is called in the new process before the program starts.
    """

    def __init__(
        self,
        label: str,
        command: Sequence[str],
        *,
        restarts: bool = False,
        ready_pattern: str = "",
        folder: Path | None = None,
        environment: Mapping[str, str] | None = None,
        before_exec: Callable[[], None] | None = None,
    ) -> None:
        self.label = label
        self.ready = asyncio.Event()
        """The event that is set once the child has printed a line with `ready_pattern` in it."""
        self._command = command
        self._restarts = restarts
        self._ready_pattern = re.compile(ready_pattern)
        self._folder = folder
        self._environment = environment
        self._before_exec = before_exec
        self._stopping = asyncio.Event()

    async def start(self, prefix: str | None) -> None:
        """Starts the process, and prints each line of its output after `prefix`. None hides the output."""
        await self._spawn()
        self.exited = asyncio.create_task(self._live(prefix))
        """The task that returns the exit status, once the child has exited and is not to be started again."""

    def ask_to_stop(self, number: signal.Signals = signal.SIGTERM) -> None:
        """Sends the child a signal without waiting for it, and keeps it from being started again."""
        self._stopping.set()
        self._signal(number)

    async def stop(self) -> None:
        """Stops the child and waits for it: with SIGTERM, then a second SIGTERM, and at last SIGKILL."""
        # A server takes the first SIGTERM as a request to finish its trials. The second cuts that short.
        for number, seconds in ((signal.SIGTERM, 1), (signal.SIGTERM, STOP_SECONDS), (signal.SIGKILL, STOP_SECONDS)):
            self.ask_to_stop(number)
            await asyncio.wait([self.exited], timeout=seconds)

    def _signal(self, number: signal.Signals) -> None:
        """Sends a signal to the child's whole process group, if that is still there."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def _spawn(self) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *self._command,
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # Ctrl-C then reaches a child only through this process, which stops its children in order.
            start_new_session=True,
            preexec_fn=self._before_exec,
            cwd=self._folder,
            env=self._environment,
        )

    async def _live(self, prefix: str | None) -> int:
        """Relays the child's output, restarts the child as often as is due, and returns its last exit status."""
        pause = 0.0
        while True:
            began = time.monotonic()
            relaying = asyncio.create_task(self._relay(prefix))
            while self._process.returncode is None and not relaying.done():
                await asyncio.wait([relaying], timeout=0.2)
            if not relaying.done():
                # The child has exited, but a process that it started still holds its output, and perhaps its port.
                self._signal(signal.SIGKILL)
            status = await relaying
            if not self._restarts or self._stopping.is_set() or status == MISTAKE:
                return status
            if time.monotonic() > began + _STEADY_SECONDS:
                pause = 0.0
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            warn(f"warning: {self.label} {how_it_ended(status)}. Starting it again in {pause:g} s")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
                return status
            await self._spawn()
            if self._stopping.is_set():  # the request came during the start, and so missed the new process
                self._signal(signal.SIGTERM)

    async def _relay(self, prefix: str | None) -> int:
        """Shows the process's output line by line until it ends, and returns the exit status."""
        assert self._process.stdout
        unfinished_line = b""
        while data := await self._process.stdout.read(_CHUNK_BYTES):
            lines = (unfinished_line + data).split(b"\n")
            unfinished_line = lines.pop()
            if len(unfinished_line) > _CHUNK_BYTES:  # output with no line breaks must not fill the memory
                lines.append(unfinished_line)
                unfinished_line = b""
            for line in lines:
                self._show(prefix, line)
        if unfinished_line:
            self._show(prefix, unfinished_line)
        return await self._process.wait()

    def _show(self, prefix: str | None, line: bytes) -> None:
        """Prints a line of the child's output, and notes whether it says that the child is ready."""
        text = line.decode(errors="replace")
        if prefix is not None:
            say(prefix + text)
        if not self.ready.is_set() and self._ready_pattern.search(text):
            self.ready.set()
