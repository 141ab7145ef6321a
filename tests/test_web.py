"""The page, in a real browser."""

import http.client
import json
import re
import shutil
import sys
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from model_server import ModelServer
from playwright.sync_api import expect, sync_playwright
from support import ROOT, RPS_HERE, json_lines, trialyard

import trialyard as ty

MARKUP = "<img src onerror['x']><b>bold</b> 1,000:2"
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

    def open_page(url):
        page = browser.new_context().new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda one: urlsplit(one.url).netloc in (urlsplit(url).netloc, "") or faults.append(one.url))
        page.goto(url)
        return page

    yield open_page
    assert not faults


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


def test_tictactoe_against_minimax_with_a_reload_and_a_dropped_connection(site, visit):
    page = visit(site())
    expect(page.get_by_text("No trials yet")).to_be_visible()
    page.get_by_role("link", name="Start a trial").click()
    start(page, "tictactoe", x="person", o="minimax")
    for move, cell in enumerate((5, 2, 4, 9, 7)):
        expect(page.locator(".tictactoe .O")).to_have_count(move)
        turn(page)
        if move == 2:
            page.reload()
            expect(page.get_by_label("Cell 5: X")).to_be_visible()
            expect(page.locator(".clock")).to_contain_text(re.compile(r"(59:\d\d|60:00) left"))
        if move == 3:
            page.context.set_offline(True)
            page.get_by_label(f"Cell {cell}: free").click()
            expect(page.get_by_text("Cannot reach the server").first).to_be_visible()
            page.context.set_offline(False)
        free = page.get_by_label(f"Cell {cell}: free")
        (free if free.count() else page.get_by_label("free").first).press("Enter")
    expect(page.get_by_role("heading", name="A draw")).to_be_visible()
    page.get_by_role("link", name="Trials").click()
    expect(page.locator("tbody tr")).to_contain_text(re.compile("tictactoe.*person.*draw.*minimax.*draw.*completed"))


@pytest.mark.slow
def test_two_browsers_play_connect_four_by_their_links(site, visit):
    host = visit(site() + "#/start")
    start(host, "pettingzoo:connect_four", player_0="person", player_1="guest")
    guest = visit(host.get_by_label("The link for player_1").input_value())
    host.get_by_role("link", name="Play as player_0").click()
    expect(guest.get_by_role("heading", name="Waiting for player_0")).to_be_visible()
    expect(guest.get_by_role("navigation")).to_be_hidden()
    for move in range(7):
        page = (host, guest)[move % 2]
        expect(page.locator(".red, .yellow")).to_have_count(move)
        turn(page)
        page.get_by_label(f"Column {move % 2 + 1},").click()
    expect(host.get_by_role("heading", name="You won")).to_be_visible()
    expect(guest.get_by_role("heading", name="You lost")).to_be_visible()
    expect(guest.locator(".red.won")).to_have_count(4)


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


@pytest.mark.slow
def test_legal_actions_are_buttons_beside_the_rendering(site, visit):
    page = visit(site("gymnasium:FrozenLake-v1") + "#/start")
    start(page, "gymnasium:FrozenLake-v1")
    expect(page.locator(".board > img")).to_be_visible()
    expect(page.get_by_role("group", name="Legal actions").get_by_role("button")).to_have_text(["0", "1", "2", "3"])
    with page.expect_response(lambda reply: reply.request.method == "POST") as sent:
        page.keyboard.press("Enter")
    assert sent.value.ok and sent.value.request.post_data_json == {"tick": 0, "action": 0}


@pytest.mark.slow
def test_hanoi_and_the_applications_own_board(site, visit, ports, spawn):
    for module in ("environment_service", "agent_service"):
        spawn(sys.executable, "-m", f"{module}.main").wait_for("Serving")
    page = visit((url := site()) + "#/start")
    start(page, "trial.yaml")
    turn(page)
    page.get_by_role("button", name="PAPER").click()
    expect(page.locator(".rps figure").first).to_contain_text("PAPER")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Give up").click()
    expect(page.get_by_role("heading", name="You lost")).to_be_visible()
    page.get_by_role("link", name="Services").click()
    expect(page.locator("tbody")).to_contain_text("random, heuristic")

    page.goto(url + "#/start?game=hanoi")
    page.get_by_label("disks").fill("1")
    page.get_by_role("button", name="Start").click()
    turn(page)
    page.get_by_label("Peg 0").click()
    page.get_by_label("Peg 2").click()
    expect(page.get_by_role("heading", name="You won")).to_be_visible()


@pytest.mark.slow
def test_the_manuals_board(site, visit, tmp_path):
    (tmp_path / "mine.js").write_text(re.search(r"(?s)```js\n(.*?)```", (ROOT / "docs/web.md").read_text())[1])
    trialyard("run", "trial.yaml", *RPS_HERE, "--id", "game")
    page = visit(site("--board", tmp_path / "mine.js") + "#/trial?id=game")
    expect(page.get_by_role("button", name="They played nothing yet")).to_have_css("font-size", "32px")


@pytest.mark.slow
def test_scrubbing_a_replay_with_a_models_words_and_giving_feedback(site, visit):
    with closing(ModelServer()) as server:
        moves = [{"content": f"<Action> {cell}", "reasoning": f"{MARKUP} think {cell}"} for cell in (5, 5, 2, 9, 4, 7)]
        server.script = ["<script>no move</script>", *moves]
        model = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "key"}
        who = ["--actor", f"{MARKUP}=llm:tiny", "--actor", "minimax"]
        trialyard("run", "tictactoe", *who, "--id", f"a/{MARKUP}?#", env=model)
    page = visit(site())
    expect(page.locator("tbody")).to_contain_text(MARKUP)
    assert not page.locator("main img, main b").count()
    page.locator("a.id").click()
    card = page.locator("[data-actor=x]")
    for text in (MARKUP, "<script>no move</script>", f"{MARKUP} think 5", '{"cell": 5}'):
        expect(card).to_contain_text(text)
    card.get_by_text("Prompt").last.click()
    expect(card.get_by_text("Legal actions: 1, 2").last).to_be_visible()
    assert not page.locator("main img, main script, .actor b").count()
    for key, tick, marks in (("ArrowRight", 1, 1), ("End", 10, 9), ("Home", 0, 0), ("PageDown", 10, 9), ("Home", 0, 0)):
        page.keyboard.press(key)
        expect(page.locator(".position")).to_contain_text(f"Tick {tick} of 10")
        expect(page.locator(".tictactoe .X, .tictactoe .O")).to_have_count(marks)
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowRight")
    expect(card).to_contain_text("Rejected: cell 5 is taken")
    page.get_by_text("Give feedback").click()
    page.get_by_label("Value").fill("-1")
    page.get_by_label("Comment").fill("Look first")
    page.get_by_role("button", name="Record").click()
    expect(card).to_contain_text("spectator gave -1: Look first")
    assert latest_trial()["history"][2]["feedback"][0]["value"] == -1


@pytest.mark.slow
def test_a_poker_seat_never_receives_the_others_cards(site, visit):
    url = site(env={"TRIALYARD_TOKEN": "secret"})
    host = visit(url + "#/start")
    host.get_by_label("Token").fill("secret")
    host.get_by_role("button", name="Go on").click()
    start(host, "pettingzoo:texas_holdem", player_0="guest", player_1="guest")
    links = [host.get_by_label(f"The link for player_{seat}").input_value() for seat in (0, 1)]
    received, pages = ([], []), [visit(url + "icon.svg") for _ in links]
    for page, link, bodies in zip(pages, links, received, strict=True):
        page.on("requestfinished", keeper(bodies))
        page.goto(link)
    trial_id = call(url, "/api/trials", Authorization="Bearer secret")[1]["trials"][0]["id"]
    keys = [link.rpartition("=")[2] for link in links]
    while not (states := [call(url, f"/api/seats/{key}")[1] for key in keys])[0]["end"]:
        for page, state in zip(pages, states, strict=True):
            if state.get("asked"):
                turn(page)
                with page.expect_response(lambda reply: reply.request.method == "POST"):
                    page.get_by_role("button", name=re.compile("Call|Check")).first.click()
    for page in pages:
        expect(page.get_by_text("played to its end")).to_be_visible()

    history = json_lines(trialyard("trials", "show", trial_id, "--json"))[0]["history"]
    seen = [
        [t["observations"][name] for t in history if name in t["observations"]] for name in ("player_0", "player_1")
    ]
    for seat, bodies in enumerate(received):
        hole = {card for card, held in enumerate(seen[1 - seat][0]["observation"][:52]) if held}
        views = [body for body in bodies if body and "observation" in body]
        assert len(hole) == 2 and len(views) >= 3
        for body in views:
            assert body["observation"] in seen[seat] and not any(body["observation"]["observation"][c] for c in hole)
            assert not body["image"] and not body["text"] and "seed" not in body
    for path in ("/api/trials", f"/api/trial?id={trial_id}", f"/api/tick?id={trial_id}", f"/api/picture?id={trial_id}"):
        assert call(url, path, Authorization=f"Bearer {keys[0]}")[0] == 401


@pytest.mark.slow
def test_following_joining_and_terminating_through_an_orchestrator(site, visit, spawn):
    address = spawn("trialyard", "orchestrator", "--port", 0).wait_for("listening").split()[3].rstrip(",")
    spawn("trialyard", "serve", "hanoi", "--orchestrator", address).wait_for("Dialled in")
    spawn("trialyard", "run", "tictactoe", "--actor", "client?response_timeout=500", "--orchestrator", address)
    url = site("--orchestrator", address)
    watcher = visit(url)
    watcher.locator("a.id").click()
    expect(watcher.get_by_text("Waiting for its participants")).to_be_visible()
    player = visit(watcher.url)
    player.get_by_role("button", name="Take the seat x").click()
    expect(player.locator(".clock")).to_contain_text("8:")
    player.get_by_label("Cell 5: free").click()
    expect(watcher.locator(".position")).to_contain_text("Tick 2 of 2 · waiting for x")
    expect(watcher.locator("[data-actor=o]")).to_contain_text("at tick 1")
    watcher.on("dialog", lambda dialog: dialog.accept())
    watcher.get_by_role("button", name="Terminate").click()
    for page in (watcher, player):
        expect(page.get_by_text("The trial was terminated")).to_be_visible()
    assert call(url, "/api/start", {"game": "service:hanoi", "seats": ["hanoi-solver"]})[0] == 200


@pytest.mark.slow
def test_evaluations_lead_to_their_games_and_the_list_pages_and_filters(site, visit):
    trialyard("run", "gymnasium:FrozenLake-v1", "--id", "lake")
    agents = ["--actor", "random", "--actor", "minimax", "--actor", "other=random"]
    (report,) = json_lines(trialyard("eval", "tictactoe", *agents, "--trials", 30, "--name", "cup", "--json"))
    page = visit((url := site()) + "#/evaluations")
    assert call(url, "/api/evaluation?name=cup")[1] == report
    page.get_by_role("link", name="cup").click()
    expect(page.locator("tbody tr").first).to_contain_text("minimax")
    page.get_by_role("link", name="random vs minimax").click()
    expect(page.locator("a.id")).to_have_count(25)
    page.get_by_role("link", name="Older").click()
    expect(page.locator("a.id")).to_have_count(5)
    page.goto(url + "#/trials")
    page.get_by_label("End reason").select_option("forfeit")
    expect(page.get_by_text("No trial matches")).to_be_visible()
    page.get_by_role("link", name="Clear the filters").click()
    expect(page.locator("a.id")).to_have_count(25)
    page.get_by_label("Id begins with").fill("la")
    page.get_by_role("link", name="lake").click()
    expect(page.locator(".board > img")).to_be_visible()  # drawn by playing the record again


@pytest.mark.slow
def test_an_evaluation_of_versions_plots_their_ratings_and_a_fork_leads_to_its_parent(site, visit):
    with ty.embedded() as client:
        for move in (b"take one", b"take two", b"best"):
            client.weights.publish("s", move)
    ty.evaluate("text_games:Sticks", ["net=policies:Scripted?weights=s@1..3", "random"], trials=20, name="rise")
    page = visit(site() + "#/evaluation?name=rise")
    points = page.get_by_role("img", name="Ratings by version").locator("circle")
    expect(points).to_have_count(3)
    first, _, last = (point.bounding_box() for point in points.all())
    assert first["x"] < last["x"] and first["y"] > last["y"]
    expect(page.locator("figcaption .key")).to_have_text(["net", "random"])
    with ty.embedded() as client:
        client.fork("rise-0-0", tick=1, environment="text_games:Sticks", actors=["random"] * 2, id="other").result()
    page.goto(page.url.partition("#")[0] + "#/trial?id=other")
    page.get_by_role("link", name="forked at tick 1").click()
    expect(page.locator("span.id")).to_have_text("rise-0-0")


@pytest.mark.slow
def test_an_evaluation_shows_its_tasks_teams_and_gate(site, visit, tmp_path):
    (tasks := tmp_path / "tasks.csv").write_text("id,step_limit,level\na,7,<b>roomy</b>\nb,6,tight\n")
    options = {"tasks": tasks, "repeats": 2, "pass_at": [2], "by": "level", "gate": 0.9}
    solved = ty.evaluate("hanoi", ["hanoi-solver"], name="solved", **options)
    ty.evaluate("werewolf", ["werewolf-scripted", "random"], trials=7, tables="mixed", name="village")
    page = visit((url := site()) + "#/evaluations")
    assert call(url, "/api/evaluation?name=solved")[1] == json.loads(json.dumps(solved.to_json()))
    page.get_by_role("link", name="solved").click()
    expect(page.get_by_text("Gate failed: a success rate of 0.9")).to_be_visible()
    expect(page.locator("table").first).to_contain_text("pass^2")
    expect(page.locator("tbody tr").first).to_contain_text("0.5")
    expect(page.get_by_role("cell", name="<b>roomy</b>")).to_be_visible()
    page.goto(url + "#/evaluations")
    page.get_by_role("link", name="village").click()
    expect(page.get_by_role("heading", name="Ratings, by the Plackett-Luce model")).to_be_visible()
    expect(page.get_by_role("cell", name="seer")).to_have_count(2)


def test_a_long_record_can_be_read_at_any_tick(site):
    game = ["trial.yaml", *RPS_HERE, "--config", "target_score=0", "--max-steps", 3000]
    trialyard("run", *game, "--id", "long")
    url, history = site(), latest_trial()["history"]
    for tick in (2999, 0, 1234, 3000):
        shown = call(url, f"/api/tick?id=long&tick={tick}")[1]
        assert {key: shown[key] for key in history[tick]} == history[tick]
    assert call(url, "/api/tick?id=long&tick=3001")[0] == 404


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
