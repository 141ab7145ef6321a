"""Gets the bytes of weights from one orchestrator, outside the trials' stream. It runs on the I/O thread."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import aclosing

from trialyard import pb
from trialyard.errors import Error, UnreachableError
from trialyard.service.actor import Unavailable
from trialyard.weights import read_checked
from trialyard.wire.api import Calls
from trialyard.wire.channel import Channel


class WeightsSource:
    """Fetches weights for one stream.

    A service that dialled in reads them through the orchestrator's `api`. A service that was dialled has no `api`: it
    sends a request on the stream, and the orchestrator answers by calling the service's `PutWeights`.
    """

    def __init__(self, channel: Channel, api: Calls | None) -> None:
        self._channel = channel
        self._api = api
        self._expected: dict[bytes, tuple[pb.WeightsVersion, asyncio.Future[bytes]]] = {}
        self._is_closed = False

    async def fetch(self, version: pb.WeightsVersion) -> bytes:
        """Returns a version's bytes, with their hash checked. Raises Unavailable if they cannot be had."""
        try:
            return await (_read(self._api, version) if self._api else self._request(version))
        except Unavailable:
            raise
        except Error as error:
            raise Unavailable(str(error), permanent=not isinstance(error, UnreachableError)) from None

    def expects(self, request_id: bytes) -> bool:
        """Returns whether this stream has a request with this id that is still waiting."""
        return request_id in self._expected

    async def take(self, request_id: bytes, chunks: AsyncIterator[pb.WeightsChunk]) -> None:
        """Answers a request with the chunks of a `PutWeights` call.

        If the call breaks off, the request is left waiting: the orchestrator sends the reason, or else the stream is
        lost too.
        """
        version, future = self._expected[request_id]
        data = await read_checked(version, chunks)
        if not future.done():
            future.set_result(data)

    def fail(self, request_id: bytes, failure: pb.Failure) -> None:
        """Ends a request with the orchestrator's reason, if it is still waiting."""
        if request_id not in self._expected:
            return
        _, future = self._expected[request_id]
        if not future.done():
            future.set_exception(Unavailable(failure.detail, permanent=failure.permanent))

    def close(self) -> None:
        """Fails the requests that are waiting, and all later ones, since the stream has ended."""
        self._is_closed = True
        for request_id in self._expected:
            self.fail(request_id, pb.Failure(detail="the orchestrator was lost"))

    async def _request(self, version: pb.WeightsVersion) -> bytes:
        if self._is_closed:
            raise UnreachableError("the orchestrator was lost")
        request = pb.WeightsRequest(id=os.urandom(16), weights=version)
        future = asyncio.Future[bytes]()
        self._expected[request.id] = version, future
        try:
            self._channel.send_now(pb.Frame(weights_request=request))
            return await future
        finally:
            del self._expected[request.id]


async def _read(api: Calls, version: pb.WeightsVersion) -> bytes:
    request = pb.ReadWeightsRequest(weights=pb.WeightsReference(name=version.name, version=version.version))
    async with aclosing(api.stream("ReadWeights", request)) as chunks:
        return await read_checked(version, chunks)
