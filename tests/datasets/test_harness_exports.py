"""What the exports for tuning make of the calls that an agent sends through the gateway."""

import asyncio
import json
import logging
import uuid

import pytest
from harnesses import HELLO, Looping, harness, post
from helpers import skip_time, until
from model_server import Status, calls, completion
from tool_games import TASK, Counter, Desk, Leaves, saying

import trialyard as ty

DESK = ty.game(Desk, task=TASK)
TICTACTOE = ty.game("tictactoe")
LOOK = "status", {"order": "A1"}
CANCEL = "cancel", {"order": "A1", "reason": "late"}
DESCRIBED = [{"type": "function", "function": {"name": "grep", "description": "Search.", "parameters": {}}}]


def record(*trials):
    with ty.embedded() as client:
        return list(client.run(trials, concurrency=1))


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def said(messages):
    """Returns each of the assistant's messages as its calls' arguments, or else as its text."""
    return [
        [call["function"]["arguments"] for call in message.get("tool_calls", ())] or message["content"]
        for message in messages
        if message["role"] == "assistant"
    ]


def prompts_in(row):
    """Returns each reply's prompt, by the manual's rule."""
    repeated = [reply for reply in row["replies"] if reply["repeated_as"] is not None]
    sent = list(row["messages"])
    for reply in repeated:
        sent[reply["message"]] = row["repeats"][reply["repeated_as"]]
    return [sent[reply["prompt_start"] : reply["message"]] for reply in row["replies"]]


def sent_to(server):
    """Returns each prompt that a server got, with its calls' arguments as objects."""

    def read(table):
        if isinstance(table.get("arguments"), str):
            return {**table, "arguments": json.loads(table["arguments"])}
        return {"content": "", **table} if "role" in table else table

    return [json.loads(json.dumps(request["messages"]), object_hook=read) for request in server.requests]


def columns(row, *names):
    return [tuple(reply[name] for name in names) for reply in row["replies"]]


def mark(*cells):
    return calls(*(("place_mark", {"cell": cell}) for cell in cells))


def cancels(request):
    return [calls(LOOK), calls(CANCEL), "Done."][sum(message["role"] == "tool" for message in request["messages"])]


async def reply_to(task, messages, **fields):
    return (await post(task, json={"model": "m", "messages": messages, **fields})).json()["choices"][0]["message"]


async def ask(task, messages=HELLO, **fields):
    return (await reply_to(task, messages, **fields))["content"]


def test_each_call_is_a_row_with_its_prompt_and_a_rollout_is_one_conversation(server, export):
    server.script = cancels
    record(DESK.with_actors(Looping))
    split = export("prompt-completion", metadata=True)
    assert [row["prompt"] for row in split] == sent_to(server)
    assert [(row["tick"], row["reward"], row["model"]) for row in split] == [(0, 0, "m"), (1, 0, "m"), (2, 1, "m")]
    assert all(row["tools"] == server.requests[0]["tools"] for row in split)
    assert [row["messages"] for row in export("chat")] == [row["prompt"] + row["completion"] for row in split]
    (row,) = export("rollouts")
    assert row["messages"] == [*sent_to(server)[-1], assistant("Done.")] and row["repeats"] is None
    assert columns(row, "prompt_start", "message", "reward") == [(0, 2, 0), (0, 4, 0), (0, 6, 1)]


def test_rejected_and_unreadable_replies_are_found_by_what_they_say(server, export):
    """The same call with the same id is accepted and then rejected, and a plan comes between the moves."""

    async def run(task):
        messages = [user(task.prompt)]
        while not task.is_over:
            await ask(task, model="planner")
            messages.append(await reply_to(task, messages))
            for call in messages[-1]["tool_calls"]:
                result = await task.tools[0](**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    moves = [mark(5), mark(5), mark("x"), mark(2), mark(9)]
    server.script = lambda request: "Plan." if request["model"] == "planner" else moves.pop(0)
    record(TICTACTOE.with_actors(harness(run), "minimax").replace(max_steps=6))
    (row,) = export("rollouts")
    assert [reply["accepted"] for reply in row["replies"] if reply["model"] == "m"] == [True, False, False, True, True]
    assert [reply["accepted"] for reply in row["replies"] if reply["model"] == "planner"] == [True] * 5
    chat = [one["messages"] for one in export("chat", actor="x", metadata=True) if one["model"] == "m"]
    assert [said(messages) for messages in chat] == [[[{"cell": cell}] for cell in (5, 2, 9)[:n]] for n in (1, 2, 3)]
    assert "cell 5 is taken" in chat[-1][3]["content"]


@pytest.mark.parametrize("has_ids", [True, False])
def test_a_rejected_reply_is_found_in_a_history_that_was_rewritten(server, export, has_ids):
    async def run(task):
        past = []
        while not task.is_over:
            reply = await reply_to(task, [user(f"Summary {len(past)}"), *past])
            (call,) = reply["tool_calls"]
            arguments = json.loads(call["function"]["arguments"])
            result = await task.tools[0](**arguments)
            call["function"]["arguments"] = json.dumps(arguments, indent=1)
            call["id"] = call["id"] if has_ids else "mine"
            past += [reply, {"role": "tool", "tool_call_id": call["id"], "content": result}]

    server.script = [mark(cell) for cell in (5, 2, 2, 9)]
    for reply in server.script:
        reply["tool_calls"][0]["id"] = uuid.uuid4().hex
    record(TICTACTOE.with_actors(harness(run), "minimax").replace(max_steps=6))
    assert said(export("chat", actor="x")[-1]["messages"]) == [[{"cell": cell}] for cell in (5, 2, 9)]


def test_a_move_is_credited_to_the_reply_that_has_it_and_not_to_a_later_call(server, export):
    async def run(task):
        reply = await reply_to(task, HELLO)
        for call in reply["tool_calls"]:
            await ask(task, model="critic")
            name = call["function"]["name"].removeprefix("mcp__desk__")
            await task.tools[name](**json.loads(call["function"]["arguments"]))
        answer = await ask(task, messages=[user("And now?")])
        await ask(task, model="titles")
        return answer

    prefixed = [(f"mcp__desk__{name}", arguments) for name, arguments in (LOOK, CANCEL)]
    server.script = [calls(*prefixed), "Fine.", "Fine.", "Done.", "A title"]
    record(DESK.with_actors(harness(run)))
    assert columns(export("rollouts")[0], "tick", "reward") == [(0, 0), (0, 0), (1, 0), (2, 1), (2, 0)]
    assert [row["reward"] for row in export("chat", metadata=True)] == [0, 0, 0, 1, 0]


def test_a_reply_falls_with_any_of_its_moves_and_so_does_its_twin(server, export):
    async def run(task):
        await reply_to(task, HELLO)
        for call in (await reply_to(task, HELLO))["tool_calls"]:
            await task.tools[0](**json.loads(call["function"]["arguments"]))
        await task.tools[0](int(await ask(task)))

    server.script = [mark(5, 5), mark(5, 5), "2"]
    record(TICTACTOE.with_actors(harness(run), "minimax").replace(max_steps=4))
    assert columns(export("rollouts")[0], "problem") == [("cell 5 is taken",), ("cell 5 is taken",), (None,)]


def test_of_several_choices_the_one_that_was_played_is_the_reply(server, export):
    async def run(task):
        return (await post(task, json={"model": "m", "messages": HELLO, "n": 3})).json()["choices"][1]["message"][
            "content"
        ]

    server.script = [completion("One.")]
    server.script[0].body["choices"] += [{"message": assistant("Two.")}, {"no": "message"}]
    record(DESK.with_actors(harness(run)))
    assert [said(row["completion"]) for row in export("prompt-completion")] == [["Two."]]


def test_failed_broken_and_cut_off_replies_are_not_trained_on(server, export):
    async def run(task):
        for _ in range(4):
            await post(task)
        return await ask(task)

    server.script = [Status(400), completion("Let me", "length"), calls(("status", "{")), " ", "Done."]
    record(DESK.with_actors(harness(run)))
    assert [said(row["messages"]) for row in export("chat")] == [["Done."]]
    assert columns(export("rollouts")[0], "accepted") == [(False,), (False,), (False,), (True,)]


def test_a_harness_that_asks_no_model_is_exported_as_a_script_except_its_failure(server, export):
    async def solves(task):
        await task.tools["cancel"](**CANCEL[1])
        return "Done."

    async def breaks(task):
        await task.tools["status"]("A1")
        raise RuntimeError("broken")

    async def is_refused(task):
        await post(task)
        return "I give up."

    server.script = [Status(400)]
    script = saying({"calls": [{"name": CANCEL[0], "arguments": CANCEL[1]}]}, "Done.")
    record(*(DESK.with_actors(actor) for actor in (script, harness(solves), harness(breaks), harness(is_refused))))
    rows = export("chat")
    assert rows[:2] == rows[2:4] and [said(row["messages"]) for row in rows[4:]] == [[[LOOK[1]]]]
    with pytest.raises(ty.InputError, match="no episode that a model played"):
        export("rollouts", forfeit_reward=-1)


def test_a_scripted_harness_in_an_ordinary_game_gets_the_prompts_of_llm(export):
    async def run(task):
        await task.tools[0](5)

    record(TICTACTOE.with_actors(harness(run), "minimax").replace(max_steps=1))
    (row,) = export("prompt-completion", actor="x")
    assert "Legal actions: 1, 2" in row["prompt"][-1]["content"] and said(row["completion"]) == ["<Action> 5"]


def test_the_reply_on_which_an_agent_fails_is_not_accepted_but_an_earlier_move_is(server, export):
    async def run(task):
        await ask(task)
        await task.tools["status"]("A1")
        await ask(task)
        raise RuntimeError("broken")

    server.script = [calls(LOOK), "Nonsense"]
    record(DESK.with_actors(harness(run)))
    problems = [reply["problem"] for reply in export("rollouts", forfeit_reward=-1)[0]["replies"]]
    assert problems[0] is None and "broken" in problems[1]
    assert [said(row["messages"]) for row in export("chat")] == [[[LOOK[1]]]]


def test_a_game_that_ends_within_a_turn_has_that_turns_calls_and_the_last_bears_the_forfeit(server, export):
    async def run(task):
        await task.tools[0](int(await ask(task)))
        await ask(task)
        await ask(task)
        raise RuntimeError("broken")

    server.script = ["5", "Hm.", "Hmm."]
    record(TICTACTOE.with_actors(harness(run), "minimax").replace(forfeit_reward=-3))
    (row,) = export("rollouts")
    assert [(reply["tick"], reply["accepted"]) for reply in row["replies"]] == [(0, True), (2, False), (2, False)]
    assert row["forfeited"] and row["replies"][-1]["reward"] == -3
    assert sum(reply["reward"] for reply in row["replies"]) == row["reward"]


class Drafting(ty.TextActor):
    """Asks for a move and then for a check of it, and passes the move on."""

    async def ask(self, prompt):
        draft = await ask(prompt, messages=prompt.messages)
        await ask(prompt, model="checker")
        return draft


def test_a_text_actors_real_calls_replace_its_own_requests(server, export):
    moves = ["<Action> 5", "<Action> 5", "Hm", "<Action> 2", "<Action> 9"]
    server.script = lambda request: "Fine." if request["model"] == "checker" else moves.pop(0)
    record(TICTACTOE.with_actors(f"{__name__}:Drafting?history=true", "minimax").replace(max_steps=6))
    (row,) = export("rollouts")
    assert prompts_in(row) == sent_to(server)
    assert [reply["accepted"] for reply in row["replies"][::2]] == [True, False, False, True, True]
    assert all(reply["accepted"] and not reply["reward"] for reply in row["replies"][1::2])
    assert said(export("chat", actor="x")[-2]["messages"]) == [f"<Action> {cell}" for cell in (5, 2, 9)]


def test_a_text_actor_in_a_fork_does_not_learn_anothers_move(server, export):
    server.script = ["<Action> 2", "Fine."]
    with ty.embedded() as client:
        parent = client.start(TICTACTOE.with_actors("minimax", "minimax").replace(max_steps=3, seed=1)).result()
        free = client.trial(parent.id).history()[2].actions["x"].cell
        server.script[0] = f"<Action> {free}"
        fork = client.fork(parent.id, tick=2, actors={"x": f"{__name__}:Drafting?history=true"}).result()
    assert len(said(server.requests[0]["messages"])) == 1
    rows = [row for row in export("chat", actor="x", metadata=True) if row["trial"] == fork.id]
    assert [said(row["messages"]) for row in rows] == [[f"<Action> {free}"], ["Fine."]]


def tokens(messages):
    return [ord(letter) for message in messages for letter in message["content"]]


def with_tokens(request):
    text = f"<{len(request['messages'])}{request['messages'][0]['content']}>"
    if request["messages"][-1]["content"] == "no ids":
        return text
    ids = tokens([assistant(text)])
    choice = {"token_ids": ids, "logprobs": {"content": [{"logprob": -1.0}] * len(ids)}}
    return completion(text, choice=choice, prompt_token_ids=tokens(request["messages"]))


def sampled_in(sequence):
    return "".join(chr(one) for one, on in zip(sequence["completion_ids"], sequence["env_mask"], strict=True) if on)


def test_interleaved_conversations_each_stand_once_with_their_tools_and_tokens(server, export):
    async def run(task):
        chats = {"a": [], "b": []}
        for name in "ababa":
            chats[name].append(user(name))
            fields = {"tools": DESCRIBED} if name == "b" else {}
            chats[name].append(await reply_to(task, chats[name], **fields))
        await reply_to(task, [user("c"), *chats["a"][-2:], user("compacted")])
        await reply_to(task, [*chats["b"], user("b")], model="other")

    server.script = with_tokens
    record(DESK.with_actors(harness(run)))
    (row,) = export("rollouts")
    assert prompts_in(row) == sent_to(server) and len(row["messages"]) == 6 + 6 + 5
    assert [reply["tool_set"] for reply in row["replies"]] == [None, 0, None, 0, None, None, None]
    assert row["tool_sets"] == [DESCRIBED] and row["tools"] == DESCRIBED
    assert [sampled_in(sequence) for sequence in row["sequences"]] == ["<1a><3a><5a>", "<1b><3b>", "<4c>", "<5b>"]
    assert [reply["sequence"] for reply in row["replies"]] == [0, 1, 0, 1, 0, 2, 3]
    first = row["sequences"][0]
    assert first["prompt_ids"] + first["completion_ids"] == tokens(row["messages"][:6])


def test_a_call_without_token_ids_is_in_no_sequence_and_is_warned_of(server, export, caplog):
    async def run(task):
        chat = []
        for text in ("a", "no ids", "a"):
            chat.append(user(text))
            chat.append(await reply_to(task, chat))

    server.script = with_tokens
    record(DESK.with_actors(harness(run)))
    with caplog.at_level(logging.WARNING):
        (row,) = export("rollouts")
    assert [sampled_in(sequence) for sequence in row["sequences"]] == ["<1a><5a>"]
    assert columns(row, "sequence") == [(0,), (None,), (0,)] and "No token ids for 1 of the replies" in caplog.text


def test_dropped_reasoning_respaced_arguments_and_moved_cache_marks_begin_no_conversation(server, export):
    async def run(task):
        chat = [user("Go.")]
        for _ in range(3):
            reply = await reply_to(task, [*chat[:-1], {**chat[-1], "cache_control": {"type": "ephemeral"}}])
            del reply["reasoning_content"]
            reply["tool_calls"][0]["function"]["arguments"] = '{ "for":"x" }'
            chat += [reply, {"role": "tool", "tool_call_id": "same", "content": "none"}]

    server.script = lambda _: {**calls(("grep", {"for": "x"}), content="So."), "reasoning_content": "Hm."}
    record(DESK.with_actors(harness(run)))
    (row,) = export("rollouts")
    sent = sent_to(server)
    for prompt in sent:
        del prompt[-1]["cache_control"]
    assert prompts_in(row) == sent and len(row["messages"]) == 6
    assert [row["messages"][reply["message"]]["reasoning_content"] for reply in row["replies"]] == ["Hm."] * 3


def test_a_conversation_goes_on_from_the_reply_that_the_agent_chose(server, export):
    async def run(task):
        first = await reply_to(task, HELLO)
        await reply_to(task, HELLO)
        await reply_to(task, [*HELLO, first, user("Why?")])

    server.script = ["One.", "Two.", "So."]
    record(DESK.with_actors(harness(run)))
    (row,) = export("rollouts")
    assert prompts_in(row) == sent_to(server) and said(row["messages"]) == ["One.", "So.", "Two."]


def test_untidy_requests_are_put_as_templates_know_them(server, export):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    tools = [{"type": "custom", "custom": {"name": "patch", "description": "Edit."}}, {"type": "web_search"}]

    async def run(task):
        cut = await reply_to(task, HELLO)
        chat = [cut, {"role": "tool", "content": [picture]}, user([picture]), {"role": "developer", "content": "Be."}]
        await reply_to(task, chat, tools=tools)

    patch = {"id": "p", "type": "custom", "custom": {"name": "patch", "input": "+ a"}}
    server.script = [completion("Let me", "length"), {"tool_calls": [patch]}]
    record(DESK.with_actors(harness(run)))
    (row,) = export("chat")
    assert row["messages"][0] == user([{"type": "text", "text": "Result:"}, picture, picture])
    assert row["messages"][1] == {"role": "system", "content": "Be."} and said(row["messages"]) == [[{"input": "+ a"}]]
    functions = [tool["function"] for tool in row["tools"]]
    assert [(one["name"], list(one["parameters"]["properties"])) for one in functions] == [
        ("patch", ["input"]),
        ("web_search", []),
    ]


async def plans_first(task):
    plan = await ask(task, model="planner")
    if "cancel" in plan:
        await ask(task, messages=[user(plan)])
        await task.tools["cancel"](**CANCEL[1])
    return await ask(task, messages=[user("Sum up.")])


class Planning(ty.Harness):
    async def run(self, task):
        return await plans_first(task)


def test_calls_that_made_no_move_are_paired_too_but_not_equal_moves(server, export):
    server.script = ["Do cancel.", calls(CANCEL), "Done.", "Do nothing.", "Done."]
    record(*DESK.with_actors(Planning).replace(seed=1).series(1, rollouts=2))
    (pair,) = export("preference")
    assert (pair["prompt"], said(pair["chosen"]), said(pair["rejected"])) == (HELLO, ["Do cancel."], ["Do nothing."])


def test_a_fork_has_only_its_own_calls_and_is_paired_with_its_parent(server, export):
    server.script = [calls(LOOK), calls(CANCEL), "Done.", "No."]
    with ty.embedded() as client:
        parent = client.start(DESK.with_actors(Looping)).result()
        fork = client.fork(parent.id, tick=1, actors={"agent": Looping}).result()
    assert [said(row["completion"]) for row in export("prompt-completion")][3:] == [["No."]]
    (own,) = (row for row in export("rollouts") if row["trial"] == fork.id)
    assert prompts_in(own) == sent_to(server)[3:]
    (pair,) = export("preference")
    assert (pair["prompt"], said(pair["chosen"]), said(pair["rejected"])) == (
        sent_to(server)[1],
        [[CANCEL[1]]],
        ["No."],
    )


def test_a_move_that_a_fork_was_given_is_paired_with_the_agents_own_prompt(server, export):
    server.script = cancels
    with ty.embedded() as client:
        parent = client.start(DESK.with_actors(Looping)).result()
        client.fork(parent.id, tick=1, actors={"agent": Looping}, actions={"agent": "No."}).result()
    (pair,) = export("preference")
    assert (pair["prompt"], pair["tools"]) == (sent_to(server)[1], server.requests[1]["tools"])
    assert (said(pair["chosen"]), said(pair["rejected"])) == ([[CANCEL[1]]], ["No."])


def test_talk_is_credited_to_the_call_that_said_it(server, export):
    async def run(task):
        await ask(task)
        await ask(task, model="critic")
        await task.tools["cancel"](**CANCEL[1])
        await task.tools["message_user"]("Done.")

    server.script = [calls(("message_user", {"text": "Done."})), calls(CANCEL)]
    record(ty.game(Counter, task=TASK).with_actors(harness(run), Leaves))
    assert columns(export("rollouts")[0], "model", "reward") == [("m", 1), ("critic", 0)]


@pytest.mark.parametrize(("second_plan", "plans"), [("Do cancel.", 1), ("Now cancel.", 2)])
def test_a_game_that_goes_on_after_an_outage_has_each_reply_once(server, export, no_retry_pause, second_plan, plans):
    first_try = ["Do cancel.", Status(503)]
    server.script = [*first_try, second_plan, calls(CANCEL), Status(503), "Done."]
    ty.evaluate(Desk, [f"{__name__}:Planning?retries=0"], tasks=[TASK])
    assert not server.script
    expected = [*["Do cancel.", second_plan][:plans], [CANCEL[1]], "Done."]
    (row,) = export("rollouts")
    assert said(row["messages"]) == expected and sum(reply["reward"] for reply in row["replies"]) == 1
    assert [said(one["completion"])[0] for one in export("prompt-completion")] == expected


def test_calls_at_the_same_time_are_all_there(server, export):
    async def run(task):
        await asyncio.gather(*(ask(task) for _ in range(5)))

    server.script = lambda _: "Yes."
    record(DESK.with_actors(harness(run)))
    assert len(export("chat")) == 5


async def test_the_calls_of_a_turn_that_ran_out_are_in_the_rollout_and_not_accepted(embedded, server, export):
    has_asked = asyncio.Event()

    async def run(task):
        await ask(task)
        has_asked.set()
        await asyncio.Event().wait()

    server.script = ["Hm."]
    trial = await embedded.start(TICTACTOE.with_actors(harness(run), "minimax").replace(forfeit_reward=-3))
    await has_asked.wait()
    ending = asyncio.ensure_future(trial.result())
    await until(lambda: ending.done() or skip_time(4000))
    (row,) = await asyncio.to_thread(export, "rollouts")
    assert row["forfeited"] and columns(row, "accepted", "reward") == [(False, -3)]
