"""A Cogment service at a grpc:// endpoint, as a host for environments and actors."""

import asyncio
from collections.abc import Awaitable, Callable

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard import pb
from trialyard.cogment.calls import Tasks, dial, is_header, stub
from trialyard.cogment.gateway.actor import CogmentActor
from trialyard.cogment.gateway.environment import CogmentEnvironment
from trialyard.cogment.gateway.participant import UNNAMED, CogmentParticipant
from trialyard.cogment.gateway.trial_adapter import CogmentTrial, place_of
from trialyard.core.catch_up import History
from trialyard.core.params import DIALLED
from trialyard.core.participants import (
    DEFAULT_RESPONSE_TIMEOUT,
    AnnouncedImplementation,
    Participant,
    SeatState,
)
from trialyard.core.trial import TrialMachine
from trialyard.errors import InputError
from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.link import ServiceLink
from trialyard.orchestrator.native_link import GREETING_SECONDS, SILENT
from trialyard.spec.payloads import SpecPayloads
from trialyard.spec.spec import CompiledSpec
from trialyard.wire.security import Security, call_metadata

_SERVICES = {False: "EnvironmentSP", True: "ServiceActorSP"}  # by whether it is for actors
_ANY = "(any, by Cogment's protocol)"


def check_trial(params: pb.TrialParams) -> None:
    if params.reconnect_timeout:
        raise InputError(
            "a trial with a Cogment participant cannot be recovered, since Cogment's environments take no seed and "
            "its actors cannot be restored: leave reconnect_timeout out"
        )
    if params.HasField("fork"):
        raise InputError("a fork cannot have a Cogment participant, since that cannot be given a past")
    if not is_header(params.id):
        raise InputError("a trial with a Cogment participant needs an id of printable ASCII")


class CogmentLink(ServiceLink):
    """It does not say which implementations it has, so a wrong name fails only its trial."""

    def __init__(
        self, endpoint: str, security: Security, engine: Engine, tasks: Tasks, spec: CompiledSpec | None
    ) -> None:
        """`spec` is for trials that bring none."""
        super().__init__(endpoint)
        self._spec = spec
        self._channel = dial(endpoint.removeprefix(DIALLED), security)
        self._metadata = call_metadata(security)
        self._engine = engine
        self._tasks = tasks
        self._calls: set[asyncio.Task[None]] = set()
        self._stopped = asyncio.Event()

    async def serve(self, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        """None if what listens there is not a Cogment service."""
        try:
            for is_actor, offers in ((False, self.environments), (True, self.actors)):
                if await self._has(_SERVICES[is_actor]):
                    offers[_ANY] = AnnouncedImplementation(pb.Implementation(), "")
            return await run_link(self) if self.environments or self.actors else None
        except TimeoutError:
            return SILENT
        finally:
            self._tasks.spawn(self._disconnect())

    async def run(self) -> str:
        """Each trial notices a loss on its own call. This only makes the next one dial anew."""
        waits = [
            asyncio.ensure_future(self._channel.wait_for_state_change(grpc.ChannelConnectivity.READY)),
            asyncio.ensure_future(self._stopped.wait()),
        ]
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        for wait in waits:
            wait.cancel()
        return "the connection was closed"

    def stop(self, why: str) -> None:
        self._stopped.set()

    @property
    def load(self) -> int:
        return len(self._calls)

    def validate(self, params: pb.TrialParams) -> None:
        check_trial(params)

    def offer(
        self, name: str, game: CompiledSpec | None, trial: pb.TrialParams, *, is_actor: bool
    ) -> AnnouncedImplementation:
        if not (self.actors if is_actor else self.environments):
            raise InputError(f"the Cogment service at {self.endpoint} has no {'actor' if is_actor else 'environment'}")
        if is_actor:
            return AnnouncedImplementation(pb.Implementation(name=name), "")
        game = game or self._spec or self._spec_from_actors(trial)
        self.specs[game.id] = game
        announced = pb.Implementation(name=name or UNNAMED, spec=game.wire, unseeded=True)
        return AnnouncedImplementation(announced, game.id, SpecPayloads(game))

    def bind(
        self,
        trial: TrialMachine,
        participant: Participant,
        offer: AnnouncedImplementation,
        now: float,
        history: History | None,
    ) -> None:
        adapter, place = CogmentTrial.of(trial, self._engine, self._tasks), place_of(participant)
        if place in adapter.peers:
            return  # it has been dialled, and takes its seat when it sends init_output
        if isinstance(participant, SeatState):
            peer = adapter.peers[place] = CogmentActor(adapter, participant, self.endpoint)
            if adapter.info.on_change is None and not participant.params.HasField("initial_connection_timeout"):
                trial.waits.expect(participant.name, now + DEFAULT_RESPONSE_TIMEOUT)
            self._call(peer)
        else:
            adapter.peers[place] = CogmentEnvironment(adapter, self.endpoint, self._call)
            adapter.bind(adapter.peers[place], offer)

    def _call(self, peer: CogmentParticipant) -> None:
        if self._stopped.is_set():
            return peer.lose("the connection was closed")
        method = stub(self._channel, _SERVICES[isinstance(peer, CogmentActor)], "RunTrial")
        self._calls.add(task := self._tasks.spawn(peer.dial(method, self._metadata)))
        return task.add_done_callback(self._calls.discard)

    def _links_at(self, endpoint: str) -> list[ServiceLink]:
        registry = self._engine.registry
        if not endpoint:
            return registry.replicas
        return [registry.links[endpoint]] if endpoint in registry.links else []

    def _spec_from_actors(self, trial: pb.TrialParams) -> CompiledSpec:
        for actor in trial.actors:
            for link in self._links_at(actor.endpoint):
                if (offer := link.actors.get(actor.implementation)) and offer.announced.spec.descriptors:
                    return link.specs[offer.spec_id]
        return CompiledSpec.opaque(actor.actor_class for actor in trial.actors)

    async def _has(self, service: str) -> bool:
        version = stub(self._channel, service, "Version")
        try:
            await version(cog.VersionRequest(), timeout=GREETING_SECONDS, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimeoutError from None
            return error.code() == grpc.StatusCode.UNKNOWN  # it is there, though its Version raised
        return True

    async def _disconnect(self) -> None:
        self._stopped.set()
        try:
            while self._calls:
                await asyncio.wait(self._calls)
        finally:
            await self._channel.close()
