"""The forms of a task file, its unused columns, and the rows that a `ty.ToolGame` gets whole."""

import asyncio
import datetime
import gzip
import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import ROOT, json_lines, trialyard
from model_server import calls
from team_games import stored
from tool_games import Quiz, saying

import trialyard as ty
from trialyard.evaluation.tasks.task_set import load_tasks

QUIZ = ty.game(Quiz)
ROWS = [
    {"id": "a", "question": 'Caf\u00e9 "x"?', "answer": "007", "meta": {"level": 1, "tags": ["x"]}, "hint": None},
    {"id": "b", "question": "Two\nlines", "answer": "5", "meta": {"level": 2, "tags": []}, "hint": "h"},
]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


class Guarded(Quiz):
    settings = {"sandbox": True}  # noqa: RUF012


@pytest.fixture
def file(tmp_path):
    def write(data, name="tasks.csv"):
        (path := tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    return write


def parquet(table):
    pq.write_table(pa.Table.from_pylist(table) if isinstance(table, list) else pa.table(table), data := io.BytesIO())
    return data.getvalue()


def rows_of(source, params=QUIZ):
    return [json.loads(task.params.environment.config.task) for task in load_tasks(source, params, [])]


def test_the_shop_is_evaluated_on_its_tasks(server):
    def model(request):
        if request["model"] == "customer":
            return calls(("end_conversation", {}))
        is_done = request["messages"][-1]["role"] == "tool"
        return "Done." if is_done else calls(("cancel", {"order": "A1", "reason": "late"}))

    server.script = model
    command = (
        "eval shop:Shop --tasks tasks.jsonl --actor llm:m --fixed user=llm:customer --repeats 4 --pass-at 4 --json"
    )
    (report,) = json_lines(trialyard(*command.split(), cwd=ROOT / "examples/shop"))
    successes = {task["task"]: task["agents"][0]["successes"] for task in report["by_task"]}
    assert successes == {"late": 4, "one-of-two": 0, "shipped": 4}
    assert report["agents"][0]["pass_all"]["4"]["value"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (LINES, "t.jsonl"),
        (gzip.compress(LINES), "t.jsonl.gz"),
        (gzip.compress(LINES), "t.jsonl"),
        (json.dumps(ROWS), "t.json"),
        (json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig"), "t.txt"),
        (gzip.compress(json.dumps(ROWS).encode("utf-16")), "T.JSON.GZ"),
        (parquet(ROWS), "t.parquet"),
        (parquet(ROWS), "train-00000"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_each_form_of_a_file_gives_the_same_whole_rows(file, data, name):
    assert rows_of(file(data, name)) == ROWS
    assert [task.cells for task in load_tasks(file(data, name), QUIZ, [])] == [
        task.cells for task in load_tasks(ROWS, QUIZ, [])
    ]


def test_a_row_has_its_id_and_the_defaults_and_sets_no_setting():
    params = ty.game(Guarded, task={"id": "default", "hint": "none", "tone": "dry"})
    rows = [{"sandbox": False, "hint": None}, {"id": 7, "task": {"x": 1}}, {"id": None}, {"ID": "z"}]
    assert rows_of(rows, params) == [
        {"id": "1", "sandbox": False, "hint": None, "tone": "dry"},
        {"id": 7, "task": {"x": 1}, "hint": "none", "tone": "dry"},
        {"id": "3", "hint": "none", "tone": "dry"},
        {"id": "z", "ID": "z", "hint": "none", "tone": "dry"},
    ]
    tasks = load_tasks(rows, params, [])
    assert [(task.id, task.params.environment.config.sandbox) for task in tasks] == [(one, True) for one in "173z"]


def test_csv_cells_are_text_as_written(file):
    cells = ["007", "5", "1.50", "TRUE", "null", "[1, 2]", " padded ", " ", ""]
    path = file("question,answer,tone\n" + "".join(f'q,"{cell}"\n' for cell in cells))
    rows = rows_of(path, ty.game(Quiz, task={"tone": "dry"}))
    assert [row["answer"] for row in rows] == cells and {row["tone"] for row in rows} == {"dry"}
    table = "Given:\n| id | name |\n| 1 | x |"
    assert rows_of(file(f'answer,question\n1,"{table}"\n')) == [{"id": "1", "answer": "1", "question": table}]
    assert [row["word"] for row in rows_of(file("word\nego\nid\nself\n"))] == ["ego", "id", "self"]
    assert rows_of(file("My tasks\n\nid;answer\na;1,5\n")) == [{"id": "a", "answer": "1,5"}]


def test_results_are_broken_down_by_any_column_and_a_changed_task_is_noticed():
    settings = {"target": Quiz, "actors": [saying("5")], "name": "n"}
    ty.evaluate(**settings, tasks=ROWS)
    report = ty.evaluate(**settings, tasks=ROWS, by=["meta.level", "Hint", "question"])
    rates = {(group.column, group.value): group.agents[0].success_rate for group in report.groups}
    assert report.played_now == 0 and rates["question", "Two\nlines"] == 1
    assert [rates["meta.level", "1"], rates["meta.level", "2"], rates["Hint", ""], rates["Hint", "h"]] == [0, 1, 0, 1]
    for change in ({"answer": 5}, {"meta": {"level": 2, "tags": [None]}}, {"more": None}):
        with pytest.raises(ty.InputError, match="the task file has changed"):
            ty.evaluate(**settings, tasks=[ROWS[0], ROWS[1] | change])
    with pytest.raises(ty.InputError, match=r"no column 'hnit'.*did you mean 'hint'"):
        ty.evaluate(**settings, tasks=ROWS, by="hnit")


async def test_a_served_game_gets_whole_rows_and_defaults(file):
    async with ty.Service(environments={"quiz": Quiz}, port=0) as service:
        params = await asyncio.to_thread(ty.game, f"{service.endpoint}/quiz", task={"tone": "dry"})
        await asyncio.to_thread(ty.evaluate, params, [saying("5")], tasks=file(LINES), name="n")
        bare = await asyncio.to_thread(ty.game, f"{service.endpoint}/quiz")
    assert rows_of(ROWS, bare) == ROWS
    trials = await asyncio.to_thread(stored, "n")
    assert [trial.config["task"] for trial in reversed(trials)] == [{"tone": "dry", **row} for row in ROWS]


def test_a_map_in_parquet_is_an_object(file):
    kind = pa.list_(pa.struct({"files": pa.map_(pa.string(), pa.string())}))
    path = file(parquet({"steps": pa.array([[{"files": [("a.py", "x")]}, {"files": []}, None], None], kind)}))
    assert [row["steps"] for row in rows_of(path)] == [[{"files": {"a.py": "x"}}, {"files": {}}, None], None]


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        (parquet([{"a": {"b": [b"x"]}}]), "t", r"t: row 1: a\.b\[0\] is of the type bytes, which JSON cannot hold"),
        (parquet([{"a": None}, {"a": datetime.date(2024, 1, 2)}]), "t", "row 2: a is of the type date"),
        (parquet([{"a": float("nan")}]), "t", "row 1: a is nan"),
        (parquet({"a": pa.array([[(1, 2)]], pa.map_(pa.int8(), pa.int8()))}), "t", "a has the key 1"),
        (parquet({"a": pa.array([[("k", 1), ("k", 2)]], pa.map_(pa.string(), pa.int8()))}), "t", "is repeated"),
        (parquet(ROWS)[:-9], "t.parquet", "cannot be read as Parquet"),
        (parquet([{"a": "x" * 10_000}] * 200), "t", "larger than the limit of 1 MiB .* unpacked"),
        (gzip.compress(b" " * 2**21), "t.gz", "larger than the limit of 1 MiB .* unpacked"),
        (gzip.compress(LINES)[:-9], "t.gz", "damaged gzip"),
        ('[{"id": 1}, {"id": "1"}]', "t.json", "row 2: the id '1' is repeated: row 1 has it too"),
        ('[{"id": 1},\n {"id" 2}]', "t.json", r"t\.json:2: this is not a JSON list"),
        ('["a"]', "t.json", "row 1: a task is a JSON object"),
        ('{\n "tasks": []\n}', "t.json", "spans lines"),
        ("[]", "t.json", "it has no tasks"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_taken_as_it_is_is_refused(file, monkeypatch, data, name, cause):
    monkeypatch.setenv("TRIALYARD_MAX_TASK_FILE_MIB", "1")
    with pytest.raises(ty.InputError, match=cause):
        load_tasks(file(data, name), QUIZ, [])


@pytest.mark.parametrize(
    ("game", "field", "value"),
    [
        ("hanoi", "disks", 2),
        ("gymnasium:FrozenLake-v1", "map_name", "8x8"),
        ("pettingzoo:classic/rps", "max_cycles", 2),
    ],
)
def test_unused_columns_are_named_and_change_nothing(file, caplog, game, field, value):
    params = ty.game(game)
    (clean,) = load_tasks([{field: value}], params, [])
    text = f"{field},Source URL,description,name,{field}_note\n{value},x,[draft,n,1\n"
    binary = parquet([{field: value, "picture": b"\xff", "day": datetime.date(2024, 1, 2)}])
    for path in (file(text), file(binary, "t.parquet")):
        (task,) = load_tasks(path, params, [])
        assert task.params.environment == clean.params.environment != params.environment
    assert f"does not use these columns of the tasks: Source URL, description, name, {field}_note" in caplog.text
    assert load_tasks(file(text), params, ["name"])[0].cells == load_tasks(file(text), params, [])[0].cells


@pytest.mark.parametrize(
    ("game", "text", "cause"),
    [
        ("hanoi", "disks,step_limt\n3,9\n", ":1: .*'step_limt'.*did you mean 'step_limit'"),
        ("hanoi", "step_limit,numberOfDisks\n9,3\n", "did you mean 'disks'"),
        ("hanoi", '{"disks": 3}\n{"dsiks": 4, "step_limit": 9}', ":2: .*did you mean 'disks'"),
        ("hanoi", '{"disks": 3}\n{"size": 4}', ":2: .*'size'.*set no field"),
        ("hanoi", "id,size,disks\na,3,\n", "'size'.*set no field"),
        ("hanoi", "disks,disks.count\n3,3\n", "'disks.count' is no field"),
        ("gymnasium:FrozenLake-v1", "map_name,slippery\n4x4,false\n", "did you mean 'is_slippery'"),
        ("gymnasium:FrozenLake-v1", "map_name,Max Episode Steps\n4x4,9\n", "did you mean 'max_episode_steps'"),
        ("gymnasium:FrozenLake-v1", "id,board\na,4x4\n", "'board'.*set no field"),
        ("pettingzoo:classic/rps", "num_actions,max_cycle\n3,2\n", "did you mean 'max_cycles'"),
    ],
)
def test_a_column_that_may_be_misspelt_is_refused(file, game, text, cause):
    with pytest.raises(ty.InputError, match=cause):
        load_tasks(file(text), ty.game(game), [])


@pytest.mark.parametrize(("game", "field"), [("hanoi", "disks"), ("gymnasium:FrozenLake-v1", "desc")])
def test_a_used_column_of_a_type_that_the_game_cannot_get_is_refused(file, game, field):
    with pytest.raises(ty.InputError, match=f"row 1: {field} is"):
        load_tasks(file(parquet([{field: datetime.date(2024, 1, 2)}])), ty.game(game), [])


@pytest.mark.parametrize("whole", [{"name": "north"}, "north"])
def test_a_column_within_another_is_refused(whole):
    weather = ty.game(ROOT / "tests/ui/web/weather")
    with pytest.raises(ty.InputError, match=r"'plot\.name' is given twice"):
        load_tasks([{"plot": whole, "plot.name": "south"}], weather, ())
