"""The gateway: what it passes on, records, refuses and limits, and whom it blames."""

import asyncio
import contextlib
import copy
import gc
import inspect
import json
import pickle
import queue
import random
import socket
import threading
from pathlib import Path

import httpx2
import openai
import pytest
from commands import trialyard
from harnesses import HELLO, ask, client_of, harness, notes_in, post, requests_in
from helpers import play
from model_server import KEY, Raw, Status, Stream, chunks, completion, first_legal
from tool_games import TASK, Desk, Quiz

import trialyard as ty
from trialyard.agents.gateway.events import EventSplitter
from trialyard.agents.gateway.listener import listener
from trialyard.agents.harness.task import access_of

QUIZ = ty.game(Quiz, task={"question": "Q?", "answer": "5"})
PRICES = {"input_price": 5000, "output_price": 50000}  # each scripted reply then costs 1
STREAMED = {"model": "m", "messages": HELLO, "stream": True}


@pytest.fixture(autouse=True)
def quick_back_off(monkeypatch):
    monkeypatch.setattr("trialyard.agents.backends.outages._FIRST_BACK_OFF", 0.001)


async def outcome(client, run, game=QUIZ, **options):
    """Plays a function of the task, and returns the trial's result, its ticks, and what the function returned."""
    returned = []

    async def keeping(task):
        returned.append(await run(task))
        return "5"

    result, ticks = await play(client, game.with_actors(harness(keeping, **options)))
    return result, ticks, returned[0] if returned else None


def has_failed(ticks):
    return "failure" in ticks[0].actions["agent"]


async def streamed(task, **fields):
    async with client_of(task) as client:
        stream = await client.chat.completions.create(**STREAMED, **fields)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])


async def test_only_the_key_changes_on_the_way(embedded, server):
    content = b'{ "model":"m", "messages": [{"role":"user","content":"H\\u00e9"}], "odd": 1.50 }'
    answer = b'{"choices": [ {"message": {"content": "5"}, "logprobs": {"content": [{"logprob": -Infinity}]}} ]}'
    server.script = [Raw(answer, headers={"X-Request-Id": "r1", "Set-Cookie": "a=b"})]
    headers = {"x-title": "Mine", "openai-organization": "another"}
    _, ticks, response = await outcome(
        embedded, lambda task: post(task, "/chat/completions?a=b", content=content, headers=headers)
    )
    assert (server.contents, server.keys, server.paths) == ([content], [KEY], ["/v1/chat/completions?a=b"])
    assert server.headers[0]["x-title"] == "Mine" and "openai-organization" not in server.headers[0]
    assert (response.content, response.headers["x-request-id"]) == (answer, "r1")
    assert "set-cookie" not in response.headers
    (request,) = requests_in(ticks)
    assert (request["prompt"][0]["content"], request["settings"], request["reply"]) == ("Hé", {"odd": 1.5}, "5")


async def test_the_users_settings_replace_the_agents(embedded, server):
    server.script = ["5"]
    options = {"temperature": 0, "max_tokens": 7, "extra": {"model": "other", "return_token_ids": True}}
    _, ticks, _ = await outcome(embedded, lambda task: ask(task, temperature=1, max_completion_tokens=9), **options)
    sent = {"model": "other", "temperature": 0, "max_completion_tokens": 7, "return_token_ids": True}
    assert server.requests == [{"messages": HELLO, **sent}] and notes_in(ticks)[0][1]["model"] == "other"


async def test_a_streams_first_token_arrives_before_its_last_is_sent(embedded, server):
    has_first = threading.Event()
    first, *rest = chunks("One", " two")
    server.script = [Stream([": waiting\n\n", first, lambda: has_first.wait(60) or 1 / 0, *rest])]

    async def run(task):
        async with client_of(task) as client:
            async for chunk in await client.chat.completions.create(**STREAMED):
                assert chunk.choices  # the usage, which the gateway has asked for, is not passed on
                has_first.set()

    result, ticks, _ = await outcome(embedded, run)
    assert not has_failed(ticks) and server.requests[0]["stream_options"] == {"include_usage": True}
    assert requests_in(ticks)[0]["reply"] == "One two"
    assert result.actor("agent").usage == {"input_tokens": 100, "output_tokens": 10, "requests": 1}


async def test_a_stream_that_asks_for_its_usage_comes_byte_for_byte_and_is_joined(embedded, server):
    def piece(**function):
        return {"tool_calls": [{"index": 0, **function}]}

    pieces = [piece(id="c1", function={"name": "f", "arguments": '{"a"'}), piece(function={"arguments": ": 1}"})]
    events = chunks(
        {"reasoning_content": "Hm"}, {"reasoning_content": "m"}, *pieces, piece(id="c2", function={"name": "g"})
    )
    for number, event in enumerate(events[:3]):
        event["choices"][0]["token_ids"] = [number]
    events[0]["prompt_token_ids"] = [7, 8]
    written = [event if isinstance(event, str) else f"data:{json.dumps(event)}\r\n\r\n" for event in events]
    server.script = [Stream(written)]
    request = STREAMED | {"stream_options": {"include_usage": True}}
    _, ticks, response = await outcome(embedded, lambda task: post(task, json=request))
    (recorded,) = requests_in(ticks)
    assert response.text == "".join(written)
    assert [(call["name"], call["arguments"]) for call in recorded["tool_calls"]] == [("f", '{"a": 1}'), ("g", "")]
    assert (recorded["reasoning"], recorded["prompt_token_ids"], recorded["token_ids"]) == ("Hmm", [7, 8], [0, 1, 2])


def test_events_are_the_same_however_a_stream_is_cut():
    text = "data: a\r\n\r\n: b\n\nevent: c\ndata: d\n\ndata: e"
    for size in range(1, len(text)):
        splitter = EventSplitter()
        events = [event for start in range(0, len(text), size) for event in splitter.add(text[start : start + size])]
        assert events + splitter.finish() == ["data: a\r\n\r\n", ": b\n\n", "event: c\ndata: d\n\n", "data: e"]


async def test_a_server_that_refuses_the_request_for_usage_is_asked_without_it(embedded, server):
    refusal = Status(400, "Unknown field: stream_options")
    server.script = lambda request: refusal if "stream_options" in request else Stream(chunks("5", usage=False))

    async def run(task):
        return [await streamed(task), await streamed(task)]

    result, _, answers = await outcome(embedded, run)
    assert answers == ["5", "5"] and result.actor("agent").usage["requests"] == len(server.requests) == 3


@pytest.mark.parametrize("breaks_off", [True, False])
async def test_a_stream_that_breaks_off_is_recorded_as_far_as_it_came_and_is_an_outage(embedded, server, breaks_off):
    server.script = [Stream([*chunks("One", " tw")[:2], 'data: {"choi'], breaks_off=breaks_off)]
    result, ticks, answer = await outcome(embedded, streamed, **PRICES)
    (request,) = requests_in(ticks, "failed_requests")
    assert (answer, result.end.reason, request["reply"]) == (None, "unreachable", "One tw")
    assert "broke off" in result.end.detail and result.actor("agent").usage["cost"] > 0


async def test_a_stream_that_begins_with_an_error_is_tried_again(embedded, server):
    server.script = [Stream([{"error": {"message": "busy", "code": 503}}]), Stream(chunks("5"))]
    result, ticks, answer = await outcome(embedded, streamed)
    assert (answer, result.end.reason, len(requests_in(ticks, "failed_requests"))) == ("5", "completed", 1)


async def test_an_agent_that_leaves_a_stream_is_billed_and_earns_no_outage(embedded, server):
    release = threading.Event()
    server.script = [Stream([chunks("Some words")[0], lambda: release.wait(60)])]

    async def run(task):
        async with client_of(task) as client, await client.chat.completions.create(**STREAMED) as stream:
            await anext(stream)

    result, ticks, _ = await outcome(embedded, run, **PRICES)
    release.set()
    assert result.end.reason == "completed" and result.actor("agent").usage["cost"] > 0
    assert requests_in(ticks, "failed_requests")[0]["reply"] == "Some words"


async def test_a_call_that_is_not_waited_for_is_still_recorded(embedded, server):
    loop = asyncio.get_running_loop()
    arrived = threading.Event()
    left = threading.Event()
    server.script = lambda request: arrived.set() or (left.wait(60) and "Late.")

    async def run(task):
        asking = asyncio.create_task(ask(task))
        await asyncio.to_thread(arrived.wait)
        asking.cancel()
        loop.call_soon_threadsafe(left.set)

    _, ticks, _ = await outcome(embedded, run)
    assert [request["reply"] for request in requests_in(ticks)] == ["Late."]


async def test_a_wrong_or_ended_key_is_refused_and_costs_nothing(embedded, server):
    async def run(task):
        return task, await post(task, key="sk-wrong"), await post(task, key=KEY)

    result, _, (task, *responses) = await outcome(embedded, run)
    responses += [await post(task), await post(task, f"/../mcp/{task.api_key}")]
    assert [response.status_code for response in responses] == [401] * 4
    assert responses[0].json()["error"]["code"] == "invalid_api_key"
    assert not server.requests and not result.actor("agent").usage


@pytest.mark.parametrize(
    ("path", "options", "status"),
    [
        ("/embeddings", {}, 404),
        ("/chat/completions", {"content": b"{"}, 400),
        ("/chat/completions", {"json": {"model": "m", "messages": [3]}}, 400),
        ("/chat/completions", {"content": b'{"messages": [], "a": ' + b"[" * 99 + b"]" * 99 + b"}"}, 400),
        ("/chat/completions", {"content": b" " * (2**20 + 1)}, 413),
    ],
    ids=["path", "json", "form", "depth", "size"],
)
async def test_a_bad_request_gets_an_error_in_the_providers_form(embedded, server, monkeypatch, path, options, status):
    monkeypatch.setenv("TRIALYARD_MAX_PAYLOAD_MIB", "1")
    result, _, response = await outcome(embedded, lambda task: post(task, path, **options))
    assert (response.status_code, response.json()["error"]["type"]) == (status, "invalid_request_error")
    assert result.end.reason == "completed" and not server.requests


@pytest.mark.parametrize(
    "answer",
    [
        Status(401, f"Wrong key {KEY}, or {KEY[:9]}***{KEY[-4:]}", {"X-Key": KEY}),
        Raw(f"<html>{KEY}</html>".encode(), 502),
        completion(f"It is {KEY}"),
        Stream(chunks(f"It is {KEY}")),
        Stream([{"error": {"message": f"Wrong key {KEY}"}}]),
    ],
)
async def test_the_providers_key_reaches_neither_the_agent_nor_the_record(embedded, server, answer):
    server.script = [answer]
    result, ticks, response = await outcome(embedded, post, retries=0)
    assert "[key]" in response.text
    assert KEY[:9] not in f"{response.text} {response.headers.raw} {notes_in(ticks)} {result}"


async def test_an_outage_is_waited_out_off_the_clock(embedded, server):
    server.script = [Status(429, headers={"Retry-After": "0.2"}), Status(500), "5"]
    result, ticks, answer = await outcome(embedded, ask)
    assert (answer, len(requests_in(ticks, "failed_requests")), len(requests_in(ticks))) == ("5", 2, 1)
    assert result.actor("agent").paused_seconds >= 0.2


async def catching(task):
    with pytest.raises(openai.APIError):
        await ask(task)


async def asking_twice(task):
    await catching(task)
    await ask(task)
    raise RuntimeError("my own")


async def moving_on(task):
    await catching(task)
    await task.tools["status"]("A1")


@pytest.mark.parametrize("run", [ask, catching, moving_on])
async def test_a_providers_failure_is_an_outage_whatever_the_agent_makes_of_it(embedded, server, run):
    server.script = [Status(503), Status(503)]
    result, _, _ = await outcome(embedded, run, ty.game(Desk, task=TASK), retries=1)
    assert (result.end.reason, result.ticks, result.end.permanent) == ("unreachable", 0, False)
    assert "503" in result.end.detail


async def test_a_silent_provider_is_an_outage(embedded, server):
    release = threading.Event()
    server.script = lambda request: release.wait(60) and "Late."
    result, _, _ = await outcome(embedded, ask, retries=0, timeout=0.05)
    release.set()
    assert result.end.reason == "unreachable" and "nothing came for 0.05 s" in result.end.detail


@pytest.mark.parametrize(
    ("run", "script"),
    [
        (asking_twice, [Status(503), "5"]),
        (ask, [Status(400, "no such field")]),
        (lambda task: ask(task, extra_body={"failed_generation": 1}), [Status(400, "Unknown: 'failed_generation'")]),
        (ask, [Status(400, "maximum context length exceeded")]),
        (ask, [Status(500, "Failed to parse tool call arguments as JSON: [json.exception.parse_error.101]")]),
        (ask, [Status(500, "Failed to parse messages: Missing 'role' in message: {}")]),
        (ask, [Status(500, "Failed to parse tools: Expected 'tools' to be an array, got 3")]),
        (ask, [Status(500, "image input is not supported - hint: provide the mmproj")]),
    ],
)
async def test_any_other_failure_is_the_agents_own(embedded, server, run, script):
    server.script = script
    result, ticks, _ = await outcome(embedded, run, retries=0)
    assert has_failed(ticks) and result.scores == {"success": False, "length": 0}


async def test_a_wrong_model_stops_the_run_at_first_and_is_no_way_out_later(embedded, server):
    async def run(task):
        await ask(task)
        await ask(task, model="none")

    missing = Status(404, "model_not_found")
    server.script = [missing, "5", missing]
    first, _, _ = await outcome(embedded, run)
    _, ticks, _ = await outcome(embedded, run)
    assert first.end.permanent and has_failed(ticks)


async def test_a_missing_key_stops_the_run(embedded, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name, raising=False)
    result, _, _ = await outcome(embedded, ask)
    assert result.end.permanent and "set OPENAI_API_KEY" in result.end.detail


async def test_giving_up_on_a_call_that_trialyard_keeps_waiting_is_no_failure(embedded, server, monkeypatch):
    monkeypatch.setattr("trialyard.agents.gateway.blame._NOTICEABLE_WAIT", 0)
    arrived = threading.Event()
    release = threading.Event()
    server.script = lambda request: arrived.set() or (release.wait(60) and "5")
    first = await embedded.start(QUIZ.with_actors(harness(ask, concurrency=1)))
    await asyncio.to_thread(arrived.wait)
    result, _, _ = await outcome(embedded, lambda task: ask(task, timeout=0.5))
    release.set()
    assert (await first.result()).scores["success"] and len(server.requests) == 1
    assert result.end.reason == "unreachable" and "concurrency" in result.end.detail


async def endless(task):
    while True:
        try:
            await ask(task)
        except openai.APIError:
            await asyncio.sleep(0)


def test_the_cost_limit_holds_in_the_middle_of_a_turn(server):
    server.script = lambda request: "More."
    tasks = [{"question": "Q?", "answer": "5"}]
    report = ty.evaluate(Quiz, [harness(endless, **PRICES)], tasks=tasks, max_cost=3)
    assert len(server.requests) == 3 and report.agents[0].cost == 3


async def test_the_token_budget_holds(embedded, server):
    server.script = lambda request: "More."
    result, ticks, _ = await outcome(embedded, endless, token_budget=200)
    assert len(requests_in(ticks)) == len(server.requests) == 2 and result.end.permanent


MANY_MODELS = """
import trialyard as ty
from harnesses import post

class Agent(ty.Harness):
    async def run(self, task):
        for number in range(100):
            await post(task, json={"model": f"{self.seat.trial_id}-{number}", "messages": []})
"""


@pytest.mark.slow
def test_workers_share_the_token_budget_whichever_models_the_agent_asks(server, tmp_path, monkeypatch):
    server.script = lambda request: "More."
    monkeypatch.setenv("PYTHONPATH", str(Path(inspect.getfile(Quiz)).parent))
    (tmp_path / "many.py").write_text(MANY_MODELS)
    (tmp_path / "tasks.csv").write_text("question,answer\n" + "Q?,5\n" * 4)
    arguments = ["--tasks", "tasks.csv", "--actor", "many:Agent?token_budget=3300&concurrency=1", "--workers", 2]
    trialyard("eval", "tool_games:Quiz", *arguments, cwd=tmp_path, new_process=True, status=1)
    assert len(server.requests) == 30


async def test_the_cache_gives_each_equal_request_its_own_reply_again(embedded, server, tmp_path):
    server.script = ["a", "b", Stream(chunks("c", "d"))]

    async def run(task):
        return [await ask(task), await ask(task), await streamed(task)]

    game = QUIZ.replace(seed=1)
    paid, _, first = await outcome(embedded, run, game, cache=tmp_path, **PRICES)
    free, ticks, second = await outcome(embedded, run, game, cache=tmp_path, **PRICES)
    assert first == second == ["a", "b", "cd"] and len(server.requests) == 3
    assert [
        (result.actor("agent").usage["cost"], result.actor("agent").usage["requests"]) for result in (paid, free)
    ] == [(3, 3), (0, 0)]
    assert [(request["reply"], request["input_tokens"]) for request in requests_in(ticks)][2] == ("cd", 100)


async def test_a_turn_whose_replies_are_too_large_for_one_note_is_no_failure(server, monkeypatch):
    monkeypatch.setenv("TRIALYARD_MAX_PAYLOAD_MIB", "1")
    draws = random.Random(0)
    server.script = lambda request: draws.randbytes(150_000).hex()

    async def run(task):
        for _ in range(7):
            await post(task)

    async with ty.embedded() as client:
        result, ticks, _ = await outcome(client, run)
    assert result.end.reason == "completed" and len(requests_in(ticks)) == 7


async def test_a_call_in_anothers_turn_waits_for_the_seats_own(embedded, server):
    server.script = lambda request: "Hm."

    async def run(task):
        moving = asyncio.create_task(task.tools[0](4))
        await asyncio.sleep(0)
        await ask(task)
        await moving

    class Slow(ty.Actor):
        async def act(self, turn):
            async with httpx2.AsyncClient(trust_env=False, verify=False) as client:  # time for the call to come
                await client.get(f"http://127.0.0.1:{listener().port}/")
            return turn.legal_actions[0]

    _, ticks = await play(embedded, ty.game("tictactoe").with_actors(harness(run), Slow))
    assert [tick for tick, _ in notes_in(ticks)] == [2]


class Own(ty.TextActor):
    async def ask(self, prompt):
        assert pickle.loads(pickle.dumps(prompt)).messages == copy.deepcopy(prompt).messages
        await ask(prompt, messages=[{"role": "user", "content": "Plan."}])
        return await ask(prompt, messages=prompt.messages)


def planning(request):
    return "A plan." if len(request["messages"]) == 1 else first_legal(request)


async def test_a_text_actor_can_use_it(embedded, server):
    server.script = planning
    game = ty.game("tictactoe").with_actors("test_gateway:Own?input_price=5000&output_price=50000", "minimax")
    result, ticks = await play(embedded, game)
    assert result.end.reason == "completed"
    assert len(requests_in(ticks)) == len(server.requests) == result.actor("x").usage["cost"] >= 6


@pytest.mark.parametrize(("status", "reason"), [(400, "forfeit"), (503, "unreachable")])
async def test_a_text_actor_that_uses_it_is_blamed_as_a_harness_is(embedded, server, status, reason):
    server.script = lambda request: Status(status)
    result, _ = await play(embedded, ty.game("tictactoe").with_actors("test_gateway:Own?retries=1", "minimax"))
    assert (result.end.reason, len(server.requests)) == (reason, 1 if status == 400 else 2)


def asking(ask_with, **options):
    """Returns a text actor whose agent is this function of the prompt."""

    class Agent(ty.TextActor):
        def __init__(self):
            super().__init__(**options)

        async def ask(self, prompt):
            return await ask_with(prompt)

    return Agent


async def test_a_text_actor_is_not_asked_again_while_its_call_waits(embedded, server):
    server.script = [Status(429, headers={"Retry-After": "0.6"}), "5"]
    asked = []

    async def counting(prompt):
        asked.append(prompt.base_url)
        return await ask(prompt)

    result, _ = await play(embedded, QUIZ.with_actors(asking(counting, timeout=0.5)))
    assert result.scores["success"] and len(asked) == 1


async def test_a_text_actor_that_uses_it_earns_no_second_try_by_stalling(embedded, server):
    async def stalling(prompt):
        assert prompt.base_url
        await asyncio.Event().wait()

    agent = asking(stalling, timeout=0.05, retries=0)
    agent.response_timeout = 0.3
    result, _ = await play(embedded, QUIZ.with_actors(agent))
    assert result.end.reason == "actor_timeout"


async def test_a_spent_budget_ends_a_text_actor_that_goes_on_asking(embedded, server):
    server.script = lambda request: "More."
    agent = asking(endless, token_budget=200)
    agent.response_timeout = 20
    result, _ = await play(embedded, QUIZ.with_actors(agent))
    assert len(server.requests) == 2 and "token budget" in result.end.detail


async def test_a_text_actors_key_ends_with_a_trial_that_is_cut_short(embedded, server):
    prompts = queue.SimpleQueue()
    closed = threading.Event()

    async def waiting(prompt):
        prompts.put(prompt.base_url and prompt)
        await asyncio.Event().wait()

    agent = asking(waiting)
    agent.close = lambda _: closed.set()
    trial = await embedded.start(QUIZ.with_actors(agent))
    prompt = await asyncio.to_thread(prompts.get)
    await trial.terminate(hard=True)
    await asyncio.to_thread(closed.wait)
    server.script = ["Late."]
    assert (await post(prompt)).status_code == 401 and not server.requests


async def test_no_key_is_kept_after_its_trial(server):
    server.script = planning
    gc.collect()
    before = set(listener()._holders)
    async with ty.embedded() as client:
        await play(client, ty.game("tictactoe").with_actors(Own, harness(ask)))
    gc.collect()
    await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(asyncio.sleep(0), listener().loop))
    assert set(listener()._holders) <= before


async def test_an_agent_behind_a_url_refuses_the_options_that_cannot_apply(embedded):
    with pytest.raises(ty.InputError, match="the option cache cannot apply"):
        await play(embedded, ty.game("tictactoe").with_actors("http://127.0.0.1:1/?cache=true", "random"))


async def test_a_seats_own_socket_takes_only_so_many_connections(embedded, monkeypatch):
    monkeypatch.setattr("trialyard.agents.gateway.listener._MOST_CONNECTIONS", 2)

    async def run(task):
        listening = socket.create_server(("127.0.0.1", 0))
        address = listening.getsockname()
        answers = []
        async with access_of(task).also_on(listening), contextlib.AsyncExitStack() as stack:
            for _ in range(3):
                reader, writer = await asyncio.open_connection(*address)
                stack.callback(writer.close)
                writer.write(b"GET / HTTP/1.1\r\nHost: here\r\n\r\n")
                with contextlib.suppress(ConnectionError):
                    answers.append(await reader.readline())
        return list(filter(None, answers))

    assert (await outcome(embedded, run))[2] == [b"HTTP/1.1 404 Not Found\r\n"] * 2
