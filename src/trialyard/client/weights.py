"""`client.weights`: publishes and reads versioned weights."""

import asyncio
import builtins
import contextlib
import hashlib
import io
import os
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import IO, Any

from trialyard import pb
from trialyard.client.session import ClientSession
from trialyard.errors import InputError
from trialyard.store.outputs import output_file
from trialyard.weights import (
    CHUNK_BYTES,
    Weights,
    WeightsInfo,
    check_weights_name,
    read_checked,
    read_info,
    read_reference,
    with_data,
    write_checked,
)

Data = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]


class WeightsClient:
    """A reference is `NAME@7`, `NAME@latest`, or the name alone for the latest."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session

    async def publish(self, name: str, data: Data, *, properties: Mapping[str, object] | None = None) -> int:
        """Stores bytes, a path's file or the rest of an open file as the next version, and returns its number."""
        check_weights_name(name)
        first = pb.WeightsUpload(name=name, properties={str(k): str(v) for k, v in (properties or {}).items()})
        with _opened(data) as file:
            async with aclosing(_parts(first, file)) as parts:
                return int((await self._session.api.upload("PublishWeights", parts)).version)

    async def info(self, reference: str) -> WeightsInfo:
        return read_info(await self._find(reference))

    async def get(self, reference: str) -> Weights:
        async with aclosing(self._read(version := await self._find(reference))) as chunks:
            return with_data(version, await read_checked(version, chunks))

    async def download(self, reference: str, path: str | os.PathLike[str]) -> WeightsInfo:
        """The file appears whole and checked, or not at all."""
        async with aclosing(self._read(version := await self._find(reference))) as chunks:
            with output_file(Path(path)) as file:
                await write_checked(version, chunks, file)
        return read_info(version)

    async def list(self, name: str = "") -> builtins.list[WeightsInfo]:
        """Of one name or of all, oldest first."""
        request = pb.ListWeightsRequest(name=name)
        found: builtins.list[WeightsInfo] = []
        while versions := (await self._session.api.call("ListWeights", request)).versions:
            found += map(read_info, versions)
            request.after.name, request.after.version = found[-1].name, found[-1].version
        return found

    async def watch(self, name: str) -> AsyncGenerator[WeightsInfo, None]:
        """The latest version, if there is one, and then each new one."""
        async with aclosing(self._session.api.stream("WatchWeights", pb.WeightsReference(name=name))) as versions:
            async for version in versions:
                yield read_info(version)

    async def delete(self, name: str, *versions: int, everything: bool = False) -> int:
        """Removes these versions, or all of the name's, and returns how many there were."""
        check_weights_name(name)
        if bool(versions) == everything or not all(type(one) is int and 0 < one < 2**63 for one in versions):
            raise InputError("say which versions to delete: their numbers, or everything=True")
        request = pb.WeightsNumbers(name=name, versions=versions or await self._session.weights_numbers(name))
        return int((await self._session.api.call("DeleteWeights", request)).count)

    async def _find(self, reference: str) -> Any:
        name, version = read_reference(reference) if "@" in str(reference) else (str(reference), 0)
        return await self._session.api.call("GetWeights", pb.WeightsReference(name=name, version=version))

    def _read(self, version: pb.WeightsVersion) -> AsyncGenerator[Any, None]:
        weights = pb.WeightsReference(name=version.name, version=version.version)
        return self._session.api.stream("ReadWeights", pb.ReadWeightsRequest(weights=weights))


@contextlib.contextmanager
def _opened(data: Any) -> Iterator[IO[bytes]]:
    try:
        if isinstance(data, str | os.PathLike):
            with Path(data).open("rb") as file:
                yield file
        elif isinstance(data, bytes | bytearray | memoryview):
            yield io.BytesIO(data)
        elif hasattr(data, "read") and not isinstance(data, io.TextIOBase):
            yield data
        else:
            raise InputError(f"weights are bytes, a path or a binary file, not a {type(data).__name__}: save it first")
    except OSError as error:
        raise InputError(f"cannot read {str(data)[:200]}: {error.strerror or error}") from None


async def _parts(first: pb.WeightsUpload, file: IO[bytes]) -> AsyncGenerator[pb.WeightsUpload, None]:
    digest = hashlib.sha256()

    def read() -> bytes:
        digest.update(data := file.read(CHUNK_BYTES))
        return data

    first.data = await asyncio.to_thread(read)
    if not first.data:
        raise InputError("there is nothing to publish: the data is empty, or the file is at its end")
    yield first
    while data := await asyncio.to_thread(read):
        yield pb.WeightsUpload(data=data)
    yield pb.WeightsUpload(sha256=digest.hexdigest())
