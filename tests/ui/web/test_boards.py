"""Games' own boards."""

import re
import sys

import chess
import pytest
from commands import ROOT, trialyard
from helpers import RPS_HERE
from pages import PHONE, fits_the_screen, start, turn
from playwright.sync_api import expect


@pytest.mark.slow
def test_hanoi_and_the_applications_own_board(site, visit, ports, spawn):
    for module in ("environment_service", "agent_service"):
        spawn(sys.executable, "-m", f"{module}.main").wait_for("Serving")
    page = visit((url := site()) + "#/start")
    start(page, "trial.yaml")
    turn(page)
    page.get_by_role("button", name="PAPER").click()
    expect(page.locator(".rps figure").first).to_contain_text("PAPER")
    verdict = page.locator(".rps b").inner_text()
    score = f"player_1 {int(verdict == 'beats')}, player_2 {int(verdict == 'loses to')}"
    expect(page.get_by_text(f"Round 2 · {score}")).to_be_visible()
    page.get_by_role("button", name="Give up").click()
    expect(page.get_by_role("heading", name="You lost")).to_be_visible()
    page.get_by_role("link", name="Services").click()
    expect(page.locator("tbody")).to_contain_text("random, heuristic")

    page.goto(url + "#/start?game=hanoi")
    page.get_by_label("disks").fill("2")
    page.get_by_role("button", name="Start").click()
    turn(page)
    page.get_by_label("Peg 1").press("Enter")
    expect(page.get_by_text("Peg 1 is empty.")).to_be_visible()
    for count, pegs in enumerate(["01", "012", "12"]):
        expect(page.get_by_text(f"Moves tried: {count}. The shortest solution has 3.")).to_be_visible()
        for place, peg in enumerate(pegs):
            if place == 2:
                expect(page.get_by_text("Disk 2 cannot go on the smaller disk 1.")).to_be_visible()
            page.get_by_label(f"Peg {peg}").click()
    expect(page.get_by_text("Peg 2, the goal")).to_be_visible()
    expect(page.get_by_role("heading", name="You won")).to_be_visible()


@pytest.mark.slow
def test_the_manuals_board(site, visit, tmp_path):
    (tmp_path / "mine.js").write_text(
        re.search(r"(?s)```js\n(.*?)```", (ROOT / "docs/guides/agents/web.md").read_text())[1]
    )
    trialyard("run", "trial.yaml", *RPS_HERE, "--id", "game")
    page = visit(site("--board", tmp_path / "mine.js") + "#/trial?id=game")
    expect(page.get_by_role("button", name="They played nothing yet")).to_have_css("font-size", "32px")


def two_players(site, visit, game, first="player_0", second="player_1"):
    """The first is at a desk, and the second on a phone."""
    host = visit(site() + "#/start")
    start(host, game, **{first: "person", second: "guest"})
    guest = visit(host.get_by_label(f"The link for {second}").input_value(), **PHONE)
    host.get_by_role("link", name=f"Your seat, {first}").click()
    return host, guest


def labels(page):
    return set(page.locator(".grid button").evaluate_all("(all) => all.map((one) => one.ariaLabel)"))


def squares(board):
    pieces = {
        square: f"{chess.COLOR_NAMES[piece.color]} {chess.piece_name(piece.piece_type)}"
        for square, piece in board.piece_map().items()
    }
    return {f"{chess.square_name(square)}: {pieces.get(square, 'empty')}" for square in chess.SQUARES}


@pytest.mark.slow
def test_chess_shows_the_true_position_through_en_passant_promotion_and_castling(site, visit):
    pages, board = two_players(site, visit, "pettingzoo:chess"), chess.Board()
    for move in ["e2e4", "g8f6", "e4e5", "d7d5", "e5d6", "g7g6", "d6c7", "f8g7", "c7b8n", "e8g8"]:
        page = pages[board.turn == chess.BLACK]
        turn(page)
        assert labels(page) == squares(board)
        if move == "e2e4":  # the focus begins at a1
            for key in ["ArrowRight"] * 4 + ["ArrowUp", "Enter", "ArrowUp", "ArrowUp", "Space"]:
                page.keyboard.press(key)
        else:
            page.get_by_label(f"{move[:2]}:").click()
            page.get_by_label(f"{move[2:4]}:").click()
        if move.endswith("n"):
            assert sorted(page.locator(".moves button").all_inner_texts()) == ["bishop", "knight", "queen", "rook"]
            page.get_by_role("button", name="knight", exact=True).click()
        board.push_uci(move)
        expect(page.get_by_role("heading", name="Waiting for")).to_be_visible()
        assert labels(page) == squares(board)
    assert [page.locator(".grid button").first.get_attribute("data-key") for page in pages] == ["a8", "h1"]
    assert fits_the_screen(pages[1])
    pages[0].get_by_role("button", name="Give up").click()
    pages[0].get_by_role("link", name="Replay").click()
    expect(pages[0].get_by_label("e2: white pawn")).to_be_visible()
    pages[0].keyboard.press("End")
    expect(pages[0].get_by_label("g8: black king")).to_be_visible()
    assert labels(pages[0]) == squares(board)


@pytest.mark.slow
def test_go_takes_stones_and_asks_a_finger_twice(site, visit):
    host, guest = two_players(site, visit, "pettingzoo:go", "black_0", "white_0")
    host.get_by_label("A2:").click()
    turn(guest)
    for point in ("B1", "A1"):
        guest.get_by_label(f"{point}: empty").tap()
        expect(guest.get_by_text(f"Touch {point} again")).to_be_visible()
    guest.get_by_label("A1: empty").tap()
    expect(host.get_by_label("A1: white")).to_be_visible()
    host.get_by_label("B1: empty").click()
    turn(guest)
    assert {label for label in labels(guest) if "empty" not in label} == {"A2: black", "B1: black"}
    assert fits_the_screen(guest)
    guest.get_by_role("button", name="pass").tap()
    expect(host.get_by_text("The last move was pass.")).to_be_visible()


@pytest.mark.slow
def test_holdem_shows_the_hand_the_table_the_pot_and_the_others_move(site, visit):
    host, guest = pages = two_players(site, visit, "pettingzoo:texas_holdem")
    for page in pages:
        expect(page.get_by_role("heading", name=re.compile("Your turn|Waiting for player"))).to_be_visible()
    first = 0 if host.get_by_role("heading", name="Your turn").count() else 1
    small, big = pages[first], pages[1 - first]
    expect(small.get_by_text("To call: 1")).to_be_visible()
    small.get_by_role("button", name="raise").click()
    for fact in ("Pot: 6", "To call: 2", f"Last move: player_{first} raise"):
        expect(big.get_by_text(fact)).to_be_visible()
    hand = big.get_by_label(f"player_{1 - first}'s cards").locator("span")
    held = hand.all_inner_texts()
    big.get_by_role("button", name="call").click()
    expect(small.get_by_label("The table").locator("span")).to_have_count(3)
    small.get_by_role("button", name="fold").click()
    expect(big.get_by_text(f"Last move: player_{first} fold")).to_be_visible()
    assert hand.all_inner_texts() == held and len(held) == 2 and fits_the_screen(guest)


def test_a_replay_with_no_recorded_text_still_gets_the_board_that_reads_it(site, visit):
    trialyard("run", "pettingzoo:leduc_holdem", "--id", "game")
    page = visit(site() + "#/trial?id=game")
    expect(page.get_by_text("Pot: 3")).to_be_visible()


@pytest.mark.slow
def test_rules_in_markdown_are_drawn_for_a_player_and_stay_text(site, visit):
    page = visit(site("text_games:Documented", "gymnasium:Blackjack-v1") + "#/start", **PHONE)
    start(page, "text_games:Documented")
    rules = page.locator(".rules")
    expect(rules.get_by_role("heading")).to_have_text(["Echo", "Rewards"])
    expect(rules.locator("strong")).to_have_text("anything")
    expect(rules).to_contain_text("<img src=x onerror=alert(1)> &amp; [more](javascript:alert(1)) a picture")
    expect(rules.get_by_role("listitem")).to_have_text("<b>once</b>")
    expect(rules.get_by_text("A tensor")).to_be_hidden()
    rules.get_by_text("Technical details").press("Enter")
    expect(rules.get_by_role("cell")).to_have_text(["8", "9"])
    assert not rules.locator("img, a, b").count()
    page.get_by_role("link", name="Play", exact=True).click()
    start(page, "gymnasium:Blackjack-v1")
    page.get_by_text("Rules", exact=True).click()
    expect(rules.get_by_role("heading", name="Rewards")).to_be_visible()
    assert not re.search("##|<a |Observation Space", rules.inner_text()) and fits_the_screen(page)


@pytest.mark.slow
def test_a_long_text_view_shows_its_end(site, visit):
    page = visit(site("text_games:Growing") + "#/start", **PHONE)
    start(page, "text_games:Growing")
    page.get_by_label("your move").fill("The second")
    page.keyboard.press("Enter")
    expect(page.locator(".board")).to_contain_text("The second")
    text, frame = (page.locator(part).bounding_box() for part in (".board pre", ".latest"))
    assert text["height"] > 1000 and text["y"] + text["height"] == pytest.approx(frame["y"] + frame["height"], abs=1)
    expect(page.get_by_label("your move")).to_be_in_viewport()
