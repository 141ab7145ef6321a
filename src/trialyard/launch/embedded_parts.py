"""An orchestrator with no port, and the host of the services that run beside it."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from trialyard.launch.hosting import LocalServices
from trialyard.launch.inline import Parts
from trialyard.launch.orchestrator import Orchestrator, api_in_process


@asynccontextmanager
async def embedded_parts(orchestrator: Orchestrator, *, inline: bool) -> AsyncIterator[Parts]:
    async with AsyncExitStack() as services_last, orchestrator:
        api = api_in_process(orchestrator)
        services = LocalServices(api, inline=inline)
        services_last.push_async_callback(services.close)
        try:
            yield api, services
        finally:
            services.stop_redialling()
