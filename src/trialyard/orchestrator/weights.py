"""The orchestrator's weights, with all of their disk work kept off the event loop."""

import asyncio
import contextlib
import functools
import hmac
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from trialyard import pb
from trialyard.errors import AccessError, InputError, NotFoundError, UnreachableError
from trialyard.orchestrator.recorder import POLL_INTERVAL
from trialyard.store.sqlite.weights import WeightsStore
from trialyard.store.thread import StoreThread
from trialyard.weights import CHUNK_BYTES, check_weights_name, read_reference
from trialyard.wire.channel import Upload

Result = TypeVar("Result")

_PAGE = 1000
_MOST_PUTS = 64
_MOST_PROPERTY_BYTES = 2**14  # each seat is sent them
_LARGEST_NUMBER = 2**62  # that SQLite is given


class WeightsRegistry:
    def __init__(self, store: Path) -> None:
        self._store = WeightsStore(store)
        self._published = asyncio.Event()
        self._putting = asyncio.Semaphore(_MOST_PUTS)
        self._is_closed = False

    async def tidy(self) -> None:
        if self._store.folder.exists():
            await self._call(self._store.tidy)

    async def close(self) -> None:
        if "_thread" in vars(self):
            await self._call(self._store.close)
            self._thread.stop()
        self._is_closed = True

    async def publish(self, parts: AsyncIterator[pb.WeightsUpload]) -> pb.WeightsVersion:
        part = first = await anext(parts, pb.WeightsUpload())
        check_weights_name(first.name)
        if sum(len(key) + len(value) for key, value in first.properties.items()) > _MOST_PROPERTY_BYTES:
            raise InputError(f"the properties of weights take at most {_MOST_PROPERTY_BYTES:,} characters")
        # A thread of its own keeps its steps in order, even if the caller goes in the middle of one.
        writing, opened = StoreThread("trialyard-upload"), contextlib.ExitStack()
        try:
            upload = await writing.call(lambda: opened.enter_context(contextlib.closing(self._store.begin_upload())))
            await writing.call(upload.add, part.data)
            while not part.sha256:
                if (following := await anext(parts, None)) is None:
                    raise InputError("the upload ended before its hash, so nothing was published")
                await writing.call(upload.add, (part := following).data)
            if part.sha256 != upload.digest.hexdigest():
                raise InputError("the data does not have the hash that came with it, so nothing was published")
            await writing.call(upload.sync)
            version = await self._call(self._store.add, upload, first.name, first.properties)
        finally:
            await asyncio.shield(_finish(writing, opened.close))
        self._published.set()
        self._published = asyncio.Event()
        return version

    async def find(self, name: str, version: int) -> pb.WeightsVersion:
        return await self._call(self._store.find, name, min(version, _LARGEST_NUMBER))

    async def pin(self, trials: Iterable[pb.TrialParams]) -> None:
        """Fixes each seat's version. In one call, `latest` means the same for all."""
        found: dict[str, pb.WeightsVersion] = {}
        for actor in (actor for params in trials for actor in params.actors):
            if reference := actor.weights:
                found[reference] = found.get(reference) or await self.find(*read_reference(reference))
                actor.pinned_weights.CopyFrom(found[reference])
            elif actor.HasField("pinned_weights"):
                raise InputError("pinned_weights is the orchestrator's to set")

    async def put(self, request: pb.WeightsRequest, upload: Upload) -> None:
        """For a service that was dialled, and so cannot call us."""
        version = await self.find(request.weights.name, request.weights.version)
        if not hmac.compare_digest(version.sha256.encode(), request.weights.sha256.encode()):
            raise AccessError("no seat in this service has these weights")

        async def chunks() -> AsyncGenerator[pb.WeightsChunk, None]:
            yield pb.WeightsChunk(request=request.id)
            async with contextlib.aclosing(self.read(version)) as read:
                async for chunk in read:
                    yield chunk

        async with self._putting, contextlib.aclosing(chunks()) as all_chunks:
            await upload(all_chunks)

    async def numbers(self, name: str) -> list[int]:
        return await self._call(self._store.numbers, name)

    async def names(self) -> list[str]:
        return await self._call(self._store.names)

    async def page(self, name: str, after: pb.WeightsReference) -> list[pb.WeightsVersion]:
        place = max((after.name, min(after.version, _LARGEST_NUMBER)), (name, 0))
        return await self._call(self._store.page, name, place, _PAGE)

    async def delete(self, name: str, numbers: list[int]) -> None:
        if unknown := set(numbers) - set(await self.numbers(name)):
            await self.find(name, min(unknown) or _LARGEST_NUMBER)  # which raises, and says what there is
        await self._call(self._store.delete, name, numbers)

    async def read(self, version: pb.WeightsVersion, offset: int = 0) -> AsyncGenerator[pb.WeightsChunk, None]:
        with await asyncio.to_thread(self._store.open, version) as file:
            file.seek(min(offset, version.size))
            while data := await asyncio.to_thread(self._store.read, file, CHUNK_BYTES):
                yield pb.WeightsChunk(data=data)

    async def watch(self, name: str, after: int) -> AsyncGenerator[pb.WeightsVersion, None]:
        check_weights_name(name)
        with contextlib.suppress(NotFoundError):  # its first version is waited for
            after = after or (await self.find(name, 0)).version - 1
        while True:
            published = self._published
            for version in (found := await self.page(name, pb.WeightsReference(name=name, version=after))):
                after = version.version
                yield version
            with contextlib.suppress(TimeoutError):  # another process may publish to this store
                await asyncio.wait_for(published.wait(), 0 if found else POLL_INTERVAL)

    @functools.cached_property
    def _thread(self) -> StoreThread:
        return StoreThread("trialyard-weights")

    async def _call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        if self._is_closed:
            raise UnreachableError("the orchestrator has stopped")
        return await self._thread.call(function, *arguments)


async def _finish(thread: StoreThread, last_call: Callable[[], object]) -> None:
    try:
        await thread.call(last_call)
    finally:
        thread.stop()
