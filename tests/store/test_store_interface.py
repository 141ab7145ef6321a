"""What every kind of store must do. These tests see only `Store`."""

import hashlib
import time
from contextlib import closing

import pytest
from stores import add_trials, begin, finish, step

import trialyard as ty
from trialyard import pb
from trialyard.errors import NotFoundError, UnreachableError
from trialyard.store.base import START, Changes, WantedVersion
from trialyard.store.opening import open_store

ALL = pb.TrialFilter()


@pytest.fixture(params=["sqlite"])
def opened(tmp_path):
    """Opens the store of this name, as another process would, and closes it after the test."""
    stores = []

    def open_one(name="one"):
        stores.append(open_store(tmp_path / name))
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


def listed(store, **wanted):
    return [one.id for one in store.reader.page(pb.ListTrialsRequest(filter=wanted, oldest_first=True)).trials]


def steps_of(store, trial_id, place=0):
    number = store.reader.heading(trial_id)[0]
    found = []
    while (read := store.reader.record(trial_id, number, place))[0].entries:
        found += [entry.step.info for entry in read[0].entries]
        place = read[1]
    return found, place


def publish(store, name, data):
    with closing(store.weights.begin_upload()) as upload:
        upload.add(data)
        return upload.publish(name, {"note": "é"})


def test_a_record_is_read_from_any_place_by_any_process(opened):
    store, other = opened(), opened()
    number = begin(store, "t")
    store.writer.write(Changes(parts={number: step("first")}))
    first, place = steps_of(other, "t")
    finish(store, number, "t")
    other.writer.amend("t", lambda _: pb.Entry(step={"info": "later"}))
    assert (first, steps_of(other, "t", place)[0]) == (["first"], ["last", "later"])
    assert begin(other, "t") is None
    with pytest.raises(NotFoundError):
        other.reader.get(["t", "u"])


def test_pages_filters_and_properties(opened):
    store = opened()
    add_trials(store, "a", "b", "c", run="r")
    add_trials(store, "d", game="go", label="engine")
    store.writer.set_properties([pb.PropertyChange(id="b", properties={"run": "s"})])
    assert listed(store, properties={"run": "r"}) == ["a", "c"]
    assert listed(store, game="go") == listed(store, actor="engine") == ["d"]
    first = store.reader.page(pb.ListTrialsRequest(page_size=3))
    second = store.reader.page(pb.ListTrialsRequest(page_size=3, page=first.next_page))
    assert ([one.id for one in (*first.trials, *second.trials)], second.next_page) == (["d", "c", "b", "a"], 0)
    values = store.reader.values(pb.ListPropertyValuesRequest(key="run")).values
    assert {one.value: one.count for one in values} == {"r": 2, "s": 1}


def test_a_cursor_gives_each_end_once_in_whatever_order_they_come(opened):
    store, other = opened(), opened()

    def since(cursor, **more):
        return other.reader.changed(pb.TrialFilter(state=pb.TRIAL_STATE_ENDED, cursor=cursor, **more))[0]

    early = begin(store, "early")
    add_trials(other, "late")
    cursor = other.reader.latest_cursor()
    assert not since(cursor).trials
    other.upkeep.remove(ALL, ["late"])
    finish(store, early, "early")
    add_trials(other, "last")
    first, second = since(cursor).trials
    assert (first.id, second.id) == ("early", "last")
    assert list(since(first.cursor).trials) == [second]
    assert since(first.cursor, repeats_cursor=True).trials == since(START).trials == [first, second]
    with pytest.raises(ty.InputError, match="another store"):
        opened("another").reader.changed(pb.TrialFilter(cursor=cursor))


def test_only_a_dead_owners_trials_are_ended_or_taken_over(opened):
    store, other = opened(), opened()
    begin(store, "plain")
    begin(store, "recoverable", {"reconnect_timeout": 60})
    store.writer.beat()
    assert other.writer.settle_orphans(adopt=True) == (0, {})
    store.close()
    assert other.writer.settle_orphans(adopt=False) == (1, {})
    assert other.reader.get(["plain"])[0].end.reason == pb.END_REASON_INTERRUPTED
    with pytest.raises(UnreachableError, match="is down"):
        other.commands.post("recoverable", b"", 60)
    assert other.writer.settle_orphans(adopt=True) == (0, {"recoverable": True})
    assert opened().writer.settle_orphans(adopt=True) == (0, {})


def test_a_command_is_taken_once_and_never_after_it_is_withdrawn_or_late(opened):
    owner, sender = opened(), opened()
    number = begin(owner, "t")
    taken, withdrawn = (sender.commands.post("t", request, 60) for request in (b"one", b"two"))
    sender.commands.post("t", b"late", -1)
    assert sender.commands.withdraw(withdrawn) and not sender.commands.take()
    assert (owner.commands.take(), owner.commands.take()) == ({taken: b"one"}, {})
    assert not sender.commands.withdraw(taken) and sender.commands.reply_to(taken) is None
    owner.commands.answer(taken, "")
    assert sender.commands.reply_to(taken) == ""
    finish(owner, number, "t")
    assert sender.commands.post("t", b"", 60) is None


def test_a_version_that_is_held_or_playing_is_not_deleted(opened):
    store, other = opened(), opened()
    for data in (b"1", b"2", b"3", b"4"):
        publish(store, "w", data)
    other.weights.delete("w", [1])
    held = store.weights.hold("h", [WantedVersion("w", 1, or_next=True), WantedVersion("w", 0)])
    assert [one.version for one in held] == [2, 4]
    with pytest.raises(ty.InputError, match="w@2 is in use"):
        other.weights.delete("w", [3, 2])
    begin(store, "t", {"actors": [{"pinned_weights": held[0]}]})
    store.release("h")
    with pytest.raises(ty.InputError, match="w@2 is playing in trial 't'"):
        other.weights.delete("w", [2])
    store.weights.hold("left", [WantedVersion("w", 3)])
    store.close()
    other.weights.delete("w", [2, 3, 4])
    with pytest.raises(NotFoundError):
        other.weights.hold("h", [WantedVersion("w", 2, or_next=True)])
    assert publish(other, "w", b"5").version == 5


def test_weights_come_back_and_a_name_has_properties_of_its_own(opened):
    store = opened()
    version = publish(store, "w", b"bytes")
    store.weights.describe("model", {"kind": "tiny"})
    assert (version.sha256, dict(version.properties)) == (hashlib.sha256(b"bytes").hexdigest(), {"note": "é"})
    with opened().weights.open(store.weights.find("w", 0)) as file:
        assert file.read() == b"bytes"
    assert store.weights.names() == {"model": {"kind": "tiny"}, "w": {}}
    store.weights.describe("model", None)
    assert (list(store.weights.names()), store.weights.page("", ("", 0))) == (["w"], [version])


def test_ended_trials_pass_from_one_store_to_another_once(opened):
    source, target = opened(), opened("another")
    add_trials(source, "a", "b", run="r")
    begin(source, "running")
    add_trials(target, "b", game="go")
    target.writer.import_trials(source.reader.export_trials(["a", "b", "running"]))
    assert (listed(target), listed(target, properties={"run": "r"}, game="chess")) == (["b", "a"], ["a"])
    assert target.reader.get(["a"]) == source.reader.get(["a"]) and steps_of(target, "a")[0] == ["last"]


def test_a_group_goes_whole_unless_it_is_held_running_or_has_grown(opened):
    store, other = opened(), opened()
    add_trials(store, "alone", run="r")
    add_trials(store, "a", "b", run="r", marker="m")
    begin(store, "running", run="s", marker="m")
    assert [one.id for one in store.upkeep.oldest(ALL, time.time() + 1, ["marker"])] == ["alone"]
    assert not store.upkeep.oldest(ALL, time.time() - 60, [])
    (group,) = store.upkeep.groups(ALL, "run", "marker")
    assert not store.upkeep.groups(pb.TrialFilter(id_prefix="b"), "run", "marker")
    other.upkeep.hold_group("h", "run", "r")
    assert not store.upkeep.remove_group(group)
    other.release("h")
    add_trials(store, "c", run="r", marker="m")
    assert not store.upkeep.remove_group(group)
    assert store.upkeep.remove_group(store.upkeep.groups(ALL, "run", "marker")[0])
    assert (store.upkeep.remove(ALL).ids, listed(store)) == (["alone"], ["running"])


def test_sizes_follow_what_is_stored_and_reclaimed(opened):
    store = opened()
    empty = store.upkeep.sizes()[0]
    noise = hashlib.shake_128().hexdigest(500_000)
    finish(store, begin(store, "large", game="go"), "large", noise, game="go")
    add_trials(store, "a", "b")
    publish(store, "w", b"12345")
    contents = store.upkeep.contents()
    assert [(one.name, one.count) for one in contents.games] == [("go", 1), ("chess", 2)]
    assert 500_000 < contents.games[0].size < contents.size and contents.weights[0].size == store.upkeep.sizes()[1] == 5
    store.upkeep.remove(pb.TrialFilter(game="go"))
    store.upkeep.reclaim()
    assert store.upkeep.sizes()[0] < empty + 100_000
    least = store.upkeep.least_size()
    store.upkeep.remove(ALL)
    store.upkeep.reclaim()
    assert store.upkeep.sizes()[0] <= least < empty + 10_000


def test_a_backup_is_a_whole_store_in_which_cursors_hold(opened, tmp_path):
    store = opened()
    add_trials(store, "a")
    cursor = store.reader.latest_cursor()
    add_trials(store, "b")
    version = publish(store, "w", b"bytes")
    assert store.upkeep.back_up(tmp_path / "copy") == []
    add_trials(store, "c")
    copy = opened("copy")
    assert (listed(copy), list(copy.upkeep.check()), copy.weights.find("w", 1)) == (["a", "b"], [], version)
    assert [one.id for one in copy.reader.changed(pb.TrialFilter(cursor=cursor))[0].trials] == ["b"]
