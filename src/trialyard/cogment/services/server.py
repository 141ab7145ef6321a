"""Runs the directory, the model registry or the datastore as a process."""

import contextlib
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager

from trialyard._util.signals import stop_requests
from trialyard.cogment.calls import PACKAGE, log
from trialyard.cogment.discovery import Registration
from trialyard.cogment.handlers import Services, handlers_for
from trialyard.wire.security import Security, check_exposure
from trialyard.wire.transport import check_port_free, join_address, start_server


async def serve(
    name: str,
    running: AbstractAsyncContextManager[Services],
    host: str,
    port: int,
    registration: Registration | None = None,
    types: Sequence[str] = (),
) -> None:
    """Serves one of Cogment's services until Ctrl-C or SIGTERM.

    Args:
        name: The service's name in the logs.
        running: The block in which the service runs, which yields its gRPC services.
        host: The address to listen on.
        port: The port to listen on. 0 takes a free one.
        registration: The directory to register in, if any.
        types: The types of service that it registers as, with an entry for each.
    """
    security = Security.from_environment()
    check_exposure(security, host)
    check_port_free(host, port)
    with stop_requests() as (stop, _):
        async with contextlib.AsyncExitStack() as stack:
            services = await stack.enter_async_context(running)
            main_service = f"{PACKAGE}.{next(iter(services))}"
            handlers = handlers_for(services, security)
            server, port = await start_server(main_service, {}, host, port, security=security, others=handlers)
            stack.push_async_callback(server.stop, 0.5)
            if registration:
                await stack.enter_async_context(registration.held(dict.fromkeys(types, port), host, security))
            # Launch files wait for Cogment's words, which differ between its services.
            log.info("Listening on %s (%s server listening)", join_address(host, port), name)
            await stop.wait()
    log.info("The %s has stopped", name)
