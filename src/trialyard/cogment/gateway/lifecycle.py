"""Cogment's API for starting, ending and watching trials. It shows the trials that were started through it."""

import asyncio
import secrets
import uuid
from collections.abc import AsyncGenerator, Container, Mapping, Sequence
from dataclasses import dataclass, field

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.calls import Tasks, dial, is_header, stub
from trialyard.cogment.discovery import DirectoryClient
from trialyard.cogment.gateway.datalog import Datalog, check_excluded
from trialyard.cogment.gateway.trial_adapter import ENVIRONMENT, CogmentTrial
from trialyard.cogment.params import address_of, to_native
from trialyard.cogment.trial_info import CogmentTrialInfo
from trialyard.core.trial import TrialMachine
from trialyard.errors import Error, InputError, LimitError, NotFoundError
from trialyard.orchestrator.engine import Engine
from trialyard.spec.notation import is_discovered
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.channel import explain
from trialyard.wire.security import call_metadata

_BUSY_SECONDS = 600  # a service of Cogment's SDK answers nothing while its user's code blocks
_HOOK_SECONDS = 120
_TERMINATION_SECONDS = 10
_MOST_UNREAD = 100_000


@dataclass(frozen=True)
class Settings:
    defaults: cog.TrialParams = field(default_factory=cog.TrialParams)
    hooks: Sequence[str] = ()
    spec: CompiledSpec | None = None
    """For decoding the trials of Cogment environments."""
    gc_frequency: int = 10
    """Ended trials leave the list, and free their ids, at every start of this many."""
    actor_port: int | None = None
    directory: DirectoryClient | None = None


class Lifecycle:
    def __init__(self, engine: Engine, settings: Settings, tasks: Tasks) -> None:
        self.adapters: dict[str, CogmentTrial] = {}
        """Of the trials that have not ended."""
        self._engine = engine
        self._settings = settings
        self._tasks = tasks
        self._infos: dict[str, CogmentTrialInfo] = {}
        self._watchers: dict[asyncio.Queue[cog.TrialListEntry | None], cog.TrialListRequest] = {}
        self._starts = 0

    async def start(self, request: cog.TrialStartRequest) -> str:
        """Returns the trial's id, or nothing if the one asked for is taken."""
        if not is_header(request.trial_id_requested):
            raise InputError("a trial id is printable ASCII, since it travels in headers")
        self._starts += 1
        if self._starts % self._settings.gc_frequency == 0:
            self._infos = {key: kept for key, kept in self._infos.items() if kept.state != cog.ENDED}
        trial_id = request.trial_id_requested or str(uuid.uuid4())
        if trial_id in self._infos:
            return ""
        info = self._infos[trial_id] = CogmentTrialInfo(trial_id, request.params, request.user_id, self._announce)
        info.advance(cog.INITIALIZING)
        try:
            if not request.HasField("params"):
                info.params = await self._through_hooks(info, request)
            await self._launch(info)
        finally:
            if info.state == cog.INITIALIZING:
                del self._infos[trial_id]
                info.advance(cog.ENDED)
        return trial_id

    async def terminate(self, ids: Sequence[str], *, hard: bool) -> None:
        if not ids:
            raise InputError("no trial was named: give `trial-id` metadata")
        adapters = [self.adapters[trial_id] for trial_id in ids if trial_id in self.adapters]
        for adapter in adapters:
            adapter.log_event(f"A {'hard' if hard else 'soft'} end was requested")
            if hard or adapter.info.state == cog.PENDING or ENVIRONMENT not in adapter.peers:
                adapter.trial.terminate(adapter.now(), hard=hard or adapter.info.state == cog.PENDING)
            if hard:
                for peer in adapter.peers.values():
                    peer.finished.set()
            adapter.stop_wanted = True  # a Cogment environment must be told before its last step
        if hard and adapters:
            waits = [asyncio.create_task(adapter.ended.wait()) for adapter in adapters]
            for wait in (await asyncio.wait(waits, timeout=_TERMINATION_SECONDS))[1]:
                wait.cancel()

    def describe(self, ids: Sequence[str], request: cog.TrialInfoRequest) -> list[cog.TrialInfo]:
        return [
            self._infos[trial_id].describe(actors=request.get_actor_list, observations=request.get_latest_observation)
            for trial_id in ids or self._infos
            if trial_id in self._infos
        ]

    async def watch(self, request: cog.TrialListRequest) -> AsyncGenerator[cog.TrialListEntry, None]:
        present = [entry for info in self._infos.values() if (entry := _entry(info, request))]
        news: asyncio.Queue[cog.TrialListEntry | None] = asyncio.Queue()  # bounded in _announce
        self._watchers[news] = request
        try:
            for entry in present:
                yield entry
            while change := await news.get():
                yield change
            raise LimitError(f"the watcher fell over {_MOST_UNREAD:,} changes behind")
        finally:
            self._watchers.pop(news, None)

    def _announce(self, info: CogmentTrialInfo) -> None:
        if info.state == cog.ENDED:
            self.adapters.pop(info.id, None)
        for news, request in list(self._watchers.items()):
            if news.qsize() >= _MOST_UNREAD:
                del self._watchers[news]
                news.put_nowait(None)
            elif entry := _entry(info, request):
                news.put_nowait(entry)

    async def _through_hooks(self, info: CogmentTrialInfo, request: cog.TrialStartRequest) -> cog.TrialParams:
        passed = cog.PreTrialParams(params=self._settings.defaults)
        if request.HasField("config"):
            passed.params.trial_config.CopyFrom(request.config)
        for named in self._settings.hooks:
            if (hook := await self._resolve(named, "prehook")) != named:
                self._engine.registry.endpoints.check(hook)
            security = self._engine.registry.endpoints.security_for(hook)
            async with dial(address_of(hook, "a hook"), security) as channel:
                call = stub(channel, "TrialHooksSP", "OnPreTrial")
                try:
                    passed = await call(passed, timeout=_HOOK_SECONDS, metadata=info.metadata + call_metadata(security))
                except grpc.aio.AioRpcError as error:
                    raise Error(f"the pre-trial hook at {hook} failed: {explain(error)}") from None
        return passed.params

    async def _launch(self, info: CogmentTrialInfo) -> None:
        registry, datalog = self._engine.registry, info.params.datalog
        dialled_in = {name for link in registry.replicas for name in link.implementations}
        await self._resolve_all(info.params, dialled_in)
        params = to_native(info.params, dialled_in)
        if datalog.endpoint:
            address = address_of(datalog.endpoint, "a datalog")
            registry.endpoints.check(datalog.endpoint)
            check_excluded(datalog)
        params.id = await self._free_id(info.id)
        if params.id != info.id:
            params.properties["cogment_id"] = info.id
        if info.user_id:
            params.properties["cogment_user"] = info.user_id

        def adapt(trial: TrialMachine) -> CogmentTrial:
            adapter = self.adapters[info.id] = CogmentTrial(trial, info, self._engine, self._tasks)
            self._infos[info.id] = info
            info.advance(cog.PENDING)
            if datalog.endpoint:
                adapter.datalog = Datalog(info)
                self._tasks.spawn(adapter.datalog.run(address, registry.endpoints.security_for(datalog.endpoint)))
            return adapter

        await self._engine.start(pb.StartTrialsRequest(trials=[params]), listen=adapt, busy_timeout=_BUSY_SECONDS)

    async def _resolve_all(self, params: cog.TrialParams, dialled_in: Container[str]) -> None:
        participants: list[cog.EnvironmentParams | cog.ActorParams] = [params.environment, *params.actors]
        for one in participants:
            kind, wanted = "environment", {"__implementation": one.implementation}
            if isinstance(one, cog.ActorParams):
                kind, wanted["__actor_class"] = "actor", one.actor_class
            if one.endpoint or one.implementation not in dialled_in:
                one.endpoint = await self._resolve(one.endpoint, kind, wanted)
        if params.datalog.endpoint:
            params.datalog.endpoint = await self._resolve(params.datalog.endpoint, "datalog")

    async def _resolve(self, endpoint: str, kind: str, properties: Mapping[str, str] = {}) -> str:
        if (directory := self._settings.directory) and (not endpoint or is_discovered(endpoint)):
            return await directory.resolve(endpoint, kind, properties)
        return endpoint

    async def _free_id(self, wanted: str) -> str:
        recorder = self._engine.recorder
        try:
            await recorder.read(recorder.reader.get, [wanted])
        except NotFoundError:
            return wanted
        return f"{wanted}~{secrets.token_hex(4)}"


def _entry(info: CogmentTrialInfo, request: cog.TrialListRequest) -> cog.TrialListEntry | None:
    if request.filter and info.state not in request.filter:
        return None
    if request.full_info:
        return cog.TrialListEntry(info=info.describe())
    return cog.TrialListEntry(trial_id=info.id, state=info.state)
