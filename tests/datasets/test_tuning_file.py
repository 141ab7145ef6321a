"""The order and the form of a tuning file's rows. `loading_scenario.py` gives such files to the real loader."""

import io
import json

import pytest

from trialyard.datasets import tuning_file
from trialyard.datasets.tuning_file import TuningFile


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(tuning_file, "FIRST_CHUNK", 2000)


def written(rows):
    file = io.BytesIO()
    tuning = TuningFile(io.BytesIO())
    for row in rows:
        tuning.add(row)
    tuning.write_to(file)
    return [json.loads(line) for line in file.getvalue().splitlines()]


def said(content, **others):
    return {"messages": [{"role": "assistant", "content": content}], **others}


def test_rows_keep_their_order_unless_a_type_comes_late():
    rows = [said("a", tick=tick, weights="w" if tick == 2 else None) for tick in range(100)]
    assert written(rows) == rows


@pytest.mark.parametrize(
    ("early", "late"), [(None, "w"), (1, 1.5), ([], [1]), ([None], ["win"]), ({"a": None}, {"a": 1}), ({"a": 1}, {})]
)
def test_a_row_with_a_late_type_is_moved_to_the_start(early, late):
    rows = [said("a", tick=tick, value=late if tick > 89 else early) for tick in range(100)]
    ticks = [row["tick"] for row in written(rows)]
    assert (sorted(ticks[:2]), ticks[2:]) == ([0, 90], [*range(1, 90), *range(91, 100)])


def test_objects_whose_keys_always_differ_move_no_more_rows():
    rows = [said("a", value={f"key {number}": number}) for number in range(100)]
    assert written(rows) == rows


def test_rows_too_long_for_the_first_chunk_are_named_with_the_remedy(caplog):
    written([said("a" * 3000), said("a" * 3000, weights="w")])
    assert "load_dataset needs chunksize=30" in caplog.text


@pytest.mark.parametrize("contents", [["2026-01-02", "a"], ["42", [{"type": "text", "text": "a"}]]])
def test_one_message_is_marked_where_the_loader_would_change_a_text(contents):
    first, second = written(map(said, contents))
    assert (first["messages"][0].pop("verbatim"), [first, second]) == (True, list(map(said, contents)))


def test_values_that_the_loader_refuses_are_written_as_text():
    (row,) = written([said("\ud83d \U0001f600 \\ud83d", numbers=[10**30, 2**64 - 1, float("nan")])])
    assert row == said("\\ud83d \U0001f600 \\ud83d", numbers=[str(10**30), 2**64 - 1, "NaN"])
