"""Plays trials on a Ray cluster, in shards, and copies their records into the local store."""

import asyncio
import contextlib
import itertools
import logging
import os
import socket
import tempfile
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path
from typing import Any, Self

from trialyard.client.client import Client
from trialyard.client.results import TrialResult, permanent_outage
from trialyard.core.params import check_address
from trialyard.errors import InputError, NotFoundError, UnreachableError
from trialyard.extras import require
from trialyard.launch.connection import embedded
from trialyard.launch.orchestrator import TEMPORARY, Store
from trialyard.spec.params import TrialParams, with_plain_settings
from trialyard.store.database import store_path
from trialyard.store.writer import Writer

_SHARD_WAVES = 4  # a shard is this many times its concurrency: little to lose with a node, yet worth its set-up
_NODE_LOSSES = 5


def _play_shard(trials: list[TrialParams], concurrency: int, folder: str) -> bytes | str:
    """Returns the shard's store, or the text of a mistake. Runs on a worker."""
    if os.path.isdir(folder):  # where module:Class is looked for
        os.chdir(folder)
    with tempfile.TemporaryDirectory(prefix="trialyard-") as scratch:
        path = Path(scratch) / "shard.db"
        try:
            with embedded(store=path) as client:
                for _ in client.run(trials, concurrency=concurrency):
                    pass
        except InputError as error:
            return f"on the node {socket.gethostname()}: {error}"
        return path.read_bytes()


class Cluster:
    def __init__(self, address: str, home: Client, store: Store, concurrency: int) -> None:
        require("ray", "ray")
        check_address(address)
        if str(store_path(store)) == TEMPORARY:
            raise InputError("a run on Ray needs a store on disk")
        self._address = address
        self._home = home
        self._store = store_path(store)
        self._concurrency = concurrency
        self._shard_size = concurrency * _SHARD_WAVES

    @property
    def width(self) -> int:
        """How many trials keep the cluster busy."""
        return self._shard_size * self._workers

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._connect)
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._connected_here:
            await asyncio.to_thread(self._ray.shutdown)

    async def run(self, trials: Iterable[TrialParams]) -> AsyncGenerator[TrialResult, None]:
        """A shard whose node dies is played again elsewhere. Only a whole shard is copied, so no trial counts twice."""
        upcoming, running = map(with_plain_settings, trials), dict[Any, list[str]]()
        task = self._ray.remote(num_cpus=1, max_retries=_NODE_LOSSES)(_play_shard)
        try:
            while True:
                while len(running) <= self._workers and (shard := list(itertools.islice(upcoming, self._shard_size))):
                    running[task.remote(shard, self._concurrency, os.getcwd())] = [str(params.id) for params in shard]
                if not running:
                    return
                ready, _ = await asyncio.to_thread(self._ray.wait, list(running), timeout=0.5)
                for reference in ready:
                    await asyncio.to_thread(self._bring_home, reference)
                    for trial_id in running.pop(reference):
                        with contextlib.suppress(NotFoundError):  # a permanent outage cuts a shard short
                            yield (result := await self._home.trial(trial_id).result())
                            if permanent_outage(result):
                                return
        finally:
            for reference in running:
                self._ray.cancel(reference)

    def _connect(self) -> None:
        # Ray would report usage, and find this machine's address by routing to a public one.
        # The second setting stops that; the address that we work out below is used in its place.
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
        import ray

        self._ray: Any = ray
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            host, _, port = self._address.rpartition(":")
            try:
                with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as probe:
                    own_address = probe.getsockname()[0]
                ray.init(self._address, _node_ip_address=own_address, logging_level=logging.ERROR, log_to_driver=False)
            except OSError as error:
                raise UnreachableError(f"cannot reach Ray at {self._address}: {error}") from None
        self._workers = max(int(self._ray.cluster_resources().get("CPU", 0)), 1)

    def _bring_home(self, reference: Any) -> None:
        try:
            shard = self._ray.get(reference)
        except self._ray.exceptions.RayError as error:
            raise UnreachableError(f"a shard failed on Ray; the same command resumes the run: {error}") from None
        if isinstance(shard, str):
            raise InputError(shard)
        with (
            tempfile.TemporaryDirectory(prefix="trialyard-") as scratch,
            contextlib.closing(Writer(self._store)) as writer,
        ):
            (Path(scratch) / "shard.db").write_bytes(shard)
            writer.absorb(Path(scratch) / "shard.db")
