"""Puts Cogment's services on an orchestrator's port, and lets it dial Cogment's."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import Any

import grpc

import trialyard.cogment.api_pb2 as cog
from trialyard.cogment.calls import PACKAGE, Tasks
from trialyard.cogment.discovery import Registration
from trialyard.cogment.gateway.actor import CogmentActor
from trialyard.cogment.gateway.lifecycle import Lifecycle, Settings
from trialyard.cogment.gateway.link import CogmentLink, check_trial
from trialyard.cogment.gateway.trial_adapter import CogmentTrial
from trialyard.cogment.handlers import first_metadata, handlers_for, metadata
from trialyard.errors import InputError, NotFoundError
from trialyard.orchestrator.engine import Engine
from trialyard.orchestrator.link import ServiceLink
from trialyard.wire.api import ORCHESTRATOR
from trialyard.wire.channel import StreamLostError
from trialyard.wire.security import Security
from trialyard.wire.transport import start_server

_OTHER_SERVICES = {
    "DirectorySP": "directory",
    "TrialDatastoreSP": "trial_datastore",
    "ModelRegistrySP": "model_registry",
}
_JOIN_SECONDS = 30  # for a client actor to say which seat it wants
_LAST_FRAMES_SECONDS = 1  # for the calls to deliver their last messages when the orchestrator stops


class Gateway:
    """The orchestrator's `Extension` for Cogment's protocol.

    It serves Cogment's controllers and client actors, and dials Cogment's environments and actors.
    """

    def __init__(
        self,
        engine: Engine,
        security: Security,
        settings: Settings | None = None,
        registration: Registration | None = None,
    ) -> None:
        settings = settings or Settings()
        self._registration = registration
        self._actor_port = settings.actor_port
        self._actor_server: grpc.aio.Server | None = None
        self._engine = engine
        self._security = security
        self._tasks = Tasks()
        self._spec = settings.spec
        self._lifecycle = Lifecycle(engine, settings, self._tasks)

    def handlers(self, *, actors_only: bool = False) -> list[Any]:
        """Returns the gRPC handlers for client actors and, unless `actors_only`, for controllers."""
        served: dict[str, dict[str, Any]] = {"ClientActorSP": {"RunTrial": self._join}}
        if not actors_only:
            served["TrialLifecycleSP"] = {
                "StartTrial": self._start,
                "TerminateTrial": self._terminate,
                "GetTrialInfo": self._describe,
                "WatchTrials": self._watch,
            }
        return [_ServedElsewhere(), *handlers_for(served, self._security)]

    @asynccontextmanager
    async def serving(self, host: str, port: int) -> AsyncIterator[None]:
        """Opens the port for client actors, if they have their own, and keeps both ports in the directory."""
        ports = {"lifecycle": port, "actservice": port}
        if self._actor_port is not None:
            self._actor_server, ports["actservice"] = await start_server(
                ORCHESTRATOR.full_name,
                {},
                host,
                self._actor_port,
                security=self._security,
                others=self.handlers(actors_only=True),
            )
        registered = self._registration.held(ports, host, self._security) if self._registration else nullcontext()
        async with registered:
            yield

    async def close(self) -> None:
        """Gives the open calls a moment to finish, then cancels them and closes the port for client actors."""
        await self._tasks.wait(_LAST_FRAMES_SECONDS)
        await self._tasks.cancel()
        if self._actor_server:
            await self._actor_server.stop(0.5)

    async def dial(self, endpoint: str, run_link: Callable[[ServiceLink], Awaitable[str]]) -> str | None:
        """Connects to an endpoint and runs its link. Returns why that ended, or None for another protocol."""
        security = self._engine.registry.endpoints.security_for(endpoint)
        link = CogmentLink(endpoint, security, engine=self._engine, tasks=self._tasks, spec=self._spec)
        return await link.serve(run_link)

    async def _start(self, request: cog.TrialStartRequest, _: object) -> cog.TrialStartReply:
        return cog.TrialStartReply(trial_id=await self._lifecycle.start(request))

    async def _terminate(self, request: cog.TerminateTrialRequest, context: Any) -> cog.TerminateTrialReply:
        await self._lifecycle.terminate(_ids(context), hard=request.hard_termination)
        return cog.TerminateTrialReply()

    async def _describe(self, request: cog.TrialInfoRequest, context: Any) -> cog.TrialInfoReply:
        return cog.TrialInfoReply(trial=self._lifecycle.describe(_ids(context), request))

    async def _watch(self, request: cog.TrialListRequest, context: Any) -> None:
        entries: AsyncGenerator[cog.TrialListEntry, None]
        async with aclosing(self._lifecycle.watch(request)) as entries:
            async for entry in entries:
                await context.write(entry)

    async def _join(self, _: object, context: Any) -> None:
        """Serves a client actor's call: puts the actor in an open seat, and lasts as long as its stream does."""
        wanted = await _read_greeting(context)
        trial_id = first_metadata(context, "trial-id")
        # A trial that Cogment's API started may have another id in the engine, so Cogment's ids are tried first.
        known = self._lifecycle.adapters.get(trial_id)
        trial = known.trial if known else self._engine.trials.get(trial_id)
        if not trial:
            raise NotFoundError(f"no trial '{trial_id}' is running")
        check_trial(trial.params)
        seat = self._engine.placement.open_seat(trial, wanted.actor_name, wanted.actor_class)
        adapter = CogmentTrial.of(trial, self._engine, self._tasks)
        peer = CogmentActor(adapter, seat, "a Cogment client")
        adapter.peers[seat.index] = peer
        peer.take_seat()
        why = "the connection was closed"
        try:
            await peer.stream.answer(context, peer.on_output, lambda: peer.on_half_close("it left before the end"))
        except (StreamLostError, grpc.aio.BaseError) as error:
            why = str(error)
        finally:
            peer.lose(why)


class _ServedElsewhere(grpc.GenericRpcHandler):
    """A gRPC handler that refuses calls to Cogment's other services, and says which command serves them."""

    def service(self, handler_call_details: Any) -> Any:
        service = handler_call_details.method.removeprefix(f"/{PACKAGE}.").partition("/")[0]

        async def handle(_: object, context: Any) -> None:
            remedy = f"that is served by `cogment services {_OTHER_SERVICES[service]}`"
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, f"this is an orchestrator: {remedy}")

        return grpc.stream_stream_rpc_method_handler(handle) if service in _OTHER_SERVICES else None


async def _read_greeting(context: Any) -> cog.ActorInitialOutput:
    """Returns a client actor's first message, which names a seat or an actor class.

    Heartbeats may come before it. Only the first is echoed, since the SDK echoes an echo.
    """
    try:
        async with asyncio.timeout(_JOIN_SECONDS):
            first = await context.read()
            if isinstance(first, cog.ActorRunTrialOutput) and first.state == cog.HEARTBEAT:
                await context.write(cog.ActorRunTrialInput(state=cog.HEARTBEAT))
            while isinstance(first, cog.ActorRunTrialOutput) and first.state == cog.HEARTBEAT:
                first = await context.read()
    except TimeoutError:
        first = None
    if not (isinstance(first, cog.ActorRunTrialOutput) and first.init_output.WhichOneof("slot_selection")):
        raise InputError("a client actor begins by naming a seat or an actor class")
    return first.init_output


def _ids(context: Any) -> list[str]:
    """Returns the ids of the trials that a call names in its headers."""
    return metadata(context, "trial-id")
