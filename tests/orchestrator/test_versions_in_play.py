"""A version of some weights is its bytes, and pruning stops no run."""

import grpc
import pytest
from cogment_servers import Chunk, serving
from commands import trialyard
from helpers import Hangs, play, seat
from stores import query

import trialyard as ty
from trialyard.client.client import session_of
from trialyard.cogment import api_pb2 as cog
from trialyard.cogment.services.model_registry import model_registry

STICKS = ty.game("text_games:Sticks").replace(seed=0)


async def test_a_fork_is_refused_if_its_version_has_other_bytes_now(embedded, store):
    await embedded.weights.publish("w", b"take one")
    parent, _ = await play(embedded, STICKS.with_actors("policies:Scripted?weights=w@1"))
    query(store, "DELETE FROM weights")
    query(store, "DELETE FROM weights_names")
    assert await embedded.weights.publish("w", b"best") == 1
    with pytest.raises(ty.InputError, match="w@1 is not what played"):
        await embedded.fork(parent.id, tick=0)
    assert (await (await embedded.fork(parent.id, tick=0, actors=["random"])).result()).end.reason == "completed"


async def test_a_version_that_is_deleted_after_its_draw_gives_way_to_the_next(client, monkeypatch):
    for data in (b"take one", b"take two", b"best"):
        await client.weights.publish("w", data)
    draws = session_of(client).pools
    list_versions = draws._list_versions

    async def prune_meanwhile(name):
        listed = await list_versions(name)
        await client.weights.delete("w", 1, 2)
        return listed

    monkeypatch.setattr(draws, "_list_versions", prune_meanwhile)
    pool = ty.Pool("policies:Scripted", "w")
    results = [await one.result() for one in await client.start_many(STICKS.with_actors(pool).series(12))]
    assert {(one.end.reason, one.actors[0].weights, one.actors[0].label) for one in results} == {
        ("completed", "w@3", "policies:Scripted?weights=w@3")
    }
    assert list(pool.scores) == [3]


def test_an_evaluation_holds_its_versions_between_its_games(store):
    with ty.embedded() as client:
        for data in (b"take one", b"best"):
            client.weights.publish("w", data)
        refusals = []

        def prune(*_):
            refusals.append(trialyard("weights", "delete", "w@2", status=2, new_process=True).stderr)

        agents = ["net=policies:Scripted?weights=w@1..2", "random"]
        report = ty.evaluate(STICKS, agents, baseline="random", trials=2, concurrency=1, progress=prune)
        assert report.trials == 4 and any("in use by a run" in one for one in refusals)
        assert client.weights.delete("w", 1, 2) == 2


async def test_cogments_registry_neither_deletes_nor_prunes_a_version_in_play(embedded, store):
    header = Chunk(header=Chunk.Header(version_info=cog.ModelVersionInfo(model_id="m", data_size=1)))
    async with serving(model_registry(store, 1)) as call:

        async def publish():
            await call("CreateVersion", iter([header, Chunk(body=Chunk.Body(data_chunk=b"x"))]))
            return [one.version for one in await embedded.weights.list("m")]

        await call("CreateOrUpdateModel", cog.CreateOrUpdateModelRequest(model_info=cog.ModelInfo(model_id="m")))
        await publish()
        trial = await embedded.start(seat(STICKS.with_actors(Hangs), STICKS.actors[0].name, weights="m@1"))
        assert (await publish(), await publish()) == ([1, 2], [1, 3])
        with pytest.raises(grpc.aio.AioRpcError, match="m@1 is playing"):
            await call("DeleteModel", cog.DeleteModelRequest(model_id="m"))
        await trial.terminate(hard=True)
        await trial.result()
        assert await publish() == [4]
