"""Where a run gets its workers, and those that are processes on this machine."""

import asyncio
import contextlib
import math
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Any, Protocol

from trialyard._util.processes import how_it_ended
from trialyard.client.session import Destination
from trialyard.errors import InputError
from trialyard.parallel.messages import Mailbox, SocketMailbox

_EXIT_SECONDS = 1.0
_PATHS = ("TRIALYARD_CACHE", "TRIALYARD_ENDPOINTS")
AUTO = "auto"
Workers = int | str
"""A number, or "auto"."""


class Worker(Mailbox, Protocol):
    async def kill(self) -> str:
        """Returns how it had ended, if it had."""


class Source(Protocol):
    destination: Destination | None
    """None if its workers cannot reach the run's store."""
    start_seconds: float
    """How long the first games wait for the workers that are not yet ready."""

    def wanted(self, ready: int) -> int:
        """How many to have, with those that are starting."""

    async def start(self) -> Worker: ...


def worker_count(workers: Workers) -> int:
    if workers == AUTO:
        return _usable_cores()
    if not (type(workers) is int and workers >= 1):
        raise InputError(f"workers is a whole number of 1 or more, or '{AUTO}', not {workers!r}")
    return workers


def run_settings() -> dict[str, str]:
    """What flags such as --cache stand for. Secrets are not among them."""
    return {
        name: os.path.abspath(os.path.expanduser(value)) if name in _PATHS and value.strip() else value
        for name, value in os.environ.items()
        if name in _PATHS or name.startswith("TRIALYARD_MAX_")
    }


def _usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # a container's quota, if it has one
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


class Processes:
    start_seconds = math.inf

    def __init__(self, destination: Destination, count: int) -> None:
        self.destination: Destination | None = destination
        self._count = count

    def wanted(self, ready: int) -> int:
        return self._count

    async def start(self) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C reaches it only through us. -P leaves it our path, and no other.
            process = await asyncio.create_subprocess_exec(
                sys.executable, "-P", "-m", "trialyard.parallel.worker", str(theirs.fileno()),
                pass_fds=[theirs.fileno()], stdin=asyncio.subprocess.DEVNULL, start_new_session=True,
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )  # fmt: skip
        return _Process(process, await SocketMailbox.on(ours))


class _Process:
    def __init__(self, process: asyncio.subprocess.Process, mailbox: SocketMailbox) -> None:
        self._process, self._mailbox = process, mailbox
        self._watching = asyncio.create_task(self._close_after_exit())

    async def _close_after_exit(self) -> None:
        """A process that the user's code has forked may hold the other end open."""
        await self._process.wait()
        await asyncio.sleep(_EXIT_SECONDS)
        await self._mailbox.close()

    def send(self, message: object) -> None:
        self._mailbox.send(message)

    async def receive(self) -> Any:
        return await self._mailbox.receive()

    async def kill(self) -> str:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait(), _EXIT_SECONDS)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)  # with what its actors have started
        self._watching.cancel()
        await self._mailbox.close()
        return how_it_ended(await self._process.wait())
