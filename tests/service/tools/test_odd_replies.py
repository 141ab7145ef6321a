"""Replies to a `ty.ToolGame` that could spoil a trial, tools that bring their own schemas, and what a scorer reads."""

import json

import pytest
from commands import SUPPORT, trialyard
from helpers import play
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, call, saying

import trialyard as ty

SPACE = ty.game(Desk).spec.actor_classes["agent"].action_space
CONFIG = "--config", f"task={json.dumps(TASK)}"
SCHEMA = {
    "type": "object",
    "properties": {"ids": {"type": "array", "items": {"type": "string"}}, "why": {"enum": ["late"]}},
    "required": ["ids"],
}


Answers = saying("Late.", {"calls": [call("end_conversation")]})


class Bank(Desk):
    @ty.tool
    def pay(self, amount: float) -> str:
        return "too much" if amount > 10 else "paid"

    @ty.tool(description="As it was written.", parameters=SCHEMA)
    def drop(self, **arguments):
        return arguments["ids"].pop()

    @ty.tool(parameters={**SCHEMA, "required": []})
    def strict(self, ids):
        return ids

    @ty.tool
    def broken(self):
        raise ZeroDivisionError


async def outputs(client, *calls):
    result, history = await play(client, ty.game(Bank, task=TASK).with_actors(saying({"calls": calls}, "Done.")))
    assert result.end.reason == "completed"
    return [one["output"] for one in history[1].observations["agent"]["results"]]


async def test_no_spelling_gets_a_tool_a_number_that_is_not_finite(embedded):
    written = ["NaN", "-Infinity", "-1e999", '"nan"', '"-inf"', "-" + "9" * 400]
    calls = [{"name": "pay", "arguments": f'{{"amount": {number}}}'} for number in written]
    *refused, paid = await outputs(embedded, *calls, call("pay", amount=3))
    assert [output for output in refused if not output.startswith("Error: ")] == [] and paid == "paid"


@pytest.mark.parametrize(
    ("value", "words"), [('"\\ud800"', "surrogate"), ("[" * 40 + "]" * 40, "nesting"), ("NaN", "not finite")]
)
async def test_what_other_readers_would_fail_on_is_an_error_as_text_and_no_reply_as_data(embedded, value, words):
    (output,) = await outputs(embedded, {"name": "drop", "arguments": f'{{"ids": {value}}}'})
    assert words in output
    with pytest.raises(ty.InputError, match=words):
        SPACE.from_json({"calls": [call("status", order=json.loads(value))]})


def test_a_mistyped_call_or_half_a_character_is_not_a_final_answer():
    for text in ('{"calls": [{"name": "status"}', '{"calls": [{"tool": "status"}]}', "\ud800"):
        with pytest.raises(ty.InputError):
            SPACE.from_text(text)


async def test_a_tool_may_bring_its_own_schema(embedded):
    tools = {tool["name"]: tool for tool in ty.game(Bank).spec.actor_classes["agent"].action_space.tools}
    assert tools["drop"] == {"name": "drop", "description": "As it was written.", "parameters": SCHEMA}
    calls = [call("drop", ids=["a"]), call("drop", ids=[1], why="x"), call("drop", ids=[], data=1), call("strict")]
    right, wrong, unknown, missing = await outputs(embedded, *calls)
    assert right == "a" and "ids.0: 1 is not of type 'string'" in wrong and "why: 'x' is not one of" in wrong
    assert "data: there is no such argument" in unknown and "missing a required argument: 'ids'" in missing


@pytest.mark.parametrize("schema", [{"type": "string"}, {"type": "object", "required": 3}, {"type": "object", 1: {2}}])
def test_a_wrong_schema_is_refused_by_the_tools_name(schema):
    with pytest.raises(ty.InputError, match="the parameters of the tool 'mine'"):
        ty.game(type("Bad", (Desk,), {"mine": ty.tool(name="mine", parameters=schema)(lambda self: 1)}))


async def test_an_exception_in_a_tool_names_the_tool_and_the_task(embedded):
    result, _ = await play(embedded, ty.game(Bank, task=TASK).with_actors(saying({"calls": [call("broken")]})))
    assert "for the task 't1', the tool 'broken' raised ZeroDivisionError" in result.end.detail


async def test_a_scorer_reads_the_whole_conversation(embedded):
    seen = []

    class Reads(Counter):
        def score(self, answer):
            seen.extend(self.messages)
            return True

    await play(embedded, ty.game(Reads, task=TASK).with_actors(saying("Why?", CANCEL, "Done."), Answers))
    assert seen == [
        {"role": "user", "content": "Cancel A1."},
        {"role": "assistant", "content": "Why?"},
        {"role": "user", "content": "Late."},
        {"role": "assistant", "content": "", "tool_calls": CANCEL["calls"]},
        {"role": "tool", "content": '{"refunded":true}', "name": "cancel", "is_error": False},
        {"role": "assistant", "content": "Done."},
        {"role": "user", "content": "", "tool_calls": [call("end_conversation")]},
    ]


async def test_a_users_wrong_calls_do_not_use_up_the_agents_replies(embedded):
    params = ty.game(type("Short", (Counter,), {"max_replies": 3}), task=TASK)
    wrong = {"calls": [call("cancel")]}
    result, _ = await play(embedded, params.with_actors(saying("Sure?", CANCEL, "Done."), saying(wrong, wrong, "Yes.")))
    assert result.scores == {"success": True}
    result, _ = await play(embedded, params.with_actors(Cancels, saying(wrong)))
    assert (result.end.reason, result.ticks) == ("truncated", 5)


async def test_a_flood_of_words_reaches_the_user_cut(embedded):
    _, history = await play(embedded, ty.game(Counter, task=TASK).with_actors(saying("x" * 10**6), Leaves))
    told = history[1].observations["user"]["text"]
    assert len(told) < 16_100 and "were cut" in told and len(history[0].actions["agent"]["text"]) == 10**6


def test_an_agent_is_not_run_against_a_random_user_unless_that_is_asked_for():
    command = "run", "tool_games:Counter", *CONFIG
    refused = trialyard(*command, "--actor", "tool_games:Cancels", cwd=SUPPORT, status=2)
    assert "the seat 'user' is part of the task" in refused.stderr
    for actors in ([], ["--actor", "tool_games:Cancels", "--actor", "random"]):
        assert "completed" in trialyard(*command, *actors, "--seed", 1, cwd=SUPPORT).stdout


def test_check_plays_it_and_says_when_the_task_is_missing():
    assert "passed" in trialyard("check", "tool_games:Counter", *CONFIG, "--trials", 3, cwd=SUPPORT).stdout
    assert "The trial has no task" in trialyard("check", "tool_games:Counter", cwd=SUPPORT, status=1).stdout
