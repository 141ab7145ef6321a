"""Cogment's model registry over a store's weights: a model is a name, and its iterations are the versions."""

import base64
import contextlib
import hashlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.calls import log
from trialyard.cogment.handlers import Services, read_handle
from trialyard.errors import InputError, NotFoundError, StoreError, choose_from
from trialyard.orchestrator.weights import WeightsRegistry
from trialyard.store.opening import open_store
from trialyard.weights import check_hash, check_weights_name, in_ranges

TRANSIENT = "cogment_transient"  # a property of a version that was published, and not archived


@contextlib.asynccontextmanager
async def model_registry(location: Path, most_transient: int) -> AsyncIterator[Services]:
    """Opens the store at `location`, and yields the registry's gRPC service.

    Of the versions that were not archived, each model keeps the newest `most_transient`.
    """
    with contextlib.closing(open_store(location)) as store:
        weights = WeightsRegistry(store)
        try:
            log.info("The models are the weights of the store %s", location)
            yield _ModelRegistry(weights, most_transient).services()
        finally:
            await weights.close()


class _ModelRegistry:
    """The methods of the registry's gRPC service."""

    def __init__(self, weights: WeightsRegistry, most_transient: int) -> None:
        self._weights = weights
        self._most_transient = most_transient

    def services(self) -> Services:
        return {
            "ModelRegistrySP": {
                "CreateOrUpdateModel": self._describe,
                "DeleteModel": self._delete,
                "RetrieveModels": self._list,
                "CreateVersion": self._publish,
                "RetrieveVersionInfos": self._list_versions,
                "RetrieveVersionData": self._read,
                "VersionUpdate": self._watch,
            }
        }

    async def _describe(self, request: cog.CreateOrUpdateModelRequest, _: object) -> cog.CreateOrUpdateModelReply:
        """Creates a model, or replaces its properties."""
        name = request.model_info.model_id
        check_weights_name(name)
        await self._weights.describe(name, dict(request.model_info.user_data))
        return cog.CreateOrUpdateModelReply()

    async def _delete(self, request: cog.DeleteModelRequest, _: object) -> cog.DeleteModelReply:
        """Deletes a model's versions, and then the model itself."""
        if numbers := await self._numbers(request.model_id):
            await self._weights.delete(request.model_id, numbers)
        await self._weights.describe(request.model_id, None)
        return cog.DeleteModelReply()

    async def _list(self, request: cog.RetrieveModelsRequest, _: object) -> cog.RetrieveModelsReply:
        """Returns a page of the models, in the order of their names.

        The handle is the last name given out, since a position in the list would shift when a model is deleted.
        """
        models = await self._models(*request.model_ids)
        wanted = request.model_ids or models
        later = sorted(name for name in wanted if name > request.model_handle)
        names = later[: request.models_count or None]
        handle = names[-1] if names else request.model_handle
        infos = [cog.ModelInfo(model_id=name, user_data=models[name]) for name in names]
        return cog.RetrieveModelsReply(model_infos=infos, next_model_handle=handle)

    async def _publish(self, chunks: AsyncIterator[cog.CreateVersionRequestChunk], _: object) -> cog.CreateVersionReply:
        """Stores a new version of an existing model, from a header and the chunks of its data."""
        chunks = aiter(chunks)
        first = await anext(chunks, cog.CreateVersionRequestChunk())
        if not first.HasField("header"):
            raise InputError("a new version begins with its header")
        info = first.header.version_info
        await self._models(info.model_id)  # refuses an unknown model
        version = await self._weights.publish(_upload(info, chunks))
        if not info.archived:
            await self._prune(info.model_id)
        return cog.CreateVersionReply(version_info=_info_of(version))

    async def _prune(self, name: str) -> None:
        """Deletes a model's oldest transient versions, beyond the number that it keeps."""
        transient = [version.version async for version in self._versions(name, 0) if TRANSIENT in version.properties]
        for number in transient[: -self._most_transient]:
            with contextlib.suppress(InputError):  # it is in play and goes next time, or another publisher came first
                await self._weights.delete(name, [number])

    async def _list_versions(
        self, request: cog.RetrieveVersionInfosRequest, _: object
    ) -> cog.RetrieveVersionInfosReply:
        """Returns a page of the versions that the request lists, or else of all the model's versions.

        In the first case, the handle is a position in the request's own list. In the second it is the last version
        given out, since a position would shift when a version is deleted.
        """
        name = request.model_id
        known = await self._numbers(name)
        reply = cog.RetrieveVersionInfosReply(next_version_handle=request.version_handle)
        after = read_handle(request.version_handle)
        remaining = request.version_numbers[after:]
        if wanted := remaining[: request.versions_count or None]:
            versions = [await self._weights.find(name, _number(name, number, known)) for number in wanted]
            reply.version_infos.extend(map(_info_of, versions))
            reply.next_version_handle = str(after + len(wanted))
        elif not request.version_numbers:
            async for version in self._versions(name, after):
                reply.version_infos.append(_info_of(version))
                reply.next_version_handle = str(version.version)
                if len(reply.version_infos) == request.versions_count:
                    break
        return reply

    async def _versions(self, name: str, after: int) -> AsyncIterator[pb.WeightsVersion]:
        """Yields a model's versions whose numbers are above `after`, the oldest first."""
        while page := await self._weights.page(name, pb.WeightsReference(name=name, version=after)):
            for version in page:
                yield version
            after = page[-1].version

    async def _read(self, request: cog.RetrieveVersionDataRequest, context: Any) -> None:
        """Streams a version's data, and fails at the end if the data does not have its recorded hash."""
        name = request.model_id
        known = await self._numbers(name)
        version = await self._weights.find(name, _number(name, request.version_number, known))
        digest = hashlib.sha256()
        try:
            async with contextlib.aclosing(self._weights.read(version)) as chunks:
                async for chunk in chunks:
                    digest.update(chunk.data)
                    await context.write(cog.RetrieveVersionDataReplyChunk(data_chunk=chunk.data))
            check_hash(version, digest.hexdigest())
        except StoreError as error:
            log.error("%s", error)  # the SDK hides the error from its user, and only returns None
            raise

    async def _watch(self, request: cog.VersionUpdateRequest, context: Any) -> None:
        """Streams a model's latest version, and then each new version."""
        await self._models(request.model_id)
        async with contextlib.aclosing(self._weights.watch(request.model_id, 0)) as versions:
            async for version in versions:
                await context.write(cog.VersionUpdateReply(version_info=_info_of(version)))

    async def _models(self, *needed: str) -> dict[str, dict[str, str]]:
        """Returns every model's properties, by its name. Raises NotFoundError if a `needed` name is no model."""
        models = await self._weights.names()
        for name in needed:
            if name not in models:
                raise NotFoundError(f"there is no model '{name}'; {choose_from(name, models)}")
        return models

    async def _numbers(self, name: str) -> list[int]:
        """Returns the numbers of a model's versions, which may be none. Raises NotFoundError for no model."""
        with contextlib.suppress(NotFoundError):
            return await self._weights.numbers(name)
        await self._models(name)
        return []


def _number(name: str, wanted: int, known: list[int]) -> int:
    """Returns the version number that `wanted` means. A negative number counts back from the latest version."""
    if -len(known) <= wanted < 0:
        return known[wanted]
    if wanted not in known:
        raise NotFoundError(f"'{name}' has no version {wanted}; it has {in_ranges(known) or 'none'}")
    return wanted


async def _upload(
    info: cog.ModelVersionInfo, chunks: AsyncIterator[cog.CreateVersionRequestChunk]
) -> AsyncIterator[pb.WeightsUpload]:
    """Yields a Cogment upload as the store's messages: a header, the data, and at last the hash.

    The hash completes the upload, so it is held back if the data lacks the size or the hash that `info` announced.
    """
    properties = {key: value for key, value in info.user_data.items() if key != TRANSIENT}
    if not info.archived:
        properties[TRANSIENT] = "true"
    yield pb.WeightsUpload(name=info.model_id, properties=properties)
    digest = hashlib.sha256()
    size = 0
    async for chunk in chunks:
        data = chunk.body.data_chunk
        digest.update(data)
        size += len(data)
        yield pb.WeightsUpload(data=data)
    if size != info.data_size:
        raise InputError(f"{size:,} bytes came and not {info.data_size:,}, so nothing was published")
    if info.data_hash not in ("", base64.b64encode(digest.digest()).decode()):
        raise InputError("the data does not have the hash in its header, so nothing was published")
    yield pb.WeightsUpload(sha256=digest.hexdigest())


def _info_of(version: pb.WeightsVersion) -> cog.ModelVersionInfo:
    """Returns a version of the store's weights as Cogment describes a model's version."""
    return cog.ModelVersionInfo(
        model_id=version.name,
        version_number=version.version,
        creation_timestamp=int(version.published_at * 1e9),
        archived=TRANSIENT not in version.properties,
        data_hash=base64.b64encode(bytes.fromhex(version.sha256)).decode(),
        data_size=version.size,
        user_data={key: value for key, value in version.properties.items() if key != TRANSIENT},
    )
