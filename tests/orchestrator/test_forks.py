"""Forks."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from commands import ROOT, trialyard
from dice_games import SeededDice
from helpers import TABLE, One, Overruns, Table, free_ports, play, seat, until, with_judge
from policies import Scripted
from text_games import Perfect, Sticks, best_move

import trialyard as ty

HERE = Path(__file__).parent
TICTACTOE = ty.game("tictactoe").replace(seed=3).with_actors("random", "random")
STICKS = ty.game(Sticks).replace(seed=1)


async def fork(client, parent, **options):
    trial = await client.fork(parent.id, **options)
    return await trial.result(), await trial.history()


def gist(result, history):
    seats = [(one.label, one.outcome, one.total_reward, one.answers, one.rejected) for one in result.actors]
    return result.end, result.seed, result.info, seats, [tick.to_json() for tick in history]


@pytest.mark.parametrize(
    "game", ["tictactoe", "pettingzoo:classic/connect_four_v3", "gymnasium:CartPole-v1", "werewolf"]
)
async def test_a_fork_with_nothing_changed_is_its_parent_at_every_tick(inline, game):
    params = ty.game(game).replace(seed=5)
    parent, history = await play(
        inline, params if game == "werewolf" else params.with_actors(*["random"] * len(params.actors))
    )
    assert parent.ticks > 4
    for tick in range(parent.ticks + 1):
        result, own = await fork(inline, parent, tick=tick)
        assert gist(result, own) == gist(parent, history), tick
        assert (result.parent, result.fork_tick, result.properties["parent"]) == (parent.id, tick, parent.id)


@pytest.mark.parametrize("grace", [0, 60])
async def test_a_fork_goes_on_with_a_given_move_and_other_actors_and_outlives_its_parent(client, grace):
    parent, history = await play(client, TICTACTOE.replace(reconnect_timeout=grace))
    other = next(one for one in history[2].legal_actions["x"] if one != history[2].actions["x"])
    trial = await client.fork(parent.id, tick=2, actors={"o": "minimax"}, actions={"x": other.cell}, id="other")
    await client.delete(parent.id)
    result, own = await trial.result(), await trial.history()
    assert [tick.actions for tick in own[:3]] == [history[0].actions, history[1].actions, {"x": other}]
    assert (result.end.reason, result.actor("o").label, own[2].notes) == (
        "completed",
        "minimax",
        {"x": {"given": True}},
    )
    assert gist(*await fork(client, result, tick=3)) == gist(result, own)


@pytest.mark.parametrize(("tick", "given"), [(0, {}), (0, {"x": 5}), (4, {}), (3, {})])
async def test_a_new_actor_is_restored_with_aids_that_the_parent_never_had(threaded_client, tick, given):
    events = []

    class Reader(ty.Actor):
        def restore(self, history):
            events.extend(
                ("past", one.turn.tick, one.action, one.turn.text) for one in history if one.action is not None
            )

        def act(self, turn):
            events.append(("own", turn.tick, turn.legal_actions[0], turn.text))
            return turn.legal_actions[0]

    parent, _ = await play(threaded_client, TICTACTOE.with_actors("minimax", "minimax"))
    result, own = await fork(threaded_client, parent, tick=tick, actors=[Reader], actions=given)
    expected = [(one.tick, one.actions["x"], one.texts["x"]) for one in own if "x" in one.actions]
    assert result.end.reason == "completed" and [event[1:] for event in events] == expected
    assert [event[0] for event in events] == ["past" if one[0] < tick + len(given) else "own" for one in expected]


async def test_messages_feedback_and_missed_turns_are_inherited_once_and_their_cost_is_not(embedded):
    graded = set()

    class Talks(One):
        """It is the judge too, so that one stream carries each tick's grade before its move."""

        def on_observation(self, turn):
            self.seat.give_feedback("alice", turn.tick) if self.seat.name == "judy" else None
            graded.add((self.seat.trial_id, self.seat.name, turn.tick))

        async def act(self, turn):
            await until(lambda: (self.seat.trial_id, "judy", turn.tick) in graded)
            self.seat.send(f"at {turn.tick}", "*")
            if turn.tick == 1 and not turn.rejection:
                return ty.Unreadable("?", reason="mumbled", usage={"cost": 1})
            return ty.Reply(super().act(turn), usage={"cost": 1})

    class Late(One):
        response_timeout = Overruns.response_timeout

        def act(self, turn):
            return Overruns().act(turn) if turn.tick == 1 else super().act(turn)

    params = with_judge(TABLE.with_environment(Table).with_config(ticks=4).with_actors(Talks, Late), Talks)
    parent, history = await play(embedded, seat(params, "bob", optional=True))
    result, own = await fork(embedded, parent, tick=3)
    assert history[1].absent == ["bob"] and gist(result, own) == gist(parent, history)
    assert [one.actor("alice").usage for one in (parent, result)] == [{"cost": 5}, {"cost": 1}]


def rolls(history):
    return [tick.observations["player"] for tick in history[1:]]


async def test_a_new_seed_changes_only_what_comes_later_and_can_be_replayed_and_forked(embedded):
    parent, history = await play(embedded, ty.game(SeededDice))
    result, own = await fork(embedded, parent, tick=2, seed=9)
    assert [one == other for one, other in zip(rolls(own), rolls(history), strict=True)] == [True, True, False, False]
    assert own[2].actions != history[2].actions and (result.fork_seed, result.info) == (9, {})
    for tick, same in ((1, history), (2, own), (3, own)):
        assert (await fork(embedded, result, tick=tick))[1] == same
    await ty.threaded(trialyard)("replay", result.id, "--verify", "--environment", "dice_games:SeededDice")


@pytest.mark.parametrize("game", ["gymnasium:Taxi-v4", "textarena:PigDice-v0"])
async def test_a_game_of_another_library_takes_a_new_seed(inline, game):
    class Same(ty.Actor):
        def act(self, turn):
            return "[roll]" if "Pig" in game else turn.tick % 4

    params = ty.game(game, **({} if "Pig" in game else {"is_rainy": True})).replace(seed=1, max_steps=40)
    parent, history = await play(inline, params.with_actors(*[Same] * len(params.actors)))
    (result, own), (_, again) = [await fork(inline, parent, tick=3, seed=2) for _ in range(2)]
    history, own, again = ([tick.to_json() for tick in one] for one in (history, own, again))
    assert own[:3] == history[:3] and own != history and own == again and "kept_seed" not in result.info


async def test_a_game_that_cannot_take_a_new_seed_says_so(embedded):
    parent, history = await play(embedded, ty.game(SeededDice, source="own"))
    result, own = await fork(embedded, parent, tick=1, seed=9)
    assert (rolls(own), result.info) == (rolls(history), {"kept_seed": True})


async def test_a_game_that_does_not_repeat_itself_names_the_tick(embedded):
    parent, _ = await play(embedded, ty.game(SeededDice, source="none"))
    result, _ = await fork(embedded, parent, tick=3)
    assert (result.end.reason, result.actors[0].outcome) == ("environment_failed", None)
    assert "tick 1 differs: the observation of 'player' was" in result.end.detail


async def test_what_cannot_be_forked_is_refused_at_the_start(remote):
    parent, _ = await play(remote, TICTACTOE)
    for options, cause in (
        ({"tick": parent.ticks + 1}, f"its ticks are 0 to {parent.ticks}"),
        ({"tick": -1}, "0 or more"),
        ({"tick": 1, "actions": {"x": 5}}, "it is the turn of 'o'"),
        ({"tick": parent.ticks, "actions": {"x": 5}}, "the turn of nobody"),
        ({"tick": 0, "actions": {"x": "middle"}}, "whole number"),
        ({"tick": 0, "actors": {"y": "random"}}, "no actor 'y'"),
        ({"tick": 0, "actions": [5]}, "a mapping from seats"),
        ({"tick": 3, "max_steps": 2}, "nothing can be played"),
    ):
        with pytest.raises(ty.InputError, match=cause):
            await remote.fork(parent.id, **options)
    assert len(await remote.list()) == 1


async def test_a_seat_that_had_left_is_not_given_to_an_actor_that_would_never_play(embedded):
    class Crashes(One):
        def act(self, turn):
            return super().act(turn) if turn.tick < 1 else 1 / 0

    params = TABLE.with_environment(Table).with_config(ticks=4).with_actors(One, Crashes)
    parent, history = await play(embedded, seat(params, "bob", optional=True))
    assert gist(*await fork(embedded, parent, tick=3)) == gist(parent, history)
    with pytest.raises(ty.InputError, match="'bob' left the trial before tick 3"):
        await embedded.fork(parent.id, tick=3, actors={"bob": One})


async def test_a_fork_has_the_weights_and_the_options_that_played(embedded, inline):
    await embedded.weights.publish("s", b"take two")
    parent, history = await play(embedded, seat(STICKS.with_actors(Scripted), "player_0", weights="s@latest"))
    await embedded.weights.publish("s", b"take one")
    assert gist(*await fork(embedded, parent, tick=0)) == gist(parent, history)
    parent, history = await play(embedded, TICTACTOE.with_actors("minimax?ties=random", "own=minimax?ties=random"))
    with pytest.raises(ty.InputError, match="leaves out the option ties of 'minimax': say who plays 'o'"):
        await inline.fork(parent.id, tick=0)
    assert (await fork(inline, parent, tick=0, actors={"o": "minimax?ties=random"}))[1] == history


async def test_a_record_from_the_network_names_no_code_or_model_to_run(remote, embedded, server, monkeypatch):
    monkeypatch.chdir(HERE)
    server.script = lambda _: "<Action> take one"
    parent, _ = await play(remote, STICKS.with_actors("llm:m", "text_games:Perfect"))
    for named, cause in (
        ({}, "text_games:Sticks"),
        ({"environment": Sticks}, "llm:m"),
        ({"environment": Sticks, "actors": [Perfect]}, "text_games:Perfect"),
    ):
        with pytest.raises(ty.InputError, match=f"'{cause}' cannot be found from the record alone"):
            await embedded.fork(parent.id, tick=1, **named)


async def test_a_running_trial_is_forked_and_the_fork_is_recovered(remote, spawn):
    class Waits(Perfect):
        at = 2

        async def act(self, turn):
            await until(lambda: turn.tick != Waits.at, 60)
            return "take one"

    command = "trialyard", "serve", "text_games:Sticks", "--port", (port := free_ports(1)[0])
    (first := spawn(*command)).wait_for("Serving")
    params = STICKS.with_environment(f"grpc://127.0.0.1:{port}").with_actors(Waits).replace(reconnect_timeout=60)
    parent = await remote.start(params)

    async def has_reached_it(trial):
        return (await remote.get(trial.id)).ticks == 2

    await until(lambda: has_reached_it(parent))
    trial = await remote.fork(parent.id, tick=1)
    await until(lambda: has_reached_it(trial))
    first.popen.kill()
    spawn(*command)
    Waits.at = None
    assert (await trial.result()).end.reason == (await parent.result()).end.reason == "completed"
    assert await trial.history() == await parent.history()


def test_an_unseeded_episode_of_a_training_loop_is_forked():
    with ty.GymnasiumEnv("gymnasium:CartPole-v1") as env, ty.embedded() as client:
        env.reset(seed=1)
        env.reset()
        seen = [env.step(tick % 2)[0] for tick in range(4)]
        trial = client.fork(env.trial_id, tick=3, actors=["random"], actions={"agent": 1})
        assert trial.result().end.reason == "completed"
        assert (trial.history()[4].observations["agent"] == seen[3]).all()


async def test_a_trial_of_the_first_release_is_forked(store):
    shutil.copyfile(ROOT / "tests/pinned/format-1.db", store)
    async with ty.embedded() as client:
        parent = await client.get("rps")
        result, own = await fork(client, parent, tick=2)
        assert [one.actions for one in own] == [one.actions for one in await client.trial("rps").history()]
        assert result.end == parent.end


def perfect_model(request):
    views = re.findall(r"(\d+) sticks are", str(request["messages"]))
    return f"<Action> {best_move(f'{views[-1]} sticks are')}"


@pytest.mark.parametrize("who", ["llm:m?history=true", "react:m?think=false"])
async def test_a_model_is_asked_in_a_fork_what_it_was_asked_in_the_parent(embedded, server, who):
    server.script = perfect_model
    parent, history = await play(embedded, STICKS.with_actors(who))
    asked, server.requests[:] = [one["messages"] for one in server.requests], []
    assert [one.actions for one in (await fork(embedded, parent, tick=2))[1]] == [one.actions for one in history]
    assert 0 < len(server.requests) < len(asked)
    assert [one["messages"] for one in server.requests] == asked[-len(server.requests) :]


@pytest.mark.parametrize("before", ["text_games:Perfect", "react:m"])
async def test_a_model_that_takes_over_is_told_of_the_earlier_moves_as_its_own(embedded, server, before):
    server.script = perfect_model
    parent, history = await play(embedded, STICKS.with_actors(before))
    server.requests.clear()
    result, _ = await fork(embedded, parent, tick=2, actors=["llm:m?history=true"])
    _, seen, said, _ = (one["content"] for one in server.requests[0]["messages"])
    assert history[0].observations["player_0"] in seen and said == f"<Action> {history[0].actions['player_0']}"
    assert (result.end.reason, result.actors[0].unreadable) == ("completed", 0)


@pytest.mark.parametrize("game", ["tictactoe", "gymnasium:CartPole-v1"])
def test_inherited_ticks_are_not_exported_twice(game):
    with ty.embedded() as client:
        parent = client.start(ty.game(game).replace(seed=2).with_actors("random")).result()
        result = client.fork(parent.id, tick=3).result()
    ticks = {one.id: [row.tick for row in ty.decisions() if row.trial.id == one.id] for one in (parent, result)}
    assert (sorted(ticks[parent.id]), sorted(ticks[result.id])) == ([*range(parent.ticks)], [*range(3, parent.ticks)])
    for own in ty.episodes(properties={"parent": parent.id}):
        whole = next(one for one in ty.episodes() if one.actor.name == own.actor.name)
        count = len(own.actions)
        assert (
            count == len([one for one in ty.decisions(actor=own.actor.name) if one.trial.parent]) and own.seed is None
        )
        assert str(own.actions) == str(whole.actions[-count:]) and list(own.rewards) == list(whole.rewards[-count:])
        seen, all_seen = (
            one.observations["board"] if game == "tictactoe" else one.observations for one in (own, whole)
        )
        assert seen.tolist() == all_seen[-count - 1 :].tolist()


def test_rows_name_the_weights_and_the_parent(tmp_path):
    with ty.embedded() as client:
        client.weights.publish("s", b"best")
        parent = client.start(seat(STICKS.with_actors(Scripted), "player_0", weights="s@latest")).result()
        client.fork(parent.id, tick=2).result()
    ty.export(tmp_path / "rows.parquet", actor="player_0")
    rows = pq.read_table(tmp_path / "rows.parquet").to_pydict()
    assert (set(rows["weights"]), set(rows["parent"])) == ({"s@1"}, {None, parent.id})


class TakesOne(ty.Actor):
    def act(self, turn):
        return "take one"


@pytest.mark.parametrize("who", ["llm:m?history=true&system=Win.", TakesOne])
def test_a_given_move_is_paired_with_the_parents_move_in_the_parents_prompt(server, tmp_path, caplog, who):
    server.script = lambda _: "<Action> take one"
    with ty.embedded() as client:
        parent = client.start(STICKS.with_actors(who, TakesOne)).result()  # of 8 sticks, the other takes the last
        client.fork(parent.id, tick=2, actors=[Perfect], actions={"player_0": "take two"}).result()
        unrepeatable = client.start(ty.game(SeededDice, source="none")).result()
        client.fork(unrepeatable.id, tick=0).result()
    assert ty.export(tmp_path / "pairs.jsonl", format="preference", environment="text_games:Sticks") == 1
    pair = json.loads((tmp_path / "pairs.jsonl").read_text())
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == ("<Action> take two", "<Action> take one")
    assert who is TakesOne or pair["prompt"] == server.requests[1]["messages"]
    assert "In 2 trials, moves that no model made are in no pair" in caplog.text


def test_the_command_forks_with_a_move_and_an_actor():
    trialyard("run", "tictactoe", "--actor", "minimax", "--actor", "minimax", "--id", "drawn")
    done = trialyard("fork", "dra", "--tick", 1, "--action", "o=2", "--actor", "o=random", "--seed", 4, "--id", "edge")
    assert "Forked from drawn at tick 1, with the seed 4" in done.stdout
    assert re.search(r"o +random +0 +loss", done.stdout) and not done.stderr
    assert "rejected the move of 'o'" in trialyard("fork", "drawn", "--tick", 1, "--action", "o=1").stderr
