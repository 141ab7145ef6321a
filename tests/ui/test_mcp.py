"""`trialyard mcp`, with the SDK's own client; and an agent that is behind an MCP tool."""

import contextlib
import os
import random
import re
import sys

import httpx2
import mcp
import pytest
from commands import ROOT, TEST_PATH, Process, trialyard, warm_command
from helpers import play
from mcp.client.streamable_http import streamable_http_client
from text_games import Sticks, best_move

import trialyard as ty

TOKEN = "a-long-enough-token"
OFFERED = "text_games:Sticks", "text_games:Echo", "--actor", "expert=text_games:Perfect"


def over_stdio(*arguments, **variables):
    env = {**os.environ, "PYTHONPATH": TEST_PATH, **variables}
    program, *command = [*warm_command(), "-m", "trialyard", "mcp", *arguments]
    return mcp.Client(mcp.StdioServerParameters(command=program, args=command, env=env))


@contextlib.asynccontextmanager
async def over_http(url, token=TOKEN, **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60) as http,
        mcp.Client(streamable_http_client(url, http_client=http), **options) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def shared_store(tmp_path_factory):
    return tmp_path_factory.mktemp("mcp") / "trials.db"


@pytest.fixture(scope="module")
def url(shared_store):
    command = "mcp", *OFFERED, "--port", 0, "--token", TOKEN, "--store", shared_store
    with contextlib.closing(Process(sys.executable, "-m", "trialyard", *command)) as process:
        yield process.wait_for("is at").split()[-1]


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content[0].text
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


async def play_out(client, view, choose=lambda view: view["legal_actions"][0]):
    key = view["seat_key"]
    while view["status"] != "over":
        if view["status"] == "waiting":
            view = await call(client, "observe", seat_key=key)
        else:
            view = await call(client, "act", seat_key=key, action=choose(view), tick=view["tick"])
    assert view["result"] == await call(client, "get_result", seat_key=key)
    return view["result"]


async def play_two_games(client):
    games = {one["game"]: one for one in (await call(client, "list_games"))["games"]}
    assert games["tictactoe"] == {
        "game": "tictactoe",
        "seats": ["x", "o"],
        "opponents": ["random", "minimax", "expert", "open"],
    }
    view = await call(client, "start_game", game="tictactoe", opponents=["minimax"], seat="o")
    assert (view["status"], view["tick"], len(view["legal_actions"]), "row" in view["rules"]) == (
        "your_turn",
        1,
        8,
        True,
    )
    first = await play_out(client, view)
    sticks = await call(client, "start_game", game="text_games:Sticks", opponents=["expert"])
    can_win = int(sticks["observation"].split()[0]) % 3
    second = await play_out(client, sticks, lambda view: best_move(view["observation"]).title())
    assert (first["reason"], second["outcome"]) == ("completed", "win" if can_win else "loss")
    return view["trial"], first


async def test_whole_games_are_played_over_stdio_and_recorded(embedded):
    async with over_stdio(*OFFERED, "--label", "claude") as client:
        trial_id, result = await play_two_games(client)
    seat = (await embedded.get(trial_id)).actor("o")
    assert (seat.label, seat.outcome) == ("claude", result["outcome"])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_whole_games_are_played_over_http(url, mode):
    async with over_http(url, mode=mode) as client:
        await play_two_games(client)


@pytest.mark.parametrize("game", ["pettingzoo:chess", "pettingzoo:go"])
async def test_every_view_of_a_large_board_is_short_and_the_observation_comes_on_request(game):
    async def short(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error and len(result.content[0].text) < 5000, result.content[0].text[:300]
        return result.structured_content

    rng = random.Random(0)
    async with over_stdio(game) as client:
        host = await short("start_game", game=game, opponents=["open"])
        (wanted,) = (await call(client, "list_games"))["open_seats"]
        guest = await short("join_game", trial=wanted["trial"], seat=wanted["seat"], wait=0)
        keys = [host["seat_key"], guest["seat_key"]]
        while (view := await short("observe", seat_key=keys[0]))["status"] != "over":
            assert view["text"] and "observation" not in view
            # Go is cut short by two passes, since a random game is long.
            move = "pass" if view["tick"] > 60 and game.endswith("go") else rng.choice(view["legal_actions"])
            await short("act", seat_key=keys[0], action=move, wait=0)
            keys.reverse()
        assert (await short("observe", seat_key=keys[1]))["result"]["reason"] == "completed"
        raw = await call(client, "observe", seat_key=keys[0], raw_observation=True)
        assert raw["text"] == view["text"] and len(str(raw["observation"])) > 10_000


async def test_two_clients_meet_talk_and_see_only_their_own_seats(url, shared_store):
    async with over_http(url) as one, over_http(url) as other:
        host = await call(one, "start_game", game="werewolf", opponents=["open", *["random"] * 5])
        assert host["status"] == "waiting" and "observation" not in host
        wanted = {"trial": host["trial"], "seat": "p2"}
        assert {**wanted, "game": "werewolf"} in (await call(other, "list_games"))["open_seats"]
        guest = await call(other, "join_game", **wanted, wait=0)
        assert "is taken" in await refusal(one, "join_game", **wanted)
        assert host["seat_key"] not in str(guest) and "seed" not in str(guest)
        host = await call(one, "start_game", game="text_games:Sticks", opponents=["open"])
        guest = await call(other, "join_game", trial=host["trial"], seat="player_1", wait=0)
        await call(one, "observe", seat_key=host["seat_key"])
        await call(one, "talk", seat_key=host["seat_key"], text="Good luck", to="player_1")
        assert "not your turn" in await refusal(other, "act", seat_key=guest["seat_key"], action="take one")
        await call(one, "act", seat_key=host["seat_key"], action="take one", wait=0)
        view = await call(other, "observe", seat_key=guest["seat_key"])
        assert view["messages"] == [{"tick": 0, "sender": "player_0", "to": "player_1", "content": "Good luck"}]
        assert (await call(other, "give_up", seat_key=guest["seat_key"]))["result"]["outcome"] == "loss"
        assert (await call(one, "observe", seat_key=host["seat_key"]))["result"]["outcome"] == "win"
    async with ty.embedded(store=shared_store) as records:
        assert [seat.label for seat in (await records.trial(host["trial"]).result()).actors] == ["mcp", "mcp"]


async def test_a_tools_error_is_not_a_move(url, shared_store):
    async with over_http(url) as client:
        view = await call(client, "start_game", game="tictactoe", opponents=["random"])
        key = view["seat_key"]
        for wrong, cause in (
            ("middle", "whole number"),
            (77, "not legal"),
            ({"square": 1}, "no field"),
            ("", "nothing"),
        ):
            assert cause in await refusal(client, "act", seat_key=key, action=wrong)
        await call(client, "act", seat_key=key, action={"cell": 5}, tick=0)
        assert "that turn is over" in await refusal(client, "act", seat_key=key, action=5, tick=0)
        assert "not over" in await refusal(client, "get_result", seat_key=key)
        await play_out(client, {"seat_key": key, "status": "waiting"})
        echo = await call(client, "start_game", game="text_games:Echo")
        assert (await call(client, "act", seat_key=echo["seat_key"], action="[4]"))["observation"] == "[4]"
    async with ty.embedded(store=shared_store) as records:
        seat = (await records.trial(view["trial"]).result()).actor("x")
    assert (seat.rejected, seat.unreadable) == (0, 0)


async def test_a_client_names_no_code_and_no_address(url):
    async with over_http(url) as client:
        for name in ("text_games:Perfect", "llm:m", "grpc://127.0.0.1:1/x", "http://127.0.0.1:1", "own", "person"):
            assert "no opponent" in await refusal(client, "start_game", game="tictactoe", opponents=[name])
        for name in ("text_games:Guess", "trial.yaml/", "openenv:ws://127.0.0.1:1"):
            assert "there is no game" in await refusal(client, "start_game", game=name)
        assert "no seat's link or key" in await refusal(client, "observe", seat_key="guess")


def test_beyond_loopback_it_needs_a_token_and_other_sites_are_refused(url):
    assert "needs a token" in trialyard("mcp", "--port", 0, "--host", "0.0.0.0", status=2).stderr
    right = {"Authorization": f"Bearer {TOKEN}"}
    tries = {}, {"Authorization": "Bearer wrong"}, {**right, "Origin": "http://example.com"}, {**right, "Host": "a.com"}
    assert [httpx2.post(url, headers=one, trust_env=False).status_code for one in tries] == [401, 401, 403, 403]


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_ticket_lets_a_client_play_its_seat_and_do_nothing_else(spawn, transport):
    security = ty.Security(token=TOKEN)
    async with (
        ty.Orchestrator(port=0, security=security) as orchestrator,
        ty.connect(orchestrator.address, security=security) as owner,
    ):
        trial, other = await owner.start_many([ty.game(Sticks).with_actors("client", "random")] * 2)
        ticket, where = await trial.ticket("player_0"), ("--orchestrator", orchestrator.address)
        if transport == "http":
            server = spawn("trialyard", "mcp", *where, "--port", 0, "--token", TOKEN)
            opening = over_http((await ty.threaded(server.wait_for)("is at")).split()[-1], ticket)
        async with over_stdio(*where, TRIALYARD_TOKEN=ticket) if transport == "stdio" else opening as client:
            mine = {"trial": trial.id, "seat": "player_0"}
            assert await call(client, "list_games") == {"games": [], "open_seats": [mine]}
            assert "nothing else" in await refusal(client, "start_game", game="tictactoe")
            assert "nothing else" in await refusal(client, "join_game", trial=other.id, seat="player_0")
            result = await play_out(client, await call(client, "join_game", **mine))
        assert result["outcome"] == (await trial.result()).actor("player_0").outcome
        if transport == "http":
            await ty.threaded(server.close)()


async def test_the_manuals_actor_keeps_a_session_open_and_does_not_play_a_tools_error(embedded, caplog):
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError

    server, prompts = MCPServer("agent", log_level="ERROR"), []

    @server.tool()
    def play_move(prompt: str) -> str:
        prompts.append(prompt)
        if len(prompts) == 1:
            raise ToolError("<Action> take three")
        return f"<Action> {best_move(prompt)}"

    (example,) = re.findall(
        r"(?s)```python\n(class McpAgent.*?)```", (ROOT / "docs/guides/agents/agents.md").read_text()
    )
    exec(
        re.sub(r'"http://.*?"', "server", example),
        names := {"ty": ty, "mcp": mcp, "contextlib": contextlib, "server": server},
    )
    result, history = await play(embedded, ty.game(Sticks).with_actors(names["McpAgent"]))
    assert (result.end.reason, result.actors[0].rejected, result.actors[0].unreadable) == ("completed", 0, 0)
    assert "take three" in history[0].notes["player_0"]["failed_requests"][0]["error"]
    await embedded.get(result.id)
    assert "cancel scope" not in caplog.text
