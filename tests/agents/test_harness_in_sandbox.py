"""`harness:COMMAND` in a game with a sandbox: what it reaches, whose folder it gets, and when it ends."""

import json
import os
import shutil
import socket
import sys
import venv
from pathlib import Path

import pytest
from commands import json_lines, trialyard
from harnesses import requests_in
from helpers import play, until
from model_server import KEY
from sandboxes import marked_sleep

import trialyard as ty
from trialyard.games.shell.environment import Shell

TASK = {
    "id": "add",
    "instruction": "Mend add.py.",
    "files": {"add.py": "def add(a, b):\n    return a - b\n"},
    "tests": {"check.py": "from add import add\nassert add(2, 3) == 5  # HIDDEN"},
    "test_command": "python check.py",
}
MEND = "sed -i s/-/+/ add.py"
CLIENT = """import http.client, json, os, socket, subprocess, sys, urllib.parse
def post(url, **body):
    url = urllib.parse.urlsplit(url)
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    connection = http.client.HTTPConnection(url.netloc)
    headers["Authorization"] = "Bearer " + os.environ["OPENAI_API_KEY"]
    connection.request("POST", url.path, json.dumps(body), headers)
    return json.load(connection.getresponse())
def ask(text):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    return post(url, model="m", messages=[{"role": "user", "content": text}])["choices"][0]["message"]["content"]
def call(name, **arguments):
    params = {"name": name, "arguments": arguments}
    reply = post(os.environ["TRIALYARD_MCP_URL"], jsonrpc="2.0", id=1, method="tools/call", params=params)
    return reply["result"]["content"][0]["text"]
"""


@pytest.fixture(autouse=True)
def project(need, monkeypatch, tmp_path):
    need(shutil.which("bwrap"), "bubblewrap")
    monkeypatch.delenv("TRIALYARD_NO_SANDBOX", raising=False)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.defpath}")
    monkeypatch.chdir(tmp_path)
    Path("tasks.jsonl").write_text(json.dumps(TASK))


def agent(code):
    Path("agent.py").write_text(CLIENT + code)
    return "harness:python agent.py"


def shell(actor, task=TASK, **config):
    return ty.game("shell", task=task, **config).with_actors(actor)


def answer_in(ticks):
    return ticks[-2].actions["agent"]["text"]


@pytest.mark.parametrize(("client", "no_sandbox"), [("remote", "0"), ("inline", "1")], indirect=["client"])
async def test_it_asks_its_model_edits_files_and_calls_tools_in_one_folder(client, server, monkeypatch, no_sandbox):
    monkeypatch.setenv("TRIALYARD_NO_SANDBOX", no_sandbox)
    server.script = [MEND]
    code = """os.system(ask(sys.stdin.read()))
call("write_file", path="note", content="noted")
print(call("bash", command="tail -1 add.py").strip(), open("note").read())"""
    task = TASK | {"test_command": "python check.py && ls"}
    result, ticks = await play(client, shell(agent(code), task))
    assert (result.scores, answer_in(ticks)) == ({"success": True}, "return a + b noted")
    assert result.info["test_output"].split() == ["__pycache__", "add.py", "check.py", "note"]
    assert "left_out" not in result.info
    assert len(requests_in(ticks)) == 1 and server.keys == [KEY]


async def test_it_reaches_no_other_server_and_sees_no_key_no_task_file_and_no_store(embedded, server, store):
    with socket.create_server(("127.0.0.1", 0)) as other:
        code = f"""ports = [{other.getsockname()[1]}, {server.server_port}]
print([socket.socket().connect_ex(("127.0.0.1", port)) > 0 for port in ports])
print([os.path.exists(path) for path in ("tasks.jsonl", {os.path.abspath("tasks.jsonl")!r}, {str(store)!r})])
print(os.listdir({os.getcwd()!r}), sorted(os.listdir("/proc/self/fd")), flush=True)
os.system("cat /proc/*/environ /proc/*/cmdline | tr -c '[:print:]' ' '")"""
        _, ticks = await play(embedded, shell(agent(code)))
        socket.create_connection(other.getsockname()).close()  # it was there to be reached
    *seen, variables = answer_in(ticks).splitlines()
    assert seen == ["[True, True]", "[False, False, False]", "['agent.py'] ['0', '1', '2', '3']"]
    assert "OPENAI_API_KEY=sk-trialyard-" in variables and KEY not in variables and "PYTEST" not in variables


@pytest.mark.slow
async def test_the_games_own_package_is_hidden_among_those_of_the_agent(embedded, tmp_path, monkeypatch):
    venv.create("env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "library.py").write_text("")
    (packages / "installed_game").mkdir()
    source = "from trialyard.games.shell.environment import Shell\nclass Game(Shell): pass"
    (packages / "installed_game/__init__.py").write_text(source)
    monkeypatch.syspath_prepend(packages)
    actor = f"harness:env/bin/python -m library && find {packages} -type f -printf %f"
    _, ticks = await play(embedded, ty.game("installed_game:Game", task=TASK).with_actors(actor))
    assert answer_in(ticks) == "library.py"


async def test_its_own_end_is_its_failure_but_a_missing_program_stops_the_run(embedded):
    hog = "python -S -c 'import time; a = b\"x\" * 2**26; time.sleep(600)'"
    failures = {f"{MEND}; exit 127": "exited with status 127", f"{MEND}; {hog}": "at the sandbox's memory limit"}
    for command, words in failures.items():
        result, ticks = await play(embedded, shell(f"harness:{command}", memory_mib=40))
        assert words in ticks[0].actions["agent"]["failure"]
        assert result.scores == {"success": True}  # as it stands
    result, _ = await play(embedded, shell("harness:no-such-agent"))
    assert (result.end.reason, result.end.permanent) == ("unreachable", True)
    assert "no program 'no-such-agent'" in result.end.detail


@pytest.mark.parametrize("ending", ["finish", "go_on"])
async def test_it_is_dead_before_the_game_is_scored(embedded, ending):
    sleep, is_running = marked_sleep()

    class Watching(ty.ToolGame):
        max_replies = 2

        async def start(self, task):
            self.sandbox = await self.enter(ty.Sandbox())
            return "Go."

        @ty.tool
        async def act(self, how: str) -> str:
            await until(is_running)
            if how == "finish":
                self.finish()
            return "Done."

        async def score(self, answer):
            return not is_running() and not (await self.sandbox.run("ls -A")).output

    code = f"subprocess.Popen({sleep.split()}, start_new_session=True)\nwhile True: call('act', how={ending!r})"
    result, _ = await play(embedded, ty.game(Watching).with_actors(agent(code)))
    assert (result.end.reason, result.scores) == ("completed" if ending == "finish" else "truncated", {"success": True})


async def test_it_ends_with_a_trial_that_is_terminated(embedded):
    sleep, is_running = marked_sleep()
    handle = await embedded.start(shell(f"harness:setsid {sleep} & wait"))
    await until(is_running)
    await handle.terminate(hard=True)
    await until(lambda: not is_running())


async def test_trials_with_one_id_in_one_process_each_get_their_own_folder():
    sleep, is_running = marked_sleep()
    async with ty.embedded(store=":memory:") as first, ty.embedded(store=":memory:") as second:
        tasks = [TASK | {"files": {"whose": name}} for name in ("first", "second")]
        await first.start(shell(f"harness:{sleep}", tasks[0]).replace(id="same"))
        await until(is_running)
        _, ticks = await play(second, shell("harness:cat whose", tasks[1]).replace(id="same"))
        assert answer_in(ticks) == "second" and is_running()


@pytest.mark.slow
async def test_a_program_gets_an_empty_sandbox_where_the_games_is_not_its_own(embedded):
    class Late(ty.ToolGame):
        uses_sandbox = True

        def start(self, task):
            return "Go."

    class WithUser(Shell):
        def user_brief(self, task):
            return "Say what you see."

    looking = "harness:echo $(pwd) $(ls)"
    _, ticks = await play(embedded, ty.game(Late).with_actors(looking))
    assert answer_in(ticks) == "/task"
    asking = agent("print(call('message_user', text='And you?'))")
    _, ticks = await play(embedded, ty.game(WithUser, task=TASK).with_actors(asking, looking))
    assert ticks[1].actions["user"]["text"] == "/task"


async def test_a_game_in_another_process_refuses_a_program_and_never_has_it_run_outside(spawn, embedded, tmp_path):
    address = spawn("trialyard", "serve", "shell", "--port", 0).wait_for("Serving").split()[-1]
    result, _ = await play(embedded, shell(f"harness:touch {tmp_path}/outside").with_environment(address))
    assert (result.end.reason, result.end.permanent) == ("unreachable", True)
    assert "in one process" in result.end.detail and not (tmp_path / "outside").exists()


@pytest.mark.slow
def test_workers_evaluate_an_agent_that_imports_its_providers_client(server, tmp_path):
    server.script = lambda _: MEND
    Path("tasks.jsonl").write_text("\n".join(json.dumps(TASK | {"id": number}) for number in range(4)))
    code = """import openai
reply = openai.OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": sys.stdin.read()}])
os.system(reply.choices[0].message.content)"""
    arguments = ["--tasks", "tasks.jsonl", "--actor", agent(code), "--workers", 2, "--json"]
    (report,) = json_lines(trialyard("eval", "shell", *arguments, cwd=tmp_path, new_process=True))
    assert (report["agents"][0]["wins"], len(server.requests)) == (4, 4)
