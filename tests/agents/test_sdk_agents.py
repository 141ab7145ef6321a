"""Agents written with the providers' own SDKs, unchanged but for the base URL and the key, through the gateway."""

import asyncio
import json

import openai
import pydantic
import pytest
from harnesses import HELLO, client_of, harness, notes_in, post, requests_in
from helpers import play
from model_server import KEY, Raw, Stream
from provider_server import FIELDS, Say, named
from tool_games import TASK, Desk

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
PATHS = {"responses": "/responses", "anthropic": "/messages"}
ASK = {"responses": {"model": "m", "input": "Hello"}, "anthropic": {"model": "m", "max_tokens": 99, "messages": HELLO}}
both = pytest.mark.parametrize("api", ["responses", "anthropic"])


@pytest.fixture
def anthropic():
    import anthropic  # which takes seconds, so not while tests are collected

    return anthropic


@pytest.fixture
def agents():
    import agents
    import agents.mcp

    agents.set_tracing_disabled(True)
    return agents


def check_record(result, ticks, provider, api):
    """Checks that the task is solved, and that the record has the server's counts and one growing conversation."""
    assert (result.end.reason, result.scores) == ("completed", {"success": True}), result.end.detail
    assert result.actor("agent").usage == {name: count for name, count in provider.count.items() if count}
    assert {note["api"] for _, note in notes_in(ticks)} == {api}
    first, second, third = requests_in(ticks)
    assert [message["role"] for message in third["prompt"]] == ["system", "user", *["assistant", "tool"] * 2]
    assert first["prompt"] == second["prompt"][:2] and second["prompt"] == third["prompt"][:4]
    (call,) = first["tool_calls"]
    function = {"name": "status", "arguments": call["arguments"]}
    assert third["prompt"][2:4] == [
        {
            "role": "assistant",
            "content": "I will look.",
            "tool_calls": [{"id": call["id"], "type": "function", "function": function}],
            **({} if api == "chat" else {"reasoning_content": "Hm."}),
        },
        {"role": "tool", "tool_call_id": call["id"], "content": "open"},
    ]
    assert first["tools"] == third["tools"] and first["tools"][0]["function"]["name"] == "status"
    assert (third["reply"], ticks[2].actions["agent"]["text"]) == ("Done.", "Done.")


def sdk_agent(agents, api, *, streams=False, over_mcp=False, **options):
    async def finish(task, client, **tools):
        model = (agents.OpenAIChatCompletionsModel if api == "chat" else agents.OpenAIResponsesModel)("m", client)
        agent = agents.Agent(name="clerk", instructions=task.instructions, model=model, **tools)
        if not streams:
            return (await agents.Runner.run(agent, task.prompt, **options)).final_output
        result = agents.Runner.run_streamed(agent, task.prompt, **options)
        async for _ in result.stream_events():
            pass
        return result.final_output

    async def run(task):
        async with openai.AsyncOpenAI(base_url=task.base_url, api_key=task.api_key) as client:
            if not over_mcp:
                return await finish(task, client, tools=[agents.function_tool(tool) for tool in task.tools])
            async with agents.mcp.MCPServerStreamableHttp({"url": task.mcp_url}) as server:
                return await finish(task, client, mcp_servers=[server])

    return harness(run)


@pytest.mark.slow
@pytest.mark.parametrize("over_mcp", [False, True], ids=["functions", "mcp"])
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["responses", "chat"])
async def test_the_agents_sdk_solves_a_task(embedded, provider, agents, api, streams, over_mcp):
    result, ticks = await play(embedded, DESK.with_actors(sdk_agent(agents, api, streams=streams, over_mcp=over_mcp)))
    check_record(result, ticks, provider, api)
    assert provider.reasoning_returned == ([] if api == "chat" else [0, 1, 2])


@pytest.mark.slow
@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
async def test_the_agents_sdk_may_leave_its_history_to_the_provider(embedded, provider, agents, streams):
    agent = sdk_agent(agents, "responses", streams=streams, auto_previous_response_id=True)
    check_record(*await play(embedded, DESK.with_actors(agent)), provider, "responses")
    assert len(provider.requests[2]["input"]) == 1


@pytest.mark.slow
async def test_the_agents_sdks_own_limit_is_no_outage(embedded, provider, agents):
    provider.model = lambda asked: Say(calls=[("status", {"order": "A1"})])
    result, ticks = await play(embedded, DESK.with_actors(sdk_agent(agents, "responses", max_turns=3)))
    assert result.end.reason != "unreachable" and result.scores == {"success": False}
    assert len(requests_in(ticks)) == provider.count["requests"] == 3


def anthropic_loop(anthropic, *, streams):
    async def run(task):
        tools = [{"name": tool.name, "input_schema": tool.parameters} for tool in task.tools]
        system = [{"type": "text", "text": task.instructions}]
        messages = [{"role": "user", "content": task.prompt}]
        fields = {"model": "m", "max_tokens": 999, "system": system, "tools": tools, "messages": messages}
        marked = system[0]
        async with anthropic.AsyncAnthropic(base_url=task.base_url, api_key=task.api_key) as client:
            while True:
                marked["cache_control"] = {"type": "ephemeral"}
                if streams:
                    async with client.messages.stream(**fields) as stream:
                        reply = await stream.get_final_message()
                else:
                    reply = await client.messages.create(**fields)
                calls = [block for block in reply.content if block.type == "tool_use"]
                if not calls:
                    return reply.content[-1].text
                del marked["cache_control"]
                output = await task.tools[calls[0].name](**calls[0].input)
                marked = {"type": "tool_result", "tool_use_id": calls[0].id, "content": output}
                messages += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [marked]}]

    return harness(run)


def tool_runner(anthropic, **options):
    async def run(task):
        async with anthropic.AsyncAnthropic(base_url=task.base_url, api_key=task.api_key) as client:
            runner = client.beta.messages.tool_runner(
                model="m",
                max_tokens=999,
                system=task.instructions,
                tools=[anthropic.beta_async_tool(tool) for tool in task.tools],
                messages=[{"role": "user", "content": task.prompt}],
                **options,
            )
            return (await runner.until_done()).content[-1].text

    return harness(run)


@pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])
async def test_anthropics_client_solves_a_task(embedded, provider, anthropic, streams):
    result, ticks = await play(embedded, DESK.with_actors(anthropic_loop(anthropic, streams=streams)))
    check_record(result, ticks, provider, "anthropic")
    assert provider.reasoning_returned == [0, 1, 2] and provider.count["cached_tokens"]


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"stream": True}, {"thread": False}], ids=str)
async def test_anthropics_tool_runner_solves_a_task(embedded, provider, anthropic, options):
    check_record(*await play(embedded, DESK.with_actors(tool_runner(anthropic, **options))), provider, "anthropic")
    assert len(provider.requests[2]["messages"]) == (5 if "thread" in options else 1)


@pytest.mark.slow
async def test_a_thread_that_the_provider_has_lost_is_the_clients_to_send_again(embedded, provider, anthropic):
    provider.troubles = [lambda usual: provider.kept.clear() or usual]
    result, ticks = await play(embedded, DESK.with_actors(tool_runner(anthropic)))
    assert (result.scores, provider.refusals) == ({"success": True}, ["No thread state"])
    assert [len(request["prompt"]) for request in requests_in(ticks)] == [2, 4, 6]


@pytest.mark.slow
def test_the_strict_server_speaks_as_the_sdks_types_say(provider, anthropic):
    from anthropic.types.beta import message_create_params
    from openai.types import chat, responses

    tool = {"name": "status", "parameters": {}, "strict": False}
    cases = {
        "chat": ({"messages": HELLO, "tools": [{"function": tool}]}, chat.ChatCompletion, chat.ChatCompletionChunk),
        "responses": ({"tools": [{"type": "function", **tool}]}, responses.Response, responses.ResponseStreamEvent),
        "anthropic": (
            {"tools": [{"name": "status", "input_schema": {"type": "object"}}]},
            anthropic.types.Message,
            anthropic.types.RawMessageStreamEvent,
        ),
    }
    for api, (fields, whole, event_type) in cases.items():
        body = {"model": "m", **ASK.get(api, {}), **fields}
        whole.model_validate(getattr(provider, f"_{api}")(body).body)
        adapter = pydantic.TypeAdapter(event_type)
        for event in getattr(provider, f"_{api}")(body | {"stream": True}).events:
            if isinstance(event, dict) or not ("[DONE]" in event or "event: ping" in event):
                adapter.validate_python(event if isinstance(event, dict) else json.loads(event.partition("data: ")[2]))
    for api, params in {
        "chat": chat.completion_create_params.CompletionCreateParamsStreaming,
        "responses": responses.response_create_params.ResponseCreateParamsStreaming,
        "anthropic": message_create_params.MessageCreateParamsStreaming,
    }.items():
        assert FIELDS[api] <= params.__annotations__.keys()


async def streamed_text(task, api, anthropic):
    if api == "responses":
        async with client_of(task) as client, client.responses.stream(**ASK[api]) as stream:
            return (await stream.get_final_response()).output_text
    client = anthropic.AsyncAnthropic(base_url=task.base_url, api_key=task.api_key, max_retries=0)
    async with client, client.messages.stream(**ASK[api]) as stream:
        return await stream.get_final_text()


@both
async def test_a_stream_that_breaks_off_is_recorded_as_far_as_it_came(embedded, provider, anthropic, api):
    raised = []

    async def run(task):
        try:
            return await streamed_text(task, api, anthropic)
        except (openai.APIError, anthropic.APIError) as error:
            raised.append(str(error))
            raise

    def cut(usual):
        last = next(place for place, event in enumerate(usual.events) if "text_delta" in event or "text.delta" in event)
        return Stream(usual.events[: last + 1], breaks_off=True)

    provider.model = lambda asked: Say("a" * 400 + "b" * 400)
    provider.troubles = [cut]
    result, ticks = await play(embedded, DESK.with_actors(harness(run)))
    assert result.end.reason == "unreachable" and "broke off" in raised[0]
    (request,) = requests_in(ticks, "failed_requests")
    assert (request["reply"], request["reasoning"]) == ("a" * 400, "Hm.") and request["output_tokens"] >= 100
    assert api == "responses" or request["input_tokens"] == provider.count["input_tokens"]


@pytest.mark.parametrize(
    ("api", "error"),
    [
        ("anthropic", {"error": {"type": "overloaded_error", "message": "Overloaded"}}),
        pytest.param("responses", {"code": "server_error", "message": "Overloaded"}, marks=pytest.mark.slow),
    ],
)
async def test_an_error_that_opens_a_stream_is_tried_again_unseen(embedded, provider, anthropic, api, error):
    provider.model = lambda asked: Say("Done.")
    provider.troubles = [named([{"type": "error", **error}])]
    result, ticks = await play(embedded, DESK.with_actors(harness(lambda task: streamed_text(task, api, anthropic))))
    assert ticks[0].actions["agent"]["text"] == "Done."
    assert "Overloaded" in requests_in(ticks, "failed_requests")[0]["error"]
    assert result.actor("agent").usage == {name: count for name, count in provider.count.items() if count}


def in_stream(code):
    return named([{"type": "response.created", "response": {}}, {"type": "error", "code": code, "message": "No."}])


def invalid(message):
    return Raw({"type": "error", "error": {"type": "invalid_request_error", "message": message}}, 400)


@pytest.mark.parametrize(
    ("api", "trouble", "is_outage"),
    [
        ("anthropic", invalid("Your credit balance is too low to access the Anthropic API."), True),
        ("anthropic", invalid("Your credit balance is too low: Extra inputs are not permitted"), False),
        ("anthropic", lambda usual: Raw(usual.body | {"stop_reason": "refusal"}), False),
        ("anthropic", lambda usual: Raw(usual.body | {"stop_reason": "pause_turn"}), False),
        ("responses", in_stream("insufficient_quota"), True),
        ("responses", in_stream("server_error"), True),
        ("responses", in_stream("failed_to_download_image"), False),
    ],
)
async def test_a_later_failure_is_an_outage_only_if_it_is_not_the_agents(embedded, provider, api, trouble, is_outage):
    async def run(task):
        for _ in range(2):
            await post(task, PATHS[api], json=ASK[api], headers={"anthropic-version": "2023-06-01"})
        return "I give up."

    provider.troubles = [None, trouble]
    result, _ = await play(embedded, DESK.with_actors(harness(run)))
    assert (result.end.reason, provider.count["requests"]) == ("unreachable" if is_outage else "completed", 2)


async def test_what_cannot_be_recorded_is_refused_in_its_providers_form(embedded, provider, anthropic):
    seen = []

    async def run(task):
        for field in ({"background": True}, {"conversation": "conv_1"}, {"previous_response_id": "resp_1"}):
            response = await post(task, "/responses", json=ASK["responses"] | field)
            seen.append(response.status_code == 400 and next(iter(field)) in response.json()["error"]["message"])
        async with anthropic.AsyncAnthropic(base_url=task.base_url, api_key=KEY) as client:
            asked = [client.messages.create(**ASK["anthropic"]), client.messages.count_tokens(model="m", messages=[])]
            errors = await asyncio.gather(*asked, return_exceptions=True)
        seen.extend((error.body["type"], error.body["error"]["type"]) for error in errors)

    await play(embedded, DESK.with_actors(harness(run)))
    assert seen == [True, True, True, ("error", "authentication_error"), ("error", "not_found_error")]
    assert not provider.requests


@both
async def test_the_users_settings_replace_the_agents(embedded, provider, api):
    async def run(task):
        await post(task, PATHS[api], json=ASK[api], headers={"anthropic-version": "2023-06-01"})

    await play(embedded, DESK.with_actors(harness(run, max_tokens=50)))
    assert provider.requests == [ASK[api] | {"max_output_tokens" if api == "responses" else "max_tokens": 50}]


PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SEARCH = {"type": "web_search_call", "id": "ws_1"}
NOVEL = {"type": "novel", "value": 1}
SHELL = {"id": "c1", "type": "function", "function": {"name": "shell", "arguments": '{"action": {"commands": ["ls"]}}'}}


@pytest.mark.parametrize(
    ("api", "fields", "prompt"),
    [
        (
            "responses",
            {
                "input": [
                    {"role": "developer", "content": [{"type": "input_text", "text": "Be brief."}]},
                    {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}]},
                    SEARCH,
                    {"type": "shell_call", "id": "sh_1", "call_id": "c1", "action": {"commands": ["ls"]}},
                    {"type": "shell_call_output", "call_id": "c1", "output": [{"stdout": "a"}]},
                    NOVEL,
                ]
            },
            [
                {"role": "developer", "content": "Be brief."},
                {"role": "user", "content": [PICTURE]},
                {"role": "assistant", "content": "", "tool_calls": [SHELL], "other_parts": [SEARCH]},
                {"role": "tool", "tool_call_id": "c1", "content": '{"output": [{"stdout": "a"}]}'},
                {"role": "user", "content": "", "other_parts": [NOVEL]},
            ],
        ),
        (
            "anthropic",
            {
                "messages": [
                    {"role": "assistant", "content": [NOVEL | {"cache_control": {"type": "ephemeral"}}]},
                    {
                        "role": "user",
                        "content": [
                            {"type": "tool_result", "tool_use_id": "c1", "is_error": True},
                            {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
                            NOVEL,
                        ],
                    },
                ]
            },
            [
                {"role": "assistant", "content": "", "other_parts": [NOVEL]},
                {"role": "tool", "tool_call_id": "c1", "is_error": True, "content": ""},
                {"role": "user", "content": [PICTURE], "other_parts": [NOVEL]},
            ],
        ),
    ],
)
async def test_pictures_built_in_tools_and_unknown_parts_are_kept(embedded, provider, api, fields, prompt):
    async def run(task):
        await post(task, PATHS[api], json=ASK[api] | fields)

    provider.troubles = [Raw({"output": [NOVEL], "content": [NOVEL]})]
    _, ticks = await play(embedded, DESK.with_actors(harness(run)))
    (request,) = requests_in(ticks)
    assert (request["prompt"], request["sent_back"]) == (prompt, {"other_parts": [NOVEL]})
    assert provider.requests == [ASK[api] | fields]
