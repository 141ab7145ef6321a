"""What models cost: reports, the limit and the cache."""

import shutil

import pytest
from commands import json_lines, trialyard
from helpers import TABLE_FILE, play
from model_server import KEY, PRICED, Status, completion, first_legal

import trialyard as ty

TICTACTOE = ty.game("tictactoe")


async def test_the_servers_cost_counts_and_else_the_prices(embedded, server):
    usage = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 400}}
    server.script = [completion("<Action> 1", usage=usage | {"cost": 7}), completion("<Action> 2", usage=usage)]
    actor = "llm:m?input_price=2&output_price=10&cached_price=0.5"
    result, _ = await play(embedded, TICTACTOE.with_actors(actor, actor).replace(max_steps=2))
    assert [actor.usage["cost"] for actor in result.actors] == [7, pytest.approx(0.0015)]
    with pytest.raises(ty.InputError, match="both input_price and output_price"):
        await embedded.start(TICTACTOE.with_actors("llm:m?input_price=1"))


def test_an_evaluation_stops_before_the_next_request_and_resumes(server):
    server.script = first_legal
    command = ["eval", "tictactoe", "--actor", f"m={PRICED}", "--actor", "minimax", "--trials", 6, "--name", "cup"]
    for _ in range(2):  # the limit is for the whole run
        (report,) = json_lines(trialyard(*command, "--max-cost", 4, "--concurrency", 1, "--json", status=1))
        assert (len(server.requests), report["cost"], report["trials"], report["missing"]) == (4, 4, 1, 5)
        assert (report["outages"], report["set_aside"], "its limit is 4" in report["warnings"][0]) == ({}, {}, True)
    assert "The run has cost" in trialyard(*command, "--max-cost", 100).stdout
    (report,) = json_lines(trialyard(*command, "--json"))
    assert (report["trials"], [agent["cost"] for agent in report["agents"]]) == (6, [len(server.requests), None])


def test_a_run_records_its_requests_in_flight_and_resumes_by_its_id(server):
    server.script = first_legal
    command = ["run", "tictactoe", "--actor", f"{PRICED}&concurrency=2", "--actor", "minimax", "--json"]
    command += ["--trials", 3, "--rollouts", 2, "--concurrency", 4]
    stopped = trialyard(*command, "--max-cost", 5, status=1)
    assert sum(one["actors"][0]["usage"].get("cost", 0) for one in json_lines(stopped)) == len(server.requests) <= 6
    results = json_lines(trialyard(*command, "--id", stopped.stderr.split()[-1]))
    assert [(one["rollout"], one["end"]["reason"]) for one in results] == [(0, "completed"), (1, "completed")] * 3
    summary = trialyard(*(word for word in command if word != "--json"), "--id", stopped.stderr.split()[-1]).stdout
    assert summary.splitlines()[-2].split()[-3] == str(len(server.requests))


@pytest.mark.parametrize(("actor", "requests"), [("llm:m", 1), (PRICED, 4)])
def test_a_model_in_another_process_is_held_to_the_limit_as_its_answers_come(server, spawn, actor, requests):
    server.script = first_legal
    address = spawn("trialyard", "serve", "--actor", f"m={actor}", "--port", 0).wait_for("Serving").split()[-1]
    game = ["tictactoe", "--actor", f"{address}/m", "--actor", "minimax", "--trials", 9, "--concurrency", 1]
    assert "the run was stopped" in trialyard("run", *game, "--max-cost", 4, status=1).stderr
    assert len(server.requests) == requests


def test_a_limit_is_never_off_for_want_of_prices(server):
    server.script = first_legal
    done = trialyard("run", "tictactoe", "--actor", "llm:m", "--max-cost", 1, status=1)
    assert (len(server.requests), "set input_price" in done.stderr) == (1, True)


def test_a_rerun_from_the_cache_costs_nothing_and_repeats_stay_distinct(server, tmp_path):
    def sampled(request):
        return f"{KEY} {len(server.requests)}\n{first_legal(request)}"

    def run(*more):
        game = ["tictactoe", "--actor", PRICED, "--actor", "minimax", "--max-steps", 3, "--seed", 1, "--trials", 2]
        done = trialyard("run", *game, *more, "--cache", tmp_path / "cache", "--json")
        with ty.embedded() as client:
            notes = [client.trial(one["id"]).history()[0].notes["x"]["requests"][0] for one in json_lines(done)]
        return [one["actors"][0]["usage"] for one in json_lines(done)], notes, done.stderr

    server.script = sampled
    for more, games in (((), 2), (("--rollouts", 2), 4)):
        server.requests.clear()
        (paid, first, _), (free, again, _) = run(*more), run(*more)
        assert len(server.requests) == 2 * games == sum(usage["cost"] for usage in paid)
        assert free == [{"cache_hits": 2, "cost": 0, "input_tokens": 0, "output_tokens": 0}] * games
        assert [(one["reply"], True) for one in first] == [(one["reply"], one["cache_hit"]) for one in again]
    files = list((tmp_path / "cache").iterdir())
    assert len(files) == 12 and not any(KEY in file.read_text() for file in files)
    for file in files:
        file.write_text('{"choices": ')
    assert "is sent again" in run()[2] and len(server.requests) == 12


async def test_equal_requests_at_temperature_0_are_sent_once(embedded, server, tmp_path):
    server.script = first_legal
    params = TICTACTOE.with_actors(f"llm:m?temperature=0&cache={tmp_path}/cache", "minimax")
    results = [result async for result in embedded.run(params.series(8))]
    assert (len(server.requests), sum(one.actors[0].usage.get("cache_hits", 0) for one in results)) == (3, 21)


def slow_judge(store, answer):
    """It answers only once the game is over."""

    def script(request):
        with ty.embedded(store=store) as client:
            for tick in client.trial(client.list(limit=1)[0].id).follow():
                if tick.tick == 2:
                    return answer

    return script


JUDGED = [TABLE_FILE, *(f"--seat={seat}" for seat in ("alice=player", "judy=judge")), "--actor", "helpers:One"]


def test_a_game_whose_judge_the_limit_stopped_is_played_again(server, store):
    server.script = slow_judge(store, '<Grade to="alice" score="1">Fine</Grade>')
    command = ["run", *JUDGED, "--actor", PRICED, "--id", "game", "--json"]
    (stopped,) = json_lines(trialyard(*command, "--max-cost", 1, status=1))
    assert (stopped["end"]["reason"], stopped["actors"][1]["dropped"]["cause"]) == ("completed", "max_cost")
    (whole,) = json_lines(trialyard(*command, "--max-cost", 9))
    assert (whole["actors"][1]["usage"]["cost"], whole["actors"][0]["feedback"]) == (3, 1)


def test_a_judges_wrong_key_stops_the_run_though_its_game_is_over(server, store):
    server.script = slow_judge(store, Status(401, "wrong key"))
    done = trialyard("run", *JUDGED, "--actor", "llm:m", "--trials", 5, "--concurrency", 1, status=1)
    assert (len(server.requests), "wrong key" in done.stderr) == (1, True)


@pytest.mark.parametrize("in_file", [False, True], ids=["--judge", "in the trial file"])
def test_an_evaluation_takes_a_judge_with_options_and_reports_its_grades_and_cost(server, tmp_path, in_file):
    server.script, judge = lambda request: '<Grade to="alice" score="7">Fine</Grade>', f"{PRICED}&rubric=Up to 10"
    shutil.copy(TABLE_FILE.with_name("table.proto"), tmp_path)
    seat = f"    - {{name: judy, actor_class: judge, implementation: '{judge if in_file else 'helpers:One'}'}}\n"
    (tmp_path / "trial.yaml").write_text(TABLE_FILE.read_text() + seat)
    command = ["eval", tmp_path, "--actor", "a=helpers:One", "--actor", "b=helpers:One", "--trials", 2]
    printed = trialyard(*command, *[] if in_file else ["--judge", judge]).stdout
    assert "cost 6 in all, 6 of it for 'judy'." in printed and printed.count("7.000") == 2
    assert server.requests[0]["model"] == "m" and "Up to 10" in str(server.requests[0])
    assert "the game has 1 judge" in trialyard(*command, "--judge", "random", "--judge", "random", status=2).stderr


def test_cached_replies_are_their_owners_alone(server, tmp_path):
    server.script = first_legal
    trialyard("run", "tictactoe", "--actor", "llm:m", "--max-steps", 1, "--cache", tmp_path / "cache")
    assert [path.stat().st_mode & 0o777 for path in (tmp_path / "cache").iterdir()] == [0o600]
