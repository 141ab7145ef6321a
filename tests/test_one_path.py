"""Where a trial runs, and against which release, never changes its record."""

import asyncio
import json
import sys

import pytest
from support import ROOT, TABLE, TABLE_FILE, Table, free_ports, play
from varied_game import VARIED, Reader, Varied, records

HERE = VARIED.with_environment(Varied).with_actors(Reader, Reader, Reader)


async def test_a_trial_has_the_same_record_inline_embedded_remote_and_recoverable(inline, embedded, remote):
    expected = await records(inline, HERE, 60)
    kinds = {kind for _, _, _, ticks, _ in expected for tick in ticks for kind in tick}
    assert kinds >= {"rejected", "unreadable", "notes", "texts", "finished", "info"}
    assert {end for end, *_ in expected} == {"completed"}
    for client in (embedded, remote):
        assert await records(client, HERE, 60) == expected
    for client in (inline, embedded, remote):
        assert await records(client, HERE.replace(reconnect_timeout=30), 60) == expected


@pytest.mark.parametrize("old", ["orchestrator", "environment actors client", "environment", "actors"])
@pytest.mark.slow
async def test_the_first_release_plays_with_this_one(embedded, spawn, first_release, tmp_path, old):
    def start(role, *command):
        return spawn(*command, env=first_release if role in old else None)

    hub, game, players = free_ports(3)
    servers = [
        start("orchestrator", "trialyard", "orchestrator", "--port", hub, "--store", tmp_path / "other.db"),
        start("environment", "trialyard", "serve", TABLE_FILE, "--environment", "varied_game:Varied", "--port", game),
        start("actors", "trialyard", "serve", "--actor", "varied_game:Reader", "--port", players),
    ]
    for server, word in zip(servers, ("listening", "Serving", "Serving"), strict=True):
        await asyncio.to_thread(server.wait_for, word)
    places = f"127.0.0.1:{hub}", f"grpc://127.0.0.1:{game}", f"grpc://127.0.0.1:{players}"
    client = start("client", sys.executable, ROOT / "tests/varied_game.py", *places)
    status, output = await asyncio.to_thread(client.finish)
    assert status == 0, output
    assert json.loads(output) == await records(embedded, HERE, 10)


def test_the_first_release_is_what_those_processes_run(spawn, first_release):
    code = "import inspect, trialyard; print('inline' in inspect.signature(trialyard.embedded).parameters)"
    assert spawn(sys.executable, "-c", code, env=first_release).finish() == (0, "False\n")


@pytest.mark.parametrize("opponent", ["support:One", "random"])
async def test_any_iterable_of_names_is_a_to_act_against_any_opponent(client, opponent):
    class Filtering(Table):
        def step(self, actions):
            step = super().step(actions)
            step.to_act = filter(None, ["alice", "", "bob"])
            return step

    result, _ = await play(client, TABLE.with_environment(Filtering).with_actors(None, opponent))
    assert (result.end.reason, result.actor("alice").total_reward) == ("completed", 3)
