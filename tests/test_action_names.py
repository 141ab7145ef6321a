"""A game's names for its actions, as people, models and records use them."""

import shutil

import pytest
from model_server import calls
from support import ROOT, json_lines, trialyard

import trialyard as ty

NAMES = "{space: orders.Action, names: {wait: {hold: {}}, Undo first: {cancel: 1}, rest: {hold: {}}}}"


@pytest.fixture
def orders(tmp_path):
    def write(names=NAMES):
        path = shutil.copytree(ROOT / "tests/orders", tmp_path / "orders", dirs_exist_ok=True) / "trial.yaml"
        path.write_text(path.read_text().replace("{space: orders.Action}", names))
        return path

    return write


def test_a_trial_file_names_actions_for_people_and_records(orders):
    done = trialyard("run", orders(), "--actor", "human", "--id", "a", stdin="wat\nREST\nundo_first\ncancel=2\n")
    assert "Actions with names: wait, Undo first" in done.stderr
    assert "'wat' is not the name of an action (wait, Undo first)" in done.stderr
    shown = [line.strip() for line in trialyard("trials", "show", "a").stdout.splitlines() if " plays " in line]
    assert shown == ["trader plays wait", "trader plays Undo first", 'trader plays {"cancel": 2}']
    history = json_lines(trialyard("trials", "show", "a", "--json"))[0]["history"]
    assert [tick["actions"]["trader"] for tick in history[:3]] == [{"hold": {}}, {"cancel": 1}, {"cancel": 2}]


@pytest.mark.parametrize(
    ("names", "problem"),
    [
        ("{'3': {cancel: 3}}", "'3' cannot be the name of an action"),
        ("{a_b: {cancel: 1}, AB: {cancel: 2}}", "'a_b' and 'AB', which read the same"),
        ("{undo: {cancle: 1}}", "did you mean 'cancel'"),
    ],
)
def test_a_bad_name_is_refused_with_its_line(orders, names, problem):
    with pytest.raises(ty.InputError, match=f"trial.yaml:6: .*{problem}"):
        ty.game(orders(f"{{space: orders.Action, names: {names}}}"))


def test_a_model_calls_a_tool_with_a_name(orders, server):
    server.script = [calls(("act_by_name", {"action": "wait"})), calls(("cancel", {"cancel": 4}))] * 2
    with ty.embedded() as client:
        trial = client.start(ty.game(orders()).with_actors("react:tiny?think=false"))
        assert trial.result().end.ok
        assert [tick.to_json()["actions"]["trader"] for tick in trial.history()[:2]] == [{"hold": {}}, {"cancel": 4}]
