"""The two ways to get a client: `connect` to a running orchestrator, or run an `embedded` one in this process."""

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
from trialyard.runtime.recording import catch_up
from trialyard.store.location import Location
from trialyard.store.opening import check_exists
from trialyard.wire.api import RECONNECT_SECONDS, RemoteApi
from trialyard.wire.security import Security

DEFAULT_ADDRESS = "127.0.0.1:9000"


class Connection:
    """Opens a client for the length of a block: `async with` gives a `Client`, and a plain `with` a `BlockingClient`.

    Trialyard makes it, in `ty.connect` and `ty.embedded`.
    """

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
    """Returns a connection to the orchestrator if one is named, or else to an embedded one on the store.

    With `must_exist`, a store that does not exist is refused, and not made. `inline` is as for `embedded`.
    """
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
    """Connects a client to an orchestrator that is already running.

    A class that you put in a trial's parameters runs in this process, as a service that dials in.

    Args:
        address: the orchestrator's HOST:PORT, with or without grpc:// before it. The default is 127.0.0.1:9000.
        security: the token and TLS files to present. By default, they are read from TRIALYARD_TOKEN and the other
            environment variables.
        reconnect_timeout: how many seconds to wait for an orchestrator that is lost, as in a restart; 10 by default.
            If the client has started a trial with a longer `reconnect_timeout`, it waits for that long.

    Returns:
        A context manager, which connects when it is entered. `async with` gives a `Client`, and a plain `with` gives
        a `BlockingClient`.

    Raises:
        UnreachableError: on entering, if no orchestrator answers at the address.
        AccessError: on entering, if the orchestrator refuses the token.
    """

    @asynccontextmanager
    async def open_client() -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            credentials = security or Security.from_environment()
            api = RemoteApi(address.removeprefix("grpc://"), credentials, reconnect_timeout)
            stack.push_async_callback(api.close)
            await api.reach()
            services = LocalServices(api)
            stack.push_async_callback(services.close)
            destination = Destination(orchestrator=address, security=credentials)
            session = ClientSession(api, services, destination, share_out=share_out, open_session=open_session)
            yield Client(await stack.enter_async_context(aclosing(session)))

    return Connection(open_client)


def embedded(*, store: Location = None, inline: bool = False) -> Connection:
    """Opens a client with an orchestrator of its own, which runs in this process and listens on no port.

    A class that you put in a trial's parameters runs in this process too, as a service with a thread of its own.

    Args:
        store: the path of the store, or ":memory:" for a store that is thrown away at the end. The default is the
            variable TRIALYARD_STORE, or else .trialyard/trials.db.
        inline: whether to run the orchestrator and all local code on one thread; False by default. That is faster, but
            a plain `def` that hangs then cannot be interrupted: it stops every trial, and the client, until it returns.

    Returns:
        A context manager, which starts the orchestrator when it is entered. `async with` gives a `Client`, and a plain
        `with` gives a `BlockingClient`.
    """

    @asynccontextmanager
    async def open_client() -> AsyncIterator[Client]:
        await catch_up(store)
        orchestrator = Orchestrator(port=None, store=store)
        parts = embedded_parts(orchestrator, inline=inline)
        if inline:
            parts = on_own_thread(parts)
        async with parts as (api, services):
            destination = Destination(store=store_of(orchestrator))
            session = ClientSession(api, services, destination, share_out=share_out, open_session=open_session)
            async with aclosing(session):
                yield Client(session)

    return Connection(open_client)


@asynccontextmanager
async def open_session(destination: Destination) -> AsyncIterator[ClientSession]:
    """Opens a worker's session with the orchestrator or the store of its run."""
    address = destination.orchestrator
    connection = connect(address, security=destination.security) if address else embedded(store=destination.store)
    async with connection as client:
        yield session_of(client)
