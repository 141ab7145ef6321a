"""Cogment's own SDK against our directory, model registry and datastore, which a launch file starts."""

import json
import os
import subprocess

import cogment_sdk
import pytest
from commands import Process, trialyard
from helpers import free_ports
from own_environments import python_for

pytestmark = pytest.mark.slow  # it installs the SDK

LAUNCH = """
scripts:
  directory:
    commands: [[cogment, services, directory, "--port={{.__1}}", --registration_lag=30]]
    ready_output: Listening
  registry:
    depends_on: [directory]
    commands: [[cogment, services, model_registry, --port=0, --cache_max_items=11]]
  datastore:
    depends_on: [directory]
    commands: [[cogment, services, trial_datastore, --port=0]]
  orchestrator:
    depends_on: [directory]
    environment: {COGMENT_LIFECYCLE_PORT: 0, COGMENT_ACTOR_PORT: 0}
    commands: [[cogment, services, orchestrator, --spec=cogment.yaml]]
"""


class Application:
    def __init__(self, folder):
        self.folder, (port,) = cogment_sdk.build(folder), free_ports(1)
        self.variables = {  # with a token for the directory, this version of the SDK fails by itself
            "COGMENT_DIRECTORY_ENDPOINT": f"grpc://127.0.0.1:{port}",
            "TRIALYARD_STORE": str(folder / "trials.db"),
        }
        (folder / "launch.yaml").write_text(LAUNCH)
        self.trialyard("cogment", "install", ".")
        self.services = Process("./cogment", "launch", "launch.yaml", port, cwd=folder, env=self.variables)
        self.services.wait_for("directory server listening")

    def trialyard(self, *arguments, **options):
        return trialyard(*arguments, cwd=self.folder, env=self.variables, **options).stdout

    def learner(self, what):
        command, variables = [python_for("cogment-sdk"), "learner.py"], {**os.environ, **self.variables}
        printed = subprocess.check_output(command, input=what, text=True, cwd=self.folder, env=variables, timeout=90)
        return json.loads(printed.splitlines()[-1])


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    application = Application(tmp_path_factory.mktemp("cogment"))
    yield application
    application.services.close()
    assert application.services.finish()[0] == 0


def test_a_model_is_published_and_tracked_and_each_api_sees_the_others(app):
    (app.folder / "file").write_text("from Trialyard")
    app.trialyard("weights", "publish", "native", "file")
    assert app.learner("models") == {
        "native": "from Trialyard",
        "none yet": [None, []],
        "big": True,
        "tracked": "step 15",
        "kept": [[1, True, {"step": "0"}], *([number, False, {}] for number in range(5, 16))],
        "pushed out": None,
        "models": {"native": {}, "policy": {"kind": "table"}},
    }
    app.trialyard("weights", "get", "policy@latest", "copy")
    assert (app.folder / "copy").read_text() == "step 15"


def test_actors_are_found_through_the_directory_and_samples_are_read_while_their_trial_runs(app):
    # The environment pays each bid with a confidence of 1, and both bidders give bob 4 with 0.5.
    ticks = [["RUNNING", tick, 10 + tick, 10 + tick, (14 + tick) / 2] for tick in range(5)]
    assert app.learner("samples") == {
        "user": "learner",
        "while": "RUNNING",
        "samples": [*ticks, ["ENDED", 5, 0, 0, 0]],
        "sent": ["bob", "well bid"],
        "only": [[["bob", None, amount]] for amount in (10, 11, 12, 13, 14, 0)],
        "others": [],
    }
    assert "completed" in app.trialyard("trials", "show", "live")
