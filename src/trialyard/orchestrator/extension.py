"""The interface of a plug-in with which an orchestrator speaks another protocol."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.link import ServiceLink
from trialyard.wire.security import Security


class Extension(Protocol):
    """Adds another wire protocol, such as Cogment's, to an orchestrator."""

    def handlers(self) -> list[Any]:
        """Returns the gRPC handlers that it adds to the orchestrator's port."""

    def serving(self, host: str, port: int) -> AbstractAsyncContextManager[None]:
        """Returns a context for the work that needs the orchestrator to listen, such as announcing its address."""

    async def dial(self, endpoint: str, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        """Connects to an endpoint and has its link run. Returns why that ended, or None for another protocol."""

    async def close(self) -> None:
        """Lets go of its peers. The trials have ended by then."""


MakeExtension = Callable[[Engine, Security], Extension]
