"""Games' own boards."""

import re
import sys

import pytest
from pages import start, turn
from playwright.sync_api import expect
from support import ROOT, RPS_HERE, trialyard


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
    (tmp_path / "mine.js").write_text(re.search(r"(?s)```js\n(.*?)```", (ROOT / "docs/web.md").read_text())[1])
    trialyard("run", "trial.yaml", *RPS_HERE, "--id", "game")
    page = visit(site("--board", tmp_path / "mine.js") + "#/trial?id=game")
    expect(page.get_by_role("button", name="They played nothing yet")).to_have_css("font-size", "32px")
