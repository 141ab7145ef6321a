"""Deleting by age, and to fit a size."""

import asyncio
import logging
from datetime import timedelta

import pytest
from commands import trialyard
from helpers import TABLE, Observation, Table, until
from stores import query, stored_ids

import trialyard as ty
from trialyard._util.text import read_duration, read_size

DAY = 86_400


class Bulky(Table):
    def observe(self):
        return {"alice": Observation(secret=self.trial.rng.randbytes(25_000).hex())}


BULKY = TABLE.with_environment(Bulky).replace(seed=0)


def age(store, pattern, days):
    query(store, "UPDATE trials SET revision = revision - ? WHERE id GLOB ?", days * DAY * 10**6, pattern)


def evaluate(name, **more):
    return ty.evaluate("tictactoe", ["a=random", "b=random"], trials=4, name=name, **more)


def test_durations_and_sizes_are_read_with_their_units():
    assert [read_duration(one, "") for one in ("30d", "1.5 h", "90m", timedelta(weeks=1))] == [
        30 * DAY,
        5400,
        5400,
        7 * DAY,
    ]
    assert [read_size(one, "") for one in ("50G", "2gb", "1.5 MiB", 7)] == [50 * 2**30, 2 * 10**9, 3 * 2**19, 7]


@pytest.mark.parametrize(
    ("name", "given"),
    [("keep", one) for one in ("", "30", 30, "1M", "-1d", "0d", "1e3s", "nan", "٣d")]
    + [("max_store", one) for one in ("", "50", "50X", "-1G", "0G", "10K", True)],
)
def test_a_limit_that_cannot_be_read_or_would_take_everything_is_refused_by_name(name, given):
    with pytest.raises(ty.InputError, match=name):
        ty.Orchestrator(**{name: given})


def test_older_than_takes_an_evaluation_or_a_review_whole_or_not_at_all(store):
    with ty.embedded() as client:
        list(client.run(ty.game("tictactoe").replace(id="mine", properties={"run": "training"}).series(3)))
    evaluate("old")
    evaluate("resumed")
    trialyard("review", "mine-2", "--actor", "random", "--forks", 1, "--every", 9)
    before = stored_ids()
    age(store, "*", 40)
    age(store, "resumed-3-*", -20)
    age(store, "mine-2", -20)
    assert "older_than cannot be ''" in trialyard("trials", "delete", "--older-than", "", status=2).stderr
    with ty.embedded() as client:
        assert client.delete(older_than="50d") == client.delete(older_than="30d", actor="a", outcome="win") == 0
    lines = trialyard("trials", "delete", "--older-than", "30d").stdout.splitlines()
    assert lines[0] == "Deleted 8 trials."
    assert set(map(str.strip, lines[1:])) == {"the evaluation 'old'", "the reviews of 'mine-2'", "mine-0", "mine-1"}
    assert stored_ids() == {one for one in before if one.startswith(("resumed", "mine-2"))}


def test_an_evaluation_that_is_running_is_kept_however_old_its_trials_are(store):
    deleted = []

    def prune(*_):
        age(store, "*", 40)
        deleted.append(trialyard("trials", "delete", "--older-than", "30d").stdout)

    evaluate("cup", progress=prune, concurrency=1)
    assert set(deleted) == {"Deleted 0 trials.\n"} and len(stored_ids()) == 4


async def test_an_orchestrator_keeps_trials_for_so_long_and_logs_what_went(embedded, store, caplog):
    caplog.set_level(logging.INFO, "trialyard")
    for name in ("old", "new"):
        await (await embedded.start(TABLE.replace(id=name))).result()
    age(store, "old", 2)
    async with ty.Orchestrator(port=0, keep="1d"):
        await until(lambda: "Deleted 1 trial by age: old" in caplog.text)
    assert [trial.id for trial in await embedded.list()] == ["new"]


async def test_an_orchestrator_drops_the_oldest_until_the_store_fits(embedded, store, caplog):
    caplog.set_level(logging.INFO, "trialyard")
    await asyncio.to_thread(evaluate, "cup")
    ended = [result.id async for result in embedded.run(BULKY.replace(id="t").series(40), concurrency=1)]
    age(store, "*", 1)
    async with ty.Orchestrator(port=0, max_store="2M"):
        await until(lambda: "to keep the store under 2.0 MiB: the evaluation 'cup', t-0, t-1" in caplog.text)
    left = [result.id async for result in embedded.results()]
    assert left == ended[-len(left) :] and 1.7 * 2**20 < store.stat().st_size <= 2**21


async def test_trials_do_not_pay_for_weights_that_are_too_large_by_themselves(embedded, store, caplog):
    await (await embedded.start(TABLE)).result()
    await embedded.weights.publish("w", bytes(2**21))
    age(store, "*", 1)
    async with ty.Orchestrator(port=0, max_store="1M"):
        await until(lambda: "its weights alone take 2.0 MiB" in caplog.text)
    assert len(await embedded.list()) == 1


async def test_trials_do_not_pay_for_a_size_that_even_an_empty_store_is_over(embedded, store, caplog):
    await (await embedded.start(TABLE)).result()
    await embedded.weights.publish("w", bytes(1900 * 1024))
    age(store, "*", 1)
    async with ty.Orchestrator(port=0, max_store="2M"):
        await until(lambda: "even without trials, 1.9 MiB of that in weights" in caplog.text)
    assert len(await embedded.list()) == 1


async def test_large_weights_leave_the_trials_all_the_room_that_there_is(embedded, store, caplog):
    caplog.set_level(logging.INFO, "trialyard")
    assert len([result async for result in embedded.run(BULKY.series(20))]) == 20
    await embedded.weights.publish("w", bytes(30 * 2**20))
    age(store, "*", 1)
    async with ty.Orchestrator(port=0, max_store="31M"):
        await until(lambda: "to keep the store under" in caplog.text)
    assert 0.8 * 2**20 < store.stat().st_size <= 2**20
