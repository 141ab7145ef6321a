"""`ty.SandboxedProgram`: what it sees of the user's files and programs, what it shares, its limits, and its end."""

import asyncio
import contextlib
import os
import shutil
import sqlite3
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers import until
from sandboxes import as_ordinary_user, marked_sleep

import trialyard as ty

BOTH_WAYS = pytest.mark.parametrize("no_sandbox", ["0", "1"])


@pytest.fixture(autouse=True)
def project(need, monkeypatch, tmp_path):
    need(shutil.which("bwrap"), "bubblewrap")
    monkeypatch.delenv("TRIALYARD_NO_SANDBOX", raising=False)
    monkeypatch.setenv("PATH", os.defpath)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write(tmp_path / "home/project/tasks.jsonl", "HIDDEN")
    monkeypatch.chdir(tmp_path / "home/project")
    return Path.cwd()


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755 if text.startswith("#!") else 0o644)


@contextlib.asynccontextmanager
async def running(sandbox, command, **options):
    """Starts a program, and gives the task that has its result and all that it wrote."""

    async def run(program):
        reading, writing = os.pipe()
        with open(os.devnull) as nothing, open(reading) as output:
            with open(writing):
                result = await program.run([nothing.fileno(), writing, writing], {"GIVEN": "given"})
            return ty.CommandResult(output.read(), result.status, result.limit)

    async with ty.SandboxedProgram(command, inside=sandbox, **options) as program:
        task = asyncio.create_task(run(program))
        try:
            yield task
        finally:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)


async def said(command, *, files=(), task_files=None, **limits):
    async with ty.Sandbox(task_files, **limits) as sandbox, running(sandbox, command, files=files) as task:
        return str(await task)


@BOTH_WAYS
async def test_it_shares_the_folders_and_finds_its_files_by_their_names_and_leaves_none(monkeypatch, no_sandbox):
    monkeypatch.setenv("TRIALYARD_NO_SANDBOX", no_sandbox)
    monkeypatch.setenv("MINE", "SECRET")
    script = 'cat a "$@" "${CONFIG}" notes/n - > b; echo $GIVEN$MINE > $HOME/c; echo own > /dev/stderr; exit 3'
    for name, text in {"src/go/run.sh": script, "../up": "2", "../rc": "3", "x y": "4", "conf": "5"}.items():
        write(name, text)
    for name, text in {"notes/n": "6", "in": "7", "out": "mine"}.items():
        write(name, text)
    command = "CONFIG=conf sh ./src/go/run.sh ../up ~/rc 'x y' < in > out"
    async with ty.Sandbox({"a": "1", "src/own": ""}) as sandbox:
        async with running(sandbox, command, files=["notes"]) as task:
            assert await task == ty.CommandResult("own\n", 3)
        after = await sandbox.run("cat b $HOME/c; find . -mindepth 1 | sort")
    assert after.output.split() == ["1234567given", "./a", "./b", "./out", "./src", "./src/own"]
    assert Path("out").read_text() == "mine"


async def test_it_can_neither_change_its_files_nor_see_what_lies_beside_them(project):
    write("agent.sh", f"echo more >> agent.sh; touch own/new; ls -A {project} {project}/..; grep -rs '' own/")
    os.chmod("agent.sh", 0o666)
    write("own/prompt.txt", "Hello")
    write("own/.env", "KEY=SECRET")
    with contextlib.closing(sqlite3.connect("own/index.db")) as index:
        index.execute("CREATE TABLE words (word)")
    async with ty.embedded(store="own/runs/mine.db"):
        output = await said("sh agent.sh .; wc -c own/index.db; cat own/runs/* | wc -c", files=["own"])
        with pytest.raises(ty.Unavailable, match="is a store"):
            await said("cat own/runs/mine.db")
    assert output.count("Read-only") == 2
    assert "own/prompt.txt:Hello" in output and "8192 own/index.db" in output and output.endswith("\n0\n")
    assert "tasks.jsonl" not in output and "SECRET" not in output


@pytest.mark.parametrize(
    ("command", "files", "cause"),
    [
        ("A=1 no-such-agent", [], "no program 'no-such-agent'"),
        ("./none", [], "no program './none'"),
        ("./stale", [], "no program 'no-such-node'"),
        ("sh main.sh", [], "'main.sh' cannot lead to your own: if you mean that, write /.*/project/main.sh"),
        ("sh ../bin/a.sh", [], "'../bin/a.sh' cannot lead to your own"),
        ("true", ["none"], "no file or folder 'none'"),
        ("true", ["."], "could read the tasks"),
        ("true", ["~/"], "could read the tasks"),
        ("true", ["/dev/shm"], "the sandbox has its own there"),
        ("echo 'a", [], "cannot be read"),
    ],
)
async def test_what_cannot_run_is_refused_for_good_before_it_starts(command, files, cause):
    write("stale", "#!/usr/bin/env no-such-node")
    write("main.sh", "")
    write("../bin/a.sh", "")
    with pytest.raises(ty.Unavailable, match=cause) as refusal:
        await said(command, files=files, task_files={"main.sh": "the task's"})
    assert refusal.value.permanent


async def test_a_file_that_only_root_may_read_is_refused_and_is_not_the_agents_failure():
    if os.geteuid():
        pytest.skip("the program runs as this user")
    write("agent.sh", "")
    os.chmod("agent.sh", 0o600)
    with pytest.raises(ty.Unavailable, match=r"agent\.sh cannot be read"):
        await said("sh agent.sh")


def make_venv(folder):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    write(packages / "library.py", "NAME = 'library'")
    write(folder / "bin/tool", f"#!{folder}/bin/python\nimport library; print(library.NAME)")
    return packages


async def test_a_virtual_environment_is_shown_without_the_project_that_it_is(project, monkeypatch):
    make_venv(project)
    write("bin/activate", "export KEY=SECRET")
    write("helper.py", "")
    write("agent.py", "import helper, library, sqlite3; print(library.NAME)")
    assert await said("bin/python agent.py", files=["helper.py"]) == "library\n"
    assert await said("sh -c 'python -m library && tool'", files=[project]) == "library\n"
    monkeypatch.setenv("PATH", f"{project}/bin:{os.defpath}")
    command = f"timeout 60 python agent.py; grep -rls 'SECRE[T]\\|HIDDE[N]' {project}; true"
    assert await said(command, files=["helper.py"]) == "library\n"


@pytest.mark.slow
async def test_a_tool_in_an_environment_of_its_own_runs_from_a_link_or_a_shim(monkeypatch):
    home = Path.home()
    make_venv(home / "pipx/tool")
    write(home / ".local/bin/other", "")
    write(home / ".local/share/keys", "")
    (home / ".local/bin/tool").symlink_to("../../pipx/tool/bin/tool")
    write(home / ".someenv/shims/python", "#!/bin/sh\nexec someenv exec python")
    write(home / ".someenv/bin/someenv", f"#!/bin/sh\necho {home}/pipx/tool/bin/$2")
    monkeypatch.setenv("PATH", f"{home}/.local/bin:{home}/.someenv/shims:{os.defpath}")
    assert await said(f"tool; ls -A {home}/.local {home}/.local/bin | grep -v :") == "library\nbin\n\ntool\n"
    assert await said("python -m library") == "[no output]"


@pytest.mark.slow
async def test_a_program_for_node_finds_its_packages(need, monkeypatch):
    need(shutil.which("node"), "Node.js")
    prefix = Path.home() / ".npm-global"
    write(prefix / "lib/node_modules/cli/run.js", "#!/usr/bin/env node\nconsole.log(require('words'))")
    write(prefix / "lib/node_modules/words/index.js", "module.exports = 'global'")
    (prefix / "bin").mkdir()
    (prefix / "bin/cli").symlink_to("../lib/node_modules/cli/run.js")
    write("agent/main.js", "import words from 'words'; console.log(words)")
    write("package.json", '{"type": "module"}')
    write("node_modules/words/index.js", "module.exports = 'local'")
    monkeypatch.setenv("PATH", f"{prefix}/bin:{os.defpath}")
    assert await said("cli; node agent/main.js") == "global\nlocal\n"


async def test_it_has_the_sandboxs_limits_but_for_time():
    assert await said("sleep 0.2; echo done", timeout=0.01) == "done\n"
    assert "Cannot fork" in await said("for a in 1 2 3 4 5; do sleep 9 & done", processes=4)
    hog = "python -c 'import time; a = b\"x\" * 2**26; time.sleep(600)'"
    assert await said(hog, memory_mib=40) == "[stopped at the memory limit]"
    async with ty.Sandbox(disk_mib=1) as sandbox:
        await sandbox.run("head -c 768K /dev/zero > /tmp/a")
        async with running(sandbox, "head -c 1M /dev/zero > b; wc -c < b") as task:
            assert (await task).output.endswith("No space left on device\n262144\n")


@BOTH_WAYS
@pytest.mark.parametrize("how", ["by itself", "cancelled", "with its sandbox"])
async def test_no_process_is_left_however_it_ends(monkeypatch, no_sandbox, how):
    monkeypatch.setenv("TRIALYARD_NO_SANDBOX", no_sandbox)
    sleep, is_running = marked_sleep()
    command = f"(setsid {sleep} &); until test -e stop; do sleep 0.01; done"
    async with ty.Sandbox() as sandbox, running(sandbox, command) as task:
        await until(is_running)
        if how == "by itself":
            await sandbox.write("stop", "")
            assert not (await task).status
        elif how == "cancelled":
            task.cancel()
            await asyncio.wait([task])
        else:
            await sandbox.__aexit__()
        assert not is_running()
        if how == "with its sandbox":
            with pytest.raises(ty.Unavailable, match="was closed"):
                await task


CHURN = """import os, shutil
os.mkdir("/tmp/elsewhere")
open("/tmp/elsewhere/f", "w").write("OUTSIDE")
open("ready", "w").close()
changes = [
    lambda: os.symlink("/tmp/elsewhere", "d"), lambda: os.unlink("d"), lambda: os.mkdir("d"),
    lambda: os.symlink("/tmp/elsewhere/f", "d/f"), lambda: os.rename("d/f", "d/g"), lambda: os.mkfifo("d/f"),
    lambda: os.rename("d/f", "d/g"), lambda: os.mkdir("d/f"), lambda: os.chmod("d", 0), lambda: os.chmod("d", 0o700),
    lambda: shutil.rmtree("d"),
]
while True:
    for change in changes:
        try:
            change()
        except OSError:
            pass
"""


async def test_the_games_own_reading_and_writing_stay_in_the_folder_while_a_program_changes_it():
    async with ty.Sandbox({"churn.py": CHURN}) as sandbox, running(sandbox, "python churn.py") as task:

        async def is_ready():
            return await sandbox.read("ready") is not None

        await until(is_ready)
        for _ in range(1000):
            assert await sandbox.read("d/f") in (None, "new")
            with contextlib.suppress(ty.ToolError):
                await sandbox.write("d/f", "new")
        assert not task.done()
        for _ in range(1000):
            await sandbox.add({"d/f": "new"})
        assert (await sandbox.run("cat /tmp/elsewhere/*")).output == "OUTSIDE"


async def test_a_program_that_takes_the_room_of_the_games_files_is_stopped_and_they_are_added():
    fill = "import os\nfile = os.open('full', os.O_WRONLY | os.O_CREAT)\nwhile True:\n"
    fill += "    try: os.write(file, bytes(2**16))\n    except OSError: pass"
    async with ty.Sandbox({"fill.py": fill}, disk_mib=1) as sandbox, running(sandbox, "python fill.py") as task:

        async def is_stopped():
            await sandbox.add({f"{number}": bytes(2**16) for number in range(50)})
            assert await sandbox.read_bytes("49") == bytes(2**16)
            return task.done()

        await until(is_stopped)
        assert await task == ty.CommandResult("", 137, "disk")


@pytest.mark.slow
@BOTH_WAYS
async def test_nothing_outlives_a_kill_of_trialyard(spawn, project, no_sandbox):
    sleep, is_running = marked_sleep()
    code = f"""import asyncio, os, trialyard as ty
async def main():
    command = "(setsid {sleep} &); while :; do : > $((n += 1)); done 2> /dev/null"
    async with ty.Sandbox() as sandbox, ty.SandboxedProgram(command, inside=sandbox) as program:
        print("at", os.getpid(), (await sandbox.run("touch a; pwd")).output, flush=True)
        await program.run([0, 1, 2])
asyncio.run(main())"""
    process = spawn(sys.executable, "-c", code, cwd=project, env={"TRIALYARD_NO_SANDBOX": no_sandbox})
    _, pid, folder = process.wait_for("at ").split()
    await until(is_running)
    os.kill(int(pid), 9)
    await until(lambda: not (is_running() or (no_sandbox == "1" and Path(folder).parent.exists())))


@pytest.mark.slow
def test_a_user_who_is_not_root_gets_the_same(need):
    agent = """import os, socket
print(open("a").read(), os.path.exists(os.path.realpath(__file__) + ".beside"), flush=True)
socket.create_connection(("127.0.0.1", 5000)).send(b"hello")
open("b", "wb", buffering=0).write(bytes(2**21))"""
    code = """import asyncio, trialyard as ty
async def main():
    async with ty.Sandbox({"a": "one"}, disk_mib=1) as sandbox:
        async with ty.SandboxedProgram("python3 agent.py", inside=sandbox) as program:
            listening = await program.listen(5000)
            print((await program.run([0, 1, 2])).status, listening.accept()[0].recv(9).decode())
        print(await sandbox.run("ls; wc -c < b"))
asyncio.run(main())"""
    done = as_ordinary_user(need, code, files={"agent.py": agent, "agent.py.beside": ""})
    assert done.stdout.split() == ["one", "False", "0", "hello", "a", "b", "1048576"], done.stderr
