"""Talk, as it is watched and as a person takes part in it."""

import re
from contextlib import closing

import pytest
from model_server import ModelServer
from pages import MARKUP, PHONE, fits_the_screen, latest_trial
from playwright.sync_api import expect

import trialyard as ty


def villager(request):
    prompt = request["messages"][-1]["content"]
    legal = re.search(r"Legal actions: \W*(p\d)", prompt)
    return f"<Action> {legal[1] if legal else MARKUP}"


@pytest.mark.slow
def test_a_person_plays_werewolf_against_models_on_a_phone(site, visit):
    with closing(ModelServer()) as server:
        server.script = villager
        page = visit(site(env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}) + "#/start", **PHONE)
        page.get_by_role("combobox").first.select_option("werewolf")
        page.locator("[data-seat=p1]").select_option("own")
        page.locator("[data-seat=p7]").select_option("person")
        page.locator("[data-seat='Everyone else']").select_option("")
        page.get_by_label("Who plays Everyone else").fill("llm:tiny")
        page.get_by_text("Limits and seed").click()
        page.get_by_label("Seed").fill("1")
        page.get_by_role("button", name="Start").click()
        speech, choice = page.get_by_label("What you say to everyone"), page.locator(".werewolf .moves button").first
        over, said = page.get_by_text("played to its end"), 0
        while expect(speech.or_(choice).or_(over)).to_be_visible() or not over.count():
            if speech.count() and not said:
                speech.fill("x" * 2001)
                page.keyboard.press("Enter")
                expect(page.get_by_role("alert")).to_contain_text("at most 2000 characters")
                expect(speech).to_have_value("x" * 2001)
            control = (speech if speech.count() else choice).element_handle()
            if speech.count():
                said += 1
                speech.fill("It was not I.")
            control.press("Enter")
            control.wait_for_element_state("hidden")
    expect(page.locator(".said.own")).to_have_text(["p7It was not I."] * said)
    expect(page.locator(".said:not(.own)").first).to_contain_text(MARKUP)
    assert said and fits_the_screen(page) and not page.locator(".talk img, .talk b").count()
    assert any("It was not I." in request["messages"][-1]["content"] for request in server.requests)
    assert [actor["label"] for actor in latest_trial()["actors"]] == ["llm:tiny"] * 6 + ["person"]
    page.get_by_role("link", name="Replay").click()
    page.get_by_role("button", name="Last tick").click()
    expect(page.locator(".happened").last).to_contain_text(re.compile("ha(s|ve) won"))


class Chatty(ty.Actor):
    def on_start(self, seat):
        seat.send("Hello", "*")

    def act(self, turn):
        turn.seat.send(f"{MARKUP} {turn.tick}", "o")
        return turn.legal_actions[0]


@pytest.mark.slow
def test_messages_are_a_conversation_up_to_the_tick(site, visit):
    with ty.embedded() as client:
        client.start(ty.game("tictactoe").with_actors(Chatty, "minimax").replace(id="chat")).result()
    page = visit(site() + "#/trial?id=chat&tick=3")
    lines = ["x to everyoneHello", f"x to o{MARKUP} 0", f"x to o{MARKUP} 2"]
    expect(page.get_by_role("log").locator(".said")).to_have_text(lines)
    page.keyboard.press("Home")
    expect(page.get_by_role("log").locator(".said")).to_have_text(lines[:2])
