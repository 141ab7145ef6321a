"""Stores on a small or read-only disk. It runs in a mount namespace of its own: SCENARIO FOLDER."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ROOT, trialyard
from helpers import TABLE, Observation, Table
from stores import FORMAT_1, everything, query

import trialyard as ty
from trialyard.store.opening import open_store


class Bulky(Table):
    def observe(self):
        return {"alice": Observation(secret=self.trial.rng.randbytes(200_000).hex())}


BULKY = TABLE.with_environment(Bulky).replace(seed=0)


def fill(disk, leaving=0):
    with contextlib.suppress(OSError), (disk / "other").open("wb") as file:
        file.write(bytes(shutil.disk_usage(disk).free - leaving))


def filled_by_others(disk, store):
    with ty.embedded(store=store) as client:
        list(client.run([*BULKY.series(10), *TABLE.series(2000), TABLE.replace(id="kept")]))
    fill(disk)
    assert not shutil.disk_usage(disk).free
    with ty.embedded(store=store) as client:
        assert client.delete(*(trial.id for trial in client.list() if trial.id != "kept")) == 2010
        assert client.start(TABLE).result().ticks == len(client.trial("kept").history()) - 1
    assert store.stat().st_size < 2**19


def filled_by_trials(disk, store):
    with ty.embedded(store=store) as client:
        with pytest.raises(ty.StoreError, match="disk is full"):
            list(client.run(BULKY.series(1000), concurrency=1))
        assert client.delete(everything=True) > 10
        client.list()  # commits what was waiting for room
        assert client.start(BULKY).result().end.reason == "completed"
    assert query(store, "PRAGMA integrity_check") == [("ok",)]


def compressible(disk, store):
    class Blank(Table):
        def observe(self):
            return {"alice": Observation(secret="0" * 3_000_000)}

    fill(disk, 2**22)
    with ty.embedded(store=store) as client:
        assert client.start(TABLE.with_environment(Blank)).result().end.reason == "completed"


def contents(store):
    with ty.embedded(store=store) as client:
        weights = {str(one): client.weights.get(str(one)).data for one in client.weights.list()}
    return everything(store), weights


def put_old_store(version, folder):
    if version == 1:
        return shutil.copyfile(FORMAT_1, folder / "trials.db")
    return shutil.copytree(ROOT / "tests/pinned/format-2-features", folder, dirs_exist_ok=True) / "trials.db"


def migrating(disk, store):
    for version in (1, 2):
        (whole := disk.parent / str(version)).mkdir()
        expected, versions = contents(put_old_store(version, whole)), set()
        for leaving in range(0, 2**20, 2**15):
            for path in disk.iterdir():
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            put_old_store(version, disk)
            fill(disk, leaving)
            try:
                assert contents(store) == expected
            except ty.InputError as error:
                assert "disk is full" in str(error) and leaving < 2**17
            (disk / "other").unlink()
            versions.update(query(store, "PRAGMA user_version"))
            assert contents(store) == expected
            with ty.embedded(store=store) as client:
                assert client.start(TABLE).result().end.reason == "completed"
        assert versions == {(version,), (3,)}


def deleting_unmigrated(disk, store):
    put_old_store(2, disk)
    fill(disk, 2**17 + 2**15)
    with ty.embedded(store=store) as client:
        assert client.delete("lost") == 1 and client.delete(older_than="0s", game="hanoi")
    assert query(store, "PRAGMA user_version") == [(2,)]


def backing_up(disk, store):
    source = disk.parent / "source.db"
    with ty.embedded(store=source) as client:
        list(client.run(BULKY.series(10)))
        client.weights.publish("w", bytes(2**22))
    expected = contents(source)
    fill(disk, source.stat().st_size + 2**20)
    assert "too full" in trialyard("store", "backup", store, "--store", source, status=1).stderr
    with contextlib.closing(open_store(source)) as opened, pytest.MonkeyPatch.context() as patch:
        patch.setattr("trialyard.store.sqlite.backup._Copy._check_room", lambda *_: None)  # it fills up meanwhile
        with pytest.raises(ty.StoreError, match="No space"):
            opened.upkeep.back_up(store)
    assert [path.name for path in disk.iterdir()] == ["other"]
    (disk / "other").unlink()
    trialyard("store", "backup", store, "--store", source)
    assert contents(store) == contents(source) == expected


def read_only(disk, store):
    old, logged = shutil.copyfile(FORMAT_1, disk / "old.db"), disk / "logged.db"
    with ty.embedded(store=store) as client:
        list(client.run(TABLE.series(3)))
        for suffix in ("", "-wal"):  # as a backup of a store that is in use has it
            shutil.copyfile(f"{store}{suffix}", f"{logged}{suffix}")
    expected = {one: everything(store) for one in (store, logged)}
    expected[old] = everything(shutil.copyfile(FORMAT_1, disk.parent / "whole.db"))
    second = put_old_store(2, disk / "second")
    expected[second] = everything(put_old_store(2, disk.parent / "second"))
    subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
    assert contents(second) == contents(disk.parent / "second/trials.db")
    for one, trials in expected.items():
        assert everything(one) == trials
        assert ty.export(disk.parent / "rows.jsonl", store=one, game=trials[0][0].environment)
        with ty.embedded(store=one) as client:
            for change in (lambda: client.start(TABLE), lambda: client.delete(everything=True)):
                with pytest.raises(ty.StoreError, match="read-only"):
                    change()


if __name__ == "__main__":
    os.mkdir(folder := Path(sys.argv[2]) / "disk")
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", folder], check=True)
    globals()[sys.argv[1]](folder, folder / "trials.db")
