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
    with contextlib.closing(open_store(location)) as store:
        weights = WeightsRegistry(store)
        try:
            log.info("The models are the weights of the store %s", location)
            yield _ModelRegistry(weights, most_transient).services()
        finally:
            await weights.close()


class _ModelRegistry:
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
        check_weights_name(name := request.model_info.model_id)
        await self._weights.describe(name, dict(request.model_info.user_data))
        return cog.CreateOrUpdateModelReply()

    async def _delete(self, request: cog.DeleteModelRequest, _: object) -> cog.DeleteModelReply:
        if numbers := await self._numbers(request.model_id):
            await self._weights.delete(request.model_id, numbers)
        await self._weights.describe(request.model_id, None)
        return cog.DeleteModelReply()

    async def _list(self, request: cog.RetrieveModelsRequest, _: object) -> cog.RetrieveModelsReply:
        """Here and below, a handle is the last one given out: a place would shift when one is deleted."""
        models = await self._models(*request.model_ids)
        later = sorted(name for name in request.model_ids or models if name > request.model_handle)
        names = later[: request.models_count or None]
        handle = names[-1] if names else request.model_handle
        infos = [cog.ModelInfo(model_id=name, user_data=models[name]) for name in names]
        return cog.RetrieveModelsReply(model_infos=infos, next_model_handle=handle)

    async def _publish(self, chunks: AsyncIterator[cog.CreateVersionRequestChunk], _: object) -> cog.CreateVersionReply:
        first = await anext(chunks := aiter(chunks), cog.CreateVersionRequestChunk())
        if not first.HasField("header"):
            raise InputError("a new version begins with its header")
        await self._models((info := first.header.version_info).model_id)
        version = await self._weights.publish(_upload(info, chunks))
        if not info.archived:
            await self._prune(info.model_id)
        return cog.CreateVersionReply(version_info=_info_of(version))

    async def _prune(self, name: str) -> None:
        transient = [one.version async for one in self._versions(name, 0) if TRANSIENT in one.properties]
        for number in transient[: -self._most_transient]:
            with contextlib.suppress(InputError):  # it is in play and goes next time, or another publisher came first
                await self._weights.delete(name, [number])

    async def _list_versions(
        self, request: cog.RetrieveVersionInfosRequest, _: object
    ) -> cog.RetrieveVersionInfosReply:
        name, known = request.model_id, await self._numbers(request.model_id)
        reply = cog.RetrieveVersionInfosReply(next_version_handle=request.version_handle)
        after = read_handle(request.version_handle)
        if wanted := request.version_numbers[after:][: request.versions_count or None]:
            found = [await self._weights.find(name, _number(name, number, known)) for number in wanted]
            reply.version_infos.extend(map(_info_of, found))
            reply.next_version_handle = str(after + len(wanted))  # in the request's own list
        elif not request.version_numbers:
            async for version in self._versions(name, after):
                reply.version_infos.append(_info_of(version))
                reply.next_version_handle = str(version.version)
                if len(reply.version_infos) == request.versions_count:
                    break
        return reply

    async def _versions(self, name: str, after: int) -> AsyncIterator[pb.WeightsVersion]:
        while page := await self._weights.page(name, pb.WeightsReference(name=name, version=after)):
            for version in page:
                yield version
            after = page[-1].version

    async def _read(self, request: cog.RetrieveVersionDataRequest, context: Any) -> None:
        name, digest = request.model_id, hashlib.sha256()
        version = await self._weights.find(name, _number(name, request.version_number, await self._numbers(name)))
        try:
            async with contextlib.aclosing(self._weights.read(version)) as chunks:
                async for chunk in chunks:
                    digest.update(chunk.data)
                    await context.write(cog.RetrieveVersionDataReplyChunk(data_chunk=chunk.data))
            check_hash(version, digest.hexdigest())
        except StoreError as error:
            log.error("%s", error)  # the SDK only returns None
            raise

    async def _watch(self, request: cog.VersionUpdateRequest, context: Any) -> None:
        await self._models(request.model_id)
        async with contextlib.aclosing(self._weights.watch(request.model_id, 0)) as versions:
            async for version in versions:
                await context.write(cog.VersionUpdateReply(version_info=_info_of(version)))

    async def _models(self, *needed: str) -> dict[str, dict[str, str]]:
        """Returns each model's properties."""
        models = await self._weights.names()
        for name in needed:
            if name not in models:
                raise NotFoundError(f"there is no model '{name}'; {choose_from(name, models)}")
        return models

    async def _numbers(self, name: str) -> list[int]:
        with contextlib.suppress(NotFoundError):
            return await self._weights.numbers(name)
        await self._models(name)
        return []


def _number(name: str, wanted: int, known: list[int]) -> int:
    """A negative one counts back from the latest."""
    if -len(known) <= wanted < 0:
        return known[wanted]
    if wanted not in known:
        raise NotFoundError(f"'{name}' has no version {wanted}; it has {in_ranges(known) or 'none'}")
    return wanted


async def _upload(
    info: cog.ModelVersionInfo, chunks: AsyncIterator[cog.CreateVersionRequestChunk]
) -> AsyncIterator[pb.WeightsUpload]:
    properties = {key: value for key, value in info.user_data.items() if key != TRANSIENT}
    yield pb.WeightsUpload(name=info.model_id, properties=properties | ({} if info.archived else {TRANSIENT: "true"}))
    digest, size = hashlib.sha256(), 0
    async for chunk in chunks:
        digest.update(data := chunk.body.data_chunk)
        size += len(data)
        yield pb.WeightsUpload(data=data)
    if size != info.data_size:
        raise InputError(f"{size:,} bytes came and not {info.data_size:,}, so nothing was published")
    if info.data_hash not in ("", base64.b64encode(digest.digest()).decode()):
        raise InputError("the data does not have the hash in its header, so nothing was published")
    yield pb.WeightsUpload(sha256=digest.hexdigest())


def _info_of(version: pb.WeightsVersion) -> cog.ModelVersionInfo:
    return cog.ModelVersionInfo(
        model_id=version.name,
        version_number=version.version,
        creation_timestamp=int(version.published_at * 1e9),
        archived=TRANSIENT not in version.properties,
        data_hash=base64.b64encode(bytes.fromhex(version.sha256)).decode(),
        data_size=version.size,
        user_data={key: value for key, value in version.properties.items() if key != TRANSIENT},
    )
