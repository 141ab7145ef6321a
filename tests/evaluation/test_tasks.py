"""One agent alone, and task sets."""

import asyncio
import json
import os
from fractions import Fraction

import gymnasium
import pytest
from commands import json_lines, trialyard
from helpers import TABLE, Observation, One, comparable
from team_games import Strong, stored

import trialyard as ty
from trialyard.cli.evaluation_text import render
from trialyard.evaluation.recorded import recorded_scores
from trialyard.evaluation.reporting.analysis import build_report
from trialyard.evaluation.tasks.task_set import load_tasks

CLEAN = "id,disks,step_limit,level\nsmall,2,,easy\nmiddle,3,7,easy\nshort,4,7,hard\n"
ARGUMENTS = f"gymnasium:{__name__}:Arguments"
EXAMPLE = ["eval", "hanoi", "--actor", "hanoi-solver", "--repeats", 3, "--pass-at", "1,2", "--by", "level"]


@pytest.fixture
def tasks(tmp_path):
    def write(text=CLEAN, name="tasks.csv"):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


class Quota(ty.Environment):
    """Of each task's tries, the first `ticks` are won."""

    def __init__(self, counts):
        self.counts = counts

    def reset(self, trial):
        self.counts[trial.config.ticks] = tries = self.counts.get(trial.config.ticks, 0) + 1
        self.outcome = "win" if tries <= trial.config.ticks else "loss"
        return ty.Step({"alice": Observation()})

    def step(self, actions):
        return ty.Step(outcomes={"alice": self.outcome}, done=True)


class Flaky(ty.Actor):
    def act(self, turn):
        if os.environ.get("DOWN") and len(turn.observation.pegs) == 3:
            raise ty.Unavailable("down")
        return turn.legal_actions[0]


def test_the_example_reports_by_task_resumes_and_exports(tasks, tmp_path):
    command = [*EXAMPLE, "--tasks", tasks(), "--name", "set"]
    text = trialyard(*command).stdout
    assert all(words in text for words in ("9 trials of 3 tasks", "pass@2", "pass^2", "0.667 [", "A success is a win"))
    (report,) = json_lines(trialyard(*command, "--json"))
    groups = {one["value"]: (one["tasks"], one["agents"][0]["success_rate"]) for one in report["groups"]}
    assert groups == {"easy": (2, 1), "hard": (1, 0)}
    trials = stored("set")
    assert len({trial.seed for trial in trials}) == len(trials) == 9
    assert {(t.properties["task"], t.config["disks"]) for t in trials} == {("small", 2), ("middle", 3), ("short", 4)}
    trialyard("export", tmp_path / "rows.jsonl", "--run", "set")
    rows = (tmp_path / "rows.jsonl").read_text().splitlines()
    assert {json.loads(row)["task"] for row in rows} == {"small", "middle", "short"}

    async def as_the_page_has_it():
        async with ty.embedded() as client:
            return build_report(await recorded_scores(client, "set")).to_json()

    assert json.loads(json.dumps(asyncio.run(as_the_page_has_it()))) == {**report, "played_now": None}
    tasks(CLEAN.replace("4,7", "4,8"))
    assert "the task file has changed" in trialyard(*command, status=2).stderr


def test_pass_at_k_is_exact():
    counts = {}
    params = TABLE.with_environment(lambda: Quota(counts)).replace(actors=TABLE.actors[:1])
    (agent,) = ty.evaluate(
        params, [One], tasks=[{"ticks": wins} for wins in (0, 1, 2, 5)], repeats=5, pass_at=[1, 2, 5]
    ).agents
    # Of the 10 pairs of five tries, 4 hold the one success, 7 hold one of two, and 1 holds both.
    at_least_one = {1: Fraction(0 + 1 + 2 + 5, 20), 2: Fraction(0 + 4 + 7 + 10, 40), 5: Fraction(3, 4)}
    every = {1: Fraction(8, 20), 2: Fraction(0 + 0 + 1 + 10, 40), 5: Fraction(1, 4)}
    assert {k: one.value for k, one in agent.pass_at.items()} == pytest.approx(at_least_one)
    assert {k: one.value for k, one in agent.pass_all.items()} == pytest.approx(every)
    assert (agent.success_rate, agent.wins, agent.losses) == (pytest.approx(0.4), 8, 12)


def test_repeats_do_not_narrow_an_interval_that_the_tasks_decide():
    few, many = (ty.evaluate("hanoi", ["hanoi-solver"], tasks=[{"disks": 1}, {"disks": 2}], repeats=n) for n in (1, 20))
    assert few.agents[0].success_interval == many.agents[0].success_interval


def test_agents_are_compared_task_by_task_on_the_same_seeds():
    tasks = [{"disks": 3 + index % 2, "step_limit": 20 + index} for index in range(12)]
    report = ty.evaluate("hanoi", ["hanoi-solver", "random"], tasks=tasks, repeats=2, by="disks", seed=1, name="two")
    assert (report.trials, report.pairings[0].wins, report.pairings[0].better) == (48, 24, "hanoi-solver")
    assert [(group.value, group.pairings[0].wins) for group in report.groups] == [("3", 12), ("4", 12)]
    seeds = {
        label: {(t.properties["task"], t.seed) for t in stored("two") if t.actors[0].label == label}
        for label in ("random", "hanoi-solver")
    }
    assert seeds["random"] == seeds["hanoi-solver"] and len(seeds["random"]) == 24
    meeting = ty.evaluate(TABLE, [Strong, One], tasks=[{"ticks": 1}, {"ticks": 2}], repeats=2)
    assert (meeting.versus, meeting.trials, meeting.pairings[0].score) == (True, 8, 1)


def test_one_agent_alone_and_its_gate():
    solver, chance = (
        ty.evaluate("hanoi", [agent], trials=40, seed=1, gate=0.8) for agent in ("hanoi-solver", "random")
    )
    assert (solver.agents[0].success_rate, solver.agents[0].mean_return, solver.passes_gate) == (1, 1, True)
    assert chance.agents[0].success_interval[1] < 0.8 and chance.passes_gate is False
    assert (
        "Gate FAILED" in trialyard("eval", "hanoi", "--actor", "random", "--trials", 9, "--gate", 0.5, status=3).stdout
    )
    with pytest.raises(ty.InputError, match="give a second actor"):
        ty.evaluate("tictactoe", ["minimax"])


def test_a_game_with_no_outcomes_needs_to_be_told_what_a_success_is():
    settings = {"target": "gymnasium:CartPole-v1", "actors": ["random"], "trials": 20, "seed": 1, "name": "pole"}
    report = ty.evaluate(**settings)
    assert report.agents[0].success_rate is None and "--success-return" in report.warnings[0]
    returns = [trial.actors[0].total_reward for trial in stored("pole")]
    assert ty.evaluate(**settings, success_return=20).agents[0].success_rate == sum(one >= 20 for one in returns) / 20


class Paid(ty.Environment):
    def reset(self, trial):
        self.weight = trial.config.weight
        return ty.Step({"a": trial.config})

    def step(self, actions):
        return ty.Step(rewards={"a": self.weight}, done=True)


@pytest.fixture
def quiz(tasks):
    tasks('syntax = "proto3"; message Quiz { string answer = 1; float weight = 2; }', "quiz.proto")
    text = """
        import: {proto: [quiz.proto]}
        environment: {config_type: Quiz}
        actor_classes: [{name: player, observation: {space: Quiz}, action: {space: Quiz}}]
        trial_params: {actors: [{name: a, actor_class: player}]}
    """
    return ty.game(tasks(text, "quiz.yaml")).with_environment(Paid)


def test_a_tasks_values_arrive_as_they_were_written_or_are_refused(quiz, tasks):
    path = tasks("answer,weight\n  indented ,0.7\n1.50,0.69\n")
    assert ty.evaluate(quiz, ["random"], tasks=path, success_return=0.7, name="n").agents[0].success_rate == 0.5
    assert {trial.config["answer"] for trial in stored("n")} == {"  indented ", "1.50"}
    for row, cause in (
        ('{"answer": 1.50}', "put quotes"),
        ('{"answer": true}', "put quotes"),
        ('{"weight": 1e60}', "too large"),
    ):
        with pytest.raises(ty.InputError, match=f":1: .*{cause}"):
            ty.evaluate(quiz, ["random"], tasks=tasks(row))


def test_tasks_set_the_arguments_of_an_outside_game(tasks):
    path = tasks("map_name,is_slippery,kind\n4x4,FALSE,small\n8x8,true,large\n")
    report = ty.evaluate("gymnasium:FrozenLake-v1", ["random"], tasks=path, by=["kind", "map_name"], name="lake")
    assert [group.value for group in report.groups] == ["large", "small", "4x4", "8x8"]
    assert [trial.config for trial in stored("lake")] == [
        {"map_name": "8x8", "is_slippery": True},
        {"map_name": "4x4", "is_slippery": False},
    ]
    with pytest.raises(ty.InputError, match=r"tasks\.csv:1: .*'kind'"):
        ty.evaluate("gymnasium:FrozenLake-v1", ["random"], tasks=tasks("kind\nsmall\nlarge\n"))


def test_an_outage_leaves_a_task_missing_until_the_run_is_resumed(tasks, monkeypatch):
    settings = {"target": "hanoi", "actors": [Flaky], "tasks": tasks(), "by": "level", "retries": 0, "seed": 1}
    monkeypatch.setenv("DOWN", "1")
    report = ty.evaluate(**settings, name="n", gate=0)
    assert report.missing == 1 and "on the task 'middle'" in report.warnings[0]
    assert "no gate passes while games are missing" in render(report)
    monkeypatch.delenv("DOWN")
    resumed, whole = ty.evaluate(**settings, name="n"), ty.evaluate(**settings, name="n", store=":memory:")
    assert (resumed.missing, resumed.outages) == (0, {"unreachable": 1})
    assert comparable(resumed.to_json())["agents"] == comparable(whole.to_json())["agents"]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(), "tasks.csv"),
        (CLEAN.replace(",", ";").replace(";7;", ";7,0;"), "tasks.csv"),
        (CLEAN.replace(",", "\t").encode("utf-16"), "tasks.txt"),
        (f"```csv\n{CLEAN}```\n", "tasks.csv"),
        (CLEAN.replace(",7,", ",7.00E+00,"), "tasks.csv"),
        ("sep=|\n" + CLEAN.replace(",", "|"), "tasks.csv"),
        ("My tasks,,,\n,,,\n" + CLEAN.replace("easy\n", "easy,,\n,,,\n\n"), "tasks.csv"),
        (
            CLEAN.replace("id,disks,step_limit,level", '"ID", Disks ,Step Limit,LEVEL').replace(",2,", ", 2.0 ,"),
            "t.csv",
        ),
        (
            '\ufeff{"id": "small", "disks": 2, "level": "easy"}\r\n\r\n'
            '{"level": "easy", "id": "middle", "Disks": 3, "stepLimit": "7"}\n'
            '{"id": "short", "disks": 4.0, "step_limit": 7, "level": "hard"}',
            "tasks.jsonl",
        ),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tasks, text, name):
    settings = {"target": "hanoi", "actors": ["hanoi-solver"], "by": "level", "name": "n"}
    clean = ty.evaluate(**settings, tasks=tasks(name="clean.csv"))
    assert ty.evaluate(**settings, tasks=tasks(text, name)) == clean  # as a resumed run, so it is the same task set


@pytest.mark.parametrize(
    ("text", "settings", "cause"),
    [
        ("id,disk\na,3\n", {}, r"csv:1: the column 'disk' is no field.*did you mean 'disks'"),
        ("\ndisks\n3\nthree\n", {}, r"csv:4: disks is a whole number, not 'three'"),
        ("disks\n99\n", {}, r"csv:2: disks is from 1 to 32"),
        ("id,disks\na,3\n\na,4\n", {}, r"csv:4: the id 'a' is repeated: line 2"),
        ("id,disks\n2,3\n,4\n", {}, r"csv:3: the id '2' is repeated"),
        ("disks,Disks\n3,4\n", {}, r"csv:1: there are two columns"),
        ("disks\n3,4\n", {}, r"csv:2: '4' is in column 2"),
        ('id,disks\n"a,3\nb,4\n', {}, r"csv:2: this row's quotes"),
        ("disks;step_limit\n3;1.000\n", {}, r"csv:2: the point in '1.000'"),
        ("id,disks\na,2\nb,3\nTotal,5\n", {}, r"csv:4: this row is the total"),
        ("id,disks\na\x1b[0m,2\n", {}, r"csv:2: an id is a number or a name"),
        ("disks\n", {}, r"csv: it has no tasks"),
        ('{"disks": 3}\n{"disks": [3]}\n', {}, r"csv:2: disks is a single value"),
        ('{"disks": 3}\n{"disks": 3\n', {}, r"csv:2: this is not one JSON object"),
        ('{"disks": 3, "disks": 4}\n', {}, r"csv:1: 'disks' is given twice"),
        ('[{"disks": 3}, {"disks": "x"}]', {}, r"csv: row 2: disks is a whole number"),
        ("disks\n3\n", {"by": "level"}, r"csv:1: there is no column 'level'"),
        ("disks\n3\n", {"repeats": 2, "pass_at": [3]}, r"pass@3 needs a k from 1 to the number of repeats"),
        ("disks\n3\n", {"trials": 5}, r"with --repeats, and not --trials"),
    ],
)
def test_a_mistake_is_refused_before_any_game(tasks, store, text, settings, cause):
    with pytest.raises(ty.InputError, match=cause):
        ty.evaluate("hanoi", ["hanoi-solver"], tasks=tasks(text), **settings)
    assert not store.exists()


class Arguments(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)

    def __init__(self, answer: str | None = None, word="", size: int = 0, other=None):
        pass

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1, True, False, {}


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("answer", ["1.50", "18", "1e3"], ["1.50", "18", "1e3"]),
        ("answer", ["True", "null", "[1, 2]", " padded "], ["True", "null", "[1, 2]", " padded "]),
        ("word", ["007", "7"], ["007", "7"]),
        ("other", ["Lisbon", "1.50", "True", "[draft] a"], ["Lisbon", "1.50", "True", "[draft] a"]),
        ("other", ["1", "2,5"], [1.0, 2.5]),
        ("other", ["1", "2"], [1, 2]),
        ("other", ["TRUE", "false"], [True, False]),
        ("other", ["[1]", "[a, b]"], [[1], ["a", "b"]]),
    ],
)
def test_a_cell_reaches_a_str_argument_as_written_and_a_column_has_one_type(tasks, column, cells, expected):
    path = tasks(f"id;{column}\n" + "".join(f'{number};"{cell}"\n' for number, cell in enumerate(cells)))
    found = [task.params.environment.options[column] for task in load_tasks(path, ty.game(ARGUMENTS), [])]
    assert (found, list(map(type, found))) == (expected, list(map(type, expected)))


def test_a_cell_of_another_type_than_its_argument_declares_is_refused(tasks):
    with pytest.raises(ty.InputError, match=r"tasks\.csv:3: size is a whole number, not 'five'"):
        load_tasks(tasks("size\n4\nfive\n"), ty.game(ARGUMENTS), [])
    with pytest.raises(ty.InputError, match=r"answer is text, so put quotes around 1\.5"):
        load_tasks([{"answer": 1.5}], ty.game(ARGUMENTS), [])


def test_a_config_on_the_command_line_reaches_a_str_argument_as_written():
    (result,) = json_lines(trialyard("run", ARGUMENTS, "--config", "answer=1.50", "--config", "other=1.50", "--json"))
    assert result["config"] == {"answer": "1.50", "other": 1.5}
