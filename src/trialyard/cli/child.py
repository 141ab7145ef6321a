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

STOP_SECONDS = 8
MISTAKE = 2  # the exit status of a command that starting again would not mend
_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.5, 30.0, 60.0


def module_command(module: str, *arguments: str) -> list[str]:
    return dying_with_parent([sys.executable, "-u", "-m", module, *arguments])


class Child:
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
        """Set once it has printed a line with `ready_pattern` in it."""
        self._command, self._restarts, self._ready_pattern = command, restarts, re.compile(ready_pattern)
        self._folder, self._environment, self._before_exec = folder, environment, before_exec
        self._stopping = asyncio.Event()

    async def start(self, prefix: str | None) -> None:
        """With no prefix, its output is hidden."""
        await self._spawn()
        self.exited = asyncio.create_task(self._live(prefix))
        """With its status, once it is not to be started again."""

    def ask_to_stop(self, number: signal.Signals = signal.SIGTERM) -> None:
        self._stopping.set()
        self._signal(number)

    async def stop(self) -> None:
        # The second request cuts a drain short.
        for number, seconds in ((signal.SIGTERM, 1), (signal.SIGTERM, STOP_SECONDS), (signal.SIGKILL, STOP_SECONDS)):
            self.ask_to_stop(number)
            await asyncio.wait([self.exited], timeout=seconds)

    def _signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)

    async def _spawn(self) -> None:
        # In a session of its own, Ctrl-C reaches it only through us, and so in order.
        self._process = await asyncio.create_subprocess_exec(
            *self._command, stdin=asyncio.subprocess.DEVNULL, stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT, start_new_session=True, preexec_fn=self._before_exec,
            cwd=self._folder, env=self._environment,
        )  # fmt: skip

    async def _live(self, prefix: str | None) -> int:
        pause = 0.0
        while True:
            began, relaying = time.monotonic(), asyncio.create_task(self._relay(prefix))
            while self._process.returncode is None and not relaying.done():
                await asyncio.wait([relaying], timeout=0.2)
            if not relaying.done():  # what it has started itself still holds its output, and perhaps its port
                self._signal(signal.SIGKILL)
            status = await relaying
            if not self._restarts or self._stopping.is_set() or status == MISTAKE:
                return status
            pause = 0.0 if time.monotonic() > began + _STEADY_SECONDS else pause
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)
            warn(f"warning: {self.label} {how_it_ended(status)}. Starting it again in {pause:g} s")
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause)
                return status
            await self._spawn()
            if self._stopping.is_set():
                self._signal(signal.SIGTERM)

    async def _relay(self, prefix: str | None) -> int:
        assert self._process.stdout
        rest = b""
        while data := await self._process.stdout.read(2**16):
            *lines, rest = (rest + data).split(b"\n")
            if len(rest) > 2**16:
                lines, rest = [*lines, rest], b""
            for line in lines:
                self._show(prefix, line)
        if rest:
            self._show(prefix, rest)
        return await self._process.wait()

    def _show(self, prefix: str | None, line: bytes) -> None:
        text = line.decode(errors="replace")
        if prefix is not None:
            say(prefix + text)
        if not self.ready.is_set() and self._ready_pattern.search(text):
            self.ready.set()
