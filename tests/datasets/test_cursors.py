"""A live reader that restarts misses and repeats nothing."""

import asyncio
from contextlib import aclosing, closing
from itertools import islice

import pytest
from helpers import TABLE

import trialyard as ty

GAME = ty.game("tictactoe").replace(seed=0)


async def test_results_go_on_after_any_cursor_also_within_one_commit(client):
    ended = {result.id async for result in client.run(TABLE.series(12), concurrency=12)}
    seen, cursor = [], "start"
    for count in range(15):
        if count == 5:
            ended |= {result.id async for result in client.run(TABLE.series(3))}
        async with aclosing(client.results(live=True, cursor=cursor)) as results:
            result = await anext(results)
        seen.append(result.id)
        cursor = result.cursor
    assert sorted(seen) == sorted(ended)


async def test_a_live_reader_misses_nothing_across_a_restart_of_its_orchestrator(embedded):
    first = await ty.Orchestrator(port=0).__aenter__()
    async with ty.connect(first.address) as client, aclosing(client.results(live=True, cursor="start")) as results:
        await (await embedded.start(TABLE.replace(id="before"))).result()
        assert (await anext(results)).id == "before"
        await first.__aexit__()
        await (await embedded.start(TABLE.replace(id="between"))).result()
        following = asyncio.ensure_future(anext(results))
        async with ty.Orchestrator(port=first.port):
            assert (await following).id == "between"


@pytest.mark.parametrize("read", [ty.decisions, ty.episodes])
def test_decisions_and_episodes_go_on_from_the_middle_of_a_trial(read):
    def key(item):
        return item.trial.id, item.actor.name, getattr(item, "tick", None)

    with ty.embedded() as client:
        list(client.run(GAME.series(3), concurrency=1))
    expected = list(map(key, read()))
    seen, cursor = [], "start"
    while len(seen) < len(expected):
        with closing(read(live=True, cursor=cursor)) as items:
            batch = list(islice(items, min(1 + len(seen) % 4, len(expected) - len(seen))))
        seen += map(key, batch)
        cursor = batch[-1].cursor
    assert seen == expected


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"cursor": "start"}, "add live=True"),
        ({"cursor": "", "live": True}, "not a cursor"),
        ({"cursor": 7, "live": True}, "not a cursor"),
        ({"cursor": "yesterday", "live": True}, "not a cursor"),
        ({"cursor": "abc-1-1", "live": True}, "another store"),
    ],
)
async def test_a_wrong_cursor_is_refused(remote, given, cause):
    with pytest.raises(ty.InputError, match=cause):
        await anext(remote.results(**given))
