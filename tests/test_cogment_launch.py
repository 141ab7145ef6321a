"""What stands in for the `cogment` program, as far as it needs no SDK."""

import json
import shutil
from datetime import datetime

import pytest
from cogment_sdk import APP, SPEC_FILE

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
