"""Seeded fuzzing, peers that misbehave, and gRPC's pitfalls."""

import asyncio
import contextlib
import multiprocessing
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from importlib.metadata import requires

import grpc
import pytest
from commands import ROOT
from helpers import TABLE, TABLE_FILE, Action, Observation, One, Table, free_ports, play, until
from packaging.version import Version
from raw_services import raw_service

import trialyard as ty
from trialyard import pb
from trialyard.spec.protos.sampling import fill_at_random
from trialyard.spec.spec import compiled
from trialyard.wire.api import stream_handler
from trialyard.wire.transport import start_server

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--mount", "--fork", "--kill-child", "--mount-proc"]


async def test_random_frames_never_crash_the_orchestrator_or_disturb_another_trial(orchestrator, remote, caplog):
    rng, kinds = (
        random.Random(0),
        [field.name for field in pb.Frame.DESCRIPTOR.oneofs_by_name["kind"].fields if field.name != "drain"],
    )
    bystander, handles = await remote.start(TABLE.with_config(ticks=0)), []
    async with raw_service(orchestrator, remote) as call:
        for round_number in range(40):
            both = [TABLE.with_environment("service:raw"), TABLE.with_actors("service:raw")]
            handles += await remote.start_many(
                [params.replace(reconnect_timeout=rng.choice([0, 0.1])) for params in both * 5]
            )
            batch = pb.Batch(handled=rng.randrange(5))
            for _ in range(60):
                frame = batch.frames.add(slot=rng.choice([0, 2**60, *range(10 * round_number, 10 * round_number + 11)]))
                content = getattr(frame, rng.choice([*kinds, "step", "action", "message"]))
                fill_at_random(content, rng, {}) if rng.random() < 0.7 else content.SetInParent()
            await call.write(batch)
    for handle in handles:
        assert (await handle.result()).end.reason != "interrupted"
        assert all("tick" in tick.to_json() for tick in await handle.history())
    await bystander.terminate()
    result = await bystander.result()
    assert (result.end.reason, [actor.total_reward for actor in result.actors]) == ("terminated", [result.ticks] * 2)
    assert not [record for record in caplog.records if record.exc_info and "orchestrator" in record.name]


async def test_garbage_bytes_and_random_hellos_end_only_their_own_stream(orchestrator, remote, caplog):
    rng = random.Random(1)
    async with grpc.aio.insecure_channel(orchestrator.address, [("grpc.enable_http_proxy", 0)]) as channel:
        for _ in range(100):
            fill_at_random(hello := pb.Hello(), rng, {})
            call = channel.stream_stream("/trialyard.v1.Orchestrator/Attach")()
            await call.write(rng.choice([rng.randbytes(40), pb.Batch(frames=[{"hello": hello}]).SerializeToString()]))
            await call.done_writing()
            while await call.read() is not grpc.aio.EOF:  # a Hello that happens to be valid is welcomed
                pass
            assert await call.code() == grpc.StatusCode.OK
    assert (await play(remote, TABLE))[0].end.reason == "completed"


async def test_a_stream_that_is_stopped_during_its_first_write_still_ends_for_its_peer():
    async def stop_at_once(channel):
        channel.send_now(pb.Frame(welcome=pb.Welcome()))
        channel.stop("that is all")
        return await channel.run(lambda batch: None)

    handler = stream_handler(lambda context: stop_at_once, peer_is_service=True)
    server, port = await start_server("test.Test", {"Run": handler}, "127.0.0.1", 0, ty.Security())
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        for _ in range(50):
            call = channel.stream_stream("/test.Test/Run")(timeout=20)
            while await call.read() is not grpc.aio.EOF:
                pass
            assert await call.code() == grpc.StatusCode.OK
    await server.stop(0)


@pytest.mark.slow
def test_mangled_trial_files_are_read_or_refused_and_never_crash(tmp_path, monkeypatch):
    rng, text = random.Random(0), TABLE_FILE.read_text() + "bounds:\n  table.Action.number: {min: 0, max: 9}\n"
    shutil.copy(TABLE_FILE.with_name("table.proto"), tmp_path)
    monkeypatch.setattr(
        "trialyard.spec.spec_file.compile_protos", lambda *_: compiled(TABLE.spec).wire.descriptors
    )  # for speed
    pieces = [
        "[",
        "]",
        "{",
        "}",
        ": ",
        "- ",
        "\n",
        "  ",
        "~",
        "&a ",
        "*a",
        "'",
        "${X}",
        "-1",
        "1e999",
        "\0",
        "\u00b2",
        "<<: ",
        "[]",
        "{}",
        "!!set ",
        '"\\ud800"',
    ]
    refused = 0
    for _ in range(2500):
        mangled = text
        for _ in range(rng.randint(1, 2)):
            at = rng.choice(
                [rng.randrange(len(mangled)), rng.choice([i + 2 for i in range(len(mangled)) if mangled[i] == ":"])]
            )
            end = rng.choice([at, at + 3, mangled.find("\n", at)])
            mangled = mangled[:at] + rng.choice(pieces) + mangled[end:]
        (tmp_path / "trial.yaml").write_text(mangled)
        try:
            ty.TrialParams.load(tmp_path / "trial.yaml")
        except ty.InputError as error:
            refused += error.file is not None
    assert 1000 < refused < 2500


async def test_another_languages_oversized_frame_ends_that_trial_alone(monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_PAYLOAD_MIB", "1")
    async with (
        ty.Orchestrator(port=0) as orchestrator,
        ty.connect(orchestrator.address) as client,
        raw_service(orchestrator, client) as call,
    ):
        handles = await client.start_many([TABLE.with_environment("service:raw")] * 2)
        await call.write(
            pb.Batch(
                frames=[{"slot": 1, "step": {"done": True, "rules": "x" * 2**21}}, {"slot": 2, "step": {"done": True}}]
            )
        )
        large, small = [(await handle.result()).end for handle in handles]
    assert (large.reason, "over the limit of 1 MiB" in large.detail, small.reason) == (
        "environment_failed",
        True,
        "completed",
    )


class Wordy(Table):
    def observe(self):
        return {"alice": Observation(secret=self.trial.rng.randbytes(100_000).hex())}


async def test_a_service_or_watcher_that_stops_reading_holds_up_nobody(orchestrator, remote):
    async with (
        raw_service(orchestrator, remote),
        grpc.aio.insecure_channel(orchestrator.address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        watcher = channel.unary_stream("/trialyard.v1.Orchestrator/WatchTrials")(b"")
        stuck = await remote.start_many([TABLE.with_environment(Wordy).with_actors("service:raw")] * 100)
        assert {
            result.end.reason async for result in remote.run(TABLE.replace(properties={"k": "v" * 50_000}).series(100))
        } == {"completed"}
        assert (await remote.get(stuck[0].id)).end is None and not watcher.done()


async def test_many_small_frames_never_add_up_to_an_oversized_batch(orchestrator, remote):
    async with raw_service(orchestrator, remote) as call:  # with gRPC's default limit of 4 MiB
        await remote.start_many([TABLE.with_environment(Wordy).with_actors("service:raw")] * 100)
        turns = 0
        while turns < 100:
            turns += sum(frame.HasField("turn") for frame in (await call.read()).frames)


async def test_a_restarted_service_is_reached_at_once_after_many_failures(embedded):
    (port,) = free_ports(1)
    params = TABLE.with_actors(f"grpc://127.0.0.1:{port}")
    for _ in range(20):
        assert (await play(embedded, params))[0].end.reason == "unreachable"
    async with ty.Service(actors={"one": One}, port=port):
        assert (await play(embedded, params))[0].end.reason == "completed"


async def test_a_service_stops_while_its_plain_def_hangs(embedded):
    release, entered = threading.Event(), []
    stuck = type("Stuck", (ty.Actor,), {"act": lambda self, turn: entered.append(1) or release.wait(100)})
    try:
        async with ty.Service(actors={"stuck": stuck}, port=0) as service:
            trial = await embedded.start(TABLE.with_actors(service.endpoint))
            await until(lambda: entered and service._runner.executor.stalled_for > 0.3)
        assert (await trial.result()).end.reason == "unreachable"
    finally:
        release.set()


def ticks_played_through(address):
    with ty.connect(address) as client:
        return client.start(TABLE).result().ticks


async def test_spawned_children_work_beside_live_channels(orchestrator, remote):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert await asyncio.to_thread(pool.apply, ticks_played_through, [orchestrator.address]) == 3


def test_the_protobuf_floor_is_of_the_release_that_generated_the_code():
    generated = (ROOT / "src/trialyard/v1/spec_pb2.py").read_text().split("Protobuf Python Version: ")[1].split()[0]
    (floor,) = (one.removeprefix("protobuf>=") for one in requires("trialyard") if one.startswith("protobuf"))
    assert floor.rpartition(".")[0] == generated.rpartition(".")[0] and Version(floor) >= Version(generated)


async def test_an_action_of_no_bytes_is_an_action(remote):
    _, history = await play(remote, TABLE.with_actors(type("Zero", (ty.Actor,), {"act": lambda self, turn: Action()})))
    assert history[0].actions["alice"].SerializeToString() == b"" and not history[0].absent


async def test_a_full_disk_stops_new_trials_and_loses_no_result(orchestrator, remote, store):
    def allow(pages):
        orchestrator._engine.recorder.writer._database.run(f"PRAGMA max_page_count = {pages}")

    allow(100)
    trial = await remote.start(TABLE.with_environment(Wordy).with_config(ticks=0))
    with pytest.raises(ty.StoreError, match="disk is full"):
        await trial.result()
    with pytest.raises(ty.StoreError, match="disk is full"):
        await remote.start(TABLE)
    allow(10**7)
    await until(lambda: not orchestrator._engine.recorder.failure)
    result = await trial.result()
    assert (result.end.reason, len(await trial.history())) == ("interrupted", result.ticks + 1)
    with contextlib.closing(sqlite3.connect(store)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.timeout(300)
@pytest.mark.slow
def test_across_network_namespaces_a_short_partition_is_survived_and_a_long_one_noticed(need):
    works = (
        all(map(shutil.which, ("unshare", "nsenter", "ip", "nft")))
        and not subprocess.run([*ISOLATED, "true"]).returncode
    )
    need(works, "unshare, nsenter, ip and nft, for network namespaces")
    done = subprocess.run(
        [*ISOLATED, sys.executable, ROOT / "tests/support/partition_scenario.py", "35"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
