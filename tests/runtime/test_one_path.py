"""Where a trial runs never changes its record."""

import pytest
from helpers import TABLE, Table, play
from varied_game import VARIED, Reader, Varied, records

HERE = VARIED.with_environment(Varied).with_actors(Reader, Reader, Reader)


async def test_a_trial_has_the_same_record_inline_embedded_remote_and_recoverable(inline, embedded, remote):
    expected = await records(inline, HERE, 60)
    kinds = {kind for _, _, _, ticks, _ in expected for tick in ticks for kind in tick}
    assert kinds >= {"rejected", "unreadable", "notes", "texts", "finished", "info"}
    assert {end for end, *_ in expected} == {"completed"}
    for client in (embedded, remote):
        assert await records(client, HERE, 60) == expected
    for client in (inline, embedded, remote):
        assert await records(client, HERE.replace(reconnect_timeout=30), 60) == expected


@pytest.mark.parametrize("opponent", ["helpers:One", "random"])
async def test_any_iterable_of_names_is_a_to_act_against_any_opponent(client, opponent):
    class Filtering(Table):
        def step(self, actions):
            step = super().step(actions)
            step.to_act = filter(None, ["alice", "", "bob"])
            return step

    result, _ = await play(client, TABLE.with_environment(Filtering).with_actors(None, opponent))
    assert (result.end.reason, result.actor("alice").total_reward) == ("completed", 3)
