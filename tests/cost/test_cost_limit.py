"""The cost limit, for actors in services of their own, and for forks and reviews."""

import dataclasses
import os
import re
import signal
import threading
from pathlib import Path

import pytest
import raw_services
from commands import json_lines, trialyard
from helpers import TABLE_FILE, free_ports
from model_server import PRICED, Status, completion, first_legal

import trialyard as ty
from trialyard import pb
from trialyard.client.client import session_of
from trialyard.cost import budgets

HERE = Path(__file__).parent


class Talk(ty.TextGame):
    """Talk."""

    def reset(self, trial):
        return ty.Step({"player": "go"})

    def step(self, actions):
        return ty.Step({"player": "more"})


class DiesOnce(Talk):
    """Kills its worker at the third step."""

    steps = 0

    def step(self, actions):
        self.steps += 1
        if self.steps == 3 and not os.path.exists(mark := os.environ["DEATH_MARK"]):
            open(mark, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(actions)


class Payer(ty.Actor):
    def act(self, turn):
        return ty.Reply("hello", usage={"cost": 1})


class PaidJudge(ty.Actor):
    def on_observation(self, turn):
        turn.seat.add_note("looked", usage={"cost": 1})


class PaidAtTheEnd(ty.Actor):
    def on_end(self, ending):
        ending.seat.add_note("graded", usage={"cost": 1})


TALK = ["test_cost_limit:Talk", "--trials", 40, "--max-steps", 20]


def paid_hello(request):
    return completion("<Action> hello", usage={"prompt_tokens": 50, "completion_tokens": 5, "cost": 1})


def run(*arguments, status=1, **options):
    return trialyard(*arguments, status=status, cwd=HERE, **options)


def cost_in(done):
    said = re.search(r"it has cost ([\d.]+), and its limit", done.stderr)
    assert said, done.stdout + done.stderr
    return float(said[1])


def recorded_cost(results):
    return sum(actor["usage"].get("cost", 0) for one in results for actor in one["actors"])


@pytest.fixture
def serve(spawn):
    def start(actor):
        service = spawn("trialyard", "serve", "--actor", f"m={actor}", "--port", 0, cwd=HERE)
        return service.wait_for("Serving").split()[-1] + "/m"

    return start


@pytest.fixture(params=["embedded", "remote", "workers", "remote workers"])
def where(request, spawn, monkeypatch):
    options = ["--workers", 2] if "workers" in request.param else []
    if "remote" in request.param:
        line = spawn("trialyard", "orchestrator", "--port", 0).wait_for("127.0.0.1:")
        options += ["--orchestrator", re.search(r"127\.0\.0\.1:\d+", line)[0]]
        monkeypatch.delenv("TRIALYARD_STORE")
    return options


def test_a_served_model_passes_the_limit_only_by_its_requests_in_flight(server, serve, where):
    server.script = paid_hello
    done = run("run", *TALK, "--actor", serve("llm:m?concurrency=2"), "--max-cost", 21, "--json", *where)
    results = json_lines(done)
    assert 21 <= len(server.requests) <= 22
    assert cost_in(done) == recorded_cost(results) == len(server.requests)
    assert {one["end"]["cause"] for one in results} == {"max_cost"} and len(results) <= 32


def test_two_services_share_one_limit(server, serve, where):
    server.script = first_legal
    seats = [word for _ in "xo" for word in ("--actor", serve(PRICED))]
    done = run("run", "tictactoe", *seats, "--trials", 9, "--concurrency", 1, "--max-cost", 10, *where)
    assert 10 <= cost_in(done) == len(server.requests) <= (12 if "--workers" in where else 10)


def test_an_evaluation_of_a_served_model_goes_on_without_paying_twice(server, serve, where):
    server.script = first_legal
    command = ["eval", "tictactoe", "--actor", "m=" + serve(f"{PRICED}&concurrency=1"), "--actor", "minimax", *where]
    command += ["--trials", 6, "--name", "cup", "--json"]
    (report,) = json_lines(run(*command, "--max-cost", 7))
    assert (len(server.requests), report["cost"], report["outages"]) == (7, 7, {})
    assert "it has cost 7, and its limit is 7" in report["warnings"][0]
    (report,) = json_lines(run(*command, "--max-cost", 100, status=0))
    (whole,) = json_lines(run(*command, "--name", "whole", "--seed", report["seed"], status=0))
    assert (report["trials"], report["cost"]) == (6, whole["cost"])
    assert len(server.requests) == 2 * whole["cost"]


def test_a_run_of_a_served_model_resumes_by_its_id(server, serve):
    server.script = paid_hello
    command = ["run", "test_cost_limit:Talk", "--trials", 3, "--max-steps", 4, "--id", "talk", "--json"]
    command += ["--actor", serve("llm:m?concurrency=1")]
    assert cost_in(run(*command, "--max-cost", 5)) == 5
    assert cost_in(run(*command, "--max-cost", 7)) == len(server.requests) == 7
    results = json_lines(run(*command, "--max-cost", 99, status=0))
    assert [one["end"]["reason"] for one in results] == ["truncated"] * 3


def test_a_served_model_with_no_cost_stops_the_run_after_its_first_reply(server, serve, where):
    server.script = lambda request: "<Action> hello"
    done = run("run", *TALK, "--actor", serve("llm:m?concurrency=1"), "--max-cost", 5, *where)
    assert (len(server.requests), "set input_price" in done.stderr) == (1, True)


def test_the_message_counts_the_requests_that_were_in_flight(server):
    together = threading.Barrier(4)

    def script(request):
        together.wait(20)
        return paid_hello(request)

    server.script = script
    done = run("run", "test_cost_limit:Talk", "--trials", 4, "--actor", "llm:m", "--max-cost", 1)
    assert cost_in(done) == len(server.requests) == 4
    assert "it has cost" not in done.stdout


@pytest.mark.parametrize("is_served", [False, True])
def test_any_actor_that_reports_a_cost_is_held(serve, is_served):
    actor = "test_cost_limit:Payer"
    done = run("run", *TALK, "--actor", serve(actor) if is_served else actor, "--max-cost", 5, "--json")
    assert cost_in(done) == recorded_cost(json_lines(done)) == 5


@pytest.mark.parametrize("judge", ["PaidJudge", "PaidAtTheEnd"])
def test_a_served_judge_is_held_by_its_notes(serve, judge):
    game = [TABLE_FILE, "--seat=alice=player", "--seat=judy=judge", "--actor", "helpers:One", "--trials", 20]
    done = run("run", *game, "--actor", serve(f"test_cost_limit:{judge}"), "--max-cost", 4, "--json")
    results = json_lines(done)
    assert cost_in(done) == recorded_cost(results) == 4
    assert any((one["actors"][1]["dropped"] or one["end"]).get("cause") == "max_cost" for one in results)


def test_a_service_serves_others_while_one_runs_limit_is_reached(serve):
    command = ["run", "test_cost_limit:Talk", "--max-steps", 9, "--actor", serve("test_cost_limit:Payer"), "--json"]
    assert cost_in(run(*command, "--max-cost", 2)) == 2
    assert recorded_cost(json_lines(run(*command, status=0))) == 9
    assert recorded_cost(json_lines(run(*command, "--max-cost", 9, status=0))) == 9


def test_what_a_served_actor_cost_in_a_lost_worker_counts(serve, tmp_path, monkeypatch):
    monkeypatch.setenv("DEATH_MARK", str(tmp_path / "died"))
    command = ["run", "test_cost_limit:DiesOnce", "--workers", 2, "--actor", serve("test_cost_limit:Payer")]
    done = run(*command, "--max-steps", 20, "--max-cost", 8, "--json")
    (result,) = json_lines(done)
    assert recorded_cost([result]) == 5
    assert float(result["properties"]["lost_cost"]) in (2, 3)  # the last answer may have died with the worker


def test_the_orchestrator_holds_a_service_that_knows_of_no_limit():
    def pay_for_a_move(frame):
        if not frame.turn.act:
            return []
        answer = raw_services.first_legal(frame)
        answer.action.usage["cost"] = 1
        return [answer]

    with raw_services.raw_bot(pay_for_a_move) as bot:
        game = ["tictactoe", "--actor", bot, "--actor", "minimax", "--trials", 20]
        done = run("run", *game, "--concurrency", 3, "--max-cost", 10, "--json")
    assert 10 <= cost_in(done) == recorded_cost(json_lines(done)) <= 12
    assert any(one["end"].get("cause") == "max_cost" for one in json_lines(done))


def test_the_limit_holds_through_a_restart_of_the_orchestrator(server, serve, spawn):
    (port,) = free_ports(1)
    first = spawn("trialyard", "orchestrator", "--port", port)
    first.wait_for("127.0.0.1:")
    is_third, is_back = threading.Event(), threading.Event()

    def script(request):
        if len(server.requests) == 3:
            is_third.set()
            is_back.wait(60)
            return Status(500)
        return paid_hello(request)

    server.script = script
    game = ["test_cost_limit:Talk", "--actor", serve("llm:m"), "--max-steps", 20, "--reconnect-timeout", 60]
    where = ["--orchestrator", f"127.0.0.1:{port}"]
    running = spawn("trialyard", "run", *game, "--max-cost", 5, *where, cwd=HERE, env={"TRIALYARD_STORE": ""})
    assert is_third.wait(60)
    first.popen.kill()
    first.finish()
    spawn("trialyard", "orchestrator", "--port", port).wait_for("127.0.0.1:")
    is_back.set()
    status, printed = running.finish()
    assert (status, len(server.requests), "it has cost 5, and its limit is 5" in printed) == (1, 6, True), printed


@pytest.mark.parametrize(
    "fields", [{"id": "", "limit": 1}, {"id": "a", "limit": -1}, {"id": "b", "spent": float("nan")}]
)
async def test_a_malformed_limit_is_refused(remote, fields):
    params = ty.game("tictactoe").with_actors("random", "random")
    with pytest.raises(ty.InputError, match="cost"):
        await session_of(remote).start([params], lambda _, wire: wire.cost_limit.CopyFrom(pb.CostLimit(**fields)))
    assert await remote.list() == []


@pytest.fixture
def lost():
    run("run", "tictactoe", "--actor", "random", "--actor", "minimax", "--seed", 4, "--id", "lost", status=0)
    return "lost"


@pytest.mark.parametrize("is_served", [False, True])
def test_a_fork_stops_at_its_limit_and_is_forked_to_go_on(server, serve, lost, is_served):
    server.script = first_legal
    actor = ["--actor", f"x={serve(PRICED) if is_served else PRICED}", "--json"]
    done = run("fork", lost, "--tick", 0, *actor, "--max-cost", 2)
    (stopped,) = json_lines(done)
    assert (stopped["end"]["cause"], cost_in(done), len(server.requests)) == ("max_cost", 2, 2)
    (whole,) = json_lines(run("fork", stopped["id"], "--tick", stopped["ticks"], *actor, "--max-cost", 2, status=0))
    assert whole["end"]["reason"] == "completed"


async def test_a_fork_in_python_takes_a_limit(server, client):
    server.script = first_legal
    parent = await (await client.start(ty.game("tictactoe").with_actors("random", "minimax"))).result()
    result = await (await client.fork(parent.id, tick=0, actors={"x": PRICED}, max_cost=2)).result()
    assert (result.end.cause, len(server.requests)) == ("max_cost", 2)
    with pytest.raises(ty.InputError, match="a number of 0 or more"):
        await client.fork(parent.id, tick=0, max_cost=-1)


@pytest.mark.parametrize("is_served", [False, True])
def test_a_review_stops_at_its_limit_and_shows_what_it_reached(server, serve, lost, is_served):
    server.script = first_legal
    actor = f"{PRICED}&concurrency=1"
    command = ["review", lost, "--actor", f"x={serve(actor) if is_served else actor}", "--forks", 1, "--json"]
    done = run(*command, "--concurrency", 1, "--max-cost", 6)
    (review,) = json_lines(done)
    assert (cost_in(done), len(server.requests), review["is_complete"]) == (6, 6, False)
    assert [move["tick"] for move in review["moves"]] == [0]
    assert cost_in(run(*command, "--max-cost", 1)) == 1
    assert json_lines(run(*command, "--max-cost", 99, status=0))[0]["is_complete"]


def test_money_counts_once_however_a_process_learns_of_it():
    budget = budgets.Budget(10)
    account = budget.watch("trial")
    account.charge(2)
    assert not account.report(2)
    budgets.hear(dataclasses.replace(budget.standing(), spent=5))  # with 3 of this trial's, from another seat
    account.record(5)
    assert account.report(1)
    account.close()
    assert (budget.spent, budgets.account_of("trial")) == (6, None)
