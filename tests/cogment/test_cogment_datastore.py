"""The datastore and the model registry over their wire protocol, where the SDK does not lead."""

import asyncio
import json

import grpc
import pytest
from cogment_servers import PARAMS, Chunk, log, logged, read, serving
from commands import trialyard

import trialyard as ty
from trialyard.cogment import api_pb2 as cog
from trialyard.cogment.services.datastore import datastore
from trialyard.cogment.services.model_registry import model_registry


async def listed(call, **request):
    reply = await call("RetrieveTrials", cog.RetrieveTrialsRequest(**request))
    return [(one.trial_id, one.samples_count) for one in reply.trial_infos]


async def test_a_reader_is_told_when_a_datalog_is_cut_off(tmp_path):
    async with serving(datastore(tmp_path / "samples", None)) as call:
        waiting = asyncio.create_task(listed(call, trial_ids=["t"], timeout=60_000))
        await (stream := call("RunTrialDatalog", trial="t")).write(cog.RunTrialDatalogInput(trial_params=PARAMS))
        assert await waiting == [("t", 0)]
        reader = call("RetrieveSamples", cog.RetrieveSamplesRequest(trial_ids=["t"]))
        await stream.write(logged(0, messages=[cog.Message(sender_name="ann", receiver_name="bidder.*")]))
        ann, bob = (await reader.read()).trial_sample.actor_samples
        assert ([one.receiver for one in ann.sent_messages], [one.sender for one in bob.received_messages]) == (
            [0, 1],
            [0],
        )
        stream.cancel()
        with pytest.raises(grpc.aio.AioRpcError, match="the datalog of t was cut off"):
            await reader.read()
        with pytest.raises(grpc.aio.AioRpcError, match="no trial 'u'"):
            await read(call, "u")


async def test_trials_outlast_a_restart_and_a_reused_id_until_the_size_limit(tmp_path):
    big = cog.ObservationSet(observations=[bytes(1000)], actors_map=[0, 0])
    async with serving(datastore(tmp_path / "samples", None)) as call:
        await log(call, "t", *(logged(tick) for tick in range(99)), logged(99, "ENDED"))
        with pytest.raises(ty.InputError, match="another datastore"):
            await datastore(tmp_path / "samples", None).__aenter__()
    async with serving(datastore(tmp_path / "samples", 1500)) as call:
        await log(call, "t", logged(0, "ENDED", observations=big))
        assert await listed(call) == [("t~1", 100), ("t", 1)]
        assert await listed(call, trials_count=1, trial_handle="1") == [("t", 1)]
        assert [sample.tick_id for sample in await read(call, "t~1")] == list(range(100))
        await log(call, "u", logged(0, "ENDED", observations=big))
        assert await listed(call) == [("t", 1), ("u", 1)]
    (other := tmp_path / "other").write_bytes(b"Cogment's own" * 100)
    with pytest.raises(ty.InputError, match="left as it is"):
        await datastore(other, None).__aenter__()


async def test_the_client_lists_exports_imports_and_deletes(tmp_path):
    async with serving(datastore(tmp_path / "samples", None)) as call:

        async def run(*words, status=0):
            command = "cogment", "client", "--console_output=json", "datastore", *words, f"--endpoint={call.endpoint}"
            done = await asyncio.to_thread(trialyard, *command, cwd=tmp_path, status=status)
            return done.stderr if status else json.loads(done.stdout)

        await log(call, "t", *(logged(tick) for tick in range(249)), logged(249, "ENDED"))
        exported, data = await run("export", "t", "--file=out"), (tmp_path / "out").read_bytes()
        assert exported["bytes"] == len(data)
        assert "give a --prefix" in await run("import", "--file=out", status=2)
        (tmp_path / "short").write_bytes(data[:-1])
        assert "cut off" in await run("import", "--file=short", "--prefix=bad-", status=2)
        assert (await run("import", "--file=out", "--prefix=new-"))["samples_count"] == 250
        assert "no trial 'u'" in await run("delete", "t", "u", status=2)
        await run("delete_trials", "t")
        (info,) = (await run("list_trials"))["trialInfos"]
        assert (info["trialId"], info["lastState"], len(info["params"]["actors"])) == ("new-t", "ENDED", 2)
        assert [sample.tick_id for sample in await read(call, "new-t")] == list(range(250))
        await log(call, "cut", logged(0))
        await run("export", "cut", "--file=out")
        await run("import", "--file=out", "--prefix=new-")
        with pytest.raises(grpc.aio.AioRpcError, match="new-cut was cut off"):
            await read(call, "new-cut")


async def test_the_registry_refuses_a_wrong_upload_and_notices_damage(tmp_path):
    def publish(**info):
        header = Chunk.Header(version_info=cog.ModelVersionInfo(**{"model_id": "m", "data_size": 4, **info}))
        return call("CreateVersion", iter([Chunk(header=header), Chunk(body=Chunk.Body(data_chunk=b"data"))]))

    async with serving(model_registry(tmp_path / "trials.db", 100)) as call:
        await call("CreateOrUpdateModel", cog.CreateOrUpdateModelRequest(model_info=cog.ModelInfo(model_id="m")))
        for info, cause in (
            ({"data_size": 5}, "4 bytes came"),
            ({"data_hash": "x"}, "hash"),
            ({"model_id": "n"}, "no model"),
        ):
            with pytest.raises(grpc.aio.AioRpcError, match=cause):
                await publish(**info)
        assert (await publish()).version_info.version_number == 1
        next(tmp_path.glob("trials.db-weights/" + "?" * 64)).write_bytes(b"dada")
        with pytest.raises(grpc.aio.AioRpcError, match="m@1 are damaged"):
            async for _ in call("RetrieveVersionData", cog.RetrieveVersionDataRequest(model_id="m", version_number=-1)):
                pass


async def test_a_list_of_versions_skips_none_when_older_ones_are_pushed_out_between_its_pages(tmp_path):
    header = Chunk(header=Chunk.Header(version_info=cog.ModelVersionInfo(model_id="m")))
    async with serving(model_registry(tmp_path / "trials.db", 4)) as call:
        await call("CreateOrUpdateModel", cog.CreateOrUpdateModelRequest(model_info=cog.ModelInfo(model_id="m")))
        request, seen = cog.RetrieveVersionInfosRequest(model_id="m", versions_count=2), []
        for new in (4, 2, 0, 0):
            for _ in range(new):
                await call("CreateVersion", iter([header]))
            reply = await call("RetrieveVersionInfos", request)
            request.version_handle = reply.next_version_handle
            seen += [one.version_number for one in reply.version_infos]
        assert seen == [1, 2, 3, 4, 5, 6]


async def test_the_size_limit_spares_a_trial_that_is_being_read(tmp_path):
    async with serving(datastore(tmp_path / "samples", 1)) as call:
        await (stream := call("RunTrialDatalog", trial="long")).write(cog.RunTrialDatalogInput(trial_params=PARAMS))
        await stream.read()
        reader = call("RetrieveSamples", cog.RetrieveSamplesRequest(trial_ids=["long"]))
        await stream.write(logged(0))
        await reader.read()
        await log(call, "short", logged(0, "ENDED"))
        await stream.write(logged(1, "ENDED"))
        await stream.done_writing()
        await stream.code()
        assert (await reader.read()).trial_sample.state == cog.ENDED
        assert await listed(call) == [("long", 2), ("short", 1)]


async def test_a_renamed_trial_takes_no_id_that_is_in_use(tmp_path):
    async with serving(datastore(tmp_path / "samples", None)) as call:
        for trial in ("t", "t~1", "t"):
            await log(call, trial)
        assert await listed(call) == [("t~2", 0), ("t~1", 0), ("t", 0)]
