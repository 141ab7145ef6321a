"""`ty.ToolGame`: its tools, its user and its scores."""

import contextlib
import dataclasses
import random
import socket
import sys
from typing import Annotated

import numpy as np
import pydantic
import pytest
from commands import SUPPORT, is_running, json_lines, trialyard, warm_command
from helpers import free_ports, play, until
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, Quiz, call, saying

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
COUNTER = ty.game(Counter, task=TASK)


def tools_of(game):
    return {tool["name"]: tool for tool in ty.game(game).spec.actor_classes["agent"].action_space.tools}


async def outputs(client, game, *calls, **config):
    _, history = await play(client, ty.game(game, task=TASK, **config).with_actors(saying({"calls": calls}, "Done.")))
    return [result["output"] for result in history[1].observations["agent"]["results"]]


async def test_a_task_is_played_scored_and_recorded_with_its_types(client):
    for _ in range(2):  # each trial has its own copy of the task
        result, history = await play(client, DESK.with_actors(Cancels))
        (agent,) = result.actors
        assert (result.end.reason, agent.outcome, agent.total_reward) == ("completed", "win", 1)
        assert (result.scores, result.config) == ({"success": True}, {"task": TASK})
        assert (history[0].rules, history[0].observations) == (Desk.__doc__, {"agent": {"text": "Cancel A1."}})
        assert history[0].actions == {"agent": {"text": "", **CANCEL}}
    result, _ = await play(client, DESK.with_actors(saying("No.")))
    assert (result.scores, result.actors[0].outcome) == ({"success": False}, "loss")


@dataclasses.dataclass
class Address:
    street: str
    floor: int = 0


class Typed(Desk):
    @ty.tool(name="close")
    def close_account(self, json: "list[Address]", _n: Annotated[int, pydantic.Field(ge=1)] = 2) -> "Unknown":  # noqa: F821
        """Close it.

        For good.

        :param json: Where to.
        """
        return {"to": json[0], "n": np.int64(_n)}

    @staticmethod
    @ty.tool
    def shout(text: str, times: int):
        return text * times

    @ty.tool
    @ty.threaded
    def give_up(self):
        self.finish("I gave up.")

    cancel = None


async def test_schemas_come_from_signatures_and_docstrings(embedded):
    assert tools_of(Desk)["status"] == {
        "name": "status",
        "description": "Look an order up.",
        "parameters": {
            "type": "object",
            "properties": {"order": {"type": "string", "description": "Its id."}},
            "required": ["order"],
            "additionalProperties": False,
        },
    }
    tools = tools_of(Typed)
    assert list(tools) == ["status", "close", "shout", "give_up"]
    assert tools["close"]["description"] == "Close it.\n\nFor good."
    arguments = tools["close"]["parameters"]["properties"]
    assert (arguments["json"]["description"], arguments["_n"]["minimum"]) == ("Where to.", 1)
    assert await outputs(embedded, Typed, call("close", json=[{"street": "Ré"}])) == [
        '{"to":{"street":"Ré","floor":0},"n":2}'
    ]


async def test_each_call_gets_its_own_result_and_a_bad_one_is_no_invalid_move(embedded):
    calls = [
        call("cancle"),
        call("cancel", order="A1", reason="bored", now=True),
        call("cancel", order=7),
        {"name": "status", "arguments": '{"order": '},
        {"name": "status", "arguments": ["A1"]},
        call("status", order="Z9"),
        call("status", order="A1"),
    ]
    result, history = await play(embedded, DESK.with_actors(saying(*[{"calls": calls}] * 4, CANCEL, "Done.")))
    results = history[1].observations["agent"]["results"]
    expected = ["did you mean 'cancel'", "'late' or 'unwanted'", "reason: Field required", "not valid JSON", "object"]
    for got, words in zip(results, [*expected, "Error: there is no order Z9", "open"], strict=True):
        assert words in got["output"]
    assert "now: Extra" in results[1]["output"] and "order: Input should be a valid string" in results[2]["output"]
    assert [got["is_error"] for got in results] == [True] * 6 + [False]
    assert (result.scores, result.actors[0].rejected) == ({"success": True}, 0)


async def test_a_long_result_is_cut_and_marked_and_finish_stops_the_later_calls(embedded):
    long, _, late = await outputs(embedded, Typed, call("shout", text="ab", times=10**6), call("give_up"), call("x"))
    assert len(long) < 16_100 and "1,984,000 of 2,000,000 characters were cut" in long and long.endswith("abab")
    assert "the conversation had ended" in late
    many = await outputs(embedded, Desk, *[call("status", order="A1")] * 102)
    assert many.count("open") == 100 and "100 calls at most" in many[-1]


class Brief(Desk):
    max_replies = 3


@pytest.mark.parametrize("params", [ty.game(Brief, task=TASK), COUNTER.replace(max_steps=3), DESK.replace(max_steps=3)])
async def test_it_is_scored_at_either_step_limit(client, params):
    result, _ = await play(client, params.with_actors(saying(CANCEL)))
    assert (result.end.reason, result.ticks, result.scores) == ("truncated", 3, {"success": True})
    assert result.actors[0].outcome == "win"


async def test_with_no_tools_it_is_a_question_and_the_main_score_comes_first(embedded):
    params = ty.game(Quiz, task={"question": "2 + 3?", "answer": "5"})
    result, _ = await play(embedded, params.with_actors(saying("5")))
    assert (list(result.scores.items()), result.ticks) == ([("success", True), ("length", 1)], 1)


@pytest.mark.parametrize("returned", [None, "yes", float("nan"), {}, {"a": [1]}, KeyError("goal"), SystemExit(0)])
async def test_a_scorer_that_fails_names_its_task_and_is_no_success(embedded, returned):
    class Broken(Desk):
        def score(self, answer):
            if isinstance(returned, BaseException):
                raise returned
            return returned

    result, _ = await play(embedded, ty.game(Broken, task=TASK).with_actors(Cancels))
    assert (result.end.reason, result.scores, result.actors[0].outcome) == ("environment_failed", {}, None)
    assert "for the task 't1', score" in result.end.detail and result.end.cause == "score_error"


def with_tool(function, **members):
    return type("Bad", (Desk,), {function.__name__: ty.tool(function), **members})


def untyped(self, order): ...
def starred(self, *orders: str): ...
def opaque(self, stream: socket.socket): ...
def unknown(self, order: "Missing"): ...  # noqa: F821
def text(self): ...


@pytest.mark.parametrize(
    ("game", "words"),
    [
        (with_tool(untyped), "the tool 'untyped' has no schema: its argument 'order' has no type"),
        (with_tool(starred), "the tool 'starred' has no schema"),
        (with_tool(opaque), "the tool 'opaque' has no schema: .*socket"),
        (with_tool(unknown), "the tool 'unknown' has no schema: .*Missing"),
        (with_tool(text), "replaces ToolGame.text"),
        (type("Bad", (Desk,), {"again": ty.tool(name="status")(lambda self: 1)}), "two tools are named 'status'"),
        (type("Bad", (Desk,), {"max_replies": 0}), "max_replies"),
        (type("Bad", (Desk,), {"mcp_servers": ["no-such-program --key K"]}), "'no-such-program' cannot be listed"),
        (type("Bad", (ty.ToolGame,), {}), "no method start"),
    ],
)
def test_a_wrong_class_is_refused_by_name_when_it_is_loaded(game, words):
    with pytest.raises(ty.InputError, match=f"in Bad, .*{words}"):
        ty.game(game)


async def test_a_user_has_a_private_brief_and_ends_the_conversation(client):
    seen = {}

    def spy(actor):
        class Spy(actor):
            def act(self, turn):
                seen.setdefault(turn.seat.name, []).append(f"{turn.seat.rules} {turn.observation} {turn.text}")
                return super().act(turn)

        return Spy

    user = saying({"calls": [call("cancel")]}, "It is A1.", {"calls": [call("end_conversation")]})
    result, _ = await play(client, COUNTER.with_actors(spy(saying("Which?", CANCEL, "Done.")), spy(user)))
    assert (result.end.reason, result.scores) == ("completed", {"success": True})
    assert [actor.outcome for actor in result.actors] == ["win", None]
    assert "SECRET" in seen["user"][0] and "Cancel A1." in seen["user"][0] and "It is A1." in seen["agent"][1]
    assert "SECRET" not in str(seen["agent"])
    assert Counter.__doc__ not in str(seen["user"]) and "refunded" not in str(seen["user"])


def test_an_evaluation_never_seats_the_agent_as_its_own_user():
    with pytest.raises(ty.InputError, match="--fixed user=llm:MODEL"):
        ty.evaluate(COUNTER, [Cancels], trials=2)
    with pytest.raises(ty.InputError, match="--fixed user=llm:MODEL"):
        ty.evaluate(COUNTER, [Cancels], trials=2, all_seats=True)
    report = ty.evaluate(COUNTER.with_actors(None, Leaves), [Cancels], trials=2)
    assert (report.fixed, report.agents[0].success_rate) == (["user"], 1)


@pytest.mark.parametrize("ending", ["completed", "environment_failed", "terminated"])
async def test_what_the_game_has_entered_is_closed_however_it_ends(embedded, ending):
    events = []

    @contextlib.asynccontextmanager
    async def resource():
        events.append("opened")
        try:
            yield
        finally:
            events.append("closed")

    class Holds(Desk):
        async def start(self, task):
            await self.enter(resource())
            return super().start(task) if ending != "environment_failed" else 7

        def close(self):
            raise OSError("so it cannot close anything itself")

    params = ty.game(Holds, task=TASK).with_actors("client" if ending == "terminated" else Cancels)
    trial = await embedded.start(params if ending != "terminated" else params.with_actors(Waits))
    if ending == "terminated":
        await until(lambda: events)
        await trial.terminate(hard=True)
    assert (await trial.result()).end.reason == ending
    await until(lambda: events == ["opened", "closed"])


class Waits(ty.Actor):
    async def act(self, turn):
        await until(lambda: False)


def counting(address):
    class Counts(ty.ToolGame):
        mcp_servers = (address,)

        def start(self, task):
            return "Count to 5."

        async def score(self, answer):
            return await self.call("add", amount=0) == "5"

    return ty.game(Counts)


async def test_an_mcp_servers_tools_are_offered_with_a_process_for_each_trial(embedded):
    params = counting([*warm_command(), SUPPORT / "counter_mcp.py"])
    calls = [call("add", amount=5), call("add", amount=-1), call("add", amount="x"), call("pid"), call("fail")]
    for _ in range(2):
        result, history = await play(embedded, params.with_actors(saying({"calls": calls}, "Done.")))
        total, refused, wrong, pid, failed = history[1].observations["agent"]["results"]
        assert (result.scores, total["output"], wrong["is_error"]) == ({"success": True}, "5", True)
        assert refused["is_error"] and "only upwards" in refused["output"]
        assert failed == {"name": "fail", "output": "Error: no such row", "is_error": True}
        await until(lambda pid=pid: not is_running(int(pid["output"])))
    with pytest.raises(ty.InputError, match="not replayable"):
        await embedded.fork(result.id, tick=1)
    result, _ = await play(embedded, params.with_actors(saying({"calls": [call("die")]})))
    assert (result.end.reason, result.scores) == ("unreachable", {})


async def test_an_mcp_server_may_be_at_a_url(embedded, spawn):
    (port,) = free_ports(1)
    spawn(sys.executable, SUPPORT / "counter_mcp.py", port)
    await until(lambda: socket.socket().connect_ex(("127.0.0.1", port)) == 0)
    params = counting(f"http://127.0.0.1:{port}/mcp")
    result, _ = await play(embedded, params.with_actors(saying({"calls": [call("add", amount=5)]}, "Done.")))
    assert result.scores == {"success": True}


def test_a_person_types_calls_and_the_game_replays():
    typed = 'cancel("A1")\ncancel(order="A1", reason="late")\nsay it is done\n'
    config = ["--config", 'task={"request": "Go.", "orders": {"A1": "open"}, "goal": {"A1": "cancelled"}}']
    done = trialyard("run", "tool_games:Desk", *config, "--actor", "human", "--json", stdin=typed, cwd=SUPPORT)
    (result,) = json_lines(done)
    assert (result["actors"][0]["outcome"], result["ticks"]) == ("win", 2)
    assert 'cancel(order: string, reason: "late" | "unwanted")  Cancel an order.' in done.stderr
    assert "write each argument with its name" in done.stderr and '{"refunded":true}' in done.stderr
    assert "replays exactly" in trialyard("replay", result["id"], "--verify", cwd=SUPPORT).stdout


def test_every_reply_is_read_back_from_its_text():
    space = ty.game(Typed).spec.actor_classes["agent"].action_space
    rng = random.Random(1)
    odd = ['status(order="A1")', '{"text": "hi"}', " ", {"text": "a", "calls": [{"name": "x y", "arguments": "{"}]}]
    for reply in [*(space.sample(rng) for _ in range(100)), *map(space.from_json, odd)]:
        assert space.from_text(space.to_text(reply)) == reply
    for wrong in (7, {"call": []}, {"calls": [{"arguments": {}}]}, {"text": 1}):
        with pytest.raises(ty.ContractError, match="a reply is"):
            space.encode(wrong)


async def test_a_fork_at_a_step_limit_is_refused_with_the_way_to_go_on(embedded):
    parent, _ = await play(embedded, DESK.replace(max_steps=2).with_actors(saying(CANCEL)))
    for tick, limit, words in ((2, 4, "to go on, fork it at tick 1"), (1, 1, "nothing can be played at tick 1")):
        with pytest.raises(ty.InputError, match=words):
            await embedded.fork(parent.id, tick=tick, max_steps=limit)
    for tick, limit in ((1, 4), (2, 2)):
        result = await (await embedded.fork(parent.id, tick=tick, max_steps=limit)).result()
        assert (result.end.reason, result.ticks, result.scores) == ("truncated", limit, {"success": True})


def test_the_report_says_why_a_game_that_is_not_replayable_was_restarted():
    class Live(Desk):
        replayable = False

    class Fickle(ty.Actor):
        def act(self, turn):
            if not turn.seat.trial_id.endswith("-0"):
                return "No."
            if turn.tick:
                raise ty.Unavailable("down")
            return CANCEL

    report = ty.evaluate(Live, [Fickle], tasks=[TASK], store=":memory:")
    assert any("started again" in warning and "not replayable" in warning for warning in report.warnings)


def test_a_report_without_a_scored_game_does_not_guess_what_a_success_is():
    report = ty.evaluate(Quiz, [Cancels], tasks=[{"question": "It has no answer."}], store=":memory:")
    assert (report.agents[0].failed_tries, report.success_means) == ({"score_error": 1}, None)


@pytest.mark.usefixtures("no_retry_pause")
@pytest.mark.parametrize(("error", "rate"), [(KeyError("A1"), 0), (ty.Unavailable("the bank is down"), 1)])
def test_breaking_a_tool_earns_no_new_start_where_the_game_is_not_replayable(error, rate):
    errors = [error]

    class Bank(Desk):
        replayable = False

        def cancel(self, order: str, reason: str):
            if errors:
                raise errors.pop()
            return super().cancel(order, reason)

    (agent,) = ty.evaluate(ty.game(Bank, task=TASK), [Cancels], trials=1).agents
    assert (agent.success_rate, agent.failed_tries) == (rate, {} if rate else {"game_error": 1})
