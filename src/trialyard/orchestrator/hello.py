"""Asks a listening service what it offers, without giving it a trial."""

import asyncio

from trialyard import pb
from trialyard.core.params import DIALLED
from trialyard.errors import InputError, UnreachableError
from trialyard.orchestrator.endpoints import Endpoints
from trialyard.wire.api import dial_service
from trialyard.wire.channel import ANOTHER_KIND, Channel
from trialyard.wire.codec import EventBatch
from trialyard.wire.frames import to_frame

_GREETING_SECONDS = 10


async def read_hello(endpoint: str) -> pb.Hello:
    """Dials a service, and returns the Hello in which it describes itself."""
    hellos: list[pb.Hello] = []

    async def listen(channel: Channel) -> str:
        def receive(batch: EventBatch) -> None:
            frames = map(to_frame, batch.events[:1])
            hellos.extend(frame.hello for frame in frames if frame.HasField("hello"))
            channel.stop("its first frame is not a Hello")  # this reason is shown only if there was no Hello

        silent = f"it sent no Hello within {_GREETING_SECONDS} s"
        timer = asyncio.get_running_loop().call_later(_GREETING_SECONDS, channel.stop, silent)
        try:
            return await channel.run(receive)
        finally:
            timer.cancel()

    why = await dial_service(endpoint.removeprefix(DIALLED), listen, Endpoints.load().security_for(endpoint))
    if why == ANOTHER_KIND:
        raise InputError(f"{endpoint} does not describe itself: {why}. For a Cogment service, name its cogment.yaml")
    if not hellos:
        raise UnreachableError(f"cannot reach {endpoint}: {why}")
    return hellos[0]


async def hello_if_any(endpoint: str) -> pb.Hello:
    """Returns a service's Hello, or an empty Hello if it gives none.

    The trials that need such a service then say what is wrong, or wait for it.
    """
    try:
        Endpoints.load().check(endpoint)
        return await read_hello(endpoint)
    except (InputError, UnreachableError):
        return pb.Hello()
