"""Evaluations in the page."""

import itertools
import json
import re
import threading
from contextlib import closing

import pytest
from commands import json_lines, trialyard
from model_server import ModelServer
from pages import PHONE, call, fits_the_screen
from playwright.sync_api import expect
from scored_games import marked

import trialyard as ty

ON_THE_PAGE = {"played_now": None}  # since the page has played nothing


def totals(page, url):
    """For each count that is a link: the number shown, and how many trials it leads to."""
    links = page.locator("a[href^='#/games']").evaluate_all("all => all.map(one => [one.hash, one.textContent])")
    counts = {address.partition("?")[2]: found for address, text in links if (found := re.search(r"\d+", text))}
    return {
        query: (int(found[0]), call(url, f"/api/evaluation_games?{query}")[1]["total"])
        for query, found in counts.items()
    }


@pytest.mark.slow
def test_evaluations_lead_to_their_games_and_the_list_pages_and_filters(site, visit):
    trialyard("run", "gymnasium:FrozenLake-v1", "--id", "lake")
    agents = ["--actor", "random", "--actor", "minimax", "--actor", "other=random"]
    (report,) = json_lines(trialyard("eval", "tictactoe", *agents, "--trials", 30, "--name", "cup", "--json"))
    page = visit((url := site()) + "#/evaluations")
    assert call(url, "/api/evaluation?name=cup")[1].items() >= (report | ON_THE_PAGE).items()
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
    report = json.loads(json.dumps(solved.to_json()))
    assert call(url, "/api/evaluation?name=solved")[1].items() >= (report | ON_THE_PAGE).items()
    page.get_by_role("link", name="solved").click()
    expect(page.get_by_text("Gate FAILED: hanoi-solver is not shown to succeed at a rate of 0.9")).to_be_visible()
    expect(page.locator("table").first).to_contain_text("pass^2")
    expect(page.locator("tbody tr").first).to_contain_text("0.5")
    expect(page.get_by_role("cell", name="<b>roomy</b>")).to_be_visible()
    found = totals(page, url)
    by_task = [found.pop(f"name=solved&agent=hanoi-solver&task={task}") for task in "ab"]
    assert (by_task, sorted(found.values())) == ([(2, 2), (0, 2)], [(2, 2), (2, 2), (4, 4), (4, 4)])
    page.get_by_role("link", name="0 of 2").click()
    expect(page.get_by_text("the games of hanoi-solver on the task b")).to_be_visible()
    page.goto(url + "#/evaluations")
    page.get_by_role("link", name="village").click()
    expect(page.get_by_role("heading", name="Ratings, by the Plackett-Luce model")).to_be_visible()
    expect(page.get_by_role("cell", name="seer")).to_have_count(2)
    for query, (shown, total) in totals(page, url).items():  # an agent may have several seats of a team or role
        assert 0 < total <= shown if "team=" in query or "role=" in query else total == shown


@pytest.mark.slow
def test_an_evaluation_says_what_the_terminal_does_and_each_count_lists_its_games(site, visit):
    agents = ["--actor", "random", "--actor", "minimax", "--trials", 200, "--seed", 1]
    printed = trialyard("eval", "tictactoe", *agents, "--stop-early", "--gate", 0.1, "--name", "cup", status=3).stdout
    page = visit((url := site()) + "#/evaluation?name=cup", **PHONE)
    heading = re.sub(r", \d+ played now", "", printed.splitlines()[0])
    sentences = [heading, *printed.rpartition("\n\n")[2].splitlines()]
    assert "stopped early" in printed and "Gate FAILED" in printed
    for sentence in sentences:
        expect(page.get_by_text(sentence.removeprefix("Warning: "))).to_be_visible()
    found = totals(page, url)
    assert len(found) >= 8 and all(shown == total for shown, total in found.values()) and fits_the_screen(page)
    stored = json_lines(trialyard("trials", "list", "--run", "cup", "--limit", 0, "--json"))
    assert found["name=cup"][0] + found.get("name=cup&count=uncounted", [0])[0] == len(stored)
    page.locator("a[href$='agent=random&seat=o&count=losses']").press("Enter")
    expect(page.get_by_text("the losses of random as o")).to_be_visible()
    assert set(page.locator(".players").all_text_contents()) == {"minimaxwinrandomloss"}


@pytest.mark.slow
def test_an_evaluation_that_is_running_says_so_and_has_no_verdict_yet(site, visit, spawn):
    may_go_on, requests = threading.Event(), itertools.count()

    def answer(request):
        assert next(requests) < 6 or may_go_on.wait(60)
        return "<Action> " + request["messages"][-1]["content"].partition("Legal actions: ")[2][0]

    with closing(ModelServer()) as server:
        server.script = answer
        options = ["--actor=llm:tiny", "--actor=minimax", "--trials=6", "--concurrency=1", "--gate=0.1", "--name=cup"]
        spawn("trialyard", "eval", "tictactoe", *options, env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"})
        page = visit(site() + "#/evaluations")
        page.get_by_role("link", name="cup").click()
        expect(page.get_by_role("status")).to_contain_text("It is running")
        expect(page.locator("main")).not_to_contain_text(re.compile("missing|Gate|is better"))
        may_go_on.set()
        expect(page.get_by_text("Gate FAILED")).to_be_visible()
        expect(page.get_by_role("link", name="All 6 games")).to_be_visible()
        expect(page.get_by_role("columnheader", name="Tokens a move")).to_be_visible()


@pytest.mark.slow
def test_an_estimate_that_lacks_games_is_marked(site, visit):
    class Filtered(ty.Actor):
        def act(self, turn):
            if turn.seat.name == "o":
                raise ty.Unavailable("no words", cause="content_filter")
            return turn.legal_actions[0]

    ty.evaluate("tictactoe", [Filtered, "random"], trials=6, name="cup")
    page = visit(site() + "#/evaluation?name=cup")
    expect(page.get_by_text("3 set aside for content_filter (Filtered)")).to_be_visible()
    pairings = page.locator("table", has=page.get_by_role("columnheader", name="No result"))
    expect(pairings.locator("td").last).to_have_text("3")


@pytest.mark.slow
def test_an_evaluation_shows_its_named_scores_and_follows_the_chosen_one(site, visit):
    says = [{"success": False, "<b>kind</b>": True, "steps": 4}] * 3
    marked(*says, "forfeit", name="marks", by="level", success="<b>kind</b>", worst={"steps": 12})
    page = visit(site() + "#/evaluation?name=marks")
    expect(page.get_by_text("A success is a game in which the score '<b>kind</b>' is true.")).to_be_visible()
    whole, by_level = (page.locator(f"h2:text-is('{title}') + div tbody tr") for title in ("Scores", "Scores by level"))
    expect(whole).to_have_text(
        [re.compile(row) for row in ("^success", "^<b>kind</b>Repeats0.75", r"^stepsRepeats6 .*1$")]
    )
    expect(by_level).to_have_count(6)
    expect(by_level.last).to_contain_text("bstepsRepeats8")
