"""`ty.Sandbox`: what a command sees, its limits, and its end."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from commands import ROOT
from helpers import play, until
from sandboxes import as_ordinary_user, marked_sleep
from tool_games import call, saying

import trialyard as ty


@pytest.fixture(autouse=True)
def bubblewrap(need, monkeypatch):
    need(shutil.which("bwrap"), "bubblewrap")
    monkeypatch.delenv("TRIALYARD_NO_SANDBOX", raising=False)


@pytest.fixture
async def sandbox():
    async with ty.Sandbox({"data/a.txt": "one", "go.sh": "#!/bin/sh\necho went"}, disk_mib=2) as opened:
        yield opened


async def test_commands_share_a_fresh_folder_and_give_their_output_and_status(sandbox):
    assert await sandbox.run("./go.sh; echo two >> data/a.txt; echo oh > /dev/stderr; exit 3") == ty.CommandResult(
        "went\noh\n", 3
    )
    assert await sandbox.read("data/a.txt") == "onetwo\n"
    await sandbox.write("/task/new/b.py", "import multiprocessing as m, sqlite3\nprint(m.Pool(1).map(abs, [-1]), 'é')")
    assert str(await sandbox.run("python new/b.py")) == "[1] é\n"
    assert str(await sandbox.run(r"cat; printf '\xff'; false")) == "\ufffd\n[exit status 1]"
    assert [(await sandbox.run(command)).status for command in ("a\0b", "#" * 200_000, "# \ud800")] == [126, 126, 0]
    async with ty.Sandbox() as other:
        assert str(await other.run("ls -A")) == "[no output]"


async def test_a_command_sees_neither_the_store_nor_a_key_nor_the_project(store, tmp_path, monkeypatch):
    store.write_text("SECRET")
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    with tempfile.NamedTemporaryFile(dir=ROOT) as in_project:
        async with ty.Sandbox() as sandbox:
            for path in (store, tmp_path, in_project.name, ROOT / "src", Path(pytest.__file__)):
                assert (await sandbox.run(f"test -e {path}")).status == 1, path
            assert "SECRET" not in (await sandbox.run("env; cat /proc/*/environ /proc/*/cmdline")).output
            assert (await sandbox.run("ls /etc")).output.split() == [
                *("alternatives", "group", "hosts", "ld.so.cache", "passwd")
            ]
            assert (await sandbox.run("echo /proc/[0-9]*; ls /proc/$$/fd; :")).output.split() == [
                *("/proc/1", "/proc/2", "0", "1", "2")
            ]
            assert "No module named" in (await sandbox.run("python -c 'import pip'")).output


async def test_a_command_cannot_reach_a_server_on_loopback_but_may_have_its_own(sandbox):
    name = f"\0trialyard-{uuid.uuid4()}"
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_server(name, family=socket.AF_UNIX):
        script = f"""from socket import *
print(socket().connect_ex({server.getsockname()}) > 0, socket(AF_UNIX).connect_ex({name!r}) > 0)
own = create_server(("localhost", 0))
print(socket().connect_ex(own.getsockname()), if_nameindex()[0][1])"""
        await sandbox.write("dial.py", script)
        assert (await sandbox.run("python dial.py")).output == "True True\n0 lo\n"
        socket.create_connection(server.getsockname()).close()  # it was there to be reached


async def test_a_project_among_the_systems_programs_is_hidden(monkeypatch):
    monkeypatch.chdir("/usr/share/doc")
    async with ty.Sandbox() as sandbox:
        assert os.listdir() and str(await sandbox.run("ls -A /usr/share/doc")) == "[no output]"
        assert "Read-only" in (await sandbox.run("touch /usr/share/doc/a")).output


async def test_packages_are_read_only_and_a_missing_folder_is_refused(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/mine.py").write_text("print('imported')")
    async with ty.Sandbox(packages=tmp_path / "site") as sandbox:
        output = (await sandbox.run("python -c 'import mine'; rm $PYTHONPATH/mine.py")).output
    assert output.startswith("imported") and "Read-only" in output
    with pytest.raises(ty.Unavailable, match="there is no folder"):
        await ty.Sandbox(packages=tmp_path / "none").__aenter__()


async def test_a_hang_or_a_flood_is_a_result_and_the_loop_goes_on_meanwhile(sandbox):
    sleep, is_running = marked_sleep()
    hanging = asyncio.create_task(sandbox.run(f"trap '' TERM; setsid {sleep} & wait"))
    await until(is_running)
    hanging.cancel()
    assert str(await sandbox.run("echo so far; sleep 600", timeout=0.3)) == "so far\n[stopped at the time limit]"
    assert not is_running()
    flood = await sandbox.run("yes")
    assert (flood.limit, flood.status, len(flood.output)) == ("output", 137, 4 * 2**20)
    assert await sandbox.run(f"setsid {sleep} & echo left") == ty.CommandResult("left\n", 0)
    assert not is_running()


async def test_the_memory_of_all_processes_counts_together_and_shared_pages_once():
    script = """import os, sys, time
before = b"x" * int(sys.argv[1]) * 2**20
os.fork(), os.fork()
after = b"x" * int(sys.argv[2]) * 2**20
time.sleep(float(sys.argv[3]))"""
    async with ty.Sandbox({"use.py": script}, memory_mib=80) as sandbox:
        assert (await sandbox.run("python use.py 0 30 600")).limit == "memory"
        assert (await sandbox.run("python use.py 30 0 0.2")).status == 0


async def test_memory_cannot_be_put_where_no_limit_counts_it(sandbox):
    assert "not implemented" in (await sandbox.run("python -c 'import os; os.memfd_create(\"a\")'")).output
    for command in ("ipcmk -M 4096", "unshare --user true", "touch /a", "touch /dev/a", "touch /run/a", "touch /usr/a"):
        assert (await sandbox.run(command)).status == 1, command


async def test_processes_are_counted_for_each_sandbox_even_as_root():
    script = """import os, signal
for count in range(40):
    try:
        os.fork() or signal.pause()
    except OSError:
        break
print(count + 1)"""
    sleep, is_running = marked_sleep()
    async with ty.Sandbox({"forks.py": script}, processes=8) as one, ty.Sandbox() as other:
        beside = asyncio.create_task(other.run(f"for _ in $(seq 10); do {sleep} & done; wait"))
        await until(is_running)
        assert (await one.run("exec python forks.py")).output == "8\n"
        beside.cancel()


async def test_a_full_disk_refuses_the_agents_files_but_not_the_games(sandbox):
    assert "No space" in (await sandbox.run("head -c 1M /dev/zero > /tmp/a; head -c 3M /dev/zero > /dev/shm/a")).output
    with pytest.raises(ty.ToolError, match="No space"):
        await sandbox.write("data/a.txt", "new")
    assert await sandbox.read("data/a.txt") == "one"
    assert "No space" in (await sandbox.run("touch $(seq 600)")).output
    await sandbox.add({"tests/deep/check": "x" * 3_000_000})
    assert (await sandbox.run("wc -c < tests/deep/check")).output == "3000000\n"


@pytest.mark.parametrize(
    "mess",
    [
        # The test makes sure that the command is in a namespace of its own.
        "test $$ = 2 && { kill -KILL -1; kill -STOP 1; kill -KILL 1; kill -KILL 0; }",
        "rm -rf /task /tmp/*",
        "chmod 0 data/a.txt data /tmp /task",
        "rm -r data; ln -s /tmp data",
        "rm data/a.txt; mkfifo data/a.txt",
        "rm data/a.txt; mkdir -p data/a.txt/b; chmod 0 data/a.txt",
        "ln data/a.txt /tmp/a.txt",
    ],
)
async def test_the_sandbox_outlasts_an_agents_mess(sandbox, mess):
    await sandbox.run(mess)
    await sandbox.add({"data/a.txt": "new"})
    assert await sandbox.run("cat data/a.txt && touch b /tmp/b && ! grep -s new /tmp/a.txt") == ty.CommandResult(
        "new", 0
    )


async def test_reading_and_writing_follow_no_link_and_open_no_fifo(sandbox, tmp_path):
    (tmp_path / "mine").write_text("mine")
    await sandbox.run(
        f"ln -s {tmp_path}/mine link; ln -s {tmp_path} way; ln -s data in; mkfifo fifo; truncate -s 1T big"
    )
    for path in (
        "link",
        "way/mine",
        "in/a.txt",
        "fifo",
        "big",
        "data",
        "none",
        "../task/go.sh",
        str(tmp_path / "mine"),
    ):
        assert await sandbox.read(path) is None, path
    for path in ("way/mine", "data", "../a", "a\0", "a" * 300):
        with pytest.raises(ty.ToolError):
            await sandbox.write(path, "theirs")
    for path in ("link", "fifo"):
        await sandbox.write(path, b"\xff")
        assert await sandbox.read_bytes(path) == b"\xff"
    assert (tmp_path / "mine").read_text() == "mine"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"files": {"../a": ""}}, "within the sandbox's folder"),
        ({"files": {"/a": ""}}, "within the sandbox's folder"),
        ({"files": {"a": "", "a/b": ""}}, "both a file and the folder"),
        ({"files": {"a": "", "./a": ""}}, "given twice"),
        ({"files": {"a": 1}}, "text or bytes"),
        ({"files": ["a"]}, "a mapping"),
        ({"timeout": 0}, "above 0"),
        ({"disk_mib": 0}, "disk_mib is a whole number"),
    ],
)
def test_wrong_arguments_are_refused(arguments, cause):
    with pytest.raises(ty.InputError, match=cause):
        ty.Sandbox(**arguments)


@pytest.mark.slow
@pytest.mark.parametrize("no_sandbox", ["0", "1"])
async def test_nothing_outlives_a_kill_of_trialyard(spawn, tmp_path, no_sandbox):
    sleep, is_running = marked_sleep()
    code = f"""import asyncio, os, trialyard as ty
async def main():
    async with ty.Sandbox() as sandbox:
        print("at", os.getpid(), (await sandbox.run("touch a; pwd")).output, flush=True)
        await sandbox.run("{sleep} & wait")
asyncio.run(main())"""
    _, pid, folder = spawn(sys.executable, "-c", code, env={"TRIALYARD_NO_SANDBOX": no_sandbox}).wait_for("at ").split()
    await until(is_running)
    (keeper,) = subprocess.check_output(["pgrep", "-P", pid], text=True).split()
    assert Path(folder, "a").exists() == (no_sandbox == "1")
    os.kill(int(pid), 9)
    await until(lambda: not (is_running() or Path(folder, "a").exists() or Path(f"/proc/{keeper}/cwd").exists()))


class Console(ty.ToolGame):
    async def start(self, task):
        self.sandbox = await self.enter(ty.Sandbox())
        return "Go."

    @ty.tool
    async def run(self, command: str) -> str:
        return str(await self.sandbox.run(command))


async def test_a_terminated_trial_ends_its_command(embedded):
    sleep, is_running = marked_sleep()
    handle = await embedded.start(ty.game(Console).with_actors(saying({"calls": [call("run", command=sleep)]})))
    await until(is_running)
    await handle.terminate(hard=True)
    await until(lambda: not is_running())


async def test_slow_commands_cannot_use_up_a_steps_time(embedded):
    class Hurried(Console):
        async def start(self, task):
            self.response_timeout = 0.2  # the class's own, which the orchestrator holds it to, stays long
            return await super().start(task)

    agent = saying({"calls": [call("run", command="sleep 0.15"), call("run", command="echo late")]}, "Done.")
    result, history = await play(embedded, ty.game(Hurried).with_actors(agent))
    assert result.end.reason == "completed"
    assert "it was not called" in history[1].observations["agent"]["results"][1]["output"]


async def test_without_bubblewrap_a_run_is_stopped_before_the_agent_is_asked(embedded, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    result, _ = await play(embedded, ty.game(Console).with_actors(saying("Done.")))
    assert (result.end.permanent, result.actors[0].answers) == (True, 0)
    assert "apt install bubblewrap" in result.end.detail


async def test_with_no_sandbox_commands_still_have_a_folder_a_time_limit_and_no_variables(monkeypatch):
    monkeypatch.setenv("TRIALYARD_NO_SANDBOX", "1")
    monkeypatch.setenv("OPENAI_API_KEY", "SECRET")
    async with ty.Sandbox({"a": "one"}) as sandbox:
        assert (await sandbox.run("cat a; echo $OPENAI_API_KEY")).output == "one\n"
        assert (await sandbox.run("sleep 600", timeout=0.05)).limit == "time"
        folder = Path((await sandbox.run("pwd")).output.strip())
    assert not folder.parent.exists()


@pytest.mark.slow
def test_a_user_who_is_not_root_gets_the_same(need):
    code = """import asyncio, sys, trialyard as ty
async def main():
    async with ty.Sandbox({"a": "one"}, processes=4, memory_mib=40, disk_mib=1) as sandbox:
        for command in sys.argv[1:]:
            print(str(await sandbox.run(command)).splitlines()[-1])
asyncio.run(main())"""
    expected = {
        "cat a; chmod 0 /task": "one",
        "python -c 'import time; a = b\"x\" * 2**26; time.sleep(600)'": "[stopped at the memory limit]",
        "head -c 2M /dev/zero > b; wc -c < b": "1048576",
        "sh -c 'for a in 1 2 3 4 5; do sleep 9 & done' 2>&1 | grep -o 'Cannot fork'": "Cannot fork",
        "unshare --user true || touch /a || echo refused": "refused",
    }
    done = as_ordinary_user(need, code, *expected)
    assert done.stdout.splitlines() == list(expected.values()), done.stderr
