"""A model never loses its task."""

import pytest
from helpers import play
from model_server import Status, calls

import trialyard as ty

TASK = "Send my parcel to\n    12 Elm Street."


class Shop(ty.TextGame):
    """Help the customer."""

    def reset(self, trial):
        self.steps = 0
        return ty.Step({"player": TASK})

    def step(self, actions):
        self.steps += 1
        return ty.Step({"player": f"status {self.steps}: " + "pending " * 20}, done=self.steps == 6)


def look_up(request):
    is_forced = "tools" in request and request["tool_choice"] != "none"
    return calls(("act", {"action": "look up"})) if is_forced else "<Action> look up"


def words(request):
    return "\n".join(message["content"] for message in request["messages"])


@pytest.mark.parametrize(
    ("actor", "shortens"),
    [
        ("llm:m", False),
        ("llm:m?history=true", False),
        ("llm:m?history=true&history_tokens=150", True),
        ("react:m", False),
        ("react:m?history_tokens=150", True),
        ("react:m?history_tokens=0&think=false", True),
    ],
)
async def test_it_is_in_every_prompt_once_and_the_record_says_what_is_left_out(embedded, server, actor, shortens):
    server.script = look_up
    result, history = await play(embedded, ty.game(Shop).with_actors(actor))
    assert result.ticks == 6 and {words(request).count(TASK) for request in server.requests} == {1}
    last = history[5].notes["player"]["requests"][-1]
    kept = sum(message["role"] == "assistant" for message in last["prompt"]) - (
        "think" not in actor and "react" in actor
    )
    assert last.get("left_out", 0) == (5 - kept if shortens else 0) and bool(last.get("left_out")) == shortens


@pytest.mark.parametrize("actor", ["llm:m?history=true", "react:m"])
async def test_it_stays_when_the_server_finds_the_prompt_too_long(embedded, server, actor):
    too_long = Status(400, "exceeds the context size")
    server.script = lambda request: too_long if len(request["messages"]) > 7 else look_up(request)
    result, _ = await play(embedded, ty.game(Shop).with_actors(actor))
    assert result.ticks == 6 and all(TASK in words(request) for request in server.requests)


async def test_a_board_game_is_shown_only_as_it_stands(embedded, server):
    server.script = ["<Action> 5", "<Action> 9"]
    await play(embedded, ty.game("tictactoe").with_actors("llm:m", "minimax").replace(max_steps=3, seed=1))
    assert "4 | 5 | 6" not in server.requests[1]["messages"][-1]["content"]


async def test_a_view_that_a_subclass_hides_is_not_shown_later(embedded, server):
    class Blind(ty.LLMActor):
        def prompt(self, turn):
            return f"Tick {turn.tick}."

    server.script = look_up
    await play(embedded, ty.game(Shop).with_actors(lambda: Blind("m")))
    assert "Elm" not in str(server.requests) and "Tick 0." in words(server.requests[-1])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_system_prompt_comes_from_a_file(embedded, server, tmp_path, encoding):
    (path := tmp_path / "policy.md").write_text("Refunds & returns:\n  50% \u20ac", encoding=encoding)
    server.script = look_up
    await play(embedded, ty.game(Shop).with_actors(f"react:m?system_file={path}").replace(max_steps=1))
    assert words(server.requests[0]).startswith("Refunds & returns:\n  50% \u20ac\n\n")


@pytest.mark.parametrize(("options", "cause"), [("system_file=nowhere", "nowhere"), ("system=a&system_file=b", "both")])
async def test_a_missing_file_or_two_prompts_are_refused(embedded, server, options, cause):
    with pytest.raises(ty.InputError, match=cause):
        await embedded.start(ty.game(Shop).with_actors(f"llm:m?{options}"))


class Secret(ty.TextGame):
    """The second player is told its word while the first one moves."""

    players = 2

    def reset(self, trial):
        self.steps = 0
        return ty.Step({"player_0": "Begin.", "player_1": "Your word is BANANA."}, to_act=["player_0"])

    def step(self, actions):
        self.steps += 1
        return ty.Step({"player_1": f"Clue {self.steps}?"}, done=self.steps == 3)


@pytest.mark.parametrize("actor", ["llm:m", "llm:m?history=true", "react:m"])
async def test_a_seat_keeps_the_view_that_it_got_while_another_moved(embedded, server, actor):
    server.script = look_up
    await play(embedded, ty.game(Secret).with_actors("random", actor))
    assert {(words(request).count("BANANA"), "Clue 1" in words(request)) for request in server.requests} == {(1, True)}


async def test_so_does_a_text_environments_seat():
    async with ty.TextEnv(ty.game(Secret), seat="player_1") as env:
        assert "BANANA" in await env.reset() and "BANANA" in (await env.step("<Action> fruit"))[0]
