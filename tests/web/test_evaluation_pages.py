"""Evaluations in the page."""

import json

import pytest
from pages import call
from playwright.sync_api import expect
from support import json_lines, trialyard

import trialyard as ty


@pytest.mark.slow
def test_evaluations_lead_to_their_games_and_the_list_pages_and_filters(site, visit):
    trialyard("run", "gymnasium:FrozenLake-v1", "--id", "lake")
    agents = ["--actor", "random", "--actor", "minimax", "--actor", "other=random"]
    (report,) = json_lines(trialyard("eval", "tictactoe", *agents, "--trials", 30, "--name", "cup", "--json"))
    page = visit((url := site()) + "#/evaluations")
    assert call(url, "/api/evaluation?name=cup")[1] == report
    page.get_by_role("link", name="cup").click()
    expect(page.locator("tbody tr").first).to_contain_text("minimax")
    page.get_by_role("link", name="random vs minimax").click()
    expect(page.locator("a.id")).to_have_count(25)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("a.id")).to_have_count(5)
    page.goto(url + "#/trials")
    page.get_by_label("End reason").select_option("forfeit")
    expect(page.get_by_text("No trial matches")).to_be_visible()
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.locator("a.id")).to_have_count(25)
    page.get_by_label("Id begins with").fill("la")
    page.get_by_role("link", name="lake").click()
    expect(page.locator("span.id")).to_have_text("lake")


@pytest.mark.slow
def test_an_evaluation_of_versions_plots_their_ratings_and_a_fork_leads_to_its_parent(site, visit):
    with ty.embedded() as client:
        for move in (b"take one", b"take two", b"best"):
            client.weights.publish("s", move)
    ty.evaluate("text_games:Sticks", ["net=policies:Scripted?weights=s@1..3", "random"], trials=20, name="rise")
    page = visit(site() + "#/evaluation?name=rise")
    points = page.get_by_role("img", name="Ratings by version").locator("circle")
    expect(points).to_have_count(3)
    first, _, last = (point.bounding_box() for point in points.all())
    assert first["x"] < last["x"] and first["y"] > last["y"]
    expect(page.locator("figcaption .key")).to_have_text(["net", "random"])
    with ty.embedded() as client:
        client.fork("rise-0-0", tick=1, environment="text_games:Sticks", actors=["random"] * 2, id="other").result()
    page.goto(page.url.partition("#")[0] + "#/trial?id=other")
    page.get_by_role("link", name="forked at tick 1").click()
    expect(page.locator("span.id")).to_have_text("rise-0-0")


@pytest.mark.slow
def test_an_evaluation_shows_its_tasks_teams_and_gate(site, visit, tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text("id,step_limit,level\na,7,<b>roomy</b>\nb,6,tight\n")
    options = {"tasks": tasks, "repeats": 2, "pass_at": [2], "by": "level", "gate": 0.9}
    solved = ty.evaluate("hanoi", ["hanoi-solver"], name="solved", **options)
    ty.evaluate("werewolf", ["werewolf-scripted", "random"], trials=7, tables="mixed", name="village")
    page = visit((url := site()) + "#/evaluations")
    assert call(url, "/api/evaluation?name=solved")[1] == json.loads(json.dumps(solved.to_json()))
    page.get_by_role("link", name="solved").click()
    expect(page.get_by_text("Gate failed: a success rate of 0.9")).to_be_visible()
    expect(page.locator("table").first).to_contain_text("pass^2")
    expect(page.locator("tbody tr").first).to_contain_text("0.5")
    expect(page.get_by_role("cell", name="<b>roomy</b>")).to_be_visible()
    page.goto(url + "#/evaluations")
    page.get_by_role("link", name="village").click()
    expect(page.get_by_role("heading", name="Ratings, by the Plackett-Luce model")).to_be_visible()
    expect(page.get_by_role("cell", name="seer")).to_have_count(2)
