"""`llm:` and `react:` in OpenAI's Responses API and Anthropic's Messages, against a server as strict as theirs."""

import json
import random
import re

import pytest
from commands import trialyard
from helpers import play
from model_server import KEY, Raw
from provider_server import Say, cancels
from tool_games import TASK, Cancels, Desk

import trialyard as ty
from trialyard.agents.backends.providers.apis.known import APIS
from trialyard.agents.backends.providers.apis.values import MalformedBodyError

DESK = ty.game(Desk, task=TASK)
TICTACTOE = ty.game("tictactoe")
HANOI = ty.game("hanoi", disks=2)
both = pytest.mark.parametrize("api", ["responses", "anthropic"])


def plays_first(asked):
    return Say("<Action> " + re.search(r"Legal actions: (\d)", asked.text)[1])


def solves_hanoi(asked):
    if not asked.may_call:
        return Say("The small disk first.")
    a, b = [(0, 1), (0, 2), (1, 2)][len(asked.results)]
    return Say(calls=[("move_disk", {"from_peg": a, "to_peg": b})])


async def first_move(client, actor, **changes):
    result, history = await play(client, TICTACTOE.with_actors(actor).replace(max_steps=1, **changes))
    return result, history[0]


def counted(provider):
    return {name: count for name, count in provider.count.items() if count and name != "requests"}


def anthropic_error(status, kind, message, code=None):
    details = {"details": {"error_code": code}} if code else {}
    return Raw({"type": "error", "error": {"type": kind, "message": message, **details}}, status)


def changed(**fields):
    return lambda usual: Raw(usual.body | fields)


def failed(code, message="It went wrong."):
    return changed(status="failed", error={"code": code, "message": message})


@both
async def test_a_tool_loop_sends_its_reasoning_back_and_counts_as_the_server_does(embedded, provider, api):
    result, ticks = await play(embedded, DESK.with_actors(f"llm:m?api={api}"))
    assert (result.scores, provider.refusals) == ({"success": True}, [])
    assert provider.reasoning_returned == [0, 1, 2]
    assert result.actor("agent").usage == counted(provider) and provider.count["cached_tokens"]
    (request,) = ticks[0].notes["agent"]["requests"]
    assert (request["reply"], request["reasoning"]) == ("I will look.", "Hm.")
    assert api == "anthropic" or (not provider.kept and provider.requests[1]["input"][2]["phase"] == "commentary")


@both
async def test_reasoning_goes_back_the_same_from_the_record_and_from_the_cache(embedded, provider, api, tmp_path):
    actor = f"llm:m?api={api}&cache={tmp_path / 'first'}"
    parent, _ = await play(embedded, DESK.with_actors(actor).replace(seed=1))
    await (await embedded.fork(parent.id, tick=2, actors={"agent": f"llm:m?api={api}"})).result()
    assert provider.requests[3:] == [provider.requests[2]]
    max((tmp_path / "first").iterdir(), key=lambda path: "Done." in path.read_text()).unlink()
    result, _ = await play(embedded, DESK.with_actors(actor).replace(seed=1))
    assert provider.requests[4:] == [provider.requests[2]]
    assert (result.actor("agent").usage["cache_hits"], provider.refusals) == (2, [])


@pytest.mark.parametrize(
    ("first", "then"), [("anthropic", "chat"), ("anthropic", "responses"), ("responses", "anthropic")]
)
async def test_a_fork_in_another_api_is_not_sent_reasoning_that_it_cannot_read(embedded, provider, first, then):
    parent, _ = await play(embedded, DESK.with_actors(f"llm:m?api={first}"))
    fork = await embedded.fork(parent.id, tick=1, actors={"agent": f"llm:m?api={then}"})
    assert ((await fork.result()).scores, provider.refusals) == ({"success": True}, [])


@both
async def test_react_thinks_and_calls_with_its_reasoning(embedded, provider, api):
    provider.model = solves_hanoi
    provider.binds_thinking = False
    result, _ = await play(embedded, HANOI.with_actors(f"react:m?api={api}"))
    assert (result.ticks, result.actors[0].outcome, provider.refusals) == (3, "win", [])
    assert provider.reasoning_returned == [0, 1, 1, 2, 2, 3]
    assert "The small disk first." in json.dumps(provider.requests[2])


@pytest.mark.parametrize(("game", "model"), [(HANOI, solves_hanoi), (DESK, cancels)], ids=["hanoi", "desk"])
async def test_thinking_that_is_bound_to_a_prompt_which_has_changed_is_left_out(embedded, provider, game, model):
    provider.model = model
    result, ticks = await play(embedded, game.with_actors("react:m?api=anthropic"))
    assert (result.end.reason, result.ticks, len(provider.refusals)) == ("completed", 3, 1)
    assert provider.reasoning_returned == [0, 1] * 3  # a thought's own still follows its very prompt
    forms = {note["requests"][-1]["form"] for tick in ticks for note in tick.notes.values()}
    assert forms in ({"tools"}, {"tool loop"})


@both
async def test_reasoning_that_the_server_cannot_verify_is_left_out_with_a_warning(embedded, provider, api, caplog):
    provider.troubles = [lambda usual: Raw(json.loads(json.dumps(usual.body).replace("c2Vh", "AAAA")))]
    result, _ = await play(embedded, DESK.with_actors(f"llm:m?api={api}"))
    assert (result.scores, provider.reasoning_returned) == ({"success": True}, [0, 0, 0])
    assert caplog.text.count("refused its own earlier reasoning") == 1


async def test_reasoning_that_is_only_an_id_is_not_sent_back(embedded, provider):
    def unsealed(usual):
        thought, *rest = usual.body["output"]
        return Raw(usual.body | {"output": [thought | {"encrypted_content": None}, *rest]})

    provider.troubles = [unsealed]
    await play(embedded, DESK.with_actors("llm:m?api=responses"))
    assert (provider.refusals, provider.reasoning_returned) == ([], [0, 0, 1])
    assert not any("id" in item for item in provider.requests[1]["input"])


@both
async def test_a_model_that_does_not_reason_plays_too(embedded, provider, api):
    provider.reasons = False
    result, _ = await play(embedded, DESK.with_actors(f"llm:m?api={api}"))
    assert (result.scores, len(provider.refusals)) == ({"success": True}, api == "responses")


@both
async def test_blank_texts_and_names_that_no_tool_may_have_are_mended(embedded, provider, api):
    replies = [Say(), Say("\n\n", [("look up!", {})]), Say(calls=[("status", {"order": "A1"})] * 2), Say("Done.")]
    provider.model = lambda asked: replies.pop(0)
    result, _ = await play(embedded, DESK.with_actors(f"llm:m?api={api}"))
    assert (result.end.reason, provider.refusals, replies) == ("completed", [], [])


@both
async def test_pictures_and_judges(embedded, provider, api):
    class Judged(Desk):
        judges = ("judge",)

    provider.model = lambda asked: Say(f"<Action> {asked.pictures + 4}")
    game = ty.game("pettingzoo:connect_four").with_actors(f"llm:m?api={api}&images=true")
    _, ticks = await play(embedded, game.replace(max_steps=1))
    assert list(ticks[0].actions.values()) == [5]
    provider.model = lambda asked: Say('<Grade to="agent" score="0.25">Fine.</Grade>')
    _, ticks = await play(embedded, ty.game(Judged, task=TASK).with_actors(Cancels, f"llm:m?api={api}"))
    assert [opinion.value for opinion in ticks[0].feedback] == [0.25]


@both
async def test_without_tools_react_asks_for_json(embedded, provider, api):
    provider.troubles = [anthropic_error(400, "invalid_request_error", "tools are not supported")] * 2
    call = {"name": "move_disk", "arguments": {"from_peg": 0, "to_peg": 1}}
    provider.model = lambda asked: Say(json.dumps(call) if asked.schema else "Hm.")
    _, ticks = await play(embedded, HANOI.with_actors(f"react:m?api={api}&think=false").replace(max_steps=1))
    assert (ticks[0].notes["player"]["requests"][0]["form"], provider.refusals) == ("json", [])


@pytest.mark.parametrize(
    "options",
    ["responses&thought_tokens=10", "anthropic&extra.thinking.type=enabled&extra.thinking.budget_tokens=30000"],
)
async def test_a_thought_that_is_below_the_least_cap_is_dropped(embedded, provider, options):
    provider.model = solves_hanoi
    result, ticks = await play(embedded, HANOI.with_actors(f"react:m?api={options}"))
    assert (result.actors[0].outcome, [len(tick.notes["player"]["requests"]) for tick in ticks[:3]]) == ("win", [1] * 3)


async def test_the_usual_cap_is_lowered_to_what_the_model_takes_but_the_users_is_not(embedded, provider):
    provider.most_tokens = 8192
    await play(embedded, DESK.with_actors("llm:m?api=anthropic"))
    assert [request["max_tokens"] for request in provider.requests] == [20_000, 8192, 8192, 8192]
    result, _ = await play(embedded, DESK.with_actors("llm:m?api=anthropic&max_tokens=9000"))
    assert result.end.permanent and "9000 > 8192" in result.end.detail


@pytest.mark.parametrize(
    ("words", "caps"),
    [
        ("input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000", [10_000, 20_000]),
        ("This model's maximum context length is 4096 tokens. However, you requested 20000 output", [2048, 2048]),
    ],
)
async def test_the_usual_cap_makes_room_for_the_prompt(embedded, provider, words, caps):
    provider.troubles = [anthropic_error(400, "invalid_request_error", words)]
    result, _ = await play(embedded, DESK.with_actors("llm:m?api=anthropic"))
    assert (result.scores, [request["max_tokens"] for request in provider.requests[1:3]]) == ({"success": True}, caps)


@both
async def test_rollouts_are_played_without_a_seed(embedded, provider, api, caplog, tmp_path):
    provider.model = plays_first
    for rollout in (0, 1):
        await first_move(embedded, f"llm:m?api={api}&cache={tmp_path / 'replies'}", seed=1, rollout=rollout)
    assert (len(provider.requests), provider.refusals, caplog.text.count("takes no seed")) == (2, [], 1)


async def test_options_are_put_in_each_apis_words_and_one_that_is_refused_is_named(embedded, provider):
    provider.model = plays_first
    options = "max_tokens=99&extra.reasoning_effort=low&extra.metadata.user_id=me"
    await first_move(embedded, f"llm:m?api=responses&{options}&extra.reasoning.summary=auto")
    await first_move(embedded, f"llm:m?api=anthropic&{options}&extra.stop=END")
    sent = provider.requests
    assert (sent[0]["max_output_tokens"], sent[0]["reasoning"]) == (99, {"summary": "auto", "effort": "low"})
    assert (sent[1]["max_tokens"], sent[1]["output_config"]) == (99, {"effort": "low"})
    assert (sent[1]["stop_sequences"], sent[1]["metadata"], provider.refusals) == (["END"], {"user_id": "me"}, [])
    result, _ = await first_move(embedded, "llm:m?api=anthropic&temperature=0")
    assert result.end.permanent and "does not take temperature=0" in result.end.detail


@pytest.mark.parametrize(
    ("options", "read", "written"),
    [("", 0.1, 1.25), ("&extra.cache_control.ttl=1h", 0.1, 2), ("&cached_price=0&cache_write_price=3e6", 0, 3)],
)
async def test_anthropics_cache_is_used_and_priced(embedded, provider, options, read, written):
    result, _ = await play(embedded, DESK.with_actors(f"llm:m?api=anthropic&input_price=1e6&output_price=0{options}"))
    count = provider.count
    fresh = count["input_tokens"] - count["cached_tokens"] - count["cache_write_tokens"]
    cost = fresh + read * count["cached_tokens"] + written * count["cache_write_tokens"]
    assert result.actor("agent").usage["cost"] == pytest.approx(cost)
    assert count["cached_tokens"] > count["cache_write_tokens"] > fresh


async def test_a_position_that_is_never_sent_again_is_not_written_to_the_cache(embedded, provider):
    provider.model = plays_first
    _, ticks = await play(embedded, TICTACTOE.with_actors("llm:m?api=anthropic", "minimax"))
    requests = [request for tick in ticks for request in tick.notes.get("x", {}).get("requests", ())]
    assert ["cache_write_tokens" in request for request in requests[:3]] == [True, False, False]
    await first_move(embedded, "llm:m?api=anthropic&extra.cache_control=false")
    assert "cache_control" not in json.dumps(provider.requests[-1])
    assert isinstance(provider.requests[-1]["messages"][0]["content"], str)


LONG_WRITE = {"cached_tokens": 2, "cache_write_tokens": 4, "cache_write_tokens_details": {"ttl_12h_tokens": 4}}
STEPS = [{"type": "compaction", "input_tokens": 90}, {"type": "message", "input_tokens": 10}]


@pytest.mark.parametrize(
    ("api", "usage", "cost"),
    [("responses", {"input_tokens_details": LONG_WRITE}, 16), ("anthropic", {"iterations": STEPS}, 100)],
)
async def test_long_writes_and_the_servers_own_steps_are_paid_for(embedded, provider, api, usage, cost):
    provider.model = plays_first
    provider.troubles = [changed(usage={"input_tokens": 10, "output_tokens": 1, **usage})]
    result, _ = await first_move(embedded, f"llm:m?api={api}&input_price=1e6&output_price=0")
    assert result.actors[0].usage["cost"] == cost


SPENT = "You have reached your specified API usage limits. You will regain access on 2030-01-01 at 00:00 UTC."
INVALID = "invalid_request_error"


@pytest.mark.parametrize(
    ("api", "trouble", "outcome"),
    [
        ("anthropic", anthropic_error(529, "overloaded_error", "Overloaded"), "passes"),
        ("anthropic", anthropic_error(429, "rate_limit_error", "Slow down."), "passes"),
        ("anthropic", anthropic_error(200, "overloaded_error", "Overloaded"), "passes"),
        ("anthropic", changed(stop_reason="pause_turn"), "passes"),
        ("anthropic", changed(stop_reason="schema_enforcement_failed"), "passes"),
        ("anthropic", Raw({"content": "none"}), "passes"),
        ("anthropic", anthropic_error(429, "rate_limit_error", "No.", "enforced_spend_limit_reached"), "stops"),
        ("anthropic", anthropic_error(400, INVALID, SPENT), "stops"),
        ("anthropic", anthropic_error(400, INVALID, "Your credit balance is too low to access the API."), "stops"),
        ("anthropic", anthropic_error(404, "not_found_error", "model: m"), "stops"),
        ("anthropic", anthropic_error(413, "request_too_large", "Too many bytes."), "prompt_too_long"),
        ("anthropic", anthropic_error(400, INVALID, "prompt is too long: 200001 tokens > 200000"), "prompt_too_long"),
        ("anthropic", anthropic_error(400, INVALID, "Output blocked by content filtering policy"), "content_filter"),
        ("anthropic", changed(stop_reason="refusal"), "content_filter"),
        ("anthropic", changed(stop_reason="max_tokens"), "is cut"),
        ("anthropic", changed(stop_reason="model_context_window_exceeded"), "is cut"),
        ("responses", failed("server_error"), "passes"),
        ("responses", failed("rate_limit_exceeded"), "passes"),
        ("responses", changed(status="cancelled"), "passes"),
        ("responses", failed("insufficient_quota"), "stops"),
        ("responses", Raw({"error": {"code": "project_spend_limit_exceeded", "message": "No."}}, 429), "stops"),
        ("responses", failed("context_length_exceeded"), "prompt_too_long"),
        ("responses", failed("bio_policy"), "content_filter"),
        ("responses", changed(status="incomplete", incomplete_details={"reason": "content_filter"}), "content_filter"),
        ("responses", changed(status="incomplete", incomplete_details={"reason": "max_output_tokens"}), "is cut"),
    ],
)
async def test_each_failure_leads_to_what_the_manual_says(embedded, provider, api, trouble, outcome):
    provider.model = lambda asked: Say("The context length was flagged.\n<Action> 5")
    provider.troubles = [trouble]
    result, _ = await first_move(embedded, f"llm:m?api={api}&retries=0")
    end = result.end
    usage = result.actors[0].usage
    if outcome == "is cut":
        assert (usage["cut_off"], result.actors[0].unreadable, result.ticks) == (1, 1, 1)
    else:
        assert (end.reason, end.permanent) == ("unreachable", outcome == "stops")
        assert ("gave up after 1 try" in end.detail) == (outcome == "passes")
        assert (end.cause or "") == ("" if outcome in ("passes", "stops") else outcome)
    assert usage.get("input_tokens", 0) == provider.count["input_tokens"]


async def test_a_response_that_fills_its_cap_is_cut_whatever_its_status(embedded, provider):
    provider.model = plays_first
    provider.troubles = [changed(usage={"input_tokens": 9, "output_tokens": 5000})]
    result, _ = await first_move(embedded, "llm:m?api=responses&max_tokens=5000")
    assert (result.actors[0].usage["cut_off"], result.actors[0].unreadable) == (1, 1)


async def test_each_providers_key_goes_only_to_its_own_server(embedded, provider, server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Team: blue-team")
    server.script = [Raw({"content": [{"type": "text", "text": "<Action> 5"}]})]
    _, tick = await first_move(embedded, f"llm:m?api=anthropic&base_url={server.url}")
    assert (tick.actions["x"].cell, server.paths) == (5, ["/v1/messages"])
    assert KEY not in str(server.headers) and "x-team" not in server.headers[0]
    provider.troubles = [anthropic_error(401, "authentication_error", f"{KEY} is revoked")]
    result, _ = await first_move(embedded, "llm:m?api=anthropic")
    assert result.end.permanent and "[key] is revoked" in result.end.detail


def test_a_run_is_not_resumed_against_another_server(provider, monkeypatch):
    provider.model = plays_first
    command = "run", "tictactoe", "--actor", "llm:m?api=anthropic", "--actor", "random", "--id", "first"
    trialyard(*command, "--trials", 2)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{provider.root}/other")
    assert "the base URL for Anthropic" in trialyard(*command, "--trials", 2, status=2).stderr


async def test_vllms_tokens_are_recorded(embedded, provider):
    def with_tokens(usual):
        usual.body["output"][1]["content"][0]["logprobs"] = [{"token": "5", "logprob": -0.5}]
        return Raw(usual.body | {"input_messages": [{"tokens": [1, 2]}], "output_messages": [{"tokens": [3]}]})

    provider.model = plays_first
    provider.troubles = [with_tokens]
    _, tick = await first_move(embedded, "llm:m?api=responses&extra.logprobs=true")
    (request,) = tick.notes["x"]["requests"]
    assert (request["prompt_token_ids"], request["token_ids"], request["logprobs"][0]["logprob"]) == ([1, 2], [3], -0.5)
    assert provider.requests[0]["include"] == ["reasoning.encrypted_content", "message.output_text.logprobs"]


@both
def test_exports_have_the_reasoning_that_can_be_read_and_no_signature(provider, export, api, caplog):
    with ty.embedded() as client:
        parent = client.start(DESK.with_actors(f"llm:m?api={api}"))
        parent.result()
        client.fork(parent.id, tick=1, actions={"agent": {"text": "No."}}).result()
    for kind in ("chat", "prompt-completion", "preference", "rollouts"):
        rows = json.dumps(export(kind))
        assert '"reasoning_content": "Hm."' in rows and "c2Vh" not in rows
    assert [reply["prompt_start"] for reply in export("rollouts")[0]["replies"]] == [0, 0, 0]
    assert "cutting prompts" not in caplog.text


@both
async def test_no_body_raises_anything_but_its_own_error(embedded, provider, api):
    """Any other exception in the gateway is an outage, which an agent could cause when its game goes badly."""
    replies = []
    provider.troubles = [lambda usual: replies.append(usual.body) or usual] * 3
    await play(embedded, DESK.with_actors(f"llm:m?api={api}"))
    request = provider.requests[-1]
    stream = getattr(provider, f"_{api}")(provider.requests[0] | {"stream": True})
    events = [json.loads(event.partition("data: ")[2]) for event in stream.events]
    rng = random.Random(1)
    speaker = APIS[api]
    fields = {"messages": []}

    def damaged(value):
        if rng.random() < 0.03:
            return rng.choice([None, 7, "text", [], {}, [[]], [{}], {"type": []}, True, "image", "shell_call_output"])
        if isinstance(value, dict):
            return {name: damaged(member) for name, member in value.items() if rng.random() > 0.02}
        return [damaged(member) for member in value] if isinstance(value, list) else value

    def attempt(read, *arguments):
        try:
            return read(*arguments)
        except MalformedBodyError:
            return None

    prompts = []
    for _ in range(400):
        if isinstance(body := damaged(request), dict):
            prompts.append(attempt(speaker.read_request, body))
            speaker.with_settings(body, {"max_tokens": 5, "reasoning_effort": "low", "parallel_tool_calls": False})
        joiner = speaker.joiner()
        for event in map(damaged, events[: rng.randrange(len(events) + 1)]):
            attempt(joiner.add, event if isinstance(event, dict) else str(event))
        for reply in (joiner.body(), damaged(replies[0])):
            speaker.failure_in(200, {}, reply, "it")
            attempt(speaker.read_reply, "text", fields, reply)
            if isinstance(reply, dict):
                assert speaker.read_reply("text", fields, speaker.without_message(reply)).reply == ""
    assert None in prompts
    messages = [message for prompt in filter(None, prompts) for message in prompt["messages"]]
    assert messages and all(isinstance(message["content"], str | list) for message in messages)
