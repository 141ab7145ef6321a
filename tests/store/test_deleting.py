"""No command destroys more than was meant."""

import shutil
import sqlite3
from contextlib import closing

import pytest
from commands import trialyard
from helpers import TABLE
from stores import stored_ids

import trialyard as ty
from trialyard import pb
from trialyard.client.client import session_of

TICTACTOE = ty.game("tictactoe").replace(seed=0)


class Bot(ty.Actor):
    def act(self, turn):
        return turn.rng.choice(turn.legal_actions)


@pytest.mark.parametrize(
    "empty",
    [
        {"reason": ""},
        {"actor": ""},
        {"outcome": ""},
        {"properties": {}},
        {"properties": {"run": ""}},
        {"properties": {"": "a"}},
    ],
)
async def test_an_empty_filter_is_refused(embedded, empty):
    await (await embedded.start(TICTACTOE)).result()
    with pytest.raises(ty.InputError, match="empty"):
        await embedded.delete(game="tictactoe", **empty)
    assert len(await embedded.list()) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--store", ""], "path is empty"),
        (["--orchestrator", ""], "address is empty"),
        (["--run", ""], "'run' to filter by is empty"),
        (["--property", "a=2", "--property", "a=1"], "both '2' and '1'"),
    ],
)
def test_an_unset_variable_or_a_second_value_does_not_widen_a_deletion(words, cause):
    with ty.embedded() as client:
        client.start(TABLE.replace(id="t", properties={"a": "1"})).result()
    assert cause in trialyard("trials", "delete", "--all", *words, status=2).stderr
    assert stored_ids() == {"t"}


def test_an_empty_variable_does_not_mean_the_default_store(tmp_path):
    with ty.embedded(store=(default := tmp_path / ".trialyard/trials.db")) as client:
        client.start(TABLE.replace(id="t")).result()
    where = {"cwd": tmp_path, "env": {"TRIALYARD_STORE": ""}}
    assert "TRIALYARD_STORE is empty" in trialyard("trials", "delete", "--all", status=2, **where).stderr
    assert stored_ids(default) == {"t"}
    (tmp_path / "out.jsonl").touch()
    trialyard("export", "out.jsonl", "--format", "jsonl", "--store", default, **where)


def test_an_actor_that_is_a_label_means_that_label_alone():
    bot = "test_deleting:Bot"
    games = {"both": (bot, f"v2={bot}"), "other": (f"v2={bot}", "random")}
    with ty.embedded() as client:
        list(client.run(TICTACTOE.with_actors(*games["other"]).replace(id="other").series(8)))
        assert len(client.list(actor=bot)) == 8, "it is no label yet, so it means the implementation"
        both = list(client.run(TICTACTOE.with_actors(*games["both"]).replace(id="both").series(12)))
        lost = {result.id for result in both if result.actors[0].outcome == "loss"}
        assert {trial.id for trial in client.list(actor=bot, outcome="loss")} == lost != set()
        assert {trial.id for trial in client.list(actor=bot, success=True)}.isdisjoint(lost)
        assert {decision.actor.label for decision in ty.decisions(actor=bot)} == {bot}
        assert [client.delete(actor=bot), client.delete(actor=bot)] == [12, 0]
        assert len(client.list(actor="v2")) == 8


def test_deleting_takes_whole_ids_only_and_names_them():
    with ty.embedded() as client:
        list(client.run(TABLE.replace(id="run").series(103)))
    assert "there is no trial 'run-'" in trialyard("trials", "delete", "run-1", "run-", status=2).stderr
    assert trialyard("trials", "delete", "run-1").stdout == "Deleted 1 trial.\n  run-1\n"
    lines = trialyard("trials", "delete", "--all").stdout.splitlines()
    assert (lines[:3], lines[-1]) == (["Deleted 102 trials.", "  run-0", "  run-2"], "  and 2 more")


async def test_a_request_that_narrows_nothing_is_refused_on_the_wire(remote):
    await (await remote.start(TABLE)).result()
    with pytest.raises(ty.InputError, match="say which"):
        await session_of(remote).api.call("DeleteTrials", pb.DeleteTrialsRequest(filter={"state": "TRIAL_STATE_ENDED"}))


def test_no_output_is_written_over_any_store_or_its_files(store, tmp_path):
    with ty.embedded(store=(other := tmp_path / "other.jsonl")):
        pass
    with ty.embedded() as client:
        client.start(TABLE.replace(id="t")).result()
        client.weights.publish("w", b"weights")
        (tmp_path / "link").symlink_to(store)
        (tmp_path / "hard").hardlink_to(other)
        (blob,) = store.with_name("trials.db-weights").iterdir()
        for path in (store, other, tmp_path / "link", tmp_path / "hard", f"{store}-wal", f"{other}-shm", blob):
            with pytest.raises(ty.InputError, match="store"):
                client.weights.download("w", path)
            with pytest.raises(ty.InputError, match="store"):
                ty.export(path, format="jsonl")
        assert client.weights.download("w", tmp_path / "weights.db").size == 7
    assert (stored_ids(), stored_ids(other)) == ({"t"}, set())


def test_no_output_is_written_over_a_database_that_cannot_say_whose_it_is(store, tmp_path):
    young = tmp_path / "young.db"
    with ty.embedded() as client, closing(sqlite3.connect(young, isolation_level=None)) as database:
        client.weights.publish("w", b"weights")
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE only_in_the_log (id)")
        cut = tmp_path / "cut.db"
        cut.write_bytes(store.read_bytes()[:20_000])
        left = [shutil.copyfile(f"{young}-wal", tmp_path / name) for name in ("moved.db-wal", "moved.db-wal.0123abcd")]
        for path in (young, f"{young}-wal", f"{young}-shm", cut, *left):
            with pytest.raises(ty.InputError, match="choose another name"):
                client.weights.download("w", path)
        for data in (b"", b"1", b"SQLite", bytes(5000)):
            (tmp_path / "plain.db").write_bytes(data)
            client.weights.download("w", tmp_path / "plain.db")
            assert (tmp_path / "plain.db").read_bytes() == b"weights"


def test_a_blob_that_no_version_accounts_for_is_kept(store, tmp_path):
    with ty.embedded() as client:
        client.weights.publish("w", b"first")
    shutil.copyfile(store, tmp_path / "earlier.db")
    with ty.embedded() as client:
        client.weights.publish("w", b"second")
    shutil.copyfile(tmp_path / "earlier.db", store)
    with ty.embedded() as client:
        client.weights.publish("other", b"third")
        client.weights.delete("other", 1)
    assert "belong to no version" in trialyard("store", "check").stderr
    assert {path.read_bytes() for path in store.with_name("trials.db-weights").iterdir()} == {b"first", b"second"}
