"""The application and the commands, as real processes."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from commands import ROOT, json_lines, trialyard
from helpers import RPS_HERE, TABLE_FILE


@pytest.fixture
def services(spawn, ports):
    modules = {"orchestrator": "orchestrator", "environment": "environment_service", "agent": "agent_service"}
    process = spawn(
        "trialyard", "supervise", *(f"{name}={module}.main:{ports[name.upper()]}" for name, module in modules.items())
    )
    process.wait_for("Services ready")
    return process


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_the_client_plays_a_trial_that_can_be_read_after_everything_has_stopped(services, spawn, ports):
    status, output = spawn(sys.executable, "-m", "client.main").finish()
    found = re.match(
        r"Client starting\.\.\.\nTrial '([-\w]{36})' started\nTrial '\1' terminated\nScore after (\d+) rounds", output
    )
    assert status == 0 and found, output
    services.popen.send_signal(signal.SIGINT)
    status, logs = services.finish()
    assert status == 0
    assert re.search(rf"orchestrator \| Trial '{found[1]}' ended after {found[2]} ticks: terminated", logs)
    assert len(logs.splitlines()) < 30
    assert not any(map(listening, ports.values()))

    (shown,) = json_lines(trialyard("trials", "show", found[1][:8], "--json"))
    assert len(shown["history"]) == shown["ticks"] + 1 == int(found[2]) + 1
    first, second = shown["history"][:2]
    assert second["observations"]["player_2"]["them"]["last_move"] == first["actions"]["player_1"]["move"]
    assert 'player_1 plays {"move": "' in trialyard("trials", "show", found[1]).stdout


def test_a_service_that_dies_is_named_and_the_others_stop(services, ports, need):
    need(sys.platform == "linux", "Linux's /proc")
    pid = services.popen.pid
    children = [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    (victim,) = (child for child in children if "environment_service" in Path(f"/proc/{child}/cmdline").read_text())
    os.kill(int(victim), signal.SIGKILL)
    status, logs = services.finish()
    assert (status, "the environment service was killed by SIGKILL" in logs) == (1, True)
    assert not any(map(listening, ports.values()))


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as held:
        port = held.getsockname()[1]
        for command in (["orchestrator", "--port", port], ["supervise", f"agents=agent_service.main:{port}"]):
            assert f"port {port} on 127.0.0.1 is already in use" in trialyard(*command, status=2).stderr


def test_one_seed_gives_the_same_trials_anywhere_at_any_concurrency(services, ports):
    def trials(*arguments, seed=11, count=64):
        results = json_lines(trialyard("run", "trial.yaml", *arguments, "--seed", seed, "--trials", count, "--json"))
        return [(r["seed"], r["ticks"], r["info"], [actor["outcome"] for actor in r["actors"]]) for r in results]

    remote = ["--orchestrator", f"127.0.0.1:{ports['ORCHESTRATOR']}"]
    runs = [trials(*where, "--concurrency", concurrency) for where in (RPS_HERE, remote) for concurrency in (1, 64)]
    assert runs[0] == runs[1] == runs[2] == runs[3]
    assert runs[0][0][0] == 11
    assert len({ticks for _, ticks, _, _ in runs[0]}) > 3
    assert trials(*remote, seed=runs[0][40][0], count=1) == [runs[0][40]]


def test_an_agent_from_another_folder_plays_with_no_change_to_the_services(services, spawn, ports, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import trialyard as ty\n"
        "class Rock(ty.Actor):\n"
        "    def act(self, turn):\n"
        "        return turn.seat.spec.message('rps.PlayerAction')(move='ROCK')\n"
        "ty.serve(actors={'rock': Rock}, port=0)\n"
    )
    address = spawn(sys.executable, "mine.py", cwd=tmp_path).wait_for("Serving").split()[-1]
    where = ["--orchestrator", f"127.0.0.1:{ports['ORCHESTRATOR']}", "--json"]
    (result,) = json_lines(trialyard("run", "trial.yaml", "--actor", f"{address}/rock", *where))
    (shown,) = json_lines(trialyard("trials", "show", result["id"], *where))
    assert {tick["actions"]["player_1"]["move"] for tick in shown["history"][:-1]} == {"ROCK"}


def test_a_run_is_watched_and_terminated_from_other_terminals(services, spawn, ports):
    where = ["--orchestrator", f"127.0.0.1:{ports['ORCHESTRATOR']}"]
    watcher = spawn("trialyard", "trials", "watch", *where)
    run = spawn("trialyard", "run", "trial.yaml", "--config", "target_score=0", "--id", "long", *where)
    watcher.wait_for("long")
    assert "terminated" in trialyard("trials", "terminate", "long", *where).stdout
    watcher.wait_for("terminated")
    assert run.finish()[0] == 0
    trialyard("trials", "feedback", "long", "player_1", "-1", *where)
    assert json_lines(trialyard("trials", "list", "--json"))[0]["actors"][0]["feedback"] == -1


@pytest.mark.slow
def test_deadlines_and_ctrl_c_work_while_users_code_spins(spawn, tmp_path):
    (tmp_path / "spin.py").write_text(
        "import trialyard as ty\n"
        "class Spin(ty.Actor):\n"
        "    def act(self, turn):\n"
        "        print('spinning \\x1b[2J')\n"
        "        while True: pass\n"
    )
    done = trialyard("run", TABLE_FILE, "--actor", "spin:Spin?response_timeout=2", "--json", cwd=tmp_path, status=1)
    assert json_lines(done)[0]["end"] == {
        "reason": "actor_timeout",
        "actor": "alice",
        "detail": "no action within 2 s",
    }
    run = spawn("trialyard", "run", TABLE_FILE, "--actor", "spin:Spin", cwd=tmp_path)
    run.wait_for("spinning")
    run.popen.send_signal(signal.SIGINT)
    assert run.finish()[0] == 130
    assert json_lines(trialyard("trials", "list", "--json"))[0]["end"]["reason"] == "terminated"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "missing.yaml"], "missing.yaml: cannot be read"),
        (["run", TABLE_FILE, "--actor", "randon"], "did you mean 'random'"),
        (["run", TABLE_FILE, "--actor", "helpers:Onee"], "did you mean 'One'"),
        (["run", TABLE_FILE, "--actor", "helpers:Table"], "must be a subclass of ty.Actor"),
        (["run", TABLE_FILE, "--actor", "random?depth=2"], "no option 'depth'"),
        (["run", TABLE_FILE, "--actor", "grpc://nowhere"], "HOST:PORT"),
        (["run", TABLE_FILE, "--config", "tick=3"], "did you mean 'ticks'"),
        (["run", TABLE_FILE, *["--actor", "random"] * 3], "the seats are: alice, bob"),
        (["run", TABLE_FILE, "--store", TABLE_FILE], "not a database"),
        (["trials", "list"], "there is no store"),
        (["init", ROOT], "not empty"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, cause):
    done = trialyard(*arguments, status=2)
    assert (cause in done.stderr, done.stderr.count("\n"), done.stdout) == (True, 1, ""), done.stderr


@pytest.mark.timeout(600)
@pytest.mark.slow
def test_an_application_made_from_a_wheel_runs_by_itself(tmp_path, ports):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / "dist"], cwd=ROOT, check=True
    )
    (wheel,) = (tmp_path / "dist").iterdir()
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", tmp_path / "site", wheel], check=True
    )
    wheel.unlink()
    # Only a new interpreter imports the wheel's copy.
    init = [sys.executable, "-m", "trialyard", "init", "my app"]
    subprocess.run(init, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path / "site")}, check=True)
    assert (tmp_path / "my app/requirements.txt").read_text().startswith("./vendor/")
    env = {**os.environ, "PIP_COMPILE": "false"}  # most of what pip would compile is never imported
    done = subprocess.run([tmp_path / "my app/run.sh", "demo"], cwd="/", env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"(?ms)^Services ready$.*^Trial '[-\w]+' terminated$", done.stdout)


def test_a_minimal_project_is_three_files_that_run(tmp_path):
    trialyard("init", project := tmp_path / "small", "--minimal")
    assert sorted(file.name for file in project.iterdir()) == ["game.proto", "game.py", "trial.yaml"]
    results = json_lines(trialyard("run", ".", "--trials", 50, "--seed", 0, "--json", cwd=project))
    assert {result["end"]["reason"] for result in results} == {"completed"}
    assert max(result["ticks"] for result in results) == 7
    assert "not empty" in trialyard("init", project, "--minimal", status=2).stderr
