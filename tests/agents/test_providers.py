"""What hosted providers really send, replayed by a local server."""

import asyncio
import gzip
import json
import random
import threading
from contextlib import closing

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import RPS_HERE, play, until
from model_server import KEY, ModelServer, Raw, Status, calls, completion

import trialyard as ty

TICTACTOE, HANOI = ty.game("tictactoe"), ty.game("hanoi", disks=2)
SOLUTION = [("move_disk", {"from_peg": a, "to_peg": b}) for a, b in ((0, 1), (0, 2), (1, 2))]
UPSTREAM = {"code": 502, "message": "the upstream went away"}
AZURE_FILTER = Raw({"error": {"code": "content_filter", "param": "prompt", "message": "It was filtered."}}, 400)


async def first_move(client, actor="llm:m", **changes):
    result, history = await play(client, TICTACTOE.with_actors(actor).replace(max_steps=1, **changes))
    return result, history[0]


def one_at_a_time():
    moves = iter(SOLUTION * 9)
    return lambda: calls(next(moves))


@pytest.mark.parametrize(
    ("outage", "words"),
    [
        (completion("A first idea is <Action> 2", "error", choice={"error": UPSTREAM}), "upstream went away"),
        (completion("", "insufficient_system_resource"), "insufficient_system_resource"),
        (Raw({"error": UPSTREAM}), "answered 502"),
        (Raw({"error": {"code": 429, "message": "slow down"}}), "slow down"),
        (Status(402, "too much in flight", {"Retry-After": "0"}), "in flight"),
    ],
    ids=["openrouter-error", "deepseek", "error-only", "error-only-429", "openrouter-402"],
)
async def test_an_outage_in_any_form_is_tried_again_and_is_no_move_or_loss(embedded, server, outage, words):
    server.script = [outage, "<Action> 5", outage]
    result, tick = await first_move(embedded)
    assert (tick.actions["x"].cell, result.actors[0].unreadable) == (5, 0)
    result, _ = await first_move(embedded, "llm:m?retries=0")
    assert (result.end.reason, result.end.permanent, result.actors[0].outcome) == ("unreachable", False, None)
    assert words in result.end.detail


@pytest.mark.parametrize("refusal", [Raw({"error": {"code": 401, "message": "no credit"}}), Status(402, "no credit")])
async def test_a_refusal_for_good_stops_the_run_with_its_text(embedded, server, refusal):
    server.script = [refusal]
    result, _ = await first_move(embedded)
    assert result.end.permanent and "no credit" in result.end.detail


@pytest.mark.parametrize("filtered", [completion(None, "content_filter"), AZURE_FILTER], ids=["200", "400"])
def test_a_content_filter_sets_only_its_own_game_aside(server, filtered):
    server.script = [filtered, calls(*SOLUTION), calls(*SOLUTION)]
    game = ["hanoi", "--config", "disks=2", "--actor", "react:m?think=false"]
    done = trialyard("run", *game, "--trials", 3, "--concurrency", 1, status=1)
    assert "2 completed, 1 unscored (content_filter)" in done.stdout, done.stderr
    assert [request["tool_choice"]["type"] for request in server.requests] == ["function"] * 3


async def test_openrouters_404_for_tools_leads_to_the_next_form(embedded, server):
    as_json = iter(json.dumps({"name": name, "arguments": arguments}) for name, arguments in SOLUTION)
    refusal = Status(404, "No endpoints found that support tool use. To learn more, see the model's page")
    server.script = lambda request: refusal if "tools" in request else next(as_json)
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, sum("tools" in request for request in server.requests)) == ("win", 2)


async def test_geminis_list_about_a_long_prompt_shortens_the_history(embedded, server):
    words = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
    too_long, move = Raw([{"error": {"code": 400, "message": words}}], 400), one_at_a_time()
    server.script = lambda request: too_long if len(request["messages"]) > 5 else move()
    assert (await play(embedded, HANOI.with_actors("react:m?think=false")))[0].actors[0].outcome == "win"
    server.script = [too_long]
    assert (await first_move(embedded))[0].end.cause == "prompt_too_long"


async def test_openais_name_for_the_cap_is_remembered_and_a_refused_temperature_is_named(embedded, server):
    def reasoning_model(request):
        if "max_tokens" in request:
            words = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
            return Raw({"error": {"message": words, "param": "max_tokens"}}, 400)
        if request.get("temperature", 1) != 1:
            words = "Unsupported value: 'temperature' does not support 0 with this model."
            return Raw({"error": {"message": words, "param": "temperature"}}, 400)
        return "<Action> 5"

    server.script = reasoning_model
    for _ in range(3):
        await first_move(embedded, "llm:m?max_tokens=9000")
    assert [request.get("max_completion_tokens") for request in server.requests] == [None, 9000, 9000, 9000]
    result, _ = await first_move(embedded, "react:m?temperature=0&think=false")
    assert (result.end.permanent, len(server.requests)) == (True, 5)
    assert result.end.detail.startswith("the model does not take temperature=0")


@pytest.mark.parametrize(
    ("capped", "requests"),
    [(completion("", "length"), 4), (Status(400, "max_tokens must be over the thinking budget"), 5)],
)
async def test_a_reasoning_model_can_answer_by_default_and_is_asked_for_one_thought(embedded, server, capped, requests):
    move = one_at_a_time()
    server.script = lambda request: capped if request.get("max_tokens", 9000) < 9000 else move()
    result, _ = await play(embedded, HANOI.with_actors("react:m"))
    assert (result.actors[0].outcome, result.actors[0].unreadable, len(server.requests)) == ("win", 0, requests)


@pytest.mark.parametrize("actor", ["llm:m?max_tokens=50", "react:m?max_tokens=50&think=false"])
@pytest.mark.parametrize("game", [TICTACTOE, HANOI], ids=["with a limit of tries", "without"])
async def test_a_model_that_is_cut_off_before_its_first_word_does_not_lose(embedded, server, actor, game):
    server.script = lambda request: completion("", "length", usage={"prompt_tokens": 10, "completion_tokens": 50})
    result, history = await play(embedded, game.with_actors(actor))
    assert (result.end.cause, result.actors[0].outcome, "max_tokens" in result.end.detail) == ("cut_off", None, True)
    assert (result.actors[0].usage["output_tokens"], len(history[0].other_notes)) == (150, 1)


async def test_a_thinking_model_is_asked_with_auto_and_gets_its_reasoning_and_signatures_back(embedded, server):
    moves, signature = iter(enumerate(SOLUTION)), {"google": {"thought_signature": "c2ln"}}

    def thinking_model(request):
        if request["tool_choice"] != "auto":
            return Status(400, "Thinking mode does not support this tool_choice")
        number, (name, arguments) = next(moves)
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"id{number}", "type": "function", "function": function, "extra_content": signature}
        sent.append({"role": "assistant", "content": "", "reasoning_content": f"Step {number}", "tool_calls": [call]})
        return dict(sent[-1])

    server.script, sent = thinking_model, []
    result, _ = await play(embedded, HANOI.with_actors("react:m?think=false"))
    assert (result.actors[0].outcome, len(server.requests)) == ("win", 4)
    assert [message for message in server.requests[-1]["messages"] if message["role"] == "assistant"] == sent[:2]


async def test_reasoning_that_is_only_in_the_total_counts_against_the_budget(embedded, server):
    server.script = [
        completion("<Action> 5", usage={"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1010})
    ]
    result, _ = await play(embedded, TICTACTOE.with_actors("llm:m?token_budget=1000"))
    assert (result.actors[0].usage["output_tokens"], "budget" in result.end.detail) == (910, True)


async def test_a_base_url_keeps_its_query(embedded, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/deployments/m?api-version=2025-01-01")
    server.script = ["<Action> 5"]
    await first_move(embedded)
    assert server.paths == ["/v1/deployments/m/chat/completions?api-version=2025-01-01"]


def test_nothing_of_the_first_provider_reaches_a_second_a_record_or_a_log(server, store):
    secrets = {"api-key": "azure-secret-0123456789", "Authorization": "Bearer gateway-secret-0123", "X-Team": "blue"}
    env = {"OPENAI_CUSTOM_HEADERS": "\n".join(map(": ".join, secrets.items())), "OPENAI_ORG_ID": "org-0123456789ab"}
    hidden = [KEY, "azure-secret-0123456789", "gateway-secret-0123", "org-0123456789ab"]
    with closing(ModelServer()) as other:
        other.script = ["<Action> 2"]
        server.script = [f"{hidden}\n<Action> 1", Status(401, str(hidden)), Raw({}, 307, {"Location": other.url})]
        actors = ["--actor", "llm:a", "--actor", f"llm:b?base_url={other.url}&api_key=its-own"]
        first, moved = (trialyard("run", "tictactoe", *actors, env=env, status=1) for _ in range(2))
    assert (server.headers[0]["api-key"], server.headers[0]["openai-organization"]) == tuple(hidden[1::2])
    (headers,) = other.headers
    assert other.keys == ["its-own"] and not {"api-key", "x-team", "openai-organization"} & headers.keys()
    assert "redirects to" in moved.stderr
    with ty.embedded() as client:
        record = str([(trial, client.trial(trial.id).history()) for trial in client.results()])
    assert not [secret for secret in hidden if secret in record + first.stdout + first.stderr]


@pytest.mark.parametrize(("counted", "warnings"), [(2050, 1), (4096, 1), (5200, 0)])
async def test_a_prompt_that_the_server_cut_is_warned_of_once(embedded, server, caplog, counted, warnings):
    server.script = lambda request: completion("<Action> 5", usage={"prompt_tokens": counted})
    for _ in range(2):
        await first_move(embedded, f"llm:m?system={'word+' * 4500}")
    assert caplog.text.count("may be cutting prompts") == warnings


async def test_all_that_the_server_returned_is_recorded(embedded, server):
    details = {"prompt_tokens_details": {"cached_tokens": 2}, "completion_tokens_details": {"reasoning_tokens": 1}}
    usage = {"prompt_tokens": 3, "completion_tokens": 2, "cost": 0.25, **details}
    logprobs = [{"token": "<Action>", "logprob": -0.5}, {"token": " 5", "logprob": -1.5}]
    choice, message = {"token_ids": [8, 9], "logprobs": {"content": logprobs}}, {"reasoning_content": "Centre."}
    server.script = [
        completion(
            "<Action> 5", usage=usage, choice=choice, message=message, model="m-0613", prompt_token_ids=[1, 2, 3]
        )
    ]
    result, tick = await first_move(embedded, "llm:m?extra.logprobs=true&extra.return_token_ids=true")
    (request,) = tick.notes["x"]["requests"]
    wanted = {"model": "m-0613", "finish_reason": "stop", "reasoning": "Centre.", "usage": usage, "cost": 0.25}
    wanted |= {"logprobs": logprobs, "token_ids": [8, 9], "prompt_token_ids": [1, 2, 3]}
    assert {name: request[name] for name in wanted} == wanted
    totals = {"input_tokens": 3, "cached_tokens": 2, "output_tokens": 2, "reasoning_tokens": 1, "cost": 0.25}
    assert result.actors[0].usage == totals


async def test_each_rollout_has_its_own_seed_unless_the_server_takes_none(embedded, server, caplog):
    server.script = lambda request: "<Action> 5"
    for rollout in (0, 1, 0):
        await first_move(embedded, seed=1, rollout=rollout)
    first, second, again = (request["seed"] for request in server.requests)
    assert first == again != second
    server.script = lambda request: Status(400, 'Unknown name "seed"') if "seed" in request else "<Action> 5"
    assert [(await first_move(embedded, rollout=rollout))[0].ticks for rollout in (0, 1)] == [1, 1]
    assert (len(server.requests), caplog.text.count("takes no seed")) == (6, 1)


@pytest.mark.parametrize("actor", ["llm:m?retries=0", "react:m?retries=0&think=false"])
async def test_no_reply_is_a_traceback_or_the_models_failure(embedded, server, caplog, actor):
    rng, junk = random.Random(0), [None, True, -1, 1e999, 10**400, "", "\ud800", [], [None], {}, {"text": 1}, [[]]]
    usage = {"prompt_tokens": 1, "total_tokens": 2, "cost": 1, "prompt_tokens_details": {"cached_tokens": 1}}
    logprobs = {"logprobs": {"content": [{"logprob": -1, "id": 1}]}, "token_ids": [1], "error": None}
    call = calls(("place_mark", {"cell": 5}), content=[{"text": "<Action> 5"}])
    whole = completion("", usage=usage, message=call, choice=logprobs, model="m", error=None).body

    def mangled(value):
        if rng.random() < 0.06:
            return rng.choice(junk)
        if isinstance(value, dict):
            return {key: mangled(item) for key, item in value.items()}
        return [mangled(item) for item in value] if isinstance(value, list) else value

    odd = [b"", b"\xff\xfe", b"<html>", b"[" * 9000, b"[" * 90 + b"]" * 90, b"null"]
    server.script = lambda request: Raw(
        rng.choice(odd) if rng.random() < 0.1 else mangled(whole),
        rng.choice([200] * 8 + [400, 500]),
        {"Retry-After": rng.choice(["nan", "soon", "1e999", "Tue, 1 Jan 99999 00:00:00 GMT"])},
    )
    ends = [(await first_move(embedded, actor))[0].end for _ in range(60)]
    assert {end.reason for end in ends} - {"forfeit"} == {"truncated", "unreachable"}
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_an_error_in_the_code_around_a_model_is_not_its_loss(embedded, server, monkeypatch, caplog):
    monkeypatch.setattr("trialyard.agents.text_actor.read_move", lambda *_, **__: 1 / 0)
    server.script = ["<Action> 5"]
    result, _ = await first_move(embedded)
    assert (result.end.reason, result.actors[0].outcome, result.actors[0].usage["input_tokens"]) == (
        "unreachable",
        None,
        100,
    )
    assert "ZeroDivisionError" in result.end.detail and "Traceback" in caplog.text


def test_two_models_that_start_at_once_share_one_connection(server):
    server.script = lambda request: "<Action> ROCK"
    actors = ["--actor", "llm:m?temperature=0", "--actor", "llm:m?temperature=1"]
    results = json_lines(
        trialyard("run", ROOT / "trial.yaml", *RPS_HERE[:2], *actors, "--max-steps", 2, "--trials", 20, "--json")
    )
    assert {result["end"]["reason"] for result in results} == {"truncated"}


@pytest.mark.parametrize("content", [None, "", "\n"])
async def test_empty_replies_are_no_loss_and_are_not_cached(embedded, server, tmp_path, content):
    server.script, actor = [completion(content)] * 3 + ["<Action> 5"], f"llm:m?cache={tmp_path}/cache"
    result, _ = await first_move(embedded, actor, seed=1)
    assert (result.end.cause, result.actors[0].outcome) == ("empty_reply", None)
    assert (await first_move(embedded, actor, seed=1))[1].actions["x"].cell == 5


def over_quota(*details):
    return Raw([{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": list(details)}}], 429)


async def test_geminis_wait_is_honoured_and_its_daily_quota_stops_the_run(embedded, server):
    server.script = [over_quota({"retryDelay": "1.2s"}), "<Action> 5"]
    assert (await first_move(embedded))[0].ticks == 1 and server.times[1] - server.times[0] >= 1.2
    server.script = [
        over_quota({"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "9s"})
    ]
    assert (await first_move(embedded))[0].end.permanent


@pytest.mark.parametrize(
    "refusal",
    [
        Status(400, "'max_tokens' is too large: 16000. This model's maximum context length is 8192 tokens"),
        Status(400, "This model's maximum context length is 8192 tokens. However, you requested 16200 tokens"),
        Status(429, "Request too large for m on tokens per min (TPM): Limit 6000, Requested 16200."),
    ],
)
async def test_a_cap_that_leaves_no_room_stops_the_run_and_a_long_prompt_ends_only_its_game(embedded, server, refusal):
    server.script = lambda request: refusal
    end = (await first_move(embedded, "llm:m?max_tokens=16000"))[0].end
    assert (end.permanent, end.detail.startswith("the model has no room for max_tokens=16000")) == (True, True)
    end = (await first_move(embedded, "llm:m?max_tokens=10"))[0].end
    assert (end.permanent, end.cause, len(server.requests)) == (False, "prompt_too_long", 2)


async def test_tools_that_are_refused_beside_a_reasoning_effort_lead_to_the_next_form(embedded, server):
    words = "Function tools with reasoning_effort are not supported for m."
    refusal = Raw({"error": {"message": words, "param": "reasoning_effort"}}, 400)
    call = json.dumps({"name": "place_mark", "arguments": {"cell": 5}})
    server.script = lambda request: refusal if "tools" in request else call
    assert (await first_move(embedded, "react:m?extra.reasoning_effort=low"))[0].ticks == 1


BAD_SAMPLE = Raw({"error": {"code": "tool_use_failed", "failed_generation": "context length, content_filter"}}, 400)


@pytest.mark.parametrize(
    "trouble",
    [BAD_SAMPLE, Status(500), "Could you say more?", completion("", "length")],
    ids=["groq", "500", "words", "cap"],
)
async def test_what_a_model_replies_in_one_trial_changes_no_request_of_the_next(embedded, server, monkeypatch, trouble):
    monkeypatch.setattr("trialyard.agents.backends.outages._FIRST_BACK_OFF", 0.01)

    async def requests(script):
        server.script, server.requests = script, []
        result, _ = await play(embedded, HANOI.with_actors("react:m").replace(max_steps=3))
        assert not result.end.permanent
        return server.requests

    def well(request):
        return "Hm." if request.get("tool_choice") == "none" else calls(SOLUTION[0])

    before = await requests(well)
    await requests(lambda request: trouble if "tools" in request else "<Action> 0 1")
    assert await requests(well) == before


async def test_a_limit_on_concurrency_ends_with_its_run(embedded, server):
    server.script = ["<Action> 5"]
    await first_move(embedded, "llm:m?concurrency=1")
    gate = threading.Event()
    server.script = lambda request: gate.wait(30) and "<Action> 5"
    moves = asyncio.gather(*(first_move(embedded, "llm:m?concurrency=12") for _ in range(12)))
    await until(lambda: len(server.requests) == 13)
    gate.set()
    await moves


@pytest.mark.parametrize(
    ("usage", "options", "cost"),
    [
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, "", 1.05),
        ({"cost": 0.05, "is_byok": False, "cost_details": {"upstream_inference_cost": 0.05}}, "", 0.05),
        ({"cost": 0, "is_byok": True}, "", 1),
        ({"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 400}}, "&cached_price=0", 0.9),
        ({"cache_creation_input_tokens": 1000}, "&cache_write_price=2000", 2),
    ],
)
async def test_the_cost_is_all_that_the_user_pays(embedded, server, usage, options, cost):
    server.script = [completion("<Action> 5", usage={"prompt_tokens": 1000, "completion_tokens": 1, **usage})]
    result, _ = await first_move(embedded, f"llm:m?input_price=1000&output_price=0{options}")
    assert result.actors[0].usage["cost"] == pytest.approx(cost)


async def test_a_reply_is_read_only_up_to_the_limit_and_is_then_asked_for_again(embedded, server):
    server.script = [Raw(gzip.compress(b" " * 2**20) * 1000, 200, {"Content-Encoding": "gzip"}), "<Action> 5"]
    _, tick = await first_move(embedded)
    assert "TRIALYARD_MAX_PAYLOAD_MIB" in tick.notes["x"]["failed_requests"][0]["error"]


async def test_any_value_of_the_base_urls_query_stays_out_of_the_record(embedded, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}?tenant=hunter2")
    server.script = ["For hunter2.\n<Action> 5"]
    assert (await first_move(embedded))[1].notes["x"]["requests"][0]["reply"] == "For [key].\n<Action> 5"


async def test_a_refusal_of_the_models_own_call_is_not_remembered(embedded, server):
    refusal = Status(400, "Invalid 'messages[2].tool_calls[0]'")
    server.script = [
        calls(("functions.move", {})),
        refusal,
        refusal,
        '{"name": "place_mark", "arguments": {"cell": 5}}',
    ]
    await first_move(embedded, "react:m?think=false")
    assert server.requests[1]["messages"][2]["tool_calls"][0]["function"]["name"] == "functions_move"
    server.script = [calls(("place_mark", {"cell": 5}))]
    await first_move(embedded, "react:m?think=false")
    assert "tools" in server.requests[-1]


async def test_no_call_of_a_reply_that_was_cut_off_is_played(embedded, server):
    server.script = [
        calls(("place_mark", {"cell": 1})) | {"finish_reason": "length"},
        calls(("place_mark", {"cell": 5})),
    ]
    assert (await first_move(embedded, "react:m?think=false"))[1].actions["x"].cell == 5


@pytest.mark.parametrize("choices", [[], [{"finish_reason": "content_filter"}]])
async def test_a_reply_with_no_message_is_paid_for_too(embedded, server, choices):
    server.script = [Raw({"choices": choices, "usage": {"prompt_tokens": 9, "cost": 1}})]
    assert (await first_move(embedded, "llm:m?retries=0"))[0].actors[0].usage["cost"] == 1


async def test_a_days_quota_stops_the_run_unless_its_wait_is_short(embedded, server):
    server.script = [Status(429, "Limit on tokens per day", {"Retry-After": wait}) for wait in ("0", "7200")]
    assert (await first_move(embedded))[0].end.permanent and len(server.requests) == 2
