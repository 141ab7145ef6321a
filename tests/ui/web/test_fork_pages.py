"""Playing on from a tick, and reviews."""

import pytest
from commands import trialyard
from pages import PHONE, call, fits_the_screen, latest_trial, turn
from playwright.sync_api import expect


@pytest.mark.slow
def test_a_person_plays_on_from_a_tick_and_then_other_actors_do(site, visit):
    trialyard("run", "tictactoe", "--actor", "random", "--actor", "minimax", "--seed", 4, "--id", "lost")
    page = visit((url := site()) + "#/trial?id=lost&tick=4", **PHONE)
    page.get_by_text("Play on from here").press("Enter")
    page.locator("[data-seat=x]").select_option("person")
    assert fits_the_screen(page)
    page.get_by_role("button", name="Play on from tick 4").press("Enter")
    turn(page)
    expect(page.locator(".tictactoe .X, .tictactoe .O")).to_have_count(4)
    expect(page.get_by_text("return 1")).to_be_visible()  # which its two moves had earned
    page.get_by_role("button", name="Give up").click()
    page.get_by_role("link", name="Play again").click()
    expect(page.locator("[data-seat=x]")).to_have_value("person")
    page.get_by_role("button", name="Last tick").click()
    page.get_by_role("button", name="Play on from tick 8").click()
    expect(page.get_by_role("alert")).to_contain_text("the game is over at tick 8")
    page.go_back()
    page.get_by_role("link", name="Replay").click()
    expect(page.get_by_role("link", name="forked at tick 4")).to_be_visible()
    played = latest_trial()
    assert [actor["label"] for actor in played["actors"]] == ["person", "minimax"]
    status, body = call(url, "/api/fork", {"id": played["id"], "tick": 2, "seats": ["own", "own"]})
    assert status == 400 and "who plays" in body["error"] and "--actor" not in body["error"]
    page.get_by_text("Play on from here").click()
    expect(page.locator("[data-seat=x]")).to_have_value("person")
    page.locator("[data-seat=x]").select_option("minimax")
    page.get_by_label("New seed").fill("many")
    page.get_by_role("button", name="Play on from tick 0").click()
    expect(page.get_by_role("alert")).to_contain_text("seed")
    page.get_by_label("New seed").fill("7")
    page.get_by_role("button", name="Play on from tick 0").click()
    expect(page.get_by_role("link", name="forked at tick 0")).to_be_visible()
    expect(page.locator("h1 .badge")).to_have_text("completed")
    page.get_by_role("button", name="Last tick").click()
    expect(page.locator(".actor .badge")).to_have_text(["draw", "draw"])
    expect(page.locator("[data-actor=x]")).to_contain_text(f"return {latest_trial()['actors'][0]['return']}")


@pytest.mark.slow
def test_a_person_who_waits_in_a_fork_sees_the_game_as_it_stood(site):
    trialyard("run", "pettingzoo:chess", "--max-steps", 6, "--seed", 1, "--id", "opening")
    url, moves = site(), latest_trial()["history"]
    last = {"id": "opening", "tick": 6, "seats": ["own", "own"]}
    assert "step limit of 6" in call(url, "/api/fork", last)[1]["error"]
    assert call(url, "/api/fork", {**last, "max_steps": 8})[0] == 200
    keys = call(url, "/api/fork", {"id": "opening", "tick": 4, "seats": ["person", "person"]})[1]["keys"]
    seats = {name: {"version": 0} for name in keys}
    for name, key in keys.items():
        while not seats[name].get("asked" if name == "player_0" else "action_text"):
            seats[name] = call(url, f"/api/seats/{key}?after={seats[name]['version']}")[1]
    assert seats["player_0"]["tick"] == 4 and seats["player_0"]["text"] and seats["player_0"]["legal"]
    assert seats["player_1"]["action"] == moves[3]["actions"]["player_1"] and "asked" not in seats["player_1"]


@pytest.mark.slow
def test_no_inherited_tick_is_drawn_for_a_person(site, tmp_path):
    trialyard("run", "text_games:SlowToDraw", "--id", "long", "--max-steps", 300)
    url = site("text_games:SlowToDraw", env={"GATE": str(tmp_path), "DRAWN": str(tmp_path / "drawn")})
    for forks in (1, 2):  # what the first has asked for is not made for the second's past
        (key,) = call(url, "/api/fork", {"id": "long", "tick": 290, "seats": ["person"]})[1]["keys"].values()
        seat = {"version": 0}
        while "asked" not in seat:
            seat = call(url, f"/api/seats/{key}?after={seat['version']}")[1]
        assert seat["image"] and (tmp_path / "drawn").read_text().count("i") == forks


@pytest.mark.slow
def test_a_review_is_started_and_stopped_and_its_curve_marks_the_costly_move(site, visit):
    trialyard("run", "tictactoe", "--actor", "random", "--actor", "minimax", "--seed", 4, "--id", "lost")
    page = visit(site() + "#/trial?id=lost", **PHONE)
    page.get_by_text("Review a seat's moves").click()
    page.get_by_role("combobox", name="Who plays the forks").select_option("minimax")
    for forks in ("0", "100000"):
        page.get_by_label("Forks", exact=True).fill(forks)
        page.keyboard.press("Enter")
        expect(page.get_by_text("the number of forks is 1 or more" if forks == "0" else "of 800,000")).to_be_visible()
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_text("The review was stopped")).to_be_visible()
    assert not page.locator(".verdict").count()
    page.get_by_text("Review a seat's moves").click()
    page.get_by_label("Forks", exact=True).fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".verdict")).to_contain_text("The move that cost most is 7 at tick 4: from 0.5 to 0.")
    expect(page.locator(".review g")).to_have_class(["", "", "costliest", ""])
    page.locator(".costliest rect").click()
    expect(page.locator(".position")).to_contain_text("Tick 4 of")
    assert fits_the_screen(page)
    trialyard("review", "lost", "--seat", "o", "--forks", 1)
    page.reload()
    expect(page.get_by_role("heading", name="Review of o")).to_be_visible()
    page.get_by_role("link", name="Trials").click()
    expect(page.get_by_role("status")).to_have_text("1 trial")
    page.get_by_label("Reviews' forks").select_option("listed")
    expect(page.locator(".badge", has_text="fork")).to_have_count(25)
