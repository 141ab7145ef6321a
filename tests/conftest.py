import compileall
import gc
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
import warm_python
from commands import ROOT, Process
from helpers import CLOCKS, free_ports
from model_server import KEY, ModelServer
from provider_server import ProviderServer

import trialyard as ty
from trialyard.orchestrator.clock import Clock

# A shell starts background jobs with Ctrl-C ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    path = tmp_path / "trials.db"
    monkeypatch.setenv("TRIALYARD_STORE", str(path))
    return path


@pytest.fixture
async def orchestrator():
    async with ty.Orchestrator(port=0) as running:
        yield running


@pytest.fixture
async def remote(orchestrator):
    async with ty.connect(orchestrator.address) as client:
        yield client


@pytest.fixture
async def embedded():
    async with ty.embedded() as client:
        yield client


@pytest.fixture
async def inline():
    async with ty.embedded(inline=True) as client:
        yield client


@pytest.fixture(params=["embedded", "inline", "remote"])
def client(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["embedded", "remote"])
def threaded_client(request):
    """One whose trials go on while a plain `def` blocks."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def spawn():
    """Starts processes, and ends them after the test. A first argument of `trialyard` means this checkout's."""
    started = []

    def start(*command, **options):
        prefix = [sys.executable, "-m"] if command[0] == "trialyard" else []
        started.append(Process(*prefix, *command, **options))
        return started[-1]

    yield start
    for process in reversed(started):
        process.close()


@pytest.fixture
def server(monkeypatch):
    """A scripted model server, which the OPENAI_ variables name."""
    with closing(ModelServer()) as running:
        monkeypatch.setenv("OPENAI_BASE_URL", running.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield running


@pytest.fixture
def provider(monkeypatch):
    """A strict server of all three APIs, which the OPENAI_ and ANTHROPIC_ variables name."""
    with closing(ProviderServer()) as running:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.root}/v1")
        monkeypatch.setenv("ANTHROPIC_BASE_URL", running.root)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
        yield running


@pytest.fixture
def export(tmp_path):
    def rows(kind, **options):
        ty.export(tmp_path / "rows.jsonl", format=kind, **options)
        return [json.loads(line) for line in (tmp_path / "rows.jsonl").read_text().splitlines()]

    return rows


@pytest.fixture
def no_retry_pause(monkeypatch):
    monkeypatch.setattr("trialyard.evaluation.player.RETRY_PAUSE", 0)


@pytest.fixture
def ports(monkeypatch):
    """Moves the application's three services to free ports."""
    chosen = dict(zip(("ORCHESTRATOR", "ENVIRONMENT", "AGENT"), free_ports(3), strict=True))
    for name, port in chosen.items():
        monkeypatch.setenv(f"{name}_PORT", str(port))
    return chosen


@pytest.fixture
def need():
    """Skips a test that lacks a program, except in CI, which must have them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture
def isolated(need):
    """Runs a script where there is no network. With its own process namespace, what it leaves behind dies with it."""
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    works = shutil.which("unshare") and shutil.which("ip") and not subprocess.run([*unshare, "true"]).returncode
    need(works, "unshare and ip, for a network namespace")

    def run(script, *arguments):
        command = [*unshare, sys.executable, ROOT / "tests/support" / script, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=350)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked slow")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        warm_python.address = config.workerinput["warm_python"]
        return
    # Where PYTHONDONTWRITEBYTECODE is set, each child process would compile the package again.
    compileall.compile_dir(ROOT / "src", quiet=1)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin in each process that imports NumPy
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")  # as the command sets it, before gRPC starts
    server = ExitStack()
    config.add_cleanup(server.close)
    warm_python.address = server.enter_context(warm_python.serving())


def pytest_collection_finish():
    # Each full collection would go through all the libraries that any test imports.
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_configure_node(node):
    node.workerinput["warm_python"] = warm_python.address


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    slow = [item for item in items if item.get_closest_marker("slow")]
    others = [item for item in items if not item.get_closest_marker("slow")]
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=slow)
        items[:] = others


@pytest.fixture(autouse=True)
def clocks(monkeypatch):
    """Lets `skip_time` reach the clock of each orchestrator that this test makes."""
    make = Clock.__init__
    monkeypatch.setattr(Clock, "__init__", lambda clock, *given: make(clock, *given) or CLOCKS.append(clock))
    yield
    CLOCKS.clear()
