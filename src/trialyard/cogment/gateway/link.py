"""The orchestrator's link to a Cogment service at a grpc:// endpoint, which hosts environments and actors."""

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

_ENVIRONMENT_SERVICE = "EnvironmentSP"
_ACTOR_SERVICE = "ServiceActorSP"
_ANY = "(any, by Cogment's protocol)"  # listed in place of the implementations, which a Cogment service does not name


def check_trial(params: pb.TrialParams) -> None:
    """Raises InputError for a trial in which a Cogment participant cannot take part."""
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
    """A link to a Cogment service, with a call for each trial and participant.

    The service does not name its implementations, so any name is accepted, and a wrong name fails only its trial.
    """

    def __init__(
        self, endpoint: str, security: Security, engine: Engine, tasks: Tasks, spec: CompiledSpec | None
    ) -> None:
        """Opens the channel. `spec` is the spec for trials that bring none."""
        super().__init__(endpoint)
        self._spec = spec
        self._channel = dial(endpoint.removeprefix(DIALLED), security)
        self._metadata = call_metadata(security)
        self._engine = engine
        self._tasks = tasks
        self._calls: set[asyncio.Task[None]] = set()
        self._stopped = asyncio.Event()

    async def serve(self, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        """Finds out whether the service has environments or actors, and then runs the link with `run_link`.

        It returns why the link ended, or None if the server at the endpoint is not a Cogment service.
        """
        try:
            if await self._has(_ENVIRONMENT_SERVICE):
                self.environments[_ANY] = AnnouncedImplementation(pb.Implementation(), "")
            if await self._has(_ACTOR_SERVICE):
                self.actors[_ANY] = AnnouncedImplementation(pb.Implementation(), "")
            if not (self.environments or self.actors):
                return None
            return await run_link(self)
        except TimeoutError:
            return SILENT
        finally:
            self._tasks.spawn(self._disconnect())

    async def run(self) -> str:
        """Waits until the connection is lost or the link is stopped, and returns the reason.

        Each trial notices a loss on its own call. Returning only makes the next trial dial anew.
        """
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
        """Returns an implementation of any name, or raises InputError if the service has none of that kind.

        A Cogment environment does not describe its spaces, so it is given the trial's spec, or else the
        orchestrator's, or else an actor's.
        """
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
        """Calls an actor at once, and binds it when it answers. An environment is bound now, and called later."""
        adapter = CogmentTrial.of(trial, self._engine, self._tasks)
        place = place_of(participant)
        if place in adapter.peers:
            return  # it has been dialled, and takes its seat when it sends init_output
        if isinstance(participant, SeatState):
            peer = CogmentActor(adapter, participant, self.endpoint)
            adapter.peers[place] = peer
            # Cogment's API lets an actor take as long as it needs to answer. In other trials it gets the usual limit.
            was_started_natively = adapter.info.on_change is None
            if was_started_natively and not participant.params.HasField("initial_connection_timeout"):
                trial.waits.expect(participant.name, now + DEFAULT_RESPONSE_TIMEOUT)
            self._call(peer)
        else:
            adapter.peers[place] = CogmentEnvironment(adapter, self.endpoint, self._call)
            adapter.bind(adapter.peers[place], offer)

    def _call(self, peer: CogmentParticipant) -> None:
        """Starts the participant's RunTrial call in the background."""
        if self._stopped.is_set():
            peer.lose("the connection was closed")
            return
        service = _ACTOR_SERVICE if isinstance(peer, CogmentActor) else _ENVIRONMENT_SERVICE
        task = self._tasks.spawn(peer.dial(stub(self._channel, service, "RunTrial"), self._metadata))
        self._calls.add(task)
        task.add_done_callback(self._calls.discard)

    def _links_at(self, endpoint: str) -> list[ServiceLink]:
        """Returns the links that can serve an endpoint. For an empty one, those are the services that dialled in."""
        registry = self._engine.registry
        if not endpoint:
            return registry.replicas
        return [registry.links[endpoint]] if endpoint in registry.links else []

    def _spec_from_actors(self, trial: pb.TrialParams) -> CompiledSpec:
        """Returns the first spec that one of the trial's actors announces, or else a spec of opaque bytes."""
        for actor in trial.actors:
            for link in self._links_at(actor.endpoint):
                offer = link.actors.get(actor.implementation)
                if offer and offer.announced.spec.descriptors:
                    return link.specs[offer.spec_id]
        return CompiledSpec.opaque(actor.actor_class for actor in trial.actors)

    async def _has(self, service: str) -> bool:
        """Returns whether the server has this gRPC service. Raises TimeoutError if it does not answer."""
        version = stub(self._channel, service, "Version")
        try:
            await version(cog.VersionRequest(), timeout=GREETING_SECONDS, metadata=self._metadata)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise TimeoutError from None
            return error.code() == grpc.StatusCode.UNKNOWN  # it is there, though its Version raised
        return True

    async def _disconnect(self) -> None:
        """Refuses new calls, and closes the channel once the running calls have ended."""
        self._stopped.set()
        try:
            while self._calls:
                await asyncio.wait(self._calls)
        finally:
            await self._channel.close()
