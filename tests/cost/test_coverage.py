"""What is said of the actors that a cost limit or the cache does not cover."""

import pytest
from commands import json_lines, trialyard
from harnesses import ask, harness
from helpers import free_ports
from tool_games import Quiz

import trialyard as ty
from trialyard.client.coverage import FREE_ACTORS
from trialyard.runtime.names.resolve import ACTORS

COST = "The cost limit does not cover"
CACHE = "The cache does not cover"
TASK = {"question": "Q?", "answer": "5"}
QUIZ = "tool_games:Quiz", "--config", 'task={"question": "Q?", "answer": "5"}'
PRICES = "input_price=1&output_price=1"
MINE = "mine=test_coverage:First"


class First(ty.Actor):
    def act(self, turn):
        return turn.legal_actions[0]


class Free(First):
    def act(self, turn):
        return ty.Reply(super().act(turn), usage={"cost": 0})


class Direct(ty.Harness):
    async def run(self, task):
        return "5"


class Through(ty.Harness):
    async def run(self, task):
        return await ask(task)


@pytest.fixture
def nowhere():
    return f"127.0.0.1:{free_ports(1)[0]}"


def test_every_bundled_actor_is_free():
    assert set(ACTORS) <= set(FREE_ACTORS)


def test_an_actor_that_reports_nothing_is_named_once_for_each_guard(tmp_path):
    guards = "--max-cost", 1, "--cache", tmp_path / "cache"
    done = trialyard("run", "tictactoe", "--actor", MINE, "--actor", "random", "--trials", 5, *guards, "--json")
    assert len(json_lines(done)) == 5
    said = done.stderr.splitlines()
    assert [line.partition(",")[0] for line in said] == [f"warning: {COST} 'mine'", f"warning: {CACHE} 'mine'"]


def test_nothing_is_said_of_covered_or_free_actors_or_of_a_seat_with_no_turn(server, tmp_path):
    server.script = lambda request: "5"
    guards = "--max-cost", 1, "--cache", tmp_path / "cache"
    for actor in (f"llm:m?{PRICES}", f"test_coverage:Through?{PRICES}", f"test_coverage:Through?{PRICES}&cache=false"):
        assert not trialyard("run", *QUIZ, "--actor", actor, *guards).stderr
    assert not trialyard("run", "tictactoe", "--actor", "minimax", "--actor", MINE, "--max-steps", 1, *guards).stderr
    assert not trialyard("run", "tictactoe", "--actor", "test_coverage:Free", "--max-cost", 1).stderr


def test_a_run_is_refused_only_if_no_actor_can_be_covered(nowhere, store, tmp_path):
    agent = "--actor", f"http://{nowhere}/?retries=0"
    for guard, said in ((("--max-cost", 1), COST), (("--cache", tmp_path), CACHE)):
        for command in ("run", "eval"):
            done = trialyard(command, "tictactoe", *agent, "--actor", "random", *guard, status=2)
            assert said in done.stderr and "covers no actor" in done.stderr
    served = "--actor", f"grpc://{nowhere}/bot"
    assert "set TRIALYARD_CACHE" in trialyard("run", "tictactoe", *served, "--cache", tmp_path, status=2).stderr
    assert not store.exists()
    done = trialyard("run", "tictactoe", *agent, "--actor", MINE, "--max-cost", 1, status=1)
    assert done.stderr.startswith(f"warning: {COST} 'http://") and done.stderr.count(COST) == 1
    done = trialyard("run", "tictactoe", *served, env={"TRIALYARD_CACHE": str(tmp_path)}, status=1)
    assert done.stderr.startswith(f"warning: {CACHE} 'bot'")


@pytest.mark.slow
def test_an_evaluation_says_it_once_and_its_report_keeps_it(tmp_path):
    command = "eval", "tictactoe", "--actor", MINE, "--actor", "random", "--trials", 4, "--name", "run", "--json"
    done = trialyard(*command, "--max-cost", 1, "--cache", tmp_path / "cache", "--workers", 2)
    warnings = " ".join(json_lines(done)[0]["warnings"])
    assert [text.count(said) for text in (done.stderr, warnings) for said in (COST, CACHE)] == [1, 1, 1, 1]
    assert f"{COST} 'mine'" in " ".join(json_lines(trialyard(*command))[0]["warnings"])


def test_only_the_harness_that_passes_the_gateway_by_is_named(server, caplog):
    server.script = lambda request: "5"
    through = harness(ask, input_price=1, output_price=1)
    assert not [one for one in ty.evaluate(Quiz, [Direct], tasks=[TASK]).warnings if COST in one]
    report = ty.evaluate(Quiz, [Direct, through], tasks=[TASK], repeats=2, max_cost=1)
    (warning,) = (one for one in report.warnings if COST in one)
    assert "'Direct'" in warning and caplog.messages == [warning]


def test_stored_trials_say_nothing_of_a_cache_that_is_new(server, tmp_path):
    server.script = lambda request: "5"
    command = "run", *QUIZ, "--actor", "test_coverage:Through", "--id", "t"
    trialyard(*command)
    assert not trialyard(*command, "--cache", tmp_path / "cache").stderr


def test_forks_go_by_their_own_turns(caplog):
    with ty.embedded() as client:
        parent = client.start(ty.game("tictactoe").with_actors(First, First).replace(id="t")).result()
        last = parent.ticks - 1
        client.fork("t", tick=last, actors={"x": Free}, max_cost=1).result()
        client.fork("t", tick=last, actions=client.trial("t").history()[last].actions, max_cost=1).result()
        assert not caplog.messages
        client.fork("t", tick=last, max_cost=1).result()
        assert [message.partition(",")[0] for message in caplog.messages] == [f"{COST} 'First'"]
    actors = "--actor", "x=test_coverage:First", "--actor", "o=random", "--max-cost", 1
    assert trialyard("fork", "t", "--tick", 2, *actors).stderr.count(COST) == 1
    assert trialyard("review", "t", "--forks", 2, *actors).stderr.count(COST) == 1


def test_scoring_says_it_of_a_judge_and_of_a_scorer(tmp_path):
    trialyard("run", *QUIZ, "--actor", "test_coverage:Direct", "--id", "t")
    judge = "--rubric", "Right?", "--judge", "test_coverage:Direct"
    done = trialyard("score", "t", *judge, "--max-cost", 1, "--json", status=1)
    assert done.stderr.count(COST) == 1 and COST in " ".join(json_lines(done)[0]["warnings"])
    assert CACHE in trialyard("score", "t", "--scorer", "builtins:callable", "--cache", tmp_path / "cache").stderr
