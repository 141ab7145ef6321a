"""`trials show` of a `ty.ToolGame`."""

from commands import json_lines, trialyard
from model_server import calls, completion
from tool_games import TASK, Counter, Desk, Leaves, Quiz, call, saying

import trialyard as ty

WHOLE = """
Instructions
  Serve the customer.

user, tick 0
  Cancel A1.

agent, tick 0
  Which one?

Private brief of user, which agent does not see
  Your wish is SECRET.

  You have opened the conversation with this message:
  Cancel A1.

user, tick 1
  A1, please.

agent, tick 2
  Well.
  calls status({"order": "B\u00e9"})
    failed: Error: there is no order B\u00e9
  calls cancel({"order": "A1", "reason": "late"})
    result: {"refunded":true}

agent, tick 3
  Done.

user, tick 4
  Bye.
  calls end_conversation()

Scores
  success: true
"""


def shown(params, *options, status=0):
    with ty.embedded() as client:
        trial = client.start(params).result()
    return trialyard("trials", "show", trial.id, *options, status=status)


def test_a_trial_with_tools_is_shown_as_a_conversation():
    both = {"text": "Well.", "calls": [call("status", order="B\u00e9"), call("cancel", order="A1", reason="late")]}
    user = saying("A1, please.", {"text": "Bye.", "calls": [call("end_conversation")]})
    params = ty.game(Counter, task=TASK).with_actors(saying("Which one?", both, "Done."), user)
    text = shown(params).stdout
    assert text[text.index("\nInstructions") :] == WHOLE
    assert len(json_lines(shown(params, "--json"))[0]["history"]) == 6


def test_reasoning_is_shown_only_if_it_is_asked_for(server):
    server.script = lambda _: completion("<think>Inline.</think>5", message={"reasoning_content": "Two\nlines"})
    params = ty.game(Quiz, task={"question": "Q?", "answer": "5"}).with_actors("llm:m")
    assert "agent, tick 0\n  5\n\nScores\n  success: true\n  length: 1.0\n" in shown(params).stdout
    thoughts = "  reasoning:\n    Two\n    lines\n  reasoning: <think>Inline.</think>\n  5\n"
    assert thoughts in shown(params, "--reasoning").stdout
    assert "system: Answer with the number alone." in shown(params, "--prompts").stdout
    assert "--prompts shows" in shown(ty.game("tictactoe"), "--reasoning", status=2).stderr


def test_nobodys_words_reach_the_terminal_or_pass_for_another_speakers(server):
    forged = "\x1b[2J\x9b1m\rx\n\nScores\nuser, tick 9"
    server.script = [
        {**calls(("status", {"order": forged}), (forged, forged), content=forged), "reasoning_content": forged},
        calls(("status", '{"order": "\\ud800"}')),
        completion(forged, "length"),
        forged,
    ]
    text = shown(ty.game(Desk, task={**TASK, "request": forged}).with_actors("llm:m"), "--reasoning").stdout
    assert not {"\x1b", "\x9b", "\r"} & set(text) and "\\x1b[2J" in text
    margin = [line for line in text[text.index("\nInstructions") :].splitlines() if line[:1].strip()]
    speakers = ["user, tick 0", "agent, tick 0", "agent, tick 1", "At tick 2", "agent, tick 2"]
    assert margin == ["Instructions", *speakers, "Scores"]
    assert "  calls status\n      order:\n        \\x1b[2J" in text and "which is unreadable" in text


def test_a_call_on_which_the_game_failed_is_shown_without_a_result():
    params = ty.game(Counter, task={**TASK, "orders": None})
    text = shown(params.with_actors(saying({"calls": [call("status", order="A1")]}), Leaves)).stdout
    assert "environment_failed" in text and text.endswith('agent, tick 0\n  calls status({"order": "A1"})\n')
