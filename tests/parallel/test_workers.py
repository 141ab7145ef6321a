"""Runs that are shared out over processes."""

import asyncio
import dataclasses
import json
import os
import signal
import threading
import time
from pathlib import Path

import pytest
from commands import is_running, python, trialyard
from helpers import comparable, free_ports, until, without_restarts
from policies import Scripted
from text_games import Perfect, Sticks

import trialyard as ty
from trialyard.client.client import session_of
from trialyard.parallel.dispatcher import Dispatcher
from trialyard.parallel.shipping import sources_of
from trialyard.parallel.source import Processes

STICKS = ty.game(Sticks).replace(seed=1)


def gist(result):
    return result.seed, result.ticks, result.end, [(one.label, one.outcome) for one in result.actors]


class Tells(Perfect):
    def act(self, turn):
        return ty.Reply(super().act(turn), usage={str(os.getpid()): 1})


class DiesOnce(ty.Actor):
    """The first to play its marker's turn takes its process with it."""

    def __init__(self, marker):
        self.marker = Path(marker)

    async def act(self, turn):
        await asyncio.sleep(0.005)
        if self.seat.trial_id.endswith(("-20", "-20-0")) and not self.marker.exists():
            self.marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return turn.rng.choice(turn.legal_actions)


class AlwaysDies(ty.Actor):
    async def act(self, turn):
        if self.seat.trial_id == "t-2":
            os._exit(7)
        await asyncio.sleep(0.01)
        return turn.rng.choice(turn.legal_actions)


class Waits(ty.Actor):
    async def act(self, turn):
        os.write(1, f"playing in {os.getpid()}\n".encode())  # in one piece, since two workers write at once
        await asyncio.Event().wait()


async def test_results_and_their_order_are_those_of_one_process(threaded_client):
    trials = list(STICKS.with_actors(Tells).series(40))
    alone = [one async for one in threaded_client.run(trials, concurrency=1)]
    shared = [one async for one in threaded_client.run(trials, workers=2)]
    assert list(map(gist, shared)) == list(map(gist, alone))
    assert len({pid for one in shared for pid in one.actors[0].usage} - {str(os.getpid())}) == 2
    assert await threaded_client.trial(shared[7].id).history() == await threaded_client.trial(alone[7].id).history()


def test_a_script_shares_out_its_own_classes_with_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        """
import trialyard as ty
game = ty.game("tictactoe")
Move = game.spec.message("tictactoe.PlaceMark")

class Counts(ty.BatchActor):
    def __init__(self, first):
        self.first = first
        print("made", flush=True)
    def act(self, turns):
        return [Move(cell=list(turn.observation.board).index(0) + self.first) for turn in turns]

with ty.embedded(store=":memory:") as client:
    trials = game.with_actors(lambda: Counts(1), "minimax").series(60)
    print({one.actor("x").outcome.value for one in client.run(trials, concurrency=4, workers=2)}, len(client.list()))
"""
    )
    shown = python("script.py", cwd=tmp_path)
    assert (shown.returncode, shown.stdout, shown.stderr) == (0, "made\nmade\n{'loss'} 60\n", "")


def test_an_evaluation_has_the_same_games_if_a_worker_is_killed_and_says_which_were_started_again(tmp_path):
    command = ["eval", "text_games:Sticks", "--actor", f"test_workers:DiesOnce?marker={tmp_path}/died"]
    command += ["--actor", "text_games:Perfect", "--trials", 80, "--name", "cup", "--concurrency", 4, "--json"]
    done = trialyard(*command, "--workers", 2)
    assert "A worker was killed by SIGKILL" in done.stderr
    alone = trialyard(*command, "--store", tmp_path / "alone.db")
    report = json.loads(done.stdout)
    assert comparable(without_restarts(report)) == comparable(json.loads(alone.stdout))
    with ty.embedded() as client:
        assert [one.end.reason for one in client.list()] == ["completed"] * 80
        restarted = len(client.list(properties={"restarts": "1"}))
    assert restarted and report["no_result"] == [{"why": "restarted", "whose": None, "games": restarted}]


async def test_a_lost_workers_trials_are_played_again_on_a_remote_orchestrator(remote, tmp_path):
    params = STICKS.with_actors(f"test_workers:DiesOnce?marker={tmp_path}/died").replace(id="t", reconnect_timeout=600)
    results = [one async for one in remote.run(params.series(30), concurrency=4, workers=2)]
    assert [(one.id, one.end.reason) for one in results] == [(f"t-{n}", "completed") for n in range(30)]
    assert len(await remote.list()) == 30 and (tmp_path / "died").exists()


def test_a_trial_that_kills_every_worker_is_singled_out_and_ends_the_run():
    command = "run", "tictactoe", "--actor", "test_workers:AlwaysDies", "--id", "t", "--trials", 8, "--workers", 2
    done = trialyard(*command, status=1)
    assert "4 workers were lost while playing t-2: the last one exited with status 7" in done.stderr


def test_a_class_that_a_worker_cannot_have_is_refused_once_before_any_game():
    agents = "--actor", "random", "--actor", "minimax", "--actor", "nowhere:Agent"
    done = trialyard("eval", "tictactoe", *agents, "--workers", 2, status=2)
    assert done.stderr.count("cannot import 'nowhere'") == 1 == len(done.stderr.splitlines())
    lock = threading.Lock()

    class Locked(Perfect):
        own = lock

    with ty.embedded() as client:
        for actor, cause in ((Locked, "cannot send 'Locked' to a worker"), ("human", "no terminal")):
            with pytest.raises(ty.InputError, match=cause):
                next(client.run([STICKS.with_actors(actor)], workers=2))
        assert client.list() == []


@pytest.mark.parametrize(("number", "reason"), [(signal.SIGINT, "terminated"), (signal.SIGKILL, "interrupted")])
async def test_no_worker_outlives_its_command(spawn, number, reason):
    command = "trialyard", "run", "tictactoe", "--actor", "test_workers:Waits", "--trials", 9, "--concurrency", 1
    process = spawn(*command, "--workers", 2)
    pids = {int(process.wait_for("playing in").split()[-1]) for _ in range(2)}
    process.popen.send_signal(number)
    await until(lambda: not any(map(is_running, pids)))
    process.finish()
    async with ty.embedded() as client:
        assert [one.end.reason for one in await client.list()] == [reason] * len(pids) == [reason] * 2


async def test_workers_have_the_weights_and_a_pool_learns_their_results(embedded):
    await embedded.weights.publish("s", b"take one")
    pool = ty.Pool(Scripted, "s", draw="prioritized")
    results = [one async for one in embedded.run(STICKS.with_actors(Perfect, pool).series(9), workers=2)]
    assert {one.actors[1].weights for one in results} == {"s@1"} and pool.scores == {1: 0.05}


def test_a_providers_concurrency_and_the_budgets_hold_for_the_whole_run(server):
    inside, most = [], []

    def answer(_):
        inside.append(1)
        most.append(len(inside))
        time.sleep(0.02)
        inside.pop()
        return "<Action> take one"

    server.script = answer
    command = "run", "text_games:Sticks", "--trials", 40, "--workers", 2, "--actor"
    done = trialyard(*command, "llm:m?concurrency=1&input_price=1e4&output_price=0", "--max-cost", 12, status=1)
    assert (max(most), len(server.requests), "it has cost 12" in done.stderr) == (1, 12, True)
    done = trialyard(*command, "llm:m?concurrency=1&token_budget=550", status=1)
    assert (len(server.requests), "the token budget of 550 is spent" in done.stderr) == (17, True)


def test_a_cluster_that_cannot_be_reached_gives_the_cause():
    nowhere = f"127.0.0.1:{free_ports(1)[0]}"
    assert (
        f"cannot use Ray at {nowhere}: [Errno 111]" in trialyard("run", "tictactoe", "--ray", nowhere, status=1).stderr
    )


def test_a_worker_imports_the_scripts_modules_and_not_the_current_folders(tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "agent.py").write_text("from text_games import Perfect\nclass Mine(Perfect): pass")
    (tmp_path / "agent.py").write_text("raise RuntimeError('the wrong one')")
    (project / "main.py").write_text(
        "import agent, text_games, trialyard as ty\nwith ty.embedded() as client:\n"
        "    print(next(client.run([ty.game(text_games.Sticks).with_actors(agent.Mine)], workers=2)).end.reason)"
    )
    done = python(project / "main.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "completed\n"), done.stderr


class Reads(Perfect):
    def __init__(self, table):
        self.table = table

    def act(self, turn):
        return ty.Reply(super().act(turn), usage={f"read {self.table['level'][0]}": 1})


def test_an_option_that_is_changed_in_place_reaches_the_workers_as_it_was_for_each_trial():
    table = {"level": [0]}
    first, second = STICKS.with_actors(Reads, Perfect).actors

    def trials():
        for table["level"][0] in range(6):
            yield STICKS.replace(actors=(dataclasses.replace(first, options={"table": table}), second))

    with ty.embedded() as client:
        read = [list(result.actors[0].usage) for result in client.run(trials(), workers=2, concurrency=1)]
    assert read == [[f"read {level}"] for level in range(6)]


async def test_a_worker_on_another_machine_is_told_of_the_endpoints_file(tmp_path, monkeypatch):
    (tmp_path / "endpoints.yaml").write_text("allow: []")

    class Elsewhere(Processes):
        async def start(self):
            with monkeypatch.context() as elsewhere:
                elsewhere.delenv("TRIALYARD_ENDPOINTS")
                elsewhere.chdir("/")
                return await super().start()

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRIALYARD_ENDPOINTS", "endpoints.yaml")
    async with ty.embedded() as client, Dispatcher(session_of(client), Elsewhere(None, 1), 1, ()) as pool:
        with pytest.raises(ty.InputError, match="may not dial"):
            await anext(pool.run([STICKS.with_actors(f"grpc://127.0.0.1:{free_ports(1)[0]}/x")]))


def test_what_a_lost_worker_spent_stays_counted(server, tmp_path):
    (tmp_path / "once.py").write_text(
        "import os, pathlib, text_games\nclass Dies(text_games.Perfect):\n    def act(self, turn):\n"
        "        if turn.tick and not (marker := pathlib.Path('died')).exists():\n"
        "            marker.touch()\n            os._exit(7)\n        return super().act(turn)\n"
    )
    server.script = lambda _: "<Action> take one"
    actors = "--actor", "llm:m?input_price=1e4&output_price=0", "--actor", "once:Dies"
    command = "eval", "text_games:Sticks", *actors, "--trials", 2, "--name", "k", "--workers", 2, "--json"
    assert json.loads(trialyard(*command, cwd=tmp_path).stdout)["cost"] == len(server.requests)
    assert '"lost_cost"' in trialyard("trials", "list", "--json", cwd=tmp_path).stdout
    assert json.loads(trialyard(*command, cwd=tmp_path).stdout)["cost"] == len(server.requests)


def test_an_environment_that_the_script_registered_is_known_in_a_worker(monkeypatch):
    import gymnasium

    short = dataclasses.replace(gymnasium.spec("CartPole-v1"), id="Short-v0", max_episode_steps=3)
    monkeypatch.setitem(gymnasium.registry, "Short-v0", short)
    with ty.embedded() as client:
        (result,) = client.run([ty.game("gymnasium:Short-v0").replace(seed=1)], workers=2)
    assert result.ticks == 3


def test_an_id_that_is_repeated_with_other_parameters_is_refused():
    with ty.embedded() as client, pytest.raises(ty.InputError, match="'same' already, with other parameters"):
        list(client.run([STICKS.replace(seed=seed, id="same") for seed in (0, 1)], workers=2, concurrency=1))


class StartsAnEngine(Perfect):
    def act(self, turn):
        return ty.Reply(super().act(turn), usage={str(os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "60")): 1})


async def test_what_an_actor_has_started_ends_with_its_worker(threaded_client):
    (result,) = [one async for one in threaded_client.run([STICKS.with_actors(StartsAnEngine)], workers=2)]
    engines = list(result.actors[0].usage)
    assert engines
    await until(lambda: not any(map(is_running, engines)))


def test_a_cluster_is_sent_the_folders_in_pythonpath(tmp_path, monkeypatch):
    (tmp_path / "helper.py").write_text("LEVEL = 1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert sources_of([ty.game("tictactoe")]).files == {str(tmp_path): {"helper.py": b"LEVEL = 1"}}


def test_an_empty_address_and_a_module_that_exits_are_refused_by_name(tmp_path):
    assert "Ray is empty" in trialyard("run", "tictactoe", "--ray", "", status=2).stderr
    (tmp_path / "picky.py").write_text("raise SystemExit('need a GPU')")
    told = trialyard("run", "tictactoe", "--actor", "picky:A", "--workers", 2, cwd=tmp_path, status=2).stderr
    assert told.count("need a GPU") == 1 and "importing 'picky'" in told
