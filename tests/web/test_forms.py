"""The forms of configs and actions."""

import pytest
from pages import MARKUP, latest_trial, start
from playwright.sync_api import expect


@pytest.mark.slow
def test_a_spec_with_no_board_is_played_through_its_form(site, visit):
    page = visit(site("tests/orders/trial.yaml") + "#/start")
    start(page, "tests/orders/trial.yaml")
    page.get_by_label("side").select_option("BUY")
    page.get_by_role("button", name="Add to lines").click()
    page.get_by_label("item").fill(MARKUP)
    page.get_by_label("quantity").fill("3")
    page.get_by_role("button", name="Add to limits").click()
    page.get_by_label("key").fill("price")
    page.get_by_label("value", exact=True).fill("2.5")
    for kind, seen in (("place", MARKUP), ("cancel", "cancel"), ("hold", "hold")):
        if kind != "place":
            page.get_by_label("kind").select_option(kind)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".board")).to_contain_text(seen)
    expect(page.get_by_text("played to its end")).to_be_visible()
    order = {"side": "BUY", "lines": [{"item": MARKUP, "quantity": 3}], "limits": {"price": 2.5}}
    played = [tick["actions"]["trader"] for tick in latest_trial()["history"][:3]]
    assert played == [{"place": order}, {"cancel": 0}, {"hold": {}}]
