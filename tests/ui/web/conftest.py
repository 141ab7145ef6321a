"""A real browser, and the server that it visits."""

import shutil
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture
def browser(need):
    need(CHROMIUM, "Chromium")
    # For each test, since Playwright keeps an event loop running on this thread.
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)) as made,
    ):
        yield made


@pytest.fixture
def site(spawn):
    def start(*arguments, **options):
        return spawn("trialyard", "web", "--port", 0, *arguments, **options).wait_for("is at").split()[-1]

    return start


@pytest.fixture
def visit(browser):
    """Each visit is another person's browser. Script errors and requests to other servers fail the test."""
    faults = []

    def open_page(url, **settings):
        page = browser.new_context(**settings).new_page()
        page.on("dialog", lambda dialog: dialog.accept())
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda one: urlsplit(one.url).netloc in (urlsplit(url).netloc, "") or faults.append(one.url))
        page.goto(url)
        return page

    yield open_page
    assert not faults
