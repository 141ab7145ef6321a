"""Replaying, exporting and deleting records."""

import os
import threading
from contextlib import closing

import duckdb
import pandas as pd
import pyarrow.parquet as pq
import pytest
from commands import ROOT, SUPPORT, json_lines, trialyard
from helpers import TABLE, TABLE_FILE, Action, Observation, One, Table, seat
from model_server import ModelServer, calls
from records import lines, record

import trialyard as ty
from trialyard.agents.text.replies import read_reply

TICTACTOE = ty.game("tictactoe").with_actors("random", "minimax").replace(seed=0)


class Drifts(Table):
    def observe(self):
        return {name: Observation(tick=self.tick + (self.tick >= 2), secret=name) for name in ("alice", "bob")}


class Listens(Table):
    heard = ""

    def on_message(self, message):
        self.heard += message.content

    def observe(self):
        return {name: Observation(secret=f"{self.heard} {self.trial.rng.random()}") for name in ("alice", "bob")}


class Speaks(One):
    def act(self, turn):
        turn.seat.send(f"word{turn.tick}", "env")
        return Action()


@pytest.mark.parametrize(
    "arguments", [["tictactoe"], ["pettingzoo:texas_holdem", "--config", "num_players=3"], ["hanoi", "--max-steps", 9]]
)
def test_a_record_is_stepped_through_and_verified(arguments):
    (result,) = json_lines(trialyard("run", *arguments, "--json"))
    assert trialyard("replay", result["id"]).stdout.count("\nTick ") == result["ticks"] + 1
    assert f"{result['ticks']} tick" in trialyard("replay", result["id"], "--verify").stdout


def test_verifying_names_the_first_tick_that_differs_and_imports_only_what_it_may():
    (result,) = record(TABLE)
    output = trialyard("replay", result.id, "--verify", "--environment", f"{__name__}:Drifts", status=1).stdout
    assert "tick 2 differs: the observation of 'alice' was" in output
    assert "replays exactly" in trialyard("replay", result.id, "--verify", cwd=SUPPORT).stdout
    assert "name it with --environment" in trialyard("replay", result.id, "--verify", status=2).stderr


async def test_a_class_name_that_came_over_the_network_is_not_imported(remote):
    result = await (await remote.start(TABLE)).result()
    assert "name it with --environment" in trialyard("replay", result.id, "--verify", cwd=SUPPORT, status=2).stderr


def test_verifying_replays_messages_and_default_actions_into_a_remote_environment(spawn):
    address = (
        spawn("trialyard", "serve", TABLE_FILE, "--environment", f"{__name__}:Listens", "--port", 0)
        .wait_for("Serving")
        .split()[-1]
    )
    params = TABLE.with_environment(address).with_actors(Speaks, ty.Actor)
    for result in record(
        seat(params, "bob", optional=True, default_action={"number": 3}), seat(params, "bob", optional=True)
    ):
        assert "3 ticks verified" in trialyard("replay", result.id, "--verify").stdout


def test_a_row_is_a_decision_with_all_that_came_of_it(tmp_path):
    results = record(list(TICTACTOE.series(30)), TICTACTOE.replace(max_steps=3))
    trialyard("export", tmp_path / "all.jsonl")
    rows = lines(tmp_path / "all.jsonl")
    assert len(rows) == sum(result.ticks for result in results)
    for result in results:
        for actor in result.actors:
            own = [row for row in rows if (row["trial"], row["seat"]) == (result.id, actor.name)]
            assert sum(row["reward"] for row in own) == actor.total_reward
            assert [row["next_observation"] for row in own[:-1]] == [row["observation"] for row in own[1:]]
            assert all(row["next_observation"]["board"][row["action"]["cell"] - 1] == actor.name.upper() for row in own)
            last = (result.end.reason == "completed", result.end.reason == "truncated")
            assert [(row["terminated"], row["truncated"]) for row in own] == [(False, False)] * (len(own) - 1) + [last]


def test_filters(tmp_path):
    results = record(list(TICTACTOE.replace(properties={"run": "a"}).series(20)), TABLE.replace(properties={"k": "v"}))
    wins = sum(result.actors[1].answers for result in results[:20] if result.actors[1].outcome == "win")
    assert ty.export(tmp_path / "x.jsonl", run="a", actor="minimax", outcome="win") == wins > 0
    assert ty.export(tmp_path / "x.jsonl", properties={"k": "v"}, actor="bob") == 3
    assert len(list(ty.decisions(game="tictactoe"))) == sum(result.ticks for result in results[:20])


def test_parquet_has_typed_columns_and_loads_in_pandas_and_duckdb(tmp_path):
    orders, cartpole = ty.game(ROOT / "tests/support/orders"), ty.game("gymnasium:CartPole-v1")
    record(
        list(TICTACTOE.series(50)),
        list(orders.replace(seed=0).series(20)),
        cartpole,
        ty.game("pettingzoo:connect_four"),
    )
    for index, game in enumerate(["tictactoe", "helpers:Orders", "gymnasium:CartPole-v1", "pettingzoo:connect_four"]):
        path = tmp_path / f"{index}.parquet"
        assert (
            ty.export(path, game=game) == len(pd.read_parquet(path)) == len(duckdb.read_parquet(str(path)).fetchall())
        )
    query = f"SELECT DISTINCT action.cell FROM '{tmp_path}/0.parquet' WHERE tick = 1 AND observation.board[5] = 'X'"
    assert duckdb.sql(query).fetchall() == [(1,)]
    assert str(pq.read_schema(tmp_path / "2.parquet").field("observation").type.value_type) == "float"
    actions = pq.read_table(tmp_path / "1.parquet")["action"].to_pylist()
    assert [next(name for name, value in action.items() if value is not None) for action in actions] == [
        decision.action.WhichOneof("choice") for decision in ty.decisions(game="helpers:Orders")
    ]


def test_an_export_that_fails_leaves_what_was_there(tmp_path):
    record(TICTACTOE, TABLE)
    (folder := tmp_path / "out").mkdir()
    (folder / "old.parquet").write_text("precious")
    assert "one schema" in trialyard("export", folder / "old.parquet", status=2).stderr
    assert "no decision matches" in trialyard("export", folder / "new.jsonl", "--actor", "nobody", status=2).stderr
    assert "cannot write" in trialyard("export", folder / "no/new.jsonl", status=2).stderr
    assert {path.name: path.read_text() for path in folder.iterdir()} == {"old.parquet": "precious"}


def test_chat_from_any_actors_moves_has_the_words_that_a_model_is_asked_in(tmp_path, monkeypatch):
    with closing(ModelServer()) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        server.script = ["Nope", "Corner. <Action> 1", calls(("place_mark", {"cell": 5}))]
        record(
            TICTACTOE.with_actors("minimax"), TICTACTOE.with_actors("llm:m", "react:m?think=false").replace(max_steps=2)
        )
    exported = {}
    for actor in ("minimax", "llm:m", "react:m"):
        ty.export(tmp_path / "chat.jsonl", format="chat", actor=actor)
        exported[actor] = lines(tmp_path / "chat.jsonl")
    assert len(exported["minimax"]) == 9
    *asked, answer = exported["minimax"][0]["messages"]
    assert asked == server.requests[0]["messages"]
    assert read_reply(answer["content"], TICTACTOE.spec.actor_classes["player"].action_space).cell == 1
    system, first, _, again = server.requests[1]["messages"]
    joined = {"role": "user", "content": f"{first['content']}\n\n{again['content']}"}
    assert exported["llm:m"] == [{"messages": [system, joined, {"role": "assistant", "content": "Corner. <Action> 1"}]}]
    (called,) = exported["react:m"]
    assert (called["tools"], called["messages"][-1]["tool_calls"][0]["function"]["name"]) == (
        server.requests[2]["tools"],
        "place_mark",
    )


def test_live_trials_are_iterated_as_they_end():
    record(TICTACTOE)
    seen = threading.Event()

    def keep_playing():
        while not seen.is_set():
            record(TABLE)

    (player := threading.Thread(target=keep_playing)).start()
    try:
        with closing(ty.decisions(live=True)) as live:
            assert next(live).action == Action(number=1)
    finally:
        seen.set()
        player.join()


class Bulky(Table):
    def observe(self):
        return {"alice": Observation(secret=os.urandom(100_000).hex())}


def test_deleting_frees_space_and_spares_the_rest(store):
    *_, kept = record([TABLE.with_environment(Bulky).replace(properties={"run": "big"})] * 20, TABLE)
    before = store.stat().st_size
    assert "say which" in trialyard("trials", "delete", status=2).stderr
    assert trialyard("trials", "delete", "--run", "big").stdout.startswith("Deleted 20 trials.\n")
    assert store.stat().st_size < before / 20
    assert len(json_lines(trialyard("trials", "show", kept.id, "--json"))[0]["history"]) == 4
    trialyard("trials", "delete", kept.id[:8], status=2)
    assert trialyard("trials", "delete", kept.id).stdout == f"Deleted 1 trial.\n  {kept.id}\n"
