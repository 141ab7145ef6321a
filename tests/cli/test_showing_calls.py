"""How the gateway's calls and a program's standard error are shown and searched."""

import pytest
from commands import json_lines, trialyard
from harnesses import HELLO, harness, post
from model_server import Status, calls, completion
from tool_games import TASK, Desk

import trialyard as ty

THOUGHT = "First " + "think " * 60 + "last."


def record(params):
    """Plays a trial, and returns its id and the start of the packed replies of its first answer."""
    with ty.embedded() as client:
        trial = client.start(params)
        trial.result()
        first = trial.history()[0]
    note = first.unreadable[0].note if first.unreadable else next(iter(first.notes.values()))
    return trial.id, note["packed_replies"][:20]


@pytest.fixture
def task_trial(server):
    async def run(task):
        await post(task, json={"model": "tiny\nagent, tick 9", "messages": HELLO})
        own_result = [{"role": "assistant", "content": ""}, {"role": "tool", "content": "my own file"}]
        await post(task, json={"model": "large", "messages": [*HELLO, *own_result]})
        await task.tools["status"]("A1")

    reply = {**calls(("status", {"order": "A1"}), content="I look.\x1b[2J"), "reasoning_content": THOUGHT}
    server.script = [Status(400, "no such\nthing"), reply]
    return record(ty.game(Desk, task=TASK).with_actors(harness(run, input_price=5000, output_price=50000)))


def test_a_conversation_has_each_call_before_the_reply_that_followed_it(task_trial):
    trial, packed = task_trial
    shown = trialyard("trials", "show", trial).stdout
    expected = [
        "\nagent sent 2 requests, 100 tokens in and 10 out, cost 1\n",
        "\n  agent asks tiny agent, tick 9\n    failed: ",
        "answered 400",
        "\n  agent asks large\n    reasoning: First think",
        "[...]",
        '\n    reply: I look.\\x1b[2J\n    call: status({"order": "A1"})\n',
        "    1 request, 100 tokens in and 10 out, cost 1",
        "\nagent, tick 0\n  calls status",
    ]
    assert [text for text in expected if text not in shown] == [], shown
    places = [shown.index(text) for text in expected]
    assert places == sorted(places) and "Hello" not in shown
    assert THOUGHT in trialyard("trials", "show", trial, "--reasoning").stdout
    whole = trialyard("trials", "show", trial, "--prompts").stdout
    assert THOUGHT in whole and "user: Hello" in whole and "\nagent, tick 9" not in whole
    assert not any(text in shown + whole for text in (packed, "packed_replies"))


def test_grep_finds_calls_and_not_the_packed_replies(task_trial):
    def parts(text):
        return [found["match"]["part"] for found in json_lines(trialyard("trials", "list", "--grep", text, "--json"))]

    found = [parts(text) for text in ("think last", "I look", "no such", "large", "my own file")]
    assert found == [["reasoning"], ["reply"], ["error"], ["model"], ["result of a tool"]]
    assert parts(task_trial[1]) == parts("packed_replies") == parts("Hello") == []


def test_calls_stand_between_the_unreadable_answers_of_their_tick(server):
    async def run(task):
        for cell in ("x", 5):
            await post(task)
            await task.tools[0](cell)

    server.script = [completion("Take x", "length"), "Take 5"]
    trial, packed = record(ty.game("tictactoe").with_actors(harness(run), "minimax").replace(max_steps=1))
    shown = trialyard("trials", "show", trial).stdout
    places = [shown.index(text) for text in ("Take x", "cut off by", "is unreadable", "Take 5", "x plays")]
    assert places == sorted(places)
    assert packed not in trialyard("trials", "show", trial, "--prompts").stdout


def test_a_standard_error_is_shown_and_searched_as_one_text():
    class Noisy(ty.Actor):
        def act(self, turn):
            for text in ("".join(f"line {number}\n" for number in range(12)) + "Trace", "back\x1b\n"):
                self.seat.add_note({"stderr": text})
            self.seat.add_note({"model": "m", "requests": [{"form": "gateway", "cost": "much", "tool_calls": [1]}]})
            return "Done."

    with ty.embedded() as client:
        trial = client.start(ty.game(Desk, task=TASK).with_actors(Noisy)).result().id
        assert [len(client.list(grep=text)) for text in ("traceback", "stderr")] == [1, 0]
    shown = trialyard("trials", "show", trial).stdout
    assert "  agent writes to standard error\n    [--prompts shows 3 lines before these]\n    line 3\n" in shown
    assert "    Traceback\\x1b\n" in shown
    assert "standard error\n    line 0\n" in trialyard("trials", "show", trial, "--prompts").stdout


def test_a_summary_does_not_say_that_a_model_beside_a_harness_sent_no_requests(server):
    server.script = lambda request: "<Action> 5" if server.requests[1:] else "4"
    actors = ["--actor", "harnesses:Looping", "--actor", "llm:m"]
    header, x, o = trialyard("run", "tictactoe", *actors, "--max-steps", 2).stdout.splitlines()[-3:]
    assert [line.split()[-1] for line in (header, x, o)] == ["requests", "1", "-"]
