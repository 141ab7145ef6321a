"""The forms of configs and actions."""

import json

import pytest
from commands import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from pages import MARKUP, PHONE, fits_the_screen, latest_trial, start, turn
from playwright.sync_api import expect

import trialyard as ty
from trialyard._util.text import strict_json
from trialyard.spec.protos.fields import is_repeated
from trialyard.spec.protos.to_json import is_map
from trialyard.spec.spec import compiled
from trialyard.ui.web.forms import form_for

WEATHER = "tests/ui/web/weather/trial.yaml"
# Sends what the page would, by the page's own code.
THERE_AND_BACK = """async (text) => {
  const [{ build }, { post }] = await Promise.all([import("./form.js"), import("./api.js")]);
  const [form, value] = JSON.parse(text);
  const { element, read } = build(form, "", value);
  document.querySelector("main").replaceChildren(element);
  let sent;
  window.fetch = async (_url, { body }) => ((sent = body), new Response("null"));
  await post("start", read());
  return sent;
}"""


@pytest.mark.slow
def test_a_spec_with_no_board_is_played_through_its_form(site, visit):
    page = visit(site("tests/support/orders/trial.yaml") + "#/start")
    start(page, "tests/support/orders/trial.yaml")
    page.get_by_label("side").select_option("BUY")
    page.get_by_role("button", name="Add to lines").click()
    page.get_by_label("item").fill(MARKUP)
    page.get_by_label("quantity").fill("3")
    page.get_by_role("button", name="Add to limits").click()
    page.get_by_label("key").fill("price")
    page.get_by_label("value", exact=True).fill("2.5")
    for kind, seen in (("place", MARKUP), ("cancel", "cancel"), ("hold", "hold")):
        if kind != "place":
            page.get_by_label("choice").select_option(kind)
        page.get_by_role("button", name="Send").click()
        expect(page.locator(".board")).to_contain_text(seen)
    expect(page.get_by_text("played to its end")).to_be_visible()
    order = {"side": "BUY", "lines": [{"item": MARKUP, "quantity": 3}], "limits": {"price": 2.5}}
    played = [tick["actions"]["trader"] for tick in latest_trial()["history"][:3]]
    assert played == [{"place": order}, {"cancel": 0}, {"hold": {}}]


def draw_scalar(draw, field):
    if field.enum_type:
        return draw(st.sampled_from([value.number for value in field.enum_type.values]))
    if field.type == field.TYPE_BYTES:
        return draw(st.binary(max_size=5))
    return draw(
        {
            field.CPPTYPE_STRING: st.text(max_size=5) | st.sampled_from(["a\r\nb", " ", "__proto__", "null", "07"]),
            field.CPPTYPE_BOOL: st.booleans(),
            field.CPPTYPE_FLOAT: st.floats(width=32, allow_nan=False),
            field.CPPTYPE_DOUBLE: st.floats(allow_nan=False) | st.just(-0.0),
            field.CPPTYPE_INT32: st.integers(-(2**31), 2**31 - 1),
            field.CPPTYPE_UINT32: st.integers(0, 2**32 - 1),
            field.CPPTYPE_INT64: st.integers(-(2**63), 2**63 - 1),
            field.CPPTYPE_UINT64: st.integers(0, 2**64 - 1),
        }[field.cpp_type]
    )


def draw_message(draw, message, depth=0):
    message.SetInParent()
    if message.DESCRIPTOR.name in ("Timestamp", "Duration"):
        return message.FromNanoseconds(draw(st.integers(-(2**60), 2**60)))
    if message.DESCRIPTOR.name == "Value":
        return setattr(message, *draw(st.sampled_from([("null_value", 0), ("string_value", "1"), ("number_value", 1)])))
    names = st.sampled_from(list(message.DESCRIPTOR.fields_by_name))
    for field in draw(st.lists(names, unique=True)) if depth < 4 else ():
        field, target = message.DESCRIPTOR.fields_by_name[field], getattr(message, field)
        for _ in range(draw(st.integers(1, 2)) if is_repeated(field) else 1):
            if is_map(field) and (value := field.message_type.fields[1]).message_type:
                draw_message(draw, target[draw_scalar(draw, field.message_type.fields[0])], depth + 1)
            elif is_map(field):
                target[draw_scalar(draw, field.message_type.fields[0])] = draw_scalar(draw, value)
            elif field.message_type:
                draw_message(draw, target.add() if is_repeated(field) else target, depth + 1)
            elif is_repeated(field):
                target.append(draw_scalar(draw, field))
            else:
                setattr(message, field.name, draw_scalar(draw, field))


@pytest.mark.slow
def test_any_message_put_into_the_form_and_read_back_is_the_same(site, visit):
    page, space = visit(site() + "#/nowhere"), compiled(ty.Spec.load(ROOT / WEATHER)).environment_config

    @settings(max_examples=150, derandomize=True, deadline=None, database=None)
    @given(st.data())
    def check(data):
        draw_message(data.draw, message := space.message_class())
        sent = page.evaluate(THERE_AND_BACK, strict_json([form_for(space), space.to_json(message)]))
        read = space.from_json(json.loads(sent))
        assert read.SerializeToString(deterministic=True) == message.SerializeToString(deterministic=True)

    check()


@pytest.mark.slow
def test_a_game_starts_with_exactly_what_the_form_shows(site, visit):
    page = visit((url := site(WEATHER)) + "#/start")
    expect(page.get_by_label("rain", exact=True)).to_have_value("9")
    start(page, WEATHER, planner="random")
    expect(page.locator(".position")).to_be_visible()
    untouched = latest_trial()
    assert (untouched["seed"], untouched["config"]["rain"], "sun" in untouched["config"]) == (77, 9, False)
    assert untouched["config"]["regions"] == [{"name": "north", "stock": {"oats": 2}}]

    page.goto(url + "#/start")
    page.get_by_label("set wind").uncheck()
    page.get_by_role("group", name="moods").get_by_role("button", name="Remove").click()
    page.get_by_text("Limits and seed").click()
    page.get_by_label("Step limit").fill("few")
    page.locator("[data-seat=planner]").select_option("random")
    page.get_by_role("button", name="Start").click()
    expect(page.get_by_role("alert")).to_have_text("the step limit is a whole number, not 'few'")
    page.get_by_label("Step limit").fill("1")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".position")).to_be_visible()
    del untouched["config"]["wind"]
    assert latest_trial()["config"] == untouched["config"] | {"moods": {}}


@pytest.mark.slow
def test_the_action_form_on_a_phone_names_each_mistake_and_keeps_its_entries(site, visit):
    page = visit(site(WEATHER) + "#/start", **PHONE)
    start(page, WEATHER)
    turn(page)

    def refused(problem):
        page.get_by_role("button", name="Send", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text(problem)
        expect(page.get_by_role("alert")).to_be_in_viewport()

    page.get_by_label("sky").select_option("rain")
    page.get_by_label("crop", exact=True).fill("rye")
    for name, text in (("at", "noon"), ("remark", "no quotes"), ("budget", "9007199254740993"), ("wind", "1.5")):
        page.get_by_label(f"set {name}").check()
        page.get_by_role("textbox", name=name, exact=True).fill(text)
    refused("wind is a whole number, not '1.5'")
    expect(page.get_by_role("textbox", name="wind")).to_be_focused()
    page.get_by_role("textbox", name="wind").fill("2")
    for key in ("7", "07"):
        page.get_by_role("button", name="Add to by number").click()
        page.get_by_label("key", exact=True).last.fill(key)
    refused('by_number has the key "7" twice')
    page.get_by_label("key", exact=True).last.fill("8")
    refused("at is not a google.protobuf.Timestamp")
    page.get_by_role("textbox", name="at", exact=True).fill("2030-01-31T12:00:00Z")
    refused("Your last move was rejected: no wind today")
    expect(page.get_by_role("textbox", name="remark")).to_have_value("no quotes")
    assert fits_the_screen(page)
    page.get_by_label("set wind").uncheck()
    page.get_by_role("textbox", name="crop").press("Enter")
    expect(page.get_by_text("played to its end")).to_be_visible()
    played = latest_trial()["history"][1]["actions"]["planner"]
    wanted = {"rain": 0, "crop": "rye", "at": "2030-01-31T12:00:00Z", "remark": "no quotes"}
    assert played.items() >= {**wanted, "budget": "9007199254740993"}.items()
    assert list(played["by_number"]) == ["7", "8"] and "wind" not in played
