"""Agents behind HTTP and A2A."""

import base64
import gzip
import logging

import pytest
from agent_servers import A2AAgent, HttpAgent, PlainA2A, serving
from commands import ROOT, json_lines, trialyard
from helpers import free_ports, play, until
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from text_games import Perfect, Sticks

import trialyard as ty

FIRST_MOVE = ty.game("tictactoe").replace(max_steps=1, seed=1)
STICKS = ty.game(Sticks).replace(seed=1)
SECRET = "a-long-secret-word"


@pytest.fixture(autouse=True)
def short_back_off(monkeypatch):
    monkeypatch.setattr("trialyard.agents.backends.outages._FIRST_BACK_OFF", 0.01)


async def first_move(client, agent, options=""):
    with serving(agent) as url:
        return await play(client, FIRST_MOVE.with_actors(f"{url}/act{options}"))


@pytest.mark.parametrize(
    "answer", [{"action": {"cell": 5}}, {"action": 5}, {"text": "<Action> 5"}, PlainTextResponse("<Action> 5")]
)
async def test_a_turn_is_posted_and_an_action_or_a_text_is_taken(embedded, answer, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_ports(1)[0]}")
    result, history = await first_move(embedded, agent := HttpAgent(answer))
    (turn,) = agent.turns
    assert history[0].actions["x"].cell == 5
    assert history[0].notes["x"]["requests"][0]["reply"] == "<Action> 5"
    assert (turn["trial"], turn["seat"], turn["tick"], turn["rejection"]) == (result.id, "x", 0, None)
    assert turn["legal_actions"][0] == {"cell": 1} and "cell" in turn["action_schema"]["properties"]
    assert turn["text"] in turn["prompt"] and turn["rules"] in turn["messages"][0]["content"]
    manual = (ROOT / "docs/guides/agents/agents.md").read_text()
    assert [key for key in turn if f"`{key}`" not in manual] == []


@pytest.mark.parametrize("action", [{}, {"square": 5}, "middle", [5]])
async def test_an_action_outside_the_space_is_an_invalid_move_and_gets_a_second_try(embedded, action):
    result, _ = await first_move(embedded, agent := HttpAgent({"action": action}))
    assert (result.actor("x").unreadable, result.ticks, "cell" in agent.turns[1]["rejection"]) == (1, 1, True)


async def test_a_listed_move_is_found_in_any_letter_case(embedded):
    with serving(HttpAgent({"action": "Take Two"})) as url:
        _, history = await play(embedded, STICKS.with_actors(f"{url}/act").replace(max_steps=1))
    assert history[0].actions == {"player_0": "take two"}


async def test_overload_and_protocol_errors_are_tried_again_and_are_no_moves(embedded):
    failures = [
        PlainTextResponse("<Action> 5", 429, {"Retry-After": "0.05"}),
        PlainTextResponse("<Action> 5", 500),
        PlainTextResponse("<Action> 5", 302),
        HTMLResponse("<Action> 5"),
        {"error": "busy", "text": "<Action> 5"},
        {"action": None},
    ]
    result, history = await first_move(embedded, HttpAgent(*failures), "?retries=6")
    assert (history[0].actions["x"].cell, result.actor("x").unreadable) == (1, 0)
    assert len(history[0].notes["x"]["failed_requests"]) == 6


@pytest.mark.parametrize("prefix", ["", "a2a:"])
async def test_an_agent_that_is_down_does_not_lose(embedded, prefix):
    result, _ = await play(embedded, FIRST_MOVE.with_actors(f"{prefix}http://127.0.0.1:{free_ports(1)[0]}?retries=2"))
    assert (result.end.reason, result.end.permanent, result.actor("x").outcome) == ("unreachable", False, None)
    assert "gave up after 3 tries" in result.end.detail


@pytest.mark.parametrize("way", ["environment", "header", "query", "password"])
async def test_credentials_are_sent_and_are_in_no_label_record_or_log(embedded, monkeypatch, caplog, way):
    monkeypatch.setenv("AGENT_KEY", SECRET)
    caplog.set_level(logging.DEBUG, "trialyard")
    echoes = PlainTextResponse(f"not {SECRET}", 503), {"text": SECRET}, PlainTextResponse(f"not {SECRET}", 401)
    with serving(agent := HttpAgent(*echoes)) as url:
        who = {
            "environment": f"{url}/act?api_key_env=AGENT_KEY",
            "header": f"{url}/act?header.X-Auth={SECRET}",
            "query": f"{url}/act?query.code={SECRET}",
            "password": f"{url}/act".replace("//", f"//me:{SECRET}@"),
        }[way]
        result, history = await play(embedded, FIRST_MOVE.with_actors(who))
    sent = f"{agent.requests[0].url} {agent.requests[0].headers}"
    assert SECRET in sent or base64.b64encode(f"me:{SECRET}".encode()).decode() in sent
    assert (result.end.permanent, "answered 401: not [key]" in result.end.detail) == (True, True)
    assert SECRET not in f"{result.to_json()} {[tick.to_json() for tick in history]} {caplog.text}"


async def test_a_short_password_is_hidden_unless_it_is_a_word_of_the_game(embedded):
    with serving(HttpAgent({"text": "hunter2 <Action> take one"})) as url:
        who = f"{url}/act?query.pwd=hunter2&api_key=take"
        _, history = await play(embedded, STICKS.with_actors(who).replace(max_steps=1))
    assert history[0].notes["player_0"]["requests"][0]["reply"] == "[key] <Action> take one"


async def test_a_credential_that_looks_like_a_number_is_sent_as_written(embedded):
    await first_move(embedded, agent := HttpAgent(), "?api_key=12e3&header.X-Id=null&query.v=1.10")
    (request,) = agent.requests
    assert (request.headers["Authorization"], request.headers["X-Id"]) == ("Bearer 12e3", "null")
    assert request.url.query == "v=1.10"


@pytest.mark.parametrize("mark", "/?#")
def test_a_password_that_needs_escaping_is_refused_and_not_shown(mark):
    with pytest.raises(ty.InputError, match=r"^in a URL's password, write / as %2F, \? as %3F and # as %23$"):
        FIRST_MOVE.with_actors(f"a2a:http://me:open{mark}sesame@127.0.0.1:1/act")


async def test_credentials_do_not_follow_a_redirect_or_a_card_to_another_server(embedded):
    with serving(other := HttpAgent()) as elsewhere:
        moved = HttpAgent(*[RedirectResponse(f"{elsewhere}/act")] * 2)
        ends = [(await first_move(embedded, moved, f"?api_key={SECRET}"))[0].end]
        with serving(A2AAgent("message", advertised=f"{elsewhere}/act")) as url:
            ends.append((await play(embedded, STICKS.with_actors(f"a2a:{url}?api_key={SECRET}")))[0].end)
        assert not other.requests and all(end.permanent and f"points to {elsewhere}" in end.detail for end in ends)
        assert (await first_move(embedded, moved))[0].ticks == 1


@pytest.mark.parametrize("style", ["message", "artifact", "status", "open", "open artifact"])
async def test_an_a2a_agent_plays_with_one_context_for_each_seat(embedded, style):
    _, expected = await play(embedded, STICKS.with_actors(Perfect, Perfect))
    with serving(agent := A2AAgent(style)) as url:
        _, history = await play(embedded, STICKS.with_actors(f"a2a:{url}", f"a2a:{url}/.well-known/agent-card.json"))
    assert [tick.actions for tick in history] == [tick.actions for tick in expected]
    assert len(set(agent.contexts)) == 2 and len(set(agent.contexts[::2])) == 1
    assert len(set(agent.tasks)) == (2 if "open" in style else len(agent.tasks))
    assert all(str(tick.notes).count("'reply': '<Action> take") == 1 for tick in history[:-1])


async def test_a_failed_task_or_an_error_is_not_a_move(embedded):
    with serving(A2AAgent("failed", "error", "only progress", "artifact")) as url:
        result, history = await play(embedded, STICKS.with_actors(f"a2a:{url}").replace(max_steps=1))
    failed = [one["error"] for one in history[0].notes["player_0"]["failed_requests"]]
    assert (len(failed), "ended as failed" in failed[0], result.actors[0].unreadable) == (3, True, 0)


async def test_a_fork_has_a_context_of_its_own(embedded):
    with serving(agent := A2AAgent("message")) as url:
        parent, _ = await play(embedded, STICKS.with_actors(f"a2a:{url}"))
        assert (await (await embedded.fork(parent.id, tick=2)).result()).end.reason == "completed"
    assert len(set(agent.contexts)) == 2


async def test_a_recovered_seat_keeps_its_context(orchestrator, remote, spawn):
    class Waits(Perfect):
        go_on = False

        async def act(self, turn):
            await until(lambda: Waits.go_on, 60)
            return super().act(turn)

    with serving(agent := A2AAgent("message")) as url:
        command = "trialyard", "serve", "--actor", f"mine=a2a:{url}", "--orchestrator", orchestrator.address
        first = spawn(*command)
        params = STICKS.with_actors("service:mine?initial_connection_timeout=60", Waits).replace(reconnect_timeout=60)
        trial = await remote.start(params)
        async for tick in trial.follow():
            if tick.actions:
                break
        first.popen.kill()
        second = spawn(*command)
        Waits.go_on = True
        assert (await trial.result()).end.reason == "completed"
        second.popen.kill()
    assert len(agent.contexts) > 1 and len(set(agent.contexts)) == 1


async def test_a_trial_from_the_network_cannot_make_the_orchestrator_call_a_url(remote):
    from trialyard import pb
    from trialyard.client.client import session_of

    with serving(agent := HttpAgent()) as url:
        await remote.serve(environments={"sticks": Sticks})
        for named in ({"endpoint": f"{url}/act"}, {"implementation": f"{url}/act"}, {"implementation": f"a2a:{url}"}):
            seats = [pb.ParticipantParams(name=name, actor_class="player", **named) for name in "ab"]
            params = pb.TrialParams(environment={"name": "env", "implementation": "sticks"}, actors=seats)
            with pytest.raises(ty.Error, match=r"not an endpoint|no .*service"):
                await session_of(remote).api.call("StartTrials", pb.StartTrialsRequest(trials=[params]))
    assert not agent.requests


def test_one_table_ranks_an_a2a_agent_an_http_agent_and_a_model(server):
    server.script = lambda _: "<Action> take three"
    with serving(A2AAgent("artifact")) as a2a, serving(HttpAgent()) as http:
        agents = "--actor", "llm:m", "--actor", f"plain={http}/act", "--actor", f"a2a:{a2a}"
        done = trialyard("eval", "text_games:Sticks", *agents, "--trials", 10, "--seed", 1, "--json")
    ranked = sorted(json_lines(done)[0]["agents"], key=lambda agent: -agent["rating"])
    assert [agent["label"] for agent in ranked] == [f"a2a:{a2a}", "plain", "llm:m"]


@pytest.mark.parametrize(
    ("who", "cause"),
    [
        ("a2a:127.0.0.1:1", "write the URL as http://HOST"),
        ("http://127.0.0.1:1/act?code=x", r"is written query\.code="),
        ("http://127.0.0.1:1?api_key_env=NO_SUCH_VARIABLE", "is not set"),
        ("ftp://me:secret@host", "cannot read 'ftp://':"),
    ],
)
async def test_a_mistake_in_the_address_is_refused_at_the_start(embedded, who, cause):
    with pytest.raises(ty.InputError, match=cause):
        await embedded.start(FIRST_MOVE.with_actors(who))


THOUGHT = {"text": "Not <Action> 3.\n", "metadata": {"adk_thought": True}}
OWN_CALL = {"data": {"cell": 3}, "metadata": {"adk_type": "function_call"}}


@pytest.mark.parametrize(
    "parts",
    [
        [THOUGHT, {"text": "<Act"}, {"text": "ion> 5"}, {"data": {"cell": 3}}],
        [THOUGHT, OWN_CALL, {"text": "Here is my move."}, {"data": {"cell": 5}}, {"data": {"tokens": 17}}],
        [{"data": {"action": 5}}, THOUGHT],
    ],
)
async def test_an_a2a_thought_is_recorded_and_either_the_words_or_the_data_are_played(embedded, parts):
    with serving(PlainA2A(lambda _: parts)) as url:
        result, history = await play(embedded, FIRST_MOVE.with_actors(f"a2a:{url}"))
    (request,) = history[0].notes["x"]["requests"]
    assert (history[0].actions["x"].cell, result.actor("x").unreadable, request["reasoning"]) == (5, 0, THOUGHT["text"])


async def test_a2a_data_keeps_the_values_that_were_sent(embedded):
    data = {"whole": 17, "large": 2**62 + 1, "float": 2.0, "list": [1, None, True]}
    with serving(PlainA2A(lambda _: [{"text": "<Action> 5"}, {"data": data}])) as url:
        _, history = await play(embedded, FIRST_MOVE.with_actors(f"a2a:{url}"))
    (kept,) = history[0].notes["x"]["requests"][0]["sent_back"]["data"]
    assert {key: repr(value) for key, value in kept.items()} == {key: repr(value) for key, value in data.items()}


async def test_an_a2a_agent_issues_its_own_context(embedded):
    with serving(agent := PlainA2A(lambda _: [{"text": "<Action> take one"}])) as url:
        await play(embedded, STICKS.with_actors(f"a2a:{url}").replace(max_steps=3))
    assert agent.contexts == [None, "ours"]


@pytest.mark.parametrize("card", ["agent.json", "agent-card.json"])
async def test_an_agent_of_an_older_protocol_stops_the_run_and_is_named_so(embedded, card):
    with serving(PlainA2A(None, "0.2.5", card)) as url:
        result, _ = await play(embedded, FIRST_MOVE.with_actors(f"a2a:{url}"))
    assert result.end.permanent and "speaks A2A 0.2.5" in result.end.detail


async def test_the_value_of_any_header_or_query_stays_out_of_the_record(embedded):
    values = {"header.X-Session": "hunter2", "query.tenant": "acme%20corp", "header.X-Id": "4815162342"}
    echo = {"action": 5, "debug": ["id_hunter2", "?tenant=acme+corp", "acme corp", 4815162342]}
    options = "&".join(map("=".join, {**values, "query.format": "action"}.items()))
    _, history = await first_move(embedded, HttpAgent(echo), f"?{options}")
    kept = history[0].notes["x"]["requests"][0]["sent_back"]
    assert kept == {"action": 5, "debug": ["id_[key]", "?tenant=[key]", "[key]", "[key]"]}


@pytest.mark.parametrize("status", [200, 500, 307])
async def test_a_reply_that_is_too_large_when_unpacked_or_is_no_text_is_asked_for_again(embedded, status):
    bomb = gzip.compress(b" " * 2**20) * 1000
    large = Response(bomb, status, {"Content-Encoding": "gzip", "Location": "/act"}, "text/plain")
    small = Response(gzip.compress(b"<Action> 5"), 200, {"Content-Encoding": "gzip"}, "text/plain")
    _, history = await first_move(embedded, HttpAgent(large, PlainTextResponse(b"<Action> 3\xff"), small))
    failed = [one["error"] for one in history[0].notes["x"]["failed_requests"]]
    assert (history[0].actions["x"].cell, len(failed), "TRIALYARD_MAX_PAYLOAD_MIB" in failed[0]) == (5, 2, True)
