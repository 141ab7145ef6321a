"""Both actors, through the real openai client."""

import json
import os
import threading
from contextlib import closing

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import free_ports, play, until
from model_server import KEY, ModelServer, Status, calls

import trialyard as ty

TICTACTOE, HANOI = ty.game("tictactoe"), ty.game("hanoi", disks=2)
ORDERS = ty.game(ROOT / "tests/support/orders/trial.yaml")
DRAW = [f"<Action> {cell}" for cell in (5, 2, 9, 4, 7)]


def move(source, target):
    return "move_disk", {"from_peg": source, "to_peg": target}


SOLUTION = [move(0, 1), move(0, 2), move(1, 2)]


def roles(request):
    return [message["role"] for message in request["messages"]]


def test_a_text_model_plays_and_everything_but_its_key_is_recorded(server, store):
    server.script = [*DRAW[:4], f"I won't, {KEY} \x1b[2J", DRAW[4]]
    actor = "llm:tiny?temperature=0.2&max_tokens=50&system=Be%20bold.&extra.top_p=0.9"
    summary = trialyard("run", "tictactoe", "--actor", actor, "--actor", "minimax").stdout
    assert summary.splitlines()[-2].split()[2:] == ["0", "1", "0", "2.500", "1", "of", "6", "(17%)", "600", "60"]
    first, again = server.requests[0], server.requests[5]
    assert {name: first[name] for name in first if name != "messages"} == {
        "model": "tiny",
        "temperature": 0.2,
        "max_tokens": 50,
        "top_p": 0.9,
    }
    system, user = (message["content"] for message in first["messages"])
    assert system.startswith("Be bold.") and "Three of your marks" in system
    assert "4 | 5 | 6" in user and "Legal actions: 1, 2, 3" in user
    assert [len(request["messages"]) for request in server.requests] == [2, 2, 2, 2, 2, 4]
    assert "rejected: the reply has no <Action>" in again["messages"][-1]["content"]

    trial_id = json_lines(trialyard("trials", "list", "--json"))[0]["id"]
    (noted,) = json_lines(trialyard("trials", "show", trial_id, "--json"))[0]["history"][0]["notes"]["x"]["requests"]
    assert (noted["prompt"], noted["reply"], noted["input_tokens"], noted["seconds"] > 0) == (
        first["messages"],
        DRAW[0],
        100,
        True,
    )
    shown = trialyard("trials", "show", trial_id, "--prompts").stdout
    assert "reply: <Action> 5" in shown and "Be bold." in shown and "\x1b" not in shown
    assert set(server.keys) == {KEY}
    assert all(KEY.encode() not in path.read_bytes() for path in store.parent.iterdir())


async def test_history_is_an_option_and_stays_within_its_budget(embedded, server):
    server.script = DRAW * 2
    await play(embedded, TICTACTOE.with_actors("llm:m?history=true", "minimax"))
    await play(embedded, TICTACTOE.with_actors("llm:m?history=true&history_tokens=170", "minimax"))
    assert [len(request["messages"]) for request in server.requests] == [2, 4, 6, 8, 10, 2, 4, 6, 6, 6]


@pytest.mark.parametrize(
    ("params", "tries"),
    [
        (TICTACTOE.with_actors("llm:m?strict=true"), 3),
        (HANOI.with_actors("llm:m"), 3),
        (HANOI.with_actors("llm:m?attempts=5"), 5),
    ],
)
async def test_unreadable_replies_are_counted_and_then_forfeit(embedded, server, params, tries):
    server.script = lambda request: "<Action> [7]"
    result, history = await play(embedded, params)
    assert (result.end.reason, result.ticks, result.actors[0].unreadable, result.actors[0].outcome) == (
        "forfeit",
        0,
        tries,
        "loss",
    )
    assert (len(history[0].unreadable), len(server.requests)) == (tries, tries)


async def test_a_null_or_cut_off_reply_is_no_move(embedded, server):
    server.script = [{"content": None}, {"content": "Perhaps <Action> 1", "finish_reason": "length"}, *DRAW]
    result, history = await play(embedded, TICTACTOE.with_actors("llm:m", "minimax"))
    assert (result.actors[0].outcome, "token cap" in history[0].unreadable[1].reason) == ("draw", True)


async def test_react_thinks_then_calls_and_is_told_each_result(embedded, server):
    moves = [move(0, 1), move(0, 1), *SOLUTION[1:]]
    server.script = [answer for one in moves for answer in ('Hmm. <tool_call>{"name": "x"}</tool_call>', calls(one))]
    result, history = await play(embedded, HANOI.with_actors("react:m"))
    assert (result.actors[0].outcome, result.ticks, history[0].notes["player"]["thought"]) == ("win", 4, "Hmm.")
    think, call = server.requests[:2]
    assert (think["tool_choice"], call["tool_choice"]) == (
        "none",
        {"type": "function", "function": {"name": "move_disk"}},
    )
    (tool,) = (entry["function"] for entry in think["tools"])
    assert (tool["description"], tool["parameters"]["required"]) == (
        "Move the top disk of one peg onto another peg.",
        ["from_peg", "to_peg"],
    )
    assert tool["parameters"]["properties"]["to_peg"] == {
        "type": "integer",
        "minimum": 0,
        "maximum": 2,
        "description": "The peg to put it on: 0, 1 or 2.",
    }
    results = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert "Peg 1: [1]" in results[0] and results[1].startswith("Rejected: disk 2 cannot go")


async def test_several_calls_are_played_in_order_and_each_is_answered(embedded, server):
    server.script = [
        calls(move(0, 1), ("move_disk", '{"from_peg": 0, "to'), move(0, 2), ("jump", {})),
        calls(move(1, 2)),
    ]
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, result.ticks, result.actors[0].unreadable, len(server.requests)) == (
        "win",
        3,
        2,
        2,
    )
    _, _, assistant, *answers, _ = server.requests[1]["messages"]
    assert assistant["content"] == ""
    assert [answer["tool_call_id"] for answer in answers] == list(
        dict.fromkeys(call["id"] for call in assistant["tool_calls"])
    )
    assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in assistant["tool_calls"])
    assert "not valid JSON" in answers[1]["content"] and "no tool 'jump'" in answers[3]["content"]


async def test_a_missing_argument_is_not_taken_for_zero(embedded, server):
    server.script = [calls(("move_disk", {"to_peg": 1})), calls(*SOLUTION)]
    result, history = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.ticks, history[0].unreadable[0].reason) == (3, "from_peg must be given")


async def test_reacts_history_shrinks_to_fit_the_server_without_orphaning_a_result(embedded, server):
    shuffle = iter([move(0, 1), move(1, 0)] * 6 + SOLUTION)
    server.script = lambda r: (
        Status(400, "exceeds the context size") if len(r["messages"]) > 12 else calls(next(shuffle))
    )
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, result.ticks) == ("win", 15)
    assert all(roles(r)[:3] == ["system", "user", "assistant"] for r in server.requests[1:])


async def test_a_oneof_gives_one_tool_for_each_member(embedded, server):
    order = {"side": "SELL", "lines": [{"item": "tea", "quantity": 2}], "limits": {"tea": 1.5}}
    server.script = [calls(("place", order)), calls(("cancel", {"cancel": 0})), calls(("hold", ""))]
    server.script += [f"<Action> {json.dumps(action)}" for action in ({"place": order}, {"cancel": 0}, {"hold": {}})]
    for actor in ("react:m?think=false", "llm:m"):
        _, history = await play(embedded, ORDERS.with_actors(actor))
        assert [tick.to_json()["actions"]["trader"] for tick in history[:3]] == [
            {"place": order},
            {"cancel": 0},
            {"hold": {}},
        ]
    tools = {tool["function"]["name"]: tool["function"] for tool in server.requests[0]["tools"]}
    assert (list(tools), server.requests[0]["tool_choice"]) == (["place", "cancel", "hold"], "required")
    fields = tools["place"]["parameters"]["properties"]
    assert fields["lines"]["items"]["properties"]["quantity"]["description"] == "How many to trade."
    assert fields["side"]["description"] == "SELL: Only what you own."
    assert "How many to trade." in server.requests[3]["messages"][1]["content"]


@pytest.mark.parametrize(
    ("target", "text", "call"),
    [
        (ROOT / "trial.yaml", "paper", ("player_action", {"move": "ROCK"})),
        ("pettingzoo:connect_four", "3", ("act", {"action": 4})),
    ],
)
async def test_the_two_actors_meet_in_games_that_they_have_no_code_for(embedded, server, target, text, call):
    server.script = lambda request: calls(call) if "tools" in request else f"<Action> {text}"
    params = ty.game(target).with_actors("llm:m", "react:m")
    if text == "paper":
        params = params.with_environment("environment_service.main:RockPaperScissors")
    result, _ = await play(embedded, params)
    assert (result.end.reason, [actor.outcome for actor in result.actors]) == ("completed", ["win", "loss"])


@pytest.mark.parametrize(
    ("with_tools", "with_schema", "form"),
    [
        ("I would rather chat.", None, "json"),
        (Status(400, "no tools here"), None, "json"),
        (Status(500), Status(500), "text"),
        ("Chat.", "Chat.", "text"),
    ],
)
async def test_react_falls_back_where_tools_do_not_work_and_remembers(embedded, server, with_tools, with_schema, form):
    steps = iter(SOLUTION)

    def answer(request):
        if "tools" in request:
            return with_tools
        assert "tool" not in roles(request)
        if "response_format" in request:
            return with_schema or json.dumps(dict(zip(("name", "arguments"), next(steps), strict=True)))
        return f"<Action> {json.dumps(next(steps)[1])}"

    server.script = answer
    result, history = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, result.actors[0].unreadable) == ("win", 0)
    assert [request["form"] for request in history[2].notes["player"]["requests"]] == [form]


async def test_a_call_left_in_the_text_is_played(embedded, server):
    server.script = [
        "".join(f"<tool_call>{json.dumps({'name': name, 'arguments': a})}</tool_call>" for name, a in SOLUTION)
    ]
    assert (await play(embedded, HANOI.with_actors("react:m?think=false")))[0].actors[0].outcome == "win"


async def test_outages_are_retried_off_the_actors_clock_and_retry_after_is_honoured(embedded, server):
    never = threading.Event()
    server.script = [Status(429, headers={"Retry-After": "3"}), Status(503), lambda _: never.wait(5), *DRAW]
    result, _ = await play(embedded, TICTACTOE.with_actors("llm:m?response_timeout=3&timeout=2", "minimax"))
    assert (result.end.reason, result.actors[0].unreadable) == ("completed", 0)
    assert server.times[1] - server.times[0] >= 3


@pytest.mark.parametrize(
    "actor",
    ["llm:m?retries=1", "react:m?retries=1", f"llm:m?retries=0&base_url=http://127.0.0.1:{free_ports(1)[0]}"],
    ids=["llm", "react", "down"],
)
async def test_an_outage_that_lasts_is_no_loss(embedded, server, actor):
    server.script = lambda request: Status(500)
    result, _ = await play(embedded, TICTACTOE.with_actors(actor))
    assert (result.end.reason, result.end.permanent, [seat.outcome for seat in result.actors]) == (
        "unreachable",
        False,
        [None, None],
    )
    assert "gave up after" in result.end.detail


@pytest.mark.parametrize(
    "status",
    [
        Status(401, f"Incorrect API key provided: {KEY}"),
        Status(404, "The model does not exist"),
        Status(429, "insufficient_quota"),
    ],
)
def test_a_wrong_key_or_model_stops_the_run_at_once(server, status, store):
    server.script = lambda request: status
    done = trialyard("run", "tictactoe", "--actor", "react:m", "--trials", 100, "--concurrency", 2, status=1)
    assert "the run was stopped" in done.stderr and status.text.replace(KEY, "[key]") in done.stderr
    assert len(server.requests) <= 2
    assert KEY not in done.stdout + done.stderr and KEY.encode() not in store.read_bytes()


async def test_requests_are_limited_for_each_provider_and_queueing_is_not_the_actors_time(embedded, server):
    gate = threading.Event()
    server.script = lambda request: gate.wait(30) and "<Action> 0 1"
    params = HANOI.replace(max_steps=1)
    first = await embedded.start_many([params.with_actors("llm:a?concurrency=3")] * 3)
    await until(lambda: len(server.requests) == 3)
    queued = await embedded.start_many([params.with_actors("llm:b?response_timeout=2")] * 5)
    slow = await embedded.start(TICTACTOE.with_actors("helpers:Hangs?response_timeout=3"))
    await slow.result()
    assert len(server.requests) == 3
    gate.set()
    assert {(await handle.result()).end.reason for handle in first + queued} == {"truncated"}


async def test_a_token_budget_caps_a_run(embedded, server):
    server.script = DRAW * 3
    series = TICTACTOE.with_actors("llm:m?token_budget=700", "minimax").series(50)
    results = [result async for result in embedded.run(series, concurrency=1)]
    assert ([result.end.reason for result in results], len(server.requests)) == (["completed", "unreachable"], 7)
    assert "token budget of 700 is spent" in results[1].end.detail


async def test_two_providers_meet_and_neither_gets_the_others_key(embedded, server, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other-key")
    with closing(ModelServer()) as other:
        server.script, other.script = (
            ["<Action> 1"] * 2,
            [Status(400, "use max_completion_tokens"), "<Action> 2", "<Action> 2"],
        )
        for option in ("&api_key_env=OTHER_KEY", ""):
            result, _ = await play(
                embedded,
                TICTACTOE.with_actors("llm:a", f"llm:b?base_url={other.url}&max_tokens=1024{option}").replace(
                    max_steps=2
                ),
            )
            assert (result.end.reason, other.url in json.dumps(result.to_json())) == ("truncated", False)
    assert (server.keys, other.keys) == ([KEY] * 2, ["other-key", "other-key", "unset-api-key"])
    assert other.requests[1]["max_completion_tokens"] == 1024


class Terse(ty.LLMActor):
    def __init__(self):
        super().__init__("own-model")

    def read(self, reply, turn):
        return turn.seat.action_space.from_text(reply)


def test_a_subclass_is_served_remotely_and_takes_no_url_from_a_trial(server, spawn):
    server.script = ["5", "2", "9", "4", "7"]
    address = (
        spawn("trialyard", "serve", "--actor", f"{__name__}:Terse", "--actor", "r=react:m", "--port", 0)
        .wait_for("Serving")
        .split()[-1]
    )
    without = {"OPENAI_API_KEY": "", "OPENAI_BASE_URL": ""}
    (result,) = json_lines(
        trialyard("run", "tictactoe", "--actor", f"{address}/Terse", "--actor", "minimax", "--json", env=without)
    )
    assert (result["actors"][0]["outcome"], result["actors"][0]["usage"]["input_tokens"]) == ("draw", 500)
    assert (
        "no option 'base_url'"
        in trialyard("run", "tictactoe", "--actor", f"{address}/r?base_url={server.url}", status=2).stderr
    )


@pytest.mark.parametrize(
    ("actor", "cause"),
    [
        ("llm:m?temprature=1", "did you mean 'temperature'"),
        ("react:m?max_tokens=lots", "whole number"),
        ("llm:", "name a model"),
        ("llm:m?base_url=ftp:x", "http://"),
    ],
)
async def test_bad_options_are_refused_before_a_trial_starts(embedded, server, actor, cause):
    with pytest.raises(ty.InputError, match=cause):
        await embedded.start(TICTACTOE.with_actors(actor))


@pytest.mark.skipif(
    not os.environ.get("OPENAI_BASE_URL"), reason="needs a model at OPENAI_BASE_URL, named by OPENAI_MODEL"
)
@pytest.mark.timeout(900)
@pytest.mark.parametrize("kind", ["llm", "react"])
async def test_a_real_model_plays_to_an_orderly_end(embedded, kind):
    actor = f"{kind}:{os.environ.get('OPENAI_MODEL', 'default')}?max_tokens=200"
    result, _ = await play(embedded, HANOI.with_actors(actor).replace(max_steps=4))
    assert result.end.ok, result.end
    assert result.actors[0].usage["output_tokens"] > 0


async def test_one_reply_cannot_use_up_every_try(embedded, server):
    server.script = [calls(*[("move_disk", {"from": 0})] * 5), calls(*SOLUTION)]
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, result.actors[0].unreadable) == ("win", 2)
    assert [m["content"][:8] for m in server.requests[1]["messages"] if m["role"] == "tool"] == ["Rejected"] * 2 + [
        "Not play"
    ] * 3


async def test_a_reply_spent_on_reasoning_does_not_turn_tools_off(embedded, server):
    server.script = [
        {"content": "", "finish_reason": "length"},
        {"content": None, "finish_reason": "length"},
        calls(*SOLUTION),
    ]
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false&extra.apiKey=hush"))
    assert (result.actors[0].unreadable, result.actors[0].label) == (2, "react:m?think=false")
    assert all("tools" in request for request in server.requests)


def test_a_trial_is_shown_in_a_few_lines_a_move(server):
    moves = [move(0, 1), move(1, 0)] * 5
    server.script = [answer for one in moves for answer in ("Let me think.\n" * 100 + "Yes.", calls(one))]
    trialyard("run", "hanoi", "--actor", "react:m", "--max-steps", 10, "--id", "ten")
    shown = trialyard("trials", "show", "ten").stdout
    assert len(shown.splitlines()) < 150 and max(map(len, shown.splitlines())) < 240
    assert shown.count("think. Yes.") == shown.count("2 requests, 200 tokens in and 20 out") == 10
