"""The application with secrets, restarts and replicas, behind a proxy, and as its compose file runs it."""

import asyncio
import contextlib
import os
import signal
from pathlib import Path

import pytest
import trustme
from commands import ROOT, trialyard
from helpers import play, until

import trialyard as ty
from trialyard.agents.random_actor import RandomActor
from trialyard.cli.child import Child, module_command
from trialyard.wire.transport import proxy_option


def tls(folder, host, *, mutual):
    authority = trustme.CA()
    issued = authority.issue_cert(host)
    files = {"TLS_CERT": issued.cert_chain_pems[0], "TLS_KEY": issued.private_key_pem}
    files |= {"TLS_CA": authority.cert_pem} if mutual else {}
    for name, pem in files.items():
        pem.write_to_path(folder / name)
    return {f"TRIALYARD_{name}": str(folder / name) for name in files}


def supervise(spawn, ports, *options, env=None):
    modules = {"ORCHESTRATOR": "orchestrator", "ENVIRONMENT": "environment_service", "AGENT": "agent_service"}
    services = [f"{name.lower()}={module}.main:{ports[name]}" for name, module in modules.items()]
    return spawn("trialyard", "supervise", *services, *options, env=env)


@pytest.mark.parametrize("guard", ["token", "token and TLS", "mutual TLS"])
def test_the_demo_runs_with_secrets_that_only_variables_give(spawn, ports, tmp_path, guard):
    env = {"TRIALYARD_TOKEN": "shared-secret"} if "token" in guard else {}
    env |= tls(tmp_path, "127.0.0.1", mutual="mutual" in guard) if "TLS" in guard else {}
    demo = (
        spawn(ROOT / "run.sh", "demo", env=env)
        if guard == "token"
        else supervise(spawn, ports, "--then", "client.main", env=env)
    )
    status, output = demo.finish()
    assert (status, "Score after" in output) == (0, True), output


def test_a_certificate_for_another_host_is_named_at_once(spawn, ports, tmp_path):
    status, output = supervise(spawn, ports, env=tls(tmp_path, "elsewhere.example", mutual=True)).finish()
    assert (status, "Is its certificate for 127.0.0.1?" in output) == (2, True), output


async def test_a_process_sends_its_own_token_only_to_the_endpoints_that_are_named(monkeypatch):
    monkeypatch.setenv("TRIALYARD_TOKEN", "shared-secret")
    async with (
        ty.Service(actors={"a": RandomActor}, port=0) as own,
        ty.Service(actors={"a": RandomActor}, port=0) as other,
    ):
        monkeypatch.setenv("TRIALYARD_OWN_ENDPOINTS", own.endpoint)
        async with ty.embedded() as client:
            ends = [(await play(client, ty.game("tictactoe").with_actors(one.endpoint)))[0].end for one in (own, other)]
    assert ends[0].ok and "a token is needed. To send it this process's own" in ends[1].detail


def children_of(process, word):
    children = Path(f"/proc/{process.popen.pid}/task/{process.popen.pid}/children").read_text().split()
    return [int(pid) for pid in children if word in Path(f"/proc/{pid}/cmdline").read_text()]


def test_a_service_that_dies_is_started_again_with_back_off(spawn, ports):
    (supervisor := supervise(spawn, ports, "--restart")).wait_for("Services ready")
    for pause in ("0.5", "1"):
        os.kill(*children_of(supervisor, "agent_service"), signal.SIGKILL)
        supervisor.wait_for(f"agent was killed by SIGKILL. Starting it again in {pause} s")
        supervisor.wait_for("Serving random")
    assert "completed" in trialyard("run", "trial.yaml", "--orchestrator", f"127.0.0.1:{ports['ORCHESTRATOR']}").stdout
    supervisor.popen.terminate()
    assert supervisor.finish()[0] == 0


async def test_replicas_dial_in_share_the_trials_and_are_started_again(orchestrator, remote, spawn):
    command = "serve", "--orchestrator", orchestrator.address, "--workers", 2, "--actor"
    replicas = spawn("trialyard", *command, "mine=test_workers:Tells", "--name", "r")

    async def are_there():
        return {one.name for one in await remote.services()} == {"r/1", "r/2"}

    await until(are_there, 60)
    trials = ty.game("text_games:Sticks").with_actors("service:mine").series(8)
    pids = {int(pid) async for one in remote.run(trials) for pid in one.actors[0].usage}
    assert len(pids) == 2
    os.kill(pids.pop(), signal.SIGKILL)
    await asyncio.to_thread(replicas.wait_for, "Starting it again")
    await asyncio.to_thread(replicas.wait_for, "Serving")
    await until(are_there)
    replicas.popen.terminate()
    assert (await asyncio.to_thread(replicas.finish))[0] == 0 and not Path(f"/proc/{pids.pop()}").exists()
    refused = await asyncio.to_thread(trialyard, *command, "nowhere:Agent", status=2)
    assert refused.stdout.count("cannot import 'nowhere'") == 1


async def test_a_service_behind_a_proxy_dials_out_and_loopback_bypasses_it(orchestrator, monkeypatch):
    asked = []

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far = await asyncio.open_connection("127.0.0.1", orchestrator.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far[1]), copy(far[0], writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        for name in ("grpc_proxy", "https_proxy", "http_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .inside.invalid")
        async with (
            ty.Service(actors={"far": RandomActor}, orchestrator="trials.invalid:9000"),
            ty.connect(orchestrator.address) as client,
        ):
            assert (await play(client, ty.game("tictactoe").with_actors("service:far")))[0].end.ok
    assert len(asked) == 1 and asked[0].startswith("CONNECT trials.invalid:9000") and "Basic bWU6c2VjcmV0" in asked[0]
    assert {proxy_option(one)[1] for one in ("10.1.2.3:1", "a.inside.invalid:1", "localhost:1", "[::1]:1")} == {0}


@pytest.mark.slow
def test_the_compose_files_commands_run_in_network_namespaces(isolated, tmp_path):
    trialyard("init", app := tmp_path / "app")
    with (app / "requirements.txt").open("a") as requirements:
        print("numpy", file=requirements)
    trialyard("init", app, "--compose")
    wheel, own = (app / "requirements.txt").read_text().split()
    assert (own, wheel.endswith("[web]"), (app / wheel.removesuffix("[web]")).is_file()) == ("numpy", True, True)
    assert "has a Dockerfile already" in trialyard("init", app, "--compose", status=2).stderr
    isolated("compose_scenario.py", app)


def test_compose_replaces_another_checkout_by_the_wheel_and_keeps_its_extras(tmp_path):
    trialyard("init", app := tmp_path / "app")
    (tmp_path / "an other/src/trialyard").mkdir(parents=True)
    (app / "requirements.txt").write_text(f"-e {(tmp_path / 'an other').as_uri()}[llm]  # pinned, by me\nnumpy\n")
    trialyard("init", app, "--compose")
    wheel, own = (app / "requirements.txt").read_text().splitlines()
    assert (wheel.startswith("./vendor/"), wheel.endswith(".whl[llm,web]"), own) == (True, True, "numpy")


async def test_a_supervised_module_is_started_without_the_fork_handlers_that_can_crash_grpc():
    forks = []
    os.register_at_fork(before=lambda: forks.append(1))
    child = Child("calendar", module_command("calendar", "2000", "1"), ready_pattern="January 2000")
    await child.start(None)
    assert (await child.exited, child.ready.is_set(), forks) == (0, True, [])
