"""Open seats, discovery, other languages, and the conformance kit."""

import asyncio
import itertools
import shutil
import signal
import subprocess
import sys

import grpc
import pytest
from commands import ROOT, json_lines, trialyard
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from helpers import RPS_HERE, TABLE, TABLE_FILE, Action, Observation, One, Table, free_ports, play, seat, until

import trialyard as ty
from trialyard.wire.transport import why_unhealthy


async def test_actors_join_open_seats_by_name_or_class(orchestrator, remote):
    trial = await remote.start(TABLE.with_actors("client", "client"))
    async with ty.connect(orchestrator.address) as guest:
        await guest.join(trial.id, One, seat="bob")
        with pytest.raises(ty.InputError, match="no open seat 'bob'; open: alice"):
            await guest.join(trial.id, One, seat="bob")
        result = await (await guest.join(trial.id, "random", actor_class="player")).result()
        assert (result.end.reason, [actor.implementation for actor in result.actors]) == (
            "completed",
            ["random", "One"],
        )
        with pytest.raises(ty.InputError, match="has ended"):
            await guest.join(trial.id, One)


async def test_a_seat_that_nobody_takes(remote):
    params = seat(TABLE.with_actors("client"), "alice", initial_connection_timeout=2)
    result, _ = await play(remote, params)
    assert (result.end.reason, result.end.actor) == ("unreachable", "alice")
    result, history = await play(remote, seat(params, "alice", optional=True))
    assert (result.end.reason, list(history[0].actions)) == ("completed", ["bob"])
    assert (result.actor("alice").dropped.reason, result.actor("alice").outcome) == ("unreachable", None)


async def test_replicas_share_200_trials_while_one_joins_and_one_drains(orchestrator, remote):
    served, gate = {name: set() for name in "abc"}, []

    def replica(name):
        class Worker(ty.Actor):
            async def act(self, turn):
                served[name].add(turn.seat.trial_id)
                await until(lambda: gate)
                return Action()

        return ty.Service(actors={"worker": Worker}, orchestrator=orchestrator.address, name=name)

    params = TABLE.with_actors("service:worker")
    async with replica("a") as a, replica("b"):
        handles = await remote.start_many([params] * 100)
        assert {service.name: service.load for service in await remote.services()} == {"a": 50, "b": 50}
        async with replica("c"):
            draining = asyncio.create_task(a.drain())

            async def is_draining():
                return any(service.draining for service in await remote.services())

            await until(is_draining)
            handles += await remote.start_many([params] * 100)
            assert not draining.done()
            gate.append("open")
            assert {(await handle.result()).end.reason for handle in handles} == {"completed"}
            await draining
    assert {name: len(trials) for name, trials in served.items()} == {"a": 50, "b": 75, "c": 75}


async def test_a_replica_dials_in_whenever_the_orchestrator_appears_and_drains_on_sigterm(spawn):
    (port,) = free_ports(1)
    replica = spawn(
        "trialyard", "serve", "--actor", "helpers:One", "--orchestrator", f"127.0.0.1:{port}", "--name", "far"
    )
    replica.wait_for("nothing is listening")
    async with ty.Orchestrator(port=port) as orchestrator, ty.connect(orchestrator.address) as client:
        await until(client.services)
        listed = await asyncio.to_thread(trialyard, "services", "--orchestrator", orchestrator.address, "--json")
        assert [(service["name"], service["actors"]) for service in json_lines(listed)] == [("far", ["One"])]
        with pytest.raises(ty.InputError, match="did you mean 'One'"):
            await client.start(TABLE.with_actors("service:one"))
        trial = await client.start(TABLE.with_config(ticks=0).with_actors("service:One"))
        replica.popen.send_signal(signal.SIGTERM)
        await asyncio.to_thread(replica.wait_for, "Finishing")
        await trial.terminate()
        assert (await trial.result()).end.reason == "terminated"
        assert (await asyncio.to_thread(replica.finish))[0] == 0


async def test_every_server_has_health_checks_and_reflection_and_ignores_proxies(orchestrator, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_ports(1)[0]}")

    def reflect(address):
        with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
            return list(ProtoReflectionDescriptorDatabase(channel).get_services())

    async with ty.Service(actors={"one": One}, port=0) as service:
        for address, name in ((orchestrator.address, "Orchestrator"), (f"127.0.0.1:{service.port}", "Service")):
            assert not await why_unhealthy(address)
            assert f"trialyard.v1.{name}" in await asyncio.to_thread(reflect, address)
        with pytest.raises(ty.InputError, match="already in use"):
            await ty.Service(actors={"one": One}, port=service.port).__aenter__()


def test_a_person_plays_in_the_terminal_and_is_asked_again_after_a_typo():
    arguments = [*RPS_HERE[:2], "--actor", "human", "--actor", "random", "--max-steps", 2, "--json"]
    done = trialyard("run", "trial.yaml", *arguments, stdin="rok\nrock\n2\n")
    for shown in (
        "ROCK beats SCISSORS",
        "Legal actions: ROCK, PAPER, SCISSORS",
        "did you mean 'ROCK'",
        "You played ROCK",
    ):
        assert shown in done.stderr
    (shown,) = json_lines(trialyard("trials", "show", json_lines(done)[0]["id"], "--json"))
    assert [tick["actions"]["player_1"]["move"] for tick in shown["history"][:2]] == ["ROCK", "SCISSORS"]


async def test_a_person_joins_any_spec_and_forfeits_when_the_input_ends(orchestrator, remote):
    trial = await remote.start(TABLE.with_actors(None, "client"))
    done = await asyncio.to_thread(trialyard, "join", "--orchestrator", orchestrator.address, stdin="x\nnumber=4\n")
    result = await trial.result()
    assert '{"tick": 0, "secret": "bob"}' in done.stderr
    assert (result.end.reason, result.end.actor, result.actor("bob").total_reward) == ("forfeit", "bob", 4)


@pytest.mark.slow
def test_the_javascript_actor_plays_a_python_one_and_passes_the_check(spawn, need, tmp_path):
    need(shutil.which("node") and shutil.which("npm"), "Node.js")
    folder = ROOT / "examples/javascript_actor"
    assert len((folder / "actor.js").read_text().splitlines()) < 80
    if not (folder / "node_modules").exists():
        subprocess.run(["npm", "install", "--no-package-lock", "--no-audit", "--no-fund"], cwd=folder, check=True)
    address = spawn("node", "actor.js", 0, cwd=folder).wait_for("Serving").split()[-1]
    arguments = [*RPS_HERE[:2], "--actor", address, "--actor", "agent_service.main:Heuristic"]
    results = json_lines(trialyard("run", "trial.yaml", *arguments, "--trials", 50, "--seed", 1, "--json"))
    assert {(result["end"]["reason"], result["actors"][0]["implementation"]) for result in results} == {
        ("completed", "counter")
    }
    assert "passed" in trialyard("check", address).stdout
    assert "passed" in trialyard("check", "trial.yaml", *arguments).stdout
    assert "rps.Observation" in trialyard("run", TABLE_FILE, "--actor", address, status=2).stderr


def test_the_numpy_actor_sees_large_batches(spawn):
    service = spawn(sys.executable, "examples/numpy_policy.py", 0)
    address = service.wait_for("Serving").split()[-1]
    players = ["--actor", f"{address}/network", "--actor", "agent_service.main:Random", "--config", "target_score=0"]
    trialyard("run", "trial.yaml", *RPS_HERE[:2], *players, "--trials", 256, "--concurrency", 256, "--max-steps", 50)
    service.popen.terminate()
    assert float(service.wait_for("Mean batch").split()[2]) >= 32


class SharesState(Table):
    counter = itertools.count()

    def observe(self):
        return {name: Observation(tick=next(self.counter)) for name in ("alice", "bob")}


class RejectsLegalActions(Table):
    def legal_actions(self, name):
        return [Action()]

    def step(self, actions):
        return ty.Step(to_act=["alice"], rejected={"alice": "no"})


class Unseeded(ty.Actor):
    counter = itertools.count()

    def act(self, turn):
        return Action(number=next(self.counter))


class Crashes(ty.Actor):
    def act(self, turn):
        return [][0]


@pytest.mark.parametrize(
    ("arguments", "finding"),
    [
        (["--environment", f"{__name__}:SharesState"], "at tick 0, the environment's observation for 'alice' was"),
        (["--actor", f"{__name__}:Unseeded"], "at tick 0, the action of 'alice' was"),
        (["--actor", f"{__name__}:Crashes"], "actor_failed (alice): IndexError"),
        (["--environment", f"{__name__}:RejectsLegalActions", "--actor", "random"], "that it had listed as legal"),
    ],
)
def test_the_check_says_what_is_wrong(arguments, finding):
    assert finding in trialyard("check", TABLE_FILE, *arguments, "--trials", 2, status=1).stdout


def test_the_check_covers_each_implementation_of_a_service(spawn):
    offers = ["--environment", "helpers:Table", "--actor", "helpers:One"]
    address = spawn("trialyard", "serve", TABLE_FILE, *offers, "--port", 0).wait_for("Serving").split()[-1]
    output = trialyard("check", address, "--trials", 2, "--max-steps", 20).stdout
    assert "the environment 'Table', with random actors: passed" in output
    assert "the actor 'One', on random observations: passed" in output
    assert "No trial ended by itself" in output
