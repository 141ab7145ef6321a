"""The gateway's calls and a standard error, in the page's view of a tick."""

import re

import pytest
from harnesses import HELLO, post
from model_server import Status, calls
from pages import MARKUP
from playwright.sync_api import expect

import trialyard as ty


class Agent(ty.Harness):
    async def run(self, task):
        await post(task, json={"model": MARKUP, "messages": HELLO})
        await post(task)
        await task.tools[0]("x")
        await post(task)
        self.seat.add_note({"stderr": f"warning\n{MARKUP}"})
        await task.tools[0](5)
        await post(task)
        raise RuntimeError("broken")


@pytest.mark.slow
def test_a_tick_shows_each_call_with_its_answer(server, site, visit):
    move = {**calls(("place_mark", {"cell": 5})), "reasoning_content": "The middle."}
    server.script = [Status(400, "too odd"), "Take x", move, "Lost for words"]
    with ty.embedded() as client:
        agent = f"{__name__}:Agent?input_price=5000&output_price=50000"
        client.start(ty.game("tictactoe").with_actors(agent, "minimax")).result()
    page = visit(site())
    with page.expect_response(re.compile(r"/tick\b")) as sent:
        page.locator("a.id").click()
    card = page.locator("[data-actor=x]")
    first = re.compile(r"Asked .*Failed: .*too odd.*Take x.*place_mark.*Unreadable", re.DOTALL)
    second = re.compile(r"5 at tick 0.*Asked m · 100 tokens in and 10 out · cost 1.*The middle.*place_mark", re.DOTALL)
    expect(card.locator(".attempt")).to_have_text([first, second])
    expect(card).to_contain_text(f"Asked {MARKUP}")
    expect(card).to_contain_text(f"Standard errorwarning\n{MARKUP}")
    assert "Take x" in sent.value.text() and "packed_replies" not in sent.value.text()
    assert card.locator(".call").count() == 3 and not page.locator("main img, main script, .actor b").count()
    page.keyboard.press("End")
    expect(card).to_contain_text("Lost for words")
