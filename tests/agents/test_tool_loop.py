"""Models and other agents in a `ty.ToolGame`, and what is exported of them."""

import json

import pytest
from agent_servers import serving
from commands import SUPPORT
from helpers import free_ports, play
from model_server import PRICED, Status, calls, completion
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route
from tool_games import CANCEL, TASK, Cancels, Counter, Desk, Leaves, Quiz, call, saying

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
COUNTER = ty.game(Counter, task=TASK)
TOOLS = [{"type": "function", "function": tool} for tool in DESK.spec.actor_classes["agent"].action_space.tools]
LOOK_AND_CANCEL = calls(("status", {"order": "A1"}), ("cancel", {"order": "A1", "reason": "late"}), content="Well.")
TAGGED = f"<tool_call>{json.dumps(CANCEL['calls'][0])}</tool_call>"


def said(request):
    return [(message["role"], message["content"]) for message in request["messages"]]


def cancels(request):
    return "Done." if request["messages"][-1]["role"] == "tool" else dict(LOOK_AND_CANCEL)


async def test_llm_is_a_plain_tool_loop(client, server):
    server.script = cancels
    result, _ = await play(client, DESK.with_actors("llm:m"))
    first, second = server.requests
    opening = [{"role": "system", "content": Desk.__doc__}, {"role": "user", "content": "Cancel A1."}]
    assert first == {"model": "m", "messages": opening, "tools": TOOLS}
    assert said(second) == [*said(first), ("assistant", "Well."), ("tool", "open"), ("tool", '{"refunded":true}')]
    ids = [one["id"] for one in second["messages"][2]["tool_calls"]]
    assert ids == [message["tool_call_id"] for message in second["messages"][3:]] and len(set(ids)) == 2
    assert (result.scores, result.ticks) == ({"success": True}, 2)


@pytest.mark.parametrize("answer", ["5", '{"name": "x"}', "<Action> 3\n", TAGGED])
async def test_with_no_tools_the_whole_reply_is_the_answer(embedded, server, answer):
    server.script = [f"<think>Hm.</think>{answer}"]
    result, _ = await play(embedded, ty.game(Quiz, task={"question": "Q?", "answer": answer}).with_actors("llm:m"))
    assert result.scores["success"] and "tools" not in server.requests[0]


async def test_a_long_conversation_loses_nothing_unless_the_server_refuses_it(embedded, server):
    long = calls(("status", {"order": "x" * 9000}))
    server.script = [*[dict(long) for _ in range(6)], Status(400, "maximum context length exceeded"), "Done."]
    await play(embedded, DESK.with_actors("llm:m"))
    assert [len(request["messages"]) for request in server.requests] == [2, 4, 6, 8, 10, 12, 14, 8]
    assert said(server.requests[-1])[:2] == said(server.requests[0])


async def test_bad_arguments_go_back_as_a_result_and_a_cut_reply_is_not_played(embedded, server):
    cut = {**calls(("cancel", {"order": "A1", "reason": "late"})), "finish_reason": "length"}
    server.script = [calls(("status", '{"order": NaN'), ("status", '{"order": NaN}')), cut, TAGGED, completion("")]
    result, history = await play(embedded, DESK.with_actors("llm:m"))
    assert [role for role, _ in said(server.requests[1])[-2:]] == ["tool", "tool"]
    assert "not valid JSON" in said(server.requests[1])[-2][1] and "token cap" in said(server.requests[2])[-1][1]
    assert (result.scores, result.actors[0].unreadable) == ({"success": True}, 1)
    assert history[2].actions["agent"] == {"text": "", "calls": []}


async def test_llm_does_not_change_its_way_of_asking_and_react_does(embedded, server):
    def without_tools(request):
        if "tools" in request:
            return Status(400, "this model does not support tools")
        if "max_tokens" in request:
            return "PRIVATE"
        return "Done." if "refunded" in str(request) else TAGGED

    server.script = without_tools
    result, _ = await play(embedded, DESK.with_actors("llm:m"))
    assert result.end.permanent and "does not support tools" in result.end.detail
    result, history = await play(embedded, COUNTER.with_actors("react:m", Leaves))
    assert result.scores == {"success": True} and history[0].notes["agent"]["thought"] == "PRIVATE"
    assert history[2].observations["user"]["text"] == "Done."


def agent_and_user(request):
    if request["model"] == "m":
        return "Which order?" if len(request["messages"]) == 2 else cancels(request)
    return "A1." if len(request["messages"]) == 2 else calls(("end_conversation", {}))


def test_a_simulated_user_is_paid_and_exported_apart(server, export):
    server.script = agent_and_user
    user = PRICED.replace("llm:m", "llm:u")
    report = ty.evaluate(COUNTER, [f"agent={PRICED}"], fixed={"user": user}, trials=2)
    assert (report.agents[0].success_rate, report.agents[0].cost, report.cost) == (1, 6, 10)
    (system, question), *_ = (said(request) for request in server.requests if request["model"] == "u")
    assert "SECRET" in system[1] and Counter.__doc__ not in system[1] and question == ("user", "Which order?")
    assert "SECRET" not in str([request for request in server.requests if request["model"] == "m"])
    for kind, count in {"jsonl": 6, "chat": 6, "prompt-completion": 6, "rollouts": 2}.items():
        rows = export(kind)
        assert len(rows) == count and "SECRET" not in str([row.get("messages", row.get("prompt")) for row in rows])
    assert len(export("chat", actor="user")) == 4


def shape(messages):
    """Returns messages without the ids of their calls."""
    return [(one["role"], one["content"], [made["function"] for made in one.get("tool_calls", ())]) for one in messages]


def test_exports_have_every_call_and_a_script_is_written_as_the_model_would_be(server, export):
    server.script = cancels
    script = saying({"text": "Well.", "calls": [call("status", order="A1"), *CANCEL["calls"]]}, "Done.")
    with ty.embedded() as client:
        for actor in ("llm:m", script):
            client.start(DESK.with_actors(actor)).result()
    models, scripts = (export("chat", actor=actor) for actor in ("llm:m", "Says"))
    assert [len(row["messages"]) for row in models] == [3, 6] and len(models[0]["messages"][2]["tool_calls"]) == 2
    assert [shape(row["messages"]) for row in models] == [shape(row["messages"]) for row in scripts]
    assert models[0]["tools"] == scripts[0]["tools"] == TOOLS
    (rollout,) = export("rollouts")
    assert "refunded" in str(rollout) and rollout["reward"] == 1


@pytest.mark.parametrize("first", ["llm:m", "react:m?think=false", saying({"text": "Well.", **CANCEL}, "No.")])
async def test_a_fork_goes_on_with_the_conversation_whoever_began_it(embedded, server, first):
    server.script = cancels
    parent = await embedded.start(DESK.with_actors(first))
    await parent.result()
    server.requests.clear()
    fork = await embedded.fork(parent.id, tick=1, actors={"agent": "llm:m"})
    assert (await fork.result()).scores == {"success": True}
    (request,) = server.requests
    assert said(request)[2] == ("assistant", "Well.") and said(request)[-1] == ("tool", '{"refunded":true}')


def test_forks_give_preferences_between_calls(server, export):
    server.script = cancels
    with ty.embedded() as client:
        parent = client.start(DESK.with_actors("llm:m"))
        parent.result()
        client.fork(parent.id, tick=0, actions={"agent": {"calls": [call("give_up")]}}).result()
    (pair,) = export("preference")
    names = [[made["function"]["name"] for made in pair[side][0]["tool_calls"]] for side in ("chosen", "rejected")]
    assert names == [["status", "cancel"], ["give_up"]]


async def test_a_served_game_and_model_are_recovered_without_paying_twice(remote, spawn, server):
    (port,) = free_ports(1)
    command = "trialyard", "serve", "--environment", "tool_games:Desk", "--actor", "m=llm:m", "--port", port
    (service := spawn(*command, cwd=SUPPORT)).wait_for("Serving")
    successors = []

    def kill(request):
        service.popen.kill()
        service.finish()
        successors.append(spawn(*command, cwd=SUPPORT))
        return "lost"

    server.script = [dict(LOOK_AND_CANCEL), kill, "Done."]
    params = await ty.threaded(ty.game)(f"grpc://127.0.0.1:{port}", task=TASK)
    result, _ = await play(remote, params.with_actors(f"grpc://127.0.0.1:{port}/m").replace(reconnect_timeout=60))
    assert result.scores == {"success": True}
    assert len(server.requests) == 3 and server.requests[1] == server.requests[2]


async def test_an_agent_that_is_asked_in_words_is_told_the_tools_and_keeps_the_conversation(embedded):
    prompts = []

    class Mine(ty.TextActor):
        async def ask(self, prompt):
            prompts.append(prompt)
            return ['<tool_call>{"name": </tool_call>', f"Sure.\n{TAGGED}", "Done."][len(prompts) - 1]

    result, history = await play(embedded, DESK.with_actors(Mine))
    assert result.scores == {"success": True} and history[0].actions["agent"] == {"text": "Sure.", **CANCEL}
    assert prompts[0].startswith(Desk.__doc__) and '"name": "cancel"' in prompts[0] and "game" not in prompts[0]
    assert "not valid JSON" in prompts[1] and "Cancel A1." in prompts[2] and "refunded" in prompts[2]


async def test_an_http_agent_gets_the_tools_and_answers_with_calls(embedded):
    async def act(request):
        turn = await request.json()
        assert [tool["name"] for tool in turn["tools"]] == ["status", "cancel"]
        return JSONResponse({"text": "Done."} if "results" in turn["observation"] else {"action": CANCEL})

    with serving(lambda _: Starlette(routes=[Route("/", act, methods=["POST"])])) as url:
        result, _ = await play(embedded, DESK.with_actors(url))
    assert (result.scores, result.ticks) == ({"success": True}, 2)


async def test_a_trainer_plays_it_as_a_text_environment():
    async with ty.TextEnv(DESK) as env:
        prompt = await env.reset()
        assert '"name": "cancel"' in prompt and "Cancel A1." in prompt
        assert "refunded" in (await env.step(TAGGED))[0]
        assert (await env.step("Done."))[1:3] == (1, True)


async def test_a_judge_sees_each_reply_with_its_results(embedded):
    class Watched(Desk):
        judges = ("judge",)

    _, history = await play(embedded, ty.game(Watched, task=TASK).with_actors(Cancels))
    texts = [tick.observations["judge"]["text"] for tick in history]
    assert texts[0] == "Cancel A1." and "calls cancel(" in texts[1] and "refunded" in texts[1] and "Done." in texts[2]
