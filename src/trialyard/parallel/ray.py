"""Workers that are actors on a Ray cluster."""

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
from trialyard.parallel.shipping import Sources
from trialyard.parallel.source import AUTO, Worker
from trialyard.parallel.worker import work
from trialyard.service.threads import threaded

log = logging.getLogger("trialyard.workers")

_CLIENT = "ray://"
_PROBE_SECONDS, _CONNECT_SECONDS = 5, 45


class _QueueMailbox:
    def __init__(self) -> None:
        self.inbox: asyncio.Queue[object] = asyncio.Queue()
        self.outbox: queue.SimpleQueue[object] = queue.SimpleQueue()

    def send(self, message: object) -> None:
        self.outbox.put(message)

    async def receive(self) -> Any:
        return await self.inbox.get()


class RayWorker:
    """On a node. With an `async def`, Ray would run all of its methods on one thread."""

    def __init__(self, sources: Sources, wanted_version: str) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="trialyard-")
        sources.install(Path(self._scratch.name))
        self._mailbox = mailbox = _QueueMailbox()
        self._loop, where = LoopThread("trialyard-ray").loop, f"on the node {socket.gethostname()}"
        if (own := version("trialyard")) != wanted_version:
            mailbox.send(messages.Failed(InputError(f"{where}, Trialyard is {own} and not {wanted_version}")))
        self._working = asyncio.run_coroutine_threadsafe(work(mailbox, where), self._loop)
        self._working.add_done_callback(lambda _: mailbox.send(None))

    def put(self, batch: list[object]) -> None:
        for message in batch:
            self._loop.call_soon_threadsafe(self._mailbox.inbox.put_nowait, message)

    def take(self) -> list[object]:
        outbox = self._mailbox.outbox
        batch = [outbox.get(), *(outbox.get() for _ in range(outbox.qsize()))]
        if batch[-1] is None:
            self._scratch.cleanup()
            self._working.result()
        return batch


class Cluster:
    destination: Destination | None = None
    start_seconds = 30.0

    def __init__(self, address: str, count: int | None, sources: Sources) -> None:
        """Without a `count` it takes every free CPU, and keeps asking for one more, so that a cluster can grow."""
        require("ray", "ray")
        if (address := os.environ.get("RAY_ADDRESS") or AUTO if address == AUTO else address) != AUTO:
            check_address(address.removeprefix(_CLIENT))
        self._address, self._count, self._sources = address, count, sources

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
        self._kind = self._ray.remote(num_cpus=1, max_concurrency=2)(RayWorker)
        self._shipped = self._ray.put(self._sources)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._is_own_connection:
            await asyncio.to_thread(self._ray.shutdown)

    def wanted(self, ready: int) -> int:
        return self._count or max(self._free_cpus, ready + 1)

    async def start(self) -> Worker:
        return _Actor(self._ray, self._kind.remote(self._shipped, version("trialyard")))

    async def _connect(self) -> None:
        address, options = self._address, dict[str, Any](logging_level=logging.ERROR, log_to_driver=False)
        try:
            if address != AUTO:
                own_address = await _probe(address.removeprefix(_CLIENT))
                options |= {} if address.startswith(_CLIENT) else {"_node_ip_address": own_address}
            async with asyncio.timeout(_CONNECT_SECONDS):  # Ray itself goes on trying for minutes
                await threaded(self._ray.init)(address, **options)
        except TimeoutError:
            raise UnreachableError(f"what listens at {address} does not answer as Ray does") from None
        except Exception as error:  # it has no common root, not even for a version that differs
            raise UnreachableError(f"cannot use Ray at {address}: {' '.join(str(error).split())}") from None


async def _probe(address: str) -> str:
    """Returns this machine's address on the way there."""
    host, _, port = address.rpartition(":")
    with await asyncio.to_thread(socket.create_connection, (host.strip("[]"), int(port)), _PROBE_SECONDS) as probe:
        own_address = str(probe.getsockname()[0])
    if not os.environ.get("RAY_USE_TLS"):
        async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            await asyncio.wait_for(channel.channel_ready(), _PROBE_SECONDS)
    return own_address


class _Actor:
    def __init__(self, ray: Any, handle: Any) -> None:
        self._ray, self._handle, self._how = ray, handle, "ended"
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
                self._received += await asyncio.wrap_future(self._handle.take.remote().future())
        except self._ray.exceptions.RayError as error:
            self._how = f"was lost ({' '.join(str(error).split())[-300:]})"
            return None
        return self._received.popleft()

    async def kill(self) -> str:
        if self._sending:
            self._sending.cancel()
        self._ray.kill(self._handle)
        return self._how

    async def _send_all(self) -> None:
        """One call at a time, since the actor's threads keep no order."""
        with contextlib.suppress(self._ray.exceptions.RayError):  # `receive` tells of the loss
            while self._unsent:
                batch, self._unsent = self._unsent, []
                await asyncio.wrap_future(self._handle.put.remote(batch).future())
