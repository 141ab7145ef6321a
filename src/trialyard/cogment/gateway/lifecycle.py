"""Implements Cogment's API for starting, ending and watching trials."""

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
_TERMINATION_SECONDS = 10  # how long a request for a hard end waits for its trials to end
_MOST_UNREAD = 100_000  # changes that a watcher may fall behind by


@dataclass(frozen=True)
class Settings:
    """The settings of a gateway, which `trialyard cogment services orchestrator` takes from its flags.

    Attributes:
        defaults: The parameters of a trial whose request has none, before the hooks change them.
        hooks: The endpoints of the pre-trial hooks, in the order in which they are called.
        spec: The spec for decoding the trials of Cogment environments.
        gc_frequency: Once in this many starts, ended trials leave the list and free their ids.
        actor_port: The port for client actors, if they have one of their own.
        directory: The directory in which empty and `cogment://discover` endpoints are looked up.
    """

    defaults: cog.TrialParams = field(default_factory=cog.TrialParams)
    hooks: Sequence[str] = ()
    spec: CompiledSpec | None = None
    gc_frequency: int = 10
    actor_port: int | None = None
    directory: DirectoryClient | None = None


class Lifecycle:
    """Cogment's lifecycle service. It shows only the trials that were started through it."""

    def __init__(self, engine: Engine, settings: Settings, tasks: Tasks) -> None:
        self.adapters: dict[str, CogmentTrial] = {}
        """The adapters of the trials that have not ended, by Cogment's id."""
        self._engine = engine
        self._settings = settings
        self._tasks = tasks
        self._infos: dict[str, CogmentTrialInfo] = {}
        self._watchers: dict[asyncio.Queue[cog.TrialListEntry | None], cog.TrialListRequest] = {}
        self._starts = 0

    async def start(self, request: cog.TrialStartRequest) -> str:
        """Starts a trial and returns its id, or an empty string if the id that was asked for is taken."""
        if not is_header(request.trial_id_requested):
            raise InputError("a trial id is printable ASCII, since it travels in headers")
        self._starts += 1
        if self._starts % self._settings.gc_frequency == 0:
            self._infos = {key: kept for key, kept in self._infos.items() if kept.state != cog.ENDED}
        trial_id = request.trial_id_requested or str(uuid.uuid4())
        if trial_id in self._infos:
            return ""
        info = CogmentTrialInfo(trial_id, request.params, request.user_id, on_change=self._announce)
        self._infos[trial_id] = info
        info.advance(cog.INITIALIZING)
        try:
            if not request.HasField("params"):
                info.params = await self._through_hooks(info, request)
            await self._launch(info)
        finally:
            if info.state == cog.INITIALIZING:  # the start has failed, so the trial is forgotten
                del self._infos[trial_id]
                info.advance(cog.ENDED)
        return trial_id

    async def terminate(self, ids: Sequence[str], *, hard: bool) -> None:
        """Asks trials to end, and passes over unknown ids. For a hard end, it waits a while for them to end."""
        if not ids:
            raise InputError("no trial was named: give `trial-id` metadata")
        adapters = [self.adapters[trial_id] for trial_id in ids if trial_id in self.adapters]
        for adapter in adapters:
            adapter.log_event(f"A {'hard' if hard else 'soft'} end was requested")
            if hard or adapter.info.state == cog.PENDING:
                adapter.trial.terminate(adapter.now(), hard=True)
            elif ENVIRONMENT not in adapter.peers:
                adapter.trial.terminate(adapter.now(), hard=False)
            if hard:
                for peer in adapter.peers.values():
                    peer.finished.set()
            adapter.stop_wanted = True  # a Cogment environment must be told before its last step
        if hard and adapters:
            waits = [asyncio.create_task(adapter.ended.wait()) for adapter in adapters]
            _, unfinished = await asyncio.wait(waits, timeout=_TERMINATION_SECONDS)
            for wait in unfinished:
                wait.cancel()

    def describe(self, ids: Sequence[str], request: cog.TrialInfoRequest) -> list[cog.TrialInfo]:
        """Describes the listed trials that have these ids, or all of them if no id is given."""
        return [
            self._infos[trial_id].describe(actors=request.get_actor_list, observations=request.get_latest_observation)
            for trial_id in ids or self._infos
            if trial_id in self._infos
        ]

    async def watch(self, request: cog.TrialListRequest) -> AsyncGenerator[cog.TrialListEntry, None]:
        """Yields the state of each listed trial, and then each change, as far as the request's filter allows."""
        present = []
        for info in self._infos.values():
            if entry := _entry(info, request):
                present.append(entry)
        # `_announce` bounds this queue, and ends it with None when it is full.
        news: asyncio.Queue[cog.TrialListEntry | None] = asyncio.Queue()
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
        """Tells the watchers of a trial's new state, and drops any watcher that is too far behind."""
        if info.state == cog.ENDED:
            self.adapters.pop(info.id, None)
        for news, request in list(self._watchers.items()):
            if news.qsize() >= _MOST_UNREAD:
                del self._watchers[news]
                news.put_nowait(None)
            elif entry := _entry(info, request):
                news.put_nowait(entry)

    async def _through_hooks(self, info: CogmentTrialInfo, request: cog.TrialStartRequest) -> cog.TrialParams:
        """Passes the default parameters through each pre-trial hook in turn, and returns the result."""
        passed = cog.PreTrialParams(params=self._settings.defaults)
        if request.HasField("config"):
            passed.params.trial_config.CopyFrom(request.config)
        for configured in self._settings.hooks:
            hook = await self._resolve(configured, "prehook")
            if hook != configured:  # the directory chose it, and not the operator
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
        """Resolves and translates a trial's parameters, and starts it in the engine with an adapter."""
        registry = self._engine.registry
        datalog = info.params.datalog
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
            adapter = CogmentTrial(trial, info, self._engine, self._tasks)
            self.adapters[info.id] = adapter
            self._infos[info.id] = info
            info.advance(cog.PENDING)
            if datalog.endpoint:
                adapter.datalog = Datalog(info)
                self._tasks.spawn(adapter.datalog.run(address, registry.endpoints.security_for(datalog.endpoint)))
            return adapter

        await self._engine.start(pb.StartTrialsRequest(trials=[params]), listen=adapt, busy_timeout=_BUSY_SECONDS)

    async def _resolve_all(self, params: cog.TrialParams, dialled_in: Container[str]) -> None:
        """Fills in the endpoints of the participants and the datalog that the directory must find.

        A participant with no endpoint is left as it is if a service with its implementation has dialled in.
        """
        participants: list[cog.EnvironmentParams | cog.ActorParams] = [params.environment, *params.actors]
        for participant in participants:
            kind = "environment"
            wanted = {"__implementation": participant.implementation}
            if isinstance(participant, cog.ActorParams):
                kind = "actor"
                wanted["__actor_class"] = participant.actor_class
            if participant.endpoint or participant.implementation not in dialled_in:
                participant.endpoint = await self._resolve(participant.endpoint, kind, wanted)
        if params.datalog.endpoint:
            params.datalog.endpoint = await self._resolve(params.datalog.endpoint, "datalog")

    async def _resolve(self, endpoint: str, kind: str, properties: Mapping[str, str] = {}) -> str:
        """Looks an empty or `cogment://discover` endpoint up in the directory, if any. Others stay as they are."""
        directory = self._settings.directory
        if directory and (not endpoint or is_discovered(endpoint)):
            return await directory.resolve(endpoint, kind, properties)
        return endpoint

    async def _free_id(self, wanted: str) -> str:
        """Returns the id to store a trial under: the wanted id, with a random suffix if the store has that."""
        recorder = self._engine.recorder
        try:
            await recorder.read(recorder.reader.get, [wanted])
        except NotFoundError:
            return wanted
        return f"{wanted}~{secrets.token_hex(4)}"


def _entry(info: CogmentTrialInfo, request: cog.TrialListRequest) -> cog.TrialListEntry | None:
    """Returns a trial's entry for a watcher, or None if the watcher's filter leaves its state out."""
    if request.filter and info.state not in request.filter:
        return None
    if request.full_info:
        return cog.TrialListEntry(info=info.describe())
    return cog.TrialListEntry(trial_id=info.id, state=info.state)
