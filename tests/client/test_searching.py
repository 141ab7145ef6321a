"""Searching transcripts, with `grep=` and `trials list --grep`."""

import asyncio
import json
import random
import sqlite3

import pytest
from commands import json_lines, trialyard
from helpers import play, until
from model_server import calls, completion
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, Quiz, call, saying

import trialyard as ty


class Files(Quiz):
    """STANDING ORDERS."""

    @ty.tool
    def read(self, path: str) -> str:
        """Read a file."""
        return json.dumps({"text": 'Cr\u00e8me "br\u00fbl\u00e9e" \U0001f36e'})


class Chatty(ty.Actor):
    def act(self, turn):
        turn.seat.send('I play "fair"', to="*")
        return ty.Reply(turn.legal_actions[0], note={"plan": "corner first"})


def quiz(question, answer="5"):
    return ty.game(Quiz, task={"question": question, "answer": "5"}).with_actors(saying(answer))


async def found(client, text, **filters):
    return [trial.id for trial in await client.list(grep=text, **filters)]


async def test_all_that_a_model_saw_thought_and_did_is_found_but_not_its_prompts(client, server):
    thinking = completion("<think>inline musing</think>Farewell", message={"reasoning_content": "deep pondering"})
    server.script = [calls(("read", {"path": 'a "b"\\\u00e9.txt'}), content="Let me look"), thinking]
    params = ty.game(Files, task={"question": "Wie hei\u00dft die Stra\u00dfe?", "answer": "HIDDEN"})
    result, _ = await play(client, params.with_actors("llm:m?system=BE+BRIEF"))
    await play(client, quiz("Other?"))
    present = ["DIE STRASSE", "let me look", "read(", 'a "b"\\\u00c9', "farewell", "inline musing", "deep pondering"]
    for text in [*present, 'CR\u00c8ME "br\u00fbl\u00e9e" \U0001f36e', "cre\u0300me"]:
        assert await found(client, text) == [result.id], text
    for text in ("STANDING ORDERS", "BRIEF", "Read a file", "HIDDEN", "is_error", "calls", "f.rewell", ".*"):
        assert await found(client, text) == [], text


async def test_any_game_is_searched(embedded):
    board, _ = await play(embedded, ty.game("tictactoe").with_actors(Chatty, "random"))
    tower, _ = await play(embedded, ty.game("hanoi", disks=2).with_actors("hanoi-solver"))
    await embedded.trial(tower.id).give_feedback("*", 1, comment="neatly done")
    for text, trial in {'play "fair"': board, "corner first": board, "pegs": tower, "neatly": tower}.items():
        assert await found(embedded, text) == [trial.id], text


async def test_a_search_combines_with_the_filters_and_the_limit_over_many_pages(remote):
    trials = [
        quiz(f"Q {'needle' if n % 20 == 0 else 'hay'}", "5" if n % 40 else "6").replace(id=f"t{n}") for n in range(121)
    ]
    for handle in await remote.start_many(trials):
        await handle.result()
    assert await found(remote, "needle") == [f"t{n}" for n in range(120, -1, -20)]
    assert await found(remote, "needle", limit=4) == ["t120", "t100", "t80", "t60"]
    assert await found(remote, "needle", success=False, limit=3) == ["t120", "t80", "t40"]
    assert await found(remote, "needle", id_prefix="t1", outcome="win") == ["t100"]
    for wrong in ("", 5):
        with pytest.raises(ty.InputError, match="text to search for"):
            await remote.list(grep=wrong)


async def test_a_running_trial_a_long_one_and_an_error_are_searched(embedded):
    noise = random.Random(1).randbytes(200_000).hex()
    long, _ = await play(embedded, quiz(noise + " needle"))
    broken, _ = await play(embedded, ty.game(Quiz, task={}))
    pending = await embedded.start(quiz("needle").with_actors("client"))
    waiting = await embedded.start(ty.game(Counter, task=TASK).with_actors(saying("Which needle?"), Stalls))
    await until(lambda: found(embedded, "which needle"))
    assert await found(embedded, "needle") == [waiting.id, long.id]
    assert await found(embedded, "KeyError") == [broken.id]
    await embedded.terminate(pending.id, waiting.id, hard=True)


class Stalls(ty.Actor):
    async def act(self, turn):
        await asyncio.Event().wait()


def test_the_command_shows_where_it_matched_and_leaves_out_a_damaged_trial(store):
    wrong = saying({"calls": [call("status", order="Z\x1b[2J9")]}, "Sorry.")
    with ty.embedded() as client:
        for name, params in {
            "wrong": ty.game(Desk, task=TASK).with_actors(wrong),
            "talk": ty.game(Counter, task=TASK).with_actors(Cancels, Leaves),
            "silent": ty.game(Counter, task=TASK).with_actors(saying(CANCEL)).replace(max_steps=1),
        }.items():
            client.start(params.replace(id=name)).result()
        assert [trial.id for trial in client.list(grep="end_conversation")] == ["talk"]
    first, second = trialyard("trials", "list", "--grep", "NO ORDER").stdout.splitlines()
    assert (
        first.startswith("wrong  ")
        and second == "  tick 1, agent, result of status: Error: there is no order Z\\x1b[2J9"
    )
    (row,) = json_lines(trialyard("trials", "list", "--grep", "secret", "--json"))
    assert (row["id"], row["match"]["part"], row["match"]["actor"]) == ("talk", "private brief", "user")
    assert trialyard("trials", "list", "--grep", "nowhere").stdout == "No trials.\n"
    assert trialyard("trials", "list", "--grep", "A1", "--limit", 1).stdout.endswith("may be more: see --limit.\n")

    with sqlite3.connect(store) as database:
        database.execute("UPDATE parts SET record = x'00' WHERE trial = (SELECT number FROM trials WHERE id = 'talk')")
    database.close()
    done = trialyard("trials", "list", "--grep", "A1", "--json")
    assert [row["id"] for row in json_lines(done)] == ["silent", "wrong"] and "'talk' is damaged" in done.stderr


async def test_the_excerpt_is_around_the_match_though_folding_lengthens_the_text(embedded):
    await play(embedded, quiz("\u00df" * 500 + "NEEDLE" + "x" * 500))
    (row,) = json_lines(
        await asyncio.to_thread(trialyard, "trials", "list", "--grep", "needle", "--json", new_process=True)
    )
    assert row["match"]["excerpt"] == "..." + "\u00df" * 40 + "NEEDLE" + "x" * 40 + "..."
