"""Stops reading a reply at the payload limit, since a larger one could not be recorded."""

import functools
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any

from trialyard.agents.backends.base import RequestError
from trialyard.limits import PAYLOAD_MIB


async def limit_size(response: Any) -> None:
    """Makes a response's body raise RequestError at the payload limit. It is a hook for an HTTP client.

    The hook decompresses the body in the client's place, so that the limit applies to the unpacked size.
    """
    import httpx2

    source = httpx2.Response(200, headers=response.headers.raw, stream=response.stream, request=response.request)
    response.headers.pop("content-encoding", None)
    response.stream = _stream_class()(source)


@functools.cache
def _stream_class() -> Any:
    """Returns the class of a limited body. It is defined on first use, since httpx2 is an optional dependency."""
    import httpx2

    class Limited(httpx2.AsyncByteStream):
        """The decompressed chunks of a response, up to the payload limit."""

        def __init__(self, source: httpx2.Response) -> None:
            self._source = source

        async def __aiter__(self) -> AsyncIterator[bytes]:
            size = 0
            async with aclosing(self._source.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    size += len(chunk)
                    if size > PAYLOAD_MIB.value * 2**20:
                        raise RequestError(f"the reply is over {PAYLOAD_MIB.name()}")
                    yield chunk

        async def aclose(self) -> None:
            await self._source.aclose()

    return Limited
