"""A game's named scores in reports, and the choice of the one that decides."""

import json

import pytest
from commands import json_lines, trialyard
from model_server import PRICED, calls
from scored_games import Marked, Repeats, marked, tasks_of
from tool_games import TASK, Cancels, Counter, Leaves

import trialyard as ty
from trialyard.cli.evaluation_text import render

RUDE = {"success": True, "polite": False, "steps": 2}
KIND = {"success": False, "polite": True, "steps": 6}


def found(name, success):
    with ty.embedded() as client:
        return sorted(one.properties["task"] for one in client.results(properties={"run": name}, success=success))


def rows(report):
    return [" ".join(line.split()) for line in render(report).splitlines()]


def test_each_score_has_a_mean_and_an_interval_over_tasks_also_by_group():
    says = [{"steps": 2, "polite": False, "success": True}, KIND, KIND, KIND]
    report = marked(*says, repeats=5, by="level")
    (own,) = report.agents
    assert [(name, one.mean, one.is_truth) for name, one in own.scores.items()] == [
        ("success", 0.25, True),
        ("steps", 5, False),
        ("polite", 0.75, True),
    ]
    assert own.scores["polite"].interval == pytest.approx((0.194, 0.994), abs=1e-3)  # that of 3 in 4, not 15 in 20
    assert own.scores["success"].interval == own.success_interval
    assert own.scores["steps"].interval == pytest.approx((5 - 3.182, 5 + 3.182), abs=1e-3)
    assert [group.agents[0].scores["steps"].mean for group in report.groups] == [4, 6]
    assert report.by_task[0].agents[0].scores == {"success": 1, "steps": 2, "polite": 0}
    assert report.to_json()["agents"][0]["scores"]["steps"]["lacking"] == 0
    assert {"polite Repeats 0.750 [0.194, 0.994]", "b polite Repeats 1.000 [0.158, 1.000]"} <= set(rows(report))


def test_a_few_equal_fractions_are_not_taken_for_a_sure_mean():
    low, high = marked(0.5, 0.5, 0.5).agents[0].scores["score"].interval
    assert low < 0.1 and high > 0.9


@pytest.mark.parametrize(
    ("scores", "options", "rate"),
    [
        (True, {}, 1),
        (1.0, {}, 1),
        (0.9, {}, 0),
        (7, {}, None),
        (7, {"success_return": 7}, 1),
        (KIND, {}, 0),
        (KIND, {"success": "polite"}, 1),
        (RUDE, {"success": "polite"}, 0),
        (RUDE, {"success": "steps"}, None),
        (KIND, {"success": "steps", "success_return": 6}, 1),
        (RUDE, {"success": "steps", "success_return": 6}, 0),
    ],
)
def test_success_follows_the_score_alike_at_a_step_limit(scores, options, rate):
    report = marked(scores, f"stall {json.dumps(scores)}", name="r", **options)
    assert report.agents[0].success_rate == rate
    assert (found("r", True), found("r", False)) == (["t0", "t1"] * (rate == 1), ["t0", "t1"] * (rate == 0))
    assert ["--success-return" in warning for warning in report.warnings] == [True] * (rate is None)


def test_to_stall_is_compared_by_its_score():
    class Half(ty.Actor):
        def act(self, turn):
            return "-0.5"

    (pairing,) = marked("stall 0", "stall -0.5", "stall -1", others=[Half]).pairings
    assert (pairing.wins, pairing.draws, pairing.losses, pairing.undecided) == (1, 1, 1, 0)


def test_passes_gates_comparisons_and_exports_follow_the_chosen_score(export):
    class Rude(ty.Actor):
        def act(self, turn):
            return json.dumps(RUDE)

    options = {"others": [Rude], "repeats": 2, "pass_at": [2], "gate": 0.1, "name": "r"}
    by_main = marked(*[KIND] * 8, **options)
    assert (by_main.pairings[0].better, by_main.passes_gate, by_main.agents[0].pass_all[2].value) == ("Rude", False, 0)
    assert {row["actor"] for row in export("jsonl", success=True)} == {"Rude"}
    chosen = marked(*[KIND] * 8, success="polite", **options)
    assert (chosen.pairings[0].better, chosen.passes_gate, chosen.agents[0].pass_all[2].value) == ("Repeats", True, 1)
    assert (chosen.played_now, chosen.success_means) == (0, "a game in which the score 'polite' is true")
    assert {row["actor"] for row in export("jsonl", success=True)} == {"Repeats"}


def test_an_unknown_score_stops_the_run_at_its_first_games_which_are_kept():
    with pytest.raises(ty.InputError, match=r"no game .* 'polit'; did you mean 'polite'.*name the run r$"):
        marked(*[RUDE] * 30, success="polit", name="r", concurrency=2)
    played = found("r", True)  # so the wrong name was not kept
    assert 1 <= len(played) <= 3
    with pytest.raises(ty.InputError, match="'step'"):
        marked(*[RUDE] * 30, worst={"step": 0}, name="r")
    assert found("r", True) == played
    report = marked(*[RUDE] * 30, success="polite", name="r")
    assert (report.played_now, report.no_result) == (30 - len(played), [])


def test_a_score_that_only_some_of_the_first_games_have_is_not_refused():
    assert marked(False, KIND, False, KIND, success="polite", concurrency=2).agents[0].success_rate == 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--success", "won"], "only a ty.ToolGame has scores"),
        (["--success", ""], "the name of a score"),
        (["--worst", "steps"], "NAME=NUMBER"),
        (["--worst", "steps=nan"], "finite number"),
    ],
)
def test_wrong_options_are_refused_before_there_is_a_store(store, arguments, message):
    assert message in trialyard("eval", "hanoi", "--actor", "random", *arguments, status=2).stderr
    assert not store.exists()


def test_the_report_says_why_a_number_has_no_mean():
    says = RUDE, KIND, "forfeit"
    assert "steps Repeats - 1" in rows(report := marked(*says, name="r"))
    assert any("--worst steps=VALUE" in warning for warning in report.warnings)
    middle = marked(*says, name="r", worst={"steps": 4})
    assert middle.agents[0].scores["steps"].mean is None and "some have more" in middle.warnings[0]
    assert marked(*says, name="r", worst={"steps": 10}).agents[0].scores["steps"].mean == 6


def test_a_simulated_users_cost_is_reported_apart(server):
    server.script = lambda request: calls(("end_conversation", {}))
    command = ["eval", "tool_games:Counter", "--config", f"task={json.dumps(TASK)}", "--trials", 2, "--name", "r"]
    command += ["--actor", "tool_games:Cancels", "--fixed", f"user={PRICED}"]
    assert "The run has cost 2 in all, 2 of it for 'user'." in trialyard(*command).stdout
    (report,) = json_lines(trialyard(*command, "--json"))
    assert (report["other_costs"], report["agents"][0]["cost"]) == ({"user": 2}, None)


def test_a_scorer_that_raises_after_the_users_reply_is_a_failure_that_names_its_task():
    class Broken(Counter):
        def score(self, answer):
            return self.task["id"] == "fine" or self.task["no such column"]

    tasks = [TASK | {"id": name} for name in ("bad", "fine", "worse")]
    report = ty.evaluate(Broken, [Cancels], fixed={"user": Leaves}, tasks=tasks, name="r")
    (own,) = report.agents
    assert (own.success_rate, own.failed_tries, report.missing) == (pytest.approx(1 / 3), {"score_error": 2}, 0)
    assert any("on the tasks 'bad', 'worse'" in one and "KeyError: 'no such column'" in one for one in report.warnings)
    assert found("r", False) == ["bad", "worse"]


@pytest.mark.usefixtures("no_retry_pause")
def test_a_game_that_fails_in_any_way_on_the_users_reply_is_the_agents_failure():
    class Broken(Counter):
        async def step(self, actions):
            assert "user" not in actions
            return await super().step(actions)

    report = ty.evaluate(Broken, [Cancels], fixed={"user": Leaves}, tasks=[TASK])
    assert report.agents[0].failed_tries == {"game_error": 1} and "on the task 't1'" in report.warnings[-1]


def test_a_scorers_failure_is_the_commands_too(tmp_path):
    (path := tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks_of([True, "words"]))))
    actor = f"scored_games:{Repeats.__name__}"
    done = trialyard("eval", f"scored_games:{Marked.__name__}", "--actor", actor, "--tasks", path, status=1)
    assert "0 of 1 (1 score_error)" in done.stdout
