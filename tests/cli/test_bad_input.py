"""Input that is too deep, too long or full of terminal escapes gets a quick, plain refusal."""

import json
import time

import pytest
from commands import trialyard

import trialyard as ty
from trialyard.cli.cogment.flags import read_properties
from trialyard.evaluation.tasks.task_set import load_tasks
from trialyard.spec.document import parse
from trialyard.spec.notation import parse_pairs
from trialyard.spec.spaces.json_space import space_for

LAKE = "gymnasium:FrozenLake-v1"


def nested(depth):
    return "[" * depth + "]" * depth


def read_tasks(path, text):
    path.write_text(text)
    return load_tasks(path, ty.game(LAKE), ())


@pytest.mark.parametrize("depth", [65, 900, 100_000])
def test_a_deep_task_is_refused_with_its_line(tmp_path, depth):
    with pytest.raises(ty.InputError, match=r"tasks.jsonl:2: .*TRIALYARD_MAX_FILE_DEPTH"):
        read_tasks(tmp_path / "tasks.jsonl", f'{{"is_slippery": true}}\n{{"desc": {nested(depth)}}}\n')


def test_a_deep_cell_is_refused_and_not_taken_for_text(tmp_path):
    with pytest.raises(ty.InputError, match=r"tasks.csv:2: .*TRIALYARD_MAX_FILE_DEPTH"):
        read_tasks(tmp_path / "tasks.csv", f"desc\n{nested(100)}\n")


def test_a_task_that_holds_itself_is_refused():
    loop = []
    loop += [loop, loop]
    with pytest.raises(ty.InputError, match="TRIALYARD_MAX_FILE_DEPTH"):
        load_tasks([{"desc": loop}], ty.game(LAKE), ())


def test_deep_arguments_are_refused():
    with pytest.raises(ty.InputError, match="TRIALYARD_MAX_FILE_DEPTH"):
        parse_pairs(["a." * 3000 + "b=1"])
    with pytest.raises(ty.InputError, match="TRIALYARD_MAX_FILE_DEPTH"):
        read_properties(f'{{"a": {nested(5000)}}}')


def test_a_deep_move_or_schema_is_refused():
    lake = ty.game(LAKE).spec.actor_classes["player"].action_space
    for space in (space_for('{"type": "array"}'), lake):
        with pytest.raises(ty.InputError):
            space.from_text(nested(700))
        with pytest.raises(ty.InputError):
            space.from_json(json.loads(nested(700)))
    with pytest.raises(ty.InputError, match="nested too deeply"):
        space_for('{"items":' * 700 + "{}" + "}" * 700)


def test_a_repeated_key_among_many_is_found_quickly(tmp_path):
    line = "{" + ",".join(f'"k{number}":1' for number in range(100_000)) + ',"k99999":2}'
    began = time.process_time()
    with pytest.raises(ty.InputError, match="'k99999' is given twice"):
        read_tasks(tmp_path / "tasks.jsonl", line)
    assert time.process_time() - began < 5


def test_many_unclosed_variables_are_read_quickly():
    began = time.process_time()
    assert parse("'${UNSET_IN_TESTS:-a}" + "${" * 200_000 + "'") == "a" + "${" * 200_000
    assert time.process_time() - began < 5


def test_a_number_of_thousands_of_digits_is_refused(tmp_path):
    with pytest.raises(ty.InputError, match="5,000 digits"):
        ty.game(LAKE, **parse_pairs(["size=" + "1" * 5000]))
    with pytest.raises(ty.InputError, match=r"tasks.csv:2: "):
        read_tasks(tmp_path / "tasks.csv", "success_rate\n" + "1" * 5000)


TITLE = "\x1b]0;title\x07\x9b2J"


@pytest.mark.parametrize(
    "arguments",
    [("eval", "hanoi", "--pass-at", TITLE), ("run", "hanoi", TITLE), (f"--{TITLE}",), ("trials", TITLE)],
    ids=["value", "extra", "option", "command"],
)
def test_a_usage_error_shows_control_characters_written_out(arguments):
    shown = trialyard(*arguments, status=2).stderr
    assert shown.startswith("Usage: ")
    assert "\\x1b]0;title" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_name_too_long_for_a_file_is_refused():
    assert trialyard("run", "a" * 5000, status=2).stderr.endswith("is too long for a file\n")
