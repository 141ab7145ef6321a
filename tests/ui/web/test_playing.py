"""Starting a game in the page, and playing a seat."""

import re
import signal

import pytest
from commands import json_lines, trialyard
from pages import MARKUP, PHONE, call, keeper, start, turn
from playwright.sync_api import expect

import trialyard as ty

CARDS = [rank + suit for suit in "♠♥♦♣" for rank in ["A", *map(str, range(2, 11)), *"JQK"]]


def test_tictactoe_against_minimax_with_a_reload_and_a_dropped_connection(site, visit):
    page = visit(site())
    expect(page.get_by_text("No trials yet")).to_be_visible()
    page.get_by_role("link", name="Start a trial").click()
    start(page, "tictactoe", x="person", o="minimax")
    for move, cell in enumerate((5, 2, 4, 9, 7)):
        expect(page.locator(".tictactoe .O")).to_have_count(move)
        turn(page)
        if move == 2:
            page.reload()
            expect(page.get_by_label("Cell 5: X")).to_be_visible()
            expect(page.locator(".clock")).to_contain_text(re.compile(r"(59:\d\d|60:00) left"))
        if move == 3:
            page.context.set_offline(True)
            page.get_by_label(f"Cell {cell}: free").click()
            expect(page.get_by_text("Cannot reach the server").first).to_be_visible()
            page.context.set_offline(False)
        free = page.get_by_label(f"Cell {cell}: free")
        (free if free.count() else page.get_by_label("free").first).press("Enter")
    expect(page.get_by_role("heading", name="A draw")).to_be_visible()
    page.get_by_role("link", name="Trials").click()
    expect(page.locator("tbody tr")).to_contain_text(re.compile("tictactoe.*person.*draw.*minimax.*draw.*completed"))


@pytest.mark.slow
def test_two_browsers_play_connect_four_by_their_links(site, visit):
    host = visit(site() + "#/start")
    start(host, "pettingzoo:connect_four", player_0="person", player_1="guest")
    guest = visit(host.get_by_label("The link for player_1").input_value())
    host.get_by_role("link", name="Your seat, player_0").click()
    expect(guest.get_by_role("heading", name="Waiting for player_0")).to_be_visible()
    expect(guest.get_by_role("navigation")).to_be_hidden()
    for move in range(7):
        page = (host, guest)[move % 2]
        expect(page.locator(".red, .yellow")).to_have_count(move)
        turn(page)
        page.get_by_label(f"Column {move % 2},").click()
    expect(host.get_by_role("heading", name="You won")).to_be_visible()
    expect(guest.get_by_role("heading", name="You lost")).to_be_visible()
    expect(guest.locator(".red.won")).to_have_count(4)


@pytest.mark.slow
def test_legal_actions_are_buttons_beside_the_rendering(site, visit):
    page = visit(site("gymnasium:FrozenLake-v1") + "#/start")
    start(page, "gymnasium:FrozenLake-v1")
    expect(page.locator(".board > img")).to_be_visible()
    expect(page.get_by_role("group", name="Legal actions").get_by_role("button")).to_have_text(
        ["left", "down", "right", "up"]
    )
    with page.expect_response(lambda reply: reply.request.method == "POST") as sent:
        page.keyboard.press("Enter")
    assert sent.value.ok and sent.value.request.post_data_json == {"tick": 0, "action": 0}


@pytest.mark.slow
def test_a_poker_seat_never_receives_the_others_cards(site, visit):
    url = site(env={"TRIALYARD_TOKEN": "secret"})
    host = visit(url + "#/start")
    host.get_by_label("Token").fill("secret")
    host.get_by_role("button", name="Go on").click()
    start(host, "pettingzoo:texas_holdem", player_0="guest", player_1="guest")
    links = [host.get_by_label(f"The link for player_{seat}").input_value() for seat in (0, 1)]
    received, pages = ([], []), [visit(url + "icon.svg") for _ in links]
    for page, link, bodies in zip(pages, links, received, strict=True):
        page.on("requestfinished", keeper(bodies))
        page.goto(link)
    trial_id = call(url, "/api/trials", Authorization="Bearer secret")[1]["trials"][0]["id"]
    keys = [link.rpartition("=")[2] for link in links]
    while not (states := [call(url, f"/api/seats/{key}")[1] for key in keys])[0]["end"]:
        for page, state in zip(pages, states, strict=True):
            if state.get("asked"):
                turn(page)
                with page.expect_response(lambda reply: reply.request.method == "POST"):
                    page.get_by_role("button", name=re.compile("call|check")).first.click()
    for page in pages:
        expect(page.get_by_text("played to its end")).to_be_visible()

    history = json_lines(trialyard("trials", "show", trial_id, "--json"))[0]["history"]
    seen = [
        [t["observations"][name] for t in history if name in t["observations"]] for name in ("player_0", "player_1")
    ]
    for seat, bodies in enumerate(received):
        hole = {card for card, held in enumerate(seen[1 - seat][0]["observation"][:52]) if held}
        views = [body for body in bodies if body and "observation" in body]
        assert len(hole) == 2 and len(views) >= 3
        for body in views:
            assert body["observation"] in seen[seat] and not any(body["observation"]["observation"][c] for c in hole)
            assert not body["image"] and "seed" not in body
            assert not any(CARDS[card] in body["text"] for card in hole)
    for path in ("/api/trials", f"/api/trial?id={trial_id}", f"/api/tick?id={trial_id}", f"/api/picture?id={trial_id}"):
        assert call(url, path, Authorization=f"Bearer {keys[0]}")[0] == 401


@pytest.mark.slow
def test_a_stopped_server_is_reported_as_stopped(spawn, visit):
    server = spawn("trialyard", "web", "--port", 0)
    page = visit(server.wait_for("is at").split()[-1] + "#/start")
    with page.expect_request(re.compile("after=")):
        start(page, "tictactoe")
    turn(page)
    call(page.url, "/api/games")  # by now the server has the page's request for news
    server.popen.send_signal(signal.SIGINT)
    status, printed = server.finish()
    assert status == 0 and "Stopped, with 1 seat still in play" in printed and "Traceback" not in printed
    with page.expect_event("requestfailed"):
        pass
    expect(page.get_by_role("alert")).to_contain_text("The server has been stopped")


@pytest.mark.slow
def test_one_gesture_is_one_move(site, visit):
    page = visit(site("gymnasium:CliffWalking-v1") + "#/start")
    start(page, "gymnasium:CliffWalking-v1")
    moves = []
    page.on("request", lambda one: one.method == "POST" and "/seats/" in one.url and moves.append(one.post_data_json))
    # In the page, so that the clicks are 150 ms apart however busy this process is.
    page.get_by_role("button", name="up", exact=True).evaluate(
        """(first) => new Promise((done) => {
          first.click();
          setTimeout(() => done(document.querySelector(".moves button")?.click()), 150);
        })"""
    )
    expect(page.get_by_text("return -1")).to_be_visible()
    page.get_by_role("button", name="right").focus()
    page.keyboard.down("Enter")
    expect(page.get_by_text("return -2")).to_be_visible()
    page.keyboard.down("Enter")  # which repeats
    page.keyboard.up("Enter")
    page.get_by_role("button", name="left").click()
    expect(page.get_by_text("return -3")).to_be_visible()
    assert moves == [{"tick": 0, "action": 0}, {"tick": 1, "action": 1}, {"tick": 2, "action": 3}]


@pytest.mark.slow
def test_the_host_finds_their_seat_again_talks_leaves_while_waiting_and_plays_again(site, visit):
    host = visit(site() + "#/start")
    start(host, "tictactoe", x="guest", o="person")
    guest = visit(host.get_by_label("The link for x").input_value(), **PHONE)
    expect(host.get_by_label("The link for o")).to_have_count(0)
    host.get_by_role("link", name="Trials").click()
    expect(host.get_by_role("link", name="Your seat, o")).to_be_visible()
    host.locator("a.id").click()
    expect(host.get_by_text("You are playing in this trial")).to_be_visible()
    assert not host.locator(".board").count()
    host.get_by_role("link", name="Your seat, o").click()
    host.get_by_text("Messages").click()
    host.get_by_label("Message").fill(MARKUP)
    host.keyboard.press("Enter")
    for page in (host, guest):
        expect(page.get_by_role("log")).to_have_text(f"o to everyone{MARKUP}")
    expect(host.get_by_role("heading", name="Waiting for x")).to_be_visible()
    host.get_by_role("button", name="Give up").click()
    expect(guest.get_by_role("heading", name="You won")).to_be_visible()
    host.get_by_role("link", name="Play again").click()
    expect(host.locator("[data-seat=x]")).to_have_value("guest")
    expect(host.locator("[data-seat=o]")).to_have_value("person")


@pytest.mark.slow
def test_a_player_can_leave_before_the_others_have_joined(site, spawn):
    address = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening").split()[3].rstrip(",")
    url = site("--orchestrator", address)
    with ty.connect(address) as client:
        trial = client.start(ty.game("tictactoe").with_actors("client", "client"))
        first = call(url, "/api/join", {"id": trial.id, "seat": "o"})[1]
        assert call(url, f"/api/seats/{first}", {"forfeit": True})[0] == 200
        call(url, "/api/join", {"id": trial.id, "seat": "x"})
        assert (trial.result().end.reason, trial.result().end.actor) == ("forfeit", "o")
