"""`client.weights`, which publishes and reads versioned weights.

`blocking.py` repeats each public method with its docstring, so change the two together.
"""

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
    """Publishes and reads versioned weights. Trialyard makes it, as `client.weights`. Its methods are awaited.

    The versions of a name count up from 1, and never change. Trialyard never looks into their bytes.
    """

    def __init__(self, session: ClientSession) -> None:
        self._session = session

    async def publish(self, name: str, data: Data, *, properties: Mapping[str, object] | None = None) -> int:
        """Stores weights as the next version of a name. A call that is cut off leaves nothing, and is not tried again.

        Args:
            name: The name to publish under: up to 100 letters, digits and `_ . / -`.
            data: The bytes, the path of a file, or an open binary file, which is read from where it stands.
            properties: Facts to keep with the version, such as `{"step": 300}`. They are kept as text.

        Returns:
            The new version's number.

        Raises:
            InputError: The name is not allowed, or the data is empty, unreadable or of another type.
        """
        check_weights_name(name)
        as_text = {str(key): str(value) for key, value in (properties or {}).items()}
        first = pb.WeightsUpload(name=name, properties=as_text)
        with _opened(data) as file:
            async with aclosing(_parts(first, file)) as parts:
                published = await self._session.api.upload("PublishWeights", parts)
        return int(published.version)

    async def info(self, reference: str) -> WeightsInfo:
        """Looks up one version, without reading its bytes.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.

        Returns:
            The version's description.

        Raises:
            NotFoundError: There is no such name or version.
        """
        return read_info(await self._find(reference))

    async def get(self, reference: str) -> Weights:
        """Reads one version into memory, and checks its hash.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.

        Returns:
            The version, with its bytes in `data`.

        Raises:
            NotFoundError: There is no such name or version.
            StoreError: The stored bytes are damaged.
        """
        version = await self._find(reference)
        async with aclosing(self._read(version)) as chunks:
            return with_data(version, await read_checked(version, chunks))

    async def download(self, reference: str, path: str | os.PathLike[str]) -> WeightsInfo:
        """Writes one version's bytes to a file. The file appears whole and checked, or not at all.

        Args:
            reference: `NAME@7`, `NAME@latest`, or the name alone for the latest.
            path: The file to write.

        Returns:
            The description of the version that was written.

        Raises:
            NotFoundError: There is no such name or version.
            StoreError: The stored bytes are damaged.
        """
        version = await self._find(reference)
        async with aclosing(self._read(version)) as chunks:
            with output_file(Path(path)) as file:
                await write_checked(version, chunks, file)
        return read_info(version)

    async def list(self, name: str = "") -> builtins.list[WeightsInfo]:
        """Lists the published versions.

        Args:
            name: The name whose versions to list. By default, all names.

        Returns:
            A description of each version, by name and then oldest first.
        """
        request = pb.ListWeightsRequest(name=name)
        listed: builtins.list[WeightsInfo] = []
        while True:
            page = await self._session.api.call("ListWeights", request)
            if not page.versions:
                return listed
            listed += map(read_info, page.versions)
            request.after.name = listed[-1].name
            request.after.version = listed[-1].version

    async def watch(self, name: str) -> AsyncGenerator[WeightsInfo, None]:
        """Follows the versions of a name, until the iterator is closed.

        Args:
            name: The name to follow.

        Yields:
            The description of the latest version, if there is one, and then of each new version as it is published.
        """
        async with aclosing(self._session.api.stream("WatchWeights", pb.WeightsReference(name=name))) as versions:
            async for version in versions:
                yield read_info(version)

    async def delete(self, name: str, *versions: int, everything: bool = False) -> int:
        """Removes versions of a name: all that are asked for, or none. Their numbers are not used again.

        Args:
            name: The name whose versions to remove.
            *versions: The numbers of the versions.
            everything: True to remove all of the name's versions, in place of giving their numbers.

        Returns:
            The number of versions that were removed.

        Raises:
            InputError: Neither or both of `versions` and `everything` are given, or a running trial, evaluation or
                review has one of the versions.
        """
        check_weights_name(name)
        are_numbers = all(type(version) is int and 0 < version < 2**63 for version in versions)
        if bool(versions) == everything or not are_numbers:
            raise InputError("say which versions to delete: their numbers, or everything=True")
        request = pb.WeightsNumbers(name=name, versions=versions or await self._session.weights_numbers(name))
        deleted = await self._session.api.call("DeleteWeights", request)
        return int(deleted.count)

    async def _find(self, reference: str) -> Any:
        """Returns the `pb.WeightsVersion` that a reference, or a name alone, means."""
        name, version = read_reference(reference) if "@" in str(reference) else (str(reference), 0)
        return await self._session.api.call("GetWeights", pb.WeightsReference(name=name, version=version))

    def _read(self, version: pb.WeightsVersion) -> AsyncGenerator[Any, None]:
        weights = pb.WeightsReference(name=version.name, version=version.version)
        return self._session.api.stream("ReadWeights", pb.ReadWeightsRequest(weights=weights))


@contextlib.contextmanager
def _opened(data: Any) -> Iterator[IO[bytes]]:
    """Gives the data to publish as a binary file. An OSError, also while it is read, becomes an InputError."""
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
    """Yields the messages of an upload: the name with the first chunk, the other chunks, and last the hash."""
    digest = hashlib.sha256()

    def read() -> bytes:
        data = file.read(CHUNK_BYTES)
        digest.update(data)
        return data

    first.data = await asyncio.to_thread(read)
    if not first.data:
        raise InputError("there is nothing to publish: the data is empty, or the file is at its end")
    yield first
    while data := await asyncio.to_thread(read):
        yield pb.WeightsUpload(data=data)
    yield pb.WeightsUpload(sha256=digest.hexdigest())
