"""Publishes, finds and serves versions of weights, with all of the disk work kept off the event loop."""

import asyncio
import contextlib
import functools
import hmac
import logging
import uuid
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Mapping
from typing import IO, Any, TypeVar

from trialyard import pb
from trialyard._util.loops import News
from trialyard.errors import AccessError, InputError, NotFoundError, StoreError, UnreachableError
from trialyard.orchestrator.recorder import POLL_INTERVAL
from trialyard.store.base import Store, WantedVersion
from trialyard.store.thread import StoreThread
from trialyard.weights import CHUNK_BYTES, check_weights_name, damaged, read_reference, reference_to
from trialyard.wire.channel import Upload

log = logging.getLogger(__name__)
Result = TypeVar("Result")

_MOST_PUTS = 64  # uploads to services at a time
_MOST_PROPERTY_BYTES = 2**14  # kept small, since each seat is sent its weights' properties


class WeightsRegistry:
    """The store's weights, behind methods that the event loop can await."""

    def __init__(self, store: Store) -> None:
        self._store = store.weights
        self._release = store.release
        self._published = News()
        self._putting = asyncio.Semaphore(_MOST_PUTS)
        self._is_closed = False

    async def close(self) -> None:
        """Refuses further calls, and waits for the calls that are under way."""
        self._is_closed = True
        if "_thread" in vars(self):  # the thread is started on first use
            await _finish(self._thread, lambda: None)

    async def publish(self, parts: AsyncIterator[pb.WeightsUpload]) -> pb.WeightsVersion:
        """Stores an upload as the next version of its name, and returns that version. The last part has the hash."""
        first = await anext(parts, pb.WeightsUpload())
        check_weights_name(first.name)
        if sum(len(key) + len(value) for key, value in first.properties.items()) > _MOST_PROPERTY_BYTES:
            raise InputError(f"the properties of weights take at most {_MOST_PROPERTY_BYTES:,} characters")
        # A thread of its own keeps the upload's steps in order, even if the caller goes in the middle of a step.
        writing = StoreThread("trialyard-upload")
        opened = contextlib.ExitStack()
        try:
            upload = await writing.call(lambda: opened.enter_context(contextlib.closing(self._store.begin_upload())))
            part = first
            await writing.call(upload.add, part.data)
            while not part.sha256:
                following = await anext(parts, None)
                if following is None:
                    raise InputError("the upload ended before its hash, so nothing was published")
                part = following
                await writing.call(upload.add, part.data)
            if part.sha256 != upload.sha256:
                raise InputError("the data does not have the hash that came with it, so nothing was published")
            version = await writing.call(upload.publish, first.name, first.properties)
        finally:
            await asyncio.shield(_finish(writing, opened.close))
        self._published.tell()
        return version

    async def find(self, name: str, version: int) -> pb.WeightsVersion:
        """Returns one version of a name. Version 0 means the latest."""
        return await self.call(self._store.find, name, version)

    @contextlib.asynccontextmanager
    async def pinned(self, trials: Iterable[pb.TrialParams]) -> AsyncIterator[None]:
        """Fixes each seat's version, and keeps it from being deleted within the block, while the trials are stored.

        `latest` means the same version for all of these trials.
        """
        seats = defaultdict[WantedVersion, list[pb.ParticipantParams]](list)
        for params in trials:
            for actor in params.actors:
                if actor.weights:
                    name, number = read_reference(actor.weights)
                    seats[WantedVersion(name, number, or_next=actor.drawn)].append(actor)
                elif actor.HasField("pinned_weights"):
                    raise InputError("pinned_weights is the orchestrator's to set")
        if not seats:
            yield
            return
        async with self.hold() as hold_id:
            versions = await self.call(self._store.hold, hold_id, list(seats))
            for actors, version in zip(seats.values(), versions, strict=True):
                for actor in actors:
                    actor.pinned_weights.CopyFrom(version)
            yield

    @contextlib.asynccontextmanager
    async def hold(self) -> AsyncIterator[str]:
        """Yields the id of a new hold on the store, and at the block's end releases all that was held under it."""
        hold_id = uuid.uuid4().hex
        try:
            yield hold_id
        finally:
            # The thread that took the hold releases it, so the two stay in order even if this task was cancelled.
            try:
                await asyncio.shield(self.call(self._release, hold_id))
            except (StoreError, UnreachableError) as error:
                log.debug("A hold ends only with this process, since %s", error)

    async def hold_if_there(self, hold_id: str, name: str, version: int) -> None:
        """Keeps a version from being deleted, if it exists."""
        with contextlib.suppress(NotFoundError):
            await self.call(self._store.hold, hold_id, [WantedVersion(name, version)])

    async def put(self, request: pb.WeightsRequest, upload: Upload) -> None:
        """Uploads weights to a service that was dialled, and so cannot call the orchestrator to read them.

        The request must have the version's hash, which a service learns only from a seat that was given the weights.
        """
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
        """Returns the numbers of a name's versions, in order."""
        return await self.call(self._store.numbers, name)

    async def describe(self, name: str, properties: Mapping[str, str] | None) -> None:
        """Sets the properties of a name, as opposed to those of a version. None removes them."""
        await self.call(self._store.describe, name, properties)

    async def names(self) -> dict[str, dict[str, str]]:
        """Returns the names of the weights, each with its properties."""
        return await self.call(self._store.names)

    async def page(self, name: str, after: pb.WeightsReference) -> list[pb.WeightsVersion]:
        """Returns the next versions after a given version: of one name, or of all names if `name` is empty."""
        return await self.call(self._store.page, name, (after.name, after.version))

    async def delete(self, name: str, numbers: Collection[int]) -> None:
        await self.call(self._store.delete, name, numbers)

    async def read(self, version: pb.WeightsVersion, offset: int = 0) -> AsyncGenerator[pb.WeightsChunk, None]:
        """Yields a version's bytes in chunks, from `offset` on."""
        with await asyncio.to_thread(self._store.open, version) as file:
            file.seek(min(offset, version.size))
            while data := await asyncio.to_thread(_read_chunk, file, version):
                yield pb.WeightsChunk(data=data)

    async def watch(self, name: str, after: int) -> AsyncGenerator[pb.WeightsVersion, None]:
        """Yields each version of a name after the number `after`, as it is published. 0 begins with the latest."""
        check_weights_name(name)
        if not after:
            with contextlib.suppress(NotFoundError):  # the name's first version is then waited for
                latest = await self.find(name, 0)
                after = latest.version - 1
        while True:
            published = self._published.next
            versions = await self.page(name, pb.WeightsReference(name=name, version=after))
            for version in versions:
                after = version.version
                yield version
            with contextlib.suppress(TimeoutError):  # another process may publish to this store
                await asyncio.wait_for(published.wait(), 0 if versions else POLL_INTERVAL)

    @functools.cached_property
    def _thread(self) -> StoreThread:
        return StoreThread("trialyard-weights")

    async def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Runs a call to the store on the weights' thread, which keeps holds and their releases in order."""
        if self._is_closed:
            raise UnreachableError("the orchestrator has stopped")
        return await self._thread.call(function, *arguments)


def _read_chunk(file: IO[bytes], version: pb.WeightsVersion) -> bytes:
    try:
        return file.read(CHUNK_BYTES)
    except OSError as error:
        raise damaged(version, str(error)) from None


def check_same_weights(params: pb.TrialParams, original: pb.TrialParams) -> None:
    """Refuses a fork or a retry in which a version has other bytes than it had in the original trial."""
    played = {reference_to(actor.pinned_weights): actor.pinned_weights.sha256 for actor in original.actors}
    for version in (actor.pinned_weights for actor in params.actors if actor.weights):
        before = played.get(reference_to(version), version.sha256)
        if before != version.sha256:
            raise InputError(
                f"{reference_to(version)} is not what played in trial '{original.id}': its hash is "
                f"{version.sha256[:12]}, and was {before[:12]}. Publish those bytes, and name their version"
            )


async def _finish(thread: StoreThread, last_call: Callable[[], object]) -> None:
    """Runs a last call on a thread, after all of its earlier calls, and then stops the thread."""
    try:
        await thread.call(last_call)
    finally:
        thread.stop()
