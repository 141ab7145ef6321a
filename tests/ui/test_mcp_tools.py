"""An MCP client in either seat of a `ty.ToolGame`."""

import json

from test_mcp import call, over_stdio, refusal
from tool_games import TASK, Counter

import trialyard as ty

GAME = "tool_games:Counter"
TOOLS = ty.game(Counter).spec.actor_classes["agent"].action_space.tools


async def test_clients_play_both_seats_and_each_sees_only_its_own_part():
    shown = []

    async def as_agent(tool, **arguments):
        shown.append(await call(client, tool, **arguments))
        return shown[-1]

    async with over_stdio(GAME, "tool_games:Desk", "--config", f"task={json.dumps(TASK)}") as client:
        assert "the seat 'user' is part of the task" in await refusal(client, "start_game", game=GAME)
        started = await as_agent("start_game", game=GAME, opponents=["open"])
        agent = {"seat_key": started["seat_key"]}
        user = {"seat_key": (await call(client, "join_game", trial=started["trial"], seat="user", wait=0))["seat_key"]}
        view = await as_agent("observe", **agent)
        assert (view["rules"], view["text"], view["tools"]) == (Counter.__doc__, "Cancel A1.", TOOLS)
        assert "as your reply" in await refusal(client, "talk", **agent, text="Psst.")

        view = await as_agent("reply", **agent, text='{"text": "Why?"}', wait=0)
        assert view["status"] == "waiting" and "text" not in view and "observation" not in view
        view = await call(client, "observe", **user)
        assert "SECRET" in view["rules"] and [tool["name"] for tool in view["tools"]] == ["end_conversation"]
        assert view["conversation"] == [{"kind": "heard", "text": '{"text": "Why?"}'}]
        await call(client, "reply", **user, text="It is late.", wait=0)

        assert (await as_agent("observe", **agent))["text"] == "It is late."
        assert "reason: Field required" in (await as_agent("call_tool", **agent, name="cancel"))["text"]
        cancel = {**agent, "name": "cancel", "arguments": {"order": "A1", "reason": "late"}, "tick": 3}
        assert "refunded" in (await as_agent("call_tool", **cancel))["text"]
        assert "that turn is over" in await refusal(client, "call_tool", **cancel)
        assert "not valid JSON" in await refusal(client, "act", **agent, action='{"calls": [')
        both = {"calls": [{"name": "status", "arguments": {"order": "A1"}}] * 2}
        assert (await as_agent("act", **agent, action=both))["text"].count("cancelled") == 2
        await as_agent("reply", **agent, text="Done.", wait=0)

        assert "refunded" not in str(await call(client, "observe", **user))
        assert (await call(client, "call_tool", **user, name="end_conversation"))["status"] == "over"
        view = await as_agent("observe", **agent, raw_observation=True)
        assert (await as_agent("get_result", **agent))["outcome"] == "win"
        kinds = "heard said heard call error call result call call result result said"
        assert [line["kind"] for line in view["conversation"]] == kinds.split()
        assert "SECRET" not in str(shown) and "goal" not in str(shown)

        alone = await call(client, "start_game", game="tool_games:Desk")
        assert (await call(client, "reply", seat_key=alone["seat_key"], text="No."))["result"]["outcome"] == "loss"
        board = await call(client, "start_game", game="tictactoe")
        assert "call act" in await refusal(client, "reply", seat_key=board["seat_key"], text="5")
