"""`ty.TextActor`."""

import asyncio
import json

import pytest
from helpers import play
from text_games import Sticks, best_move

import trialyard as ty

FIRST_MOVE = ty.game("tictactoe").replace(max_steps=1, seed=1)


def scripted(*replies, **options):
    """Each is returned, or raised."""
    left, prompts = list(replies), []

    class Scripted(ty.TextActor):
        async def ask(self, prompt):
            prompts.append(prompt)
            if isinstance(reply := left.pop(0), Exception):
                raise reply
            return await asyncio.Event().wait() if reply == "hang" else reply

    return FIRST_MOVE.with_actors(lambda: Scripted(**options)), prompts


async def test_it_is_asked_what_a_model_would_be_and_gets_a_second_try(embedded, server):
    server.script = ["the middle", "<Action> 5"]
    await play(embedded, FIRST_MOVE.with_actors("llm:m"))
    params, prompts = scripted("the middle", "<Action> 5")
    result, history = await play(embedded, params)
    assert [prompt.messages for prompt in prompts] == [request["messages"] for request in server.requests]
    assert prompts[0] == "\n\n".join(message["content"] for message in prompts[0].messages)
    assert "You replied:\n> the middle\n\nYour last move was rejected" in prompts[1]
    assert (history[0].actions["x"].cell, result.actor("x").unreadable, result.actor("x").usage) == (5, 1, {})
    assert history[0].notes["x"]["requests"][0]["reply"] == "<Action> 5"
    assert issubclass(ty.LLMActor, ty.TextActor)


async def test_a_failure_is_tried_again_and_recorded_and_is_not_the_agents_time(embedded):
    params, _ = scripted(ConnectionError("down"), "hang", "<Action> 5", timeout=0.3)
    result, history = await play(embedded, params)
    failed = [one["error"] for one in history[0].notes["x"]["failed_requests"]]
    assert failed == ["ConnectionError: down", "no answer within 0.3 s"]
    assert (result.end.reason, result.actor("x").unreadable) == ("truncated", 0)


@pytest.mark.parametrize(
    ("replies", "detail", "is_permanent"),
    [
        ([KeyError("a"), KeyError("b")], "KeyError: 'b' (gave up after 2 tries)", False),
        ([ty.Unavailable("no key", permanent=True)], "no key", True),
        ([{"text": "<Action> 5"}], "ask must return a str, not dict", True),
        (["", "", ""], "nothing in it", False),
    ],
)
async def test_an_agent_that_cannot_answer_does_not_lose(embedded, replies, detail, is_permanent):
    result, _ = await play(embedded, scripted(*replies, retries=1)[0])
    assert (result.end.reason, result.end.permanent, result.actor("x").outcome) == ("unreachable", is_permanent, None)
    assert detail in result.end.detail


async def test_nor_does_one_that_is_down_at_the_start(embedded):
    class Down(ty.TextActor):
        async def on_start(self, seat):
            raise ExceptionGroup("in a task group", [ConnectionRefusedError("nobody there")])

    result, _ = await play(embedded, FIRST_MOVE.with_actors(Down))
    assert (result.end.reason, result.end.detail) == ("unreachable", "ConnectionRefusedError: nobody there")


async def test_one_that_only_rambles_forfeits(embedded):
    result, _ = await play(embedded, scripted("a", "b", "c")[0])
    assert (result.end.reason, result.actor("x").outcome) == ("forfeit", "loss")


async def test_a_subclass_needs_no_call_of_init_and_its_games_are_exported_as_chats(embedded, tmp_path):
    class Mine(ty.TextActor):
        def __init__(self):
            self.model = object()

        def ask(self, prompt):
            return f"<Action> {best_move(prompt)}"

    result, _ = await play(embedded, ty.game(Sticks).with_actors(Mine, Mine).replace(seed=1))
    assert result.end.reason == "completed"
    await ty.threaded(ty.export)(tmp_path / "chat.jsonl", format="chat")
    rows = [json.loads(line) for line in (tmp_path / "chat.jsonl").read_text().splitlines()]
    assert [[one["role"] for one in row["messages"]] for row in rows] == [
        ["system", "user", "assistant"]
    ] * result.ticks
