"""Publishing, reading and deleting weights."""

import asyncio
import hashlib
import io
import random
from contextlib import aclosing

import pytest
from commands import json_lines, trialyard
from helpers import free_ports, until

import trialyard as ty
from trialyard import pb
from trialyard.client.client import session_of

LARGE = random.Random(0).randbytes(3 * 2**20 + 5)


@pytest.fixture
def folder(store):
    return store.with_name("trials.db-weights")


def files_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != "index.db")


async def test_versions_count_up_and_come_back_as_they_were_published(client, tmp_path, folder):
    (tmp_path / "net.npz").write_bytes(LARGE)
    assert await client.weights.publish("c4", b"first", properties={"loss": 0.5}) == 1
    assert await client.weights.publish("c4", tmp_path / "net.npz") == 2
    assert await client.weights.publish("other", io.BytesIO(LARGE)) == 1
    first, latest = await client.weights.get("c4@1"), await client.weights.get("c4@latest")
    assert (str(first), first.data, first.properties, latest.data) == ("c4@1", b"first", {"loss": "0.5"}, LARGE)
    assert (await client.weights.download("c4", tmp_path / "copy")).size == len(LARGE)
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert list(map(str, await client.weights.list())) == ["c4@1", "c4@2", "other@1"]
    assert list(map(str, await client.weights.list("other"))) == ["other@1"]
    assert files_in(folder) == sorted(hashlib.sha256(one).hexdigest() for one in (b"first", LARGE))


async def test_a_deleted_number_is_not_used_again_and_a_shared_file_stays(client, folder):
    for data in (b"same", b"same", b"last"):
        await client.weights.publish("c4", data)
    assert await client.weights.delete("c4", 1, 3) == 2
    assert ((await client.weights.get("c4")).data, len(files_in(folder))) == (b"same", 1)
    with pytest.raises(ty.NotFoundError, match="no c4@1; 'c4' has 2"):
        await client.weights.delete("c4", 1, 2)
    assert (await client.weights.delete("c4", everything=True), files_in(folder)) == (1, [])
    assert await client.weights.publish("c4", b"new") == 4


async def test_two_processes_on_one_store_never_share_a_number(embedded, inline):
    numbers = await asyncio.gather(
        *(one.weights.publish("c4", bytes([n])) for n, one in enumerate([embedded, inline] * 8))
    )
    assert sorted(numbers) == list(range(1, 17))
    assert [(await inline.weights.get(f"c4@{number}")).data[0] for number in numbers] == list(range(16))


async def test_a_watcher_gets_the_latest_and_then_each_new_one(remote, embedded):
    for data in (b"1", b"2"):
        await remote.weights.publish("c4", data)
    async with aclosing(remote.weights.watch("c4")) as versions:
        assert (await anext(versions)).version == 2
        for publisher, name in ((remote, "c4"), (remote, "c5"), (embedded, "c4")):
            await publisher.weights.publish(name, b"more")
        assert [str(await anext(versions)) for _ in range(2)] == ["c4@3", "c4@4"]


async def test_what_is_unknown_is_refused_with_what_there_is(remote, tmp_path):
    for _ in range(5):
        await remote.weights.publish("connect4", b"x")
    await remote.weights.delete("connect4", 4)
    for call, cause in (
        (remote.weights.get("connect5"), "did you mean 'connect4'"),
        (remote.weights.get("connect4@9"), r"'connect4' has 1\.\.3, 5"),
        (remote.weights.get("connect4@0"), "write NAME@7"),
        (remote.weights.publish("a@1", b"x"), "cannot be a name"),
        (remote.weights.publish("a", [1.0]), "not a list"),
        (remote.weights.publish("a", b""), "nothing to publish"),
        (remote.weights.publish("a", tmp_path / "gone"), "No such file"),
        (remote.weights.publish("a", LARGE, properties={"long": "x" * 20_000}), "at most 16,384"),
        (remote.weights.delete("connect4"), "say which"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            await call


async def test_a_publish_that_is_cut_off_leaves_nothing(client, folder):
    class Breaks(io.BytesIO):
        def read(self, count):
            if self.tell():
                raise OSError(5, "Input/output error")
            return super().read(count)

    async def without_hash():
        yield pb.WeightsUpload(name="c4", data=b"half")

    with pytest.raises(ty.InputError, match="ended before its hash"):
        await session_of(client).api.upload("PublishWeights", without_hash())
    with pytest.raises(ty.InputError, match="Input/output error"):
        await client.weights.publish("c4", Breaks(LARGE))
    await until(lambda: not files_in(folder))
    assert await client.weights.publish("c4", b"whole") == 1


async def test_an_orchestrator_that_is_killed_in_a_publish_leaves_nothing_for_the_next(spawn, folder):
    (port,) = free_ports(1)
    (process := spawn("trialyard", "orchestrator", "--port", port)).wait_for("listening")

    async def parts():
        yield pb.WeightsUpload(name="c4", data=LARGE)
        await until(lambda: list(folder.glob("partial-*")))
        async with ty.embedded():
            assert list(folder.glob("partial-*")), "a living upload is left alone"
        process.popen.kill()
        process.popen.wait()

    async with ty.connect(f"127.0.0.1:{port}") as client:
        with pytest.raises(ty.UnreachableError):
            await session_of(client).api.upload("PublishWeights", parts())
    async with ty.embedded() as client:
        assert (files_in(folder), await client.weights.list()) == ([], [])


@pytest.mark.parametrize("damage", [lambda path: path.write_bytes(b"weightz"), lambda path: path.unlink()])
async def test_damage_is_noticed_and_publishing_again_mends_it(remote, folder, tmp_path, damage):
    await remote.weights.publish("c4", b"weights")
    damage(folder / files_in(folder)[0])
    for call in (remote.weights.get("c4"), remote.weights.download("c4", tmp_path / "copy")):
        with pytest.raises(ty.StoreError, match="c4@1 are damaged"):
            await call
    assert not list(tmp_path.glob("*copy*"))
    await remote.weights.publish("c4", b"weights")
    assert (await remote.weights.get("c4@1")).data == b"weights"


def test_the_command_publishes_lists_gets_watches_and_deletes(tmp_path, spawn):
    (tmp_path / "net").write_bytes(LARGE)
    assert trialyard("weights", "publish", "c4", tmp_path / "net", "--property", "step=10").stdout == "c4@1\n"
    (watcher := spawn("trialyard", "weights", "watch", "c4")).wait_for("step=10")
    trialyard("weights", "publish", "c4", "-", stdin="second")
    watcher.wait_for("c4@2")
    trialyard("weights", "get", "c4@1", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert "'c4' has 1..2" in trialyard("weights", "delete", "c4@1..3", status=2).stderr
    assert "Deleted 1 version." in trialyard("weights", "delete", "c4@1..1").stdout
    assert [(one["version"], one["size"]) for one in json_lines(trialyard("weights", "list", "--json"))] == [(2, 6)]


async def test_a_refusal_in_the_middle_of_an_upload_always_keeps_its_cause(remote):
    for _ in range(100):
        with pytest.raises(ty.InputError, match="at most 16,384"):
            await remote.weights.publish("a", LARGE, properties={"long": "x" * 20_000})
