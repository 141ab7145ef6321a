"""An export says what an actor chose, and nothing else is filed under it."""

import asyncio
from contextlib import aclosing, closing

import pytest
from commands import json_lines, trialyard
from helpers import TIMEOUT, overrun, seat
from text_games import Perfect, Sticks

import trialyard as ty

TICTACTOE = ty.game("tictactoe").replace(seed=4, id="lost").with_actors("random", "minimax")
STICKS = ty.game(Sticks).replace(seed=1)


def said(messages):
    return [message["content"] for message in messages if message["role"] == "assistant"]


def test_a_given_move_is_marked_and_is_nobodys(export):
    with ty.embedded() as client:
        client.start(TICTACTOE).result()
        client.fork("lost", tick=4, actors={"x": "minimax"}, actions={"x": 9}, id="fork").result()
    forks = {"properties": {"parent": "lost"}}
    rows = [row for row in export("jsonl", **forks) if row["seat"] == "x"]
    assert [(row["tick"], row["played_by"], row["actor"]) for row in rows[:2]] == [
        (4, "given", None),
        (6, "actor", "minimax"),
    ]
    assert next(ty.episodes(actor="x", **forks)).played_by.tolist()[:2] == ["given", "actor"]
    own = [row["tick"] for row in rows[1:]]
    assert [row["tick"] for row in export("jsonl", actor="minimax", **forks) if row["seat"] == "x"] == own
    assert next(ty.episodes(actor="minimax", **forks)).played_by.tolist() == ["actor"] * len(own)
    for kind in ("chat", "prompt-completion"):
        assert [row["tick"] for row in export(kind, metadata=True, **forks) if row["seat"] == "x"] == own


def test_an_actors_own_note_does_not_make_its_move_a_given_one():
    class Noting(ty.Actor):
        def act(self, turn):
            return ty.Reply("take one", note={"given": True})

    with ty.embedded() as client:
        parent = client.start(STICKS.with_actors(Noting, Noting)).result()
        client.fork(parent.id, tick=2).result()
    assert {decision.played_by for decision in ty.decisions()} == {"actor"}


@pytest.mark.parametrize("earlier", ["llm:m?history=true", "llm:other?history=true", Perfect])
def test_a_chat_has_no_move_of_another_among_the_models_replies(server, export, earlier):
    server.script = lambda request: f"I am {request['model']}. <Action> take one"
    with ty.embedded() as client:
        parent = client.start(STICKS.with_actors(earlier, Perfect)).result()
        client.fork(parent.id, tick=2, actors=["llm:m?history=true"], actions={"player_0": "take two"}).result()
    forks = {"properties": {"parent": parent.id}, "actor": "player_0"}
    own = "I am m. <Action> take one"
    assert len(said(export("prompt-completion", **forks)[0]["prompt"])) == 2, "the model was told of both moves"
    assert said(export("chat", **forks)[0]["messages"]) == [own] * (2 if earlier == "llm:m?history=true" else 1)
    assert export("rollouts", **forks)[0]["replies"][0]["tick"] == 4


def test_a_default_action_is_in_no_export_for_tuning(export):
    class LateOnce(Perfect):
        def act(self, turn):
            return overrun() if turn.tick == 2 else super().act(turn)

    params = STICKS.with_actors(LateOnce, Perfect)
    with ty.embedded() as client:
        late = seat(params, "player_0", optional=True, default_action="take one", response_timeout=TIMEOUT)
        client.start(late).result()
    rows = export("jsonl", actor="player_0")
    assert [row["tick"] for row in rows if row["played_by"] == "default"] == [2]
    for kind in ("chat", "prompt-completion"):
        ticks = [row["tick"] for row in export(kind, actor="player_0", metadata=True, environment="text_games:Sticks")]
        assert ticks == [row["tick"] for row in rows if row["tick"] != 2]


def test_a_reviews_forks_come_only_when_they_are_asked_for(export):
    with ty.embedded() as client:
        client.start(TICTACTOE).result()
    trialyard("review", "lost", "--actor", "minimax", "--forks", 1, "--every", 2)
    asked = [{"reviews": True}, {"properties": {"review_of": "lost"}}, {"properties": {"parent": "lost"}}]
    with ty.embedded() as client:
        readers = [
            lambda **options: [trial.id for trial in client.list(**options)],
            lambda **options: [trial.id for trial in client.results(**options)],
            lambda **options: [decision.trial.id for decision in ty.decisions(**options)],
            lambda **options: [episode.trial.id for episode in ty.episodes(**options)],
            lambda **options: [row["trial"] for row in export("jsonl", **options)],
            lambda **options: [row["trial"] for row in export("chat", metadata=True, **options)],
        ]
        for read in readers:
            assert set(read()) == set(read(actor="minimax")) == {"lost"}
            assert [len(set(read(**options))) for options in asked] == [5, 4, 4]
        fork = client.list(reviews=True)[0]
        client.start(TICTACTOE.replace(id="later")).result()
        with closing(client.results(live=True, cursor="start")) as live:
            assert [next(live).id, next(live).id] == ["lost", "later"]
    assert {row["played_by"] for row in export("jsonl", actor="minimax", reviews=True)} == {"actor"}
    assert export("preference")
    assert len(json_lines(trialyard("trials", "list", "--json", "--reviews"))) == 6
    assert fork.id in trialyard("trials", "show", fork.id[:8]).stdout
    with ty.embedded() as client:
        assert client.delete(game="tictactoe") == 6


@pytest.mark.parametrize(("reviews", "first"), [(False, "plain"), (True, "fork")])
async def test_a_reviews_forks_are_watched_only_when_they_are_asked_for(embedded, reviews, first):
    waiting = TICTACTOE.with_actors("client", "minimax")
    await embedded.start(waiting.replace(id="fork", properties={"review_of": "lost"}))
    await embedded.start(waiting.replace(id="plain"))
    async with asyncio.timeout(20), aclosing(embedded.watch(reviews=reviews)) as trials:
        assert (await anext(trials)).id == first
