"""Giving up never pays."""

import asyncio
import dataclasses

import pytest
from commands import trialyard
from helpers import TABLE, Overruns, Table, play

import trialyard as ty


class Quits(ty.Actor):
    def act(self, turn):
        raise ty.Forfeit("no")


class Crashes(ty.Actor):
    def act(self, turn):
        raise KeyError


def returns(result):
    return [actor.total_reward for actor in result.actors]


@pytest.mark.parametrize("culprit", [Quits, Crashes, Overruns])
@pytest.mark.parametrize(
    ("declared", "own", "expected"),
    [
        ({}, None, [0, 0]),
        ({}, -2, [-2, 0]),
        ({"forfeit_reward": -5}, None, [-5, 5]),
        ({"forfeit_reward": -5, "win_reward": 1}, 0, [0, 1]),
    ],
)
async def test_any_fault_earns_what_the_trial_or_else_the_game_says(embedded, culprit, declared, own, expected):
    params = TABLE.with_environment(type("Priced", (Table,), declared)).with_actors(culprit).replace(forfeit_reward=own)
    if culprit is Overruns:  # the other would miss its deadline too
        params = params.with_actors(None, "random?response_timeout=0")
    result, history = await play(embedded, params)
    assert returns(result) == expected == [history[0].rewards.get(name, 0) for name in ("alice", "bob")]


@pytest.mark.parametrize(
    ("game", "expected"),
    [
        ("tictactoe", [-1, 1]),
        ("hanoi", [0]),
        ("textarena:PigDice-v0", [-1, 1]),
        ("textarena:TowerOfHanoi-v0", [-1]),
        ("pettingzoo:connect_four_v3", [-1, 1]),
        ("pettingzoo:rps_v2", [-15, 1]),
        ("pettingzoo:hanabi_v5", [-25, 0]),
    ],
)
async def test_known_games_declare_it(embedded, game, expected):
    assert returns((await play(embedded, ty.game(game).with_actors(Quits)))[0]) == expected


@pytest.mark.parametrize("game", ["leduc_holdem_v4", "texas_holdem_v4", "texas_holdem_no_limit_v6"])
async def test_in_poker_it_is_what_the_worst_hand_loses(embedded, game):
    class Raises(ty.Actor):
        def act(self, turn):
            names = {turn.seat.action_space.to_text(action): action for action in turn.legal_actions}
            return next(names[name] for name in ("all in", "raise", "call", "check or call") if name in names)

    params = ty.game(f"pettingzoo:{game}").replace(seed=1)
    played = [returns(result) async for result in embedded.run(params.with_actors(Raises, Raises).series(4))]
    assert min(returns((await play(embedded, params.with_actors(Quits, Quits)))[0])) == min(map(min, played))


async def test_a_team_loses_and_wins_together_by_a_forfeit(embedded):
    result, _ = await play(embedded, ty.game("werewolf").with_actors(Quits).replace(seed=1))
    assert result.end.reason == "forfeit"
    assert {(actor.outcome, actor.total_reward) for actor in result.actors} == {("loss", -1), ("win", 1)}


async def test_a_reward_that_is_no_finite_number_is_refused(embedded):
    for value in (float("nan"), "-1"):
        with pytest.raises(ty.InputError, match="forfeit_reward"):
            await embedded.start(TABLE.with_environment(type("Priced", (Table,), {"forfeit_reward": value})))


def test_the_winners_last_decision_earns_the_win_and_the_trial_replays():
    class QuitsLate(ty.Actor):
        def act(self, turn):
            if turn.tick == 3:
                raise ty.Forfeit
            return turn.legal_actions[0]

    with ty.embedded() as client:
        result = client.start(ty.game("pettingzoo:connect_four_v3").with_actors("random", QuitsLate)).result()
        assert returns(client.fork(result.id, tick=2).result()) == [1, -1]
    assert [list(episode.rewards) for episode in ty.episodes()][:2] == [[0, 1], [-1]]
    assert "replays exactly" in trialyard("replay", result.id, "--verify").stdout


async def mumble(env):
    await env.reset(seed=1)
    return [(await env.step("mumble"))[1] for _ in range(3)]


@pytest.mark.parametrize("inline", [True, False])
async def test_a_bridge_refuses_a_forfeit_that_nobody_has_priced(inline):
    async with ty.TextEnv("gymnasium:CliffWalking-v1", inline=inline) as env:
        with pytest.raises(ty.InputError, match="set forfeit_reward="):
            await mumble(env)
        assert await env.reset(seed=1)
    for reward in (0, -200):
        async with ty.TextEnv("gymnasium:CliffWalking-v1", inline=inline, forfeit_reward=reward) as env:
            assert (await mumble(env), env.is_done()) == ([0, 0, reward], True)


class Stumbles(ty.Actor):
    def act(self, turn):
        if turn.tick == 2 and turn.seat.trial_id == "quits":
            raise ty.Forfeit
        return 0


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "minari"])
def test_an_export_in_which_a_forfeit_pays_is_refused_until_it_is_priced(tmp_path, kind):
    cliff = ty.game("gymnasium:CliffWalking-v1").with_actors(Stumbles).replace(max_steps=5)
    path = tmp_path / "cliff-v0"
    with ty.embedded() as client:
        client.start(cliff.replace(id="quits")).result()
        assert ty.export(tmp_path / "alone-v0", format=kind) == 2
        client.start(cliff.replace(id="walks")).result()
    with pytest.raises(ty.InputError, match=r"earned -2 in trial 'quits'.* -5 in 'walks'.*--forfeit-reward"):
        ty.export(path, format=kind)
    assert not path.exists()
    assert ty.export(path, format=kind, forfeit_reward=-10) == 7


def test_a_reader_prices_only_the_forfeits_that_were_not():
    cliff = ty.game("gymnasium:CliffWalking-v1").with_actors(Stumbles).replace(id="quits")
    for own, expected in ((None, [-1, -11]), (-3, [-1, -4]), (0, [-1, -1])):
        with ty.embedded() as client:
            client.delete(everything=True)
            client.start(cliff.replace(forfeit_reward=own)).result()
        (episode,) = ty.episodes(forfeit_reward=-10)
        assert list(episode.rewards) == expected == [one.reward for one in ty.decisions(forfeit_reward=-10)]
        assert episode.actor.total_reward == sum(expected)


@pytest.mark.parametrize("default", [{"cell": 5}, None])
@pytest.mark.parametrize(
    ("error", "reason", "outcomes"),
    [(ty.Forfeit, "forfeit", ["loss", "win"]), (ty.Unavailable, "unreachable", [None, None])],
)
async def test_a_game_that_cannot_go_on_without_a_dropped_seat_ends_as_that_seat_did(
    embedded, default, error, reason, outcomes
):
    class Leaves(ty.Actor):
        def act(self, turn):
            raise error("gone")

    params = ty.game("tictactoe").with_actors(Leaves, "minimax")
    leaver = dataclasses.replace(params.actors[0], optional=True, default_action=default)
    result = await (await embedded.start(params.replace(actors=(leaver, params.actors[1]), max_steps=100))).result()
    assert (result.end.reason, result.end.actor, result.ticks) == (reason, "x", 5 if default else 3)
    assert [actor.outcome for actor in result.actors] == outcomes
    ticks = await embedded.trial(result.id).history()
    assert result.actors[0].total_reward == sum(tick.rewards.get("x", 0) for tick in ticks)
    if error is ty.Forfeit and not default:
        assert result.actors[0].total_reward == -1  # it pays once
    assert "replays exactly" in (await asyncio.to_thread(trialyard, "replay", result.id, "--verify")).stdout
