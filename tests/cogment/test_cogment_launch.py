"""What stands in for the `cogment` program, as far as it needs no SDK."""

import json
import os
import shutil
import signal
import subprocess
import sys
from datetime import datetime

import pytest
from cogment_sdk import APP, SPEC_FILE
from commands import is_running, trialyard
from helpers import until

import trialyard as ty
from trialyard.cogment.services.launch_file import load_scripts


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("commands:", "datalog: {type: grpc, url: '${UNSET_URL}'}\ncommands:"),
        ("trial:", "trial:\n  pre_hooks: ['grpc://${UNSET_HOOK}']"),
        ("generate: ", "build: docker build ${@} ${UNSET%x}\n  generate: "),
        ("import:", "import:\n  python: [delta]\n  javascript: [delta.js]\n  proto_alias: [pb]"),
        ("observation:", "observation:\n      delta: auction.Lot\n      delta_apply_fn: {python: delta.apply}"),
    ],
)
def test_keys_that_only_cogments_tools_read_never_stop_a_spec_from_loading(tmp_path, old, new):
    shutil.copy(APP / "data.proto", tmp_path)
    (tmp_path / "cogment.yaml").write_text(SPEC_FILE.read_text().replace(old, new))
    assert list(ty.Spec.load(tmp_path / "cogment.yaml").actor_classes) == list(ty.Spec.load(SPEC_FILE).actor_classes)


def test_json_logs_have_cogments_keys_and_a_web_port_is_only_warned_of(spawn, tmp_path):
    flags = ["--lifecycle_port=0", "--actor_port=0", "--actor_web_port=8081"]
    process = spawn("trialyard", "cogment", "services", "--log_format=json", "orchestrator", *flags, cwd=tmp_path)
    warning, ready = (json.loads(process.wait_for(text)) for text in ("gRPC-Web", "listening"))
    assert (warning["level"], ready["level"], ready["component"]) == ("warning", "info", "orchestrator")
    assert "8081" in warning["msg"] and datetime.fromisoformat(ready["time"]).tzinfo


def test_the_launcher_runs_among_an_applications_own_modules_and_overwrites_nothing_unasked(tmp_path):
    (folder := tmp_path / "my app's venv" / "bin").mkdir(parents=True)
    (folder.parent / "pyvenv.cfg").touch()
    (real := tmp_path / "real").write_text("Cogment's own")
    (launcher := folder / "cogment").symlink_to(real)
    assert "--force" in trialyard("cogment", "install", folder.parent, status=2).stderr and launcher.is_symlink()
    trialyard("cogment", "install", folder.parent, "--force")
    trialyard("cogment", "install", folder)
    assert real.read_text() == "Cogment's own"
    (tmp_path / "click.py").write_text("raise SystemExit('the application has a click of its own')")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path)}
    printed = subprocess.check_output([launcher, "version"], cwd=tmp_path, env=variables, text=True)
    assert printed.startswith("2.22.0@trialyard-")


LAUNCH = """
global:
  folder: app
  environment:
    WHO: "{{.__1}}"
    GREETING: "hello {{ .WHO }} of {{.__NB_ARGS}}"
    NOTHING:
scripts:
  client:
    depends_on: [server]
    dir: inner
    environment: {GREETING: "{{.GREETING}}, again   {{- .NOTHING}}"}
    commands:
      - [cogment, version]
      - ["{{.PY}}", -c, "import os, sys; print([os.listdir(), os.environ['GREETING'], sys.argv[1:]])",
         "{{.__ALL_ARGS}}", "{{.__9}}", "${HOME} {{.__ALL_ARGS}} {{`{{`}}", "{{.__3}}"]
  server:
    quiet: true
    ready_output: "^{{.WHO}} on [[:digit:]]+$"
    commands:
      - [mkdir, inner]
      - ["{{.PY}}", -c, "import time; print('soon'); open('inner/up', 'w'); print('{{.WHO}} on 80'); time.sleep(99)"]
"""


def test_a_launch_file_with_every_key_template_and_argument(tmp_path):
    (tmp_path / "app").mkdir()
    (file := tmp_path / "launch.yaml").write_bytes(LAUNCH.replace("\n", "\r\n").encode("utf-8-sig"))
    done = trialyard(
        "cogment", "launch", "-qqq", file, "--", "ann", "--b; c", env={"PY": sys.executable}, new_process=True
    )
    version, seen = done.stdout.splitlines()
    assert version.startswith("2.22.0@") and not done.stderr
    assert seen == str([["up"], "hello ann of 2, again", ["ann", "--b; c", "", "${HOME} ann --b; c {{"]])


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("{commands: [[ls]], depends_on: [frist]}", "3: 'second' depends on 'frist', which is no script"),
        ("{commands: [[ls]], depends_on: [second]}", "in a cycle: second"),
        ("{commands: [[ls, '{{.UNSET}}']]}", "needs the variable UNSET"),
        ("{commands: [[ls, '{{.HOME']]}", "never closed"),
        ("{commands: [[ls, '{{HOME}}']]}", "cannot read the template '{{HOME}}'"),
        ("{commands: [[ls]], ready_output: '('}", "ready_output of 'second'"),
        ("{commands: [ls -l]}", "list of words"),
        ("{commands: [['{{.__1}}']]}", "is empty"),
        ("{command: [[ls]]}", "'second' has no commands"),
    ],
)
def test_a_mistake_in_a_launch_file_is_named(tmp_path, script, named):
    (file := tmp_path / "launch.yaml").write_text(f"scripts:\n  first: {{commands: [[ls]]}}\n  second: {script}\n")
    with pytest.raises(ty.InputError) as raised:
        load_scripts(file, [], {"HOME": "/"}, print)
    assert named in str(raised.value)


@pytest.mark.parametrize(
    ("last", "status", "told"),
    [
        ("[sh, -c, 'exit 3'], [touch, next]", 1, "exited with status 3"),
        ("[no-such-program]", 1, "no-such-program: No such file"),
        ("[echo, waiting], [sleep, 99]", 0, "waiting"),
    ],
)
async def test_a_failure_or_ctrl_c_leaves_no_script_running(spawn, tmp_path, last, status, told):
    (tmp_path / "launch.yaml").write_text(
        "scripts:\n  server: {commands: [[sh, -c, 'sleep 99 & echo child $!; wait']], ready_output: child}\n"
        f"  last: {{depends_on: [server], commands: [{last}]}}\n"
    )
    process = spawn("trialyard", "cogment", "launch", "-q", "launch.yaml", cwd=tmp_path)
    grandchild = int(process.wait_for("server | child").split()[-1])
    process.wait_for(told)
    if not status:
        process.popen.send_signal(signal.SIGINT)
    assert process.finish()[0] == status and not (tmp_path / "next").exists()
    await until(lambda: not is_running(grandchild))
