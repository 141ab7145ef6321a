"""A copy of a store is whole, or says that it is not."""

import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import TABLE, Hangs, until
from stores import add_trials, file_alone, query

import trialyard as ty
from trialyard.store.opening import open_store
from trialyard.store.sqlite import database, wal
from trialyard.store.sqlite.backup import _Copy

ENDLESS = TABLE.with_actors(Hangs, Hangs)


def ids_in(store):
    with ty.embedded(store=store) as client:
        return {trial.id for trial in client.results(reason="completed")}


def play(count, name="t", store=None):
    with ty.embedded(store=store) as client:
        return {result.id for result in client.run(TABLE.replace(id=name).series(count))}


def killed_run(store):
    """Returns the ids that a run had reported when it was killed."""
    command = [sys.executable, "-m", "trialyard", "run", "tictactoe", "--trials", "100000", "--json", "--store", store]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        reported = {json.loads(run.stdout.readline())["id"] for _ in range(100)}
        run.kill()
    return reported


def test_once_a_command_has_ended_the_file_alone_is_whole_even_while_others_have_it_open(store, tmp_path, caplog):
    with ty.embedded() as watcher:
        watcher.list()
        played = play(5)
        subprocess.run(["cp", store, tmp_path / "copy.db"], check=True)
    assert (ids_in(tmp_path / "copy.db"), caplog.text) == (played, "")
    assert {path.name for path in tmp_path.iterdir()} == {"trials.db", "copy.db"}


async def test_an_idle_orchestrators_file_is_whole(remote, store, tmp_path):
    await (await remote.start(TABLE)).result()
    await remote.weights.publish("w", b"1")
    uri = f"{store.as_uri()}?immutable=1"

    def is_whole():
        with closing(sqlite3.connect(uri, uri=True)) as alone:
            counts = "SELECT mark, (SELECT count(*) FROM trials), (SELECT count(*) FROM weights) FROM store"
            return alone.execute(counts).fetchall() == [(0, 1, 1)]

    await until(is_whole)


def test_a_file_that_was_parted_from_its_log_says_so_and_is_kept_fit_for_it(store, tmp_path, caplog):
    reported = killed_run(store)
    moved = store.rename(tmp_path / "moved.db")
    before = moved.read_bytes()
    with ty.embedded(store=moved) as client:
        assert "without its log" in caplog.text
        for change in (lambda: client.start(TABLE), lambda: client.delete(everything=True)):
            with pytest.raises(ty.StoreError, match=r"moved\.db-wal"):
                change()
    assert "without its log" in trialyard("store", "check", "--store", moved, status=1).stdout
    assert moved.read_bytes() == before

    play(1)  # a new store in the old place must not destroy the log
    (left,) = tmp_path.glob("trials.db-wal.*")
    given_up = shutil.copyfile(moved, tmp_path / "given-up.db")
    trialyard("store", "accept-loss", "--store", given_up)
    assert play(2, store=given_up) <= ids_in(given_up)
    shutil.copyfile(left, f"{given_up}-wal")
    with pytest.raises(ty.InputError, match="is not the log of"):
        ids_in(given_up)
    left.rename(f"{moved}-wal")
    assert reported <= ids_in(moved)


def test_a_log_that_is_brought_while_its_store_is_open_is_kept(store, tmp_path, caplog):
    reported = killed_run(store)
    moved = store.rename(tmp_path / "moved.db")
    with ty.embedded(store=moved) as client, closing(open_store(moved)) as opened:
        assert "Stop every process that has the store open" in caplog.text
        shutil.move(f"{store}-wal", f"{moved}-wal")
        client.list()
        assert "without its log" in next(opened.upkeep.check())
    assert reported <= ids_in(moved)


def test_after_a_kill_the_next_command_or_another_program_makes_the_file_whole(store, tmp_path, caplog):
    reported = killed_run(store)
    assert query(store, "PRAGMA integrity_check") == [("ok",)]
    assert reported <= ids_in(store)
    reported |= killed_run(store)
    ids_in(store)
    assert reported <= ids_in(shutil.copyfile(store, tmp_path / "copy.db")) and "log" not in caplog.text


@contextmanager
def being_read(store):
    with closing(sqlite3.connect(f"{store.as_uri()}?mode=ro", uri=True, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM trials").fetchall()
        yield


@pytest.mark.parametrize("then", ["commit", "rest"])
def test_the_file_tells_the_truth_again_as_soon_as_a_reader_has_left(store, monkeypatch, then):
    monkeypatch.setattr(wal, "_LOOK_SECONDS", 600)
    play(1)
    with closing(open_store(store)) as opened:
        with being_read(store):
            add_trials(opened, "a", "b")
            size = wal.log_size(store)
            opened.writer.rest()
            assert (file_alone(store), wal.log_size(store)) == ((wal.WHOLE, 1), size)
        add_trials(opened, "c") if then == "commit" else opened.writer.rest()
        assert file_alone(store) == (wal.CHECKPOINTING if then == "commit" else wal.WHOLE, 3)


def test_the_next_command_makes_the_file_whole_that_a_reader_kept_from_it(store, caplog):
    play(1)
    with closing(open_store(store)):  # so that SQLite does not do it for the last connection
        with being_read(store):
            play(2, "more")
        assert "Keep that log with the store" in caplog.text and file_alone(store) == (wal.WHOLE, 1)
        trialyard("trials", "list")
        assert file_alone(store) == (wal.WHOLE, 3)


def test_the_file_is_marked_before_a_check_reads_it(store, monkeypatch):
    def check_pages(reading):
        reading.run("BEGIN")
        reading.query("SELECT count(*) FROM trials")
        add_trials(writing, "meanwhile")
        yield file_alone(store)

    play(1)
    monkeypatch.setattr("trialyard.store.sqlite.checking._check_pages", check_pages)
    with closing(open_store(store)) as writing, closing(open_store(store)) as checking:
        assert list(checking.upkeep.check()) == [(wal.CHECKPOINTING, 1)]


@pytest.mark.parametrize("mode", ["PASSIVE", "TRUNCATE"])
def test_the_file_is_marked_again_after_another_programs_checkpoint(store, mode):
    with closing(open_store(store)) as opened:
        add_trials(opened, "a")
        code = f"import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint({mode})')"
        subprocess.run([sys.executable, "-c", code, store], check=True)
        assert file_alone(store) == (wal.LOGGED, 1)
        add_trials(opened, "b")
        assert file_alone(store) == (wal.CHECKPOINTING, 1)


def test_writers_that_take_turns_need_no_checkpoint_of_their_own(store):
    with closing(open_store(store)) as first, closing(open_store(store)) as second:
        add_trials(first, "a")
        epoch = query(store, "SELECT epoch FROM store")
        for number, opened in enumerate([second, first] * 3):
            add_trials(opened, f"t{number}")
        assert query(store, "SELECT epoch FROM store") == epoch


@pytest.mark.parametrize("how", ["backup", "copy"])
def test_a_copy_that_is_put_back_is_not_mixed_with_the_log_of_the_file_that_it_replaces(store, tmp_path, how):
    played = play(3)
    trialyard("store", "backup", tmp_path / "old.db") if how == "backup" else shutil.copyfile(
        store, tmp_path / "old.db"
    )
    killed_run(store)
    shutil.copyfile(tmp_path / "old.db", store)
    with pytest.raises(ty.InputError, match=r"remove trials\.db-wal and trials\.db-shm"):
        ids_in(store)
    assert store.read_bytes() == (tmp_path / "old.db").read_bytes()
    for suffix in ("-wal", "-shm"):
        store.with_name(store.name + suffix).unlink()
    assert ids_in(store) == played


@pytest.mark.parametrize("how", ["vacuum", "backup", "DELETE", "TRUNCATE"])
def test_sqlites_own_copy_of_a_busy_store_works_as_the_original(store, tmp_path, caplog, how):
    copy = tmp_path / "copy.db"
    with ty.embedded() as client:
        client.start(ENDLESS)
        played = {result.id for result in client.run(TABLE.series(3))}
        with closing(sqlite3.connect(store)) as original:
            if how == "vacuum":
                original.execute("VACUUM INTO ?", [str(copy)])
            else:
                with closing(sqlite3.connect(copy)) as target:
                    original.backup(target)
                    target.execute(f"PRAGMA journal_mode = {'WAL' if how == 'backup' else how}")
    assert ids_in(copy) == played
    with closing(sqlite3.connect(copy, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM trials").fetchall()
        played |= play(2, "more", copy)
    assert "only in" in caplog.text, "the reader kept the file from being whole"
    assert ids_in(copy) == played and "without its log" not in caplog.text


def test_sqlites_backup_in_the_middle_of_a_checkpoint_is_whole(store, tmp_path, monkeypatch, caplog):
    copy_log = wal.WriteAheadLog._copy

    def back_up_during_checkpoint(source, target):
        def copy(log, seconds):
            if query(source, "SELECT mark FROM store") == [(wal.CHECKPOINTING,)]:
                with closing(sqlite3.connect(source)) as original, closing(sqlite3.connect(target)) as backup:
                    original.backup(backup)
            return copy_log(log, seconds)

        with monkeypatch.context() as patch:
            patch.setattr(wal.WriteAheadLog, "_copy", copy)
            play(1, f"{source.stem}-to-{target.stem}", source)
        assert file_alone(target)[0] == wal.CHECKPOINTING
        assert ids_in(target) == ids_in(source)

    back_up_during_checkpoint(store, first := tmp_path / "first.db")
    back_up_during_checkpoint(first, second := tmp_path / "second.db")
    back_up_during_checkpoint(second, store)
    assert "without its log" not in caplog.text
    killed_run(first)
    moved = first.rename(tmp_path / "moved.db")
    trialyard("store", "backup", tmp_path / "shares.db", "--store", moved, status=1)
    assert "without its log" in trialyard("store", "check", "--store", tmp_path / "shares.db", status=1).stdout


def test_a_process_that_copies_its_own_store_goes_on_as_before(store, tmp_path_factory):
    with ty.embedded() as client:
        running = client.start(ENDLESS)
        shutil.copytree(store.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
        assert json_lines(trialyard("trials", "list", "--json"))[0]["state"] != "ended"
        later = client.start(TABLE).result().id
        assert {one["id"] for one in json_lines(trialyard("trials", "list", "--json"))} == {running.id, later}


def test_no_checkpoint_runs_without_the_write_lock(store, monkeypatch):
    """That is what keeps SQLite's WAL-reset bug away."""
    connect, locked = database.Database.__init__, []

    def note(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(store, timeout=0)) as rival, pytest.raises(sqlite3.OperationalError):
                locked.append(False)
                rival.execute("BEGIN IMMEDIATE")
            locked[-1] = "PASSIVE" in statement

    def spy(self, *arguments):
        connect(self, *arguments)
        self.connection.set_trace_callback(note)

    monkeypatch.setattr(database.Database, "__init__", spy)
    monkeypatch.setattr("trialyard.store.sqlite.wal._LARGEST_LOG", 2**16)
    with ty.embedded() as client:
        list(client.run(TABLE.series(100)))
        client.delete(everything=True)
    with closing(open_store(store)) as opened:
        assert opened.writer._database.query("PRAGMA wal_autocheckpoint") == [(0,)]
    assert len(locked) > 4 and all(locked)


def test_a_store_that_was_parted_from_its_weights_says_so_and_keeps_their_numbers(store, tmp_path, caplog):
    with ty.embedded() as client:
        client.weights.publish("w", b"take one")
    with ty.embedded(store=shutil.copyfile(store, tmp_path / "copy.db")) as client:
        assert "weights w@1 are missing from" in caplog.text
        assert client.weights.publish("w", b"other") == 2
        with pytest.raises(ty.StoreError, match="w@1 are damaged"):
            client.start(ty.game("text_games:Sticks").with_actors("policies:Scripted?weights=w@1"))


def test_a_backup_is_taken_while_trials_run_and_weights_are_deleted(store, tmp_path, monkeypatch):
    write_blobs = _Copy.write_blobs
    with ty.embedded() as client, closing(open_store(store)) as opened:
        client.weights.publish("w", b"first")
        running = client.start(ENDLESS)
        played = {result.id for result in client.run(TABLE.series(3))}

        def meanwhile(copy):
            client.weights.delete("w", 1)
            client.start(TABLE).result()
            return write_blobs(copy)

        monkeypatch.setattr(_Copy, "write_blobs", meanwhile)
        copy = tmp_path / "backups/copy.db"
        assert opened.upkeep.back_up(copy) == []
    assert {path.name for path in copy.parent.iterdir()} == {"copy.db", "copy.db-weights"}
    assert ids_in(copy) == played
    with ty.embedded(store=copy) as client:
        assert (client.weights.get("w").data, client.get(running.id).end.reason) == (b"first", "interrupted")
    ids_in(store)
    assert not list(store.with_name("trials.db-weights").iterdir())


def test_a_backup_replaces_nothing(store, tmp_path):
    play(1)
    play(1, store=(other := tmp_path / "other.db"))
    (tmp_path / "notes").write_text("mine")
    (tmp_path / "gone.db-wal").write_text("a log")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, cause in (
        (other, "is a store"),
        (f"{store}-wal", "belongs to the store"),
        (tmp_path / "notes", "is there already"),
        (tmp_path / "gone.db", "gone.db-wal is there already"),
        (tmp_path, "is a folder"),
    ):
        assert cause in trialyard("store", "backup", path, status=2).stderr
    assert ids_in(store) and set(tmp_path.iterdir()) == set(before)
    assert all(path.read_bytes() == data for path, data in before.items() if path != store)


@pytest.mark.parametrize("left", ["gone.db-weights/index.db", "gone.db-models"])
def test_a_backup_replaces_nothing_that_an_older_store_has_left(tmp_path, left):
    old = shutil.copytree(ROOT / "tests/pinned/format-2-features", tmp_path / "old") / "trials.db"
    (tmp_path / "gone.db-weights").mkdir()
    (tmp_path / left).write_text("another store's")
    refusal = trialyard("store", "backup", tmp_path / "gone.db", "--store", old, status=2).stderr
    assert f"{left} is there already" in refusal and (tmp_path / left).read_text() == "another store's"


def test_a_backup_puts_no_damaged_weights_over_good_ones(store, tmp_path):
    with ty.embedded() as client:
        client.weights.publish("w", b"good")
    (blob,) = store.with_name("trials.db-weights").iterdir()
    left = shutil.copytree(blob.parent, tmp_path / "copy.db-weights") / blob.name
    blob.write_bytes(b"evil")
    trialyard("store", "backup", tmp_path / "copy.db", status=1)
    assert left.read_bytes() == b"good"


def test_a_backup_of_an_older_format_stays_in_it(tmp_path):
    old = shutil.copytree(ROOT / "tests/pinned/format-2-features", tmp_path / "old") / "trials.db"
    trialyard("store", "backup", copy := tmp_path / "new/copy.db", "--store", old)
    assert query(old, "PRAGMA user_version") == query(copy, "PRAGMA user_version") == [(2,)]
    assert trialyard("store", "check", "--store", copy).stdout == "Nothing is damaged.\n"
    (info,) = json_lines(trialyard("store", "info", "--json", "--store", copy))
    assert (info["format"], {one["name"]: one["count"] for one in info["weights"]}) == (2, {"sticks": 2, "m": 1})
    with closing(open_store(copy)) as opened:
        assert opened.weights.names()["m"] == {"kind": "tiny"}


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        ("UPDATE trials SET params = params || x'3001' WHERE id = 't-1'", "'t-1' is damaged"),
        ("UPDATE trials SET info = info || x'2009' WHERE id = 't-1'", "'t-1' is damaged"),
        ("UPDATE parts SET record = substr(record, 1, 20) WHERE trial = 2", "'t-1' is damaged"),
        ("DELETE FROM parts WHERE trial = 2", "'t-1' is damaged: its record has 0 of its 4 ticks"),
        ("UPDATE specs SET spec = CAST(replace(CAST(spec AS TEXT), 'secret', 'secreu') AS BLOB)", "spec of 3 trials"),
        ("UPDATE weights SET sha256 = replace(sha256, 'a', 'b')", "w@1 are damaged"),
    ],
)
def test_a_check_names_what_is_damaged(store, damage, named):
    with ty.embedded() as client:
        list(client.run(TABLE.replace(id="t").series(3)))
        client.weights.publish("w", b"weights")
    with closing(open_store(store)) as opened:
        assert not list(opened.upkeep.check())
    query(store, damage)
    with closing(open_store(store)) as opened:
        (problem,) = opened.upkeep.check()
    assert named in problem


def test_a_check_and_a_backup_name_a_changed_blob_and_a_broken_page(store, tmp_path):
    with ty.embedded() as client:
        client.start(TABLE).result()
        blob = (
            store.with_name("trials.db-weights") / client.weights.info(f"w@{client.weights.publish('w', b'a')}").sha256
        )
    blob.write_bytes(b"b")
    assert "w@1 are damaged" in trialyard("store", "backup", tmp_path / "copy.db", status=1).stderr
    ((page,),) = query(store, "SELECT rootpage FROM sqlite_master WHERE name = 'parts'")
    with store.open("r+b") as file:
        file.seek((page - 1) * 16384)
        file.write(b"\xff" * 100)
    found = trialyard("store", "check", status=1).stdout
    assert "w@1 are damaged" in found and "cannot be read" in found
