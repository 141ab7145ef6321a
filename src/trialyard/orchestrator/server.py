"""The orchestrator as a whole: in this process, and optionally on a port."""

import asyncio
import logging
import os
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Self

from trialyard.logs import show_logs
from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.requests import Requests
from trialyard.signals import stop_requests
from trialyard.store.database import store_path
from trialyard.wire.api import ORCHESTRATOR, api_handlers
from trialyard.wire.transport import LOOPBACK, check_port_free, join_address, start_server

log = logging.getLogger("trialyard.orchestrator")

TEMPORARY = ":memory:"
Store = str | os.PathLike[str] | None


class Orchestrator:
    """Runs while its `async with` block does. Port 0 takes any free one, and None takes none."""

    def __init__(self, *, port: int | None = 9000, host: str = LOOPBACK, store: Store = None) -> None:
        self.port = port
        self._host = host
        self._store = store_path(store)

    @property
    def address(self) -> str:
        return join_address(self._host, self.port or 0)

    async def __aenter__(self) -> Self:
        if self.port is not None:
            check_port_free(self._host, self.port)
        async with AsyncExitStack() as stack:
            if str(self._store) == TEMPORARY:
                self._store = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trialyard-"))) / "trials.db"
            engine = Engine(self._store, embedded=self.port is None)
            self._api = Requests(engine)
            stack.push_async_callback(engine.recorder.close)
            stack.callback(setattr, self._api, "closed", True)
            try:
                await engine.end_orphans()
                if self.port is not None:
                    handlers = api_handlers(self._api, engine.directory.welcome)
                    server, self.port = await start_server(ORCHESTRATOR.full_name, handlers, self._host, self.port)
                    stack.push_async_callback(server.stop, 0.5)
            finally:
                stack.push_async_callback(engine.directory.close)
                stack.push_async_callback(engine.stop_trials)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()


def orchestrate(*, port: int = 9000, host: str = LOOPBACK, store: Store = None) -> None:
    """Runs an orchestrator until Ctrl-C or SIGTERM."""

    async def main() -> None:
        with stop_requests() as (stop, _):
            async with Orchestrator(port=port, host=host, store=store) as orchestrator:
                log.info("Orchestrator listening on %s, recording to %s", orchestrator.address, store_path(store))
                await stop.wait()
        log.info("Orchestrator stopped")

    show_logs()
    asyncio.run(main())
