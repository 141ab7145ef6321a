"""What the page's tests do again and again."""

import http.client
import json
from contextlib import closing
from urllib.parse import urlsplit

from commands import json_lines, trialyard
from playwright.sync_api import expect

MARKUP = "<img src onerror['x']><b>bold</b> 1,000:2"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}


def call(url, path, body=None, **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        headers = {"Content-Type": "application/json", **headers}
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def start(page, game, **seats):
    page.get_by_role("combobox").first.select_option(game)
    for name, who in seats.items():
        page.locator(f"[data-seat={name}]").select_option(who)
    page.get_by_role("button", name="Start").click()


def turn(page):
    expect(page.get_by_role("heading", name="Your turn")).to_be_visible()


def keeper(bodies):
    return lambda request: "/api/" in request.url and bodies.append(request.response().json())


def latest_trial():
    return json_lines(
        trialyard("trials", "show", json_lines(trialyard("trials", "list", "--json"))[0]["id"], "--json")
    )[0]


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
