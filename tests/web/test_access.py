"""Who may use the page's server."""

from pages import call
from support import trialyard


def test_other_sites_and_code_named_by_a_browser_are_refused(site):
    url, game = site("--allow-host", "yard.test"), {"game": "tictactoe", "seats": ["random", "random"]}
    assert call(url, "/api/trials", Host="yard.test")[0] == call(url, "/api/start", game, Origin=url[:-1])[0] == 200
    assert call(url, "/api/trials", Host="other.test")[0] == 403
    assert call(url, "/api/start", game, Origin="http://other.test")[0] == 403
    assert call(url, "/api/start", game, **{"Content-Type": "text/plain"})[0] == 400
    for change in (
        {"seats": ["support:One", "random"]},
        {"seats": ["llm:tiny?base_url=http://127.0.0.1:9", "random"]},
        {"seats": ["llm:x=support:One", "random"]},
        {"game": "pettingzoo:support:One"},
        {"seats": 3},
        {"seed": "many"},
    ):
        assert call(url, "/api/start", game | change)[0] == 400
    assert call(url, "/api/seats/guess")[0] == 404
    assert "needs a token" in trialyard("web", "--host", "0.0.0.0", status=2).stderr
