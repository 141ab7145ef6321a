"""Defines where a run gets its workers from, and starts the workers that are processes on this machine."""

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
_PATH_VARIABLES = ("TRIALYARD_CACHE", "TRIALYARD_ENDPOINTS")
AUTO = "auto"
Workers = int | str
"""The number of workers as a user gives it: a number, or "auto"."""


class Worker(Mailbox, Protocol):
    """The dispatcher's handle on one worker."""

    async def kill(self) -> str:
        """Ends the worker if it still runs. Returns words for how it ended, which can follow "A worker"."""


class WorkerSource(Protocol):
    """Starts a run's workers: `Processes` on this machine, or a `Cluster` on Ray."""

    destination: Destination | None
    """The store or orchestrator that the workers record to, or None if they cannot reach the run's store."""
    start_seconds: float
    """The longest time that the first games wait for the other workers, once one worker is ready."""

    def wanted(self, ready: int) -> int:
        """Returns how many workers to have when `ready` of them are ready. It includes those that are starting."""

    async def start(self) -> Worker:
        """Starts one worker, without waiting for it to be ready."""


def worker_count(workers: Workers) -> int:
    """Returns the number of workers that a user asks for. "auto" is one for each usable core."""
    if workers == AUTO:
        return _usable_cores()
    if not (type(workers) is int and workers >= 1):
        raise InputError(f"workers is a whole number of 1 or more, or '{AUTO}', not {workers!r}")
    return workers


def _usable_cores() -> int:
    """Returns how many cores this process may use, by its affinity and by its container's quota if it has one."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):  # there is no such file, or its quota is "max"
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def run_settings() -> dict[str, str]:
    """Returns the environment variables to send to a worker: the limits, and those that flags such as --cache set.

    Secrets are not among them. Paths are made absolute, since a worker may have another working folder.
    """
    settings = {}
    for name, value in os.environ.items():
        if name in _PATH_VARIABLES and value.strip():
            settings[name] = os.path.abspath(os.path.expanduser(value))
        elif name in _PATH_VARIABLES or name.startswith("TRIALYARD_MAX_"):
            settings[name] = value
    return settings


class Processes:
    """Starts a fixed number of workers, each as a process on this machine."""

    start_seconds = math.inf

    def __init__(self, destination: Destination, count: int) -> None:
        self.destination: Destination | None = destination
        self._count = count

    def wanted(self, ready: int) -> int:
        return self._count

    async def start(self) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs:
            # With -P and this PYTHONPATH, the worker imports from this process's path, and from no other.
            command = [sys.executable, "-P", "-m", "trialyard.parallel.worker", str(theirs.fileno())]
            process = await asyncio.create_subprocess_exec(
                *command,
                pass_fds=[theirs.fileno()],
                stdin=asyncio.subprocess.DEVNULL,
                start_new_session=True,  # so that Ctrl-C reaches the worker only through this process
                env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            )
        return _Process(process, await SocketMailbox.on(ours))


class _Process:
    """The handle on a worker that is a process on this machine."""

    def __init__(self, process: asyncio.subprocess.Process, mailbox: SocketMailbox) -> None:
        self._process = process
        self._mailbox = mailbox
        self._watching = asyncio.create_task(self._close_after_exit())

    async def _close_after_exit(self) -> None:
        """Closes the mailbox soon after the worker exits, since a process that it forked may hold the socket open."""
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
            os.killpg(self._process.pid, signal.SIGKILL)  # the whole group, with any process that its actors started
        self._watching.cancel()
        await self._mailbox.close()
        return how_it_ended(await self._process.wait())
