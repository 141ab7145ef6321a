"""Who may use the page's server."""

import pytest
import trustme
from commands import trialyard
from pages import PHONE, call, fits_the_screen, start
from playwright.sync_api import expect


def test_other_sites_and_code_named_by_a_browser_are_refused(site):
    url, game = site("--allow-host", "yard.test"), {"game": "tictactoe", "seats": ["random", "random"]}
    assert call(url, "/api/trials", Host="yard.test")[0] == call(url, "/api/start", game, Origin=url[:-1])[0] == 200
    assert call(url, "/api/trials", Host="other.test")[0] == 403
    assert call(url, "/api/start", game, Origin="http://other.test")[0] == 403
    assert call(url, "/api/start", game, **{"Content-Type": "text/plain"})[0] == 400
    for change in (
        {"seats": ["helpers:One", "random"]},
        {"seats": ["llm:tiny?base_url=http://127.0.0.1:9", "random"]},
        {"seats": ["llm:x=helpers:One", "random"]},
        {"game": "pettingzoo:helpers:One"},
        {"seats": 3},
        {"seed": "many"},
    ):
        assert call(url, "/api/start", game | change)[0] == 400
    assert call(url, "/api/seats/guess")[0] == 404
    assert "needs a token" in trialyard("web", "--host", "0.0.0.0", status=2).stderr


@pytest.mark.slow
def test_signing_in_and_out_holds_across_tabs_and_a_guest_plays_over_https(site, visit, tmp_path):
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "own.pem")
    url = site("--tls-cert", pem, "--tls-key", pem, env={"TRIALYARD_TOKEN": "secret"})
    first = visit(url, ignore_https_errors=True)
    (second := first.context.new_page()).goto(url + "#/start")
    first.get_by_label("Token").fill("secret")
    first.keyboard.press("Enter")
    start(second, "tictactoe", x="guest", o="minimax")
    link = second.get_by_label("The link for x").input_value()
    first.get_by_role("button", name="Sign out").click()
    for tab in (first, second):
        expect(tab.get_by_label("Token")).to_be_visible()

    guest = visit(link, ignore_https_errors=True, **PHONE)
    guest.get_by_label("Cell 5: free").tap()
    expect(guest.locator(".tictactoe .O")).to_have_count(1)
    assert link.startswith("https://") and fits_the_screen(guest)
    expect(guest.get_by_role("navigation")).to_be_hidden()
