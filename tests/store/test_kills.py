"""Writers, backups, pruning and migrations that are killed at any point."""

import json
import random
import shutil
import subprocess
import sys
import time
from contextlib import closing

import pytest
from commands import ROOT
from stores import FORMAT_1, everything, query

import trialyard as ty
from trialyard import pb
from trialyard.store.opening import open_store

pytestmark = pytest.mark.slow
KEPT_SECONDS = 2
GAMES = 40


def killed_at(statement, *words):
    command = [sys.executable, ROOT / "tests/support/kill_scenario.py", statement, *words]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def intact_ids(store):
    with closing(open_store(store)) as opened:
        assert not list(opened.upkeep.check())
        request, ids = pb.ListTrialsRequest(filter={"reason": "END_REASON_COMPLETED"}), set()
        while True:
            page = opened.reader.page(request)
            ids.update(trial.id for trial in page.trials)
            request.page = page.next_page
            if not request.page:
                return ids


def test_every_reported_trial_is_in_the_store_or_was_pruned_by_the_rule(store, tmp_path, caplog):
    rng = random.Random(0)
    reported = {}  # when the round began in which each trial ended
    statuses = {"run": set(), "delete": set(), "backup": set(), "publish": set()}
    (tmp_path / "net").write_bytes(b"weights")
    for number in range(12):
        ty.evaluate("tictactoe", ["a=random", "b=random"], trials=GAMES, name=f"cup{number}")
        began, earlier, backup = time.time(), dict(reported), tmp_path / f"backups/{number}.db"
        running = [
            ("run", killed_at(rng.randint(30, 300), "run", "tictactoe", "--trials", 200, "--json")),
            (
                "run",
                killed_at(rng.randint(20, 200), "run", "hanoi", "--actor", "hanoi-solver", "--trials", 200, "--json"),
            ),
            ("delete", killed_at(rng.randint(30, 900), "trials", "delete", "--older-than", f"{KEPT_SECONDS}s")),
            ("backup", killed_at(rng.randint(30, 130), "store", "backup", backup)),
            ("publish", killed_at(rng.randint(30, 90), "weights", "publish", "w", tmp_path / "net")),
        ]
        for role, process in running:
            output, errors = process.communicate(timeout=120)
            assert process.returncode in (0, -9), errors
            statuses[role].add(process.returncode)
            if role == "run":
                reported.update((json.loads(line)["id"], began) for line in output.split("\n")[:-1])
        old_enough = time.time() - KEPT_SECONDS
        if number % 2:
            assert query(store, "PRAGMA integrity_check") == [("ok",)]
        for path, expected in ((store, reported), (backup, earlier)):
            ids = intact_ids(path) if path.exists() else set(expected)
            assert all(at < old_enough for trial_id, at in expected.items() if trial_id not in ids)
            assert {sum(one.startswith(f"cup{cup}-") for one in ids) for cup in range(number + 1)} <= {0, GAMES}
    assert all(-9 in seen for seen in statuses.values()) and statuses["delete"] == statuses["backup"] == {0, -9}
    assert reported.keys() - intact_ids(store) and "log" not in caplog.text


def weights_and_models(store):
    with closing(open_store(store)) as opened:
        assert not list(opened.upkeep.check())
        return opened.weights.page("", ("", 0)), opened.weights.names()


@pytest.mark.parametrize("version", [1, 2])
def test_a_migration_that_is_killed_at_any_point_loses_nothing(tmp_path, version):
    def fresh(name):
        if version == 1:
            return shutil.copyfile(FORMAT_1, tmp_path / f"{name}.db")
        return shutil.copytree(ROOT / "tests/pinned/format-2-features", tmp_path / name) / "trials.db"

    def contents(store):
        return everything(store), weights_and_models(store)

    expected = contents(fresh("whole"))
    for statement in range(1, 400, 3):
        process = killed_at(statement + version, "weights", "list", "--store", store := fresh(str(statement)))
        process.communicate()
        assert contents(store) == expected, statement
        if not process.returncode:
            break
    assert 40 < statement < 397
    assert not list(tmp_path.rglob("index.db")) + list(tmp_path.rglob("*-models"))
