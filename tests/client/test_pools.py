"""`ty.Pool`."""

import pickle
import subprocess
import sys
from collections import Counter

import pytest
from commands import ROOT
from policies import Scripted
from text_games import Sticks

import trialyard as ty

STICKS = ty.game(Sticks).replace(seed=1)


async def publish(client, *moves):
    for move in moves:
        await client.weights.publish("s", move.encode())


async def drawn(client, pool, count, concurrency=16):
    trials = STICKS.with_actors("random", pool).series(count)
    results = sorted([one async for one in client.run(trials, concurrency=concurrency)], key=lambda one: one.seed)
    return [one.actors[1].weights for one in results]


async def test_a_draw_follows_from_the_seed_at_any_concurrency(client):
    await publish(client, *["take one"] * 4)
    uniform = await drawn(client, ty.Pool(Scripted, "s"), 40)
    assert len(set(uniform)) == 4 and uniform == await drawn(client, ty.Pool(Scripted, "s"), 40, concurrency=3)
    assert set(await drawn(client, ty.Pool(Scripted, "s", last=2), 16)) == {"s@3", "s@4"}
    assert set(await drawn(client, ty.Pool(Scripted, "s", draw="latest"), 4)) == {"s@4"}


async def test_a_version_that_beats_the_learner_is_drawn_more_often(inline):
    await publish(inline, "take one", "best", "take one")
    pool = ty.Pool("policies:Scripted", "s", draw="prioritized")
    params = STICKS.with_actors("text_games:Perfect", pool)
    counts = Counter([one.actors[1].label async for one in inline.run(params.series(300))])
    assert counts["policies:Scripted?weights=s@2"] > 200
    assert pool.scores[2] == pytest.approx(1 / 3, abs=0.12) and max(pool.scores[1], pool.scores[3]) < 0.15


async def test_a_retry_is_the_same_trial_though_the_pool_has_grown(embedded):
    params = STICKS.with_actors(ty.Pool(Scripted, "s", draw="latest")).replace(id="once", seed=None)
    with pytest.raises(ty.NotFoundError, match="no weights are published as 's'"):
        await embedded.start(params)
    for _ in range(2):
        await publish(embedded, "best")
        assert (await (await embedded.start(params)).result()).actors[0].weights == "s@1"


class First(ty.Actor):
    def act(self, turn):
        return turn.legal_actions[0]


@pytest.mark.parametrize("inline", [True, False])
def test_a_bridge_draws_for_each_episode_and_sees_new_versions(inline):
    pool = ty.Pool(First, "t", draw="latest")
    with ty.embedded() as client, ty.GymnasiumEnv("tictactoe", others=pool, inline=inline) as env:
        for version in (1, 2):
            client.weights.publish("t", b"x")
            env.reset(seed=version)
            assert [env.step(cell)[2] for cell in (3, 4, 5)] == [False, False, True]
            assert client.trial(env.trial_id).result().actor("o").weights == f"t@{version}"
        assert pool.scores[1] == 0.25
        assert pickle.loads(pickle.dumps(pool)).scores[1] == 0.25


def test_a_mistake_is_named():
    with pytest.raises(ty.InputError, match="did you mean 'prioritized'"):
        ty.Pool(Scripted, "s", draw="prioritised")
    with pytest.raises(ty.InputError, match="an actor that names none"):
        STICKS.with_actors(ty.Pool("policies:Scripted?weights=s@1", "s"))


@pytest.mark.slow
def test_the_example_learns_by_self_play():
    command = [sys.executable, ROOT / "examples/self_play.py", "--rounds", "15", "--games", "300", "--trials", "150"]
    shown = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    assert "net@16 is better than net@1." in shown and "net@16 is better than random." in shown, shown
