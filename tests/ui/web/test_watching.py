"""The list of trials, and one trial's page."""

import re
import threading
from contextlib import closing

import pytest
from commands import trialyard
from helpers import RPS_HERE
from model_server import ModelServer
from pages import MARKUP, PHONE, call, fits_the_screen, latest_trial
from playwright.sync_api import expect

import trialyard as ty


@pytest.mark.slow
def test_scrubbing_a_replay_with_a_models_words_and_giving_feedback(site, visit):
    with closing(ModelServer()) as server:
        moves = [{"content": f"<Action> {cell}", "reasoning": f"{MARKUP} think {cell}"} for cell in (5, 5, 2, 9, 4, 7)]
        server.script = ["<script>no move</script>", *moves]
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
        who = ["--actor", f"{MARKUP}=llm:tiny", "--actor", "minimax"]
        trialyard("run", "tictactoe", *who, "--id", f"a/{MARKUP}?#", env=model)
    page = visit(site())
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    assert not page.locator("main img, main b").count()
    page.locator("a.id").click()
    card = page.locator("[data-actor=x]")
    for text in (MARKUP, "<script>no move</script>", f"{MARKUP} think 5", "5 at tick 0"):
        expect(card).to_contain_text(text)
    card.get_by_text("Prompt").last.click()
    expect(card.get_by_text("Legal actions: 1, 2").last).to_be_visible()
    assert not page.locator("main img, main script, .actor b").count()
    for key, tick, marks in (("ArrowRight", 1, 1), ("End", 10, 9), ("Home", 0, 0), ("PageDown", 10, 9), ("Home", 0, 0)):
        page.keyboard.press(key)
        expect(page.locator(".position")).to_contain_text(f"Tick {tick} of 10")
        expect(page.locator(".tictactoe .X, .tictactoe .O")).to_have_count(marks)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(card.locator(".attempt")).to_have_text([re.compile(r"5 at tick 2.*Rejected: cell 5 is taken.*think 5")])
    page.keyboard.press("ArrowRight")
    expect(card.locator(".attempt")).to_have_text([re.compile("tick 2.*Rejected"), re.compile("tick 3.*think 2")])
    assert card.get_by_role("alert").count() == 1
    page.get_by_text("Give feedback").click()
    page.get_by_role("combobox", name="Move").select_option(label="x at tick 2: 5")
    page.get_by_label("Value").fill("-1")
    page.get_by_label("Comment").fill("Look first")
    page.get_by_role("button", name="Record").click()
    expect(card).to_contain_text("spectator gave -1: Look first")
    assert latest_trial()["history"][2]["feedback"][0]["value"] == -1
    page.get_by_role("group", name="Ticks with feedback").get_by_role("button").click()
    expect(page.locator(".position")).to_contain_text("Tick 2 of")


@pytest.mark.slow
def test_following_joining_and_terminating_through_an_orchestrator(site, visit, spawn):
    address = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening").split()[3].rstrip(",")
    spawn("trialyard", "serve", "hanoi", "--orchestrator", address).wait_for("Dialled in")
    spawn("trialyard", "run", "tictactoe", "--actor", "client?response_timeout=500", "--orchestrator", address)
    url = site("--orchestrator", address)
    watcher = visit(url)
    watcher.locator("a.id").click()
    expect(watcher.get_by_text("Waiting for its participants")).to_be_visible()
    player = visit(watcher.url)
    player.get_by_role("button", name="Take the seat x").click()
    expect(player.locator(".clock")).to_contain_text("8:")
    player.get_by_label("Cell 5: free").click()
    expect(watcher.locator(".position")).to_contain_text("Tick 2 of 2 · waiting for x")
    expect(watcher.locator("[data-actor=o]")).to_contain_text("at tick 1")
    watcher.get_by_role("button", name="Terminate").click()
    for page in (watcher, player):
        expect(page.get_by_text("The trial was terminated")).to_be_visible()
    assert call(url, "/api/start", {"game": "service:hanoi", "seats": ["hanoi-solver"]})[0] == 200


def test_a_long_record_can_be_read_at_any_tick(site):
    game = ["trial.yaml", *RPS_HERE, "--config", "target_score=0", "--max-steps", 3000]
    trialyard("run", *game, "--id", "long")
    url, history = site(), latest_trial()["history"]
    for tick in (2999, 0, 1234, 3000):
        shown = call(url, f"/api/tick?id=long&tick={tick}")[1]
        assert {key: shown[key] for key in history[tick]} == history[tick]
    assert call(url, "/api/tick?id=long&tick=3001")[0] == 404


@pytest.mark.slow
def test_one_agents_losses_are_found_by_filters_with_a_total(site, visit):
    name = "a-name-of-just-thirty-six-letters"
    with ty.embedded() as client:
        games = ty.game("tictactoe").with_actors("shaky=random", "random").replace(id=name, seed=1).series(60)
        lost = {one.id for one in client.run(games) if one.actor("x").outcome == "loss"}
        list(client.run(ty.game("hanoi").with_actors("shaky=hanoi-solver").series(2)))
    page = visit(site(), **PHONE)
    expect(page.get_by_role("status")).to_have_text("62 trials")
    page.get_by_role("combobox", name="Actor").select_option("shaky")
    page.get_by_label("Outcome").select_option("loss")
    expect(page.get_by_role("status")).to_have_text(f"{len(lost)} trials")
    page.reload()
    expect(page.locator("a.id")).to_have_count(len(lost))
    assert set(page.locator("a.id").all_inner_texts()) == lost and 36 in map(len, lost) and fits_the_screen(page)
    page.get_by_label("Outcome").select_option("win")
    page.get_by_role("combobox", name="Game").select_option("hanoi")
    expect(page.get_by_role("status")).to_have_text("2 trials")
    assert len(set(page.locator("a.id").all_inner_texts())) == 2


@pytest.mark.slow
def test_following_a_model_in_a_plain_run_with_feedback_on_its_move_and_terminating_it(site, visit, spawn):
    long, may_go_on = "Let me think. " * 3000 + "\n<Action> 5", [threading.Event(), threading.Event()]
    with closing(ModelServer()) as server:
        server.script = [long, "Hm.", *(lambda _, gate=gate: gate.wait(60) and "<Action> 9" for gate in may_go_on)]
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
        run = spawn("trialyard", "run", "tictactoe", "--actor=llm:tiny", "--actor=minimax", "--id=t", env=model)
        page = visit(url := site(), **PHONE)
        page.locator("a.id").click()
        expect(page.locator(".position")).to_contain_text("Tick 2 of 2 · waiting for x")
        card = page.locator("[data-actor=x]")
        expect(card.get_by_role("alert")).to_contain_text("Unreadable")  # its next move is still being tried
        expect(card.locator(".move")).to_contain_text("5 at tick 0")
        assert card.locator("pre").first.text_content() == long and len(long) > 42_000 and fits_the_screen(page)
        for tick in (1, 2):  # the other's tick, and a move that is not yet made
            assert call(url, "/api/feedback", {"id": "t", "to": "x", "tick": tick, "value": 1})[0] == 400
        page.get_by_text("Give feedback").click()
        moves = page.get_by_role("combobox", name="Move")
        expect(moves.locator("option")).to_have_text([re.compile("^o at tick 1"), "x at tick 0: 5"])
        moves.select_option(index=1)
        may_go_on[0].set()
        expect(page.locator(".position")).to_contain_text("Tick 4 of 4")
        page.get_by_role("button", name="Record").click()
        expect(page.get_by_text("Recorded for x at tick 0")).to_be_visible()
        expect(page.get_by_role("group", name="Ticks with feedback").get_by_role("button")).to_have_text(["0"])
        page.get_by_role("button", name="Terminate").click()
        expect(page.get_by_text("The trial was terminated")).to_be_visible()
        may_go_on[1].set()
    assert "terminated" in run.finish()[1]
    assert [(one["actor"], one["tick"]) for one in latest_trial()["history"][0]["feedback"]] == [("x", 0)]
    page.get_by_role("link", name="Trials").click()
    expect(page.locator("tbody .badge", has_text="feedback")).to_be_visible()


@pytest.mark.slow
def test_a_trial_whose_process_is_killed_shows_as_interrupted(site, visit, spawn):
    run = spawn("trialyard", "run", "trial.yaml", *RPS_HERE, "--config", "target_score=0", "--max-steps", 0)
    page = visit(site())
    page.locator("a.id").click()
    expect(page.locator("h1 .badge")).to_have_text("running")
    run.popen.kill()
    expect(page.locator("h1 .badge")).to_have_text("interrupted")
