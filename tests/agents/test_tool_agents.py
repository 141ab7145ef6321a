"""A `ty.ToolGame` with odd replies and odd servers, and with agents behind HTTP and A2A."""

import json

import pytest
from agent_servers import A2AAgent, HttpAgent, PlainA2A, serving
from helpers import play
from model_server import KEY, Status, calls, completion
from tool_games import CANCEL, TASK, Counter, Desk

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
COUNTER = ty.game(Counter, task=TASK)
TAGGED = f"<tool_call>{json.dumps(CANCEL['calls'][0])}</tool_call>"
ODD = ['{"order": NaN}', '{"order": "\\ud800"}', '{"order": ' + "[" * 600 + "]" * 600 + "}", "[" * 10**5]


def contents(request):
    return [message["content"] for message in request["messages"]]


@pytest.mark.parametrize("actor", ["llm:m", "react:m?think=false"])
def test_odd_calls_have_a_result_and_never_reach_a_server_or_break_an_export(server, export, actor):
    in_text = [f'<tool_call>{{"name": "status", "arguments": {arguments}}}</tool_call>' for arguments in ODD[:3]]
    half_a_name = '<tool_call>{"name": "\\ud800"}</tool_call>'
    server.script = [calls(*(("status", arguments) for arguments in ODD)), *in_text, half_a_name, "Done."]
    with ty.embedded() as client:
        result = client.start(DESK.with_actors(actor)).result()
    assert (result.end.reason, result.scores, result.actors[0].unreadable) == ("completed", {"success": False}, 1)
    history = server.requests[-1]["messages"]
    sent = [made["function"]["arguments"] for message in history for made in message.get("tool_calls", ())]
    assert sent == ["{}"] * 7
    assert [len(export(kind)) for kind in ("jsonl", "chat", "prompt-completion", "rollouts")] == [5, 5, 5, 1]


async def test_signatures_come_back_with_their_calls_and_no_result_is_empty(embedded, server):
    (made,) = calls(("status", {"order": "A1"}))["tool_calls"]
    signed = {**made, "extra_content": {"google": {"thought_signature": "abc"}}}
    server.script = [completion(None, message={"tool_calls": [signed], "reasoning_content": "Hm."}), "Done."]
    await play(embedded, ty.game(Desk, task={**TASK, "orders": {"A1": ""}}).with_actors("llm:m"))
    assert server.requests[1]["messages"][2:] == [
        {"role": "assistant", "content": "", "tool_calls": [signed], "reasoning_content": "Hm."},
        {"role": "tool", "tool_call_id": "same", "content": "(no output)"},
    ]


async def test_a_request_is_json_with_the_usual_key_and_never_an_admins(embedded, server, monkeypatch):
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-admin-0123456789")
    server.script = ["Voilà."]
    await play(embedded, ty.game(Desk, task={**TASK, "request": "取消"}).with_actors("llm:m"))
    assert (server.keys, server.headers[0]["content-type"]) == ([KEY], "application/json")
    assert contents(server.requests[0])[1] == "取消"


async def test_the_latest_results_are_never_dropped(embedded, server):
    look = calls(("status", {"order": "A1"}))
    server.script = [dict(look), dict(look), Status(400, "maximum context length exceeded"), "Never."]
    result, _ = await play(embedded, DESK.with_actors("llm:m?history_tokens=0"))
    assert [contents(request)[1:] for request in server.requests[1:]] == [["Cancel A1.", "", "open"]] * 2
    assert (result.end.cause, result.end.actor) == ("prompt_too_long", "agent")


async def test_an_agent_cannot_void_a_game_by_silencing_or_flooding_its_user(embedded, server):
    class Whispers(ty.Actor):
        def act(self, turn):
            turn.seat.send("ASIDE", "user")
            return "Say nothing."

    server.script = lambda _: ""
    result, _ = await play(embedded, COUNTER.with_actors(Whispers, "llm:u").replace(max_steps=8))
    assert (result.scores, result.actors[0].outcome) == ({"success": False}, "loss")
    assert len(server.requests) == 4 and "ASIDE" not in str(server.requests)


@pytest.mark.parametrize("reply", [f"```\n{TAGGED}\n```", f"{TAGGED}\nI will wait.", f"I call {TAGGED}"])
async def test_a_call_in_the_wrong_place_is_not_the_final_answer(embedded, server, reply):
    server.script = [reply, TAGGED, "Done."]
    result, _ = await play(embedded, DESK.with_actors("llm:m"))
    assert result.scores == {"success": True} and "must end the reply" in contents(server.requests[1])[-1]


@pytest.mark.parametrize("actor", ["llm:other", "llm:other?talk=true"])
async def test_a_fork_has_the_task_even_if_another_models_first_reply_was_unreadable(embedded, server, actor):
    server.script = ["", TAGGED, "Done.", "Done."]
    parent, _ = await play(embedded, DESK.with_actors("llm:m"))
    await (await embedded.fork(parent.id, tick=1, actors={"agent": actor})).result()
    assert contents(server.requests[-1])[1] == "Cancel A1."


async def test_an_http_agents_calls_are_never_taken_for_its_final_answer(embedded):
    wrong = {"action": CANCEL["calls"][0]}, {"text": "Well.", "tool_calls": CANCEL["calls"]}
    with serving(agent := HttpAgent(*wrong, {"text": "Well.", **CANCEL}, {"text": "Done."})) as url:
        result, history = await play(embedded, DESK.with_actors(f"{url}/act"))
    assert result.scores == {"success": True} and history[0].actions["agent"] == {"text": "Well.", **CANCEL}
    assert all("a reply is a string, or" in turn["rejection"] for turn in agent.turns[1:3])


class Talks(A2AAgent):
    """Gives these replies in turn, with the SDK's own server."""

    def __init__(self, style, *replies):
        super().__init__(style, choose=self.reply_to, form="{}")
        self.replies, self.prompts = list(replies), []

    def reply_to(self, prompt):
        self.prompts.append(prompt)
        return self.replies.pop(0)


@pytest.mark.parametrize("style", ["message", "artifact", "open"])
async def test_a2a_agents_play_both_seats(embedded, style):
    agent = Talks(style, "Which order?", TAGGED, "Done.")
    user = Talks(style, "It is A1.", '<tool_call>{"name": "end_conversation"}</tool_call>')
    with serving(agent) as agents_url, serving(user) as users_url:
        result, _ = await play(embedded, COUNTER.with_actors(f"a2a:{agents_url}", f"a2a:{users_url}"))
    assert (result.end.reason, result.scores, result.ticks) == ("completed", {"success": True}, 5)
    for words in (Counter.__doc__, '"enum": ["late", "unwanted"]', "Cancel A1.", "It is A1.", "refunded"):
        assert words in agent.prompts[-1]
    assert "SECRET" not in str(agent.prompts) and "SECRET" in user.prompts[-1] and "refunded" not in str(user.prompts)


@pytest.mark.parametrize("data", [CANCEL, CANCEL["calls"][0]])
async def test_an_a2a_agent_may_send_its_calls_as_data_beside_its_words(embedded, data):
    def parts(prompt):
        return [{"text": "Done."}] if "refunded" in prompt else [{"text": "Well."}, {"data": data}]

    with serving(PlainA2A(parts)) as url:
        result, history = await play(embedded, DESK.with_actors(f"a2a:{url}"))
    assert result.scores == {"success": True} and history[0].actions["agent"] == {"text": "Well.", **CANCEL}
