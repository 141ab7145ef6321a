"""Runs a run's workers as Ray actors on a cluster.

`Cluster` and `_RayWorkerHandle` are in the run's own process, and `RayWorker` is on a node.
"""

import asyncio
import contextlib
import logging
import os
import queue
import socket
import tempfile
from collections import deque
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import grpc

from trialyard._util.imports import require
from trialyard._util.loops import LoopThread
from trialyard.client.session import Destination
from trialyard.core.params import check_address
from trialyard.errors import InputError, UnreachableError
from trialyard.parallel import messages
from trialyard.parallel.shipping import ProjectFiles
from trialyard.parallel.source import AUTO, Worker
from trialyard.parallel.worker import work
from trialyard.service.threads import threaded

log = logging.getLogger("trialyard.workers")

_CLIENT_PREFIX = "ray://"  # of the address of Ray's client server
_PROBE_SECONDS = 5
_CONNECT_SECONDS = 45


class Cluster:
    """Starts workers on a Ray cluster, with one CPU each.

    Its `async with` block connects to Ray and disconnects, unless the program has a connection of its own.
    """

    destination: Destination | None = None
    start_seconds = 30.0

    def __init__(self, address: str, count: int | None, project: ProjectFiles) -> None:
        """Checks the address, without connecting yet.

        With no `count` of workers, it takes every free CPU and keeps asking for one more, so that a cluster can grow.
        """
        require("ray", "ray")
        if address == AUTO:
            address = os.environ.get("RAY_ADDRESS") or AUTO
        if address != AUTO:
            check_address(address.removeprefix(_CLIENT_PREFIX))
        self._address = address
        self._count = count
        self._project = project

    async def __aenter__(self) -> Self:
        # Ray would report usage, and find this machine's address by routing to a public one.
        # The second setting stops that; the address that `_connect` works out is used in its place.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import ray

        self._ray: Any = ray
        self._is_own_connection = not ray.is_initialized()
        if self._is_own_connection:
            await self._connect()
        self._free_cpus = int(self._ray.available_resources().get("CPU", 0))
        if not self._free_cpus:
            log.warning("The cluster has no free CPU. Waiting for one")
        # A worker needs two threads, so that `put` can be called while `take` waits.
        self._worker_class = self._ray.remote(num_cpus=1, max_concurrency=2)(RayWorker)
        self._project_reference = self._ray.put(self._project)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_own_connection:
            await asyncio.to_thread(self._ray.shutdown)

    def wanted(self, ready: int) -> int:
        return self._count or max(self._free_cpus, ready + 1)

    async def start(self) -> Worker:
        ray_actor = self._worker_class.remote(self._project_reference, version("trialyard"))
        return _RayWorkerHandle(self._ray, ray_actor)

    async def _connect(self) -> None:
        """Connects this process to Ray, or raises UnreachableError."""
        address = self._address
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        try:
            if address != AUTO:
                own_address = await _probe(address.removeprefix(_CLIENT_PREFIX))
                if not address.startswith(_CLIENT_PREFIX):
                    options["_node_ip_address"] = own_address
            async with asyncio.timeout(_CONNECT_SECONDS):  # Ray itself goes on trying for minutes
                await threaded(self._ray.init)(address, **options)
        except TimeoutError:
            raise UnreachableError(f"what listens at {address} does not answer as Ray does") from None
        except Exception as error:  # Ray's errors have no common base, not even that for a version that differs
            raise UnreachableError(f"cannot use Ray at {address}: {' '.join(str(error).split())}") from None


async def _probe(address: str) -> str:
    """Checks quickly that a gRPC server listens at an address. Returns this machine's IP address on the way there."""
    host, _, port = address.rpartition(":")
    with await asyncio.to_thread(socket.create_connection, (host.strip("[]"), int(port)), _PROBE_SECONDS) as probe:
        own_address = str(probe.getsockname()[0])
    if not os.environ.get("RAY_USE_TLS"):  # with TLS, only Ray has the credentials to go beyond a TCP connection
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            await asyncio.wait_for(channel.channel_ready(), _PROBE_SECONDS)
    return own_address


class _RayWorkerHandle:
    """The handle on a `RayWorker`, which carries messages as calls of its `put` and `take`."""

    def __init__(self, ray: Any, ray_actor: Any) -> None:
        self._ray = ray
        self._ray_actor = ray_actor
        self._how_it_ended = "ended"
        self._unsent: list[object] = []
        self._received: deque[object] = deque()
        self._sending: asyncio.Task[None] | None = None

    def send(self, message: object) -> None:
        self._unsent.append(message)
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_all())

    async def receive(self) -> Any:
        try:
            if not self._received:
                self._received += await asyncio.wrap_future(self._ray_actor.take.remote().future())
        except self._ray.exceptions.RayError as error:
            self._how_it_ended = f"was lost ({' '.join(str(error).split())[-300:]})"
            return None
        return self._received.popleft()

    async def kill(self) -> str:
        if self._sending:
            self._sending.cancel()
        self._ray.kill(self._ray_actor)
        return self._how_it_ended

    async def _send_all(self) -> None:
        """Sends the unsent messages, with one call at a time, since the Ray actor's threads keep no order."""
        with contextlib.suppress(self._ray.exceptions.RayError):  # `receive` reports that the worker is lost
            while self._unsent:
                batch = self._unsent
                self._unsent = []
                await asyncio.wrap_future(self._ray_actor.put.remote(batch).future())


class RayWorker:
    """The Ray actor that runs one worker on a node, on an event loop of its own.

    None of its methods is an `async def`, with which Ray would run them all on one thread.
    """

    def __init__(self, project: ProjectFiles, wanted_version: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="trialyard-")
        project.install(Path(self._scratch.name))
        mailbox = _QueueMailbox()
        self._mailbox = mailbox
        self._loop = LoopThread("trialyard-ray").loop
        where = f"on the node {socket.gethostname()}"
        own_version = version("trialyard")
        if own_version != wanted_version:
            mailbox.send(messages.Failed(InputError(f"{where}, Trialyard is {own_version} and not {wanted_version}")))
        self._working = asyncio.run_coroutine_threadsafe(work(mailbox, where), self._loop)
        self._working.add_done_callback(lambda _: mailbox.send(None))

    def put(self, batch: list[object]) -> None:
        """Passes the dispatcher's messages to the worker."""
        for message in batch:
            self._loop.call_soon_threadsafe(self._mailbox.inbox.put_nowait, message)

    def take(self) -> list[object]:
        """Waits for the worker to send a message, and returns all that it has sent. A last None says that it ended."""
        outbox = self._mailbox.outbox
        batch = [outbox.get()]
        batch += [outbox.get() for _ in range(outbox.qsize())]
        if batch[-1] is None:
            self._scratch.cleanup()
            self._working.result()  # raises the error that ended the worker, if one did
        return batch


class _QueueMailbox:
    """The mailbox of a worker on a node. `RayWorker.put` fills its inbox, and `RayWorker.take` empties its outbox."""

    def __init__(self) -> None:
        self.inbox: asyncio.Queue[object] = asyncio.Queue()
        self.outbox: queue.SimpleQueue[object] = queue.SimpleQueue()

    def send(self, message: object) -> None:
        self.outbox.put(message)

    async def receive(self) -> Any:
        return await self.inbox.get()
