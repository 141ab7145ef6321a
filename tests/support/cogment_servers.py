"""Cogment's datastore and model registry on loopback, and calls to them."""

import contextlib

import trialyard as ty
from trialyard.cogment import api_pb2 as cog
from trialyard.cogment.calls import dial, stub
from trialyard.cogment.handlers import handlers_for
from trialyard.wire.transport import start_server

Chunk = cog.CreateVersionRequestChunk
PARAMS = cog.TrialParams(actors=[cog.ActorParams(name=name, actor_class="bidder") for name in ("ann", "bob")])


@contextlib.asynccontextmanager
async def serving(running):
    """Gives `call(method, request, trial)`."""
    async with running as services:
        server, port = await start_server(
            "any", {}, "127.0.0.1", 0, ty.Security(), handlers_for(services, ty.Security())
        )
        async with dial(f"127.0.0.1:{port}", ty.Security()) as channel:

            def call(method, request=None, trial=""):
                service = next(name for name, methods in services.items() if method in methods)
                return stub(channel, service, method)(request, metadata=[("trial-id", trial)])

            call.endpoint = f"grpc://127.0.0.1:{port}"
            try:
                yield call
            finally:
                await server.stop(0)


def logged(tick, state="RUNNING", **fields):
    return cog.RunTrialDatalogInput(sample=cog.DatalogSample(info=cog.SampleInfo(tick_id=tick, state=state), **fields))


async def log(call, trial, *samples):
    async for _ in call("RunTrialDatalog", iter([cog.RunTrialDatalogInput(trial_params=PARAMS), *samples]), trial):
        pass


async def read(call, trial):
    return [one.trial_sample async for one in call("RetrieveSamples", cog.RetrieveSamplesRequest(trial_ids=[trial]))]
