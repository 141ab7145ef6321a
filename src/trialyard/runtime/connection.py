"""The two ways to get a client."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, asynccontextmanager

from trialyard.client.blocking import BlockingClient, wait_for
from trialyard.client.client import Client, session_of
from trialyard.client.session import ClientSession, Destination
from trialyard.errors import InputError
from trialyard.parallel.running import share_out
from trialyard.runtime.embedded import embedded_parts, on_own_thread
from trialyard.runtime.hosting import LocalServices
from trialyard.runtime.orchestrator import Orchestrator, store_of
from trialyard.runtime.shared_engine import catch_up
from trialyard.store.location import Location
from trialyard.store.opening import check_exists
from trialyard.wire.api import RECONNECT_SECONDS, RemoteApi
from trialyard.wire.security import Security

DEFAULT_ADDRESS = "127.0.0.1:9000"


class Connection:
    """`async with` gives the client, and `with` the blocking one."""

    def __init__(self, open_client: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self._open_client = open_client

    async def __aenter__(self) -> Client:
        self._context = self._open_client()
        return await self._context.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._context.__aexit__(None, None, None)

    def __enter__(self) -> BlockingClient:
        return BlockingClient(wait_for(self.__aenter__()))

    def __exit__(self, *_: object) -> None:
        if not sys.is_finalizing():  # a generator that was left open gets here too late
            wait_for(self.__aexit__())


def connection_to(
    orchestrator: str | None, store: Location, *, must_exist: bool = False, inline: bool = False
) -> Connection:
    if orchestrator == "":  # as from an unset shell variable: it must not mean the default store
        raise InputError("the orchestrator's address is empty: give one, or leave it out")
    if orchestrator and store:
        raise InputError("give a store or an orchestrator, not both: an orchestrator has its own store")
    if must_exist and not orchestrator:
        check_exists(store)
    return connect(orchestrator) if orchestrator else embedded(store=store, inline=inline)


def connect(
    address: str = DEFAULT_ADDRESS, *, security: Security | None = None, reconnect_timeout: float = RECONNECT_SECONDS
) -> Connection:
    """A client of the orchestrator at HOST:PORT. It waits out a restart for this long, or as long as its trials do."""

    @asynccontextmanager
    async def open_client() -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            credentials = security or Security.from_environment()
            api = RemoteApi(address.removeprefix("grpc://"), credentials, reconnect_timeout)
            stack.push_async_callback(api.close)
            await api.reach()
            services = LocalServices(api)
            stack.push_async_callback(services.close)
            session = ClientSession(
                api, services, Destination(None, address, credentials), share_out=share_out, open_session=open_session
            )
            yield Client(await stack.enter_async_context(aclosing(session)))

    return Connection(open_client)


def embedded(*, store: Location = None, inline: bool = False) -> Connection:
    """A client with an orchestrator of its own, in this process. The store ":memory:" is thrown away at the end.

    `inline` runs the orchestrator and all local code on one thread, which is faster. But a plain `def` that hangs
    then cannot be interrupted: it stops every trial, and the client, until it returns.
    """

    @asynccontextmanager
    async def open_client() -> AsyncIterator[Client]:
        await catch_up(store)
        parts = embedded_parts(orchestrator := Orchestrator(port=None, store=store), inline=inline)
        async with (
            on_own_thread(parts) if inline else parts as (api, services),
            aclosing(
                ClientSession(
                    api, services, Destination(store_of(orchestrator)), share_out=share_out, open_session=open_session
                )
            ) as session,
        ):
            yield Client(session)

    return Connection(open_client)


@asynccontextmanager
async def open_session(destination: Destination) -> AsyncIterator[ClientSession]:
    """Opens a worker's session with the orchestrator or the store of its run."""
    address = destination.orchestrator
    connection = connect(address, security=destination.security) if address else embedded(store=destination.store)
    async with connection as client:
        yield session_of(client)
