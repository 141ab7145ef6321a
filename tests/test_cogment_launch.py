"""What stands in for the `cogment` program, as far as it needs no SDK."""

import json
import os
import shutil
import subprocess
from datetime import datetime

import pytest
from cogment_sdk import APP, SPEC_FILE
from support import trialyard

import trialyard as ty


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
