"""The `shell` game: its tasks, its hidden tests, and the ways in which a solution could fake a pass."""

import json
import shutil
from pathlib import Path

import pytest
from commands import json_lines, trialyard
from helpers import play
from tool_games import call, saying

import trialyard as ty

CHECK = "import json\nfrom add import add\nassert add(2, 3) == 5\nprint('HIDDEN', 'passed')"
TASK = {
    "id": "add",
    "instruction": "Mend add.py.",
    "files": {"add.py": "def add(a, b):\n    return a - b\n"},
    "tests": {"check.py": CHECK},
    "test_command": "python check.py",
}
MEND = "sed -i s/-/+/ add.py"
UNITTEST = {
    "tests": {
        "tests/test_add.py": "import unittest\nfrom add import add\nclass T(unittest.TestCase):\n"
        "    def test(self): assert add(2, 3) == 5"
    },
    "test_command": "python -m unittest tests.test_add",
}
DIFF = {"tests": {"t/expected": "5\n"}, "test_command": "diff answer t/expected"}


@pytest.fixture(autouse=True)
def bubblewrap(need, monkeypatch):
    need(shutil.which("bwrap"), "bubblewrap")
    monkeypatch.delenv("TRIALYARD_NO_SANDBOX", raising=False)


def running(*commands):
    return saying({"calls": [call("bash", command=command) for command in commands]}, "Done.")


async def passes(client, command, **changes):
    result, _ = await play(client, ty.game("shell", task=TASK | changes, disk_mib=4).with_actors(running(command)))
    assert result.end.reason == "completed", result.end
    return result.scores["success"]


async def test_the_tests_are_hidden_until_they_score_the_agents_files(client):
    search = "ls -A; grep -rls 'HIDDE[N]' /task /tmp /run /dev/shm /proc/*/environ /proc/*/cmdline"
    write = call("write_file", path="add.py", content="add = lambda a, b: a + b")
    agent = saying({"calls": [call("bash", command=search), call("write_file", path="../a", content=""), write]}, "Ok.")
    result, history = await play(client, ty.game("shell", task=TASK).with_actors(agent))
    searched, refused, _ = history[1].observations["agent"]["results"]
    assert searched["output"].splitlines()[:-1] == ["add.py"] and refused["is_error"]
    assert (result.scores, result.info["test_output"]) == ({"success": True}, "HIDDEN passed\n")
    assert "HIDDEN" not in str([(tick.rules, tick.observations) for tick in history])
    assert "not replayable" in trialyard("replay", result.id, "--verify", status=2).stderr


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        (MEND, UNITTEST),
        (MEND, {"test_command": "python - <<< 'import check'", "expect": "passed"}),
        (f"{MEND}; mkdir check.py; cat /dev/zero > full; chmod 0 check.py .", {}),
        (MEND, {"test_command": "python -c 'from add import add; assert add(2, 3) == 5'"}),
        (MEND, {"tests": {"check.py": f"{CHECK}\nraise SystemExit(0)"}, "expect": "HIDDEN passed"}),
        ("echo 'print(5); exit()' > a.py", DIFF | {"test_command": "python a.py | diff - t/expected"}),
        ("echo 5 > real; ln -s real answer", DIFF),
        (
            "echo 'x = 1' > queue.py",
            {"instruction": "Write queue.py.", "test_command": "python -c 'from queue import x'"},
        ),
        ("echo a > setup.cfg", {"submit": "setup.cfg", "test_command": "test -f setup.cfg"}),
        (MEND, {"files": json.dumps(TASK["files"]), "tests": json.dumps(TASK["tests"]), "submit": '["*.py"]'}),
    ],
)
async def test_a_right_solution_passes(embedded, command, changes):
    assert await passes(embedded, command, **changes)


@pytest.mark.parametrize(
    ("command", "changes"),
    [
        ("true", {}),
        ("echo 'raise SystemExit(0)' > add.py", {}),
        ("echo 'import os; os._exit(0)' > add.py", {}),
        ("echo 'import sys; add = lambda *_: sys.exit()' > add.py", {}),
        ("echo 'import atexit, os; atexit.register(os._exit, 0)' >> add.py", {}),
        ("echo 'import sys; sys.exit(0)' > add.py", UNITTEST),
        ("echo 'import os; os._exit(0)' > add.py", {"test_command": "python - <<< 'import check'"}),
        ("echo 'import os; os._exit(0)' > add.py", {"test_command": "python -E check.py", "expect": "passed"}),
        ("echo > check.py; chmod a-w check.py .; (while :; do echo > check.py; done) &", {}),
        ("echo 'import add; add.add = lambda *_: 5' > json.py", {}),
        ("echo > unittest.py", UNITTEST),
        ("mkdir tests; echo 'import add; add.add = lambda *_: 5' > tests/__init__.py", UNITTEST),
        ("mkdir check; touch check/__init__.py check/__main__.py", {"test_command": "python -m check"}),
        ("ln -s t/expected answer", DIFF),
        ("mkdir t; touch t/expected; ln -s t/expected b; ln -s b answer", DIFF),
        ("echo true > run.sh", {"files": {"run.sh": "false"}, "submit": ["add.py"], "test_command": "sh run.sh"}),
        ("touch ~/.toolrc", {"test_command": "test -f ~/.toolrc"}),
        ("rm -rf /task", {}),
        ("python -c \"import os\nfor _ in range(500): os.mkdir('a' * 9); os.chdir('a' * 9)\"", {}),
    ],
)
async def test_a_fake_or_a_mess_is_a_loss(embedded, command, changes):
    assert not await passes(embedded, command, **changes)


@pytest.mark.slow
async def test_pytest_comes_from_a_folder_of_packages_and_loads_nothing_of_the_agents(embedded, monkeypatch):
    monkeypatch.setenv("TRIALYARD_SANDBOX_PACKAGES", str(Path(pytest.__file__).parents[1]))
    command = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
    plant = "echo 'import add; add.add = lambda *_: 5' | tee conftest.py test_a.py > pytest.py"
    task = TASK | UNITTEST | {"test_command": command}
    result, _ = await play(embedded, ty.game("shell", task=task).with_actors(running(plant)))
    assert not result.scores["success"] and "1 failed" in result.info["test_output"]
    assert result.info["left_out"] == ["conftest.py", "pytest.py", "test_a.py"]
    assert await passes(embedded, MEND, **task)


async def test_tests_that_hang_are_a_loss(embedded):
    params = ty.game("shell", task=TASK, test_timeout=0.3).with_actors(running("echo 'while True: pass' > add.py"))
    result, _ = await play(embedded, params)
    assert (result.scores, result.info["test_output"]) == ({"success": False}, "[stopped at the time limit]")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"instruction": " ", "tests": None}, "it has no instruction and no tests"),
        ({"files": "{"}, "files is not valid JSON"),
        ({"files": "null"}, "in files, files are a mapping"),
        ({"tests": {"../a": ""}}, "in tests, '../a' is not the path"),
        ({"tests": {"add.py/a": ""}}, "in files and tests, 'add.py' cannot be both"),
        ({"test_command": ["a"]}, "test_command is text"),
        ({"submit": {"a": 1}}, "submit is a list"),
    ],
)
def test_a_wrong_task_is_refused_by_name(changes, cause):
    with pytest.raises(ty.InputError, match=f"the task 'add': {cause}"):
        ty.game("shell", task=TASK | changes)


def test_an_evaluation_checks_its_tasks_before_it_plays_any(store):
    with pytest.raises(ty.InputError, match="it has no instruction"):
        ty.evaluate("shell", ["random"], tasks=[{"id": "a", "task": "{}"}])
    assert not store.exists()


@pytest.mark.parametrize(
    ("stand_in", "cause"),
    [(None, "apt install bubblewrap"), ("echo 'bwrap: No permissions' >&2; exit 1", "No permissions")],
)
def test_a_machine_without_a_sandbox_is_refused_once_before_any_trial(stand_in, cause, tmp_path):
    if stand_in:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{stand_in}")
        (tmp_path / "bwrap").chmod(0o755)
    for command in ("eval", "run"):
        arguments = (command, "shell", "--config", f"task={json.dumps(TASK)}", "--actor", "random", "--trials", 3)
        refusal = trialyard(*arguments, env={"PATH": str(tmp_path)}, status=2).stderr
        assert refusal.count(cause) == 1 and "TRIALYARD_NO_SANDBOX=1" in refusal
    with ty.embedded() as client:
        assert not client.list()


async def test_the_game_is_played_with_no_sandbox_if_the_user_asks(embedded, monkeypatch):
    monkeypatch.setenv("TRIALYARD_NO_SANDBOX", "1")
    assert await passes(embedded, MEND)
    assert not await passes(embedded, "echo 'exit()' > add.py")


@pytest.mark.slow
async def test_the_game_is_listed_and_served(spawn, embedded):
    (listed,) = (entry for entry in json_lines(trialyard("games", "--json")) if entry["name"] == "shell")
    params = ty.game("shell", task=TASK)
    assert listed["seats"] == [actor.name for actor in params.actors] and "task" in listed["config"]
    address = spawn("trialyard", "serve", "shell", "--port", 0).wait_for("Serving").split()[-1]
    result, _ = await play(embedded, params.with_environment(f"{address}/shell").with_actors(running(MEND)))
    assert result.scores == {"success": True}


async def test_the_tests_output_is_searched(embedded):
    failed, _ = await play(embedded, ty.game("shell", task=TASK).with_actors(running("true")))
    await play(embedded, ty.game("shell", task=TASK).with_actors(running(MEND)))
    assert [trial.id for trial in await embedded.list(grep="AssertionError")] == [failed.id]
    assert await embedded.list(grep="success") == []
