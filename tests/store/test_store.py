"""The store's format, the migration to it, and the store under strain."""

import asyncio
import json
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import aclosing, closing

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TABLE, Action, Observation, Table, play, until
from stores import FORMAT_1, everything, query

import trialyard as ty
from trialyard.client.client import session_of
from trialyard.store.parts import Chain, Packer, unpack

TICTACTOE = ty.game("tictactoe").replace(seed=0)


def test_every_place_in_a_record_stays_valid_however_its_parts_are_merged():
    rng = random.Random(0)
    for _ in range(40):
        packer, table, written, last = Packer(), {}, {1: {}, 2: {}}, 0
        for commit in range(count := rng.randint(1, 60)):
            records = [(trial, rng.randbytes(rng.choice([5, 50, 600, 9000])) * rng.choice([1, 9])) for trial in written]
            rows, replaced = packer.pack(records, written if commit == count - 1 else (), {2}, last + 1)
            for last, (trial, raw) in enumerate(records, last + 1):  # noqa: B020
                written[trial][last] = raw
            for (number,) in replaced:
                del table[number]
            table.update({row[0]: row for row in rows})
        for trial, parts in written.items():
            for place in (0, *parts):
                chain, own = Chain(), [row for _, row in sorted(table.items()) if row[1] == trial]
                pieces = {row[0]: unpack(row[0], *row[2:], place, chain) for row in own}
                read = b"".join(piece for number, piece in pieces.items() if number > place)
                assert read == b"".join(raw for number, raw in parts.items() if number > place)


async def test_a_trials_small_parts_are_merged_under_a_follower(remote, store):
    trial = await remote.start(TABLE.with_config(ticks=400).replace(reconnect_timeout=30))
    followed = [tick async for tick in trial.follow()]
    assert followed == await trial.history() and len(followed) == 401
    ((parts, compressed),) = query(store, "SELECT count(*), sum(compressed) FROM parts")
    assert compressed == parts <= 8


@pytest.mark.parametrize("reconnect_timeout", [0, 30])
def test_frames_that_differ_little_take_little_room(store, reconnect_timeout):
    background = "".join(random.Random(0).choices("abcd", k=480)) * 210

    class Frames(Table):
        def observe(self):
            return {"alice": Observation(secret=background[: self.tick * 7] + "@" * 64 + background[self.tick * 7 :])}

    with ty.embedded() as client:
        params = TABLE.with_environment(Frames).with_config(ticks=500).replace(reconnect_timeout=reconnect_timeout)
        assert client.start(params).result().ticks == 500
    assert sum(file.stat().st_size for file in store.parent.iterdir()) < 0.01 * 500 * len(background)


async def test_lists_results_and_deletions_go_by_game_actor_and_outcome(client):
    games = [TICTACTOE.with_actors("weak=random", "minimax"), TICTACTOE.with_actors("random", "weak=random"), TABLE]
    played = [result async for result in client.run(one for params in games for one in params.series(10))]

    def expected(game=None, actor=None, outcome=None):
        def fits(seat):
            return actor in (None, seat.label, seat.implementation, seat.name) and outcome in (None, seat.outcome)

        return {one.id for one in played if game in (None, one.environment) and any(map(fits, one.actors))}

    for wanted in (
        {"game": "tictactoe"},
        {"actor": "alice"},
        {"actor": "weak", "outcome": "loss"},
        {"game": "tictactoe", "outcome": "win"},
    ):
        assert {one.id for one in await client.list(**wanted)} == expected(**wanted) != set()
        assert {one.id async for one in client.results(**wanted)} == expected(**wanted)
    assert not await client.list(actor="minimax", outcome="loss")
    listed = json_lines(await asyncio.to_thread(trialyard, "trials", "list", "--actor", "minimax", "--json"))
    assert {one["id"] for one in listed} == expected(actor="minimax")
    for wrong in ({"actor": ""}, {"outcome": "lose"}):
        with pytest.raises(ty.InputError):
            await client.delete(game="tictactoe", **wrong)
    assert await client.delete(actor="weak", outcome="loss") == len(expected(actor="weak", outcome="loss"))
    assert {one.id for one in await client.list()} == expected() - expected(actor="weak", outcome="loss")


async def test_a_result_has_its_config(client):
    result, _ = await play(client, TABLE.with_config(ticks=2))
    assert result.config == (await client.get(result.id)).config == (await client.list())[0].config == {"ticks": 2}
    result, _ = await play(client, ty.game("pettingzoo:rps", max_cycles=2))
    assert result.to_json()["config"] == {"max_cycles": 2}


def test_a_migrated_store_is_indexed_and_has_its_configs(store):
    shutil.copyfile(FORMAT_1, store)
    with ty.embedded() as client:
        trials = client.list()
        for game in {trial.environment for trial in trials}:
            assert client.list(game=game) == [trial for trial in trials if trial.environment == game]
        assert client.get("rps").config
    assert query(store, "PRAGMA user_version") == [(3,)]


@pytest.fixture
def format_2(tmp_path):
    shutil.copytree(ROOT / "tests/pinned/format-2-features", tmp_path, dirs_exist_ok=True)
    return tmp_path / "trials.db"


@pytest.mark.parametrize("suffix", [f"owner-{'a' * 32}", "models"])
def test_a_store_that_a_process_of_its_own_format_is_using_is_not_migrated(format_2, suffix):
    with closing(sqlite3.connect(f"{format_2}-{suffix}", isolation_level=None)) as older:
        older.execute("SELECT * FROM models" if suffix == "models" else "BEGIN EXCLUSIVE").fetchall()
        assert "a process that needs format 2 is using it" in trialyard("trials", "list", status=2).stderr
        assert query(format_2, "PRAGMA user_version") == [(2,)]
    assert everything(format_2)
    beside = {path.name for path in format_2.parent.glob("trials.db?*")}
    assert beside == {"trials.db-weights"}


def test_weights_that_were_left_behind_keep_their_numbers_and_can_follow_the_migration(format_2, tmp_path, caplog):
    folder = format_2.with_name("trials.db-weights").rename(tmp_path / "elsewhere")
    with ty.embedded() as client:
        assert "sticks@1, sticks@2 are missing" in caplog.text
        assert client.weights.publish("sticks", b"new") == 3
    shutil.copytree(folder, format_2.with_name("trials.db-weights"), dirs_exist_ok=True)
    with ty.embedded() as client:
        found = {str(one): client.weights.get(str(one)).data for one in client.weights.list()}
    assert found == {"m@1": b"data", "sticks@1": b"take one", "sticks@2": b"best", "sticks@3": b"new"}


@pytest.mark.parametrize("has_registry", [False, True])
def test_a_new_store_leaves_the_index_of_an_older_one_that_was_moved_away(format_2, tmp_path, caplog, has_registry):
    moved = format_2.rename(tmp_path / "moved.db")
    if not has_registry:
        (tmp_path / "trials.db-models").unlink()
    versions = {"m@1", "sticks@1", "sticks@2"}
    for _ in range(2):
        with ty.embedded() as client:
            # A registry of format 2 had no store's file, so there its models may be all that there ever was.
            assert set(map(str, client.weights.list())) == (versions if has_registry else set())
    assert caplog.text.count("an older one has left") == 1
    assert (tmp_path / "trials.db-models").exists() == has_registry
    (tmp_path / "trials.db-weights").rename(f"{moved}-weights")
    with ty.embedded(store=moved) as client:
        assert set(map(str, client.weights.list())) == versions
        assert client.weights.publish("m", b"next") == 2


def test_a_damaged_index_is_kept_and_stood_in_for(format_2, caplog):
    (index := format_2.with_name("trials.db-weights") / "index.db").write_bytes(b"damaged" * 999)
    with ty.embedded() as client:
        assert client.weights.get("sticks@2").data == b"best"
    assert "index.db cannot be read" in caplog.text and len(list(index.parent.iterdir())) == 4


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE trials SET info = CAST(replace(CAST(info AS TEXT), 'alice', 'alicf') AS BLOB) WHERE id = 't-1'",
        "UPDATE trials SET params = x'ffff' WHERE id = 't-1'",
        "UPDATE trials SET info = x'ffff', state = 2 WHERE id = 't-1'",
        "UPDATE parts SET record = substr(record, 1, 40) WHERE trial = 2",
        "INSERT INTO parts (trial, record) VALUES (2, x'ffff')",
    ],
)
def test_a_damaged_trial_is_named_and_costs_no_other(store, tmp_path, damage):
    class Long(Table):
        def observe(self):
            return {"alice": Observation(secret="x" * 100_000)}  # so that some rows come before the last part

    with ty.embedded() as client:
        list(client.run(TABLE.with_environment(Long).replace(id="t").series(3), concurrency=1))
    query(store, damage)
    done = trialyard("export", tmp_path / "rows.jsonl")
    rows = [json.loads(line)["trial"] for line in (tmp_path / "rows.jsonl").read_text().splitlines()]
    assert (rows, "'t-1' is damaged" in done.stderr) == (["t-0"] * 3 + ["t-2"] * 3, True)
    shown = trialyard("trials", "show", "t-1", "--json", status=1)
    assert (shown.stdout, "'t-1' is damaged" in shown.stderr) == ("", True)
    assert {"t-0", "t-2"} <= {trial["id"] for trial in json_lines(trialyard("trials", "list", "--json"))}
    assert trialyard("trials", "delete", "t-1").stdout == "Deleted 1 trial.\n  t-1\n"
    assert not trialyard("trials", "list").stderr


async def test_damage_is_told_to_a_remote_client_and_keeps_no_other_trial_from_resuming(store):
    gate = []

    class Waiting(ty.Actor):
        async def act(self, turn):
            await until(lambda: turn.tick < 1 or gate)
            return Action()

    async def has_begun():
        return all(trial.ticks for trial in await client.list())

    first = await ty.Orchestrator(port=0).__aenter__()
    async with ty.connect(first.address) as client:
        trials = await client.start_many(TABLE.with_actors(Waiting).replace(reconnect_timeout=30).series(2))
        await until(has_begun)
        await first.__aexit__()
        query(store, "UPDATE parts SET record = x'ffff' WHERE trial = 1")
        gate.append(True)
        async with ty.Orchestrator(port=first.port):
            ends = [(await trial.result()).end for trial in trials]
            with pytest.raises(ty.StoreError, match=f"'{trials[0].id}' is damaged"):
                await trials[0].history()
    assert ([end.reason for end in ends], "damaged" in ends[0].detail) == (["interrupted", "completed"], True)


async def test_a_lock_that_outlasts_every_timeout_interrupts_nothing(store, monkeypatch, caplog):
    monkeypatch.setattr("trialyard.store.sqlite.database._BUSY_SECONDS", 0.05)
    monkeypatch.setattr("trialyard.wire.api.RemoteApi.call.__defaults__", (0.2,))
    async with ty.Orchestrator(port=0) as orchestrator, ty.connect(orchestrator.address) as client:
        running = await client.start(TABLE.with_config(ticks=0).replace(reconnect_timeout=30))
        with closing(sqlite3.connect(store, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            starting = asyncio.create_task(client.start(TABLE))
            await until(lambda: "has locked the store" in caplog.text and len(orchestrator._engine._starts) > 2)
        assert (await (await starting).result()).end.reason == "completed"
        await running.terminate()
        assert (await running.result()).end.reason == "terminated"


def test_a_sqlite_that_is_too_old_is_named(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.31.1")
    with pytest.raises(ty.InputError, match=r"needs SQLite 3\.33 or later.*3\.31\.1"), ty.embedded():
        pass


@pytest.mark.parametrize(
    "scenario",
    [
        "filled_by_others",
        "filled_by_trials",
        "compressible",
        "migrating",
        "read_only",
        "deleting_unmigrated",
        "backing_up",
    ],
)
@pytest.mark.slow
def test_on_a_real_disk(scenario, tmp_path, need):
    isolated = ["unshare", "--map-root-user", "--mount"]
    need(shutil.which("unshare") and not subprocess.run([*isolated, "true"]).returncode, "unshare, to mount a disk")
    command = [*isolated, sys.executable, ROOT / "tests/support/disk_scenario.py", scenario, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


class Remembers(ty.Actor):
    """Each of its notes repeats all the earlier ones, as a prompt with history does."""

    history = ""

    def act(self, turn):
        self.history += turn.rng.randbytes(500).hex()
        return ty.Reply(Action(number=1), note=self.history)


async def test_notes_that_repeat_their_history_are_stored_at_linear_size_and_read_from_any_place(embedded, store):
    # A recoverable trial commits each tick apart, as any trial does at a model's pace.
    params = TABLE.with_actors(Remembers, Remembers).with_config(ticks=150).replace(reconnect_timeout=30, seed=1)
    trial = await embedded.start(params)
    followed = [tick async for tick in trial.follow()]
    assert [len(tick.notes["bob"]) for tick in followed[:-1]] == list(range(1000, 150_001, 1000))
    ((stored,),) = query(store, "SELECT sum(length(record)) FROM parts")
    assert stored < 2 * 2 * 150 * 500  # twice what is new in them; 11 MB if each were stored whole
    session = session_of(embedded)
    parts = [part async for part in session.record(trial.id)][1:]
    for index in (40, 3, len(parts) - 2):
        async with aclosing(session.record(trial.id, after=parts[index].place)) as later:
            assert await anext(later) == parts[index + 1]
