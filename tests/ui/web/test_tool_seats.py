"""People in either seat of a `ty.ToolGame`."""

import json

import pytest
from pages import MARKUP, PHONE, call, fits_the_screen, keeper, latest_trial, start, turn
from playwright.sync_api import expect
from tool_games import TASK, Desk, saying

import trialyard as ty

GAME = "tool_games:Refunds"
CONFIG = "--config", f"task={json.dumps(TASK)}"


def say(page, text):
    page.get_by_label("Your message").fill(text)
    page.keyboard.press("Enter")
    expect(page.locator(".said.own").last).to_contain_text(text)


def open_tool(page, name):
    turn(page)
    page.locator("summary", has_text=name).click()
    return page.locator("details[open] form")


@pytest.mark.slow
def test_two_people_play_the_agent_and_its_user(site, visit):
    url = site(GAME, *CONFIG)
    assert "part of the task" in call(url, "/api/start", {"game": GAME, "seats": ["person", "own"]})[1]["error"]
    host = visit(url + "#/start")
    expect(host.get_by_label("Who plays user")).to_be_visible()
    expect(host.locator("textarea")).to_be_hidden()
    start(host, GAME, agent="guest", user="person")
    agent = visit(host.locator(".share input").input_value(), **PHONE)
    agent.on("requestfinished", keeper(bodies := []))
    host.locator("a.button.primary").click()

    say(agent, MARKUP)
    expect(host.locator(".said")).to_have_text([f"agent{MARKUP}"])
    expect(host.locator(".rules")).to_contain_text("Your wish is SECRET.")
    say(host, "It is late.")

    form = open_tool(agent, "refund")
    form.get_by_label("cents").fill("many")
    form.get_by_role("button", name="Call refund").click()
    expect(agent.get_by_role("alert")).to_contain_text("whole number")
    form.get_by_label("cents").fill("9007199254740993")
    form.get_by_role("button", name="Add to items").click()
    form.get_by_label("value").fill("007")
    form.get_by_role("button", name="Call refund").click()
    expect(agent.locator(".said").last).to_have_text('result of refund[9007199254740993,["007"],null]')
    form = open_tool(agent, "cancel")
    form.get_by_label("order").fill("A1")
    form.get_by_label("reason").select_option("unwanted")
    form.get_by_role("button", name="Call cancel").click()
    expect(agent.locator(".said").last).to_contain_text("refunded")
    agent.reload()
    expect(agent.locator(".said")).to_have_count(7)
    assert fits_the_screen(agent) and not agent.locator(".talk img, .talk b").count()
    say(agent, "Done.")

    expect(host.locator(".said")).to_have_count(3)
    open_tool(host, "end_conversation").get_by_role("button", name="Call end_conversation").click()
    expect(agent.get_by_role("heading", name="You won")).to_be_visible()
    assert "It is late." in str(bodies) and "SECRET" not in str(bodies) and "goal" not in str(bodies)
    assert latest_trial()["config"] == {"task": TASK}


@pytest.mark.slow
def test_a_person_in_a_fork_sees_the_conversation_so_far(site, visit):
    url = site("tool_games:Desk", *CONFIG, "--actor", "script=tool_games:Cancels")
    _, parent = call(url, "/api/start", {"game": "tool_games:Desk", "seats": ["script"]})
    page = visit(f"{url}#/trial?id={parent['id']}")
    expect(page.get_by_text("played to its end")).to_be_visible()
    _, fork = call(url, "/api/fork", {"id": parent["id"], "tick": 1, "seats": ["person"]})
    page.goto(f"{url}#/seat?key={fork['keys']['agent']}")
    lines = ["taskCancel A1.", 'agentcancel({"order": "A1", "reason": "late"})', 'result of cancel{"refunded":true}']
    expect(page.locator(".said")).to_have_text(lines)
    page.get_by_label("Your final answer").fill("Done.")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("heading", name="You won")).to_be_visible()


@pytest.mark.slow
def test_a_failure_that_was_scored_is_shown_as_text(site, visit):
    with ty.embedded() as client:
        client.start(ty.game(Desk, task=TASK).with_actors(saying({"failure": MARKUP})).replace(id="t")).result()
    page = visit(site() + "#/trial?id=t")
    expect(page.get_by_text("The game was scored as it stood.")).to_be_visible()
    expect(page.get_by_text(f"It failed: {MARKUP}")).to_be_visible()
