"""Exports for tuning language models."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest
from commands import ROOT, TEST_PATH, trialyard
from helpers import TABLE, TABLE_FILE
from model_server import Status, calls, completion

import trialyard as ty

TICTACTOE, HANOI = ty.game("tictactoe"), ty.game("hanoi", disks=2)


def record(trials):
    with ty.embedded() as client:
        return list(client.run(trials, concurrency=1))


def said(messages):
    return [message["content"] for message in messages if message["role"] == "assistant"]


def test_chat_has_only_accepted_replies_and_prompt_completion_the_exact_prompts(server, export):
    server.script = ["<Action> 5", "Hmm", "<Action> 5", "<Action> 2", "<Action> 9"]
    (result,) = record([TICTACTOE.with_actors("llm:m?history=true", "minimax").replace(max_steps=6)])
    chat, split = export("chat", actor="x"), export("prompt-completion", actor="x", metadata=True)
    assert [said(row["messages"]) for row in chat] == [[f"<Action> {n}" for n in cells] for cells in ("5", "52", "529")]
    assert [message["role"] for message in chat[2]["messages"]] == ["system", *["user", "assistant"] * 3]
    assert [row["prompt"] for row in split] == [server.requests[index]["messages"] for index in (0, 3, 4)]
    assert [said(row["completion"]) for row in split] == [["<Action> 5"], ["<Action> 2"], ["<Action> 9"]]
    assert [(row["trial"], row["tick"], row["reward"], row["outcome"]) for row in split][1] == (result.id, 3, 0.5, None)
    assert list(chat[0]) == ["messages"]


@pytest.mark.parametrize("native", [True, False], ids=["tool calls", "calls in JSON"])
def test_chat_has_no_rejected_call(server, export, native):
    moves = iter([(0, 1), (0, 1), (0, 2), (7, 7), (1, 2)])

    def answer(request):
        if "Do not call a tool yet" in request["messages"][-1]["content"]:
            return "Thought."
        if "tools" in request and not native:
            return Status(400, "no tools")
        call = dict(zip(("from_peg", "to_peg"), next(moves), strict=True))
        return calls(("move_disk", call)) if native else json.dumps({"name": "move_disk", "arguments": call})

    server.script = answer
    assert record([HANOI.with_actors("react:m")])[0].actors[0].outcome == "win"
    *_, last = rows = export("chat")
    written = json.dumps([message for message in last["messages"] if message["role"] == "assistant"])
    assert (len(rows), written.count("from_peg"), "7," in written, "Rejected" in written) == (3, 3, False, False)
    assert sum(message["role"] == "tool" for message in last["messages"]) == 2 * native


def test_a_message_is_learnt_with_its_move_and_later_calls_are_not(server, export):
    hello, move = ("send_message", {"to": "bob", "text": "Hi"}), ("action", {"number": 1})
    server.script = [calls(hello), calls(move), calls(hello, move, ("action", {"number": "x"})), calls(move)]
    record([TABLE.with_actors("react:m?talk=true&think=false")])
    replies = [row["completion"][0]["tool_calls"] for row in export("prompt-completion", actor="alice")]
    names = [[call["function"]["name"] for call in reply] for reply in replies]
    assert names == [["send_message"], ["action"], ["send_message", "action"], ["action"]]
    assert '"x"' not in json.dumps(export("chat", actor="alice"))
    assert [row["reward"] for row in export("chat", actor="alice", metadata=True)] == [0, 1, 1, 1]
    assert [reply["accepted"] for reply in export("rollouts")[0]["replies"]] == [True, True, False, True]


def arguments_in(messages):
    return [call["function"]["arguments"] for message in messages for call in message.get("tool_calls", ())]


def test_arguments_are_objects_in_every_format_and_in_the_history(server, export):
    server.script = [calls(("action", {"number": number})) for number in (1, 3, 1, 2)]
    record(TABLE.with_actors("react:m?think=false").with_config(ticks=2).series(1, rollouts=2))
    one, two, three = ({"number": number} for number in (1, 2, 3))
    split = export("prompt-completion", actor="alice")[1]
    assert (arguments_in(split["prompt"]), arguments_in(split["completion"])) == ([one], [three])
    assert arguments_in(export("chat", actor="alice")[1]["messages"]) == [one, three]
    assert arguments_in(export("rollouts")[0]["messages"]) == [one, one, three]
    (pair,) = export("preference")
    assert [arguments_in(pair[side]) for side in ("prompt", "chosen", "rejected")] == [[one], [three], [two]]


@pytest.mark.parametrize("written", ['{"number": ', "[1]", '"1"'])
def test_a_call_whose_arguments_are_no_object_is_kept_as_text(server, export, written):
    server.script = [calls(("action", written), content="So:"), *[calls(("action", {"number": 1}))] * 2]
    record([TABLE.with_actors("react:m?think=false").with_config(ticks=1)])
    (row,) = export("rollouts")
    assert row["messages"][row["replies"][0]["message"]] == {"role": "assistant", "content": f"So:\naction({written})"}


def test_every_row_has_the_same_columns(server, export):
    server.script = ["<Action> 1", calls(("action", {"number": 1}))]
    record(TABLE.with_actors(actor).with_config(ticks=1) for actor in ("llm:m", "react:m?think=false"))
    plain, with_tools = export("chat", metadata=True, actor="alice")
    assert (list(plain), plain["tools"], len(with_tools["tools"])) == (list(with_tools), None, 1)


def test_a_preference_is_between_better_and_worse_rollouts_of_one_prompt(server, export):
    games = [
        ["<Action> 3", "<Action> 1"],
        ["<Action> 3", "<Action> 2"],
        ["<Action> 1"] * 2,
        ["Good. <Action> 3", "<Action> 0"],
    ]
    server.script = [reply for game in games for reply in game]
    record(TABLE.with_actors("llm:m").with_config(ticks=2).series(1, rollouts=4))
    first, second = export("preference", metadata=True)
    assert (first["prompt"], said(first["chosen"]), said(first["rejected"])) == (
        server.requests[0]["messages"],
        ["<Action> 3"],
        ["<Action> 1"],
    )
    assert (first["chosen_return"], first["rejected_return"], len(first["chosen_trials"])) == (4.5, 2, 2)
    assert (said(second["chosen"]), said(second["rejected"])) == (["<Action> 2"], ["<Action> 1"])


def test_a_forfeit_is_never_preferred_and_other_groups_are_not_compared(server, export):
    server.script = ["No"] * 3 + ["<Action> -2", "<Action> 5"]
    params = TABLE.with_actors("llm:m").with_config(ticks=1)
    results = record([*params.series(1, rollouts=2), *params.series(1, rollouts=1)])
    assert [result.actors[0].total_reward for result in results] == [0, -2, 5]
    (pair,) = export("preference")
    assert (list(pair), said(pair["chosen"]), said(pair["rejected"])) == (
        ["prompt", "chosen", "rejected"],
        ["<Action> -2"],
        ["No"],
    )


def test_rollouts_hold_exact_messages_tokens_and_masks_with_forfeits_and_without_outages(server, tmp_path):
    def tokens(messages):
        return [ord(letter) for message in messages for letter in message["content"]]

    def vllm(request):
        if (text := next(replies)) is None:
            return Status(503)
        ids = tokens([{"content": text}])
        choice = {"token_ids": ids, "logprobs": {"content": [{"logprob": -1.0}] * len(ids)}}
        return completion(text, choice=choice, prompt_token_ids=tokens(request["messages"]))

    server.script, replies = (
        vllm,
        iter(["<Action> 2", "Hm", "<Action> 3", "<Action> -6", "A", "B", "C", "<Action> 5", None]),
    )
    game = [TABLE_FILE, "--actor", "llm:m?history=true&retries=0"]
    trialyard("run", *game, "--rollouts", 3, "--concurrency", 1, "--id", "g", status=1)
    export = "export", tmp_path / "r.jsonl", "--format", "rollouts"
    assert "--forfeit-reward" in trialyard(*export, status=2).stderr
    trialyard(*export, "--forfeit-reward", -9)
    lost, forfeited = map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())
    assert [(row["group"], row["rollout"], row["reward"], row["forfeited"]) for row in (lost, forfeited)] == [
        ("g", 0, -1, False),
        ("g", 1, -9, True),
    ]
    assert [reply["reward"] for reply in forfeited["replies"]] == [0, 0, -9]
    assert lost["messages"][:-1] == server.requests[3]["messages"] and said(forfeited["messages"]) == list("ABC")
    assert [(one["accepted"], one["reward"]) for one in lost["replies"]] == [
        (True, 2),
        (False, 0),
        (True, 3),
        (True, -6),
    ]
    (sequence,) = lost["sequences"]
    assert sequence["prompt_ids"] + sequence["completion_ids"] == tokens(lost["messages"])
    for mask, text in {
        "env_mask": "<Action> 2Hm<Action> 3<Action> -6",
        "accepted_mask": "<Action> 2<Action> 3<Action> -6",
    }.items():
        assert (
            "".join(chr(one) for one, on in zip(sequence["completion_ids"], sequence[mask], strict=True) if on) == text
        )
    assert sequence["logprobs"] == [-on for on in sequence["env_mask"]]


async def test_a_text_environments_export_has_exactly_its_messages(export):
    async with ty.TextEnv("tictactoe", others=["minimax"], properties={"group": "g"}) as env:
        await env.reset(seed=1)
        with pytest.raises(ty.InputError, match="1 logprobs for 2"):
            await env.step("<Action> 2", prompt_token_ids=[1], token_ids=[2, 3], logprobs=[-1])
        shown = []
        for number, reply in enumerate(["<Action> 2", "Hm", "<Action> 3", "<Action> 6"]):
            shown.append(env.messages)
            await env.step(reply, prompt_token_ids=[number], token_ids=[10 + number])
    (row,) = export("rollouts")
    assert [row["messages"][one["prompt_start"] : one["message"]] for one in row["replies"]] == shown
    assert [one["prompt"] for one in export("prompt-completion", actor="bridge")] == [shown[0], *shown[2:]]
    assert [(one["prompt_ids"], one["completion_ids"], one["logprobs"]) for one in row["sequences"]] == [
        ([n], [10 + n], None) for n in range(4)
    ]


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_real_trl_learns_from_the_exports_and_only_from_accepted_replies(need, tmp_path):
    assert min(run_with_trl("trl_scenario.py", need, tmp_path).values()) > 0


@pytest.mark.slow
def test_the_real_trl_loads_large_exports_as_they_are_and_its_templates_render_them(need, tmp_path):
    assert min(run_with_trl("loading_scenario.py", need, tmp_path).values()) > 0


def run_with_trl(scenario, need, tmp_path):
    need(importlib.util.find_spec("trl"), "the extra test-trl")
    env = {**os.environ, "PYTHONPATH": TEST_PATH, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, ROOT / "tests/support" / scenario]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr[-3000:]
    return json.loads(done.stdout.splitlines()[-1])
