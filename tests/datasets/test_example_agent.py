"""The command-line agent of examples/agent, against a scripted server and against a real model."""

import json
import os
import shlex
import subprocess
import sys

import pytest
from commands import ROOT, TEST_PATH
from harnesses import notes_in, requests_in
from helpers import play
from model_server import calls
from tool_games import TASK, Desk

import trialyard as ty

AGENT = f"harness:{shlex.join([sys.executable, str(ROOT / 'examples/agent/agent.py')])}"


async def test_it_solves_a_task_and_the_record_has_what_the_server_counted(embedded, server):
    server.script = [calls(("status", "{")), calls(("cancel", {"order": "A1", "reason": "late"})), "Done."]
    result, ticks = await play(embedded, ty.game(Desk, task=TASK).with_actors(f"{AGENT} small"))
    assert (result.end.reason, result.scores) == ("completed", {"success": True})
    assert result.actor("agent").usage == {"requests": 3, "input_tokens": 300, "output_tokens": 30}
    recorded = [(len(request["prompt"]), request["tools"]) for request in requests_in(ticks)]
    assert recorded == [(len(request["messages"]), request["tools"]) for request in server.requests]
    assert {request["model"] for request in server.requests} == {"small"} and len(server.requests) == 3
    assert [message["content"][:6] for message in server.requests[2]["messages"][2::2]] == ["Error:", '{"refu']
    assert server.requests[2]["messages"][1]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "cancel(" in "".join(note.get("stderr", "") for _, note in notes_in(ticks))


class Lamp(ty.ToolGame):
    """You control a lamp."""

    def start(self, task):
        self.is_on = False
        call = '<tool_call>\n{"name": "switch_on", "arguments": {}}\n</tool_call>'  # a small model needs this much help
        return f"Switch the lamp on. Reply with just this:\n{call}"

    @ty.tool
    def switch_on(self) -> str:
        """Switch the lamp on."""
        self.is_on = True
        return "The lamp is on. Say so."

    def score(self, answer):
        return self.is_on


@pytest.mark.skipif(
    not (os.environ.get("OPENAI_BASE_URL") and os.environ.get("OPENAI_MODEL")),
    reason="needs a model at OPENAI_BASE_URL, named by OPENAI_MODEL",
)
@pytest.mark.timeout(900)
def test_it_plays_with_a_real_model_and_trl_takes_a_step_on_its_export(export, need, tmp_path):
    """TRL_PYTHON names the interpreter that has TRL, if this one has not."""
    python = os.environ.get("TRL_PYTHON", sys.executable)
    has_trl = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('trl'))"
    need(not subprocess.run([python, "-c", has_trl]).returncode, "the extra test-trl")
    actor = f"{AGENT} {shlex.quote(os.environ['OPENAI_MODEL'])}?max_tokens=48&temperature=0.7"
    params = ty.game(Lamp).with_actors(actor).replace(seed=1, max_steps=3, forfeit_reward=0)
    with ty.embedded() as client:
        results = list(client.run(params.series(1, rollouts=12), concurrency=1))
    assert all(result.end.ok for result in results), [result.end for result in results]
    figures = {"solved": sum(result.scores["success"] for result in results), "trials": len(results)}
    for name in ("requests", "input_tokens", "output_tokens"):
        figures[name] = sum(result.actor("agent").usage[name] for result in results)
    assert figures["solved"] > 0
    replies = [reply for row in export("rollouts") for reply in row["replies"]]
    assert len(replies) == figures["requests"]

    kinds = ["chat", "prompt-completion", *(["preference"] if figures["solved"] < len(results) else [])]
    rows = {kind: ty.export(tmp_path / f"{kind}.jsonl", format=kind) for kind in kinds}
    assert rows["chat"] == rows["prompt-completion"] == sum(reply["accepted"] for reply in replies)
    path = os.pathsep.join([str(ROOT / "src"), TEST_PATH])
    env = {**os.environ, "PYTHONPATH": path, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
    command = [python, ROOT / "tests/support/trl_scenario.py", *kinds]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=550)
    assert done.returncode == 0, done.stderr[-3000:]
    losses = json.loads(done.stdout.splitlines()[-1])
    print(json.dumps({**figures, "rows": rows, "losses": losses}))
    assert list(losses) == kinds and min(losses.values()) > 0
